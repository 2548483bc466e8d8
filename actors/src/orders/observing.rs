//! What the desk tells telemetry of its owners: orders that were refused or in doubt, and starts that wait.

use std::time::Duration;

use super::OrderId;
use super::desk::{Desk, Party};
use super::requests::LONGEST_BACKLOG;
use crate::error::CallError;
use crate::event::Event;
use crate::telemetry::Problem;
use crate::telemetry::status::Trouble;

const LOG_AGAIN_AFTER: Duration = Duration::from_secs(3600);

impl Desk {
    /// These events are about to go to the party.
    pub(super) fn observe(&self, party: &Party, events: &[Event]) {
        for event in events {
            if let Event::Order(order) = event {
                self.pipeline().observe_order(party.caller.name, order);
            }
        }
    }

    /// Tells the party of an order that was refused before the tracker had it.
    pub(super) fn tell_refused(&self, party: &Party, event: Event) {
        self.observe(party, std::slice::from_ref(&event));
        party.inbox.push_one(event);
    }

    pub(super) fn report_turned_up(&self, id: &OrderId) {
        let Some(order) = self.order(id) else { return };
        let venue = order.venue;
        let advice = "it was told as not sent, and the venue has it; check the position, since it may have been placed again";
        tracing::error!(event = "order_turned_up", venue, symbol = order.symbol, order = %id, "{advice}");
        let detail = format!("{} {} {id}", order.side, order.symbol);
        self.pipeline().reporter.raise_briefly(Trouble::OrderTurnedUp, venue, detail);
    }

    /// Logs why the venue refuses a query for `what`, once in a while. Other failures have lines of their own.
    pub(super) fn note_query(&self, what: &'static str, error: Option<&CallError>) {
        let reason = match error {
            Some(CallError::Rejected(refusal) | CallError::BadCredential(refusal)) => refusal.code.clone(),
            Some(CallError::BadReply(_)) => "unreadable".to_owned(),
            _ => return,
        };
        let now = self.rest.now();
        let mut refused = self.refused_queries.borrow_mut();
        if refused
            .get(what)
            .is_none_or(|(known, logged)| *known != reason || now >= *logged + LOG_AGAIN_AFTER)
        {
            refused.insert(what, (reason, now));
            let error = error.map(ToString::to_string);
            tracing::warn!(
                event = "query_failed",
                venue = self.rest.venue(),
                what,
                error,
                "will ask again, more slowly"
            );
        }
    }

    /// The owners that cannot trade yet, or any more, and why.
    pub fn held_up_owners(&self) -> Vec<Problem> {
        let tracker = self.tracker.borrow();
        let mut problems = Vec::new();
        for (index, holder) in self.holders.borrow().iter().enumerate() {
            if holder.party.inbox.is_closed() {
                continue;
            }
            let name = holder.party.caller.name;
            if !holder.ready {
                let what = match tracker.unfinished().any(|(owner, ..)| owner == index) {
                    true => "it starts once the venue has told of its earlier orders",
                    false => "it starts once its earlier orders have been read from the journal",
                };
                problems.push(Problem::new(Trouble::Waiting, &format!("{}/{name}", self.key.name), what));
            } else if tracker.backlog(index) >= LONGEST_BACKLOG {
                let what = format!("{name}: too many orders are unfinished, or their events unread");
                problems.push(Problem::new(Trouble::CallRefused, "", what));
            }
        }
        problems
    }
}
