//! Market streams.

use serde_json::{Value, json};

use super::market::{aggregate_members, candle_interval, day_range, depth, levels, raw_id, statistics};
use crate::core::book::Diff;
use crate::core::candles::{Candle, Interval};
use crate::core::exchange::Exchange;
use crate::core::http::Request;
use crate::core::json::Object;
use crate::core::market::{Side, Symbol, SymbolStatus};
use crate::core::sockets::{Channel, Route, Session, SocketId};
use crate::core::take_turn;
use crate::core::units::decimal;

pub const MOST_STREAMS: usize = 1_024;
const LARGEST_COMMAND: usize = 4_096;

pub fn in_url(request: &Request) -> Vec<String> {
    let params = match request.path.strip_prefix("/ws/") {
        Some(names) => crate::core::http::Params::decode(format!("streams={names}").as_bytes()),
        None => request.query_params(),
    };
    params
        .get("streams")
        .unwrap_or_default()
        .split('/')
        .filter(|name| !name.is_empty())
        .map(Into::into)
        .collect()
}

fn channel(suffix: &str) -> Option<Channel> {
    let (kind, fast) = suffix.strip_suffix("@100ms").map_or((suffix, false), |kind| (kind, true));
    Some(match (kind, fast) {
        ("aggTrade", false) => Channel::Trades,
        ("trade", false) => Channel::RawTrades,
        ("bookTicker", false) => Channel::Quotes,
        ("ticker", false) => Channel::Ticker,
        ("miniTicker", false) => Channel::MiniTicker,
        ("depth", _) => Channel::Diffs { fast },
        ("depth5" | "depth10" | "depth20", _) => Channel::Levels { depth: kind[5..].parse().ok()?, fast },
        _ => Channel::Candles(candle_interval(suffix.strip_prefix("kline_")?)?),
    })
}

pub fn subscribe(exchange: &mut Exchange, socket: SocketId, name: &str) {
    let source = (name.split_once('@').filter(|(symbol, _)| !symbol.chars().any(char::is_uppercase)))
        .and_then(|(symbol, suffix)| exchange.market.find(&symbol.to_uppercase()).zip(channel(suffix)));
    exchange.subscribe(socket, name, source);
}

pub fn command(exchange: &mut Exchange, id: SocketId, text: &str) {
    if text.len() > LARGEST_COMMAND {
        exchange.score.oversized_commands += 1;
        return;
    }
    if take_turn(&mut exchange.faults.lost_commands) {
        return;
    }
    let Ok(command) = serde_json::from_str::<Value>(text) else {
        return exchange.hub.say(id, json!({ "code": 3, "msg": "Invalid JSON" }));
    };
    let Some(socket) = exchange.hub.open.get_mut(&id) else { return };
    let invalid = |problem: &str| json!({ "code": 2, "msg": format!("Invalid request: {problem}") });
    let (request_id, params) = (&command["id"], &command["params"]);
    let plain_text = |text: &str| text.len() <= 36 && text.chars().all(|c| c.is_ascii_alphanumeric());
    if !(request_id.is_null() || request_id.is_i64() || request_id.as_str().is_some_and(plain_text)) {
        return exchange.hub.say(id, invalid("request ID must be an integer or a short alphanumeric string"));
    }
    let names: Option<Vec<&str>> =
        params.as_array().and_then(|names| names.iter().map(Value::as_str).collect());
    let mut result = Value::Null;
    match (command["method"].as_str().unwrap_or_default(), names) {
        ("SUBSCRIBE", Some(names)) => {
            if socket.topics.len() + names.iter().filter(|&&name| !socket.topics.contains(name)).count()
                > MOST_STREAMS
            {
                let error =
                    json!({ "error": { "code": 4, "msg": "Too many subscriptions" }, "id": request_id });
                return exchange.hub.say(id, error);
            }
            names.iter().for_each(|name| subscribe(exchange, id, name));
            if take_turn(&mut exchange.faults.lost_acks) {
                return;
            }
        }
        ("UNSUBSCRIBE", Some(names)) => exchange.hub.unsubscribe(id, |topic| names.contains(&topic)),
        ("LIST_SUBSCRIPTIONS", _) => result = json!(socket.topics),
        ("SET_PROPERTY", _) if params[0] == "combined" => socket.session.wrapped = params[1] == true,
        ("GET_PROPERTY", _) if params[0] == "combined" => result = json!(socket.session.wrapped),
        _ => return exchange.hub.say(id, invalid("unknown method or malformed params")),
    }
    exchange.hub.say(id, format!(r#"{{"result":{result},"id":{request_id}}}"#));
}

pub fn wrap(session: &Session, stream: &str, data: String) -> String {
    if session.wrapped { format!(r#"{{"stream":"{stream}","data":{data}}}"#) } else { data }
}

fn event(kind: &str, now: i64) -> Object {
    Object::with_short_keys(true).text("e", kind).raw("E", now)
}

pub fn traded(exchange: &mut Exchange, index: usize) {
    let symbol = &exchange.market.symbols[index];
    exchange.hub.publish(index, |route, session| {
        let (name, trade) = (&symbol.name, symbol.last());
        let data = match route.channel {
            Channel::Trades => {
                format!(r#"{{"e":"aggTrade","E":{},"s":"{name}",{}}}"#, trade.time, aggregate_members(&trade))
            }
            Channel::RawTrades => event("trade", trade.time)
                .text("s", name)
                .raw("t", raw_id(trade.serial))
                .text("p", decimal(trade.price))
                .text("q", decimal(trade.size))
                .raw("T", trade.time)
                .raw("m", trade.taker == Side::Sell)
                .raw("M", true)
                .end(),
            Channel::Quotes => {
                let start = Object::with_short_keys(true).raw("u", symbol.book.update_id).text("s", name);
                super::market::best_quotes(start, symbol).end()
            }
            _ => return Vec::new(),
        };
        vec![wrap(session, &route.topic, data)]
    });
}

pub fn beat(exchange: &mut Exchange, new_second: Option<i64>) {
    let now = exchange.market.time;
    for (index, symbol) in exchange.market.symbols.iter_mut().enumerate() {
        if symbol.status != SymbolStatus::Trading {
            continue;
        }
        let fast_diff = std::mem::take(&mut symbol.book.diffs[0]);
        let slow_diff = new_second.map(|_| std::mem::take(&mut symbol.book.diffs[1])).unwrap_or_default();
        let changes =
            |fast| Some(if fast { &fast_diff } else { &slow_diff }).filter(|diff| !diff.levels.is_empty());
        exchange.hub.publish(index, |route, session| {
            let ticks = matches!(route.channel, Channel::Ticker | Channel::MiniTicker)
                && new_second.is_some()
                && catch_up(route, symbol);
            let messages = match route.channel {
                Channel::Diffs { fast } => {
                    Vec::from_iter(changes(fast).map(|diff| depth_update(symbol, diff, now)))
                }
                Channel::Levels { depth: limit, fast } => {
                    Vec::from_iter(changes(fast).map(|_| depth(symbol, limit)))
                }
                Channel::Ticker if ticks => {
                    vec![statistics(event("24hrTicker", now), symbol)]
                }
                Channel::MiniTicker if ticks => {
                    let start = event("24hrMiniTicker", now).text("s", &symbol.name);
                    vec![day_range(start.text("c", decimal(symbol.last().price)), &symbol.day()).end()]
                }
                Channel::Candles(interval) if new_second.is_some() => klines(route, symbol, interval, now),
                _ => Vec::new(),
            };
            messages.into_iter().map(|data| wrap(session, &route.topic, data)).collect()
        });
    }
}

/// Whether the symbol has traded since the route last asked.
fn catch_up(route: &mut Route, symbol: &Symbol) -> bool {
    std::mem::replace(&mut route.serial, symbol.last().serial) != symbol.last().serial
}

fn depth_update(symbol: &Symbol, diff: &Diff, now: i64) -> String {
    let side = |side| {
        let touched = diff.levels.iter().filter(|level| level.0 == side);
        levels(touched.map(|&(_, price)| (price, symbol.book.size_at(side, price))))
    };
    let start = event("depthUpdate", now).text("s", &symbol.name).raw("U", diff.first_id);
    start.raw("u", symbol.book.update_id).raw("b", side(Side::Buy)).raw("a", side(Side::Sell)).end()
}

/// The candles that have closed, and every other second the open one if it has changed.
fn klines(route: &mut Route, symbol: &Symbol, interval: Interval, now: i64) -> Vec<String> {
    let (series, current) = (symbol.series(interval), interval.period_at(now));
    let closed = std::mem::replace(&mut route.period, current).max(current - 1_000)..current;
    let mut candles: Vec<Candle> = closed.map(|period| series.filled(period)).collect();
    if interval != Interval::Second && now / 1_000 % 2 == 0 && catch_up(route, symbol) {
        candles.extend(Some(series.filled(current)).filter(|candle| candle.trades > 0));
    }
    let name = route.topic.rsplit('_').next().unwrap_or_default();
    let render = |candle: Candle| {
        let id = |serial: u64| if candle.trades == 0 { -1 } else { raw_id(serial) as i64 };
        let body = Object::default()
            .raw("t", candle.start)
            .raw("T", candle.end - 1)
            .text("s", &symbol.name)
            .text("i", name)
            .raw("f", id((candle.last_serial + 1).saturating_sub(candle.trades)))
            .raw("L", id(candle.last_serial))
            .text("o", decimal(candle.open))
            .text("c", decimal(candle.close))
            .text("h", decimal(candle.high))
            .text("l", decimal(candle.low))
            .text("v", decimal(candle.volume))
            .raw("n", candle.trades)
            .raw("x", candle.period < current)
            .text("q", decimal(candle.value))
            .text("V", decimal(candle.bought_volume))
            .text("Q", decimal(candle.bought_value))
            .text("B", 0);
        event("kline", now).text("s", &symbol.name).raw("k", body.end()).end()
    };
    candles.into_iter().map(render).collect()
}
