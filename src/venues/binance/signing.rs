//! Signs with an HMAC secret, or with an Ed25519 or RSA private key.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::pkcs8::DecodePrivateKey;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use moorline_actors::venue::{Key, Protocol, Wire, escape};
use moorline_actors::{NotSent, Request};
use rsa::signature::{SignatureEncoding, Signer};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

use super::user_stream::UserStream;

pub(super) struct ApiKey {
    pub key: SecretString,
    pub secret: Secret,
}

pub(super) enum Secret {
    Hmac(Hmac<Sha256>),
    Ed25519(Box<ed25519_dalek::SigningKey>),
    Rsa(Box<rsa::pkcs1v15::SigningKey<Sha256>>),
}

impl ApiKey {
    pub fn new(key: &SecretString, secret: &SecretString) -> Result<ApiKey, String> {
        let text = secret.expose_secret();
        let secret = if text.contains("-----BEGIN") {
            // A key pasted into a file or a variable keeps its letters, but seldom its line breaks.
            let body: String = text
                .replace("\\n", " ")
                .split("-----")
                .nth(2)
                .unwrap_or_default()
                .split_whitespace()
                .collect();
            let der = STANDARD.decode(body).unwrap_or_default();
            let ed25519 =
                ed25519_dalek::SigningKey::from_pkcs8_der(&der).map(|key| Secret::Ed25519(Box::new(key)));
            let rsa =
                |_| rsa::pkcs1v15::SigningKey::from_pkcs8_der(&der).map(|key| Secret::Rsa(Box::new(key)));
            ed25519.or_else(rsa).map_err(|_| {
                "it is not an unencrypted Ed25519 or RSA private key in PKCS#8; convert it with `openssl pkcs8 -topk8 -nocrypt`"
            })?
        } else {
            Secret::Hmac(Hmac::new_from_slice(text.as_bytes()).map_err(|error| error.to_string())?)
        };
        Ok(ApiKey { key: key.clone(), secret })
    }

    pub fn signature(&self, payload: &str) -> Result<String, NotSent> {
        Ok(match &self.secret {
            Secret::Hmac(mac) => hex::encode(mac.clone().chain_update(payload).finalize().into_bytes()),
            Secret::Ed25519(key) => STANDARD.encode(key.sign(payload.as_bytes()).to_bytes()),
            Secret::Rsa(key) => {
                let signature = key.try_sign(payload.as_bytes());
                STANDARD.encode(
                    signature.map_err(|_| NotSent::Invalid("the RSA key cannot sign".into()))?.to_bytes(),
                )
            }
        })
    }
}

impl Key for ApiKey {
    fn sign(&self, request: &Request, now: Timestamp) -> Result<Wire, NotSent> {
        if request.value("timestamp").or(request.value("signature")).is_some() {
            return Err(NotSent::Invalid(
                "leave out `timestamp` and `signature`; they are added after the wait".into(),
            ));
        }
        if request.body_text().is_some() {
            return Err(NotSent::Invalid("Binance takes no JSON body; add each field with `param`".into()));
        }
        let payload = request.clone().param("timestamp", now.as_millisecond()).query();
        let signature = self.signature(&payload)?;
        let (key, escaped) = (self.key.expose_secret().to_owned(), escape(&signature).to_string());
        Ok(Wire {
            query: format!("{payload}&signature={escaped}"),
            headers: vec![("x-mbx-apikey", key.clone())],
            body: String::new(),
            secrets: vec![key, signature, escaped],
        })
    }

    fn private_stream(&self, now: Timestamp) -> Result<Box<dyn Protocol>, NotSent> {
        // It is sent after the handshake, so it gets the widest receive window.
        let (key, timestamp) = (self.key.expose_secret(), now.as_millisecond());
        let signature = self.signature(&format!("apiKey={key}&recvWindow=60000&timestamp={timestamp}"))?;
        let params = serde_json::json!({ "apiKey": key, "recvWindow": 60000, "timestamp": timestamp, "signature": signature });
        Ok(Box::new(UserStream { params }))
    }
}
