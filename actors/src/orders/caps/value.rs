//! What an order is worth, for the caps on value.

use std::collections::BTreeMap;
use std::time::Duration;

use rust_decimal::Decimal;

use super::{Charge, ORDER_VALUE, PERIOD_VALUE};
use crate::book::Levels;
use crate::error::{CallError, NotSent};
use crate::event::{Event, FeedState, Side};
use crate::orders::desk::Desk;
use crate::orders::market::current_quote;
use crate::orders::{Amount, NewOrder, OrderKind};
use crate::time::Time;
use crate::topic::{Channel, Topic, intern};

/// A forced order waits no longer than this to be valued.
const FORCED_PATIENCE: Duration = Duration::from_secs(1);

fn cap_for(
    table: &BTreeMap<String, Decimal>,
    name: &str,
    currency: &str,
) -> Result<Option<Decimal>, NotSent> {
    match table.get(currency) {
        None if !table.is_empty() => {
            Err(NotSent::OverCap(format!("`{name}` has no figure for {currency}; add one to trade in it")))
        }
        cap => Ok(cap.copied()),
    }
}

impl Desk {
    /// Checks the order's value, and says what it adds to the period's total.
    pub(super) async fn charge(&self, order: &NewOrder, deadline: Time) -> Result<Option<Charge>, NotSent> {
        if !self.key.caps.limits_value() {
            return Ok(None);
        }
        let (value, currency) = self.value(order, deadline).await?;
        let most = cap_for(&self.key.caps.order_value, ORDER_VALUE, &currency)?;
        if let Some(most) = most.filter(|most| value > *most) {
            let value = value.normalize();
            return Err(NotSent::OverCap(format!(
                "it is worth {value} {currency}, and `{ORDER_VALUE}` is {most}"
            )));
        }
        self.period_charge(value, currency)
    }

    /// What a forced order adds to the period's total, if that can be found out quickly.
    pub(super) async fn charge_if_known(&self, order: &NewOrder, deadline: Time) -> Option<Charge> {
        if self.key.caps.period_value.is_empty() {
            return None;
        }
        let patience = FORCED_PATIENCE.min((deadline - self.rest.now()) / 2);
        let (value, currency) =
            tokio::time::timeout(patience, self.value(order, deadline)).await.ok()?.ok()?;
        self.period_charge(value, currency).ok()?
    }

    fn period_charge(&self, value: Decimal, currency: String) -> Result<Option<Charge>, NotSent> {
        let caps = &self.key.caps;
        let most = cap_for(&caps.period_value, PERIOD_VALUE, &currency)?;
        Ok(most.map(|most| Charge { currency, value, most, period: caps.period, elsewhere: Decimal::ZERO }))
    }

    /// The order's value, and its currency.
    async fn value(&self, order: &NewOrder, deadline: Time) -> Result<(Decimal, String), NotSent> {
        let symbol = intern(&order.symbol);
        let currency =
            self.directory.listed_instrument(symbol).await.map_err(CallError::before_sending)?.quote;
        let value = match order.kind {
            OrderKind::Spend(Amount(amount)) => amount,
            OrderKind::Limit { size, price } if order.side == Side::Buy => size.saturating_mul(price),
            // A sell with a low limit trades at the market's price, so the limit says nothing of its worth.
            OrderKind::Limit { size, price } => {
                let (bid, _) = self.bid_and_ask(symbol, deadline).await?;
                size.saturating_mul(price.max(bid))
            }
            OrderKind::Market { size } => {
                let (bid, ask) = self.bid_and_ask(symbol, deadline).await?;
                size.saturating_mul(ask.max(bid))
            }
        };
        if value <= Decimal::ZERO {
            let problem = "this credential has caps, and the order has no value to hold against them; is the book empty?";
            return Err(NotSent::OverCap(problem.into()));
        }
        Ok((value, currency))
    }

    /// From a live feed if anyone subscribes to one, and otherwise by a call that goes before all reads.
    async fn bid_and_ask(&self, symbol: &'static str, deadline: Time) -> Result<(Decimal, Decimal), NotSent> {
        let best = |side: &Levels| side.best().map(|level| level.price).unwrap_or_default();
        let streamed = [Channel::Quotes, Channel::Book].into_iter().find_map(|channel| {
            let latest = self.feed.rules.lock().latest(Topic { channel, symbol }, self.rest.now())?;
            match latest.event {
                _ if latest.state != FeedState::Live => None,
                Event::Quote(quote) => Some((quote.bid, quote.ask)),
                Event::Book(book) => Some((best(&book.bids), best(&book.asks))),
                _ => None,
            }
        });
        if let Some(prices) = streamed {
            return Ok(prices);
        }
        let quote = current_quote(&self.rest_until(deadline), symbol).await;
        quote.map(|quote| (quote.bid, quote.ask)).map_err(CallError::before_sending)
    }
}
