//! The rules of a venue's public data: many subscriptions, over a pool of sockets, with REST beside them.
//!
//! After any input, the driver calls [`FeedRules::poll`] if [`FeedRules::needs_poll`] is set, and every
//! tenth of a second from [`FeedRules::rest_until`]. It then empties the outbox.

use std::collections::HashMap;
use std::time::Duration;

use foldhash::fast::FixedState;
use jiff::Timestamp;
use rand::rngs::SmallRng;

use super::jobs::{Fetched, Job};
use super::outbox::Outbox;
use super::pool::{Pool, Steer};
use super::statuses::{StatusSource, Statuses};
use super::stream::{Stream, WarmUp};
use crate::backoff::doubling;
use crate::connection::Happening;
use crate::error::FeedError;
use crate::event::{Candle, Event, FeedState, Latest};
use crate::profile::StreamProfile;
use crate::telemetry::FeedSample;
use crate::time::Time;
use crate::topic::{Channel, Topic};
use crate::venue::Item;

/// While the venue's list of symbols cannot be had, it is asked for again after these waits, doubling.
const RECHECK_SYMBOLS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(120));

/// The differences that all of a venue's books may hold for their snapshots, and how often that is enforced.
pub(super) const MOST_HELD_BYTES: usize = 32 << 20;
const TRIM_EVERY: Duration = Duration::from_millis(250);

/// While every stream is calm they are looked over this often, or fifty times within `stale_after`.
const LONGEST_REST: Duration = Duration::from_millis(500);

/// The present, on our clock and on the venue's.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Now {
    pub time: Time,
    pub venue: Timestamp,
}

type PollBatch = Box<dyn Fn(Channel) -> usize + Send>;

pub(crate) struct FeedRules {
    venue: &'static str,
    profile: StreamProfile,
    poll_batch: PollBatch,
    pool: Pool,
    streams: HashMap<Topic, Stream, FixedState>,
    /// Subscriptions, with their warm-up, whose symbol has yet to be looked up.
    applicants: Vec<(usize, Topic, usize)>,
    /// Topics that were let in while the list of symbols could not be had, and when to try again.
    unchecked: (Vec<Topic>, Time),
    failed_lookups: u32,
    statuses: Statuses,
    trim_at: Time,
    /// Whether a lookup of symbols, a staleness check and a fallback call are out. Each goes one at a time.
    looking_up: bool,
    checking: bool,
    polling: bool,
    jobs: Vec<Job>,
    pub outbox: Outbox,
    pub needs_poll: bool,
    pub rest_until: Time,
    /// Whether the market data needs a key.
    pub needs_key: bool,
    pub status_source: StatusSource,
}

impl FeedRules {
    pub fn new(
        venue: &'static str,
        profile: StreamProfile,
        copies: usize,
        poll_batch: PollBatch,
        random: SmallRng,
    ) -> FeedRules {
        FeedRules {
            venue,
            pool: Pool::new(profile.clone(), copies, random),
            profile,
            poll_batch,
            streams: HashMap::default(),
            applicants: Vec::new(),
            unchecked: (Vec::new(), Time(0)),
            failed_lookups: 0,
            statuses: Statuses::default(),
            trim_at: Time(0),
            looking_up: false,
            checking: false,
            polling: false,
            jobs: Vec::new(),
            outbox: Outbox::default(),
            needs_poll: false,
            rest_until: Time(0),
            needs_key: false,
            status_source: StatusSource::None,
        }
    }

    pub fn latest(&self, topic: Topic, now: Time) -> Option<Latest> {
        self.streams.get(&topic)?.latest(now)
    }

    pub fn sample(&self, now: Time) -> Vec<FeedSample> {
        let applicants = self
            .applicants
            .iter()
            .map(|(_, topic, _)| *topic)
            .filter(|topic| !self.streams.contains_key(topic));
        let waiting = applicants.map(|topic| FeedSample::new(topic, FeedState::Connecting, None));
        self.streams.values().map(|stream| stream.sample(now)).chain(waiting).collect()
    }

    pub fn handle_subscribe(&mut self, subscriber: usize, topic: Topic, warm_up: usize) {
        self.outbox.admit(subscriber);
        self.needs_poll = true;
        let Some(stream) = self.streams.get_mut(&topic) else {
            self.outbox.tell(subscriber, [Event::feed(self.venue, topic, FeedState::Connecting, None)]);
            return self.applicants.push((subscriber, topic, warm_up));
        };
        self.outbox.tell(subscriber, stream.greeting());
        self.admit(subscriber, topic, warm_up);
    }

    fn admit(&mut self, subscriber: usize, topic: Topic, count: usize) {
        let Some(stream) = self.streams.get_mut(&topic) else { return };
        if stream.warming.iter().any(|warm_up| warm_up.subscriber == subscriber && warm_up.count >= count) {
            return;
        }
        stream.warming.retain(|warm_up| warm_up.subscriber != subscriber);
        stream.subscribers.retain(|known| *known != subscriber);
        if let (Channel::Candles(interval), 1..) = (topic.channel, count)
            && let Some(end) = stream.history_end()
        {
            stream.warming.push(WarmUp { subscriber, end, count, since: Vec::new() });
            self.jobs.push(Job::History { symbol: topic.symbol, interval, end, count, subscriber });
        } else {
            stream.subscribers.push(subscriber);
        }
    }

    pub fn handle_unsubscribe(&mut self, subscriber: usize, topic: Topic) {
        self.applicants.retain(|applicant| (applicant.0, applicant.1) != (subscriber, topic));
        let Some(stream) = self.streams.get_mut(&topic) else { return };
        stream.subscribers.retain(|known| *known != subscriber);
        stream.warming.retain(|warm_up| warm_up.subscriber != subscriber);
        if stream.subscribers.is_empty() && stream.warming.is_empty() {
            self.streams.remove(&topic);
            self.pool.remove(topic);
            self.needs_poll = true;
        }
    }

    /// Runs `change` on a stream, and delivers what comes of it.
    #[inline]
    fn with(&mut self, topic: Topic, now: Time, change: impl FnOnce(&mut Stream, &mut Vec<Event>)) {
        if let Some(stream) = self.streams.get_mut(&topic) {
            let start = self.outbox.events.len();
            change(stream, &mut self.outbox.events);
            self.needs_poll |= stream.deliver(&mut self.outbox, start, now);
        }
    }

    /// Returns the emptied batch.
    pub fn handle_news(&mut self, connection: u64, what: Happening, now: Time) -> Vec<Item> {
        let (socket, lost) =
            (self.pool.socket_of(connection), matches!(what, Happening::Down | Happening::Refused(_)));
        match what {
            Happening::Items(mut items) => {
                self.outbox.events.reserve_exact(items.len());
                for item in &items {
                    let topic = item.topic();
                    let Some(socket) = socket else { break };
                    self.with(topic, now, |stream, out| stream.handle_item(item, socket, now, out));
                }
                items.clear();
                return items;
            }
            Happening::Garbled => {
                self.streams.values_mut().for_each(|stream| stream.handle_garbled(socket.unwrap_or(0)))
            }
            Happening::Declined(topics) => {
                for topic in topics {
                    let carrier = self.pool.newest_carrier(topic);
                    self.with(topic, now, |stream, _| stream.handle_carrier(carrier, true, now));
                }
            }
            Happening::Refused(cause) if self.needs_key => {
                // The key that was refused is the one that polls would use.
                let topics = self.pool.topics_of(connection);
                topics
                    .into_iter()
                    .for_each(|topic| self.fail(topic, FeedError::BadCredential(cause.clone())));
            }
            Happening::Opened => self.pool.handle_opened(connection, now),
            Happening::Confirmed(topics) => self.pool.handle_confirmed(connection, topics),
            Happening::ShutdownNotice => self.pool.replace_connection(connection, now),
            Happening::Down | Happening::Refused(_) => self.pool.handle_down(connection),
        }
        for topic in self.pool.topics_of(connection) {
            let carrier = self.pool.newest_carrier(topic);
            self.with(topic, now, |stream, _| stream.handle_carrier(carrier, lost, now));
        }
        self.needs_poll = true;
        Vec::new()
    }

    /// The actor lost a message, so nothing that it was waiting for can be counted on.
    pub fn handle_restart(&mut self, now: Time) -> Vec<Steer> {
        (self.looking_up, self.checking, self.polling) = (false, false, false);
        self.statuses = Statuses::default();
        self.needs_poll = true;
        self.streams.values_mut().for_each(|stream| stream.handle_restart(now));
        self.pool.close_all()
    }

    /// `fetched` is `None` if the job failed.
    pub fn handle_fetched(&mut self, job: Job, fetched: Option<Fetched>, now: Now) {
        self.needs_poll = true;
        let (channel, symbol) = match job {
            Job::Listed(topics) => return self.handle_listed(topics, fetched, now),
            Job::Statuses(topics) => return self.handle_statuses(topics, fetched, now.time),
            Job::Poll { topics, fallback, asked, .. } => {
                *(if fallback { &mut self.polling } else { &mut self.checking }) = false;
                let polled = if let Some(Fetched::Polled(events)) = fetched { events } else { Vec::new() };
                let by_symbol: HashMap<_, _> =
                    polled.iter().map(|event| (event.origin().1.symbol, event)).collect();
                for topic in topics {
                    let polled = by_symbol.get(topic.symbol).copied();
                    self.with(topic, now.time, |stream, out| {
                        stream.handle_poll(polled, asked, now.time, out)
                    });
                }
                return;
            }
            Job::History { symbol, interval, subscriber, end, count } => {
                let topic = Topic { channel: Channel::Candles(interval), symbol };
                return self.handle_history(topic, (subscriber, end, count), fetched);
            }
            Job::Trades { symbol, background, .. } => {
                self.polling &= !background;
                (Channel::Trades, symbol)
            }
            Job::Candles { symbol, interval, .. } => (Channel::Candles(interval), symbol),
            Job::Snapshot { symbol } => (Channel::Book, symbol),
        };
        self.with(Topic { channel, symbol }, now.time, |stream, out| {
            stream.handle_fetched(&job, fetched, now, out)
        });
    }

    /// `asked` is a warm-up's subscriber, end and count. One that has been replaced since is not served by it.
    fn handle_history(&mut self, topic: Topic, asked: (usize, Timestamp, usize), fetched: Option<Fetched>) {
        let Some(stream) = self.streams.get_mut(&topic) else { return };
        let is_served = |warm_up: &mut WarmUp| (warm_up.subscriber, warm_up.end, warm_up.count) == asked;
        let Some(WarmUp { subscriber, since, .. }) = stream.warming.extract_if(.., is_served).next() else {
            return;
        };
        match fetched {
            Some(Fetched::Candles { candles, .. }) => {
                let closed = |candle| Event::Candle(Candle { closed: true, ..candle }.into());
                self.outbox.tell(subscriber, candles.into_iter().map(closed));
            }
            _ => self.outbox.tell(subscriber, [Event::gap(self.venue, topic)]),
        }
        self.outbox.tell(subscriber, since);
        stream.subscribers.push(subscriber);
    }

    fn handle_statuses(&mut self, topics: Vec<Topic>, fetched: Option<Fetched>, now: Time) {
        self.statuses.handle_done(fetched.is_some(), self.status_source, self.profile.stale_after, now);
        let Some(Fetched::Objections(halts)) = fetched else { return };
        let mut halts: HashMap<_, _> = halts.into_iter().collect();
        for topic in topics {
            self.with(topic, now, |stream, _| stream.handle_status(halts.remove(&topic), Some(now)));
        }
    }

    fn handle_listed(&mut self, topics: Vec<Topic>, fetched: Option<Fetched>, now: Now) {
        self.looking_up = false;
        let mut verdicts: HashMap<Topic, Option<FeedError>> =
            topics.iter().map(|topic| (*topic, None)).collect();
        match fetched {
            Some(Fetched::Objections(objections)) => {
                self.failed_lookups = 0;
                verdicts.extend(objections.into_iter().map(|(topic, error)| (topic, Some(error))));
            }
            // The stream may work although REST does not.
            _ => {
                self.failed_lookups = self.failed_lookups.saturating_add(1);
                let wait = doubling(RECHECK_SYMBOLS.0, RECHECK_SYMBOLS.1, self.failed_lookups);
                self.unchecked = (topics.iter().chain(&self.unchecked.0).copied().collect(), now.time + wait);
            }
        }
        let judged: Vec<_> =
            self.applicants.extract_if(.., |(_, topic, _)| verdicts.contains_key(topic)).collect();
        for (subscriber, topic, warm_up) in judged {
            self.streams.entry(topic).or_insert_with(|| {
                let mut stream = Stream::new(self.venue, topic, &self.profile, now);
                if !stream.polled_only {
                    self.pool.add(topic);
                }
                // A topic that was dropped a moment ago may never have left its socket.
                stream.handle_carrier(self.pool.newest_carrier(topic), self.pool.is_down(topic), now.time);
                stream
            });
            self.admit(subscriber, topic, warm_up);
        }
        for topic in topics {
            match verdicts.remove(&topic).flatten() {
                halt @ Some(FeedError::NotTrading { .. }) => {
                    self.with(topic, now.time, |stream, _| stream.handle_status(halt, None));
                }
                Some(error) => self.fail(topic, error),
                None => {}
            }
        }
        self.jobs.retain(|job| match *job {
            Job::History { symbol, interval, .. } => {
                self.streams.contains_key(&Topic { channel: Channel::Candles(interval), symbol })
            }
            _ => true,
        });
    }

    /// Ends a subscription for everyone.
    fn fail(&mut self, topic: Topic, error: FeedError) {
        let Some(stream) = self.streams.remove(&topic) else { return };
        self.pool.remove(topic);
        let failed = Event::feed(self.venue, topic, FeedState::Failed, Some(error));
        let everyone =
            stream.subscribers.iter().chain(stream.warming.iter().map(|warm_up| &warm_up.subscriber));
        everyone.for_each(|subscriber| self.outbox.tell(*subscriber, [failed.clone()]));
    }

    /// What to do with the sockets, and what to ask of REST.
    pub fn poll(&mut self, now: Now) -> (Vec<Steer>, Vec<Job>) {
        let open = self.profile.hours.is_open(now.venue);
        let mut calm = true;
        for (topic, stream) in &mut self.streams {
            let start = self.outbox.events.len();
            let open = if topic.channel == Channel::Raw {
                self.profile.hours.of(topic).is_open(now.venue)
            } else {
                open
            };
            stream.handle_hours(open, now.time, &mut self.outbox.events);
            if stream.went_stale(now.time) {
                self.pool.replace_carriers(*topic, stream.first_trusted, now.time);
                stream.handle_carrier(self.pool.newest_carrier(*topic), false, now.time);
            }
            self.jobs.extend(stream.poll_fetch(now, &mut self.outbox.events));
            stream.deliver(&mut self.outbox, start, now.time);
            calm &= stream.is_calm();
        }
        self.rest_until =
            if calm { now.time + LONGEST_REST.min(self.profile.stale_after / 50) } else { now.time };
        if !self.looking_up {
            let mut topics: Vec<_> = self.applicants.iter().map(|(_, topic, _)| *topic).collect();
            if now.time >= self.unchecked.1 {
                topics.append(&mut self.unchecked.0);
            }
            self.looking_up = !topics.is_empty();
            self.jobs.extend(self.looking_up.then_some(Job::Listed(topics)));
        }
        let source = self.status_source;
        if source != StatusSource::None {
            let dues =
                self.streams.iter().filter_map(|(topic, stream)| Some((stream.status_due(source)?, *topic)));
            self.jobs.extend(self.statuses.poll(dues, source, now.time));
        }
        if self.profile.books_are_diffs && now.time >= self.trim_at {
            self.trim_at = now.time + TRIM_EVERY;
            self.trim_books();
        }
        if !self.checking {
            let check = self.next_poll(false, now.time).map(|(_, job)| job);
            self.checking = check.is_some();
            self.jobs.extend(check);
        }
        if !self.polling {
            let fetches = self.streams.values().filter_map(|stream| stream.fallback_fetch(now.time));
            let oldest = fetches.chain(self.next_poll(true, now.time)).min_by_key(|(due, _)| *due);
            self.polling = oldest.is_some();
            self.jobs.extend(oldest.map(|(_, job)| job));
        }
        self.needs_poll = false;
        (self.pool.poll(now.time), std::mem::take(&mut self.jobs))
    }

    /// Gives each book that awaits a snapshot an equal share of the room for differences.
    fn trim_books(&mut self) {
        let waiting: Vec<_> = self.streams.values_mut().filter_map(Stream::waiting_book).collect();
        let share = MOST_HELD_BYTES / waiting.len().max(1);
        waiting.into_iter().for_each(|depth| depth.trim(share));
    }

    #[cfg(test)]
    pub(super) fn held_bytes(&mut self) -> usize {
        self.streams.values_mut().filter_map(Stream::waiting_book).map(|depth| depth.held_bytes()).sum()
    }

    /// One call for the longest overdue question of this kind, and for others that it answers as well.
    fn next_poll(&self, fallback: bool, now: Time) -> Option<(Time, Job)> {
        let questions = self.streams.iter().filter_map(|(topic, stream)| {
            let (channel, stands_in, due) = stream.question()?;
            (stands_in == fallback).then_some((due, channel, *topic))
        });
        let (due, channel, _) = questions.clone().min().filter(|(due, ..)| *due <= now)?;
        // Those that are nearly due come along, or each would soon cost a call of its own.
        let soon = now + self.profile.stale_after / 4;
        let mut batch: Vec<_> =
            questions.filter(|question| question.1 == channel && question.0 <= soon).collect();
        batch.sort_unstable();
        let topics = batch.into_iter().take((self.poll_batch)(channel)).map(|(.., topic)| topic).collect();
        Some((due, Job::Poll { channel, topics, fallback, asked: now }))
    }
}
