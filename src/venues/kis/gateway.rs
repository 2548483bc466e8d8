//! KIS as bots see it.

use std::collections::HashSet;
use std::sync::Arc;

use actix_web::web::Bytes;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockEncryptMut, KeyIvInit};
use jiff::Timestamp;
use moorline_actors::hub::KeySetup;
use moorline_actors::venue::{Purpose, Token};
use rand::distr::{Alphanumeric, SampleString};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::Kis;
use super::raw::{Frame, is_notice};
use super::stream::{BOOK, TRADES};
use crate::gateway::GatewaySettings;
use crate::gateway::front::{Conversation, Reply, Snag, Step};
use crate::venues::broker::Fields;
use crate::venues::broker::gateway::{Keyring, Teller, app_key, in_seoul, is_plain, wish};

impl Teller for Kis {
    const OPERATION_HEADERS: &'static [&'static str] = &["tr_id", "tr_cont", "custtype", "hashkey"];
    const TOKEN_PATHS: &'static [(&'static str, Purpose)] =
        &[("/oauth2/tokenP", Purpose::Calls), ("/oauth2/Approval", Purpose::Socket)];
    const REVOKE_PATH: &'static str = "/oauth2/revokeP";
    const SOCKET_PATHS: &'static [&'static str] = &["/tryitout", "/"];
    const CALLS_SHOW_SECRET: bool = true;

    fn token_reply(purpose: Purpose, token: &Token, now: Timestamp) -> Value {
        let text = token.text.expose_secret();
        match purpose {
            Purpose::Socket => json!({ "approval_key": text }),
            Purpose::Calls => json!({
                "access_token": text,
                "access_token_token_expired": in_seoul(token.expires, "%Y-%m-%d %H:%M:%S"),
                "token_type": "Bearer",
                "expires_in": token.expires.duration_since(now).as_secs(),
            }),
        }
    }

    fn revoked() -> Value {
        json!({ "code": 200, "message": "접근토큰 폐기에 성공하였습니다" })
    }

    fn word(snag: Snag, message: &str) -> Reply {
        let (status, result, code) = match snag {
            Snag::Throttled(_) => (500, "1", "EGW00201"),
            // As KIS rejects an order. python-kis would send it again without end after `EGW00201`.
            Snag::NotSent | Snag::Invalid => (200, "7", "MOORLINE"),
            Snag::Unproven => (403, "1", "EGW00103"),
            Snag::Unreachable => (503, "1", "MOORLINE"),
            Snag::Unknown => (500, "1", "EGW00302"),
        };
        Reply::json(status, json!({ "rt_cd": result, "msg_cd": code, "msg1": message }))
    }

    fn converse(keyring: Arc<Keyring>, settings: &GatewaySettings) -> Box<dyn Conversation> {
        let cipher = [32, 16].map(|length| Alphanumeric.sample_string(&mut rand::rng(), length));
        Box::new(KisSocket {
            keyring,
            key: None,
            registered: HashSet::new(),
            cipher,
            legacy: settings.legacy_frames,
        })
    }
}

struct KisSocket {
    keyring: Arc<Keyring>,
    /// As at KIS, only the first approval key on a socket is checked.
    key: Option<Arc<KeySetup>>,
    registered: HashSet<String>,
    /// This socket's own key and IV, which outlast KIS's.
    cipher: [String; 2],
    legacy: bool,
}

/// A record as it was before fields were added to it.
fn older<'a>(code: &str, mut record: Vec<&'a [u8]>) -> Vec<&'a [u8]> {
    match code {
        TRADES => record.truncate(46),
        BOOK => record.truncate(59),
        "H0STCNI0" | "H0STCNI9" if record.len() >= 26 => {
            return (0..18).chain([24, 22, 23, 24, 25]).map(|index| record[index]).collect();
        }
        _ => {}
    }
    record
}

impl Conversation for KisSocket {
    fn hear(&mut self, text: &str, now: Timestamp) -> Vec<Step> {
        let message: Value = serde_json::from_str(text).unwrap_or_default();
        let (header, input) = (&message["header"], &message["body"]["input"]);
        if header.text("tr_id") == "PINGPONG" {
            return Vec::new();
        }
        let (code, symbol) = (input.text("tr_id"), input.text("tr_key"));
        let reply = |result: &str, number: &str, words: &str| {
            let header = json!({ "tr_id": code, "tr_key": symbol, "encrypt": "N" });
            json!({ "header": header, "body": { "rt_cd": result, "msg_cd": number, "msg1": words } })
        };
        let say = |result, number, words| Step::Say(reply(result, number, words).to_string());
        let refuse = |number, why| vec![Step::Refuse { answer: reply("1", number, why).to_string(), why }];
        let action = header.text("tr_type");
        if !input.is_object() || !matches!(action, "1" | "2") {
            return refuse("OPSP8997", "JSON PARSING ERROR : invalid tr_type or input");
        }
        self.key =
            self.key.take().or_else(|| self.keyring.owner(header.text("approval_key"), Purpose::Socket, now));
        let Some(key) = &self.key else {
            return vec![say("1", "OPSP0011", "invalid approval : ask the gateway for one"), Step::Close];
        };
        // KIS resets the socket for a wrong HTS ID, and a listed key's socket is the strategies' too.
        let own_id = app_key::<Kis>(key).and_then(|app| app.hts_id.as_deref());
        let is_foreign_id = is_notice(code) && !key.is_guest() && own_id != Some(symbol);
        let name = format!("{code}:{symbol}");
        match action {
            "2" if self.registered.remove(&name) => {
                vec![Step::Leave(name), say("0", "OPSP0001", "UNSUBSCRIBE SUCCESS")]
            }
            "2" => vec![say("1", "OPSP0003", "UNSUBSCRIBE ERROR(not found!)")],
            _ if is_foreign_id => refuse("OPSP8992", "Moorline: this is not the credential's `hts_id`"),
            _ if symbol.is_empty() || !is_plain(code, symbol) => {
                refuse("OPSP8992", "SUBSCRIBE ERROR : invalid tr_key")
            }
            _ if !self.registered.insert(name.clone()) => vec![say("1", "OPSP0002", "ALREADY IN SUBSCRIBE")],
            _ => {
                let mut granted = reply("0", "OPSP0000", "SUBSCRIBE SUCCESS");
                granted["body"]["output"] = json!({ "iv": self.cipher[1], "key": self.cipher[0] });
                let mut refusal = reply("1", "OPSP0008", "");
                let declined = Box::new(move |why: &str| {
                    refusal["body"]["msg1"] = why.into();
                    refusal.to_string()
                });
                let join = Step::Join(name.clone(), wish(key, &name, is_notice(code)));
                vec![join, Step::Acknowledge { granted: granted.to_string(), declined }]
            }
        }
    }

    fn declined(&mut self, label: &str) {
        self.registered.remove(label);
    }

    fn pass(&mut self, _: &str, message: Bytes, _: bool) -> Option<Bytes> {
        let frame = Frame::read(&message)?;
        let mut payload = match self.legacy.then(|| frame.records(frame.payload)).flatten() {
            Some(records) => records
                .into_iter()
                .flat_map(|record| older(frame.code, record))
                .collect::<Vec<_>>()
                .join(&b'^'),
            None => frame.payload.to_vec(),
        };
        if frame.flag == "1" {
            let [key, iv] = &self.cipher;
            let cipher =
                cbc::Encryptor::<aes::Aes256>::new_from_slices(key.as_bytes(), iv.as_bytes()).ok()?;
            payload = BASE64_STANDARD.encode(cipher.encrypt_padded_vec_mut::<Pkcs7>(&payload)).into();
        }
        Some(frame.with(None, &payload).into())
    }

    fn heartbeat(&mut self, now: Timestamp) -> Option<String> {
        Some(
            json!({ "header": { "tr_id": "PINGPONG", "datetime": in_seoul(now, "%Y%m%d%H%M%S") } })
                .to_string(),
        )
    }
}
