//! What one venue's samples add up to: its figures, and what is wrong.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::feeds::{Feeds, new_feed};
use super::past::Past;
use super::sample::{FeedSample, PauseKind, PauseSample, Problem, Sample};
use super::status::{Feed, Incident, Trouble, VenueStatus};
use crate::event::FeedState;
use crate::topic::{Channel, Topic};

const CONNECT_WITHIN: SignedDuration = SignedDuration::from_secs(10);
const STALLED_AFTER: SignedDuration = SignedDuration::from_secs(15);
/// Every start and every dial waits a moment, so a wait is a problem only once it has lasted this long.
const USUAL_WAIT: SignedDuration = SignedDuration::from_millis(1500);
/// Failed subscriptions beyond this many are not listed.
const MOST_FAILED: usize = 100;
/// A problem's detail names this many of the things that it covers.
const MOST_NAMED: usize = 3;

#[derive(Debug, Default)]
pub(super) struct VenueView {
    /// All but its feeds and its stored disconnects.
    pub status: VenueStatus,
    pub pasts: BTreeMap<String, Past>,
    feeds: Feeds,
    /// What the gateway carries for bots.
    relayed: Feeds,
    /// Subscriptions that were refused, which their venue has forgotten.
    failed: BTreeMap<Topic, Feed>,
    sampled: Option<Timestamp>,
    pauses: Vec<PauseSample>,
    /// The problems that the last sample named.
    sampled_problems: Vec<Problem>,
}

/// Problems by kind and part. Those that share both become one, which counts them and names the first few.
struct Grouped<'a> {
    venue: &'a str,
    now: Timestamp,
    groups: BTreeMap<(Trouble, &'a str), (Incident, Vec<String>)>,
}

impl<'a> Grouped<'a> {
    fn add(&mut self, kind: Trouble, part: &'a str, detail: impl FnOnce() -> String) -> &mut Incident {
        let (incident, details) = self.groups.entry((kind, part)).or_insert_with(|| {
            let venue = self.venue;
            let subject = if part.is_empty() { venue.to_owned() } else { format!("{venue}/{part}") };
            (Incident { count: 0, ..Incident::new(kind, subject, String::new(), self.now) }, Vec::new())
        });
        incident.count += 1;
        if details.len() < MOST_NAMED {
            details.push(detail());
        }
        incident
    }

    fn finish(self) -> Vec<Incident> {
        let finish = |(incident, details): (Incident, Vec<String>)| {
            let rest = match incident.count - details.len() {
                0 => String::new(),
                more => format!(" +{more}"),
            };
            Incident { detail: details.join(", ") + &rest, ..incident }
        };
        self.groups.into_values().map(finish).collect()
    }
}

impl VenueView {
    pub fn handle_sample(&mut self, mut sample: Sample, now: Timestamp) {
        let mut quota = sample.quota;
        for (name, limit) in &mut quota.limits {
            if limit.used + limit.permits + limit.queued > 0 || self.pasts.contains_key(name) {
                self.pasts.entry(name.clone()).or_default().add(limit, now);
            }
        }
        self.pasts.retain(|name, _| quota.limits.contains_key(name));
        let known: BTreeMap<_, _> =
            self.status.unknown_orders.iter().map(|order| (&order.id, order.since)).collect();
        for order in &mut sample.unknown_orders {
            order.since = known.get(&order.id).copied().unwrap_or(now);
        }
        let live = sample.feeds.iter().filter(|feed| feed.state == FeedState::Live);
        live.for_each(|feed| drop(self.failed.remove(&feed.topic)));
        self.feeds.handle_own(sample.feeds, sample.clock_offset, &mut self.status, now);

        let mut problems = sample.problems;
        if quota.halted {
            problems.push(Problem { since: quota.halted_since, ..Problem::new(Trouble::Halted, "", "") });
        }
        if quota.store_down {
            problems.push(Problem::new(Trouble::StoreDown, "", quota.store_problem.unwrap_or_default()));
        }
        for wait in problems.iter_mut().filter(|problem| problem.kind == Trouble::Waiting) {
            let mut earlier = self.sampled_problems.iter();
            let earlier = earlier.find(|known| known.kind == wait.kind && known.part == wait.part);
            wait.since = wait.since.or(earlier.and_then(|known| known.since)).or(Some(now));
        }
        self.sampled_problems = problems;
        self.sampled = Some(now);
        self.pauses = quota.pauses;
        self.status.dry_run = sample.dry_run;
        self.status.read_only = sample.read_only;
        self.status.limits = quota.limits;
        self.status.processes = quota.processes;
        self.status.calls = sample.calls;
        self.status.refusals = sample.refusals;
        self.status.caps = sample.caps;
        self.status.unknown_orders = sample.unknown_orders;
    }

    pub fn handle_relayed(&mut self, samples: Vec<FeedSample>, now: Timestamp) {
        self.relayed.handle_relayed(samples, &mut self.status, now);
    }

    pub fn handle_feed_failed(&mut self, topic: Topic, error: String, now: Timestamp) {
        if self.failed.len() < MOST_FAILED {
            let failed = Feed { error: Some(error), ..new_feed(topic, FeedState::Failed, now) };
            self.failed.entry(topic).or_insert(failed);
        }
    }

    pub fn handle_unsubscribed(&mut self, topic: Topic) {
        self.failed.remove(&topic);
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Feed> + Clone {
        let working = self.feeds.all.iter().filter(|(topic, _)| !self.failed.contains_key(topic));
        working.map(|(_, feed)| feed).chain(self.failed.values()).chain(self.relayed.all.values())
    }

    /// What is wrong with the venue, each dated `now` unless its beginning is known.
    pub fn problems(&self, venue: &str, now: Timestamp) -> Vec<Incident> {
        let mut all = Grouped { venue, now, groups: BTreeMap::new() };
        let sampled = self.sampled.unwrap_or(now);
        if now.duration_since(sampled) >= STALLED_AFTER {
            all.add(Trouble::Stalled, "", String::new);
        }
        for order in &self.status.unknown_orders {
            all.add(Trouble::OrderUnknown, "", || format!("{} {}", order.symbol, order.id));
        }
        for pause in &self.pauses {
            let kind = match pause.kind {
                PauseKind::Throttle => Trouble::Throttle,
                PauseKind::Ban => Trouble::Ban,
                PauseKind::Blocked => Trouble::Blocked,
            };
            let incident = all.add(kind, &pause.scope, String::new);
            incident.since = pause.since.unwrap_or(now);
            // A block's time left is only that until its next probe.
            incident.until = sampled.checked_add(pause.left).ok().filter(|_| kind != Trouble::Blocked);
        }
        for problem in &self.sampled_problems {
            let since = problem.since.unwrap_or(now);
            if problem.kind != Trouble::Waiting || sampled.duration_since(since) >= USUAL_WAIT {
                let incident = all.add(problem.kind, &problem.part, || problem.detail.clone());
                incident.since = incident.since.min(since);
            }
        }
        self.add_feed_problems(&mut all, now);
        all.finish()
    }

    fn add_feed_problems(&self, all: &mut Grouped<'_>, now: Timestamp) {
        for feed in self.feeds() {
            let kind = match feed.state {
                FeedState::Failed => Trouble::FeedFailed,
                FeedState::Stale | FeedState::Fallback => Trouble::FeedDown,
                FeedState::Connecting if now.duration_since(feed.since) >= CONNECT_WITHIN => {
                    Trouble::FeedDown
                }
                _ => continue,
            };
            all.add(kind, "", || match &feed.error {
                Some(error) => format!("{} {}: {error}", feed.channel, feed.symbol),
                None => format!("{} {}", feed.channel, feed.symbol),
            });
        }
        // An account's socket fails only for its key.
        for (topic, feed) in self.feeds.all.iter().filter(|(topic, _)| topic.channel == Channel::Orders) {
            if let Some(error) = &feed.error {
                all.groups.remove(&(Trouble::CredentialRefused, topic.symbol));
                all.add(Trouble::CredentialRefused, topic.symbol, || error.clone());
            }
        }
    }
}
