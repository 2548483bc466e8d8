//! Records of spend and bans in SQLite, and the clock that the processes of a host agree on.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::store::{Change, Clock, Store, StoreError, Time, Transaction, Viewpoint};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::{Database, StateDir, damaged};

pub(super) const SCHEMA: &str = "
    CREATE TABLE records (key TEXT PRIMARY KEY, body TEXT NOT NULL);
    CREATE TABLE clock (id INTEGER PRIMARY KEY, boot INTEGER NOT NULL, seen INTEGER NOT NULL, wall INTEGER NOT NULL)";

/// Past this, the process goes on within its standing share and asks again.
const LOCK_WAIT: Duration = Duration::from_millis(200);

pub(super) fn configure(database: &Connection) -> rusqlite::Result<()> {
    database.busy_timeout(LOCK_WAIT)?;
    database.pragma_update(None, "synchronous", "normal")
}

/// This process's clock, and the clock of the times in the database.
///
/// They differ only if the directory was deleted, and another process made a new one with a clock of its own.
#[derive(Clone)]
pub(super) struct HostClock {
    own: Clock,
    stored_boot: Arc<AtomicI64>,
}

impl HostClock {
    pub fn stored(&self) -> Clock {
        Clock { boot: Time(self.stored_boot.load(Relaxed)) }
    }

    /// The caller holds the database's connection, so no change is under way.
    pub fn set_stored(&self, clock: Clock) {
        self.stored_boot.store(clock.boot.0, Relaxed);
    }
}

#[derive(Clone)]
pub(super) struct SqliteStore {
    pub(super) database: Database,
    pub(super) dir: Arc<StateDir>,
    pub(super) clock: HostClock,
    clock_saved: Time,
    is_locked: bool,
}

/// The clock's boot time, its last reading, and the wall clock's reading at that moment.
#[derive(Debug, Clone, Copy)]
struct Mark {
    boot: Time,
    seen: Time,
    wall: Time,
}

impl Mark {
    /// The boot time that carries the clock on. Within one boot the wall clock has no say, so that a step
    /// of it frees no quota and ends no ban.
    fn continued(self, uptime: Duration, wall: Time) -> Time {
        let (earlier_uptime, passed) = (self.seen - self.boot, wall - self.wall);
        let rebooted = uptime < earlier_uptime || passed >= uptime;
        if rebooted { self.seen + passed.max(uptime) - uptime } else { self.boot }
    }
}

fn wall() -> Time {
    Time(Timestamp::now().as_microsecond())
}

pub(super) fn save_clock(database: &Connection, clock: Clock) -> rusqlite::Result<()> {
    let mut save = database.prepare_cached("INSERT OR REPLACE INTO clock VALUES (1, ?, ?, ?)")?;
    save.execute((clock.boot.0, clock.now().0, wall().0)).map(drop)
}

impl SqliteStore {
    pub(super) fn new(shared: Database, dir: Arc<StateDir>) -> Result<SqliteStore, StoreError> {
        let prepare = || {
            let database = shared.lock();
            let read = |row: &rusqlite::Row<'_>| {
                Ok(Mark { boot: Time(row.get(0)?), seen: Time(row.get(1)?), wall: Time(row.get(2)?) })
            };
            let mark = database.query_row("SELECT boot, seen, wall FROM clock", [], read).optional()?;
            let fresh = Clock::from_wall();
            let clock =
                mark.map_or(fresh, |mark| Clock { boot: mark.continued(fresh.now() - fresh.boot, wall()) });
            if mark.is_none_or(|mark| mark.boot != clock.boot) {
                save_clock(&database, clock)?;
            }
            configure(&database)?;
            Ok(HostClock { own: clock, stored_boot: Arc::new(clock.boot.0.into()) })
        };
        let clock = prepare().map_err(|error| dir.error(&error))?;
        Ok(SqliteStore { database: shared, dir, clock, clock_saved: Time(0), is_locked: false })
    }

    #[cfg(feature = "cli")]
    pub(super) fn try_writing(&self) -> Result<(), StoreError> {
        super::format::try_writing(&mut self.database.lock()).map_err(|error| self.dir.error(&error))
    }

    fn swap(
        &mut self,
        database: &mut Connection,
        key: &str,
        change: Change<'_>,
    ) -> rusqlite::Result<Result<(), String>> {
        let dir = &self.dir;
        let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let record: Option<String> = transaction
            .prepare_cached("SELECT body FROM records WHERE key = ?")?
            .query_row([key], |row| row.get(0))
            .optional()?;
        let (now, is_alive) = (self.clock.own.now(), &|process: &str| dir.is_alive(process));
        let changed = match change(Transaction {
            record: record.as_deref(),
            now,
            process: &dir.process,
            is_alive,
            viewpoint: Viewpoint {
                ahead: self.clock.stored().boot.0 - self.clock.own.boot.0,
                ..Viewpoint::default()
            },
        }) {
            Ok(changed) => changed,
            Err(problem) => return Ok(Err(problem)),
        };
        if record.is_none() && changed.is_empty() {
            return Ok(Ok(()));
        }
        transaction
            .prepare_cached("INSERT INTO records VALUES (?1, ?2) ON CONFLICT DO UPDATE SET body = ?2")?
            .execute((key, changed))?;
        if now >= self.clock_saved + Duration::from_secs(1) {
            save_clock(&transaction, self.clock.stored())?;
            self.clock_saved = now;
        }
        transaction.commit().map(Ok)
    }
}

impl Store for SqliteStore {
    fn clock(&self) -> Clock {
        self.clock.own
    }

    fn is_halted(&self) -> bool {
        self.dir.is_halted()
    }

    fn is_locked(&self) -> bool {
        self.is_locked
    }

    fn update(&mut self, key: &str, durable: bool, change: Change<'_>) -> Result<(), StoreError> {
        let shared = self.database.connection.clone();
        let mut run = || {
            let database = &mut shared.lock();
            if !durable {
                return self.swap(database, key, change);
            }
            database.pragma_update(None, "synchronous", "full")?;
            let swapped = self.swap(database, key, change);
            database.pragma_update(None, "synchronous", "normal").and(swapped)
        };
        let swapped = run();
        self.is_locked = swapped
            .as_ref()
            .is_err_and(|error| error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy));
        let swapped = swapped.map_err(|error| self.dir.error(&error))?;
        swapped.map_err(|problem| damaged(&self.dir.path, format_args!("the record of {key}: {problem}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// How far the clock has moved, for a host that had been up ten hours at its last use.
    fn elapsed(uptime: Duration, wall: Time) -> Duration {
        let mark = Mark { boot: Time(0), seen: Time(0) + 10 * HOUR, wall: Time(0) + 1000 * HOUR };
        mark.continued(uptime, wall) + uptime - mark.seen
    }

    #[test]
    fn a_step_of_the_wall_clock_between_runs_does_not_move_the_clock() {
        assert_eq!(elapsed(11 * HOUR, Time(0) + 1005 * HOUR), HOUR);
        assert_eq!(elapsed(11 * HOUR, Time(0) + 900 * HOUR), HOUR);
    }

    #[test]
    fn after_a_reboot_the_wall_clock_says_how_long_the_host_was_down() {
        assert_eq!(elapsed(HOUR, Time(0) + 1003 * HOUR), 3 * HOUR);
        assert_eq!(elapsed(20 * HOUR, Time(0) + 1048 * HOUR), 48 * HOUR);
        assert_eq!(elapsed(HOUR, Time(0) + 5 * HOUR), HOUR, "a wall clock that was reset");
    }
}
