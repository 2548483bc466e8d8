//! Orders and balances over REST.

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{
    BulkCancel, Execution, Leftover, Receipt, Report, Rest, Search, Trading, intern, parse_decimal,
};
use moorline_actors::{
    Amount, Balance, CallError, NewOrder, NotSent, OrderKind, OrderState, Request, Response, Side,
    TimeInForce,
};
use rust_decimal::{Decimal, dec};
use serde::Deserialize;

use super::Binance;
use super::market::time;
use super::renamed::tag;
use crate::venues::json::Exact;

const ORDER: &str = "/api/v3/order";
const OPEN_ORDERS: &str = "/api/v3/openOrders";
pub(super) const PAGE: usize = 1000;
/// A cancel was refused. Only with these words does it mean that the order is not open.
const CANCEL_REFUSED: (&str, &str) = ("-2011", "Unknown order");
/// "Order does not exist", to a query.
const NO_SUCH_ORDER: &str = "-2013";
/// It closed without a fill, more than 90 days ago.
const ARCHIVED: &str = "-2026";

/// `{"symbol":"ETHUSDT","orderId":7001,"clientOrderId":"ml…","price":"2500.0","origQty":"0.4","executedQty":"0.1","status":"PARTIALLY_FILLED","side":"BUY","fills":[…]}`
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BinanceOrder {
    symbol: String,
    pub order_id: u64,
    client_order_id: Option<String>,
    /// In the reply to a cancel, this is the order's id and `clientOrderId` is the cancel's.
    orig_client_order_id: Option<String>,
    price: Exact,
    orig_qty: Exact,
    executed_qty: Exact,
    status: String,
    side: String,
    pub strategy_id: Option<i64>,
    /// When it was placed, in the reply to a query.
    pub time: Option<i64>,
    transact_time: Option<u64>,
    #[serde(default)]
    fills: Vec<BinanceFill>,
}

/// `{"price":"2500.0","qty":"0.1","commission":"0.0001","commissionAsset":"ETH","tradeId":9001}`; in `myTrades`, with `id` and `time`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BinanceFill {
    #[serde(alias = "tradeId")]
    id: i64,
    price: Exact,
    qty: Exact,
    commission: Exact,
    commission_asset: String,
    time: Option<u64>,
}

/// `{"symbol":"ETHUSDT","orderId":7001}`, which is all that every form of a reply about an order has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BinanceReceipt {
    symbol: String,
    /// A list of orders, in the reply to a bulk cancel, has none.
    order_id: Option<u64>,
    #[serde(default)]
    status: String,
}

#[derive(Deserialize)]
struct Account {
    balances: Vec<Holding>,
}

#[derive(Deserialize)]
struct Holding {
    asset: String,
    free: Exact,
    locked: Exact,
}

pub(super) fn state(status: &str) -> OrderState {
    match status {
        "FILLED" => OrderState::Filled,
        "CANCELED" | "EXPIRED" | "EXPIRED_IN_MATCH" => OrderState::Cancelled,
        "REJECTED" => OrderState::Rejected,
        _ => OrderState::Open,
    }
}

pub(super) fn side(name: &str) -> Side {
    if name.eq_ignore_ascii_case("SELL") { Side::Sell } else { Side::Buy }
}

/// Binance writes zero for a price or size that an order does not have.
pub(super) fn given(Exact(value): Exact) -> Option<Decimal> {
    Some(value.normalize()).filter(|value| !value.is_zero())
}

impl BinanceFill {
    fn execution(self, order_time: Option<u64>) -> Execution {
        let time =
            self.time.or(order_time).and_then(|millis| time(millis).ok()).unwrap_or_else(Timestamp::now);
        let fee = Some((self.commission.0.normalize(), self.commission_asset));
        Execution {
            id: self.id.to_string(),
            price: self.price.0.normalize(),
            size: self.qty.0.normalize(),
            fee,
            time,
        }
    }
}

impl BinanceOrder {
    pub fn report(self) -> Report {
        Report {
            symbol: intern(&self.symbol),
            id: self.order_id.to_string(),
            client_id: self.orig_client_order_id.or(self.client_order_id),
            side: side(&self.side),
            size: given(self.orig_qty),
            price: given(self.price),
            state: state(&self.status),
            filled: self.executed_qty.0.normalize(),
            fills: self.fills.into_iter().map(|fill| fill.execution(self.transact_time)).collect(),
            refusal: None,
        }
    }
}

fn read_order(response: &Response) -> Result<Report, CallError> {
    response.json().map(BinanceOrder::report)
}

/// `None` if there was nothing to cancel.
async fn send_cancel(rest: &Rest, request: Request) -> Result<Option<Response>, CallError> {
    let (code, not_open) = CANCEL_REFUSED;
    match rest.send(request).await {
        Err(CallError::Rejected(refusal))
            if refusal.code == code && refusal.message.starts_with(not_open) =>
        {
            Ok(None)
        }
        reply => reply.map(Some),
    }
}

/// An item of a bulk cancel's reply: `{"orderId":7001,…}`, or a list such as `{"orderListId":3,"orders":[{"orderId":7002,…}],…}`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BinanceCancelled {
    order_id: Option<u64>,
    #[serde(default)]
    orders: Vec<BinanceCancelled>,
}

/// All that is left to say of an archived order, if it is one that we placed.
fn archived(search: &Search) -> Option<Report> {
    search.as_cancelled(search.id.clone().unwrap_or_else(|| search.client_id.clone()))
}

#[async_trait(?Send)]
impl Trading for Binance {
    fn order_request(&self, order: &NewOrder, client_id: &str) -> Result<Request, NotSent> {
        let (kind, time_in_force) = match (order.kind, order.time_in_force) {
            (OrderKind::Limit { .. }, TimeInForce::UntilCancelled) => ("LIMIT", Some("GTC")),
            (OrderKind::Limit { .. }, TimeInForce::ImmediateOrCancel) => ("LIMIT", Some("IOC")),
            (OrderKind::Limit { .. }, TimeInForce::FillOrKill) => ("LIMIT", Some("FOK")),
            (OrderKind::Limit { .. }, TimeInForce::PostOnly) => ("LIMIT_MAKER", None),
            _ => ("MARKET", None),
        };
        let amount = if let OrderKind::Spend(Amount(amount)) = order.kind { Some(amount) } else { None };
        Ok(Request::post(ORDER)
            .param("symbol", &order.symbol)
            .param("side", if order.side == Side::Buy { "BUY" } else { "SELL" })
            .param("type", kind)
            .param_if("timeInForce", time_in_force)
            .param_if("quantity", order.size().map(|size| size.normalize()))
            .param_if("price", order.price().map(|price| price.normalize()))
            .param_if("quoteOrderQty", amount.map(|amount| amount.normalize()))
            .param("newClientOrderId", client_id)
            .param("strategyId", tag(client_id))
            .param("newOrderRespType", "FULL")
            // The profile's `settle_after` counts on this window.
            .param("recvWindow", 5000))
    }

    fn read_order_request(&self, request: &Request) -> Option<NewOrder> {
        let figure = |name| request.value(name).map(|text| parse_decimal(text.as_bytes()));
        let (symbol, side) =
            (request.value("symbol").filter(|_| request.path() == ORDER)?, side(request.value("side")?));
        match (figure("quantity"), figure("price"), figure("quoteOrderQty")) {
            (Some(size), Some(price), None) => Some(NewOrder::limit(side, symbol, size?, price?)),
            (Some(size), None, None) => Some(NewOrder::market(side, symbol, size?)),
            (None, None, Some(amount)) => Some(NewOrder::spend(symbol, Amount(amount?))),
            _ => None,
        }
    }

    fn client_id_parameter(&self) -> Option<&'static str> {
        Some("newClientOrderId")
    }

    fn read_receipts(&self, response: &Response) -> Vec<Receipt> {
        let named = response.json::<Vec<_>>().or_else(|_| response.json().map(|one| vec![one]));
        let receipt = |BinanceReceipt { symbol, order_id, status }| {
            Some(Receipt { symbol, id: order_id?.to_string(), has_ended: state(&status).is_final() })
        };
        named.unwrap_or_default().into_iter().filter_map(receipt).collect()
    }

    fn read_placed(&self, _: &NewOrder, response: &Response) -> Result<Report, CallError> {
        read_order(response)
    }

    async fn cancel(&self, rest: &Rest, symbol: &str, id: &str) -> Result<Option<Report>, CallError> {
        let request = Request::delete(ORDER).param("symbol", symbol).param("orderId", id);
        send_cancel(rest, request).await?.as_ref().map(read_order).transpose()
    }

    async fn cancel_by_client_id(
        &self,
        rest: &Rest,
        symbol: &str,
        client_id: &str,
    ) -> Result<Option<Report>, CallError> {
        let request = Request::delete(ORDER).param("symbol", symbol).param("origClientOrderId", client_id);
        send_cancel(rest, request).await?.as_ref().map(read_order).transpose()
    }

    async fn cancel_open(
        &self,
        rest: &Rest,
        symbol: Option<&'static str>,
    ) -> Result<Option<BulkCancel>, CallError> {
        let Some(symbol) = symbol else { return Ok(None) };
        let reply = send_cancel(rest, Request::delete(OPEN_ORDERS).param("symbol", symbol)).await?;
        let items: Vec<BinanceCancelled> = reply.map_or(Ok(Vec::new()), |reply| reply.json())?;
        let ids =
            items.iter().flat_map(|item| item.orders.iter().chain([item])).filter_map(|item| item.order_id);
        Ok(Some(BulkCancel {
            orders: ids.map(|id| (symbol, id.to_string())).collect(),
            leftover: Leftover::Nothing,
        }))
    }

    async fn look_up(&self, rest: &Rest, search: &Search) -> Result<Option<Report>, CallError> {
        let (name, id) =
            search.id.as_ref().map_or(("origClientOrderId", &search.client_id), |id| ("orderId", id));
        let query = Request::get(ORDER).param("symbol", search.symbol).param(name, id);
        let found = match rest.send_unless(query, NO_SUCH_ORDER).await {
            Err(CallError::Rejected(refusal)) if refusal.code == ARCHIVED => {
                Some(archived(search).ok_or(CallError::Rejected(refusal))?)
            }
            Ok(None) if search.id.is_none() && search.conclusive => self.renamed.find(rest, search).await?,
            reply => reply?.as_ref().map(read_order).transpose()?,
        };
        let Some(mut report) = found else { return Ok(None) };
        let mut from = Some(0).filter(|_| !report.filled.is_zero());
        while let Some(first) = from {
            let request =
                Request::get("/api/v3/myTrades").param("symbol", search.symbol).param("orderId", &report.id);
            let page: Vec<BinanceFill> =
                rest.send(request.param("fromId", first).param("limit", PAGE)).await?.json()?;
            from = page.get(PAGE - 1).map(|last| last.id.saturating_add(1)).filter(|next| *next > first);
            report.fills.extend(page.into_iter().map(|fill| fill.execution(None)));
        }
        Ok(Some(report))
    }

    async fn open_orders(&self, rest: &Rest, symbol: Option<&str>) -> Result<Vec<Report>, CallError> {
        let orders: Vec<BinanceOrder> =
            rest.send(Request::get(OPEN_ORDERS).param_if("symbol", symbol)).await?.json()?;
        Ok(orders.into_iter().map(BinanceOrder::report).collect())
    }

    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        let account: Account =
            rest.send(Request::get("/api/v3/account").param("omitZeroBalances", true)).await?.json()?;
        let held = account
            .balances
            .into_iter()
            .filter(|holding| given(holding.free).or(given(holding.locked)).is_some());
        Ok(held
            .map(|held| Balance {
                currency: held.asset,
                free: held.free.0.normalize(),
                locked: held.locked.0.normalize(),
            })
            .collect())
    }

    fn usual_fee(&self) -> Decimal {
        dec!(0.001)
    }
}
