//! When to ask the venue whether symbols still trade. A halted symbol looks like a quiet one to a poll.

use std::time::Duration;

use super::jobs::Job;
use crate::backoff::doubling;
use crate::time::Time;
use crate::topic::Topic;
use crate::venue::Venue;

/// The least time between two questions is `stale_after`, within these bounds.
const SPACING: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(5));
/// The same where each symbol takes a call, which is also held to a share of the quota.
const SINGLE_SPACING: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MOST_TOPICS: usize = 200;

/// How a venue tells which symbols trade.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StatusSource {
    None,
    /// Only by listing them all.
    Catalog,
    /// By a call for many symbols, which is cheap enough for those that are not silent too.
    Batch,
    /// By a call for each.
    Single,
}

impl StatusSource {
    pub fn of(venue: &dyn Venue) -> StatusSource {
        if venue.halt_request("").is_some() {
            StatusSource::Single
        } else if venue.catalog_request().is_none() {
            StatusSource::None
        } else if venue.instruments_request(&[]).is_some() {
            StatusSource::Batch
        } else {
            StatusSource::Catalog
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Statuses {
    /// When the next question may go. `Time::NEVER` while one is out.
    next: Time,
    failures: u32,
}

impl Statuses {
    /// Takes when each topic is due. Once one is, the next in line come along, since a call costs the same.
    pub fn poll(
        &mut self,
        dues: impl Iterator<Item = (Time, Topic)> + Clone,
        source: StatusSource,
        now: Time,
    ) -> Option<Job> {
        if now < self.next || dues.clone().all(|(due, _)| now < due) {
            return None;
        }
        let mut dues: Vec<_> = dues.collect();
        dues.sort_unstable();
        if let (StatusSource::Single, Some(&(_, first))) = (source, dues.first()) {
            dues.retain(|(_, topic)| topic.symbol == first.symbol);
        }
        self.next = Time::NEVER;
        Some(Job::Statuses(dues.into_iter().take(MOST_TOPICS).map(|(_, topic)| topic).collect()))
    }

    pub fn handle_done(&mut self, answered: bool, source: StatusSource, stale_after: Duration, now: Time) {
        self.failures = if answered { 0 } else { self.failures.saturating_add(1) };
        self.next = now
            + match source {
                StatusSource::Single if answered => SINGLE_SPACING,
                _ => doubling(stale_after.clamp(SPACING.0, SPACING.1), LONGEST_WAIT, self.failures),
            };
    }
}
