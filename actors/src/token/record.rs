//! The rules of one token, as every process that uses its key sees them. They are given the time.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use crate::backoff::doubling;
use crate::error::{CallError, NotSent, Refusal};
use crate::login::Token;
use crate::time::Time;

/// A token that is rejected before this age was no cure for the rejection before it.
const PROVEN_AFTER: SignedDuration = SignedDuration::from_hours(1);
const AFTER_REJECTIONS: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(2 * 3600));
const AFTER_REFUSALS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(1800));
/// Cancels wait for the token too, so an outage must not leave a long pause behind.
const AFTER_FAILURES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// How often to look whether another process has finished its issue.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// A token in use. It has no `Debug`, since it is a secret.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub text: String,
    pub expires: Timestamp,
    pub renew_at: Timestamp,
    issued: Timestamp,
}

/// Why there is no token.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Problem {
    Refused {
        status: u16,
        code: String,
        message: String,
    },
    /// A token and then its replacement were rejected.
    Contested,
    Failed(String),
}

impl From<Problem> for CallError {
    fn from(problem: Problem) -> CallError {
        match problem {
            Problem::Refused { status, code, message } => {
                CallError::BadCredential(Refusal { status, code, message })
            }
            Problem::Contested => {
                let cause = "the venue rejected a token and then its replacement, so the next must wait. Another \
                             program may be asking for tokens with this key; point it at this venue's `gateway`";
                NotSent::NoToken(cause.into()).into()
            }
            Problem::Failed(cause) => NotSent::NoToken(cause).into(),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Advice {
    Use(Kept),
    /// The asker has the turn, and must report with [`Record::handle_issue`].
    Issue,
    /// With a problem, callers are told of it and do not wait.
    Wait(Time, Option<Problem>),
}

/// The present, on the store's clock and on the venue's.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub time: Time,
    pub venue: Timestamp,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    token: Option<Kept>,
    /// Tokens in a row that were rejected, and issues in a row that failed.
    rejections: u32,
    failures: u32,
    not_before: Time,
    problem: Option<Problem>,
    /// The process that is issuing, and when its turn lapses.
    issuer: Option<(String, Time)>,
}

impl Record {
    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// What `process` should do for a token. A turn to issue lasts for `turn`.
    pub fn advise(
        &mut self,
        process: &str,
        is_alive: &dyn Fn(&str) -> bool,
        turn: Duration,
        at: Moment,
    ) -> Advice {
        let held = self.token.clone();
        if let Some(kept) = held.clone().filter(|kept| at.venue < kept.renew_at) {
            return Advice::Use(kept);
        }
        if self.issuer.as_ref().is_some_and(|(issuer, until)| at.time < *until && is_alive(issuer)) {
            return Advice::Wait(at.time + LOOK_AGAIN, None);
        }
        match held {
            _ if at.time >= self.not_before => {
                self.issuer = Some((process.to_owned(), at.time + turn));
                Advice::Issue
            }
            // It cannot be renewed yet, and the venue will say when it is really dead.
            Some(kept) => {
                let renew_at = at.venue.checked_add(self.not_before - at.time).unwrap_or(kept.renew_at);
                Advice::Use(Kept { renew_at, ..kept })
            }
            None => Advice::Wait(self.not_before, self.problem.clone()),
        }
    }

    /// An issue has ended. A new token is renewed `renew_before` its expiry.
    pub fn handle_issue(&mut self, result: &Result<Token, CallError>, renew_before: Duration, at: Moment) {
        self.issuer = None;
        let (wait, problem) = match result {
            Ok(token) => {
                // An earlier token is still here only if it was never rejected.
                self.rejections = if self.token.is_some() { 0 } else { self.rejections };
                self.token = Some(Kept::new(token, renew_before, at.venue));
                self.failures = 0;
                (Duration::ZERO, None)
            }
            Err(
                CallError::Throttled { retry_in, .. } | CallError::NotSent(NotSent::Deadline { retry_in }),
            ) => ((*retry_in).max(LOOK_AGAIN), None),
            Err(CallError::NotSent(NotSent::Stopped)) => (Duration::ZERO, None),
            Err(error) => {
                self.failures = self.failures.saturating_add(1);
                let ((first, longest), problem) = match error.clone() {
                    CallError::BadCredential(Refusal { status, code, message }) => {
                        (AFTER_REFUSALS, Problem::Refused { status, code, message })
                    }
                    CallError::Unknown(cause) => (AFTER_FAILURES, Problem::Failed(cause)),
                    error => (AFTER_FAILURES, Problem::Failed(error.to_string())),
                };
                (doubling(first, longest, self.failures), Some(problem))
            }
        };
        (self.not_before, self.problem) = (at.time + wait, problem);
    }

    /// The venue has rejected this token. If it is still the one on record, it is replaced once at no delay.
    pub fn handle_rejection(&mut self, text: &str, at: Moment) {
        let Some(kept) = self.token.take_if(|kept| kept.text == text) else { return };
        let young = at.venue.duration_since(kept.issued) < PROVEN_AFTER;
        self.rejections = if young { self.rejections.saturating_add(1) } else { 1 };
        if self.rejections > 1 {
            self.not_before = at.time + doubling(AFTER_REJECTIONS.0, AFTER_REJECTIONS.1, self.rejections - 1);
            self.problem = Some(Problem::Contested);
        }
    }
}

impl Kept {
    pub fn new(token: &Token, renew_before: Duration, now: Timestamp) -> Kept {
        let renew_at = match Duration::try_from(token.expires.duration_since(now)) {
            Ok(life) if !life.is_zero() => token.expires.checked_sub(renew_before.min(life / 4)),
            // Our clock is ahead of the venue's, and asking again would only bring the same token.
            _ => now.checked_add(PROVEN_AFTER * 6),
        };
        let text = token.text.expose_secret().to_owned();
        Kept { text, expires: token.expires, renew_at: renew_at.unwrap_or(token.expires), issued: now }
    }
}
