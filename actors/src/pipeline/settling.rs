//! Classifies how a call ended, and tells the ledger what it cost.

use std::time::Duration;

use jiff::Timestamp;
use serde::de::IgnoredAny;

use super::{Pipeline, Setback};
use crate::credential::Grant;
use crate::error::{CallError, NotSent, Refusal, readable};
use crate::limit::Outcome;
use crate::request::{Response, excerpt};
use crate::transport::Failure;
use crate::venue::{Reach, Throttle, Verdict};

/// Whose call a reply answers.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    /// Whether its key is not in the settings.
    pub is_guest: bool,
    /// Whether another program has stamped it, by a clock that says nothing of ours.
    pub has_own_clock: bool,
}

impl Pipeline {
    pub(super) fn conclude(&self, grant: Grant, outcome: &Outcome) -> Duration {
        self.tally.borrow_mut().count(outcome);
        grant.settle(outcome)
    }

    pub fn fail(&self, grant: Grant, failure: Failure, what: &str) -> Setback {
        let (outcome, error) = match failure {
            Failure::NotSent(cause) => (Outcome::NotSent, NotSent::Unreachable(cause).into()),
            Failure::MaybeSent(cause) => (Outcome::Lost, CallError::Unknown(cause)),
            Failure::Refused(response) => {
                let said = excerpt(&Refusal::from_body(&response).message);
                let error =
                    CallError::BadReply(format!("HTTP {} {said:?} instead of an upgrade", response.status()));
                return self.settle(grant, response, what, &[]).err().unwrap_or(Setback {
                    error,
                    passing: true,
                    reply: None,
                });
            }
        };
        self.conclude(grant, &outcome);
        Setback { error, passing: true, reply: None }
    }

    /// Classifies a reply, and tells the ledger what it cost.
    pub fn settle(
        &self,
        grant: Grant,
        response: Response,
        what: &str,
        secrets: &[String],
    ) -> Result<Response, Setback> {
        self.settle_for(Sender { is_guest: false, has_own_clock: false }, grant, response, what, secrets)
    }

    pub fn settle_for(
        &self,
        sender: Sender,
        grant: Grant,
        response: Response,
        what: &str,
        secrets: &[String],
    ) -> Result<Response, Setback> {
        let (venue, status) = (self.setup.name, response.status());
        let verdict = match self.setup.venue.classify(&response, self.ledger.venue_time()) {
            // A 403 that is not in JSON comes from a firewall, and says nothing about the order.
            Verdict::Rejected(_)
                if grant.is_for_cancel && status == 403 && response.json::<IgnoredAny>().is_err() =>
            {
                Verdict::Throttled(Throttle { reach: Reach::Route, wait: None, ban: false })
            }
            verdict => verdict,
        };
        if let Some(date) = self.setup.profile.orders_without_ids.then(|| response.date()).flatten() {
            self.clock_lead.set(date.duration_since(Timestamp::now()));
        }
        let clean = |refusal: Refusal| {
            let message =
                secrets.iter().fold(refusal.message, |text, secret| text.replace(secret, "[hidden]"));
            Refusal {
                message: excerpt(&message),
                code: excerpt(&refusal.code).escape_debug().to_string(),
                ..refusal
            }
        };
        let setback =
            |error, passing| Err(Setback { error, passing, reply: Some(Box::new(response.clone())) });
        let mut readings = self.setup.venue.readings(&response);
        // A guest's count may be another account's, so it must not lower the one that it shares with ours.
        let can_fall = |unit: &str| self.setup.profile.limits.get(unit).is_some_and(|limit| limit.can_fall);
        readings.retain(|reading| !(sender.is_guest && reading.unit.is_some_and(can_fall)));
        let result = match verdict {
            Verdict::Throttled(mut throttle) => {
                let header = response.header("retry-after").and_then(|value| value.trim().parse().ok());
                throttle.wait =
                    header.filter(|seconds| *seconds > 0).map(Duration::from_secs).or(throttle.wait);
                let (ban, reach) = (throttle.ban, throttle.reach);
                let retry_in = self.conclude(grant, &Outcome::Throttled(throttle));
                let wait = readable(retry_in);
                if ban {
                    tracing::error!(event = "ban", venue, status, call = what, %wait, "banned: that scope is paused");
                } else if reach == Reach::Route {
                    tracing::warn!(event = "blocked", venue, status, call = what, %wait, "refused by a firewall: such calls go one at a time until one gets through");
                } else {
                    tracing::warn!(event = "throttle", venue, status, call = what, %wait, "throttled: pausing that scope");
                }
                return setback(CallError::Throttled { status, retry_in }, true);
            }
            Verdict::Success => Ok(response),
            Verdict::Rejected(refusal) => setback(CallError::Rejected(clean(refusal)), false),
            Verdict::TryAgain(refusal) => setback(CallError::Rejected(clean(refusal)), true),
            Verdict::ClockSkew(refusal) => {
                if !sender.has_own_clock {
                    self.clock_doubted.notify_one();
                }
                setback(CallError::Rejected(clean(refusal)), true)
            }
            Verdict::BadToken(refusal) => {
                self.reject_token(secrets);
                setback(CallError::Rejected(clean(refusal)), true)
            }
            Verdict::BadCredential(refusal) => setback(CallError::BadCredential(clean(refusal)), false),
            Verdict::Uncertain(refusal) => {
                self.troubled_at.set(Some(self.ledger.clock.now()));
                setback(CallError::Unknown(clean(refusal).to_string()), true)
            }
        };
        self.conclude(grant, &Outcome::Answered { success: result.is_ok(), readings });
        result
    }
}
