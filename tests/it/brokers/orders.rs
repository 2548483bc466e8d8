//! Orders without client ids, notices without fill ids, and lists in pages.

use moorline::sim::{ACCOUNT, Frame, OrderFault, RestFault, Sockets, Venue};
use moorline::{
    CallError, Client, Decimal, Event, Events, NewOrder, NotSent, Order, OrderId, OrderState, Running, Side,
    TimeInForce,
};

use super::{SAMSUNG, fills, listening, on_paper, quiet, raw_buy, resting, settings, until_order};
use crate::support::{Rig, events_until, secs};

at_each_broker!(
    notices_give_each_fill_without_a_query,
    a_fill_that_overtakes_the_reply_or_comes_twice_counts_once,
    fills_missed_in_a_break_or_a_restart_are_told_once,
    two_candidates_are_ambiguous_and_nothing_is_sent_again,
    a_raw_calls_order_is_not_taken_for_our_lost_one,
    nor_is_one_of_another_type_with_the_same_price,
    another_programs_order_is_not_taken_for_our_lost_one_once_it_has_shown_its_habit,
    after_a_restart_a_lost_order_does_not_take_its_ended_twins_fills,
    after_a_restart_a_lost_order_with_too_many_twins_to_keep_takes_none_of_them,
    an_ambiguous_order_stays_so_after_a_restart_and_ends_once_its_candidates_are_cancelled,
    lists_are_read_to_their_last_page,
    a_refusal_is_final_and_what_cannot_be_sent_is_not,
    paper_trading_places_and_cancels,
    an_order_that_the_exchange_refuses_later_is_rejected_and_a_refused_cancel_ends_nothing,
);

fn fill(rig: &Rig, venue: Venue, size: i64) {
    let order = rig.sim.orders(venue).pop().unwrap();
    rig.sim.fill_order(venue, SAMSUNG, &order.id, Some(size.into())).unwrap();
}

fn sizes(events: &[Event]) -> Vec<i64> {
    fills(events).into_iter().map(|(size, _)| size.try_into().unwrap()).collect()
}

fn notices_give_each_fill_without_a_query(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    for code in ["TTTC0081R", "kt00007", "ka10075", "t0425"] {
        rig.sim.script(venue, if venue == Venue::Kis { "GET" } else { "POST" }, code, 1000, RestFault::Reset);
    }
    let id = client.place(venue.name(), resting(venue));
    until_order(&mut events, &id, OrderState::Open);
    [1, 2, 7].into_iter().for_each(|size| fill(&rig, venue, size));
    let (_, seen) = until_order(&mut events, &id, OrderState::Filled);
    assert_eq!(fills(&seen), [1, 2, 7].map(|size| (size.into(), 60_000.into())));
}

fn a_fill_that_overtakes_the_reply_or_comes_twice_counts_once(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    for fault in [OrderFault::EventBeforeReply, OrderFault::RepeatedEvents] {
        rig.sim.fault_next_order(venue, fault);
        let id = client.place(venue.name(), NewOrder::market(Side::Buy, SAMSUNG, 3.into()));
        let (_, seen) = until_order(&mut events, &id, OrderState::Filled);
        assert_eq!(sizes(&seen).iter().sum::<i64>(), 3, "{fault:?}");
    }
    // On KIS, equal fills within a second cannot be told from a repeat.
    let id = client.place(venue.name(), resting(venue));
    until_order(&mut events, &id, OrderState::Open);
    [5, 5].into_iter().for_each(|size| fill(&rig, venue, size));
    assert_eq!(sizes(&until_order(&mut events, &id, OrderState::Filled).1), [5, 5]);
}

fn fills_missed_in_a_break_or_a_restart_are_told_once(venue: Venue) {
    let rig = Rig::new(quiet());
    let (running, client, mut events) = listening(&rig, venue, "");
    let id = client.place(venue.name(), resting(venue));
    until_order(&mut events, &id, OrderState::Open);
    rig.sim.mute_sockets(venue, Sockets::All);
    fill(&rig, venue, 3);
    rig.sim.reset_sockets(venue, Sockets::All);
    let seen = events_until(&mut events, "the missed fill", |event| matches!(event, Event::Fill(_)));
    assert_eq!(sizes(&seen), [3]);
    // Taking the next event is what acknowledges the last.
    until_order(&mut events, &id, OrderState::Open);
    client.order(venue.name(), &id).wait().unwrap();
    running.stop();

    fill(&rig, venue, 7);
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    drop(client.recover());
    let (order, seen) = until_order(&mut events, &id, OrderState::Filled);
    assert_eq!((sizes(&seen), order.filled_size), (vec![7], Decimal::TEN));
}

/// The resting order as a raw call.
fn raw_twin(venue: Venue) -> moorline::Request {
    raw_buy(venue, "00", SAMSUNG, 60_000)
}

/// The numbers that an order in doubt cannot be told from. It must come to that, and to nothing else.
#[track_caller]
fn until_ambiguous(events: &mut Events, id: &OrderId) -> Vec<String> {
    let judged = |order: &Order| {
        matches!(order.error, Some(CallError::Ambiguous(_))) || order.state != OrderState::Unknown
    };
    let seen = events_until(
        events,
        "the verdict",
        |event| matches!(event, Event::Order(order) if order.id == *id && judged(order)),
    );
    let Some(Event::Order(order)) = seen.last() else { unreachable!() };
    match (&order.error, order.state) {
        (Some(CallError::Ambiguous(numbers)), OrderState::Unknown) => numbers.clone(),
        _ => panic!("{order:?}"),
    }
}

/// Places an order that never reaches the broker, and returns once it is in doubt.
fn lose_an_order(rig: &Rig, venue: Venue, client: &Client, events: &mut Events) -> OrderId {
    rig.sim.fault_next_order(venue, OrderFault::DroppedThenReset);
    let id = client.place(venue.name(), resting(venue));
    until_order(events, &id, OrderState::Unknown);
    id
}

fn a_raw_calls_order_is_not_taken_for_our_lost_one(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    let id = lose_an_order(&rig, venue, &client, &mut events);
    client.request(venue.name(), raw_twin(venue)).wait().unwrap();
    assert_eq!(until_ambiguous(&mut events, &id), [rig.sim.orders(venue).remove(0).id]);
}

fn nor_is_one_of_another_type_with_the_same_price(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    let id = lose_an_order(&rig, venue, &client, &mut events);
    let conditional = raw_buy(venue, super::at_broker(venue, ["02", "5", "05"]), SAMSUNG, 60_000);
    client.request(venue.name(), conditional).wait().unwrap();
    assert_eq!(until_ambiguous(&mut events, &id), [rig.sim.orders(venue).remove(0).id]);
}

#[test]
fn a_lost_first_order_of_the_day_is_settled_though_kiwoom_refuses_an_empty_list() {
    let (rig, venue) = (Rig::new(quiet()), Venue::Kiwoom);
    let (_running, client, mut events) = listening(&rig, venue, "settle_after = \"1s\"");
    let id = lose_an_order(&rig, venue, &client, &mut events);
    until_order(&mut events, &id, OrderState::NotSent);

    let refusal = |code| {
        RestFault::reply(200, &[], format!(r#"{{"return_code":20,"return_msg":"[2000]({code}:없음)"}}"#))
    };
    rig.sim.script(venue, "POST", "ka10075", 1, refusal("571758"));
    assert!(client.open_orders("kiwoom", None).wait().unwrap().is_empty());
    rig.sim.script(venue, "POST", "ka10075", 1, refusal("505217"));
    assert!(matches!(client.open_orders("kiwoom", None).wait(), Err(CallError::Rejected(_))));
    rig.sim.script(venue, "POST", "kt10000", 1, refusal("501724"));
    until_order(&mut events, &client.place("kiwoom", resting(venue)), OrderState::Rejected);
}

fn another_programs_order_is_not_taken_for_our_lost_one_once_it_has_shown_its_habit(venue: Venue) {
    let rig = Rig::new(quiet());
    // At KIS we have no notices, and only the day's list shows the other's first order.
    let extra = if venue == Venue::Kis { "credentials.main.hts_id = \"\"" } else { "" };
    let [(_ours, client, mut events), (_theirs, other, _)] = [(); 2].map(|()| {
        let running = rig.start(&settings(&rig, venue, extra));
        let (client, events) = running.client("test");
        (running, client, events)
    });
    drop(client.recover());
    std::thread::sleep(secs(5));
    other.request(venue.name(), raw_twin(venue)).wait().unwrap();
    std::thread::sleep(secs(6));
    let id = lose_an_order(&rig, venue, &client, &mut events);
    other.request(venue.name(), raw_twin(venue)).wait().unwrap();
    assert_eq!(until_ambiguous(&mut events, &id), [rig.sim.orders(venue).remove(1).id]);
}

#[test]
fn an_amendment_with_our_lost_orders_terms_is_not_taken_for_it() {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, Venue::Ls, "settle_after = \"1s\"");
    let row = r#"{"ordno":12,"orgordno":11,"expcode":"005930","medosu":"매수정정","qty":10,"price":60000,"ordrem":10}"#;
    let list = format!(r#"{{"rsp_cd":"00000","t0425OutBlock1":[{row}]}}"#);
    rig.sim.script(Venue::Ls, "POST", "t0425", 1000, RestFault::reply(200, &[], &list));
    let id = lose_an_order(&rig, Venue::Ls, &client, &mut events);
    until_order(&mut events, &id, OrderState::NotSent);
}

fn two_candidates_are_ambiguous_and_nothing_is_sent_again(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    rig.sim.fault_next_order(venue, OrderFault::ExecutedThenSilent);
    let id = client.place(venue.name(), resting(venue));
    crate::support::eventually("the first order", || rig.sim.orders(venue).len() == 1);
    client.request(venue.name(), raw_twin(venue)).wait().unwrap();
    let candidates = until_ambiguous(&mut events, &id);
    let ids: Vec<_> = rig.sim.orders(venue).into_iter().map(|order| order.id).collect();
    assert_eq!((candidates, ids.len()), (ids.clone(), 2));
}

fn restart(rig: &Rig, venue: Venue, running: Running) -> (Running, Client, Events) {
    running.stop();
    let running = rig.start(&settings(rig, venue, "settle_after = \"1s\""));
    let (client, events) = running.client("test");
    drop(client.recover());
    (running, client, events)
}

/// Loses an order, and places twins of it, of which the last fills and leaves the journal.
fn lose_an_order_before_twins(rig: &Rig, venue: Venue, twins: usize) -> (Running, OrderId) {
    let (running, client, mut events) = listening(rig, venue, "");
    let id = lose_an_order(rig, venue, &client, &mut events);
    let place = |_| until_order(&mut events, &client.place(venue.name(), resting(venue)), OrderState::Open).0;
    let last = Vec::from_iter((0..twins).map(place)).pop().unwrap();
    fill(rig, venue, 10);
    until_order(&mut events, &last.id, OrderState::Filled);
    // That acknowledges its end.
    events.try_recv();
    client.order(venue.name(), &last.id).wait().unwrap();
    (running, id)
}

fn after_a_restart_a_lost_order_does_not_take_its_ended_twins_fills(venue: Venue) {
    let rig = Rig::new(quiet());
    let (running, id) = lose_an_order_before_twins(&rig, venue, 1);
    let (_running, _client, mut events) = restart(&rig, venue, running);
    assert_eq!(fills(&until_order(&mut events, &id, OrderState::NotSent).1), []);
}

fn after_a_restart_a_lost_order_with_too_many_twins_to_keep_takes_none_of_them(venue: Venue) {
    let rig = Rig::new(quiet());
    let (running, id) = lose_an_order_before_twins(&rig, venue, 17);
    let (_running, _client, mut events) = restart(&rig, venue, running);
    assert_eq!(until_ambiguous(&mut events, &id), [rig.sim.orders(venue).pop().unwrap().id]);
}

fn an_ambiguous_order_stays_so_after_a_restart_and_ends_once_its_candidates_are_cancelled(venue: Venue) {
    let rig = Rig::new(quiet());
    let (running, client, mut events) = listening(&rig, venue, "");
    let id = lose_an_order(&rig, venue, &client, &mut events);
    client.request(venue.name(), raw_twin(venue)).wait().unwrap();
    let candidates = until_ambiguous(&mut events, &id);

    let (_running, client, mut events) = restart(&rig, venue, running);
    assert_eq!(until_ambiguous(&mut events, &id), candidates);
    client.cancel_all(venue.name(), None).wait().unwrap();
    let (order, _) = until_order(&mut events, &id, OrderState::Cancelled);
    assert!(matches!(order.error, Some(CallError::Ambiguous(_))) && order.venue_id.is_none());
}

fn lists_are_read_to_their_last_page(venue: Venue) {
    let rig = Rig::new(
        quiet().rules(venue, |rules| (rules.page_size, rules.refuses_oversized_cancels) = (Some(2), true)),
    );
    let (_running, client, mut events) = listening(&rig, venue, "");
    for _ in 0..5 {
        until_order(&mut events, &client.place(venue.name(), resting(venue)), OrderState::Open);
    }
    fill(&rig, venue, 4);
    let balances = client.balances(venue.name()).wait().unwrap();
    assert_eq!(balances.len(), rig.sim.symbols(venue).len() + 1);
    for balance in balances {
        let truth = rig.sim.balance(venue, ACCOUNT, &balance.currency).unwrap();
        assert_eq!((balance.free, balance.locked), (truth.free, truth.locked), "{}", balance.currency);
    }
    assert_eq!(client.cancel_all(venue.name(), None).wait().unwrap(), 5);
    assert!(rig.sim.orders(venue).iter().all(|order| order.state == moorline::sim::OrderState::Cancelled));
    assert_eq!(rig.sim.score(venue).throttled, 0);
}

fn a_refusal_is_final_and_what_cannot_be_sent_is_not(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    let buy = |size: i64, price: i64| NewOrder::limit(Side::Buy, SAMSUNG, size.into(), price.into());
    for (order, state) in [
        (buy(1, 10_000), OrderState::Rejected),
        (buy(1, 60_001), OrderState::Rejected),
        (NewOrder::limit(Side::Buy, SAMSUNG, Decimal::new(15, 1), 60_000.into()), OrderState::NotSent),
        (buy(1, 60_000).time_in_force(TimeInForce::PostOnly), OrderState::NotSent),
        (NewOrder::market(Side::Buy, "SAMSUNG", 1.into()), OrderState::NotSent),
        (buy(1, 60_000).time_in_force(TimeInForce::ImmediateOrCancel), OrderState::Cancelled),
    ] {
        until_order(&mut events, &client.place(venue.name(), order), state);
    }
    assert_eq!(rig.sim.orders(venue).len(), 1);
}

/// A notice that the exchange has refused an order, or the cancel of the `original` one.
fn refusal_notice(venue: Venue, number: &str, original: u64) -> Frame {
    let (correction, kind) = if original > 0 { (2, "매수취소") } else { (0, "매수") };
    Frame::Text(match venue {
        Venue::Kis => format!(
            "0|H0STCNI0|001|id^^{number}^{original}^02^{correction}^00^0^005930^10^60000^093015^1^1^1^01234^10^^^1^Y^^10^^^60000"
        ),
        Venue::Kiwoom => format!(
            r#"{{"trnm":"REAL","data":[{{"type":"00","item":"","values":{{"9203":"{number}","904":"{original}","9001":"A005930_AL","913":"거부","919":"가격제한폭 초과","905":"{kind}","907":"2","900":"10","901":"60000"}}}}]}}"#
        ),
        _ => format!(
            r#"{{"header":{{"tr_cd":"SC4"}},"body":{{"ordno":"{number}","orgordno":"{original}","shtnIsuno":"Q005930","bnstp":"2","ordqty":"10","ordprc":"60000"}}}}"#
        ),
    })
}

fn an_order_that_the_exchange_refuses_later_is_rejected_and_a_refused_cancel_ends_nothing(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    let [(kept, kept_number), (refused, refused_number)] = [(); 2].map(|()| {
        let id = client.place(venue.name(), resting(venue));
        let number = until_order(&mut events, &id, OrderState::Open).0.venue_id.unwrap();
        (id, number)
    });
    rig.sim.push_frame(venue, Sockets::All, refusal_notice(venue, "9999", kept_number.parse().unwrap()));
    rig.sim.push_frame(venue, Sockets::All, refusal_notice(venue, &refused_number, 0));
    let (order, _) = until_order(&mut events, &refused, OrderState::Rejected);
    let reason = order.error.unwrap().to_string();
    assert!(
        reason.contains(if venue == Venue::Kiwoom { "가격제한폭 초과" } else { "the exchange" }),
        "{reason}"
    );
    assert_eq!(client.order(venue.name(), &kept).wait().unwrap().unwrap().state, OrderState::Open);
}

fn paper_trading_places_and_cancels(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&on_paper(&rig, venue));
    let (client, mut events) = running.client("test");
    let id = client.place(venue.name(), resting(venue));
    until_order(&mut events, &id, OrderState::Open);
    client.cancel(&id);
    until_order(&mut events, &id, OrderState::Cancelled);
    assert_eq!(
        Vec::from_iter(rig.sim.orders(venue).into_iter().map(|order| order.account)),
        [moorline::sim::PAPER_ACCOUNT]
    );
    assert_eq!(rig.sim.score(venue).throttled, 0);
}

#[test]
fn an_ls_order_that_filled_while_we_were_stopped_is_told_with_its_fills_on_the_next_day() {
    let (rig, venue) = (Rig::new(quiet().rules(Venue::Ls, |rules| rules.page_size = Some(1))), Venue::Ls);
    let (running, client, mut events) = listening(&rig, venue, "");
    let id = client.place("ls", resting(venue));
    until_order(&mut events, &id, OrderState::Open);
    // A newer order pushes ours on to the second page.
    client.request("ls", raw_twin(venue)).wait().unwrap();
    running.stop();
    rig.sim.fill_order(venue, SAMSUNG, &rig.sim.orders(venue)[0].id, None).unwrap();
    let tomorrow = moorline::Timestamp::now().checked_add(secs(86_400)).unwrap();
    rig.sim.set_clock(venue, &tomorrow.to_string(), 1.0).unwrap();

    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    drop(client.recover());
    assert_eq!(fills(&until_order(&mut events, &id, OrderState::Filled).1), [(Decimal::TEN, 60_000.into())]);
}

#[test]
fn a_paper_setting_never_reaches_a_live_account() {
    let rig = Rig::new(
        quiet().rules(Venue::Kiwoom, |rules| rules.address = Some(moorline::sim::Environment::Paper)),
    );
    let toml = Venue::BROKERS.map(|venue| settings(&rig, venue, "environment = \"paper\"")).concat();
    let running = rig.start(&toml);
    let (client, mut events) = running.client("test");
    for venue in Venue::BROKERS {
        let id = client.place(venue.name(), resting(venue));
        events_until(
            &mut events,
            "its end",
            |event| matches!(event, Event::Order(order) if order.id == id && order.state.is_final()),
        );
        assert!(rig.sim.orders(venue).is_empty());
    }
    let refused = client.balances("ls").wait().unwrap_err();
    assert!(refused.to_string().contains("live account"), "{refused}");
    let live_code =
        moorline::Request::post("/uapi/domestic-stock/v1/trading/order-cash").header("tr_id", "TTTC0012U");
    assert!(matches!(
        client.request("kis", live_code).wait(),
        Err(CallError::NotSent(NotSent::Forbidden(_)))
    ));
}

#[test]
fn kis_fills_keep_arriving_with_one_warning_when_notices_gain_fields() {
    let rig = Rig::new(quiet().rules(Venue::Kis, |rules| rules.legacy_notices = true));
    let (_running, client, mut events) = listening(&rig, Venue::Kis, "");
    rig.sim.script(Venue::Kis, "GET", "TTTC0081R", 1000, RestFault::Reset);
    let id = client.place("kis", resting(Venue::Kis));
    until_order(&mut events, &id, OrderState::Open);
    fill(&rig, Venue::Kis, 1);
    rig.sim.set_rules(Venue::Kis, |rules| rules.legacy_notices = false);
    [4, 5].into_iter().for_each(|size| fill(&rig, Venue::Kis, size));
    assert_eq!(sizes(&until_order(&mut events, &id, OrderState::Filled).1), [1, 4, 5]);
    assert_eq!(rig.logs.lines("layout_changed").len(), 1);
}

#[test]
fn without_an_hts_id_kis_fills_are_polled_and_no_socket_is_opened() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kis, "credentials.main.hts_id = \"\""));
    let (client, mut events) = running.client("test");
    let id = client.place("kis", resting(Venue::Kis));
    until_order(&mut events, &id, OrderState::Open);
    fill(&rig, Venue::Kis, 10);
    assert_eq!(sizes(&until_order(&mut events, &id, OrderState::Filled).1), [10]);
    assert_eq!(rig.sim.score(Venue::Kis).dials, 0);
}

#[test]
fn a_throttled_order_is_looked_for_unless_the_broker_says_that_it_did_not_act() {
    for (venue, end) in [
        (Venue::Kis, OrderState::Rejected),
        (Venue::Kiwoom, OrderState::NotSent),
        (Venue::Ls, OrderState::NotSent),
    ] {
        let rig = Rig::new(quiet());
        let (_running, client, mut events) = listening(&rig, venue, "settle_after = \"1s\"");
        client.balances(venue.name()).wait().unwrap();
        rig.sim.force_throttle(venue, secs(1));
        let (_, seen) = until_order(&mut events, &client.place(venue.name(), resting(venue)), end);
        let doubted = seen
            .iter()
            .any(|event| matches!(event, Event::Order(order) if order.state == OrderState::Unknown));
        assert_eq!((doubted, rig.sim.orders(venue).len()), (venue != Venue::Kis, 0));
    }
}

#[test]
fn a_throttled_order_that_was_executed_all_the_same_is_found() {
    for venue in [Venue::Kiwoom, Venue::Ls] {
        let rig = Rig::new(quiet().rules(venue, |rules| rules.throttled_orders_execute = true));
        let (_running, client, mut events) = listening(&rig, venue, "");
        let (order, _) =
            until_order(&mut events, &client.place(venue.name(), resting(venue)), OrderState::Open);
        assert_eq!(
            Vec::from_iter(rig.sim.orders(venue).into_iter().map(|order| order.id)),
            [order.venue_id.unwrap()]
        );
        assert_eq!(rig.logs.lines("throttle").len(), 1);
    }
}
