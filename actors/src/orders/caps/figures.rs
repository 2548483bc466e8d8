//! What telemetry is told of the caps: how much of each is left, and whether they refuse orders.

use std::time::Duration;

use rust_decimal::Decimal;

use super::hosts::sum;
use super::{OPEN_ORDERS, ORDER_VALUE, OpenCap, PERIOD_VALUE};
use crate::error::NotSent;
use crate::orders::desk::Desk;
use crate::telemetry::status::{Cap, Trouble};
use crate::telemetry::{Problem, Sample};
use crate::time::Time;

/// A refusal is a problem for at least this long, so that a bot at its cap does not raise an alert for each.
const SHOWN_AT_LEAST: Duration = Duration::from_secs(10);
/// It is one for this long if no order passes after it.
const SHOWN_AT_MOST: Duration = Duration::from_secs(300);

/// The last refusal, for as long as it is a problem.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    reason: String,
    refused_at: Time,
    shown_until: Time,
}

impl Refusals {
    /// True if this begins a problem.
    fn handle_refused(&mut self, reason: &str, now: Time) -> bool {
        let is_new = self.problem(now).is_none();
        *self = Refusals { reason: reason.to_owned(), refused_at: now, shown_until: now + SHOWN_AT_MOST };
        is_new
    }

    fn handle_passed(&mut self) {
        self.shown_until = self.shown_until.min(self.refused_at + SHOWN_AT_LEAST);
    }

    fn problem(&self, now: Time) -> Option<&str> {
        (now < self.shown_until).then_some(&self.reason)
    }
}

impl Desk {
    pub(super) fn note_admission(&self, admitted: &Result<(), NotSent>) {
        let mut refusals = self.caps.refusals.borrow_mut();
        match admitted {
            Ok(()) => refusals.handle_passed(),
            Err(NotSent::OverCap(cause)) if refusals.handle_refused(cause, self.rest.now()) => {
                let venue = self.rest.venue();
                tracing::warn!(
                    event = "cap_reached",
                    venue,
                    credential = self.key.name,
                    cause,
                    "a cap refuses orders"
                );
            }
            Err(_) => {}
        }
    }

    pub(in crate::orders) fn sample_caps(&self, sample: &mut Sample) {
        if let Some(reason) = self.caps.refusals.borrow().problem(self.rest.now()) {
            let part = self.key.name.to_owned();
            sample.problems.push(Problem {
                kind: Trouble::CapReached,
                part,
                detail: reason.to_owned(),
                since: None,
            });
        }
        let caps = &self.key.caps;
        let last = self.caps.totals.last.borrow();
        let mut add = |name: &str, currency: &str, max: Decimal, used: Decimal| {
            sample.caps.push(Cap {
                credential: self.key.name.to_owned(),
                name: name.to_owned(),
                currency: currency.to_owned(),
                max,
                used: used.normalize(),
                left: max.saturating_sub(used).max(Decimal::ZERO).normalize(),
            });
        };
        for (currency, max) in &caps.order_value {
            add(ORDER_VALUE, currency, *max, Decimal::ZERO);
        }
        for (currency, max) in &caps.period_value {
            let used = sum(&last.own.charged, currency).saturating_add(sum(&last.elsewhere, currency));
            add(PERIOD_VALUE, currency, *max, used);
        }
        if let Some(most) = caps.open_orders {
            // No list is asked for merely to be shown.
            let list = self.caps.open.list_without_ended(&last.own.orders);
            let list = list.unwrap_or(OpenCap { most, asked: self.rest.now(), listed: [].into() });
            add(OPEN_ORDERS, "", most.into(), list.count(last.own.orders.iter()).total.into());
        }
    }
}
