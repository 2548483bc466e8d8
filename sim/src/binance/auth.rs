//! Keys, signatures and timestamps.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;

use super::{error, missing, number, required};
use crate::core::accounts::Secret;
use crate::core::exchange::Exchange;
use crate::core::http::{Params, Reply, Request};

/// The account of a signed REST request. What is signed is the raw query and then the raw body.
pub fn rest(exchange: &Exchange, request: &Request, params: &Params) -> Result<usize, Reply> {
    let key = request.header("x-mbx-apikey").ok_or_else(|| error(401, -2014, "API-key format invalid."))?;
    let unsigned = |form: &[u8]| {
        let pairs = form.split(|&byte| byte == b'&').filter(|pair| !pair.starts_with(b"signature="));
        pairs.collect::<Vec<_>>().join(&b'&')
    };
    verify(exchange, key, &[unsigned(request.query.as_bytes()), unsigned(&request.body)].concat(), params)
}

/// The account of a signed WebSocket API call. What is signed is the sorted parameters, unencoded.
pub fn ws_api(exchange: &Exchange, params: &Params) -> Result<usize, Reply> {
    let mut signed: Vec<_> = params.0.iter().filter(|(name, _)| name != "signature").cloned().collect();
    signed.sort();
    verify(exchange, required(params, "apiKey")?, Params(signed).unencoded().as_bytes(), params)
}

fn verify(exchange: &Exchange, key: &str, payload: &[u8], params: &Params) -> Result<usize, Reply> {
    let key = exchange.desk.accounts.keys.get(key);
    let key = key.ok_or_else(|| error(401, -2015, "Invalid API-key, IP, or permissions for action."))?;
    let signature = required(params, "signature")?;
    let timestamp: u64 = number(params, "timestamp")?.ok_or_else(|| missing("timestamp"))?;
    let genuine = match &key.secret {
        Secret::Shared(secret) => hex::decode(signature).is_ok_and(|tag| {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), payload, &tag).is_ok()
        }),
        Secret::Public(key) => {
            BASE64_STANDARD.decode(signature).is_ok_and(|tag| key.verify(payload, &tag).is_ok())
        }
    };
    if !genuine {
        return Err(error(400, -1022, "Signature for this request is not valid."));
    }
    let window: f64 = number(params, "recvWindow")?.unwrap_or(5_000.0);
    if !(0.0..=60_000.0).contains(&window) {
        return Err(error(400, -1131, "recvWindow must be less than 60000"));
    }
    let in_microseconds = timestamp > 100_000_000_000_000;
    let age = exchange.now().millis - (if in_microseconds { timestamp / 1_000 } else { timestamp }) as i64;
    if age <= -1_000 {
        Err(error(400, -1021, "Timestamp for this request was 1000ms ahead of the server's time."))
    } else if age as f64 > window {
        Err(error(400, -1021, "Timestamp for this request is outside of the recvWindow."))
    } else {
        Ok(key.account)
    }
}
