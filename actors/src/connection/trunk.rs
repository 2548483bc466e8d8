//! One socket for everything that a key streams, where the venue allows a key no more.
//!
//! The feed and the desk each become a tenant, and hear what they would from a socket of their own.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::{Rc, Weak};
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, Recipient, ResponseFuture, Supervised};
use tokio::sync::Notify;

use super::{Dialer, Happening, Line, News};
use crate::store::StoreError;
use crate::supervisor::attach;
use crate::time::Time;
use crate::topic::Topic;
use crate::venue::Item;

/// How often a process without the socket looks whether it has come free.
const ASK_FOR_SEAT: Duration = Duration::from_secs(1);
/// A store that has come back empty must learn of our socket again.
const RENEW_SEAT: Duration = Duration::from_secs(30);
const CLOSE_WITHIN: Duration = Duration::from_secs(3);

/// What an owner steers: a socket of its own, or its place on a shared one.
pub(crate) trait Carrier {
    fn want(&self, topics: BTreeSet<Topic>);
    fn close(&self);
    /// Why the socket last went down or declined a topic.
    fn last_problem(&self) -> Option<String>;
}

impl Carrier for Line {
    fn want(&self, topics: BTreeSet<Topic>) {
        Line::want(self, topics);
    }

    fn close(&self) {
        Line::close(self);
    }

    fn last_problem(&self) -> Option<String> {
        self.last_problem.borrow().clone()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Starting,
    Open,
    Down,
    Refused(String),
}

/// How a socket stands, or what a tenant has been told of that.
#[derive(Debug, Default)]
struct View {
    phase: Phase,
    confirmed: BTreeSet<Topic>,
    declined: BTreeSet<Topic>,
}

struct Tenant {
    trunk: Weak<Trunk>,
    id: u64,
    owner: Recipient<News>,
    wanted: RefCell<foldhash::HashSet<Topic>>,
    told: RefCell<View>,
}

struct Trunk {
    dialer: Dialer,
    name: String,
    /// The store's record of which processes hold a socket on this key.
    record: String,
    tenants: RefCell<Vec<Rc<Tenant>>>,
    view: RefCell<View>,
    line: RefCell<Option<Rc<Line>>>,
    /// The number of the line whose news counts.
    current: Cell<u64>,
    /// The last line's. Otherwise a bot that comes and goes would have us fight another program for the key.
    backoff: Cell<Option<(u32, Time)>>,
    seated: Cell<bool>,
    /// Whether a tenant has left since the actor last looked.
    vacated: Cell<bool>,
    changed: Notify,
}

/// A venue's shared sockets, by key.
#[derive(Default)]
pub(crate) struct Trunks(RefCell<HashMap<String, Weak<Trunk>>>);

impl Trunks {
    /// Waits for sockets without tenants to close. A venue may go on holding a key whose socket was cut.
    pub async fn close(&self) {
        let is_open = |trunk: &Weak<Trunk>| trunk.upgrade().is_some_and(|trunk| trunk.seated.get());
        let closed = async {
            while self.0.borrow().values().any(is_open) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = tokio::time::timeout(CLOSE_WITHIN, closed).await;
    }
}

impl Dialer {
    /// Carries topics for an owner: on the key's shared socket if it has one, else on a new one.
    pub fn connect(
        &self,
        name: String,
        id: u64,
        topics: BTreeSet<Topic>,
        owner: Recipient<News>,
    ) -> Rc<dyn Carrier> {
        let Some((login, key)) = self.rest.login().zip(self.rest.key.as_ref()) else {
            return self.start(name, id, topics, owner);
        };
        let record = format!("{} socket {}", self.rest.pipeline.setup.record, login.fingerprint());
        let mut trunks = self.rest.pipeline.trunks.0.borrow_mut();
        let trunk = trunks.get(&record).and_then(Weak::upgrade).unwrap_or_else(|| {
            let trunk = Rc::new(Trunk {
                dialer: self.clone(),
                name: key.name.to_owned(),
                record: record.clone(),
                tenants: RefCell::default(),
                view: RefCell::default(),
                line: RefCell::default(),
                current: Cell::new(0),
                backoff: Cell::new(None),
                seated: Cell::new(false),
                vacated: Cell::new(false),
                changed: Notify::new(),
            });
            self.supervisor
                .start(format!("{}/socket/{}", self.rest.venue(), key.name), Switchboard(trunk.clone()));
            trunks.insert(record, Rc::downgrade(&trunk));
            trunk
        });
        // An owner that closes one line and opens another in the same breath wants a new socket.
        if trunk.vacated.take() && trunk.view.borrow().phase == Phase::Open {
            trunk.current.set(trunk.current.get() + 1);
            trunk.enter(Phase::Down);
        }
        let (wanted, told) = Default::default();
        let tenant = Rc::new(Tenant { trunk: Rc::downgrade(&trunk), id, owner, wanted, told });
        trunk.tenants.borrow_mut().push(tenant.clone());
        tenant.want(topics);
        tenant
    }
}

impl Carrier for Tenant {
    fn want(&self, topics: BTreeSet<Topic>) {
        self.wanted.replace(topics.into_iter().collect());
        // A topic that was dropped and wanted again must be confirmed again.
        let mut told = self.told.borrow_mut();
        (told.confirmed, told.declined) = Default::default();
        // One that joins while there is no socket must hear of that, or it would never be polled.
        if told.phase != Phase::Open {
            told.phase = Phase::Starting;
        }
        self.trunk.upgrade().into_iter().for_each(|trunk| trunk.changed.notify_one());
    }

    fn close(&self) {
        let Some(trunk) = self.trunk.upgrade() else { return };
        trunk.tenants.borrow_mut().retain(|tenant| !std::ptr::eq(&**tenant, self));
        trunk.vacated.set(true);
        trunk.changed.notify_one();
    }

    fn last_problem(&self) -> Option<String> {
        self.trunk.upgrade()?.line.borrow().as_ref()?.last_problem()
    }
}

impl Tenant {
    fn tell(&self, what: Happening) {
        self.owner.do_send(News { connection: self.id, what });
    }

    fn catch_up(&self, view: &View) {
        let (mut told, wanted) = (self.told.borrow_mut(), self.wanted.borrow());
        if told.phase != view.phase {
            *told = View { phase: view.phase.clone(), ..View::default() };
            match &view.phase {
                Phase::Starting => {}
                Phase::Open => self.tell(Happening::Opened),
                Phase::Down => self.tell(Happening::Down),
                Phase::Refused(cause) => self.tell(Happening::Refused(cause.clone())),
            }
        }
        let [confirmed, declined] = [&view.confirmed, &view.declined]
            .map(|topics| BTreeSet::from_iter(topics.iter().copied().filter(|topic| wanted.contains(topic))));
        if confirmed != told.confirmed {
            self.tell(Happening::Confirmed(confirmed.clone()));
        }
        if !declined.is_subset(&told.declined) {
            self.tell(Happening::Declined(declined.clone()));
        }
        (told.confirmed, told.declined) = (confirmed, declined);
    }
}

impl Trunk {
    fn enter(&self, phase: Phase) {
        self.view.replace(View { phase, ..View::default() });
        self.brief();
    }

    fn brief(&self) {
        self.tenants.borrow().iter().for_each(|tenant| tenant.catch_up(&self.view.borrow()));
    }

    /// Takes or gives up one of the key's sockets in the store. False if live processes hold them all.
    async fn sit(&self, stay: bool) -> Result<bool, StoreError> {
        let pipeline = &self.dialer.rest.pipeline;
        let (venue, most) = (pipeline.setup.name, pipeline.setup.profile.stream.processes_per_key);
        let seats =
            pipeline.store.edit(self.record.clone(), move |holders: &mut Vec<(String, String)>, store| {
                let own = (store.process.to_owned(), venue.to_owned());
                holders.retain(|holder| *holder != own && (store.is_alive)(&holder.0));
                let seated = stay && holders.len() < most;
                holders.extend(seated.then_some(own));
                seated
            });
        seats.await
    }

    async fn hang_up(&self) {
        let Some(line) = self.line.borrow().clone() else { return };
        line.close();
        let _ = tokio::time::timeout(CLOSE_WITHIN, line.ended.notified()).await;
        self.backoff.set(line.backoff.get());
        self.line.take();
    }

    async fn serve(&self, news: Recipient<News>) {
        let (venue, mut explained) = (self.dialer.rest.venue(), false);
        loop {
            self.vacated.set(false);
            let wanted: BTreeSet<_> =
                self.tenants.borrow().iter().flat_map(|tenant| tenant.wanted.borrow().clone()).collect();
            let line = self.line.borrow().clone();
            match line {
                Some(line) if wanted.is_empty() || line.id != self.current.get() => {
                    self.current.set(line.id + 1);
                    if wanted.is_empty() {
                        self.enter(Phase::Starting);
                    }
                    self.hang_up().await;
                    continue;
                }
                Some(line) => line.want(wanted),
                None if wanted.is_empty() => {
                    if self.seated.get() {
                        let _ = self.sit(false).await;
                        self.seated.set(false);
                    }
                }
                None if self.seated.get() => {
                    let id = self.current.get();
                    let name = format!("{venue}/connection/{}-{id}", self.name);
                    let line = self.dialer.start(name, id, wanted, news.clone());
                    line.backoff.set(self.backoff.get());
                    self.line.replace(Some(line));
                }
                None => {
                    let seated = self.sit(true).await;
                    self.seated.set(matches!(seated, Ok(true)));
                    if matches!(seated, Ok(false)) && !std::mem::replace(&mut explained, true) {
                        tracing::warn!(
                            event = "socket_taken",
                            venue,
                            credential = self.name,
                            "another Moorline process has this key's socket, so this one polls until it is free. \
                             To stream in both, set `gateway` in that one and point `url` here at it"
                        );
                    }
                    if !self.seated.get() {
                        self.enter(Phase::Down);
                        let _ = tokio::time::timeout(ASK_FOR_SEAT, self.changed.notified()).await;
                    }
                    continue;
                }
            }
            self.brief();
            if tokio::time::timeout(RENEW_SEAT, self.changed.notified()).await.is_err() && self.seated.get() {
                let _ = tokio::time::timeout(ASK_FOR_SEAT, self.sit(true)).await;
            }
        }
    }

    /// Returns the emptied batch.
    async fn hand_on(&self, mut items: Vec<Item>) -> Vec<Item> {
        let mut tenants = self.tenants.borrow().clone();
        // Whoever wants the most comes last, and has the batch itself where the others have copies.
        tenants.sort_by_key(|tenant| tenant.wanted.borrow().len());
        for (index, tenant) in tenants.iter().enumerate() {
            let (wanted, is_last) =
                (|item: &Item| tenant.wanted.borrow().contains(&item.topic()), index + 1 == tenants.len());
            let share = if is_last {
                items.retain(wanted);
                std::mem::take(&mut items)
            } else {
                items.iter().filter(|item| wanted(item)).cloned().collect()
            };
            if !share.is_empty() {
                let emptied =
                    tenant.owner.send(News { connection: tenant.id, what: Happening::Items(share) }).await;
                if is_last {
                    items = emptied.unwrap_or_default();
                }
            }
        }
        items.clear();
        items
    }
}

struct Switchboard(Rc<Trunk>);

impl Actor for Switchboard {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let (trunk, news) = (self.0.clone(), ctx.address().recipient());
        attach(ctx, async move { trunk.serve(news).await });
    }
}

impl Supervised for Switchboard {
    /// A batch may have been lost, so the tenants must see a break.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.0.current.set(self.0.current.get() + 1);
        self.0.enter(Phase::Down);
    }
}

impl Handler<News> for Switchboard {
    type Result = ResponseFuture<Vec<Item>>;

    fn handle(&mut self, news: News, _: &mut Context<Self>) -> Self::Result {
        let trunk = self.0.clone();
        let broadcast =
            |what: fn() -> Happening| trunk.tenants.borrow().iter().for_each(|tenant| tenant.tell(what()));
        match news.what {
            _ if news.connection != trunk.current.get() => {}
            Happening::Items(items) => return Box::pin(async move { trunk.hand_on(items).await }),
            Happening::Opened => trunk.enter(Phase::Open),
            Happening::Down => trunk.enter(Phase::Down),
            Happening::Refused(cause) => trunk.enter(Phase::Refused(cause)),
            Happening::Confirmed(topics) => trunk.view.borrow_mut().confirmed = topics,
            Happening::Declined(topics) => trunk.view.borrow_mut().declined = topics,
            Happening::Garbled => broadcast(|| Happening::Garbled),
            Happening::ShutdownNotice => broadcast(|| Happening::ShutdownNotice),
        }
        trunk.brief();
        Box::pin(std::future::ready(Vec::new()))
    }
}
