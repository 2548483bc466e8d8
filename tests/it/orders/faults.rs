//! An order whose reply is lost is never sent again, and what became of it is found out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::trader::*;

on_both_venues!(
    an_order_that_filled_behind_a_lost_reply_is_unknown_and_then_filled,
    the_stream_settles_an_order_while_queries_fail,
    an_order_that_never_arrived_ends_as_not_sent,
    an_early_not_found_proves_nothing,
    an_order_that_cannot_be_settled_stays_unknown,
    an_unreadable_success_is_unknown_and_not_a_rejection,
    early_late_and_repeated_news_never_moves_an_order_backwards,
    an_orders_actor_that_crashes_forgets_nothing,
    an_unknown_order_that_another_program_cancels_is_found_with_its_fills,
    without_the_stream_denials_are_not_believed_so_soon,
    an_order_that_queries_show_very_late_is_still_found_and_cancelled,
    an_order_with_no_connection_by_its_deadline_never_goes_out,
);

fn an_order_that_filled_behind_a_lost_reply_is_unknown_and_then_filled(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let mut trader = market.trader(BRISK);
    use OrderFault::*;
    for fault in [ExecutedThenReset, ExecutedThenError, ExecutedThenSilent, ExecutedThenLate(secs(5))] {
        market.sim.fault_next_order(venue, fault);
        let id = trader.outcome(market.crossing(), Filled).id;
        assert_eq!(trader.states(&id), [Unknown, Filled], "{fault:?}");
        trader.assert_fills(&market, &id);
    }
    assert_eq!((market.calls("POST"), market.held().len()), (4, 4));
    assert_eq!(market.logs.lines("order_unknown").len(), 4);
}

fn the_stream_settles_an_order_while_queries_fail(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    market.sim.script(venue, "GET", market.query_path(), 1000, RestFault::reply(503, &[], ""));
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenReset);
    let id = trader.outcome(market.crossing(), Filled).id;
    trader.assert_fills(&market, &id);
    assert_eq!(market.calls("POST"), 1);
}

fn an_order_that_never_arrived_ends_as_not_sent(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening(BRISK);
    for fault in [OrderFault::DroppedThenError, OrderFault::DroppedThenReset] {
        market.sim.fault_next_order(venue, fault);
        let order = trader.outcome(market.crossing(), Unsent);
        assert_eq!(trader.states(&order.id), [Unknown, Unsent]);
        assert_eq!(reason(order.error.unwrap()), NotSent::NeverArrived);
    }
    assert_eq!((market.calls("POST"), market.held().len()), (2, 0));
}

fn an_early_not_found_proves_nothing(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    market.sim.set_query_lag(venue, secs(4));
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenError);
    market.trader("").outcome(market.crossing(), Filled);
    let denied =
        |request: &&sim::RequestRecord| request.path == market.query_path() && request.status / 100 == 4;
    assert!(market.sim.requests(venue).iter().filter(denied).count() >= 3);
    assert_eq!(market.calls("POST"), 1);
}

fn an_order_that_cannot_be_settled_stays_unknown(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let mut trader = market.trader(BRISK);
    market.sim.script(venue, "GET", market.query_path(), 1000, RestFault::reply(503, &[], ""));
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenReset);
    let id = trader.outcome(market.resting(), Unknown).id;
    eventually("four queries have failed", || market.logs.lines("retries_exhausted").len() >= 4);
    assert_eq!(trader.order(market.name(), &id).wait().unwrap().unwrap().state, Unknown);
    market.sim.clear_scripts(venue);
    trader.until(&id, Open);
    assert_eq!(market.calls("POST"), 1);
}

fn an_unreadable_success_is_unknown_and_not_a_rejection(venue: Venue) {
    let market = Market::new(venue);
    market.sim.script(venue, "POST", market.order_path(), 1, RestFault::reply(200, &[], "<html>"));
    market.trader("").outcome(market.resting(), Unknown);
}

fn early_late_and_repeated_news_never_moves_an_order_backwards(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    // The reply says "open" after the stream has told of the end.
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenLate(ms(500)));
    let overtaken = trader.outcome(market.resting(), Open).id;
    market.fill(&overtaken, None);
    let mut ids = vec![overtaken];
    for fault in [OrderFault::EventBeforeReply, OrderFault::RepeatedEvents] {
        market.sim.fault_next_order(venue, fault);
        ids.push(trader.outcome(market.crossing(), Filled).id);
    }
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenLate(ms(700)));
    // Its reply comes after all of theirs.
    trader.request(market.name(), market.raw(SIZE)).wait().unwrap();
    for id in &ids {
        trader.until(id, Filled);
        let states = trader.states(id);
        assert!(states == [Open, Filled] || states == [Filled], "{states:?}");
        assert_eq!(orders(&trader.heard).filter(|order| order.id == *id && order.state == Filled).count(), 1);
        trader.assert_fills(&market, id);
    }
}

fn an_orders_actor_that_crashes_forgets_nothing(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    let id = trader.outcome(market.resting(), Open).id;
    assert!(trader.running.crash(&format!("{}/orders/main", market.name())));
    market.fill(&id, None);
    trader.until(&id, Filled);
    trader.assert_fills(&market, &id);
    trader.outcome(market.crossing(), Filled);
}

fn an_unknown_order_that_another_program_cancels_is_found_with_its_fills(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let mut trader = market.trader(&(market.roomy() + "settle_after = \"1s\""));
    // On Binance, these push it onto the second page of the account's orders.
    market.place_elsewhere(&trader, market.pick(1005, 1));
    market.sim.script(venue, "GET", market.query_path(), 1000, RestFault::reply(503, &[], ""));
    let [lost, booked] = [OrderFault::DroppedThenReset, OrderFault::ExecutedThenReset].map(|fault| {
        market.sim.fault_next_order(venue, fault);
        trader.outcome(market.resting(), Unknown).id
    });
    market.fill(&booked, Some(dec!(0.0004)));
    let (path, name) = market.pick(("/api/v3/openOrders", "symbol"), ("/v1/orders/open", "pairs"));
    trader.request(market.name(), Request::delete(path).param(name, market.symbol())).wait().unwrap();
    market.sim.clear_scripts(venue);

    assert_eq!(trader.until(&booked, Cancelled).filled_size, dec!(0.0004));
    trader.assert_fills(&market, &booked);
    assert_eq!(
        fills(&trader.heard).next().unwrap().fee.as_ref().unwrap().0,
        market.held().pop().unwrap().fills[0].fee
    );
    // None of the cancelled orders just like it is taken for the one that never arrived.
    trader.until(&lost, Unsent);
}

#[test]
fn orders_that_are_lost_together_share_the_readings_of_binances_list() {
    let (market, path) = (Market::new(Venue::Binance), "/api/v3/allOrders");
    let mut trader = market.trader(&(market.roomy() + "settle_after = \"1s\""));
    market.sim.script(market.venue, "GET", path, 1000, RestFault::Delay(secs(1)));
    market.sim.set_order_faults(market.venue, &[(OrderFault::DroppedThenError, 1.0)]);
    for id in Vec::from_iter((0..60).map(|_| trader.place(market.name(), market.resting()))) {
        trader.until(&id, Unsent);
    }
    let readings = market.sim.requests(market.venue).iter().filter(|call| call.path == path).count();
    assert!((1..40).contains(&readings), "{readings} readings");
}

/// Places an order that the venue takes and then denies, to queries and cancels alike, and asks for its cancel.
fn place_a_denied_order(market: &Market, trader: &mut Trader) -> OrderId {
    market.deny_orders();
    market.sim.fault_next_order(market.venue, OrderFault::ExecutedThenError);
    let id = trader.outcome(market.resting(), Unknown).id;
    trader.cancel(&id);
    id
}

fn without_the_stream_denials_are_not_believed_so_soon(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let mut trader = market.trader("settle_after = \"2s\"");
    let id = place_a_denied_order(&market, &mut trader);
    let is_query = |call: &&sim::RequestRecord| call.method == "GET" && call.path == market.query_path();
    eventually("seven denials", || market.sim.requests(venue).iter().filter(is_query).count() >= 7);
    // Binance's dearer search is made when the settling time has passed, and not again before the verdict.
    assert!(market.sim.requests(venue).iter().filter(|call| call.path == "/api/v3/allOrders").count() <= 3);
    market.sim.clear_scripts(venue);
    trader.until(&id, Cancelled);
    assert_eq!(
        trader.states(&id).into_iter().filter(|state| *state != Open).collect::<Vec<_>>(),
        [Unknown, Cancelled]
    );
}

fn an_order_that_queries_show_very_late_is_still_found_and_cancelled(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening(BRISK);
    market.sim.mute_sockets(venue, Sockets::Private);
    let id = place_a_denied_order(&market, &mut trader);
    trader.until(&id, Unsent);
    market.fill(&id, Some(dec!(0.0004)));
    market.sim.clear_scripts(venue);
    eventually("it is cancelled", || trader.states(&id).contains(&Cancelled));
    assert_eq!(trader.states(&id), [Unknown, Unsent, Open, Cancelled]);
    trader.assert_fills(&market, &id);
}

fn an_order_with_no_connection_by_its_deadline_never_goes_out(venue: Venue) {
    let (market, stalled) = (Market::new(venue), Arc::new(AtomicBool::new(false)));
    let (address, is_stalled) = (market.sim.address(), stalled.clone());
    let resolver = move |_: &str, _| {
        eventually("the name resolves", || !is_stalled.load(SeqCst));
        Ok(vec![address])
    };
    let settings =
        market.settings(&(market.roomy() + "timeout = \"100s\"")).replace("127.0.0.1", "localhost");
    let running = Arc::new(market.runtime(&settings).resolver(resolver).start().unwrap());
    let mut trader = Trader::new(&running, venue, "trader");
    trader.outcome(market.resting(), Open);
    stalled.store(true, SeqCst);
    // Each order that gets one of the few open connections keeps it past the deadline.
    market.sim.set_order_faults(venue, &[(OrderFault::ExecutedThenLate(secs(3)), 1.0)]);
    let ids = [(); 10].map(|()| trader.send(market.resting().deadline(secs(2))));
    eventually("each has an outcome", || ids.iter().all(|id| !trader.states(id).is_empty()));
    stalled.store(false, SeqCst);
    let unsent: Vec<_> = orders(&trader.heard).filter(|order| order.state == Unsent).cloned().collect();
    assert!(
        unsent.iter().any(|order| order.error.as_ref().unwrap().to_string().contains("no connection before"))
    );
    trader.outcome(market.resting(), Open);
    assert_eq!(market.calls("POST"), 12 - unsent.len());
}

#[test]
fn binances_refusal_of_a_duplicate_says_that_the_order_may_exist() {
    let market = Market::new(Venue::Binance);
    let duplicate = RestFault::reply(400, &[], r#"{"code":-2010,"msg":"Duplicate order sent."}"#);
    market.sim.script(Venue::Binance, "POST", market.order_path(), 1, duplicate);
    market.trader("").outcome(market.resting(), Unknown);
}
