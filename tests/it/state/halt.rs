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
