//! Cancelling orders that the tracker does not follow: one by its venue's id, or all of an account's.
//!
//! `cancel_all` sends the venue's bulk cancel first, because that needs no read. Unless the reply says that nothing
//! is left, it then cancels whatever the venue lists: at once, and again once the lists have had time to catch up.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::desk::Desk;
use super::market::Market;
use super::tracked::Tracked;
use super::{Order, OrderId, Report};
use crate::backoff::doubling;
use crate::error::{CallError, NotSent, Refusal};
use crate::limit::Lane;
use crate::pipeline::Rest;
use crate::telemetry::Problem;
use crate::telemetry::status::Trouble;
use crate::time::Time;
use crate::venue::{BulkCancel, Leftover, Search};

/// How far a list of open orders may trail the venue's engine.
const LISTS_TRAIL: Duration = Duration::from_secs(3);
/// A refusal is believed only after this many tries.
const REFUSALS_DOUBTED: u32 = 3;
/// A bulk cancel may have a small limit of its own, and single cancels must not wait behind that.
const BULK_WAIT: Duration = Duration::from_millis(100);
/// The wait when the last bulk cancel was too small for all orders, so that another is the quickest way.
const NEXT_BULK_WAIT: Duration = Duration::from_secs(5);
/// How long a list waits for the numbers of newer orders, before it takes them for older ones.
const NUMBER_AWAITED: Duration = Duration::from_secs(1);
/// A failed cancel is shown for this long, which outlasts the wait before its next try.
const FAILURE_SHOWN: Duration = Duration::from_secs(15);

type VenueId = (&'static str, String);

/// What a desk knows of the cancels that are under way.
#[derive(Default)]
pub(super) struct Cancels {
    /// The symbol of each bulk cancel that awaits its reply. `None` stands for all symbols.
    in_bulk: RefCell<Vec<Option<&'static str>>>,
    /// When and why a cancel last failed, unless one has worked since.
    failure: RefCell<Option<(Time, String)>>,
}

/// Keeps new orders back while a bulk cancel is out, since it would close those that overtook it.
struct BulkGuard {
    desk: Rc<Desk>,
    symbol: Option<&'static str>,
}

impl BulkGuard {
    fn new(desk: &Rc<Desk>, symbol: Option<&'static str>) -> BulkGuard {
        desk.cancels.in_bulk.borrow_mut().push(symbol);
        BulkGuard { desk: desk.clone(), symbol }
    }
}

impl Drop for BulkGuard {
    fn drop(&mut self) {
        let mut in_bulk = self.desk.cancels.in_bulk.borrow_mut();
        if let Some(index) = in_bulk.iter().position(|symbol| *symbol == self.symbol) {
            in_bulk.swap_remove(index);
        }
        self.desk.changed.notify_waiters();
    }
}

fn covers(scope: Option<&str>, symbol: &str) -> bool {
    scope.is_none_or(|scope| scope == symbol)
}

fn retry_wait(tries: u32) -> Duration {
    doubling(Duration::from_millis(200), Duration::from_secs(2), tries)
}

/// Whether another try would end the same way. A venue that is down, or that throttles us, is waited for.
fn is_final(error: &CallError, tries: u32) -> bool {
    match error {
        CallError::NotSent(
            NotSent::Forbidden(_)
            | NotSent::Invalid(_)
            | NotSent::NeverFits { .. }
            | NotSent::Unsupported(_)
            | NotSent::Stopped,
        )
        | CallError::BadCredential(_) => true,
        CallError::Rejected(_) | CallError::BadReply(_) => tries > REFUSALS_DOUBTED,
        _ => false,
    }
}

/// One call of `cancel_all`.
struct CancelAll {
    desk: Rc<Desk>,
    symbol: Option<&'static str>,
    /// The tracked orders that it began with. The tracker cancels these.
    own: BTreeSet<OrderId>,
    began: Timestamp,
    /// Held while a bulk cancel is tried again, so that it does not end with one still on its way.
    retrying: Mutex<()>,
    /// Every order that a bulk cancel or a list has named.
    found: RefCell<BTreeSet<VenueId>>,
    /// Those that are closed, or are being cancelled singly.
    handled: RefCell<BTreeSet<VenueId>>,
}

impl CancelAll {
    /// Whether an order has been placed since it began, which a bulk cancel would close too.
    fn has_newer_order(&self, scope: Option<&str>) -> bool {
        let tracker = self.desk.tracker.borrow();
        tracker.unfinished().any(|(_, id, symbol)| covers(scope, symbol) && !self.own.contains(id))
    }

    /// `None` if the venue has no bulk cancel for the guard's symbols.
    async fn send_bulk(&self, guard: BulkGuard, wait: Duration) -> Result<Option<Leftover>, CallError> {
        let rest = self.desk.rest_for_cancels().with_cancel_deadline(wait);
        let reply = self.desk.market.cancel_open(&rest, guard.symbol).await;
        if !matches!(reply, Ok(None) | Err(CallError::NotSent(NotSent::Deadline { .. }))) {
            self.desk.note_cancel("all", reply.as_ref().err());
        }
        let Some(BulkCancel { orders, leftover }) = reply? else { return Ok(None) };
        if leftover == Leftover::Nothing {
            self.handled.borrow_mut().extend(orders.iter().cloned());
        }
        self.found.borrow_mut().extend(orders);
        Ok(Some(leftover))
    }

    /// Tries a failed bulk cancel again, and ends only if that leaves nothing open.
    async fn retry_bulk(&self, mut last: Result<Option<Leftover>, CallError>) {
        let mut tries = 1;
        while last.as_ref().is_err_and(|error| !is_final(error, tries)) {
            sleep(retry_wait(tries)).await;
            if self.has_newer_order(self.symbol) {
                break;
            }
            let _retrying = self.retrying.lock().await;
            last = self.send_bulk(BulkGuard::new(&self.desk, self.symbol), BULK_WAIT).await;
            tries = tries.saturating_add(1);
        }
        if !matches!(last, Ok(Some(Leftover::Nothing))) {
            pending().await
        }
    }

    /// Whether a listed order is one that the tracker is cancelling, has seen end, or has placed since.
    fn leaves(&self, report: &Report) -> bool {
        let tracker = self.desk.tracker.borrow();
        let Some(tracked) = tracker.identify(report).and_then(|id| tracker.orders.get(&id)) else {
            return false;
        };
        match tracked.is_final() {
            true => !tracked.is_presumed_ended(),
            false => self.own.contains(&tracked.id) || tracked.saved.placed >= self.began,
        }
    }

    /// Without client ids, an order that awaits its number cannot be told from a listed one with its terms.
    fn may_list_a_newer_order(&self, listed: &[Report]) -> bool {
        let tracker = self.desk.tracker.borrow();
        let mut unnumbered =
            tracker.current().filter(|tracked| tracked.sending && tracked.saved.venue_id.is_none());
        tracker.keeps_numbers
            && unnumbered.any(|tracked| {
                !self.own.contains(&tracked.id)
                    && listed.iter().any(|report| report.fits(&tracked.saved.order))
            })
    }

    /// The open orders that nothing is cancelling yet.
    async fn list(&self) -> Result<Vec<VenueId>, CallError> {
        let (desk, mut tries) = (&self.desk, 0_u32);
        let listed = loop {
            tries = tries.saturating_add(1);
            match desk.market.open_orders(&desk.rest_for_cancels(), self.symbol).await {
                Ok(listed) => break listed,
                Err(error) if is_final(&error, tries) => return Err(error),
                Err(error) => desk.note_cancel("all", Some(&error)),
            }
            sleep(retry_wait(tries)).await;
        };
        let _ = timeout(NUMBER_AWAITED, desk.until(|| !self.may_list_a_newer_order(&listed))).await;
        let ids =
            listed.into_iter().filter(|report| !self.leaves(report)).map(|report| (report.symbol, report.id));
        Ok(ids.filter(|id| !self.handled.borrow().contains(id)).collect())
    }

    async fn cancel_singly(&self, mut orders: Vec<VenueId>) -> Result<(), CallError> {
        orders.retain(|order| self.handled.borrow_mut().insert(order.clone()));
        self.found.borrow_mut().extend(orders.iter().cloned());
        let cancels = orders.into_iter().map(|(symbol, id)| self.desk.cancel_by_venue_id(symbol, id));
        join_all(cancels).await.into_iter().try_for_each(|ended| ended.map(drop))
    }

    /// `by_symbol` says that the venue may have a bulk cancel for each symbol, although it has none for all.
    async fn cancel_listed(&self, by_symbol: bool) -> Result<(), CallError> {
        let mut listed = self.list().await?;
        // A list may still show what the bulk cancel has taken. The last look deals with any that stay.
        listed.retain(|order| !self.found.borrow().contains(order));
        let symbols: BTreeSet<_> = listed.iter().map(|(symbol, _)| *symbol).collect();
        let cancel_symbol = async |symbol| {
            if by_symbol && !self.has_newer_order(Some(symbol)) {
                // Whatever it leaves, or fails at, is cancelled singly.
                let _ = self.send_bulk(BulkGuard::new(&self.desk, Some(symbol)), BULK_WAIT).await;
            }
            self.cancel_singly(listed.iter().filter(|(theirs, _)| *theirs == symbol).cloned().collect()).await
        };
        join_all(symbols.into_iter().map(cancel_symbol)).await.into_iter().collect()
    }

    async fn take_last_look(&self) -> Result<(), CallError> {
        if matches!(self.desk.market, Market::Venue) {
            sleep(LISTS_TRAIL).await;
        }
        self.cancel_singly(self.list().await?).await
    }

    async fn run(&self, guard: BulkGuard) -> Result<usize, CallError> {
        let desk = &self.desk;
        desk.forbids_trading().map_or(Ok(()), Err)?;
        let mut bulk = self.send_bulk(guard, BULK_WAIT).await;
        while matches!(bulk, Ok(Some(Leftover::More))) && !self.has_newer_order(self.symbol) {
            bulk = self.send_bulk(BulkGuard::new(desk, self.symbol), NEXT_BULK_WAIT).await;
        }
        let by_symbol = self.symbol.is_none() && matches!(bulk, Ok(None));
        let by_lists = async {
            let results = tokio::join!(self.cancel_listed(by_symbol), self.take_last_look());
            drop(self.retrying.lock().await);
            results
        };
        tokio::select! {
            biased;
            () = self.retry_bulk(bulk) => {}
            (first, last) = by_lists => first.and(last)?,
        }

        // Whatever an ambiguous order may be has been cancelled with the listed ones.
        let is_closed =
            |order: Order| order.state.is_final() || matches!(order.error, Some(CallError::Ambiguous(_)));
        for id in &self.own {
            // One that this key does not find is no open order of this account.
            let is_out_of_reach =
                || desk.tracker.borrow().orders.get(id).is_some_and(Tracked::is_out_of_reach);
            desk.until(|| desk.order(id).is_none_or(is_closed) || is_out_of_reach()).await;
            if let Some(Order { symbol, venue_id: Some(venue_id), .. }) = desk.order(id) {
                self.found.borrow_mut().remove(&(symbol, venue_id));
            }
        }
        Ok(self.own.len() + self.found.borrow().len())
    }
}

impl Desk {
    /// A read that a cancel needs goes in the cancels' lane.
    pub(super) fn rest_for_cancels(&self) -> Rest {
        self.rest.in_lane(Lane::Cancel, Duration::MAX)
    }

    /// Whether a bulk cancel that would close an order on this symbol is out.
    pub(super) fn is_cancelling_in_bulk(&self, symbol: &str) -> bool {
        self.cancels.in_bulk.borrow().iter().any(|scope| covers(*scope, symbol))
    }

    /// A try at cancelling `order` has ended. A run of like failures is logged once.
    pub(super) fn note_cancel(&self, order: &str, error: Option<&CallError>) {
        let failure = error.map(|error| match error {
            // Its advice against sending a write again does not hold for a cancel.
            CallError::Unknown(cause) => (self.rest.now(), cause.clone()),
            error => (self.rest.now(), error.to_string()),
        });
        let earlier = self.cancels.failure.replace(failure.clone());
        let Some((now, error)) = failure else { return };
        if earlier.is_none_or(|(then, known)| known != error || now > then + FAILURE_SHOWN) {
            tracing::warn!(
                event = "cancel_failed",
                venue = self.rest.venue(),
                order,
                error,
                "will try again"
            );
        }
    }

    pub(super) fn cancel_problem(&self) -> Option<Problem> {
        let (failed, detail) = self.cancels.failure.borrow().clone()?;
        let part = self.key.name.to_owned();
        (self.rest.now() < failed + FAILURE_SHOWN).then_some(Problem {
            kind: Trouble::CancelDelayed,
            part,
            detail,
            since: None,
        })
    }

    /// Returns how many orders there were to cancel.
    pub fn cancel_all(
        self: &Rc<Self>,
        symbol: Option<&'static str>,
    ) -> impl Future<Output = Result<usize, CallError>> + use<> {
        let own = self.cancel_tracked(|_, theirs| covers(symbol, theirs));
        let guard = BulkGuard::new(self, symbol);
        let all = CancelAll {
            desk: self.clone(),
            symbol,
            own,
            began: Timestamp::now(),
            retrying: Mutex::default(),
            found: RefCell::default(),
            handled: RefCell::default(),
        };
        async move { all.run(guard).await }
    }

    /// Tries until the order is known to be closed, or the venue has refused for good.
    pub async fn cancel_by_venue_id(&self, symbol: &'static str, id: String) -> Result<Order, CallError> {
        let rest = self.rest_for_cancels();
        let search = Search::by_venue_id(symbol, id.clone());
        let is_closed = |report: &&Report| report.state.is_final();
        let (mut tries, mut answers, mut first_answer) = (0_u32, 0_u32, None);
        loop {
            let cancelled = self.market.cancel(&rest, symbol, &id).await;
            self.note_cancel(&id, cancelled.as_ref().err());
            if let Some(report) = cancelled.iter().flatten().find(is_closed) {
                return Ok(self.to_order(report));
            }
            // Not every venue says in which words it refuses to cancel an order that has just closed.
            if matches!(cancelled, Ok(_) | Err(CallError::Rejected(_) | CallError::BadReply(_))) {
                // Until queries have caught up, a refusal may be the echo of our own first cancel.
                let may_trail = rest.now() < *first_answer.get_or_insert(rest.now()) + LISTS_TRAIL;
                answers = answers.saturating_add(1).min(if may_trail { REFUSALS_DOUBTED } else { u32::MAX });
                let found = self.market.look_up(&rest, &search).await;
                if let Some(report) = found.iter().flatten().find(is_closed) {
                    self.note_cancel(&id, None);
                    return Ok(self.to_order(report));
                }
                match (found, &cancelled) {
                    (Ok(None), Ok(None)) if answers > REFUSALS_DOUBTED => {
                        let message = format!("there is no order {id} on {symbol}");
                        return Err(CallError::Rejected(Refusal {
                            status: 404,
                            code: String::new(),
                            message,
                        }));
                    }
                    (Err(error), Ok(_)) if is_final(&error, answers) => return Err(error),
                    (Err(error), Ok(_)) => self.note_cancel(&id, Some(&error)),
                    _ => {}
                }
            }
            if let Some(error) = cancelled.err().filter(|error| is_final(error, answers)) {
                return Err(error);
            }
            tries = tries.saturating_add(1);
            sleep(retry_wait(tries)).await;
        }
    }
}
