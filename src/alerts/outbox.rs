//! Which problems are worth a message, and when the next may go. It is given the time and does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::status::{Incident, Trouble};
use serde::Serialize;

/// While the webhook is dead, news of this many problems is kept, the gravest first.
const MOST_WAITING: usize = 100;
/// A problem that is back within this many times `after` is flapping. Its next end is told only once it has
/// stayed away for as long.
const STEADY_AFTERS: u32 = 10;

type Key = (Trouble, String);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Firing,
    Recovered,
}

/// The latest news of one problem.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Alert {
    pub state: State,
    #[serde(flatten)]
    pub incident: Incident,
    /// How often it began or grew since the last message.
    pub times: u64,
}

/// A problem that has been told.
struct Firing {
    incident: Incident,
    /// How much it is known to cover, and since when it has covered more.
    told: usize,
    grown_since: Option<Timestamp>,
    flaps: bool,
    gone_since: Option<Timestamp>,
}

pub(super) struct Outbox {
    after: Duration,
    every: Duration,
    firing: BTreeMap<Key, Firing>,
    /// When each problem that has lately ended did so.
    recovered: BTreeMap<Key, Timestamp>,
    waiting: BTreeMap<Key, Alert>,
    last_try: Option<Timestamp>,
}

impl Outbox {
    pub fn new(after: Duration, every: Duration) -> Outbox {
        Outbox {
            after,
            every,
            firing: BTreeMap::new(),
            recovered: BTreeMap::new(),
            waiting: BTreeMap::new(),
            last_try: None,
        }
    }

    fn deserves_alert(&self, kind: Trouble, since: Timestamp, now: Timestamp) -> bool {
        match kind {
            Trouble::FeedDown
            | Trouble::OrderUnknown
            | Trouble::StoreDown
            | Trouble::Stalled
            | Trouble::Unreachable
            | Trouble::BotClosed
            | Trouble::CallsFailing
            | Trouble::Waiting
            | Trouble::StoreSlow
            | Trouble::Throttle => now.duration_since(since).unsigned_abs() >= self.after,
            _ => true,
        }
    }

    pub fn handle_problems(&mut self, mut problems: Vec<Incident>, now: Timestamp) {
        let is_told = |problem: &Incident| self.firing.contains_key(&(problem.kind, problem.subject.clone()));
        problems.retain(|problem| is_told(problem) || self.deserves_alert(problem.kind, problem.since, now));
        let steady = self.after * STEADY_AFTERS;
        let is_lately = |time: Timestamp| now.duration_since(time).unsigned_abs() < steady;
        self.recovered.retain(|_, time| is_lately(*time));
        let mut earlier = std::mem::take(&mut self.firing);
        for problem in problems {
            let key = (problem.kind, problem.subject.clone());
            if problem.kind == Trouble::ActorFailed {
                // Its crash loop has ended, but not in recovery.
                earlier.remove(&(Trouble::CrashLoop, key.1.clone()));
            }
            // One feed that is always polled, or one order that stays unknown, must not hide the next.
            let known = earlier.remove(&key);
            let flaps =
                self.recovered.remove(&key).is_some() || known.as_ref().is_some_and(|known| known.flaps);
            let told = known.as_ref().map_or(0, |known| known.told).min(problem.count);
            let grown_since = known.map_or(Some(problem.since), |known| known.grown_since).unwrap_or(now);
            let mut firing = Firing {
                told,
                grown_since: (problem.count > told).then_some(grown_since),
                incident: problem,
                flaps,
                gone_since: None,
            };
            if firing.grown_since.take_if(|since| self.deserves_alert(key.0, *since, now)).is_some() {
                firing.told = firing.incident.count;
                self.tell(key.clone(), State::Firing, firing.incident.clone());
            }
            self.firing.insert(key, firing);
        }
        for (key, mut over) in earlier {
            let gone_since = *over.gone_since.get_or_insert(now);
            if over.flaps && is_lately(gone_since) {
                self.firing.insert(key, over);
            } else {
                self.recovered.insert(key.clone(), gone_since);
                self.tell(key, State::Recovered, over.incident.ended(gone_since));
            }
        }
    }

    fn tell(&mut self, key: Key, state: State, incident: Incident) {
        let times = self.waiting.get(&key).map_or(0, |alert| alert.times) + u64::from(state == State::Firing);
        self.waiting.insert(key, Alert { state, incident, times });
        if self.waiting.len() > MOST_WAITING {
            self.waiting.pop_last();
        }
    }

    /// The next message, if one is due. The `last` before a stop does not wait for its turn.
    pub fn poll(&mut self, last: bool, now: Timestamp) -> Option<Vec<Alert>> {
        let rested = self.last_try.is_none_or(|tried| now.duration_since(tried).unsigned_abs() >= self.every);
        if self.waiting.is_empty() || !(rested || last) {
            return None;
        }
        self.last_try = Some(now);
        Some(self.waiting.values().cloned().collect())
    }

    /// The message has told its first `count` alerts. The rest go in the next.
    pub fn handle_delivered(&mut self, count: usize) {
        (0..count).for_each(|_| drop(self.waiting.pop_first()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When it went, and each alert's kind, state and count.
    type Message = (i64, Vec<(Trouble, State, u64)>);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// The messages of twenty minutes, in which `problems` says what is wrong at each second, and since when.
    fn messages(works_from: i64, problems: impl Fn(i64) -> Vec<(Trouble, i64)>) -> Vec<Message> {
        let (mut outbox, mut sent) =
            (Outbox::new(Duration::from_secs(60), Duration::from_secs(30)), Vec::new());
        for second in 0..1200 {
            let incident = |(kind, since)| Incident::new(kind, "x".into(), String::new(), at(since));
            outbox.handle_problems(problems(second).into_iter().map(incident).collect(), at(second));
            if let Some(alerts) = outbox.poll(false, at(second)).filter(|_| second >= works_from) {
                outbox.handle_delivered(alerts.len());
                sent.push((
                    second,
                    alerts.iter().map(|one| (one.incident.kind, one.state, one.times)).collect(),
                ));
            }
        }
        sent
    }

    #[test]
    fn a_feed_alerts_only_if_it_stays_down_and_again_when_it_recovers() {
        let down_for = |length| {
            messages(0, |second| Vec::from_iter((second < length).then_some((Trouble::FeedDown, 0))))
        };
        assert_eq!(down_for(60), []);
        let (firing, recovered) =
            ((Trouble::FeedDown, State::Firing, 1), (Trouble::FeedDown, State::Recovered, 0));
        assert_eq!(down_for(200), [(60, vec![firing]), (200, vec![recovered])]);
    }

    #[test]
    fn a_problem_that_flaps_is_told_twice_and_ends_once_it_has_stayed_away() {
        let sent = messages(0, |second| {
            Vec::from_iter((second < 500 && second % 100 < 45).then_some((Trouble::QuotaRefused, second)))
        });
        let states = Vec::from_iter(sent.iter().map(|(second, alerts)| (*second, alerts[0].1)));
        let [firing, recovered] = [State::Firing, State::Recovered];
        assert_eq!(states, [(0, firing), (45, recovered), (100, firing), (1045, recovered)]);
    }

    #[test]
    fn a_problem_that_stands_is_told_again_once_it_has_stayed_larger() {
        let mut outbox = Outbox::new(Duration::from_secs(60), Duration::from_secs(1));
        let told = (0..600).filter_map(|second| {
            let mut down = Incident::new(Trouble::FeedDown, "x".into(), String::new(), at(0));
            down.count = match second {
                100..110 | 200..300 | 400..500 => 40,
                _ => 2,
            };
            outbox.handle_problems(vec![down], at(second));
            let alerts = outbox.poll(false, at(second))?;
            outbox.handle_delivered(alerts.len());
            Some((second, alerts[0].incident.count))
        });
        assert_eq!(Vec::from_iter(told), [(60, 2), (260, 40), (460, 40)]);
    }

    #[test]
    fn what_one_message_had_no_room_for_goes_in_the_next() {
        let mut outbox = Outbox::new(Duration::ZERO, Duration::from_secs(1));
        let ban = |subject: &str| Incident::new(Trouble::Ban, subject.into(), String::new(), at(0));
        outbox.handle_problems(vec![ban("a"), ban("b"), ban("c")], at(0));
        assert_eq!(outbox.poll(false, at(0)).unwrap().len(), 3);
        outbox.handle_delivered(2);
        let next = outbox.poll(false, at(1)).unwrap();
        assert_eq!(Vec::from_iter(next.iter().map(|alert| &alert.incident.subject)), ["c"]);
    }

    #[test]
    fn what_a_dead_webhook_missed_is_told_in_one_message() {
        let sent = messages(100, |second| match second {
            0..10 => vec![(Trouble::Ban, 0)],
            10..20 => vec![(Trouble::CrashLoop, 10)],
            _ => vec![(Trouble::ActorFailed, 20)],
        });
        let told = [
            (Trouble::ActorFailed, State::Firing, 1),
            (Trouble::Ban, State::Recovered, 1),
            (Trouble::CrashLoop, State::Firing, 1),
        ];
        assert_eq!(sent, [(120, told.to_vec())]);
    }
}
