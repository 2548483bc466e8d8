//! A client's orders and balances.

use std::rc::Rc;

use futures_util::future::join_all;

use super::{Client, Errand, Pending, answer, symbol_name};
use crate::error::{CallError, NotSent};
use crate::event::Event;
use crate::orders::{Balance, Desk, NewOrder, Order, OrderId, Party, Placement};
use crate::site::Run;
use crate::topic::intern;

impl Client {
    fn party(&self) -> Party {
        Party { inbox: self.inbox().clone(), caller: self.0.caller }
    }

    pub(super) fn at_desk(
        &self,
        venue: &str,
        work: impl FnOnce(&Rc<Desk>) + Send + 'static,
    ) -> Result<(), NotSent> {
        let (site, key) = self.site(venue)?;
        let orders = key
            .and_then(|key| site.orders.get(key.name))
            .ok_or_else(|| NotSent::Forbidden(site.setup.lacks_key()))?;
        orders.do_send(Run(Box::new(work)));
        Ok(())
    }

    fn at_every_desk(&self, work: impl Fn(&Rc<Desk>) + Clone + Send + 'static) {
        let desks = self.0.sites.iter().flat_map(|site| site.orders.values());
        desks.for_each(|orders| orders.do_send(Run(Box::new(work.clone()))));
    }

    fn ask_desk<T: Send + 'static, F: Future<Output = Result<T, CallError>> + 'static>(
        &self,
        venue: &str,
        errand: Errand,
        work: impl FnOnce(Rc<Desk>) -> F + Send + 'static,
    ) -> Pending<T> {
        let (reply, pending) = Pending::new(errand != Errand::Read);
        let caller = self.name();
        let sent = self.at_desk(venue, move |desk| {
            answer(desk.pipeline(), caller, errand, reply, work(desk.clone()));
        });
        sent.map_or_else(
            |reason| {
                let (reply, refused) = Pending::new(false);
                let _ = reply.send(Err(reason.into()));
                refused
            },
            |()| pending,
        )
    }

    /// Places an order, at most once. What becomes of it is told as [`Order`] and [`Fill`](crate::Fill) events.
    pub fn place(&self, venue: &str, order: NewOrder) -> OrderId {
        self.submit(venue, order, false)
    }

    /// Places an order past the halt and the caps. It is for `moorline order place --force`.
    #[doc(hidden)]
    pub fn place_forced(&self, venue: &str, order: NewOrder) -> OrderId {
        self.submit(venue, order, true)
    }

    fn submit(&self, venue: &str, order: NewOrder, forced: bool) -> OrderId {
        self.warn_of_mixed_orders(venue);
        let id = OrderId::random();
        let party = self.party();
        let deadline = self.0.clock.now() + order.deadline;
        let placement = Placement { id: id.clone(), order: order.clone(), deadline, forced };
        if let Err(reason) = self.at_desk(venue, move |desk| desk.place(party, placement)) {
            self.inbox().push_one(order.refused(intern(venue), id.clone(), reason));
        }
        id
    }

    /// Cancels an order, and keeps trying until it is known to be closed. One that still waits is never sent.
    pub fn cancel(&self, id: &OrderId) {
        let id = id.clone();
        self.at_every_desk(move |desk| desk.cancel(&id));
    }

    /// Drops an order that still waits to be sent. One that has left stays as it is.
    pub fn withdraw(&self, id: &OrderId) {
        let id = id.clone();
        self.at_every_desk(move |desk| desk.withdraw(&id));
    }

    /// Cancels every open order of the account, whoever placed it, on one symbol or on all.
    /// The answer is how many there were, once all are closed. It goes on if the answer is dropped.
    pub fn cancel_all(&self, venue: &str, symbol: Option<&str>) -> Pending<usize> {
        let symbol = symbol.map(symbol_name);
        self.ask_desk(venue, Errand::FirmWrite, move |desk| {
            desk.while_cancelling(desk.and_cancel_unreadable(desk.cancel_all(symbol), symbol))
        })
    }

    /// Cancels an order that was placed elsewhere, and answers with how it ended. It goes on if the answer is dropped.
    pub fn cancel_by_venue_id(&self, venue: &str, symbol: &str, venue_id: &str) -> Pending<Order> {
        let (symbol, id) = (symbol_name(symbol), venue_id.trim().to_owned());
        self.ask_desk(venue, Errand::FirmWrite, move |desk| {
            desk.clone().while_cancelling(async move { desk.cancel_by_venue_id(symbol, id).await })
        })
    }

    /// What Moorline knows of an order that was placed in this process, or handed over to it.
    ///
    /// An ended order is forgotten after ten minutes, unless it is among the credential's last hundred.
    pub fn order(&self, venue: &str, id: &OrderId) -> Pending<Option<Order>> {
        let id = id.clone();
        self.ask_desk(venue, Errand::Read, move |desk| std::future::ready(Ok(desk.order(&id))))
    }

    /// Asks the venue for one order's state.
    pub fn order_by_venue_id(&self, venue: &str, symbol: &str, venue_id: &str) -> Pending<Option<Order>> {
        let (caller, symbol, id) = (self.0.caller, symbol_name(symbol), venue_id.trim().to_owned());
        self.ask_desk(venue, Errand::Read, move |desk| async move { desk.look_up(caller, symbol, id).await })
    }

    /// Asks the venue for all of the account's open orders, on one symbol or on all.
    pub fn open_orders(&self, venue: &str, symbol: Option<&str>) -> Pending<Vec<Order>> {
        let (caller, symbol) = (self.0.caller, symbol.map(symbol_name));
        self.ask_desk(venue, Errand::Read, move |desk| async move { desk.open_orders(caller, symbol).await })
    }

    /// The account's balances, other than those that are zero.
    pub fn balances(&self, venue: &str) -> Pending<Vec<Balance>> {
        let caller = self.0.caller;
        self.ask_desk(venue, Errand::Read, move |desk| async move { desk.balances(caller).await })
    }

    /// Ends once this name's open orders and missed fills, from an earlier process, are among its events.
    ///
    /// Strategies and ports get this by themselves. Otherwise the first order on a credential sets it off.
    pub fn recover(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut recoveries = Vec::new();
        for site in self.0.sites.iter() {
            for key in site.setup.keys.iter().filter(|key| key.trading || site.setup.dry_run) {
                let (party, venue) = (self.party(), format!("{}/{}", site.setup.name, key.name));
                recoveries.push(self.ask_desk(&venue, Errand::Read, move |desk| {
                    let recovered = desk.recover(party);
                    async {
                        recovered.await;
                        Ok(())
                    }
                }));
            }
        }
        async { drop(join_all(recoveries).await) }
    }

    /// Leaves this name's open orders at the venue for good: they go out of the journal, and are not
    /// cancelled on exit or handed to the next start.
    pub fn release_orders(&self) {
        let inbox = self.inbox().clone();
        self.at_every_desk(move |desk| desk.release(&inbox));
    }

    /// The callback for this event has returned, so the journal can let go of it.
    #[inline]
    pub(crate) fn acknowledge(&self, event: Event) {
        if let Some((venue, credential)) = event.desk() {
            let inbox = self.inbox().clone();
            let _ =
                self.at_desk(&format!("{venue}/{credential}"), move |desk| desk.acknowledge(&inbox, &event));
        }
    }

    /// Nobody will hear this client's events again.
    pub(crate) fn hang_up(&self) {
        self.inbox().close();
        self.doubt_subscriptions();
        self.drop_doubted_subscriptions();
    }

    /// The strategy has failed for good.
    pub(crate) fn abandon(&self) {
        let inbox = self.inbox().clone();
        self.at_every_desk(move |desk| desk.abandon(&inbox));
    }
}
