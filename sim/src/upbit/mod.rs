//! Upbit Korea.

mod auth;
mod orders;
mod payloads;
mod private;
mod quotation;
mod streams;

use std::str::FromStr;
use std::time::Duration;

use serde_json::{Value, json};

use crate::core::exchange::Exchange;
use crate::core::faults::ThrottleBody;
use crate::core::gate::{Charge, Refusal};
use crate::core::http::{Answer, Params, Reply, Request};
use crate::core::market::{Listing, Symbol};
use crate::core::orders::{Event, Fees, Fill, Order};
use crate::core::protocol::{Cost, Inbound, Protocol, Spec, Write};
use crate::core::sockets::{Session, SocketId};
use crate::core::units::{ONE, Units};
use crate::core::window::WindowModel;

const PRIVATE_SOCKET: &str = "/websocket/v1/private";
const MOST_PRIVATE_SOCKETS: usize = 5;

static SPEC: Spec = Spec {
    name: "upbit",
    path_prefixes: &["/v1/", "/websocket/"],
    symbols: &["KRW-BTC", "KRW-ETH", "KRW-SOL", "KRW-XRP", "KRW-DOGE", "BTC-ETH"],
    limits: &[
        ("market", 10, 1),
        ("candle", 10, 1),
        ("trade", 10, 1),
        ("ticker", 10, 1),
        ("orderbook", 10, 1),
        ("order", 12, 1),
        ("order-test", 8, 1),
        ("order-cancel-all", 1, 2),
        ("default", 30, 1),
        ("websocket-connect", 5, 1),
        ("websocket-message", 5, 1),
        ("websocket-message-minute", 100, 60),
        ("origin", 1, 10),
    ],
    account_limits: &["order", "order-test", "order-cancel-all", "default"],
    message_limits: &["websocket-message", "websocket-message-minute"],
    window_model: WindowModel::FirstRequest,
    counts_refused_requests: false,
    bans_whole_ip: false,
    binary_frames: true,
    pings: None,
    idle_timeout: Some(Duration::from_secs(120)),
    max_socket_age: None,
    fees: Fees { basis_points: 5, always_in_quote: true },
    bans: true,
    heartbeat: None,
};

pub struct Upbit;

/// Quotation calls give a number as the name, and the others a word.
fn error(status: u16, name: impl Into<Value>, message: &str) -> Reply {
    Reply::json(status, json!({ "error": { "name": name.into(), "message": message } }))
}

fn invalid(parameter: &str) -> Reply {
    error(400, "validation_error", &format!("{parameter} is missing or invalid"))
}

fn number<T: FromStr>(params: &Params, name: &str) -> Result<Option<T>, Reply> {
    params.get(name).map(|text| text.parse().map_err(|_| invalid(name))).transpose()
}

/// An ISO 8601 time, in UTC unless it says otherwise, as epoch milliseconds.
fn parse_time(text: &str) -> Option<i64> {
    let zoned = text.parse::<jiff::Timestamp>().map(jiff::Timestamp::as_millisecond);
    // A `+` that was not percent-encoded arrives as a space, which the parser refuses.
    zoned.or_else(|_| text.parse().map(crate::core::candles::epoch_millis)).ok()
}

fn quotation_group(request: &Request) -> Option<&'static str> {
    match request.path.strip_prefix("/v1/").filter(|_| request.method == "GET")? {
        "market/all" => Some("market"),
        "trades/ticks" => Some("trade"),
        "ticker" | "ticker/all" => Some("ticker"),
        "orderbook" | "orderbook/instruments" => Some("orderbook"),
        path => path.starts_with("candles/").then_some("candle"),
    }
}

/// A request with an `Origin` header falls under that rule in place of its own group.
fn public_charge(request: &Request, group: &'static str) -> Charge {
    Charge::new(if request.headers.contains_key("origin") { "origin" } else { group }, None, 1)
}

/// A UUID that holds its serial in the last group.
fn uuid(kind: u64, serial: u64) -> String {
    let noise = (serial ^ (kind << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    format!("{noise:08x}-{:04x}-4000-8000-{serial:012x}", kind & 0xffff)
}

fn tick_size(quote: &str, price: Units) -> Units {
    match quote {
        "KRW" => {}
        // 0.01 from 10 USDT, and a tenth of that for each decade below.
        "USDT" => return 10_i64.pow(price.clamp(1, 10 * ONE).ilog10().saturating_sub(3)),
        _ => return 1,
    }
    let bands = [
        (1_000_000, 1_000),
        (500_000, 500),
        (100_000, 100),
        (50_000, 50),
        (10_000, 10),
        (5_000, 5),
        (100, 1),
    ];
    match bands.into_iter().find(|band| price >= band.0 * ONE) {
        Some((_, tick)) => tick * ONE,
        None => 10_i64.pow(price.max(1).ilog10().saturating_sub(2)),
    }
}

fn tick_of(symbol: &Symbol, price: Units) -> Units {
    symbol.own_tick.unwrap_or_else(|| tick_size(&symbol.listing.quote, price))
}

impl Protocol for Upbit {
    fn spec(&self) -> &'static Spec {
        &SPEC
    }

    fn listing(&self, symbol: &str) -> Option<Listing> {
        let (quote, base) = symbol.split_once('-')?;
        let legal = |code: &str| {
            !code.is_empty() && code.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit())
        };
        let (price, lot) = match (quote, base) {
            ("KRW", "BTC") => (90_000_000 * ONE, ONE / 10_000),
            ("KRW", "ETH") => (4_000_000 * ONE, ONE / 1_000),
            ("KRW", "SOL") => (200_000 * ONE, ONE / 100),
            ("KRW", "XRP") => (800 * ONE, ONE),
            ("KRW", "DOGE") => (200 * ONE, ONE),
            ("KRW", _) => (2_000 * ONE, ONE),
            _ => (ONE / 25, ONE / 1_000),
        };
        let min_value = match quote {
            "KRW" => 5_000 * ONE,
            "BTC" => ONE / 20_000,
            _ => ONE / 2,
        };
        let tick = tick_size(quote, price);
        (legal(quote) && legal(base)).then(|| Listing {
            base: base.into(),
            quote: quote.into(),
            price,
            tick,
            step: 1,
            lot,
            min_value,
        })
    }

    fn tick_size(&self, listing: &Listing, price: Units) -> Units {
        tick_size(&listing.quote, price)
    }

    /// The second, and a counter with holes in which two of every four trades change places.
    fn trade_id(&self, serial: u64, time: i64) -> u64 {
        let shuffled = if serial % 4 >= 2 { serial ^ 1 } else { serial };
        time as u64 / 1_000 * 10_000_000 + shuffled % 1_000_000 * 7
    }

    fn order_id(&self, order: &Order) -> String {
        uuid(0, order.serial)
    }

    fn fill_id(&self, order: &Order, fill: &Fill) -> String {
        uuid(order.terms.symbol as u64 + 1, fill.number)
    }

    fn cost(&self, exchange: &Exchange, request: &Request) -> Cost {
        if let Some(group) = quotation_group(request) {
            return Cost { charges: vec![public_charge(request, group)], write: None };
        }
        let (group, write) = match (request.method.as_str(), request.path.as_str()) {
            ("POST", "/v1/orders") => ("order", Some(Write::Place)),
            ("POST", "/v1/orders/cancel_and_new") => ("order", None),
            ("POST", "/v1/orders/test") => ("order-test", None),
            ("DELETE", "/v1/orders/open") => ("order-cancel-all", Some(Write::Cancel)),
            ("DELETE", "/v1/order" | "/v1/orders/uuids") => ("default", Some(Write::Cancel)),
            _ => ("default", None),
        };
        Cost { charges: vec![Charge::new(group, auth::claimed_account(exchange, request), 1)], write }
    }

    fn refuse(&self, exchange: &Exchange, refusal: &Refusal) -> Reply {
        let seconds = refusal.wait.as_secs_f64().ceil();
        let reply = match exchange.faults.throttle_body {
            _ if refusal.banned => {
                error(418, "too_many_requests", &format!("Blocked for {seconds} seconds."))
            }
            ThrottleBody::Enveloped => Reply::json(429, r#"{"error":{"name":"too_many_requests"}}"#),
            ThrottleBody::Bare => Reply::json(429, r#"{"name":"too_many_requests"}"#),
            ThrottleBody::Text => {
                Reply::bare(429, "Too many API requests.").header("content-type", "text/plain")
            }
        };
        exchange.faults.state_wait(reply, refusal, false)
    }

    fn answer(&self, exchange: &mut Exchange, request: &Request) -> Answer {
        let name = request.path.strip_prefix("/v1/").unwrap_or_default();
        if quotation_group(request).is_some() {
            return quotation::answer(exchange, name, &request.query_params());
        }
        let (account, params) = auth::rest(exchange, request)?;
        orders::answer(exchange, account, &request.method, name, &params)
    }

    fn backend_timeout(&self) -> Reply {
        error(500, "internal_server_error", "The server could not finish the request.")
    }

    fn settle(&self, exchange: &mut Exchange, _request: &Request, cost: &mut Cost, reply: Reply) -> Reply {
        let (counter, now) = (cost.charges[0].counter, exchange.now());
        let max = exchange.gate.limit(counter.0).max;
        let left = if matches!(reply.status, 418 | 429) {
            0
        } else {
            max.saturating_sub(exchange.gate.used(counter, now))
        };
        let group = match counter.0 {
            "candle" => "candles",
            "trade" => "crix-trades",
            group => group,
        };
        reply.header("remaining-req", format!("group={group}; min={}; sec={left}", u64::from(max) * 60))
    }

    fn dial_cost(&self, exchange: &Exchange, request: &Request) -> Vec<Charge> {
        vec![match auth::claimed_account(exchange, request) {
            None => public_charge(request, "websocket-connect"),
            account => Charge::new("websocket-connect", account, 1),
        }]
    }

    fn handshake(&self, exchange: &mut Exchange, request: &Request) -> Result<Session, Reply> {
        match request.path.as_str() {
            "/websocket/v1" => Ok(Session::default()),
            PRIVATE_SOCKET => {
                let accounts = vec![(0, auth::socket(exchange, request)?)];
                let open = exchange.hub.open.values().filter(|socket| socket.session.accounts == accounts);
                if open.count() >= MOST_PRIVATE_SOCKETS {
                    return Err(error(429, "too_many_connections", "Close a private connection first."));
                }
                Ok(Session { private: true, accounts, ..Session::default() })
            }
            _ => Err(error(404, 404, "Not found")),
        }
    }

    fn receive(&self, exchange: &mut Exchange, socket: SocketId, message: Inbound) {
        if let Inbound::Text(text) = message {
            streams::receive(exchange, socket, &text);
        }
    }

    fn traded(&self, exchange: &mut Exchange, symbol: usize) {
        streams::traded(exchange, symbol);
    }

    fn beat(&self, exchange: &mut Exchange, new_second: Option<i64>) {
        streams::beat(exchange, new_second.is_some());
    }

    fn order_event(&self, exchange: &mut Exchange, event: &Event) -> Vec<(SocketId, String)> {
        private::order_event(exchange, event)
    }

    fn recorded(&self, frame: &Value) -> Option<(String, String)> {
        let frame = frame.get(0).unwrap_or(frame);
        let member = |long, short| frame[long].as_str().or(frame[short].as_str());
        let (kind, code) = (member("type", "ty")?, member("code", "cd")?);
        self.listing(code).map(|_| (code.to_owned(), format!("{kind}:{code}")))
    }
}
