//! Orders, which have numbers that recur each day, no client ids, and totals in place of fills.

use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{Execution, Report, Rest, Search, Trading, UnreadableOrder, intern};
use moorline_actors::{
    Balance, CallError, Instrument, NewOrder, NotSent, OrderState, Refusal, Request, Response, Side,
    TimeInForce,
};
use rust_decimal::Decimal;

use super::balances::merge_lots;
use super::market::{WHOLE_WON, instrument};
use super::{Broker, Dialect, Row, Seoul, refusal};
use crate::venues::json::bad_reply;

/// At every broker, 1 is a sale and 2 a purchase.
pub(in crate::venues) fn side_from_code(code: &str) -> Option<Side> {
    match code.trim_start_matches('0') {
        "1" => Some(Side::Sell),
        "2" => Some(Side::Buy),
        word if word.contains("매도") => Some(Side::Sell),
        word if word.contains("매수") => Some(Side::Buy),
        _ => None,
    }
}

/// What an order asks for.
#[derive(Debug, Clone)]
pub(in crate::venues) struct Ticket {
    pub symbol: String,
    pub side: Side,
    pub size: Decimal,
    /// `None` for a market order.
    pub price: Option<Decimal>,
    pub time_in_force: TimeInForce,
}

impl Ticket {
    /// A broker writes a price of zero for a market order.
    pub fn new(symbol: &str, side: Side, size: Decimal, price: Option<Decimal>) -> Ticket {
        let (price, time_in_force) = (price.filter(|price| !price.is_zero()), TimeInForce::UntilCancelled);
        Ticket { symbol: super::plain(symbol).into(), side, size, price, time_in_force }
    }

    fn of(order: &NewOrder) -> Result<Ticket, NotSent> {
        let invalid = |problem: &str| NotSent::Invalid(problem.into());
        let size = order.size().ok_or_else(|| invalid("stocks are bought by size; use a market order"))?;
        if order.time_in_force == TimeInForce::PostOnly {
            return Err(invalid("the Korean exchanges have no post-only order"));
        }
        let ticket = Ticket::new(
            &order.symbol,
            order.side,
            size.normalize(),
            order.price().map(|price| price.normalize()),
        );
        Ok(Ticket { time_in_force: order.time_in_force, ..ticket })
    }

    /// Which of a broker's codes this order has. Each row has a plain, an IOC and a FOK order's.
    pub fn kind<'a>(&self, limit: [&'a str; 3], market: [&'a str; 3]) -> &'a str {
        let [plain, immediate, all_or_nothing] = if self.price.is_some() { limit } else { market };
        match self.time_in_force {
            TimeInForce::ImmediateOrCancel => immediate,
            TimeInForce::FillOrKill => all_or_nothing,
            _ => plain,
        }
    }

    /// `value` is what has traded in all, if it is known.
    pub(super) fn report(
        &self,
        id: String,
        state: OrderState,
        filled: Decimal,
        value: Option<Decimal>,
        time: Timestamp,
    ) -> Report {
        Report {
            symbol: intern(&self.symbol),
            id,
            client_id: None,
            side: self.side,
            size: Some(self.size),
            price: self.price,
            state,
            filled,
            fills: total(filled, value, time),
            refusal: None,
        }
    }
}

/// All that has traded as one execution, if what it cost is known.
pub(super) fn total(filled: Decimal, value: Option<Decimal>, time: Timestamp) -> Vec<Execution> {
    let average = value.and_then(|value| value.checked_div(filled)).filter(|price| !price.is_zero());
    Vec::from_iter(average.map(|price| Execution { id: String::new(), price, size: filled, fee: None, time }))
}

/// The exchange's refusal of an order that the broker had taken, with the broker's `reason` if it gives one.
pub(super) fn exchange_refusal(reason: &str) -> Refusal {
    let reason = if reason.is_empty() { "the broker gives no reason" } else { reason };
    refusal(200, "", &format!("the broker took it, and the exchange refused it: {reason:.200}"))
}

pub(super) fn order_id(number: u64, width: usize) -> String {
    format!("{number:0width$}")
}

impl<D: Dialect> Broker<D> {
    async fn send_cancel(&self, rest: &Rest, row: &Row) -> Result<Option<Report>, CallError> {
        rest.send(self.0.dialect.cancel_request(row)).await?;
        Ok(row.report(D::NUMBER_WIDTH))
    }
}

#[async_trait(?Send)]
impl<D: Dialect> Trading for Broker<D> {
    /// Ticks, types and hours are the broker's to judge, since a table of ours may be out of date.
    fn check_order(&self, stock: &Instrument, order: &NewOrder) -> Result<(), NotSent> {
        instrument(stock.symbol, &WHOLE_WON).check(&order.clone().time_in_force(TimeInForce::UntilCancelled))
    }

    fn order_request(&self, order: &NewOrder, _: &str) -> Result<Request, NotSent> {
        Ok(self.0.dialect.order_request(&Ticket::of(order)?))
    }

    fn for_session(&self, request: Request, now: Timestamp) -> Request {
        self.0.dialect.for_session(request, Seoul(now))
    }

    fn note_order_refusal(&self, request: &Request, refusal: &Refusal, now: Timestamp) {
        self.0.dialect.note_order_refusal(request, refusal, Seoul(now));
    }

    fn read_order_request(&self, request: &Request) -> Option<NewOrder> {
        let Ticket { symbol, side, size, price, .. } = D::read_ticket(request)?;
        Some(price.map_or_else(
            || NewOrder::market(side, &symbol, size),
            |price| NewOrder::limit(side, &symbol, size, price),
        ))
    }

    fn read_placed(&self, order: &NewOrder, response: &Response) -> Result<Report, CallError> {
        let row = D::read_receipt(&response.json()?).with_terms_of(order);
        self.remember(&row);
        row.report(D::NUMBER_WIDTH).ok_or_else(|| bad_reply("it holds no order number"))
    }

    async fn cancel(&self, rest: &Rest, symbol: &str, id: &str) -> Result<Option<Report>, CallError> {
        let Ok(number) = id.parse() else { return Ok(None) };
        let known = self.0.open.lock().remove(&number).filter(|row| row.symbol == symbol);
        if let Some(row) = known {
            match self.send_cancel(rest, &row).await {
                // The codes for "not open" are not all known, and a part may have traded since. The list tells.
                Err(CallError::Rejected(_)) => {}
                Err(error) => {
                    // The next try must not have to wait for a list.
                    self.remember(&row);
                    return Err(error);
                }
                answer => return answer,
            }
        }
        match self.open_row(rest, symbol, number).await? {
            Some(row) => self.send_cancel(rest, &row).await,
            None => Ok(None),
        }
    }

    async fn unreadable_orders(
        &self,
        rest: &Rest,
        symbol: Option<&str>,
    ) -> Result<Vec<UnreadableOrder>, CallError> {
        if !self.0.has_seen_unreadable.load(Relaxed) {
            return Ok(Vec::new());
        }
        let (_, rows) = self.open_rows(rest, symbol).await?;
        let name = |row: Row| UnreadableOrder {
            id: (row.number > 0).then(|| order_id(row.number, D::NUMBER_WIDTH)),
            symbol: row.symbol,
        };
        Ok(rows.into_iter().map(name).collect())
    }

    async fn look_up(&self, rest: &Rest, search: &Search) -> Result<Option<Report>, CallError> {
        let Some(number) = search.id.as_ref().and_then(|id| id.parse::<u64>().ok()) else { return Ok(None) };
        let sent = search.intent.as_ref();
        let day = Seoul(sent.map_or_else(|| rest.venue_time(), |(_, placed)| *placed));
        self.find(rest, search.symbol, number, day, sent.map(|(order, _)| order)).await
    }

    async fn orders_of_day(
        &self,
        rest: &Rest,
        like: &NewOrder,
        time: Timestamp,
    ) -> Result<Vec<(Timestamp, Report)>, CallError> {
        self.find_by_terms(rest, like, time).await
    }

    async fn open_orders(&self, rest: &Rest, symbol: Option<&str>) -> Result<Vec<Report>, CallError> {
        Ok(self.open_rows(rest, symbol).await?.0)
    }

    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        self.0.dialect.balances(rest).await.map(merge_lots)
    }

    /// A usual online commission. The tax on sales is not in it.
    fn usual_fee(&self) -> Decimal {
        Decimal::new(15, 5)
    }
}
