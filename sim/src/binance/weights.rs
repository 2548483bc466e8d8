//! What each of the 48 REST endpoints costs.

use crate::core::http::{Params, Request};

pub struct Endpoint<'a> {
    /// The path after `/api/v3/`.
    pub name: &'a str,
    pub weight: u32,
    pub orders: u32,
    pub signed: bool,
    pub free_on_success: bool,
}

pub fn endpoint<'a>(request: &'a Request, params: &Params) -> Option<Endpoint<'a>> {
    let (method, name) = (request.method.as_str(), request.path.strip_prefix("/api/v3/")?);
    let paid = |weight, signed| Endpoint { name, weight, orders: 0, signed, free_on_success: false };
    let public = || public_weight(name, params).filter(|_| method == "GET").map(|weight| paid(weight, false));
    let private = || private_weight(method, name, params).map(|weight| paid(weight, true));
    let trading = || {
        orders_placed(method, name).map(|orders| Endpoint { orders, free_on_success: true, ..paid(1, true) })
    };
    public().or_else(private).or_else(trading)
}

fn public_weight(name: &str, params: &Params) -> Option<u32> {
    let one = params.get("symbol").is_some();
    let count = if one { Some(1) } else { params.get("symbols").map(|list| list.split(',').count() as u32) };
    Some(match name {
        "ping" | "time" => 1,
        "klines" | "uiKlines" | "avgPrice" | "referencePrice" | "referencePrice/calculation" => 2,
        "aggTrades" => 4,
        "exchangeInfo" => 20,
        "trades" | "historicalTrades" | "historicalBlockTrades" => 25,
        "executionRules" => count.map_or(40, |count| (2 * count).min(40)),
        "depth" => match params.get("limit").and_then(|limit| limit.parse::<u64>().ok()).unwrap_or(100) {
            0..=100 => 5,
            101..=500 => 25,
            501..=1_000 => 50,
            _ => 250,
        },
        "ticker/24hr" => match count {
            Some(0..=20) => 2,
            Some(21..=100) => 40,
            _ => 80,
        },
        "ticker" | "ticker/tradingDay" => (4 * count.unwrap_or(1)).min(200),
        "ticker/price" | "ticker/bookTicker" if one => 2,
        "ticker/price" | "ticker/bookTicker" => 4,
        _ => return None,
    })
}

fn private_weight(method: &str, name: &str, params: &Params) -> Option<u32> {
    let has = |name| params.get(name).is_some();
    Some(match (method, name) {
        ("POST", "order/test" | "sor/order/test") if params.get("computeCommissionRates") == Some("true") => {
            20
        }
        ("POST", "order/test" | "sor/order/test") => 1,
        ("PUT", "order/amend/keepPriority") | ("GET", "order" | "orderList" | "order/amendments") => 4,
        ("GET", "openOrders") if has("symbol") => 6,
        ("GET", "openOrders") => 80,
        ("GET", "openOrderList") => 6,
        ("GET", "myTrades") if has("orderId") => 5,
        ("GET", "myPreventedMatches") if !has("orderId") => 2,
        ("GET", "myTrades" | "myPreventedMatches" | "myAllocations" | "allOrders" | "allOrderList") => 20,
        ("GET", "account" | "account/commission") => 20,
        ("GET", "rateLimit/order" | "myFilters") => 40,
        _ => return None,
    })
}

/// For the calls that weigh 1, and nothing if they succeed: what they add to the order count.
fn orders_placed(method: &str, name: &str) -> Option<u32> {
    match (method, name) {
        ("DELETE", "order" | "openOrders" | "orderList") => Some(0),
        ("POST", "order" | "sor/order" | "order/cancelReplace") => Some(1),
        ("POST", "order/oco" | "orderList/oco" | "orderList/oto" | "orderList/opo") => Some(2),
        ("POST", "orderList/otoco" | "orderList/opoco") => Some(3),
        _ => None,
    }
}
