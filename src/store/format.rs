//! The version of what the state directory holds, and the upgrade from the one before.
//!
//! Each database is upgraded in one transaction, while the directory's lock is held. A kill therefore leaves each
//! in one format or the other, and the next start carries on. `limits.db` goes first, since an older release opens
//! it first and refuses to start once it is newer.

use rusqlite::Connection;

use super::{journal, limits};

/// The version of everything in the directory, kept as each database's `user_version`.
pub(super) const FORMAT: u32 = 2;

/// Ends the name of each process that knows format 2. The names of the first release have no suffix.
const NAME_SUFFIX: &str = "-f2";

/// One database of the state directory.
pub(super) struct Layout {
    pub file: &'static str,
    /// Its tables in format 1. A new database starts from these too, so that there is one way to format 2.
    format_1: &'static str,
    to_format_2: fn(&Connection) -> rusqlite::Result<()>,
    /// Sets up a connection for everyday use.
    pub configure: fn(&Connection) -> rusqlite::Result<()>,
}

/// Its records are the same in both formats, since hosts of both releases may share them through Redis.
pub(super) const LIMITS: Layout = Layout {
    file: "limits.db",
    format_1: limits::SCHEMA,
    to_format_2: |_| Ok(()),
    configure: limits::configure,
};

pub(super) const ORDERS: Layout = Layout {
    file: "orders.db",
    format_1: journal::SCHEMA,
    to_format_2: journal::upgrade_to_format_2,
    configure: journal::configure,
};

impl Layout {
    /// Brings a database from format `from`, which is 0 for an empty one, to the current format.
    pub fn upgrade(&self, database: &Connection, from: u32) -> rusqlite::Result<()> {
        let transaction =
            rusqlite::Transaction::new_unchecked(database, rusqlite::TransactionBehavior::Immediate)?;
        if from == 0 {
            transaction.execute_batch(self.format_1)?;
        }
        (self.to_format_2)(&transaction)?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
        transaction.commit()
    }
}

pub(super) fn version(database: &Connection) -> rusqlite::Result<u32> {
    database.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// A real write that changes nothing.
pub(super) fn try_writing(database: &mut Connection) -> rusqlite::Result<()> {
    let transaction = database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    transaction.pragma_update(None, "user_version", version(&transaction)?)?;
    transaction.commit()
}

pub(super) fn tables(database: &Connection) -> rusqlite::Result<Vec<String>> {
    let select = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
    database.prepare(select)?.query_map([], |row| row.get(0))?.collect()
}

/// A name for this process that no other has had.
pub(super) fn new_process_name() -> String {
    format!("{}-{:08x}{NAME_SUFFIX}", std::process::id(), rand::random::<u32>())
}

pub(super) fn is_of_older_release(process: &str) -> bool {
    !process.contains(NAME_SUFFIX)
}

/// The operating system's id in a process's name.
pub(super) fn pid_of(process: &str) -> &str {
    process.split('-').next().unwrap_or(process)
}
