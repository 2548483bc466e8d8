//! A stock's figures in whole won and shares.

use rust_decimal::Decimal;

use super::{seoul, sessions};
use crate::core::candles::{Candle, Interval, MINUTE};
use crate::core::exchange::Exchange;
use crate::core::market::{Market, Side, Symbol};
use crate::core::rules::{MarketHours, is_weekday};
use crate::core::units::ONE;

/// A symbol's name and first price.
pub fn company(symbol: &str) -> (&'static str, i64) {
    match symbol {
        "005930" => ("삼성전자", 70_000),
        "000660" => ("SK하이닉스", 150_000),
        "035420" => ("NAVER", 250_000),
        "005380" => ("현대차", 300_000),
        "035720" => ("카카오", 40_000),
        "086520" => ("에코프로", 100_000),
        _ => ("모의종목", 10_000),
    }
}

pub fn is_kosdaq(symbol: &str) -> bool {
    symbol == "086520"
}

pub fn is_on_nxt(symbol: &str) -> bool {
    symbol != "035720"
}

pub fn is_fund(symbol: &str) -> bool {
    symbol == "069500"
}

pub fn is_etn(symbol: &str) -> bool {
    symbol.starts_with('5')
}

/// The step of an order's price. Funds and ETNs have finer ones than stocks.
pub fn order_tick(symbol: &str, price: i64) -> i64 {
    if is_fund(symbol) || is_etn(symbol) { tick(price).min(5) } else { tick(price) }
}

/// 2 is up, 3 flat and 5 down.
pub fn direction(change: i64) -> u8 {
    [5, 3, 2][(change.signum() + 1) as usize]
}

pub fn tick(price: i64) -> i64 {
    let bands = [(2_000, 1), (5_000, 5), (20_000, 10), (50_000, 50), (200_000, 100), (500_000, 500)];
    bands.into_iter().find(|band| price < band.0).map_or(1_000, |band| band.1)
}

#[derive(Clone, Copy)]
pub struct Bar {
    /// The time that it is named by.
    pub time: i64,
    pub open: i64,
    pub high: i64,
    pub low: i64,
    pub close: i64,
    pub volume: i64,
    pub value: i64,
}

impl Bar {
    fn new(candle: Candle, time: i64) -> Self {
        let whole = |units: i128| (units / i128::from(ONE)) as i64;
        let [open, high, low, close] =
            [candle.open, candle.high, candle.low, candle.close].map(|units| units / ONE);
        Self { time, open, high, low, close, volume: whole(candle.volume), value: whole(candle.value) }
    }

    pub fn date(&self) -> String {
        seoul(self.time, "%Y%m%d")
    }

    pub fn clock(&self) -> String {
        seoul(self.time, "%H%M%S")
    }
}

/// The candles of `time` and before, newest first. Synthetic ones keep to the market's hours.
fn candles(
    symbol: &Symbol,
    interval: Interval,
    time: i64,
    hours: MarketHours,
) -> impl Iterator<Item = Candle> {
    symbol.series(interval).back_from(interval.period_at(time)).filter(move |candle| {
        let in_hours = if interval == Interval::SeoulDay {
            is_weekday(candle.start)
        } else {
            hours.open_at(candle.start)
        };
        // The trade that every symbol starts with is no sign that the market was open.
        hours != MarketHours::FollowClock || candle.last_serial > 1 || in_hours
    })
}

pub fn minutes(count: i64) -> Option<Interval> {
    [1, 3, 5, 10, 15, 30, 60].contains(&count).then_some(Interval::Minutes(count))
}

/// The bars named `until` or earlier, newest first. An unknown symbol has none.
pub fn bars(exchange: &Exchange, symbol: &str, interval: Interval, until: i64) -> impl Iterator<Item = Bar> {
    let shift = match interval {
        Interval::Minutes(count) if exchange.rules.candles_named_by_end => count * MINUTE,
        _ => 0,
    };
    let rules = &exchange.rules;
    let symbol = exchange.market.find(symbol);
    let time = until.min(exchange.market.time);
    let candles = symbol
        .into_iter()
        .flat_map(move |index| candles(&exchange.market.symbols[index], interval, time, exchange.hours));
    let by_minute = interval == Interval::Minutes(1);
    let bar = move |candle: Candle| {
        if by_minute && sessions::is_closing_auction(rules, candle.start) {
            let price = candle.close;
            Bar::new(Candle { open: price, high: price, low: price, ..candle }, candle.start)
        } else {
            Bar::new(candle, candle.start + shift)
        }
    };
    let traded = candles.filter(move |candle| !(by_minute && sessions::is_break(rules, candle.start)));
    traded.map(bar).filter(move |bar| bar.time <= until)
}

/// A symbol as of its last trade.
pub struct Quote<'a> {
    symbol: &'a Symbol,
    pub code: &'a str,
    pub name: &'static str,
    pub time: i64,
    pub price: i64,
    pub size: i64,
    pub bought: bool,
    /// The previous day's close.
    pub base: i64,
    pub day: Bar,
}

impl<'a> Quote<'a> {
    pub fn new(market: &'a Market, index: usize, hours: MarketHours) -> Self {
        let (symbol, days) = (&market.symbols[index], Interval::SeoulDay);
        let last = symbol.last();
        let today = symbol.series(days).filled(days.period_at(last.time));
        let base = candles(symbol, days, today.start - 1, hours).next().map_or(today.open, |day| day.close);
        Self {
            symbol,
            code: &symbol.name,
            name: company(&symbol.name).0,
            time: last.time,
            price: last.price / ONE,
            size: last.size / ONE,
            bought: last.taker == Side::Buy,
            base: base / ONE,
            day: Bar::new(today, today.start),
        }
    }

    pub fn is_halted(&self) -> bool {
        self.symbol.status == crate::SymbolStatus::Break
    }

    pub fn find(exchange: &'a Exchange, code: &str) -> Option<Self> {
        Some(Self::new(&exchange.market, exchange.market.find(code)?, exchange.hours))
    }

    pub fn clock(&self) -> String {
        seoul(self.time, "%H%M%S")
    }

    pub fn change(&self) -> i64 {
        self.price - self.base
    }

    pub fn direction(&self) -> u8 {
        direction(self.change())
    }

    pub fn percent(&self) -> Decimal {
        Decimal::new(self.change() * 10_000 / self.base.max(1), 2)
    }

    /// The lowest and highest price of the day's orders.
    pub fn band(&self) -> (i64, i64) {
        let reach = self.base * 3 / 10 / tick(self.base) * tick(self.base);
        let upper = self.base + reach;
        (self.base - reach, upper - upper % tick(upper))
    }

    pub fn ask(&self) -> (i64, i64) {
        self.levels(Side::Sell)[0]
    }

    pub fn bid(&self) -> (i64, i64) {
        self.levels(Side::Buy)[0]
    }

    /// Prices and sizes, best first. Empty levels are zero.
    pub fn levels(&self, side: Side) -> [(i64, i64); 10] {
        let mut levels = self.symbol.book.levels(side).map(|(price, size)| (price / ONE, size / ONE));
        std::array::from_fn(|_| levels.next().unwrap_or_default())
    }

    /// Each level's number from 1, ask and bid.
    pub fn ladder(&self) -> impl Iterator<Item = (usize, (i64, i64), (i64, i64))> {
        let (asks, bids) = (self.levels(Side::Sell), self.levels(Side::Buy));
        (0..10).map(move |index| (index + 1, asks[index], bids[index]))
    }

    pub fn depth(&self, side: Side) -> i64 {
        self.levels(side).iter().map(|level| level.1).sum()
    }
}
