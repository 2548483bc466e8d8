//! Caps, the halt, pauses and what ended processes hold, as a watcher sees them.

use jiff::Timestamp;
use moorline::sim::Venue::{Binance, Upbit};
use moorline::sim::{RestFault, Sim};
use serde_json::{Value, json};

use super::metric;
use super::problems::{Watched, detail, upbit_order};
use crate::support::{Rig, eventually, secs};

fn since(problem: &Value) -> Timestamp {
    problem["since"].as_str().unwrap().parse().unwrap()
}

/// Starts the runtime again, a while after `problem` began, and returns the problem as it is then shown.
fn after_a_restart(watched: Watched, problem: &Value) -> Value {
    let Watched { running, rig, .. } = watched;
    running.stop();
    eventually("some time passes", || Timestamp::now() > since(problem) + secs(3));
    let watched = Watched::on(rig, Upbit, "");
    let shown = || watched.incidents("problems", problem["kind"].as_str().unwrap()).pop();
    eventually("it still stands", || shown().is_some());
    shown().unwrap()
}

#[test]
fn a_cap_that_refuses_a_bots_order_alerts_and_what_is_left_of_it_is_shown() {
    let watched = Watched::start(Upbit, "credentials.main.max_period_value.KRW = \"1000000.5\"");
    assert_eq!([(); 3].map(|()| upbit_order(&watched.bot, "").status), [201, 201, 400]);
    assert!(detail(&watched.shows("cap_reached", "upbit/main")).contains("max_period_value"));
    assert_eq!(watched.refusals("upbit"), json!({ "grid": { "cap": 1 } }));
    eventually("what is left", || watched.status()["venues"]["upbit"]["caps"][0]["left"] == "100000.5");
    assert!(watched.printed().contains("100000.5 KRW"));
    let used = r#"moorline_cap_used{cap="max_period_value",credential="main",currency="KRW",venue="upbit"}"#;
    assert_eq!(metric(&watched.running, used), Some(900_000.0));
}

#[test]
fn a_halt_alerts_counts_what_it_refuses_and_keeps_its_date_over_a_restart() {
    let watched = Watched::start(Upbit, "");
    assert_eq!(watched.rig.command("halt").wait(), Some(0));
    let halt = watched.shows("halted", "upbit");
    assert_eq!(upbit_order(&watched.bot, "").status, 400);
    eventually("it is counted", || watched.refusals("upbit") == json!({ "grid": { "halted": 1 } }));
    assert_eq!(since(&after_a_restart(watched, &halt)), since(&halt));
}

#[test]
fn a_ban_keeps_its_date_over_a_restart() {
    let watched = Watched::start(Upbit, "");
    watched.rig.sim.force_ban(Upbit, secs(600));
    watched.bot.get("/v1/ticker?markets=KRW-BTC");
    let ban = watched.shows("ban", "upbit/ip");
    let moved = since(&after_a_restart(watched, &ban)).duration_since(since(&ban));
    assert!(moved.unsigned_abs() < secs(2), "{moved:?}");
}

#[test]
fn a_403_is_shown_as_a_block_and_neither_as_a_ban_nor_as_a_venue_out_of_reach() {
    let watched = Watched::start(Binance, "");
    assert_eq!(watched.bot.get("/api/v3/ping").status, 200);
    let page = RestFault::reply(403, &[("content-type", "text/html")], "<html>Forbidden</html>");
    watched.rig.sim.script(Binance, "GET", "/api/v3/ping", u32::MAX, page);
    assert_eq!(watched.bot.get("/api/v3/ping").status, 403);
    eventually("a block", || !watched.incidents("problems", "blocked").is_empty());
    let block =
        watched.shows("blocked", watched.incidents("problems", "blocked")[0]["subject"].as_str().unwrap());
    assert_eq!(block["until"], Value::Null, "the venue has stated no end");
    assert!(["ban", "unreachable"].iter().all(|kind| watched.incidents("problems", kind).is_empty()));
}

#[test]
fn what_a_killed_process_held_is_not_put_down_to_a_running_one() {
    let watched = Watched::on(Rig::new(Sim::builder()), Binance, "");
    let limit = || watched.status()["venues"]["binance"]["limits"]["ip/requests/5m"].clone();
    let mut sibling = watched.rig.command("watch binance trades BTCUSDT");
    eventually("the sibling runs", || watched.status()["venues"]["binance"]["processes"] == 2);
    sibling.kill();
    eventually("it is held for one that ended", || limit()["ended_processes"].as_u64() > Some(0));
    assert_eq!(limit()["other_processes"], 0);
    assert!(watched.printed().contains("held for processes that ended"));
    let series = r#"moorline_quota_held_for_ended_processes{limit="ip/requests/5m",venue="binance"}"#;
    assert!(metric(&watched.running, series) > Some(0.0));
}
