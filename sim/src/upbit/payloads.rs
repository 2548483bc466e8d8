//! The members that REST and the socket share. Keys are written `long/short`.

use std::cmp::Ordering;
use std::fmt::Display;

use rust_decimal::Decimal;

use crate::core::candles::{Candle, MINUTE, utc};
use crate::core::json::{Object, array};
use crate::core::market::{Print, Side, Symbol};
use crate::core::units::{Units, decimal};

pub const KST: i64 = 9 * 60 * MINUTE;

/// A JSON number as Upbit writes it: with an exponent below 0.001 and from 10,000,000.
pub fn exact(value: Decimal) -> String {
    let value = value.normalize();
    let digits = value.mantissa().unsigned_abs().to_string();
    let exponent = digits.len() as i64 - 1 - i64::from(value.scale());
    if value.is_zero() || (-3..7).contains(&exponent) {
        return value.to_string();
    }
    let (sign, rest) = (if value.is_sign_negative() { "-" } else { "" }, digits[1..].trim_end_matches('0'));
    format!("{sign}{}.{}E{exponent}", &digits[..1], if rest.is_empty() { "0" } else { rest })
}

pub fn figure(units: impl Into<i128>) -> String {
    exact(decimal(units))
}

pub fn clock(millis: i64, format: &'static str) -> impl Display {
    utc(millis).strftime(format)
}

pub fn ask_bid(side: Side) -> &'static str {
    if side == Side::Buy { "BID" } else { "ASK" }
}

pub fn direction(change: Units) -> &'static str {
    match change.cmp(&0) {
        Ordering::Greater => "RISE",
        Ordering::Equal => "EVEN",
        Ordering::Less => "FALL",
    }
}

pub fn rate(change: Units, from: Units) -> String {
    exact((decimal(change) / decimal(from)).round_dp(10))
}

pub fn trade(object: Object, trade: &Print, previous_close: Units) -> Object {
    object
        .raw("trade_price/tp", figure(trade.price))
        .raw("trade_volume/tv", figure(trade.size))
        .text("ask_bid/ab", ask_bid(trade.taker))
        .raw("prev_closing_price/pcp", figure(previous_close))
        .raw("change_price/cp", figure((trade.price - previous_close).abs()))
        .raw("sequential_id/sid", trade.id)
        .raw("timestamp/tms", trade.time)
}

pub fn ticker(object: Object, symbol: &Symbol) -> Object {
    let (day, last) = (symbol.day(), symbol.last());
    let (change, today) = (last.price - day.open, clock(last.time, "%Y-%m-%d"));
    object
        .raw("opening_price/op", figure(day.open))
        .raw("high_price/hp", figure(day.high))
        .raw("low_price/lp", figure(day.low))
        .raw("trade_price/tp", figure(last.price))
        .raw("prev_closing_price/pcp", figure(day.open))
        .text("change/c", direction(change))
        .raw("change_price/cp", figure(change.abs()))
        .raw("signed_change_price/scp", figure(change))
        .raw("change_rate/cr", rate(change.abs(), day.open))
        .raw("signed_change_rate/scr", rate(change, day.open))
        .raw("trade_volume/tv", figure(last.size))
        .raw("acc_trade_volume/atv", figure(day.volume))
        .raw("acc_trade_volume_24h/atv24h", figure(day.volume))
        .raw("acc_trade_price/atp", figure(day.value))
        .raw("acc_trade_price_24h/atp24h", figure(day.value))
        .text("trade_date/tdt", clock(last.time, "%Y%m%d"))
        .text("trade_time/ttm", clock(last.time, "%H%M%S"))
        .raw("trade_timestamp/ttms", last.time)
        .raw("highest_52_week_price/h52wp", figure(day.high))
        .text("highest_52_week_date/h52wdt", &today)
        .raw("lowest_52_week_price/l52wp", figure(day.low))
        .text("lowest_52_week_date/l52wdt", &today)
        .raw("timestamp/tms", last.time)
}

pub fn order_book(object: Object, symbol: &Symbol, depth: usize, short_keys: bool) -> Object {
    let side = |side| symbol.book.levels(side).take(depth);
    let total = |of| figure(side(of).map(|level| level.1).sum::<Units>());
    let rows = side(Side::Sell).zip(side(Side::Buy)).map(|(ask, bid)| {
        Object::with_short_keys(short_keys)
            .raw("ask_price/ap", figure(ask.0))
            .raw("bid_price/bp", figure(bid.0))
            .raw("ask_size/as", figure(ask.1))
            .raw("bid_size/bs", figure(bid.1))
            .end()
    });
    object
        .raw("timestamp/tms", symbol.last().time)
        .raw("total_ask_size/tas", total(Side::Sell))
        .raw("total_bid_size/tbs", total(Side::Buy))
        .raw("orderbook_units/obu", array(rows))
        .raw("level/lv", 0)
}

pub fn candle(object: Object, candle: &Candle) -> Object {
    object
        .text("candle_date_time_utc/cdttmu", clock(candle.start, "%Y-%m-%dT%H:%M:%S"))
        .text("candle_date_time_kst/cdttmk", clock(candle.start + KST, "%Y-%m-%dT%H:%M:%S"))
        .raw("opening_price/op", figure(candle.open))
        .raw("high_price/hp", figure(candle.high))
        .raw("low_price/lp", figure(candle.low))
        .raw("trade_price/tp", figure(candle.close))
        .raw("candle_acc_trade_volume/catv", figure(candle.volume))
        .raw("candle_acc_trade_price/catp", figure(candle.value))
        .raw("timestamp/tms", candle.last_time)
}
