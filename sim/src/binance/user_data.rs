//! The WebSocket API, as far as account events need it.

use std::time::Instant;

use serde_json::{Value, json};

use super::market::unsupported;
use super::orders::{amount, fee_asset, ordered_size, own_id, side_name, status, time_in_force};
use super::{Binance, ORDER_LIMITS, WEIGHT, auth, error, number, rate_limit};
use crate::core::exchange::Exchange;
use crate::core::gate::Charge;
use crate::core::http::{Answer, Params, Reply, Timing};
use crate::core::json::{Object, plain};
use crate::core::market::Symbol;
use crate::core::orders::{Event, Order, OrderState};
use crate::core::protocol::Protocol;
use crate::core::sockets::SocketId;
use crate::core::take_turn;

const TOPIC: &str = "userData";

pub fn call(exchange: &mut Exchange, socket: SocketId, text: &str) {
    let call: Value = serde_json::from_str(text).unwrap_or_default();
    let method = call["method"].as_str().unwrap_or_default();
    let params = call["params"].as_object().into_iter().flatten();
    let params = Params(params.map(|(name, value)| (name.clone(), plain(value))).collect());
    let weight = if matches!(method, "ping" | "time") { 1 } else { 2 };
    // The call was sent, and its reply will arrive, within the longest delay.
    let delay = exchange.hub.latency.range.1;
    let timing = Timing {
        started: Instant::now().checked_sub(delay).unwrap_or_else(Instant::now),
        return_delay: delay,
    };
    let (reply, wait) = match exchange.admit(&[Charge::new(WEIGHT, None, weight)], timing) {
        Ok(()) => (run(exchange, socket, method, &params).unwrap_or_else(|refusal| refusal), None),
        Err(refusal) => (Binance.refuse(exchange, &refusal), Some(refusal.wait)),
    };
    if reply.status == 200 && method.ends_with(".signature") && take_turn(&mut exchange.faults.lost_acks) {
        return;
    }
    let (now, mut limit) = (exchange.now(), rate_limit(exchange, WEIGHT));
    limit["count"] = exchange.gate.used((WEIGHT, None), now).into();
    let mut body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    if let Some(wait) = wait {
        body["data"] =
            json!({ "serverTime": now.millis, "retryAfter": now.millis + wait.as_millis() as i64 + 1 });
    }
    let message = Object::default()
        .raw("id", &call["id"])
        .raw("status", reply.status)
        .raw(if reply.status == 200 { "result" } else { "error" }, body)
        .raw("rateLimits", json!([limit]));
    exchange.hub.say(socket, message.end());
}

fn run(exchange: &mut Exchange, id: SocketId, method: &str, params: &Params) -> Answer {
    let now = exchange.now().millis;
    let signer = (method == "userDataStream.subscribe.signature").then(|| auth::ws_api(exchange, params));
    let session = &mut exchange.hub.open.get_mut(&id).ok_or_else(unsupported)?.session;
    match (method, signer.transpose()?) {
        (_, Some(account)) if session.accounts.iter().any(|known| known.1 == account) => {
            Err(error(400, -2035, "User Data Stream subscription already active."))
        }
        (_, Some(account)) => {
            let subscription = session.next_subscription;
            session.next_subscription += 1;
            session.accounts.push((subscription, account));
            exchange.subscribe(id, TOPIC, None);
            Reply::ok(json!({ "subscriptionId": subscription }))
        }
        ("userDataStream.unsubscribe", _) => {
            let only: Option<u64> = number(params, "subscriptionId")?;
            let ended: Vec<_> =
                session.accounts.extract_if(.., |known| only.is_none_or(|id| id == known.0)).collect();
            if session.accounts.is_empty() {
                exchange.hub.unsubscribe(id, |_| true);
            }
            for &(subscription, _) in &ended {
                exchange
                    .hub
                    .say(id, wrap(subscription, &format!(r#"{{"e":"eventStreamTerminated","E":{now}}}"#)));
            }
            if ended.is_empty() {
                Err(error(400, -2036, "User Data Stream subscription not active."))
            } else {
                Reply::ok("{}")
            }
        }
        ("session.subscriptions", _) => Reply::ok(Value::from_iter(
            session.accounts.iter().map(|known| json!({ "subscriptionId": known.0 })),
        )),
        ("ping", _) => Reply::ok("{}"),
        ("time", _) => Reply::ok(json!({ "serverTime": now })),
        ("", _) => Err(error(400, -1135, "Invalid JSON Request")),
        _ => Err(unsupported()),
    }
}

fn wrap(subscription: u64, event: &str) -> String {
    format!(r#"{{"subscriptionId":{subscription},"event":{event}}}"#)
}

pub fn order_event(exchange: &mut Exchange, event: &Event) -> Vec<(SocketId, String)> {
    let Some(order) = exchange.desk.orders.get(&event.order) else { return Vec::new() };
    let (account, symbol) = (order.terms.account, &exchange.market.symbols[order.terms.symbol]);
    // An order's first fill lowers the count of unfilled orders.
    if let Some(fill) = event.fill.filter(|_| event.progress.fills == 1) {
        for limit in ORDER_LIMITS {
            exchange.gate.refund(Charge::new(limit, Some(account), if fill.maker { 5 } else { 1 }));
        }
    }
    let mut messages = Vec::new();
    for (&id, socket) in &exchange.hub.open {
        for &(subscription, _) in socket.session.accounts.iter().filter(|known| known.1 == account) {
            let balances = [&symbol.listing.base, &symbol.listing.quote].map(|asset| {
                let held = exchange.desk.accounts.balance(account, asset);
                json!({ "a": asset, "f": amount(held.free), "l": amount(held.locked) })
            });
            let (time, start) = (event.progress.time, Object::default().text("e", "outboundAccountPosition"));
            let position = start.raw("E", time).raw("u", time).raw("B", json!(balances)).end();
            messages.push((id, wrap(subscription, &execution_report(order, event, symbol))));
            messages.push((id, wrap(subscription, &position)));
        }
    }
    messages
}

fn execution_report(order: &Order, event: &Event, symbol: &Symbol) -> String {
    let (terms, progress, fill) = (&order.terms, &event.progress, event.fill);
    let cancel_id = order.cancel_id.as_deref().filter(|_| progress.state == OrderState::Cancelled);
    let step = progress.fills as u64 + u64::from(progress.state != OrderState::Open);
    Object::default()
        .text("e", "executionReport")
        .raw("E", progress.time)
        .text("s", &symbol.name)
        .text("c", cancel_id.unwrap_or(own_id(order)))
        .text("S", side_name(terms.side))
        .text("o", terms.kind)
        .text("f", time_in_force(terms))
        .text("q", ordered_size(order))
        .text("p", amount(terms.price))
        .text("P", amount(None))
        .text("F", amount(None))
        .raw("g", -1)
        .text("C", cancel_id.map_or("", |_| own_id(order)))
        .text("x", if fill.is_some() { "TRADE" } else { status(progress) })
        .text("X", status(progress))
        .text("r", "NONE")
        .raw("i", order.number)
        .text("l", amount(fill.map(|fill| fill.size)))
        .text("z", amount(progress.filled))
        .text("L", amount(fill.map(|fill| fill.price)))
        .text("n", amount(fill.map(|fill| fill.fee)))
        .raw("N", json!(fill.map(|_| fee_asset(order, symbol))))
        .raw("T", progress.time)
        .raw("t", fill.map_or(-1, |fill| fill.number as i64))
        .raw("I", order.serial * 1_000 + step)
        .raw("w", progress.state == OrderState::Open)
        .raw("m", fill.is_some_and(|fill| fill.maker))
        .raw("M", fill.is_some())
        .raw("O", order.created())
        .text("Z", amount(progress.value))
        .text("Y", amount(fill.map(|fill| fill.price * fill.size)))
        .text("Q", amount(terms.funds))
        .raw("W", order.created())
        .text("V", "EXPIRE_MAKER")
        .end()
}
