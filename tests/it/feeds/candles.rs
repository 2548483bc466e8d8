//! Each candle closes once, in order, from the warm-up onwards.

use moorline::sim::{RestFault, Sim, Sockets, Venue};
use moorline::{Candle, Channel, Client, Decimal, Event, FeedState, Interval, Timestamp};

use super::watcher::{WATCHFUL, Watcher, busy, calls};
use crate::support::{Rig, eventually, example, secs, symbol};

on_both_venues!(
    a_warm_up_joins_live_candles_without_a_hole_or_a_repeat,
    a_late_subscriber_gets_its_own_warm_up,
    candles_missed_in_a_break_are_fetched,
    a_candle_closes_by_the_clock_when_no_trade_follows,
    any_range_is_fetched_in_pages,
    a_longer_warm_up_replaces_one_that_is_under_way,
);

fn closed(watcher: &Watcher) -> Vec<Candle> {
    let closed = |event: &Event| {
        if let Event::Candle(candle) = event { Some(**candle).filter(|c| c.closed) } else { None }
    };
    watcher.heard.iter().filter_map(closed).collect()
}

fn until_closed(watcher: &mut Watcher, more: usize) {
    for _ in 0..more {
        watcher.until("a candle closes", |event| matches!(event, Event::Candle(candle) if candle.closed));
    }
}

fn range(client: &Client, venue: Venue, interval: Interval, start: Timestamp, end: Timestamp) -> Vec<Candle> {
    client.candles(venue.name(), symbol(venue), interval, start, end).wait().unwrap()
}

/// The closed candles are the venue's own, and nothing comes for a period after it has closed.
#[track_caller]
fn assert_final(watcher: &Watcher) {
    let ours = closed(watcher);
    let end = Interval::SECOND.end(ours.last().unwrap().start);
    let theirs = range(&watcher.client, watcher.venue, Interval::SECOND, ours[0].start, end);
    let figures = |c: &Candle| (c.start, c.open, c.high, c.low, c.close, c.volume);
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(figures(ours), figures(theirs)));
    let mut last_closed = Timestamp::MIN;
    for event in &watcher.heard {
        assert!(!matches!(event, Event::Gap(_)));
        if let Event::Candle(candle) = event {
            assert!(candle.start > last_closed, "{candle:?} came after its period closed");
            last_closed = if candle.closed { candle.start } else { last_closed };
        }
    }
}

fn warmed_up(running: &moorline::Running, venue: Venue, count: usize) {
    let mut watcher = Watcher::new(running, venue, "warmed");
    watcher.client.subscribe_candles(venue.name(), Interval::SECOND, [symbol(venue)], count);
    let asked = Timestamp::now();
    until_closed(&mut watcher, count);
    assert!(watcher.heard.iter().all(|event| !matches!(event, Event::Candle(candle) if !candle.closed)));
    assert!(closed(&watcher)[count - 1].start > asked - secs(10));
    until_closed(&mut watcher, 5);
    assert_final(&watcher);
}

fn a_warm_up_joins_live_candles_without_a_hole_or_a_repeat(venue: Venue) {
    let rig = Rig::new(busy(venue));
    warmed_up(&rig.start(&rig.public(venue, "")), venue, 1100);
}

fn a_late_subscriber_gets_its_own_warm_up(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, "connections = 2"));
    let mut early = Watcher::live(&running, venue, Channel::Candles(Interval::SECOND));
    until_closed(&mut early, 1);
    warmed_up(&running, venue, 30);
    early.catch_up();
    assert_final(&early);
    assert!(closed(&early).len() < 30);
}

fn candles_missed_in_a_break_are_fetched(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Candles(Interval::SECOND));
    until_closed(&mut watcher, 1);
    rig.sim.refuse_handshakes(venue, true);
    rig.sim.reset_sockets(venue, Sockets::All);
    eventually("two dials fail", || rig.logs.lines("dial_failed").len() >= 2);
    rig.sim.refuse_handshakes(venue, false);
    watcher.until_state(FeedState::Live);
    until_closed(&mut watcher, 4);
    assert_final(&watcher);
    assert!(closed(&watcher).iter().any(|candle| candle.source == moorline::Source::Rest));
}

fn a_candle_closes_by_the_clock_when_no_trade_follows(venue: Venue) {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Candles(Interval::SECOND));
    for _ in 0..2 {
        rig.sim.emit_trades(venue, symbol(venue), 1).unwrap();
        let made =
            Timestamp::from_millisecond(rig.sim.trades(venue, symbol(venue)).unwrap().last().unwrap().time);
        let start = Interval::SECOND.floor(made.unwrap());
        watcher.until("it closes", |event| matches!(event, Event::Candle(c) if c.closed && c.start == start));
    }
    assert_final(&watcher);
}

fn any_range_is_fetched_in_pages(venue: Venue) {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(venue, ""));
    let end = Interval::MINUTE.floor(Timestamp::now()) - secs(600);
    let start = end - secs(60 * 2100);
    let candles = range(&running.client("range").0, venue, Interval::MINUTE, start, end);
    assert!(candles.iter().map(|candle| candle.start).eq((0..2100).map(|minute| start + secs(60 * minute))));
    assert!(candles.iter().all(|candle| candle.closed));
    assert_eq!(
        calls(&rig, venue, "klines") + calls(&rig, venue, "candles"),
        if venue == Venue::Binance { 3 } else { 11 }
    );
}

#[test]
fn the_moving_average_example_is_warm_from_its_first_live_candle() {
    let rig = Rig::new(busy(Venue::Binance));
    let settings = include_str!("../../../config/sim.toml").replace("http://127.0.0.1:9000", &rig.sim.url());
    let without_ports: Vec<_> =
        settings.lines().filter(|line| !line.starts_with("gateway") && !line.starts_with("listen")).collect();
    std::fs::create_dir(rig.folder().join("config")).unwrap();
    std::fs::write(rig.folder().join("config/sim.toml"), without_ports.join("\n")).unwrap();
    let process = rig.spawn(&example("moving_average"), "");
    eventually("it prints", || !process.stdout().is_empty());
    let output = process.stdout();
    let [start, "price", _, "average", average, ..] = output.split_whitespace().collect::<Vec<_>>()[..]
    else {
        panic!("it began with {output}")
    };
    let (running, end) = (rig.start(&rig.public(Venue::Binance, "")), start.parse::<Timestamp>().unwrap());
    let before = range(&running.client("check").0, Venue::Binance, Interval::MINUTE, end - secs(1200), end);
    let sum: Decimal = before.iter().map(|candle| candle.close).sum();
    assert_eq!(average.parse::<Decimal>().unwrap() * Decimal::from(20), sum);
}

#[test]
fn with_rest_down_an_upbit_candle_closes_on_the_word_of_a_living_socket() {
    let (rig, venue) = (Rig::new(Sim::builder().quiet()), Venue::Upbit);
    let running = rig.start(&rig.public(venue, WATCHFUL));
    let mut watcher = Watcher::live(&running, venue, Channel::Candles(Interval::SECOND));
    until_closed(&mut watcher, 1);
    for path in ["/v1/candles/seconds", "/v1/ticker"] {
        rig.sim.script(venue, "GET", path, 1000, RestFault::reply(503, &[], ""));
    }
    rig.sim.emit_trades(venue, symbol(venue), 1).unwrap();
    until_closed(&mut watcher, 1);
    assert_eq!(closed(&watcher).last().unwrap().source, moorline::Source::Stream);
    rig.sim.clear_scripts(venue);
    assert_final(&watcher);
}

fn a_longer_warm_up_replaces_one_that_is_under_way(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    // Both wait for the list of symbols, and so begin together.
    rig.sim.set_delay(secs(1), secs(1));
    for count in [2, 200] {
        watcher.client.subscribe_candles(venue.name(), Interval::MINUTE, [symbol(venue)], count);
    }
    watcher.until("a forming candle", |event| matches!(event, Event::Candle(candle) if !candle.closed));
    assert!((200..=201).contains(&closed(&watcher).len()), "{} candles", closed(&watcher).len());
}
