//! Spend that still counts, by the time at which it stops counting.

use serde::{Deserialize, Serialize};

use crate::time::Time;

/// In order of time. There are a few hundred at most, and every decision sums them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Holds(Vec<(Time, u64)>);

impl Holds {
    pub fn add(&mut self, until: Time, cost: u64) {
        match self.0.binary_search_by_key(&until, |(end, _)| *end) {
            Ok(index) => self.0[index].1 += cost,
            Err(index) if cost > 0 => self.0.insert(index, (until, cost)),
            Err(_) => {}
        }
    }

    fn ended_by(&self, at: Time) -> usize {
        self.0.partition_point(|(until, _)| *until <= at)
    }

    /// The holds that count at `at`, soonest to end first.
    pub fn after(&self, at: Time) -> impl Iterator<Item = (Time, u64)> + '_ {
        self.0[self.ended_by(at)..].iter().copied()
    }

    pub fn total(&self, at: Time) -> u64 {
        self.after(at).map(|(_, cost)| cost).sum()
    }

    pub fn forget_before(&mut self, at: Time) {
        self.0.retain(|(until, _)| *until >= at);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives back up to `amount` of what counts at `at`.
    pub fn release(&mut self, at: Time, mut amount: u64) {
        for (_, cost) in self.0.iter_mut().filter(|(until, _)| *until > at) {
            let part = amount.min(*cost);
            (*cost, amount) = (*cost - part, amount - part);
        }
    }

    /// Moves the end of every hold that counts at `at`.
    pub fn retime(&mut self, at: Time, new_end: impl Fn(Time) -> Time) {
        for (until, cost) in self.0.split_off(self.ended_by(at)) {
            self.add(new_end(until), cost);
        }
    }
}

/// The parts of holds that rest on a guess: that a call with no reply may be very late in arriving.
///
/// A guess holds back no cancel. Each entry is from when its cost is only a guess, when its hold ends, and the cost.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Guesses(Vec<(Time, Time, u64)>);

impl Guesses {
    pub fn add(&mut self, from: Time, until: Time, cost: u64) {
        match self.0.last_mut() {
            Some(last) if (last.0, last.1) == (from, until) => last.2 += cost,
            _ if from < until && cost > 0 => self.0.push((from, until, cost)),
            _ => {}
        }
    }

    pub fn total(&self, at: Time) -> u64 {
        self.0.iter().filter(|(from, until, _)| (*from..*until).contains(&at)).map(|(.., cost)| cost).sum()
    }

    pub fn append(&mut self, other: Guesses) {
        self.0.extend(other.0);
    }

    pub fn forget_before(&mut self, at: Time) {
        self.0.retain(|(_, until, _)| *until >= at);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
