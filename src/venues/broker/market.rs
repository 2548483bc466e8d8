//! Market data: the same events from the socket and from polls, and candles from the chart calls.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use jiff::Timestamp;
use jiff::civil::Date;
use moorline_actors::venue::{Catalog, MarketData, Rest};
use moorline_actors::{
    CallError, Candle, Channel, Event, Instrument, Interval, Level, NotSent, Request, Response, Side, Source,
    Ticker, Trade,
};
use parking_lot::Mutex;
use rust_decimal::Decimal;
use serde_json::Value;

use super::{Broker, Dialect, Enough, Fields, Print, Seoul, pages, warn_unreadable};
use crate::venues::stamp::Stamp;

/// The steps of a stock's price in won, each with the price from which it applies.
const STOCK_TICKS: [(i64, i64); 7] =
    [(500_000, 1000), (200_000, 500), (50_000, 100), (20_000, 50), (5000, 10), (2000, 5), (0, 1)];
/// Funds and ETNs trade in finer steps.
const FUND_TICKS: [(i64, i64); 2] = [(2000, 5), (0, 1)];
pub(super) const WHOLE_WON: [(i64, i64); 1] = [(0, 1)];

/// A symbol in a broker's list.
pub(in crate::venues) struct Listed {
    pub symbol: &'static str,
    /// Whether it is a fund or an ETN.
    pub has_fund_ticks: bool,
}

pub(super) fn instrument(symbol: &'static str, ticks: &[(i64, i64)]) -> Instrument {
    Instrument {
        symbol,
        base: symbol.into(),
        quote: "KRW".into(),
        ticks: ticks.iter().map(|(from, tick)| ((*from).into(), (*tick).into())).collect(),
        step: Decimal::ONE,
        min_size: Decimal::ONE,
        max_size: None,
        min_value: Decimal::ZERO,
        halted: None,
    }
}

/// The last price and the day's figures.
#[derive(Debug, Clone, Copy)]
pub(in crate::venues) struct Day {
    pub last: Decimal,
    pub open: Decimal,
    pub high: Decimal,
    pub low: Decimal,
    pub volume: Decimal,
}

impl Day {
    /// `figures` are the last, open, high and low price and the volume. An unknown symbol has no price.
    /// A day without trades has zeros for the other three, and is given as flat at the last price.
    pub fn new([last, open, high, low, volume]: [Option<Decimal>; 5]) -> Option<Day> {
        Some(Day::around(last.filter(|last| !last.is_zero())?, [open, high, low], volume?))
    }

    pub(super) fn around(last: Decimal, others: [Option<Decimal>; 3], volume: Decimal) -> Day {
        let [open, high, low] = others.map(|price| price.filter(|price| !price.is_zero()).unwrap_or(last));
        Day { last, open, high, low, volume }
    }

    pub fn read(row: &Value, names: [&str; 5]) -> Option<Day> {
        Day::new(names.map(|name| row.figure(name)))
    }
}

/// Ten levels a side, best first.
#[derive(Debug, Clone)]
pub(in crate::venues) struct Ladder {
    /// Bids and asks, and how many of each there are.
    levels: [[Level; 10]; 2],
    counts: [usize; 2],
    time: Option<Timestamp>,
}

impl Ladder {
    /// `level` gives the price and size of a side's levels 1 to 10.
    pub fn new(
        level: impl Fn(Side, usize) -> [Option<Decimal>; 2],
        time: Option<Timestamp>,
    ) -> Option<Ladder> {
        let (mut levels, mut counts) =
            ([[Level { price: Decimal::ZERO, size: Decimal::ZERO }; 10]; 2], [0; 2]);
        for (index, side) in [Side::Buy, Side::Sell].into_iter().enumerate() {
            for depth in 1..=10 {
                let [price, size] = level(side, depth);
                let price = if depth == 1 { price? } else { price.unwrap_or_default() };
                levels[index][counts[index]] = Level { price, size: size.unwrap_or_default() };
                counts[index] += usize::from(!price.is_zero());
            }
        }
        Some(Ladder { levels, counts, time })
    }

    fn sides(&self) -> [&[Level]; 2] {
        [0, 1].map(|side| &self.levels[side][..self.counts[side]])
    }
}

/// One row of a chart.
#[derive(Debug, Clone, Copy)]
pub(in crate::venues) struct Bar {
    start: Timestamp,
    figures: Day,
}

impl Bar {
    /// Without a `clock` it is a day, which begins at 09:00 in Seoul: midnight UTC, as on every venue.
    pub fn read(row: &Value, date: &str, clock: Option<&str>, names: [&str; 5]) -> Option<Bar> {
        let start = Seoul::parse(&format!("{date}{}", clock.unwrap_or("090000")))?.0;
        Some(Bar { start, figures: Day::read(row, names)? })
    }

    pub fn has_one_price(&self) -> bool {
        self.figures.high == self.figures.low
    }

    pub fn start(&self) -> Seoul {
        Seoul(self.start)
    }

    pub fn earlier_by(self, seconds: i64) -> Bar {
        Bar { start: Seoul(self.start).plus(-seconds).0, ..self }
    }
}

/// Each symbol's volume, carried on over the days. Trades have no ids, so this is their sequence.
#[derive(Clone, Default)]
pub(super) struct Tallies(Arc<Mutex<HashMap<&'static str, Tally>>>);

struct Tally {
    earlier_days: u64,
    volume: u64,
    grew_on: Date,
}

impl Tallies {
    fn sequence(&self, symbol: &'static str, volume: Decimal, now: Timestamp) -> u64 {
        let (volume, today) = (u64::try_from(volume).unwrap_or(0), Seoul(now).day());
        let mut tallies = self.0.lock();
        let tally = tallies.entry(symbol).or_insert(Tally { earlier_days: 0, volume, grew_on: today });
        // A poll can trail the socket by a little. A greater fall, or one overnight, is a new day.
        if volume < tally.volume && (tally.grew_on != today || volume < tally.volume / 2) {
            (tally.earlier_days, tally.volume) = (tally.earlier_days.saturating_add(tally.volume), 0);
        }
        if volume > tally.volume {
            (tally.volume, tally.grew_on) = (volume, today);
        }
        tally.earlier_days.saturating_add(volume)
    }
}

/// Each symbol's volume as of its last trade on one socket.
#[derive(Default)]
pub(super) struct Volumes(HashMap<&'static str, Decimal>);

impl Volumes {
    /// Whether the volume has grown by more than this trade, so that others were not sent.
    pub fn shows_a_hole(&mut self, symbol: &'static str, print: &Print<'_>) -> bool {
        let before = self.0.insert(symbol, print.volume);
        before.is_some_and(|before| print.volume > before.saturating_add(print.size))
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&'static str) -> bool) {
        self.0.retain(|symbol, _| is_wanted(symbol));
    }
}

/// The brokers' times are whole seconds, so our own put their books in order. It rises even if the clock steps back.
pub(super) fn next_sequence(now: Timestamp) -> u64 {
    thread_local!(static LAST: Cell<u64> = const { Cell::new(0) });
    LAST.set((LAST.get() + 1).max(now.as_microsecond().unsigned_abs()));
    LAST.get()
}

impl Stamp {
    #[inline]
    pub(super) fn trade(self, print: &Print<'_>, tallies: &Tallies) -> Event {
        let (Stamp { venue, symbol, received, source }, &Print { price, size, volume, side, time, .. }) =
            (self, print);
        let sequence = tallies.sequence(symbol, volume, received);
        Event::Trade(Trade {
            venue,
            symbol,
            id: sequence,
            price,
            size,
            side,
            sequence,
            time,
            received,
            source,
        })
    }

    pub(super) fn ticker(self, day: Day, time: Timestamp, tallies: &Tallies) -> Event {
        let (Stamp { venue, symbol, received, source }, Day { last, open, high, low, volume }) = (self, day);
        let sequence = tallies.sequence(symbol, volume, received);
        Event::Ticker(Arc::new(Ticker {
            venue,
            symbol,
            last,
            open,
            high,
            low,
            volume,
            sequence,
            time,
            received,
            source,
        }))
    }

    /// A quote or a book.
    pub(super) fn depth(self, channel: Channel, ladder: &Ladder, sequence: u64) -> Event {
        let sides = ladder.sides();
        match channel {
            Channel::Book => Event::Book(self.book(sides, sequence, ladder.time)),
            _ => Event::Quote(self.quote(sides, sequence, ladder.time)),
        }
    }
}

#[async_trait(?Send)]
impl<D: Dialect> MarketData for Broker<D> {
    fn catalog_request(&self) -> Option<Request> {
        D::symbols_request()
    }

    fn read_catalog(&self, response: &Response) -> Result<Catalog, CallError> {
        let symbols = self.0.dialect.read_symbols(&response.json()?);
        let with_ticks = |Listed { symbol, has_fund_ticks }| {
            if has_fund_ticks { instrument(symbol, &FUND_TICKS) } else { instrument(symbol, &STOCK_TICKS) }
        };
        let instruments = symbols.into_iter().map(with_ticks).collect();
        Ok(Catalog { instruments, limits: Vec::new() })
    }

    fn instrument(&self, symbol: &'static str) -> Result<Instrument, &'static str> {
        let code = symbol.strip_prefix(D::ETN_PREFIX).filter(|code| code.len() == 6).unwrap_or(symbol);
        let plausible = code.len() == 6
            && code.starts_with(|first: char| first.is_ascii_digit())
            && code.bytes().all(|byte| byte.is_ascii_alphanumeric());
        plausible.then(|| instrument(symbol, &STOCK_TICKS)).ok_or("005930")
    }

    fn halt_request(&self, symbol: &str) -> Option<Request> {
        Some(D::halt_request(symbol))
    }

    fn read_halt(&self, response: &Response) -> Option<String> {
        D::is_halted(&response.json().ok()?).then(|| "halted".into())
    }

    fn streams(&self, channel: Channel) -> bool {
        match channel {
            Channel::Candles(interval) => [Interval::MINUTE, Interval::DAY].contains(&interval),
            _ => true,
        }
    }

    fn poll_batch(&self, channel: Channel) -> usize {
        if channel == Channel::Ticker { self.0.dialect.days_batch() } else { 1 }
    }

    async fn poll(
        &self,
        rest: &Rest,
        channel: Channel,
        symbols: &[&'static str],
    ) -> Result<Vec<Event>, CallError> {
        let mut events = Vec::new();
        for batch in symbols.chunks(self.poll_batch(channel)) {
            let request = match channel {
                Channel::Ticker => self.0.dialect.days_request(batch),
                _ => D::book_request(batch[0]),
            };
            // A reply may be as old as its question, so what the socket brings meanwhile must outrank it.
            let sequence = next_sequence(Timestamp::now());
            let body: Value = rest.send(request).await?.json()?;
            let received = Timestamp::now();
            let stamp = |symbol| Stamp { venue: rest.venue(), symbol, received, source: Source::Rest };
            if channel != Channel::Ticker {
                events.extend(
                    D::read_book(&body).map(|ladder| stamp(batch[0]).depth(channel, &ladder, sequence)),
                );
                continue;
            }
            for (name, day) in D::read_days(&body) {
                let symbol = batch.iter().find(|symbol| **symbol == name || batch.len() == 1);
                events.extend(symbol.map(|symbol| stamp(symbol).ticker(day, received, &self.0.tallies)));
            }
        }
        Ok(events)
    }

    async fn candles(
        &self,
        rest: &Rest,
        symbol: &'static str,
        interval: Interval,
        end: Timestamp,
        count: usize,
    ) -> Result<Vec<Candle>, CallError> {
        if !self.streams(Channel::Candles(interval)) {
            return Err(NotSent::Invalid(format!("{} has candles of 1m and 1d only", rest.venue())).into());
        }
        let last = Seoul(interval.floor(Seoul(end).plus(-1).0));
        let Some(request) = self.0.dialect.chart_request(symbol, interval, last, Seoul(rest.venue_time()))
        else {
            return Ok(Vec::new());
        };
        let mut bars = BTreeMap::new();
        let page = |body: &Value| {
            let page = D::read_chart(body, interval);
            if page.iter().any(Option::is_none) {
                warn_unreadable(rest.venue(), "candles", symbol);
                page.iter().find(|bar| bar.is_some())?;
            }
            let page = page.into_iter().flatten().filter(|bar| bar.start < end);
            bars.extend(page.map(|bar| (bar.start, bar.figures)));
            Some(Enough(bars.len() >= count))
        };
        pages::<D>(rest, request, page).await?;
        let (venue, received, now, surplus) =
            (rest.venue(), Timestamp::now(), rest.venue_time(), bars.len().saturating_sub(count));
        let candle = |(start, Day { last: close, open, high, low, volume })| {
            let (closed, source) = (interval.end(start) <= now, Source::Rest);
            Candle {
                venue,
                symbol,
                interval,
                start,
                open,
                high,
                low,
                close,
                volume,
                closed,
                received,
                source,
            }
        };
        Ok(bars.into_iter().skip(surplus).map(candle).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sequence_grows_over_a_new_day_and_a_late_poll_is_older() {
        let tallies = Tallies::default();
        let sequence = |volume: u64, at: &str| tallies.sequence("005930", volume.into(), at.parse().unwrap());
        assert_eq!(sequence(1000, "2027-01-08T06:00:00Z"), 1000);
        assert_eq!(sequence(990, "2027-01-08T06:00:01Z"), 990);
        assert_eq!(sequence(1000, "2027-01-10T23:40:00Z"), 1000, "Friday's figure, polled on Monday");
        assert_eq!(sequence(900, "2027-01-11T00:00:00Z"), 1900);
        assert_eq!(sequence(905, "2027-01-11T00:00:01Z"), 1905);
    }
}
