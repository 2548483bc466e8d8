//! This process's place in a state directory: its lock file, its databases, and which other processes are alive.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use moorline_actors::store::StoreError;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;

use super::files::{FileId, LockedFile, create_private_dir, is_held, open_private_file};
use super::format::{self, FORMAT, Layout};
use super::halt::HostHalt;
use super::strategies::StrategyLocks;
use super::{damaged, failed, sql_error, unwritable};

const LOCK_WITHIN: Duration = Duration::from_secs(5);

pub(crate) struct StateDir {
    pub(super) path: PathBuf,
    pub(super) process: String,
    pub(super) halt: Arc<HostHalt>,
    /// False for a stand-in that keeps everything in memory, and must never wait for the disk.
    is_on_disk: bool,
    /// The operating system lets go of this lock when the process ends, however it ends.
    pub(super) alive: Mutex<Option<LockedFile>>,
    /// Dropped after `alive`, so that a successor which gets a strategy's lock can take over its orders.
    pub(super) strategies: StrategyLocks,
}

/// The directory's `lock`. While it is held, no other process opens, upgrades or restores the directory.
pub(super) struct DirectoryLock {
    file: File,
    /// Whether the databases have yet to be created.
    pub is_new: bool,
}

/// A connection that its user shares with the watcher, which replaces it if its file is deleted.
#[derive(Clone)]
pub(super) struct Database {
    pub layout: &'static Layout,
    pub connection: Arc<Mutex<Connection>>,
    pub file_id: Arc<Mutex<Option<FileId>>>,
}

impl Database {
    pub fn new(layout: &'static Layout, connection: Connection, file_id: Option<FileId>) -> Database {
        Database { layout, connection: Arc::new(connection.into()), file_id: Arc::new(file_id.into()) }
    }

    pub fn lock(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock()
    }
}

/// The names of the running processes that use the directory.
pub(super) fn live_processes(path: &Path) -> impl Iterator<Item = String> {
    let files = fs::read_dir(path.join("processes")).into_iter().flatten().flatten();
    files.filter(|file| is_held(&file.path())).map(|file| file.file_name().to_string_lossy().into_owned())
}

impl StateDir {
    pub(super) fn new(path: &Path) -> StateDir {
        // The program may change its working directory later.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        StateDir {
            process: format::new_process_name(),
            halt: Arc::new(HostHalt::new(&path)),
            is_on_disk: true,
            alive: Mutex::default(),
            strategies: StrategyLocks::new(&path),
            path,
        }
    }

    #[cfg(feature = "cli")]
    pub(super) fn in_memory(path: &Path) -> StateDir {
        StateDir { is_on_disk: false, ..StateDir::new(path) }
    }

    pub(super) fn is_alive(&self, process: &str) -> bool {
        process == self.process || !self.is_on_disk || is_held(&self.path.join("processes").join(process))
    }

    pub(super) fn is_halted(&self) -> bool {
        self.is_on_disk && self.halt.is_in_force()
    }

    pub(super) fn error(&self, error: &rusqlite::Error) -> StoreError {
        sql_error(&self.path, error)
    }

    fn io_error(&self, error: io::Error) -> StoreError {
        unwritable(&self.path, error)
    }

    /// Creates the directory if need be, takes its lock, and enters this process among the living.
    pub(super) fn enter(&self) -> Result<DirectoryLock, StoreError> {
        let io_error = |error| self.io_error(error);
        let processes = self.path.join("processes");
        create_private_dir(&processes).map_err(io_error)?;
        let file = open_private_file(&self.path.join("lock")).map_err(io_error)?;
        let began = Instant::now();
        while let Err(error) = file.try_lock() {
            match error {
                TryLockError::WouldBlock if began.elapsed() < LOCK_WITHIN => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                TryLockError::WouldBlock => {
                    return Err(failed(&self.path, "another Moorline process is stuck opening it"));
                }
                TryLockError::Error(error) => return Err(io_error(error)),
            }
        }
        let mut alive = self.alive.lock();
        if alive.as_ref().is_none_or(LockedFile::is_lost) {
            *alive = Some(LockedFile::lock(processes.join(&self.process)).map_err(io_error)?);
        }
        for entry in fs::read_dir(&processes).map_err(io_error)?.flatten() {
            if !self.is_alive(&entry.file_name().to_string_lossy()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let is_new = file.metadata().map_err(io_error)?.len() == 0;
        Ok(DirectoryLock { file, is_new })
    }

    /// From now on a missing database is damage, and never a fresh start.
    pub(super) fn mark_complete(&self, mut lock: DirectoryLock) -> Result<(), StoreError> {
        match lock.is_new {
            true => lock.file.write_all(b"moorline\n").map_err(|error| self.io_error(error)),
            false => Ok(()),
        }
    }

    /// Opens a database and checks it, in whichever format it has.
    pub(super) fn connect(&self, layout: &'static Layout, may_create: bool) -> Result<Database, StoreError> {
        let name = layout.file;
        let file = self.path.join(name);
        // Closing any handle on a database drops this process's locks on it, so only a new one is touched.
        if !file.exists() {
            open_private_file(&file).map_err(|error| self.io_error(error))?;
        }
        let file_id = FileId::at(&file);
        let open = || {
            let connection = Connection::open(&file)?;
            connection.busy_timeout(LOCK_WITHIN)?;
            // The log grows while a frozen process keeps it from being folded in, and would never shrink again.
            connection.pragma_update(None, "journal_size_limit", 4 << 20)?;
            let version = format::version(&connection)?;
            if version == 0 && may_create {
                connection.pragma_update(None, "journal_mode", "wal")?;
            }
            let check: String = connection.pragma_query_value(None, "quick_check", |row| row.get(0))?;
            Ok((connection, version, check))
        };
        let (connection, version, check) = open().map_err(|error| self.error(&error))?;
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
        Ok(Database::new(layout, connection, file_id))
    }

    /// Brings a database to the current format.
    pub(super) fn upgrade(&self, database: &Database) -> Result<(), StoreError> {
        let connection = database.lock();
        let version = format::version(&connection).map_err(|error| self.error(&error))?;
        if version == FORMAT {
            return Ok(());
        }
        self.check_that_no_older_release_runs()?;
        database.layout.upgrade(&connection, version).map_err(|error| self.error(&error))
    }

    /// A process of the older release would go on writing format 1 into an upgraded database.
    pub(super) fn check_that_no_older_release_runs(&self) -> Result<(), StoreError> {
        let older: Vec<_> =
            live_processes(&self.path).filter(|name| format::is_of_older_release(name)).collect();
        if older.is_empty() {
            return Ok(());
        }
        let pids = Vec::from_iter(older.iter().map(|name| format::pid_of(name))).join(", ");
        let problem = format_args!(
            "it has to be upgraded, and an older Moorline still uses it (process {pids}); stop that first"
        );
        Err(failed(&self.path, problem))
    }
}
