use std::io::Write;

use moorline::sim::{Frame, Sockets, Venue};
use moorline::{Channel, Decimal, Event, FeedState, Source};

use super::meddler::without_end;
use super::{FORTY_DIGITS, HTML, Scene, at_every_venue, has_passed_under_a_cap, nested};
use crate::support::{events_until, eventually, symbol};

at_every_venue!(a_message_that_cannot_be_read_is_counted_and_the_socket_goes_on);

impl Scene {
    fn until_live(&mut self) {
        let is_live = |event: &Event| matches!(event, Event::Feed(change) if change.state == FeedState::Live);
        events_until(&mut self.events, "the feed is live", is_live);
    }

    /// Checks that trades stream, and that none so far was made up, apart from one at the price of 1.
    fn assert_trades_stream(&mut self, venue: Venue) {
        self.rig.sim.set_trade_rate(venue, symbol(venue), 20.0).unwrap();
        let mut streamed = 0;
        let seen = events_until(&mut self.events, "trades stream", |event| {
            streamed += usize::from(matches!(event, Event::Trade(trade) if trade.source == Source::Stream));
            streamed == 3
        });
        let made = self.rig.sim.trades(venue, symbol(venue)).unwrap();
        for event in seen {
            if let Event::Trade(trade) = event
                && trade.price != Decimal::ONE
            {
                assert!(
                    made.iter().any(|made| (made.price, made.size) == (trade.price, trade.size)),
                    "{trade:?}"
                );
            }
        }
    }
}

/// A trade in the venue's format, with this text as its price.
fn trade(venue: Venue, price: &str) -> String {
    let template = match venue {
        Venue::Binance => {
            r#"{"stream":"btcusdt@aggTrade","data":{"e":"aggTrade","E":1,"s":"BTCUSDT","a":2,"p":PRICE,"q":"1","f":2,"l":2,"T":1,"m":true}}"#
        }
        Venue::Upbit => {
            r#"{"type":"trade","code":"KRW-BTC","trade_price":PRICE,"trade_volume":1,"ask_bid":"BID","trade_timestamp":1,"timestamp":1,"sequential_id":2,"stream_type":"REALTIME"}"#
        }
        Venue::Kis => "0|H0STCNT0|001|005930^090000^PRICE^2^0^0^1^1^1^1^1^1^1^9^9^1^1^0^1^1^1^1",
        Venue::Kiwoom => {
            r#"{"trnm":"REAL","data":[{"type":"0B","item":"005930","values":{"20":"090000","10":PRICE,"15":"+1","13":"9","16":"1","17":"1","18":"1"}}]}"#
        }
        Venue::Ls => {
            r#"{"header":{"tr_cd":"S3_","tr_key":"005930"},"body":{"shcode":"005930","chetime":"090000","price":PRICE,"cvolume":"1","volume":"9","cgubun":"+","open":"1","high":"1","low":"1"}}"#
        }
    };
    template.replace("PRICE", price)
}

fn a_message_that_cannot_be_read_is_counted_and_the_socket_goes_on(venue: Venue) {
    let mut scene = Scene::new(venue, "");
    scene.client.subscribe(venue.name(), Channel::Trades, [symbol(venue)]);
    scene.until_live();
    // This one is sound, so each of the others is counted for its own flaw.
    let whole = trade(venue, "1");
    scene.rig.sim.push_frame(venue, Sockets::All, Frame::Text(whole.clone()));
    let texts = [
        HTML.into(),
        nested(),
        trade(venue, &nested()),
        trade(venue, FORTY_DIGITS),
        trade(venue, "1e99999"),
        whole[..whole.len() / 2].into(),
    ];
    let frames = texts.into_iter().map(Frame::Text).chain([Frame::Binary(vec![0xff, 0xfe, 0, 0x80])]);
    for (earlier, frame) in frames.enumerate() {
        let shown = format!("this is counted: {:.80}", format!("{frame:?}"));
        assert_eq!(scene.rig.sim.push_frame(venue, Sockets::All, frame), 1);
        eventually(&shown, || {
            scene.running.status().undecodable.get(venue.name()) == Some(&(earlier as u64 + 1))
        });
    }
    scene.assert_trades_stream(venue);
    assert_eq!(scene.rig.sim.score(venue).dials, 1);
    assert!(scene.rig.logs.text().lines().all(|line| line.len() < 1000));
    scene.assert_unharmed(venue);
}

#[test]
fn a_socket_that_breaks_the_protocol_is_dropped_with_the_cause_and_dialled_again() {
    if has_passed_under_a_cap() {
        return;
    }
    let fragment = [&[0, 126, 0xff, 0xff][..], &[b' '; 0xffff]].concat();
    let cases: [(&[u8], &[u8], &str); 4] = [
        (&[0x01, 0], &fragment, "larger than 16 MiB"),
        (&[0x81, 127, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff], b" ", "larger than 16 MiB"),
        // A compressed frame, which we never offered to take.
        (&[0xc1, 2, 3, 0], &[0xc1, 2, 3, 0], "broke the WebSocket protocol"),
        (b"", HTML.as_bytes(), "broke the WebSocket protocol"),
    ];
    for (start, again, cause) in cases {
        let (mut scene, start, again) = (Scene::new(Venue::Binance, ""), start.to_vec(), again.to_vec());
        scene.meddler.answer("sec-websocket-key", move |client, head, _| {
            without_end(client, &[head.as_bytes(), &start].concat(), &again)
        });
        scene.client.subscribe("binance", Channel::Trades, ["BTCUSDT"]);
        eventually(cause, || scene.rig.logs.lines("disconnect").iter().any(|line| line.contains(cause)));
        scene.assert_unharmed(Venue::Binance);
        scene.assert_trades_stream(Venue::Binance);
    }
}

#[test]
fn a_handshake_that_gets_a_page_or_an_absurd_wait_is_tried_again() {
    let answers = [
        (format!("HTTP/1.1 200 OK\r\n\r\n{HTML}"), "instead of an upgrade"),
        ("HTTP/1.1 429 Slow down\r\nretry-after: 99999999999\r\n\r\n".into(), "throttled"),
    ];
    for (answer, cause) in answers {
        let mut scene = Scene::new(Venue::Upbit, "");
        scene.meddler.answer("sec-websocket-key", move |client, _, _| client.write_all(answer.as_bytes()));
        scene.client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
        eventually(cause, || scene.rig.logs.lines("dial_failed").iter().any(|line| line.contains(cause)));
        scene.assert_unharmed(Venue::Upbit);
        scene.assert_trades_stream(Venue::Upbit);
    }
}

#[test]
fn a_ban_that_meets_a_handshake_lasts_as_long_as_its_body_says() {
    let scene = Scene::new(Venue::Upbit, "");
    scene.meddler.answer("sec-websocket-key", |client, _, _| {
        let body = r#"{"error":{"name":"blocked","message":"Blocked for 900 seconds"}}"#;
        write!(client, "HTTP/1.1 418 Banned\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    });
    scene.client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
    eventually("the ban", || !scene.rig.logs.lines("ban").is_empty());
    assert!(scene.rig.logs.lines("ban")[0].contains("wait=15m"));
}
