//! What the brokers have in common as bots see them: one shared token for a key, and its one socket.

use std::any::Any;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::CallError;
use moorline_actors::hub::{KeySetup, VenueSetup};
use moorline_actors::relay::{Passage, Source, Wish};
use moorline_actors::venue::{KeySettings, Purpose, Token, intern};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{AppKey, BrokerKey, Dialect};
use crate::gateway::front::{Claim, Conversation, Front, Incoming, Proof, Reply, Snag, find_key, members};
use crate::gateway::{GatewaySettings, come_back_in};

/// How many keys that are not in the file are served.
const MOST_GUESTS: usize = 64;
/// How long a call waits to learn whether its token is a listed key's.
const RECOGNISE_WITHIN: Duration = Duration::from_secs(3);

/// One broker's words as a server.
pub(in crate::venues) trait Teller: Dialect {
    /// Those that say what a call is for.
    const OPERATION_HEADERS: &'static [&'static str];
    const TOKEN_PATHS: &'static [(&'static str, Purpose)];
    const REVOKE_PATH: &'static str;
    const SOCKET_PATHS: &'static [&'static str];
    /// Whether each call carries the key and its secret.
    const CALLS_SHOW_SECRET: bool = false;

    fn token_reply(purpose: Purpose, token: &Token, now: Timestamp) -> Value;

    fn revoked() -> Value;

    fn word(snag: Snag, message: &str) -> Reply;

    fn converse(keyring: Arc<Keyring>, settings: &GatewaySettings) -> Box<dyn Conversation>;
}

/// The tokens that bots hold. One stays good here until it expires, even if the broker has replaced it.
#[derive(Default)]
pub(in crate::venues) struct Keyring(Mutex<HashMap<[u8; 32], Holding>>);

struct Holding {
    key: Arc<KeySetup>,
    purpose: Purpose,
    expires: Timestamp,
}

fn digest(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}

impl Keyring {
    /// Whose token this is.
    pub fn owner(&self, token: &str, purpose: Purpose, now: Timestamp) -> Option<Arc<KeySetup>> {
        let holdings = self.0.lock();
        let holding =
            holdings.get(&digest(token)).filter(|held| held.purpose == purpose && held.expires > now)?;
        Some(holding.key.clone())
    }

    async fn obtain(
        &self,
        passage: &Passage,
        key: &Arc<KeySetup>,
        purpose: Purpose,
        wait: Duration,
    ) -> Result<Token, CallError> {
        let (token, now) = (passage.token(key.clone(), purpose, wait).await?, passage.venue_time());
        let mut holdings = self.0.lock();
        holdings.retain(|_, held| held.expires > now);
        holdings.insert(
            digest(token.text.expose_secret()),
            Holding { key: key.clone(), purpose, expires: token.expires },
        );
        Ok(token)
    }
}

/// A registration on the key's one socket.
pub(in crate::venues) fn wish(key: &Arc<KeySetup>, name: &str, private: bool) -> Wish {
    let source = Source { name: format!("bots-{}", key.name), key: Some(key.clone()), speaker: None };
    Wish { source, topic: name.to_owned(), private, snapshots: false }
}

pub(in crate::venues) fn app_key<D: Dialect>(key: &KeySetup) -> Option<&AppKey> {
    let signer: &dyn Any = key.signer.as_deref()?;
    signer.downcast_ref::<BrokerKey<D>>().map(|key| &key.app)
}

pub(in crate::venues) struct BrokerFront<D> {
    setup: Arc<VenueSetup>,
    settings: GatewaySettings,
    headers: Vec<&'static str>,
    keyring: Arc<Keyring>,
    /// Keys that are not in the file, by the digest of key and secret. Whoever shows both shares their token.
    guests: Mutex<HashMap<[u8; 32], Arc<KeySetup>>>,
    broker: PhantomData<D>,
}

impl<D: Teller> BrokerFront<D> {
    pub fn boxed(setup: Arc<VenueSetup>, settings: &GatewaySettings) -> Box<dyn Front> {
        let headers =
            [&["authorization", "appkey", "appsecret", "content-type"], D::OPERATION_HEADERS].concat();
        let (keyring, guests, broker) = Default::default();
        Box::new(BrokerFront::<D> { setup, settings: settings.clone(), headers, keyring, guests, broker })
    }

    fn prove(&self, name: &str, secret: &str) -> Result<Arc<KeySetup>, Reply> {
        let (name, secret) = (name.trim(), secret.trim());
        let unproven = || self.refuse(Snag::Unproven, "the app key or its secret is missing or wrong");
        if let Some((key, listed)) =
            find_key(&self.setup, |key: &BrokerKey<D>| key.app.key.expose_secret() == name)
        {
            let matches = listed.app.secret.expose_secret().as_bytes().ct_eq(secret.as_bytes());
            return bool::from(matches).then_some(key).ok_or_else(unproven);
        }
        if [name, secret].iter().any(|text| text.is_empty() || !text.chars().all(|c| c.is_ascii_graphic())) {
            return Err(unproven());
        }
        let shown = format!("{name}\n{secret}");
        let id = digest(&shown);
        let mut guests = self.guests.lock();
        if let Some(guest) = guests.get(&id) {
            return Ok(guest.clone());
        }
        if guests.len() == MOST_GUESTS {
            return Err(
                self.refuse(Snag::Invalid, "too many keys that are not in the settings; add this one there")
            );
        }
        let (key, secret) = (SecretString::from(name), SecretString::from(secret));
        let settings = KeySettings { key, secret, account: None, options: Default::default() };
        let mut signer = self.setup.venue.key(&settings).map_err(|_| unproven())?;
        // Limits are laid out at the start, so all guests share one set.
        let own =
            Arc::get_mut(&mut signer).and_then(|key| (key as &mut dyn Any).downcast_mut::<BrokerKey<D>>());
        own.ok_or_else(unproven)?.scope = None;
        let name = intern(&format!("({})", hex::encode(&id[..4])));
        let guest = Arc::new(KeySetup { name, signer: Some(signer), ..KeySetup::guest(&shown) });
        Ok(guests.entry(id).or_insert(guest).clone())
    }

    /// Learns the listed keys' tokens, since a bot may have had one since before this process started.
    async fn recall(&self, passage: &Passage, purpose: Purpose) {
        for key in self.setup.keys.iter().filter(|key| key.signer.is_some()) {
            let is_current = |held: &Holding| {
                Arc::ptr_eq(&held.key, key) && held.purpose == purpose && held.expires > passage.venue_time()
            };
            if !self.keyring.0.lock().values().any(is_current) {
                let _ = self.keyring.obtain(passage, key, purpose, RECOGNISE_WITHIN).await;
            }
        }
    }

    async fn answer_token(
        &self,
        call: &Incoming,
        purpose: Option<Purpose>,
        passage: &Passage,
    ) -> Result<Reply, Reply> {
        let params = call.params();
        let value = |names: &[&str]| {
            params.iter().find(|(name, _)| names.contains(&name.as_str())).map_or("", |(_, value)| value)
        };
        let key = self.prove(value(&["appkey"]), value(&["appsecret", "secretkey", "appsecretkey"]))?;
        // A revoke is not passed on, since it would cut off everyone else.
        let Some(purpose) = purpose else { return Ok(Reply::json(200, D::revoked())) };
        match self.keyring.obtain(passage, &key, purpose, self.settings.read_wait).await {
            Ok(token) => Ok(Reply::json(200, D::token_reply(purpose, &token, passage.venue_time()))),
            Err(error @ CallError::BadCredential(_)) => Err(self.refuse(Snag::Unproven, error)),
            Err(error) => {
                Err(self.refuse(come_back_in(&error).map_or(Snag::Unreachable, Snag::Throttled), error))
            }
        }
    }
}

#[async_trait(?Send)]
impl<D: Teller> Front for BrokerFront<D> {
    fn headers(&self) -> &[&'static str] {
        &self.headers
    }

    async fn attend(&self, call: &Incoming, passage: &Passage) -> Option<Reply> {
        let purpose = D::TOKEN_PATHS.iter().find(|(path, _)| *path == call.path).map(|(_, purpose)| *purpose);
        if call.method == "POST" && (purpose.is_some() || call.path == D::REVOKE_PATH) {
            return Some(self.answer_token(call, purpose, passage).await.unwrap_or_else(|refusal| refusal));
        }
        // Another spelling of those paths could issue or revoke a token behind everyone's back.
        if call.path.to_ascii_lowercase().contains("oauth2") {
            return Some(self.refuse(Snag::Invalid, "there is no such token call"));
        }
        if !D::CALLS_SHOW_SECRET {
            self.recall(passage, Purpose::Calls).await;
        }
        None
    }

    async fn attend_socket(&self, passage: &Passage) {
        let has_own = D::TOKEN_PATHS.iter().any(|(_, purpose)| *purpose == Purpose::Socket);
        self.recall(passage, if has_own { Purpose::Socket } else { Purpose::Calls }).await;
    }

    fn read(&self, call: &Incoming, now: Timestamp) -> Result<Claim, Reply> {
        let header = |name| call.header(name).unwrap_or_default();
        let token = header("authorization").split_whitespace().last();
        let proof = match token {
            _ if D::CALLS_SHOW_SECRET => Proof::LoggedIn(self.prove(header("appkey"), header("appsecret"))?),
            Some(token) => (self.keyring.owner(token, Purpose::Calls, now))
                .map_or_else(|| Proof::Foreign(token.into()), Proof::LoggedIn),
            None => Proof::None,
        };
        let mut names: Vec<_> =
            members(&call.body).into_iter().map(|(name, _)| name.to_ascii_lowercase()).collect();
        names.sort();
        if names.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(self.refuse(Snag::Invalid, "the body names a field twice"));
        }
        let request = if call.body.is_empty() || call.method == "GET" {
            call.request(call.params())
        } else {
            call.request([]).json(&call.body)
        };
        let operation = call.headers.iter().filter(|(name, _)| D::OPERATION_HEADERS.contains(name));
        Ok(Claim {
            request: operation.fold(request, |request, (name, value)| request.header(name, value)),
            proof,
            lapses: None,
        })
    }

    fn word(&self, snag: Snag, message: &str) -> Reply {
        D::word(snag, message)
    }

    fn converse(&self, call: &Incoming) -> Result<Box<dyn Conversation>, Reply> {
        if !D::SOCKET_PATHS.contains(&call.path.as_str()) {
            let refusal = self.refuse(Snag::Invalid, format_args!("the socket is at {}", D::SOCKET_PATHS[0]));
            return Err(Reply { status: 404, ..refusal });
        }
        Ok(D::converse(self.keyring.clone(), &self.settings))
    }
}

/// Whether a bot's code and key can be put to the broker without risk to the socket that others share.
pub(in crate::venues) fn is_plain(code: &str, key: &str) -> bool {
    let fits = |text: &str| {
        text.len() <= 40 && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-@.#/ ".contains(c))
    };
    !code.is_empty() && fits(code) && fits(key)
}

/// A time as the brokers write it, such as `20270105081500`.
pub(in crate::venues) fn in_seoul(time: Timestamp, format: &str) -> String {
    jiff::tz::offset(9).to_datetime(time).strftime(format).to_string()
}
