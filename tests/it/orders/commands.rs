//! `moorline order` and `moorline balances`, as real processes.

use super::trader::*;

on_both_venues!(
    order_place_has_an_exit_code_for_each_outcome,
    order_place_reports_a_fill_behind_a_504_while_queries_deny_it,
    order_place_reports_what_a_limit_order_traded_on_arrival,
    order_place_says_unknown_when_it_cannot_find_out,
    an_order_is_not_sent_after_the_command_has_given_up,
    the_commands_work_beside_a_running_bot,
    mistakes_in_a_command_send_nothing,
);

fn market(venue: Venue, extra: &str) -> Market {
    let market = Market::new(venue);
    market.write(&market.settings(extra));
    market
}

/// The exit code, and the state in the one line that is printed.
#[track_caller]
fn outcome(market: &Market, arguments: &str) -> (i32, String) {
    let (code, process) = market.run(arguments);
    let lines = process.json();
    assert_eq!(lines.len(), 1, "{}", process.stderr());
    (code, lines[0]["state"].as_str().unwrap().to_owned())
}

fn order_place_has_an_exit_code_for_each_outcome(venue: Venue) {
    let market = market(venue, "");
    let spend = format!("order place VENUE buy SYMBOL --spend {} --json", market.price(100) * SIZE);
    for (arguments, code, state) in [
        (market.buy_command(98), 0, "open"),
        (market.buy_command(98) + " --post-only", 0, "open"),
        ("order place VENUE sell SYMBOL 0.001 --json".into(), 0, "filled"),
        (spend, 0, "filled"),
        ("order place VENUE buy SYMBOL 0.001 --price 50000.001 --json".into(), 3, "not_sent"),
        (market.buy_command(98) + " --ioc", 5, "cancelled"),
        (market.buy_command(98) + " --fok", 5, "cancelled"),
    ] {
        assert_eq!(outcome(&market, &arguments), (code, state.into()), "{arguments}");
    }
    market.sim.set_balance(venue, sim::ACCOUNT, market.currency(), Decimal::ONE).unwrap();
    assert_eq!(outcome(&market, &market.buy_command(98)), (4, "rejected".into()));
    assert_eq!((market.held().len(), market.open()), (6, 2));
}

fn order_place_reports_a_fill_behind_a_504_while_queries_deny_it(venue: Venue) {
    for stream_is_down in [true, false] {
        for arguments in [Market::buy_command as fn(&Market, u32) -> String, |_, _| {
            "order place VENUE sell SYMBOL 0.001 --json".into()
        }] {
            let market = market(venue, "");
            market.sim.refuse_private_handshakes(venue, stream_is_down);
            market.sim.set_query_lag(venue, secs(2));
            market.sim.fault_next_order(venue, OrderFault::ExecutedThenError);
            assert_eq!(outcome(&market, &arguments(&market, 102)), (0, "filled".into()));
            let sent = market.sim.requests(venue).into_iter().filter(|request| request.method == "POST");
            assert_eq!(sent.map(|request| request.status / 100).collect::<Vec<_>>(), [5]);
            assert_eq!(market.held().len(), 1);
        }
    }
}

fn order_place_reports_what_a_limit_order_traded_on_arrival(venue: Venue) {
    let market = market(venue, "");
    market.sim.fault_next_order(venue, OrderFault::EventBeforeReply);
    assert_eq!(outcome(&market, &market.buy_command(102)), (0, "filled".into()));
    market.cut_stream();
    assert_eq!(outcome(&market, &market.buy_command(102)), (0, "filled".into()));
    assert_eq!(market.journal_entries(), 0);
}

fn order_place_says_unknown_when_it_cannot_find_out(venue: Venue) {
    let market = market(venue, "");
    market.cut_stream();
    market.sim.script(venue, "GET", market.query_path(), 1000, RestFault::reply(503, &[], ""));
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenReset);
    assert_eq!(outcome(&market, &(market.buy_command(98) + " --wait 3s")), (6, "unknown".into()));
    assert_eq!((market.open(), market.journal_entries()), (1, 1));
}

fn an_order_is_not_sent_after_the_command_has_given_up(venue: Venue) {
    let market = market(venue, "");
    assert_eq!(market.run("balances VENUE").0, 0);
    // A slow journal keeps the order waiting for longer than the command does.
    let trigger = "CREATE TRIGGER slow AFTER INSERT ON orders WHEN new.open BEGIN SELECT count(*) FROM \
        (WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 300000) SELECT i FROM n); END";
    market.database().execute_batch(trigger).unwrap();
    assert_eq!(outcome(&market, &(market.buy_command(98) + " --wait 0s")), (3, "not_sent".into()));
    assert_eq!(market.calls("POST"), 0);
}

#[cfg(unix)]
#[test]
fn an_order_does_not_go_out_after_its_process_has_slept_past_the_deadline() {
    let market = Market::new(Venue::Upbit);
    market.write(&market.settings(&market.one_order_per(secs(4))));
    assert_eq!(market.run(&market.buy_command(98)).0, 0);
    let mut sleeper = market.launch(&market.buy_command(98));
    eventually("the order waits", || market.journal_entries() == 1);
    sleeper.signal("STOP");
    std::thread::sleep(ms(5500));
    sleeper.signal("CONT");
    assert_eq!((sleeper.wait(), market.calls("POST")), (Some(3), 1));
}

fn the_commands_work_beside_a_running_bot(venue: Venue) {
    let market = Market::new(venue);
    let mut bot = market.listening("");
    let own = [(); 2].map(|()| bot.outcome(market.resting(), Open));
    assert_eq!(market.run(&market.buy_command(97)).0, 0);

    let (code, open) = market.run("order open VENUE SYMBOL --json");
    let listed: Vec<_> = open.json().iter().map(|line| line["id"].as_str().unwrap().to_owned()).collect();
    assert_eq!((code, &listed), (0, &market.held().into_iter().map(|order| order.id).collect()));

    let (code, balances) = market.run("balances VENUE --json");
    let money = balances.json().into_iter().find(|line| line["currency"] == market.currency()).unwrap();
    let locked = market.sim.balance(venue, sim::ACCOUNT, market.currency()).unwrap().locked;
    assert_eq!((code, money["locked"].as_str().unwrap().parse()), (0, Ok(locked)));

    assert_eq!(
        outcome(&market, &format!("order cancel VENUE SYMBOL {} --json", listed[0])),
        (0, "cancelled".into())
    );
    bot.until(&own[0].id, Cancelled);
    let (code, all) = market.run("order cancel-all VENUE --json");
    assert_eq!((code, all.json()[0]["count"].as_str(), market.open()), (0, Some("2"), 0));
    bot.until(&own[1].id, Cancelled);
}

fn mistakes_in_a_command_send_nothing(venue: Venue) {
    let market = market(venue, "");
    let absent =
        format!("order cancel VENUE SYMBOL {}", market.pick("1", "5b0c7a52-1f0e-4c3a-9d11-0a6e2f4b8c90"));
    for (arguments, code) in [
        ("order place VENUE buy SYMBOL", 2),
        ("order place VENUE buy SYMBOL 1,000", 2),
        ("order place VENUE buy SYMBOL 1 --spend 5", 2),
        ("order place VENUE buy SYMBOL 1 --ioc", 2),
        ("order place VENUE sell SYMBOL --spend 5", 1),
        ("order place nowhere buy SYMBOL 1", 1),
        ("order place VENUE sell NOPE 1", 3),
        ("balances VENUE/nobody", 1),
        (&absent, 1),
    ] {
        assert_eq!(market.run(arguments).0, code, "{arguments}");
    }
    assert_eq!(market.calls("POST"), 0);
}
