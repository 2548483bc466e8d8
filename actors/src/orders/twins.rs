//! Our own orders that a venue without client ids cannot tell apart: the same terms, at about the same time.

use std::time::Duration;

use super::OrderId;
use super::tracked::{Saved, Tracked};
use super::tracker::Tracker;

/// Orders that were placed further apart than this and their deadlines cannot be taken for each other.
const APART: Duration = Duration::from_secs(120);

fn are_twins(one: &Saved, other: &Saved) -> bool {
    let reach = APART.saturating_add(one.order.deadline.max(other.order.deadline));
    one.order.has_terms_of(&other.order) && one.placed.duration_since(other.placed).unsigned_abs() <= reach
}

impl Tracker {
    fn unnumbered_twins(&self, id: &OrderId) -> impl Iterator<Item = &Tracked> + Clone {
        let own = self.orders.get(id);
        self.current().filter(move |other| {
            own.is_some_and(|own| other.id != own.id && are_twins(&own.saved, &other.saved))
                && other.saved.venue_id.is_none()
        })
    }

    /// Of the order's twins that have no number yet: how many await a reply, and how many lost theirs.
    pub fn look_alikes(&self, id: &OrderId) -> (usize, usize) {
        let alike = self.unnumbered_twins(id).filter(|other| !other.is_final());
        let sending = alike.clone().filter(|other| other.sending).count();
        (sending, alike.count() - sending)
    }

    /// A twin leaves the journal when it ends, so after a crash only this order's entry says that its number is taken.
    pub(super) fn note_numbers_of_twins(&self, new: &mut Saved) {
        let twins = self.orders.values().filter(|other| are_twins(new, &other.saved));
        new.numbers_of_twins = twins.filter_map(|twin| twin.saved.venue_id.clone()).collect();
    }

    /// The same, for twins that were placed before this order had its number.
    pub(super) fn tell_twins(&mut self, id: &OrderId, number: &str) {
        for twin in Vec::from_iter(self.unnumbered_twins(id).map(|twin| twin.id.clone())) {
            self.with(&twin, |twin| _ = twin.saved.numbers_of_twins.insert(number.to_owned()));
        }
    }
}
