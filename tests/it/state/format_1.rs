//! Loads what the first release stored, as if it had just done so. The fixtures' README says what they hold.

use moorline::Timestamp;
use moorline_actors::store::Clock;

use super::*;

/// When the state directory was last written, in epoch microseconds.
const DIRECTORY_WRITTEN: i64 = 1_799_090_163_597_381;

pub const PART_FILLED: &str = "ml34cf2e3ed52574f990fa5a8ca5158052";
pub const IN_DOUBT: &str = "mla3e084a6fce504a0a053b5ee3ec09e58";

/// The venues that the fixtures were made with.
pub fn venues(rig: &Rig) -> String {
    rig.trading(Venue::Binance, "credentials.main.max_period_value = { USDT = 150 }")
        + &rig.public(Venue::Upbit, "")
        + &rig.trading(Venue::Kiwoom, "hours = 'always'").replace("trading = true", "trading = false")
}

/// Fills in the address, and moves each time by the fixture's age. The times are the words of 16 digits.
fn brought_up_to_date(rig: &Rig, fixture: &str, written: i64) -> String {
    let age = Timestamp::now().as_microsecond() - written;
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    let moved = fixture.split_inclusive(is_separator).map(|piece| {
        let word = piece.trim_end_matches(is_separator);
        match word.parse::<i64>() {
            Ok(time) if word.len() == 16 => piece.replace(word, &(time + age).to_string()),
            _ => piece.to_owned(),
        }
    });
    moved.collect::<String>().replace("{url}", &rig.sim.url())
}

/// Writes the settings file and the state directory.
pub fn load_directory(rig: &Rig) {
    let settings = rig.write(&venues(rig)).canonicalize().unwrap();
    fs::create_dir_all(state(rig, "processes")).unwrap();
    for (file, text) in [("lock", "moorline\n"), ("halt", ""), ("processes/31409-6cb02a42", "")] {
        fs::write(state(rig, file), text).unwrap();
    }
    let load = |file, dump| {
        let database = database(rig, file);
        database.execute_batch(&brought_up_to_date(rig, dump, DIRECTORY_WRITTEN)).unwrap();
        database
    };
    let limits = load("limits.db", include_str!("../../fixtures/format-1/limits.sql"));
    limits.execute("UPDATE clock SET boot = ?", [Clock::from_wall().boot.0]).unwrap();
    let orders = load("orders.db", include_str!("../../fixtures/format-1/orders.sql"));
    let update = "UPDATE orders SET file = ?, body = json_set(body, '$.placed', ?)";
    orders.execute(update, [settings.display().to_string(), Timestamp::now().to_string()]).unwrap();
}

/// Each Redis key, with its hash.
#[cfg(all(unix, feature = "redis"))]
pub fn redis_keys(rig: &Rig) -> Vec<(String, Vec<(String, String)>)> {
    const REDIS_WRITTEN: i64 = 1_799_090_228_921_955;
    type Keys = std::collections::BTreeMap<String, std::collections::BTreeMap<String, String>>;
    let dump = brought_up_to_date(rig, include_str!("../../fixtures/format-1/redis.json"), REDIS_WRITTEN);
    let keys: Keys = serde_json::from_str(&dump).unwrap();
    keys.into_iter().map(|(key, hash)| (key, hash.into_iter().collect())).collect()
}

/// Checks a runtime that has just started on the fixtures' records, at a simulator that knows nothing of them.
#[track_caller]
pub fn assert_has_the_ban_the_spend_and_the_token(rig: &Rig, running: &Running) {
    let (client, _events) = running.client("test");
    let refused = client.request("upbit", ticker()).wait();
    let is_the_ban = |left| (secs(3400)..secs(3600)).contains(left);
    assert!(
        matches!(&refused, Err(CallError::NotSent(NotSent::Deadline { retry_in })) if is_the_ban(retry_in))
    );
    assert_eq!(rig.sim.requests(Venue::Upbit).len(), 0);

    eventually("the day's two orders count", || {
        let status = running.status();
        let limit =
            status.venues.get("binance").and_then(|venue| venue.limits.get("account:main/orders/1day"));
        limit.is_some_and(|limit| limit.other_processes + limit.ended_processes >= 2)
    });

    // This simulator did not issue the token, so it rejects the first call that bears it.
    client.balances("kiwoom").wait().unwrap();
    assert_ne!(rig.sim.requests(Venue::Kiwoom)[0].path, "/oauth2/token");
}
