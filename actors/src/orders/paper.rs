//! The pretend account of a dry run.
//!
//! An order that crosses the quote fills in full at the best price. One that rests fills in full at its
//! own price once the other side of the quote reaches it. Fees are paid in the quote currency.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::{
    Amount, Balance, Execution, Instrument, NewOrder, OrderId, OrderKind, OrderState, Report, TimeInForce,
};
use crate::error::{CallError, Refusal};
use crate::event::{Quote, Side};
use crate::venue::Search;

struct Resting {
    report: Report,
    instrument: Instrument,
    size: Decimal,
    price: Decimal,
}

pub(super) struct Account {
    totals: BTreeMap<String, Decimal>,
    resting: BTreeMap<String, Resting>,
    fee: Decimal,
}

fn refusal(message: String) -> CallError {
    CallError::Rejected(Refusal { status: 400, code: "dry_run".into(), message })
}

/// The price at which an order would trade now, if it would.
fn crossing(side: Side, limit: Option<Decimal>, quote: &Quote) -> Option<Decimal> {
    match side {
        Side::Buy => Some(quote.ask).filter(|ask| limit.is_none_or(|limit| *ask <= limit)),
        Side::Sell => Some(quote.bid).filter(|bid| limit.is_none_or(|limit| *bid >= limit)),
    }
    .filter(|price| *price > Decimal::ZERO)
}

impl Resting {
    /// The currency and the sum that it needs.
    fn needs(&self, fee: Decimal) -> (&str, Decimal) {
        match self.report.side {
            Side::Buy => (
                &self.instrument.quote,
                self.size.saturating_mul(self.price).saturating_mul(Decimal::ONE + fee),
            ),
            Side::Sell => (&self.instrument.base, self.size),
        }
    }
}

impl Account {
    pub fn new(balances: &BTreeMap<String, Decimal>, fee: Decimal) -> Account {
        Account { totals: balances.clone(), resting: BTreeMap::new(), fee }
    }

    fn balance(&self, currency: &str) -> Balance {
        let needs = self.resting.values().map(|resting| resting.needs(self.fee));
        let locked: Decimal = needs.filter(|(needed, _)| *needed == currency).map(|(_, sum)| sum).sum();
        let total = self.totals.get(currency).copied().unwrap_or_default();
        Balance {
            currency: currency.to_owned(),
            free: (total - locked).normalize(),
            locked: locked.normalize(),
        }
    }

    pub fn balances(&self) -> Vec<Balance> {
        self.totals
            .iter()
            .filter(|(_, total)| !total.is_zero())
            .map(|(currency, _)| self.balance(currency))
            .collect()
    }

    pub fn place(
        &mut self,
        order: &NewOrder,
        id: &OrderId,
        instrument: &Instrument,
        quote: &Quote,
    ) -> Result<Report, CallError> {
        let crossed = crossing(order.side, order.price(), quote);
        let price =
            crossed.or(order.price()).ok_or_else(|| refusal("that side of the book is empty".into()))?;
        let size = match order.kind {
            OrderKind::Limit { size, .. } | OrderKind::Market { size } => size,
            OrderKind::Spend(Amount(amount)) => {
                instrument.round_size(amount.checked_div(price).unwrap_or_default())
            }
        };
        let report = Report {
            symbol: instrument.symbol,
            id: format!("dry-{id}"),
            client_id: Some(id.to_string()),
            side: order.side,
            size: order.size(),
            price: order.price(),
            state: OrderState::Open,
            filled: Decimal::ZERO,
            fills: Vec::new(),
            refusal: None,
        };
        let resting = Resting { report: report.clone(), instrument: instrument.clone(), size, price };
        let (currency, needed) = resting.needs(self.fee);
        if needed > self.balance(currency).free || size.is_zero() {
            return Err(refusal(format!("not enough pretend {currency}; see `dry_run_balances`")));
        }
        Ok(match crossed {
            Some(_) if order.time_in_force != TimeInForce::PostOnly => self.fill(resting, quote),
            None if order.can_rest() => {
                self.resting.insert(report.id.clone(), resting);
                report
            }
            _ => Report { state: OrderState::Cancelled, ..report },
        })
    }

    fn fill(&mut self, Resting { report, instrument, size, price }: Resting, quote: &Quote) -> Report {
        let value = size.saturating_mul(price);
        let fee = (value * self.fee).normalize();
        let (base, money) = if report.side == Side::Buy { (size, -value) } else { (-size, value) };
        for (currency, change) in [(instrument.base, base), (instrument.quote.clone(), money - fee)] {
            let total = self.totals.entry(currency).or_default();
            *total = total.saturating_add(change);
        }
        let fill = Execution {
            id: report.id.clone(),
            price,
            size,
            fee: Some((fee, instrument.quote)),
            time: quote.received,
        };
        Report { state: OrderState::Filled, filled: size, fills: vec![fill], ..report }
    }

    pub fn cross(&mut self, quote: &Quote) -> Vec<Report> {
        let reached = |_: &String, order: &mut Resting| {
            order.report.symbol == quote.symbol
                && crossing(order.report.side, Some(order.price), quote).is_some()
        };
        let reached: Vec<_> = self.resting.extract_if(.., reached).collect();
        reached.into_iter().map(|(_, order)| self.fill(order, quote)).collect()
    }

    pub fn cancel(&mut self, id: &str) -> Option<Report> {
        self.resting.remove(id).map(|order| Report { state: OrderState::Cancelled, ..order.report })
    }

    /// The account lasts as long as the process, so an order from an earlier one is reported as cancelled.
    pub fn look_up(&self, search: &Search) -> Option<Report> {
        let id = search.id.clone().unwrap_or_else(|| format!("dry-{}", search.client_id));
        self.resting.get(&id).map(|order| order.report.clone()).or_else(|| search.as_cancelled(id))
    }

    pub fn open_orders(&self, symbol: Option<&str>) -> Vec<Report> {
        let reports = self.resting.values().map(|order| &order.report);
        reports.filter(|report| symbol.is_none_or(|symbol| symbol == report.symbol)).cloned().collect()
    }
}
