//! An instrument's rules, and the check of an order against them.

use std::sync::Arc;

use rust_decimal::Decimal;

use super::{Amount, NewOrder, OrderKind, TimeInForce};
use crate::error::NotSent;
use crate::event::Side;

/// Tick sizes, each with the price from which it applies, highest first. A tick of zero allows any price.
pub type Ticks = Arc<[(Decimal, Decimal)]>;

/// What can be traded, and in which steps.
#[derive(Debug, Clone)]
pub struct Instrument {
    /// The venue's own name for it.
    pub symbol: &'static str,
    /// The asset that is bought and sold.
    pub base: String,
    /// The currency of its prices.
    pub quote: String,
    /// The steps of its prices; see [`tick`](Self::tick).
    pub ticks: Ticks,
    /// The step of its sizes; zero allows any.
    pub step: Decimal,
    /// The smallest size.
    pub min_size: Decimal,
    /// The largest size, if there is one.
    pub max_size: Option<Decimal>,
    /// The smallest value of an order, in the quote currency.
    pub min_value: Decimal,
    /// The venue's status for it while it takes no new orders, such as `BREAK`.
    pub halted: Option<String>,
}

fn round_down(value: Decimal, step: Decimal) -> Decimal {
    (value - value.checked_rem(step).unwrap_or_default()).normalize()
}

impl Instrument {
    /// The step of prices at this price.
    pub fn tick(&self, price: Decimal) -> Decimal {
        self.ticks.iter().find(|(from, _)| price >= *from).map(|(_, tick)| *tick).unwrap_or_default()
    }

    /// The nearest valid price that is no worse for `side`: down for a buy, up for a sell.
    pub fn round_price(&self, side: Side, price: Decimal) -> Decimal {
        let down = round_down(price, self.tick(price));
        if side == Side::Sell && down < price {
            down.saturating_add(self.tick(price)).normalize()
        } else {
            down
        }
    }

    /// The largest valid size that is no more than `size`.
    pub fn round_size(&self, size: Decimal) -> Decimal {
        round_down(size, self.step)
    }

    /// Says what is wrong with an order, if the venue's rules forbid it. Nothing is rounded.
    pub fn check(&self, order: &NewOrder) -> Result<(), NotSent> {
        let Instrument { symbol, base, quote, step, min_size, min_value, .. } = self;
        let refuse = |problem: String| Err(NotSent::Invalid(format!("{symbol}: {problem}")));
        let value = match order.kind {
            OrderKind::Limit { size, price } => Some(size.saturating_mul(price)),
            OrderKind::Spend(Amount(amount)) => Some(amount),
            OrderKind::Market { .. } => None,
        };
        if [order.size(), order.price(), value].into_iter().flatten().any(|figure| figure <= Decimal::ZERO) {
            return refuse("sizes, prices and amounts must be above zero".into());
        }
        if let Some(price) = order.price().filter(|price| self.round_price(Side::Buy, *price) != *price) {
            let (tick, below, above) =
                (self.tick(price), self.round_price(Side::Buy, price), self.round_price(Side::Sell, price));
            return refuse(format!(
                "the price {price} is off the tick of {}; use {below} or {above}",
                tick.normalize()
            ));
        }
        match order.size() {
            Some(size) if size < *min_size => {
                refuse(format!("the size {size} is below the minimum of {} {base}", min_size.normalize()))
            }
            Some(size) if self.max_size.is_some_and(|most| size > most) => {
                refuse(format!("the size {size} is above the maximum"))
            }
            Some(size) if self.round_size(size) != size => refuse(format!(
                "the size {size} is off the step of {}; use {}",
                step.normalize(),
                self.round_size(size)
            )),
            _ if value.is_some_and(|value| value < *min_value) => refuse(format!(
                "the order is worth less than the minimum of {} {quote}",
                min_value.normalize()
            )),
            _ if order.price().is_none() && order.time_in_force != TimeInForce::UntilCancelled => {
                refuse("only a limit order can be post-only, IOC or FOK".into())
            }
            _ if order.side == Side::Sell && order.size().is_none() => refuse("a sell needs a size".into()),
            _ => Ok(()),
        }
    }
}
