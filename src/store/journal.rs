//! The order journal in SQLite. Every commit is synced to disk.

use std::collections::HashMap;
use std::sync::Arc;

use moorline_actors::NotSent;
use moorline_actors::store::{Allowance, Clock, Entry, Journal, JournalWrite, Owner, StoreError, Time};
use rusqlite::{Connection, TransactionBehavior};
use rust_decimal::Decimal;

use super::{StateDir, is_halted};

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
pub(super) fn upgrade_to_format_2(_journal: &Connection) -> rusqlite::Result<()> {
    Ok(())
}

pub(crate) struct SqliteJournal {
    database: Connection,
    dir: Arc<StateDir>,
    clock: Clock,
}

impl SqliteJournal {
    pub(super) fn new(
        database: Connection,
        dir: Arc<StateDir>,
        clock: Clock,
    ) -> Result<SqliteJournal, StoreError> {
        let full = database
            .pragma_update(None, "synchronous", "full")
            .and_then(|()| database.pragma_update(None, "fullfsync", true));
        full.map_err(|error| dir.error(&error))?;
        Ok(SqliteJournal { database, dir, clock })
    }
}

fn put(database: &Connection, owner: &Owner, entry: &Entry, process: &str) -> rusqlite::Result<()> {
    let mut put = database.prepare_cached("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    put.execute((&owner.account, &owner.file, &owner.strategy, &entry.id, process, entry.open, &entry.body))
        .map(drop)
}

/// The entries of the owner's strategy, each with its settings file and the process that holds it.
fn entries_of(database: &Connection, owner: &Owner) -> rusqlite::Result<Vec<(String, String, Entry)>> {
    let read = |row: &rusqlite::Row<'_>| {
        Ok((row.get(0)?, row.get(1)?, Entry { id: row.get(2)?, open: row.get(3)?, body: row.get(4)? }))
    };
    database
        .prepare("SELECT file, process, id, open, body FROM orders WHERE account = ? AND strategy = ?")?
        .query_map((&owner.account, &owner.strategy), read)?
        .collect()
}

/// Counts an order against the account's caps, or says which it would pass.
fn charge(
    database: &Connection,
    dir: &StateDir,
    account: &str,
    allowance: &Allowance,
    now: Time,
) -> rusqlite::Result<Result<(), NotSent>> {
    if let Some(most) = allowance.open_orders {
        let mut select = database.prepare_cached("SELECT process, id, open FROM orders WHERE account = ?")?;
        let (mut held, mut alive) = (HashMap::<String, bool>::new(), HashMap::<String, bool>::new());
        for row in select.query_map([account], |row| row.try_into())? {
            let (process, id, open) = row?;
            // Nobody follows a dead process's orders, so only the venue's list says whether they are open.
            if *alive.entry(process).or_insert_with_key(|process| dir.is_alive(process)) {
                held.insert(id, open);
            }
        }
        let elsewhere = allowance.seen_open.iter().filter(|id| !held.contains_key(*id)).count();
        let open = (held.values().filter(|open| **open).count() + elsewhere) as u64;
        if open >= most {
            return Ok(Err(NotSent::OverCap(format!(
                "{open} orders are open or on their way, and `max_open_orders` is {most}"
            ))));
        }
    }
    let Some((currency, value, most, period)) = &allowance.value else { return Ok(Ok(())) };
    database
        .prepare_cached("DELETE FROM ordered WHERE account = ? AND until <= ?")?
        .execute((account, now.0))?;
    let read = |row: &rusqlite::Row<'_>| {
        let value = row.get_ref(1)?.as_str()?.parse::<Decimal>();
        Ok((
            row.get::<_, i64>(0)?,
            value.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?,
        ))
    };
    let mut select =
        database.prepare_cached("SELECT until, value FROM ordered WHERE account = ? AND currency = ?")?;
    let slices: HashMap<i64, Decimal> =
        select.query_map((account, currency), read)?.collect::<Result<_, _>>()?;
    let ordered = slices.values().fold(Decimal::ZERO, |sum, slice| sum.saturating_add(*slice));
    if ordered.saturating_add(*value) > *most {
        let (ordered, period) = (ordered.normalize(), humantime::format_duration(*period));
        return Ok(Err(NotSent::OverCap(format!(
            "{ordered} {currency} was ordered within {period}, and `max_period_value` is {most}"
        ))));
    }
    // Values are summed in hundredths of the period, so the table stays small however many orders there are.
    let slice = (Time(0) + *period / 100).0.max(1);
    let until = ((now + *period).0 / slice + 1) * slice;
    let total = slices.get(&until).copied().unwrap_or_default() + value;
    database.prepare_cached("INSERT OR REPLACE INTO ordered VALUES (?, ?, ?, ?)")?.execute((
        account,
        currency,
        until,
        total.to_string(),
    ))?;
    Ok(Ok(()))
}

impl Journal for SqliteJournal {
    fn adopt(
        &mut self,
        owner: &Owner,
        wanted: &dyn Fn(&Entry) -> Result<bool, StoreError>,
    ) -> Result<Vec<Entry>, StoreError> {
        let dir = &self.dir;
        let failed = |error| dir.error(&error);
        let transaction =
            self.database.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        let mut orphans = Vec::new();
        for (file, process, entry) in entries_of(&transaction, owner).map_err(failed)? {
            let same_or_moved = file == owner.file || matches!(std::fs::exists(&file), Ok(false));
            if same_or_moved && !dir.is_alive(&process) && wanted(&entry)? {
                put(&transaction, owner, &entry, &dir.process).map_err(failed)?;
                orphans.push(entry);
            }
        }
        transaction.commit().map_err(failed)?;
        Ok(orphans)
    }

    fn write(&mut self, writes: &[JournalWrite]) -> Result<Vec<Result<(), NotSent>>, StoreError> {
        let (dir, halted) = (&self.dir, is_halted(&self.dir.path));
        let mut write = || {
            let transaction = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let apply = |write: &JournalWrite| match write {
                JournalWrite::Admit(..) if halted => Ok(Err(NotSent::Halted)),
                JournalWrite::Admit(owner, entry, allowance) => {
                    match (charge(&transaction, dir, &owner.account, allowance, self.clock.now())?, entry) {
                        (Ok(()), Some(entry)) => put(&transaction, owner, entry, &dir.process).map(Ok),
                        (answer, _) => Ok(answer),
                    }
                }
                JournalWrite::Update(owner, entry) => put(&transaction, owner, entry, &dir.process).map(Ok),
                JournalWrite::Remove(owner, id) => {
                    let mut remove =
                        transaction.prepare_cached("DELETE FROM orders WHERE account = ? AND id = ?")?;
                    remove.execute((&owner.account, id)).map(|_| Ok(()))
                }
            };
            let answers = writes.iter().map(apply).collect::<Result<_, _>>()?;
            transaction.commit().map(|()| answers)
        };
        write().map_err(|error| dir.error(&error))
    }
}
