//! The socket: registrations, records and encrypted notices.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockEncryptMut, KeyIvInit};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::Kis;
use super::trading::BRANCH;
use crate::Environment;
use crate::broker::auth::Caller;
use crate::broker::market::{Quote, company, direction};
use crate::broker::orders::{Notice, Step};
use crate::broker::{BOOK, acknowledge, seoul, text};
use crate::core::exchange::Exchange;
use crate::core::market::Side;
use crate::core::orders::Lifetime;
use crate::core::rules::BrokerRules;
use crate::core::sockets::{Channel, Cut, Socket, SocketId};
use crate::core::take_turn;

type Cipher = ([u8; 32], [u8; 16]);

fn cipher(rules: &BrokerRules, id: SocketId) -> Cipher {
    let letters = hex::encode(digest(&SHA256, &id.to_be_bytes())).into_bytes();
    rules
        .notice_cipher
        .unwrap_or((std::array::from_fn(|i| letters[i]), std::array::from_fn(|i| letters[32 + i])))
}

fn encrypt((key, iv): &Cipher, plain: &str) -> String {
    let encryptor = cbc::Encryptor::<aes::Aes256>::new(key.into(), iv.into());
    BASE64_STANDARD.encode(encryptor.encrypt_padded_vec_mut::<Pkcs7>(plain.as_bytes()))
}

fn reply((channel, key): (&str, &str), result: &str, code: &str, message: &str) -> Value {
    json!({
        "header": { "tr_id": channel, "tr_key": key, "encrypt": "N" },
        "body": { "rt_cd": result, "msg_cd": code, "msg1": message },
    })
}

/// Clients tell control messages from data by their first characters, so the header comes first.
fn wire(reply: Value) -> String {
    format!(r#"{{"header":{},"body":{}}}"#, reply["header"], reply["body"])
}

pub fn command(exchange: &mut Exchange, id: SocketId, message: &str) {
    if take_turn(&mut exchange.faults.lost_commands) {
        return;
    }
    let message: Value = serde_json::from_str(message).unwrap_or_default();
    let (header, input) = (&message["header"], &message["body"]["input"]);
    let (wanted, action) = ((text(input, "tr_id"), text(input, "tr_key")), text(header, "tr_type"));
    let problem = match action {
        _ if message.is_null() => Some("invalid json format"),
        _ if !input.is_object() => Some("input not found"),
        "1" | "2" => None,
        _ => Some("invalid tr_type"),
    };
    if let Some(problem) = problem {
        return exchange
            .hub
            .say(id, wire(reply(wanted, "1", "OPSP8997", &format!("JSON PARSING ERROR : {problem}"))));
    }
    let caller = match identify(exchange, id, text(header, "approval_key"), wanted) {
        Ok(caller) => caller,
        Err(refusal) => {
            exchange.hub.say(id, wire(refusal));
            return exchange.hub.close(id, 1000, "");
        }
    };
    let Some(socket) = exchange.hub.open.get_mut(&id) else { return };
    let ((channel, key), topic) = (wanted, format!("{}:{}", wanted.0, wanted.1));
    let notices = ["H0STCNI0", "H0STCNI9", "H0GSCNI0", "H0GSCNI9"].contains(&channel);
    let (result, code, message) = match (action, socket.topics.contains(&topic)) {
        ("2", true) => {
            exchange.hub.unsubscribe(id, |held| held == topic);
            ("0", "OPSP0001", "UNSUBSCRIBE SUCCESS")
        }
        ("2", false) => ("1", "OPSP0003", "UNSUBSCRIBE ERROR(not found!)"),
        (_, true) => ("1", "OPSP0002", "ALREADY IN SUBSCRIBE"),
        _ if channel.len() != 8 || !channel.starts_with('H') => {
            ("1", "OPSP8991", "SUBSCRIBE ERROR : invalid tr_id")
        }
        _ if key.is_empty() => ("1", "OPSP8992", "SUBSCRIBE ERROR : invalid tr_key"),
        _ if notices && key != exchange.desk.accounts.all[caller.account].hts_id => {
            return exchange.hub.cut(id, Cut::Reset);
        }
        _ if socket.topics.len() >= exchange.rules.subscription_cap => {
            exchange.score.over_cap += 1;
            ("1", "OPSP0008", "MAX SUBSCRIBE OVER")
        }
        _ => {
            socket.session.notices |= notices;
            let feed = match (channel, caller.paper) {
                ("H0NXCNT0" | "H0UNCNT0" | "H0NXASP0", _) if !crate::broker::market::is_on_nxt(key) => None,
                ("H0STCNT0", _) | ("H0NXCNT0" | "H0UNCNT0", false) => Some(Channel::Trades),
                ("H0STASP0", _) | ("H0NXASP0" | "H0UNASP0", false) => Some(BOOK),
                _ => None,
            };
            let (mut ack, (secret, iv)) =
                (reply(wanted, "0", "OPSP0000", "SUBSCRIBE SUCCESS"), cipher(&exchange.rules, id));
            ack["body"]["output"] =
                json!({ "iv": String::from_utf8_lossy(&iv), "key": String::from_utf8_lossy(&secret) });
            exchange.subscribe(id, &topic, exchange.market.find(key).zip(feed));
            return acknowledge(exchange, id, wire(ack));
        }
    };
    exchange.hub.say(id, wire(reply(wanted, result, code, message)));
}

/// Only a socket's first message has its approval key checked.
fn identify(
    exchange: &mut Exchange,
    id: SocketId,
    approval: &str,
    wanted: (&str, &str),
) -> Result<Caller, Value> {
    let held = exchange.hub.open.get(&id).and_then(|socket| socket.session.key.as_deref());
    let key = held.or_else(|| exchange.tokens.approved(approval, exchange.now().millis));
    let Some(caller) = key.and_then(|key| Caller::claimed(exchange, key)) else {
        exchange.score.bad_tokens += 1;
        return Err(reply(wanted, "1", "OPSP0011", &format!("invalid approval : {approval}")));
    };
    let taken = caller.take_socket::<Kis>(exchange, id, None);
    if taken { Ok(caller) } else { Err(reply(("(null)", ""), "9", "OPSP8996", "ALREADY IN USE appkey")) }
}

fn widen(record: String, rules: &BrokerRules) -> String {
    record + &"^7".repeat(rules.extra_fields)
}

pub fn trade(quote: &Quote, rules: &BrokerRules) -> String {
    let Quote { code, price, size, day, .. } = quote;
    let ((ask, ask_size), (bid, bid_size)) = (quote.ask(), quote.bid());
    let since = |mark: i64| format!("090000^{}^{}", direction(price - mark), price - mark);
    let groups = [
        format!(
            "{code}^{}^{price}^{}^{}^{}",
            quote.clock(),
            quote.direction(),
            quote.change(),
            quote.percent()
        ),
        format!("{}.00^{}^{}^{}^{ask}^{bid}", day.value / day.volume.max(1), day.open, day.high, day.low),
        format!("{size}^{}^{}^0^0^0", day.volume, day.value),
        format!("100.00^0^0^{}^0.50^100.00", if quote.bought { 1 } else { 5 }),
        [day.open, day.high, day.low].map(since).join("^"),
        format!(
            "{}^20^N^{ask_size}^{bid_size}^{}^{}",
            day.date(),
            quote.depth(Side::Sell),
            quote.depth(Side::Buy)
        ),
        format!("0.01^0^0.00^0^^{}{}", quote.base, if rules.legacy_frames { "" } else { "^2" }),
    ];
    widen(groups.join("^"), rules)
}

pub fn book(topic: &str, quote: &Quote, rules: &BrokerRules) -> String {
    let (asks, bids) = (quote.levels(Side::Sell), quote.levels(Side::Buy));
    let levels = || asks.iter().chain(&bids);
    let ladder: Vec<String> =
        levels().map(|level| level.0).chain(levels().map(|level| level.1)).map(|n| n.to_string()).collect();
    let tail = match (&topic[..4], rules.legacy_frames) {
        ("H0ST", true) => "",
        ("H0ST", false) => "^0^0^0^2",
        ("H0UN", false) => "^0^0^0^0^0^0^1",
        _ => "^0^0^0^0^0^0",
    };
    let totals = format!("{}^{}^0^0", quote.depth(Side::Sell), quote.depth(Side::Buy));
    let auction = format!("0^0^0^-{}^5^-100.00", quote.base);
    let (code, clock, volume) = (quote.code, quote.clock(), quote.day.volume);
    widen(format!("{code}^{clock}^0^{}^{totals}^{auction}^{volume}^0^0^0^0^0{tail}", ladder.join("^")), rules)
}

pub fn notices(exchange: &Exchange, (id, socket): (SocketId, &Socket), notice: &Notice) -> Vec<String> {
    let (account, rules, row) = (&exchange.desk.accounts.all[notice.account], &exchange.rules, &notice.row);
    let channel = if account.environment == Environment::Paper { "H0STCNI9" } else { "H0STCNI0" };
    if !socket.topics.contains(&format!("{channel}:{}", account.hts_id)) {
        return Vec::new();
    }
    let frame = |step: &Step| {
        let (size, price, flags) = match *step {
            Step::Accepted => (row.size, row.price, "1^1"),
            Step::Filled { size, price, .. } => (size, price, "2^2"),
            Step::CancelAccepted => return None,
            Step::Cancelled => (row.size, 0, "1^2"),
            Step::Lapsed => (row.cancelled, row.price, "1^3"),
        };
        let condition = match row.lifetime {
            Lifetime::Immediate => 1,
            Lifetime::AllOrNothing => 2,
            _ => 0,
        };
        let (name, original) = (company(row.symbol).0, row.original.map(|number| format!("{number:010}")));
        let groups = [
            format!(
                "{}^{}^{:010}^{}",
                account.hts_id,
                account.number,
                row.number,
                original.unwrap_or_default()
            ),
            format!(
                "0{}^{}^{}^{condition}^{}",
                row.side_code(),
                if row.original.is_some() { 2 } else { 0 },
                row.kind,
                row.symbol
            ),
            format!("{size:010}^{price:09}^{}^0^{flags}", seoul(notice.time, "%H%M%S")),
            format!(
                "{BRANCH}^{:09}^모의고객^{}",
                row.size,
                if rules.legacy_notices { name } else { "^1^Y^" }
            ),
            format!("10^^{name}^{:09}", row.price),
        ];
        Some(format!("1|{channel}|001|{}", encrypt(&cipher(rules, id), &widen(groups.join("^"), rules))))
    };
    notice.steps.iter().filter_map(frame).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn encryption_matches_a_vector_made_elsewhere() {
        let plain = "demo01^1234567801^0000004711^^02^0^00^0^005930^0000000003^000070100^093015^0^2^2^01234^\
                     000000010^TEST^^1^Y^^10^^SAMPLE^000070100";
        let sealed = "40c6WUMs/+CPUvY44KEa9xvHs4l6rw0+DzUSI8+lwGUdfs+OT2PYoGRr1H74PiPGWgLdwyYVnzyA3Gn6QiKAljFf\
                      AjmC++RLwAcKWzF4uzj0jqu5JGQYvBRT0xJbAm4RfJh8qQHWP06breZQWtksVhFwAloIRZUiS5MxhEy94nWPqfzY\
                      tFljtpaoQ4gDo1GJ";
        let cipher = (*b"kqzwmxnvbtrplhgfdsacjeyuiokqzwmx", *b"00a1b2c3d4e5f607");
        assert_eq!(super::encrypt(&cipher, plain), sealed);
    }
}
