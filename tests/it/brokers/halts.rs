//! Stocks that the exchange has halted.

use moorline::sim::{SymbolStatus, Venue};
use moorline::{Channel, Event, FeedError, FeedState};

use super::{NAVER, SAMSUNG, quiet, settings, until_feed};
use crate::support::Rig;

at_each_broker!(a_halted_stock_is_stale_with_the_reason_and_a_quiet_one_stays_live);

fn a_halted_stock_is_stale_with_the_reason_and_a_quiet_one_stays_live(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, "stream.stale_after = '1s'"));
    let (client, mut events) = running.client("test");
    for symbol in [NAVER, SAMSUNG] {
        client.subscribe(venue.name(), Channel::Trades, [symbol]);
        until_feed(&mut events, FeedState::Live);
    }
    rig.sim.set_symbol_status(venue, SAMSUNG, SymbolStatus::Break).unwrap();
    let Some(Event::Feed(change)) = until_feed(&mut events, FeedState::Stale).pop() else { unreachable!() };
    assert!(matches!(change.error, Some(FeedError::NotTrading { symbol: SAMSUNG, .. })), "{change:?}");

    rig.sim.set_symbol_status(venue, SAMSUNG, SymbolStatus::Trading).unwrap();
    until_feed(&mut events, FeedState::Live);
    assert_eq!(rig.logs.lines("not_trading").len(), 1);
}
