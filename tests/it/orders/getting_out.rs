//! The commands that cancel: they go first, keep trying, say what they wait for, and claim no false success.

use super::trader::*;

on_both_venues!(
    cancel_all_closes_an_order_that_the_lists_do_not_show_yet,
    cancel_all_leaves_the_orders_that_its_caller_places_next,
    cancel_all_closes_an_order_that_its_caller_has_released,
    a_cancel_command_tries_until_its_wait_ends_and_says_why,
    a_cancel_command_says_that_it_waits_for_a_ban,
);

/// A market with one open order, and no process running.
fn with_an_order(venue: Venue) -> Market {
    let market = Market::new(venue);
    market.write(&market.settings(""));
    assert_eq!(market.run(&market.buy_command(98)).0, 0);
    market
}

fn cancel_all_closes_an_order_that_the_lists_do_not_show_yet(venue: Venue) {
    let market = Market::new(venue);
    let trader = market.trader("");
    market.sim.set_query_lag(venue, secs(2));
    for symbol in [Some(market.symbol()), None] {
        market.place_elsewhere(&trader, 1);
        assert_eq!(trader.cancel_all(market.name(), symbol).wait().unwrap(), 1, "{symbol:?}");
        assert_eq!(market.open(), 0);
    }
}

fn cancel_all_leaves_the_orders_that_its_caller_places_next(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    market.sim.set_delay(ms(0), ms(50));
    for symbol in [Some(market.symbol()), None] {
        trader.outcome(market.resting(), Open);
        let closing = trader.cancel_all(market.name(), symbol);
        trader.outcome(market.resting(), Open);
        closing.wait().unwrap();
        assert_eq!(market.open(), 1, "{symbol:?}");
    }
}

#[test]
fn cancel_all_goes_while_an_outsider_has_spent_all_but_the_margin() {
    let market = Market::new(Venue::Binance);
    market.write(&market.settings(&market.set_limit("weight", 6000, secs(86_400))));
    for command in ["order cancel-all VENUE SYMBOL", "order cancel-all VENUE"] {
        market.sim.set_window_model(Venue::Binance, sim::WindowModel::Aligned);
        let (key, secret) = (sim::KEY, sim::SECRET);
        let elsewhere = format!(
            "state_dir = {:?}\n[venues.binance]\nurl = {:?}\ncredentials.main = {{ key = {key:?}, secret = {secret:?}, trading = true }}",
            market.folder().join(command.len().to_string()),
            market.sim.url(),
        );
        let other = Runtime::new(moorline::Settings::parse(&elsewhere).unwrap()).start().unwrap();
        other.client("other").0.request("binance", market.raw(SIZE)).wait().unwrap();
        drop(other);
        market.sim.spend(Venue::Binance, "weight", 5460).unwrap();
        assert_eq!((market.run(command).0, market.open()), (0, 0), "{command}");
    }
}

fn a_cancel_command_tries_until_its_wait_ends_and_says_why(venue: Venue) {
    let market = with_an_order(venue);
    let cancel = format!("order cancel VENUE SYMBOL {}", market.held()[0].id);
    market.sim.script(venue, "*", "*", 10_000, RestFault::reply(503, &[], "Down for maintenance"));
    for command in [&cancel, "order cancel-all VENUE SYMBOL", "order cancel-all VENUE"] {
        let (code, process) = market.run(&format!("{command} --wait 2s"));
        let said = process.stderr();
        assert!(code == 1 && said.contains("Down for maintenance") && said.contains("--wait"), "{said}");
    }

    let mut patient = market.launch(&cancel);
    eventually("it says what it waits for", || patient.stderr().contains("Down for maintenance"));
    market.sim.clear_scripts(venue);
    assert_eq!((patient.wait(), market.open()), (Some(0), 0));
}

fn a_cancel_command_says_that_it_waits_for_a_ban(venue: Venue) {
    let market = with_an_order(venue);
    market.sim.force_ban(venue, secs(8));
    assert_ne!(market.run("order cancel-all VENUE SYMBOL --wait 1s").0, 0);

    let mut command = market.launch("order cancel-all VENUE SYMBOL");
    assert_eq!((command.wait(), market.open()), (Some(0), 0));
    assert!(command.stderr().contains("waiting: Banned"), "{}", command.stderr());
}

#[test]
fn binances_reason_for_refusing_a_cancel_is_shown() {
    let market = with_an_order(Venue::Binance);
    let closed = RestFault::reply(400, &[], r#"{"code":-2011,"msg":"Market is closed."}"#);
    market.sim.script(Venue::Binance, "DELETE", "*", 1000, closed);
    let cancel = format!("order cancel VENUE SYMBOL {}", market.held()[0].id);
    for command in [&cancel, "order cancel-all VENUE SYMBOL"] {
        let (code, process) = market.run(command);
        let said = process.stderr();
        assert!(code == 1 && said.lines().last().unwrap().contains("Market is closed."), "{said}");
    }
}

fn cancel_all_closes_an_order_that_its_caller_has_released(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    trader.outcome(market.resting(), Open);
    trader.release_orders();
    // This leaves only the lists to find it.
    let bulk = market.pick("/api/v3/openOrders", "/v1/orders/open");
    market.sim.script(venue, "DELETE", bulk, 100, RestFault::reply(503, &[], ""));
    assert_eq!((trader.cancel_all(market.name(), None).wait().unwrap(), market.open()), (1, 0));
}
