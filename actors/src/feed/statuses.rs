//! When to ask the venue whether silent symbols still trade. A halted symbol looks like a quiet one to a poll.

use std::time::Duration;

use super::jobs::Job;
use crate::backoff::doubling;
use crate::time::Time;
use crate::topic::Topic;

/// The least time between two questions is `stale_after`, within these bounds.
const SPACING: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(5));
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MOST_TOPICS: usize = 200;

#[derive(Debug, Default)]
pub(super) struct Statuses {
    /// When the next question may go. `Time::NEVER` while one is out.
    next: Time,
    failures: u32,
}

impl Statuses {
    /// Takes when each topic is due. Once one is, the next in line come along, since a call costs the same.
    pub fn poll(&mut self, dues: impl Iterator<Item = (Time, Topic)> + Clone, now: Time) -> Option<Job> {
        if now < self.next || dues.clone().all(|(due, _)| now < due) {
            return None;
        }
        let mut dues: Vec<_> = dues.collect();
        dues.sort_unstable();
        self.next = Time::NEVER;
        Some(Job::Statuses(dues.into_iter().take(MOST_TOPICS).map(|(_, topic)| topic).collect()))
    }

    pub fn handle_done(&mut self, answered: bool, stale_after: Duration, now: Time) {
        self.failures = if answered { 0 } else { self.failures.saturating_add(1) };
        self.next = now + doubling(stale_after.clamp(SPACING.0, SPACING.1), LONGEST_WAIT, self.failures);
    }
}
