//! Everything that telemetry knows. It is given notes and the time, and does no I/O.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::Note;
use super::disconnects::{DisconnectLog, cause_name};
use super::past::CHART_SECONDS;
use super::status::{Crashes, History, Incident, Quota, Status, Trouble};
use super::venue::VenueView;
use crate::request::excerpt;

const MOST_RECENT: usize = 100;
/// Sockets are numbered without end, so the crashes of the longest quiet actor make way past this many.
const MOST_CRASHED: usize = 500;
/// A subscription may name any venue.
const MOST_VENUES: usize = 200;
const CRASH_LOOP: (u64, SignedDuration) = (3, SignedDuration::from_mins(1));
/// Subjects may come from users, so raised problems past this many are not listed.
const MOST_RAISED: usize = 500;
/// How long a problem with no end of its own is shown.
const RAISED_LAPSES: SignedDuration = SignedDuration::from_mins(5);
const CHART_POINTS: i64 = 360;
/// Changes past this many are not logged. They are taken each second, so only a stuck thread comes to that.
const MOST_CHANGES: usize = 4096;

/// Something for the log.
#[derive(Debug)]
pub(super) enum Change {
    Began(Incident),
    Ended(Incident),
    Reconnected(String),
}

#[derive(Debug, Default)]
pub(super) struct Picture {
    started: Timestamp,
    venues: BTreeMap<&'static str, VenueView>,
    quotas: BTreeMap<String, Quota>,
    crashes: BTreeMap<String, Crashes>,
    pub undecodable: BTreeMap<String, u64>,
    problems: BTreeMap<(Trouble, String), Incident>,
    /// What other threads have raised: its detail, and when it lapses if it does.
    raised: BTreeMap<(Trouble, String), (String, Option<Timestamp>)>,
    recent: VecDeque<Incident>,
    changes: Vec<Change>,
    /// Disconnects that the store holds, and those that it has yet to be given.
    pub stored: DisconnectLog,
    pub unsaved: DisconnectLog,
}

impl Picture {
    pub fn new(started: Timestamp) -> Picture {
        Picture { started, ..Picture::default() }
    }

    pub fn handle(&mut self, note: Note, now: Timestamp) {
        match note {
            Note::Reading { venue, limit, used, max, per } => {
                let limit = format!("{venue}/{limit}");
                let readings = self.quotas.get(&limit).map_or(0, |quota| quota.readings) + 1;
                self.quotas.insert(limit, Quota { used, max, per, readings, time: now });
            }
            Note::Crashed { actor, cause, restarts, failed } => {
                let last_cause: String = cause.chars().take(1000).collect();
                let earlier = self.crashes.get(&actor).filter(|crashes| is_fresh(crashes, now));
                let in_a_row = earlier.map_or(0, |crashes| crashes.in_a_row) + 1;
                if !failed {
                    self.remember(Incident::new(Trouble::Restart, actor.clone(), excerpt(&cause), now), now);
                }
                self.crashes
                    .insert(actor, Crashes { restarts, last_cause, last_time: now, in_a_row, failed });
                if self.crashes.len() > MOST_CRASHED {
                    let oldest = self.crashes.iter().min_by_key(|(_, of)| (of.failed, of.last_time));
                    oldest.map(|(name, _)| name.clone()).and_then(|name| self.crashes.remove(&name));
                }
            }
            Note::Undecodable { venue, count, .. } => {
                *self.undecodable.entry(venue.to_owned()).or_default() += count
            }
            Note::Sample { venue, sample } => self.venue(venue).handle_sample(*sample, now),
            Note::Relayed { venue, feeds } => self.venue(venue).handle_relayed(feeds, now),
            Note::Disconnected { venue, connection, cause } => {
                let name = cause_name(&cause);
                *self.venue(venue).status.disconnects.since_start.entry(name.to_owned()).or_default() += 1;
                self.unsaved.count(venue, name, now);
                let detail = excerpt(&cause.to_string());
                self.remember(Incident::new(Trouble::Disconnect, connection, detail, now), now);
            }
            Note::Connected { connection } => self.handle_connected(connection, now),
            Note::Settled { venue, settled } => {
                let incident = Incident::new(Trouble::OrderSettled, venue.to_owned(), settled.order, now);
                self.remember(Incident { outcome: Some(settled.outcome.to_owned()), ..incident }, now);
            }
            Note::FeedFailed { venue, topic, error } => {
                if self.venues.len() < MOST_VENUES {
                    self.venue(venue).handle_feed_failed(topic, excerpt(&error), now)
                }
            }
            Note::Unsubscribed { venue, topic } => {
                self.venues.get_mut(venue).into_iter().for_each(|view| view.handle_unsubscribed(topic))
            }
            Note::Raised { kind, subject, detail, lapses } => {
                let key = (kind, subject);
                if self.raised.len() < MOST_RAISED || self.raised.contains_key(&key) {
                    self.raised.insert(key, (detail, lapses.then(|| now + RAISED_LAPSES)));
                }
            }
            Note::Cleared { kind, subject } => drop(self.raised.remove(&(kind, subject))),
        }
    }

    fn handle_connected(&mut self, connection: String, now: Timestamp) {
        let is_its_loss =
            |past: &&mut Incident| past.kind == Trouble::Disconnect && past.subject == connection;
        if let Some(loss) = self.recent.iter_mut().rfind(is_its_loss).filter(|loss| loss.outcome.is_none()) {
            loss.outcome = Some("reconnected".into());
            loss.until = Some(now);
            self.changes.push(Change::Reconnected(connection));
        }
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    fn venue(&mut self, name: &'static str) -> &mut VenueView {
        self.venues.entry(name).or_default()
    }

    fn remember(&mut self, incident: Incident, ended: Timestamp) {
        self.recent.push_back(incident.ended(ended));
        if self.recent.len() > MOST_RECENT {
            self.recent.pop_front();
        }
    }

    /// Notes which problems have begun and ended, and returns those that stand.
    pub fn review(&mut self, now: Timestamp) -> Vec<Incident> {
        let of_actors = self.crashes.iter().filter_map(|(actor, crashes)| {
            let looping = crashes.in_a_row >= CRASH_LOOP.0 && is_fresh(crashes, now);
            let kind = if crashes.failed {
                Some(Trouble::ActorFailed)
            } else {
                looping.then_some(Trouble::CrashLoop)
            };
            Some(Incident::new(kind?, actor.clone(), excerpt(&crashes.last_cause), now))
        });
        let of_venues = self.venues.iter().flat_map(|(name, view)| view.problems(name, now));
        self.raised.retain(|_, (_, lapses)| lapses.is_none_or(|time| now < time));
        let raised = self.raised.iter();
        let raised = raised
            .map(|((kind, subject), (detail, _))| Incident::new(*kind, subject.clone(), detail.clone(), now));
        let mut earlier = std::mem::take(&mut self.problems);
        for problem in of_actors.chain(of_venues).chain(raised) {
            let key = (problem.kind, problem.subject.clone());
            if self.problems.contains_key(&key) {
                continue;
            }
            if problem.kind == Trouble::ActorFailed {
                // Its loop has ended, but is not a thing of the past.
                earlier.remove(&(Trouble::CrashLoop, key.1.clone()));
            }
            let since = match earlier.remove(&key) {
                Some(known) => known.since.min(problem.since),
                None => {
                    self.changes.push(Change::Began(problem.clone()));
                    problem.since.min(now)
                }
            };
            self.problems.insert(key, Incident { since, ..problem });
        }
        for over in earlier.into_values() {
            self.changes.push(Change::Ended(over.clone().ended(now)));
            self.remember(over, now);
        }
        self.changes.truncate(MOST_CHANGES);
        self.problems.values().cloned().collect()
    }

    pub fn status(&mut self, actors: Vec<String>, now: Timestamp) -> Status {
        let problems = self.review(now);
        let venues = self.venues.iter().map(|(name, view)| {
            let mut venue = view.status.clone();
            venue.feeds = view.feeds().cloned().collect();
            [&self.stored, &self.unsaved]
                .iter()
                .for_each(|log| log.sum_into(&mut venue.disconnects, name, now));
            ((*name).to_owned(), venue)
        });
        Status {
            time: now,
            started: self.started,
            problems,
            recent: self.recent.iter().cloned().collect(),
            venues: venues.collect(),
            quotas: self.quotas.clone(),
            actors,
            crashes: self.crashes.clone(),
            undecodable: self.undecodable.clone(),
        }
    }

    pub fn history(&self, now: Timestamp) -> History {
        let span = (now.as_second() - self.started.as_second()).clamp(1, CHART_SECONDS);
        let step = (span - 1) / CHART_POINTS + 1;
        // Steps lie on a fixed grid, so that a chart does not shimmer as it moves.
        let first = (now.as_second() - span).div_euclid(step) * step;
        let times: Vec<_> = (first..=now.as_second()).step_by(step as usize).collect();
        let mut used = BTreeMap::new();
        for (venue, view) in &self.venues {
            for (limit, past) in &view.pasts {
                let mut peaks = vec![None; times.len()];
                for (second, amount) in past.hour.iter().filter(|(second, _)| *second >= first) {
                    if let Some(peak) = peaks.get_mut(((second - first) / step) as usize) {
                        *peak = Some(*amount).max(*peak);
                    }
                }
                used.insert(format!("{venue}/{limit}"), peaks);
            }
        }
        History { times, used }
    }
}

fn is_fresh(crashes: &Crashes, now: Timestamp) -> bool {
    now.duration_since(crashes.last_time) < CRASH_LOOP.1
}
