//! LS Securities.

mod account;
mod quotations;
mod streams;

use serde_json::{Value, json};

use crate::broker::auth::{Caller, bearer};
use crate::broker::market::Quote;
use crate::broker::orders::Notice;
use crate::broker::{self, Dialect, json_body};
use crate::core::exchange::Exchange;
use crate::core::gate::Charge;
use crate::core::http::{Answer, Params, Reply, Request};
use crate::core::protocol::{Cost, Spec, Write};
use crate::core::rules::BrokerRules;
use crate::core::sockets::{Socket, SocketId};
use crate::core::tokens::BadToken;

/// Makes the table of calls, and the limit of each.
macro_rules! calls {
    ($($code:literal $path:literal $max:literal $numbers:literal,)*) => {
        /// The code, its path, and the fields that must be JSON numbers.
        const CALLS: &[(&str, &str, &str)] = &[$(($code, $path, $numbers)),*];
        const LIMITS: &[(&str, u32, u64)] = &[$(($code, $max, 1),)* ("other", 1, 1)];
    };
}

calls! {
    "CSPAT00601" "/stock/order" 10 "OrdQty OrdPrc",
    "CSPAT00701" "/stock/order" 3 "OrgOrdNo OrdQty OrdPrc",
    "CSPAT00801" "/stock/order" 3 "OrgOrdNo OrdQty",
    "t0425" "/stock/accno" 2 "",
    "t0424" "/stock/accno" 2 "",
    "CSPAQ12200" "/stock/accno" 1 "",
    "CSPAQ13700" "/stock/accno" 1 "SrtOrdNo2",
    "t1102" "/stock/market-data" 10 "",
    "t1101" "/stock/market-data" 10 "",
    "t8450" "/stock/market-data" 10 "",
    "t8407" "/stock/market-data" 5 "nrec",
    "t8410" "/stock/chart" 1 "qrycnt",
    "t8412" "/stock/chart" 1 "ncnt qrycnt",
    "t8436" "/stock/etc" 2 "",
    "t0167" "/etc/time-search" 10 "",
}

static SPEC: Spec = Spec {
    name: "ls",
    path_prefixes: &["/stock/", "/etc/", "/indtp/", "/oauth2/"],
    limits: LIMITS,
    ..broker::SPEC
};

pub struct Ls;

fn gateway_error(code: &str, message: &str) -> Reply {
    Reply::json(500, json!({ "rsp_cd": code, "rsp_msg": message }))
}

fn malformed(field: &str) -> Reply {
    gateway_error("IGW40011", &format!("{field} data type을 확인하세요."))
}

fn token_refusal(problem: BadToken) -> (&'static str, &'static str) {
    match problem {
        BadToken::Invalid => ("IGW00121", "유효하지 않은 token 입니다."),
        BadToken::Expired => ("IGW00123", "기간이 만료된 token 입니다."),
    }
}

fn respond(mut body: Value, code: &str, message: &str, next: Option<u64>) -> Answer {
    (body["rsp_cd"], body["rsp_msg"]) = (code.into(), message.into());
    let reply = Reply::json(200, body).header("tr_cont", if next.is_some() { "Y" } else { "N" });
    Ok(reply.header("tr_cont_key", next.map(|key| key.to_string()).unwrap_or_default()))
}

/// A symbol without the prefix that orders give it.
fn plain(symbol: &str) -> &str {
    symbol.strip_prefix(['A', 'Q']).filter(|code| code.len() == 6).unwrap_or(symbol)
}

/// A symbol with that prefix.
fn prefixed(symbol: &str) -> String {
    format!("{}{symbol}", if broker::market::is_etn(symbol) { 'Q' } else { 'A' })
}

fn isin(symbol: &str) -> String {
    format!("KR7{symbol}003")
}

fn oauth(exchange: &mut Exchange, request: &Request) -> Answer {
    let form = Params::decode(&[request.query.as_bytes(), b"&", &request.body].concat());
    let field = |name| form.get(name).unwrap_or_default();
    let refuse = |code: &str, message: &str| {
        Reply::json(403, json!({ "error_code": code, "error_description": message }))
    };
    let caller = Caller::with_secret(exchange, field("appkey"), field("appsecretkey"))
        .ok_or_else(|| refuse("IGW00103", "유효하지 않은 AppKey입니다."))?;
    match request.path.as_str() {
        "/oauth2/revoke" if caller.revoke(exchange, field("token")) => {
            Reply::ok(json!({ "code": 200, "message": "접근토큰 폐기에 성공하였습니다." }))
        }
        "/oauth2/revoke" => Reply::ok(json!({ "code": 403, "message": "접근토큰 폐기에 실패하였습니다." })),
        Ls::TOKEN_PATH if (field("grant_type"), field("scope")) == ("client_credentials", "oob") => {
            let (token, life) = (caller.token(exchange).text, exchange.rules.token_lifetime.as_secs());
            Reply::ok(
                json!({ "access_token": token, "scope": "oob", "token_type": "Bearer", "expires_in": life }),
            )
        }
        Ls::TOKEN_PATH => Err(refuse("IGW00115", "grant_type과 scope를 확인하세요.")),
        _ => Err(Reply::bare(404, "Not Found")),
    }
}

impl Dialect for Ls {
    const TOKEN_PATH: &str = "/oauth2/token";
    const SOCKET_PATHS: &[&str] = &["/websocket"];
    const NUMBER_WIDTH: usize = 1;

    fn spec() -> &'static Spec {
        &SPEC
    }

    /// It is the last broker asked, so it gets the token calls that are not another broker's.
    fn owns(request: &Request) -> bool {
        SPEC.has_path(&request.path) || request.path == "/websocket"
    }

    fn adjust(rules: &mut BrokerRules) {
        rules.new_token_kills_old = true;
        rules.token_dies_at_seven = true;
        rules.candles_named_by_end = true;
        rules.sockets_per_key = 3;
    }

    fn cost(exchange: &Exchange, request: &Request) -> Cost {
        let limit = CALLS.iter().map(|call| call.0).find(|&code| code == request.code()).unwrap_or("other");
        let account = Caller::claimed_by_token(exchange, request).map(|caller| caller.account);
        let write = match limit {
            "CSPAT00601" => Some(Write::Place),
            "CSPAT00801" => Some(Write::Cancel),
            _ => None,
        };
        let charge = (!request.path.starts_with("/oauth2/")).then(|| Charge::new(limit, account, 1));
        Cost { charges: charge.into_iter().collect(), write }
    }

    fn throttle(_limit: &str, _max: u32) -> Value {
        json!({ "rsp_cd": "IGW00201", "rsp_msg": "호출 거래건수를 초과하였습니다." })
    }

    fn answer(exchange: &mut Exchange, request: &Request) -> Answer {
        if request.method != "POST" {
            return Err(Reply::bare(405, "Method Not Allowed"));
        }
        if request.path.starts_with("/oauth2/") {
            return oauth(exchange, request);
        }
        let caller = Caller::with_token(exchange, bearer(request).unwrap_or_default())
            .map_err(token_refusal)
            .map_err(|(code, message)| gateway_error(code, message))?;
        if !CALLS.iter().any(|call| call.1 == request.path) {
            return Err(Reply::bare(404, "Not Found"));
        }
        let call = CALLS.iter().find(|call| (call.0, call.1) == (request.code(), &request.path));
        let &(code, path, numbers) =
            call.ok_or_else(|| gateway_error("IGW00215", "유효하지 않은 TR CD 입니다."))?;
        let (body, block) =
            (json_body(request), format!("{code}InBlock{}", if code.starts_with('t') { "" } else { "1" }));
        let input = Some(&body[&block]).filter(|input| input.is_object()).ok_or_else(|| malformed(&block))?;
        let whole = |field: &&str| input[field].is_i64() || (*field == "OrdPrc" && input[field].is_number());
        if let Some(field) = numbers.split_whitespace().find(|field| !whole(field)) {
            return Err(malformed(field));
        }
        // Without the header, the body's cursor is ignored and the first page comes again.
        let continued = request.header("tr_cont") == Some("Y");
        let reply = match path {
            "/stock/order" => account::order(exchange, &caller, code, input),
            _ if code == "CSPAQ13700" => {
                let cursor = request.header("tr_cont_key").filter(|_| continued);
                account::history(exchange, &caller, input, cursor.unwrap_or_default())
            }
            "/stock/accno" => account::inquire(exchange, &caller, code, input, continued),
            _ => quotations::answer(exchange, code, input, continued),
        };
        Ok(reply?.header("tr_cd", &code[..5]))
    }

    fn backend_timeout() -> Reply {
        gateway_error("IGW50008", "라우팅 중 오류가 발생했습니다.")
    }

    fn command(exchange: &mut Exchange, id: SocketId, text: &str) {
        streams::command(exchange, id, text);
    }

    fn trade(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
        streams::trade(topic, quote, rules)
    }

    fn book(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
        streams::book(topic, quote, rules)
    }

    /// A frame holds one record.
    fn frames(_topic: &str, records: Vec<String>) -> Vec<String> {
        records
    }

    fn notices(exchange: &Exchange, (_, socket): (SocketId, &Socket), notice: &Notice) -> Vec<String> {
        notice.steps.iter().filter_map(|&step| streams::notice(exchange, socket, notice, step)).collect()
    }
}
