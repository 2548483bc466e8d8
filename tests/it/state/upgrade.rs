//! The upgrade of a state directory that the first release wrote.

use std::fs::File;

use super::format_1::{IN_DOUBT, PART_FILLED, assert_has_the_ban_the_spend_and_the_token};
use super::*;

fn formats(rig: &Rig) -> [u32; 2] {
    ["limits.db", "orders.db"]
        .map(|file| database(rig, file).pragma_query_value(None, "user_version", |row| row.get(0)).unwrap())
}

/// The old directory, and a venue that holds its two orders. Each has traded since.
fn old_state() -> Market {
    let market = Market::new(Venue::Binance);
    let stand_in = market.trader("");
    for (id, price) in [(PART_FILLED, 59_400), (IN_DOUBT, 58_800)] {
        let terms = [("symbol", "BTCUSDT"), ("side", "BUY"), ("type", "LIMIT"), ("timeInForce", "GTC")];
        let order = Request::post("/api/v3/order").params_from(terms).param("quantity", SIZE);
        stand_in
            .request("binance", order.param("price", price).param("newClientOrderId", id))
            .wait()
            .unwrap();
    }
    drop(stand_in);
    fs::remove_dir_all(state(&market, "")).unwrap();
    format_1::load_directory(&market);

    market.fill(PART_FILLED, Some(dec!(0.0004)));
    let first = &market.held()[0];
    assert_eq!([&first.id, &first.fills[0].id], ["7001", "9001"], "the ids in the fixture");
    market.fill(PART_FILLED, Some(dec!(0.0001)));
    market.fill(IN_DOUBT, Some(dec!(0.0002)));
    market
}

#[track_caller]
fn assert_opens_whole(market: &Market) {
    let running = std::sync::Arc::new(market.start(&format_1::venues(market)));
    assert_eq!(formats(market), [2, 2]);
    assert_has_the_ban_the_spend_and_the_token(market, &running);

    let mut grid = Trader::new(&running, Venue::Binance, "grid");
    let mut told: Vec<_> = orders(grid.listen()).map(|order| (order.id.to_string(), order.state)).collect();
    told.sort_by(|one, other| one.0.cmp(&other.0));
    told.dedup();
    assert_eq!(told, [(PART_FILLED.to_owned(), Open), (IN_DOUBT.to_owned(), Open)]);
    let mut sizes: Vec<_> = fills(grid.listen()).map(|fill| fill.size).collect();
    sizes.sort();
    assert_eq!(sizes, [dec!(0.0001), dec!(0.0002)], "all but the acknowledged fill");

    assert_eq!(grid.refusal(market.resting()), NotSent::Halted);
    assert_eq!(market.run("resume").0, 0);
    let over_cap = grid.refusal(market.resting());
    assert!(matches!(&over_cap, NotSent::OverCap(why) if why.contains(" 118.2 ")), "{over_cap}");
}

#[test]
fn orders_fills_a_ban_spend_a_token_the_halt_and_the_periods_total_open_whole() {
    assert_opens_whole(&old_state());
}

#[test]
fn an_upgrade_that_is_killed_between_the_databases_is_finished_by_the_next_start() {
    let market = old_state();
    let lock = database(&market, "orders.db");
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut upgrade = market.command("check");
    eventually("the first is upgraded", || formats(&market) == [2, 1]);
    upgrade.kill();
    drop(lock);
    assert_eq!(formats(&market), [2, 1]);
    assert_opens_whole(&market);
}

#[test]
fn an_upgrade_may_be_killed_at_any_moment() {
    let market = old_state();
    let mut life = std::time::Duration::ZERO;
    while formats(&market) != [2, 2] {
        assert!(life < crate::support::PATIENCE);
        let mut upgrade = market.command("check");
        std::thread::sleep(life);
        upgrade.kill();
        // The older release would start on a `limits.db` of format 1.
        assert_ne!(formats(&market), [1, 2]);
        life += life / 10 + ms(1) / 4;
    }
    assert_opens_whole(&market);
}

#[test]
fn nothing_is_upgraded_under_a_process_of_the_older_release_while_halt_and_cancels_work() {
    let market = old_state();
    fs::remove_file(state(&market, "halt")).unwrap();
    let older = File::create(state(&market, "processes/4242-0badcafe")).unwrap();
    older.lock().unwrap();
    let says_why =
        |process: &Process| process.stderr().contains("an older Moorline still uses it (process 4242)");

    let (code, run) = market.run("run");
    assert!(code == 1 && says_why(&run));
    assert_eq!(market.run("halt").0, 0);
    assert!(state(&market, "halt").exists(), "which is all that the older release looks for");
    let (code, cancel) = market.run("order cancel-all binance");
    assert!(code == 0 && says_why(&cancel));
    assert_eq!((market.open(), formats(&market)), (0, [1, 1]));

    let count = "SELECT count(*) FROM records WHERE key LIKE 'binance%' AND body LIKE '%-f2#binance%'";
    let counted: u32 = database(&market, "limits.db").query_row(count, [], |row| row.get(0)).unwrap();
    assert_eq!(counted, 1, "the older process can see what the command spent");
}
