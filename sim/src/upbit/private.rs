//! The private streams.

use rust_decimal::Decimal;
use serde_json::json;

use super::orders::{fee_reserve, state, time_in_force};
use super::payloads::{ask_bid, exact};
use super::streams::finish;
use super::{Upbit, uuid};
use crate::core::exchange::Exchange;
use crate::core::json::{Object, array};
use crate::core::orders::{Event, Fill, Order, OrderState, Progress};
use crate::core::protocol::Protocol;
use crate::core::sockets::{Session, SocketId};

pub fn order_event(exchange: &Exchange, event: &Event) -> Vec<(SocketId, String)> {
    let Some(order) = exchange.desk.orders.get(&event.order) else { return Vec::new() };
    let code = &exchange.market.symbols[order.terms.symbol].name;
    let mut messages = Vec::new();
    for (&id, socket) in
        exchange.hub.open.iter().filter(|(_, s)| s.session.accounts == [(0, order.terms.account)])
    {
        let (session, progress) = (&socket.session, &event.progress);
        if socket.topics.contains("myOrder") || socket.topics.contains(&format!("myOrder:{code}")) {
            messages
                .extend(event.fill.map(|fill| (id, my_order(session, code, order, progress, Some(fill)))));
            // The fill that completes an order is followed by a message of its own for the end.
            if event.fill.is_none() || progress.state != OrderState::Open {
                messages.push((id, my_order(session, code, order, progress, None)));
            }
        }
        if socket.topics.contains("myAsset") {
            messages.push((id, my_asset(exchange, session, order, progress.time)));
        }
    }
    messages
}

/// `myOrder` types its sizes as doubles, so those above 67 million lose their last digits.
fn double(size: Decimal) -> String {
    let rounded = size.to_string().parse::<f64>().ok().and_then(|nearest| nearest.to_string().parse().ok());
    exact(rounded.unwrap_or(size))
}

fn my_order(session: &Session, code: &str, order: &Order, progress: &Progress, fill: Option<Fill>) -> String {
    let (terms, (reserved, remaining)) = (&order.terms, fee_reserve(order, progress));
    let average = progress.value.checked_div(progress.filled).unwrap_or_default().round_dp(8);
    let object = Object::with_short_keys(session.short_keys)
        .text("type/ty", "myOrder")
        .text("code/cd", code)
        .text("uuid/uid", Upbit.order_id(order))
        .text("ask_bid/ab", ask_bid(terms.side))
        .text("order_type/ot", terms.kind)
        .text("state/s", if fill.is_some() { "trade" } else { state(order, progress) })
        .raw("trade_uuid/tuid", json!(fill.map(|fill| Upbit.fill_id(order, &fill))))
        .nullable("price/p", fill.map(|fill| fill.price).or(terms.price).or(terms.funds).map(exact))
        .raw("avg_price/ap", exact(average))
        .nullable("volume/v", fill.map(|fill| fill.size).or(terms.size).map(double))
        .nullable("remaining_volume/rv", terms.size.map(|size| double(size - progress.filled)))
        .raw("executed_volume/ev", double(progress.filled))
        .raw("trades_count/tc", progress.fills)
        .raw("reserved_fee/rsf", exact(reserved))
        .raw("remaining_fee/rmf", exact(remaining))
        .raw("paid_fee/pf", exact(progress.fee))
        .raw("locked/l", exact(progress.locked))
        .raw("executed_funds/ef", exact(progress.value))
        .raw("time_in_force/tif", json!(time_in_force(terms)))
        .nullable("trade_fee/tf", fill.map(|fill| exact(fill.fee)))
        .nullable("is_maker/im", fill.map(|fill| fill.maker))
        .raw("identifier/id", json!(terms.client_id))
        .text("smp_type/smpt", super::orders::self_match(terms))
        .raw("prevented_volume/pv", Decimal::ZERO)
        .raw("prevented_locked/pl", Decimal::ZERO)
        .nullable("trade_timestamp/ttms", fill.map(|fill| fill.time))
        .raw("order_timestamp/otms", order.created())
        .raw("timestamp/tms", progress.time);
    finish(session, object, "REALTIME")
}

fn my_asset(exchange: &Exchange, session: &Session, order: &Order, time: i64) -> String {
    let (listing, account) = (&exchange.market.symbols[order.terms.symbol].listing, order.terms.account);
    let object = || Object::with_short_keys(session.short_keys);
    let rows = [&listing.base, &listing.quote].map(|asset| {
        let held = exchange.desk.accounts.all[account].balances.get(asset).copied().unwrap_or_default();
        object()
            .text("currency/cu", asset)
            .raw("balance/b", exact(held.free))
            .raw("locked/l", exact(held.locked))
            .end()
    });
    let message = object()
        .text("type/ty", "myAsset")
        .text("asset_uuid/astuid", uuid(0xffff, account as u64))
        .raw("assets/ast", array(rows))
        .raw("asset_timestamp/asttms", time)
        .raw("timestamp/tms", time);
    finish(session, message, "REALTIME")
}
