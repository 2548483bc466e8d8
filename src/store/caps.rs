//! What counts against the caps, in the journal's database.
//!
//! ```text
//! charges      the value of each order that is on its way, open or in doubt
//! ordered      what stayed charged when orders ended, summed by when it stops counting
//! unfollowed   orders without an entry that a list of open orders may be wrong about: new ones and ended ones
//! ```

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use moorline_actors::store::{
    Allowance, Charge, Charged, Denial, KnownOrder, Standing, Time, Usage, VenueOrderId,
};
use rusqlite::{Connection, OptionalExtension, Row};
use rust_decimal::Decimal;

use super::StateDir;

pub(super) const SCHEMA: &str = "
    CREATE TABLE charges (
        account TEXT NOT NULL, id TEXT NOT NULL, process TEXT NOT NULL, currency TEXT NOT NULL,
        value TEXT NOT NULL, period INTEGER NOT NULL, until INTEGER NOT NULL,
        PRIMARY KEY (account, id));
    CREATE TABLE unfollowed (
        account TEXT NOT NULL, id TEXT NOT NULL, process TEXT NOT NULL, venue_id TEXT, client_id TEXT,
        open INTEGER NOT NULL, time INTEGER NOT NULL,
        PRIMARY KEY (account, id));
    CREATE INDEX unfollowed_by_time ON unfollowed (account, time)";

/// A row of `unfollowed` is kept this long, which is longer than any list is used.
const UNFOLLOWED_KEPT: Duration = Duration::from_secs(60);

/// The counts of one transaction.
pub(super) struct Counts<'a> {
    database: &'a Connection,
    dir: &'a StateDir,
    now: Time,
    alive: HashMap<String, bool>,
    /// By account, so that a burst of orders reads the tables once. Any write but an admission empties it.
    read: HashMap<String, Usage>,
}

fn decimal(row: &Row<'_>, column: usize) -> rusqlite::Result<Decimal> {
    let value = row.get_ref(column)?.as_str()?.parse::<Decimal>();
    value.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn venue_id(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<VenueOrderId>> {
    Ok(row.get_ref(column)?.as_str_or_null()?.and_then(VenueOrderId::parse))
}

/// Values are summed in hundredths of the period, so the table stays small however many orders there are.
fn slice_end(now: Time, period: i64) -> Time {
    let slice = (period / 100).max(1);
    Time((now.0.saturating_add(period) / slice + 1).saturating_mul(slice))
}

impl<'a> Counts<'a> {
    pub fn new(database: &'a Connection, dir: &'a StateDir, now: Time) -> Counts<'a> {
        Counts { database, dir, now, alive: HashMap::new(), read: HashMap::new() }
    }

    fn is_alive(&mut self, row: &Row<'_>) -> rusqlite::Result<bool> {
        let entry = self.alive.entry(row.get("process")?);
        Ok(*entry.or_insert_with_key(|process| self.dir.is_alive(process)))
    }

    pub fn usage(&mut self, account: &str) -> rusqlite::Result<Usage> {
        Ok(Usage { read_at: self.now, charged: self.charged(account)?, orders: self.orders(account)? })
    }

    fn charged(&mut self, account: &str) -> rusqlite::Result<Vec<Charged>> {
        let database = self.database;
        let mut select = database.prepare_cached(
            "SELECT currency, value, until, period, process FROM charges WHERE account = ?1
             UNION ALL SELECT currency, value, until, NULL, NULL FROM ordered WHERE account = ?1",
        )?;
        let mut rows = select.query([account])?;
        let mut slices = BTreeMap::<(String, Time), Decimal>::new();
        while let Some(row) = rows.next()? {
            // An order that a living process holds counts for as long as it is open.
            let until = match row.get(3)? {
                Some(period) if self.is_alive(row)? => slice_end(self.now, period),
                _ => Time(row.get(2)?),
            };
            if until > self.now {
                let slice = slices.entry((row.get(0)?, until)).or_default();
                *slice = slice.saturating_add(decimal(row, 1)?);
            }
        }
        Ok(slices.into_iter().map(|((currency, until), value)| Charged { currency, value, until }).collect())
    }

    fn orders(&mut self, account: &str) -> rusqlite::Result<Vec<KnownOrder>> {
        let database = self.database;
        let mut select = database.prepare_cached(
            "SELECT id, venue_id, id, open, saved, TRUE, process FROM orders
             WHERE account = ?1 AND (open OR saved > ?2)
             UNION ALL SELECT id, venue_id, client_id, open, time, FALSE, process FROM unfollowed
             WHERE account = ?1 AND time > ?2",
        )?;
        // A broker gives out the number of an ended order again on its next day.
        let mut rows = select.query((account, (self.now - UNFOLLOWED_KEPT).0))?;
        let mut orders = Vec::new();
        while let Some(row) = rows.next()? {
            let is_open: bool = row.get(3)?;
            let has_entry: bool = row.get(5)?;
            let standing = match is_open {
                false => Standing::Ended,
                true if has_entry && self.is_alive(row)? => Standing::Followed,
                true => Standing::ArrivedBy(Time(row.get(4)?)),
            };
            orders.push(KnownOrder {
                id: row.get(0)?,
                venue_id: venue_id(row, 1)?,
                client_id: row.get(2)?,
                standing,
            });
        }
        Ok(orders)
    }

    /// Drops the rows that no longer count.
    fn prune(&mut self, account: &str) -> rusqlite::Result<()> {
        let database = self.database;
        let now = self.now;
        database
            .prepare_cached("DELETE FROM ordered WHERE account = ? AND until <= ?")?
            .execute((account, now.0))?;
        let mut select = database.prepare_cached(
            "SELECT process FROM charges WHERE account = ?1 AND until <= ?2
             UNION SELECT process FROM unfollowed WHERE account = ?1 AND time > ?3",
        )?;
        let latest = now + UNFOLLOWED_KEPT;
        let processes = select.query_map((account, now.0, latest.0), |row| row.get::<_, String>(0))?;
        for process in
            processes.collect::<Result<Vec<_>, _>>()?.iter().filter(|name| !self.dir.is_alive(name))
        {
            // A charge with an entry counts again once its order is taken over.
            let unheld = "DELETE FROM charges WHERE account = ?1 AND process = ?2 AND until <= ?3
                          AND id NOT IN (SELECT id FROM orders WHERE account = ?1)";
            database.execute(unheld, (account, process, now.0))?;
            // However long its raw orders were ready to wait, they went no further than it did.
            let waiting = "UPDATE unfollowed SET time = ?3 WHERE account = ?1 AND process = ?2 AND time > ?4";
            database.execute(waiting, (account, process, now.0, latest.0))?;
        }
        Ok(())
    }

    /// Counts an order against the account's caps, or says which it would pass. The answer is this host's total
    /// in the order's currency before it.
    pub fn admit(
        &mut self,
        account: &str,
        allowance: &Allowance,
    ) -> rusqlite::Result<Result<Decimal, Denial>> {
        let Allowance { id, forced, open, charge, unfollowed } = allowance;
        if open.is_none() && charge.is_none() {
            self.read.remove(account);
            return Ok(Ok(Decimal::ZERO));
        }
        let mut usage = match self.read.remove(account) {
            Some(usage) => usage,
            None => self.prune(account).and_then(|()| self.usage(account))?,
        };
        let in_currency =
            |part: &&Charged| charge.as_ref().is_some_and(|charge| charge.currency == part.currency);
        let parts = usage.charged.iter().filter(in_currency);
        let before = parts.fold(Decimal::ZERO, |sum, part| sum.saturating_add(part.value));
        let check = || {
            open.as_ref().map_or(Ok(()), |cap| cap.check(id, &usage.orders))?;
            charge.as_ref().map_or(Ok(()), |charge| charge.check(before))
        };
        let answer = if *forced { Ok(()) } else { check() };
        if answer.is_ok() {
            if let Some(charge) = charge {
                usage.charged.push(self.charge(account, id, charge)?);
            }
            if let Some(order) = unfollowed {
                self.note(account, order)?;
            }
            let followed = || KnownOrder {
                id: id.clone(),
                venue_id: None,
                client_id: Some(id.clone()),
                standing: Standing::Followed,
            };
            usage.orders.push(unfollowed.clone().unwrap_or_else(followed));
        }
        self.read.insert(account.to_owned(), usage);
        Ok(answer.map(|()| before))
    }

    fn charge(&self, account: &str, id: &str, charge: &Charge) -> rusqlite::Result<Charged> {
        let period = (Time(0) + charge.period).0;
        let until = slice_end(self.now, period);
        let row =
            (account, id, &self.dir.process, &charge.currency, charge.value.to_string(), period, until.0);
        self.database
            .prepare_cached("INSERT OR REPLACE INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)")?
            .execute(row)?;
        Ok(Charged { currency: charge.currency.clone(), value: charge.value, until })
    }

    /// An entry has changed.
    pub fn handle_change(&mut self) {
        self.read.clear();
    }

    /// Makes an order's charge this process's, as it takes the order over.
    pub fn adopt(&self, account: &str, id: &str) -> rusqlite::Result<()> {
        let mut update = self.database.prepare_cached(
            "UPDATE charges SET process = ?, until = max(until, ? + period) WHERE account = ? AND id = ?",
        )?;
        update.execute((&self.dir.process, self.now.0, account, id)).map(drop)
    }

    /// Has this process's charges count for a period from now, should it end.
    pub fn renew(&self, account: &str) -> rusqlite::Result<()> {
        let mut update = self.database.prepare_cached(
            "UPDATE charges SET until = ?1 + period WHERE account = ?2 AND process = ?3 AND until < ?1 + period",
        )?;
        update.execute((self.now.0, account, &self.dir.process)).map(drop)
    }

    /// Replaces an order's charge with what has `traded`, which counts for one period. With `None`, all of it does.
    pub fn end_charge(&mut self, account: &str, id: &str, traded: Option<Decimal>) -> rusqlite::Result<()> {
        self.handle_change();
        let database = self.database;
        let charge = database
            .prepare_cached(
                "DELETE FROM charges WHERE account = ? AND id = ? RETURNING currency, value, period",
            )?
            .query_row((account, id), |row| Ok((row.get::<_, String>(0)?, decimal(row, 1)?, row.get(2)?)))
            .optional()?;
        let Some((currency, value, period)) = charge else { return Ok(()) };
        let kept = traded.unwrap_or(value);
        if kept <= Decimal::ZERO {
            return Ok(());
        }
        let until = slice_end(self.now, period).0;
        let earlier = database
            .prepare_cached("SELECT value FROM ordered WHERE account = ? AND currency = ? AND until = ?")?
            .query_row((account, &currency, until), |row| decimal(row, 0))
            .optional()?;
        let total = earlier.unwrap_or_default().saturating_add(kept).to_string();
        let mut put = database.prepare_cached("INSERT OR REPLACE INTO ordered VALUES (?, ?, ?, ?)")?;
        put.execute((account, currency, until, total)).map(drop)
    }

    /// Records how an order without an entry stands.
    pub fn note(&mut self, account: &str, order: &KnownOrder) -> rusqlite::Result<()> {
        self.handle_change();
        let database = self.database;
        let mut prune = database.prepare_cached("DELETE FROM unfollowed WHERE account = ? AND time < ?")?;
        prune.execute((account, (self.now - UNFOLLOWED_KEPT).0))?;
        let (is_open, time) = match order.standing {
            Standing::ArrivedBy(time) => (true, time),
            Standing::Followed => (true, self.now),
            Standing::Ended if order.venue_id.is_some() => (false, self.now),
            // No list can show an order that the venue never had.
            Standing::Ended => {
                let mut delete =
                    database.prepare_cached("DELETE FROM unfollowed WHERE account = ? AND id = ?")?;
                return delete.execute((account, &order.id)).map(drop);
            }
        };
        let venue_id = order.venue_id.as_ref().map(ToString::to_string);
        let row = (account, &order.id, &self.dir.process, venue_id, &order.client_id, is_open, time.0);
        database
            .prepare_cached("INSERT OR REPLACE INTO unfollowed VALUES (?, ?, ?, ?, ?, ?, ?)")?
            .execute(row)
            .map(drop)
    }
}
