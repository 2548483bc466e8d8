//! Getting out while the state is locked, stalled, damaged, read-only, full or in use by the older release.

use super::*;

/// A market with three open orders, whose process has ended.
fn with_open_orders() -> Market {
    let market = Market::new(Venue::Upbit);
    market.place_elsewhere(&market.trader(""), 3);
    market
}

#[track_caller]
fn assert_gets_out(market: &Market, cause: &str, run: impl Fn(&str) -> Process) {
    let first = market.held()[0].id.clone();
    let commands = [
        ("balances upbit".to_owned(), "balance upbit KRW"),
        ("order open upbit".to_owned(), first.as_str()),
        (format!("order cancel upbit KRW-BTC {first}"), "cancelled"),
        ("order cancel-all upbit".to_owned(), "count=2"),
    ];
    for (arguments, answer) in commands {
        let mut command = run(&arguments);
        assert_eq!(command.wait(), Some(0), "{arguments}");
        assert!(command.stdout().contains(answer), "{arguments}");
        assert!(command.stderr().contains(cause), "{arguments}");
    }
    assert_eq!(market.open(), 0);
}

#[test]
fn a_stopped_sibling_that_holds_the_lock_keeps_nobody_from_cancelling() {
    let market = with_open_orders();
    let lock = database(&market, "limits.db");
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_gets_out(&market, "holds its lock", |arguments| market.command(arguments));
}

#[test]
fn damage_keeps_nobody_from_cancelling_and_is_left_as_it_is() {
    type Damage = fn(&Rig);
    let damages: [(&str, Damage); 4] = [
        ("damaged", |rig| fs::write(state(rig, "limits.db"), [0x5a; 9000]).unwrap()),
        ("damaged", |rig| fs::write(state(rig, "orders.db"), "").unwrap()),
        ("damaged", |rig| database(rig, "limits.db").execute_batch("UPDATE records SET body = '{'").unwrap()),
        ("newer", |rig| database(rig, "limits.db").execute_batch("PRAGMA user_version = 99").unwrap()),
    ];
    std::thread::scope(|scope| {
        for (cause, damage) in damages {
            scope.spawn(move || {
                let market = with_open_orders();
                damage(&market);
                assert_gets_out(&market, cause, |arguments| market.command(arguments));
                assert_eq!(market.run(&market.buy_command(98)).0, 1);
            });
        }
    });
}

#[test]
fn a_stated_ban_holds_for_a_command_that_does_without_the_store() {
    let market = Market::new(Venue::Upbit);
    let trader = market.trader("");
    market.sim.force_ban(Venue::Upbit, secs(600));
    trader.request("upbit", ticker()).wait().unwrap_err();
    drop(trader);
    let lock = database(&market, "limits.db");
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    market.sim.clear_score(Venue::Upbit);
    let (code, balances) = market.run("balances upbit");
    assert!(code != 0 && balances.stderr().contains("not sent"));
    assert_eq!(market.sim.score(Venue::Upbit).banned, 0);
}

#[test]
fn a_brokers_token_is_reused_by_a_command_that_does_without_the_store() {
    let rig = Rig::new(Sim::builder().quiet());
    rig.write(&rig.trading(Venue::Kiwoom, ""));
    assert_eq!(rig.command("balances kiwoom").wait(), Some(0));
    let lock = database(&rig, "limits.db");
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    assert_eq!(rig.command("balances kiwoom").wait(), Some(0));
    let requests = rig.sim.requests(Venue::Kiwoom);
    assert_eq!(requests.iter().filter(|request| request.path == "/oauth2/token").count(), 1);
}

#[test]
fn a_locked_journal_is_a_problem_until_it_can_be_written() {
    let market = Market::new(Venue::Upbit);
    let mut trader = market.trader("");
    let lock = database(&market, "orders.db");
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    trader.outcome(market.resting(), Unsent);
    until_problem(&trader.running, Trouble::JournalDown);

    lock.execute_batch("COMMIT").unwrap();
    eventually("it is over", || problem(&trader.running, Trouble::JournalDown).is_none());
    trader.outcome(market.resting(), Open);
}

#[cfg(unix)]
mod unix {
    use std::process::Command;

    use super::*;

    /// Whoever asks whether the process `stalled` is alive waits for ever, as on a disk that has stopped answering.
    fn add_stalling_file(rig: &Rig) {
        assert!(Command::new("mkfifo").arg(state(rig, "processes/stalled")).status().unwrap().success());
    }

    #[test]
    fn a_stalled_disk_keeps_nobody_from_cancelling_and_fails_any_other_start() {
        let market = with_open_orders();
        add_stalling_file(&market);
        let mut run = market.command("run");
        assert_gets_out(&market, "cannot be used", |arguments| market.command(arguments));
        assert_eq!(run.wait(), Some(1));
    }

    #[test]
    fn a_full_disk_keeps_nobody_from_cancelling() {
        let market = with_open_orders();
        assert_gets_out(&market, "free space", |arguments| {
            let mut command = Command::new("sh");
            let limited = "trap '' XFSZ; ulimit -f 1; exec \"$@\"";
            command.args(["-c", limited, "sh", env!("CARGO_BIN_EXE_moorline")]);
            Process::start(command.args(arguments.split(' ')).current_dir(market.folder()))
        });
    }

    #[test]
    fn a_stalled_journal_is_a_problem_and_holds_up_no_cancel_no_fill_and_no_stop() {
        let market = Market::new(Venue::Upbit);
        let mut trader = market.trader("");
        let [cancelled, filled] = [(); 2].map(|()| trader.outcome(market.resting(), Open));
        add_stalling_file(&market);
        let journal = database(&market, "orders.db");
        journal.execute_batch("UPDATE orders SET process = 'stalled', strategy = 'other'").unwrap();
        let (other, _events) = trader.running.client("other");
        let _stalls = other.recover();

        until_problem(&trader.running, Trouble::JournalDown);
        assert!(!market.logs.lines("journal_stalled").is_empty());
        trader.cancel(&cancelled.id);
        trader.until(&cancelled.id, Cancelled);
        market.fill(filled.venue_id.as_ref().unwrap(), None);
        trader.until(&filled.id, Filled);

        let stop = std::thread::spawn(move || drop(trader));
        eventually("it has stopped", || stop.is_finished());
    }

    #[test]
    fn a_stalled_store_holds_up_no_stop() {
        let market = Market::new(Venue::Upbit);
        let trader = market.trader("");
        add_stalling_file(&market);
        let sibling = r#"json('{"seen":0,"gone":false,"counters":{}}')"#;
        let add = format!("UPDATE records SET body = json_set(body, '$.processes.stalled', {sibling})");
        database(&market, "limits.db").execute_batch(&add).unwrap();

        let stop = std::thread::spawn(move || drop(trader));
        eventually("it has stopped", || stop.is_finished());
        assert!(market.logs.text().contains("were not saved"));
    }
}
