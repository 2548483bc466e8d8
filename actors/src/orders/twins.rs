//! Our own orders that a venue without client ids cannot tell apart: the same terms, at about the same time.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::OrderId;
use super::saved::Saved;
use super::tracked::Tracked;
use super::tracker::Tracker;

/// Orders that were placed further apart than this and their deadlines cannot be taken for each other.
const APART: Duration = Duration::from_secs(120);
/// An order's entry holds this many numbers from before it was placed, and is written again for this many more.
/// Without a bound, the writes for a burst of equal orders would grow with its cube.
const MOST_EARLIER: usize = 200;
const MOST_LATER: usize = 16;

/// The numbers that an order's twins have taken. A twin leaves the journal when it ends, so after a crash only
/// this says that its number is spoken for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Twins {
    numbers: BTreeSet<String>,
    /// How many have come since the order was placed.
    later: usize,
    /// There were too many to keep, so after a crash any order with these terms may be a twin.
    pub countless: bool,
}

impl Twins {
    fn countless() -> Twins {
        Twins { countless: true, ..Twins::default() }
    }

    fn add(&mut self, number: &str) {
        self.later += usize::from(self.numbers.insert(number.to_owned()));
        if self.later > MOST_LATER {
            *self = Twins::countless();
        }
    }

    pub fn have(&self, number: &str) -> bool {
        self.numbers.contains(number)
    }

    /// Differs after each change.
    pub fn version(&self) -> (usize, bool) {
        (self.later, self.countless)
    }
}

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

    pub(super) fn note_numbers_of_twins(&self, new: &mut Saved) {
        let twins = self.orders.values().filter(|other| are_twins(new, &other.saved));
        let numbers: BTreeSet<_> =
            twins.filter_map(|twin| twin.saved.venue_id.clone()).take(MOST_EARLIER + 1).collect();
        new.twins = match numbers.len() {
            ..=MOST_EARLIER => Twins { numbers, ..Twins::default() },
            _ => Twins::countless(),
        };
    }

    /// Gives an order's new number to the twins that have none yet.
    pub(super) fn tell_twins(&mut self, id: &OrderId, number: &str) {
        let counting = self.unnumbered_twins(id).filter(|twin| !twin.saved.twins.countless);
        for twin in Vec::from_iter(counting.map(|twin| twin.id.clone())) {
            self.with(&twin, |twin| twin.saved.twins.add(number));
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use rust_decimal::Decimal;

    use super::*;
    use crate::event::Side;
    use crate::orders::tracker::Step;
    use crate::orders::{NewOrder, OrderState, Report};
    use crate::time::Time;

    /// The bytes that go to the journal as equal orders are placed and numbered, `together` at a time.
    fn journaled(count: usize, together: usize) -> usize {
        let mut tracker = Tracker::new("venue", "main", Duration::from_secs(5));
        tracker.keeps_numbers = true;
        let ids: Vec<_> = (0..count).map(|index| OrderId(format!("ml{index}").into())).collect();
        let (order, now, mut bytes) = (NewOrder::market(Side::Buy, "X", Decimal::ONE), Time(1), 0);
        for burst in ids.chunks(together) {
            for id in burst {
                tracker.handle_new(
                    id.clone(),
                    0,
                    Saved::new(order.clone(), "main", Timestamp::UNIX_EPOCH, now),
                    false,
                );
                bytes += tracker.handle_admission(id).unwrap().body.len();
            }
            for id in burst {
                let report = tracker.orders[id].search(now).as_cancelled(id.to_string()).unwrap();
                tracker.handle_placed(id, Ok(Report { state: OrderState::Open, ..report }), now);
                let size = |step| if let Step::Save { entry, .. } = step { entry.body.len() } else { 0 };
                bytes += tracker.poll(now).into_iter().map(size).sum::<usize>();
            }
        }
        bytes
    }

    #[test]
    fn the_journals_work_grows_no_faster_than_the_count_of_equal_orders() {
        for (few, many) in
            [(journaled(250, 250), journaled(1000, 1000)), (journaled(250, 1), journaled(1000, 1))]
        {
            assert!(many < 5 * few, "{few} bytes, and {many} for four times the orders");
        }
    }
}
