//! What the Korean brokers share. Each supplies a [`Dialect`].

pub mod auth;
pub mod market;
pub mod orders;
pub mod sessions;

use std::time::Duration;

use rand::Rng;
use serde_json::{Map, Value};

use self::market::Quote;
use self::orders::Notice;
use crate::core::candles::{SEOUL, epoch_millis, utc};
use crate::core::exchange::Exchange;
use crate::core::gate::{Charge, Refusal};
use crate::core::http::{Answer, Reply, Request};
use crate::core::market::Listing;
use crate::core::orders::{Event, Fees, Fill, Order};
use crate::core::protocol::{Cost, Inbound, Protocol, Spec};
use crate::core::rules::BrokerRules;
use crate::core::sockets::{Channel, Session, Socket, SocketId, Sockets};
use crate::core::take_turn;
use crate::core::units::{ONE, Units};
use crate::core::window::WindowModel;

pub type Record = Map<String, Value>;

/// A JSON object whose values are all strings.
macro_rules! record {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::broker::Record::from_iter([$(($key.to_owned(), serde_json::Value::String($value.to_string()))),*])
    };
}
pub(crate) use record;

pub const BOOK: Channel = Channel::Levels { depth: 10, fast: true };

/// What a broker's own spec starts from.
pub const SPEC: Spec = Spec {
    name: "",
    path_prefixes: &[],
    symbols: &["005930", "000660", "035420", "005380", "035720", "086520"],
    limits: &[],
    account_limits: &[],
    message_limits: &[],
    window_model: WindowModel::Sliding,
    counts_refused_requests: false,
    bans_whole_ip: false,
    binary_frames: false,
    pings: None,
    idle_timeout: None,
    max_socket_age: None,
    fees: Fees { basis_points: 0, always_in_quote: true },
    bans: false,
    heartbeat: None,
};

/// Formats a time in Korean time.
pub fn seoul(time: i64, format: &str) -> String {
    utc(time + SEOUL).strftime(format).to_string()
}

/// Reads `YYYYMMDD` and `HHMMSS` in Korean time.
pub fn from_seoul(date: &str, time: &str) -> Option<i64> {
    let civil = jiff::civil::DateTime::strptime("%Y%m%d %H%M%S", format!("{date} {time}")).ok()?;
    Some(epoch_millis(civil) - SEOUL)
}

/// A string member, or nothing.
pub fn text<'a>(object: &'a Value, name: &str) -> &'a str {
    object[name].as_str().unwrap_or_default()
}

pub fn json_body(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap_or_default()
}

pub fn is_json(request: &Request) -> bool {
    request.header("content-type").is_some_and(|kind| kind.to_ascii_lowercase().contains("json"))
}

/// Adds fields that no client knows.
pub fn widen(mut record: Record, rules: &BrokerRules) -> Record {
    record.extend((0..rules.extra_fields).map(|index| (format!("99{index:03}"), "7".into())));
    record
}

fn with_odd_rows(mut reply: Reply, rules: &BrokerRules) -> Reply {
    if rules.odd_rows.is_empty() {
        return reply;
    }
    let Ok(mut body) = serde_json::from_slice::<Record>(reply.body.as_ref()) else { return reply };
    let rows = body.values_mut().filter_map(Value::as_array_mut).flatten().filter_map(Value::as_object_mut);
    for row in rows {
        let texts: Vec<String> = row.values().filter_map(Value::as_str).map(str::to_owned).collect();
        for (symbol, field, text) in &rules.odd_rows {
            if row.contains_key(field) && texts.iter().any(|value| value.ends_with(symbol)) {
                row.insert(field.clone(), text.clone().into());
            }
        }
    }
    reply.body = Value::from(body).to_string();
    reply
}

/// Replies to a subscription, unless that reply is to be lost.
pub fn acknowledge(exchange: &mut Exchange, id: SocketId, reply: impl ToString) {
    if !take_turn(&mut exchange.faults.lost_acks) {
        exchange.hub.say(id, reply);
    }
}

/// A broker's wire format.
pub trait Dialect: Sync {
    const TOKEN_PATH: &str;
    const SOCKET_PATHS: &[&str];
    /// Order numbers are padded with zeros to this width.
    const NUMBER_WIDTH: usize;
    /// Whether a heartbeat may be answered in a Pong frame.
    const ECHO_IN_PONG: bool = false;

    fn spec() -> &'static Spec;
    fn owns(request: &Request) -> bool;
    /// Sets what differs from the other brokers.
    fn adjust(rules: &mut BrokerRules);
    fn cost(exchange: &Exchange, request: &Request) -> Cost;
    /// The body of a throttle on this limit.
    fn throttle(limit: &str, max: u32) -> Value;
    fn answer(exchange: &mut Exchange, request: &Request) -> Answer;
    fn backend_timeout() -> Reply;

    fn is_heartbeat(_text: &str) -> bool {
        false
    }
    fn command(exchange: &mut Exchange, id: SocketId, text: &str);
    /// What a socket is told before it is closed for a newer one.
    fn eviction() -> Option<Value> {
        None
    }
    fn beat(_exchange: &mut Exchange) {}
    fn trade(topic: &str, quote: &Quote, rules: &BrokerRules) -> String;
    fn book(topic: &str, quote: &Quote, rules: &BrokerRules) -> String;
    /// The frames that carry these records.
    fn frames(topic: &str, records: Vec<String>) -> Vec<String>;
    /// What one of the account's sockets is told of an order.
    fn notices(exchange: &Exchange, socket: (SocketId, &Socket), notice: &Notice) -> Vec<String>;
}

pub struct Broker<D>(pub D);

impl<D: Dialect> Broker<D> {
    fn throttled(exchange: &Exchange, limit: &str) -> Reply {
        Reply::json(exchange.rules.throttle_status, D::throttle(limit, exchange.gate.limit(limit).enforced()))
    }
}

impl<D: Dialect> Protocol for Broker<D> {
    fn spec(&self) -> &'static Spec {
        D::spec()
    }

    fn owns(&self, request: &Request) -> bool {
        D::owns(request)
    }

    fn rules(&self) -> BrokerRules {
        let mut rules = BrokerRules {
            token_lifetime: Duration::from_secs(86_400),
            throttle_status: 500,
            subscription_cap: 200,
            sockets_per_key: 1,
            records_per_frame: 1,
            ..BrokerRules::default()
        };
        D::adjust(&mut rules);
        rules
    }

    fn asks_for_token(&self, request: &Request) -> bool {
        request.path == D::TOKEN_PATH
    }

    fn listing(&self, symbol: &str) -> Option<Listing> {
        let legal = symbol.len() == 6 && symbol.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_uppercase());
        let price = market::company(symbol).1;
        legal.then(|| Listing {
            base: symbol.into(),
            quote: "KRW".into(),
            price: price * ONE,
            tick: market::tick(price) * ONE,
            step: ONE,
            lot: ONE,
            min_value: 0,
        })
    }

    fn tick_size(&self, _listing: &Listing, price: Units) -> Units {
        market::tick(price / ONE) * ONE
    }

    fn trade_id(&self, serial: u64, _time: i64) -> u64 {
        serial
    }

    fn order_id(&self, order: &Order) -> String {
        format!("{:01$}", orders::number(order.serial), D::NUMBER_WIDTH)
    }

    fn fill_id(&self, _order: &Order, fill: &Fill) -> String {
        fill.number.to_string()
    }

    fn cost(&self, exchange: &Exchange, request: &Request) -> Cost {
        D::cost(exchange, request)
    }

    fn refuse(&self, exchange: &Exchange, refusal: &Refusal) -> Reply {
        Self::throttled(exchange, refusal.limit)
    }

    fn answer(&self, exchange: &mut Exchange, request: &Request) -> Answer {
        let share = exchange.rules.stray_throttles;
        if share > 0.0
            && let Some(charge) = D::cost(exchange, request).charges.first()
            && exchange.fault_rng.random::<f64>() < share
        {
            return Err(Self::throttled(exchange, charge.counter.0));
        }
        D::answer(exchange, request).map(|reply| with_odd_rows(reply, &exchange.rules))
    }

    fn backend_timeout(&self) -> Reply {
        D::backend_timeout()
    }

    fn settle(&self, exchange: &mut Exchange, request: &Request, cost: &mut Cost, reply: Reply) -> Reply {
        if exchange.rules.throttled_orders_execute
            && matches!(cost.write, Some(crate::core::protocol::Write::Place))
        {
            return Reply::json(exchange.rules.throttle_status, D::throttle(request.code(), 1));
        }
        reply
    }

    fn dial_cost(&self, _exchange: &Exchange, _request: &Request) -> Vec<Charge> {
        Vec::new()
    }

    fn handshake(&self, _exchange: &mut Exchange, request: &Request) -> Result<Session, Reply> {
        let known = D::SOCKET_PATHS.contains(&request.path.as_str());
        known.then(Session::default).ok_or_else(|| Reply::bare(404, "Not Found"))
    }

    fn receive(&self, exchange: &mut Exchange, id: SocketId, message: Inbound) {
        let echo = match &message {
            Inbound::Text(text) => D::is_heartbeat(text),
            Inbound::Pong(payload) => D::ECHO_IN_PONG && D::is_heartbeat(&String::from_utf8_lossy(payload)),
            Inbound::Ping => false,
        };
        if echo {
            exchange.hub.open.entry(id).and_modify(Socket::heartbeat_answered);
        } else if let Inbound::Text(text) = message {
            D::command(exchange, id, &text);
        }
    }

    fn traded(&self, exchange: &mut Exchange, index: usize) {
        if exchange.hub.routes[index].is_empty() {
            return;
        }
        let (quote, rules) = (Quote::new(&exchange.market, index, exchange.hours), &exchange.rules);
        exchange.hub.publish(index, |route, _| {
            if route.channel != Channel::Trades {
                return Vec::new();
            }
            route.unsent.push(D::trade(&route.topic, &quote, rules));
            // KIS's count has three digits.
            if route.unsent.len() < rules.records_per_frame.min(999) {
                return Vec::new();
            }
            D::frames(&route.topic, std::mem::take(&mut route.unsent))
        });
    }

    fn beat(&self, exchange: &mut Exchange, _new_second: Option<i64>) {
        for index in 0..exchange.market.symbols.len() {
            // The brokers send whole books, so nothing reads these.
            exchange.market.symbols[index].book.diffs = Default::default();
            let (market, rules, hours) = (&exchange.market, &exchange.rules, exchange.hours);
            let serial = market.symbols[index].last().serial;
            exchange.hub.publish(index, |route, _| {
                if route.channel == BOOK && std::mem::replace(&mut route.serial, serial) != serial {
                    route.unsent.push(D::book(&route.topic, &Quote::new(market, index, hours), rules));
                }
                if route.unsent.is_empty() {
                    return Vec::new();
                }
                D::frames(&route.topic, std::mem::take(&mut route.unsent))
            });
        }
        for id in exchange.hub.select(Sockets::All) {
            let token = exchange.hub.open[&id].session.token.as_ref();
            let dead = |token: &String| exchange.tokens.check(token, exchange.now().millis).is_err();
            if exchange.rules.dead_token_closes_socket && token.is_some_and(dead) {
                exchange.hub.close(id, 1000, "Bye");
            }
        }
        sessions::lapse_orders(exchange);
        D::beat(exchange);
    }

    fn order_event(&self, exchange: &mut Exchange, event: &Event) -> Vec<(SocketId, String)> {
        let Some(notice) = Notice::new(exchange, event) else { return Vec::new() };
        let sockets = exchange.hub.open.iter();
        let owners = sockets.filter(|(_, socket)| socket.session.accounts == [(0, notice.account)]);
        owners
            .flat_map(|(&id, socket)| {
                D::notices(exchange, (id, socket), &notice).into_iter().map(move |text| (id, text))
            })
            .collect()
    }

    fn recorded(&self, _frame: &Value) -> Option<(String, String)> {
        None
    }
}
