//! What one venue's samples add up to: rates, the last minute, the last hour, and what is wrong.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::feeds::{Feeds, new_feed};
use super::sample::{CallTally, FeedSample, PauseKind, PauseSample, Problem, Sample};
use super::status::{Feed, Incident, Limit, Trouble, VenueStatus};
use crate::event::FeedState;
use crate::topic::{Channel, Topic};

pub(super) const CHART_SECONDS: i64 = 3600;
const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const CONNECT_WITHIN: SignedDuration = SignedDuration::from_secs(10);
const STALLED_AFTER: SignedDuration = SignedDuration::from_secs(15);
/// Failed subscriptions beyond this many are not listed.
const MOST_FAILED: usize = 100;

/// A limit's past, from its first use on.
#[derive(Debug, Default)]
pub(super) struct Past {
    /// The samples of the last minute, and the one before them.
    minute: VecDeque<(Timestamp, Limit)>,
    /// Its use, by Unix second.
    pub hour: VecDeque<(i64, u64)>,
}

impl Past {
    /// Remembers a sample, and fills in its figures for the last minute.
    fn add(&mut self, limit: &mut Limit, now: Timestamp) {
        if self.minute.is_empty() {
            self.minute.push_back((now, Limit::default()));
        }
        self.minute.push_back((now, limit.clone()));
        while self.minute.get(1).is_some_and(|(time, _)| now.duration_since(*time) >= MINUTE)
            || self.minute.len() > 120
        {
            self.minute.pop_front();
        }
        let before = &self.minute[0].1;
        for (name, spend) in &mut limit.spenders {
            let earlier = before.spenders.get(name).map_or(0, |spend| spend.total);
            spend.last_minute = spend.total.saturating_sub(earlier);
        }
        let permits = limit.permits.saturating_sub(before.permits).max(1);
        limit.mean_wait_seconds = (limit.waited_seconds - before.waited_seconds) / permits as f64;
        let waits = self.minute.iter().skip(1).map(|(_, sample)| sample.longest_wait_seconds);
        limit.longest_wait_seconds = waits.fold(0.0, f64::max);

        if self.hour.len() == CHART_SECONDS as usize {
            self.hour.pop_front();
        }
        self.hour.reserve_exact(CHART_SECONDS as usize - self.hour.len());
        self.hour.push_back((now.as_second(), limit.used));
    }
}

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
    calls: CallTally,
    pauses: Vec<PauseSample>,
    /// The problems that the last sample named.
    sampled_problems: Vec<Problem>,
}

/// How many there are, and a text that names the first few.
fn some_of<T>(mut items: impl Iterator<Item = T>, name: impl Fn(T) -> String) -> Option<(usize, String)> {
    let first: Vec<_> = items.by_ref().take(3).map(name).collect();
    let more = items.count();
    let rest = if more > 0 { format!(" +{more}") } else { String::new() };
    (!first.is_empty()).then(|| (first.len() + more, first.join(", ") + &rest))
}

impl VenueView {
    pub fn handle_sample(&mut self, sample: Sample, now: Timestamp) {
        let Sample { mut quota, calls, feeds, mut unknown_orders, clock_offset, mut problems, caps } = sample;
        for (name, limit) in &mut quota.limits {
            if limit.used + limit.permits > 0 || self.pasts.contains_key(name) {
                self.pasts.entry(name.clone()).or_default().add(limit, now);
            }
        }
        self.pasts.retain(|name, _| quota.limits.contains_key(name));
        let known: BTreeMap<_, _> =
            self.status.unknown_orders.iter().map(|order| (&order.id, order.since)).collect();
        for order in &mut unknown_orders {
            order.since = known.get(&order.id).copied().unwrap_or(now);
        }
        let live = feeds.iter().filter(|feed| feed.state == FeedState::Live);
        live.for_each(|feed| drop(self.failed.remove(&feed.topic)));
        self.feeds.handle_own(feeds, clock_offset, &mut self.status, now);
        self.status.calls = calls.outcomes().map(|(outcome, count)| (outcome.to_owned(), count)).collect();
        (self.status.limits, self.status.processes) = (quota.limits, quota.processes);
        (self.status.unknown_orders, self.calls, self.sampled) = (unknown_orders, calls, Some(now));
        let of_venue = |kind, detail, since| Problem { kind, part: String::new(), detail, since };
        if quota.halted {
            problems.push(of_venue(Trouble::Halted, String::new(), quota.halted_since));
        }
        if quota.store_down {
            problems.push(of_venue(Trouble::StoreDown, quota.store_problem.unwrap_or_default(), None));
        }
        self.status.caps = caps;
        self.pauses = quota.pauses;
        self.sampled_problems = problems;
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
        let problem = |kind, part: &str, detail| {
            let subject = if part.is_empty() { venue.to_owned() } else { format!("{venue}/{part}") };
            Incident::new(kind, subject, detail, now)
        };
        let is_down = |feed: &&Feed| match feed.state {
            FeedState::Stale | FeedState::Fallback => true,
            FeedState::Connecting => now.duration_since(feed.since) >= CONNECT_WITHIN,
            _ => false,
        };
        let down = some_of(self.feeds().filter(is_down), |feed| format!("{} {}", feed.channel, feed.symbol));
        let failed = some_of(self.feeds().filter(|feed| feed.state == FeedState::Failed), |feed| {
            format!("{} {}: {}", feed.channel, feed.symbol, feed.error.as_deref().unwrap_or_default())
        });
        let orders =
            some_of(self.status.unknown_orders.iter(), |order| format!("{} {}", order.symbol, order.id));
        let one = |stands: bool| stands.then(|| (1, String::new()));
        let stalled = self.sampled.is_some_and(|last| now.duration_since(last) >= STALLED_AFTER);
        let of_venue = [
            (Trouble::FeedDown, down),
            (Trouble::FeedFailed, failed),
            (Trouble::OrderUnknown, orders),
            (Trouble::RetriesExhausted, self.calls.failing(now).map(|text| (1, text.to_owned()))),
            (Trouble::Stalled, one(stalled)),
        ];
        let standing = of_venue.into_iter().filter_map(|(kind, what)| Some((kind, what?)));
        let mut problems: Vec<_> =
            standing.map(|(kind, (count, detail))| Incident { count, ..problem(kind, "", detail) }).collect();

        // An account's socket fails only for its key.
        let sockets = self.feeds.all.iter().filter(|(topic, _)| topic.channel == Channel::Orders);
        let mut refused = self.calls.refused.clone();
        refused.extend(sockets.filter_map(|(topic, feed)| Some((topic.symbol, feed.error.clone()?))));
        problems.extend(refused.into_iter().map(|(key, why)| problem(Trouble::CredentialRefused, key, why)));

        problems.extend(self.pauses.iter().map(|pause| {
            let kind = match pause.kind {
                PauseKind::Throttle => Trouble::Throttle,
                PauseKind::Ban => Trouble::Ban,
                PauseKind::Blocked => Trouble::Blocked,
            };
            let until = self.sampled.and_then(|sampled| sampled.checked_add(pause.left).ok());
            Incident {
                since: pause.since.unwrap_or(now),
                until,
                ..problem(kind, &pause.scope, String::new())
            }
        }));

        let mut alike: BTreeMap<_, Vec<&Problem>> = BTreeMap::new();
        for sampled in &self.sampled_problems {
            alike.entry((sampled.kind, &sampled.part)).or_default().push(sampled);
        }
        for ((kind, part), all) in alike {
            let (count, detail) = some_of(all.iter(), |one| one.detail.clone()).unwrap_or_default();
            let since = all.iter().filter_map(|one| one.since).min().unwrap_or(now);
            problems.push(Incident { count, since, ..problem(kind, part, detail) });
        }
        problems
    }
}
