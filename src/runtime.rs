//! Puts settings, stores and strategies together, and runs them.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use actix::{Actor, Addr, Recipient, Supervised};
use moorline_actors::hub::{Ending, Factory, Hub, Resolver, Setup, VenueSetup, system_resolver};
use moorline_actors::port::Port;
use moorline_actors::status::Trouble;
use moorline_actors::store::StoreError;
use moorline_actors::{Client, Event, Events, Status, Strategy};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::settings::{Settings, SettingsError};
use crate::signals::Signals;
use crate::store::{self, Location, State, StrategyLocker, Watcher};

/// A runtime that has yet to start.
#[must_use]
pub struct Runtime {
    settings: Settings,
    strategies: Vec<(String, Factory)>,
    problems: Vec<String>,
    resolver: Resolver,
}

impl Runtime {
    /// A runtime for the venues in these settings.
    pub fn new(settings: Settings) -> Runtime {
        Runtime { settings, strategies: Vec::new(), problems: Vec::new(), resolver: system_resolver() }
    }

    /// A runtime for the venues in this TOML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Runtime, Error> {
        Ok(Runtime::new(Settings::load(path)?))
    }

    /// Adds a strategy. `make` is called on the strategy's own thread, at the start and after each crash.
    pub fn strategy<S: Strategy>(self, name: &str, mut make: impl FnMut() -> S + Send + 'static) -> Runtime {
        #[derive(Clone, Deserialize)]
        struct NoSettings {}
        self.strategy_with(name, move |NoSettings {}| make())
    }

    /// Adds a strategy that is made from its `[strategies.NAME]` table. A bad table keeps the runtime from starting.
    pub fn strategy_with<T, S>(mut self, name: &str, mut make: impl FnMut(T) -> S + Send + 'static) -> Runtime
    where
        T: DeserializeOwned + Clone + Send + 'static,
        S: Strategy,
    {
        match self.settings.strategy::<T>(name) {
            Ok(settings) => {
                self.strategies.push((name.to_owned(), Box::new(move || Box::new(make(settings.clone())))))
            }
            Err(error) => self.problems.extend(error.problems),
        }
        self
    }

    /// Resolves host names with this in place of the operating system. It may block.
    pub fn resolver(
        mut self,
        resolve: impl Fn(&str, u16) -> std::io::Result<Vec<std::net::SocketAddr>> + Send + Sync + 'static,
    ) -> Runtime {
        self.resolver = Arc::new(resolve);
        self
    }

    /// Starts everything on threads of its own, and returns. It works with or without an async runtime.
    ///
    /// It fails if another process on this host already runs one of the strategies with the same account and settings
    /// file. It first waits a few seconds for that process to end, and up to a minute if that one is stopping.
    pub fn start(self) -> Result<Running, Error> {
        self.start_with(store::open)
    }

    pub(crate) fn start_with(
        self,
        open_state: impl FnOnce(&Location) -> Result<State, StoreError>,
    ) -> Result<Running, Error> {
        let Runtime { settings, strategies, mut problems, resolver } = self;
        problems.extend(
            settings.misspelt_tables(&Vec::from_iter(strategies.iter().map(|(name, _)| name.to_lowercase()))),
        );
        if !problems.is_empty() {
            return Err(SettingsError { file: settings.file, problems }.into());
        }
        let mut names = std::collections::HashSet::new();
        if let Some((name, _)) = strategies.iter().find(|(name, _)| !names.insert(name.to_lowercase())) {
            return Err(Error::DuplicateStrategy(name.clone()));
        }
        let _logs = crate::logs::FlushOnDrop;
        let venues: Vec<_> = settings.venues.iter().map(name_and_mode).collect();
        tracing::info!(event = "start", venues = venues.join(", "), state_dir = %settings.state_dir.display(), "starting");
        let State { store, journal, totals, directory, .. } = open_state(&settings.location())?;
        // Before the ports are opened, since a predecessor that is stopping still has those too.
        let locker = directory.strategy_locker(trading_scopes(&settings.venues));
        strategies.iter().try_for_each(|(name, _)| locker.lock(name))?;
        #[cfg(feature = "gateway")]
        let bound =
            settings.gateways.into_iter().map(crate::gateway::Bound::open).collect::<Result<Vec<_>, _>>()?;
        let alerts = settings.alerts.map(|webhook| (webhook, resolver.clone()));
        let halt = directory.halt();
        let mut hub = Hub::start(Setup {
            venues: settings.venues,
            store,
            journal,
            totals,
            halt,
            shares: settings.shares,
            resolver,
        })?;
        let watcher = directory.watch(hub.problems())?;
        #[cfg(feature = "gateway")]
        let gateways =
            bound.into_iter().map(|bound| bound.serve(&hub, &settings.access)).collect::<Result<_, _>>()?;
        alerts.map_or(Ok(()), |(webhook, resolver)| crate::alerts::start(&mut hub, webhook, resolver))?;
        #[cfg(feature = "dashboard")]
        let admin = settings
            .admin
            .and_then(|address| crate::admin::start(&mut hub, address, settings.access.clone()));
        #[cfg(not(feature = "dashboard"))]
        let admin = settings.admin;
        hub.start_strategies(strategies)?;
        Ok(Running {
            #[cfg(feature = "gateway")]
            gateways,
            hub,
            watcher,
            locker,
            refusal: Arc::default(),
            admin,
            _logs,
        })
    }

    /// Runs until Ctrl-C, SIGTERM or a hangup, and then stops in order. It logs to standard error unless a
    /// subscriber is set.
    ///
    /// It blocks. Inside an async runtime, use [`start`](Self::start) and [`Running::until_stopped`].
    pub fn run(self) -> Result<(), Error> {
        crate::init_logs();
        actix::System::new().block_on(async {
            let signals = Signals::listen()?;
            self.start()?.stop_after(signals).await
        })
    }
}

fn name_and_mode(venue: &VenueSetup) -> String {
    let mode = match venue.is_read_only() {
        _ if venue.dry_run => "dry run",
        true => "read-only",
        false => "real orders",
    };
    format!("{} ({mode})", venue.name)
}

/// Each account at which these venues can place real orders, together with the settings file.
fn trading_scopes(venues: &[VenueSetup]) -> Vec<String> {
    let mut scopes = Vec::new();
    for venue in venues.iter().filter(|venue| !venue.dry_run) {
        for key in venue.keys.iter().filter(|key| key.trading) {
            // One file may get its key from the environment. Unless it names the account, only the key tells which it is.
            let account = if key.account == "main" { &key.fingerprint } else { &key.account };
            scopes.push(format!("{} {account}\n{}", venue.record, venue.settings_file));
        }
    }
    // Two processes that start at once take the locks in one order, so that one of them gets all.
    scopes.sort();
    scopes
}

/// A runtime that has started. Dropping it stops everything in order, and waits for that.
#[must_use = "dropping it stops the runtime"]
pub struct Running {
    // Before the hub, so that bots' last writes are answered.
    #[cfg(feature = "gateway")]
    gateways: Vec<crate::gateway::Gateway>,
    hub: Hub,
    watcher: Watcher,
    locker: StrategyLocker,
    /// Why a port could not start, which ends the runtime.
    refusal: Arc<Mutex<Option<Error>>>,
    admin: Option<SocketAddr>,
    /// Last, so that the lines of the stop are written too.
    _logs: crate::logs::FlushOnDrop,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.watcher.handle_stopping();
    }
}

impl Running {
    /// Uses the venues from any code. Shares of the quota and journal entries go by `name`.
    ///
    /// Once its [`Events`] are dropped, its orders go to the next client of that name.
    pub fn client(&self, name: &str) -> (Client, Events) {
        self.hub.client(name)
    }

    /// Uses the venues by messages, from an actor in the calling thread's actix system.
    ///
    /// Like a strategy, a port does not run in two processes at once. The second stops before it takes a message, and
    /// [`until_stopped`](Self::until_stopped) then ends with [`Error::AlreadyRunning`].
    pub fn port(&self, name: &str, events: Recipient<Event>) -> Addr<Port> {
        let (client, own_events) = self.client(name);
        let (locker, refusal, problems) = (self.locker.clone(), self.refusal.clone(), self.hub.problems());
        let own = client.clone();
        let may_start = async move {
            let name = own.name();
            let Ok(locked) = tokio::task::spawn_blocking(move || locker.lock(name)).await else {
                return false;
            };
            let Err(error) = locked else { return true };
            tracing::error!(event = "port_refused", port = name, %error, "the port does not start");
            problems.raise(Trouble::ActorFailed, &format!("port/{name}"), &error.to_string());
            *refusal.lock() = Some(error);
            own.shut_down();
            false
        };
        Port::open_if(may_start, (client, own_events), events)
    }

    /// Starts your own actor in the calling thread's actix system. After a panic or a stop it comes back
    /// behind the same address; reset its state in [`Supervised::restarting`].
    pub fn supervise<A: Actor<Context = actix::Context<A>> + Supervised>(
        &self,
        name: &str,
        actor: A,
    ) -> Addr<A> {
        self.hub.supervise(name, actor)
    }

    /// Where the dashboard is, unless its port is off or was taken.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin
    }

    /// What the dashboard shows: problems, limits, feeds and actors.
    pub fn status(&self) -> Status {
        self.hub.monitor().status()
    }

    /// Where a venue's gateway listens: its common port, or with `bot` that bot's own. This is how to learn a port 0.
    #[cfg(feature = "gateway")]
    pub fn gateway(&self, venue: &str, bot: Option<&str>) -> Option<std::net::SocketAddr> {
        let gateway = self.gateways.iter().find(|gateway| gateway.venue().eq_ignore_ascii_case(venue))?;
        gateway.addresses.iter().find(|(_, owner)| owner.as_deref() == bot).map(|(address, _)| *address)
    }

    /// The names of the running actors, such as `upbit/credential/ip` and `strategy/grid`.
    pub fn actors(&self) -> Vec<String> {
        self.hub.actors()
    }

    /// Makes an actor panic, as a fault drill. False if there is none of that name.
    pub fn crash(&self, actor: &str) -> bool {
        self.hub.crash(actor)
    }

    /// Waits for Ctrl-C, SIGTERM, a hangup or a strategy's `shut_down`, and then stops in order.
    pub async fn until_stopped(self) -> Result<(), Error> {
        self.stop_after(Signals::listen()?).await
    }

    pub(crate) async fn stop_after(self, mut signals: Signals) -> Result<(), Error> {
        let ending = tokio::select! {
            () = signals.next() => Ending::Asked,
            ending = self.hub.ending() => ending,
        };
        tracing::info!(event = "stop", "stopping: strategies, then orders, sockets and the ledger");
        let failure = self
            .refusal
            .lock()
            .take()
            .or((ending == Ending::AllFailed).then_some(Error::AllStrategiesFailed));
        // Off this thread, so that the user's own actors go on hearing of their last orders.
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
        failure.map_or(Ok(()), Err)
    }

    /// Stops in order, and waits for that.
    pub fn stop(self) {}
}
