//! Who goes first, and what a call that never goes costs.

use moorline::{CallError, NotSent};

use super::*;
use crate::support::secs;

#[test]
fn a_cancel_overtakes_a_thousand_queued_reads_without_waiting_for_quota() {
    // In so long a window no quota comes free, so the cancel can only go on the margin.
    let rig = Rig::new(distant().limit(Venue::Upbit, "default", 30, secs(3600)));
    let (_running, client) = ready(&rig, Venue::Upbit, "limits.default = { max = 30, per = \"1h\" }");
    let test_order = || Request::post("/v1/deposits/generate_coin_address").param("currency", "BTC");
    (0..27).for_each(|_| drop(client.request("upbit", test_order()).wait()));
    assert_eq!(rig.sim.used(Venue::Upbit, "default").unwrap(), 27);
    let _reads: Vec<_> =
        (0..1000).map(|_| client.request("upbit", accounts().deadline(secs(86_400)))).collect();

    let answer = client.request("upbit", upbit_cancel().deadline(secs(30))).wait();
    assert!(matches!(answer, Err(CallError::Rejected(_))), "the venue has no such order: {answer:?}");
    assert_eq!(calls_to(&rig, Venue::Upbit, "/v1/accounts").len(), 0);
    assert_never_refused(&rig, Venue::Upbit);
}

#[test]
fn a_cancel_passes_a_running_download_and_the_total_stays_under_the_cap() {
    let rig = Rig::new(distant().limit(Venue::Binance, "weight", 100, secs(1)));
    let (_running, client) = ready(&rig, Venue::Binance, "");
    let _reads: Vec<_> = (0..1000).map(|_| client.request("binance", candles())).collect();
    let downloaded = || calls_to(&rig, Venue::Binance, "/api/v3/klines");
    eventually("the download runs", || downloaded().len() >= 50);
    let before = downloaded().len();
    client.request("binance", binance_cancel()).wait().unwrap_err();
    let cancel = calls_to(&rig, Venue::Binance, "/api/v3/order").pop().unwrap();
    let passed_by = downloaded().iter().filter(|read| read.at < cancel.at).count() - before;
    assert!(passed_by < 45, "{passed_by} reads went first, which is a whole window's");
    assert_never_refused(&rig, Venue::Binance);
}

#[test]
fn modest_strategies_get_all_they_ask_for_beside_a_greedy_one() {
    let rig = Rig::new(distant());
    let (running, greedy) = ready(&rig, Venue::Upbit, "");
    let _backlog: Vec<_> = (0..500).map(|_| greedy.request("upbit", ticker())).collect();
    let modest = [running.client("b").0, running.client("c").0];
    let mut asked = Vec::new();
    for _ in 0..8 {
        asked.extend(modest.iter().map(|client| client.request("upbit", ticker())));
        std::thread::sleep(ms(500));
    }
    asked.into_iter().for_each(|call| drop(call.wait().unwrap()));
    let all = calls_to(&rig, Venue::Upbit, "/v1/ticker").len();
    assert!((24..200).contains(&all), "the greedy one had the rest, and most of its calls still wait: {all}");
    assert_never_refused(&rig, Venue::Upbit);
}

#[test]
fn shares_in_the_file_divide_a_saturated_limit() {
    let rig = Rig::new(distant());
    let running = rig.start(&format!("[shares]\nlarge = 3\n{}", rig.public(Venue::Upbit, "")));
    let [large, small] =
        ["large", "small"].map(|name| Pressure::on(&running.client(name).0, Venue::Upbit, ticker));
    small.serves(2);
    let before = (large.served(), small.served());
    small.serves(10);
    let ratio = (large.served() - before.0) as f64 / (small.served() - before.1) as f64;
    assert!((2.0..4.5).contains(&ratio), "{ratio}");
}

/// Upbit's ticker at one call in two seconds, with that call spent.
fn spent_ticker() -> (Rig, Running, Client) {
    let rig = Rig::new(distant());
    let (running, client) = ready(&rig, Venue::Upbit, "limits.ticker = { max = 1, per = \"2s\" }");
    client.request("upbit", ticker()).wait().unwrap();
    (rig, running, client)
}

#[test]
fn a_dropped_request_costs_nothing() {
    let (rig, _running, client) = spent_ticker();
    let dropped: Vec<_> = (0..50).map(|_| client.request("upbit", ticker())).collect();
    client.limits("upbit").wait().unwrap();
    drop(dropped);
    // Had they kept their places or their cost, this would wait 100 s.
    client.request("upbit", ticker().deadline(secs(20))).wait().unwrap();
    assert_eq!(calls_to(&rig, Venue::Upbit, "/v1/ticker").len(), 2);
}

#[test]
fn identical_waiting_reads_go_out_once_and_a_later_one_gets_a_later_answer() {
    let (rig, running, client) = spent_ticker();
    let (same, sent) = (ticker(), || calls_to(&rig, Venue::Upbit, "/v1/ticker").len());
    rig.sim.script(Venue::Upbit, "GET", "/v1/ticker", 1, moorline::sim::RestFault::Delay(secs(1)));
    let party: Vec<_> =
        ["a", "b", "c"].map(|name| running.client(name).0.request("upbit", same.clone())).into();
    eventually("the party's read is at the venue", || sent() == 2);
    let latecomer = client.request("upbit", same);
    party.into_iter().chain([latecomer]).for_each(|read| drop(read.wait().unwrap()));
    assert_eq!(sent(), 3);
}

#[test]
fn a_call_held_past_the_receive_window_is_signed_afresh_and_one_past_its_deadline_never_goes() {
    let rig = Rig::new(distant());
    let (_running, client) = ready(&rig, Venue::Binance, "");
    rig.sim.force_throttle(Venue::Binance, secs(7));
    client.request("binance", binance_order()).wait().unwrap_err();
    let patient = client.request("binance", binance_order().deadline(secs(30)));
    let hasty = client.request("binance", binance_order().deadline(secs(2))).wait().unwrap_err();
    assert!(
        matches!(hasty, CallError::NotSent(NotSent::Deadline { retry_in }) if retry_in > secs(2)),
        "{hasty}"
    );
    patient.wait().unwrap();
    let statuses: Vec<_> =
        calls_to(&rig, Venue::Binance, "/api/v3/order").iter().map(|call| call.status).collect();
    assert_eq!(statuses, [429, 200]);
}
