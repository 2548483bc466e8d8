//! Rows that are shrunken, blank or garbled: an order still ends by what we sent and what became of it.

use moorline::sim::{self, OrderFault, Sockets, Venue};
use moorline::{Client, Decimal, Event, Events, NewOrder, OrderId, OrderState, Running, Side};

use super::{
    NAVER, SAMSUNG, at_broker, fills, listening, quiet, raw_buy, resting, settings, spoil, until_order,
};
use crate::support::{Rig, events_until, eventually, secs};

at_each_broker!(
    an_unreadable_open_order_fails_no_list_and_is_cancelled_with_the_rest,
    cancel_all_fails_while_an_order_without_a_number_is_open,
    a_blank_remainder_neither_ends_an_order_nor_keeps_it_open,
    an_order_that_has_traded_in_full_is_filled_whatever_is_said_to_be_left,
    a_fill_is_never_told_at_a_price_of_zero,
    an_order_ends_even_if_its_fill_never_gets_a_price,
    a_lost_order_is_not_called_unsent_while_an_odd_row_may_be_it,
);

/// A runtime that has only the lists to go by.
fn polling(rig: &Rig, venue: Venue, extra: &str) -> (Running, Client, Events) {
    rig.sim.refuse_handshakes(venue, true);
    let running = rig.start(&settings(rig, venue, extra));
    let (client, events) = running.client("test");
    (running, client, events)
}

fn open(venue: Venue, client: &Client, events: &mut Events, order: NewOrder) -> (OrderId, String) {
    let id = client.place(venue.name(), order);
    let number = until_order(events, &id, OrderState::Open).0.venue_id.unwrap();
    (id, number)
}

fn thousand() -> NewOrder {
    NewOrder::limit(Side::Buy, SAMSUNG, 1000.into(), 60_000.into()).deadline(secs(30))
}

/// Waits until the broker's lists of orders have been read this many times more.
fn until_listed(rig: &Rig, venue: Venue, times: usize) {
    let is_list = |code: &str| ["TTTC0081R", "kt00007", "ka10075", "t0425"].contains(&code);
    let count = || rig.sim.requests(venue).iter().filter(|request| is_list(&request.code)).count();
    let before = count();
    eventually("the lists are read", || count() >= before + times);
}

#[test]
fn kiwooms_shrunken_row_does_not_end_an_order_or_call_it_filled() {
    for end in [OrderState::Filled, OrderState::Cancelled] {
        let venue = Venue::Kiwoom;
        let rig = Rig::new(quiet().rules(venue, |rules| rules.shrinks_filled_orders = true));
        let (_running, client, mut events) = polling(&rig, venue, "");
        let (id, number) = open(venue, &client, &mut events, thousand());
        rig.sim.fill_order(venue, SAMSUNG, &number, Some(40.into())).unwrap();
        events_until(&mut events, "the fill", |event| matches!(event, Event::Fill(_)));
        let listed = client.order_by_venue_id("kiwoom", SAMSUNG, &number).wait().unwrap().unwrap();
        assert_eq!((listed.state, listed.size), (OrderState::Open, Some(1000.into())));
        assert_eq!(client.order("kiwoom", &id).wait().unwrap().unwrap().state, OrderState::Open);

        match end {
            OrderState::Filled => rig.sim.fill_order(venue, SAMSUNG, &number, None).unwrap(),
            _ => client.cancel(&id),
        }
        let (order, _) = until_order(&mut events, &id, end);
        assert_eq!(order.filled_size, rig.sim.orders(venue)[0].filled);
    }
}

#[test]
fn a_shrunken_row_that_a_notice_made_us_read_is_not_a_full_fill() {
    let venue = Venue::Kiwoom;
    let rig = Rig::new(quiet().rules(venue, |rules| rules.shrinks_filled_orders = true));
    let (_running, client, mut events) = listening(&rig, venue, "");
    let (id, number) = open(venue, &client, &mut events, thousand());
    // After a garbled message the notices' sums prove nothing, so each one leads to the list.
    rig.sim.push_frame(venue, Sockets::All, sim::Frame::Text("{".into()));
    rig.sim.fill_order(venue, SAMSUNG, &number, Some(40.into())).unwrap();
    events_until(&mut events, "the fill", |event| matches!(event, Event::Fill(_)));
    let cancel = moorline::Request::post("/api/dostk/ordr").header("api-id", "kt10003").params_from([
        ("dmst_stex_tp", "KRX"),
        ("stk_cd", SAMSUNG),
        ("orig_ord_no", &number),
        ("cncl_qty", "0"),
    ]);
    client.request("kiwoom", cancel).wait().unwrap();
    assert_eq!(until_order(&mut events, &id, OrderState::Cancelled).0.filled_size, 40.into());
}

#[test]
fn a_lost_order_is_found_by_its_shrunken_row() {
    let venue = Venue::Kiwoom;
    let rig = Rig::new(quiet().rules(venue, |rules| rules.shrinks_filled_orders = true));
    let (_running, client, mut events) = polling(&rig, venue, "settle_after = \"1s\"\ntimeout = \"3s\"");
    rig.sim.fault_next_order(venue, OrderFault::ExecutedThenSilent);
    let id = client.place("kiwoom", thousand());
    eventually("the order", || rig.sim.orders(venue).len() == 1);
    rig.sim.fill_order(venue, SAMSUNG, &rig.sim.orders(venue)[0].id, Some(40.into())).unwrap();
    assert_eq!(until_order(&mut events, &id, OrderState::Open).0.filled_size, 40.into());
}

/// Two orders that are not ours, of which NAVER's has this text in these fields.
fn with_an_odd_order(venue: Venue, fields: [&str; 3], text: &str) -> (Rig, Running, Client) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, _) = running.client("test");
    for (symbol, price) in [(SAMSUNG, 60_000), (NAVER, 200_000)] {
        client.request(venue.name(), raw_buy(venue, "00", symbol, price).deadline(secs(30))).wait().unwrap();
    }
    spoil(&rig, venue, NAVER, at_broker(venue, fields), text);
    (rig, running, client)
}

fn states(rig: &Rig, venue: Venue) -> Vec<sim::OrderState> {
    rig.sim.orders(venue).iter().map(|order| order.state).collect()
}

fn an_unreadable_open_order_fails_no_list_and_is_cancelled_with_the_rest(venue: Venue) {
    let (rig, _running, client) = with_an_odd_order(venue, ["sll_buy_dvsn_cd", "io_tp_nm", "medosu"], "?");
    let open = client.open_orders(venue.name(), None).wait().unwrap();
    assert_eq!(Vec::from_iter(open.iter().map(|order| order.symbol)), [SAMSUNG]);
    assert!(rig.logs.lines("row_unreadable").concat().contains(NAVER));
    client.open_orders(venue.name(), Some(NAVER)).wait().unwrap_err();
    assert_eq!(client.cancel_all(venue.name(), None).wait().unwrap(), 2);
    assert_eq!(states(&rig, venue), [sim::OrderState::Cancelled; 2]);
}

fn cancel_all_fails_while_an_order_without_a_number_is_open(venue: Venue) {
    let (rig, _running, client) = with_an_odd_order(venue, ["odno", "ord_no", "ordno"], "");
    let error = client.cancel_all(venue.name(), None).wait().unwrap_err().to_string();
    assert!(error.contains(NAVER), "{error}");
    assert_eq!(states(&rig, venue), [sim::OrderState::Cancelled, sim::OrderState::Open]);
    client.cancel_all(venue.name(), Some(SAMSUNG)).wait().unwrap();
}

const FILL_PRICE: [&str; 3] = ["tot_ccld_amt avg_prvs", "cntr_uv", "cheprice"];
const REMAINDER: [&str; 3] = ["rmn_qty", "ord_remnq oso_qty", "ordrem"];

fn a_blank_remainder_neither_ends_an_order_nor_keeps_it_open(venue: Venue) {
    let rig = Rig::new(quiet());
    spoil(&rig, venue, SAMSUNG, at_broker(venue, REMAINDER), "");
    let (_running, client, mut events) = polling(&rig, venue, "");
    let (id, number) = open(venue, &client, &mut events, resting(venue));
    let listed = client.order_by_venue_id(venue.name(), SAMSUNG, &number).wait().unwrap().unwrap();
    assert_eq!(listed.state, OrderState::Open);
    client.cancel(&id);
    until_order(&mut events, &id, OrderState::Cancelled);
}

fn an_order_that_has_traded_in_full_is_filled_whatever_is_said_to_be_left(venue: Venue) {
    let rig = Rig::new(quiet());
    spoil(&rig, venue, SAMSUNG, at_broker(venue, REMAINDER), "10");
    let (_running, client, mut events) = polling(&rig, venue, "");
    let (id, number) = open(venue, &client, &mut events, resting(venue));
    rig.sim.fill_order(venue, SAMSUNG, &number, None).unwrap();
    until_order(&mut events, &id, OrderState::Filled);
}

fn a_fill_is_never_told_at_a_price_of_zero(venue: Venue) {
    let rig = Rig::new(quiet());
    spoil(&rig, venue, SAMSUNG, at_broker(venue, FILL_PRICE), "0");
    let (_running, client, mut events) = polling(&rig, venue, "");
    let (id, number) = open(venue, &client, &mut events, resting(venue));
    rig.sim.fill_order(venue, SAMSUNG, &number, None).unwrap();
    until_listed(&rig, venue, 3);
    spoil(&rig, venue, SAMSUNG, "", "");
    assert_eq!(fills(&until_order(&mut events, &id, OrderState::Filled).1), [(Decimal::TEN, 60_000.into())]);
}

fn an_order_ends_even_if_its_fill_never_gets_a_price(venue: Venue) {
    let rig = Rig::new(quiet());
    spoil(&rig, venue, SAMSUNG, at_broker(venue, FILL_PRICE), "0");
    let (_running, client, mut events) = polling(&rig, venue, "settle_after = \"100ms\"");
    let (id, number) = open(venue, &client, &mut events, resting(venue));
    rig.sim.fill_order(venue, SAMSUNG, &number, None).unwrap();
    let (order, seen) = until_order(&mut events, &id, OrderState::Filled);
    assert_eq!((order.filled_size, fills(&seen)), (Decimal::TEN, vec![]));
    assert!(rig.logs.lines("fills_missing")[0].contains("missing=10"));
}

fn a_lost_order_is_not_called_unsent_while_an_odd_row_may_be_it(venue: Venue) {
    let rig = Rig::new(quiet());
    spoil(&rig, venue, SAMSUNG, at_broker(venue, ["ord_qty", "ord_qty", "qty"]), "?");
    let (_running, client, mut events) = polling(&rig, venue, "settle_after = \"1s\"");
    rig.sim.fault_next_order(venue, OrderFault::ExecutedThenReset);
    let id = client.place(venue.name(), resting(venue));
    let (order, _) = until_order(&mut events, &id, OrderState::Open);
    assert_eq!(order.venue_id, Some(rig.sim.orders(venue).remove(0).id));
}
