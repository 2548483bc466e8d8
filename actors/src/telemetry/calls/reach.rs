//! Whether a venue answers calls: not at all, or not on some paths.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::request::excerpt;
use crate::telemetry::Problem;
use crate::telemetry::status::Trouble;
use crate::time::Time;

/// A call is said to hang once it has had no answer for this long, well before it times out.
const HANGS_AFTER: Duration = Duration::from_secs(4);
/// Failures are more than a mishap once there are this many, or they have gone on for this long.
const LASTING_COUNT: u32 = 5;
const LASTING_SPAN: Duration = Duration::from_secs(3);
/// A venue that nobody has called for this long is no longer said to be out of reach.
const OUTAGE_LAPSES: Duration = Duration::from_secs(600);
const PATH_LAPSES: Duration = Duration::from_secs(30);
/// Paths come from users and bots, so only this many failing ones are remembered.
const MOST_PATHS: usize = 16;

/// Failures that belong together.
#[derive(Debug)]
struct Run {
    /// When the first of the calls was sent, and when the last failed.
    first: Time,
    last: Time,
    count: u32,
    cause: String,
}

impl Run {
    fn new(sent: Time) -> Run {
        Run { first: sent, last: sent, count: 0, cause: String::new() }
    }

    fn is_lasting(&self) -> bool {
        self.count >= LASTING_COUNT || self.last - self.first >= LASTING_SPAN
    }
}

/// One path's failures. Those with no answer from the venue between them count as one, since they
/// show an outage and not a fault of the path.
#[derive(Debug)]
struct PathRun {
    run: Run,
    /// Whether the venue has answered some call while this path was failing.
    others_worked: bool,
    has_worked: bool,
}

impl PathRun {
    fn is_failing(&self) -> bool {
        self.run.count >= LASTING_COUNT || (self.others_worked && !self.has_worked && self.run.is_lasting())
    }
}

#[derive(Debug, Default)]
pub(super) struct Reach {
    /// Calls that await an answer, oldest first, with when they were sent and their paths.
    open: BTreeMap<u64, (Time, String)>,
    numbers: u64,
    answered: Time,
    /// When the last outage ended. Calls that were sent before then may still fail, which is old news.
    recovered: Time,
    /// The failures since the last answer.
    outage: Option<Run>,
    paths: BTreeMap<String, PathRun>,
}

impl Reach {
    /// Returns a number for [`Reach::handle_closed`].
    pub fn handle_sent(&mut self, path: &str, now: Time) -> u64 {
        self.numbers += 1;
        self.open.insert(self.numbers, (now, path.to_owned()));
        self.numbers
    }

    /// The call no longer awaits an answer, whatever became of it.
    pub fn handle_closed(&mut self, number: u64) {
        self.open.remove(&number);
    }

    pub fn handle_answer(&mut self, path: &str, now: Time) {
        if self.is_down(now) {
            self.recovered = now;
        }
        self.answered = now;
        self.outage = None;
        if let Some(failing) = self.paths.get_mut(path) {
            failing.has_worked = true;
        }
    }

    /// `connected` is false if not even a connection could be made, which needs no second try to be believed.
    pub fn handle_failure(&mut self, path: &str, sent: Time, cause: &str, connected: bool, now: Time) {
        if sent < self.recovered {
            return;
        }
        if sent >= self.answered {
            self.outage.take_if(|run| now - run.last >= OUTAGE_LAPSES);
            let run = self.outage.get_or_insert(Run::new(sent));
            run.count = run.count.saturating_add(if connected { 1 } else { LASTING_COUNT });
            run.last = now;
            run.cause = excerpt(cause);
        }
        self.paths.retain(|_, failing| now - failing.run.last < PATH_LAPSES);
        if self.paths.len() < MOST_PATHS || self.paths.contains_key(path) {
            let new = PathRun { run: Run::new(sent), others_worked: false, has_worked: false };
            let failing = self.paths.entry(path.to_owned()).or_insert(new);
            let answered_since = self.answered > failing.run.last;
            failing.run.count += u32::from(answered_since || failing.run.count == 0);
            failing.others_worked |= answered_since;
            failing.run.last = now;
            failing.run.cause = excerpt(&format!("{path}: {cause}"));
        }
    }

    /// The path of the oldest call that hangs, among those sent from `since` on.
    fn hanging(&self, since: Time, now: Time) -> Option<&str> {
        let mut overdue = self.open.values().take_while(|(sent, _)| now - *sent >= HANGS_AFTER);
        overdue.find(|(sent, _)| *sent >= since).map(|(_, path)| path.as_str())
    }

    fn lasting_outage(&self, now: Time) -> Option<&Run> {
        self.outage.as_ref().filter(|run| run.is_lasting() && now - run.last < OUTAGE_LAPSES)
    }

    pub fn is_down(&self, now: Time) -> bool {
        self.lasting_outage(now).is_some() || self.hanging(self.answered, now).is_some()
    }

    /// `is_shown` says which paths have a problem of another kind already.
    pub fn problems(&self, is_shown: impl Fn(&str) -> bool, now: Time) -> Vec<Problem> {
        let no_answer = |path| excerpt(&format!("{path}: no answer yet"));
        let cause = self.lasting_outage(now).map(|run| run.cause.clone());
        if let Some(cause) = cause.or_else(|| self.hanging(self.answered, now).map(no_answer)) {
            return vec![Problem::new(Trouble::Unreachable, "", cause)];
        }
        let failing = self.paths.iter().filter(|(path, failing)| {
            failing.is_failing() && now - failing.run.last < PATH_LAPSES && !is_shown(path)
        });
        let mut causes: Vec<_> = failing.map(|(_, failing)| failing.run.cause.clone()).collect();
        if causes.is_empty() {
            causes.extend(self.hanging(self.recovered, now).map(no_answer));
        }
        causes.into_iter().map(|cause| Problem::new(Trouble::CallsFailing, "", cause)).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn at(millis: u64) -> Time {
        Time(0) + Duration::from_millis(millis)
    }

    fn kinds(reach: &Reach, millis: u64) -> Vec<Trouble> {
        reach.problems(|_| false, at(millis)).iter().map(|problem| problem.kind).collect()
    }

    #[test]
    fn one_lost_reply_is_no_problem_but_one_refused_connection_is() {
        for (connected, expected) in [(true, vec![]), (false, vec![Trouble::Unreachable])] {
            let mut reach = Reach::default();
            reach.handle_failure("/a", at(1000), "reset", connected, at(1010));
            assert_eq!(kinds(&reach, 60_000), expected);
            assert_eq!(kinds(&reach, 601_010), [], "nobody calls it any more");
        }
    }

    #[test]
    fn calls_that_time_out_after_an_outage_has_ended_do_not_begin_another() {
        let mut reach = Reach::default();
        let hung = [1000, 2000, 3000, 4000, 5000, 6000].map(|sent| (sent, reach.handle_sent("/a", at(sent))));
        assert_eq!(kinds(&reach, 4999), []);
        assert_eq!(kinds(&reach, 5000), [Trouble::Unreachable]);
        for (sent, number) in hung {
            reach.handle_answer("/b", at(sent + 9000));
            assert_eq!(kinds(&reach, sent + 9000), []);
            reach.handle_closed(number);
            reach.handle_failure("/a", at(sent), "timeout", true, at(sent + 10_000));
            assert_eq!(kinds(&reach, sent + 10_000), []);
        }
    }

    #[test]
    fn a_venue_that_fails_every_other_call_is_one_problem_that_does_not_flap() {
        let mut reach = Reach::default();
        for second in 1..100 {
            reach.handle_failure("/a", at(second * 1000), "reset", true, at(second * 1000 + 10));
            reach.handle_answer("/a", at(second * 1000 + 500));
            let expected = Vec::from_iter((second >= 5).then_some(Trouble::CallsFailing));
            assert_eq!(kinds(&reach, second * 1000 + 600), expected, "at {second}");
        }
        assert_eq!(kinds(&reach, 130_000), []);
    }

    #[test]
    fn a_path_that_has_failed_for_ten_seconds_is_always_shown() {
        for seed in 0..300 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut reach = Reach::default();
            let pace = rng.random_range(20..4000);
            let share_that_works = rng.random_range(0.0..1.0);
            let mut now = 1000;
            while now < 40_000 {
                reach.handle_failure("/a", at(now), "HTTP 503", true, at(now + 5));
                assert!(now < 11_000 || !kinds(&reach, now + 5).is_empty(), "seed {seed} at {now}");
                if rng.random_bool(share_that_works) {
                    reach.handle_answer("/b", at(now + 10));
                }
                now += pace;
            }
        }
    }
}
