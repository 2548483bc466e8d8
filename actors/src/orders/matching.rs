//! Orders at a venue without client ids: telling ours from others by their terms and their time.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rust_decimal::Decimal;

use super::desk::Desk;
use super::tracked::Tracked;
use super::tracker::Finding;
use super::{NewOrder, OrderId, OrderState, Report};
use crate::error::CallError;
use crate::time::Time;
use crate::venue::Search;

/// This many notices of orders that nobody has claimed are kept. The oldest give way.
const STRAYS_KEPT: usize = 2000;
/// Such a venue's order numbers recur on its next day, which is at least this far off.
const NUMBERS_LAST: Duration = Duration::from_secs(10 * 3600);
const FORGET_EVERY: Duration = Duration::from_secs(60);
/// A notice can come before the venue's queries show it.
const SECOND_LOOK: Duration = Duration::from_secs(2);
/// A list's times are cut down to the second, and so is the `Date` header that we check our clock by.
const GRAIN: SignedDuration = SignedDuration::from_secs(1);
/// The venue's own clocks may differ as well.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(3);

/// Notices that came for no order that we know. One may have overtaken its order's reply.
pub(super) struct Strays {
    reports: RefCell<VecDeque<(Timestamp, Report)>>,
    /// What raw calls and the gateway's bots have ordered with this key.
    raw: RefCell<VecDeque<(Timestamp, NewOrder)>>,
    forget_at: Cell<Time>,
    /// An order from before this may be one that we placed and have forgotten.
    since: Timestamp,
}

impl Default for Strays {
    fn default() -> Strays {
        let (reports, raw, forget_at) = Default::default();
        Strays { reports, raw, forget_at, since: Timestamp::now() }
    }
}

fn keep<T>(kept: &RefCell<VecDeque<(Timestamp, T)>>, item: T) {
    let mut kept = kept.borrow_mut();
    if kept.len() == STRAYS_KEPT {
        kept.pop_front();
    }
    kept.push_back((Timestamp::now(), item));
}

impl Report {
    /// Whether this could be the venue's account of `order`.
    pub fn fits(&self, order: &NewOrder) -> bool {
        (self.symbol, self.side, self.size, self.price)
            == (order.symbol.as_str(), order.side, order.size(), order.price())
    }
}

impl Search {
    pub(super) fn by_venue_id(symbol: &'static str, id: String) -> Search {
        Search { symbol, id: Some(id), client_id: String::new(), intent: None, conclusive: false }
    }

    /// The order as cancelled without a fill, under this id, if it is one that we placed.
    pub fn as_cancelled(&self, id: String) -> Option<Report> {
        let (order, _) = self.intent.as_ref()?;
        Some(Report {
            symbol: self.symbol,
            id,
            client_id: Some(self.client_id.clone()),
            side: order.side,
            size: order.size(),
            price: order.price(),
            state: OrderState::Cancelled,
            filled: Decimal::ZERO,
            fills: Vec::new(),
            refusal: None,
        })
    }
}

impl Desk {
    pub(super) fn matches_orders(&self) -> bool {
        self.tracker.borrow().keeps_numbers
    }

    pub(super) fn keep_stray(&self, report: &Report) {
        if self.matches_orders() && self.tracker.borrow().identify(report).is_none() {
            keep(&self.strays.reports, report.clone());
        }
    }

    pub(super) fn keep_raw(&self, order: NewOrder) {
        if self.matches_orders() {
            keep(&self.strays.raw, order);
        }
    }

    /// Gives orders whose number has just become known the notices that came before it.
    pub(super) fn claim_strays(&self) {
        let mut tracker = self.tracker.borrow_mut();
        self.strays.reports.borrow_mut().retain(|(_, report)| {
            let ours = tracker.identify(report).is_some();
            !(ours && tracker.handle_report(report.clone(), self.rest.now()).is_some())
        });
    }

    pub(super) fn forget_old_numbers(&self) {
        if self.matches_orders() && self.rest.now() >= self.strays.forget_at.get() {
            self.strays.forget_at.set(self.rest.now() + FORGET_EVERY);
            let horizon = Timestamp::now().checked_sub(NUMBERS_LAST).unwrap_or(Timestamp::MIN);
            self.strays.reports.borrow_mut().retain(|(at, _)| *at > horizon);
            self.strays.raw.borrow_mut().retain(|(at, _)| *at > horizon);
            self.tracker.borrow_mut().forget_numbers(horizon);
        }
    }

    /// A notice has said that an order changed, and not exactly how.
    pub(super) fn inquire(self: &Rc<Self>, symbol: &'static str, id: String) {
        let ours = self.tracker.borrow().unfinished().any(|(_, _, theirs)| theirs == symbol);
        if !ours && self.watchers.borrow().is_empty() {
            return;
        }
        self.spawn(async move |desk| {
            let is_it = |own: &&Tracked| {
                own.symbol == symbol
                    && own.saved.venue_id.as_ref() == Some(&id)
                    && own.saved.unproven.is_none()
            };
            for wait in [Duration::ZERO, SECOND_LOOK] {
                tokio::time::sleep(wait).await;
                // One of ours is judged by the size that we sent.
                let own = desk.tracker.borrow().current().find(is_it).map(|own| own.search(desk.rest.now()));
                let search = own.unwrap_or_else(|| Search::by_venue_id(symbol, id.clone()));
                if let Ok(Some(report)) = desk.market.look_up(&desk.rest, &search).await {
                    let ended = report.state.is_final();
                    desk.report(report);
                    desk.act();
                    if ended {
                        break;
                    }
                }
            }
        });
    }

    /// Finds an order: by its id if it has one, else as the only one that fits it and is not spoken for.
    /// That proves nothing once someone else has been seen to place orders just like it.
    pub(super) async fn find(&self, id: &OrderId, search: &Search) -> Result<Finding, CallError> {
        let intent = search.intent.as_ref().filter(|_| search.id.is_none() && self.matches_orders());
        let Some((order, placed)) = intent else {
            return self.market.look_up(&self.rest, search).await.map(Finding::from);
        };
        // Once it has been told as not sent, one that fits it is most likely its replacement.
        if self.order(id).is_some_and(|order| order.state.is_final()) {
            return Ok(Finding::Absent);
        }
        let setup = &self.rest.pipeline.setup;
        let until = placed
            .checked_add(order.deadline.saturating_add(2 * setup.profile.timeout))
            .unwrap_or(Timestamp::MAX);
        // Its cancel cannot go without the number that this list gives.
        let awaits_cancel = self.tracker.borrow().orders.get(id).is_some_and(|tracked| tracked.unwanted);
        let rest = if awaits_cancel { self.rest_for_cancels() } else { self.rest.clone() };
        let listed = self.market.orders_of_day(&rest, order, *placed).await?;

        let (tracker, strays) = (self.tracker.borrow(), self.strays.reports.borrow());
        let Some(Tracked { saved, inherited, .. }) = tracker.orders.get(id) else {
            return Ok(Finding::Absent);
        };
        let is_unclaimed = |report: &Report| {
            report.fits(order) && tracker.identify(report).is_none() && !saved.twins.have(&report.id)
        };
        let is_acceptance = |report: &Report| report.state == OrderState::Open && report.filled.is_zero();
        let mut rivalled = saved.rivalled
            || (*inherited && saved.twins.countless)
            || self.strays.raw.borrow().iter().any(|(_, raw)| raw.has_terms_of(order));
        let mut candidates = BTreeMap::new();
        for (at, report) in strays.iter().filter(|(_, report)| is_acceptance(report) && is_unclaimed(report))
        {
            if (*placed..=until).contains(at) {
                candidates.insert(report.id.clone(), report.clone());
            } else {
                rivalled = true;
            }
        }
        for (at, report) in listed.into_iter().filter(|(_, report)| is_unclaimed(report)) {
            let (early, late) = (placed.duration_since(at), at.duration_since(until));
            if early.max(late) <= CLOCK_SLACK {
                let heard_in_time = candidates.insert(report.id.clone(), report).is_some();
                rivalled |= early > GRAIN && !heard_in_time;
            } else {
                let would_be_known = at.duration_since(self.strays.since) > CLOCK_SLACK
                    && Timestamp::now().duration_since(at).unsigned_abs() < NUMBERS_LAST;
                rivalled |= would_be_known;
            }
        }
        let (sending, unknown) = tracker.look_alikes(id);
        drop(tracker);
        // If any of them has traded, the user has the rest of the day to see whose that was.
        let is_past = Timestamp::now().duration_since(*placed).unsigned_abs() > NUMBERS_LAST;
        let is_over = |report: &Report| report.state.is_final() && (report.filled.is_zero() || is_past);
        match candidates.len() {
            0 => Ok(Finding::Absent),
            _ if sending > 0 => Err(CallError::Unknown("an order just like it awaits its reply".into())),
            1 if unknown == 0 && !rivalled => Ok(candidates.pop_first().map(|(_, report)| report).into()),
            _ => {
                let are_over = search.conclusive && candidates.values().all(is_over);
                Ok(Finding::Ambiguous { candidates: candidates.into_keys().collect(), are_over })
            }
        }
    }
}
