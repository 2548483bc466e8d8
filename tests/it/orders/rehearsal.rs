//! A dry run: live data, pretend orders.

use std::sync::Arc;

use super::trader::*;

on_both_venues!(
    orders_fill_against_live_quotes_with_fees_and_no_key,
    the_pretend_account_keeps_the_venues_rules,
    no_write_reaches_the_venue_even_with_a_trading_key,
);

fn keyless(market: &Market) -> Trader {
    let funds =
        format!("dry_run = true\ndry_run_balances = {{ {} = \"{}\" }}", market.currency(), market.price(1));
    Trader::new(&Arc::new(market.start(&market.public(market.venue, &funds))), market.venue, "trader")
}

fn orders_fill_against_live_quotes_with_fees_and_no_key(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = keyless(&market);
    let (ask, _) = market.sim.book(venue, market.symbol()).unwrap().asks[0];
    trader.outcome(market.crossing(), Filled);
    let id = trader.outcome(market.limit(Sell, 101), Open).id;
    assert_eq!(trader.open_orders(market.name(), None).wait().unwrap().len(), 1);
    market.sim.set_price(venue, market.symbol(), market.price(102)).unwrap();
    market.sim.set_trade_rate(venue, market.symbol(), 20.0).unwrap();
    trader.until(&id, Filled);

    assert_eq!(fills(&trader.heard).map(|fill| fill.price).collect::<Vec<_>>(), [ask, market.price(101)]);
    let fees = (ask + market.price(101)) * SIZE * market.pick(dec!(0.001), dec!(0.0005));
    let balances = trader.balances(market.name()).wait().unwrap();
    let left = market.price(1) + (market.price(101) - ask) * SIZE - fees;
    assert_eq!(
        balances.iter().map(|held| (held.currency.as_str(), held.free)).collect::<Vec<_>>(),
        [(market.currency(), left)]
    );
    assert_eq!(market.calls("POST"), 0);
}

fn the_pretend_account_keeps_the_venues_rules(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = keyless(&market);
    trader.outcome(market.limit(Sell, 101), Rejected);
    trader.outcome(NewOrder::limit(Buy, market.symbol(), dec!(1), market.price(98)), Rejected);
    trader.refusal(NewOrder::limit(Buy, market.symbol(), SIZE, market.price(98) + dec!(0.001)));
    trader.outcome(market.crossing().time_in_force(TimeInForce::PostOnly), Cancelled);
    trader.outcome(market.resting().time_in_force(TimeInForce::ImmediateOrCancel), Cancelled);
    trader.outcome(NewOrder::spend(market.symbol(), Amount(market.price(100) * SIZE)), Filled);
    let ids = [(); 2].map(|()| trader.outcome(market.resting(), Open).id);
    trader.cancel(&ids[0]);
    trader.until(&ids[0], Cancelled);
    assert_eq!(trader.cancel_all(market.name(), None).wait().unwrap(), 1);
    assert!(trader.balances(market.name()).wait().unwrap().iter().all(|held| held.locked.is_zero()));
}

fn no_write_reaches_the_venue_even_with_a_trading_key(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("dry_run = true");
    trader.outcome(market.resting(), Open);
    for request in [market.raw(SIZE), Request::delete(market.query_path())] {
        assert!(trader.request(market.name(), request).wait().unwrap_err().to_string().contains("dry run"));
    }
    assert_eq!(market.run(&market.buy_command(102)).0, 0);
    assert_eq!(market.run("order cancel-all VENUE").0, 0);
    drop(trader);
    assert_eq!(orders(market.trader("").listen()).count(), 0);
    assert!(market.sim.requests(venue).iter().all(|request| request.method == "GET"));
}
