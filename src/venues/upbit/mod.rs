//! Upbit Korea.

#[cfg(feature = "gateway")]
pub(super) mod gateway;
#[cfg(feature = "gateway")]
mod gateway_streams;
mod market;
mod message;
mod orders;
mod rules;
mod signing;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::venue::{
    BadKey, Count, Key, KeySettings, Reach, Reading, Signal, Throttle, Venue, Verdict,
};
use moorline_actors::{Refusal, Response};
use serde::Deserialize;

pub(super) struct Upbit;

/// `{"error":{"name":"insufficient_funds_bid","message":"…"}}`. On public paths the name is a number.
#[derive(Deserialize)]
struct Failure {
    error: Cause,
}

#[derive(Deserialize)]
struct Cause {
    name: serde_json::Value,
    message: Option<String>,
}

impl Cause {
    fn name(&self) -> String {
        self.name.as_str().map_or_else(|| self.name.to_string(), str::to_owned)
    }

    /// What it means when it comes inside a socket.
    fn signal(&self) -> Signal {
        let (name, detail) = (self.name(), self.message.as_deref().unwrap_or_default());
        let said = format!("{name} {detail}").trim_end().to_owned();
        if name == "INVALID_AUTH" {
            Signal::BadCredential(said)
        } else if name == "418" || said.to_lowercase().contains("teapot") {
            Signal::Throttled(418, said)
        } else {
            Signal::Error(said)
        }
    }
}

impl Venue for Upbit {
    fn key(&self, KeySettings { key, secret, .. }: &KeySettings) -> Result<Arc<dyn Key>, BadKey> {
        Ok(Arc::new(signing::AccessKey::new(key, secret)?))
    }

    fn classify(&self, response: &Response, _: Timestamp) -> Verdict {
        let status = response.status();
        if (200..300).contains(&status) {
            return Verdict::Success;
        }
        let refusal = match response.json::<Failure>() {
            Ok(Failure { error }) => {
                Refusal { status, code: error.name(), message: error.message.unwrap_or_default() }
            }
            Err(_) => Refusal::from_body(response),
        };
        match (status, refusal.code.as_str()) {
            (429, _) => Verdict::Throttled(Throttle { reach: Reach::Group, wait: None, ban: false }),
            (418, _) => Verdict::Throttled(Throttle {
                reach: Reach::Caller,
                wait: stated_wait(&refusal.message),
                ban: true,
            }),
            // Both of these names say that the same request may have arrived before.
            (408 | 500.., _) | (_, "duplicated_identifier" | "nonce_used") => Verdict::Uncertain(refusal),
            (_, "market_offline" | "invalid_query_payload") => Verdict::Rejected(refusal),
            (401, _) | (403, "out_of_scope" | "open_api_withdraw_locked") => Verdict::BadCredential(refusal),
            _ => Verdict::Rejected(refusal),
        }
    }

    /// `Remaining-Req: group=ticker; min=600; sec=7`. The group's name differs from the documented one, so it is not used.
    fn readings(&self, response: &Response) -> Vec<Reading> {
        let parts = response.header("remaining-req").unwrap_or_default().split(';');
        let second = parts
            .filter_map(|part| part.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case("sec"));
        let left = second.and_then(|(_, value)| value.trim().parse().ok());
        left.map(|left| Reading { unit: None, per: None, count: Count::Left(left) }).into_iter().collect()
    }
}

/// The sum of the durations in a block's message, whose format is not documented.
fn stated_wait(message: &str) -> Option<Duration> {
    const UNITS: [(&str, u64); 6] =
        [("sec", 1), ("초", 1), ("min", 60), ("분", 60), ("hour", 3600), ("시간", 3600)];
    let message = message.to_lowercase();
    let duration = |digits: &str| {
        let end = digits.as_ptr().addr() - message.as_ptr().addr() + digits.len();
        let (_, seconds) = UNITS.iter().find(|(unit, _)| message[end..].trim_start().starts_with(unit))?;
        Some(Duration::from_secs(digits.parse::<u64>().ok()?.saturating_mul(*seconds)))
    };
    message.split(|c: char| !c.is_ascii_digit()).filter_map(duration).reduce(Duration::saturating_add)
}
