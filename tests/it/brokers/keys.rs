//! Journal entries whose key is not known, at venues where an order has only a number, which accounts may share.

use moorline::sim::{self, Venue};
use moorline::{Client, Event, Events, NewOrder, Order, OrderState, Running, Side};

use super::{SAMSUNG, fills, quiet, resting, settings, until_order};
use crate::support::{Rig, events_until, eventually, secs};

at_each_broker!(
    an_entry_that_names_no_key_goes_to_the_key_that_has_its_order,
    a_renewed_key_carries_on_with_its_accounts_orders,
    another_accounts_order_with_the_same_number_is_not_taken_for_ours,
);

const BRISK: &str = "settle_after = '100ms'";

/// The usual settings with a new key of this account.
fn with_key(rig: &Rig, venue: Venue, account: &str, key: &str) -> String {
    rig.sim.add_key(venue, account, key, sim::SECRET);
    settings(rig, venue, BRISK).replace(&format!("key = \"{}\"", sim::KEY), &format!("key = \"{key}\""))
}

fn start(rig: &Rig, settings: &str, name: &str) -> (Running, Client, Events) {
    let running = rig.start(settings);
    let (client, events) = running.client(name);
    drop(client.recover());
    (running, client, events)
}

/// Leaves an open order in the journal.
fn leave(rig: &Rig, settings: &str, name: &str, table: &str, order: NewOrder) -> Order {
    let (_running, client, mut events) = start(rig, settings, name);
    until_order(&mut events, &client.place(table, order), OrderState::Open).0
}

fn change_journal(rig: &Rig, statement: &str) {
    let journal = rusqlite::Connection::open(rig.folder().join("state/orders.db")).unwrap();
    assert!(journal.execute(statement, []).unwrap() > 0);
}

fn buy_at(price: u32) -> NewOrder {
    NewOrder::limit(Side::Buy, SAMSUNG, 10.into(), price.into()).deadline(secs(30))
}

fn an_entry_that_names_no_key_goes_to_the_key_that_has_its_order(venue: Venue) {
    let rig = Rig::new(quiet());
    let name = venue.name();
    let second = with_key(&rig, venue, "second", "second-key")
        .replace(&format!("[venues.{name}]"), &format!("[venues.second]\nkind = '{name}'"));
    let both = settings(&rig, venue, BRISK) + &second;
    // Either key may be the first to take an entry, so each has one with its number and one whose reply was lost.
    let mut left = Vec::new();
    for (table, price) in [(name, 56_000), (name, 57_000), ("second", 58_000), ("second", 59_000)] {
        left.push(leave(&rig, &both, "bot", table, buy_at(price)));
    }
    change_journal(&rig, "UPDATE orders SET body = json_remove(body, '$.key', '$.file')");
    let lost = format!("'{}', '{}'", left[0].id, left[2].id);
    change_journal(
        &rig,
        &format!("UPDATE orders SET body = json_set(body, '$.venue_id', NULL) WHERE id IN ({lost})"),
    );

    let (_running, client, mut events) = start(&rig, &both, "bot");
    let mut awaited = left.clone();
    events_until(&mut events, "all are found", |event| {
        if let Event::Order(told) = event
            && told.state != OrderState::Unknown
        {
            let own = left.iter().find(|own| own.id == told.id).unwrap();
            assert_eq!((told.state, told.venue, &told.venue_id), (own.state, own.venue, &own.venue_id));
            awaited.retain(|own| own.id != told.id);
        }
        awaited.is_empty()
    });
    for order in left {
        client.cancel(&order.id);
        until_order(&mut events, &order.id, OrderState::Cancelled);
    }
}

fn a_renewed_key_carries_on_with_its_accounts_orders(venue: Venue) {
    let rig = Rig::new(quiet());
    let order = leave(&rig, &settings(&rig, venue, ""), "bot", venue.name(), resting(venue));
    rig.sim.fill_order(venue, SAMSUNG, order.venue_id.as_ref().unwrap(), Some(4.into())).unwrap();
    let (_running, client, mut events) = start(&rig, &with_key(&rig, venue, sim::ACCOUNT, "renewed"), "bot");
    let (_, seen) = until_order(&mut events, &order.id, OrderState::Open);
    assert_eq!(fills(&seen), [(4.into(), 60_000.into())]);
    client.cancel(&order.id);
    until_order(&mut events, &order.id, OrderState::Cancelled);
}

fn another_accounts_order_with_the_same_number_is_not_taken_for_ours(venue: Venue) {
    let rig = Rig::new(quiet());
    let ours = leave(&rig, &settings(&rig, venue, ""), "bot", venue.name(), resting(venue));
    let strangers = with_key(&rig, venue, "stranger", "strangers-key");
    let number = leave(&rig, &strangers, "stranger", venue.name(), buy_at(59_000)).venue_id.unwrap();
    rig.sim.fill_order(venue, SAMSUNG, &number, Some(4.into())).unwrap();
    // The simulator gives no number twice.
    change_journal(&rig, &format!("UPDATE orders SET body = json_set(body, '$.venue_id', '{number}')"));

    let (_running, client, mut events) = start(&rig, &strangers, "bot");
    let order = || client.order(venue.name(), &ours.id).wait().unwrap();
    eventually("it is taken over", || order().is_some());
    client.cancel(&ours.id);
    eventually("it is judged", || {
        order().is_some_and(|order| order.error.is_some() || order.state != OrderState::Unknown)
    });
    assert_eq!(order().unwrap().state, OrderState::Unknown);
    assert_eq!(fills(&Vec::from_iter(std::iter::from_fn(|| events.try_recv()))), []);
    assert!(rig.sim.orders(venue).iter().all(|order| order.state == sim::OrderState::Open));
}
