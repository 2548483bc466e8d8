//! The symbols that the venue lists, and how it writes their numbers.

use std::fmt;

use fastrand::Rng;
use rust_decimal::Decimal;

/// Binance pads every price and quantity to this many decimals.
pub const SCALE: u32 = 8;
const ONE: u64 = 10_u64.pow(SCALE);

/// A price or quantity, in units of the last decimal.
#[derive(Clone, Copy)]
pub struct Units(pub u64);

impl fmt::Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:08}", self.0 / ONE, self.0 % ONE)
    }
}

impl From<Units> for Decimal {
    fn from(units: Units) -> Self {
        Self::from_i128_with_scale(units.0.into(), SCALE)
    }
}

/// A listed symbol.
pub struct Market {
    pub base: String,
    pub quote: &'static str,
    pub mid: Units,
    pub tick: Units,
    step: Units,
}

const SHAPES: [(&str, &str, u64, u64, u64); 8] = [
    ("BTC", "USDT", 104_250 * ONE, ONE / 100, ONE / 100_000),
    ("ETH", "USDT", 3_420 * ONE, ONE / 100, ONE / 10_000),
    ("SOL", "USDC", 187 * ONE, ONE / 100, ONE / 1_000),
    ("LINK", "USDT", 21 * ONE, ONE / 1_000, ONE / 100),
    ("XRP", "FDUSD", 2 * ONE, ONE / 10_000, ONE / 10),
    ("DOGE", "USDT", 23_456_000, ONE / 100_000, ONE),
    ("BNB", "BTC", 3_281_000, ONE / 100_000, ONE / 10_000),
    ("PEPE", "USDT", 1_234, 1, ONE),
];

/// Past eight, they repeat the first eight's figures under numbered names.
pub fn markets(count: usize) -> impl Iterator<Item = Market> {
    SHAPES.into_iter().cycle().take(count).enumerate().map(|(index, (base, quote, mid, tick, step))| Market {
        base: if index < SHAPES.len() { base.into() } else { format!("{base}{index}") },
        quote,
        mid: Units(mid),
        tick: Units(tick),
        step: Units(step),
    })
}

impl Market {
    /// At most 15 significant digits, so that a peer that parses into `f64` can still be checked exactly.
    pub fn quantity(&self, rng: &mut Rng) -> Units {
        Units(self.step.0 * up_to_digits(rng, 1, 7))
    }
}

/// A positive number whose length is as varied as its value.
pub fn up_to_digits(rng: &mut Rng, fewest: u32, most: u32) -> u64 {
    let digits = rng.u32(fewest..=most);
    rng.u64(10_u64.pow(digits - 1)..10_u64.pow(digits))
}
