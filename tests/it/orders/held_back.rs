//! Only the venue holds back a cancel, and a pause reaches no further than what drew it.

use moorline::Response;
use moorline::status::Trouble;

use super::trader::*;
use crate::support::Network;

on_both_venues!(
    cancels_that_draw_a_403_probe_one_at_a_time_and_then_all_go,
    cancels_probe_a_ban_of_no_stated_length_one_at_a_time,
    an_order_whose_reply_is_missing_is_cancelled_without_a_query,
    a_cancel_takes_one_dead_connection_and_not_the_whole_pool,
    a_cancel_that_fails_is_a_problem_until_it_goes,
);

fn firewall() -> RestFault {
    RestFault::reply(403, &[("content-type", "text/html")], "<html>Request blocked.</html>")
}

fn ping() -> Request {
    Request::get("/api/v3/ping").deadline(ms(100))
}

fn deletes(market: &Market) -> Vec<sim::RequestRecord> {
    market.sim.requests(market.venue).into_iter().filter(|request| request.method == "DELETE").collect()
}

/// Checks that the first `failed` cancels came alone and ever more slowly.
#[track_caller]
fn assert_probed(market: &Market, failed: usize) {
    let times: Vec<_> = deletes(market).iter().map(|request| request.at).collect();
    for (index, pair) in times[..=failed].windows(2).enumerate() {
        assert!(pair[1] - pair[0] >= ms(450 << index), "probe {index} came after {:?}", pair[1] - pair[0]);
    }
}

#[test]
fn a_403_on_one_read_stops_no_other_call_and_is_not_kept_over_a_restart() {
    let market = Market::new(Venue::Binance);
    let mut trader = market.trader("");
    let id = trader.outcome(market.resting(), Open).id;
    market.sim.script(Venue::Binance, "GET", "/api/v3/ping", 1, firewall());
    assert!(matches!(
        trader.request("binance", ping()).wait(),
        Err(CallError::Throttled { status: 403, .. })
    ));

    trader.outcome(market.resting(), Open);
    trader.cancel(&id);
    trader.until(&id, Cancelled);
    trader.request("binance", ping().deadline(secs(5))).wait().unwrap();
    drop(trader);
    assert_eq!(market.run("order cancel-all VENUE SYMBOL").0, 0);
    assert_eq!(market.open(), 0);
}

fn cancels_that_draw_a_403_probe_one_at_a_time_and_then_all_go(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    let ids: Vec<_> = (0..10).map(|_| trader.outcome(market.resting(), Open).id).collect();
    market.sim.script(venue, "DELETE", "*", 3, firewall());
    trader.cancel(&ids[0]);
    eventually("the 403 is known", || !market.logs.lines("cancel_failed").is_empty());
    ids.iter().for_each(|id| trader.cancel(id));
    ids.iter().for_each(|id| drop(trader.until(id, Cancelled)));
    assert_probed(&market, 3);
}

fn cancels_probe_a_ban_of_no_stated_length_one_at_a_time(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    let ids: Vec<_> = (0..6).map(|_| trader.outcome(market.resting(), Open).id).collect();
    market.sim.script(venue, "DELETE", "*", 3, RestFault::reply(418, &[], "I'm a teapot"));
    trader.cancel(&ids[0]);
    eventually("the ban is known", || !market.logs.lines("ban").is_empty());
    ids.iter().for_each(|id| trader.cancel(id));
    ids.iter().for_each(|id| drop(trader.until(id, Cancelled)));
    assert_probed(&market, 3);
    assert!(matches!(trader.refusal(market.resting()), NotSent::Deadline { .. }), "orders sit the ban out");
}

#[test]
fn a_429_on_a_wallet_path_pauses_only_that_counter() {
    let market = Market::new(Venue::Binance);
    let mut trader = market.trader("");
    let path = "/sapi/v1/capital/config/getall";
    let throttle =
        RestFault::reply(429, &[("retry-after", "500")], r#"{"code":-1003,"msg":"Too many requests."}"#);
    market.sim.script(Venue::Binance, "GET", path, 1, throttle);
    assert!(matches!(trader.request("binance", Request::get(path)).wait(), Err(CallError::Throttled { .. })));
    let id = trader.outcome(market.resting(), Open).id;
    trader.cancel(&id);
    trader.until(&id, Cancelled);
    let again = trader.request("binance", Request::get(path)).wait().unwrap_err();
    assert!(matches!(reason(again), NotSent::Deadline { .. }));
}

fn an_order_whose_reply_is_missing_is_cancelled_without_a_query(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    market.sim.set_query_lag(venue, secs(600));
    let trader = market.trader("timeout = \"2m\"");
    for fault in [OrderFault::ExecutedThenReset, OrderFault::ExecutedThenSilent] {
        market.sim.fault_next_order(venue, fault);
        let id = trader.send(market.resting());
        eventually("the venue has it", || market.open() == 1);
        trader.cancel(&id);
        eventually("it is cancelled", || market.open() == 0);
    }
    market.sim.set_query_lag(venue, ms(0));
    // A stop would wait for the reply that never comes.
    std::mem::forget(trader);
}

fn a_cancel_takes_one_dead_connection_and_not_the_whole_pool(venue: Venue) {
    let market = Market::new(venue);
    let network = Network::to(market.sim.address(), ms(40));
    let settings = market.settings("timeout = \"2s\"");
    let settings = settings.replace(&market.sim.address().to_string(), &network.address.to_string());
    let mut trader = Trader::new(&market.start(&settings).into(), venue, "trader");
    let ids = [(); 6].map(|()| trader.send(market.resting()));
    ids.iter().for_each(|id| drop(trader.until(id, Open)));

    network.forget_connections();
    trader.cancel(&ids[0]);
    trader.until(&ids[0], Cancelled);
    assert!(market.logs.lines("cancel_failed").len() <= 1, "{:?}", market.logs.lines("cancel_failed"));
}

#[test]
fn a_raw_cancel_outlives_a_step_of_the_venues_clock() {
    let market = Market::new(Venue::Binance);
    let mut trader = market.trader("");
    let id = trader.outcome(market.resting(), Open).id;
    market.sim.set_clock_offset(Venue::Binance, 30_000);
    let cancel = Request::delete("/api/v3/order").param("symbol", "BTCUSDT").param("origClientOrderId", id);
    trader.request("binance", cancel).wait().unwrap();
    assert_eq!(market.open(), 0);
}

#[test]
fn fifty_cancels_go_at_the_limits_pace_while_the_store_is_locked() {
    let market = Market::new(Venue::Upbit);
    let mut trader = market.listening(&market.set_limit("order", 1000, secs(1)));
    let ids: Vec<_> = (0..50).map(|_| trader.outcome(market.resting(), Open).id).collect();
    let _sibling = market.start(&market.settings(&market.set_limit("order", 1000, secs(1))));
    let lock = rusqlite::Connection::open(market.folder().join("state/limits.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    ids.iter().for_each(|id| trader.cancel(id));
    ids.iter().for_each(|id| drop(trader.until(id, Cancelled)));
    let sent = deletes(&market);
    assert!(sent[49].at - sent[0].at < secs(10), "they took {:?}", sent[49].at - sent[0].at);
    assert_eq!(market.sim.score(Venue::Upbit).throttled, 0);
}

#[test]
fn resume_lifts_a_stored_ban_only_when_asked_to() {
    let market = Market::new(Venue::Upbit);
    let mut trader = market.trader("");
    let id = trader.outcome(market.resting(), Open).id;
    let permit = trader.permit("upbit", Request::get("/v1/accounts")).wait().unwrap();
    permit.report(Response::new(418, [("Retry-After", "259200")], ""));
    eventually("the ban is known", || !market.logs.lines("ban").is_empty());
    trader.cancel(&id);

    assert_eq!(market.run("resume").0, 0);
    assert_eq!(market.open(), 1);
    let (code, resume) = market.run("resume --pauses");
    assert_eq!(code, 0);
    assert!(resume.stdout().contains("account:main") && resume.stderr().contains("warning"));
    trader.until(&id, Cancelled);
    trader.outcome(market.resting(), Open);
    assert_eq!(market.run("balances VENUE").0, 0, "a new process is free too");
}

fn a_cancel_that_fails_is_a_problem_until_it_goes(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    let running = trader.running.clone();
    let is_shown = || running.status().problems.iter().any(|problem| problem.kind == Trouble::CancelDelayed);
    let id = trader.outcome(market.resting(), Open).id;
    market.sim.script(venue, "DELETE", "*", 1000, RestFault::reply(503, &[], ""));
    trader.cancel(&id);
    eventually("it is a problem", is_shown);
    market.sim.clear_scripts(venue);
    trader.until(&id, Cancelled);
    eventually("the problem is over", || !is_shown());
}
