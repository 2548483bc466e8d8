//! Korea Investment & Securities.

mod quotations;
mod streams;
mod trading;

use std::time::Duration;

use serde_json::{Value, json};

use crate::broker::auth::{Caller, bearer};
use crate::broker::market::Quote;
use crate::broker::orders::Notice;
use crate::broker::{self, Dialect, is_json, json_body, seoul, text};
use crate::core::exchange::Exchange;
use crate::core::gate::Charge;
use crate::core::http::{Answer, Params, Reply, Request};
use crate::core::protocol::{Cost, Heartbeat, Spec, Write};
use crate::core::rules::BrokerRules;
use crate::core::sockets::{Socket, SocketId};
use crate::core::tokens::BadToken;

const TRADING: &str = "/uapi/domestic-stock/v1/trading/";
const APPROVAL: &str = "/oauth2/Approval";
const HASH_KEY: &str = "/uapi/hashkey";
const BAD_KEY: (&str, &str) = ("EGW00103", "유효하지 않은 AppKey입니다.");

static SPEC: Spec = Spec {
    name: "kis",
    path_prefixes: &["/uapi/", "/oauth2/tokenP", "/oauth2/revokeP", APPROVAL, "/tryitout"],
    limits: &[("rest", 18, 1), ("paper:rest", 1, 1), ("approval", 1, 1)],
    pings: Some((Duration::from_secs(10), Duration::from_secs(100))),
    heartbeat: Some(Heartbeat {
        text: |now| {
            format!(r#"{{"header":{{"tr_id":"PINGPONG","datetime":"{}"}}}}"#, seoul(now, "%Y%m%d%H%M%S"))
        },
        farewell: None,
    }),
    ..broker::SPEC
};

pub struct Kis;

fn failure(status: u16, result: &str, code: &str, message: &str) -> Reply {
    Reply::json(status, json!({ "rt_cd": result, "msg_cd": code, "msg1": message }))
}

fn gateway_error((code, message): (&str, &str)) -> Reply {
    failure(500, "1", code, message)
}

fn unknown_service() -> Reply {
    failure(200, "1", "OPSQ0002", "없는 서비스 코드 입니다")
}

fn not_on_paper() -> Reply {
    gateway_error(("EGW02006", "모의투자 TR 이 아닙니다."))
}

fn success(code: &str, message: &str, mut body: Value) -> Reply {
    (body["rt_cd"], body["msg_cd"], body["msg1"]) =
        ("0".into(), code.into(), format!("{message:<40}").into());
    Reply::json(200, body)
}

/// A query, whose names may come in either case, or an order's body, whose values must be strings.
struct Input(Params);

impl Input {
    fn new(request: &Request) -> Self {
        if request.method == "GET" {
            let pairs = request.query_params().0.into_iter();
            return Self(Params(pairs.map(|(name, value)| (name.to_uppercase(), value)).collect()));
        }
        let body = json_body(request);
        let members = body.as_object().into_iter().flatten();
        Self(Params(
            members.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect(),
        ))
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).unwrap_or_default()
    }

    /// `names` are parted by spaces.
    fn require(&self, names: &str) -> Result<(), Reply> {
        match names.split(' ').find(|name| self.0.get(name).is_none()) {
            Some(name) => {
                Err(failure(200, "2", "OPSQ2001", &format!("ERROR INPUT FIELD NOT FOUND [{name}]")))
            }
            None => Ok(()),
        }
    }
}

fn oauth(exchange: &mut Exchange, request: &Request) -> Answer {
    let refuse = |(code, message): (&str, &str)| {
        Reply::json(403, json!({ "error_code": code, "error_description": message }))
    };
    let (body, now, path) = (json_body(request), exchange.now().millis, request.path.as_str());
    let secret = text(&body, if path == APPROVAL { "secretkey" } else { "appsecret" });
    let caller =
        Caller::with_secret(exchange, text(&body, "appkey"), secret).ok_or_else(|| refuse(BAD_KEY))?;
    match path {
        "/oauth2/revokeP" if caller.revoke(exchange, text(&body, "token")) => {
            Reply::ok(json!({ "code": 200, "message": "접근토큰 폐기에 성공하였습니다" }))
        }
        "/oauth2/revokeP" => Err(refuse(("EGW00121", "유효하지 않은 token 입니다."))),
        _ if body["grant_type"] != "client_credentials" => {
            Err(refuse(("EGW00115", "grant_type은 필수입니다.")))
        }
        APPROVAL => {
            exchange.score.approval_keys += 1;
            Reply::ok(json!({ "approval_key": exchange.tokens.approve(&caller.key, now) }))
        }
        Kis::TOKEN_PATH if exchange.tokens.too_soon(&caller.key, &exchange.rules, now) => {
            Err(refuse(("EGW00133", "접근토큰 발급 잠시 후 다시 시도하세요(1분당 1회)")))
        }
        Kis::TOKEN_PATH => {
            let token = caller.token(exchange);
            Reply::ok(json!({
                "access_token": token.text, "token_type": "Bearer", "expires_in": exchange.rules.token_lifetime.as_secs(),
                "access_token_token_expired": seoul(token.expires, "%Y-%m-%d %H:%M:%S"),
            }))
        }
        _ => Err(Reply::bare(404, "Not Found")),
    }
}

impl Dialect for Kis {
    const TOKEN_PATH: &str = "/oauth2/tokenP";
    const SOCKET_PATHS: &[&str] = &["/tryitout", "/"];
    const NUMBER_WIDTH: usize = 10;
    const ECHO_IN_PONG: bool = true;

    fn spec() -> &'static Spec {
        &SPEC
    }

    fn owns(request: &Request) -> bool {
        SPEC.has_path(&request.path)
            || (request.path == "/" && request.headers.contains_key("sec-websocket-key"))
    }

    fn adjust(rules: &mut BrokerRules) {
        rules.token_interval = Duration::from_secs(60);
        rules.same_token_for = Duration::from_secs(6 * 3_600);
        rules.subscription_cap = 41;
    }

    fn cost(exchange: &Exchange, request: &Request) -> Cost {
        let (body, oauth) = (json_body(request), request.path.starts_with("/oauth2/"));
        let key = if oauth { text(&body, "appkey") } else { request.header("appkey").unwrap_or_default() };
        let caller = Caller::claimed(exchange, key);
        let rest = if caller.as_ref().is_some_and(|caller| caller.paper) { "paper:rest" } else { "rest" };
        let counted = exchange.rules.auth_calls_count || !(oauth || request.path == HASH_KEY);
        let limits = [(request.path == APPROVAL).then_some("approval"), counted.then_some(rest)];
        let account = caller.map(|caller| caller.account);
        let write = match request.path.strip_prefix(TRADING) {
            Some("order-cash") => Some(Write::Place),
            Some("order-rvsecncl") => Some(Write::Cancel),
            _ => None,
        };
        Cost {
            charges: limits.into_iter().flatten().map(|limit| Charge::new(limit, account, 1)).collect(),
            write,
        }
    }

    fn throttle(_limit: &str, _max: u32) -> Value {
        json!({ "rt_cd": "1", "msg1": "초당 거래건수를 초과하였습니다.", "msg_cd": "EGW00201", "message": "EGW00201" })
    }

    fn answer(exchange: &mut Exchange, request: &Request) -> Answer {
        let (path, header) = (request.path.as_str(), |name| request.header(name).unwrap_or_default());
        let posted = path.starts_with("/oauth2/") || path == HASH_KEY || path.contains("/trading/order");
        if request.method != if posted { "POST" } else { "GET" } {
            return Err(Reply::bare(403, "Forbidden"));
        }
        if path.starts_with("/oauth2/") {
            return oauth(exchange, request);
        }
        let caller = Caller::with_secret(exchange, header("appkey"), header("appsecret"))
            .ok_or_else(|| gateway_error(BAD_KEY))?;
        if path == HASH_KEY {
            let hash = ring::digest::digest(&ring::digest::SHA256, &request.body);
            return Reply::ok(json!({ "BODY": json_body(request), "HASH": hex::encode(hash) }));
        }
        let token = bearer(request)
            .ok_or_else(|| gateway_error(("EGW00205", "credentials_type이 유효하지 않습니다.(Bearer)")))?;
        match Caller::with_token(exchange, token) {
            Ok(holder) if holder.key == caller.key => {}
            Err(BadToken::Expired) => return Err(gateway_error(("EGW00123", "기간이 만료된 token 입니다."))),
            _ => return Err(gateway_error(("EGW00121", "유효하지 않은 token 입니다."))),
        }
        if posted && !is_json(request) {
            return Err(gateway_error(("EGW00132", "Content-Type이 유효하지 않습니다.")));
        }
        let reply = match path.strip_prefix(TRADING) {
            Some(name) => trading::answer(exchange, &caller, name, request),
            None => quotations::answer(exchange, &caller, request),
        };
        Ok(reply?.header("tr_id", request.code()))
    }

    fn backend_timeout() -> Reply {
        gateway_error(("EGW00302", "거래시간이 초과되었습니다. 직전 거래를 반드시 확인하세요."))
    }

    fn is_heartbeat(text: &str) -> bool {
        serde_json::from_str::<Value>(text).is_ok_and(|message| message["header"]["tr_id"] == "PINGPONG")
    }

    fn command(exchange: &mut Exchange, id: SocketId, text: &str) {
        streams::command(exchange, id, text);
    }

    fn trade(_topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
        streams::trade(quote, rules)
    }

    fn book(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
        streams::book(topic, quote, rules)
    }

    fn frames(topic: &str, records: Vec<String>) -> Vec<String> {
        let channel = topic.split(':').next().unwrap_or_default();
        vec![format!("0|{channel}|{:03}|{}", records.len(), records.join("^"))]
    }

    fn notices(exchange: &Exchange, socket: (SocketId, &Socket), notice: &Notice) -> Vec<String> {
        streams::notices(exchange, socket, notice)
    }
}
