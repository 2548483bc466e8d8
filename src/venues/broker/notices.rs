//! Turns a socket's order notices into totals.
//!
//! A notice tells of one fill. Their sum is the order's total only if this socket has heard the order from
//! its acceptance on, and has heard nothing twice. In any other case the broker's list is asked as well.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use moorline_actors::OrderState;
use moorline_actors::venue::{Item, intern};
use rust_decimal::Decimal;

use super::Ticket;
use super::orders::order_id;

/// Past this many orders, those with the lowest numbers are forgotten.
const ORDERS_KEPT: usize = 10_000;

/// News of one order.
#[derive(Debug, Clone)]
pub(in crate::venues) struct Notice {
    /// For a cancel, the number of the order that it cancels.
    pub number: u64,
    pub ticket: Ticket,
    pub step: Step,
    pub time: Timestamp,
}

#[derive(Debug, Clone)]
pub(in crate::venues) enum Step {
    Accepted,
    /// `mark` is the fill's number, or its time where it has none.
    Filled {
        size: Decimal,
        price: Decimal,
        mark: String,
    },
    Cancelled {
        size: Decimal,
    },
    /// Something else, which the broker's list will show.
    Other,
}

#[derive(Default)]
struct Story {
    /// The order as it was accepted. `None` once the sums cannot be trusted.
    whole: Option<Ticket>,
    fills: BTreeSet<(String, Decimal, Decimal)>,
    filled: Decimal,
    value: Decimal,
}

#[derive(Default)]
pub(super) struct Stories(BTreeMap<u64, Story>);

impl Stories {
    pub fn tell(&mut self, notice: Notice, width: usize, out: &mut Vec<Item>) {
        let Notice { number, ticket, step, time } = notice;
        if self.0.len() >= ORDERS_KEPT {
            self.0.pop_first();
        }
        let fresh =
            || Story { whole: matches!(step, Step::Accepted).then(|| ticket.clone()), ..Story::default() };
        let story = self.0.entry(number).or_insert_with(fresh);
        // An acceptance after fills is a repeat, or the number has come round again on another day.
        if matches!(step, Step::Accepted) && !story.fills.is_empty() {
            *story = Story::default();
        }
        let mut cancelled = Decimal::ZERO;
        match &step {
            Step::Accepted => story.whole = story.whole.as_ref().map(|_| ticket.clone()),
            Step::Filled { size, price, mark } if story.fills.insert((mark.clone(), *size, *price)) => {
                story.filled = story.filled.saturating_add(*size);
                story.value = story.value.saturating_add(size.saturating_mul(*price));
            }
            Step::Cancelled { size } => cancelled = *size,
            Step::Filled { .. } | Step::Other => story.whole = None,
        }
        let (id, cancels) = (order_id(number, width), matches!(step, Step::Cancelled { .. }));
        let terms = story.whole.as_ref().unwrap_or(&ticket);
        let ends = story.filled.saturating_add(cancelled) == terms.size;
        let exact = story.whole.is_some() && (ends || !cancels);
        let state = match (exact && ends, cancels) {
            (true, true) => OrderState::Cancelled,
            (true, false) => OrderState::Filled,
            (false, _) => OrderState::Open,
        };
        if exact || matches!(step, Step::Accepted | Step::Filled { .. }) {
            let value = exact.then_some(story.value);
            out.push(Item::Report(Box::new(terms.report(id.clone(), state, story.filled, value, time))));
        }
        if !exact {
            out.push(Item::OrderChanged { symbol: intern(&ticket.symbol), id });
        }
    }
}
