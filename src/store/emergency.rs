//! The state for a command that cancels or looks at an account, which must start whatever has become of the store.
//!
//! It uses as much of the real state as answers in time. In place of the rest it has databases in memory, with
//! whatever records could still be read, so that the last bans and tokens hold.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use moorline_actors::hub::start_thread;
use moorline_actors::store::{Change, Clock, Store, StoreError, Transaction};
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::directory::{Database, StateDir};
use super::format::{self, Layout};
use super::limits::SqliteStore;
use super::{Location, State, no_answer, sql_error, thread_error, within};

/// A healthy directory opens in milliseconds, and a busy host needs the rest.
const OPEN_WITHIN: Duration = Duration::from_secs(2);
const READ_WITHIN: Duration = Duration::from_secs(1);

/// Opens the state, or stands in for it. Whatever it has to do without is logged as a warning.
pub(crate) fn open_or_stand_in(location: &Location) -> Result<State, StoreError> {
    let path = location.dir.clone();
    let (sender, opened) = mpsc::channel();
    let (orders_sender, orders_opened) = mpsc::channel();
    start_thread("moorline-open", move || match open_limits(&path) {
        Ok((limits, lock)) => {
            let dir = limits.dir.clone();
            let _ = sender.send(Ok(limits));
            let orders = dir.connect(&format::ORDERS, lock.is_new).and_then(|orders| {
                dir.upgrade(&orders)?;
                dir.mark_complete(lock)?;
                Ok(orders)
            });
            let _ = orders_sender.send(orders);
        }
        Err(error) => drop(sender.send(Err(error))),
    })
    .map_err(thread_error)?;

    let deadline = Instant::now() + OPEN_WITHIN;
    let limits = match opened.recv_timeout(OPEN_WITHIN).unwrap_or_else(|_| Err(no_answer(&location.dir))) {
        Ok(limits) => limits,
        Err(error) => return stand_in(location, &error),
    };
    let orders = orders_opened.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    let orders = orders.unwrap_or_else(|_| Err(no_answer(&location.dir))).or_else(|error| {
        tracing::warn!(event = "journal_skipped", %error, "going on without the order journal");
        in_memory(&format::ORDERS, &location.dir)
    })?;
    assemble(location, limits, orders)
}

/// The state in memory, in place of a directory that has failed with `error`.
pub(crate) fn stand_in(location: &Location, error: &StoreError) -> Result<State, StoreError> {
    tracing::warn!(event = "store_skipped", %error, "going on without it, with the bans and tokens that can still be read");
    let path = &location.dir;
    let limits = in_memory(&format::LIMITS, path)?;
    let file = path.join(format::LIMITS.file);
    for (insert, fields) in within(READ_WITHIN, move || readable_rows(&file))?.unwrap_or_default() {
        let _ = limits.lock().execute(insert, params_from_iter(fields));
    }
    let limits = SqliteStore::new(limits, Arc::new(StateDir::in_memory(path)))?;
    assemble(location, limits, in_memory(&format::ORDERS, path)?)
}

fn assemble(location: &Location, limits: SqliteStore, orders: Database) -> Result<State, StoreError> {
    let mut state = State::new(location, limits, orders)?;
    if let Some(refusal) = state.redis_refusal.take() {
        tracing::warn!(event = "store_skipped", error = %refusal, "going on with this host's copy of its records");
    }
    // A journal in memory would tell the other hosts that this one has traded nothing.
    state.totals = None;
    state.store = Box::new(PastDamage { store: state.store, replaced: HashMap::new() });
    Ok(state)
}

/// Opens `limits.db` and writes to it, since a database that is locked or full opens as any other does.
fn open_limits(path: &Path) -> Result<(SqliteStore, super::directory::DirectoryLock), StoreError> {
    let dir = Arc::new(StateDir::new(path));
    let lock = dir.enter()?;
    let limits = dir.connect(&format::LIMITS, lock.is_new)?;
    // Its records are the same in both formats, so the command can count together with the older release.
    if lock.is_new || dir.check_that_no_older_release_runs().is_ok() {
        dir.upgrade(&limits)?;
    }
    let limits = SqliteStore::new(limits, dir)?;
    // Busy siblings may keep the lock from one try.
    limits.try_writing().or_else(|_| limits.try_writing()).or_else(|_| limits.try_writing())?;
    Ok((limits, lock))
}

fn in_memory(layout: &'static Layout, path: &Path) -> Result<Database, StoreError> {
    let connection = Connection::open_in_memory().map_err(|error| sql_error(path, &error))?;
    layout.upgrade(&connection, 0).map_err(|error| sql_error(path, &error))?;
    Ok(Database::new(layout, connection, None))
}

/// The rows of `limits.db` up to any damage, each with the statement that inserts it. No writer blocks a reader.
fn readable_rows(file: &Path) -> Vec<(&'static str, Vec<Value>)> {
    const TABLES: [(&str, &str); 2] = [
        ("SELECT * FROM clock", "INSERT INTO clock VALUES (?, ?, ?, ?)"),
        ("SELECT * FROM records", "INSERT INTO records VALUES (?, ?)"),
    ];
    let mut rows = Vec::new();
    let Some(uri) = std::path::absolute(file).ok().and_then(|file| url::Url::from_file_path(file).ok())
    else {
        return rows;
    };
    let mut read = |options: &str| -> rusqlite::Result<()> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let database = Connection::open_with_flags(format!("{uri}{options}"), flags)?;
        database.busy_timeout(READ_WITHIN / 4)?;
        for (select, insert) in TABLES {
            let mut select = database.prepare(select)?;
            let columns = select.column_count();
            for fields in select.query_map([], |row| (0..columns).map(|column| row.get(column)).collect())? {
                rows.push((insert, fields?));
            }
        }
        Ok(())
    };
    // Reading the write-ahead log takes a file beside it, which a read-only or full disk refuses.
    let _ = read("").or_else(|_| read("?immutable=1"));
    rows
}

/// A store that goes on past a damaged record, with a fresh one in memory. The stored record is left as it is.
struct PastDamage {
    store: Box<dyn Store>,
    replaced: HashMap<String, String>,
}

impl Store for PastDamage {
    fn clock(&self) -> Clock {
        self.store.clock()
    }

    fn is_halted(&self) -> bool {
        self.store.is_halted()
    }

    fn is_locked(&self) -> bool {
        self.store.is_locked()
    }

    fn update(&mut self, key: &str, durable: bool, change: Change<'_>) -> Result<(), StoreError> {
        let replaced = &mut self.replaced;
        self.store.update(key, durable, &mut |transaction| {
            if !replaced.contains_key(key) {
                match change(Transaction { ..transaction }) {
                    Ok(text) => return Ok(text),
                    Err(error) => {
                        tracing::warn!(
                            event = "store_skipped",
                            record = key,
                            error,
                            "going on without a damaged record"
                        )
                    }
                }
            }
            let record = replaced.get(key).map(String::as_str);
            let text = change(Transaction { record, ..transaction })?;
            replaced.insert(key.to_owned(), text);
            Ok(transaction.record.unwrap_or_default().to_owned())
        })
    }
}
