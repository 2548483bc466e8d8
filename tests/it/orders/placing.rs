//! Every kind of order, the venue's rules, and the wait for a permit.

use super::trader::*;

on_both_venues!(
    a_limit_order_rests_and_its_fills_come_before_its_end,
    market_orders_take_a_size_or_a_sum_of_money,
    post_only_rests_and_never_takes,
    ioc_and_fok_never_rest,
    an_order_that_breaks_a_rule_costs_no_call_and_is_not_rounded,
    venue_fields_are_added_and_replace_nothing,
    a_rejection_carries_the_venues_words,
    balances_and_one_orders_state_are_the_venues,
    an_order_past_its_deadline_never_goes_out,
    an_order_does_not_go_out_after_a_ban,
    an_order_that_waited_is_signed_when_it_leaves,
);

fn a_limit_order_rests_and_its_fills_come_before_its_end(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    let id = trader.outcome(market.resting().label("first"), Open).id;
    let held = &market.held()[0];
    assert_eq!((held.side, held.price, held.size), (sim::Side::Buy, Some(market.price(98)), Some(SIZE)));
    market.fill(&id, Some(dec!(0.0004)));
    market.fill(&id, None);
    let order = trader.until(&id, Filled);
    assert_eq!(
        (order.filled_size, order.label.as_str(), order.venue_id.as_ref()),
        (SIZE, "first", Some(&held.id))
    );
    trader.assert_fills(&market, &id);
    assert!(matches!(trader.heard.last(), Some(Event::Order(order)) if order.state == Filled));
    let fees: Vec<_> = fills(&trader.heard).map(|fill| fill.fee.clone().unwrap().0).collect();
    assert_eq!(fees, market.held()[0].fills.iter().map(|fill| fill.fee).collect::<Vec<_>>());
}

fn market_orders_take_a_size_or_a_sum_of_money(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    let sold = trader.outcome(NewOrder::market(Sell, market.symbol(), SIZE), Filled);
    let amount = market.pick(dec!(100), dec!(100_000));
    let bought = trader.outcome(NewOrder::spend(market.symbol(), Amount(amount)), Filled);
    let held = market.held();
    assert_eq!((held[0].size, held[1].size, held[1].funds), (Some(SIZE), None, Some(amount)));
    assert_eq!((sold.filled_size, bought.filled_size), (SIZE, held[1].filled));
    trader.assert_fills(&market, &bought.id);

    let by_size = trader.outcome(NewOrder::market(Buy, market.symbol(), SIZE), market.pick(Filled, Unsent));
    assert_eq!(
        by_size.error.is_some_and(|error| error.to_string().contains("sum of money")),
        venue == Venue::Upbit
    );
}

fn post_only_rests_and_never_takes(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    trader.outcome(market.resting().time_in_force(TimeInForce::PostOnly), Open);
    trader.outcome(market.crossing().time_in_force(TimeInForce::PostOnly), market.pick(Rejected, Cancelled));
    assert!(market.held().iter().all(|order| order.fills.is_empty()));
}

fn ioc_and_fok_never_rest(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    let (ask, offered) = market.sim.book(venue, market.symbol()).unwrap().asks[0];
    let too_much = NewOrder::limit(Buy, market.symbol(), offered + SIZE, ask);
    let killed = trader.outcome(too_much.clone().time_in_force(TimeInForce::FillOrKill), Cancelled);
    let partial = trader.outcome(too_much.time_in_force(TimeInForce::ImmediateOrCancel), Cancelled);
    assert_eq!((killed.filled_size, partial.filled_size), (Decimal::ZERO, offered));
    trader.outcome(market.crossing().time_in_force(TimeInForce::FillOrKill), Filled);
    assert_eq!(market.open(), 0);
}

fn an_order_that_breaks_a_rule_costs_no_call_and_is_not_rounded(venue: Venue) {
    let market = Market::new(venue);
    let (mut trader, name) = (market.trader(""), market.symbol());
    let (low, ragged) = (market.price(98), SIZE + dec!(0.000000001));
    let off_tick = low + dec!(0.001);
    for (order, problem) in [
        (NewOrder::limit(Buy, name, SIZE, off_tick), "off the tick"),
        (NewOrder::limit(Buy, name, ragged, low), "off the step"),
        (NewOrder::limit(Buy, name, dec!(0.00001), low), "minimum"),
        (NewOrder::spend(name, Amount(dec!(1))), "minimum"),
        (NewOrder::limit(Buy, name, -SIZE, low), "above zero"),
        (NewOrder::limit(Sell, name, SIZE, Decimal::ZERO), "above zero"),
        (NewOrder::limit(Buy, name, Decimal::MAX, Decimal::MIN), "above zero"),
        (NewOrder::market(Sell, name, SIZE).time_in_force(TimeInForce::PostOnly), "only a limit order"),
        (NewOrder::limit(Buy, "NOPE", SIZE, low), "no symbol"),
    ] {
        let reason = trader.refusal(order);
        assert!(matches!(&reason, NotSent::Invalid(text) if text.contains(problem)), "{reason}");
    }
    assert_eq!(market.calls("POST"), 0);

    let rules = trader.instrument(market.name(), name).wait().unwrap();
    let tick = market.pick(dec!(0.01), dec!(1000));
    assert_eq!((rules.tick(low), rules.min_value), (tick, market.pick(dec!(5), dec!(5000))));
    assert_eq!((rules.round_price(Buy, off_tick), rules.round_price(Sell, off_tick)), (low, low + tick));
    trader.outcome(
        NewOrder::limit(Buy, name, rules.round_size(ragged), rules.round_price(Buy, off_tick)),
        Open,
    );
}

fn venue_fields_are_added_and_replace_nothing(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    let (name, value) =
        market.pick(("selfTradePreventionMode", "EXPIRE_TAKER"), ("smp_type", "cancel_taker"));
    trader.outcome(market.resting().field(name, value), Open);
    let sent = market.sim.requests(venue).into_iter().find(|request| request.method == "POST").unwrap();
    assert!((sent.query + &sent.body).contains(value));
    for name in ["price", market.pick("newClientOrderId", "identifier")] {
        assert!(matches!(trader.refusal(market.resting().field(name, 1)), NotSent::Invalid(_)));
    }
}

fn a_rejection_carries_the_venues_words(venue: Venue) {
    let market = Market::new(venue);
    market.sim.set_balance(venue, sim::ACCOUNT, market.currency(), Decimal::ONE).unwrap();
    let error = market.trader("").outcome(market.resting(), Rejected).error.unwrap();
    assert!(
        matches!(&error, CallError::Rejected(refusal) if refusal.code == market.pick("-2010", "insufficient_funds_bid"))
    );
    assert_eq!(market.calls("POST"), 1);
}

fn balances_and_one_orders_state_are_the_venues(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    let order = trader.outcome(market.resting(), Open);
    let truth = market.sim.balance(venue, sim::ACCOUNT, market.currency()).unwrap();
    let balances = trader.balances(market.name()).wait().unwrap();
    let money = balances.iter().find(|held| held.currency == market.currency()).unwrap();
    assert!(!money.locked.is_zero());
    assert_eq!((money.free, money.locked), (truth.free, truth.locked));

    market.fill(&order.id, Some(dec!(0.0004)));
    let found = trader
        .order_by_venue_id(market.name(), market.symbol(), &order.venue_id.unwrap())
        .wait()
        .unwrap()
        .unwrap();
    assert_eq!((&found.id, found.state, found.filled_size), (&order.id, Open, dec!(0.0004)));
    assert_eq!(trader.order(market.name(), &order.id).wait().unwrap().unwrap().state, Open);
}

fn an_order_past_its_deadline_never_goes_out(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader(&market.one_order_per(secs(3)));
    // An aligned window may end at any moment, so one of the two may still find room.
    let ids = [(); 3].map(|()| trader.send(market.resting().deadline(secs(1))));
    assert!(matches!(reason(trader.until(&ids[2], Unsent).error.unwrap()), NotSent::Deadline { .. }));
    trader.outcome(market.resting().deadline(secs(30)), Open);
    assert!(market.held().iter().all(|order| order.client_id.as_deref() != Some(ids[2].as_str())));
}

fn an_order_does_not_go_out_after_a_ban(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    market.sim.force_ban(venue, secs(3));
    trader.outcome(market.resting(), Rejected);
    assert!(matches!(trader.refusal(market.resting().deadline(secs(1))), NotSent::Deadline { .. }));
    let patient = trader.outcome(market.resting().deadline(secs(30)), Open);
    assert_eq!(market.held().iter().map(|order| &order.id).collect::<Vec<_>>(), [&patient.venue_id.unwrap()]);
}

fn an_order_that_waited_is_signed_when_it_leaves(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader(&market.one_order_per(secs(3)));
    // The last waits for longer than Binance's receive window.
    let ids = [(); 4].map(|()| trader.send(market.resting().deadline(secs(50))));
    ids.iter().for_each(|id| drop(trader.until(id, Open)));
    assert_eq!(market.calls("POST"), 4);
}

#[test]
fn a_grid_of_a_hundred_is_paced_and_placed_whole_while_reads_flow() {
    let market = Market::new(Venue::Binance);
    market.set_limit("orders", 50, secs(2));
    let mut trader = market.trader("");
    let ids: Vec<_> = (0..100).map(|_| trader.send(market.resting().deadline(secs(50)))).collect();
    trader.balances("binance").wait().unwrap();
    assert!(market.open() < 100, "the read waited behind the orders");
    ids.iter().for_each(|id| drop(trader.until(id, Open)));
    assert_eq!((market.open(), market.sim.score(Venue::Binance).throttled), (100, 0));
}

#[test]
fn a_large_upbit_balance_with_twenty_decimal_places_is_read() {
    let market = Market::new(Venue::Upbit);
    let body = r#"[{"currency":"KRW","balance":"1386929000.37231066771348207129","locked":"5.10"}]"#;
    market.sim.script(Venue::Upbit, "GET", "/v1/accounts", 1, RestFault::reply(200, &[], body));
    let held = market.trader("").balances("upbit").wait().unwrap().remove(0);
    assert_eq!((held.free, held.locked), (dec!(1386929000.372310667713482071), dec!(5.1)));
}
