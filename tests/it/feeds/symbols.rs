//! Symbols that are halted, delisted or newly listed, and zeros that mean "none".

use moorline::prelude::*;
use moorline::sim::{Frame, RestFault, Sim, Sockets, SymbolStatus, Venue};
use moorline::{Event, FeedState, Interval};
use rust_decimal::dec;

use super::watcher::{WATCHFUL, Watcher, busy};
use crate::support::{Rig, eventually, symbol};

on_both_venues!(
    a_delisted_symbol_is_stale_with_the_reason_until_it_is_back,
    a_symbol_is_known_as_soon_as_the_venue_lists_it,
    watch_goes_on_with_the_symbols_that_exist,
);

/// Whether the event tells of `stale`, for a reason with these words.
fn is_stale_for(event: &Event, words: &str) -> bool {
    let Event::Feed(change) = event else { return false };
    change.state == FeedState::Stale
        && change.error.as_ref().is_some_and(|why| why.to_string().contains(words))
}

fn has_price_of_zero(event: &Event) -> bool {
    match event {
        Event::Trade(trade) => trade.price.is_zero(),
        Event::Quote(quote) => quote.bid.is_zero() || quote.ask.is_zero(),
        Event::Ticker(ticker) => ticker.last.is_zero(),
        Event::Candle(candle) => candle.close.is_zero(),
        _ => false,
    }
}

/// Places a resting buy, and returns why it failed, if it did.
fn order_error(watcher: &mut Watcher) -> Option<String> {
    let price = if watcher.venue == Venue::Binance { dec!(50_000) } else { dec!(80_000_000) };
    let order = NewOrder::limit(Side::Buy, symbol(watcher.venue), dec!(0.001), price);
    let id = watcher.client.place(watcher.venue.name(), order);
    watcher.until("the order's outcome", |event| {
        let Event::Order(order) = event else { return false };
        order.id == id && (order.state == OrderState::Open || order.error.is_some())
    });
    let Some(Event::Order(order)) = watcher.heard.last() else { unreachable!() };
    order.error.as_ref().map(ToString::to_string)
}

#[test]
fn a_halted_symbol_is_not_live_gives_no_zero_refuses_orders_and_comes_back() {
    let channels = [
        Channel::Trades,
        Channel::Quotes,
        Channel::Book,
        Channel::Ticker,
        Channel::Candles(Interval::MINUTE),
    ];
    for halted_at_start in [true, false] {
        let rig = Rig::new(busy(Venue::Binance));
        let set = |status| rig.sim.set_symbol_status(Venue::Binance, "BTCUSDT", status).unwrap();
        set(if halted_at_start { SymbolStatus::Break } else { SymbolStatus::Trading });
        let running = rig.start(&rig.trading(Venue::Binance, WATCHFUL));
        let mut watcher = Watcher::new(&running, Venue::Binance, "watcher");
        channels.into_iter().for_each(|channel| watcher.client.subscribe("binance", channel, ["BTCUSDT"]));
        if !halted_at_start {
            watcher.until_states(FeedState::Live, channels.len());
            set(SymbolStatus::Break);
        }
        channels.iter().for_each(|_| watcher.until("BREAK is told", |event| is_stale_for(event, "BREAK")));
        assert!(!(halted_at_start && watcher.states().contains(&FeedState::Live)));
        let error = order_error(&mut watcher).unwrap();
        assert!(error.contains("BREAK") && error.contains("binance"), "{error}");
        eventually("it is a problem", || {
            running.status().problems.iter().any(|problem| problem.detail.contains("BREAK"))
        });
        assert_eq!(rig.logs.lines("not_trading").len(), 1);

        set(SymbolStatus::Trading);
        let mut trader = Watcher::new(&running, Venue::Binance, "trader");
        assert_eq!(order_error(&mut trader), None);
        watcher.until_states(FeedState::Live, channels.len());
        assert!(!watcher.heard.iter().any(has_price_of_zero));
    }
}

#[test]
fn a_halt_is_found_while_quotes_keep_coming() {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(Venue::Binance, WATCHFUL));
    let _watcher = Watcher::live(&running, Venue::Binance, Channel::Quotes);
    rig.sim.set_symbol_status(Venue::Binance, "BTCUSDT", SymbolStatus::Break).unwrap();
    let mut update = 1000;
    eventually("the halt is found", || {
        update += 1;
        let quote = format!(r#"{{"u":{update},"s":"BTCUSDT","b":"60000","B":"1","a":"60001","A":"1"}}"#);
        rig.sim.push_frame(Venue::Binance, Sockets::All, Frame::Text(quote));
        !rig.logs.lines("not_trading").is_empty()
    });
}

#[test]
fn a_halt_that_the_venue_does_not_confirm_refuses_no_order() {
    let rig = Rig::new(busy(Venue::Binance));
    let set = |status| rig.sim.set_symbol_status(Venue::Binance, "BTCUSDT", status).unwrap();
    set(SymbolStatus::Break);
    let running = rig.start(&rig.trading(Venue::Binance, "credentials.main.max_order_value.USDT = 1000"));
    let mut watcher = Watcher::new(&running, Venue::Binance, "watcher");
    assert!(order_error(&mut watcher).unwrap().contains("BREAK"));
    set(SymbolStatus::Trading);
    rig.sim.script(Venue::Binance, "GET", "/api/v3/exchangeInfo", u32::MAX, RestFault::reply(503, &[], ""));
    assert_eq!(order_error(&mut watcher), None);
}

fn a_delisted_symbol_is_stale_with_the_reason_until_it_is_back(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, WATCHFUL));
    let mut watcher = Watcher::live(&running, venue, Channel::Quotes);
    rig.sim.set_symbol_status(venue, symbol(venue), SymbolStatus::Unlisted).unwrap();
    watcher.until("the reason is told", |event| is_stale_for(event, "delisted"));
    rig.sim.set_symbol_status(venue, symbol(venue), SymbolStatus::Trading).unwrap();
    rig.sim.set_trade_rates(venue, 0.0).unwrap();
    watcher.until_state(FeedState::Live);
}

fn a_symbol_is_known_as_soon_as_the_venue_lists_it(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let set = |status| rig.sim.set_symbol_status(venue, symbol(venue), status).unwrap();
    set(SymbolStatus::Unlisted);
    let running = rig.start(&rig.trading(venue, ""));
    let mut watcher = Watcher::new(&running, venue, "watcher");
    assert!(order_error(&mut watcher).unwrap().contains("no symbol"));
    set(SymbolStatus::Trading);
    assert_eq!(order_error(&mut watcher), None);
}

fn watch_goes_on_with_the_symbols_that_exist(venue: Venue) {
    let rig = Rig::new(busy(venue));
    rig.write(&rig.public(venue, ""));
    let watch = rig.command(&format!("watch {} trades NOSUCH {} --json", venue.name(), symbol(venue)));
    eventually("trades are printed", || watch.stdout().matches("\"trade\"").count() > 50);
    assert!(watch.stdout().contains("no symbol"));
}

#[test]
fn an_empty_side_or_a_price_of_zero_on_the_stream_is_never_given_as_a_price() {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(Venue::Binance, ""));
    let push = |frame: String| rig.sim.push_frame(Venue::Binance, Sockets::All, Frame::Text(frame));
    let mut quotes = Watcher::live(&running, Venue::Binance, Channel::Quotes);
    push(r#"{"u":900,"s":"BTCUSDT","b":"60000","B":"1","a":"0.00000000","A":"0.00000000"}"#.into());
    quotes.until("the bid is told", |event| is_stale_for(event, "buy at 60000"));
    push(r#"{"u":901,"s":"BTCUSDT","b":"0","B":"0","a":"59000","A":"1"}"#.into());
    quotes.until("the ask is told", |event| is_stale_for(event, "sell at 59000"));
    push(r#"{"u":902,"s":"BTCUSDT","b":"0","B":"0","a":"0","A":"0"}"#.into());
    quotes.until("the reason is told", |event| is_stale_for(event, "no price"));
    assert!(quotes.client.latest("binance", Channel::Quotes, "BTCUSDT").is_none());
    rig.sim.emit_trades(Venue::Binance, "BTCUSDT", 1).unwrap();
    quotes.until_state(FeedState::Live);

    let mut trades = Watcher::live(&running, Venue::Binance, Channel::Trades);
    trades.assert_whole(&rig.sim);
    let last = trades.trades().pop().unwrap();
    let (id, time) = (last.id + 1, last.time.as_millisecond());
    push(format!(r#"{{"e":"aggTrade","s":"BTCUSDT","a":{id},"p":"0","q":"0","T":{time},"m":true}}"#));
    trades.until("a gap", |event| matches!(event, Event::Gap(_)));
    assert!(!quotes.heard.iter().chain(&trades.heard).any(has_price_of_zero));
}
