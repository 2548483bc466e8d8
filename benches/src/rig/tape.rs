//! Seeded trades, and the sum by which both sides show that they received the same ones.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

const SCALE: u32 = 8;

/// How many trades there were, and their sizes in units of the eighth decimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum(pub u64, pub u64);

impl Sum {
    pub fn add(&mut self, units: u64) {
        *self = Sum(self.0 + 1, self.1 + units);
    }
}

/// A price or size in units of the eighth decimal.
pub fn units(mut figure: Decimal) -> Result<u64> {
    figure.rescale(SCALE);
    figure.mantissa().try_into().context("a figure is out of range")
}

/// The symbol with this number. Its base has three to seven letters.
pub fn symbol(number: usize) -> String {
    let letter = |place: u32| char::from(b'A' + (number / 26_usize.pow(place) % 26) as u8);
    format!("{}{}USDT", String::from_iter((0..3).map(letter)), &"COIN"[..number % 5])
}

pub(super) fn now_ms() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
}

pub(super) struct Tape {
    pub random: fastrand::Rng,
    /// Each symbol's last trade id.
    ids: Vec<u64>,
    pub sum: Sum,
}

impl Tape {
    pub fn new(symbols: usize, seed: u64) -> Tape {
        let mut random = fastrand::Rng::with_seed(seed);
        let ids = (0..symbols).map(|_| 10_u64.pow(random.u32(4..10))).collect();
        Tape { random, ids, sum: Sum::default() }
    }

    fn figure(&mut self) -> (u64, Decimal) {
        let units = self.random.u64(1..1_000_000) * 10_u64.pow(self.random.u32(0..7));
        (units, Decimal::from_i128_with_scale(units.into(), SCALE))
    }

    /// The next trade of a symbol, as Binance writes it, and its price.
    pub fn trade(&mut self, number: usize) -> (String, Decimal) {
        let ((_, price), (units, size), maker) = (self.figure(), self.figure(), self.random.bool());
        self.sum.add(units);
        self.ids[number] += 1;
        let (id, name, time) = (self.ids[number], symbol(number), now_ms());
        let json = format!(
            r#"{{"e":"aggTrade","E":{time},"s":"{name}","a":{id},"p":"{price}","q":"{size}","f":{id},"l":{id},"T":{time},"m":{maker},"M":true}}"#
        );
        (json, price)
    }
}
