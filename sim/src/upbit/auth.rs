//! Tokens: signature, nonce and query hash.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::{digest, hmac};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::error;
use crate::core::accounts::Secret;
use crate::core::exchange::Exchange;
use crate::core::http::{Params, Reply, Request};
use crate::core::json::plain;

struct Token<'a> {
    header: Value,
    claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

fn token(request: &Request) -> Option<Token<'_>> {
    let (signed, signature) = request.header("authorization")?.strip_prefix("Bearer ")?.rsplit_once('.')?;
    let (header, claims) = signed.split_once('.')?;
    let json = |part| serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
    let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
    Some(Token { header: json(header)?, claims: json(claims)?, signed, signature })
}

/// Whose counters a request is charged to, before it has been verified.
pub fn claimed_account(exchange: &Exchange, request: &Request) -> Option<usize> {
    Some(exchange.desk.accounts.keys.get(token(request)?.claims["access_key"].as_str()?)?.account)
}

fn verify(exchange: &Exchange, request: &Request) -> Result<(usize, Value), Reply> {
    if request.header("authorization").is_none() {
        return Err(error(401, "no_authorization_token", "The Authorization header is missing."));
    }
    let forged = || error(401, "jwt_verification", "Failed to verify the token.");
    let token = token(request).filter(|token| token.claims["nonce"].is_string()).ok_or_else(forged)?;
    let key = token.claims["access_key"].as_str().and_then(|key| exchange.desk.accounts.keys.get(key));
    let key = key.ok_or_else(|| error(401, "invalid_access_key", "The access key is not valid."))?;
    let (algorithm, secret) = match (token.header["alg"].as_str(), &key.secret) {
        (Some("HS256"), Secret::Shared(secret)) => (hmac::HMAC_SHA256, secret),
        (Some("HS512"), Secret::Shared(secret)) => (hmac::HMAC_SHA512, secret),
        _ => return Err(forged()),
    };
    hmac::verify(&hmac::Key::new(algorithm, secret.as_bytes()), token.signed.as_bytes(), &token.signature)
        .map_err(|_| forged())?;
    Ok((key.account, token.claims))
}

/// The account of a private socket. Its nonce is not checked, since clients in use dial again with the same token.
pub fn socket(exchange: &Exchange, request: &Request) -> Result<usize, Reply> {
    verify(exchange, request).map(|(account, _)| account)
}

/// The account and the parameters of a REST request.
pub fn rest(exchange: &mut Exchange, request: &Request) -> Result<(usize, Params), Reply> {
    let (account, claims) = verify(exchange, request)?;
    if !exchange.nonces.spend(format!("{account}:{}", claims["nonce"])) {
        return Err(error(401, "nonce_used", "The nonce has been used before."));
    }
    let params = match (request.method.as_str(), request.body.is_empty()) {
        ("POST", false) => (serde_json::Deserializer::from_slice(&request.body)
            .deserialize_map(Members)
            .ok())
        .filter(|_| request.header("content-type").is_some_and(|kind| kind.starts_with("application/json")))
        .ok_or_else(|| {
            error(400, "bad_request", "The body must be a JSON object, sent as application/json.")
        })?,
        (_, false) => {
            return Err(error(400, "QUERY_PARAMETER_NOT_SUPPORTED", "Send parameters in the query."));
        }
        (_, true) => request.query_params(),
    };
    let hash = hex::encode(digest::digest(&digest::SHA512, params.unencoded().as_bytes()));
    let matches = claims.get("query_hash").map_or(params.0.is_empty(), |claimed| *claimed == *hash);
    if !matches || claims.get("query_hash_alg").is_some_and(|algorithm| algorithm != "SHA512") {
        return Err(error(401, "invalid_query_payload", "The query hash does not match the request."));
    }
    Ok((account, params))
}

/// Reads a JSON object's members in the order sent, which is the order hashed.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Params;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Params, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry::<String, Value>()? {
            members.push((name, plain(&value)));
        }
        Ok(Params(members))
    }
}
