//! What strategies ask of a desk: placing, cancelling and reading orders.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;

use super::caps::{Admission, Allowance, Denial};
use super::desk::{Desk, Party};
use super::journal::{JournalWrite, Written};
use super::market::Market;
use super::saved::Saved;
use super::{Balance, NewOrder, Order, OrderId, Report};
use crate::error::{CallError, NotSent};
use crate::event::Event;
use crate::inbox::Inbox;
use crate::limit::Caller;
use crate::pipeline::Rest;
use crate::profile::{Action, Price};
use crate::task;
use crate::time::Time;
use crate::venue::Search;

/// The most orders that one party may have in memory and in the journal.
pub(super) const LONGEST_BACKLOG: usize = 10_000;

/// An order that a party asks for.
pub(crate) struct Placement {
    pub id: OrderId,
    pub order: NewOrder,
    pub deadline: Time,
    /// Whether it passes the halt and the caps.
    pub forced: bool,
}

impl Desk {
    fn rest_for(&self, caller: Caller) -> Rest {
        Rest::new(self.rest.pipeline.clone(), caller, Some(self.key.clone()))
    }

    pub(super) fn to_order(&self, report: &Report) -> Order {
        let order = report.to_order(self.rest.venue(), self.key.name);
        match self.tracked(report) {
            Some(Order { id, label, .. }) => Order { id, label, ..order },
            None => order,
        }
    }

    /// What we know of the order in a report, if it is one of ours.
    pub(super) fn tracked(&self, report: &Report) -> Option<Order> {
        let tracker = self.tracker.borrow();
        tracker.order(&tracker.identify(report)?)
    }

    /// Ends once the party's open orders and missed fills are in its inbox.
    pub fn recover(self: &Rc<Self>, party: Party) -> impl Future<Output = ()> + use<> {
        let (desk, index) = (self.clone(), self.begin_recovery(party));
        async move { desk.until(|| desk.holders.borrow()[index].ready).await }
    }

    pub fn acknowledge(&self, inbox: &Arc<Inbox>, event: &Event) {
        if let Some(owner) = self.find_holder(inbox) {
            self.tracker.borrow_mut().handle_acknowledged(owner, event);
        }
    }

    /// Why this credential can place no order at all, if it cannot.
    pub fn forbids_trading(&self) -> Option<NotSent> {
        let setup = &self.rest.pipeline.setup;
        let order = Price { action: Action::Order, signed: true, ..Price::default() };
        setup.permits(&order, Some(&self.key)).err().filter(|_| !setup.dry_run)
    }

    pub fn place(self: &Rc<Self>, party: Party, placement: Placement) {
        let Placement { id, order, deadline, forced } = placement;
        if let Some(reason) = self.forbids_trading() {
            return self.tell_refused(&party, order.refused(self.rest.venue(), id, reason));
        }
        let rest = self.rest_for(party.caller);
        let holder = self.find_holder(&party.inbox).unwrap_or_else(|| self.begin_recovery(party.clone()));
        let backlog = self.tracker.borrow().backlog(holder);
        let problem =
            || format!("{LONGEST_BACKLOG} orders are unfinished, or their events unread; read the events");
        if backlog >= LONGEST_BACKLOG {
            return self.tell_refused(&party, order.refused(rest.venue(), id, NotSent::OverCap(problem())));
        } else if backlog + 1 == LONGEST_BACKLOG {
            // Whoever reads no events would not see the refusals either.
            let (venue, strategy, cause) = (rest.venue(), party.caller.name, problem());
            tracing::error!(event = "orders_unread", venue, strategy, cause, "further orders are not sent");
        }
        let held = !self.holders.borrow()[holder].ready;
        let sent_by = deadline + rest.pipeline.setup.profile.timeout;
        let mut saved = Saved::new(order.clone(), self.key.name, Timestamp::now(), sent_by);
        saved.belong_to(&self.key_name());
        saved.file.clone_from(&rest.pipeline.setup.settings_file_id);
        let withdrawn = Rc::new(Notify::new());
        self.withdrawals.borrow_mut().insert(id.clone(), withdrawn.clone());
        self.tracker.borrow_mut().handle_new(id.clone(), holder, saved, held);
        self.spawn(async move |desk| {
            let placement = Placement { id: id.clone(), order, deadline, forced };
            let result =
                task::attempt("placing an order", desk.send(&rest, holder, &placement, &withdrawn)).await;
            let result = result.map_err(|error| error.naming(&rest.pipeline.setup));
            desk.withdrawals.borrow_mut().remove(&id);
            desk.tracker.borrow_mut().handle_placed(&id, result, rest.now());
            desk.claim_strays();
        });
    }

    /// Checks an order, puts it in the journal, and only then lets it ask for a permit.
    async fn send(
        &self,
        rest: &Rest,
        holder: usize,
        placement: &Placement,
        withdrawn: &Notify,
    ) -> Result<Report, CallError> {
        let &Placement { ref id, ref order, deadline, forced } = placement;
        let venue = &rest.pipeline.setup.venue;
        let admit = async {
            self.until(|| self.holders.borrow()[holder].ready || !self.tracker.borrow().is_held(id)).await;
            self.tracker.borrow_mut().handle_let_go(id);
            self.until(|| !self.is_cancelling_in_bulk(&order.symbol)).await;
            let instrument = self.directory.check_order(rest, order).await?;
            let request = venue.order_request(order, id.as_str())?;
            if let Some((name, _)) = order.fields.iter().find(|(name, _)| request.value(name).is_some()) {
                return Err(NotSent::Invalid(format!("the field `{name}` is one that Moorline sets")));
            }
            let request =
                order.fields.iter().fold(request, |request, (name, value)| request.param(name, value));
            let write = async |allowance| {
                rest.expect_call();
                self.write_intent(holder, id, allowance).await
            };
            self.admit(Admission { id: id.as_str(), order: Some(order), deadline, forced }, write).await?;
            Ok((request, instrument))
        };
        let (mut request, instrument) = tokio::select! {
            biased;
            () = withdrawn.notified() => Err(NotSent::Withdrawn),
            () = rest.pipeline.ledger.clock.sleep_until(deadline) => Err(NotSent::Deadline { retry_in: Duration::ZERO }),
            admitted = task::guarded("checking an order", admit) => admitted.unwrap_or_else(|cause| Err(NotSent::Invalid(cause))),
        }?;
        if let Market::Paper(paper) = &self.market {
            return paper.place(rest, order, id, &instrument).await;
        }
        let (_, mut call) = rest.prepare(&request)?;
        (call.deadline, request.send_by) = (deadline, Some(deadline));
        call.is_blocked_by_halt &= !forced;
        request.is_followed = true;
        let response = rest.write_order(request, &call, withdrawn).await.map_err(|error| match error {
            CallError::Throttled { .. } if rest.pipeline.setup.profile.throttled_orders_may_execute => {
                CallError::Unknown(error.to_string())
            }
            error => error,
        })?;
        // The venue took it, so a reply that we cannot read leaves the outcome unknown.
        venue.read_placed(order, &response).map_err(|error| CallError::Unknown(error.to_string()))
    }

    async fn write_intent(&self, holder: usize, id: &OrderId, allowance: Allowance) -> Written {
        let owner = self.holders.borrow()[holder].owner.clone();
        let entry = self.tracker.borrow_mut().handle_admission(id).ok_or(Denial::Other(NotSent::Stopped))?;
        let written =
            self.scribe.write(JournalWrite::Admit(owner.clone(), Some(entry), allowance.into())).await;
        if matches!(written, Err(Denial::OpenOrders { .. } | Denial::PeriodValue { .. })) {
            self.tracker.borrow_mut().handle_denial(id);
            // A twin's number may have been saved for it meanwhile, and it must not count while it waits for room.
            if self.matches_orders() {
                self.scribe.queue(JournalWrite::Remove(owner, id.to_string()));
            }
        }
        written
    }

    /// Drops an order that still waits, and does nothing to one that has left.
    pub fn withdraw(&self, id: &OrderId) {
        self.withdrawals.borrow().get(id).into_iter().for_each(|signal| signal.notify_one());
    }

    pub fn cancel(&self, id: &OrderId) {
        self.tracker.borrow_mut().handle_cancel(id, self.rest.now());
    }

    /// Cancels the unfinished orders that `chosen` picks by holder and symbol, and returns them.
    pub(super) fn cancel_tracked(&self, chosen: impl Fn(usize, &str) -> bool) -> BTreeSet<OrderId> {
        let tracker = self.tracker.borrow();
        let ids: BTreeSet<_> = tracker
            .unfinished()
            .filter(|(holder, _, symbol)| chosen(*holder, symbol))
            .map(|(_, id, _)| id.clone())
            .collect();
        drop(tracker);
        ids.iter().for_each(|id| self.cancel(id));
        ids
    }

    pub(super) fn exit(&self, holder: usize) {
        if self.key.cancel_on_exit {
            self.cancel_tracked(|owner, _| owner == holder);
        }
    }

    /// The party has failed for good.
    pub fn abandon(&self, inbox: &Arc<Inbox>) {
        self.find_holder(inbox).into_iter().for_each(|holder| self.exit(holder));
    }

    pub fn release(&self, inbox: &Arc<Inbox>) {
        self.find_holder(inbox)
            .into_iter()
            .for_each(|holder| self.tracker.borrow_mut().handle_release(holder));
    }

    pub fn order(&self, id: &OrderId) -> Option<Order> {
        self.tracker.borrow().order(id)
    }

    pub async fn look_up(
        &self,
        caller: Caller,
        symbol: &'static str,
        id: String,
    ) -> Result<Option<Order>, CallError> {
        let search = Search::by_venue_id(symbol, id);
        Ok(self.market.look_up(&self.rest_for(caller), &search).await?.map(|report| self.to_order(&report)))
    }

    pub async fn open_orders(
        &self,
        caller: Caller,
        symbol: Option<&'static str>,
    ) -> Result<Vec<Order>, CallError> {
        let rest = self.rest_for(caller);
        let listed = self.market.open_orders(&rest, symbol).await?;
        if listed.is_empty() {
            self.confirm_none_open(&rest, symbol).await?;
        }
        Ok(listed.iter().map(|report| self.to_order(report)).collect())
    }

    pub async fn balances(&self, caller: Caller) -> Result<Vec<Balance>, CallError> {
        self.market.balances(&self.rest_for(caller)).await
    }
}
