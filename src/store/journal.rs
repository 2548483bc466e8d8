//! The order journal in SQLite. Every commit is synced to disk.

use std::path::Path;
use std::sync::Arc;

use moorline_actors::NotSent;
use moorline_actors::store::{
    Clock, Denial, Entry, Journal, JournalWrite, Owner, StoreError, Time, Usage, Wanted, Written,
};
use rusqlite::{Connection, TransactionBehavior};
use rust_decimal::Decimal;

use super::caps::{self, Counts};
use super::{Database, StateDir, format};

/// The tables of format 1. They never change; [`upgrade_to_format_2`] builds on them.
pub(super) const SCHEMA: &str = "
    CREATE TABLE orders (
        account TEXT NOT NULL, file TEXT NOT NULL, strategy TEXT NOT NULL, id TEXT NOT NULL,
        process TEXT NOT NULL, open INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (account, id));
    CREATE TABLE ordered (
        account TEXT NOT NULL, currency TEXT NOT NULL, until INTEGER NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (account, currency, until))";

/// Turns the tables and rows of format 1 into format 2, inside the caller's transaction. A new journal passes here too.
pub(super) fn upgrade_to_format_2(journal: &Connection) -> rusqlite::Result<()> {
    journal.execute_batch(caps::SCHEMA)?;
    journal.execute_batch(
        "ALTER TABLE orders ADD COLUMN venue_id TEXT;
         ALTER TABLE orders ADD COLUMN saved INTEGER NOT NULL DEFAULT 0;
         UPDATE orders SET venue_id = (body ->> '$.order.symbol') || ' ' || (body ->> '$.venue_id')
         WHERE json_valid(body)",
    )
}

pub(super) fn configure(database: &Connection) -> rusqlite::Result<()> {
    database.pragma_update(None, "synchronous", "full")?;
    database.pragma_update(None, "fullfsync", true)
}

pub(crate) struct SqliteJournal {
    database: Database,
    dir: Arc<StateDir>,
    clock: Clock,
}

impl SqliteJournal {
    pub(super) fn new(
        database: Database,
        dir: Arc<StateDir>,
        clock: Clock,
    ) -> Result<SqliteJournal, StoreError> {
        configure(&database.lock()).map_err(|error| dir.error(&error))?;
        Ok(SqliteJournal { database, dir, clock })
    }
}

fn put(
    database: &Connection,
    owner: &Owner,
    entry: &Entry,
    process: &str,
    now: Time,
) -> rusqlite::Result<()> {
    let Owner { account, file, strategy } = owner;
    let venue_id = entry.venue_id.as_ref().map(ToString::to_string);
    let mut put =
        database.prepare_cached("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    put.execute((account, file, strategy, &entry.id, process, entry.open, &entry.body, venue_id, now.0))
        .map(drop)
}

fn remove(database: &Connection, counts: &mut Counts<'_>, account: &str, id: &str) -> rusqlite::Result<()> {
    database.prepare_cached("DELETE FROM orders WHERE account = ? AND id = ?")?.execute((account, id))?;
    counts.end_charge(account, id, None)
}

/// The entries of the owner's strategy, each with its settings file and the process that holds it.
fn entries_of(database: &Connection, owner: &Owner) -> rusqlite::Result<Vec<(String, String, Entry)>> {
    let read = |row: &rusqlite::Row<'_>| {
        let entry =
            Entry { id: row.get(2)?, open: row.get(3)?, body: row.get(4)?, venue_id: None, traded: None };
        Ok((row.get(0)?, row.get(1)?, entry))
    };
    database
        .prepare("SELECT file, process, id, open, body FROM orders WHERE account = ? AND strategy = ?")?
        .query_map((&owner.account, &owner.strategy), read)?
        .collect()
}

#[cfg(feature = "cli")]
impl SqliteJournal {
    /// Drops an entry that no living process holds. What is charged for it stays charged.
    pub fn forget(&mut self, id: &str) -> Result<(), StoreError> {
        let dir = &self.dir;
        let failed = |error| dir.error(&error);
        let mut database = self.database.lock();
        let transaction =
            database.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        let read = || -> rusqlite::Result<Vec<(String, String, String)>> {
            let mut select =
                transaction.prepare("SELECT id, account, process FROM orders ORDER BY open DESC")?;
            select.query_map([], |row| row.try_into())?.collect()
        };
        let entries = read().map_err(failed)?;
        let Some((id, account, process)) = entries.iter().find(|(known, ..)| known.eq_ignore_ascii_case(id))
        else {
            let some: Vec<_> = entries.iter().take(10).map(|(id, ..)| id.as_str()).collect();
            let others =
                if some.is_empty() { "it is empty".into() } else { format!("it has {}", some.join(", ")) };
            return Err(StoreError(format!(
                "the journal in {} has no order {id:?}; {others}",
                dir.path.display()
            )));
        };
        if dir.is_alive(process) {
            let pid = format::pid_of(process);
            return Err(StoreError(format!(
                "process {pid} follows order {id}, and would write it again; stop that first"
            )));
        }
        remove(&transaction, &mut Counts::new(&transaction, dir, self.clock.now()), account, id)
            .map_err(failed)?;
        transaction.commit().map_err(failed)
    }
}

impl Journal for SqliteJournal {
    fn adopt(&mut self, owner: &Owner, wanted: Wanted<'_>) -> Result<(), StoreError> {
        let dir = &self.dir;
        let failed = |error| dir.error(&error);
        let mut database = self.database.lock();
        let transaction =
            database.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        for (file, process, entry) in entries_of(&transaction, owner).map_err(failed)? {
            // The name of settings from text is no path.
            let is_missing = || Path::new(&file).is_absolute() && matches!(std::fs::exists(&file), Ok(false));
            if (file == owner.file || is_missing()) && !dir.is_alive(&process) && wanted(&entry, &file)? {
                let take = "UPDATE orders SET file = ?, process = ? WHERE account = ? AND id = ?";
                transaction
                    .execute(take, (&owner.file, &dir.process, &owner.account, &entry.id))
                    .map_err(failed)?;
                Counts::new(&transaction, dir, self.clock.now())
                    .adopt(&owner.account, &entry.id)
                    .map_err(failed)?;
            }
        }
        transaction.commit().map_err(failed)
    }

    fn try_writing(&mut self) -> Result<(), StoreError> {
        format::try_writing(&mut self.database.lock()).map_err(|error| self.dir.error(&error))
    }

    fn usage(&mut self, account: &str) -> Result<Usage, StoreError> {
        Counts::new(&self.database.lock(), &self.dir, self.clock.now())
            .usage(account)
            .map_err(|error| self.dir.error(&error))
    }

    fn write(&mut self, writes: &[JournalWrite]) -> Result<Vec<Written>, StoreError> {
        let (dir, halted) = (&self.dir, self.dir.is_halted());
        let mut database = self.database.lock();
        let mut write = || {
            let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let now = self.clock.now();
            let mut counts = Counts::new(&transaction, dir, now);
            let apply = |write: &JournalWrite| -> rusqlite::Result<Written> {
                match write {
                    JournalWrite::Admit(_, _, allowance) if halted && !allowance.forced => {
                        return Ok(Err(Denial::Other(NotSent::Halted)));
                    }
                    JournalWrite::Admit(owner, entry, allowance) => {
                        let answer = counts.admit(&owner.account, allowance)?;
                        if let (Ok(_), Some(entry)) = (&answer, entry) {
                            put(&transaction, owner, entry, &dir.process, now)?;
                        }
                        return Ok(answer);
                    }
                    JournalWrite::Update(owner, entry) => {
                        counts.handle_change();
                        put(&transaction, owner, entry, &dir.process, now)?;
                        if !entry.open {
                            counts.end_charge(&owner.account, &entry.id, entry.traded)?;
                        }
                    }
                    JournalWrite::Remove(owner, id) => remove(&transaction, &mut counts, &owner.account, id)?,
                    JournalWrite::EndCharge { account, id, traded } => {
                        counts.end_charge(account, id, *traded)?
                    }
                    JournalWrite::RenewCharges(account) => counts.renew(account)?,
                    JournalWrite::Note { account, order } => counts.note(account, order)?,
                }
                Ok(Ok(Decimal::ZERO))
            };
            let answers = writes.iter().map(apply).collect::<Result<_, _>>()?;
            transaction.commit().map(|()| answers)
        };
        write().map_err(|error| dir.error(&error))
    }
}
