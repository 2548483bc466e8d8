//! Requests on both sockets, and the public streams.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::payloads::{self, ask_bid, clock, direction, figure};
use super::quotation::minutes;
use crate::core::candles::{Candle, Interval};
use crate::core::exchange::Exchange;
use crate::core::json::Object;
use crate::core::market::{Side, Symbol};
use crate::core::sockets::{Channel, Session, SocketId, Sockets};
use crate::core::take_turn;

const STATUS_EVERY: Duration = Duration::from_secs(10);

/// An error's name and message.
type Problem = (&'static str, &'static str);

struct Wish {
    topic: String,
    source: Option<(usize, Channel)>,
    snapshot: bool,
    realtime: bool,
}

pub fn receive(exchange: &mut Exchange, id: SocketId, text: &str) {
    let complain = |exchange: &mut Exchange, (name, message): Problem| {
        exchange
            .hub
            .say(id, Object::default().raw("error", json!({ "name": name, "message": message })).end());
    };
    if exchange.floods(id) {
        complain(exchange, ("TOO_MANY_REQUEST", "Too many requests."));
        exchange.hub.close(id, 1008, "Too many requests");
    } else if let Err(problem) = request(exchange, id, text) {
        complain(exchange, problem);
    }
}

fn request(exchange: &mut Exchange, id: SocketId, text: &str) -> Result<(), Problem> {
    let Some(session) = exchange.hub.open.get_mut(&id).map(|socket| &mut socket.session) else {
        return Ok(());
    };
    if text == "PING" {
        session.next_status.get_or_insert_with(Instant::now);
        return Ok(());
    }
    let private = session.private;
    if !private && take_turn(&mut exchange.faults.lost_commands) {
        return Ok(());
    }
    let parts: Vec<Value> = serde_json::from_str(text).map_err(|_| ("WRONG_FORMAT", "Send a JSON array."))?;
    let member = |name| parts.iter().find_map(|part| part[name].as_str());
    let ticket = member("ticket").ok_or(("NO_TICKET", "The ticket is missing."))?;
    (session.short_keys, session.wrapped) = match member("format").unwrap_or("DEFAULT") {
        "DEFAULT" => (false, false),
        "SIMPLE" => (true, false),
        "JSON_LIST" => (false, true),
        "SIMPLE_LIST" => (true, true),
        _ => return Err(("INVALID_PARAM", "Unknown format.")),
    };
    match (member("method"), member("type")) {
        (Some("LIST_SUBSCRIPTIONS"), _) => list(exchange, id, ticket),
        (Some(_), _) => return Err(("INVALID_PARAM", "Unknown method.")),
        (None, None) => return Err(("NO_TYPE", "The type is missing.")),
        (None, Some(_)) => {
            let typed = parts.iter().filter(|part| part["type"].is_string());
            let wishes = typed.map(|part| wishes(exchange, part, private)).collect::<Result<Vec<_>, _>>()?;
            replace(exchange, id, wishes.into_iter().flatten().collect());
        }
    }
    Ok(())
}

fn wishes(exchange: &Exchange, part: &Value, private: bool) -> Result<Vec<Wish>, Problem> {
    let kind = part["type"].as_str().unwrap_or_default();
    let codes: Vec<&str> = part["codes"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let silent = |topic| Wish { topic, source: None, snapshot: false, realtime: true };
    let channel = match (kind, private) {
        ("myAsset", true) if !codes.is_empty() => return Err(("WRONG_FORMAT", "myAsset takes no codes.")),
        ("myOrder", true) if !codes.is_empty() => {
            return Ok(codes.iter().map(|code| silent(format!("{kind}:{code}"))).collect());
        }
        ("myOrder" | "myAsset" | "announcement", true) => return Ok(vec![silent(kind.to_owned())]),
        ("myOrder" | "myAsset", false) => return Err(("INVALID_AUTH", "Use the private socket.")),
        ("trade", false) => Some(Channel::Trades),
        ("ticker", false) => Some(Channel::Ticker),
        ("orderbook", false) => Some(Channel::Levels { depth: 30, fast: true }),
        ("candle.1s", false) => Some(Channel::Candles(Interval::Second)),
        (_, false) => kind
            .strip_prefix("candle.")
            .and_then(|unit| minutes(unit.strip_suffix('m')?))
            .map(Channel::Candles),
        (_, true) => None,
    };
    let channel = channel.ok_or(("INVALID_PARAM", "Unknown type."))?;
    if codes.is_empty() {
        return Err(("NO_CODES", "The codes are missing."));
    }
    let flag = |snake, camel| part[snake] == true || part[camel] == true;
    let wish = |code: &str| {
        let (code, channel) = match (code.split_once('.'), channel) {
            (Some((code, depth)), Channel::Levels { fast, .. }) => {
                let depth = depth.parse().ok().filter(|depth| [1, 5, 15].contains(depth)).unwrap_or(30);
                (code, Channel::Levels { depth, fast })
            }
            _ => (code, channel),
        };
        Wish {
            topic: format!("{kind}:{code}"),
            source: exchange.market.find(code).map(|symbol| (symbol, channel)),
            snapshot: !flag("is_only_realtime", "isOnlyRealtime"),
            realtime: !flag("is_only_snapshot", "isOnlySnapshot"),
        }
    };
    Ok(codes.into_iter().map(wish).collect())
}

fn replace(exchange: &mut Exchange, id: SocketId, wishes: Vec<Wish>) {
    exchange.hub.unsubscribe(id, |_| true);
    for wish in wishes {
        if wish.realtime {
            exchange.subscribe(id, &wish.topic, wish.source);
        }
        let source = wish.source.filter(|_| wish.snapshot && exchange.replay.is_none());
        let Some(((index, channel), socket)) = source.zip(exchange.hub.open.get(&id)) else { continue };
        let symbol = &exchange.market.symbols[index];
        let snapshot = message(&socket.session, &wish.topic, symbol, "SNAPSHOT", |object| match channel {
            Channel::Candles(interval) => payloads::candle(
                object,
                &symbol.series(interval).filled(interval.period_at(symbol.last().time)),
            ),
            _ => latest(object, channel, symbol, &socket.session),
        });
        exchange.hub.send_data(id, &wish.topic, snapshot, Duration::ZERO);
    }
}

fn list(exchange: &mut Exchange, id: SocketId, ticket: &str) {
    let Some(socket) = exchange.hub.open.get(&id).filter(|_| !take_turn(&mut exchange.faults.lost_acks))
    else {
        return;
    };
    let is_early = take_turn(&mut exchange.faults.empty_listings);
    let mut kinds: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for topic in socket.topics.iter().filter(|_| !is_early) {
        let mut parts = topic.splitn(2, ':');
        kinds.entry(parts.next().unwrap_or_default()).or_default().extend(parts);
    }
    let object = || Object::with_short_keys(socket.session.short_keys);
    let rows = kinds.into_iter().map(|(kind, codes)| {
        let row = object().text("type/ty", kind);
        let row = if codes.is_empty() { row } else { row.raw("codes/cds", json!(codes)) };
        if kind == "orderbook" { row.raw("level/lv", 0) } else { row }.end()
    });
    let reply =
        object().text("method/mthd", "LIST_SUBSCRIPTIONS").raw("result/rslt", crate::core::json::array(rows));
    exchange.hub.say(id, reply.text("ticket/tckt", ticket).end());
}

/// Ends a data message in the socket's format.
pub fn finish(session: &Session, object: Object, stream_type: &str) -> String {
    let text = object.text("stream_type/st", stream_type).end();
    if session.wrapped { format!("[{text}]") } else { text }
}

fn message(
    session: &Session,
    topic: &str,
    symbol: &Symbol,
    stream_type: &str,
    fill: impl Fn(Object) -> Object,
) -> String {
    let kind = topic.split(':').next().unwrap_or_default();
    let start =
        Object::with_short_keys(session.short_keys).text("type/ty", kind).text("code/cd", &symbol.name);
    finish(session, fill(start), stream_type)
}

/// The present state of any channel but candles.
fn latest(object: Object, channel: Channel, symbol: &Symbol, session: &Session) -> Object {
    let (last, day) = (symbol.last(), symbol.day());
    match channel {
        Channel::Levels { depth, .. } => payloads::order_book(object, symbol, depth, session.short_keys),
        Channel::Ticker => payloads::ticker(object, symbol)
            .text("ask_bid/ab", ask_bid(last.taker))
            .raw("acc_ask_volume/aav", figure(day.volume - day.bought_volume))
            .raw("acc_bid_volume/abv", figure(day.bought_volume))
            .text("market_state/ms", "ACTIVE")
            .raw("is_trading_suspended/its", false)
            .raw("delisting_date/dd", "null")
            .text("market_warning/mw", "NONE"),
        _ => {
            let (bid, ask) = (symbol.book.best(Side::Buy), symbol.book.best(Side::Sell));
            payloads::trade(object, &last, day.open)
                .text("trade_date/td", clock(last.time, "%Y-%m-%d"))
                .text("trade_time/ttm", clock(last.time, "%H:%M:%S"))
                .raw("trade_timestamp/ttms", last.time)
                .text("change/c", direction(last.price - day.open))
                .raw("best_ask_price/bap", figure(ask.0))
                .raw("best_ask_size/bas", figure(ask.1))
                .raw("best_bid_price/bbp", figure(bid.0))
                .raw("best_bid_size/bbs", figure(bid.1))
        }
    }
}

pub fn traded(exchange: &mut Exchange, index: usize) {
    let symbol = &exchange.market.symbols[index];
    exchange.hub.publish(index, |route, session| match route.channel {
        Channel::Trades | Channel::Ticker => {
            vec![message(session, &route.topic, symbol, "REALTIME", |start| {
                latest(start, route.channel, symbol, session)
            })]
        }
        _ => Vec::new(),
    });
}

pub fn beat(exchange: &mut Exchange, new_second: bool) {
    for (index, symbol) in exchange.market.symbols.iter_mut().enumerate() {
        // Upbit sends whole books, so nothing reads these.
        symbol.book.diffs = Default::default();
        exchange.hub.publish(index, |route, session| {
            let (last, covered) = (symbol.last(), route.serial);
            let send =
                |fill: &dyn Fn(Object) -> Object| message(session, &route.topic, symbol, "REALTIME", fill);
            let messages = match route.channel {
                _ if covered == last.serial => return Vec::new(),
                Channel::Levels { .. } => vec![send(&|start| latest(start, route.channel, symbol, session))],
                Channel::Candles(interval) if new_second => {
                    let candles = symbol.series(interval).back_from(interval.period_at(last.time));
                    let changed: Vec<Candle> =
                        candles.take_while(|candle| candle.last_serial > covered).collect();
                    changed
                        .iter()
                        .rev()
                        .map(|candle| send(&|start| payloads::candle(start, candle)))
                        .collect()
                }
                _ => return Vec::new(),
            };
            route.serial = last.serial;
            messages
        });
    }
    let now = Instant::now();
    for id in exchange.hub.select(Sockets::All) {
        let due = exchange.hub.open.get_mut(&id).and_then(|socket| socket.session.next_status.as_mut());
        if let Some(due) = due.filter(|due| **due <= now) {
            *due = now + STATUS_EVERY;
            exchange.hub.say(id, r#"{"status":"UP"}"#);
        }
    }
}
