//! A cancel goes on until the order is known to be closed.

use std::collections::HashSet;

use super::trader::*;

on_both_venues!(
    a_cancel_survives_every_fault,
    a_cancel_withdraws_an_order_that_waits_for_its_permit,
    a_cancel_follows_an_order_that_is_in_flight_or_unknown,
    a_cancel_that_loses_to_a_fill_reports_the_fill,
    cancels_go_out_after_a_ban_and_not_during_it,
    cancels_wait_out_a_throttle_in_silence,
    a_cancel_that_is_refused_in_unknown_words_tells_how_the_order_ended,
    cancel_all_closes_more_than_twenty,
    lists_and_cancel_all_reach_past_three_hundred,
    cancel_all_keeps_to_its_symbol_and_outlasts_a_failed_bulk_call,
);

fn a_cancel_survives_every_fault(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let mut trader = market.trader(BRISK);
    use OrderFault::*;
    for fault in [
        DroppedThenError,
        DroppedThenReset,
        ExecutedThenError,
        ExecutedThenReset,
        ExecutedThenSilent,
        ExecutedThenLate(ms(300)),
    ] {
        let id = trader.outcome(market.resting(), Open).id;
        market.sim.fault_next_cancel(venue, fault);
        trader.cancel(&id);
        trader.until(&id, Cancelled);
        assert_eq!(market.open(), 0, "{fault:?}");
    }
}

fn a_cancel_withdraws_an_order_that_waits_for_its_permit(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader(&market.one_order_per(secs(2)));
    let ids = [(); 4].map(|()| trader.send(market.resting().deadline(secs(50))));
    trader.until(&ids[0], Open);
    trader.cancel(&ids[2]);
    assert_eq!(reason(trader.until(&ids[2], Unsent).error.unwrap()), NotSent::Withdrawn);
    trader.until(&ids[3], Open);
    assert_eq!((market.calls("POST"), market.calls("DELETE")), (3, 0));
}

fn a_cancel_follows_an_order_that_is_in_flight_or_unknown(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    market.sim.set_query_lag(venue, ms(700));
    let mut trader = market.trader("");
    for fault in [OrderFault::ExecutedThenLate(secs(1)), OrderFault::ExecutedThenReset] {
        market.sim.fault_next_order(venue, fault);
        let id = trader.send(market.resting());
        eventually("the venue has it", || market.open() == 1);
        trader.cancel(&id);
        trader.until(&id, Cancelled);
        assert_eq!(market.open(), 0);
    }
}

fn a_cancel_that_loses_to_a_fill_reports_the_fill(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let mut trader = market.trader("");
    for (size, end) in [(SIZE, Filled), (dec!(0.0004), Cancelled)] {
        let id = trader.outcome(market.resting(), Open).id;
        market.fill(&id, Some(size));
        trader.cancel(&id);
        assert_eq!(trader.until(&id, end).filled_size, size);
        trader.assert_fills(&market, &id);
    }
}

fn cancels_go_out_after_a_ban_and_not_during_it(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening(&market.roomy());
    let ids: Vec<_> = (0..20).map(|_| trader.outcome(market.resting(), Open).id).collect();
    // Longer than an order's deadline, which must not apply to a cancel.
    market.sim.force_ban(venue, secs(6));
    trader.cancel(&ids[0]);
    eventually("the ban is known", || !market.logs.lines("ban").is_empty());
    ids.iter().for_each(|id| trader.cancel(id));
    ids.iter().for_each(|id| drop(trader.until(id, Cancelled)));
    assert_eq!(market.open(), 0);
    let refused = |request: &&sim::RequestRecord| request.method == "DELETE" && request.status == 418;
    assert!(market.sim.requests(venue).iter().filter(refused).count() <= 1);
}

fn cancels_wait_out_a_throttle_in_silence(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    let ids: Vec<_> = (0..20).map(|_| trader.outcome(market.resting().deadline(secs(30)), Open).id).collect();
    market.sim.force_throttle(venue, secs(3));
    let poll = trader.balances(market.name());
    eventually("the throttle is known", || !market.logs.lines("throttle").is_empty());
    ids.iter().for_each(|id| trader.cancel(id));
    ids.iter().for_each(|id| drop(trader.until(id, Cancelled)));
    poll.wait().unwrap();
    let score = market.sim.score(venue);
    assert_eq!((market.open(), score.throttled, score.violations, score.banned), (0, 1, 0, 0));
}

fn a_cancel_that_is_refused_in_unknown_words_tells_how_the_order_ended(venue: Venue) {
    let market = Market::new(venue);
    let trader = market.trader("");
    market.place_elsewhere(&trader, 2);
    let held = market.held();
    market.fill(&held[0].id, None);
    market.sim.script(venue, "DELETE", market.query_path(), 100, RestFault::reply(400, &[], "too late"));
    let cancel =
        |index: usize| trader.cancel_by_venue_id(market.name(), market.symbol(), &held[index].id).wait();
    assert_eq!(cancel(0).unwrap().state, Filled);
    assert!(matches!(cancel(1), Err(CallError::Rejected(refusal)) if refusal.message == "too late"));
}

fn cancel_all_closes_more_than_twenty(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader(&market.roomy());
    market.place_elsewhere(&trader, 25);
    let own: Vec<_> = (0..25).map(|_| trader.outcome(market.resting(), Open).id).collect();
    assert_eq!(trader.cancel_all(market.name(), None).wait().unwrap(), 50);
    assert_eq!(market.open(), 0);
    own.iter().for_each(|id| drop(trader.until(id, Cancelled)));
    assert_eq!(trader.cancel_all(market.name(), None).wait().unwrap(), 0);
}

fn lists_and_cancel_all_reach_past_three_hundred(venue: Venue) {
    let market = Market::new(venue);
    let trader = market.trader(&market.roomy());
    market.place_elsewhere(&trader, 330);
    let listed = trader.open_orders(market.name(), None).wait().unwrap();
    let ids: Vec<_> = listed.into_iter().map(|order| order.venue_id.unwrap()).collect();
    assert_eq!(ids, market.held().into_iter().map(|order| order.id).collect::<Vec<_>>());
    assert_eq!(trader.cancel_all(market.name(), None).wait().unwrap(), 330);
    assert_eq!((market.open(), market.calls("DELETE")), (0, market.pick(1, 2)));
}

fn cancel_all_keeps_to_its_symbol_and_outlasts_a_failed_bulk_call(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    let (other, price) = market.pick(("ETHUSDT", dec!(2400)), ("KRW-ETH", dec!(3_900_000)));
    trader.outcome(NewOrder::limit(Buy, other, dec!(0.01), price), Open);
    market.place_elsewhere(&trader, 3);
    market.sim.fault_next_cancel(venue, OrderFault::DroppedThenError);
    assert_eq!(trader.cancel_all(market.name(), Some(market.symbol())).wait().unwrap(), 3);
    assert_eq!((market.open(), market.held()[0].state), (1, sim::OrderState::Open));
}

#[test]
fn orders_that_close_between_upbits_pages_hide_no_other() {
    let market = Market::new(Venue::Upbit);
    let trader = market.trader(&market.roomy());
    market.place_elsewhere(&trader, 130);
    market.sim.script(Venue::Upbit, "GET", "/v1/orders/open", 1, RestFault::Delay(secs(1)));
    let listing = trader.open_orders("upbit", None);
    let is_listing = |request: &sim::RequestRecord| request.path == "/v1/orders/open";
    eventually("the first page is made", || market.sim.requests(Venue::Upbit).iter().any(is_listing));
    let held = market.held();
    held[..10].iter().for_each(|order| market.fill(&order.id, None));
    let listed: HashSet<_> =
        listing.wait().unwrap().into_iter().map(|order| order.venue_id.unwrap()).collect();
    assert!(held[10..].iter().all(|order| listed.contains(&order.id)));
}
