//! Kiwoom as bots see it.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use moorline_actors::hub::KeySetup;
use moorline_actors::venue::{Purpose, Token};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::Kiwoom;
use crate::gateway::GatewaySettings;
use crate::gateway::front::{Conversation, Reply, Snag, Step};
use crate::venues::broker::Fields;
use crate::venues::broker::gateway::{Keyring, Teller, in_seoul, is_plain, wish};

const DONE: &str = "정상적으로 처리되었습니다";
/// Orders and holdings, which take no symbol.
const ACCOUNT_TYPES: [&str; 2] = ["00", "04"];

impl Teller for Kiwoom {
    const OPERATION_HEADERS: &'static [&'static str] = &["api-id", "cont-yn", "next-key"];
    const TOKEN_PATHS: &'static [(&'static str, Purpose)] = &[("/oauth2/token", Purpose::Calls)];
    const REVOKE_PATH: &'static str = "/oauth2/revoke";
    const SOCKET_PATHS: &'static [&'static str] = &["/api/dostk/websocket"];

    fn token_reply(_: Purpose, token: &Token, _: Timestamp) -> Value {
        json!({
            "expires_dt": in_seoul(token.expires, "%Y%m%d%H%M%S"),
            "token_type": "bearer",
            "token": token.text.expose_secret(),
            "return_code": 0,
            "return_msg": DONE,
        })
    }

    fn revoked() -> Value {
        json!({ "return_code": 0, "return_msg": DONE })
    }

    fn word(snag: Snag, message: &str) -> Reply {
        let (status, outer, inner) = match snag {
            Snag::Throttled(_) => (429, 5, 1700),
            Snag::NotSent => (200, 20, 2000),
            Snag::Invalid => (200, 2, 1511),
            Snag::Unproven => (200, 3, 8001),
            Snag::Unreachable => (503, 1, 1999),
            Snag::Unknown => (504, 1, 1999),
        };
        Reply::json(status, json!({ "return_code": outer, "return_msg": format!("[{inner}:{message}]") }))
    }

    fn converse(keyring: Arc<Keyring>, _: &GatewaySettings) -> Box<dyn Conversation> {
        Box::new(KiwoomSocket { keyring, key: None, registered: BTreeSet::new() })
    }
}

struct KiwoomSocket {
    keyring: Arc<Keyring>,
    key: Option<Arc<KeySetup>>,
    /// Each registration's name and group.
    registered: BTreeSet<(String, String)>,
}

/// The names of what a request lists. `None` if one of them is malformed.
fn names(request: &Value) -> Option<BTreeSet<String>> {
    fn texts(value: &Value) -> Vec<&str> {
        let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        if listed.is_empty() {
            vec![""]
        } else {
            listed.iter().map(|text| text.as_str().unwrap_or_default()).collect()
        }
    }
    let pairs = request.rows("data").iter().flat_map(|entry| {
        texts(&entry["type"])
            .into_iter()
            .flat_map(|code| texts(&entry["item"]).into_iter().map(move |item| (code, item)))
    });
    let name = |(code, item)| {
        let item = if ACCOUNT_TYPES.contains(&code) { "" } else { item };
        is_plain(code, item).then(|| format!("{code}:{item}"))
    };
    // Far more than a socket can carry, and few enough to list.
    pairs.take(10_000).map(name).collect()
}

fn answer(kind: &str, code: u32, words: &str) -> String {
    json!({ "trnm": kind, "return_code": code, "return_msg": words }).to_string()
}

impl KiwoomSocket {
    fn held(&self) -> BTreeSet<String> {
        self.registered.iter().map(|(name, _)| name.clone()).collect()
    }
}

impl Conversation for KiwoomSocket {
    fn hear(&mut self, text: &str, now: Timestamp) -> Vec<Step> {
        let request: Value = serde_json::from_str(text).unwrap_or_default();
        let (kind, group) = (request.text("trnm"), request.text("grp_no"));
        let reply = |code, words| answer(kind, code, words);
        let refuse =
            |code, why| vec![Step::Refuse { answer: answer(kind, code, &format!("Moorline: {why}")), why }];
        let (key, names) = match (kind, self.key.clone(), names(&request)) {
            ("PING", ..) => return Vec::new(),
            ("LOGIN", None, _) => {
                self.key = self.keyring.owner(request.text("token"), Purpose::Calls, now);
                let refusal =
                    "Moorline: ask the gateway for a token [CODE=8005, MESSAGE=Token이 유효하지 않습니다]";
                return match self.key {
                    Some(_) => vec![Step::Say(reply(0, ""))],
                    None => vec![Step::Say(reply(805_004, refusal)), Step::Close],
                };
            }
            ("LOGIN", ..) => return vec![Step::Say(reply(0, ""))],
            (_, None, _) => return refuse(100_013, "log in first"),
            ("REG" | "REMOVE", Some(key), Some(names)) => (key, names),
            ("REG" | "REMOVE", ..) => {
                return refuse(100_002, "an item or a type is malformed");
            }
            _ => {
                return refuse(105_108, "this socket serves LOGIN, REG and REMOVE");
            }
        };
        let before = self.held();
        let clears = if kind == "REG" { request.text("refresh") == "0" } else { names.is_empty() };
        self.registered.retain(|(name, of)| of != group || !(clears || names.contains(name)));
        if kind == "REG" {
            self.registered.extend(names.into_iter().map(|name| (name, group.chars().take(4).collect())));
        }
        let after = self.held();
        let join = |name: &String| {
            let private = ACCOUNT_TYPES.contains(&name.trim_end_matches(':'));
            Step::Join(name.clone(), wish(&key, name, private))
        };
        let asked = kind.to_owned();
        let acknowledgement = Step::Acknowledge {
            granted: reply(0, ""),
            declined: Box::new(move |why| answer(&asked, 105_115, why)),
        };
        before
            .difference(&after)
            .cloned()
            .map(Step::Leave)
            .chain(after.difference(&before).map(join))
            .chain([acknowledgement])
            .collect()
    }

    fn declined(&mut self, label: &str) {
        self.registered.retain(|(name, _)| name != label);
    }

    fn heartbeat(&mut self, _: Timestamp) -> Option<String> {
        Some(r#"{"trnm":"PING"}"#.into())
    }
}
