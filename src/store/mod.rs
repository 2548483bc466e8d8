//! The state directory: spend and bans, the order journal, the halt, and which processes are alive.
//!
//! ```text
//! limits.db      one record of spend and bans for each venue address
//! orders.db      the order journal
//! processes/     a file for each running process, locked for as long as it lives
//! strategies/    a file for each strategy that can trade, locked while it runs
//! halt           present while new orders are halted
//! resumed        the stamp of the last resume
//! lock           held while a process opens the directory; not empty once the databases exist
//! ```

mod caps;
mod directory;
#[cfg(feature = "cli")]
pub(crate) mod emergency;
mod files;
mod format;
mod halt;
#[cfg(feature = "cli")]
pub(crate) mod halting;
mod journal;
mod limits;
#[cfg(feature = "redis")]
mod redis;
mod restore;
mod strategies;
#[cfg(feature = "redis")]
mod totals;
mod watcher;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use moorline_actors::hub::{Problems, start_thread};
use moorline_actors::store::{Halt, Journal, SharedTotals, Store, StoreError};
use rusqlite::ErrorCode;

use self::directory::{Database, StateDir};
use self::journal::SqliteJournal;
use self::limits::SqliteStore;
use self::restore::Contents;
pub(crate) use self::watcher::Watcher;
use crate::error::Error;

/// Longer than the waits for the directory's lock and a database's together.
const OPEN_WITHIN: Duration = Duration::from_secs(15);

/// Where a settings file keeps its state.
#[derive(Clone)]
pub(crate) struct Location {
    pub dir: PathBuf,
    #[cfg(feature = "redis")]
    pub shared: Option<crate::settings::shared::Shared>,
}

/// The state, open.
pub(crate) struct State {
    /// Spend, bans and tokens: in Redis if the settings name one, and else in the directory.
    pub store: Box<dyn Store>,
    pub journal: Box<dyn Journal>,
    pub totals: Option<Box<dyn SharedTotals>>,
    pub directory: Directory,
    /// Why Redis could not be reached as the state was opened, if it could not.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub redis_outage: Option<StoreError>,
    /// Why Redis will not work until it or the settings are changed, if it will not.
    redis_refusal: Option<StoreError>,
}

/// What a runtime needs of the state directory, apart from the two stores.
pub(crate) struct Directory(Contents);

/// Takes strategies' locks, from any thread.
#[derive(Clone)]
pub(crate) struct StrategyLocker {
    dir: Arc<StateDir>,
    /// Each account that the settings may trade with, together with the settings file.
    scopes: Arc<[String]>,
}

fn failed(path: &Path, error: impl Display) -> StoreError {
    StoreError(format!("the state in {} cannot be used: {error}", path.display()))
}

fn damaged(path: &Path, what: impl Display) -> StoreError {
    let advice = "it may have held a ban or orders in doubt. Check the venue, and then move the directory away to start afresh";
    failed(path, format_args!("it is damaged ({what}); {advice}"))
}

fn unwritable(path: &Path, error: impl Display) -> StoreError {
    failed(path, format_args!("{error}; make it a writable directory with free space, or set `state_dir`"))
}

fn no_answer(path: &Path) -> StoreError {
    failed(
        path,
        "it does not answer; its disk may be stalled, or a frozen Moorline process may hold its lock",
    )
}

fn thread_error(error: std::io::Error) -> StoreError {
    StoreError(format!("a thread cannot be started: {error}"))
}

fn sql_error(path: &Path, error: &rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => failed(
            path,
            "another Moorline process holds its lock and may be frozen; resume or end that process",
        ),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => damaged(path, error),
        Some(_) => unwritable(path, error),
    }
}

/// Runs `work` on a thread of its own, since a stalled disk holds a thread for good. `None` if it takes too long.
fn within<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>, StoreError> {
    let (sender, answer) = mpsc::channel();
    start_thread("moorline-open", move || drop(sender.send(work()))).map_err(thread_error)?;
    Ok(answer.recv_timeout(patience).ok())
}

fn open_databases(path: &Path) -> Result<(SqliteStore, Database), StoreError> {
    let dir = Arc::new(StateDir::new(path));
    let lock = dir.enter()?;
    let limits = dir.connect(&format::LIMITS, lock.is_new)?;
    dir.upgrade(&limits)?;
    let limits = SqliteStore::new(limits, dir.clone())?;
    let orders = dir.connect(&format::ORDERS, lock.is_new)?;
    dir.upgrade(&orders)?;
    dir.mark_complete(lock)?;
    Ok((limits, orders))
}

/// Drops an order's entry from the journal in a state directory.
#[cfg(feature = "cli")]
pub(crate) fn forget_order(path: &Path, id: &str) -> Result<(), StoreError> {
    let (limits, orders) = open_databases(path)?;
    SqliteJournal::new(orders, limits.dir.clone(), limits.clock())?.forget(id)
}

/// Opens the state, upgrading it if need be. A Redis that is merely down is no error.
pub(crate) fn open(location: &Location) -> Result<State, StoreError> {
    let own = location.clone();
    let open = move || {
        let (limits, orders) = open_databases(&own.dir)?;
        let dir = limits.dir.clone();
        let mut state = State::new(&own, limits, orders)?;
        state.redis_refusal.take().map_or(Ok(()), Err)?;
        // Whatever keeps this from working has failed the opening, or will show as a failing store.
        let _ = dir.halt.sync_with_directory();
        Ok(state)
    };
    within(OPEN_WITHIN, open)?.unwrap_or_else(|| Err(no_answer(&location.dir)))
}

impl Location {
    #[cfg(feature = "cli")]
    pub fn on_host(dir: PathBuf) -> Location {
        Location {
            dir,
            #[cfg(feature = "redis")]
            shared: None,
        }
    }
}

impl State {
    #[cfg_attr(not(feature = "redis"), allow(unused_variables))]
    fn new(location: &Location, limits: SqliteStore, orders: Database) -> Result<State, StoreError> {
        let dir = limits.dir.clone();
        let journal = SqliteJournal::new(orders.clone(), dir.clone(), limits.clock())?;
        let journal = Box::new(journal);
        let directory =
            Directory(Contents { dir, limits: limits.database.clone(), orders, clock: limits.clock.clone() });
        #[cfg(feature = "redis")]
        if let Some(shared) = &location.shared {
            let mut store = redis::RedisStore::new(shared, limits)?;
            let (redis_outage, redis_refusal) = match store.try_updating() {
                Ok(()) => (None, None),
                Err(redis::Failure::Down(error)) => (Some(error), None),
                Err(redis::Failure::Refused(error)) => (None, Some(error)),
            };
            let totals = Some(Box::new(store.totals()) as _);
            return Ok(State {
                store: Box::new(store),
                journal,
                totals,
                directory,
                redis_outage,
                redis_refusal,
            });
        }
        Ok(State {
            store: Box::new(limits),
            journal,
            totals: None,
            directory,
            redis_outage: None,
            redis_refusal: None,
        })
    }
}

impl Directory {
    pub fn halt(&self) -> Halt {
        self.0.dir.halt.published.clone()
    }

    pub fn strategy_locker(&self, scopes: Vec<String>) -> StrategyLocker {
        StrategyLocker { dir: self.0.dir.clone(), scopes: scopes.into() }
    }

    /// Follows the halt, and writes the directory back if it is deleted.
    pub fn watch(self, problems: Problems) -> Result<Watcher, StoreError> {
        Watcher::start(self.0, problems)
    }
}

impl StrategyLocker {
    /// Fails if another process runs this strategy. It blocks while it waits for one that may be stopping.
    pub fn lock(&self, strategy: &str) -> Result<(), Error> {
        let (StrategyLocker { dir, scopes }, name) = (self.clone(), strategy.to_owned());
        let take = move || scopes.iter().try_for_each(|scope| dir.strategies.take(scope, &name));
        within(strategies::WAIT_FOR_STOPPING + OPEN_WITHIN, take)?
            .unwrap_or_else(|| Err(no_answer(&self.dir.path).into()))
    }
}
