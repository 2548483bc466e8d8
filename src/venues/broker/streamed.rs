//! Makes trades and books of a stream's fields, which each broker's reader puts in one order.

use jiff::Timestamp;
use moorline_actors::Side;
use moorline_actors::venue::DecodeError;
use rust_decimal::Decimal;

use super::{Day, Ladder, magnitude};
use crate::venues::json::need;

/// The last, open, high and low price, and the volume, as they were written. One that is missing is empty.
pub(in crate::venues) type DayFields<'a> = [&'a [u8]; 5];

/// One trade, which comes with the day's figures.
#[derive(Debug)]
pub(in crate::venues) struct Print<'a> {
    pub price: Decimal,
    pub size: Decimal,
    pub volume: Decimal,
    pub side: Side,
    pub time: Timestamp,
    day: &'a DayFields<'a>,
}

impl<'a> Print<'a> {
    #[inline(always)]
    pub fn read(
        day: &'a DayFields<'a>,
        size: &[u8],
        sold: bool,
        time: Timestamp,
    ) -> Result<Print<'a>, DecodeError> {
        let price = need(magnitude(day[0]).filter(|price| !price.is_zero()), "a trade's price")?;
        let (size, volume) =
            (need(magnitude(size), "a trade's size")?, need(magnitude(day[4]), "the day's volume")?);
        Ok(Print { price, size, volume, side: if sold { Side::Sell } else { Side::Buy }, time, day })
    }

    /// Only a ticker needs the rest.
    pub fn day(&self) -> Day {
        Day::around(self.price, [1, 2, 3].map(|index| magnitude(self.day[index])), self.volume)
    }
}

impl Ladder {
    /// `rungs` are the ask prices, bid prices, ask sizes and bid sizes: ten of each, best first.
    pub fn read(rungs: &[&[u8]; 40], time: Timestamp) -> Result<Ladder, DecodeError> {
        let level = |side, depth: usize| {
            let price = depth - 1 + if side == Side::Buy { 10 } else { 0 };
            [magnitude(rungs[price]), magnitude(rungs[price + 20])]
        };
        need(Ladder::new(level, Some(time)), "a book's figures")
    }
}
