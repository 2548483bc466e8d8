//! The socket: subscriptions, market data and order events.

use serde_json::{Value, json};

use super::quotations::ladder;
use super::{Ls, isin, token_refusal};
use crate::broker::auth::Caller;
use crate::broker::market::{Quote, is_kosdaq};
use crate::broker::orders::{Notice, Step};
use crate::broker::{BOOK, Record, acknowledge, record, seoul, text, widen};
use crate::core::exchange::Exchange;
use crate::core::market::Side;
use crate::core::rules::BrokerRules;
use crate::core::sockets::{Channel, Socket, SocketId};
use crate::core::take_turn;

pub fn command(exchange: &mut Exchange, id: SocketId, message: &str) {
    if take_turn(&mut exchange.faults.lost_commands) {
        return;
    }
    let message: Value = serde_json::from_str(message).unwrap_or_default();
    let (token, action) = (text(&message["header"], "token"), text(&message["header"], "tr_type"));
    let (code, key) = (text(&message["body"], "tr_cd"), text(&message["body"], "tr_key"));
    let reply = |(result, words): (&str, &str)| {
        let header = json!({ "tr_type": action, "tr_cd": (action != "2").then_some(code), "rsp_cd": result, "rsp_msg": words });
        format!(r#"{{"header":{header},"body":null}}"#)
    };
    match Caller::with_token(exchange, token) {
        Err(problem) => return exchange.hub.say(id, reply(token_refusal(problem))),
        Ok(caller) if caller.misplaced => {
            return exchange
                .hub
                .say(id, reply(("10001", "token 계좌정보와 서버정보(실전,모의)가 일치하지 않습니다")));
        }
        Ok(caller) if !caller.take_socket::<Ls>(exchange, id, Some(token)) => {
            exchange.hub.say(id, reply(("10002", "접속 가능한 세션 수를 초과하였습니다")));
            return exchange.hub.close(id, 1000, "");
        }
        Ok(_) => {}
    }
    let Some(socket) = exchange.hub.open.get_mut(&id) else { return };
    let topic = if ["1", "2"].contains(&action) { code.to_owned() } else { format!("{code}:{key}") };
    match action {
        "2" | "4" => exchange.hub.unsubscribe(id, |held| held == topic),
        "1" | "3"
            if !socket.topics.contains(&topic) && socket.topics.len() >= exchange.rules.subscription_cap =>
        {
            exchange.score.over_cap += 1;
            return exchange.hub.say(id, reply(("10003", "실시간 등록 가능 건수를 초과하였습니다")));
        }
        "1" => {
            socket.session.notices = true;
            exchange.subscribe(id, &topic, None);
        }
        "3" => exchange.subscribe(id, &topic, source(exchange, code, key)),
        _ => return exchange.hub.say(id, reply(("10004", "tr_type을 확인하세요"))),
    }
    acknowledge(exchange, id, reply(("00000", "정상처리되었습니다")));
}

/// A feed of the wrong market for its symbol is acknowledged, and silent.
fn source(exchange: &Exchange, code: &str, key: &str) -> Option<(usize, Channel)> {
    let symbol = match code {
        "S3_" | "H1_" if !is_kosdaq(key) => key,
        "K3_" | "HA_" if is_kosdaq(key) => key,
        "NS3" | "NH1" | "US3" | "UH1" => key.strip_prefix(&code[..1])?.strip_suffix("   ")?,
        _ => return None,
    };
    Some((exchange.market.find(symbol)?, if code.contains('3') { Channel::Trades } else { BOOK }))
}

fn frame(topic: &str, body: Record, rules: &BrokerRules) -> String {
    let header = topic
        .split_once(':')
        .map_or(json!({ "tr_cd": topic }), |(code, key)| json!({ "tr_cd": code, "tr_key": key }));
    format!(r#"{{"header":{header},"body":{}}}"#, Value::from(widen(body, rules)))
}

pub fn trade(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
    let day = quote.day;
    let body = record! {
        "shcode": quote.code, "chetime": quote.clock(), "price": quote.price, "cvolume": quote.size,
        "cgubun": if quote.bought { "+" } else { "-" }, "volume": day.volume, "value": day.value / 1_000_000,
        "sign": quote.direction(), "change": quote.change().abs(), "drate": quote.percent(), "open": day.open,
        "high": day.high, "low": day.low, "offerho": quote.ask().0, "bidho": quote.bid().0, "cpower": "100.00",
        "status": "00", "exchname": if topic.starts_with('N') { "NXT" } else { "KRX" },
    };
    frame(topic, body, rules)
}

pub fn book(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
    let prefixes: &[&str] = if topic.starts_with('U') { &["krx_", "unt_"] } else { &[""] };
    let mut body = record! { "shcode": quote.code, "hotime": quote.clock(), "donsigubun": 1 };
    let totals = prefixes.iter().flat_map(|prefix| {
        [("offer", Side::Sell), ("bid", Side::Buy)]
            .map(|(name, side)| (format!("{prefix}tot{name}rem"), quote.depth(side)))
    });
    body.extend(totals.chain(ladder(quote, prefixes)).map(|(name, value)| (name, value.to_string().into())));
    frame(topic, body, rules)
}

pub fn notice(exchange: &Exchange, socket: &Socket, notice: &Notice, step: Step) -> Option<String> {
    let (row, time) = (&notice.row, seoul(notice.time, "%H%M%S%3f"));
    let mut body = record! {
        "ordno": row.number, "orgordno": row.original.unwrap_or(0), "bnstp": row.side_code(), "ordqty": row.size,
        "accno1": exchange.desk.accounts.all[notice.account].number, "gubun": "B",
    };
    let outcome = |kind: u8, (number, price, size): (u64, i64, i64), cancelled: i64| {
        record! {
            "ordxctptncode": kind, "shtnIsuno": super::prefixed(row.symbol), "Isuno": isin(row.symbol), "ordprc": row.price,
            "execno": number, "execqty": size, "execprc": price, "exectime": time, "ordavrexecprc": row.average(),
            "unercqty": row.open, "mdfycnfqty": 0, "canccnfqty": cancelled, "rjtqty": 0, "orgordunercqty": 0,
        }
    };
    let (code, fields) = match step {
        Step::Accepted | Step::CancelAccepted => {
            let fields = record! {
                "ordchegb": if step == Step::Accepted { "01" } else { "03" }, "shtcode": super::prefixed(row.symbol),
                "expcode": isin(row.symbol), "ordprice": row.price, "ordtm": time,
            };
            ("SC0", fields)
        }
        Step::Filled { number, price, size } => ("SC1", outcome(11, (number, price, size), 0)),
        Step::Cancelled | Step::Lapsed => ("SC3", outcome(13, (0, 0, 0), row.cancelled)),
    };
    body.extend(fields);
    let covers = |topic: &String| {
        topic == code || (exchange.rules.one_registration_covers_all && topic.starts_with("SC"))
    };
    socket.topics.iter().any(covers).then(|| frame(code, body, &exchange.rules))
}
