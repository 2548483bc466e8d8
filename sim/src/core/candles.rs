//! Candles: made from trades since the start, and synthetic before it.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use jiff::civil::{DateTime, date};
use jiff::tz::Offset;

use super::market::{Print, Side};
use super::push_bounded;
use super::units::{ONE, Units};

pub const MINUTE: i64 = 60_000;
pub const DAY: i64 = 1_440 * MINUTE;
/// Korean time is this far ahead of UTC, all year.
pub const SEOUL: i64 = 540 * MINUTE;
/// How many synthetic candles come before the first real one, where the epoch leaves room.
const HISTORY: i64 = 5_000;

pub fn utc(millis: i64) -> DateTime {
    Offset::UTC.to_datetime(Timestamp::from_millisecond(millis).unwrap_or_default())
}

pub fn epoch_millis(utc: DateTime) -> i64 {
    Offset::UTC.to_timestamp(utc).unwrap_or_default().as_millisecond()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interval {
    Second,
    Minutes(i64),
    SeoulDay,
    Week,
    Months(i64),
}

impl Interval {
    pub const DAY: Interval = Interval::Minutes(1_440);

    /// Every interval that any venue offers.
    pub fn all() -> impl Iterator<Item = Interval> {
        let minutes = [1, 3, 5, 10, 15, 30, 60, 120, 240, 360, 480, 720, 1_440, 4_320].map(Interval::Minutes);
        minutes.into_iter().chain([
            Interval::Second,
            Interval::SeoulDay,
            Interval::Week,
            Interval::Months(1),
            Interval::Months(12),
        ])
    }

    /// Periods are numbered from the epoch.
    pub fn period_at(self, time: i64) -> i64 {
        match self {
            Interval::Second => time.div_euclid(1_000),
            Interval::Minutes(count) => time.div_euclid(count * MINUTE),
            Interval::SeoulDay => time.saturating_add(SEOUL).div_euclid(DAY),
            // Weeks begin on Monday, and the epoch was a Thursday.
            Interval::Week => time.saturating_sub(4 * DAY).div_euclid(7 * DAY),
            Interval::Months(count) => {
                let day = utc(time.clamp(0, 2_000_000 * DAY));
                ((i64::from(day.year()) - 1970) * 12 + i64::from(day.month()) - 1) / count
            }
        }
    }

    pub fn start_of(self, period: i64) -> i64 {
        match self {
            Interval::Second => period * 1_000,
            Interval::Minutes(count) => period * count * MINUTE,
            Interval::SeoulDay => period * DAY - SEOUL,
            Interval::Week => (period * 7 + 4) * DAY,
            Interval::Months(count) => {
                let months = period * count;
                epoch_millis(date((1970 + months / 12) as i16, (months % 12 + 1) as i8, 1).into())
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Candle {
    pub period: i64,
    pub start: i64,
    /// Exclusive.
    pub end: i64,
    pub open: Units,
    pub high: Units,
    pub low: Units,
    pub close: Units,
    pub volume: i128,
    pub value: i128,
    pub bought_volume: i128,
    pub bought_value: i128,
    pub trades: u64,
    pub last_serial: u64,
    pub last_time: i64,
}

pub struct Series {
    pub interval: Interval,
    live: VecDeque<Candle>,
    /// The oldest period that has a candle.
    pub first: i64,
    /// Periods before this one are synthetic.
    first_live: i64,
    /// The price, tick and lot that synthetic candles are drawn around.
    basis: (Units, Units, Units),
}

impl Series {
    pub fn new(interval: Interval, now: i64, basis: (Units, Units, Units)) -> Self {
        let first_live = interval.period_at(now);
        Self { interval, live: VecDeque::new(), first: (first_live - HISTORY).max(0), first_live, basis }
    }

    fn flat(&self, period: i64, price: Units) -> Candle {
        let (start, end) = (self.interval.start_of(period), self.interval.start_of(period + 1));
        Candle { period, start, end, open: price, high: price, low: price, close: price, ..Candle::default() }
    }

    pub fn add(&mut self, trade: &Print, kept: usize) {
        if self.live.back().is_none_or(|candle| trade.time >= candle.end) {
            let candle = self.flat(self.interval.period_at(trade.time), trade.price);
            if push_bounded(&mut self.live, kept, candle).is_some() {
                self.first_live = self.live[0].period;
                self.first = self.first_live;
            }
        }
        let Some(candle) = self.live.back_mut() else { return };
        let (volume, value) = (trade.size as i128, trade.price as i128 * trade.size as i128 / ONE as i128);
        candle.high = candle.high.max(trade.price);
        candle.low = candle.low.min(trade.price);
        candle.close = trade.price;
        candle.volume += volume;
        candle.value += value;
        if trade.taker == Side::Buy {
            candle.bought_volume += volume;
            candle.bought_value += value;
        }
        candle.trades += 1;
        candle.last_serial = trade.serial;
        candle.last_time = trade.time;
    }

    fn synthetic(&self, period: i64) -> Candle {
        let (price, tick, lot) = self.basis;
        let noise = |period: i64, salt: u8, range: u64| {
            let mut hasher = DefaultHasher::new();
            (period, salt, price).hash(&mut hasher);
            (hasher.finish() % range) as i64
        };
        let close_of = |period| price + tick * (noise(period, 0, 41) - 20);
        let (open, close) = (close_of(period - 1), close_of(period));
        let volume = i128::from(lot * (1_000 + noise(period, 1, 9_000)) * 2);
        let value = volume * i128::from(close) / i128::from(ONE);
        let flat = self.flat(period, open);
        Candle {
            high: open.max(close) + tick * noise(period, 2, 5),
            low: open.min(close) - tick * noise(period, 3, 5),
            close,
            volume,
            value,
            bought_volume: volume / 2,
            bought_value: value / 2,
            trades: 10 + noise(period, 4, 90) as u64,
            last_time: flat.end - 1,
            ..flat
        }
    }

    /// The candles of `period` and before, newest first. A period without trades has none.
    pub fn back_from(&self, period: i64) -> impl Iterator<Item = Candle> + '_ {
        let live = self.live.range(..self.live.partition_point(|candle| candle.period <= period));
        let history = self.first..=period.min(self.first_live - 1);
        live.rev().copied().chain(history.rev().map(|period| self.synthetic(period)))
    }

    /// A period's candle, flat at the last close if it had no trades.
    pub fn filled(&self, period: i64) -> Candle {
        match self.back_from(period).next() {
            Some(candle) if candle.period == period => candle,
            earlier => self.flat(period, earlier.map_or(self.basis.0, |candle| candle.close)),
        }
    }
}
