//! Which ended orders are still remembered, to recognise late and repeated reports.

use std::collections::VecDeque;
use std::time::Duration;

use super::OrderId;
use crate::time::Time;

const KEPT_FOR: Duration = Duration::from_secs(600);
/// The newest are kept however old they are, so that a slow bot can always look up its last orders.
const FEWEST: usize = 100;
/// Of the recent ones, and again of the doubtful ones.
const MOST: usize = 10_000;

#[derive(Default)]
pub(super) struct Ended {
    /// With when each ended, oldest first.
    recent: VecDeque<(OrderId, Time)>,
    /// Older ones that may yet turn up at the venue, which can be at any time.
    doubtful: VecDeque<OrderId>,
    now: Time,
}

impl Ended {
    /// It counts as having ended at the last call of [`Ended::expire`].
    pub fn add(&mut self, id: OrderId) {
        self.recent.push_back((id, self.now));
    }

    /// The order has turned up, and is followed again.
    pub fn remove(&mut self, id: &OrderId) {
        self.recent.retain(|(other, _)| other != id);
        self.doubtful.retain(|other| other != id);
    }

    /// Takes out the orders that are to be forgotten now.
    pub fn expire(&mut self, now: Time, may_turn_up: impl Fn(&OrderId) -> bool) -> Vec<OrderId> {
        self.now = now;
        let mut expired = Vec::new();
        while let count = self.recent.len()
            && let Some((id, _)) = self
                .recent
                .pop_front_if(|(_, ended)| count > MOST || (count > FEWEST && now >= *ended + KEPT_FOR))
        {
            if may_turn_up(&id) { self.doubtful.push_back(id) } else { expired.push(id) }
        }
        expired.extend(self.doubtful.drain(..self.doubtful.len().saturating_sub(MOST)));
        expired
    }
}
