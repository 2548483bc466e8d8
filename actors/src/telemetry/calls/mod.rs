//! What a venue's thread notes about its calls, whoever makes them. [`hooks`] is what the pipeline calls.

mod doubts;
mod hooks;
mod reach;
mod refusals;
mod waits;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use self::doubts::Doubts;
pub(crate) use self::doubts::Settled;
use self::reach::Reach;
use self::refusals::Refusals;
use self::waits::Waits;
use super::status::Trouble;
use super::{Problem, Sample};
use crate::error::CallError;
use crate::limit::Outcome;
use crate::request::excerpt;
use crate::time::Time;

/// Paths and unlisted keys come from users and bots, so only this many failing ones are remembered.
const MOST_FAILING: usize = 16;
/// A path or an unlisted key that nobody has tried for this long is no longer said to fail.
const FAILURE_LAPSES: Duration = Duration::from_secs(600);

/// Failures by what failed, each with its time and its text.
#[derive(Debug, Default)]
struct Failures(BTreeMap<String, (Time, String)>);

impl Failures {
    fn insert(&mut self, what: &str, text: &str, now: Time) {
        if self.0.len() < MOST_FAILING || self.0.contains_key(what) {
            self.0.insert(what.to_owned(), (now, excerpt(text)));
        }
    }

    fn forget_old(&mut self, now: Time) {
        self.0.retain(|_, (time, _)| now - *time < FAILURE_LAPSES);
    }
}

#[derive(Debug, Default)]
pub(crate) struct CallTally {
    outcomes: [u64; 5],
    /// Credentials whose last verdict was a refusal, with its text.
    refused_keys: BTreeMap<&'static str, String>,
    /// The same for keys that are not in the settings, by the bot that uses them.
    refused_bots: Failures,
    /// Paths whose retries ran out and that have not worked since.
    exhausted: Failures,
    reach: Reach,
    refusals: Refusals,
    waits: Waits,
    doubts: Doubts,
}

impl CallTally {
    pub fn count(&mut self, outcome: &Outcome) {
        let index = match outcome {
            Outcome::NotSent => return,
            Outcome::Answered { success, .. } => usize::from(!success),
            Outcome::Throttled(throttle) => 2 + usize::from(throttle.ban),
            Outcome::Lost => 4,
        };
        self.outcomes[index] += 1;
    }

    /// A call to `path`, signed with `credential` if there is one, has ended.
    pub fn ended(&mut self, credential: Option<&'static str>, path: &str, error: Option<&CallError>) {
        match (error, credential) {
            (None, _) => {
                self.exhausted.0.remove(path);
                credential.and_then(|credential| self.refused_keys.remove(credential));
            }
            (Some(CallError::BadCredential(refusal)), Some(credential)) => {
                self.refused_keys.insert(credential, refusal.to_string());
            }
            _ => {}
        }
    }

    /// A call could not leave, because its key is refused a token.
    pub fn refuse(&mut self, credential: &'static str, error: &CallError) {
        self.refused_keys.entry(credential).or_insert_with(|| error.to_string());
    }

    pub fn ran_out(&mut self, path: &str, error: &CallError, now: Time) {
        self.exhausted.insert(path, &format!("{path}: {error}"), now);
    }

    /// Adds its figures and problems to a sample that has its quota. Returns the orders that it stops showing.
    pub(super) fn sample(&mut self, sample: &mut Sample, now: Time) -> Vec<Settled> {
        self.exhausted.forget_old(now);
        self.refused_bots.forget_old(now);
        let outcomes = ["ok", "error", "throttled", "banned", "lost"].map(str::to_owned);
        sample.calls = outcomes.into_iter().zip(self.outcomes).collect();
        sample.refusals = self.refusals.totals();

        let problems = &mut sample.problems;
        if let Some((_, latest)) = self.exhausted.0.values().max() {
            problems.push(Problem::new(Trouble::RetriesExhausted, "", latest));
        }
        for (key, why) in &self.refused_keys {
            problems.push(Problem::new(Trouble::CredentialRefused, key, why));
        }
        for (bot, (_, why)) in &self.refused_bots.0 {
            problems.push(Problem::new(Trouble::CredentialRefused, &format!("(unlisted)/{bot}"), why));
        }
        problems.extend(self.reach.problems(|path| self.exhausted.0.contains_key(path), now));
        problems.extend(self.refusals.problems(now));
        problems.extend(self.waits.sample(&mut sample.quota, now, Timestamp::now()));
        self.doubts.sample(sample, now)
    }
}
