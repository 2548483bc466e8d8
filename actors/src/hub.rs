//! Starts and stops a runtime's threads: one for each venue and strategy, telemetry, and the stores.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use actix::{Actor, Addr, Supervised, System};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tracing::subscriber::NoSubscriber;

use crate::client::Client;
use crate::events::Events;
use crate::halt::Halt;
use crate::inbox::Inbox;
use crate::journal_health;
use crate::limit::Caller;
pub use crate::orders::Caps;
pub use crate::proxy::{BadProxy, Proxy, ProxySetting};
pub use crate::setup::{KeyName, KeySetup, OtherKeys, VenueSetup};
use crate::site::{Commons, Run, Site, SiteHandle};
use crate::store::{Clock, Finish, Journal, SharedTotals, Store, StoreError, Worker};
use crate::strategy::{Host, Strategy};
use crate::supervisor::{Author, End, Supervisor};
use crate::task;
use crate::telemetry::status::Trouble;
use crate::telemetry::{self, Reporter, Telemetry};
pub use crate::telemetry::{Courier, Monitor};
use crate::topic::intern;
pub use crate::transport::{Resolver, system_resolver};

/// How long a stop waits for the strategies' callbacks to return.
const STRATEGY_PATIENCE: Duration = Duration::from_secs(5);
/// Longer than a venue waits for its last orders.
const VENUE_PATIENCE: Duration = Duration::from_secs(25);

/// Makes a strategy, at the start and again after each crash.
pub type Factory = Box<dyn FnMut() -> Box<dyn Strategy> + Send>;

/// Everything that a hub is started with.
pub struct Setup {
    /// The venues.
    pub venues: Vec<VenueSetup>,
    /// Where spend and bans are kept.
    pub store: Box<dyn Store>,
    /// Where orders are kept.
    pub journal: Box<dyn Journal>,
    /// Where hosts share their totals against `max_period_value`, if they do.
    pub totals: Option<Box<dyn SharedTotals>>,
    /// Whether new orders are halted, which the store keeps up to date.
    pub halt: Halt,
    /// Callers' shares of the quota, by lower-case name; 1 for any other.
    pub shares: HashMap<String, f64>,
    /// How host names are resolved.
    pub resolver: Resolver,
}

/// Why a hub wants to be stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// A strategy asked for it.
    Asked,
    /// Every strategy has been given up.
    AllFailed,
}

/// The running actors. Dropping it stops them in order.
pub struct Hub {
    sites: Arc<[SiteHandle]>,
    clock: Clock,
    shares: HashMap<String, f64>,
    supervisor: Supervisor,
    reporter: Reporter,
    monitor: Monitor,
    halt: Halt,
    ending: Arc<watch::Sender<Option<Ending>>>,
    working: Arc<Mutex<usize>>,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    strategies: Vec<Stoppable>,
    venues: Vec<Stoppable>,
    services: Vec<Stoppable>,
    workers: Vec<Finish>,
}

/// Shows problems that are found outside the actors, from any thread.
#[derive(Clone)]
pub struct Problems(Reporter);

impl Problems {
    /// Shows a problem until it is cleared.
    pub fn raise(&self, kind: Trouble, subject: &str, detail: &str) {
        self.0.raise(kind, subject, detail);
    }

    /// Shows something that has happened as a problem for the next few minutes.
    pub fn raise_briefly(&self, kind: Trouble, subject: &str, detail: &str) {
        self.0.raise_briefly(kind, subject, detail);
    }

    /// Ends a problem, if it stands.
    pub fn clear(&self, kind: Trouble, subject: &str) {
        self.0.clear(kind, subject);
    }
}

/// Work in an actix system. Dropping `stop` tells it to finish.
struct Stoppable {
    name: String,
    stop: Option<oneshot::Sender<()>>,
    /// Nothing is sent: it hangs up once the work has ended.
    ended: Mutex<mpsc::Receiver<()>>,
}

fn thread_error(error: std::io::Error) -> StoreError {
    StoreError(format!("a thread cannot be started: {error}"))
}

/// Our threads log to wherever the thread that started them does.
pub fn start_thread(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    let logs =
        tracing::dispatcher::get_default(|logs| Some(logs.clone()).filter(|logs| !logs.is::<NoSubscriber>()));
    thread::Builder::new().name(name.replace('\0', "")).spawn(move || {
        let _logs = logs.as_ref().map(tracing::dispatcher::set_default);
        body();
    })
}

/// Runs `body` on a thread of its own.
fn spawn(
    name: &str,
    body: impl AsyncFnOnce(oneshot::Receiver<()>) + Send + 'static,
) -> Result<Stoppable, StoreError> {
    let ((stop, stopped), (running, ended)) = (oneshot::channel(), mpsc::channel());
    let thread = start_thread(name, move || {
        System::new().block_on(body(stopped));
        drop(running);
    });
    thread
        .map(|_| Stoppable { name: name.into(), stop: Some(stop), ended: ended.into() })
        .map_err(thread_error)
}

/// Runs `body` on a venue's thread.
fn spawn_at(
    site: &SiteHandle,
    name: &str,
    body: impl AsyncFnOnce(oneshot::Receiver<()>) + Send + 'static,
) -> Stoppable {
    let ((stop, stopped), (running, ended)) = (oneshot::channel(), mpsc::channel());
    site.calls.do_send(Run::<Site>(Box::new(move |_| {
        actix_rt::spawn(async move {
            body(stopped).await;
            drop(running);
        });
    })));
    Stoppable { name: name.into(), stop: Some(stop), ended: ended.into() }
}

impl Hub {
    /// Starts every venue, once its stored spend and bans are loaded. It blocks for that long.
    pub fn start(setup: Setup) -> Result<Hub, StoreError> {
        let clock = setup.store.clock();
        let (store, finish_store) = Worker::start("moorline-store", setup.store).map_err(thread_error)?;
        let (journal, finish_journal) =
            Worker::start("moorline-journal", setup.journal).map_err(thread_error)?;
        let (reporter, notes) = telemetry::channel();
        let supervisor = Supervisor::new(reporter.clone());
        let mut hub = Hub {
            sites: Arc::default(),
            clock,
            shares: setup.shares,
            supervisor: supervisor.clone(),
            reporter: reporter.clone(),
            monitor: Monitor::new(&reporter, supervisor.clone()),
            halt: setup.halt.clone(),
            ending: Arc::default(),
            working: Arc::default(),
            inboxes: Mutex::default(),
            strategies: Vec::new(),
            venues: Vec::new(),
            services: Vec::new(),
            workers: vec![finish_store, finish_journal],
        };
        let totals = setup.totals.map(|totals| Worker::start("moorline-totals", totals));
        let (totals, finish_totals) = totals.transpose().map_err(thread_error)?.unzip();
        hub.workers.extend(finish_totals);
        let commons = Commons {
            store,
            journal,
            totals,
            desks: Default::default(),
            clock,
            resolver: setup.resolver,
            supervisor: supervisor.clone(),
            reporter,
            halt: setup.halt.clone(),
        };
        let watch_journal = journal_health::keep_watching(commons.journal.clone(), hub.reporter.clone());
        let (monitor, store) = (hub.monitor.clone(), commons.store.clone());
        hub.services.push(spawn("moorline-telemetry", async move |stopped| {
            supervisor.start("telemetry".into(), Telemetry::new(notes, monitor.clone()));
            task::spawn("watching the journal", watch_journal);
            task::spawn("logging the halt", setup.halt.keep_logging());
            monitor.keep_history(store, stopped).await;
        })?);
        let mut sites = Vec::new();
        for venue in setup.venues {
            let (commons, (report, started)) = (commons.clone(), mpsc::channel());
            hub.venues.push(spawn(venue.name, async move |stopped| {
                match Site::start(Arc::new(venue), commons).await {
                    Ok((site, handle)) => {
                        let _ = report.send(Ok(handle));
                        let _ = stopped.await;
                        site.stop().await;
                    }
                    Err(error) => drop(report.send(Err(error))),
                }
            })?);
            sites.push(
                started.recv().map_err(|_| StoreError("a venue's thread failed as it started".into()))??,
            );
        }
        hub.sites = sites.into();
        Ok(hub)
    }

    /// A way to use the venues under this name, and the events that it brings.
    pub fn client(&self, name: &str) -> (Client, Events) {
        let caller = Caller {
            name: intern(name),
            share: self.shares.get(&name.to_lowercase()).copied().unwrap_or(1.0),
        };
        let client = Client::new(
            caller,
            self.sites.clone(),
            self.clock,
            self.ending.clone(),
            self.reporter.clone(),
            self.halt.clone(),
        );
        let mut inboxes = self.inboxes.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.push(Arc::downgrade(client.inbox()));
        (client.clone(), Events::new(client))
    }

    /// A way in for other programs' traffic to a venue. `patience` is how long their streams may be down.
    pub fn relay(&self, venue: &str, patience: Duration) -> Option<crate::relay::Relay> {
        let site = self.sites.iter().find(|site| site.setup.name == venue)?;
        crate::relay::Relay::open(site.clone(), self.shares.clone(), patience)
    }

    /// Runs each strategy as a supervised actor, on a thread of its own or of the venue that has it inline.
    pub fn start_strategies(&mut self, strategies: Vec<(String, Factory)>) -> Result<(), StoreError> {
        *self.working.lock() += strategies.len();
        // Commands such as `watch` read the same settings, and have no strategies.
        for strategy in
            self.sites.iter().flat_map(|site| &site.setup.inline).filter(|_| !strategies.is_empty())
        {
            if !strategies.iter().any(|(name, _)| name.to_lowercase() == *strategy) {
                tracing::warn!(
                    event = "inline_unknown",
                    strategy,
                    "`inline` names no strategy of this program"
                );
            }
        }
        for (name, factory) in strategies {
            let ((client, events), supervisor) = (self.client(&name), self.supervisor.clone());
            let (working, ending, actor) =
                (self.working.clone(), self.ending.clone(), format!("strategy/{name}"));
            let body = async move |stopped: oneshot::Receiver<()>| {
                let (_, life) = supervisor.supervise(
                    actor.clone(),
                    Author::User,
                    Host::new(factory, client.clone(), events),
                );
                actix_rt::spawn(async move {
                    let _ = stopped.await;
                    supervisor.retire(&actor);
                });
                if life.await == End::Failed {
                    client.abandon();
                    let mut working = working.lock();
                    *working -= 1;
                    if *working == 0 {
                        ending.send_replace(Some(Ending::AllFailed));
                    }
                }
            };
            let host = self.sites.iter().find(|site| site.setup.inline.contains(&name.to_lowercase()));
            self.strategies.push(match host {
                Some(site) => spawn_at(site, &name, body),
                None => spawn(&name, body)?,
            });
        }
        Ok(())
    }

    /// Runs `body` in an actix system on a thread of its own. It is told to finish once the venues have stopped.
    pub fn start_service(
        &mut self,
        name: &str,
        body: impl AsyncFnOnce(oneshot::Receiver<()>) + Send + 'static,
    ) -> Result<(), StoreError> {
        self.services.push(spawn(name, body)?);
        Ok(())
    }

    /// Starts a user's own actor in the calling thread's actix system, and restarts it as a strategy would be.
    pub fn supervise<A>(&self, name: &str, actor: A) -> Addr<A>
    where
        A: Actor<Context = actix::Context<A>> + Supervised,
    {
        let (address, life) = self.supervisor.supervise(format!("actor/{name}"), Author::User, actor);
        actix_rt::spawn(life);
        address
    }

    /// Reads what telemetry collects.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// A way to add to the problems that telemetry shows.
    pub fn problems(&self) -> Problems {
        Problems(self.reporter.clone())
    }

    /// The names of the running actors.
    pub fn actors(&self) -> Vec<String> {
        self.supervisor.actors()
    }

    /// Makes an actor panic, as a fault drill. False if there is none of that name.
    pub fn crash(&self, actor: &str) -> bool {
        self.supervisor.crash(actor)
    }

    /// Ends when there is a reason to stop.
    pub async fn ending(&self) -> Ending {
        let ending = self.ending.subscribe().wait_for(Option::is_some).await.map(|ending| *ending);
        ending.ok().flatten().unwrap_or(Ending::Asked)
    }
}

/// Returns the work that outlasts `patience`.
fn stop(mut work: Vec<Stoppable>, patience: Duration) -> Vec<Stoppable> {
    work.iter_mut().for_each(|work| drop(work.stop.take()));
    let began = Instant::now();
    work.retain_mut(|work| {
        work.ended.get_mut().recv_timeout(patience.saturating_sub(began.elapsed()))
            == Err(RecvTimeoutError::Timeout)
    });
    work
}

impl Drop for Hub {
    fn drop(&mut self) {
        let stuck = stop(std::mem::take(&mut self.strategies), STRATEGY_PATIENCE);
        for Stoppable { name, .. } in &stuck {
            tracing::warn!(event = "strategy_stuck", strategy = name, "stopping without it");
        }
        // A strategy that is stuck inline holds its venue's thread for good.
        stop(std::mem::take(&mut self.venues), if stuck.is_empty() { Duration::MAX } else { VENUE_PATIENCE });
        stop(std::mem::take(&mut self.services), Duration::MAX);
        self.inboxes.lock().iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.close());
        self.workers.drain(..).for_each(|finish| finish());
    }
}
