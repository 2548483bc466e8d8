//! Caps that stop a runaway strategy, for typed orders and raw requests alike.
//!
//! The journal does the counting, in the transaction that admits an order, so the count holds over all of a host's
//! processes. This module says what to count: the order's [`value`], the venue's list of [`open`] orders, what became
//! of [`raw`] calls, and what other [`hosts`] have ordered.

mod allowance;
mod figures;
mod hosts;
mod open;
mod raw;
mod value;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use rust_decimal::Decimal;

use self::allowance::ListedOrder;
pub use self::allowance::{
    Allowance, Charge, Charged, Denial, KnownOrder, OpenCap, OpenCount, Standing, Usage, VenueOrderId,
};
use self::figures::Refusals;
pub use self::hosts::SharedTotals;
use self::hosts::Totals;
use self::open::OpenOrders;
pub(crate) use self::raw::RawCall;
use super::NewOrder;
use super::desk::Desk;
use crate::error::NotSent;
use crate::store::Worker;
use crate::time::Time;

const ORDER_VALUE: &str = "max_order_value";
const PERIOD_VALUE: &str = "max_period_value";
const OPEN_ORDERS: &str = "max_open_orders";
/// An order stops waiting for room this long before its deadline, so that the cap is given as the reason.
const BEFORE_DEADLINE: Duration = Duration::from_millis(50);
/// An order that waits for a cancel tries again at least this often.
const RECHECK_EVERY: Duration = Duration::from_millis(500);

/// Limits that the user sets on one credential. Values are by quote currency; once any is set, an
/// order in another currency is refused.
#[derive(Debug, Clone, Default)]
pub struct Caps {
    /// The most that one order may be worth.
    pub order_value: BTreeMap<String, Decimal>,
    /// The most that may be open or in doubt, or have traded within one `period`, together.
    pub period_value: BTreeMap<String, Decimal>,
    /// The length of that period.
    pub period: Duration,
    /// The most orders that may be open.
    pub open_orders: Option<u64>,
}

impl Caps {
    fn limits_value(&self) -> bool {
        !self.order_value.is_empty() || !self.period_value.is_empty()
    }

    fn is_empty(&self) -> bool {
        !self.limits_value() && self.open_orders.is_none()
    }
}

/// What one desk keeps in order to check its caps.
pub(super) struct CapState {
    open: OpenOrders,
    totals: Totals,
    refusals: RefCell<Refusals>,
}

impl CapState {
    pub fn new(shared: Option<Worker<dyn SharedTotals>>) -> CapState {
        CapState { open: OpenOrders::default(), totals: Totals::new(shared), refusals: RefCell::default() }
    }
}

/// An order that asks to pass the halt and the caps.
pub(super) struct Admission<'a> {
    /// Its id in the journal.
    pub id: &'a str,
    /// `None` for a raw request that is not one plain order.
    pub order: Option<&'a NewOrder>,
    pub deadline: Time,
    /// Whether it passes whatever they say.
    pub forced: bool,
}

impl Desk {
    /// Checks an order against the halt and the caps. `write` puts it to the journal, and may be called again
    /// after a denial. If the order was written and is refused all the same, the caller must record its end.
    pub(super) async fn admit(
        &self,
        admission: Admission<'_>,
        write: impl AsyncFn(Allowance) -> Result<Decimal, Denial>,
    ) -> Result<(), NotSent> {
        let Admission { id, order, deadline, forced } = admission;
        let allowance = Allowance { id: id.to_owned(), forced, ..Allowance::default() };
        let admitted = match order {
            _ if self.key.caps.is_empty() => return write(allowance).await.map(drop).map_err(NotSent::from),
            Some(order) if forced => {
                let charge = self.charge_if_known(order, deadline).await;
                write(Allowance { charge, ..allowance }).await.map(drop).map_err(NotSent::from)
            }
            Some(order) => self.admit_within_caps(order, allowance, deadline, write).await,
            None => Err(NotSent::OverCap(
                "this credential has caps, and this request is not one plain order that can be checked against them"
                    .into(),
            )),
        };
        self.note_admission(&admitted);
        admitted
    }

    async fn admit_within_caps(
        &self,
        order: &NewOrder,
        mut allowance: Allowance,
        deadline: Time,
        write: impl AsyncFn(Allowance) -> Result<Decimal, Denial>,
    ) -> Result<(), NotSent> {
        let arrived = self.rest.now();
        allowance.charge = self.charge(order, deadline).await?;
        let mut has_asked_hosts = false;
        let host_total = loop {
            allowance.open = self.open_cap(deadline).await?;
            if let Some(charge) = &mut allowance.charge {
                charge.elsewhere = self.caps.totals.last_known_elsewhere(&charge.currency)?;
            }
            let progress = self.progress();
            let denial = match write(allowance.clone()).await {
                Ok(host_total) => break host_total,
                Err(denial) => denial,
            };
            let may_have_room = async {
                match &denial {
                    Denial::Other(_) => false,
                    _ if self.progress() != progress => true,
                    Denial::PeriodValue { charge, .. } if !charge.elsewhere.is_zero() && !has_asked_hosts => {
                        has_asked_hosts = true;
                        self.caps.totals.next_reading().await;
                        true
                    }
                    _ if self.is_cancelling() => {
                        let moved_on = self.until(|| self.progress() != progress);
                        let _ = tokio::time::timeout(RECHECK_EVERY, moved_on).await;
                        true
                    }
                    Denial::OpenOrders { count, most } if count.followed < *most => {
                        self.look_for_ended_orders(count, arrived, deadline).await
                    }
                    _ => false,
                }
            };
            let tries_again = tokio::select! {
                biased;
                () = self.rest.pipeline.ledger.clock.sleep_until(deadline - BEFORE_DEADLINE) => false,
                may_have_room = may_have_room => may_have_room,
            };
            if !tries_again {
                return Err(denial.into());
            }
        };
        self.caps.open.handle_admitted();
        match allowance.charge {
            Some(charge) => self.caps.totals.check_with_other_hosts(charge, host_total).await,
            None => Ok(()),
        }
    }

    /// Differs after each of this desk's events that may have made room.
    fn progress(&self) -> (u64, u64) {
        (self.tracker.borrow().cancels_ended, self.caps.open.version())
    }

    /// A bot that cancels an order and places the next need not wait for the cancel's answer.
    fn is_cancelling(&self) -> bool {
        self.caps.open.is_cancelling() || self.tracker.borrow().is_cancelling()
    }
}
