//! The JWT on each private call and on the private socket's handshake.

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use moorline_actors::venue::{Key, Protocol, Wire};
use moorline_actors::{NotSent, Request};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha512};

use super::stream::UpbitStream;

pub(super) struct AccessKey {
    pub key: SecretString,
    pub secret: EncodingKey,
}

#[derive(Serialize)]
struct Claims<'a> {
    access_key: &'a str,
    nonce: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    query_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query_hash_alg: Option<&'static str>,
}

/// The hash is of the parameters in the order sent, unescaped, whether they travel as a query or as JSON.
pub(super) fn query_hash(params: &[(String, String)]) -> Option<String> {
    let pairs: Vec<_> = params.iter().map(|(name, value)| format!("{name}={value}")).collect();
    (!pairs.is_empty()).then(|| hex::encode(Sha512::digest(pairs.join("&"))))
}

impl AccessKey {
    pub fn new(key: &SecretString, secret: &SecretString) -> Result<AccessKey, String> {
        let secret =
            EncodingKey::from_secret(secret.expose_secret().as_bytes()).map_err(|error| error.to_string())?;
        Ok(AccessKey { key: key.clone(), secret })
    }

    fn token(&self, params: &[(String, String)]) -> Result<String, NotSent> {
        let query_hash = query_hash(params);
        let query_hash_alg = query_hash.as_ref().map(|_| "SHA512");
        let claims = Claims {
            access_key: self.key.expose_secret(),
            nonce: uuid::Uuid::new_v4().to_string(),
            query_hash,
            query_hash_alg,
        };
        jsonwebtoken::encode(&Header::new(Algorithm::HS512), &claims, &self.secret)
            .map_err(|error| NotSent::Invalid(format!("the token cannot be signed: {error}")))
    }
}

impl Key for AccessKey {
    fn sign(&self, request: &Request, _: Timestamp) -> Result<Wire, NotSent> {
        if request.body_text().is_some() {
            return Err(NotSent::Invalid("a body is signed field by field; add each with `param`".into()));
        }
        let token = self.token(request.params())?;
        let mut wire =
            Wire { headers: vec![("authorization", format!("Bearer {token}"))], ..Wire::default() };
        wire.secrets = vec![token, self.key.expose_secret().to_owned()];
        if request.method() == "POST" {
            let members: Map<_, _> =
                request.params().iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
            wire.body = Value::Object(members).to_string();
            wire.headers.push(("content-type", "application/json; charset=utf-8".into()));
        } else {
            wire.query = request.query();
        }
        Ok(wire)
    }

    fn private_stream(&self, _: Timestamp) -> Result<Box<dyn Protocol>, NotSent> {
        Ok(Box::new(UpbitStream::new(Some(self.token(&[])?))))
    }
}
