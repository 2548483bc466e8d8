//! The socket: login, registrations and records.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::account::signed_side;
use super::{Kiwoom, plain, plus, signed};
use crate::broker::auth::Caller;
use crate::broker::market::Quote;
use crate::broker::orders::{Notice, Step};
use crate::broker::{BOOK, Record, acknowledge, record, seoul, text, widen};
use crate::core::exchange::Exchange;
use crate::core::market::Side;
use crate::core::rules::BrokerRules;
use crate::core::sockets::{Channel, SocketId, Sockets};
use crate::core::take_turn;
use crate::core::window::WindowModel;

const LOGIN_WITHIN: Duration = Duration::from_secs(10);

pub fn system(code: &str, message: &str) -> Value {
    json!({ "trnm": "SYSTEM", "code": code, "message": message })
}

fn reply(name: &str, code: u32, message: &str) -> Value {
    json!({ "trnm": name, "return_code": code, "return_msg": message })
}

/// Closes the sockets that have not logged in.
pub fn close_strangers(exchange: &mut Exchange) {
    for id in exchange.hub.select(Sockets::All) {
        let socket = &exchange.hub.open[&id];
        if socket.session.token.is_none() && socket.opened.elapsed() > LOGIN_WITHIN {
            exchange.hub.say(id, system("R10004", "로그인 요청이 없어 접속을 종료합니다"));
            exchange.hub.close(id, 1000, "Bye");
        }
    }
}

pub fn command(exchange: &mut Exchange, id: SocketId, message: &str) {
    let message: Value = serde_json::from_str(message).unwrap_or_default();
    let logged_in = exchange.hub.open.get(&id).is_some_and(|socket| socket.session.token.is_some());
    let name = text(&message, "trnm");
    let (code, refusal) = match name {
        "LOGIN" => return login(exchange, id, text(&message, "token")),
        _ if !logged_in => (
            100_013,
            format!(
                "로그인 인증이 들어오기 전에 다른 전문이 들어왔습니다. 해당 전문은 무시됩니다. (TRNM={name})"
            ),
        ),
        _ if take_turn(&mut exchange.faults.lost_commands) => return,
        "REG" | "REMOVE" => match register(exchange, id, &message) {
            Ok(()) => return acknowledge(exchange, id, reply(name, 0, "")),
            Err((code, refusal)) => (code, refusal.to_owned()),
        },
        _ => (105_108, "지원하지 않는 TRNM입니다".to_owned()),
    };
    exchange.hub.say(id, reply(name, code, &refusal));
}

fn login(exchange: &mut Exchange, id: SocketId, token: &str) {
    let answer = match Caller::with_token(exchange, token) {
        Ok(caller) if caller.take_socket::<Kiwoom>(exchange, id, Some(token)) => {
            return exchange.hub.say(id, r#"{"trnm":"LOGIN","return_code":0,"return_msg":"","sor_yn":"Y"}"#);
        }
        Ok(_) => system("R10001", "동일한 App key로 접속이 되어 있습니다"),
        Err(_) if token.is_empty() => reply("LOGIN", 805_002, "토큰이 없습니다. 접속을 종료합니다"),
        Err(_) => reply(
            "LOGIN",
            805_004,
            "토큰 인증에 실패했습니다. 접속을 종료합니다 [CODE=8005, MESSAGE=Token이 유효하지 않습니다]",
        ),
    };
    exchange.hub.say(id, answer);
    exchange.hub.close(id, 1000, "Bye");
}

/// The topics that a request names. Account and market-wide types have no symbol.
fn topics(entries: &[Value]) -> BTreeSet<String> {
    let mut topics = BTreeSet::new();
    for entry in entries {
        let strings = |name: &str| entry[name].as_array().into_iter().flatten().filter_map(Value::as_str);
        for kind in strings("type").take(100) {
            match kind {
                "00" | "04" | "0s" => _ = topics.insert(kind.to_owned()),
                _ => topics.extend(strings("item").take(10_000).map(|item| format!("{kind}:{item}"))),
            }
        }
    }
    topics
}

fn register(exchange: &mut Exchange, id: SocketId, message: &Value) -> Result<(), (u32, &'static str)> {
    let (group, now, limit) = (text(message, "grp_no"), exchange.now(), exchange.gate.limit("REG"));
    let entries = message["data"].as_array().filter(|_| !group.is_empty());
    let named = topics(entries.ok_or((100_002, "필수 항목이 없습니다"))?);
    let Some(socket) = exchange.hub.open.get_mut(&id) else { return Ok(()) };
    let mut groups = socket.session.groups.clone();
    if message["trnm"] == "REMOVE" {
        groups.retain(|topic, held_in| held_in != group || !named.contains(topic));
    } else {
        let window = socket.inbound.entry("REG").or_default();
        if window.used(WindowModel::Sliding, limit.per, now) >= limit.enforced() {
            exchange.score.throttled += 1;
            return Err((105_110, "해당 TRNM으로 허용된 요청 건수를 초과하였습니다 (TRNM=REG)"));
        }
        window.spend(WindowModel::Sliding, limit.per, now, 1);
        if message["refresh"] == "0" {
            groups.retain(|_, held_in| held_in != group && !exchange.rules.refresh_clears_every_group);
        }
        groups.extend(named.into_iter().map(|topic| (topic, group.to_owned())));
        let symbols: BTreeSet<&str> =
            groups.keys().filter_map(|topic| Some(topic.split_once(':')?.1)).collect();
        if symbols.len() > exchange.rules.subscription_cap {
            exchange.score.over_cap += 1;
            return Err((105_115, "등록 종목이 허용 개수를 초과하였습니다"));
        }
    }
    socket.session.notices = groups.contains_key("00");
    socket.session.groups = groups.clone();
    exchange.hub.unsubscribe(id, |topic| !groups.contains_key(topic));
    for topic in groups.keys() {
        let source = match topic.split_once(':') {
            Some(("0B", item)) => exchange.market.find(plain(item)).zip(Some(Channel::Trades)),
            Some(("0D", item)) => exchange.market.find(plain(item)).zip(Some(BOOK)),
            _ => None,
        };
        exchange.subscribe(id, topic, source);
    }
    Ok(())
}

fn entry(topic: &str, name: &str, values: Record, rules: &BrokerRules) -> String {
    let (kind, item) = topic.split_once(':').unwrap_or_default();
    json!({ "values": widen(values, rules), "type": kind, "name": name, "item": item }).to_string()
}

pub fn trade(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
    let (price, day) = (|price| signed(price, quote.base), quote.day);
    let values = record! {
        "20": quote.clock(), "10": price(quote.price), "11": plus(quote.change()), "12": plus(quote.percent()),
        "25": quote.direction(), "15": plus(if quote.bought { quote.size } else { -quote.size }), "13": day.volume,
        "14": day.value / 1_000_000, "27": price(quote.ask().0), "28": price(quote.bid().0), "16": price(day.open),
        "17": price(day.high), "18": price(day.low), "228": "100.00", "290": 2, "9081": "KRX",
    };
    entry(topic, "주식체결", values, rules)
}

pub fn book(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
    let mut values = record! { "21": quote.clock(), "121": quote.depth(Side::Sell), "125": quote.depth(Side::Buy), "23": 0, "24": 0 };
    for (n, ask, bid) in quote.ladder() {
        let columns = [
            signed(ask.0, quote.base),
            signed(bid.0, quote.base),
            ask.1.to_string(),
            bid.1.to_string(),
            "0".into(),
            "0".into(),
        ];
        values.extend(
            (40 + n..).step_by(10).zip(columns).map(|(field, value)| (field.to_string(), value.into())),
        );
    }
    entry(topic, "주식호가잔량", values, rules)
}

pub fn notice(exchange: &Exchange, notice: &Notice, step: Step) -> String {
    let row = &notice.row;
    let (state, open) = match step {
        Step::Accepted | Step::CancelAccepted => ("접수", row.size),
        Step::Filled { .. } => ("체결", row.open),
        Step::Cancelled => ("확인", 0),
        Step::Lapsed => ("취소", 0),
    };
    let mut values = record! {
        "9201": exchange.desk.accounts.all[notice.account].number, "9203": format!("{:07}", row.number),
        "904": format!("{:07}", row.original.unwrap_or(0)), "9001": row.symbol, "913": state, "905": signed_side(row),
        "906": row.kind, "907": row.side_code(), "900": row.size, "901": row.price, "902": open, "903": row.value,
        "908": seoul(notice.time, "%H%M%S"), "909": "", "910": "", "911": "", "914": "", "915": "", "919": 0, "2134": 1, "2136": "N",
    };
    if let Step::Filled { number, price, size } = step {
        values.extend(
            record! { "909": number, "910": row.average(), "911": row.filled, "914": price, "915": size },
        );
    }
    entry(&format!("00:{}", row.symbol), "주문체결", values, &exchange.rules)
}
