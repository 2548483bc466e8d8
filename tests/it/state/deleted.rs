//! A state directory that is deleted under a running process.

use super::*;

fn is_banned(client: &Client) -> bool {
    let permit = client.permit("upbit", ticker()).wait().map(moorline::Permit::give_back);
    matches!(permit, Err(CallError::NotSent(NotSent::Deadline { retry_in })) if (secs(500)..secs(700)).contains(&retry_in))
}

#[test]
fn the_halt_the_orders_and_the_periods_total_are_written_back() {
    let market = Market::new(Venue::Upbit);
    let cap = "credentials.main.max_period_value = { KRW = 100000 }";
    let mut trader = market.trader(cap);
    let order = trader.outcome(market.resting(), Open);
    assert_eq!(market.run("halt").0, 0);

    // The halt goes first, as it may under `rm -rf`.
    fs::remove_file(state(&market, "halt")).unwrap();
    assert_eq!(trader.refusal(market.resting()), NotSent::Halted);
    fs::remove_dir_all(state(&market, "")).unwrap();
    assert_eq!(trader.refusal(market.resting()), NotSent::Halted);
    until_problem(&trader.running, Trouble::StateRestored);
    assert_eq!(market.logs.lines("state_restored").len(), 1);
    assert!(state(&market, "halt").exists());
    assert_eq!(market.run("halt").0, 0, "the process is known to run");
    drop(trader);

    assert_eq!(market.run("resume").0, 0);
    let mut successor = market.trader(cap);
    successor.until(&order.id, Open);
    assert!(matches!(successor.refusal(market.resting()), NotSent::OverCap(_)));
}

#[test]
fn a_strategy_still_cannot_be_started_twice_afterwards() {
    let market = Market::new(Venue::Upbit);
    let start = || Diary::default().attach(market.runtime(&market.settings("")), |_, _| {}).start();
    let first = start().unwrap();
    fs::remove_dir_all(state(&market, "")).unwrap();
    until_problem(&first, Trouble::StateRestored);
    assert!(start().is_err());
}

#[test]
fn two_processes_each_bring_back_their_own_orders_when_one_database_is_deleted() {
    let market = Market::new(Venue::Upbit);
    let mut traders = [(); 2].map(|()| market.trader(""));
    let orders = traders.each_mut().map(|trader| trader.outcome(market.resting(), Open));
    fs::remove_file(state(&market, "orders.db")).unwrap();
    traders.iter().for_each(|trader| drop(until_problem(&trader.running, Trouble::StateRestored)));
    assert_eq!(market.journal_entries(), 2);

    traders[0].cancel(&orders[0].id);
    traders[0].until(&orders[0].id, Cancelled);
    eventually("the new journal is the one in use", || {
        traders[0].listen();
        market.journal_entries() == 1
    });
}

#[test]
fn a_ban_is_merged_into_a_directory_that_another_process_made_with_another_clock() {
    let market = Market::new(Venue::Upbit);
    market.start(&market.settings("")).stop();
    let an_hour_back = "UPDATE clock SET boot = boot - 3600000000, seen = seen - 3600000000";
    database(&market, "limits.db").execute_batch(&format!("{an_hour_back}; DELETE FROM records")).unwrap();
    let trader = market.trader("");
    // Only the store knows of this ban.
    trader.permit("upbit", ticker()).wait().unwrap().report(moorline::Response::new(
        418,
        [("Retry-After", "650")],
        "",
    ));
    eventually("it is obeyed", || is_banned(&trader));
    drop(trader);
    let mut frozen = market.command("run");
    eventually("it runs", || frozen.stderr().contains("reference_failed"));
    frozen.signal("STOP");

    fs::remove_dir_all(state(&market, "")).unwrap();
    let newcomer = market.start(&market.settings(""));
    frozen.signal("CONT");
    eventually("it has noticed", || frozen.stderr().contains("state_restored"));
    eventually("the newcomer knows of the ban", || is_banned(&newcomer.client("test").0));

    frozen.signal("TERM");
    assert_eq!(frozen.wait(), Some(0));
    assert!(
        is_banned(&market.start(&market.settings("")).client("test").0),
        "its last write is on the new clock"
    );
}
