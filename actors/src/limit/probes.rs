//! Trying one call at a time, ever more slowly, after a refusal that states no wait.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Lane;
use crate::backoff::doubling;
use crate::time::Time;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT_OF_A_CANCEL: Duration = Duration::from_secs(15);
/// A block that no call has tested for this long is forgotten.
const UNTESTED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Probes {
    since: Time,
    refusals: u32,
    due: Time,
    /// The ticket of the probe that awaits its reply.
    out: Option<u64>,
}

impl Probes {
    /// After a first refusal at `refused`.
    pub fn new(refused: Time) -> Probes {
        Probes { since: refused, refusals: 1, due: refused + FIRST_WAIT, out: None }
    }

    pub fn next_turn(&self) -> Time {
        if self.out.is_some() { Time::NEVER } else { self.due }
    }

    pub fn sent(&mut self, ticket: u64) {
        self.out = Some(ticket);
    }

    /// Takes the end of any call. True if that call was the probe, and got through.
    pub fn settled(&mut self, ticket: u64, answered: bool, lane: Lane, now: Time) -> bool {
        if self.out.take_if(|probe| *probe == ticket).is_none() {
            return false;
        }
        let longest = if lane == Lane::Cancel { LONGEST_WAIT_OF_A_CANCEL } else { LONGEST_WAIT };
        self.refusals = self.refusals.saturating_add(1);
        self.due = now + doubling(FIRST_WAIT, longest, self.refusals);
        answered
    }
}

/// The routes that a firewall has refused, by a key such as `ip/GET /api/v3/depth`.
///
/// A 403 may concern one request alone, so it is neither stored nor shared with other processes.
#[derive(Debug, Default)]
pub(super) struct Blocks(BTreeMap<String, Probes>);

impl Blocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns when the route is next tried. A wait that the reply `stated` is honoured up to a minute.
    pub fn impose(&mut self, key: String, stated: Option<Duration>, now: Time) -> Time {
        let probes = self.0.entry(key).or_insert(Probes::new(now));
        probes.due = probes.due.max(now + stated.unwrap_or_default().min(LONGEST_WAIT));
        probes.due
    }

    pub fn next_turn(&self, key: &str) -> Option<Time> {
        self.0.get(key).map(Probes::next_turn)
    }

    pub fn granted(&mut self, key: &str, ticket: u64) {
        if let Some(probes) = self.0.get_mut(key) {
            probes.sent(ticket);
        }
    }

    pub fn settled(&mut self, ticket: u64, answered: bool, lane: Lane, now: Time) {
        self.0.retain(|_, probes| !probes.settled(ticket, answered, lane, now));
    }

    pub fn forget_untested(&mut self, now: Time) {
        self.0.retain(|_, probes| now < probes.next_turn() + UNTESTED_FOR);
    }

    /// Each block: its key, when it began, and when its next probe is due.
    pub fn in_force(&self) -> impl Iterator<Item = (&str, Time, Time)> {
        self.0.iter().map(|(key, probes)| (key.as_str(), probes.since, probes.due))
    }
}
