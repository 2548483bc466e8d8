//! Authenticated REST: orders and balances.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::payloads::{KST, clock};
use super::{SPEC, Upbit, error, invalid, number, parse_time, tick_of};
use crate::core::accounts::Balance;
use crate::core::candles::DAY;
use crate::core::exchange::Exchange;
use crate::core::http::{Answer, Params, Reply};
use crate::core::json::{Object, array};
use crate::core::market::Side;
use crate::core::orders::{Fill, Lifetime, Order, OrderState, Progress, Terms};
use crate::core::protocol::Protocol;
use crate::core::units::{Units, decimal, parse_amount, units};

const MAX_TOTAL: i64 = 1_000_000_000;

pub fn answer(exchange: &mut Exchange, account: usize, method: &str, name: &str, params: &Params) -> Answer {
    let not_found = || error(404, "order_not_found", "The order was not found.");
    match (method, name) {
        ("GET", "accounts") => {
            let balances = exchange.desk.accounts.all[account].balances.iter();
            let held = balances.filter(|(_, held)| !(held.free + held.locked).is_zero());
            Reply::ok(Value::from_iter(held.map(|(asset, held)| balance(asset, held))))
        }
        ("GET", "orders/chance") => chance(exchange, account, params),
        ("POST", "orders") => place(exchange, account, params, true),
        ("POST", "orders/test") => place(exchange, account, params, false),
        ("GET", "order") => {
            let order = one(exchange, account, params)?.ok_or_else(not_found)?;
            let seen = order.visible(exchange.now().at).ok_or_else(not_found)?;
            let trades = order.fills[..seen.fills].iter().map(|fill| trade(exchange, order, fill));
            Reply::ok(describe(exchange, order, &seen).raw("trades", array(trades)).end())
        }
        ("DELETE", "order") => {
            let order = one(exchange, account, params)?.ok_or_else(not_found)?;
            // The reply shows the order as it was: the venue has only accepted the cancel.
            let (serial, reply) = (order.serial, describe(exchange, order, &order.now).end());
            if cancel(exchange, serial) { Reply::ok(reply) } else { Err(not_found()) }
        }
        ("GET", "orders/open") => {
            let (page, limit) =
                (bounded(params, "page", 1, u32::MAX as usize)?, bounded(params, "limit", 100, 100)?);
            let wanted = states(params, &["wait"]);
            let keep = |order: &Order, seen: &Progress| {
                seen.state == OrderState::Open && wanted.contains(&state(order, seen))
            };
            list(exchange, params, exchange.desk.listed(account), keep, (page - 1) * limit, limit)
        }
        ("GET", "orders/closed") => {
            let (span, wanted) =
                (week_at_most(params, exchange.now().millis)?, states(params, &["done", "cancel"]));
            let keep = |order: &Order, seen: &Progress| {
                seen.state != OrderState::Open
                    && wanted.contains(&state(order, seen))
                    && span.contains(&order.created())
            };
            let orders = exchange.desk.orders.values().filter(|order| order.terms.account == account);
            list(exchange, params, orders, keep, 0, bounded(params, "limit", 100, 1_000)?)
        }
        ("GET", "orders/uuids") => {
            let mut orders: Vec<_> =
                several(exchange, account, params, 100)?.into_iter().filter_map(|o| o.1).collect();
            orders.sort_by_key(|order| order.serial);
            list(exchange, params, orders.into_iter(), |_, _| true, 0, 100)
        }
        ("DELETE", "orders/uuids") => {
            let named = several(exchange, account, params, 20)?.into_iter();
            let targets = named
                .map(|(asked, order)| order.map_or((None, asked), |order| target(exchange, order)))
                .collect();
            cancel_batch(exchange, targets)
        }
        ("DELETE", "orders/open") => cancel_open(exchange, account, params),
        _ => Err(error(404, "not_found", "The simulator does not serve this call.")),
    }
}

pub fn state(order: &Order, progress: &Progress) -> &'static str {
    match progress.state {
        OrderState::Open => "wait",
        // A market buy that leaves change counts as cancelled.
        OrderState::Filled if order.terms.funds.is_none_or(|funds| funds == progress.value) => "done",
        _ => "cancel",
    }
}

pub fn time_in_force(terms: &Terms) -> Option<&'static str> {
    match terms.lifetime {
        Lifetime::UntilCancelled => None,
        Lifetime::Immediate => Some("ioc"),
        Lifetime::AllOrNothing => Some("fok"),
        Lifetime::PostOnly => Some("post_only"),
    }
}

pub fn self_match(terms: &Terms) -> &'static str {
    if terms.lifetime == Lifetime::PostOnly { "none" } else { "cancel_maker" }
}

/// The fee that a bid set aside, and how much of that is unspent.
pub fn fee_reserve(order: &Order, progress: &Progress) -> (Decimal, Decimal) {
    let terms = &order.terms;
    let total = terms.funds.unwrap_or(terms.price.unwrap_or_default() * terms.size.unwrap_or_default());
    let reserved = total * SPEC.fees.rate();
    if terms.side == Side::Buy { (reserved, reserved - progress.fee) } else { Default::default() }
}

fn side_name(side: Side) -> &'static str {
    if side == Side::Buy { "bid" } else { "ask" }
}

fn bounded(params: &Params, name: &str, default: usize, max: usize) -> Result<usize, Reply> {
    Some(number(params, name)?.unwrap_or(default))
        .filter(|value| (1..=max).contains(value))
        .ok_or_else(|| invalid(name))
}

fn states<'a>(params: &'a Params, default: &[&'a str]) -> Vec<&'a str> {
    let given = [params.all("state"), params.all("states[]")].concat();
    if given.is_empty() { default.to_vec() } else { given }
}

fn week_at_most(params: &Params, now: i64) -> Result<std::ops::RangeInclusive<i64>, Reply> {
    let parse =
        |text: &str| text.parse::<i64>().ok().filter(|time| (0..1 << 50).contains(time)).or(parse_time(text));
    let time = |name| params.get(name).map(|text| parse(text).ok_or_else(|| invalid(name))).transpose();
    match (time("start_time")?, time("end_time")?) {
        (Some(start), Some(end)) if end - start > 7 * DAY => Err(invalid("end_time")),
        (Some(start), end) => Ok(start..=end.unwrap_or(start + 7 * DAY)),
        (None, end) => Ok(end.unwrap_or(now) - 7 * DAY..=end.unwrap_or(i64::MAX)),
    }
}

fn market(exchange: &Exchange, params: &Params) -> Result<usize, Reply> {
    let code = params.get("market").ok_or_else(|| invalid("market"))?;
    exchange.market.find(code).ok_or_else(|| error(400, "notfoundmarket", "The market does not exist."))
}

fn balance(asset: &str, held: &Balance) -> Value {
    json!({
        "currency": asset, "balance": held.free.normalize().to_string(), "locked": held.locked.normalize().to_string(),
        "avg_buy_price": "0", "avg_buy_price_modified": false, "unit_currency": "KRW",
    })
}

fn chance(exchange: &mut Exchange, account: usize, params: &Params) -> Answer {
    let symbol = &exchange.market.symbols[market(exchange, params)?];
    let (listing, fee) = (&symbol.listing, SPEC.fees.rate().to_string());
    let side = |currency: &str| json!({ "currency": currency, "min_total": decimal(listing.min_value).normalize().to_string() });
    let types = |market| ["best_fok", "best_ioc", "limit", "limit_fok", "limit_ioc", market];
    let mut held = |asset| balance(asset, exchange.desk.accounts.balance(account, asset));
    Reply::ok(json!({
        "bid_fee": fee, "ask_fee": fee, "maker_bid_fee": fee, "maker_ask_fee": fee,
        "bid_account": held(&listing.quote), "ask_account": held(&listing.base),
        "market": {
            "id": symbol.name, "name": format!("{}/{}", listing.base, listing.quote), "state": "active",
            "order_sides": ["ask", "bid"], "bid_types": types("price"), "ask_types": types("market"),
            "bid": side(&listing.quote), "ask": side(&listing.base), "max_total": MAX_TOTAL.to_string(),
        },
    }))
}

fn terms(exchange: &Exchange, account: usize, params: &Params) -> Result<Terms, Reply> {
    let index = market(exchange, params)?;
    let side = [Side::Buy, Side::Sell].into_iter().find(|&side| params.get("side") == Some(side_name(side)));
    let side = side.ok_or_else(|| invalid("side"))?;
    let refuse = |name: &str, message| Err(error(400, name.replace('*', side_name(side)), message));
    let parse = |text| parse_amount(text).filter(|value| !value.is_zero() && value.scale() <= 8);
    let amount = |name| params.get(name).map(|text| parse(text).ok_or_else(|| invalid(name))).transpose();
    let lifetime = match params.get("time_in_force") {
        None => Lifetime::UntilCancelled,
        Some("ioc") => Lifetime::Immediate,
        Some("fok") => Lifetime::AllOrNothing,
        Some("post_only") if params.get("smp_type").is_none_or(|kind| kind == "none") => Lifetime::PostOnly,
        Some("post_only") => return refuse("invalid_post_only", "post_only goes only with smp_type none."),
        Some(_) => return refuse("invalid_time_in_force", "Unknown time_in_force."),
    };
    let (price, size) = (amount("price")?, amount("volume")?);
    let (kind, price, funds) = match (params.get("ord_type").unwrap_or_default(), side, price, size) {
        ("limit", _, Some(_), Some(_)) => ("limit", price, None),
        ("price", Side::Buy, Some(_), None) => ("price", None, price),
        ("market", Side::Sell, None, Some(_)) => ("market", None, None),
        ("best", Side::Buy, Some(_), None) | ("best", Side::Sell, None, Some(_)) => ("best", None, price),
        _ => return refuse("create_*_error", "price and volume do not fit ord_type and side."),
    };
    match (kind, lifetime) {
        ("limit", _) | ("best", Lifetime::Immediate | Lifetime::AllOrNothing) => {}
        ("price" | "market", Lifetime::UntilCancelled) => {}
        _ => return refuse("invalid_time_in_force", "time_in_force does not fit ord_type."),
    }
    let symbol = &exchange.market.symbols[index];
    let on_tick = |price: Units| price % tick_of(symbol, price) == 0;
    let total =
        funds.unwrap_or(price.unwrap_or(decimal(symbol.book.best(Side::Buy).0)) * size.unwrap_or_default());
    if price.is_some_and(|price| !units(price).is_some_and(on_tick)) {
        refuse("invalid_price_*", "The price is not on a tick.")
    } else if total < decimal(symbol.listing.min_value) {
        refuse("under_min_total_*", "The total is below the minimum.")
    } else if total > MAX_TOTAL.into() {
        refuse("over_krw_funds_*", "The total is above the maximum.")
    } else {
        let client_id = params.get("identifier").map(Into::into);
        Ok(Terms { account, symbol: index, client_id, side, kind, price, size, funds, lifetime })
    }
}

fn place(exchange: &mut Exchange, account: usize, params: &Params, for_real: bool) -> Answer {
    if let Some(id) = params.get("identifier") {
        if !(1..=64).contains(&id.chars().count()) {
            return Err(invalid("identifier"));
        }
        // Used up for good, even if the order is now refused.
        if for_real && !exchange.client_ids.spend(format!("{account}:{id}")) {
            return Err(error(400, "duplicated_identifier", "The identifier has been used before."));
        }
    }
    let (terms, now) = (terms(exchange, account, params)?, exchange.now());
    let (symbol, side) = (&exchange.market.symbols[terms.symbol], side_name(terms.side));
    let draft = (exchange.desk.draft(terms, symbol, now))
        .map_err(|_| error(400, format!("insufficient_funds_{side}"), "The balance is too low."))?;
    // The reply shows the order as accepted, before it trades.
    let reply = Reply::json(201, describe(exchange, &draft, &draft.now).end());
    if for_real {
        exchange.desk.place(draft, symbol, now);
    }
    Ok(reply)
}

fn find<'a>(exchange: &'a Exchange, account: usize, by_uuid: bool, id: &str) -> Option<&'a Order> {
    if !by_uuid {
        return exchange.desk.with_client_id(account, id);
    }
    let order = exchange.desk.orders.get(&u64::from_str_radix(id.rsplit('-').next()?, 16).ok()?)?;
    (order.terms.account == account && Upbit.order_id(order) == id).then_some(order)
}

fn one<'a>(exchange: &'a Exchange, account: usize, params: &Params) -> Result<Option<&'a Order>, Reply> {
    let id = params.get("uuid").or(params.get("identifier")).ok_or_else(|| invalid("uuid"))?;
    Ok(find(exchange, account, params.get("uuid").is_some(), id))
}

/// Each id that was asked for, as a JSON object, with its order.
fn several<'a>(
    exchange: &'a Exchange,
    account: usize,
    params: &Params,
    most: usize,
) -> Result<Vec<(String, Option<&'a Order>)>, Reply> {
    let (uuids, identifiers) = (params.all("uuids[]"), params.all("identifiers[]"));
    if uuids.is_empty() == identifiers.is_empty() || uuids.len() + identifiers.len() > most {
        return Err(invalid("uuids[]"));
    }
    let (key, ids) = if uuids.is_empty() { ("identifier", identifiers) } else { ("uuid", uuids) };
    let look_up = |id| (Object::default().text(key, id).end(), find(exchange, account, key == "uuid", id));
    Ok(ids.into_iter().map(look_up).collect())
}

/// Orders that come oldest first, in the order that the request asks for.
fn sorted<'a>(
    params: &Params,
    orders: impl DoubleEndedIterator<Item = &'a Order> + 'a,
) -> Box<dyn Iterator<Item = &'a Order> + 'a> {
    if params.get("order_by") == Some("asc") { Box::new(orders) } else { Box::new(orders.rev()) }
}

fn list<'a>(
    exchange: &Exchange,
    params: &Params,
    orders: impl DoubleEndedIterator<Item = &'a Order> + 'a,
    keep: impl Fn(&Order, &Progress) -> bool,
    skip: usize,
    limit: usize,
) -> Answer {
    let (index, now) =
        (params.get("market").map(|_| market(exchange, params)).transpose()?, exchange.now().at);
    let rows = sorted(params, orders)
        .filter(|order| index.is_none_or(|index| order.terms.symbol == index))
        .filter_map(|order| Some((order, order.visible(now).filter(|seen| keep(order, seen))?)))
        .skip(skip)
        .take(limit)
        .map(|(order, seen)| {
            describe(exchange, order, &seen).text("executed_funds", seen.value.normalize()).end()
        });
    Reply::ok(array(rows))
}

fn cancel(exchange: &mut Exchange, serial: u64) -> bool {
    let (now, symbol) =
        (exchange.now(), &exchange.market.symbols[exchange.desk.orders[&serial].terms.symbol]);
    exchange.desk.close(serial, OrderState::Cancelled, symbol, now)
}

/// An order's serial, and its row in a batch result.
fn target(exchange: &Exchange, order: &Order) -> (Option<u64>, String) {
    (Some(order.serial), identify(exchange, order).end())
}

fn cancel_batch(exchange: &mut Exchange, targets: Vec<(Option<u64>, String)>) -> Answer {
    let (done, failed): (Vec<_>, Vec<_>) =
        targets.into_iter().partition(|(serial, _)| serial.is_some_and(|serial| cancel(exchange, serial)));
    let group = |rows: Vec<(_, String)>| {
        Object::default()
            .raw("count", rows.len())
            .raw("orders", array(rows.into_iter().map(|row| row.1)))
            .end()
    };
    Reply::ok(Object::default().raw("success", group(done)).raw("failed", group(failed)).end())
}

fn cancel_open(exchange: &mut Exchange, account: usize, params: &Params) -> Answer {
    let too_long = |name: &&str| params.get(name).is_some_and(|list| list.split(',').count() > 20);
    if params.get("pairs").and(params.get("quote_currencies")).is_some()
        || ["pairs", "excluded_pairs"].iter().any(too_long)
    {
        return Err(invalid("pairs"));
    }
    let lists = |name, item: &str| params.get(name).map(|list| list.split(',').any(|listed| listed == item));
    let wanted = |order: &&Order| {
        let symbol = &exchange.market.symbols[order.terms.symbol];
        order.now.state == OrderState::Open
            && params
                .get("cancel_side")
                .is_none_or(|side| side == "all" || side == side_name(order.terms.side))
            && lists("pairs", &symbol.name)
                .or(lists("quote_currencies", &symbol.listing.quote))
                .unwrap_or(true)
            && lists("excluded_pairs", &symbol.name) != Some(true)
    };
    let orders =
        sorted(params, exchange.desk.listed(account)).filter(wanted).take(bounded(params, "count", 20, 300)?);
    let targets = orders.map(|order| target(exchange, order)).collect();
    cancel_batch(exchange, targets)
}

fn identify(exchange: &Exchange, order: &Order) -> Object {
    Object::default()
        .text("uuid", Upbit.order_id(order))
        .text("market", &exchange.market.symbols[order.terms.symbol].name)
        .optional("identifier", order.terms.client_id.as_ref())
}

fn describe(exchange: &Exchange, order: &Order, progress: &Progress) -> Object {
    let (terms, (reserved, remaining)) = (&order.terms, fee_reserve(order, progress));
    identify(exchange, order)
        .text("side", side_name(terms.side))
        .text("ord_type", terms.kind)
        .text("state", state(order, progress))
        .optional("price", terms.price.or(terms.funds))
        .optional("volume", terms.size)
        .optional("remaining_volume", terms.size.map(|size| (size - progress.filled).normalize()))
        .text("executed_volume", progress.filled.normalize())
        .text("reserved_fee", reserved.normalize())
        .text("remaining_fee", remaining.normalize())
        .text("paid_fee", progress.fee.normalize())
        .text("locked", progress.locked.normalize())
        .text("prevented_volume", 0)
        .text("prevented_locked", 0)
        .raw("trades_count", progress.fills)
        .text("created_at", clock(order.created() + KST, "%Y-%m-%dT%H:%M:%S+09:00"))
        .optional("time_in_force", time_in_force(terms))
        .text("smp_type", self_match(terms))
}

fn trade(exchange: &Exchange, order: &Order, fill: &Fill) -> String {
    Object::default()
        .text("market", &exchange.market.symbols[order.terms.symbol].name)
        .text("uuid", Upbit.fill_id(order, fill))
        .text("price", fill.price)
        .text("volume", fill.size.normalize())
        .text("funds", (fill.price * fill.size).normalize())
        .text("trend", if (order.terms.side == Side::Buy) != fill.maker { "up" } else { "down" })
        .text("side", side_name(order.terms.side))
        .text("created_at", clock(fill.time + KST, "%Y-%m-%dT%H:%M:%S%.6f+09:00"))
        .end()
}
