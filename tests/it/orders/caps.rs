//! Caps count what has traded, is open or is in doubt, and a bot can live under them.

use std::sync::Arc;

use moorline::status::Trouble;

use super::trader::*;

on_both_venues!(
    a_caps_quote_does_not_wait_behind_reads,
    a_caps_quote_comes_from_the_live_feed,
    a_bot_that_requotes_lives_under_a_period_cap,
    a_period_cap_keeps_what_has_traded,
    a_period_cap_gives_back_what_was_refused_or_never_left,
    a_period_cap_keeps_what_is_in_doubt_or_not_followed,
    an_open_order_counts_past_the_period,
    an_open_order_counts_for_a_period_after_its_process_has_ended,
    a_charge_is_given_back_by_the_process_that_takes_the_order_over,
    an_order_waits_for_the_cancel_that_makes_room_for_it,
    raw_orders_count_as_open_however_long_they_wait,
    raw_orders_count_once_and_in_every_process,
    a_typed_command_counts_at_once_for_a_running_bot,
    a_runaway_bot_does_not_spend_the_quota_on_lists,
    force_passes_the_halt_and_the_caps_and_is_counted,
    a_cap_that_refuses_is_a_problem_and_shows_what_is_left,
);

const ONE_OPEN: &str = "credentials.main.max_open_orders = 1\n";

#[track_caller]
fn assert_over(cap: &str, reason: NotSent) {
    assert!(matches!(&reason, NotSent::OverCap(text) if text.contains(cap)), "{reason}");
}

fn send_raw(market: &Market, trader: &Trader) -> Result<(), CallError> {
    trader.request(market.name(), market.raw(SIZE)).wait().map(drop)
}

fn calls_to(market: &Market, path: &str) -> usize {
    market.sim.requests(market.venue).iter().filter(|call| call.method == "GET" && call.path == path).count()
}

fn quote_path(market: &Market) -> &'static str {
    market.pick("/api/v3/ticker/bookTicker", "/v1/orderbook")
}

fn a_caps_quote_does_not_wait_behind_reads(venue: Venue) {
    let market = Market::new(venue);
    let limit = market.set_limit(market.pick("weight", "orderbook"), market.pick(60, 10), secs(1));
    let mut trader = market.trader(&(limit + &market.value_cap("max_order_value", 1)));
    let read = Request::get(quote_path(&market)).param(market.pick("symbol", "markets"), market.symbol());
    let _reads: Vec<_> =
        (0..600).map(|n| trader.request(market.name(), read.clone().header("x-n", n))).collect();
    trader.outcome(NewOrder::market(Sell, market.symbol(), SIZE), Filled);
}

fn a_caps_quote_comes_from_the_live_feed(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader(&market.value_cap("max_order_value", 1));
    market.sim.set_trade_rate(venue, market.symbol(), 20.0).unwrap();
    trader.subscribe(market.name(), Channel::Quotes, [market.symbol()]);
    eventually("the quotes are live", || {
        let latest = trader.latest(market.name(), Channel::Quotes, market.symbol());
        latest.is_some_and(|latest| latest.state == FeedState::Live)
    });
    market.sim.script(venue, "GET", quote_path(&market), 1000, RestFault::reply(503, &[], ""));
    trader.outcome(NewOrder::market(Sell, market.symbol(), SIZE), Filled);
    assert_over("max_order_value", trader.refusal(NewOrder::market(Sell, market.symbol(), SIZE + SIZE)));
}

fn a_bot_that_requotes_lives_under_a_period_cap(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening(&market.value_cap("max_period_value", 1));
    for _ in 0..5 {
        let id = trader.outcome(market.resting(), Open).id;
        assert_over("max_period_value", trader.refusal(market.resting()));
        trader.cancel(&id);
        trader.until(&id, Cancelled);
    }
}

fn a_period_cap_keeps_what_has_traded(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening(&market.value_cap("max_period_value", 1));
    let id = trader.outcome(market.resting(), Open).id;
    market.fill(&id, Some(dec!(0.0004)));
    trader.cancel(&id);
    trader.until(&id, Cancelled);
    let sized = |size| NewOrder::limit(Buy, market.symbol(), size, market.price(98));
    assert_over("max_period_value", trader.refusal(sized(dec!(0.0008))));
    trader.outcome(sized(dec!(0.0007)), Open);
}

fn a_period_cap_gives_back_what_was_refused_or_never_left(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader(&market.value_cap("max_period_value", 1));
    let refusal = RestFault::reply(400, &[], market.pick(r#"{"code":-2010}"#, r#"{"error":{"name":"no"}}"#));
    market.sim.script(venue, "POST", market.order_path(), 2, refusal);
    trader.outcome(market.resting(), Rejected);
    assert!(matches!(send_raw(&market, &trader), Err(CallError::Rejected(_))));
    trader.permit(market.name(), market.raw(SIZE)).wait().unwrap().give_back();

    market.sim.script(
        venue,
        "POST",
        market.order_path(),
        1,
        RestFault::reply(429, &[("retry-after", "3")], ""),
    );
    trader.outcome(market.resting(), Rejected);
    assert!(matches!(trader.refusal(market.resting().deadline(ms(500))), NotSent::Deadline { .. }));
    let hurried = trader.request(market.name(), market.raw(SIZE).deadline(ms(500))).wait();
    assert!(matches!(hurried, Err(CallError::NotSent(NotSent::Deadline { .. }))), "{hurried:?}");
    trader.outcome(market.resting().deadline(secs(30)), Open);
}

fn a_period_cap_keeps_what_is_in_doubt_or_not_followed(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening(&(market.value_cap("max_period_value", 5) + BRISK));
    market.sim.fault_next_order(venue, OrderFault::DroppedThenReset);
    assert_eq!(trader.refusal(market.resting()), NotSent::NeverArrived);
    market.sim.fault_next_order(venue, OrderFault::DroppedThenReset);
    assert!(matches!(send_raw(&market, &trader), Err(CallError::Unknown(_))));
    drop(trader.permit(market.name(), market.raw(SIZE)).wait().unwrap());
    send_raw(&market, &trader).unwrap();
    assert_eq!(market.run(&market.buy_command(98)).0, 0);
    trader.cancel_all(market.name(), None).wait().unwrap();
    assert_over("max_period_value", trader.refusal(market.resting()));
}

fn an_open_order_counts_past_the_period(venue: Venue) {
    let market = Market::new(venue);
    let mut trader =
        market.trader(&(market.value_cap("max_period_value", 1) + "credentials.main.period = '1s'"));
    trader.outcome(market.resting(), Open);
    std::thread::sleep(ms(1200));
    assert_over("max_period_value", trader.refusal(market.resting()));
}

fn an_open_order_counts_for_a_period_after_its_process_has_ended(venue: Venue) {
    let market = Market::new(venue);
    let cap = market.value_cap("max_period_value", 1) + "credentials.main.period = '6s'";
    let mut other = Trader::new(&Arc::new(market.start(&market.settings(&cap))), venue, "other");
    let mut trader = market.trader(&cap);
    trader.outcome(market.resting(), Open);
    std::thread::sleep(ms(6200));
    drop(trader);
    assert_over("max_period_value", other.refusal(market.resting()));
}

fn a_charge_is_given_back_by_the_process_that_takes_the_order_over(venue: Venue) {
    let market = Market::new(venue);
    let cap = market.value_cap("max_period_value", 1);
    let id = market.trader(&cap).outcome(market.resting(), Open).id;
    assert_eq!(market.run(&market.buy_command(98)).0, 3);
    let mut successor = market.trader(&cap);
    successor.cancel(&id);
    successor.until(&id, Cancelled);
    successor.outcome(market.resting(), Open);
}

fn an_order_waits_for_the_cancel_that_makes_room_for_it(venue: Venue) {
    let market = Market::new(venue);
    for cap in [ONE_OPEN.to_owned(), market.value_cap("max_period_value", 1)] {
        let mut trader = market.listening(&cap);
        let mut id = trader.outcome(market.resting(), Open).id;
        for _ in 0..4 {
            market.sim.fault_next_cancel(venue, OrderFault::DroppedThenReset);
            trader.cancel(&id);
            id = trader.outcome(market.resting().deadline(secs(30)), Open).id;
            assert_eq!(market.open(), 1);
        }
        trader.cancel_all(market.name(), None).wait().unwrap();
    }
}

fn raw_orders_count_as_open_however_long_they_wait(venue: Venue) {
    let market = Market::new(venue);
    let mut trader =
        market.trader(&(market.one_order_per(secs(600)) + "credentials.main.max_open_orders = 2"));
    trader.outcome(market.resting(), Open);
    let waiting = trader.request(market.name(), market.raw(SIZE).deadline(secs(3000)));
    std::thread::sleep(ms(5500));
    assert_over("max_open_orders", trader.refusal(market.resting()));
    drop(waiting);
    eventually("its place is free", || matches!(trader.refusal(market.resting()), NotSent::Deadline { .. }));
}

fn raw_orders_count_once_and_in_every_process(venue: Venue) {
    let market = Market::new(venue);
    let cap = "credentials.main.max_open_orders = 4";
    let [first, second, third] = ["first", "second", "third"]
        .map(|name| Trader::new(&Arc::new(market.start(&market.settings(cap))), venue, name));
    send_raw(&market, &first).unwrap();
    // The second's list shows both of these, and one of them lost its reply.
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenReset);
    let named = market.raw(SIZE).param(market.pick("newClientOrderId", "identifier"), "own-name");
    first.request(market.name(), named).wait().unwrap_err();
    // No list shows these.
    market.sim.set_query_lag(venue, secs(60));
    send_raw(&market, &second).unwrap();
    send_raw(&market, &first).unwrap();
    for trader in [&second, &third] {
        assert_over("max_open_orders", reason(send_raw(&market, trader).unwrap_err()));
    }
    assert_eq!(market.open(), 4);
}

fn a_typed_command_counts_at_once_for_a_running_bot(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("credentials.main.max_open_orders = 2");
    trader.outcome(market.resting(), Open);
    assert_eq!(market.run(&market.buy_command(98)).0, 0);
    assert_over("max_open_orders", trader.refusal(market.resting()));
}

fn a_runaway_bot_does_not_spend_the_quota_on_lists(venue: Venue) {
    let market = Market::new(venue);
    let trader = market.trader(ONE_OPEN);
    send_raw(&market, &trader).unwrap();
    let began = std::time::Instant::now();
    for _ in 0..200 {
        assert_over("max_open_orders", reason(send_raw(&market, &trader).unwrap_err()));
    }
    let lists = calls_to(&market, market.pick("/api/v3/openOrders", "/v1/orders/open"));
    assert!(lists <= 4 + began.elapsed().as_secs() as usize, "{lists} lists");

    market.fill(&market.held()[0].id, None);
    eventually("the fill makes room", || send_raw(&market, &trader).is_ok());
}

fn force_passes_the_halt_and_the_caps_and_is_counted(venue: Venue) {
    let market = Market::new(venue);
    let tiny = format!("credentials.main.max_order_value = {{ {} = '1' }}\n", market.currency());
    let period = market.value_cap("max_period_value", 2);
    let mut trader = market.trader(&period);
    market.write(&market.settings(&format!("{tiny}{period}{ONE_OPEN}")));
    assert_eq!(market.run("halt").0, 0);
    let forced = market.buy_command(98) + " --force";
    assert_eq!([(); 3].map(|()| market.run(&forced).0), [0, 0, 0]);
    assert_eq!(market.run(&market.buy_command(98)).0, 3);
    // It goes even when it cannot be valued.
    market.sim.script(venue, "GET", quote_path(&market), 1000, RestFault::Withhold);
    assert_eq!(market.run("order place VENUE sell SYMBOL 0.001 --force").0, 0);

    assert_eq!(market.run("resume").0, 0);
    assert_over("max_period_value", trader.refusal(market.resting()));
}

fn a_cap_that_refuses_is_a_problem_and_shows_what_is_left(venue: Venue) {
    let market = Market::new(venue);
    let period = market.value_cap("max_period_value", 1);
    let mut trader = market.trader(&(period + "credentials.main.max_open_orders = 5"));
    let running = trader.running.clone();
    let problem =
        || running.status().problems.into_iter().find(|problem| problem.kind == Trouble::CapReached);
    let id = trader.outcome(market.resting(), Open).id;
    trader.refusal(market.resting());
    eventually("it is a problem", || {
        problem().is_some_and(|problem| problem.detail.contains("max_period_value"))
    });
    assert_eq!(market.logs.lines("cap_reached").len(), 1);
    eventually("what is left is shown", || {
        let caps = running.status().venues[market.name()].caps.clone();
        let left = caps.iter().map(|cap| (cap.name.as_str(), cap.left));
        left.eq([("max_period_value", market.price(12) * SIZE), ("max_open_orders", dec!(4))])
    });
    let printed = market.run("check").1.stdout();
    let sum =
        format!("max_period_value: {} {} in 1day", (market.price(110) * SIZE).normalize(), market.currency());
    assert!(printed.contains(&sum) && printed.contains("max_open_orders: 5"), "{printed}");

    trader.cancel(&id);
    trader.outcome(market.resting(), Open);
    eventually("the problem is over", || problem().is_none());
}
