//! Carries out the tracker's steps for one credential, and listens to its private stream.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::sync::Notify;

use super::caps::{CapState, SharedTotals};
use super::journal::{Journal, JournalWrite, Owner, Scribe};
use super::market::Market;
use super::ownership::Desks;
use super::tracker::{Step, Tracker};
use super::{OrderId, OrderState, Orders, Report};
use crate::connection::{Carrier, Dialer, Happening};
use crate::error::FeedError;
use crate::event::{Event, FeedState};
use crate::hub::KeySetup;
use crate::inbox::Inbox;
use crate::limit::{Caller, Lane};
use crate::pipeline::{Pipeline, Rest};
use crate::reference::Directory;
use crate::site::{FeedHandle, Run};
use crate::store::Worker;
use crate::task;
use crate::telemetry::status::UnknownOrder;
use crate::telemetry::{FeedSample, Sample};
use crate::time::Time;
use crate::topic::{Channel, Topic};
use crate::venue::Item;

pub(crate) const EVERY_SYMBOL: &str = "";
const ORDERS: Topic = Topic { channel: Channel::Orders, symbol: EVERY_SYMBOL };
/// The share of each limit that polling for orders may use.
const SWEEP_SHARE: f64 = 0.2;
/// With open orders on more symbols than this, one call lists them all.
const SYMBOLS_LISTED_SINGLY: usize = 8;
/// How long a stop waits for the orders that it withdraws. One that has left does not end by that.
const WITHDRAWAL_PATIENCE: Duration = Duration::from_millis(500);

/// Someone who places orders.
#[derive(Clone)]
pub(crate) struct Party {
    pub inbox: Arc<Inbox>,
    pub caller: Caller,
}

pub(super) struct Holder {
    pub party: Party,
    pub owner: Owner,
    /// Whether it has been handed its earlier orders, and may trade.
    pub ready: bool,
}

pub(crate) struct Desk {
    pub(super) rest: Rest,
    pub(super) key: Arc<KeySetup>,
    pub(super) directory: Rc<Directory>,
    pub(super) market: Market,
    pub(super) tracker: RefCell<Tracker>,
    pub(super) scribe: Rc<Scribe>,
    pub(super) holders: RefCell<Vec<Holder>>,
    pub(super) withdrawals: RefCell<HashMap<OrderId, Rc<Notify>>>,
    pub(super) caps: CapState,
    pub(super) feed: FeedHandle,
    pub(super) desks: Desks,
    pub(super) strays: super::matching::Strays,
    pub(super) address: OnceCell<Addr<Orders>>,
    /// The venue's last reason for refusing each kind of query, and when it was logged.
    pub(super) refused_queries: RefCell<HashMap<&'static str, (String, Time)>>,
    sweeps: Rest,
    dialer: Dialer,
    line: OnceCell<Rc<dyn Carrier>>,
    state: RefCell<(FeedState, Option<FeedError>)>,
    /// Subscribers to `orders`, and their symbols.
    pub(super) watchers: RefCell<Vec<(Arc<Inbox>, BTreeSet<&'static str>)>>,
    pub(super) cancels: super::cancelling::Cancels,
    pub(super) changed: Notify,
}

impl Desk {
    pub fn new(
        dialer: Dialer,
        key: Arc<KeySetup>,
        directory: Rc<Directory>,
        journal: Worker<dyn Journal>,
        totals: Option<Worker<dyn SharedTotals>>,
        feed: FeedHandle,
        desks: Desks,
    ) -> Desk {
        let setup = dialer.rest.pipeline.setup.clone();
        let rest = Rest::new(dialer.rest.pipeline.clone(), Caller::equal("(orders)"), Some(key.clone()));
        let mut tracker = Tracker::new(setup.name, key.name, setup.profile.settle_after);
        tracker.keeps_numbers = setup.profile.orders_without_ids && !setup.dry_run;
        Desk {
            tracker: RefCell::new(tracker),
            market: Market::new(&setup, feed.clone()),
            feed,
            desks,
            caps: CapState::new(totals.filter(|_| !setup.dry_run && !key.caps.period_value.is_empty())),
            sweeps: rest.paced(SWEEP_SHARE),
            dialer: Dialer { rest: rest.clone(), ..dialer },
            // Finding out what became of an order must not wait behind a download.
            rest: rest.in_lane(Lane::Order, Duration::MAX),
            key,
            directory,
            scribe: Scribe::new(journal),
            holders: RefCell::default(),
            withdrawals: RefCell::default(),
            strays: Default::default(),
            refused_queries: RefCell::default(),
            address: OnceCell::new(),
            line: OnceCell::new(),
            state: RefCell::new((FeedState::Connecting, None)),
            watchers: RefCell::default(),
            cancels: Default::default(),
            changed: Notify::new(),
        }
    }

    pub fn pipeline(&self) -> &Rc<Pipeline> {
        &self.rest.pipeline
    }

    /// The account's name in the journal.
    pub(super) fn account(&self) -> String {
        self.key_name().account
    }

    pub(super) fn owner(&self, strategy: &str) -> Owner {
        let file = self.rest.pipeline.setup.settings_file.clone();
        Owner { account: self.account(), file, strategy: strategy.to_owned() }
    }

    /// For a read that an order needs by this time. It goes in the orders' lane, and not as the strategy's.
    pub(super) fn rest_until(&self, deadline: Time) -> Rest {
        self.rest.in_lane(Lane::Order, deadline - self.rest.now())
    }

    /// Has the actor act soon. It may be called while the thread stops.
    pub(super) fn wake(&self) {
        if let Some(address) = self.address.get() {
            address.do_send(Run::<Desk>(Box::new(|_| {})));
        }
    }

    pub(super) async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            self.changed.notified().await;
        }
    }

    /// Runs a task that is not tied to the actor's life, and then acts on what it has changed.
    pub(super) fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(&Rc<Desk>) + 'static) {
        let desk = self.clone();
        task::spawn("orders", async move {
            work(&desk).await;
            desk.act();
        });
    }

    pub(super) fn find_holder(&self, inbox: &Arc<Inbox>) -> Option<usize> {
        self.holders.borrow().iter().position(|holder| Arc::ptr_eq(&holder.party.inbox, inbox))
    }

    /// A party takes over from one of its name that no longer listens, as it would from a dead process.
    fn seat(&self, new: Holder) -> usize {
        let (own, mut holders) = (self.find_holder(&new.party.inbox), self.holders.borrow_mut());
        let has_left = |holder: &Holder| holder.owner == new.owner && holder.party.inbox.is_closed();
        let index = own.or_else(|| holders.iter().position(has_left)).unwrap_or(holders.len());
        if own.is_none() && index < holders.len() {
            self.tracker.borrow_mut().handle_takeover(index);
        }
        match holders.get_mut(index) {
            Some(holder) => *holder = new,
            None => holders.push(new),
        }
        index
    }

    /// Begins handing a party its open orders and missed fills. Returns its number.
    pub(super) fn begin_recovery(self: &Rc<Self>, party: Party) -> usize {
        let owner = self.owner(party.caller.name);
        // A strategy that is new, or is made anew after a panic, has not heard the changes so far.
        let (state, error) = self.state.borrow().clone();
        if state != FeedState::Connecting {
            party.inbox.push_one(Event::feed(self.rest.venue(), ORDERS, state, error));
        }
        let index = self.seat(Holder { party, owner: owner.clone(), ready: false });
        self.listen();
        self.spawn(async move |desk| {
            loop {
                match desk.adopt(owner.clone()).await {
                    Ok(adopted) => return desk.tracker.borrow_mut().handle_recovery(index, adopted, desk.rest.now()),
                    Err(error) => tracing::error!(event = "journal_failed", %error, "a strategy cannot trade until its orders are read"),
                }
                tokio::time::sleep(Duration::from_secs(10)).await;
            }
        });
        index
    }

    /// Opens the private stream, unless it is open.
    fn listen(&self) {
        let setup = &self.rest.pipeline.setup;
        match self.address.get() {
            _ if !setup.dry_run && !setup.streams_orders(&self.key) => {
                self.announce(FeedState::Fallback, None)
            }
            Some(address) if !setup.dry_run => drop(self.line.get_or_init(|| {
                let name = format!("{}/connection/{}", self.rest.venue(), self.key.name);
                self.dialer.connect(name, 0, [ORDERS].into(), address.clone().recipient())
            })),
            _ => self.announce(FeedState::Live, None),
        }
    }

    pub fn watch(&self, inbox: Arc<Inbox>, symbols: BTreeSet<&'static str>) {
        self.watchers.borrow_mut().retain(|(known, _)| !Arc::ptr_eq(known, &inbox));
        if !symbols.is_empty() {
            self.listen();
            let (state, error) = self.state.borrow().clone();
            inbox.push_one(Event::feed(self.rest.venue(), ORDERS, state, error));
            self.watchers.borrow_mut().push((inbox, symbols));
        }
    }

    /// Adds the private stream, if it is in use, and the orders in doubt.
    pub fn sample(&self, sample: &mut Sample) {
        if self.line.get().is_some() {
            let (topic, (state, error)) = (Topic { symbol: self.key.name, ..ORDERS }, &*self.state.borrow());
            sample.feeds.push(FeedSample::new(topic, *state, error.as_ref().map(ToString::to_string)));
        }
        self.sample_caps(sample);
        sample.problems.extend(self.cancel_problem());
        let tracker = self.tracker.borrow();
        let orders = tracker.unfinished().filter_map(|(owner, id, _)| Some((owner, tracker.order(id)?)));
        for (owner, order) in orders.filter(|(_, order)| order.state == OrderState::Unknown) {
            let owner = self.holders.borrow()[owner].party.caller.name;
            sample.unknown_orders.push(UnknownOrder::new(owner, &order));
        }
    }

    fn broadcast(&self, event: &Event) {
        self.holders.borrow().iter().for_each(|holder| holder.party.inbox.push_one(event.clone()));
        let watchers = self.watchers.borrow();
        watchers
            .iter()
            .filter(|(inbox, _)| self.find_holder(inbox).is_none())
            .for_each(|(inbox, _)| inbox.push_one(event.clone()));
    }

    fn announce(&self, state: FeedState, error: Option<FeedError>) {
        let (was, _) = self.state.replace((state, error.clone()));
        if was != state {
            self.tracker.borrow_mut().handle_stream(state == FeedState::Live, self.rest.now());
            if was == FeedState::Live {
                self.broadcast(&Event::gap(self.rest.venue(), ORDERS));
            }
            self.broadcast(&Event::feed(self.rest.venue(), ORDERS, state, error));
        }
    }

    pub(super) fn hear(self: &Rc<Self>, what: Happening) {
        match what {
            Happening::Confirmed(topics) if topics.is_empty() => {}
            Happening::Confirmed(_) => self.announce(FeedState::Live, None),
            Happening::Down | Happening::Declined(_) => self.announce(FeedState::Fallback, None),
            Happening::Refused(cause) => {
                self.announce(FeedState::Failed, Some(FeedError::BadCredential(cause)))
            }
            Happening::Garbled => self.tracker.borrow_mut().handle_stream(true, self.rest.now()),
            Happening::Opened | Happening::ShutdownNotice => {}
            Happening::Items(items) => {
                for item in items {
                    match item {
                        Item::Report(report) => {
                            self.keep_stray(&report);
                            self.report(*report);
                        }
                        Item::OrderChanged { symbol, id } => self.inquire(symbol, id),
                        _ => {}
                    }
                }
            }
        }
    }

    pub(super) fn report(&self, report: Report) {
        let order = Arc::new(report.to_order(self.rest.venue(), self.key.name));
        let tracked = self.tracker.borrow().identify(&report);
        let owner = self.tracker.borrow_mut().handle_report(report, self.rest.now());
        self.count_report(&order, tracked.as_ref());
        for (inbox, symbols) in self.watchers.borrow().iter() {
            if (symbols.contains(EVERY_SYMBOL) || symbols.contains(order.symbol))
                && (owner.is_none() || owner != self.find_holder(inbox))
            {
                inbox.push_one(Event::Order(order.clone()));
            }
        }
    }

    pub(super) fn act(self: &Rc<Self>) {
        self.forget_old_numbers();
        self.tracker.borrow_mut().troubled_at = self.pipeline().troubled_at.get();
        let steps = self.tracker.borrow_mut().poll(self.rest.now());
        steps.into_iter().for_each(|step| self.carry_out(step));
        self.scribe.flush();
        self.changed.notify_waiters();
    }

    fn carry_out(self: &Rc<Self>, step: Step) {
        let owner_of = |index: usize| self.holders.borrow()[index].owner.clone();
        match step {
            Step::Tell { owner, mut events } => {
                events.iter().for_each(log_doubt);
                self.observe(&self.holders.borrow()[owner].party, &events);
                self.holders.borrow()[owner].party.inbox.push(&mut events);
            }
            Step::Replay { owner, mut events } => {
                events.iter().for_each(log_doubt);
                let holder = &mut self.holders.borrow_mut()[owner];
                self.observe(&holder.party, &events);
                holder
                    .party
                    .inbox
                    .take_orders(|event| event.desk() == Some((self.rest.venue(), self.key.name)));
                holder.party.inbox.push(&mut events);
                holder.ready = true;
            }
            Step::Save { owner, entry, totals } => {
                let awaited = totals.map(|totals| (OrderId(entry.id.as_str().into()), totals));
                let has_ended = !entry.open;
                let written = self.scribe.write(JournalWrite::Update(owner_of(owner), entry)).shared();
                if has_ended {
                    self.publish_total_after(written.clone());
                }
                if let Some((id, totals)) = awaited {
                    self.spawn(async move |desk| {
                        // A journal that fails or stalls must not keep fills from their owner.
                        desk.scribe.journal.unless_stalled(written).await;
                        desk.tracker.borrow_mut().handle_saved(&id, totals);
                    });
                }
            }
            Step::Forget { owner, id } => {
                self.count_without_entry(&id);
                drop(self.scribe.write(JournalWrite::Remove(owner_of(owner), id.to_string())))
            }
            Step::TurnedUp(id) => self.report_turned_up(&id),
            Step::Withdraw(id) => self.withdraw(&id),
            Step::Query { id, search, asked } => self.spawn(async move |desk| {
                let result = desk.find_with_any_key(&id, &search).await;
                desk.note_query("an order", result.as_ref().err());
                desk.tracker.borrow_mut().handle_queried(&id, result, asked, desk.rest.now());
                desk.claim_strays();
            }),
            Step::Cancel { id, symbol, venue_id } => self.spawn(async move |desk| {
                let rest = desk.rest_for_cancels();
                let result = match venue_id {
                    Some(venue_id) => desk.market.cancel(&rest, symbol, &venue_id).await,
                    None => desk.market.cancel_by_client_id(&rest, symbol, &id).await,
                };
                desk.note_cancel(id.as_str(), result.as_ref().err());
                desk.tracker.borrow_mut().handle_cancelled(&id, result, desk.rest.now());
            }),
            Step::Sweep { symbols, expected } => self.spawn(async move |desk| {
                let lists = if symbols.len() > SYMBOLS_LISTED_SINGLY {
                    vec![None]
                } else {
                    symbols.into_iter().map(Some).collect()
                };
                let listed = try_join_all(
                    lists.into_iter().map(|symbol| desk.market.open_orders(&desk.sweeps, symbol)),
                )
                .await;
                desk.note_query("the open orders", listed.as_ref().err());
                desk.tracker.borrow_mut().handle_swept(
                    expected,
                    listed.ok().map(|lists| lists.concat()),
                    desk.rest.now(),
                );
            }),
        }
    }

    /// Lets placements and cancels finish, for at most `patience`, and then closes the stream.
    pub async fn close(self: &Rc<Self>, patience: Duration) {
        let holders = self.holders.borrow().len();
        (0..holders).for_each(|holder| self.exit(holder));
        self.act();
        if tokio::time::timeout(patience, self.until(|| !self.tracker.borrow().is_writing())).await.is_err() {
            let (venue, credential) = (self.rest.venue(), self.key.name);
            tracing::error!(
                event = "orders_left",
                venue,
                credential,
                "stopping with orders or cancels unconfirmed; see `moorline order open`"
            );
            // What still waits ends here, so that the next start need not wonder whether it left.
            self.withdrawals.borrow().values().for_each(|signal| signal.notify_one());
            let _ = tokio::time::timeout(
                WITHDRAWAL_PATIENCE,
                self.until(|| self.withdrawals.borrow().is_empty()),
            )
            .await;
        }
        self.line.get().into_iter().for_each(|line| line.close());
    }

    /// Writes what is left for the journal and for other hosts, once no call is under way.
    pub async fn finish(&self) {
        self.scribe.flush();
        while self.scribe.is_busy() && !self.scribe.journal.is_stalled() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.publish_last_total().await;
    }
}

fn log_doubt(event: &Event) {
    if let Event::Order(order) = event
        && order.state == OrderState::Unknown
    {
        let cause = order.error.as_ref().map(ToString::to_string);
        tracing::warn!(event = "order_unknown", venue = order.venue, symbol = order.symbol, order = %order.id, cause, "finding out what became of it");
    }
}
