//! Orders, which have numbers that recur each day, no client ids, and totals in place of fills.

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{Execution, Report, Rest, Search, Trading, intern};
use moorline_actors::{
    Balance, CallError, Instrument, NewOrder, NotSent, OrderState, Request, Response, Side, TimeInForce,
};
use rust_decimal::Decimal;
use serde_json::Value;

use super::market::{FINEST_TICKS, instrument};
use super::{Broker, Dialect, Enough, Seoul, pages};
use crate::venues::json::bad_reply;

/// Past this many, what we know of open orders is dropped, and read again when a cancel needs it.
const OPEN_KEPT: usize = 10_000;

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

    /// Which of a broker's codes for a plain limit, market, IOC and FOK order this one has.
    pub fn kind<'a>(&self, [limit, market, immediate, all_or_nothing]: [&'a str; 4]) -> &'a str {
        match self.time_in_force {
            _ if self.price.is_none() => market,
            TimeInForce::ImmediateOrCancel => immediate,
            TimeInForce::FillOrKill => all_or_nothing,
            _ => limit,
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
        let average = value.and_then(|value| value.checked_div(filled));
        let total =
            average.map(|price| Execution { id: String::new(), price, size: filled, fee: None, time });
        let (symbol, size) = (intern(&self.symbol), Some(self.size));
        Report {
            symbol,
            id,
            client_id: None,
            side: self.side,
            size,
            price: self.price,
            state,
            filled,
            fills: total.into_iter().collect(),
        }
    }
}

/// One order in a broker's list.
#[derive(Debug, Clone)]
pub(in crate::venues) struct Row {
    pub number: u64,
    pub ticket: Ticket,
    pub filled: Decimal,
    /// What the filled part cost, where the list tells it reliably.
    pub value: Option<Decimal>,
    pub open: Decimal,
    pub rejected: bool,
    /// Whether it came of changing an earlier order.
    pub amends: bool,
    /// When it was placed, as `HHMMSS`.
    pub clock: String,
    /// The branch and the exchange that have it, where a cancel must name them.
    pub branch: String,
    pub exchange: String,
}

impl Row {
    /// An order of which nothing has traded.
    pub fn new(number: u64, ticket: Ticket) -> Row {
        Row {
            number,
            open: ticket.size,
            ticket,
            filled: Decimal::ZERO,
            value: None,
            rejected: false,
            amends: false,
            clock: String::new(),
            branch: String::new(),
            exchange: String::new(),
        }
    }

    pub fn exchange(&self) -> &str {
        if self.exchange.is_empty() { "KRX" } else { &self.exchange }
    }

    /// Orders lapse with their day, so one from a day that is `over` is not open.
    fn report<D: Dialect>(&self, over: bool) -> Report {
        let state = match () {
            () if self.filled >= self.ticket.size => OrderState::Filled,
            () if !self.open.is_zero() && !over => OrderState::Open,
            () if self.rejected => OrderState::Rejected,
            () => OrderState::Cancelled,
        };
        self.ticket.report(
            order_id(self.number, D::NUMBER_WIDTH),
            state,
            self.filled,
            self.value,
            Timestamp::now(),
        )
    }
}

pub(super) fn order_id(number: u64, width: usize) -> String {
    format!("{number:0width$}")
}

/// Which orders to list.
#[derive(Debug, Clone, Copy)]
pub(in crate::venues) enum Listing {
    Open,
    Day(Seoul),
}

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Open,
    Number(u64),
    /// New orders with these terms.
    Like(&'a NewOrder),
}

impl<D: Dialect> Broker<D> {
    /// Lists the orders that are `wanted`. A day can have thousands of others, so each page is sifted as it comes.
    async fn list(
        &self,
        rest: &Rest,
        listing: Listing,
        symbol: Option<&str>,
        wanted: Wanted<'_>,
    ) -> Result<Vec<Row>, CallError> {
        let today = Seoul(rest.venue_time());
        let request = self.0.dialect.orders_request(listing, symbol, today);
        let mut rows = Vec::new();
        let page = |body: &Value| {
            let mut page = D::read_orders(body)?;
            page.retain(|row| symbol.is_none_or(|symbol| symbol == row.ticket.symbol));
            if !matches!(listing, Listing::Day(day) if day.day() != today.day()) {
                page.iter().for_each(|row| self.remember(row));
            }
            rows.extend(page.into_iter().filter(|row| match wanted {
                Wanted::Open => !row.open.is_zero(),
                Wanted::Number(number) => row.number == number,
                Wanted::Like(order) => !row.amends && row.report::<D>(false).fits(order),
            }));
            Some(Enough(matches!(wanted, Wanted::Number(_)) && !rows.is_empty()))
        };
        pages::<D>(rest, request, page).await?;
        Ok(rows)
    }

    fn remember(&self, row: &Row) {
        let mut open = self.0.open.lock();
        if open.len() >= OPEN_KEPT {
            open.clear();
        }
        if row.open.is_zero() {
            open.remove(&row.number);
        } else {
            // Another account, or another day, may have the same number, so its fills must not be told from here.
            open.insert(row.number, Row { filled: Decimal::ZERO, value: None, ..row.clone() });
        }
    }

    async fn open_row(&self, rest: &Rest, symbol: &str, number: u64) -> Result<Option<Row>, CallError> {
        let rows = self.list(rest, Listing::Open, Some(symbol), Wanted::Number(number)).await?;
        Ok(rows.into_iter().find(|row| !row.open.is_zero()))
    }

    async fn send_cancel(&self, rest: &Rest, row: &Row) -> Result<Option<Report>, CallError> {
        rest.send(self.0.dialect.cancel_request(row)).await?;
        Ok(Some(row.report::<D>(false)))
    }
}

#[async_trait(?Send)]
impl<D: Dialect> Trading for Broker<D> {
    fn check_order(&self, stock: &Instrument, order: &NewOrder) -> Result<(), NotSent> {
        // The broker knows whether it is a fund. The advice for a stock's price is good for both.
        instrument(stock.symbol, &FINEST_TICKS).check(order).or_else(|_| stock.check(order))
    }

    fn order_request(&self, order: &NewOrder, _: &str) -> Result<Request, NotSent> {
        Ok(self.0.dialect.order_request(&Ticket::of(order)?))
    }

    fn read_order_request(&self, request: &Request) -> Option<NewOrder> {
        let Ticket { symbol, side, size, price, .. } = D::read_ticket(request)?;
        Some(price.map_or_else(
            || NewOrder::market(side, &symbol, size),
            |price| NewOrder::limit(side, &symbol, size, price),
        ))
    }

    fn read_placed(&self, order: &NewOrder, response: &Response) -> Result<Report, CallError> {
        let receipt = D::read_receipt(&response.json()?).filter(|(number, _)| *number > 0);
        let (number, branch) = receipt.ok_or_else(|| bad_reply("it holds no order number"))?;
        let row = Row { branch, ..Row::new(number, Ticket::of(order)?) };
        self.remember(&row);
        Ok(row.report::<D>(false))
    }

    async fn cancel(&self, rest: &Rest, symbol: &str, id: &str) -> Result<Option<Report>, CallError> {
        let Ok(number) = id.parse() else { return Ok(None) };
        let known = self.0.open.lock().remove(&number).filter(|row| row.ticket.symbol == symbol);
        if let Some(row) = known {
            match self.send_cancel(rest, &row).await {
                // The codes for "not open" are not all known, and a part may have traded since. The list tells.
                Err(CallError::Rejected(_)) => {}
                answer => return answer,
            }
        }
        match self.open_row(rest, symbol, number).await? {
            Some(row) => self.send_cancel(rest, &row).await,
            None => Ok(None),
        }
    }

    async fn look_up(&self, rest: &Rest, search: &Search) -> Result<Option<Report>, CallError> {
        let Some(number) = search.id.as_ref().and_then(|id| id.parse::<u64>().ok()) else { return Ok(None) };
        let today = Seoul(rest.venue_time());
        let day = search.intent.as_ref().map_or(today, |(_, placed)| Seoul(*placed));
        let rows = self.list(rest, Listing::Day(day), Some(search.symbol), Wanted::Number(number)).await?;
        Ok(rows.first().map(|row| row.report::<D>(day.day() < today.day())))
    }

    async fn orders_of_day(
        &self,
        rest: &Rest,
        like: &NewOrder,
        time: Timestamp,
    ) -> Result<Vec<(Timestamp, Report)>, CallError> {
        let rows = self.list(rest, Listing::Day(Seoul(time)), Some(&like.symbol), Wanted::Like(like)).await?;
        let over = Seoul(time).day() < Seoul(rest.venue_time()).day();
        // The rows' times are on the broker's clock, which the reply has just shown.
        let lead = rest.clock_lead();
        let placed = |row: &Row| Seoul(time.checked_add(lead).ok()?).at(&row.clock)?.0.checked_sub(lead).ok();
        Ok(rows.iter().map(|row| (placed(row).unwrap_or(time), row.report::<D>(over))).collect())
    }

    async fn open_orders(&self, rest: &Rest, symbol: Option<&str>) -> Result<Vec<Report>, CallError> {
        let rows = self.list(rest, Listing::Open, symbol, Wanted::Open).await?;
        Ok(rows.iter().map(|row| row.report::<D>(false)).collect())
    }

    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        // A holding that was bought partly on credit has a row for each loan.
        let mut merged: Vec<Balance> = Vec::new();
        for lot in self.0.dialect.balances(rest).await? {
            match merged.iter_mut().find(|known| known.currency == lot.currency) {
                Some(known) => {
                    known.free = known.free.saturating_add(lot.free);
                    known.locked = known.locked.saturating_add(lot.locked);
                }
                None => merged.push(lot),
            }
        }
        Ok(merged)
    }

    /// A usual online commission. The tax on sales is not in it.
    fn usual_fee(&self) -> Decimal {
        Decimal::new(15, 5)
    }
}
