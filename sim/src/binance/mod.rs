//! Binance spot.

mod auth;
mod market;
mod orders;
mod streams;
mod user_data;
mod weights;

use std::str::FromStr;
use std::time::Duration;

use serde_json::{Value, json};

use crate::core::exchange::Exchange;
use crate::core::gate::{Charge, Limit, Refusal};
use crate::core::http::{Answer, Params, Reply, Request};
use crate::core::market::Listing;
use crate::core::orders::{Event, Fees, Fill, Order};
use crate::core::protocol::{Cost, Inbound, Protocol, Spec, Write};
use crate::core::sockets::{Session, SocketId};
use crate::core::units::{ONE, Units};
use crate::core::window::WindowModel;

const WEIGHT: &str = "weight";
const ORDER_LIMITS: [&str; 2] = ["orders", "orders_day"];
const WS_API: &str = "/ws-api/v3";

static SPEC: Spec = Spec {
    name: "binance",
    path_prefixes: &["/api/", "/sapi/", "/ws", "/stream"],
    symbols: &["BTCUSDT", "ETHUSDT", "SOLUSDT", "XRPUSDT", "BNBUSDT", "ETHBTC"],
    limits: &[
        (WEIGHT, 6_000, 60),
        ("raw_requests", 300_000, 300),
        ("orders", 100, 10),
        ("orders_day", 200_000, 86_400),
        ("connections", 300, 300),
        ("messages", 5, 1),
    ],
    account_limits: &ORDER_LIMITS,
    message_limits: &["messages"],
    window_model: WindowModel::Aligned,
    counts_refused_requests: true,
    bans_whole_ip: true,
    binary_frames: false,
    pings: Some((Duration::from_secs(20), Duration::from_secs(60))),
    idle_timeout: None,
    max_socket_age: Some(Duration::from_secs(86_400)),
    fees: Fees { basis_points: 10, always_in_quote: false },
    bans: true,
    heartbeat: None,
};

pub struct Binance;

fn error(status: u16, code: i32, message: impl AsRef<str>) -> Reply {
    Reply::json(status, json!({ "code": code, "msg": message.as_ref() }))
}

fn missing(name: &str) -> Reply {
    error(400, -1102, format!("Mandatory parameter '{name}' was not sent, was empty/null, or malformed."))
}

fn illegal(name: &str) -> Reply {
    error(400, -1100, format!("Illegal characters found in parameter '{name}'."))
}

fn required<'a>(params: &'a Params, name: &str) -> Result<&'a str, Reply> {
    params.get(name).filter(|value| !value.is_empty()).ok_or_else(|| missing(name))
}

fn number<T: FromStr>(params: &Params, name: &str) -> Result<Option<T>, Reply> {
    params.get(name).map(|text| text.parse().map_err(|_| illegal(name))).transpose()
}

fn page_size(params: &Params) -> Result<usize, Reply> {
    Ok(number(params, "limit")?.unwrap_or(500).clamp(1, 1_000))
}

/// `startTime` to `endTime`, both inclusive.
fn time_span(params: &Params) -> Result<std::ops::RangeInclusive<i64>, Reply> {
    Ok(number(params, "startTime")?.unwrap_or(0)..=number(params, "endTime")?.unwrap_or(i64::MAX))
}

/// One page of a list that is oldest first: its start if the request says where to start, or else its end.
fn page<T>(params: &Params, from: &str, rows: impl DoubleEndedIterator<Item = T>) -> Result<Vec<T>, Reply> {
    let size = page_size(params)?;
    if params.get(from).or(params.get("startTime")).is_some() {
        return Ok(rows.take(size).collect());
    }
    let mut rows: Vec<T> = rows.rev().take(size).collect();
    rows.reverse();
    Ok(rows)
}

fn find_symbol(exchange: &Exchange, name: &str) -> Result<usize, Reply> {
    exchange.market.find(name).ok_or_else(|| error(400, -1121, "Invalid symbol."))
}

fn symbol(exchange: &Exchange, params: &Params) -> Result<usize, Reply> {
    find_symbol(exchange, required(params, "symbol")?)
}

/// The query's parameters, then the body's.
fn params(request: &Request) -> Params {
    let mut params = request.query_params();
    if request.method != "GET" {
        params.0.extend(Params::decode(&request.body).0);
    }
    params
}

/// A window as a count of the largest unit that divides it. The protocol has nothing finer than a second.
fn interval(limit: &Limit) -> (u64, &'static str) {
    let seconds = (limit.per.as_millis() as u64).div_ceil(1_000);
    let units = [(86_400, "DAY"), (3_600, "HOUR"), (60, "MINUTE")];
    let (length, unit) =
        units.into_iter().find(|unit| seconds.is_multiple_of(unit.0)).unwrap_or((1, "SECOND"));
    (seconds / length, unit)
}

fn rate_limit(exchange: &Exchange, name: &str) -> Value {
    let limit = exchange.gate.limit(name);
    let kind = match name {
        WEIGHT => "REQUEST_WEIGHT",
        "raw_requests" => "RAW_REQUESTS",
        _ => "ORDERS",
    };
    let (count, unit) = interval(&limit);
    json!({ "rateLimitType": kind, "interval": unit, "intervalNum": count, "limit": limit.max })
}

impl Protocol for Binance {
    fn spec(&self) -> &'static Spec {
        &SPEC
    }

    fn listing(&self, symbol: &str) -> Option<Listing> {
        if !symbol.chars().all(|c| c.is_alphanumeric() && !c.is_lowercase()) {
            return None;
        }
        let quotes = ["USDT", "USDC", "FDUSD", "BTC", "ETH", "BNB", "EUR"];
        let known = quotes.into_iter().find_map(|quote| Some((symbol.strip_suffix(quote)?, quote)));
        let (base, quote) = known.or_else(|| symbol.split_at_checked(symbol.len().checked_sub(3)?))?;
        let (price, tick, step, lot) = match symbol {
            "BTCUSDT" => (60_000 * ONE, ONE / 100, ONE / 100_000, ONE / 10_000),
            "ETHUSDT" => (2_500 * ONE, ONE / 100, ONE / 10_000, ONE / 1_000),
            "BNBUSDT" => (600 * ONE, ONE / 100, ONE / 1_000, ONE / 100),
            "XRPUSDT" => (ONE / 2, ONE / 10_000, ONE / 10, ONE),
            "ETHBTC" => (ONE / 25, ONE / 100_000, ONE / 10_000, ONE / 1_000),
            _ => (100 * ONE, ONE / 100, ONE / 1_000, ONE / 100),
        };
        let min_value = if matches!(quote, "BTC" | "ETH" | "BNB") { ONE / 10_000 } else { 5 * ONE };
        (!base.is_empty()).then(|| Listing {
            base: base.into(),
            quote: quote.into(),
            price,
            tick,
            step,
            lot,
            min_value,
        })
    }

    fn tick_size(&self, listing: &Listing, _price: Units) -> Units {
        listing.tick
    }

    fn trade_id(&self, serial: u64, _time: i64) -> u64 {
        serial
    }

    fn order_id(&self, order: &Order) -> String {
        order.number.to_string()
    }

    fn fill_id(&self, _order: &Order, fill: &Fill) -> String {
        fill.number.to_string()
    }

    fn cost(&self, exchange: &Exchange, request: &Request) -> Cost {
        let endpoint = weights::endpoint(request, &params(request));
        let weight = endpoint.as_ref().map_or(1, |endpoint| endpoint.weight);
        let mut charges = vec![Charge::new(WEIGHT, None, weight), Charge::new("raw_requests", None, 1)];
        let key = request.header("x-mbx-apikey").and_then(|key| exchange.desk.accounts.keys.get(key));
        if let Some((endpoint, key)) = endpoint.filter(|endpoint| endpoint.orders > 0).zip(key) {
            charges.extend(ORDER_LIMITS.map(|limit| Charge::new(limit, Some(key.account), endpoint.orders)));
        }
        let write = match (request.method.as_str(), request.path.as_str()) {
            ("POST", "/api/v3/order") => Some(Write::Place),
            ("DELETE", "/api/v3/order" | "/api/v3/openOrders") => Some(Write::Cancel),
            _ => None,
        };
        Cost { charges, write }
    }

    fn refuse(&self, exchange: &Exchange, refusal: &Refusal) -> Reply {
        let limit = exchange.gate.limit(refusal.limit);
        let (max, (count, unit)) = (limit.max, interval(&limit));
        let for_orders = !refusal.banned && ORDER_LIMITS.contains(&refusal.limit);
        let reply = if refusal.banned {
            let until = exchange.now().millis + refusal.wait.as_millis() as i64 + 1;
            let advice = "Please use WebSocket Streams for live updates to avoid bans.";
            error(418, -1003, format!("Way too much request weight used; IP banned until {until}. {advice}"))
        } else if for_orders {
            error(
                429,
                -1015,
                format!("Too many new orders; current limit is {max} orders per {count} {unit}."),
            )
        } else if refusal.limit == WEIGHT {
            let advice = "Please use WebSocket Streams for live updates to avoid polling the API.";
            let limit = format!("current limit is {max} request weight per {count} {unit}");
            error(429, -1003, format!("Too much request weight used; {limit}. {advice}"))
        } else {
            error(
                429,
                -1003,
                format!("Too many requests; current limit is {max} requests per {count} {unit}."),
            )
        };
        exchange.faults.state_wait(reply, refusal, !for_orders)
    }

    fn answer(&self, exchange: &mut Exchange, request: &Request) -> Answer {
        if request.path == "/api/v3/userDataStream" {
            return Err(Reply::bare(410, "<html><body><h1>410 Gone</h1></body></html>")
                .header("content-type", "text/html"));
        }
        let params = params(request);
        let endpoint = weights::endpoint(request, &params).ok_or_else(|| Reply::bare(404, ""))?;
        if endpoint.signed {
            let account = auth::rest(exchange, request, &params)?;
            orders::answer(exchange, account, &request.method, endpoint.name, &params)
        } else {
            market::answer(exchange, endpoint.name, &params)
        }
    }

    fn backend_timeout(&self) -> Reply {
        let message = "Timeout waiting for response from backend server. Send status unknown; execution status unknown.";
        error(504, -1007, message)
    }

    fn settle(&self, exchange: &mut Exchange, request: &Request, cost: &mut Cost, mut reply: Reply) -> Reply {
        let (now, succeeded) = (exchange.now(), reply.status == 200);
        if let Some(endpoint) =
            weights::endpoint(request, &params(request)).filter(|e| succeeded && e.free_on_success)
        {
            exchange.gate.refund(Charge::new(WEIGHT, None, endpoint.weight));
            cost.charges[0].cost -= endpoint.weight;
        }
        // An order that was turned away before the engine does not count as one.
        let stopped_early = matches!(reply.status, 400 | 401) && !reply.body.contains("\"code\":-2010");
        for &charge in &cost.charges {
            let (name, limit) = (charge.counter.0, exchange.gate.limit(charge.counter.0));
            let (used, (count, unit)) = (exchange.gate.used(charge.counter, now), interval(&limit));
            let window = format!("{count}{}", unit[..1].to_lowercase());
            if name == WEIGHT && reply.status != 410 {
                reply = reply
                    .header("x-mbx-used-weight", used)
                    .header(format!("x-mbx-used-weight-{window}"), used);
            } else if ORDER_LIMITS.contains(&name) && succeeded {
                reply = reply.header(format!("x-mbx-order-count-{window}"), used);
            } else if ORDER_LIMITS.contains(&name) && stopped_early {
                exchange.gate.refund(charge);
            }
        }
        reply
    }

    fn dial_cost(&self, _exchange: &Exchange, request: &Request) -> Vec<Charge> {
        let weight = (request.path == WS_API).then_some(Charge::new(WEIGHT, None, 2));
        weight.into_iter().chain([Charge::new("connections", None, 1)]).collect()
    }

    fn handshake(&self, _exchange: &mut Exchange, request: &Request) -> Result<Session, Reply> {
        match request.path.as_str() {
            WS_API => Ok(Session { private: true, ..Session::default() }),
            _ if streams::in_url(request).len() > streams::MOST_STREAMS => {
                Err(Reply::bare(400, "Too many streams"))
            }
            "/stream" => Ok(Session { wrapped: true, ..Session::default() }),
            path if path == "/ws" || path.starts_with("/ws/") => Ok(Session::default()),
            _ => Err(Reply::bare(404, "")),
        }
    }

    fn opened(&self, exchange: &mut Exchange, socket: SocketId, request: &Request) {
        streams::in_url(request).iter().for_each(|name| streams::subscribe(exchange, socket, name));
    }

    fn receive(&self, exchange: &mut Exchange, socket: SocketId, message: Inbound) {
        let private = exchange.hub.open.get(&socket).is_some_and(|socket| socket.session.private);
        if !private && exchange.floods(socket) {
            return exchange.hub.close(socket, 1008, "Too many requests");
        }
        match message {
            Inbound::Text(text) if private => user_data::call(exchange, socket, &text),
            Inbound::Text(text) => streams::command(exchange, socket, &text),
            Inbound::Ping | Inbound::Pong(_) => {}
        }
    }

    fn shutdown_notice(&self, session: &Session, now: i64) -> Option<String> {
        let notice = format!(r#"{{"e":"serverShutdown","E":{now}}}"#);
        Some(if session.private {
            format!(r#"{{"event":{notice}}}"#)
        } else {
            streams::wrap(session, "!serverShutdown", notice)
        })
    }

    fn traded(&self, exchange: &mut Exchange, symbol: usize) {
        streams::traded(exchange, symbol);
    }

    fn beat(&self, exchange: &mut Exchange, new_second: Option<i64>) {
        streams::beat(exchange, new_second);
    }

    fn order_event(&self, exchange: &mut Exchange, event: &Event) -> Vec<(SocketId, String)> {
        user_data::order_event(exchange, event)
    }

    fn recorded(&self, frame: &Value) -> Option<(String, String)> {
        let stream = frame["stream"].as_str()?;
        let symbol = stream.split_once('@')?.0.to_uppercase();
        self.listing(&symbol).map(|_| (symbol, stream.to_owned()))
    }
}
