//! When a cancel is sent, and sent again.

use std::time::Duration;

use super::{PROMPTLY, Step, Tracker};
use crate::error::CallError;
use crate::orders::fills::Source;
use crate::orders::{OrderId, Report};
use crate::time::Time;

/// A cancel gives an order in flight this long to be withdrawn or answered, before it follows by client id.
const REPLY_AWAITED: Duration = Duration::from_millis(100);
/// The longest waits before a cancel is sent again: after no answer from the venue, and after one.
const UNANSWERED_CANCEL_RETRY: Duration = Duration::from_secs(2);
const ANSWERED_CANCEL_RETRY: Duration = Duration::from_secs(10);

impl Tracker {
    /// Whether an order is being cancelled that is likely to end soon.
    pub fn is_cancelling(&self) -> bool {
        self.any_waits(|tracked| {
            let is_reachable =
                tracked.sending || (tracked.saved.venue_id.is_some() && !tracked.is_out_of_reach());
            tracked.unwanted && !tracked.is_final() && is_reachable
        })
    }

    pub fn handle_cancel(&mut self, id: &OrderId, now: Time) {
        if self.orders.get(id).is_some_and(|tracked| tracked.sending) {
            self.steps.push(Step::Withdraw(id.clone()));
        }
        self.with(id, |tracked| {
            tracked.unwanted = true;
            if !tracked.is_final() && !tracked.cancel.is_pending() {
                let is_in_flight = tracked.sending && tracked.saved.venue_id.is_none();
                tracked.cancel.by(if is_in_flight { now + REPLY_AWAITED } else { now });
            }
        });
    }

    pub fn handle_cancelled(&mut self, id: &OrderId, result: Result<Option<Report>, CallError>, now: Time) {
        self.with(id, |tracked| {
            tracked.cancel.returned();
            let (longest_wait, from) = match &result {
                Ok(_) => (ANSWERED_CANCEL_RETRY, now + PROMPTLY),
                Err(CallError::Rejected(_) | CallError::BadCredential(_)) => (ANSWERED_CANCEL_RETRY, now),
                Err(_) => (UNANSWERED_CANCEL_RETRY, now),
            };
            if let Ok(Some(report)) = result {
                tracked.apply(report, Source::Reply, now);
                tracked.cancel.call_off();
            }
            if tracked.is_final() {
                return;
            }
            tracked.cancel.again(longest_wait, from);
            // An answer only says that it was accepted, or that the order was not open. While the order is still
            // in flight, a query that did not find it would prove nothing.
            if !tracked.sending || tracked.saved.venue_id.is_some() {
                tracked.query.by(now + PROMPTLY / 5);
            }
        });
    }
}
