//! Polls on a limit so small that their turns are further apart than their deadline, as on a paper account.

use moorline::sim::Venue;
use moorline::{Channel, Event, FeedState};

use super::watcher::{Watcher, busy};
use crate::support::Rig;

#[test]
fn a_poll_that_waits_long_for_its_turn_is_still_sent() {
    let rig = Rig::new(busy(Venue::Upbit));
    rig.sim.refuse_handshakes(Venue::Upbit, true);
    let running = rig.start(&rig.public(Venue::Upbit, "limits.ticker = { max = 1, per = '1400ms' }"));
    let mut watcher = Watcher::new(&running, Venue::Upbit, "watcher");
    watcher.client.subscribe("upbit", Channel::Ticker, ["KRW-BTC"]);
    watcher.until_state(FeedState::Fallback);
    let mut polls = 0;
    watcher.until("two polls", |event| {
        polls += usize::from(matches!(event, Event::Ticker(_)));
        polls == 2
    });
    let states = watcher.states();
    assert_eq!(states.iter().filter(|state| **state == FeedState::Fallback).count(), 1, "{states:?}");
}
