//! Cancels at the brokers, which have no bulk call and find an order in a list.

use moorline::OrderState;
use moorline::sim::{OrderFault, OrderState as Held, RestFault, Venue};

use super::{SAMSUNG, at_broker, listening, quiet, raw_buy, resting, until_order};
use crate::support::{Rig, eventually, secs};

at_each_broker!(
    a_cancel_that_fails_is_sent_again_without_a_list,
    cancel_all_closes_an_order_that_the_list_does_not_show_yet_and_leaves_the_next,
);

fn open(rig: &Rig, venue: Venue) -> usize {
    rig.sim.orders(venue).iter().filter(|order| order.state == Held::Open).count()
}

fn a_cancel_that_fails_is_sent_again_without_a_list(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    for code in ["TTTC0081R", "TTTC0084R", "kt00007", "ka10075", "t0425"] {
        rig.sim.script(venue, "*", code, 1000, RestFault::reply(503, &[], ""));
    }
    let id = client.place(venue.name(), resting(venue));
    until_order(&mut events, &id, OrderState::Open);
    rig.sim.fault_next_cancel(venue, OrderFault::DroppedThenReset);
    client.cancel(&id);
    eventually("it is cancelled", || open(&rig, venue) == 0);
    rig.sim.clear_scripts(venue);
}

fn cancel_all_closes_an_order_that_the_list_does_not_show_yet_and_leaves_the_next(venue: Venue) {
    let rig = Rig::new(quiet());
    let (_running, client, mut events) = listening(&rig, venue, "");
    rig.sim.set_query_lag(venue, secs(2));
    let limit_order = at_broker(venue, ["00", "0", "00"]);
    client.request(venue.name(), raw_buy(venue, limit_order, SAMSUNG, 60_000)).wait().unwrap();

    let closing = client.cancel_all(venue.name(), None);
    let next = client.place(venue.name(), resting(venue));
    until_order(&mut events, &next, OrderState::Open);
    assert_eq!((closing.wait().unwrap(), open(&rig, venue)), (1, 1));
    assert_eq!(rig.sim.orders(venue)[0].state, Held::Cancelled);
}
