//! Orders and balances, over REST and on the private socket.

use std::collections::HashSet;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{
    BulkCancel, DecodeError, Execution, Leftover, Report, Rest, Search, Trading, intern, parse_decimal,
};
use moorline_actors::{
    Amount, Balance, CallError, Instrument, NewOrder, NotSent, OrderKind, OrderState, Request, Response,
    Side, TimeInForce,
};
use rust_decimal::{Decimal, dec};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Upbit;
use crate::venues::json::{Exact, bad_reply, millis, need, undecodable};

const PAGE: usize = 100;
/// The most that one bulk cancel takes. Unasked, it stops at 20 orders.
const BULK_ORDERS: usize = 300;
const NO_SUCH_ORDER: &str = "order_not_found";
/// Any number of this many digits fits a `Decimal`.
const MOST_DIGITS: usize = 28;

/// ```text
/// {"uuid":"…","market":"KRW-BTC","side":"bid","ord_type":"limit","state":"wait","price":"90000000","volume":"0.002","executed_volume":"0","identifier":"ml…","trades":[…]}
/// {"type":"myOrder","uuid":"…","code":"KRW-BTC","ask_bid":"BID","order_type":"limit","state":"trade","price":90000000,"volume":0.001,"executed_volume":0.001,"trade_uuid":"…","trade_fee":45,"trade_timestamp":1}
/// ```
#[derive(Deserialize)]
struct UpbitOrder {
    uuid: String,
    #[serde(alias = "code")]
    market: String,
    #[serde(alias = "ask_bid")]
    side: String,
    #[serde(alias = "order_type")]
    ord_type: String,
    state: String,
    identifier: Option<String>,
    /// When the state is `trade`, these two describe the fill and not the order.
    price: Option<Exact>,
    volume: Option<Exact>,
    executed_volume: Option<Exact>,
    paid_fee: Option<Exact>,
    trades: Option<Vec<UpbitTrade>>,
    trade_uuid: Option<String>,
    trade_fee: Option<Exact>,
    trade_timestamp: Option<u64>,
}

#[derive(Deserialize)]
struct UpbitTrade {
    uuid: String,
    price: Exact,
    volume: Exact,
    created_at: Timestamp,
}

#[derive(Deserialize)]
struct Holding {
    currency: String,
    #[serde(deserialize_with = "read_balance")]
    balance: Decimal,
    #[serde(deserialize_with = "read_balance")]
    locked: Decimal,
}

/// `{"success":{"count":1,"orders":[{"uuid":"…","market":"KRW-BTC"}]},"failed":{"count":0,"orders":[]}}`
#[derive(Deserialize)]
struct BulkResult {
    success: BulkOrders,
}

#[derive(Deserialize)]
struct BulkOrders {
    orders: Vec<BulkOrder>,
}

#[derive(Deserialize)]
struct BulkOrder {
    uuid: String,
    market: String,
}

fn side(name: &str) -> Side {
    if name.eq_ignore_ascii_case("ask") { Side::Sell } else { Side::Buy }
}

impl UpbitOrder {
    fn report(self) -> Result<Report, DecodeError> {
        let [price, size, filled] = [self.price, self.volume, self.executed_volume]
            .map(|figure| figure.map(|exact| exact.0.normalize()));
        let (filled, is_fill) = (filled.unwrap_or_default(), self.state == "trade");
        let currency = self.market.split('-').next().unwrap_or_default();
        let in_currency = |Exact(fee)| (fee.normalize(), currency.to_owned());
        let listed = |trade: UpbitTrade| Execution {
            id: trade.uuid,
            price: trade.price.0.normalize(),
            size: trade.volume.0.normalize(),
            // A query gives only the whole order's fee.
            fee: self.paid_fee.filter(|_| trade.volume.0 == filled).map(in_currency),
            time: trade.created_at,
        };
        let mut fills: Vec<_> = self.trades.into_iter().flatten().map(listed).collect();
        if is_fill {
            fills.push(Execution {
                id: need(self.trade_uuid, "trade_uuid")?,
                price: need(price, "price")?,
                size: need(size, "volume")?,
                fee: self.trade_fee.map(in_currency),
                time: need(self.trade_timestamp.and_then(millis), "trade_timestamp")?,
            });
        }
        let state = match self.state.as_str() {
            "done" => OrderState::Filled,
            // A market buy ends as `cancel` when the change that buys nothing more is refunded.
            "cancel" if self.ord_type == "price" && !filled.is_zero() => OrderState::Filled,
            "cancel" => OrderState::Cancelled,
            _ => OrderState::Open,
        };
        Ok(Report {
            symbol: intern(&self.market),
            id: self.uuid,
            client_id: self.identifier,
            side: side(&self.side),
            size: size.filter(|_| !is_fill && self.ord_type != "price"),
            price: price.filter(|_| !is_fill && self.ord_type == "limit"),
            state,
            filled,
            fills,
            refusal: None,
        })
    }
}

pub(super) fn read_order_event(text: &[u8]) -> Result<Report, DecodeError> {
    serde_json::from_slice::<UpbitOrder>(text).map_err(undecodable)?.report()
}

fn read_order(response: &Response) -> Result<Report, CallError> {
    response.json::<UpbitOrder>()?.report().map_err(bad_reply)
}

/// Balances have up to 20 decimal places, so a large one has more digits than a `Decimal`. The last are dropped.
fn read_balance<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Decimal, D::Error> {
    let text = <&RawValue>::deserialize(deserializer)?.get().trim_matches('"').as_bytes();
    let whole_fits = text.iter().take(MOST_DIGITS).any(|byte| *byte == b'.');
    let plain = text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    let cut = text.get(..=MOST_DIGITS).filter(|_| whole_fits && plain);
    let balance = parse_decimal(text).or_else(|| parse_decimal(cut?));
    balance.map(|balance| balance.normalize()).ok_or_else(|| serde::de::Error::custom("not a balance"))
}

#[async_trait(?Send)]
impl Trading for Upbit {
    async fn confirm_rules(
        &self,
        rest: &Rest,
        instrument: &Instrument,
        order: &NewOrder,
    ) -> Result<Instrument, CallError> {
        super::rules::confirm(rest, instrument, order).await
    }

    fn order_request(&self, order: &NewOrder, client_id: &str) -> Result<Request, NotSent> {
        let (kind, price) = match order.kind {
            OrderKind::Limit { price, .. } => ("limit", Some(price)),
            OrderKind::Spend(Amount(amount)) => ("price", Some(amount)),
            OrderKind::Market { .. } if order.side == Side::Sell => ("market", None),
            OrderKind::Market { .. } => {
                let problem = "Upbit's market buy takes a sum of money, not a size: use `NewOrder::spend` or `--spend`, or give a price";
                return Err(NotSent::Invalid(problem.into()));
            }
        };
        let time_in_force = match order.time_in_force {
            TimeInForce::UntilCancelled => None,
            TimeInForce::PostOnly => Some("post_only"),
            TimeInForce::ImmediateOrCancel => Some("ioc"),
            TimeInForce::FillOrKill => Some("fok"),
        };
        Ok(Request::post("/v1/orders")
            .param("market", &order.symbol)
            .param("side", if order.side == Side::Buy { "bid" } else { "ask" })
            .param("ord_type", kind)
            .param_if("price", price.map(|price| price.normalize()))
            .param_if("volume", order.size().map(|size| size.normalize()))
            .param_if("time_in_force", time_in_force)
            .param("identifier", client_id))
    }

    fn read_order_request(&self, request: &Request) -> Option<NewOrder> {
        let figure = |name| request.value(name).map(|text| parse_decimal(text.as_bytes()));
        let (symbol, side) = (
            request.value("market").filter(|_| request.path() == "/v1/orders")?,
            side(request.value("side")?),
        );
        match (request.value("ord_type")?, side, figure("volume"), figure("price")) {
            ("limit", _, Some(size), Some(price)) => Some(NewOrder::limit(side, symbol, size?, price?)),
            ("market" | "best", Side::Sell, Some(size), None) => Some(NewOrder::market(side, symbol, size?)),
            ("price" | "best", Side::Buy, None, Some(amount)) => {
                Some(NewOrder::spend(symbol, Amount(amount?)))
            }
            _ => None,
        }
    }

    fn client_id_parameter(&self) -> Option<&'static str> {
        Some("identifier")
    }

    fn read_placed(&self, _: &NewOrder, response: &Response) -> Result<Report, CallError> {
        read_order(response)
    }

    async fn cancel(&self, rest: &Rest, _: &str, id: &str) -> Result<Option<Report>, CallError> {
        let request = Request::delete("/v1/order").param("uuid", id);
        rest.send_unless(request, NO_SUCH_ORDER).await?.as_ref().map(read_order).transpose()
    }

    async fn cancel_by_client_id(
        &self,
        rest: &Rest,
        _: &str,
        client_id: &str,
    ) -> Result<Option<Report>, CallError> {
        let request = Request::delete("/v1/order").param("identifier", client_id);
        rest.send_unless(request, NO_SUCH_ORDER).await?.as_ref().map(read_order).transpose()
    }

    async fn cancel_open(
        &self,
        rest: &Rest,
        symbol: Option<&'static str>,
    ) -> Result<Option<BulkCancel>, CallError> {
        let request =
            Request::delete("/v1/orders/open").param_if("pairs", symbol).param("count", BULK_ORDERS);
        let taken = rest.send(request).await?.json::<BulkResult>()?.success.orders;
        let leftover = if taken.len() >= BULK_ORDERS { Leftover::More } else { Leftover::Unconfirmed };
        let orders = taken.into_iter().map(|order| (intern(&order.market), order.uuid)).collect();
        Ok(Some(BulkCancel { orders, leftover }))
    }

    async fn look_up(&self, rest: &Rest, search: &Search) -> Result<Option<Report>, CallError> {
        let (name, id) = search.id.as_ref().map_or(("identifier", &search.client_id), |id| ("uuid", id));
        let request = Request::get("/v1/order").param(name, id);
        rest.send_unless(request, NO_SUCH_ORDER).await?.as_ref().map(read_order).transpose()
    }

    async fn open_orders(&self, rest: &Rest, symbol: Option<&str>) -> Result<Vec<Report>, CallError> {
        let request = Request::get("/v1/orders/open")
            .param_if("market", symbol)
            .param("states[]", "wait")
            .param("states[]", "watch")
            // Oldest first, so that orders placed meanwhile do not shift the pages.
            .param("order_by", "asc")
            .param("limit", PAGE);
        let read = async |page: usize| {
            rest.send(request.clone().param("page", page)).await?.json::<Vec<UpbitOrder>>()
        };
        let (mut last, mut orders, mut seen) = (1, read(1).await?, HashSet::new());
        while orders.len() >= PAGE && seen.insert(orders[0].uuid.clone()) {
            last += 1;
            orders = read(last).await?;
        }
        // An order that closes moves later ones onto pages that have been read. Going back misses none of them.
        for page in (1..last).rev() {
            orders.splice(..0, read(page).await?);
        }
        seen.clear();
        orders.retain(|order| seen.insert(order.uuid.clone()));
        orders.into_iter().map(|order| order.report().map_err(bad_reply)).collect()
    }

    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        let holdings: Vec<Holding> = rest.send(Request::get("/v1/accounts")).await?.json()?;
        let held =
            holdings.into_iter().filter(|holding| !holding.balance.is_zero() || !holding.locked.is_zero());
        Ok(held
            .map(|held| Balance { currency: held.currency, free: held.balance, locked: held.locked })
            .collect())
    }

    fn usual_fee(&self) -> Decimal {
        dec!(0.0005)
    }
}
