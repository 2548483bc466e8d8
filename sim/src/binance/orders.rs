//! Signed REST: orders and the account.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::market::{MAX_PRICE, MAX_SIZE, MAX_VALUE, unsupported};
use super::{ORDER_LIMITS, error, illegal, missing, number, page, rate_limit, required, symbol, time_span};
use crate::core::candles::DAY;
use crate::core::exchange::Exchange;
use crate::core::http::{Answer, Params, Reply};
use crate::core::json::{Object, array};
use crate::core::market::{Side, Symbol};
use crate::core::orders::{Desk, Fill, Lifetime, Order, OrderState, Progress, Terms, spent_asset};
use crate::core::units::{decimal, parse_amount};

pub fn answer(exchange: &mut Exchange, account: usize, method: &str, name: &str, params: &Params) -> Answer {
    let now = exchange.now();
    match (method, name) {
        ("POST", "order") => place(exchange, account, params),
        ("POST", "order/test") => terms(exchange, account, params).and_then(|_| Reply::ok("{}")),
        ("DELETE", "order") => {
            let serial = find(exchange, account, params)?.map(|order| order.serial);
            let cancel_id = client_id(params)?;
            Reply::ok(
                serial.and_then(|serial| cancel(exchange, serial, cancel_id)).ok_or_else(unknown_order)?,
            )
        }
        ("DELETE", "openOrders") => {
            let index = symbol(exchange, params)?;
            let listed = exchange.desk.listed(account).filter(|order| order.terms.symbol == index);
            let serials: Vec<u64> = listed.map(|order| order.serial).collect();
            let replies: Vec<_> =
                serials.into_iter().filter_map(|serial| cancel(exchange, serial, None)).collect();
            if replies.is_empty() { Err(unknown_order()) } else { Reply::ok(array(replies)) }
        }
        ("GET", "order") => {
            let seen = (find(exchange, account, params)?)
                .and_then(|order| Some((order, order.visible(now.at)?)))
                .filter(|(order, seen)| {
                    params.get("orderId").is_some() || present_id(order, seen) == own_id(order)
                });
            Reply::ok(queried(exchange, seen.ok_or_else(|| error(400, -2013, "Order does not exist."))?))
        }
        ("GET", "openOrders") => {
            let index = params.get("symbol").map(|_| symbol(exchange, params)).transpose()?;
            let open = (exchange.desk.listed(account))
                .filter(|order| index.is_none_or(|index| order.terms.symbol == index))
                .filter_map(|order| Some((order, order.visible(now.at)?)))
                .filter(|(_, seen)| seen.state == OrderState::Open);
            Reply::ok(array(open.map(|seen| queried(exchange, seen))))
        }
        ("GET", "allOrders") => {
            let (from, span) = (number(params, "orderId")?.unwrap_or(0), day_at_most(params)?);
            let orders = history(exchange, account, symbol(exchange, params)?, from..=u64::MAX);
            let orders =
                page(params, "orderId", orders.filter(|(order, _)| span.contains(&order.created())))?;
            Reply::ok(array(orders.into_iter().map(|seen| queried(exchange, seen))))
        }
        ("GET", "myTrades") => my_trades(exchange, account, params),
        ("GET", "account") => Reply::ok(account_info(exchange, account, params)),
        ("GET", "rateLimit/order") => Reply::ok(Value::from_iter(ORDER_LIMITS.map(|name| {
            let mut limit = rate_limit(exchange, name);
            limit["count"] = exchange.gate.used((name, Some(account)), now).into();
            limit
        }))),
        // Nothing that these list can be made here.
        (
            "GET",
            "allOrderList" | "openOrderList" | "myPreventedMatches" | "myAllocations" | "order/amendments",
        ) => Reply::ok("[]"),
        _ => Err(unsupported()),
    }
}

pub fn amount(value: impl Into<Option<Decimal>>) -> String {
    format!("{:.8}", value.into().unwrap_or_default())
}

pub fn status(progress: &Progress) -> &'static str {
    match progress.state {
        OrderState::Open if progress.fills == 0 => "NEW",
        OrderState::Open => "PARTIALLY_FILLED",
        OrderState::Filled => "FILLED",
        OrderState::Cancelled => "CANCELED",
        OrderState::Expired => "EXPIRED",
    }
}

pub fn side_name(side: Side) -> &'static str {
    if side == Side::Buy { "BUY" } else { "SELL" }
}

pub fn time_in_force(terms: &Terms) -> &'static str {
    match terms.lifetime {
        Lifetime::Immediate => "IOC",
        Lifetime::AllOrNothing => "FOK",
        Lifetime::UntilCancelled | Lifetime::PostOnly => "GTC",
    }
}

pub fn own_id(order: &Order) -> &str {
    order.terms.client_id.as_deref().unwrap_or_default()
}

/// A cancel gives the order its own id in place of the order's.
fn present_id<'a>(order: &'a Order, progress: &Progress) -> &'a str {
    order.cancel_id.as_deref().filter(|_| progress.state == OrderState::Cancelled).unwrap_or(own_id(order))
}

/// The size ordered. For an order given as money, that is the size which the money bought.
pub fn ordered_size(order: &Order) -> String {
    amount(order.terms.size.unwrap_or(order.now.filled))
}

pub fn fee_asset<'a>(order: &Order, symbol: &'a Symbol) -> &'a str {
    spent_asset(order.terms.side.other(), symbol)
}

fn unknown_order() -> Reply {
    error(400, -2011, "Unknown order sent.")
}

fn day_at_most(params: &Params) -> Result<std::ops::RangeInclusive<i64>, Reply> {
    let span = time_span(params)?;
    if params.get("startTime").and(params.get("endTime")).is_some()
        && span.end().saturating_sub(*span.start()) > DAY
    {
        return Err(error(400, -1127, "More than 24 hours between startTime and endTime."));
    }
    Ok(span)
}

fn client_id(params: &Params) -> Result<Option<String>, Reply> {
    let legal = |id: &str| {
        (1..=36).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    match params.get("newClientOrderId") {
        Some(id) if !legal(id) => Err(illegal("newClientOrderId")),
        id => Ok(id.map(Into::into)),
    }
}

fn terms(exchange: &Exchange, account: usize, params: &Params) -> Result<Terms, Reply> {
    let index = symbol(exchange, params)?;
    let side = match required(params, "side")? {
        "BUY" => Side::Buy,
        "SELL" => Side::Sell,
        _ => return Err(error(400, -1117, "Invalid side.")),
    };
    let (kind, lifetime, unused): (_, _, &[&str]) = match required(params, "type")? {
        "LIMIT" => {
            let lifetime = match required(params, "timeInForce")? {
                "GTC" => Lifetime::UntilCancelled,
                "IOC" => Lifetime::Immediate,
                "FOK" => Lifetime::AllOrNothing,
                _ => return Err(error(400, -1115, "Invalid timeInForce.")),
            };
            ("LIMIT", lifetime, &["quoteOrderQty"])
        }
        "LIMIT_MAKER" => ("LIMIT_MAKER", Lifetime::PostOnly, &["quoteOrderQty", "timeInForce"]),
        "MARKET" if params.get("quantity").is_some() => {
            ("MARKET", Lifetime::UntilCancelled, &["price", "timeInForce", "quoteOrderQty"])
        }
        "MARKET" => ("MARKET", Lifetime::UntilCancelled, &["price", "timeInForce"]),
        _ => return Err(error(400, -1116, "Invalid orderType.")),
    };
    if let Some(name) = unused.iter().chain(&["stopPrice"]).find(|name| params.get(name).is_some()) {
        return Err(error(400, -1106, format!("Parameter '{name}' sent when not required.")));
    }
    let parse = |name| match params.get(name).map(parse_amount) {
        Some(None) => Err(illegal(name)),
        Some(Some(value)) if value.scale() > 8 => {
            Err(error(400, -1111, format!("Parameter '{name}' has too much precision.")))
        }
        value => Ok(value.flatten()),
    };
    let (price, size, funds) = (parse("price")?, parse("quantity")?, parse("quoteOrderQty")?);
    if size.or(funds).is_none() {
        return Err(missing("quantity"));
    }
    if price.is_none() && kind != "MARKET" {
        return Err(missing("price"));
    }
    let terms = Terms {
        account,
        symbol: index,
        client_id: client_id(params)?,
        side,
        kind,
        price,
        size,
        funds,
        lifetime,
    };
    match broken_filter(&terms, &exchange.market.symbols[index]) {
        Some(filter) => Err(error(400, -1013, format!("Filter failure: {filter}"))),
        None => Ok(terms),
    }
}

fn broken_filter(terms: &Terms, symbol: &Symbol) -> Option<&'static str> {
    let listing = &symbol.listing;
    let off = |value: Decimal, step, max: i64| {
        value.is_zero() || value > max.into() || !(value % decimal(step)).is_zero()
    };
    let price = terms.price.unwrap_or(decimal(symbol.last().price));
    let value = terms.funds.unwrap_or(price * terms.size.unwrap_or_default());
    if terms.price.is_some_and(|price| off(price, listing.tick, MAX_PRICE)) {
        Some("PRICE_FILTER")
    } else if terms.size.is_some_and(|size| off(size, listing.step, MAX_SIZE)) {
        Some("LOT_SIZE")
    } else if value < decimal(listing.min_value) || (terms.price.is_some() && value > MAX_VALUE.into()) {
        Some("NOTIONAL")
    } else {
        None
    }
}

fn place(exchange: &mut Exchange, account: usize, params: &Params) -> Answer {
    let (terms, tag, now) =
        (terms(exchange, account, params)?, number(params, "strategyId")?, exchange.now());
    let (desk, symbol) = (&mut exchange.desk, &exchange.market.symbols[terms.symbol]);
    let rejected = |reason| error(400, -2010, reason);
    if symbol.status == crate::SymbolStatus::Break {
        return Err(rejected("Market is closed."));
    }
    // An id is taken only while its order is open, so it does not make a resend safe.
    let twin = terms.client_id.as_ref().and_then(|id| desk.with_client_id(account, id));
    if twin.is_some_and(|twin| twin.now.state == OrderState::Open) {
        return Err(rejected("Duplicate order sent."));
    }
    if terms.lifetime == Lifetime::PostOnly && !Desk::takes(&terms, symbol).0.is_empty() {
        return Err(rejected("Order would immediately match and take."));
    }
    let mut draft = (desk.draft(terms, symbol, now))
        .map_err(|_| rejected("Account has insufficient balance for requested action."))?;
    draft.terms.client_id.get_or_insert_with(|| format!("simorder{:014}", draft.serial));
    draft.tag = tag;
    let serial = desk.place(draft, symbol, now);
    let order = &desk.orders[&serial];

    let ack = identify(order, symbol).text("clientOrderId", own_id(order)).raw("transactTime", now.millis);
    let result = |ack| describe(ack, order, &order.now).raw("workingTime", now.millis);
    let fill =
        |fill: &Fill| fill_members(Object::default(), order, fill, symbol).raw("tradeId", fill.number).end();
    let usual = if order.terms.kind == "LIMIT_MAKER" { "ACK" } else { "FULL" };
    let reply = match params.get("newOrderRespType").unwrap_or(usual) {
        "ACK" => ack,
        "RESULT" => result(ack),
        _ => result(ack).raw("fills", array(order.fills.iter().map(fill))),
    };
    Reply::ok(reply.end())
}

/// Cancels an order and describes it, if it was open.
fn cancel(exchange: &mut Exchange, serial: u64, cancel_id: Option<String>) -> Option<String> {
    let now = exchange.now();
    let symbol = &exchange.market.symbols[exchange.desk.orders.get(&serial)?.terms.symbol];
    exchange.desk.close(serial, OrderState::Cancelled, symbol, now).then_some(())?;
    let order = exchange.desk.orders.get_mut(&serial)?;
    let cancel_id = cancel_id.unwrap_or_else(|| format!("simcancel{serial:013}"));
    let start =
        identify(order, symbol).text("origClientOrderId", own_id(order)).text("clientOrderId", &cancel_id);
    order.cancel_id = Some(cancel_id);
    Some(describe(start.raw("transactTime", now.millis), order, &order.now).end())
}

fn find<'a>(exchange: &'a Exchange, account: usize, params: &Params) -> Result<Option<&'a Order>, Reply> {
    let (desk, index, client_id) =
        (&exchange.desk, symbol(exchange, params)?, params.get("origClientOrderId"));
    let order = match (number(params, "orderId")?, client_id) {
        (Some(number), _) => desk.by_number.get(&(index, number)).and_then(|serial| desk.orders.get(serial)),
        (None, Some(id)) => desk.with_client_id(account, id),
        (None, None) => return Err(missing("orderId")),
    };
    match order.filter(|order| order.terms.account == account && order.terms.symbol == index) {
        Some(order) if client_id.is_some_and(|id| id != own_id(order)) => {
            Err(error(400, -2039, "Client order ID is not correct for this order ID."))
        }
        order => Ok(order),
    }
}

/// The orders of a symbol that a query can see, oldest first.
fn history(
    exchange: &Exchange,
    account: usize,
    symbol: usize,
    numbers: std::ops::RangeInclusive<u64>,
) -> impl DoubleEndedIterator<Item = (&Order, Progress)> {
    let (desk, now) = (&exchange.desk, exchange.now().at);
    (desk.by_number.range((symbol, *numbers.start())..=(symbol, *numbers.end())))
        .filter_map(|(_, serial)| desk.orders.get(serial))
        .filter(move |order| order.terms.account == account)
        .filter_map(move |order| Some((order, order.visible(now)?)))
}

fn identify(order: &Order, symbol: &Symbol) -> Object {
    Object::default().text("symbol", &symbol.name).raw("orderId", order.number).raw("orderListId", -1)
}

fn describe(object: Object, order: &Order, progress: &Progress) -> Object {
    (order.tag.into_iter().fold(object, |object, tag| object.raw("strategyId", tag)))
        .text("price", amount(order.terms.price))
        .text("origQty", ordered_size(order))
        .text("executedQty", amount(progress.filled))
        .text("origQuoteOrderQty", amount(order.terms.funds))
        .text("cummulativeQuoteQty", amount(progress.value))
        .text("status", status(progress))
        .text("timeInForce", time_in_force(&order.terms))
        .text("type", order.terms.kind)
        .text("side", side_name(order.terms.side))
        .text("selfTradePreventionMode", "EXPIRE_MAKER")
}

fn queried(exchange: &Exchange, (order, seen): (&Order, Progress)) -> String {
    let start = identify(order, &exchange.market.symbols[order.terms.symbol])
        .text("clientOrderId", present_id(order, &seen));
    describe(start, order, &seen)
        .text("stopPrice", amount(None))
        .text("icebergQty", amount(None))
        .raw("time", order.created())
        .raw("updateTime", seen.time)
        .raw("isWorking", true)
        .raw("workingTime", order.created())
        .end()
}

fn fill_members(object: Object, order: &Order, fill: &Fill, symbol: &Symbol) -> Object {
    object
        .text("price", amount(fill.price))
        .text("qty", amount(fill.size))
        .text("commission", amount(fill.fee))
        .text("commissionAsset", fee_asset(order, symbol))
}

fn my_trades(exchange: &Exchange, account: usize, params: &Params) -> Answer {
    let (index, from, span) =
        (symbol(exchange, params)?, number(params, "fromId")?.unwrap_or(0), day_at_most(params)?);
    let numbers = number(params, "orderId")?.map_or(0..=u64::MAX, |number| number..=number);
    let mut fills: Vec<(&Order, &Fill)> = history(exchange, account, index, numbers)
        .flat_map(|(order, seen)| order.fills[..seen.fills].iter().map(move |fill| (order, fill)))
        .filter(|(_, fill)| fill.number >= from && span.contains(&fill.time))
        .collect();
    fills.sort_by_key(|(_, fill)| fill.number);
    let symbol = &exchange.market.symbols[index];
    let render = |(order, fill): (&Order, &Fill)| {
        fill_members(identify(order, symbol).raw("id", fill.number), order, fill, symbol)
            .text("quoteQty", amount(fill.price * fill.size))
            .raw("time", fill.time)
            .raw("isBuyer", order.terms.side == Side::Buy)
            .raw("isMaker", fill.maker)
            .raw("isBestMatch", true)
            .end()
    };
    Reply::ok(array(page(params, "fromId", fills.into_iter())?.into_iter().map(render)))
}

fn account_info(exchange: &Exchange, account: usize, params: &Params) -> Value {
    let (fees, keep_zeros) = (exchange.desk.fees, params.get("omitZeroBalances") != Some("true"));
    let balances = (exchange.desk.accounts.all[account].balances.iter())
        .filter(|(_, held)| keep_zeros || !(held.free + held.locked).is_zero())
        .map(|(asset, held)| json!({ "asset": asset, "free": amount(held.free), "locked": amount(held.locked) }));
    let (rate, zero) = (amount(fees.rate()), amount(None));
    json!({
        "makerCommission": fees.basis_points, "takerCommission": fees.basis_points,
        "buyerCommission": 0, "sellerCommission": 0,
        "commissionRates": { "maker": rate, "taker": rate, "buyer": zero, "seller": zero },
        "canTrade": true, "canWithdraw": false, "canDeposit": false, "brokered": false,
        "requireSelfTradePrevention": false, "preventSor": false, "updateTime": exchange.now().millis,
        "accountType": "SPOT", "balances": Value::from_iter(balances), "permissions": ["SPOT"], "uid": account + 1,
    })
}
