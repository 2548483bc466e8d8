//! Caps, the halt, pauses and what ended processes hold, as a watcher sees them.

use jiff::Timestamp;
use moorline::sim::Venue::Upbit;
use serde_json::{Value, json};

use super::metric;
use super::problems::{Watched, detail, upbit_order};
use crate::support::{eventually, secs};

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
