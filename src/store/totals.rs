//! Each host's total against `max_period_value`, in Redis.
//!
//! ```text
//! moorline:2:totals:ACCOUNT   a hash: `HOST:TIME:PROCESS` holds what that process read of its host's total at that time
//! ```
//!
//! A field never changes, and of a host's fields the latest holds. So writes need no lock, and may come in any order.
//! A process also writes back the other hosts' fields that it knows, should Redis have lost them. The state
//! directory has a copy of those, for the next process.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use moorline_actors::store::{Charged, Clock, SharedTotals, Store, StoreError, Time, Usage};
use redis::{Client, Connection, RedisResult};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::SqliteStore;
use super::redis::connection::{connect, failed, micros};
use super::redis::{COPY_EVERY, local_copy};

/// Longer than the longest period.
const KEY_LIFETIME: Duration = Duration::from_secs(32 * 86_400);

/// A part of a host's total. `until` is on Redis's clock, in microseconds.
#[derive(Serialize, Deserialize)]
struct Part {
    currency: String,
    value: Decimal,
    until: i64,
}

/// One account's hash as it was last read.
#[derive(Default)]
struct Known {
    /// The other hosts' fields that hold.
    current: BTreeMap<String, String>,
    /// The fields that a later one has replaced, or whose host is long gone.
    stale: Vec<String>,
    /// When `current` was last copied to the state directory.
    copied: Time,
}

pub(crate) struct RedisTotals {
    client: Client,
    /// With how far Redis's clock is ahead of ours, in microseconds.
    connection: Option<(Connection, i64)>,
    clock: Clock,
    host: String,
    local: SqliteStore,
    known: HashMap<String, Known>,
}

/// A field's host and time.
fn origin(field: &str) -> Option<(&str, i64)> {
    let mut words = field.split(':');
    Some((words.next()?, words.next()?.parse().ok()?))
}

/// Sorts the fields into those that hold and the stale ones, and gives the other hosts' parts that count at `now`.
fn sift(fields: &BTreeMap<String, String>, own_host: &str, now: i64) -> Result<(Known, Vec<Part>), String> {
    let damaged = |field: &str| format!("its field {field} is damaged; delete it");
    let mut by_host = BTreeMap::<&str, Vec<_>>::new();
    for (field, body) in fields {
        let (host, time) = origin(field).ok_or_else(|| damaged(field))?;
        let mut parts: Vec<Part> = serde_json::from_str(body).map_err(|_| damaged(field))?;
        parts.retain(|part| part.until > now);
        by_host.entry(host).or_default().push((time, field, parts));
    }
    let mut known = Known::default();
    let mut counted = Vec::new();
    for (host, mut readings) in by_host {
        // Within one tick of a coarse clock there is no telling which is later, so the greater holds.
        let total =
            |parts: &[Part]| parts.iter().fold(Decimal::ZERO, |sum, part| sum.saturating_add(part.value));
        readings.sort_by_key(|(time, _, parts)| (*time, total(parts)));
        let Some((time, field, parts)) = readings.pop() else { continue };
        known.stale.extend(readings.into_iter().map(|(_, field, _)| field.clone()));
        // An empty field is needed for as long as an earlier one that still counts could be written back.
        if parts.is_empty() && Time(now) - Time(time) > KEY_LIFETIME {
            known.stale.push(field.clone());
        } else if host != own_host {
            known.current.insert(field.clone(), fields[field].clone());
            counted.extend(parts);
        }
    }
    Ok((known, counted))
}

impl RedisTotals {
    pub(super) fn new(client: Client, host: String, local: SqliteStore) -> RedisTotals {
        RedisTotals { client, connection: None, clock: local.clock(), host, local, known: HashMap::new() }
    }

    /// Starts from the state directory's copy. Redis holds the truth, so a copy that cannot be read stops nothing.
    fn load_copy(&mut self, key: &str) {
        if !self.known.contains_key(key)
            && let Ok(copy) = local_copy(&mut self.local, key, None, false)
        {
            let current = copy.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
            self.known.insert(key.to_owned(), Known { current, ..Known::default() });
        }
    }

    fn remember(&mut self, key: String, mut known: Known) {
        known.copied = self.known.get(&key).map(|earlier| earlier.copied).unwrap_or_default();
        if !known.current.is_empty() && self.clock.now() >= known.copied + COPY_EVERY {
            known.copied = self.clock.now();
            let text = serde_json::to_string(&known.current).unwrap_or_default();
            let _ = local_copy(&mut self.local, &key, Some(&text), false);
        }
        self.known.insert(key, known);
    }

    /// Publishes `usage`, and returns the whole hash with how far Redis's clock is ahead.
    fn swap(&mut self, key: &str, usage: &Usage) -> RedisResult<(BTreeMap<String, String>, i64)> {
        let (mut connection, ahead) = match self.connection.take() {
            Some(connected) => connected,
            None => {
                let mut connection = connect(&self.client)?;
                let ahead = micros(redis::cmd("TIME").query(&mut connection)?) - self.clock.now().0;
                (connection, ahead)
            }
        };
        let parts = usage.charged.iter().map(|Charged { currency, value, until }| Part {
            currency: currency.clone(),
            value: *value,
            until: until.0.saturating_add(ahead),
        });
        let body = serde_json::to_string(&Vec::from_iter(parts)).unwrap_or_default();
        let field = format!("{}:{}:{}", self.host, usage.read_at.0, self.local.dir.process);
        let known = self.known.entry(key.to_owned()).or_default();

        let mut commands = redis::pipe();
        commands.atomic().cmd("HSET").arg(key).arg(field).arg(body).arg(&known.current).ignore();
        if !known.stale.is_empty() {
            commands.cmd("HDEL").arg(key).arg(&known.stale).ignore();
        }
        commands.cmd("EXPIRE").arg(key).arg(KEY_LIFETIME.as_secs()).ignore();
        let (fields, time) = commands.cmd("HGETALL").arg(key).cmd("TIME").query(&mut connection)?;
        let ahead = micros(time) - self.clock.now().0;
        self.connection = Some((connection, ahead));
        Ok((fields, ahead))
    }
}

impl SharedTotals for RedisTotals {
    fn exchange(&mut self, account: &str, usage: &Usage) -> Result<Vec<Charged>, StoreError> {
        let key = format!("moorline:2:totals:{account}");
        self.load_copy(&key);
        let was_connected = self.connection.is_some();
        let swapped = match self.swap(&key, usage) {
            // Redis may have closed the connection, and be well.
            Err(error) if was_connected && !error.is_timeout() => self.swap(&key, usage),
            swapped => swapped,
        };
        let (fields, ahead) = swapped.map_err(|error| failed(&self.client, error))?;
        let (known, parts) = sift(&fields, &self.host, self.clock.now().0.saturating_add(ahead))
            .map_err(|problem| failed(&self.client, format_args!("{key}: {problem}")))?;
        self.remember(key, known);
        let on_our_clock = |Part { currency, value, until }| Charged {
            currency,
            value,
            until: Time(until.saturating_sub(ahead)),
        };
        Ok(parts.into_iter().map(on_our_clock).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_each_other_hosts_fields_the_latest_holds_until_its_parts_lapse() {
        let fields = [
            ("a:9:p", 1, 100),
            ("a:10:q", 2, 100),
            ("a:10:r", 0, 100),
            ("b:1:p", 4, 50),
            ("own:1:p", 8, 100),
        ];
        let fields = BTreeMap::from(fields.map(|(field, value, until)| {
            (field.to_owned(), format!(r#"[{{"currency":"KRW","value":"{value}","until":{until}}}]"#))
        }));
        let total = |now| sift(&fields, "own", now).unwrap().1.iter().map(|part| part.value).sum::<Decimal>();
        assert_eq!([0, 50, 100].map(total), [6, 2, 0].map(Decimal::from));
        assert_eq!(sift(&fields, "own", 0).unwrap().0.stale, ["a:9:p", "a:10:r"]);
    }

    #[test]
    fn a_host_that_is_long_gone_is_dropped() {
        let fields = BTreeMap::from([("gone:0:p".to_owned(), "[]".to_owned())]);
        let stale = |age| sift(&fields, "own", (Time(0) + age).0).unwrap().0.stale;
        assert!(stale(KEY_LIFETIME / 2).is_empty());
        assert_eq!(stale(2 * KEY_LIFETIME), ["gone:0:p"]);
    }
}
