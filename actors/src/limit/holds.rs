//! Spend that still counts, by the time at which it stops counting.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::time::Time;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Holds(BTreeMap<Time, u64>);

impl Holds {
    pub fn add(&mut self, until: Time, cost: u64) {
        if cost > 0 {
            *self.0.entry(until).or_default() += cost;
        }
    }

    /// The holds that count at `at`, soonest to end first.
    pub fn after(&self, at: Time) -> impl Iterator<Item = (Time, u64)> + '_ {
        self.0.range((Bound::Excluded(at), Bound::Unbounded)).map(|(until, cost)| (*until, *cost))
    }

    pub fn total(&self, at: Time) -> u64 {
        self.after(at).map(|(_, cost)| cost).sum()
    }

    pub fn forget_before(&mut self, at: Time) {
        self.0 = self.0.split_off(&at);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives back up to `amount` of what counts at `at`.
    pub fn release(&mut self, at: Time, mut amount: u64) {
        for (_, cost) in self.0.range_mut((Bound::Excluded(at), Bound::Unbounded)) {
            let part = amount.min(*cost);
            (*cost, amount) = (*cost - part, amount - part);
        }
    }

    /// Moves the end of every hold that counts at `at`.
    pub fn retime(&mut self, at: Time, new_end: impl Fn(Time) -> Time) {
        for (until, cost) in self.0.split_off(&Time(at.0 + 1)) {
            self.add(new_end(until), cost);
        }
    }
}
