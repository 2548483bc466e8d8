//! What a strategy is told of an order is true: after a restart, with odd figures, and with a venue in trouble.

use std::sync::Arc;

use moorline::Settings;
use moorline::status::Trouble;

use super::trader::*;

on_both_venues!(
    an_order_is_asked_for_only_with_its_own_tables_key,
    an_entry_that_names_no_key_is_asked_for_with_each,
    a_replaced_key_finds_its_accounts_orders_and_ends_no_other_accounts,
    an_end_that_was_never_read_is_told_again_without_asking_the_venue,
    order_forget_drops_an_entry_that_no_process_holds,
    a_namesake_does_not_take_the_orders_of_settings_that_it_cannot_see,
    silence_proves_nothing_once_the_venue_has_said_that_it_is_in_trouble,
    an_order_that_turns_up_after_not_sent_is_cancelled_and_is_a_problem,
    an_order_that_turns_up_after_a_restart_is_cancelled_too,
    a_strategy_that_has_panicked_is_told_the_private_streams_state_again,
    order_place_says_once_why_the_venue_cannot_be_reached,
    a_command_that_fails_names_the_venue_once,
    the_reason_for_refused_queries_is_logged_once,
    an_end_is_journaled_once_the_journal_works_again,
);

fn handed_over(trader: &mut Trader) -> Vec<(&'static str, OrderId, OrderState)> {
    orders(trader.listen()).map(|order| (order.venue, order.id.clone(), order.state)).collect()
}

fn queries(market: &Market) -> Vec<sim::RequestRecord> {
    let requests = market.sim.requests(market.venue).into_iter();
    requests.filter(|call| call.method == "GET" && call.path == market.query_path()).collect()
}

/// The market's own table, and one called `second` with another account's key.
fn two_tables(market: &Market) -> String {
    market.sim.add_key(market.venue, "second", "second-key", "second-secret");
    let own = market.settings("settle_after = '100ms'");
    let second = own
        .replace(
            &format!("[venues.{}]", market.name()),
            &format!("[venues.second]\nkind = '{}'", market.name()),
        )
        .replace(sim::SECRET, "second-secret")
        .replace(sim::KEY, "second-key");
    own + &second
}

/// Leaves an open order of each table in the journal.
fn leave_one_at_each(market: &Market, settings: &str) -> [(&'static str, OrderId, OrderState); 2] {
    let mut trader = Trader::new(&Arc::new(market.start(settings)), market.venue, "trader");
    [market.name(), "second"].map(|table| {
        let id = trader.place(table, market.resting());
        trader.until(&id, Open);
        (table, id, Open)
    })
}

fn an_order_is_asked_for_only_with_its_own_tables_key(venue: Venue) {
    let market = Market::new(venue);
    let settings = two_tables(&market);
    let left = leave_one_at_each(&market, &settings);
    let mut trader = Trader::new(&Arc::new(market.start(&settings)), venue, "trader");
    for (table, id, state) in left {
        assert_eq!(trader.until(&id, state).venue, table);
    }
    assert!(queries(&market).iter().all(|query| query.status == 200));
}

fn an_entry_that_names_no_key_is_asked_for_with_each(venue: Venue) {
    let market = Market::new(venue);
    let settings = two_tables(&market);
    let left = leave_one_at_each(&market, &settings);
    // As format 1 has them when their replies were lost, and one more that never arrived.
    let lost = format!("ml{:032}", 0);
    let as_format_1 = format!(
        "UPDATE orders SET body = json_set(json_remove(body, '$.key', '$.file'), '$.venue_id', NULL);
         INSERT INTO orders (account, file, strategy, id, process, open, body)
         SELECT account, file, strategy, '{lost}', process, open, body FROM orders LIMIT 1"
    );
    market.database().execute_batch(&as_format_1).unwrap();
    let mut trader = Trader::new(&Arc::new(market.start(&settings)), venue, "trader");
    for (table, id, state) in left {
        assert_eq!(trader.until(&id, state).venue, table);
        trader.cancel(&id);
        trader.until(&id, Cancelled);
    }
    eventually("both keys have denied the third", || {
        orders(trader.listen()).any(|order| order.id.as_str() == lost && order.state == Unsent)
    });
    assert_eq!(market.open(), 0);
}

fn a_replaced_key_finds_its_accounts_orders_and_ends_no_other_accounts(venue: Venue) {
    let market = Market::new(venue);
    let id = market.trader("").outcome(market.resting(), Open).id;
    let with_key = |account: &str, key: &str| {
        market.sim.add_key(venue, account, key, sim::SECRET);
        let settings = market.settings("settle_after = '100ms'\ncredentials.main.max_open_orders = 1");
        let settings = settings.replace(&format!("key = \"{}\"", sim::KEY), &format!("key = \"{key}\""));
        Trader::new(&Arc::new(market.start(&settings)), venue, "trader")
    };
    let mut stranger = with_key("stranger", "strangers-key");
    eventually("it has been denied for long", || queries(&market).len() >= 6);
    assert_eq!(stranger.states(&id), [Unknown]);
    // That order is not this account's to close.
    stranger.cancel_all(market.name(), None).wait().unwrap();
    // Nor does an order at the cap wait for that cancel.
    assert!(matches!(stranger.refusal(market.resting().deadline(secs(3000))), NotSent::OverCap(_)));
    drop(stranger);
    with_key(sim::ACCOUNT, "renewed-key").until(&id, Open);
}

fn an_end_that_was_never_read_is_told_again_without_asking_the_venue(venue: Venue) {
    let market = Market::new(venue);
    let before = market.trader("");
    let mistyped = NewOrder::limit(Buy, market.pick("BTCUSTD", "KRW-BCT"), SIZE, market.price(98));
    let unaffordable = NewOrder::limit(Buy, market.symbol(), dec!(10), market.price(98));
    market.sim.set_balance(venue, sim::ACCOUNT, market.currency(), market.price(100)).unwrap();
    let ids = [mistyped, unaffordable, market.crossing()].map(|order| before.send(order));
    let ends = ids.clone().map(|id| {
        let order = || before.order(market.name(), &id).wait().unwrap().unwrap();
        eventually("it ends", || order().state.is_final());
        order()
    });
    assert_eq!(ends.clone().map(|order| order.state), [Unsent, Rejected, Filled]);
    drop(before);

    market.sim.script(venue, "GET", market.query_path(), 1000, RestFault::reply(503, &[], ""));
    let mut after = market.trader("");
    assert_eq!(handed_over(&mut after).len(), 3);
    for end in ends {
        let told = after.until(&end.id, end.state);
        assert_eq!(after.states(&end.id), [end.state]);
        assert_eq!(
            (told.filled_size, format!("{:?}", told.error)),
            (end.filled_size, format!("{:?}", end.error))
        );
    }
    after.assert_fills(&market, &ids[2]);
    eventually("they leave the journal", || market.journal_entries() == 0);
}

#[test]
fn an_order_that_still_waits_at_a_stop_is_journaled_as_not_sent() {
    let market = Market::new(Venue::Upbit);
    let mut before = market.trader(&market.one_order_per(secs(600)));
    before.outcome(market.crossing(), Filled);
    let id = before.send(market.resting().deadline(secs(3000)));
    eventually("it waits", || {
        let count = "SELECT count(*) FROM orders WHERE id = ?";
        market.database().query_row(count, [id.as_str()], |row| row.get(0)) == Ok(1)
    });
    drop(before);
    assert_eq!(market.trader("").states(&id), [Unsent]);
}

fn order_forget_drops_an_entry_that_no_process_holds(venue: Venue) {
    let market = Market::new(venue);
    let cap = market.value_cap("max_period_value", 1);
    let mut trader = market.trader(&cap);
    let id = trader.outcome(market.resting(), Open).id;
    let (code, refused) = market.run(&format!("order forget {id}"));
    assert!(code == 1 && refused.stderr().contains(&std::process::id().to_string()), "{}", refused.stderr());
    drop(trader);
    let (code, missing) = market.run("order forget ml0");
    assert!(code == 1 && missing.stderr().contains(id.as_str()), "{}", missing.stderr());

    assert_eq!(market.run(&format!("order forget {id}")).0, 0);
    let mut trader = market.trader(&cap);
    assert_eq!((handed_over(&mut trader), market.open()), (Vec::new(), 1));
    assert!(matches!(trader.refusal(market.resting()), NotSent::OverCap(_)));
}

fn a_namesake_does_not_take_the_orders_of_settings_that_it_cannot_see(venue: Venue) {
    let market = Market::new(venue);
    let text = format!(
        "state_dir = {:?}\nadmin.listen = 'off'\n{}",
        market.folder().join("state"),
        market.settings("")
    );
    let start = |settings| Trader::new(&Arc::new(Runtime::new(settings).start().unwrap()), venue, "trader");
    let from_file = |name: &str| {
        std::fs::write(market.folder().join(name), &text).unwrap();
        start(Settings::load(market.folder().join(name)).unwrap())
    };
    let of_text = start(Settings::parse(&text).unwrap()).outcome(market.resting(), Open).id;
    let mut first = from_file("first.toml");
    assert_eq!(handed_over(&mut first), []);
    let of_first = first.outcome(market.resting(), Open).id;
    drop(first);
    // As in another container, where that path leads nowhere.
    std::fs::remove_file(market.folder().join("first.toml")).unwrap();
    assert_eq!(handed_over(&mut from_file("second.toml")), []);
    assert!(market.logs.lines("orders_unclaimed").iter().any(|line| line.contains(of_first.as_str())));

    start(Settings::parse(&text).unwrap()).until(&of_text, Open);
    from_file("first.toml").until(&of_first, Open);
}

/// Places an order that the venue takes, and that neither queries nor the stream then show.
fn place_unseen(market: &Market, trader: &mut Trader, fault: OrderFault) -> OrderId {
    market.sim.mute_sockets(market.venue, Sockets::Private);
    market.deny_orders();
    market.sim.fault_next_order(market.venue, fault);
    trader.outcome(market.resting(), Unknown).id
}

fn silence_proves_nothing_once_the_venue_has_said_that_it_is_in_trouble(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening(BRISK);
    let id = place_unseen(&market, &mut trader, OrderFault::ExecutedThenError);
    eventually("six denials", || queries(&market).len() >= 6);
    market.sim.clear_scripts(venue);
    trader.until(&id, Open);
    assert_eq!(trader.states(&id), [Unknown, Open]);
}

fn an_order_that_turns_up_after_not_sent_is_cancelled_and_is_a_problem(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening(BRISK);
    let id = place_unseen(&market, &mut trader, OrderFault::ExecutedThenReset);
    trader.until(&id, Unsent);
    market.fill(&id, Some(dec!(0.0004)));
    market.sim.clear_scripts(venue);
    eventually("it is cancelled", || trader.states(&id).contains(&Cancelled));
    trader.assert_fills(&market, &id);
    eventually("it is a problem", || {
        let problems = trader.running.status().problems;
        problems
            .iter()
            .any(|problem| problem.kind == Trouble::OrderTurnedUp && problem.detail.contains(id.as_str()))
    });
    assert_eq!(market.logs.lines("order_turned_up").len(), 1);
}

fn an_order_that_turns_up_after_a_restart_is_cancelled_too(venue: Venue) {
    let market = Market::new(venue);
    let mut before = market.listening(BRISK);
    let id = place_unseen(&market, &mut before, OrderFault::ExecutedThenReset);
    before.until(&id, Unsent);
    before.listen();
    drop(before);
    market.sim.clear_scripts(venue);
    let mut after = market.trader(BRISK);
    eventually("it is cancelled", || after.states(&id).contains(&Cancelled));
    assert_eq!(market.open(), 0);
}

#[test]
fn a_venue_that_is_banned_or_hangs_does_not_hold_up_a_strategys_start() {
    for is_banned in [true, false] {
        let market = Market::new(Venue::Binance);
        let patient = "settle_after = '100s'\ntimeout = '100s'";
        let settings = market.settings(patient) + &market.trading(Venue::Upbit, "");
        let mut before = Trader::new(&Arc::new(market.start(&settings)), Venue::Binance, "scripted");
        before.outcome(market.resting(), Open);
        let at_upbit = before.place("upbit", NewOrder::limit(Buy, "KRW-BTC", SIZE, dec!(80_000_000)));
        before.until(&at_upbit, Open);
        drop(before);
        if is_banned {
            market.sim.force_ban(Venue::Binance, secs(600));
        }
        for path in [market.query_path(), "/api/v3/openOrders"] {
            market.sim.script(Venue::Binance, "GET", path, 1000, RestFault::Withhold);
        }
        let diary = Diary::default();
        let _running = diary.attach(market.runtime(&settings), |_, _| {}).start().unwrap();
        diary.until("started");
        eventually("both are told", || {
            ["unknown 0", "open 0"].iter().all(|told| diary.lines().iter().any(|line| line == told))
        });
    }
}

/// Writes down the states that it is told, and panics at the first `fallback` of its first life.
struct Fragile(Arc<std::sync::Mutex<Vec<FeedState>>>);

impl Strategy for Fragile {
    fn on_feed(&mut self, change: &moorline::FeedChange, _: &mut Context) {
        let mut states = self.0.lock().unwrap();
        states.push(change.state);
        let is_first = *states == [FeedState::Fallback];
        drop(states);
        assert!(!is_first, "as planned");
    }
}

fn a_strategy_that_has_panicked_is_told_the_private_streams_state_again(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let states = Arc::<std::sync::Mutex<Vec<FeedState>>>::default();
    let shared = states.clone();
    let runtime = market.runtime(&market.settings("")).strategy("fragile", move || Fragile(shared.clone()));
    let _running = runtime.start().unwrap();
    eventually("it is told again", || *states.lock().unwrap() == [FeedState::Fallback; 2]);
}

fn order_place_says_once_why_the_venue_cannot_be_reached(venue: Venue) {
    let market = Market::new(venue);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    market.write(&market.settings("").replace(&market.sim.address().to_string(), &closed));
    let (code, process) = market.run(&market.buy_command(98));
    let line = process.json().remove(0);
    let error = line["error"].as_str().unwrap();
    let counts = ["not sent", "cannot reach", market.name(), &closed].map(|part| error.matches(part).count());
    assert_eq!((code, counts), (3, [1; 4]), "{error}");
}

#[test]
fn a_wrong_secret_is_not_blamed_on_the_allow_list() {
    let market = Market::new(Venue::Binance);
    market.write(&market.settings("").replace(sim::SECRET, "another"));
    let (code, process) = market.run(&market.buy_command(98));
    let line = process.json().remove(0);
    let error = line["error"].as_str().unwrap();
    assert!(code == 4 && error.contains("-1022") && error.contains("`secret`"), "{error}");
    assert!(!error.contains("allow-list") && line["venue"] == "binance", "{error}");
}

#[test]
fn fills_that_upbits_socket_rounds_end_with_the_exact_total() {
    let rig = Rig::new(Sim::builder().quiet().symbols(Venue::Upbit, ["KRW-BTC", "KRW-BTT"]));
    let market = Market { rig, venue: Venue::Upbit };
    let price = dec!(0.001);
    market.sim.set_price(Venue::Upbit, "KRW-BTT", dec!(0.002)).unwrap();
    let mut trader = market.listening("");
    // The sum of the rounded sizes is too small in the first case, and too large in the second.
    for sizes in [
        [dec!(890098517.94339719), dec!(899188664.47437076)],
        [dec!(890098517.94339716), dec!(899188664.47437079)],
    ] {
        let total = sizes[0] + sizes[1];
        let id = trader.outcome(NewOrder::limit(Buy, "KRW-BTT", total, price), Open).id;
        for size in sizes {
            market.sim.fill_order(Venue::Upbit, "KRW-BTT", id.as_str(), Some(size)).unwrap();
        }
        assert_eq!(trader.until(&id, Filled).filled_size, total);
        assert_eq!(fills(&trader.heard).filter(|fill| fill.order == id).count(), 2);
    }
}

fn a_command_that_fails_names_the_venue_once(venue: Venue) {
    let market = Market::new(venue);
    market.write(&market.settings("").replace(sim::SECRET, "another"));
    let (code, process) = market.run("balances VENUE");
    let printed = process.stderr();
    let error = printed.lines().find(|line| line.starts_with("error")).unwrap();
    let counts =
        [market.name(), "refused the credential", "`secret`"].map(|part| error.matches(part).count());
    assert_eq!((code, counts), (1, [1; 3]), "{error}");
}

fn the_reason_for_refused_queries_is_logged_once(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let mut trader = market.trader("");
    let refusal = market.pick(r#"{"code":-1121,"msg":"delisted"}"#, r#"{"error":{"name":"delisted"}}"#);
    market.sim.script(venue, "GET", market.query_path(), 4, RestFault::reply(400, &[], refusal));
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenReset);
    trader.outcome(market.resting(), Open);
    let lines = market.logs.lines("query_failed");
    assert!(
        lines.len() == 1 && lines[0].contains("delisted") && lines[0].contains(market.name()),
        "{lines:?}"
    );
}

fn an_end_is_journaled_once_the_journal_works_again(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    let id = trader.outcome(market.resting(), Open).id;
    market.database().execute_batch("ALTER TABLE orders RENAME TO hidden").unwrap();
    trader.cancel(&id);
    trader.until(&id, Cancelled);
    trader.listen();
    assert!(matches!(trader.refusal(market.resting()), NotSent::Journal(_)));
    trader.listen();
    std::thread::sleep(ms(200));
    market.database().execute_batch("ALTER TABLE hidden RENAME TO orders").unwrap();
    eventually("the entries are pruned", || market.journal_entries() == 0);
}
