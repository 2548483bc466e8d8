//! The cap on open orders at venues whose orders have no client ids.

use moorline::sim::Venue;
use moorline::{CallError, NotSent, OrderState};

use super::{SAMSUNG, quiet, resting, settings, until_order};
use crate::support::Rig;

at_each_broker!(
    another_processs_orders_count_once_against_the_cap,
    a_released_order_that_is_cancelled_makes_room_at_once
);

fn another_processs_orders_count_once_against_the_cap(venue: Venue) {
    let rig = Rig::new(quiet());
    let uncapped = rig.start(&settings(&rig, venue, ""));
    let (first, mut events) = uncapped.client("first");
    for _ in 0..2 {
        until_order(&mut events, &first.place(venue.name(), resting(venue)), OrderState::Open);
    }
    let capped = rig.start(&settings(&rig, venue, "credentials.main.max_open_orders = 3"));
    let (second, mut events) = capped.client("second");
    until_order(&mut events, &second.place(venue.name(), resting(venue)), OrderState::Open);
    let (refused, _) =
        until_order(&mut events, &second.place(venue.name(), resting(venue)), OrderState::NotSent);
    let error = refused.error.unwrap();
    assert!(
        matches!(&error, CallError::NotSent(NotSent::OverCap(text)) if text.starts_with("3 ")),
        "{error}"
    );
}

fn a_released_order_that_is_cancelled_makes_room_at_once(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, "credentials.main.max_open_orders = 1"));
    let (client, mut events) = running.client("bot");
    for _ in 0..3 {
        let (open, _) =
            until_order(&mut events, &client.place(venue.name(), resting(venue)), OrderState::Open);
        client.release_orders();
        client.cancel_by_venue_id(venue.name(), SAMSUNG, &open.venue_id.unwrap()).wait().unwrap();
    }
}
