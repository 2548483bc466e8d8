//! Redis keys that the first release wrote, and that its hosts may still use.

use serde_json::Value;

use super::*;
use crate::state::format_1;

/// Whether `value` has every field of `old`, with the same kind of value. The first release ignores other fields.
fn has_shape_of(value: &Value, old: &Value) -> bool {
    match (value, old) {
        (Value::Object(fields), Value::Object(old)) => {
            old.iter().all(|(name, old)| fields.get(name).is_some_and(|field| has_shape_of(field, old)))
        }
        (Value::Number(number), Value::Number(_)) => !number.is_f64(),
        _ => std::mem::discriminant(value) == std::mem::discriminant(old),
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_first_releases_keys_open_whole_and_its_hosts_still_share_the_count() {
    let rig = Rig::new(Sim::builder().quiet());
    let server = Redis::start(&rig, free_port(), "");
    let mut redis = ::redis::Client::open(("127.0.0.1", server.port)).unwrap().get_connection().unwrap();
    for (key, hash) in format_1::redis_keys(&rig) {
        ::redis::cmd("HSET").arg(key).arg(hash).exec(&mut redis).unwrap();
    }
    let mut record = |venue: &str| -> Value {
        let key = format!("moorline:1:record:{venue} {}", rig.sim.url());
        let body: String = ::redis::cmd("HGET").arg(key).arg("body").query(&mut redis).unwrap();
        serde_json::from_str(&body).unwrap()
    };
    let [old_binance, old_upbit] = ["binance", "upbit"].map(&mut record);

    let running = rig.start(&format!("[shared]\n{}\n{}", server.table(), format_1::venues(&rig)));
    format_1::assert_has_the_ban_the_spend_and_the_token(&rig, &running);
    running.client("test").0.balances("binance").wait().unwrap();
    assert!(rig.logs.lines("store_emptied").is_empty());

    // An older host reads the same keys, so they must hold this host's spend in a form that it understands.
    const OLDER_HOST: &str = "4dddc41a988cb17c:3618-62d41886#binance";
    let own_name = format!(":{}-", std::process::id());
    let mut own = Value::Null;
    eventually("this host's spend is on record", || {
        let binance = record("binance");
        assert_eq!(binance["processes"][OLDER_HOST]["gone"], false);
        let processes = binance["processes"].as_object().unwrap();
        own = processes
            .iter()
            .find(|(name, _)| name.contains(&own_name) && name.contains("-f2"))
            .unwrap()
            .1
            .clone();
        own["counters"]["ip/weight/1m"]["holds"].is_array()
    });
    let older = &old_binance["processes"][OLDER_HOST];
    assert!(has_shape_of(&own["seen"], &older["seen"]) && own["gone"] == false);
    let weight = |process: &Value| process["counters"]["ip/weight/1m"].clone();
    assert!(has_shape_of(&weight(&own), &weight(older)), "{own}");
    assert!(has_shape_of(&record("binance")["announced"][0], &old_binance["announced"][0]));
    assert!(has_shape_of(&record("upbit")["pauses"], &old_upbit["pauses"]));
}
