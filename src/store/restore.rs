//! Writes a deleted state directory back, from the databases that this process still has open.
//!
//! Another process may have made a new directory meanwhile, or a sibling may have restored it first. What the new
//! directory holds therefore stays, and only what it lacks is added.

use std::fs;
use std::time::Duration;

use moorline_actors::store::{Clock, StoreError, Time};
use rusqlite::types::Value as Field;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params_from_iter};
use serde_json::Value;

use super::directory::{Database, StateDir};
use super::files::{FileId, LockedFile, remove_if_present};
use super::limits::{self, HostClock};
use super::{failed, format, unwritable};
use crate::error::Error;

const CONNECTION_FREE_WITHIN: Duration = Duration::from_secs(1);

/// Everything that a running process has in the state directory.
pub(super) struct Contents {
    pub dir: std::sync::Arc<StateDir>,
    pub limits: Database,
    pub orders: Database,
    pub clock: HostClock,
}

impl Contents {
    fn has_lost(&self, database: &Database) -> bool {
        let path = self.dir.path.join(database.layout.file);
        database.file_id.lock().is_some_and(|opened| FileId::at(&path) != Some(opened))
    }

    /// Whether a database or this process's own file has been deleted or replaced.
    pub fn has_lost_files(&self) -> bool {
        self.dir.alive.lock().as_ref().is_some_and(LockedFile::is_lost)
            || self.has_lost(&self.limits)
            || self.has_lost(&self.orders)
    }

    pub fn restore(&self) -> Result<(), Error> {
        let dir = &self.dir;
        // The halt and the strategies' locks go first, since they keep a new process from trading.
        dir.halt.sync_with_directory().map_err(|error| unwritable(&dir.path, error))?;
        let strategies = dir.strategies.take_again();
        if self.has_lost_files() {
            let lock = dir.enter()?;
            self.replace(&self.limits, |old, new| self.merge_limits(old, new))?;
            self.replace(&self.orders, |old, new| self.merge_orders(old, new))?;
            dir.mark_complete(lock)?;
        }
        strategies
    }

    /// If a database is lost, fills the one at its path with `merge` and goes on with that.
    fn replace(
        &self,
        database: &Database,
        merge: impl FnOnce(&Connection, Transaction<'_>) -> rusqlite::Result<()>,
    ) -> Result<(), StoreError> {
        if !self.has_lost(database) {
            return Ok(());
        }
        let dir = &self.dir;
        let name = database.layout.file;
        if !fs::metadata(dir.path.join(name)).is_ok_and(|file| file.len() > 0) {
            // They belong to the deleted database, which is still open.
            for suffix in ["wal", "shm"] {
                let side_file = dir.path.join(format!("{name}-{suffix}"));
                remove_if_present(&side_file).map_err(|error| unwritable(&dir.path, error))?;
            }
        }
        let replacement = dir.connect(database.layout, true)?;
        dir.upgrade(&replacement)?;
        let mut new = replacement.lock();
        let old = database.connection.try_lock_for(CONNECTION_FREE_WITHIN);
        let mut old = old.ok_or_else(|| failed(&dir.path, format_args!("{name} is busy")))?;
        let merged = (database.layout.configure)(&new)
            .and_then(|()| merge(&old, new.transaction_with_behavior(TransactionBehavior::Immediate)?));
        merged.map_err(|error| dir.error(&error))?;
        std::mem::swap(&mut *old, &mut *new);
        *database.file_id.lock() = *replacement.file_id.lock();
        Ok(())
    }

    fn merge_limits(&self, old: &Connection, new: Transaction<'_>) -> rusqlite::Result<()> {
        let old_clock = self.clock.stored();
        let boot = new.query_row("SELECT boot FROM clock", [], |row| row.get(0)).optional()?;
        let new_clock = boot.map_or(old_clock, |boot| Clock { boot: Time(boot) });
        limits::save_clock(&new, new_clock)?;
        let mut select = old.prepare("SELECT key, body FROM records")?;
        for row in select.query_map([], |row| row.try_into())? {
            let (key, mut body): (String, String) = row?;
            // Copies of Redis's records are on Redis's clock.
            if !key.starts_with("redis ") {
                body = on_other_clock(body, old_clock, new_clock);
            }
            let newer: Option<String> = new
                .query_row("SELECT body FROM records WHERE key = ?", [&key], |row| row.get(0))
                .optional()?;
            let body = newer.map(|newer| with_missing_entries(newer, &body)).unwrap_or(body);
            new.execute("INSERT OR REPLACE INTO records VALUES (?, ?)", (key, body))?;
        }
        new.commit()?;
        self.clock.set_stored(new_clock);
        Ok(())
    }

    /// A living process brings back the rows that name it, since only it knows how they stand.
    fn merge_orders(&self, old: &Connection, new: Transaction<'_>) -> rusqlite::Result<()> {
        let own = &self.dir.process;
        for table in format::tables(old)? {
            let mut select = old.prepare(&format!("SELECT * FROM {table}"))?;
            let columns = select.column_count();
            let process_column = select.column_index("process").ok();
            if process_column.is_some() {
                new.execute(&format!("DELETE FROM {table} WHERE process = ?"), [own])?;
            }
            let places = vec!["?"; columns].join(", ");
            // Siblings bring back the same sums, so of two the greater holds.
            let on_conflict = match table.as_str() {
                "ordered" => "UPDATE SET value = excluded.value WHERE 0 + excluded.value > 0 + value",
                _ => "NOTHING",
            };
            let insert = format!("INSERT INTO {table} VALUES ({places}) ON CONFLICT DO {on_conflict}");
            let mut insert = new.prepare(&insert)?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                let fields = (0..columns).map(|column| row.get(column)).collect::<Result<Vec<Field>, _>>()?;
                match process_column.map(|column| &fields[column]) {
                    Some(Field::Text(process)) if process != own && self.dir.is_alive(process) => {}
                    _ => drop(insert.execute(params_from_iter(fields))?),
                }
            }
        }
        new.commit()
    }
}

/// Moves the times in a record from one clock to another. They are microseconds since about 1970, so no count is
/// anywhere near as large.
fn on_other_clock(record: String, from: Clock, to: Clock) -> String {
    fn shift(value: &mut Value, by: i64, least: i64) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| shift(item, by, least)),
            Value::Object(fields) => fields.values_mut().for_each(|field| shift(field, by, least)),
            _ => {
                if let Some(time) = value.as_i64().filter(|number| *number >= least) {
                    *value = time.saturating_add(by).into();
                }
            }
        }
    }
    match serde_json::from_str(&record) {
        Ok(mut value @ Value::Object(_)) if from.boot != to.boot => {
            shift(&mut value, to.boot.0 - from.boot.0, from.now().0 / 2);
            value.to_string()
        }
        _ => record,
    }
}

/// Adds the fields of `older` that `newer` lacks, and the entries that its maps lack, such as processes and pauses.
fn with_missing_entries(newer: String, older: &str) -> String {
    let (Ok(Value::Object(mut fields)), Ok(Value::Object(older))) =
        (serde_json::from_str(&newer), serde_json::from_str(older))
    else {
        return newer;
    };
    for (name, older) in older {
        match (fields.entry(name).or_insert(Value::Null), older) {
            (Value::Object(entries), Value::Object(older)) => {
                for (key, entry) in older {
                    entries.entry(key).or_insert(entry);
                }
            }
            (field @ Value::Null, older) => *field = older,
            _ => {}
        }
    }
    Value::Object(fields).to_string()
}
