//! The brokers' sockets: frames, heartbeats, caps, one socket for a key, hours, and candles.

use moorline::sim::{Frame, RestFault, Side as SimSide, Sockets, Venue};
use moorline::{Channel, Decimal, Event, FeedState, Interval, Side, Source, Timestamp};

use super::{SAMSUNG, quiet, resting, settings, topics, until_feed, until_order, until_topics};
use crate::support::{Rig, events_until, eventually, ms, secs};

at_each_broker!(
    frames_of_1_4_and_12_records_give_17_trades_in_order_at_any_width,
    a_break_gives_one_gap,
    trades_that_the_broker_leaves_out_are_a_gap,
    any_channel_of_the_broker_can_be_had_raw,
    the_book_is_the_brokers_own,
    a_polled_book_ranks_by_when_it_was_asked_for,
    symbols_past_the_cap_are_polled_until_there_is_room,
    a_registration_that_the_broker_refuses_is_polled_and_the_rest_stream,
    a_silent_stream_is_found_stale_and_closed_before_the_next_dial,
    market_data_and_notices_share_one_socket,
    a_closed_market_is_not_polled_and_its_socket_delivers_the_opening_trade,
    warm_ups_come_from_the_charts,
);

/// A timetable whose one day is two days off.
fn closed_now() -> String {
    let day = Timestamp::now().checked_add(secs(2 * 86_400)).unwrap().strftime("%a").to_string();
    format!("hours = \"{day} 09:00-15:30 +00:00\"")
}

fn codes(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("1{n:05}")).collect()
}

fn frames_of_1_4_and_12_records_give_17_trades_in_order_at_any_width(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    // On LS this one is on the other market, which has feeds of its own.
    let symbol = "086520";
    client.subscribe(venue.name(), Channel::Trades, [symbol]);
    until_feed(&mut events, FeedState::Live);
    for (legacy, extra) in [(false, 0), (false, 5), (true, 0)] {
        for records in [1, 4, 12] {
            rig.sim.set_rules(venue, |rules| {
                (rules.records_per_frame, rules.legacy_frames, rules.extra_fields) = (records, legacy, extra)
            });
            rig.sim.emit_trades(venue, symbol, records).unwrap();
        }
        let mut trades = Vec::new();
        events_until(&mut events, "17 trades", |event| {
            let Event::Trade(trade) = event else { panic!("{event:?}") };
            trades.push(*trade);
            trades.len() == 17
        });
        let made = rig.sim.trades(venue, symbol).unwrap();
        let made = made[made.len() - 17..]
            .iter()
            .map(|trade| (trade.price, trade.size, trade.side == SimSide::Buy, trade.time / 1000));
        let heard = trades
            .iter()
            .map(|trade| (trade.price, trade.size, trade.side == Side::Buy, trade.time.as_second()));
        assert_eq!(Vec::from_iter(heard), Vec::from_iter(made));
        assert!(trades.is_sorted_by(|earlier, later| earlier.id < later.id));
    }
}

fn a_break_gives_one_gap(venue: Venue) {
    let rig = Rig::new(quiet().trade_rate(venue, SAMSUNG, 20.0));
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    let mut seen = events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
    rig.sim.reset_sockets(venue, Sockets::All);
    seen.extend(events_until(&mut events, "a gap", |event| matches!(event, Event::Gap(_))));
    for _ in 0..3 {
        seen.extend(events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_))));
    }
    assert_eq!(seen.iter().filter(|event| matches!(event, Event::Gap(_))).count(), 1);
}

/// The name of the broker's trades of one symbol, and a message in which 7 of it trade.
fn trade_frame(venue: Venue, volume: u32) -> (&'static str, String) {
    match venue {
        Venue::Kis => (
            "H0STCNT0:005930",
            format!("0|H0STCNT0|001|005930^093015^70100^2^100^0.14^0^1^1^1^0^0^7^{volume}^0^0^0^0^0^0^0^1"),
        ),
        Venue::Kiwoom => (
            "0B:005930",
            format!(
                r#"{{"data":[{{"values":{{"20":"101502","10":"-68400","15":"+7","13":"{volume}"}},"type":"0B","item":"005930"}}],"trnm":"REAL"}}"#
            ),
        ),
        _ => (
            "S3_:005930",
            format!(
                r#"{{"header":{{"tr_cd":"S3_","tr_key":"005930"}},"body":{{"chetime":"101502","price":"68400","cvolume":"7","cgubun":"+","volume":"{volume}"}}}}"#
            ),
        ),
    }
}

fn trades_that_the_broker_leaves_out_are_a_gap(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    until_feed(&mut events, FeedState::Live);
    // The last begins a new day.
    for (volume, gaps) in [(100, 0), (107, 0), (115, 1), (122, 0), (7, 0)] {
        rig.sim.push_frame(venue, Sockets::All, Frame::Text(trade_frame(venue, volume).1));
        let seen = events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
        assert_eq!(seen.iter().filter(|event| matches!(event, Event::Gap(_))).count(), gaps, "{volume}");
    }
}

fn any_channel_of_the_broker_can_be_had_raw(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    let (name, frame) = trade_frame(venue, 100);
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    until_feed(&mut events, FeedState::Live);
    client.subscribe(venue.name(), Channel::Raw, [name]);
    until_feed(&mut events, FeedState::Live);
    assert_eq!(topics(&rig, venue).len(), 1);
    // The second has a volume that we cannot read.
    for sent in [frame.clone(), frame.replace("^7^100", "^7^many").replace("\"100\"", "\"many\"")] {
        rig.sim.push_frame(venue, Sockets::All, Frame::Text(sent.clone()));
        let seen = events_until(&mut events, "the message", |event| matches!(event, Event::Raw(_)));
        let Some(Event::Raw(raw)) = seen.last() else { unreachable!() };
        assert_eq!((raw.symbol, &*String::from_utf8_lossy(&raw.data)), (name, &*sent));
    }
}

#[test]
fn a_raw_subscription_to_anothers_notices_does_not_cost_the_kis_socket() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kis, ""));
    let (client, _events) = running.client("test");
    client.subscribe("kis", Channel::Raw, ["H0STCNI0:mistyped", "H0UNCNT0:005930"]);
    until_topics(&rig, Venue::Kis, 1);
    eventually("the refusal", || !rig.logs.lines("not_streamed").is_empty());
    assert_eq!(rig.sim.score(Venue::Kis).dials, 1);
}

#[test]
fn an_ls_socket_whose_token_is_refused_in_unknown_words_is_dialled_again() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Ls, ""));
    let (client, mut events) = running.client("test");
    client.subscribe("ls", Channel::Trades, [SAMSUNG]);
    until_feed(&mut events, FeedState::Live);
    let refusal = r#"{"header":{"tr_type":"3","rsp_cd":"10009","rsp_msg":"토큰을 확인하세요"},"body":null}"#;
    rig.sim.push_frame(Venue::Ls, Sockets::All, Frame::Text(refusal.into()));
    eventually("a second socket", || rig.sim.score(Venue::Ls).dials == 2);
    assert_eq!(rig.sim.score(Venue::Ls).token_requests, 2);
}

fn the_book_is_the_brokers_own(venue: Venue) {
    let rig = Rig::new(quiet());
    // Below the day's base, Kiwoom writes prices with a minus.
    rig.sim.set_price(venue, SAMSUNG, 65_000.into()).unwrap();
    rig.sim.refuse_handshakes(venue, true);
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Book, [SAMSUNG]);
    for source in [Source::Rest, Source::Stream] {
        if source == Source::Stream {
            rig.sim.refuse_handshakes(venue, false);
            // Until then, a poll could bring the new book first.
            until_feed(&mut events, FeedState::Live);
            rig.sim.emit_trades(venue, SAMSUNG, 1).unwrap();
        }
        events_until(&mut events, "the simulator's book", |event| {
            let (Event::Book(book), truth) = (event, rig.sim.book(venue, SAMSUNG).unwrap()) else {
                return false;
            };
            let levels =
                |side: &moorline::Levels| Vec::from_iter(side.iter().map(|level| (level.price, level.size)));
            book.source == source
                && levels(&book.bids) == truth.bids[..10]
                && levels(&book.asks) == truth.asks[..10]
        });
    }
}

fn a_polled_book_ranks_by_when_it_was_asked_for(venue: Venue) {
    let (rig, delay) = (Rig::new(quiet()), ms(300));
    let (method, code) = match venue {
        Venue::Kis => ("GET", "FHKST01010200"),
        Venue::Kiwoom => ("POST", "ka10004"),
        _ => ("POST", "t1101"),
    };
    rig.sim.script(venue, method, code, 1000, RestFault::Delay(delay));
    rig.sim.refuse_handshakes(venue, true);
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Book, [SAMSUNG]);
    let seen = events_until(&mut events, "a book", |event| matches!(event, Event::Book(_)));
    let Some(Event::Book(book)) = seen.last() else { unreachable!() };
    // A streamed book ranks by the microsecond of its arrival.
    let rank = Timestamp::from_microsecond(book.sequence.try_into().unwrap()).unwrap();
    assert!(rank + delay <= book.received, "{book:?}");
}

fn symbols_past_the_cap_are_polled_until_there_is_room(venue: Venue) {
    // Without an HTS ID, KIS keeps no registration for notices. LS keeps five.
    let (room, extra) = match venue {
        Venue::Kis => (41, "credentials.main.hts_id = \"\""),
        Venue::Kiwoom => (200, ""),
        _ => (195, ""),
    };
    let symbols = codes(room + 2);
    let rig = Rig::new(quiet().symbols(venue, symbols.clone()).trade_history(1));
    let running = rig.start(&settings(&rig, venue, extra));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Trades, &symbols);
    client.subscribe(venue.name(), Channel::Ticker, &symbols[..3]);
    let mut polled = Vec::new();
    events_until(&mut events, "two polled symbols", |event| {
        if let Event::Ticker(ticker) = event {
            polled.extend((ticker.source == Source::Rest).then_some(ticker.symbol));
        }
        polled.len() == 2
    });
    polled.sort_unstable();
    assert_eq!(polled, symbols[room..]);
    assert_eq!(client.latest(venue.name(), Channel::Trades, polled[0]).unwrap().state, FeedState::Fallback);
    until_topics(&rig, venue, room);
    assert!(!rig.logs.lines("not_streamed").is_empty());

    client.unsubscribe(venue.name(), Channel::Trades, &symbols[5..7]);
    eventually("the polled symbols stream", || {
        polled.iter().all(|symbol| topics(&rig, venue).iter().any(|topic| topic.ends_with(symbol)))
    });
    let score = rig.sim.score(venue);
    assert_eq!((score.over_cap, score.dials, score.throttled), (0, 1, 0));
}

fn a_registration_that_the_broker_refuses_is_polled_and_the_rest_stream(venue: Venue) {
    let rig = Rig::new(quiet().rules(venue, |rules| rules.subscription_cap = 1));
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    until_feed(&mut events, FeedState::Live);
    client.subscribe(venue.name(), Channel::Ticker, ["000660"]);
    until_feed(&mut events, FeedState::Fallback);
    rig.sim.emit_trades(venue, SAMSUNG, 1).unwrap();
    events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
    let score = rig.sim.score(venue);
    assert_eq!((score.over_cap, score.dials), (1, 1));
}

fn a_silent_stream_is_found_stale_and_closed_before_the_next_dial(venue: Venue) {
    let rig =
        Rig::new(quiet().trade_rate(venue, SAMSUNG, 20.0).rules(venue, |rules| rules.sockets_per_key = 1));
    let running = rig.start(&settings(&rig, venue, "stream.stale_after = \"1s\""));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
    rig.sim.mute_sockets(venue, Sockets::All);
    events_until(&mut events, "a gap", |event| matches!(event, Event::Gap(_)));
    events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
    let score = rig.sim.score(venue);
    assert_eq!((score.dials, score.socket_conflicts, score.open_sockets), (2, 0, 1));
}

fn market_data_and_notices_share_one_socket(venue: Venue) {
    let rig = Rig::new(quiet().rules(venue, |rules| rules.key_held_for = secs(600)));
    let toml = settings(&rig, venue, "");
    for starts in 1..=2 {
        let running = rig.start(&toml);
        let (client, mut events) = running.client("test");
        client.subscribe(venue.name(), Channel::Orders, [""; 0]);
        until_feed(&mut events, FeedState::Live);
        let notices = topics(&rig, venue).len();
        client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
        until_topics(&rig, venue, notices + 1);
        client.unsubscribe(venue.name(), Channel::Trades, [SAMSUNG]);
        until_topics(&rig, venue, notices);
        until_order(&mut events, &client.place(venue.name(), resting(venue)), moorline::OrderState::Open);
        running.stop();
        eventually("the socket closes", || rig.sim.score(venue).open_sockets == 0);
        assert_eq!((rig.sim.score(venue).dials, rig.sim.score(venue).socket_conflicts), (starts, 0));
    }
}

fn a_closed_market_is_not_polled_and_its_socket_delivers_the_opening_trade(venue: Venue) {
    let rig = Rig::new(quiet());
    if venue != Venue::Ls {
        rig.sim.set_server_pings(venue, ms(200), ms(2500));
    }
    let running =
        rig.start(&settings(&rig, venue, &format!("{}\nstream.stale_after = \"500ms\"", closed_now())));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Trades, [SAMSUNG]);
    until_feed(&mut events, FeedState::Closed);
    until_topics(&rig, venue, 1);
    let requests = rig.sim.requests(venue).len();
    std::thread::sleep(secs(6));
    assert!(events.try_recv().is_none());
    assert_eq!(rig.sim.requests(venue).len(), requests);

    rig.sim.emit_trades(venue, SAMSUNG, 1).unwrap();
    let seen = events_until(&mut events, "the opening trade", |event| matches!(event, Event::Trade(_)));
    assert!(matches!(&seen[..], [Event::Feed(change), _] if change.state == FeedState::Live), "{seen:?}");
    let score = rig.sim.score(venue);
    assert_eq!((score.dials, score.heartbeat_closes), (1, 0));
    assert!(!rig.logs.text().contains("WARN"), "{}", rig.logs.text());
}

fn warm_ups_come_from_the_charts(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    for (interval, count) in [(Interval::MINUTE, 1000), (Interval::DAY, 130)] {
        let asked = Timestamp::now();
        client.subscribe_candles(venue.name(), interval, [SAMSUNG], count);
        let mut candles = Vec::new();
        events_until(&mut events, "the warm-up", |event| {
            assert!(!matches!(event, Event::Gap(_)));
            if let Event::Candle(candle) = event {
                candles.extend((candle.interval == interval).then_some(**candle));
            }
            candles.len() == count
        });
        assert!(candles.windows(2).all(|pair| interval.end(pair[0].start) <= pair[1].start));
        assert!(
            candles
                .iter()
                .all(|candle| candle.closed && candle.low > Decimal::ZERO && candle.low <= candle.close)
        );
        let end = interval.end(candles[count - 1].start);
        assert!(end <= Timestamp::now() && interval.end(interval.end(end)) > asked, "{end} at {asked}");
    }
    assert_eq!((rig.sim.score(venue).dials, rig.sim.score(venue).throttled), (0, 0));
}

#[test]
fn a_minute_candle_holds_the_trades_of_its_own_minute() {
    for venue in Venue::BROKERS {
        let rig = Rig::new(quiet().clock(venue, "2026-11-02T10:15:30+09:00", 0.0).trade_history(0));
        rig.sim.emit_trades(venue, SAMSUNG, 5).unwrap();
        let running = rig.start(&settings(&rig, venue, ""));
        let start: Timestamp = "2026-11-02T01:15:00Z".parse().unwrap();
        let candles = running.client("test").0.candles(
            venue.name(),
            SAMSUNG,
            Interval::MINUTE,
            start,
            Interval::MINUTE.end(start),
        );
        let last = rig.sim.trades(venue, SAMSUNG).unwrap().pop().unwrap();
        assert_eq!(
            Vec::from_iter(candles.wait().unwrap().iter().map(|candle| (candle.start, candle.close))),
            [(start, last.price)]
        );
    }
}

#[test]
fn a_second_process_polls_and_takes_the_socket_when_the_first_dies() {
    for venue in [Venue::Kis, Venue::Kiwoom] {
        let rig = Rig::new(quiet().trade_rate(venue, SAMSUNG, 20.0));
        rig.write(&settings(&rig, venue, ""));
        let watch = || rig.command(&format!("watch {} quotes {SAMSUNG} --json", venue.name()));
        let mut first = watch();
        eventually("the first streams", || first.stdout().contains("\"stream\""));
        let second = watch();
        eventually("the second polls", || {
            second.stdout().contains("\"rest\"") && second.stderr().contains("gateway")
        });
        assert_eq!(rig.sim.score(venue).dials, 1);
        first.kill();
        eventually("the second streams", || second.stdout().contains("\"stream\""));
        let score = rig.sim.score(venue);
        assert_eq!((score.dials, score.socket_conflicts, score.token_requests), (2, 0, 1));
    }
}

#[test]
fn a_program_that_we_cannot_see_is_not_fought_for_the_socket() {
    for venue in [Venue::Kis, Venue::Kiwoom] {
        let (rig, elsewhere) = (Rig::new(quiet()), tempfile::tempdir().unwrap());
        rig.sim.set_rules(venue, |rules| rules.token_interval = ms(0));
        rig.sim
            .set_limit(venue, if venue == Venue::Kis { "approval" } else { "token" }, 10, secs(1))
            .unwrap();
        let toml = settings(&rig, venue, "");
        let other =
            moorline::Settings::parse(&format!("state_dir = {:?}\n{toml}", elsewhere.path())).unwrap();
        let both = [rig.start(&toml), moorline::Runtime::new(other).start().unwrap()];
        let [(first, mut heard_first), (second, mut heard_second)] =
            both.each_ref().map(|running| running.client("test"));
        first.subscribe(venue.name(), Channel::Quotes, [SAMSUNG]);
        until_feed(&mut heard_first, FeedState::Live);
        second.subscribe(venue.name(), Channel::Quotes, [SAMSUNG]);
        // KIS refuses the newer socket, and Kiwoom drops the older.
        until_feed(
            if venue == Venue::Kis { &mut heard_second } else { &mut heard_first },
            FeedState::Fallback,
        );
        std::thread::sleep(secs(3));
        let score = rig.sim.score(venue);
        assert_eq!((score.dials, score.socket_conflicts, score.open_sockets), (2, 1, 1));
    }
}

#[test]
fn the_decryption_vector_is_read_as_a_fill() {
    let cipher = (*b"kqzwmxnvbtrplhgfdsacjeyuiokqzwmx", *b"00a1b2c3d4e5f607");
    let rig = Rig::new(quiet().rules(Venue::Kis, move |rules| rules.notice_cipher = Some(cipher)));
    let running = rig.start(&settings(&rig, Venue::Kis, ""));
    let (client, mut events) = running.client("test");
    client.subscribe("kis", Channel::Orders, [""; 0]);
    until_feed(&mut events, FeedState::Live);
    let frame = "1|H0STCNI0|001|40c6WUMs/+CPUvY44KEa9xvHs4l6rw0+DzUSI8+lwGUdfs+OT2PYoGRr1H74PiPGWgLdwyYVnzyA3Gn6QiKAljFf\
                 AjmC++RLwAcKWzF4uzj0jqu5JGQYvBRT0xJbAm4RfJh8qQHWP06breZQWtksVhFwAloIRZUiS5MxhEy94nWPqfzYtFljtpaoQ4gDo1GJ";
    rig.sim.push_frame(Venue::Kis, Sockets::All, Frame::Text(frame.into()));
    let seen = events_until(&mut events, "the notice", |event| matches!(event, Event::Order(_)));
    let Some(Event::Order(order)) = seen.last() else { unreachable!() };
    assert_eq!(
        (order.venue_id.as_deref(), order.symbol, order.side, order.size, order.price, order.filled_size),
        (Some("0000004711"), SAMSUNG, Side::Buy, Some(10.into()), Some(70_100.into()), 3.into())
    );
}

#[test]
fn a_garbled_kis_frame_is_a_gap_and_the_socket_goes_on() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kis, ""));
    let (client, mut events) = running.client("test");
    client.subscribe("kis", Channel::Trades, [SAMSUNG]);
    until_feed(&mut events, FeedState::Live);
    for frame in
        ["0|H0STCNT0|000|", "0|H0STCNT0|002|a^b^c", "1|H0STCNT0|001|!", "|", "{", "0|H0STASP0|001|005930"]
    {
        rig.sim.push_frame(Venue::Kis, Sockets::All, Frame::Text(frame.into()));
    }
    rig.sim.emit_trades(Venue::Kis, SAMSUNG, 1).unwrap();
    let seen = events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
    assert!(matches!(seen[..], [Event::Gap(_), Event::Trade(_)]), "{seen:?}");
    assert_eq!(rig.sim.score(Venue::Kis).dials, 1);
}

#[test]
fn a_wrong_hts_id_does_not_cost_the_market_data() {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kis, "credentials.main.hts_id = \"mistyped\""));
    let (client, _events) = running.client("test");
    client.subscribe("kis", Channel::Orders, [""; 0]);
    client.subscribe("kis", Channel::Trades, [SAMSUNG]);
    eventually("notices are given up", || !rig.logs.lines("not_streamed").is_empty());
    until_topics(&rig, Venue::Kis, 1);
    assert_eq!((rig.sim.score(Venue::Kis).dials, rig.logs.lines("notices_refused").len()), (4, 1));
}

#[test]
fn a_topic_that_joins_while_another_process_has_the_socket_is_polled() {
    let (rig, venue) = (Rig::new(super::quiet()), Venue::Kiwoom);
    let [holder, other] = [(); 2].map(|()| rig.start(&super::settings(&rig, venue, "")));
    let (streaming, mut streamed) = holder.client("test");
    streaming.subscribe(venue.name(), Channel::Trades, ["005930"]);
    super::until_feed(&mut streamed, FeedState::Live);
    let (polling, mut polled) = other.client("test");
    for channel in [Channel::Trades, Channel::Quotes] {
        polling.subscribe(venue.name(), channel, ["005930"]);
        crate::support::events_until(
            &mut polled,
            "it is polled",
            |event| matches!(event, Event::Feed(change) if (change.channel, change.state) == (channel, FeedState::Fallback)),
        );
    }
}
