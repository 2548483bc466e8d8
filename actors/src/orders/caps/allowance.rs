//! What the journal is asked to check and to count, and the rule for counting open orders.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rust_decimal::Decimal;

use super::{OPEN_ORDERS, PERIOD_VALUE};
use crate::error::NotSent;
use crate::time::Time;

/// A list of open orders may lack the orders of this long before it.
const LIST_LAG: Duration = Duration::from_secs(5);

/// The caps that a new order must stay within, over every process that uses the journal.
#[derive(Debug, Clone, Default)]
pub struct Allowance {
    /// The order's id. A raw order is given one for the purpose.
    pub id: String,
    /// Whether it passes the halt and the caps. It is charged all the same.
    pub forced: bool,
    /// The cap on open orders.
    pub open: Option<OpenCap>,
    /// What it adds to the period's total.
    pub charge: Option<Charge>,
    /// For a raw order, which has no entry: what is to count as open in its place.
    pub unfollowed: Option<KnownOrder>,
}

/// An order's value, held against `max_period_value`.
#[derive(Debug, Clone)]
pub struct Charge {
    /// The quote currency.
    pub currency: String,
    /// The order's value.
    pub value: Decimal,
    /// The cap.
    pub most: Decimal,
    /// How long what has traded counts.
    pub period: Duration,
    /// The other hosts' total.
    pub elsewhere: Decimal,
}

impl Charge {
    /// Checks that it fits beside `before`, this host's total without it.
    pub fn check(&self, before: Decimal) -> Result<(), Denial> {
        let used = before.saturating_add(self.elsewhere);
        if used.saturating_add(self.value) > self.most {
            return Err(Denial::PeriodValue { charge: self.clone(), used });
        }
        Ok(())
    }
}

/// A part of a host's total.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Charged {
    /// The quote currency.
    pub currency: String,
    /// The sum.
    pub value: Decimal,
    /// When it stops counting, if the host says no more.
    pub until: Time,
}

/// What counts against one account's caps on this host.
#[derive(Debug, Clone, Default)]
pub struct Usage {
    /// A time just before it was read, so that a later reading holds all that this one does.
    pub read_at: Time,
    /// The parts of the period's total.
    pub charged: Vec<Charged>,
    /// The orders that the journal knows of.
    pub orders: Vec<KnownOrder>,
}

/// A venue's id for an order, with its symbol, since some ids are unique only within one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct VenueOrderId {
    /// The instrument.
    pub symbol: String,
    /// The venue's id.
    pub id: String,
}

impl VenueOrderId {
    pub(crate) fn new(symbol: &str, id: &str) -> VenueOrderId {
        VenueOrderId { symbol: symbol.to_owned(), id: id.to_owned() }
    }

    /// Reads what `Display` has written.
    pub fn parse(text: &str) -> Option<VenueOrderId> {
        text.split_once(' ').map(|(symbol, id)| VenueOrderId::new(symbol, id))
    }
}

impl fmt::Display for VenueOrderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.symbol, self.id)
    }
}

/// An order that some process of this host has placed, or has seen end.
#[derive(Debug, Clone)]
pub struct KnownOrder {
    /// Its id in the journal.
    pub id: String,
    /// The venue's id, once known.
    pub venue_id: Option<VenueOrderId>,
    /// The client id that it was sent with.
    pub client_id: Option<String>,
    /// What is known of it.
    pub standing: Standing,
}

/// What is known of an order that may count as open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// A living process follows it, and has not seen it end.
    Followed,
    /// Nobody follows it. If it reaches the venue, it has done so by this time.
    ArrivedBy(Time),
    /// It has ended, whatever a list says.
    Ended,
}

/// One order in the venue's list of open orders.
#[derive(Debug, Clone)]
pub(crate) struct ListedOrder {
    pub(crate) venue_id: VenueOrderId,
    pub(crate) client_id: Option<String>,
}

/// The cap on open orders, with the venue's list.
#[derive(Debug, Clone)]
pub struct OpenCap {
    pub(crate) most: u64,
    /// When the list was asked for.
    pub(crate) asked: Time,
    pub(crate) listed: Arc<[ListedOrder]>,
}

/// How many orders are open or on their way.
#[derive(Debug, Clone, Default)]
pub struct OpenCount {
    pub(crate) total: u64,
    /// The part that living processes follow. No new list could lower it.
    pub(crate) followed: u64,
    /// Orders that count whether or not they are listed, because a list may not show them yet.
    pub(crate) recent: Vec<VenueOrderId>,
}

impl OpenCap {
    /// Counts each order once, whether the journal knows of it, the venue lists it, or both.
    pub(crate) fn count<'a>(&self, known: impl Iterator<Item = &'a KnownOrder> + Clone) -> OpenCount {
        let ended = known.clone().filter(|order| order.standing == Standing::Ended);
        let ended: HashSet<_> = ended.filter_map(|order| order.venue_id.as_ref()).collect();
        let mut count = OpenCount::default();
        let mut venue_ids = HashSet::new();
        let mut client_ids = HashSet::new();
        for order in known.filter(|order| order.venue_id.as_ref().is_none_or(|id| !ended.contains(id))) {
            match order.standing {
                Standing::Followed => count.followed += 1,
                Standing::ArrivedBy(time) if self.asked < time + LIST_LAG => {
                    count.recent.extend(order.venue_id.clone());
                }
                _ => continue,
            }
            count.total += 1;
            match &order.venue_id {
                Some(id) => _ = venue_ids.insert(id),
                None => client_ids.extend(&order.client_id),
            }
        }
        let is_counted = |listed: &ListedOrder| {
            venue_ids.contains(&listed.venue_id)
                || listed.client_id.as_ref().is_some_and(|id| client_ids.contains(id))
        };
        let others =
            self.listed.iter().filter(|listed| !ended.contains(&listed.venue_id) && !is_counted(listed));
        count.total += others.count() as u64;
        count
    }

    /// Checks that there is room for the order `id` beside the `known` ones.
    pub fn check(&self, id: &str, known: &[KnownOrder]) -> Result<(), Denial> {
        let count = self.count(known.iter().filter(|order| order.id != id));
        if count.total >= self.most {
            return Err(Denial::OpenOrders { count, most: self.most });
        }
        Ok(())
    }
}

/// Why the journal has not admitted an order.
#[derive(Debug, Clone)]
pub enum Denial {
    /// The cap on open orders is reached.
    OpenOrders {
        /// What counts against it.
        count: OpenCount,
        /// The cap.
        most: u64,
    },
    /// The order would pass the cap on a period's value.
    PeriodValue {
        /// What it asked for.
        charge: Charge,
        /// What counts against the cap without it.
        used: Decimal,
    },
    /// The halt, or a failure.
    Other(NotSent),
}

impl From<Denial> for NotSent {
    fn from(denial: Denial) -> NotSent {
        match denial {
            Denial::OpenOrders { count, most } => NotSent::OverCap(format!(
                "{} orders are open or on their way, and `{OPEN_ORDERS}` is {most}",
                count.total
            )),
            Denial::PeriodValue { charge: Charge { currency, value, most, period, .. }, used } => {
                NotSent::OverCap(format!(
                    "it is worth {} {currency}, {} more has traded, is open or is in doubt, and `{PERIOD_VALUE}` is {most} in {}",
                    value.normalize(),
                    used.normalize(),
                    humantime::format_duration(period),
                ))
            }
            Denial::Other(reason) => reason,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn each_open_order_counts_once_however_it_is_known() {
        let asked = Time(0) + 10 * LIST_LAG;
        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut known = Vec::new();
            let mut listed = Vec::new();
            let mut open = 0;
            for number in 0..rng.random_range(0..30) {
                // Two symbols have the same numbers, and a broker's orders have no client ids.
                let venue_id = VenueOrderId::new(["A", "B"][number % 2], &(number / 2).to_string());
                let client_id = rng.random_bool(0.5).then(|| format!("client {number}"));
                let is_answered = client_id.is_none() || rng.random();
                let mut know = |standing, is_answered: bool| {
                    let venue_id = is_answered.then(|| venue_id.clone());
                    known.push(KnownOrder {
                        id: number.to_string(),
                        venue_id,
                        client_id: client_id.clone(),
                        standing,
                    });
                };
                let case = rng.random_range(0..6);
                match case {
                    0 => know(Standing::Followed, is_answered),
                    1 => know(Standing::ArrivedBy(asked), is_answered),
                    2 | 3 => know(Standing::ArrivedBy(Time(0)), is_answered),
                    4 => {
                        know(Standing::ArrivedBy(asked), true);
                        know(Standing::Ended, true);
                    }
                    _ => {}
                }
                // The list is right about old orders and others', and may trail for the rest.
                let is_listed = if matches!(case, 2 | 3 | 5) { case != 3 } else { rng.random() };
                listed.extend(is_listed.then_some(ListedOrder { venue_id, client_id }));
                open += u64::from(!matches!(case, 3 | 4));
            }
            let cap = OpenCap { most: 0, asked, listed: listed.into() };
            assert_eq!(cap.count(known.iter()).total, open, "seed {seed}");
        }
    }
}
