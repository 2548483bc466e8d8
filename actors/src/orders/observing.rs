//! What the desk tells telemetry of its owners: orders that were refused or in doubt, and starts that wait.

use super::desk::{Desk, Party};
use super::requests::LONGEST_BACKLOG;
use crate::event::Event;
use crate::telemetry::Problem;
use crate::telemetry::status::Trouble;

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
