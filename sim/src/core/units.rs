//! Market data is kept in whole hundred-millionths, which stays fast in a debug build.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

pub type Units = i64;

pub const ONE: Units = 100_000_000;

/// The exact value, which prints with eight decimals.
pub fn decimal(units: impl Into<i128>) -> Decimal {
    Decimal::try_from_i128_with_scale(units.into(), 8).unwrap_or(Decimal::MAX)
}

pub fn units(value: Decimal) -> Option<Units> {
    value.checked_mul(Decimal::from(ONE))?.to_i64()
}

/// A plain decimal from a client, small enough that the product of two cannot overflow.
pub fn parse_amount(text: &str) -> Option<Decimal> {
    let digits = |part: &str| (1..=20).contains(&part.len()) && part.bytes().all(|b| b.is_ascii_digit());
    let value = Decimal::from_str_exact(text).ok().filter(|_| text.split('.').all(digits))?;
    (value < Decimal::from(10_000_000_000_000_i64)).then(|| value.normalize())
}
