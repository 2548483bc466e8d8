//! The halt on one host.

use moorline::Timestamp;

use super::*;

#[test]
fn an_idle_process_shows_the_halt_and_dates_it_from_the_command_across_a_restart() {
    let market = Market::new(Venue::Upbit);
    let running = market.start(&market.settings(""));
    let before = Timestamp::now();
    assert_eq!(market.run("halt").0, 0);
    let after = Timestamp::now();
    until_problem(&running, Trouble::Halted);
    assert_eq!(market.run("halt").0, 0);
    running.stop();

    let running = market.start(&market.settings(""));
    assert!((before..after).contains(&until_problem(&running, Trouble::Halted).since));
    assert_eq!(market.run("resume").0, 0);
    eventually("it is lifted", || problem(&running, Trouble::Halted).is_none());
}

#[test]
fn making_and_removing_the_file_as_the_older_release_does_halts_and_resumes() {
    let market = Market::new(Venue::Upbit);
    let mut trader = market.trader("");
    assert_eq!(market.run("resume").0, 0);
    fs::write(state(&market, "halt"), "").unwrap();
    assert_eq!(trader.refusal(market.resting()), NotSent::Halted);
    until_problem(&trader.running, Trouble::Halted);

    fs::remove_file(state(&market, "halt")).unwrap();
    eventually("it is lifted", || problem(&trader.running, Trouble::Halted).is_none());
    trader.outcome(market.resting(), Open);
}

struct Watchful(std::sync::mpsc::Sender<String>);

impl Strategy for Watchful {
    fn started(&mut self, cx: &mut Context) {
        self.0.send(format!("started {}", cx.is_halted())).unwrap();
    }

    fn on_halt(&mut self, halted: bool, _: &mut Context) {
        self.0.send(format!("halted {halted}")).unwrap();
    }
}

#[test]
fn strategies_and_clients_hear_each_change_while_the_store_is_locked_and_a_halt_that_stands_as_they_start() {
    let market = Market::new(Venue::Upbit);
    let (sender, calls) = std::sync::mpsc::channel();
    let runtime = market.runtime(&market.settings("")).strategy("maker", move || Watchful(sender.clone()));
    let running = runtime.start().unwrap();
    let next = || calls.recv_timeout(crate::support::PATIENCE).unwrap();
    let (_, mut early) = running.client("early");
    assert_eq!(next(), "started false");
    let lock = database(&market, "limits.db");
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    assert_eq!(market.run("halt").0, 0);
    assert_eq!(next(), "halted true");
    let (_, mut late) = running.client("late");
    assert!(running.crash("strategy/maker"));
    assert_eq!([next(), next()], ["started true", "halted true"]);

    assert_eq!(market.run("resume").0, 0);
    assert_eq!(next(), "halted false");
    for events in [&mut early, &mut late] {
        let heard = events_until(events, "the resume", |event| matches!(event, Event::Halt(false)));
        assert!(matches!(heard[..], [Event::Halt(true), Event::Halt(false)]), "{heard:?}");
    }
    running.stop();
    assert_eq!(calls.try_iter().count(), 0);
}

fn two_venues(rig: &Rig) -> String {
    let read_only = "credentials.reader = { key = 'revoked', secret = 'x' }";
    rig.trading(Venue::Binance, read_only) + &rig.trading(Venue::Upbit, "")
}

/// A process with two open orders at each of two venues.
fn quoting(market: &Market) -> Running {
    let running = market.start(&two_venues(market));
    let (client, _events) = running.client("maker");
    for _ in 0..2 {
        client.place("binance", NewOrder::limit(Buy, "BTCUSDT", SIZE, dec!(50_000)));
        client.place("upbit", NewOrder::limit(Buy, "KRW-BTC", SIZE, dec!(80_000_000)));
    }
    eventually("all are open", || open_orders(market) == [2, 2]);
    running
}

fn open_orders(rig: &Rig) -> [usize; 2] {
    let is_open = |order: &&sim::Order| order.state == sim::OrderState::Open;
    [Venue::Binance, Venue::Upbit].map(|venue| rig.sim.orders(venue).iter().filter(is_open).count())
}

#[test]
fn halt_with_cancel_closes_the_orders_of_every_trading_key_while_the_store_is_locked() {
    let market = Market::new(Venue::Upbit);
    let running = quoting(&market);
    let lock = database(&market, "limits.db");
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    let (code, halt) = market.run("halt --cancel");
    assert_eq!((code, open_orders(&market)), (0, [0, 0]));
    assert_eq!(halt.stdout().matches("count=2").count(), 2);
    until_problem(&running, Trouble::Halted);
}

#[test]
fn halt_with_cancel_works_at_every_venue_although_one_is_down() {
    let market = Market::new(Venue::Upbit);
    let _running = quoting(&market);
    for method in ["GET", "DELETE"] {
        market.sim.script(Venue::Binance, method, "/api/v3/openOrders", 1000, RestFault::reply(503, &[], ""));
    }

    let mut halt = market.command("halt --cancel");
    eventually("the healthy venue's are closed", || open_orders(&market) == [2, 0]);
    eventually("it says what it waits for", || halt.stderr().contains("waiting: "));
    market.sim.clear_scripts(Venue::Binance);
    assert_eq!((halt.wait(), open_orders(&market)), (Some(0), [0, 0]));
}

#[test]
fn halt_with_cancel_lists_the_orders_that_are_left_and_fails() {
    let market = Market::new(Venue::Upbit);
    let _running = quoting(&market);
    (0..200).for_each(|_| market.sim.fault_next_cancel(Venue::Upbit, OrderFault::DroppedThenReset));

    let (code, halt) = market.run("halt --cancel --wait 4s");
    assert_eq!((code, open_orders(&market)), (1, [0, 2]));
    assert!(market.held().iter().all(|order| halt.stdout().contains(&order.id)));
}

#[test]
fn halt_with_cancel_halts_and_fails_in_a_shell_that_lacks_the_keys() {
    let market = Market::new(Venue::Upbit);
    let mut trader = market.trader("");
    market.write(
        &market.public(Venue::Upbit, "credentials.main = { key = '${NO_KEY}', secret = '${NO_SECRET}' }"),
    );

    let (code, halt) = market.run("halt --cancel");
    assert!(code == 1 && halt.stderr().contains("NO_KEY"));
    assert_eq!(trader.refusal(market.resting()), NotSent::Halted);
}
