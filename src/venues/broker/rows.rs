//! One order in a broker's list, and what it proves when some of its fields are odd.

use jiff::Timestamp;
use moorline_actors::venue::{Report, intern};
use moorline_actors::{NewOrder, OrderState, Side};
use rust_decimal::Decimal;

use super::orders::{exchange_refusal, order_id, total};

/// One order in a broker's list. A field that cannot be read is `None`, empty, or for the number zero.
#[derive(Debug, Clone, Default)]
pub(in crate::venues) struct Row {
    pub number: u64,
    pub symbol: String,
    pub side: Option<Side>,
    pub size: Option<Decimal>,
    /// Zero for a market order.
    pub price: Option<Decimal>,
    pub filled: Option<Decimal>,
    /// What the filled part cost, where the list tells it reliably. Zero says that it is not known yet.
    pub value: Option<Decimal>,
    /// What is left to trade.
    pub open: Option<Decimal>,
    pub rejected: bool,
    /// Whether it came of changing an earlier order.
    pub amends: bool,
    /// When it was placed, as `HHMMSS`.
    pub clock: String,
    /// The branch and the exchange that have it, and the broker's code for its type, where a cancel names them.
    pub branch: String,
    pub exchange: String,
    pub kind: String,
    /// Whether its session is over, so that it is not open whatever the list shows.
    pub lapsed: bool,
    /// Whether `size` is the one that we sent.
    pub has_sent_size: bool,
}

impl Row {
    pub fn exchange(&self) -> &str {
        if self.exchange.is_empty() { "KRX" } else { &self.exchange }
    }

    /// What is left, or else the most that can be.
    pub fn remainder(&self) -> Decimal {
        let unfilled = self.size.unwrap_or_default().saturating_sub(self.filled.unwrap_or_default());
        self.open.unwrap_or(unfilled)
    }

    /// Brokers pad a short list with blank rows.
    pub(super) fn is_padding(&self) -> bool {
        self.number == 0 && self.symbol.is_empty() && self.remainder().is_zero()
    }

    pub(super) fn may_be_open(&self) -> bool {
        !self.lapsed && self.open != Some(Decimal::ZERO)
    }

    /// Whether as much has traded as `size` says was ordered.
    pub(super) fn looks_filled(&self) -> bool {
        self.size.is_some_and(|size| !size.is_zero() && self.filled >= Some(size))
    }

    /// A list may give a size that is less than has traded and is left.
    fn whole_size(&self) -> Option<Decimal> {
        let parts = self.filled.unwrap_or_default().saturating_add(self.open.unwrap_or_default());
        self.size.map(|size| if self.has_sent_size { size } else { size.max(parts) })
    }

    /// Whether the list of open orders must be asked before this row of the day's list is believed. `shrinks`
    /// says that the broker may list a partly filled order with the size that has filled.
    pub(super) fn needs_second_source(&self, sent: Option<&NewOrder>, shrinks: bool) -> bool {
        let sent_size = sent.and_then(NewOrder::size);
        match self.open {
            _ if self.lapsed || sent_size.is_some_and(|size| self.filled >= Some(size)) => false,
            None => true,
            Some(open) if !open.is_zero() => false,
            Some(_) if sent_size.is_some() => self.size != sent_size,
            Some(_) => shrinks && self.looks_filled(),
        }
    }

    /// Takes the size and the remainder from the same order's row among the open ones.
    pub(super) fn still_open(self, open: &Row) -> Row {
        let traded_since = open.filled > self.filled;
        Row {
            size: open.whole_size().max(self.size),
            filled: open.filled.max(self.filled),
            value: if traded_since { open.value } else { self.value },
            open: open.open,
            ..self
        }
    }

    /// Whether no field that can be read, apart from the size, says that it is another order than `order`.
    pub(super) fn resembles(&self, order: &NewOrder) -> bool {
        !self.amends
            && self.side.is_none_or(|side| side == order.side)
            && self.price.is_none_or(|price| price == order.price().unwrap_or_default())
    }

    pub(super) fn may_have_size_of(&self, order: &NewOrder) -> bool {
        self.size.is_none() || self.size == order.size() || self.whole_size() == order.size()
    }

    /// The row with the terms that we sent in place of the list's.
    pub(super) fn with_terms_of(self, order: &NewOrder) -> Row {
        Row {
            symbol: order.symbol.clone(),
            side: Some(order.side),
            size: order.size(),
            price: Some(order.price().unwrap_or_default()),
            has_sent_size: true,
            ..self
        }
    }

    /// `None` if too little can be read to name the order, or to say how it ended.
    pub(super) fn report(&self, number_width: usize) -> Option<Report> {
        let side = self.side.filter(|_| self.number > 0 && !self.symbol.is_empty())?;
        let state = match () {
            () if self.looks_filled() && (self.has_sent_size || !self.may_be_open()) => OrderState::Filled,
            () if self.may_be_open() => OrderState::Open,
            () if self.filled.is_none() => return None,
            () if self.rejected => OrderState::Rejected,
            () => OrderState::Cancelled,
        };
        let filled = self.filled.unwrap_or_default();
        // Only the size that we sent can tell a shrunken size from a stale remainder. With its fills left out,
        // an order of ours is looked up by that size.
        let contradicts_itself = state == OrderState::Open && self.looks_filled();
        let value = self.value.filter(|_| !contradicts_itself);
        Some(Report {
            symbol: intern(&self.symbol),
            id: order_id(self.number, number_width),
            client_id: None,
            side,
            size: self.whole_size(),
            price: self.price.filter(|price| !price.is_zero()),
            state,
            filled,
            fills: total(filled, value, Timestamp::now()),
            refusal: (state == OrderState::Rejected).then(|| exchange_refusal("")),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::option::of;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn whatever_a_row_holds_an_order_ends_by_the_size_that_we_sent(
            figures in proptest::array::uniform4(of(0_u32..12)),
            lapsed: bool,
            rejected: bool,
        ) {
            let [size, filled, value, open] = figures.map(|figure| figure.map(Decimal::from));
            let sent = NewOrder::limit(Side::Buy, "005930", Decimal::TEN, 100.into());
            let row = Row { number: 7, size, filled, value, open, lapsed, rejected, ..Row::default() };
            let Some(report) = row.with_terms_of(&sent).report(1) else {
                prop_assert!(filled.is_none());
                return Ok(());
            };
            prop_assert_eq!(report.state == OrderState::Filled, filled >= Some(Decimal::TEN));
            if report.state != OrderState::Filled {
                prop_assert_eq!(report.state.is_final(), lapsed || open == Some(Decimal::ZERO));
            }
            prop_assert!(report.fills.iter().all(|fill| fill.price > Decimal::ZERO));
        }
    }
}
