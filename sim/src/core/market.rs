//! The symbols, and the random walk that trades them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use rand::Rng;

use super::book::Book;
use super::candles::{Candle, Interval, Series};
use super::protocol::Protocol;
use super::push_bounded;
use super::units::Units;
use crate::SimError;

/// The walk stays this many ticks from the set price, so that a test knows which orders will rest.
const WANDER: i64 = 20;
const DEFAULT_RATE: f64 = 5.0;

/// A side of the market.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// Buying, or the bids.
    Buy,
    /// Selling, or the asks.
    Sell,
}

impl Side {
    pub(crate) fn other(self) -> Side {
        if self == Side::Buy { Side::Sell } else { Side::Buy }
    }
}

/// Whether a symbol trades.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolStatus {
    /// It does.
    Trading,
    /// Binance's `BREAK`: its streams are silent, its tickers are zeros and its orders are refused. At a broker, a
    /// halted stock: it makes no trades, and the call for its details says so.
    Break,
    /// The venue does not know it, as before a listing or after a delisting.
    Unlisted,
}

#[derive(Clone)]
pub struct Listing {
    pub base: String,
    pub quote: String,
    pub price: Units,
    pub tick: Units,
    /// Order sizes are multiples of this.
    pub step: Units,
    /// Trades are up to 1,000 of these, and book levels 1,000 to 5,000.
    pub lot: Units,
    pub min_value: Units,
}

/// A public trade.
#[derive(Clone, Copy)]
pub struct Print {
    /// Consecutive within the symbol, from 1.
    pub serial: u64,
    pub id: u64,
    pub price: Units,
    pub size: Units,
    pub time: i64,
    pub taker: Side,
}

pub struct Symbol {
    pub name: String,
    pub listing: Listing,
    pub status: SymbolStatus,
    /// On Upbit, a tick in place of the table's.
    pub own_tick: Option<Units>,
    pub book: Book,
    /// Never empty.
    pub tape: VecDeque<Print>,
    series: Vec<Series>,
    anchor: Units,
    tick: Units,
    gap: Option<Duration>,
}

impl Symbol {
    pub fn last(&self) -> Print {
        self.tape[self.tape.len() - 1]
    }

    pub fn series(&self, interval: Interval) -> &Series {
        self.series
            .iter()
            .find(|series| series.interval == interval)
            .expect("`Interval::all` lists every one")
    }

    /// The UTC day of the last trade.
    pub fn day(&self) -> Candle {
        self.series(Interval::DAY).filled(Interval::DAY.period_at(self.last().time))
    }
}

pub struct Market {
    protocol: &'static dyn Protocol,
    pub symbols: Vec<Symbol>,
    index: HashMap<String, usize>,
    schedule: BinaryHeap<Reverse<(Instant, usize)>>,
    /// The venue's clock, except that it stands still where that steps back.
    pub time: i64,
    pub trades_kept: usize,
    candles_kept: usize,
}

impl Market {
    pub fn new(protocol: &'static dyn Protocol, names: Vec<String>) -> Result<Self, SimError> {
        let mut market = Self {
            protocol,
            symbols: Vec::new(),
            index: HashMap::new(),
            schedule: BinaryHeap::new(),
            time: 0,
            trades_kept: (2_000_000 / names.len()).clamp(500, 100_000),
            candles_kept: (200_000 / names.len()).clamp(200, 10_000),
        };
        for name in names {
            let listing = protocol.listing(&name).ok_or_else(|| {
                let spec = protocol.spec();
                SimError::Invalid(format!(
                    "{name:?} is no {} symbol; write it like {}",
                    spec.name, spec.symbols[0]
                ))
            })?;
            if market.index.contains_key(&name) {
                continue;
            }
            market.index.insert(name.clone(), market.symbols.len());
            market.symbols.push(Symbol {
                name,
                status: SymbolStatus::Trading,
                own_tick: None,
                book: Book::default(),
                tape: VecDeque::new(),
                series: Vec::new(),
                anchor: listing.price,
                tick: listing.tick,
                gap: Some(Duration::from_secs_f64(1.0 / DEFAULT_RATE)),
                listing,
            });
        }
        Ok(market)
    }

    /// Begins every symbol's history afresh at `now`, with one trade.
    pub fn open(&mut self, now: i64, rng: &mut impl Rng) {
        self.time = now;
        for index in 0..self.symbols.len() {
            self.begin_history(index, rng);
        }
        self.reschedule();
    }

    pub fn begin_history(&mut self, index: usize, rng: &mut impl Rng) {
        let symbol = &mut self.symbols[index];
        let Listing { price, tick, lot, .. } = symbol.listing;
        symbol.series =
            Interval::all().map(|interval| Series::new(interval, self.time, (price, tick, lot))).collect();
        symbol.tape.clear();
        self.set_price(index, price, rng);
    }

    pub fn listed(&self) -> impl Iterator<Item = &Symbol> {
        self.symbols.iter().filter(|symbol| symbol.status != SymbolStatus::Unlisted)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.index.get(name).copied().filter(|index| self.symbols[*index].status != SymbolStatus::Unlisted)
    }

    pub fn named(&self, name: &str) -> Result<usize, SimError> {
        self.index
            .get(name)
            .copied()
            .ok_or_else(|| SimError::unknown("symbol", name, "list it with `SimBuilder::symbols`"))
    }

    pub fn set_rate(&mut self, symbols: std::ops::Range<usize>, per_second: f64) -> Result<(), SimError> {
        if !(per_second == 0.0 || (1e-6..=1e6).contains(&per_second)) {
            return Err(SimError::Invalid(format!(
                "a trade rate is 0 to 1,000,000 a second, not {per_second}"
            )));
        }
        let gap = (per_second > 0.0).then(|| Duration::from_secs_f64(1.0 / per_second));
        self.schedule.retain(|entry| !symbols.contains(&entry.0.1));
        for index in symbols {
            self.symbols[index].gap = gap;
            self.plan(index, Instant::now());
        }
        Ok(())
    }

    fn reschedule(&mut self) {
        self.schedule.clear();
        let now = Instant::now();
        (0..self.symbols.len()).for_each(|index| self.plan(index, now));
    }

    /// Plans a symbol's first trade, out of step with the others.
    fn plan(&mut self, index: usize, now: Instant) {
        let phase = (index + 1) as f64 / self.symbols.len() as f64;
        self.schedule.extend(self.symbols[index].gap.map(|gap| Reverse((now + gap.mul_f64(phase), index))));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.schedule.peek().map(|entry| entry.0.0)
    }

    /// A symbol whose next trade is due. Trades more than a second overdue are never made.
    pub fn pop_due(&mut self, now: Instant) -> Option<usize> {
        self.next_due().filter(|&due| due <= now)?;
        let Reverse((due, index)) = self.schedule.pop()?;
        let from = if now - due > Duration::from_secs(1) { now } else { due };
        self.schedule.extend(self.symbols[index].gap.map(|gap| Reverse((from + gap, index))));
        Some(index)
    }

    /// Makes `price`, rounded down to a tick, the best bid, and trades there.
    pub fn set_price(&mut self, index: usize, price: Units, rng: &mut impl Rng) {
        let symbol = &mut self.symbols[index];
        // The tick of a somewhat higher price, which is valid wherever the walk goes.
        symbol.tick = self.protocol.tick_size(&symbol.listing, price + price / 10);
        symbol.anchor = (price - price % symbol.tick).max(symbol.tick);
        let lot = symbol.listing.lot;
        symbol.book.rebuild(symbol.anchor, symbol.tick, || lot * rng.random_range(1_000..5_000));
        let price = symbol.anchor;
        self.print(index, price, lot, Side::Sell);
    }

    pub fn trade(&mut self, index: usize, rng: &mut impl Rng) {
        let symbol = &mut self.symbols[index];
        let taker = if rng.random() { Side::Buy } else { Side::Sell };
        let (price, lot) = (symbol.book.best(taker.other()).0, symbol.listing.lot);
        let level = lot * rng.random_range(1_000..5_000);
        let next_bid = if taker == Side::Buy { price } else { price - symbol.tick };
        let reach = (WANDER * symbol.tick).min(symbol.anchor / 100);
        if rng.random_ratio(1, 4) && (next_bid - symbol.anchor).abs() <= reach {
            symbol.book.shift(taker, symbol.tick, level);
        } else {
            symbol.book.set(taker.other(), price, level);
        }
        self.print(index, price, lot * rng.random_range(1..=1_000), taker);
    }

    fn print(&mut self, index: usize, price: Units, size: Units, taker: Side) {
        let symbol = &mut self.symbols[index];
        let serial = symbol.tape.back().map_or(1, |last| last.serial + 1);
        let trade = Print {
            serial,
            id: self.protocol.trade_id(serial, self.time),
            price,
            size,
            time: self.time,
            taker,
        };
        push_bounded(&mut symbol.tape, self.trades_kept, trade);
        for series in &mut symbol.series {
            series.add(&trade, self.candles_kept);
        }
    }
}
