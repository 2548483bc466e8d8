//! The venue's word on its limits, its costs and its clock is taken over the profile's.

use std::time::Instant;

use moorline::sim::RestFault;
use moorline::{CallError, NotSent};

use super::*;
use crate::support::secs;

const INFO: &str = "/api/v3/exchangeInfo";

fn weight_limits(client: &Client) -> Vec<(u64, u64)> {
    let limits = client.limits("binance").wait().unwrap();
    limits
        .iter()
        .filter(|(name, ..)| name == "ip/weight")
        .map(|(_, max, per)| (*max, per.as_secs()))
        .collect()
}

#[test]
fn an_unseen_neighbour_and_a_clock_that_is_off_draw_no_refusal_for_either_side() {
    let rig =
        Rig::new(distant().limit(Venue::Binance, "weight", 600, secs(4)).clock_offset(Venue::Binance, 1700));
    rig.sim.set_neighbour(Venue::Binance, "weight", 0.3).unwrap();
    let settled = Instant::now() + secs(8);
    let (_running, client) = ready(&rig, Venue::Binance, "");
    Pressure::on(&client, Venue::Binance, candles).serves(800);
    assert_never_refused(&rig, Venue::Binance);
    let neighbour = rig.sim.neighbour(Venue::Binance);
    assert!(neighbour.admitted > 500 && neighbour.refused_at.iter().all(|at| *at < settled), "{neighbour:?}");
    assert!(!rig.logs.lines("outside_spend").is_empty());
}

#[test]
fn a_surcharge_is_logged_and_followed() {
    let rig = Rig::new(distant().limit(Venue::Binance, "weight", 600, secs(2)));
    rig.sim.set_surcharge(Venue::Binance, "/api/v3/klines", 18);
    let (_running, client) = ready(&rig, Venue::Binance, "");
    eventually("the drift is logged", || {
        client.request("binance", candles()).wait().unwrap();
        rig.logs.lines("cost_drift").iter().any(|line| line.contains("listed=2 charged=20"))
    });
    Pressure::on(&client, Venue::Binance, candles).serves(80);
    assert_never_refused(&rig, Venue::Binance);
}

#[test]
fn a_surcharge_under_load_from_the_start_draws_no_429() {
    let rig = Rig::new(distant().limit(Venue::Binance, "weight", 600, secs(2)));
    rig.sim.set_surcharge(Venue::Binance, "/api/v3/klines", 4);
    let (_running, client) = ready(&rig, Venue::Binance, "");
    Pressure::on(&client, Venue::Binance, candles).serves(250);
    assert_never_refused(&rig, Venue::Binance);
}

#[test]
fn the_announced_windows_replace_the_profiles_and_an_override_can_only_lower_them() {
    let rig = Rig::new(distant().limit(Venue::Binance, "weight", 900, secs(5)));
    for (extra, in_force) in [
        ("", 900),
        ("limits.weight = { max = 5000, per = \"5s\" }", 900),
        ("limits.weight = { max = 400, per = \"5s\" }", 400),
    ] {
        let (_running, client) = ready(&rig, Venue::Binance, extra);
        assert_eq!(weight_limits(&client), [(in_force, 5)], "{extra}");
    }
}

#[test]
fn on_a_first_start_only_cancels_go_before_the_limits_are_known_and_a_later_start_uses_the_stored_ones() {
    let rig = Rig::new(distant().limit(Venue::Binance, "weight", 200, secs(1)));
    rig.sim.script(Venue::Binance, "GET", INFO, 1, RestFault::Delay(secs(3)));
    let running = rig.start(&rig.trading(Venue::Binance, ""));
    let (client, _) = running.client("test");
    let (read, cancel) = (client.request("binance", candles()), client.request("binance", binance_cancel()));
    cancel.wait().unwrap_err();
    read.wait().unwrap();
    let first = |path| calls_to(&rig, Venue::Binance, path)[0].at;
    let answered = first(INFO) + secs(3);
    assert!(first("/api/v3/order") < answered && first("/api/v3/klines") >= answered);
    running.stop();

    rig.sim.script(Venue::Binance, "GET", INFO, 100, RestFault::Withhold);
    let running = rig.start(&rig.trading(Venue::Binance, ""));
    let (client, _) = running.client("test");
    client.request("binance", candles().deadline(secs(9))).wait().unwrap();
    let error = client.request("binance", Request::get("/api/v3/novel")).wait().unwrap_err();
    assert!(matches!(error, CallError::NotSent(NotSent::NeverFits { max: 200, .. })), "{error}");
}

#[test]
fn when_the_limits_cannot_be_fetched_calls_go_on_the_profiles() {
    let rig = Rig::new(distant());
    rig.sim.script(Venue::Binance, "GET", INFO, 100, RestFault::reply(503, &[], ""));
    let running = rig.start(&rig.public(Venue::Binance, ""));
    running.client("test").0.request("binance", candles()).wait().unwrap();
}

#[test]
fn each_step_between_the_clocks_costs_one_resync_and_grants_no_quota() {
    let rig = Rig::new(distant().limit(Venue::Binance, "orders_day", 2, secs(365 * 86_400)));
    let (_running, client) = ready(&rig, Venue::Binance, "");
    let syncs = || calls_to(&rig, Venue::Binance, "/api/v3/time").len();
    eventually("the clock has been read twice", || syncs() == 2);
    client.request("binance", binance_order()).wait().unwrap();
    for (offset, expected) in [(-3000, 3), (7000, 4)] {
        rig.sim.set_clock_offset(Venue::Binance, offset);
        client.request("binance", Request::get("/api/v3/account")).wait().unwrap();
        assert_eq!(syncs(), expected);
        let error = client.request("binance", binance_order()).wait().unwrap_err();
        assert!(matches!(error, CallError::NotSent(NotSent::Deadline { .. })), "{error}");
    }
    assert_never_refused(&rig, Venue::Binance);
}
