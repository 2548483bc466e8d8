//! Handing an owner its earlier orders, at a start and after a panic.

use std::time::Duration;

use super::{Step, Tracker};
use crate::orders::OrderId;
use crate::orders::saved::Saved;
use crate::orders::tracked::Tracked;
use crate::time::Time;

/// A recovery hands over whatever it has after this long beyond the settling time.
const PATIENCE: Duration = Duration::from_secs(30);
/// It does not wait for a venue that has answered nothing for this long: one that is banned, down or hanging.
const SILENCE: Duration = Duration::from_millis(1500);

impl Tracker {
    /// Another party has taken the owner's place, and must hear nothing before its recovery.
    pub fn handle_takeover(&mut self, owner: usize) {
        self.recovering.insert(owner, Time::NEVER);
    }

    /// Holds back the owner's events until its orders, with those of a dead process, are accounted for.
    pub fn handle_recovery(&mut self, owner: usize, adopted: Vec<(OrderId, Saved)>, now: Time) {
        self.recovering.insert(owner, now);
        for (id, saved) in adopted {
            self.handle_adopted(owner, id, saved, now);
        }
    }

    /// Takes over one order of a dead process.
    pub fn handle_adopted(&mut self, owner: usize, id: OrderId, saved: Saved, now: Time) {
        let tracked = Tracked::inherit(id.clone(), owner, saved, self.settle_after, now);
        // The entry learns its key and its file, and in format 1 perhaps its end.
        if tracked.saved.unproven.is_none() {
            self.steps.push(Step::Save { owner, entry: tracked.entry(), totals: None });
        }
        self.insert(tracked);
        self.with(&id, |_| {});
    }

    /// Another key's tracker has taken the order and its entry.
    pub fn handle_handed_over(&mut self, id: &OrderId) {
        let Some(tracked) = self.orders.remove(id) else { return };
        self.by_venue_id.retain(|_, (known, _)| known != id);
        self.ended.remove(id);
        if self.current.remove(id) {
            self.backlogs.entry(tracked.owner).and_modify(|backlog| *backlog -= 1);
        }
    }

    pub(super) fn finish_recoveries(&mut self, now: Time) {
        for (owner, began) in self.recovering.clone() {
            let is_own =
                |tracked: &Tracked| tracked.owner == owner && !tracked.end_acknowledged && !tracked.held;
            let is_unanswered = |tracked: &Tracked| {
                let since = tracked.unanswered_since.or(tracked.sending.then_some(began));
                since.is_some_and(|since| now >= since.max(began).max(self.answered_at) + SILENCE)
            };
            let is_awaited = |tracked: &Tracked| {
                tracked.awaits_journal()
                    || !(tracked.confirmed || tracked.is_final() || is_unanswered(tracked))
            };
            let is_waiting = now < began + self.settle_after + PATIENCE
                && self.any_waits(|tracked| is_own(tracked) && is_awaited(tracked));
            if is_waiting || began == Time::NEVER {
                continue;
            }
            self.recovering.remove(&owner);
            let mut own: Vec<_> = self.orders.values_mut().filter(|tracked| is_own(tracked)).collect();
            // What is still open comes first, so that a strategy knows of it before it reacts to an end.
            own.sort_by_key(|tracked| (tracked.is_final(), tracked.saved.placed, tracked.id.clone()));
            let events = own.into_iter().flat_map(|tracked| {
                tracked.untell();
                tracked.tell(self.venue, self.credential, true)
            });
            self.steps.push(Step::Replay { owner, events: events.collect() });
        }
    }
}
