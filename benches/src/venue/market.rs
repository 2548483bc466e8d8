//! The symbols that the venue lists, and how it writes their numbers.

use std::fmt;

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
    pub symbol: &'static str,
    pub base: &'static str,
    pub quote: &'static str,
    pub mid: Units,
    pub tick: Units,
    pub step: Units,
}

const fn market(symbol: &'static str, base_length: usize, mid: u64, tick: u64, step: u64) -> Market {
    let (base, quote) = symbol.split_at(base_length);
    Market { symbol, base, quote, mid: Units(mid), tick: Units(tick), step: Units(step) }
}

/// Every case uses all of these.
pub const MARKETS: [Market; 8] = [
    market("BTCUSDT", 3, 104_250 * ONE, ONE / 100, ONE / 100_000),
    market("ETHUSDT", 3, 3_420 * ONE, ONE / 100, ONE / 10_000),
    market("SOLUSDC", 3, 187 * ONE, ONE / 100, ONE / 1_000),
    market("LINKUSDT", 4, 21 * ONE, ONE / 1_000, ONE / 100),
    market("XRPFDUSD", 3, 2 * ONE, ONE / 10_000, ONE / 10),
    market("DOGEUSDT", 4, 23_456_000, ONE / 100_000, ONE),
    market("ETHBTC", 3, 3_281_000, ONE / 100_000, ONE / 10_000),
    market("PEPEUSDT", 4, 1_234, 1, ONE),
];

/// The place of an upper-case symbol in [`MARKETS`].
pub fn market_index(symbol: &str) -> Option<usize> {
    MARKETS.iter().position(|market| market.symbol == symbol)
}
