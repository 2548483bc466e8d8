//! A table of ticks or minimums that is built into Moorline never overrules the venue.

use moorline::sim::RestFault;

use super::trader::*;

fn buy(size: Decimal, price: Decimal) -> NewOrder {
    NewOrder::limit(Buy, "KRW-BTC", size, price)
}

#[test]
fn a_finer_tick_and_a_lower_minimum_at_upbit_are_followed_at_once() {
    let market = Market::new(Venue::Upbit);
    let mut trader = market.trader("");
    let (finer, smaller) = (buy(SIZE, dec!(89_000_100)), buy(dec!(0.00002), dec!(89_000_000)));
    trader.refusal(finer.clone());
    trader.refusal(smaller.clone());
    market.sim.set_upbit_rules("KRW-BTC", dec!(100), dec!(1000)).unwrap();
    for order in [finer.clone(), finer.clone(), smaller] {
        trader.outcome(order, Open);
    }
    let requests = market.sim.requests(Venue::Upbit);
    assert_eq!(requests.iter().filter(|request| request.path.ends_with("instruments")).count(), 2);

    market.trader("dry_run = true").outcome(finer, Open);
}

#[test]
fn where_upbit_cannot_confirm_the_table_the_order_is_sent_but_a_dry_run_keeps_to_the_table() {
    let market = Market::new(Venue::Upbit);
    // Upbit tells only the tick at the present price.
    let far_below = buy(Decimal::ONE, dec!(600_001));
    let error = market.trader("").outcome(far_below, Rejected).error.unwrap();
    assert!(error.to_string().contains("invalid_price_bid"), "{error}");

    market.sim.script(Venue::Upbit, "GET", "/v1/orderbook/instruments", 9, RestFault::reply(404, &[], ""));
    let off_tick = buy(SIZE, dec!(89_000_100));
    market.trader("").outcome(off_tick.clone(), Rejected);
    market.trader("dry_run = true").refusal(off_tick);
}
