//! What the brokers have in common as bots see them: one shared token for a key, and its one socket.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use jiff::Timestamp;
use moorline_actors::hub::{KeySetup, VenueSetup};
use moorline_actors::relay::{Passage, Source, Wish};
use moorline_actors::venue::{Action, KeySettings, Purpose, Token};
use moorline_actors::{CallError, Request};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::guests::Guests;
use super::{AppKey, BrokerKey, Dialect};
use crate::gateway::front::{Claim, Conversation, Front, Incoming, Proof, Reply, Snag, find_key, members};
use crate::gateway::{GatewaySettings, come_back_in};

/// How long a call waits to learn whether its token is a listed key's.
const RECOGNISE_WITHIN: Duration = Duration::from_secs(3);
/// LS has a call's fields inside a block.
const BLOCKS_DEEP: usize = 1;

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

    fn forget_expired(&self, now: Timestamp) {
        self.0.lock().retain(|_, held| held.expires > now);
    }

    async fn obtain(
        &self,
        passage: &Passage,
        key: &Arc<KeySetup>,
        purpose: Purpose,
        wait: Duration,
    ) -> Result<Token, CallError> {
        let token = passage.token(key.clone(), purpose, wait).await?;
        self.forget_expired(passage.venue_time());
        self.0.lock().insert(
            digest(token.text.expose_secret()),
            Holding { key: key.clone(), purpose, expires: token.expires },
        );
        Ok(token)
    }
}

/// A registration on the key's one socket.
pub(in crate::venues) fn wish(key: &Arc<KeySetup>, name: &str, private: bool) -> Wish {
    let source = Source { name: format!("bots-{}", key.name), key: Some(key.clone()), speaker: None };
    Wish { source, topic: name.to_owned(), private, snapshots: false, follows: None }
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
    guests: Guests,
    broker: PhantomData<D>,
}

impl<D: Teller> BrokerFront<D> {
    pub fn boxed(setup: Arc<VenueSetup>, settings: &GatewaySettings) -> Box<dyn Front> {
        let headers =
            [&["authorization", "appkey", "appsecret", "content-type"], D::OPERATION_HEADERS].concat();
        let (keyring, guests, broker) = Default::default();
        Box::new(BrokerFront::<D> { setup, settings: settings.clone(), headers, keyring, guests, broker })
    }

    /// The listed key or the guest that has this name and secret. `None` for a guest that has no place yet.
    fn prove(&self, name: &str, secret: &str) -> Result<Option<Arc<KeySetup>>, Reply> {
        let (name, secret) = (name.trim(), secret.trim());
        if let Some((key, listed)) =
            find_key(&self.setup, |key: &BrokerKey<D>| key.app.key.expose_secret() == name)
        {
            let matches = listed.app.secret.expose_secret().as_bytes().ct_eq(secret.as_bytes());
            return if matches.into() { Ok(Some(key)) } else { Err(self.unproven()) };
        }
        if [name, secret].iter().any(|text| text.is_empty() || !text.chars().all(|c| c.is_ascii_graphic())) {
            return Err(self.unproven());
        }
        self.setup.admits_other_keys().map_err(|why| self.refuse(Snag::Unproven, why))?;
        Ok(self.guests.find(&guest(name, secret)))
    }

    fn unproven(&self) -> Reply {
        self.refuse(Snag::Unproven, "the app key or its secret is missing or wrong")
    }

    /// The same as [`Self::prove`], but it gives a new guest a place.
    fn admit(&self, name: &str, secret: &str, passage: &Passage) -> Result<Arc<KeySetup>, Reply> {
        if let Some(key) = self.prove(name, secret)? {
            return Ok(key);
        }
        let settings = KeySettings {
            key: SecretString::from(name.trim()),
            secret: SecretString::from(secret.trim()),
            account: None,
            options: Default::default(),
        };
        let mut signer = self.setup.venue.key(&settings).map_err(|_| self.unproven())?;
        // Limits are laid out at the start, so all guests share one set.
        let own =
            Arc::get_mut(&mut signer).and_then(|key| (key as &mut dyn Any).downcast_mut::<BrokerKey<D>>());
        own.ok_or_else(|| self.unproven())?.scope = None;
        self.keyring.forget_expired(passage.venue_time());
        self.guests.admit(KeySetup { signer: Some(signer), ..guest(name, secret) }, passage).ok_or_else(
            || self.refuse(Snag::Invalid, "too many keys that are not in the settings; add this one there"),
        )
    }

    /// Learns the tokens of the listed keys that `picks`, since a bot may have had one from elsewhere.
    async fn recall(&self, passage: &Passage, purpose: Purpose, picks: impl Fn(&Arc<KeySetup>) -> bool) {
        let keys = self.setup.keys.iter().filter(|key| key.signer.is_some() && picks(key));
        join_all(keys.map(|key| self.keyring.obtain(passage, key, purpose, RECOGNISE_WITHIN))).await;
    }

    fn request(call: &Incoming) -> Request {
        let request = if call.body.is_empty() {
            call.request(call.params())
        } else {
            call.request([]).json(&call.body)
        };
        let operation = call.headers.iter().filter(|(name, _)| D::OPERATION_HEADERS.contains(name));
        operation.fold(request, |request, (name, value)| request.header(name, value))
    }

    fn is_cancel(&self, call: &Incoming) -> bool {
        self.setup.profile.price(&Self::request(call)).action == Action::Cancel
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
        let key =
            self.admit(value(&["appkey"]), value(&["appsecret", "secretkey", "appsecretkey"]), passage)?;
        // A revoke is not passed on, since it would cut off everyone else.
        let Some(purpose) = purpose else { return Ok(Reply::json(200, D::revoked())) };
        match self.keyring.obtain(passage, &key, purpose, self.settings.read_wait).await {
            Ok(token) => Ok(Reply::json(200, D::token_reply(purpose, &token, passage.venue_time()))),
            Err(error) => {
                let snag = match error {
                    CallError::BadCredential(_) => Snag::Unproven,
                    _ => come_back_in(&error).map_or(Snag::Unreachable, Snag::Throttled),
                };
                Err(self.refuse(snag, format_args!("{}: {error}", self.setup.name)))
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
        if D::CALLS_SHOW_SECRET {
            let (name, secret) = shown_key(call);
            // A cancel that brings its own token needs no place.
            let refusal = self.admit(name, secret, passage).err();
            return refusal.filter(|_| shown_token(call).is_none() || !self.is_cancel(call));
        }
        if self.keyring.owner(shown_token(call)?, Purpose::Calls, passage.venue_time()).is_none() {
            // A cancel can go untraced. Asking for a token would delay it, and at LS could end the one that it bears.
            let can_go = self.is_cancel(call) && self.setup.admits_other_keys().is_ok();
            self.recall(passage, Purpose::Calls, |key| !can_go || passage.has_token(key)).await;
        }
        None
    }

    async fn attend_socket(&self, passage: &Passage) {
        let has_own = D::TOKEN_PATHS.iter().any(|(_, purpose)| *purpose == Purpose::Socket);
        let purpose = if has_own { Purpose::Socket } else { Purpose::Calls };
        let is_unknown = |key: &Arc<KeySetup>| {
            let is_current = |held: &Holding| {
                Arc::ptr_eq(&held.key, key) && held.purpose == purpose && held.expires > passage.venue_time()
            };
            !self.keyring.0.lock().values().any(is_current)
        };
        self.recall(passage, purpose, is_unknown).await;
    }

    fn read(&self, call: &Incoming, now: Timestamp) -> Result<Claim, Reply> {
        let token = shown_token(call);
        let owner = token.and_then(|token| self.keyring.owner(token, Purpose::Calls, now));
        let (name, secret) = shown_key(call);
        let key = if D::CALLS_SHOW_SECRET { self.prove(name, secret)? } else { owner.clone() };
        let proof = match (key, token) {
            (Some(key), Some(_)) if owner.is_none() => Proof::OwnToken(key),
            (Some(key), _) => Proof::LoggedIn(key),
            (None, Some(token)) => Proof::Untraced(token.into()),
            (None, None) => Proof::None,
        };
        if names_a_field_twice(&call.body, BLOCKS_DEEP) {
            return Err(self.refuse(Snag::Invalid, "the body names a field twice"));
        }
        Ok(Claim::timeless(Self::request(call), proof))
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

fn guest(name: &str, secret: &str) -> KeySetup {
    KeySetup::guest(&format!("{}\n{}", name.trim(), secret.trim()))
}

fn shown_key(call: &Incoming) -> (&str, &str) {
    (call.header("appkey").unwrap_or_default(), call.header("appsecret").unwrap_or_default())
}

fn shown_token(call: &Incoming) -> Option<&str> {
    call.header("authorization")?.split_whitespace().last()
}

/// The broker might read the other of the two than the one that we have checked.
fn names_a_field_twice(json: &str, depth: usize) -> bool {
    let members = members(json);
    let mut names = HashSet::new();
    members.iter().any(|(name, value)| {
        !names.insert(name.to_ascii_lowercase()) || (depth > 0 && names_a_field_twice(value, depth - 1))
    })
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
