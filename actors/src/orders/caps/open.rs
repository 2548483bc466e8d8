//! The venue's list of open orders, which shows those that no process of this host follows.
//!
//! A list goes stale, so an order that the cap denies may ask for a new one. Lists are dear, and [`ListBudget`]
//! keeps a runaway bot from spending the quota on them.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::Mutex;

use super::{KnownOrder, ListedOrder, OpenCap, OpenCount, Standing, VenueOrderId};
use crate::backoff::doubling;
use crate::error::NotSent;
use crate::orders::desk::Desk;
use crate::orders::journal::JournalWrite;
use crate::orders::{Order, OrderId};
use crate::time::Time;
use crate::topic::intern;
use crate::venue::Search;

/// A list is good for this long. It is also the pace at which denied orders may ask for new ones.
const LIST_AGE: Duration = Duration::from_secs(5);
/// It is good for longer if it held nothing but orders that we follow anyway.
const QUIET_LIST_AGE: Duration = Duration::from_secs(30);
/// A failure to get the list stands for this long, doubling up to `LIST_AGE`.
const FIRST_FAILURE_AGE: Duration = Duration::from_millis(500);
/// This many lists may be asked for ahead of that pace.
const LIST_BURST: u32 = 3;
/// A list can trail a cancel, so a cancel is worth this many, ever further apart.
const LISTS_AFTER_CANCEL: u32 = 6;
const FIRST_WAIT_AFTER_CANCEL: Duration = Duration::from_millis(100);
/// With each new list, at most this many recent orders that it lacks are looked up.
const MOST_LOOK_UPS: usize = 10;

/// Says when a denied order may ask the venue again.
#[derive(Debug, Default)]
struct ListBudget {
    /// When the lists so far will have been paid for, at one each `LIST_AGE`.
    paid_at: Time,
    /// Cancels whose room no order has taken yet, and how many lists have been asked for since the last.
    cancels: u32,
    lists_since_cancel: u32,
}

impl ListBudget {
    fn handle_cancelled(&mut self) {
        self.cancels = self.cancels.saturating_add(1);
        self.lists_since_cancel = 0;
    }

    fn handle_admitted(&mut self) {
        self.cancels = self.cancels.saturating_sub(1);
    }

    /// How long to wait for a list, if a cancel has earned one.
    fn take_for_cancel(&mut self) -> Option<Duration> {
        if self.cancels == 0 || self.lists_since_cancel >= LISTS_AFTER_CANCEL {
            self.cancels = 0;
            return None;
        }
        self.lists_since_cancel += 1;
        Some(match self.lists_since_cancel {
            1 => Duration::ZERO,
            lists => doubling(FIRST_WAIT_AFTER_CANCEL, LIST_AGE, lists - 1),
        })
    }

    fn take(&mut self, now: Time) -> bool {
        let paid_at = self.paid_at.max(now) + LIST_AGE;
        let is_allowed = paid_at <= now + LIST_BURST * LIST_AGE;
        if is_allowed {
            self.paid_at = paid_at;
        }
        is_allowed
    }
}

#[derive(Default)]
pub(super) struct OpenOrders {
    /// The last list or failure, and until when it is good.
    last: RefCell<Option<(Result<OpenCap, NotSent>, Time)>>,
    /// How many times in a row the list could not be had.
    failures: Cell<u32>,
    /// Holding it is the turn to ask the venue.
    turn: Mutex<()>,
    budget: RefCell<ListBudget>,
    /// When a denied order last looked for ended orders.
    looked_at: Cell<Time>,
    /// Cancels of orders that we may not follow, which have yet to be answered.
    cancels_out: Cell<usize>,
    version: Cell<u64>,
}

impl OpenOrders {
    /// Differs after each answered cancel, and each look at the venue.
    pub fn version(&self) -> u64 {
        self.version.get()
    }

    pub fn is_cancelling(&self) -> bool {
        self.cancels_out.get() > 0
    }

    pub fn handle_admitted(&self) {
        self.budget.borrow_mut().handle_admitted();
    }

    fn last_list(&self) -> Option<OpenCap> {
        self.last.borrow().as_ref()?.0.clone().ok()
    }

    /// The last list, however old. The orders that are `known` to have ended leave it for good, since the journal
    /// soon forgets them.
    pub fn list_without_ended(&self, known: &[KnownOrder]) -> Option<OpenCap> {
        let ended = known.iter().filter(|order| order.standing == Standing::Ended);
        let ended: HashSet<_> = ended.filter_map(|order| order.venue_id.as_ref()).collect();
        if let Some((Ok(list), _)) = &mut *self.last.borrow_mut() {
            list.listed =
                list.listed.iter().filter(|listed| !ended.contains(&listed.venue_id)).cloned().collect();
        }
        self.last_list()
    }

    fn still_good(&self, now: Time) -> Option<Result<OpenCap, NotSent>> {
        self.last.borrow().as_ref().filter(|(_, until)| now < *until).map(|(list, _)| list.clone())
    }
}

/// A cancel of orders that we may not follow. It is under way until this is dropped.
pub(super) struct Cancelling {
    desk: Rc<Desk>,
    /// Whether it may have closed orders that only a new list would show.
    pub(super) needs_list: bool,
}

impl Drop for Cancelling {
    fn drop(&mut self) {
        let open = &self.desk.caps.open;
        open.cancels_out.update(|count| count - 1);
        open.version.update(|version| version + 1);
        if self.needs_list {
            open.budget.borrow_mut().handle_cancelled();
        }
        self.desk.wake();
    }
}

impl Desk {
    /// Lets an order that the cap on open orders denies wait for a cancel, and then look for the room that it made.
    pub(super) fn cancelling(self: &Rc<Self>) -> Option<Cancelling> {
        self.key.caps.open_orders?;
        self.caps.open.cancels_out.update(|count| count + 1);
        Some(Cancelling { desk: self.clone(), needs_list: true })
    }

    /// Does the same for as long as `cancel` lasts.
    pub fn while_cancelling<F: Future>(
        self: &Rc<Self>,
        cancel: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let cancelling = self.cancelling();
        cancel.inspect(|_| drop(cancelling))
    }

    /// The cap on open orders, if there is one, with a list that is still good.
    pub(super) async fn open_cap(&self, deadline: Time) -> Result<Option<OpenCap>, NotSent> {
        let open = &self.caps.open;
        if self.key.caps.open_orders.is_none() {
            return Ok(None);
        }
        if let Some(list) = open.still_good(self.rest.now()) {
            return list.map(Some);
        }
        let _turn = open.turn.lock().await;
        if let Some(list) = open.still_good(self.rest.now()) {
            return list.map(Some);
        }
        let list = self.list_open_orders(deadline).await;
        match &list {
            // Another order may have longer to wait.
            Err(NotSent::Deadline { .. }) => {}
            Err(_) => {
                open.failures.update(|failures| failures.saturating_add(1));
                let stands_for = doubling(FIRST_FAILURE_AGE, LIST_AGE, open.failures.get());
                open.last.replace(Some((list.clone(), self.rest.now() + stands_for)));
            }
            Ok(_) => open.failures.set(0),
        }
        list.map(Some)
    }

    async fn list_open_orders(&self, deadline: Time) -> Result<OpenCap, NotSent> {
        let asked = self.rest.now();
        let reports = self.market.open_orders(&self.rest_until(deadline), None).await;
        let reports = reports.map_err(|error| error.before_sending())?;
        let all_followed = reports.iter().all(|report| self.tracked(report).is_some());
        let good_until = self.rest.now() + if all_followed { QUIET_LIST_AGE } else { LIST_AGE };
        let listed = reports.into_iter().map(|report| ListedOrder {
            venue_id: VenueOrderId::new(report.symbol, &report.id),
            client_id: report.client_id,
        });
        let list =
            OpenCap { most: self.key.caps.open_orders.unwrap_or(u64::MAX), asked, listed: listed.collect() };
        self.caps.open.last.replace(Some((Ok(list.clone()), good_until)));
        Ok(list)
    }

    /// Asks the venue whether orders that were counted have ended. False if it may not be asked again yet.
    /// `arrived` is when the denied order came.
    pub(super) async fn look_for_ended_orders(
        &self,
        count: &OpenCount,
        arrived: Time,
        deadline: Time,
    ) -> bool {
        let open = &self.caps.open;
        let version = open.version();
        let _turn = open.turn.lock().await;
        if open.version() != version {
            return true;
        }
        let after_cancel = open.budget.borrow_mut().take_for_cancel();
        let mut list = open.last_list().filter(|list| list.asked >= arrived && after_cancel.is_none());
        match after_cancel {
            Some(wait) => tokio::time::sleep(wait).await,
            None if open.looked_at.get() > arrived => return false,
            None if !open.budget.borrow_mut().take(self.rest.now()) => return false,
            None => {}
        }
        if list.is_none() {
            list = self.list_open_orders(deadline).await.ok();
        }
        let Some(list) = list else { return false };

        // A recent order that is not listed has either ended, or is not shown yet.
        let unlisted =
            count.recent.iter().filter(|id| list.listed.iter().all(|listed| listed.venue_id != **id));
        let rest = self.rest_until(deadline);
        let look_up = async |VenueOrderId { symbol, id }: &VenueOrderId| {
            let search = Search::by_venue_id(intern(symbol), id.clone());
            if let Ok(Some(report)) = self.market.look_up(&rest, &search).await
                && report.state.is_final()
            {
                self.note_ended(VenueOrderId::new(symbol, id));
            }
        };
        join_all(unlisted.take(MOST_LOOK_UPS).map(look_up)).await;
        open.looked_at.set(self.rest.now() + Duration::from_micros(1));
        open.version.update(|version| version + 1);
        true
    }

    /// Tells every process that an order has ended, since their lists may still show it.
    pub(super) fn note_ended(&self, venue_id: VenueOrderId) {
        let id = venue_id.to_string();
        self.note(KnownOrder { id, venue_id: Some(venue_id), client_id: None, standing: Standing::Ended });
    }

    pub(super) fn note(&self, order: KnownOrder) {
        self.scribe.queue(JournalWrite::Note { account: self.account(), order });
    }

    /// The stream has told of an order, which need not be one of ours.
    pub(in crate::orders) fn count_report(&self, reported: &Order, tracked: Option<&OrderId>) {
        let Some(id) = reported.venue_id.as_ref().filter(|_| self.key.caps.open_orders.is_some()) else {
            return;
        };
        if tracked.and_then(|id| self.order(id)).map_or(reported.state, |order| order.state).is_final() {
            self.note_ended(VenueOrderId::new(reported.symbol, id));
        }
    }

    /// An order's entry leaves the journal. Lists that are in use may not agree with how it stands.
    pub(in crate::orders) fn count_without_entry(&self, id: &OrderId) {
        let Some(order) = self.key.caps.open_orders.and_then(|_| self.order(id)) else { return };
        let Some(venue_id) = order.venue_id.map(|id| VenueOrderId::new(order.symbol, &id)) else { return };
        if order.state.is_final() {
            return self.note_ended(venue_id);
        }
        let standing = Standing::ArrivedBy(self.rest.now());
        self.note(KnownOrder { id: id.to_string(), venue_id: Some(venue_id), client_id: None, standing });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn denials_earn_lists_at_a_slow_pace_and_a_cancel_earns_a_few() {
        let mut budget = ListBudget::default();
        let each_millisecond = (0..60_000).map(|millis| Time(millis * 1000));
        assert_eq!(each_millisecond.filter(|now| budget.take(*now)).count(), 14);

        budget.handle_cancelled();
        let waits: Vec<_> = std::iter::from_fn(|| budget.take_for_cancel()).collect();
        assert_eq!(waits, [0, 100, 200, 400, 800, 1600].map(Duration::from_millis));
        budget.handle_cancelled();
        budget.handle_admitted();
        assert_eq!(budget.take_for_cancel(), None);
    }
}
