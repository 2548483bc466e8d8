//! LS as bots see it.

use std::sync::Arc;

use jiff::Timestamp;
use moorline_actors::hub::KeySetup;
use moorline_actors::venue::{Purpose, Token};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::Ls;
use crate::gateway::GatewaySettings;
use crate::gateway::front::{Conversation, MALFORMED, Reply, Snag, Step};
use crate::venues::broker::Fields;
use crate::venues::broker::gateway::{Keyring, Teller, is_plain, wish};

impl Teller for Ls {
    const OPERATION_HEADERS: &'static [&'static str] = &["tr_cd", "tr_cont", "tr_cont_key", "mac_address"];
    const TOKEN_PATHS: &'static [(&'static str, Purpose)] = &[("/oauth2/token", Purpose::Calls)];
    const REVOKE_PATH: &'static str = "/oauth2/revoke";
    const SOCKET_PATHS: &'static [&'static str] = &["/websocket"];

    fn token_reply(_: Purpose, token: &Token, now: Timestamp) -> Value {
        let life = token.expires.duration_since(now).as_secs();
        json!({ "access_token": token.text.expose_secret(), "scope": "oob", "token_type": "Bearer", "expires_in": life })
    }

    fn revoked() -> Value {
        json!({ "code": 200, "message": "접근토큰 폐기에 성공하였습니다." })
    }

    fn word(snag: Snag, message: &str) -> Reply {
        let (status, code) = match snag {
            Snag::Throttled(_) => (500, "IGW00201"),
            Snag::NotSent | Snag::Invalid => (400, "MOORLINE"),
            Snag::Unproven => {
                return Reply::json(403, json!({ "error_code": "IGW00103", "error_description": message }));
            }
            Snag::Unreachable => (503, "MOORLINE"),
            Snag::Unknown => (500, "IGW50008"),
        };
        Reply::json(status, json!({ "rsp_cd": code, "rsp_msg": message }))
    }

    fn converse(keyring: Arc<Keyring>, _: &GatewaySettings) -> Box<dyn Conversation> {
        Box::new(LsSocket { keyring, key: None })
    }
}

struct LsSocket {
    keyring: Arc<Keyring>,
    /// The key of the first token that was accepted.
    key: Option<Arc<KeySetup>>,
}

impl Conversation for LsSocket {
    fn hear(&mut self, text: &str, now: Timestamp) -> Vec<Step> {
        let request: Value = serde_json::from_str(text).unwrap_or_default();
        let (header, body) = (&request["header"], &request["body"]);
        let (action, code) = (header.text("tr_type"), body.text("tr_cd"));
        let asked = json!({ "tr_type": action, "tr_cd": code });
        let reply = move |result: &str, words: &str| {
            let mut header = asked.clone();
            header["rsp_cd"] = result.into();
            header["rsp_msg"] = words.into();
            json!({ "header": header, "body": null }).to_string()
        };
        let owner = self.keyring.owner(header.text("token"), Purpose::Calls, now);
        let Some(key) = owner.filter(|key| self.key.get_or_insert_with(|| key.clone()).name == key.name)
        else {
            let answer = reply("IGW00121", "유효하지 않은 token 입니다.");
            return vec![Step::Refuse { answer, why: "the token is not valid" }];
        };
        let private = matches!(action, "1" | "2");
        // Some keys are padded, and the padding is part of them.
        let symbol = body["tr_key"].as_str().filter(|_| !private).unwrap_or_default();
        let (name, granted) = (format!("{code}:{symbol}"), reply("00000", "정상처리되었습니다"));
        match action {
            "1" | "3" if is_plain(code, symbol) && (private || !symbol.is_empty()) => {
                let declined = Box::new(move |why: &str| reply("MOORLINE", why));
                vec![
                    Step::Join(name.clone(), wish(&key, &name, private)),
                    Step::Acknowledge { granted, declined },
                ]
            }
            "2" | "4" => vec![Step::Leave(name), Step::Say(granted)],
            _ => {
                let answer = reply("MOORLINE", "Moorline: tr_type, tr_cd or tr_key is malformed");
                vec![Step::Refuse { answer, why: MALFORMED }]
            }
        }
    }
}
