//! Orders outlive a crash, and come back to their owner alone.

use std::sync::Arc;

use moorline::Settings;

use super::trader::*;

on_both_venues!(
    the_next_start_reports_an_order_whose_process_was_killed_before_the_reply,
    a_start_hands_over_open_orders_and_missed_fills_before_it_trades,
    a_fill_that_a_strategy_panicked_on_is_replayed_with_the_same_id,
    an_order_placed_just_before_a_panic_is_handed_to_the_new_strategy,
    an_entry_belongs_to_one_address_account_file_and_strategy,
    orders_follow_a_settings_file_that_has_moved,
    a_living_process_keeps_its_orders,
    a_client_that_has_gone_leaves_its_orders_to_the_next_of_its_name,
    each_key_gets_back_the_orders_that_it_placed,
    an_unwritable_journal_stops_orders_and_not_cancels,
    no_byte_leaves_before_the_intent_is_written,
);

fn the_next_start_reports_an_order_whose_process_was_killed_before_the_reply(venue: Venue) {
    let market = Market::new(venue);
    let settings = market.settings("timeout = \"100s\"");
    market.write(&settings);
    market.cut_stream();
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenSilent);
    let mut doomed = market.launch(&market.buy_command(102));
    eventually("the venue has it", || market.held().len() == 1);
    doomed.kill();
    assert_eq!(doomed.stdout(), "");

    let (code, next) = market.run(&market.buy_command(98));
    let report = format!("{}, is filled", market.held()[0].client_id.as_ref().unwrap());
    assert!(code == 0 && next.stderr().contains(&report), "{}", next.stderr());
    assert_eq!((market.held().len(), market.journal_entries()), (2, 0));
}

fn a_start_hands_over_open_orders_and_missed_fills_before_it_trades(venue: Venue) {
    let market = Market::new(venue);
    let (runtime, order, first) =
        (|| market.runtime(&market.settings("")), market.resting(), Diary::default());
    let place_two = move |lines: &[String], cx: &mut Context| {
        (0..2).filter(|_| lines.len() == 1).for_each(|_| drop(cx.place(venue.name(), order.clone())))
    };
    let running = first.attach(runtime(), place_two).start().unwrap();
    eventually("both are open", || first.lines().len() == 3);
    let held = market.held();
    market.fill(&held[0].id, Some(dec!(0.0004)));
    first.until("open 0.0004");
    running.stop();
    market.fill(&held[1].id, None);

    let second = Diary::default();
    let _running = second.attach(runtime(), |_, _| {}).start().unwrap();
    second.until("started");
    let missed = format!("replayed {}", market.held()[1].fills[0].id);
    assert_eq!(second.lines(), ["open 0.0004", &missed, "filled 0.001", "started"]);
    eventually("the ended order is pruned", || market.journal_entries() == 1);
}

fn a_fill_that_a_strategy_panicked_on_is_replayed_with_the_same_id(venue: Venue) {
    let market = Market::new(venue);
    let (diary, order) = (Diary::default(), market.resting());
    let act = move |lines: &[String], cx: &mut Context| match lines.len() {
        1 => drop(cx.place(venue.name(), order.clone())),
        5 => panic!("in the second fill"),
        _ => {}
    };
    let _running = diary.attach(market.runtime(&market.settings("")), act).start().unwrap();
    diary.until("open 0");
    market.fill(&market.held()[0].id, Some(dec!(0.0004)));
    diary.until("open 0.0004");
    market.fill(&market.held()[0].id, Some(dec!(0.0001)));
    eventually("it starts again", || diary.lines().len() >= 8);
    let id = &market.held()[0].fills[1].id;
    assert_eq!(
        diary.lines()[4..],
        [&format!("fill {id}"), &format!("replayed {id}"), "open 0.0005", "started"]
    );
}

fn an_order_placed_just_before_a_panic_is_handed_to_the_new_strategy(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenLate(secs(1)));
    let (diary, order) = (Diary::default(), market.resting());
    let act = move |lines: &[String], cx: &mut Context| {
        if lines.len() == 1 {
            cx.place(venue.name(), order.clone());
            panic!("after placing");
        }
    };
    let _running = diary.attach(market.runtime(&market.settings("")), act).start().unwrap();
    eventually("it starts again", || diary.lines().len() >= 3);
    assert_eq!(diary.lines(), ["started", "open 0", "started"]);
}

fn an_entry_belongs_to_one_address_account_file_and_strategy(venue: Venue) {
    let (market, elsewhere) = (Market::new(venue), Market::new(venue));
    let id = market.trader("").outcome(market.resting(), Open).id;
    let handed = |file: &str, toml: String, name: &str| {
        let path = market.folder().join(file);
        std::fs::write(&path, format!("state_dir = \"state\"\n{toml}")).unwrap();
        let running = Arc::new(Runtime::new(Settings::load(path).unwrap()).start().unwrap());
        orders(Trader::new(&running, venue, name).listen()).map(|order| order.id.clone()).collect::<Vec<_>>()
    };
    assert_eq!(handed("moorline.toml", elsewhere.settings(""), "trader"), []);
    assert_eq!(
        handed("moorline.toml", market.settings("credentials.main.account = \"other\""), "trader"),
        []
    );
    assert_eq!(handed("moorline.toml", market.settings("dry_run = true"), "trader"), []);
    assert_eq!(handed("other.toml", market.settings(""), "trader"), []);
    assert_eq!(handed("moorline.toml", market.settings(""), "other"), []);
    assert_eq!(market.run(&market.buy_command(102)).0, 0);
    assert_eq!(handed("moorline.toml", market.settings(""), "trader"), [id]);
}

fn orders_follow_a_settings_file_that_has_moved(venue: Venue) {
    let market = Market::new(venue);
    let id = market.trader("").outcome(market.resting(), Open).id;
    market.fill(&id, None);
    let moved = market.folder().join("moved.toml");
    std::fs::rename(market.folder().join("moorline.toml"), &moved).unwrap();
    let running = Arc::new(Runtime::new(Settings::load(moved).unwrap()).start().unwrap());
    assert_eq!(orders(Trader::new(&running, venue, "other").listen()).count(), 0);
    let mut trader = Trader::new(&running, venue, "trader");
    trader.until(&id, Filled);
    trader.assert_fills(&market, &id);
    eventually("its entry is pruned", || market.journal_entries() == 0);
}

fn a_living_process_keeps_its_orders(venue: Venue) {
    let market = Market::new(venue);
    let mut first = market.trader("");
    let id = first.outcome(market.resting(), Open).id;
    assert_eq!(orders(market.trader("").listen()).count(), 0);
    market.fill(&id, None);
    first.until(&id, Filled);
}

fn each_key_gets_back_the_orders_that_it_placed(venue: Venue) {
    let market = Market::new(venue);
    market.sim.add_key(venue, "second", "second-key", "second-secret");
    let second = "credentials.second = { key = \"second-key\", secret = \"second-secret\", trading = true }";
    let mut before = market.trader(second);
    let ids =
        ["main", "second"].map(|key| before.place(&format!("{}/{key}", market.name()), market.resting()));
    ids.iter().for_each(|id| drop(before.until(id, Open)));
    drop(before);
    let mut after = market.trader(second);
    assert_eq!(ids.map(|id| after.until(&id, Open).credential), ["main", "second"]);
}

fn an_unwritable_journal_stops_orders_and_not_cancels(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("credentials.main.max_open_orders = 1");
    let id = trader.outcome(market.resting(), Open).id;
    market.database().execute_batch("ALTER TABLE orders RENAME TO hidden").unwrap();
    assert!(matches!(trader.refusal(market.resting()), NotSent::Journal(_)));
    trader.cancel(&id);
    trader.until(&id, Cancelled);
    assert!(matches!(trader.refusal(market.resting()), NotSent::Journal(_)));
    assert_eq!((market.calls("POST"), market.logs.lines("journal_failed").len()), (1, 1));

    // The cancelled order no longer counts, though its end could not be written at the time.
    market.database().execute_batch("ALTER TABLE hidden RENAME TO orders").unwrap();
    trader.outcome(market.resting(), Open);
}

fn no_byte_leaves_before_the_intent_is_written(venue: Venue) {
    let market = Market::new(venue);
    let (mut trader, lock) = (market.trader(""), market.database());
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let id = trader.send(market.resting().deadline(secs(30)));
    std::thread::sleep(ms(700));
    assert_eq!(market.calls("POST"), 0);
    lock.execute_batch("COMMIT").unwrap();
    trader.until(&id, Open);
}

#[test]
fn an_order_that_the_venue_has_forgotten_is_unknown_and_at_length_cancelled() {
    let market = Market::new(Venue::Binance);
    let mut before = market.trader("");
    let id = before.outcome(market.resting(), Open).id;
    drop(before);
    // As when a test network is reset: the account is new, and the order's number will be another's.
    market.sim.add_key(Venue::Binance, "fresh", sim::KEY, sim::SECRET);
    let mut after = market.trader("settle_after = \"250ms\"");
    assert!(matches!(after.until(&id, Cancelled).error, Some(CallError::Forgotten)));
    assert_eq!(after.states(&id), [Unknown, Cancelled]);
    eventually("its entry is pruned", || market.journal_entries() == 0);
}

#[test]
fn an_order_that_binance_has_archived_is_cancelled() {
    let market = Market::new(Venue::Binance);
    let id = market.trader("").outcome(market.resting(), Open).id;
    let archived = RestFault::reply(400, &[], r#"{"code":-2026,"msg":"archived"}"#);
    market.sim.script(Venue::Binance, "GET", market.query_path(), 1000, archived);
    assert_eq!(market.trader("").states(&id), [Cancelled]);
}

#[test]
fn a_client_that_reads_no_events_cannot_fill_the_journal() {
    let market = Market::new(Venue::Upbit);
    let mut trader = market.trader("");
    let too_small = NewOrder::limit(Buy, market.symbol(), SIZE, dec!(1));
    let ids: Vec<_> = (0..10_050).map(|_| trader.send(too_small.clone())).collect();
    assert!(trader.order(market.name(), &ids[10_000]).wait().unwrap().is_none());
    assert!(market.journal_entries() <= 10_000);
    eventually("each is told", || orders(trader.listen()).count() == ids.len());
    let over = |order: &&Order| matches!(order.error, Some(CallError::NotSent(NotSent::OverCap(_))));
    assert_eq!(
        (orders(&trader.heard).filter(over).count(), market.logs.lines("orders_unread").len()),
        (50, 1)
    );
    eventually("the journal is empty", || market.journal_entries() == 0);
    trader.outcome(market.resting().deadline(secs(50)), Open);
}

fn a_client_that_has_gone_leaves_its_orders_to_the_next_of_its_name(venue: Venue) {
    let market = Market::new(venue);
    let mut first = market.listening("");
    let (id, running) = (first.outcome(market.resting(), Open).id, first.running.clone());
    let mut alongside = Trader::new(&running, venue, "trader");
    drop(first);
    market.fill(&id, None);

    let mut other = Trader::new(&running, venue, "other");
    let mut next = Trader::new(&running, venue, "trader");
    next.until(&id, Filled);
    next.assert_fills(&market, &id);
    eventually("the order leaves the journal", || market.journal_entries() == 0);
    assert_eq!((orders(alongside.listen()).count(), orders(other.listen()).count()), (0, 0));
}
