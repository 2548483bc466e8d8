//! Binance spot.

#[cfg(feature = "gateway")]
pub(super) mod gateway;
#[cfg(feature = "gateway")]
mod gateway_streams;
mod market;
mod orders;
mod renamed;
mod signing;
mod stream;
#[cfg(test)]
mod tests;
mod user_stream;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::venue::{BadKey, Count, Key, KeySettings, Reach, Reading, Throttle, Venue, Verdict};
use moorline_actors::{Refusal, Response};
use serde::Deserialize;

use super::json::millis;

#[derive(Default)]
pub(super) struct Binance {
    renamed: renamed::Renamed,
}

/// `{"code":-1121,"msg":"Invalid symbol."}`
#[derive(Deserialize)]
struct Failure {
    code: i64,
    #[serde(default)]
    msg: String,
}

impl Venue for Binance {
    fn key(&self, KeySettings { key, secret, .. }: &KeySettings) -> Result<Arc<dyn Key>, BadKey> {
        Ok(Arc::new(signing::ApiKey::new(key, secret)?))
    }

    fn classify(&self, response: &Response, now: Timestamp) -> Verdict {
        let status = response.status();
        if (200..300).contains(&status) {
            return Verdict::Success;
        }
        let (code, refusal) = match response.json::<Failure>() {
            Ok(Failure { code, msg }) => {
                (Some(code), Refusal { status, code: code.to_string(), message: msg })
            }
            Err(_) => (None, Refusal::from_body(response)),
        };
        let throttled = |reach, wait, ban| Verdict::Throttled(Throttle { reach, wait, ban });
        match (status, code) {
            (418, _) => throttled(Reach::Ip, stated_wait(&refusal.message, now), true),
            (403, None) => throttled(Reach::Route, None, false),
            (_, Some(-1015)) => throttled(Reach::Unit("orders"), stated_wait(&refusal.message, now), false),
            (429, _) => throttled(Reach::Unit("weight"), stated_wait(&refusal.message, now), false),
            // 409 is a cancel-and-replace that half succeeded.
            (408 | 409 | 500.., _) | (_, Some(-1000 | -1001 | -1006 | -1007)) => Verdict::Uncertain(refusal),
            // The same request has arrived before, so the order exists.
            (_, Some(-2010)) if refusal.message.starts_with("Duplicate order") => Verdict::Uncertain(refusal),
            (_, Some(-1003)) => throttled(Reach::Unit("weight"), stated_wait(&refusal.message, now), false),
            (_, Some(-1021)) => Verdict::ClockSkew(refusal),
            (_, Some(-1008 | -1034)) => Verdict::TryAgain(refusal),
            (401, _) | (_, Some(-1002 | -1022 | -2014 | -2015)) => Verdict::BadCredential(refusal),
            _ => Verdict::Rejected(refusal),
        }
    }

    fn readings(&self, response: &Response) -> Vec<Reading> {
        let reading = |(name, value): (&str, &str)| {
            let weight = name.strip_prefix("x-mbx-used-weight-").map(|window| ("weight", window));
            let (unit, window) =
                weight.or(name.strip_prefix("x-mbx-order-count-").map(|window| ("orders", window)))?;
            let per = humantime::parse_duration(window).ok()?;
            Some(Reading { unit: Some(unit), per: Some(per), count: Count::Used(value.trim().parse().ok()?) })
        };
        response.headers().filter_map(reading).collect()
    }
}

/// The length of `count` of Binance's `SECOND`, `MINUTE`, `HOUR` or `DAY`.
fn window(count: u32, unit: &str) -> Option<Duration> {
    humantime::parse_duration(&format!("{count}{}", unit.to_ascii_lowercase()))
        .ok()
        .filter(|window| !window.is_zero())
}

/// The time left of `banned until 1780000120000`, or else of the window in `per 10 SECOND`.
fn stated_wait(message: &str, now: Timestamp) -> Option<Duration> {
    let words_after =
        |marker| message.split_once(marker).map(|(_, rest)| rest.split(|c: char| !c.is_ascii_alphanumeric()));
    let end = match words_after("banned until ") {
        Some(mut words) => millis(words.next()?.parse().ok()?)?,
        None => {
            let mut words = words_after(" per ")?;
            let per = u64::try_from(window(words.next()?.parse().ok()?, words.next()?)?.as_millis()).ok()?;
            millis((now.as_millisecond().unsigned_abs() / per + 1).checked_mul(per)?)?
        }
    };
    // Our idea of the venue's time may be a little fast.
    Some(Duration::try_from(end.duration_since(now)).unwrap_or_default() + Duration::from_secs(1))
}
