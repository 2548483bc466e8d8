//! Checks an order against its instrument, so that figures built into Moorline never overrule the venue.

use std::time::Duration;

use rust_decimal::Decimal;

use super::Directory;
use crate::error::NotSent;
use crate::limit::Lane;
use crate::orders::{Instrument, NewOrder};
use crate::pipeline::Rest;
use crate::topic::intern;

/// An order waits this long for the venue to confirm a rule that it breaks, and is then sent.
const CONFIRM_WITHIN: Duration = Duration::from_secs(2);
/// Once the venue has let an order through that our figures would not, others like it need not ask for this long.
const CONFIRMED_FOR: Duration = Duration::from_secs(600);

impl Directory {
    /// Returns the order's instrument, or says why the venue would refuse the order.
    pub async fn check_order(&self, rest: &Rest, order: &NewOrder) -> Result<Instrument, NotSent> {
        let setup = &rest.pipeline.setup;
        let symbol = intern(&order.symbol);
        let mut instrument = self.listed_instrument(symbol).await.map_err(|error| error.before_sending())?;
        // The halt may have ended since it was listed, so without a new answer the order is sent.
        if instrument.halted.is_some()
            && let Ok(Ok(present)) = tokio::time::timeout(CONFIRM_WITHIN, self.instrument(symbol)).await
        {
            if let Some(halt) = self.halt(symbol) {
                return Err(NotSent::Invalid(halt.to_string()));
            }
            instrument = present;
        }
        let check = |rules: &Instrument| setup.venue.check_order(rules, order);
        let Err(refusal) = check(&instrument) else { return Ok(instrument) };

        let finest = instrument.ticks.last().copied();
        let lenient = Instrument {
            ticks: finest.into_iter().collect(),
            min_value: Decimal::ZERO,
            ..instrument.clone()
        };
        if check(&lenient).is_err() {
            return Err(refusal);
        }
        let is_allowed = |(rules, until): &(Instrument, _)| rest.now() < *until && check(rules).is_ok();
        if self.confirmed.borrow().get(symbol).is_some_and(is_allowed) {
            return Ok(instrument);
        }
        let rest = rest.in_lane(Lane::Order, CONFIRM_WITHIN);
        match tokio::time::timeout(CONFIRM_WITHIN, setup.venue.confirm_rules(&rest, &instrument, order)).await
        {
            Ok(Ok(rules)) => {
                check(&rules)?;
                self.confirmed.borrow_mut().insert(symbol, (rules, rest.now() + CONFIRMED_FOR));
                Ok(instrument)
            }
            // No venue will judge this order, so the table does.
            _ if setup.dry_run => Err(refusal),
            _ => Ok(instrument),
        }
    }
}
