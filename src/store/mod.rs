//! The state directory: spend and bans, the order journal, the halt, and which processes are alive.
//!
//! ```text
//! limits.db      one record of spend and bans for each venue address
//! orders.db      the order journal
//! processes/     a file for each running process, locked for as long as it lives
//! halt           present while new orders are halted
//! lock           held while a process opens the directory; not empty once the databases exist
//! ```

mod caps;
mod format;
mod journal;
mod limits;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "redis")]
mod totals;

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use moorline_actors::store::StoreError;
use rusqlite::{Connection, ErrorCode};

use self::format::{FORMAT, Layout};
pub(crate) use self::journal::SqliteJournal;
pub(crate) use self::limits::SqliteStore;
#[cfg(feature = "redis")]
pub(crate) use self::redis::RedisStore;

const OPEN_WITHIN: Duration = Duration::from_secs(5);

/// This process's place in a state directory.
pub(crate) struct StateDir {
    path: PathBuf,
    process: String,
    /// The operating system lets go of this lock when the process ends, however it ends.
    _alive: File,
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

fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

fn open_private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(false).open(path)
}

/// Blocks or allows new orders in every process that uses the directory.
#[cfg(feature = "cli")]
pub(crate) fn set_halted(path: &Path, halted: bool) -> Result<(), StoreError> {
    let done = match halted {
        true => create_private_dir(path).and_then(|()| open_private_file(&path.join("halt"))?.sync_all()),
        false => fs::remove_file(path.join("halt"))
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }),
    };
    done.map_err(|error| unwritable(path, error))
}

/// If the answer cannot be had, orders stay halted.
pub(crate) fn is_halted(path: &Path) -> bool {
    path.join("halt").try_exists().unwrap_or(true)
}

/// Whether any process that uses the directory is running.
#[cfg(feature = "cli")]
pub(crate) fn is_in_use(path: &Path) -> bool {
    live_processes(path).next().is_some()
}

/// The names of the running processes that use the directory.
fn live_processes(path: &Path) -> impl Iterator<Item = String> {
    let files = fs::read_dir(path.join("processes")).into_iter().flatten().flatten();
    files.filter(|file| is_held(&file.path())).map(|file| file.file_name().to_string_lossy().into_owned())
}

/// Whether the process whose file this is still runs.
fn is_held(file: &Path) -> bool {
    match File::open(file) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

pub(crate) fn open(path: &Path) -> Result<(SqliteStore, SqliteJournal), StoreError> {
    let io_error = |error| unwritable(path, error);
    create_private_dir(&path.join("processes")).map_err(io_error)?;
    let mut lock = open_private_file(&path.join("lock")).map_err(io_error)?;
    let began = Instant::now();
    while let Err(error) = lock.try_lock() {
        match error {
            TryLockError::WouldBlock if began.elapsed() < OPEN_WITHIN => {
                std::thread::sleep(Duration::from_millis(2))
            }
            TryLockError::WouldBlock => {
                return Err(failed(path, "another Moorline process is stuck opening it"));
            }
            TryLockError::Error(error) => return Err(io_error(error)),
        }
    }
    let process = format::new_process_name();
    let alive = open_private_file(&path.join("processes").join(&process)).map_err(io_error)?;
    alive.lock().map_err(io_error)?;
    let dir = Arc::new(StateDir { path: path.to_owned(), process, _alive: alive });
    for entry in fs::read_dir(path.join("processes")).map_err(io_error)?.flatten() {
        if !dir.is_alive(&entry.file_name().to_string_lossy()) {
            let _ = fs::remove_file(entry.path());
        }
    }

    let is_new = lock.metadata().map_err(io_error)?.len() == 0;
    let store = SqliteStore::new(dir.database(&format::LIMITS, is_new)?, dir.clone())?;
    let journal = SqliteJournal::new(dir.database(&format::ORDERS, is_new)?, dir.clone(), store.clock)?;
    if is_new {
        lock.write_all(b"moorline\n").map_err(io_error)?;
    }
    Ok((store, journal))
}

impl StateDir {
    fn is_alive(&self, process: &str) -> bool {
        process == self.process || is_held(&self.path.join("processes").join(process))
    }

    fn error(&self, error: &rusqlite::Error) -> StoreError {
        sql_error(&self.path, error)
    }

    /// A process of the older release would go on writing format 1 into an upgraded database.
    fn check_that_no_older_release_runs(&self) -> Result<(), StoreError> {
        let older: Vec<_> =
            live_processes(&self.path).filter(|name| format::is_of_older_release(name)).collect();
        if older.is_empty() {
            return Ok(());
        }
        let pids: Vec<_> = older.iter().map(|name| format::pid_of(name)).collect();
        Err(failed(
            &self.path,
            format_args!(
                "it has to be upgraded, and an older Moorline still uses it (process {}); stop that first",
                pids.join(", ")
            ),
        ))
    }

    fn database(&self, layout: &Layout, may_create: bool) -> Result<Connection, StoreError> {
        let name = layout.file;
        let file = self.path.join(name);
        // Closing any handle on a database drops this process's locks on it, so only a new one is touched.
        if !file.exists() {
            open_private_file(&file).map_err(|error| unwritable(&self.path, error))?;
        }
        let open = || {
            let database = Connection::open(&file)?;
            database.busy_timeout(OPEN_WITHIN)?;
            // The log grows while a frozen process keeps it from being folded in, and would never shrink again.
            database.pragma_update(None, "journal_size_limit", 4 << 20)?;
            let version = format::version(&database)?;
            if version == 0 && may_create {
                database.pragma_update(None, "journal_mode", "wal")?;
            }
            let check: String = database.pragma_query_value(None, "quick_check", |row| row.get(0))?;
            Ok((database, version, check))
        };
        let (database, version, check) = open().map_err(|error| self.error(&error))?;
        if version == 0 && !may_create {
            return Err(damaged(&self.path, format_args!("{name} is missing or empty")));
        }
        if version > FORMAT {
            let problem = format_args!("a newer Moorline wrote it, in format {version}; upgrade this one");
            return Err(failed(&self.path, problem));
        }
        if check != "ok" {
            return Err(damaged(&self.path, format_args!("{name} fails its check")));
        }
        if version < FORMAT {
            self.check_that_no_older_release_runs()?;
            layout.upgrade(&database, version).map_err(|error| self.error(&error))?;
        }
        Ok(database)
    }
}
