//! Orders in doubt: how those that we follow ended, and those that only their own bot can look for.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use crate::event::Side;
use crate::orders::{Order, OrderId, OrderState};
use crate::request::{Request, excerpt};
use crate::telemetry::status::{Trouble, UnknownOrder};
use crate::telemetry::{Problem, Sample};
use crate::time::Time;

/// How long an order that we do not follow is shown, unless its bot finds it first.
const SHOWN_FOR: Duration = Duration::from_secs(300);
/// Past this many such orders, the oldest makes way.
const MOST_UNFOLLOWED: usize = 100;

/// A gateway bot's order, a permit's or a raw call's, whose reply was lost.
#[derive(Debug)]
pub(super) struct Unfollowed {
    pub caller: &'static str,
    /// Its symbol and side, if it is one plain order.
    pub terms: Option<(String, Side)>,
    pub path: String,
    pub client_id: Option<String>,
    pub cause: String,
    pub lost: Time,
    pub since: Timestamp,
}

impl Unfollowed {
    fn id(&self) -> String {
        self.client_id.as_deref().map_or_else(|| format!("({})", self.caller), excerpt)
    }

    fn name(&self) -> String {
        let what = self.terms.as_ref().map_or(&self.path, |(symbol, _)| symbol);
        format!("{} {}", excerpt(what), self.id())
    }
}

/// An order that is no longer shown as in doubt.
#[derive(Debug)]
pub(crate) struct Settled {
    /// Its symbol and id.
    pub order: String,
    pub outcome: &'static str,
}

#[derive(Debug, Default)]
pub(super) struct Doubts {
    followed: BTreeSet<OrderId>,
    unfollowed: VecDeque<Unfollowed>,
}

impl Doubts {
    /// An order that we follow has changed state.
    pub fn handle_order(&mut self, order: &Order) -> Option<Settled> {
        if order.state == OrderState::Unknown {
            self.followed.insert(order.id.clone());
            return None;
        }
        let settled =
            || Settled { order: format!("{} {}", order.symbol, order.id), outcome: order.state.as_str() };
        self.followed.remove(&order.id).then(settled)
    }

    pub fn handle_lost(&mut self, order: Unfollowed) {
        if self.unfollowed.len() == MOST_UNFOLLOWED {
            self.unfollowed.pop_front();
        }
        self.unfollowed.push_back(order);
    }

    /// A call has succeeded. If it named a lost order's id, its bot now knows that the order exists.
    pub fn handle_success(&mut self, caller: &str, request: &Request) -> Option<Settled> {
        let is_named = |order: &Unfollowed| {
            let is_its_id = |(_, value): &(String, String)| Some(value) == order.client_id.as_ref();
            order.caller == caller && request.params().iter().any(is_its_id)
        };
        let order = self.unfollowed.remove(self.unfollowed.iter().position(is_named)?)?;
        Some(Settled { order: order.name(), outcome: "found" })
    }

    /// Adds the orders that we do not follow, and returns those that have been shown for long enough.
    pub fn sample(&mut self, sample: &mut Sample, now: Time) -> Vec<Settled> {
        let mut lapsed = Vec::new();
        while let Some(order) = self.unfollowed.pop_front_if(|order| now - order.lost >= SHOWN_FOR) {
            lapsed.push(Settled { order: order.name(), outcome: "not_followed" });
        }
        for order in &self.unfollowed {
            match &order.terms {
                Some((symbol, side)) => sample.unknown_orders.push(UnknownOrder {
                    id: order.id(),
                    owner: order.caller.to_owned(),
                    symbol: excerpt(symbol),
                    side: *side,
                    cause: order.cause.clone(),
                    since: order.since,
                }),
                None => sample.problems.push(Problem::new(Trouble::OrderUnknown, "", order.name())),
            }
        }
        lapsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_that_its_own_bot_never_names_is_shown_for_five_minutes() {
        let mut doubts = Doubts::default();
        doubts.handle_lost(Unfollowed {
            caller: "grid",
            terms: Some(("X".into(), Side::Buy)),
            path: "/order".into(),
            client_id: Some("7".into()),
            cause: String::new(),
            lost: Time(0),
            since: Timestamp::UNIX_EPOCH,
        });
        assert!(doubts.handle_success("other", &Request::get("/order").param("id", 7)).is_none());
        assert!(doubts.handle_success("grid", &Request::get("/order").param("id", 8)).is_none());
        let mut shown_and_lapsed = |second| {
            let mut sample = Sample::default();
            let lapsed = doubts.sample(&mut sample, Time(0) + Duration::from_secs(second));
            (sample.unknown_orders.len(), lapsed.first().map(|settled| settled.outcome))
        };
        assert_eq!(shown_and_lapsed(299), (1, None));
        assert_eq!(shown_and_lapsed(300), (0, Some("not_followed")));
    }
}
