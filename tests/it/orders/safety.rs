//! What stops a runaway strategy.

use std::sync::Arc;

use super::trader::*;

on_both_venues!(
    a_key_without_trading_sends_no_order_by_any_route,
    the_cap_on_an_orders_value_holds_for_every_kind_and_for_raw_requests,
    the_cap_on_a_periods_value_holds_across_restarts_and_then_frees,
    the_cap_on_open_orders_holds_in_a_burst_and_frees_on_a_cancel,
    the_cap_on_open_orders_counts_raw_and_typed_orders,
    the_cap_on_open_orders_counts_a_stopped_strategys_only_while_they_are_open,
    a_halt_holds_in_every_process_and_across_restarts_while_cancels_go,
    a_halt_stops_an_order_that_already_waits,
    cancel_on_exit_cancels_at_a_stop_and_leaves_other_orders,
    cancel_on_exit_cancels_when_a_strategy_fails_for_good,
);

#[track_caller]
fn raw_refusal(market: &Market, trader: &Trader, request: Request) -> NotSent {
    reason(trader.request(market.name(), request).wait().unwrap_err())
}

fn a_key_without_trading_sends_no_order_by_any_route(venue: Venue) {
    let market = Market::new(venue);
    let running = Arc::new(market.start(&market.settings("").replace("trading = true", "trading = false")));
    let mut trader = Trader::new(&running, venue, "trader");
    for reason in [
        trader.refusal(market.resting()),
        raw_refusal(&market, &trader, market.raw(SIZE)),
        reason(trader.permit(market.name(), market.raw(SIZE)).wait().map(drop).unwrap_err()),
        reason(trader.cancel_all(market.name(), None).wait().unwrap_err()),
    ] {
        assert!(reason.to_string().contains("`trading = true`"), "{reason}");
    }
    assert_eq!(market.run(&market.buy_command(98)).0, 3);
    trader.balances(market.name()).wait().unwrap();
    assert_eq!(market.calls("POST") + market.calls("DELETE"), 0);
}

fn the_cap_on_an_orders_value_holds_for_every_kind_and_for_raw_requests(venue: Venue) {
    let market = Market::new(venue);
    let (mut trader, name, double) =
        (market.trader(&market.value_cap("max_order_value", 1)), market.symbol(), SIZE + SIZE);
    for reason in [
        trader.refusal(NewOrder::limit(Buy, name, double, market.price(98))),
        trader.refusal(NewOrder::limit(Sell, name, double, market.price(50))),
        trader.refusal(NewOrder::market(Sell, name, double)),
        trader.refusal(NewOrder::spend(name, Amount(market.price(100) * double))),
        trader.refusal(NewOrder::limit(Buy, market.pick("ETHBTC", "BTC-ETH"), dec!(1), dec!(0.04))),
        raw_refusal(&market, &trader, market.raw(double)),
        raw_refusal(&market, &trader, market.raw(SIZE).param(market.pick("quantity", "volume"), 1)),
        raw_refusal(
            &market,
            &trader,
            Request::post(market.pick("/api/v3/order/cancelReplace", "/v1/orders/cancel_and_new")),
        ),
    ] {
        assert!(matches!(reason, NotSent::OverCap(_)), "{reason}");
    }
    assert_eq!(market.calls("POST"), 0);
    trader.outcome(market.resting(), Open);
    trader.request(market.name(), market.raw(SIZE)).wait().unwrap();
}

fn the_cap_on_a_periods_value_holds_across_restarts_and_then_frees(venue: Venue) {
    let market = Market::new(venue);
    let cap = market.value_cap("max_period_value", 2) + "credentials.main.period = \"8s\"";
    let mut trader = market.trader(&cap);
    trader.outcome(market.crossing(), Filled);
    trader.request(market.name(), market.raw(SIZE)).wait().unwrap();
    assert!(matches!(raw_refusal(&market, &trader, market.raw(SIZE)), NotSent::OverCap(_)));
    drop(trader);
    let mut trader = market.trader(&cap);
    assert!(matches!(trader.refusal(market.resting()), NotSent::OverCap(_)));
    std::thread::sleep(ms(8200));
    trader.outcome(market.resting(), Open);
}

fn the_cap_on_open_orders_holds_in_a_burst_and_frees_on_a_cancel(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("credentials.main.max_open_orders = 3");
    (0..10).for_each(|_| drop(trader.send(market.resting())));
    eventually("all are answered", || orders(trader.listen()).count() == 10);
    assert_eq!(market.open(), 3);
    let id = orders(&trader.heard).find(|order| order.state == Open).unwrap().id.clone();
    trader.cancel(&id);
    trader.until(&id, Cancelled);
    trader.outcome(market.resting(), Open);
    assert!(matches!(trader.refusal(market.resting()), NotSent::OverCap(_)));
}

fn the_cap_on_open_orders_counts_raw_and_typed_orders(venue: Venue) {
    let market = Market::new(venue);
    let cap = "credentials.main.max_open_orders = 2";
    market.write(&market.settings(cap));
    assert_eq!([(); 3].map(|()| market.run(&market.buy_command(98)).0), [0, 0, 3]);
    market.fill(&market.held()[0].id, None);
    let mut trader = market.trader(cap);
    let burst = [(); 5].map(|()| trader.request(market.name(), market.raw(SIZE)));
    assert_eq!(burst.into_iter().filter_map(|reply| reply.wait().ok()).count(), 1);
    assert!(matches!(trader.refusal(market.resting()), NotSent::OverCap(_)));
    assert_eq!(market.open(), 2);
}

fn the_cap_on_open_orders_counts_a_stopped_strategys_only_while_they_are_open(venue: Venue) {
    let (market, cap) = (Market::new(venue), "credentials.main.max_open_orders = 1");
    let id = market.trader(cap).outcome(market.resting(), Open).id;
    let successor = || Trader::new(&Arc::new(market.start(&market.settings(cap))), venue, "successor");
    assert!(matches!(successor().refusal(market.resting()), NotSent::OverCap(_)));
    market.fill(&id, None);
    successor().outcome(market.resting(), Open);
}

fn a_halt_holds_in_every_process_and_across_restarts_while_cancels_go(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    let id = trader.outcome(market.resting(), Open).id;
    assert_eq!(market.run("halt").0, 0);
    assert_eq!(trader.refusal(market.resting()), NotSent::Halted);
    assert_eq!(raw_refusal(&market, &trader, market.raw(SIZE)), NotSent::Halted);
    assert_eq!(market.run(&market.buy_command(98)).0, 3);
    drop(trader);

    let mut trader = market.trader("");
    assert_eq!(trader.refusal(market.resting()), NotSent::Halted);
    trader.cancel(&id);
    trader.until(&id, Cancelled);
    assert_eq!(market.calls("POST"), 1);
    assert_eq!(market.run("resume").0, 0);
    trader.outcome(market.resting(), Open);
}

fn a_halt_stops_an_order_that_already_waits(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader(&market.one_order_per(secs(4)));
    let ids = [(); 3].map(|()| trader.send(market.resting().deadline(secs(50))));
    trader.until(&ids[0], Open);
    assert_eq!(market.run("halt").0, 0);
    assert_eq!(reason(trader.until(&ids[2], Unsent).error.unwrap()), NotSent::Halted);
}

fn cancel_on_exit_cancels_at_a_stop_and_leaves_other_orders(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("credentials.main.cancel_on_exit = true");
    assert_eq!(market.run(&market.buy_command(98)).0, 0);
    trader.outcome(market.resting(), Open);
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenLate(secs(1)));
    market.sim.fault_next_cancel(venue, OrderFault::DroppedThenReset);
    trader.send(market.resting());
    eventually("the last is in flight", || market.open() == 3);
    drop(trader);
    assert_eq!((market.open(), market.held()[0].state), (1, sim::OrderState::Open));
}

fn cancel_on_exit_cancels_when_a_strategy_fails_for_good(venue: Venue) {
    let market = Market::new(venue);
    let (diary, order) = (Diary::default(), market.resting());
    let act = move |lines: &[String], cx: &mut Context| match lines.len() {
        1 => drop(cx.place(venue.name(), order.clone())),
        _ => panic!("every time"),
    };
    let runtime = market.runtime(&market.settings("credentials.main.cancel_on_exit = true"));
    let running = diary.attach(runtime, act).start().unwrap();
    eventually("it has been restarted", || diary.lines().len() >= 4);
    assert_eq!(market.open(), 1);
    eventually("the order is cancelled", || market.open() == 0);
    assert!(!running.actors().contains(&"strategy/scripted".to_owned()));
}

#[test]
fn a_market_order_into_an_empty_book_does_not_pass_a_cap_as_worthless() {
    let market = Market::new(Venue::Binance);
    let mut trader = market.trader("credentials.main.max_period_value = { USDT = '100' }");
    let empty = r#"[{"symbol":"BTCUSDT","bidPrice":"0","bidQty":"0","askPrice":"0","askQty":"0"}]"#;
    market.sim.script(
        Venue::Binance,
        "GET",
        "/api/v3/ticker/bookTicker",
        1,
        RestFault::reply(200, &[], empty),
    );
    let refusal = trader.refusal(NewOrder::market(Buy, "BTCUSDT", Decimal::ONE));
    assert!(refusal.to_string().contains("is the book empty"), "{refusal}");
}
