//! Reads what counts against the caps, and shares the period's total with other hosts.
//!
//! Each host's journal is the truth for its own total. An order is charged there first. Then the host publishes its
//! total and reads the others' in one step, and only then is the order checked. Of two orders that race on two
//! hosts, the later to be published therefore always sees the earlier.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use rust_decimal::Decimal;
use tokio::sync::{Notify, watch};

use super::{Charge, Charged, PERIOD_VALUE, Usage};
use crate::error::NotSent;
use crate::orders::desk::Desk;
use crate::orders::journal::JournalWrite;
use crate::store::{StoreError, Worker};

/// This often the figures are read, and this host's total is published again.
const READ_EVERY: Duration = Duration::from_secs(1);
/// How long a stop waits for the last total to be published.
const LAST_READING_PATIENCE: Duration = Duration::from_secs(2);
/// The charges of open orders are renewed this often, since nobody can do it for a process that is killed.
const RENEWALS_A_PERIOD: u32 = 100;

/// Where hosts publish their totals for each other.
pub trait SharedTotals: Send {
    /// Publishes this host's total for an account, and returns the parts of the other hosts' that still count.
    /// Of a host's totals, the one with the latest [`Usage::read_at`] holds, in whichever order they come.
    fn exchange(&mut self, account: &str, usage: &Usage) -> Result<Vec<Charged>, StoreError>;
}

pub(super) fn sum(parts: &[Charged], currency: &str) -> Decimal {
    let parts = parts.iter().filter(|part| part.currency == currency);
    parts.fold(Decimal::ZERO, |sum, part| sum.saturating_add(part.value))
}

/// What was last known to count against the caps.
#[derive(Default)]
pub(super) struct Reading {
    /// Readings are numbered from 1 as they begin.
    pub number: u64,
    pub own: Usage,
    pub elsewhere: Vec<Charged>,
    /// Why the figures above are older than this reading.
    failure: Option<StoreError>,
}

pub(super) struct Totals {
    shared: Option<Worker<dyn SharedTotals>>,
    pub last: watch::Sender<Reading>,
    begun: Cell<u64>,
    wanted: Notify,
}

impl Totals {
    pub fn new(shared: Option<Worker<dyn SharedTotals>>) -> Totals {
        Totals { shared, last: watch::Sender::default(), begun: Cell::new(0), wanted: Notify::new() }
    }

    /// Waits for a reading that begins after this call.
    pub async fn next_reading(&self) {
        let begun = self.begun.get();
        self.wanted.notify_one();
        let _ = self.last.subscribe().wait_for(|reading| reading.number > begun).await;
    }

    pub fn last_known_elsewhere(&self, currency: &str) -> Result<Decimal, NotSent> {
        let last = self.last.borrow();
        match last.failure.as_ref().filter(|_| self.shared.is_some()) {
            Some(failure) => Err(NotSent::OverCap(format!(
                "`{PERIOD_VALUE}` covers all hosts, and cannot be checked: {failure}; `moorline order place --force` passes it"
            ))),
            None => Ok(sum(&last.elsewhere, currency)),
        }
    }

    /// Checks an order that the journal has just charged. `before` is this host's total without it.
    pub async fn check_with_other_hosts(&self, charge: Charge, before: Decimal) -> Result<(), NotSent> {
        if self.shared.is_none() {
            return Ok(());
        }
        self.next_reading().await;
        let elsewhere = self.last_known_elsewhere(&charge.currency)?;
        Ok(Charge { elsewhere, ..charge }.check(before)?)
    }
}

impl Desk {
    /// Keeps the figures of the caps current, for as long as it is polled.
    pub(in crate::orders) async fn keep_reading_totals(self: Rc<Self>) {
        let totals = &self.caps.totals;
        if self.key.caps.period_value.is_empty() && self.key.caps.open_orders.is_none() {
            return;
        }
        let mut renewed_at = self.rest.now();
        loop {
            let is_charged = !totals.last.borrow().own.charged.is_empty();
            if is_charged && self.rest.now() >= renewed_at + self.key.caps.period / RENEWALS_A_PERIOD {
                renewed_at = self.rest.now();
                self.scribe.queue(JournalWrite::RenewCharges(self.account()));
            }
            totals.begun.update(|begun| begun + 1);
            let failure = self.read_totals().await.err();
            totals.last.send_modify(|last| {
                last.number = totals.begun.get();
                last.failure = failure;
            });
            let _ = tokio::time::timeout(READ_EVERY, totals.wanted.notified()).await;
        }
    }

    async fn read_totals(&self) -> Result<(), StoreError> {
        let totals = &self.caps.totals;
        let account = self.account();
        let own = self.scribe.journal.run(move |journal| journal.usage(&account)).await?;
        totals.last.send_modify(|last| last.own = own.clone());
        if let Some(shared) = &totals.shared {
            let account = self.account();
            let elsewhere = shared.run(move |shared| shared.exchange(&account, &own)).await?;
            totals.last.send_modify(|last| last.elsewhere = elsewhere);
        }
        Ok(())
    }

    /// Lets other hosts know of what is given back as soon as it has been `written`.
    pub(in crate::orders) fn publish_total_after(self: &Rc<Self>, written: impl Future + 'static) {
        if self.caps.totals.shared.is_some() {
            self.spawn(async move |desk| {
                written.await;
                desk.caps.totals.wanted.notify_one();
            });
        }
    }

    /// Publishes the total as this process leaves it, unless that is known to fail.
    pub(in crate::orders) async fn publish_last_total(&self) {
        let totals = &self.caps.totals;
        if totals.shared.is_some() && totals.last.borrow().failure.is_none() {
            let _ = tokio::time::timeout(LAST_READING_PATIENCE, totals.next_reading()).await;
        }
    }
}
