//! Which problems are worth a message, and when the next may go. It is given the time and does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::status::{Incident, Trouble};
use serde::Serialize;

/// While the webhook is dead, news of this many problems is kept, the gravest first.
const MOST_WAITING: usize = 100;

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
    /// How often it began since the last message.
    pub times: u64,
}

pub(super) struct Outbox {
    after: Duration,
    every: Duration,
    firing: BTreeMap<Key, Incident>,
    waiting: BTreeMap<Key, Alert>,
    last_try: Option<Timestamp>,
}

impl Outbox {
    pub fn new(after: Duration, every: Duration) -> Outbox {
        Outbox { after, every, firing: BTreeMap::new(), waiting: BTreeMap::new(), last_try: None }
    }

    fn deserves_alert(&self, problem: &Incident, now: Timestamp) -> bool {
        match problem.kind {
            Trouble::Throttle | Trouble::Halted => false,
            Trouble::FeedDown | Trouble::OrderUnknown | Trouble::StoreDown | Trouble::Stalled => {
                now.duration_since(problem.since).unsigned_abs() >= self.after
            }
            _ => true,
        }
    }

    pub fn handle_problems(&mut self, mut problems: Vec<Incident>, now: Timestamp) {
        problems.retain(|problem| self.deserves_alert(problem, now));
        let mut earlier = std::mem::take(&mut self.firing);
        for problem in problems {
            let key = (problem.kind, problem.subject.clone());
            if problem.kind == Trouble::ActorFailed {
                // Its crash loop has ended, but not in recovery.
                earlier.remove(&(Trouble::CrashLoop, key.1.clone()));
            }
            if earlier.remove(&key).is_none() {
                self.tell(key.clone(), State::Firing, problem.clone());
            }
            self.firing.insert(key, problem);
        }
        for (key, over) in earlier {
            self.tell(key, State::Recovered, over.ended(now));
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

    pub fn handle_delivered(&mut self) {
        self.waiting.clear();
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

    /// The messages of five minutes, in which `problems` says what is wrong at each second, and since when.
    fn messages(works_from: i64, problems: impl Fn(i64) -> Vec<(Trouble, i64)>) -> Vec<Message> {
        let (mut outbox, mut sent) =
            (Outbox::new(Duration::from_secs(60), Duration::from_secs(30)), Vec::new());
        for second in 0..300 {
            let incident = |(kind, since)| Incident::new(kind, "x".into(), String::new(), at(since));
            outbox.handle_problems(problems(second).into_iter().map(incident).collect(), at(second));
            if let Some(alerts) = outbox.poll(false, at(second)).filter(|_| second >= works_from) {
                outbox.handle_delivered();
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
    fn a_problem_that_flaps_makes_one_message_an_interval_and_every_time_is_counted() {
        let sent = messages(0, |second| {
            Vec::from_iter((second < 200 && second % 2 == 0).then_some((Trouble::Ban, second)))
        });
        assert_eq!(
            Vec::from_iter(sent.iter().map(|(second, _)| *second)),
            [0, 30, 60, 90, 120, 150, 180, 210]
        );
        assert_eq!(sent.iter().map(|(_, alerts)| alerts[0].2).sum::<u64>(), 100);
        assert_eq!(sent[7].1[0].1, State::Recovered);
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
