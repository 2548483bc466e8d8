//! Ids that restart or are absurd end in data, a gap or another state.

use moorline::sim::{Frame, Sim, Sockets, Venue};
use moorline::{Channel, Event, FeedState, Timestamp};

use super::watcher::{WATCHFUL, Watcher, busy};
use crate::support::{Rig, eventually, ms};

const VENUE: Venue = Venue::Binance;
const SYMBOL: &str = "BTCUSDT";
/// With this, no check of silence comes to the rescue within a test.
const TRUSTING: &str = "stream.stale_after = \"1h\"";

/// A rig whose ids are higher than a test can bring them again after a restart.
fn with_high_ids() -> Rig {
    let rig = Rig::new(Sim::builder().quiet().trade_rate(VENUE, SYMBOL, 50.0));
    rig.sim.emit_trades(VENUE, SYMBOL, 20_000).unwrap();
    rig
}

/// Stops the market, and waits until the newest value is live and is the venue's.
#[track_caller]
fn assert_current(rig: &Rig, watcher: &Watcher, channel: Channel) {
    rig.sim.set_trade_rates(VENUE, 0.0).unwrap();
    let price = 1234.into();
    rig.sim.set_price(VENUE, SYMBOL, price).unwrap();
    eventually(&format!("{channel} shows the new price"), || {
        let Some(latest) = watcher.client.latest("binance", channel, SYMBOL) else { return false };
        let shown = match latest.event {
            Event::Quote(quote) => Some(quote.bid),
            Event::Book(book) => book.bids.best().map(|best| best.price),
            Event::Ticker(ticker) => Some(ticker.last),
            Event::Candle(candle) => Some(candle.close),
            _ => None,
        };
        shown == Some(price) && latest.state == FeedState::Live
    });
}

#[test]
fn trade_ids_that_restart_over_a_reconnect_give_one_gap_and_trades_go_on() {
    let rig = with_high_ids();
    let running = rig.start(&rig.public(VENUE, TRUSTING));
    let mut watcher = Watcher::live(&running, VENUE, Channel::Trades);
    watcher.stream(5);
    rig.sim.reset_sockets(VENUE, Sockets::All);
    rig.sim.restart_binance_ids(SYMBOL).unwrap();
    watcher.until("a gap", |event| matches!(event, Event::Gap(_)));
    watcher.heard.clear();
    watcher.stream(20);
    watcher.assert_whole(&rig.sim);
}

#[test]
fn a_restart_during_a_break_is_a_gap_even_if_no_trade_follows() {
    let rig = with_high_ids();
    let running = rig.start(&rig.public(VENUE, WATCHFUL));
    let mut watcher = Watcher::live(&running, VENUE, Channel::Trades);
    rig.sim.set_price(VENUE, SYMBOL, 1234.into()).unwrap();
    watcher.assert_whole(&rig.sim);
    rig.sim.reset_sockets(VENUE, Sockets::All);
    rig.sim.restart_binance_ids(SYMBOL).unwrap();
    watcher.until("a gap", |event| matches!(event, Event::Gap(_)));
}

#[test]
fn books_tickers_and_quotes_go_on_after_a_restart_with_or_without_a_reconnect() {
    std::thread::scope(|scope| {
        for channel in [Channel::Book, Channel::Ticker, Channel::Quotes] {
            for reconnects in [false, true] {
                scope.spawn(move || {
                    let rig = with_high_ids();
                    let running = rig.start(&rig.public(VENUE, WATCHFUL));
                    let watcher = Watcher::live(&running, VENUE, channel);
                    eventually("a value comes", || {
                        watcher.client.latest("binance", channel, SYMBOL).is_some()
                    });
                    if reconnects {
                        rig.sim.reset_sockets(VENUE, Sockets::All);
                        std::thread::sleep(ms(200));
                    }
                    rig.sim.restart_binance_ids(SYMBOL).unwrap();
                    std::thread::sleep(ms(1500));
                    assert_current(&rig, &watcher, channel);
                });
            }
        }
    });
}

#[test]
fn a_trade_with_an_absurd_id_does_not_stop_the_ones_after_it() {
    for id in [0, u64::MAX / 2] {
        let rig = Rig::new(Sim::builder().quiet());
        let running = rig.start(&rig.public(VENUE, TRUSTING));
        let mut watcher = Watcher::live(&running, VENUE, Channel::Trades);
        watcher.assert_whole(&rig.sim);
        let time = Timestamp::now().as_millisecond() + 1;
        let trade = format!(
            r#"{{"e":"aggTrade","s":"{SYMBOL}","a":{id},"p":"1","q":"1","l":{id},"T":{time},"m":true}}"#
        );
        rig.sim.push_frame(VENUE, Sockets::All, Frame::Text(trade));
        watcher.until("it is told", |event| matches!(event, Event::Trade(trade) if trade.id == id));
        watcher.heard.clear();
        rig.sim.set_trade_rate(VENUE, SYMBOL, 100.0).unwrap();
        watcher.stream(20);
        assert_eq!(watcher.audit(&rig.sim), 1);
    }
}

#[test]
fn a_book_or_a_candle_outlives_an_absurd_message() {
    let huge = u64::MAX / 2;
    let diff =
        |first| format!(r#"{{"e":"depthUpdate","E":1,"s":"{SYMBOL}","U":{first},"u":{huge},"b":[],"a":[]}}"#);
    let figures = r#""i":"1m","o":"1","c":"1","h":"1","l":"1","v":"1","x":false"#;
    let candle = format!(r#"{{"e":"kline","s":"{SYMBOL}","k":{{"t":4102444800000,{figures}}}}}"#);
    let candles = Channel::Candles(moorline::Interval::MINUTE);
    std::thread::scope(|scope| {
        for (channel, frame) in [(Channel::Book, diff(1)), (Channel::Book, diff(huge)), (candles, candle)] {
            scope.spawn(move || {
                let rig = Rig::new(busy(VENUE));
                let running = rig.start(&rig.public(VENUE, TRUSTING));
                let watcher = Watcher::live(&running, VENUE, channel);
                rig.sim.push_frame(VENUE, Sockets::All, Frame::Text(frame));
                std::thread::sleep(ms(1500));
                assert_current(&rig, &watcher, channel);
            });
        }
    });
}
