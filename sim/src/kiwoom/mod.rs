//! Kiwoom Securities.

mod account;
mod quotations;
mod streams;

use std::time::Duration;

use serde_json::{Value, json};

use crate::broker::auth::{Caller, bearer};
use crate::broker::market::Quote;
use crate::broker::orders::Notice;
use crate::broker::{self, Dialect, is_json, json_body, seoul, text};
use crate::core::exchange::Exchange;
use crate::core::gate::Charge;
use crate::core::http::{Answer, Reply, Request};
use crate::core::protocol::{Cost, Heartbeat, Spec, Write};
use crate::core::rules::BrokerRules;
use crate::core::sockets::{Socket, SocketId};

/// Makes the table of calls, and the live and paper limit of each.
macro_rules! calls {
    ($($id:literal $family:literal $max:literal $fields:literal,)*) => {
        /// The api-id, the last part of its path, and the fields that must not be empty.
        const CALLS: &[(&str, &str, &str)] = &[$(($id, $family, $fields)),*];
        const LIMITS: &[(&str, u32, u64)] = &[
            ("query", 5, 1), ("order", 5, 1), ("token", 2, 1), ("REG", 5, 1),
            $(($id, $max, 1), (concat!("paper:", $id), 1, 1)),*
        ];
    };
}

calls! {
    "ka10001" "stkinfo" 5 "stk_cd",
    "ka10095" "stkinfo" 5 "stk_cd",
    "ka10100" "stkinfo" 5 "stk_cd",
    "ka10004" "mrkcond" 5 "stk_cd",
    "ka10080" "chart" 5 "stk_cd tic_scope upd_stkpc_tp",
    "ka10081" "chart" 5 "stk_cd base_dt upd_stkpc_tp",
    "kt10000" "ordr" 5 "dmst_stex_tp stk_cd ord_qty trde_tp",
    "kt10001" "ordr" 5 "dmst_stex_tp stk_cd ord_qty trde_tp",
    "kt10002" "ordr" 5 "dmst_stex_tp orig_ord_no stk_cd mdfy_qty mdfy_uv",
    "kt10003" "ordr" 5 "dmst_stex_tp orig_ord_no stk_cd cncl_qty",
    "ka10075" "acnt" 5 "all_stk_tp trde_tp stex_tp",
    "ka10076" "acnt" 5 "qry_tp sell_tp stex_tp",
    "ka00001" "acnt" 5 "",
    "kt00007" "acnt" 1 "qry_tp stk_bond_tp sell_tp dmst_stex_tp",
    "kt00018" "acnt" 1 "qry_tp dmst_stex_tp",
    "kt00001" "acnt" 1 "qry_tp",
}

static SPEC: Spec = Spec {
    name: "kiwoom",
    path_prefixes: &["/api/dostk/"],
    limits: LIMITS,
    pings: Some((Duration::from_secs(10), Duration::from_secs(30))),
    heartbeat: Some(Heartbeat {
        text: |_| r#"{"trnm":"PING"}"#.to_owned(),
        farewell: Some(
            r#"{"trnm":"SYSTEM","code":"R10002","message":"사용자 프로그램으로부터 Heartbeat(연결유지) 메시지가 오지않아서 접속을 종료합니다"}"#,
        ),
    }),
    ..broker::SPEC
};

pub struct Kiwoom;

fn failure(code: u8, message: &str) -> Reply {
    Reply::json(200, json!({ "return_code": code, "return_msg": message }))
}

fn bad_input(detail: &str) -> Reply {
    failure(2, &format!("입력 값 오류입니다[{detail}]"))
}

fn unauthorised(detail: &str) -> Reply {
    failure(3, &format!("인증에 실패했습니다[{detail}]"))
}

fn success(body: impl Into<Value>, next: Option<u64>) -> Answer {
    let mut body = body.into();
    (body["return_code"], body["return_msg"]) = (0.into(), "정상적으로 처리되었습니다".into());
    let reply = Reply::json(200, body).header("cont-yn", if next.is_some() { "Y" } else { "N" });
    Ok(reply.header("next-key", next.map(|key| key.to_string()).unwrap_or_default()))
}

/// A price whose sign is its direction from the previous close.
fn signed(price: i64, base: i64) -> String {
    let sign = if price == 0 { "" } else { ["-", "", "+"][((price - base).signum() + 1) as usize] };
    format!("{sign}{price}")
}

/// A change, with its plus written out.
fn plus<T: std::fmt::Display + Default + PartialOrd>(change: T) -> String {
    format!("{}{change}", if change > T::default() { "+" } else { "" })
}

/// A symbol without the suffix that picks an exchange.
fn plain(symbol: &str) -> &str {
    symbol.trim_end_matches("_NX").trim_end_matches("_AL")
}

fn oauth(exchange: &mut Exchange, path: &str, body: &Value) -> Answer {
    let caller = Caller::with_secret(exchange, text(body, "appkey"), text(body, "secretkey"))
        .ok_or_else(|| unauthorised("8001:App Key와 Secret Key 검증에 실패했습니다"))?;
    match path {
        _ if caller.misplaced => {
            Err(unauthorised("8030:투자구분(실전/모의)이 달라서 Appkey를 사용할수가 없습니다"))
        }
        "/oauth2/revoke" if caller.revoke(exchange, text(body, "token")) => success(json!({}), None),
        "/oauth2/revoke" => Err(unauthorised("8015:접근토큰 폐기에 실패했습니다")),
        _ if body["grant_type"] != "client_credentials" => {
            Err(unauthorised("8012:grant_type의 값이 맞지 않습니다"))
        }
        _ => {
            let token = caller.token(exchange);
            success(
                json!({ "token": token.text, "token_type": "bearer", "expires_dt": seoul(token.expires, "%Y%m%d%H%M%S") }),
                None,
            )
        }
    }
}

impl Dialect for Kiwoom {
    const TOKEN_PATH: &str = "/oauth2/token";
    const SOCKET_PATHS: &[&str] = &["/api/dostk/websocket"];
    const NUMBER_WIDTH: usize = 7;

    fn spec() -> &'static Spec {
        &SPEC
    }

    /// LS has the same token paths, and takes a form.
    fn owns(request: &Request) -> bool {
        SPEC.has_path(&request.path)
            || ([Self::TOKEN_PATH, "/oauth2/revoke"].contains(&request.path.as_str()) && is_json(request))
    }

    fn adjust(rules: &mut BrokerRules) {
        rules.same_token_for = Duration::MAX;
        rules.dead_token_closes_socket = true;
        rules.throttle_status = 429;
        rules.pooled_limits = true;
        rules.newest_socket_wins = true;
    }

    fn cost(exchange: &Exchange, request: &Request) -> Cost {
        if request.path == Self::TOKEN_PATH {
            let caller = Caller::claimed(exchange, text(&json_body(request), "appkey"));
            return Cost {
                charges: vec![Charge::new("token", caller.map(|caller| caller.account), 1)],
                write: None,
            };
        }
        let (caller, code) = (Caller::claimed_by_token(exchange, request), request.code());
        let paper = caller.as_ref().is_some_and(|caller| caller.paper);
        let name = if paper { format!("paper:{code}") } else { code.to_owned() };
        let own = LIMITS.iter().map(|limit| limit.0).find(|&limit| limit == name);
        let pool = if request.path.ends_with("/ordr") { "order" } else { "query" };
        let limits = own.into_iter().chain((exchange.rules.pooled_limits && !paper).then_some(pool));
        let account = caller.map(|caller| caller.account);
        let write = match code {
            "kt10000" | "kt10001" => Some(Write::Place),
            "kt10003" => Some(Write::Cancel),
            _ => None,
        };
        Cost { charges: limits.map(|limit| Charge::new(limit, account, 1)).collect(), write }
    }

    fn throttle(limit: &str, max: u32) -> Value {
        let detail = match limit.trim_start_matches("paper:") {
            "query" | "order" => format!("1701:허용된 전체 요청 개수를 초과하였습니다. 총유량={max}"),
            id => format!(
                "1700:허용된 API 요청 개수를 초과하였습니다. 유량={max}, API ID={}",
                id.replace("token", "au10001")
            ),
        };
        json!({ "return_code": 5, "return_msg": format!("허용된 요청 개수를 초과하였습니다[{detail}]") })
    }

    fn answer(exchange: &mut Exchange, request: &Request) -> Answer {
        let (body, code) = (json_body(request), request.code());
        if request.method != "POST" {
            return Err(Reply::bare(405, "Method Not Allowed"));
        }
        let Some(family) = request.path.strip_prefix("/api/dostk/") else {
            return oauth(exchange, &request.path, &body);
        };
        let token = bearer(request)
            .ok_or_else(|| bad_input("1513:Http Header에 authorization 필드가 설정되어 있어야 합니다"))?;
        let caller = Caller::with_token(exchange, token)
            .map_err(|_| unauthorised("8005:Token이 유효하지 않습니다"))?;
        let fields = match CALLS.iter().find(|call| call.0 == code) {
            None if code.is_empty() => return Err(bad_input("1501:API ID가 Null이거나 값이 없습니다")),
            None => return Err(bad_input("1505:해당 API ID는 존재하지 않습니다")),
            Some(call) if call.1 != family => {
                return Err(bad_input("1504:해당 URI에서는 지원하는 API ID가 아닙니다"));
            }
            Some(call) => call.2,
        };
        if !is_json(request) || !body.as_object().is_some_and(|body| body.values().all(Value::is_string)) {
            return Err(bad_input("1517:입력 값 형식이 올바르지 않습니다"));
        }
        if let Some(field) = fields.split_whitespace().find(|field| text(&body, field).is_empty()) {
            return Err(bad_input(&format!(
                "1511:필수 입력 값에 값이 존재하지 않습니다. 필수입력 파라미터={field}"
            )));
        }
        let cursor =
            request.header("next-key").filter(|_| request.header("cont-yn") == Some("Y")).unwrap_or_default();
        let reply = match family {
            "ordr" => account::order(exchange, &caller, code, &body),
            "acnt" => account::inquire(exchange, &caller, code, &body, cursor),
            _ => quotations::answer(exchange, code, &body, cursor),
        };
        Ok(reply?.header("api-id", code))
    }

    fn backend_timeout() -> Reply {
        failure(1, "오류가 발생했습니다[1999:예기치 못한 에러가 발생했습니다]")
    }

    fn is_heartbeat(text: &str) -> bool {
        text == "PING" || serde_json::from_str::<Value>(text).is_ok_and(|message| message["trnm"] == "PING")
    }

    fn command(exchange: &mut Exchange, id: SocketId, text: &str) {
        streams::command(exchange, id, text);
    }

    fn eviction() -> Option<Value> {
        Some(streams::system("R10001", "동일한 App key로 접속이 되었습니다. 기존 세션은 종료가 됩니다"))
    }

    fn beat(exchange: &mut Exchange) {
        streams::close_strangers(exchange);
    }

    fn trade(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
        streams::trade(topic, quote, rules)
    }

    fn book(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
        streams::book(topic, quote, rules)
    }

    fn frames(_topic: &str, records: Vec<String>) -> Vec<String> {
        vec![format!(r#"{{"data":[{}],"trnm":"REAL"}}"#, records.join(","))]
    }

    fn notices(exchange: &Exchange, (_, socket): (SocketId, &Socket), notice: &Notice) -> Vec<String> {
        let steps = notice.steps.iter().filter(|_| socket.topics.contains("00"));
        steps.flat_map(|&step| Self::frames("00", vec![streams::notice(exchange, notice, step)])).collect()
    }
}
