//! A book equals the venue's, or is not live.

use moorline::sim::{Frame, RestFault, Sim, Sockets, Venue};
use moorline::{Channel, Event, FeedState, Levels};

use super::watcher::{Watcher, busy, calls};
use crate::support::{Rig, eventually, symbol};

on_both_venues!(a_book_equals_the_venues_after_resets_and_rotations);

/// Stops the market, and waits until the book is live and has every level that the venue has.
#[track_caller]
fn assert_equal(sim: &Sim, watcher: &Watcher, symbol: &str) {
    sim.set_trade_rates(watcher.venue, 0.0).unwrap();
    let truth = sim.book(watcher.venue, symbol).unwrap();
    let same = |ours: &Levels, theirs: &[_]| {
        ours.iter().map(|level| (level.price, level.size)).eq(theirs.iter().copied())
    };
    eventually("the book equals the venue's", || {
        let latest = watcher.client.latest(watcher.venue.name(), Channel::Book, symbol).unwrap();
        let Event::Book(book) = latest.event else { panic!("not a book") };
        latest.state == FeedState::Live && same(&book.bids, &truth.bids) && same(&book.asks, &truth.asks)
    });
}

fn a_book_equals_the_venues_after_resets_and_rotations(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, "connections = 2\nstream.rotate_after = \"2s\""));
    let mut watcher = Watcher::live(&running, venue, Channel::Book);
    rig.sim.reset_sockets(venue, Sockets::All);
    watcher.until_state(FeedState::Live);
    eventually("both sockets rotate", || rig.sim.score(venue).dials >= 7);
    assert_equal(&rig.sim, &watcher, symbol(venue));
    watcher.catch_up();
    let sequence = |event: &Event| if let Event::Book(book) = event { Some(book.sequence) } else { None };
    assert!(watcher.heard.iter().filter_map(sequence).is_sorted());
}

#[test]
fn a_book_out_of_step_is_stale_until_its_own_snapshot_comes() {
    let venue = Venue::Binance;
    let rig = Rig::new(busy(venue).trade_rate(venue, "ETHUSDT", 50.0));
    let running = rig.start(&rig.public(venue, ""));
    let mut broken = Watcher::live(&running, venue, Channel::Book);
    let mut beside = Watcher::new(&running, venue, "beside");
    beside.client.subscribe("binance", Channel::Book, ["ETHUSDT"]);
    beside.until_state(FeedState::Live);
    beside.until("a difference", |event| matches!(event, Event::Book(book) if book.time.is_some()));
    rig.sim.set_trade_rate(venue, "BTCUSDT", 0.0).unwrap();
    let sequence = rig.sim.book(venue, "BTCUSDT").unwrap().update_id;
    let is_current = |event: &Event| matches!(event, Event::Book(book) if book.sequence == sequence);
    eventually("it is current", || {
        is_current(&broken.client.latest("binance", Channel::Book, "BTCUSDT").unwrap().event)
    });
    broken.catch_up();
    rig.sim.clear_score(venue);
    rig.sim.script(venue, "GET", "/api/v3/depth", u32::MAX, RestFault::reply(502, &[], ""));

    let ahead = sequence + 2;
    let diff = format!(
        r#"{{"e":"depthUpdate","E":1,"s":"BTCUSDT","U":{ahead},"u":{ahead},"b":[["1","1"]],"a":[]}}"#
    );
    rig.sim.push_frame(venue, Sockets::All, Frame::Text(diff));
    broken.until_state(FeedState::Stale);
    let since = broken.heard.len();
    eventually("snapshots are asked for", || calls(&rig, venue, "depth") >= 2);
    broken.catch_up();
    assert_eq!(broken.heard.len(), since);

    rig.sim.emit_trades(venue, "BTCUSDT", 10).unwrap();
    rig.sim.clear_scripts(venue);
    broken.until_state(FeedState::Live);
    assert_equal(&rig.sim, &broken, "BTCUSDT");
    assert_equal(&rig.sim, &beside, "ETHUSDT");
    beside.catch_up();
    assert_eq!(beside.states(), [FeedState::Connecting, FeedState::Live]);
    assert!(rig.sim.requests(venue).iter().all(|request| !request.query.contains("ETHUSDT")));
    assert_eq!(rig.sim.score(venue).dials, 0);
}

#[test]
fn snapshots_wait_for_the_limiter() {
    let venue = Venue::Binance;
    let rig = Rig::new(Sim::builder().limit(venue, "weight", 150, crate::support::secs(1)));
    let running = rig.start(&rig.public(venue, ""));
    let (mut watcher, symbols) = (Watcher::new(&running, venue, "watcher"), rig.sim.symbols(venue));
    watcher.client.subscribe("binance", Channel::Book, &symbols);
    watcher.until_states(FeedState::Live, symbols.len());
    assert!(rig.sim.requests(venue).iter().map(|request| request.cost).sum::<u32>() >= 300);
    assert_eq!(rig.sim.score(venue).throttled, 0);
}
