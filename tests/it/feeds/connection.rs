//! Dials, backoff, subscriptions and what the log says of them.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use moorline::sim::{Sim, Sockets, Venue};
use moorline::{Channel, Event, FeedError, FeedState, Timestamp};

use super::watcher::{BRISK, Watcher, busy, many_symbols};
use crate::support::{Rig, eventually, ms, secs, symbol};

on_both_venues!(
    twenty_seconds_of_accept_then_close_draw_at_most_8_dials,
    a_failed_dial_is_logged_with_its_attempt_and_a_doubling_wait,
    a_disconnect_is_logged_with_its_cause_last_heartbeat_and_last_price,
    a_lost_acknowledgement_counts_as_a_disconnect,
    seven_hundred_streams_come_back_after_a_reset_without_flooding,
    cuts_in_the_middle_of_a_restore_end_with_exactly_the_wanted_set,
    topics_added_one_by_one_are_restored_in_one_reconnect,
    streams_past_the_cap_spread_over_sockets,
    a_topic_dropped_and_wanted_again_at_once_is_live,
    an_unknown_symbol_fails_by_name_and_the_others_stream,
    the_name_is_resolved_again_on_each_dial,
);

/// The value of `name=` in a log line.
fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let (_, rest) = line.split_once(&format!(" {name}=")).unwrap_or_else(|| panic!("no {name} in {line}"));
    rest.split('=')
        .next()
        .map(|value| if value == rest { value } else { value.rsplit_once(' ').unwrap().0 })
        .unwrap()
        .trim_matches('"')
}

fn wait(line: &str) -> Duration {
    humantime::parse_duration(field(line, "wait")).unwrap()
}

fn carried(sim: &Sim, venue: Venue) -> Vec<usize> {
    sim.sockets(venue).iter().map(|open| open.topics.len()).collect()
}

fn twenty_seconds_of_accept_then_close_draw_at_most_8_dials(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, BRISK));
    let mut watcher = Watcher::live(&running, venue, Channel::Trades);
    rig.sim.accept_then_close(venue, true);
    rig.sim.clear_score(venue);
    rig.sim.reset_sockets(venue, Sockets::All);
    std::thread::sleep(secs(20));
    let dials = rig.sim.score(venue).dials;
    assert!((3..=8).contains(&dials), "{dials} dials");
    assert!(watcher.audit(&rig.sim) == 0 && watcher.trades().len() > 3000);
}

fn a_failed_dial_is_logged_with_its_attempt_and_a_doubling_wait(venue: Venue) {
    let rig = Rig::new(busy(venue));
    rig.sim.refuse_handshakes(venue, true);
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    watcher.client.subscribe(venue.name(), Channel::Trades, [symbol(venue)]);
    eventually("three dials fail", || rig.logs.lines("dial_failed").len() >= 3);
    rig.sim.refuse_handshakes(venue, false);
    watcher.until_state(FeedState::Live);
    let dials = rig.sim.dial_times(venue);
    for (index, line) in rig.logs.lines("dial_failed").iter().enumerate() {
        let base = ms(500 << index);
        assert_eq!(field(line, "attempt"), (index + 1).to_string());
        assert!(line.contains("503") && (base..=base * 3 / 2).contains(&wait(line)), "{line}");
        assert!(dials[index + 1] - dials[index] >= base);
    }
    watcher.assert_whole(&rig.sim);
}

fn a_disconnect_is_logged_with_its_cause_last_heartbeat_and_last_price(venue: Venue) {
    let (rig, began) = (Rig::new(busy(venue)), Timestamp::now());
    let running = rig.start(&rig.public(venue, "stream.ping_every = \"500ms\""));
    let mut watcher = Watcher::live(&running, venue, Channel::Trades);
    watcher.stream(400);
    rig.sim.reset_sockets(venue, Sockets::All);
    watcher.until_state(FeedState::Stale);
    let line = &rig.logs.lines("disconnect")[0];
    assert!(line.contains("WARN") && field(line, "connection").starts_with(venue.name()), "{line}");
    assert!(field(line, "cause").len() > 10 && (ms(500)..=ms(750)).contains(&wait(line)), "{line}");
    let last_trade = watcher.trades().last().unwrap().received;
    assert_eq!(field(line, "last_price"), format!("{last_trade:.3}"));
    assert!((began..Timestamp::now()).contains(&field(line, "last_heartbeat").parse().unwrap()), "{line}");
}

fn a_lost_acknowledgement_counts_as_a_disconnect(venue: Venue) {
    let rig = Rig::new(busy(venue));
    rig.sim.lose_acks(venue, 1);
    let running = rig.start(&rig.public(venue, BRISK));
    let mut watcher = Watcher::live(&running, venue, Channel::Trades);
    assert!(rig.logs.lines("disconnect")[0].contains("not acknowledged"));
    assert!(rig.sim.score(venue).dials >= 2);
    watcher.assert_whole(&rig.sim);
}

/// A watcher of the quotes of `count` quiet symbols, all live.
fn crowded(venue: Venue, count: usize, settings: &str) -> (Rig, moorline::Running, Watcher) {
    let symbols = many_symbols(venue, count);
    let rig = Rig::new(Sim::builder().quiet().symbols(venue, &symbols));
    let running = rig.start(&rig.public(venue, settings));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    watcher.client.subscribe(venue.name(), Channel::Quotes, &symbols);
    watcher.until_states(FeedState::Live, count);
    (rig, running, watcher)
}

fn seven_hundred_streams_come_back_after_a_reset_without_flooding(venue: Venue) {
    let (rig, _running, mut watcher) = crowded(venue, 700, "stream.ping_every = \"300ms\"");
    // The venue's pings compete with the commands for the message limit.
    rig.sim.set_server_pings(venue, ms(700), secs(10));
    rig.sim.reset_sockets(venue, Sockets::All);
    watcher.until_states(FeedState::Live, 700);
    assert_eq!(carried(&rig.sim, venue), [700]);
    let score = rig.sim.score(venue);
    assert_eq!((score.dials, score.flood_closes, score.oversized_commands, score.throttled), (2, 0, 0, 0));
}

fn cuts_in_the_middle_of_a_restore_end_with_exactly_the_wanted_set(venue: Venue) {
    let (rig, _running, watcher) = crowded(venue, 300, "stream.pong_within = \"2s\"");
    let wanted = rig.sim.sockets(venue).remove(0).topics;
    rig.sim.lose_acks(venue, 1);
    rig.sim.reset_sockets(venue, Sockets::All);
    eventually("the restore begins", || carried(&rig.sim, venue).iter().any(|topics| *topics > 0));
    rig.sim.lose_commands(venue, 1);
    rig.sim.reset_sockets(venue, Sockets::All);
    let symbols = many_symbols(venue, 300);
    eventually("all are restored and live", || {
        let mut latest =
            symbols.iter().map(|symbol| watcher.client.latest(venue.name(), Channel::Quotes, symbol));
        rig.sim.sockets(venue).iter().map(|open| &open.topics).eq([&wanted])
            && latest.all(|latest| latest.is_some_and(|latest| latest.state == FeedState::Live))
    });
    assert_eq!((wanted.len(), rig.sim.score(venue).flood_closes), (300, 0));
}

fn topics_added_one_by_one_are_restored_in_one_reconnect(venue: Venue) {
    let symbols = many_symbols(venue, 100);
    let rig = Rig::new(Sim::builder().quiet().symbols(venue, &symbols));
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    for symbol in &symbols {
        watcher.client.subscribe(venue.name(), Channel::Quotes, [symbol]);
        std::thread::sleep(ms(25));
    }
    watcher.until_states(FeedState::Live, 100);
    rig.sim.reset_sockets(venue, Sockets::All);
    watcher.until_states(FeedState::Live, 100);
    assert_eq!(carried(&rig.sim, venue), [100]);
    assert_eq!((rig.sim.score(venue).dials, rig.sim.score(venue).flood_closes), (2, 0));
}

fn streams_past_the_cap_spread_over_sockets(venue: Venue) {
    let (rig, _running, _watcher) = crowded(venue, 1100, "");
    let mut carried = carried(&rig.sim, venue);
    carried.sort_unstable();
    assert_eq!(carried, if venue == Venue::Binance { [76, 1024] } else { [100, 1000] });
}

fn a_topic_dropped_and_wanted_again_at_once_is_live(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, ""));
    let _holds_the_socket = Watcher::live(&running, venue, Channel::Ticker);
    let watcher = Watcher::live(&running, venue, Channel::Trades);
    // Faster than the message limit, so that some changes cancel out before they are sent.
    for _ in 0..8 {
        watcher.client.unsubscribe(venue.name(), Channel::Trades, [symbol(venue)]);
        std::thread::sleep(ms(20));
        watcher.client.subscribe(venue.name(), Channel::Trades, [symbol(venue)]);
        std::thread::sleep(ms(20));
    }
    let latest = || watcher.client.latest(venue.name(), Channel::Trades, symbol(venue));
    eventually("it is live", || latest().is_some_and(|latest| latest.state == FeedState::Live));
    assert_eq!(rig.sim.score(venue).flood_closes, 0);
}

fn an_unknown_symbol_fails_by_name_and_the_others_stream(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    watcher.client.subscribe(venue.name(), Channel::Trades, ["NOSUCH", symbol(venue)]);
    watcher.until_state(FeedState::Failed);
    let Some(Event::Feed(change)) = watcher.heard.last() else { unreachable!() };
    assert!(matches!(change.error, Some(FeedError::UnknownSymbol { symbol: "NOSUCH", .. })), "{change:?}");
    assert!(rig.logs.lines("feed_failed")[0].contains("NOSUCH"));
    watcher.stream(20);
    assert_eq!(carried(&rig.sim, venue), [1]);

    let mut watch = rig.command(&format!("watch {} trades NOSUCH", venue.name()));
    assert_ne!(watch.wait(), Some(0));
    assert!(watch.stderr().contains("no symbol \"NOSUCH\""));
}

fn the_name_is_resolved_again_on_each_dial(venue: Venue) {
    let (rig, second) = (Rig::new(busy(venue)), busy(venue).start().unwrap());
    let answer: Arc<Mutex<Option<SocketAddr>>> = Arc::new(Mutex::new(Some(rig.sim.address())));
    let asked = answer.clone();
    let settings = rig.public(venue, "").replace("127.0.0.1", "localhost");
    let resolver =
        move |_: &str, _| Ok(vec![asked.lock().unwrap().ok_or(std::io::Error::other("no such host"))?]);
    let running = rig.runtime(&settings).resolver(resolver).start().unwrap();
    let mut watcher = Watcher::live(&running, venue, Channel::Quotes);
    *answer.lock().unwrap() = None;
    rig.sim.reset_sockets(venue, Sockets::All);
    eventually("a dial fails", || {
        rig.logs.lines("dial_failed").iter().any(|line| line.contains("no such host"))
    });
    *answer.lock().unwrap() = Some(second.address());
    watcher.until_state(FeedState::Live);
    assert_eq!((carried(&rig.sim, venue), carried(&second, venue)), (vec![], vec![1]));
}
