//! Stale, quiet and dead are told apart, and REST stands in while a stream cannot.

use std::time::Instant;

use moorline::sim::{RestFault, Sim, Sockets, Venue};
use moorline::{Channel, Event, FeedState, Interval, Source};
use serde_json::json;

use super::watcher::{WATCHFUL, Watcher, busy, calls, many_symbols};
use crate::support::{Rig, eventually, ms, secs, symbol};

on_both_venues!(
    a_quiet_symbol_keeps_being_checked_and_causes_no_reconnect,
    a_delisted_symbol_does_not_spoil_the_polls_of_the_others,
    quiet_symbols_are_checked_in_batches,
    one_muted_topic_is_caught_while_the_socket_carries_others,
    every_channel_notices_a_muted_socket,
    many_muted_topics_cost_one_new_socket,
    fallback_is_labelled_budgeted_and_ends_when_the_stream_is_back,
    a_late_poll_never_overwrites_a_newer_streamed_quote,
    the_latest_value_comes_with_its_age_and_state,
    a_topic_that_is_added_during_an_outage_is_polled_before_the_next_dial,
);

const CHANNELS: [Channel; 5] =
    [Channel::Trades, Channel::Quotes, Channel::Book, Channel::Ticker, Channel::Candles(Interval::MINUTE)];

fn a_quiet_symbol_keeps_being_checked_and_causes_no_reconnect(venue: Venue) {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(venue, &WATCHFUL.replace("after = \"1s\"", "after = \"300ms\"")));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    CHANNELS.into_iter().for_each(|channel| watcher.client.subscribe(venue.name(), channel, [symbol(venue)]));
    watcher.until_states(FeedState::Live, CHANNELS.len());
    // Twenty times `stale_after`, as ten minutes are by default.
    let began = Instant::now();
    std::thread::sleep(secs(6));
    watcher.catch_up();
    assert_eq!(watcher.states().len(), 2 * CHANNELS.len(), "{:?}", watcher.states());
    assert_eq!(rig.sim.score(venue).dials, 1);
    let checks = calls(&rig, venue, if venue == Venue::Binance { "/ticker/24hr" } else { "/v1/ticker" });
    // Three channels are checked by the ticker, at most once each in `stale_after`.
    assert!(checks >= 2 && checks <= 3 * (began.elapsed().as_millis() / 300 + 2) as usize, "{checks} checks");
}

fn a_delisted_symbol_does_not_spoil_the_polls_of_the_others(venue: Venue) {
    let symbols = many_symbols(venue, 2);
    let rig = Rig::new(Sim::builder().quiet().symbols(venue, &symbols[..1]));
    let (path, listing) = match venue {
        Venue::Binance => (
            "/api/v3/exchangeInfo",
            json!({ "symbols": [{ "symbol": symbols[0] }, { "symbol": symbols[1] }] }),
        ),
        _ => ("/v1/market/all", json!([{ "market": symbols[0] }, { "market": symbols[1] }])),
    };
    // The second is listed only the first time that the list is asked for.
    rig.sim.script(venue, "GET", path, 1, RestFault::reply(200, &[], listing.to_string()));
    rig.sim.refuse_handshakes(venue, true);
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    watcher.client.subscribe(venue.name(), Channel::Quotes, &symbols);
    watcher.until(
        "the first is polled",
        |event| matches!(event, Event::Quote(quote) if quote.symbol == symbols[0]),
    );
    assert!(rig.sim.requests(venue).iter().any(|request| matches!(request.status, 400 | 404)));
    assert!(!watcher.states().contains(&FeedState::Failed));
}

fn quiet_symbols_are_checked_in_batches(venue: Venue) {
    let symbols = many_symbols(venue, 60);
    let rig = Rig::new(Sim::builder().quiet().symbols(venue, &symbols));
    let running = rig.start(&rig.public(venue, WATCHFUL));
    let watcher = Watcher::new(&running, venue, "watcher");
    watcher.client.subscribe(venue.name(), Channel::Trades, &symbols);
    let mut checks = Vec::new();
    eventually("each symbol is checked", || {
        checks = rig.sim.requests(venue);
        checks.retain(|request| request.path.contains("ticker"));
        symbols.iter().all(|symbol| checks.iter().any(|check| check.query.contains(symbol)))
    });
    assert!(checks.len() <= 6 && checks.iter().all(|check| check.cost <= 2), "{checks:?}");
}

fn one_muted_topic_is_caught_while_the_socket_carries_others(venue: Venue) {
    let (other, topic) =
        if venue == Venue::Binance { ("ETHUSDT", "btcusdt@aggTrade") } else { ("KRW-ETH", "trade:KRW-BTC") };
    let rig = Rig::new(busy(venue).trade_rate(venue, other, 50.0));
    let running = rig.start(&rig.public(venue, WATCHFUL));
    let mut muted = Watcher::live(&running, venue, Channel::Trades);
    let mut beside = Watcher::new(&running, venue, "beside");
    beside.client.subscribe(venue.name(), Channel::Trades, [other]);
    beside.until_state(FeedState::Live);
    muted.stream(20);
    assert_eq!(rig.sim.mute_topic(venue, topic), 1);
    muted.until_state(FeedState::Stale);
    muted.until_state(FeedState::Live);
    muted.stream(20);
    beside.stream(20);
    muted.assert_whole(&rig.sim);
    assert_eq!(beside.states(), [FeedState::Connecting, FeedState::Live]);
    eventually("it is logged", || rig.logs.lines("feed").iter().any(|line| line.contains("stale")));
}

fn source(event: &Event) -> Option<Source> {
    match event {
        Event::Trade(trade) => Some(trade.source),
        Event::Quote(quote) => Some(quote.source),
        Event::Book(book) => Some(book.source),
        Event::Ticker(ticker) => Some(ticker.source),
        Event::Candle(candle) => Some(candle.source),
        _ => None,
    }
}

fn every_channel_notices_a_muted_socket(venue: Venue) {
    std::thread::scope(|scope| {
        for channel in CHANNELS {
            scope.spawn(move || {
                let rig = Rig::new(busy(venue));
                let running = rig.start(&rig.public(venue, WATCHFUL));
                let mut watcher = Watcher::live(&running, venue, channel);
                let streamed = |event: &Event| source(event) == Some(Source::Stream);
                watcher.until(&format!("{channel} is streamed"), streamed);
                rig.sim.mute_sockets(venue, Sockets::All);
                watcher.until_state(FeedState::Stale);
                watcher.until_state(FeedState::Live);
                watcher.until(&format!("{channel} is streamed again"), streamed);
            });
        }
    });
}

fn many_muted_topics_cost_one_new_socket(venue: Venue) {
    let symbols = many_symbols(venue, 130);
    let rig = Rig::new(Sim::builder().quiet().symbols(venue, &symbols));
    let running = rig.start(&rig.public(venue, WATCHFUL));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    watcher.client.subscribe(venue.name(), Channel::Quotes, &symbols);
    watcher.until_states(FeedState::Live, symbols.len());
    let latest = |symbol: &String| watcher.client.latest(venue.name(), Channel::Quotes, symbol);
    eventually("each has a quote", || symbols.iter().all(|symbol| latest(symbol).is_some()));
    rig.sim.mute_sockets(venue, Sockets::All);
    symbols.iter().for_each(|symbol| rig.sim.set_price(venue, symbol, 7.into()).unwrap());
    eventually("each has the new quote, and is live", || {
        symbols.iter().filter_map(latest).all(|latest| {
            matches!(latest.event, Event::Quote(quote) if quote.bid == 7.into())
                && latest.state == FeedState::Live
        })
    });
    assert_eq!(rig.sim.score(venue).dials, 2);
}

fn fallback_is_labelled_budgeted_and_ends_when_the_stream_is_back(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, ""));
    let channels = &CHANNELS[..4];
    let mut watchers: Vec<_> =
        channels.iter().map(|channel| Watcher::live(&running, venue, *channel)).collect();
    rig.sim.refuse_handshakes(venue, true);
    rig.sim.clear_score(venue);
    let began = Instant::now();
    rig.sim.reset_sockets(venue, Sockets::All);
    for watcher in &mut watchers {
        watcher.until_state(FeedState::Fallback);
        for _ in 0..2 {
            watcher.until("a value comes", |event| source(event).is_some());
            assert_eq!(source(watcher.heard.last().unwrap()), Some(Source::Rest));
        }
    }
    // A fifth of Binance's 100 weight a second, or of the 10 calls a second in each of Upbit's groups.
    let (requests, seconds) = (rig.sim.requests(venue), began.elapsed().as_secs_f64() + 1.0);
    let (groups, share): (&[&str], _) =
        if venue == Venue::Binance { (&["/"], 20.0) } else { (&["ticker", "orderbook", "trades"], 2.0) };
    for group in groups {
        let spent: u32 = requests.iter().filter(|call| call.path.contains(group)).map(|call| call.cost).sum();
        assert!(f64::from(spent) <= share * seconds, "{spent} on {group} in {seconds} s");
    }
    rig.sim.refuse_handshakes(venue, false);
    for watcher in &mut watchers {
        watcher.until_state(FeedState::Live);
        watcher.until("it is streamed again", |event| source(event) == Some(Source::Stream));
    }
    watchers[0].stream(200);
    let polls = rig.sim.requests(venue).len();
    watchers[0].stream(500);
    assert_eq!(rig.sim.requests(venue).len(), polls);
    watchers[0].assert_whole(&rig.sim);
}

fn a_late_poll_never_overwrites_a_newer_streamed_quote(venue: Venue) {
    let path = if venue == Venue::Binance { "/api/v3/ticker/bookTicker" } else { "/v1/orderbook" };
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Quotes);
    rig.sim.script(venue, "GET", path, 1, RestFault::Delay(secs(3)));
    rig.sim.reset_sockets(venue, Sockets::All);
    eventually("the poll is read, and the socket is back", || {
        calls(&rig, venue, path) > 0 && rig.sim.sockets(venue).iter().any(|open| !open.topics.is_empty())
    });
    let price = 50_000.into();
    rig.sim.set_price(venue, symbol(venue), price).unwrap();
    watcher.until("the new price", |event| matches!(event, Event::Quote(quote) if quote.bid == price));
    let before = watcher.heard.len();
    std::thread::sleep(ms(3500));
    watcher.catch_up();
    let older = |event: &Event| matches!(event, Event::Quote(quote) if quote.bid != price);
    assert!(!watcher.heard[before..].iter().any(older), "{:?}", watcher.heard);
}

fn the_latest_value_comes_with_its_age_and_state(venue: Venue) {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Trades);
    watcher.assert_whole(&rig.sim);
    std::thread::sleep(ms(300));
    let latest = |channel| watcher.client.latest(venue.name(), channel, symbol(venue));
    let trade = latest(Channel::Trades).unwrap();
    assert!(matches!(trade.event, Event::Trade(trade) if Some(&trade) == watcher.trades().last()));
    assert!(trade.age >= ms(300) && trade.state == FeedState::Live, "{trade:?}");
    assert!(latest(Channel::Ticker).is_none());
    rig.sim.refuse_handshakes(venue, true);
    rig.sim.reset_sockets(venue, Sockets::All);
    eventually("it is no longer live", || latest(Channel::Trades).unwrap().state != FeedState::Live);
}

fn a_topic_that_is_added_during_an_outage_is_polled_before_the_next_dial(venue: Venue) {
    let rig = Rig::new(Sim::builder().quiet());
    rig.sim.refuse_handshakes(venue, true);
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    watcher.client.subscribe(venue.name(), Channel::Ticker, [symbol(venue)]);
    watcher.until_state(FeedState::Fallback);
    // The wait after the fifth is 8 s or more.
    eventually("five dials have failed", || rig.logs.lines("dial_failed").len() == 5);
    watcher.catch_up();
    watcher.client.subscribe(venue.name(), Channel::Quotes, [symbol(venue)]);
    watcher.until("a polled quote", |event| matches!(event, Event::Quote(_)));
    assert_eq!(rig.logs.lines("dial_failed").len(), 5);
}

#[test]
fn a_quote_from_before_an_outage_is_not_live_until_the_stream_or_rest_has_spoken() {
    let (rig, venue) = (Rig::new(Sim::builder().quiet()), Venue::Binance);
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Quotes);
    rig.sim.emit_trades(venue, symbol(venue), 1).unwrap();
    watcher.until("a quote", |event| matches!(event, Event::Quote(_)));

    let path = "/api/v3/ticker/bookTicker";
    rig.sim.script(venue, "GET", path, u32::MAX, RestFault::reply(409, &[], ""));
    rig.sim.reset_sockets(venue, Sockets::All);
    watcher.until_state(FeedState::Stale);
    eventually("it is subscribed again", || {
        rig.sim.sockets(venue).iter().any(|socket| !socket.topics.is_empty())
    });
    let polls = calls(&rig, venue, path);
    eventually("polls keep failing", || calls(&rig, venue, path) >= polls + 3);
    assert_eq!(
        watcher.client.latest("binance", Channel::Quotes, symbol(venue)).unwrap().state,
        FeedState::Stale
    );
    rig.sim.clear_scripts(venue);
    watcher.until_state(FeedState::Live);
}
