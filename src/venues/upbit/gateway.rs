//! Upbit as bots see it: its refusals, and the check of a caller's token.

use std::sync::Arc;

use jiff::Timestamp;
use jsonwebtoken::Algorithm;
use moorline_actors::hub::VenueSetup;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::gateway_streams::{Account, UpbitSocket};
use super::signing::AccessKey;
use crate::gateway::front::{Claim, Conversation, Front, Incoming, Proof, Reply, Snag, find_key};

pub(in crate::venues) struct UpbitFront(pub Arc<VenueSetup>);

#[derive(Deserialize)]
struct Claims {
    access_key: String,
    query_hash: Option<String>,
}

impl AccessKey {
    fn has_signed(&self, token: &str, algorithm: Algorithm) -> bool {
        let Some((signed, signature)) = token.rsplit_once('.') else { return false };
        matches!(algorithm, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512)
            && jsonwebtoken::crypto::sign(signed.as_bytes(), &self.secret, algorithm)
                .is_ok_and(|ours| ours.as_bytes().ct_eq(signature.as_bytes()).into())
    }
}

impl UpbitFront {
    /// Whose token it is, and whether it is bound to a query. The nonce and the hash are Upbit's to judge.
    fn prove(&self, call: &Incoming) -> Result<(Proof, bool), Reply> {
        let Some(header) = call.header("authorization") else { return Ok((Proof::None, false)) };
        // A token that cannot be read may be a listed key's, so it must not pass as a stranger's.
        let forged = || self.refuse(Snag::Unproven, "the token is not valid");
        let token = header.strip_prefix("Bearer ").ok_or_else(forged)?;
        let read = jsonwebtoken::dangerous::insecure_decode::<Claims>(token).map_err(|_| forged())?;
        let Claims { access_key, query_hash } = read.claims;
        let proof = match find_key(&self.0, |key: &AccessKey| key.key.expose_secret() == access_key) {
            Some((key, signer)) if signer.has_signed(token, read.header.alg) => Proof::Verified(key),
            Some(_) => return Err(forged()),
            None => Proof::Foreign(access_key),
        };
        Ok((proof, query_hash.is_some()))
    }
}

impl Front for UpbitFront {
    fn headers(&self) -> &[&'static str] {
        &["authorization", "content-type"]
    }

    /// The token holds a hash of the parameters wherever they travel, so it stays valid.
    fn remove_body(&self, call: &mut Incoming) -> Result<(), Reply> {
        if matches!(call.method.as_str(), "GET" | "DELETE") {
            call.move_body_to_query();
        }
        Ok(())
    }

    fn read(&self, call: &Incoming, _: Timestamp) -> Result<Claim, Reply> {
        Ok(Claim::timeless(call.request(call.params()), self.prove(call)?.0))
    }

    fn word(&self, snag: Snag, message: &str) -> Reply {
        let (status, name) = match snag {
            Snag::Throttled(_) => (429, "too_many_requests"),
            Snag::NotSent => (400, "not_sent"),
            Snag::Invalid => (400, "bad_request"),
            Snag::Unproven => (401, "jwt_verification"),
            Snag::Unreachable => (503, "service_unavailable"),
            Snag::Unknown => (504, "internal_server_error"),
        };
        Reply::json(status, json!({ "error": { "name": name, "message": message } }))
    }

    fn converse(&self, call: &Incoming) -> Result<Box<dyn Conversation>, Reply> {
        let account = match call.path.as_str() {
            "/websocket/v1" => None,
            "/websocket/v1/private" => Some(match (self.prove(call)?, call.header("authorization")) {
                ((Proof::Verified(key), false), _) => Account::Listed(key),
                ((Proof::Foreign(key), _), Some(header)) => {
                    self.0.admits_other_keys().map_err(|why| self.refuse(Snag::Unproven, why))?;
                    Account::guest(&key, header)
                }
                _ => return Err(self.refuse(Snag::Unproven, "this socket needs a token without a query")),
            }),
            _ => {
                let refusal =
                    self.refuse(Snag::Invalid, "sockets are at /websocket/v1 and /websocket/v1/private");
                return Err(Reply { status: 404, ..refusal });
            }
        };
        Ok(Box::new(UpbitSocket::new(account)))
    }
}
