//! What the venue sends in one run, with the sums that a faithful consumer arrives at.

use std::path::PathBuf;

use anyhow::Result;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{binance, brokers, recorded, upbit};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exchange {
    Binance,
    Upbit,
    Kis,
    Kiwoom,
    Ls,
}

impl Exchange {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The kind of message. Binance's books come as differences, and the others' whole.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Trade,
    Quote,
    Depth,
}

/// Everything that decides a run's traffic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub exchange: Exchange,
    pub kind: Kind,
    pub seed: u64,
    pub symbols: usize,
    pub messages: u64,
    pub tls: bool,
    /// A folder of recordings to loop, in place of generated messages.
    pub recordings: Option<PathBuf>,
    /// Messages a second. Without it they come as fast as they are consumed.
    pub pace: Option<u32>,
}

impl Traffic {
    /// A flood for 8 symbols that is a tenth of a second or two of a peer's work.
    pub fn flood(exchange: Exchange, kind: Kind, seed: u64) -> Self {
        let messages = match (exchange, kind) {
            (_, Kind::Depth) => 30_000,
            (Exchange::Binance, _) => 250_000,
            _ => 120_000,
        };
        Self { exchange, kind, seed, symbols: 8, messages, tls: false, recordings: None, pace: None }
    }
}

/// A price and a quantity.
pub type Level = (Decimal, Decimal);

/// What a consumer saw of the flood.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    pub messages: u64,
    /// Of every price and every quantity, in units of the tenth decimal.
    pub prices: i128,
    pub quantities: i128,
    /// The length of both sides of the book after each message, which shows a mistake below the top.
    pub levels: usize,
}

impl Sums {
    /// Whole numbers keep the callback cheap, so that it does not hide what the contenders cost.
    #[inline]
    pub fn add(&mut self, (price, quantity): Level) {
        const TO_TENTH: [i64; 11] = [
            10_000_000_000,
            1_000_000_000,
            100_000_000,
            10_000_000,
            1_000_000,
            100_000,
            10_000,
            1000,
            100,
            10,
            1,
        ];
        let units = |number: Decimal| number.mantissa() * i128::from(TO_TENTH[number.scale() as usize]);
        self.prices += units(price);
        self.quantities += units(quantity);
    }

    /// A book, given each side best first.
    pub fn add_book(&mut self, sides: [impl Iterator<Item = Level>; 2]) {
        for mut side in sides {
            side.next().into_iter().for_each(|best| self.add(best));
            self.levels += 1 + side.count();
        }
    }
}

#[derive(Default)]
pub struct Feed {
    pub symbols: Vec<String>,
    /// For Binance's books: each symbol's snapshot, and differences that those already include.
    pub snapshots: Vec<Value>,
    pub opening: Vec<String>,
    pub flood: Vec<String>,
    pub sums: Sums,
}

impl Feed {
    pub fn generate(traffic: &Traffic, now_ms: u64) -> Result<Self> {
        let mut feed = match (&traffic.recordings, traffic.exchange) {
            (Some(folder), _) => recorded::feed(traffic, folder, now_ms)?,
            (None, Exchange::Binance) => binance::feed(traffic, now_ms)?,
            (None, Exchange::Upbit) => upbit::feed(traffic, now_ms),
            (None, _) => brokers::feed(traffic),
        };
        feed.sums.messages = feed.flood.len() as u64;
        Ok(feed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_decides_the_flood() {
        for exchange in [Exchange::Binance, Exchange::Upbit, Exchange::Kis, Exchange::Kiwoom, Exchange::Ls] {
            for kind in [Kind::Trade, Kind::Depth] {
                let traffic = |seed| Traffic { messages: 50, ..Traffic::flood(exchange, kind, seed) };
                let flood = |seed| Feed::generate(&traffic(seed), 0).unwrap().flood;
                assert_eq!(flood(1), flood(1));
                assert_ne!(flood(1), flood(2));
            }
        }
    }
}
