//! Generates a case's messages from a seed, with the sums that a faithful consumer arrives at.

use std::fmt::Write;

use anyhow::Result;
use fastrand::Rng;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::market::{MARKETS, Market, Units};

/// Every symbol's snapshot has this update id. A depth event belongs to the flood if its id is greater.
const SNAPSHOT_ID: u64 = 71_234_567_890;
/// Prices on each side of a book. No more than the default `limit`, so every client gets the same book.
const BOOK_LEVELS: usize = 100;
const LEVELS_PER_DIFF: usize = 20;
const MESSAGES_PER_MS: u64 = 1_000;

/// The kind of message measured.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Case {
    Trade,
    Quote,
    Depth,
}

impl Case {
    pub fn name(self) -> &'static str {
        match self {
            Self::Trade => "trade",
            Self::Quote => "quote",
            Self::Depth => "depth",
        }
    }

    /// What may follow the `@` in a stream's name.
    pub fn channels(self) -> &'static [&'static str] {
        match self {
            Self::Trade => &["aggTrade"],
            Self::Quote => &["bookTicker"],
            Self::Depth => &["depth@100ms", "depth"],
        }
    }

    /// The length of the flood: a few tenths of a second of a peer's work.
    pub fn messages(self) -> u64 {
        match self {
            Self::Trade | Self::Quote => 250_000,
            Self::Depth => 30_000,
        }
    }
}

/// A price and a quantity.
pub type Level = (Decimal, Decimal);

/// What a consumer saw of the flood.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    pub messages: u64,
    #[serde(with = "rust_decimal::serde::str")]
    pub prices: Decimal,
    #[serde(with = "rust_decimal::serde::str")]
    pub quantities: Decimal,
    /// The length of both sides of the book after each diff, which shows a mistake below the top.
    pub levels: usize,
}

impl Sums {
    #[inline]
    pub fn add(&mut self, (price, quantity): Level) {
        self.prices += price;
        self.quantities += quantity;
    }
}

/// One payload, not yet wrapped or framed.
#[derive(Debug, PartialEq)]
pub struct Message {
    pub market: usize,
    pub json: String,
}

/// Everything that the venue sends in one run.
pub struct Feed {
    pub case: Case,
    /// For depth, one diff per symbol that its snapshot already includes.
    pub opening: Vec<Message>,
    pub snapshots: Vec<Value>,
    pub flood: Vec<Message>,
    pub sums: Sums,
}

impl Feed {
    pub fn generate(case: Case, seed: u64, messages: u64, now_ms: u64) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let mut symbols: Vec<_> = MARKETS.iter().map(|market| Symbol::new(market, rng.fork())).collect();
        let mut opening = Vec::new();
        if case == Case::Depth {
            for (market, symbol) in symbols.iter_mut().enumerate() {
                opening.push(Message { market, json: symbol.diff(SNAPSHOT_ID - 3, now_ms)? });
            }
        }
        let snapshots = symbols.iter().map(Symbol::snapshot).collect();
        let mut sums = Sums { messages, ..Sums::default() };
        let mut flood = Vec::new();
        for index in 0..messages {
            let market = rng.usize(..symbols.len());
            let (symbol, time) = (&mut symbols[market], now_ms + index / MESSAGES_PER_MS);
            let json = match case {
                Case::Trade => symbol.trade(time, &mut sums),
                Case::Quote => symbol.quote(&mut sums),
                Case::Depth => symbol.depth(time, &mut sums)?,
            };
            flood.push(Message { market, json });
        }
        Ok(Self { case, opening, snapshots, flood, sums })
    }
}

#[derive(Clone, Copy)]
enum Side {
    Bid,
    Ask,
}

struct Symbol {
    market: &'static Market,
    rng: Rng,
    aggregate_id: u64,
    fill_id: u64,
    update_id: u64,
    /// The quantity at each distance from the middle, by side.
    book: [[u64; BOOK_LEVELS]; 2],
}

impl Symbol {
    fn new(market: &'static Market, mut rng: Rng) -> Self {
        let aggregate_id = up_to_digits(&mut rng, 6, 10);
        let book = [(); 2].map(|()| [(); BOOK_LEVELS].map(|()| quantity(market, &mut rng).0));
        Self { market, rng, aggregate_id, fill_id: aggregate_id * 2, update_id: SNAPSHOT_ID, book }
    }

    fn price(&self, side: Side, distance: usize) -> Units {
        let offset = self.market.tick.0 * (distance as u64 + 1);
        match side {
            Side::Bid => Units(self.market.mid.0 - offset),
            Side::Ask => Units(self.market.mid.0 + offset),
        }
    }

    fn random_level(&mut self, side: Side, sums: &mut Sums) -> (Units, Units) {
        let distance = self.rng.usize(..BOOK_LEVELS);
        let (price, quantity) = (self.price(side, distance), quantity(self.market, &mut self.rng));
        sums.add((price.into(), quantity.into()));
        (price, quantity)
    }

    fn trade(&mut self, time: u64, sums: &mut Sums) -> String {
        let maker = self.rng.bool();
        let (price, quantity) = self.random_level(if maker { Side::Bid } else { Side::Ask }, sums);
        let first = self.fill_id + 1;
        self.fill_id += self.rng.u64(1..=4);
        self.aggregate_id += 1;
        let (symbol, id, last) = (self.market.symbol, self.aggregate_id, self.fill_id);
        format!(
            r#"{{"e":"aggTrade","E":{time},"s":"{symbol}","a":{id},"p":"{price}","q":"{quantity}","f":{first},"l":{last},"T":{time},"m":{maker},"M":true}}"#
        )
    }

    fn quote(&mut self, sums: &mut Sums) -> String {
        let (bid, bid_size) = self.random_level(Side::Bid, sums);
        let (ask, ask_size) = self.random_level(Side::Ask, sums);
        self.update_id += self.rng.u64(1..=9);
        let (symbol, id) = (self.market.symbol, self.update_id);
        format!(r#"{{"u":{id},"s":"{symbol}","b":"{bid}","B":"{bid_size}","a":"{ask}","A":"{ask_size}"}}"#)
    }

    fn depth(&mut self, time: u64, sums: &mut Sums) -> Result<String> {
        let first_id = self.update_id + 1;
        self.update_id += self.rng.u64(40..200);
        let json = self.diff(first_id, time)?;
        for side in [Side::Bid, Side::Ask] {
            if let Some((price, quantity)) = self.levels(side).next() {
                sums.add((price.into(), quantity.into()));
            }
            sums.levels += self.levels(side).count();
        }
        Ok(json)
    }

    fn diff(&mut self, first_id: u64, time: u64) -> Result<String> {
        let (bids, asks) = (self.change(Side::Bid)?, self.change(Side::Ask)?);
        let (symbol, last_id) = (self.market.symbol, self.update_id);
        Ok(format!(
            r#"{{"e":"depthUpdate","E":{time},"s":"{symbol}","U":{first_id},"u":{last_id},"b":[{bids}],"a":[{asks}]}}"#
        ))
    }

    /// Changes distinct levels, best first, and empties one in five.
    fn change(&mut self, side: Side) -> Result<String> {
        // The farthest level is left alone, so that a side is never empty.
        let mut distances = self.rng.choose_multiple(0..BOOK_LEVELS - 1, LEVELS_PER_DIFF);
        distances.sort_unstable();
        let mut json = String::new();
        for distance in distances {
            let size = if self.rng.u8(..5) == 0 { Units(0) } else { quantity(self.market, &mut self.rng) };
            self.book[side as usize][distance] = size.0;
            let comma = if json.is_empty() { "" } else { "," };
            write!(json, r#"{comma}["{}","{size}"]"#, self.price(side, distance))?;
        }
        Ok(json)
    }

    fn levels(&self, side: Side) -> impl Iterator<Item = (Units, Units)> {
        let held = self.book[side as usize].iter().enumerate().filter(|(_, size)| **size > 0);
        held.map(move |(distance, size)| (self.price(side, distance), Units(*size)))
    }

    fn snapshot(&self) -> Value {
        let side = |side| -> Vec<_> {
            self.levels(side).map(|(price, size)| [price.to_string(), size.to_string()]).collect()
        };
        json!({"lastUpdateId": self.update_id, "bids": side(Side::Bid), "asks": side(Side::Ask)})
    }
}

/// At most 15 significant digits, so that a peer that parses into `f64` can still be checked exactly.
fn quantity(market: &Market, rng: &mut Rng) -> Units {
    Units(market.step.0 * up_to_digits(rng, 1, 7))
}

/// A positive number whose length is as varied as its value.
fn up_to_digits(rng: &mut Rng, fewest: u32, most: u32) -> u64 {
    let digits = rng.u32(fewest..=most);
    rng.u64(10_u64.pow(digits - 1)..10_u64.pow(digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_decides_the_flood() {
        for case in [Case::Trade, Case::Quote, Case::Depth] {
            let flood = |seed| Feed::generate(case, seed, 50, 0).unwrap().flood;
            assert_eq!(flood(1), flood(1));
            assert_ne!(flood(1), flood(2));
        }
    }

    #[test]
    fn trade_ids_are_consecutive_per_symbol() {
        let mut last_ids = [None; MARKETS.len()];
        for message in Feed::generate(Case::Trade, 1, 500, 0).unwrap().flood {
            let id = serde_json::from_str::<Value>(&message.json).unwrap()["a"].as_u64().unwrap();
            assert!(last_ids[message.market].replace(id).is_none_or(|last| id == last + 1));
        }
        assert!(last_ids.iter().all(Option::is_some));
    }
}
