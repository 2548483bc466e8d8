//! Turns a socket's order notices into totals.
//!
//! A notice tells of one fill. Their sum is the order's total only if this socket has heard the order from
//! its acceptance on, and has heard nothing twice. In any other case the broker's list is asked as well.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::civil::Date;
use moorline_actors::OrderState;
use moorline_actors::venue::{Item, Report, intern};
use rust_decimal::Decimal;

use super::orders::{exchange_refusal, order_id};
use super::{Seoul, Ticket};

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
    /// The exchange has refused a new order that the broker had taken. The reason may be empty.
    Rejected {
        reason: String,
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
pub(super) struct Stories {
    by_number: BTreeMap<u64, Story>,
    /// Numbers come round again on another day.
    day: Date,
}

impl Stories {
    /// A notice may have been lost.
    pub fn doubt(&mut self) {
        self.by_number.values_mut().for_each(|story| story.whole = None);
    }

    pub fn tell(&mut self, notice: Notice, width: usize, out: &mut Vec<Item>) {
        let Notice { number, ticket, step, time } = notice;
        if Seoul(time).day() > self.day {
            *self = Stories { by_number: BTreeMap::new(), day: Seoul(time).day() };
        }
        if self.by_number.len() >= ORDERS_KEPT {
            self.by_number.pop_first();
        }
        let fresh =
            || Story { whole: matches!(step, Step::Accepted).then(|| ticket.clone()), ..Story::default() };
        let story = self.by_number.entry(number).or_insert_with(fresh);
        // An acceptance after fills is a repeat, or came late.
        if matches!(step, Step::Accepted) && !story.fills.is_empty() {
            *story = Story::default();
        }
        let mut cancelled = Decimal::ZERO;
        match &step {
            Step::Accepted => story.whole = story.whole.as_ref().map(|_| ticket.clone()),
            // A zero stands for a figure that is missing, and the list will have it.
            Step::Filled { size, price, .. } if size.is_zero() || price.is_zero() => story.whole = None,
            Step::Filled { size, price, mark } if story.fills.insert((mark.clone(), *size, *price)) => {
                story.filled = story.filled.saturating_add(*size);
                story.value = story.value.saturating_add(size.saturating_mul(*price));
            }
            Step::Cancelled { size } => cancelled = *size,
            Step::Rejected { reason } if story.fills.is_empty() => {
                let report =
                    ticket.report(order_id(number, width), OrderState::Rejected, Decimal::ZERO, None, time);
                let refusal = Some(exchange_refusal(reason));
                return out.push(Item::Report(Box::new(Report { refusal, ..report })));
            }
            Step::Filled { .. } | Step::Rejected { .. } | Step::Other => story.whole = None,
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
            // After a partial cancel, the fills no longer add up to the order's size.
            story.whole = None;
            out.push(Item::OrderChanged { symbol: intern(&ticket.symbol), id });
        }
    }
}

#[cfg(test)]
mod tests {
    use moorline_actors::Side;

    use super::*;

    /// What the notice is taken to prove of the order's fills: their size and average price.
    fn tell(stories: &mut Stories, step: Step, day: u8) -> Vec<(Decimal, Decimal)> {
        let ticket = Ticket::new("005930", Side::Buy, Decimal::TEN, Some(120.into()));
        let (time, mut out) = (format!("2027-01-{day:02}T01:00:00Z").parse().unwrap(), Vec::new());
        stories.tell(Notice { number: 7, ticket, step, time }, 1, &mut out);
        let totals = out
            .iter()
            .filter_map(|item| if let Item::Report(report) = item { report.fills.first() } else { None });
        totals.map(|total| (total.size, total.price)).collect()
    }

    fn fill(size: i64, price: i64) -> Step {
        Step::Filled { size: size.into(), price: price.into(), mark: price.to_string() }
    }

    #[test]
    fn sums_prove_nothing_after_a_partial_cancel() {
        let mut stories = Stories::default();
        tell(&mut stories, Step::Accepted, 7);
        tell(&mut stories, Step::Cancelled { size: 3.into() }, 7);
        assert_eq!(tell(&mut stories, fill(7, 100), 7), []);
    }

    #[test]
    fn a_fill_without_a_price_is_left_to_the_list() {
        let mut stories = Stories::default();
        tell(&mut stories, Step::Accepted, 7);
        tell(&mut stories, fill(2, 100), 7);
        assert_eq!(tell(&mut stories, fill(8, 0), 7), []);
    }

    #[test]
    fn sums_prove_nothing_after_a_lost_message_or_on_another_day() {
        for (loses, day) in [(true, 7), (false, 8)] {
            let mut stories = Stories::default();
            tell(&mut stories, Step::Accepted, 7);
            assert_eq!(tell(&mut stories, fill(2, 100), 7), [(2.into(), 100.into())]);
            if loses {
                stories.doubt();
            }
            assert_eq!(tell(&mut stories, fill(2, 110), day), []);
        }
    }
}
