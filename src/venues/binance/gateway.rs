//! Binance as bots see it: its refusals, and the check of a caller's signature.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::Mac;
use jiff::{SignedDuration, Timestamp};
use moorline_actors::NotSent;
use moorline_actors::hub::{KeySetup, VenueSetup};
use moorline_actors::venue::parse_decimal;
use rsa::signature::{Keypair, Verifier};
use rust_decimal::Decimal;
use secrecy::ExposeSecret;
use serde_json::json;

use super::gateway_streams::{MarketSocket, UserSocket};
use super::signing::{ApiKey, Secret};
use crate::gateway::front::{Claim, Conversation, Front, Incoming, Proof, Reply, Snag, find_key};

/// The first segments of the paths that other Binance hosts serve, with limits of their own.
const DERIVATIVES: [&str; 7] = ["fapi", "dapi", "eapi", "papi", "futures", "ws-fapi", "ws-dapi"];

pub(in crate::venues) struct BinanceFront(pub Arc<VenueSetup>);

/// Binance's code and text for a refusal.
pub(super) type Fault = (i32, &'static str);

impl ApiKey {
    fn has_signed(&self, payload: &str, signature: &str) -> bool {
        let (payload, bytes) = (payload.as_bytes(), STANDARD.decode(signature).unwrap_or_default());
        match &self.secret {
            Secret::Hmac(mac) => hex::decode(signature)
                .is_ok_and(|tag| mac.clone().chain_update(payload).verify_slice(&tag).is_ok()),
            Secret::Ed25519(key) => ed25519_dalek::Signature::from_slice(&bytes)
                .is_ok_and(|signature| key.verify_strict(payload, &signature).is_ok()),
            Secret::Rsa(key) => rsa::pkcs1v15::Signature::try_from(bytes.as_slice())
                .is_ok_and(|signature| key.verifying_key().verify(payload, &signature).is_ok()),
        }
    }
}

pub(super) fn known_key<'a>(setup: &'a VenueSetup, name: &str) -> Option<(Arc<KeySetup>, &'a ApiKey)> {
    find_key(setup, |key: &ApiKey| key.key.expose_secret() == name)
}

fn value<'a>(params: &'a [(String, String)], name: &str) -> Option<&'a str> {
    params.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
}

/// When a call was stamped, and when its window ends.
fn window(params: &[(String, String)]) -> Result<(Timestamp, Timestamp), Fault> {
    let stamp = value(params, "timestamp").and_then(|stamp| stamp.parse::<i64>().ok()).and_then(|stamp| {
        // No count of milliseconds is this large before the year 5000.
        if stamp >= 100_000_000_000_000 {
            Timestamp::from_microsecond(stamp)
        } else {
            Timestamp::from_millisecond(stamp)
        }
        .ok()
    });
    let stamp = stamp
        .ok_or((-1102, "Mandatory parameter 'timestamp' was not sent, was empty/null, or malformed."))?;
    let millis = parse_decimal(value(params, "recvWindow").unwrap_or("5000").as_bytes())
        .filter(|millis| (Decimal::ZERO..=60_000.into()).contains(millis))
        .and_then(|millis| i64::try_from(millis).ok());
    let end = millis.and_then(|millis| stamp.checked_add(SignedDuration::from_millis(millis)).ok());
    Ok((stamp, end.ok_or((-1131, "recvWindow must be less than 60000."))?))
}

/// Checks a signature over `payload`, as Binance does on arrival.
pub(super) fn verify(key: &ApiKey, payload: &str, params: &[(String, String)]) -> Result<(), Fault> {
    match key.has_signed(payload, value(params, "signature").unwrap_or_default()) {
        true => Ok(()),
        false => Err((-1022, "Signature for this request is not valid.")),
    }
}

/// Checks that a call is neither too old nor too new, as Binance does on arrival.
pub(super) fn check_time(params: &[(String, String)], now: Timestamp) -> Result<(), Fault> {
    match window(params)? {
        (stamp, _) if stamp.duration_since(now) >= SignedDuration::from_secs(1) => {
            Err((-1021, "Timestamp for this request was 1000ms ahead of the server's time."))
        }
        (_, end) if end < now => Err((-1021, "Timestamp for this request is outside of the recvWindow.")),
        _ => Ok(()),
    }
}

fn unsigned(text: &str) -> String {
    text.split('&').filter(|pair| !pair.starts_with("signature=")).collect::<Vec<_>>().join("&")
}

fn error(status: u16, code: i32, message: &str) -> Reply {
    Reply::json(status, json!({ "code": code, "msg": message }))
}

impl BinanceFront {
    fn spot_only(&self, path: &str) -> Result<(), Reply> {
        match path.split('/').find(|segment| !segment.is_empty()).filter(|first| DERIVATIVES.contains(first)) {
            Some(first) => Err(self.refuse(
                Snag::Invalid,
                format_args!(
                    "/{first} is for Binance's futures, options or portfolio margin, and this gateway serves spot. \
                     In ccxt, set options.fetchMarkets.types to spot alone"
                ),
            )),
            None => Ok(()),
        }
    }
}

impl Front for BinanceFront {
    fn headers(&self) -> &[&'static str] {
        &["x-mbx-apikey", "x-mbx-time-unit", "content-type"]
    }

    fn remove_body(&self, call: &mut Incoming) -> Result<(), Reply> {
        if call.method != "GET" || call.body.is_empty() {
            return Ok(());
        }
        let with_body = call.params();
        call.body.clear();
        let in_query = call.params();
        let is_lost = |param: &(String, String)| !param.1.is_empty() && !in_query.contains(param);
        // A signature covers the body too, so it could not be valid without these.
        if value(&with_body, "signature").is_some() && with_body.iter().any(is_lost) {
            return Err(self
                .refuse(Snag::Invalid, "Binance reads no body with a GET; put the parameters in the query"));
        }
        Ok(())
    }

    fn read(&self, call: &Incoming, now: Timestamp) -> Result<Claim, Reply> {
        self.spot_only(&call.path)?;
        let params = call.params();
        let is_signed = value(&params, "signature").is_some();
        let refusal = |(code, message): Fault| Reply {
            unsent: Some(Box::new(NotSent::Invalid(message.into()))),
            ..error(400, code, message).header("x-moorline", "not-sent")
        };
        let mut mistimed = None;
        let proof = match call.header("x-mbx-apikey").map(|name| (name, known_key(&self.0, name))) {
            None => Proof::None,
            Some((name, None)) => Proof::Foreign(name.to_owned()),
            Some((_, Some((key, _)))) if !is_signed => Proof::Named(key),
            Some((_, Some((key, signer)))) => {
                verify(signer, &(unsigned(&call.query) + &unsigned(&call.body)), &params).map_err(refusal)?;
                mistimed = check_time(&params, now).err().map(refusal);
                Proof::Renewable(key)
            }
        };
        let lapses = window(&params).ok().filter(|_| is_signed).map(|(_, end)| end);
        let is_stamp = |name: &str| is_signed && matches!(name, "timestamp" | "signature");
        Ok(Claim {
            request: call.request(params.into_iter().filter(|(name, _)| !is_stamp(name))),
            proof,
            lapses,
            mistimed,
        })
    }

    fn word(&self, snag: Snag, message: &str) -> Reply {
        let (status, code) = match snag {
            Snag::Throttled(_) => (429, -1003),
            Snag::NotSent => (400, -2010),
            Snag::Invalid => (400, -1020),
            Snag::Unproven => (401, -2014),
            Snag::Unreachable => (503, -1001),
            Snag::Unknown => (504, -1007),
        };
        error(status, code, message)
    }

    fn converse(&self, call: &Incoming) -> Result<Box<dyn Conversation>, Reply> {
        self.spot_only(&call.path)?;
        let params = call.params();
        if value(&params, "timeUnit").is_some_and(|unit| !unit.eq_ignore_ascii_case("millisecond")) {
            return Err(self.refuse(Snag::Invalid, "shared streams are in milliseconds; leave out timeUnit"));
        }
        let (first, rest) =
            call.path.trim_matches('/').split_once('/').unwrap_or((call.path.trim_matches('/'), ""));
        // The `+` in a name such as `btcusdt@kline_1d@+08:00` is no space.
        let in_path = url::form_urlencoded::parse(rest.replace('+', "%2B").as_bytes())
            .map(|(name, _)| name)
            .collect::<String>();
        match first {
            "ws" => Ok(Box::new(MarketSocket::new(&in_path, false))),
            "stream" => Ok(Box::new(MarketSocket::new(
                &value(&params, "streams").unwrap_or_default().replace(' ', "+"),
                true,
            ))),
            "ws-api" if rest == "v3" => Ok(Box::new(UserSocket::new(self.0.clone()))),
            _ => Err(Reply {
                status: 404,
                ..self.refuse(Snag::Invalid, "sockets are at /ws, /stream and /ws-api/v3")
            }),
        }
    }
}
