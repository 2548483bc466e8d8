//! Records in Redis, for several hosts that share one limit.
//!
//! ```text
//! moorline:1:record:KEY   a hash: `body`, `created` and `revision`; times in it are on Redis's clock
//! moorline:1:processes    a hash: when each process was last heard from
//! moorline:1:turns:KEY    a hash: the processes that wait to change that record
//! moorline:1:halt         a hash whose field is the latest halt or resume
//! ```
//!
//! Each record is also copied to the state directory, so that its bans and tokens outlive Redis's memory.

pub(super) mod connection;
pub(super) mod halt;
mod link;
mod turns;

use std::collections::HashMap;
use std::sync::mpsc;
use std::time::Duration;

use moorline_actors::hub::start_thread;
use moorline_actors::store::{Change, Clock, Store, StoreError, Time, Transaction, Viewpoint};
use redis::{Client, RedisResult};

pub(super) use self::connection::Failure;
use self::connection::{explain, failed};
use self::link::{Link, Reading, Writer};
use super::totals::RedisTotals;
use super::{SqliteStore, thread_error};
use crate::settings::shared::Shared;

const PROCESSES: &str = "moorline:1:processes";
/// Another host's process that has been silent this long is taken for dead.
const LEASE: Duration = Duration::from_secs(60);
/// A change is tried for this long while other hosts keep getting in first.
const TRY_FOR: Duration = Duration::from_secs(2);
const LOOK_AT_LINE_EVERY: Duration = Duration::from_millis(2);
pub(super) const COPY_EVERY: Duration = Duration::from_secs(5);
/// The name of the link that all seldom changed records share.
const COMMON_LINK: &str = "";
/// The record that a start changes, to learn whether this Redis can do all that we need.
const TRIAL_RECORD: &str = "trial";

pub(super) struct RedisStore {
    client: Client,
    /// Each venue's record has a link of its own, on which it stays watched between changes.
    links: HashMap<String, Link>,
    /// Whether the last change failed for want of Redis, and not for damage to a record.
    is_down: bool,
    ip: Option<String>,
    local: SqliteStore,
    /// `host:process`, where the host is known by its state directory.
    process: String,
    host: String,
    /// How far Redis's clock is ahead of ours, in microseconds.
    ahead: i64,
    known: HashMap<String, Known>,
    /// Dropping it ends the thread that follows the halt.
    _following: mpsc::Sender<()>,
}

/// What we last wrote to a record, by which we can tell that Redis has forgotten it.
#[derive(Default)]
struct Known {
    version: Option<(i64, u64)>,
    copied: Time,
}

/// Reads a record of the state directory, and replaces it if there is a new text.
pub(super) fn local_copy(
    local: &mut SqliteStore,
    key: &str,
    new: Option<&str>,
    durable: bool,
) -> Result<Option<String>, StoreError> {
    let mut old = None;
    local.update(&format!("redis {key}"), durable, &mut |transaction| {
        old = transaction.record.filter(|text| !text.is_empty()).map(str::to_owned);
        Ok(new.or(transaction.record).unwrap_or_default().to_owned())
    })?;
    Ok(old)
}

impl RedisStore {
    /// It does not contact Redis.
    pub fn new(shared: &Shared, mut local: SqliteStore) -> Result<RedisStore, StoreError> {
        let client = shared.client.clone();
        let mut host = String::new();
        local.update("host", false, &mut |transaction| {
            host =
                transaction.record.map_or_else(|| format!("{:016x}", rand::random::<u64>()), str::to_owned);
            Ok(host.clone())
        })?;
        let ahead =
            local_copy(&mut local, "clock", None, false)?.and_then(|text| text.parse().ok()).unwrap_or(0);
        let process = format!("{host}:{}", local.dir.process);
        let (following, ended) = mpsc::channel();
        let follow = {
            let (client, process, halt) = (client.clone(), process.clone(), local.dir.halt.clone());
            move || halt::keep_following(&client, &process, &halt, &ended)
        };
        start_thread("moorline-redis", follow).map_err(thread_error)?;
        Ok(RedisStore {
            client,
            links: HashMap::new(),
            is_down: false,
            ip: shared.ip.clone(),
            local,
            process,
            host,
            ahead,
            known: HashMap::new(),
            _following: following,
        })
    }

    /// Makes one real change and reads the halt. A cluster, a replica or a restricted user passes any lesser test.
    pub fn try_updating(&mut self) -> Result<(), Failure> {
        // It takes in this host's halt, which Redis may lack.
        self.is_halted();
        self.swap(TRIAL_RECORD, COMMON_LINK, &mut |_| Ok(String::new()))?;
        let Some(link) = self.links.get_mut(COMMON_LINK) else { return Ok(()) };
        halt::sync(&mut link.connection, &self.local.dir.halt).map_err(|error| explain(&self.client, &error))
    }

    /// This host's place among the totals against `max_period_value`, with a connection of its own.
    pub fn totals(&self) -> RedisTotals {
        RedisTotals::new(self.client.clone(), self.host.clone(), self.local.clone())
    }

    /// Runs `change` as this host sees things. `heard` says whether another host's process is alive.
    fn apply(
        &self,
        change: Change<'_>,
        record: Option<&str>,
        emptied: Option<Time>,
        heard: impl Fn(&str) -> bool,
    ) -> Result<String, String> {
        let is_alive = &|process: &str| match process.split_once(':') {
            Some((host, process)) if host == self.host => self.local.dir.is_alive(process),
            _ => heard(process),
        };
        let viewpoint = Viewpoint { remote: true, ahead: self.ahead, ip: self.ip.as_deref(), emptied };
        change(Transaction { record, now: self.clock().now(), process: &self.process, is_alive, viewpoint })
    }

    /// Keeps the estimate while it agrees with a reading, so that stored times do not wander.
    fn read_clock(&mut self, reading: i64, asked: Time, answered: Time) {
        let agreed = self.ahead.clamp(reading - answered.0, reading - asked.0);
        if (agreed - self.ahead).abs() > answered.0 - asked.0 {
            self.ahead = reading - asked.0.midpoint(answered.0);
            let _ = local_copy(&mut self.local, "clock", Some(&self.ahead.to_string()), false);
        } else {
            self.ahead = agreed;
        }
    }

    fn writer(&self, waiting_since: Option<i64>) -> Writer<'_> {
        Writer { process: &self.process, waiting_since, now: self.clock().now().0 + self.ahead }
    }

    /// One optimistic attempt. `None` if another process changed the record meanwhile.
    fn attempt(
        &mut self,
        link: &mut Link,
        key: &str,
        read: &Reading,
        waiting_since: Option<i64>,
        change: Change<'_>,
    ) -> RedisResult<Option<Result<String, String>>> {
        let emptied = match self.known.get(key).and_then(|known| known.version) {
            Some((ours, _)) if ours != read.created => Some(Time(read.created - self.ahead)),
            // It came back from an older snapshot.
            Some((_, ours)) if ours > read.revision => Some(self.clock().now()),
            _ => None,
        };
        let copy = read.body.is_none().then(|| local_copy(&mut self.local, key, None, false).ok()?).flatten();
        // Nobody can have been heard from for longer than Redis remembers.
        let heard = |process: &str| {
            Time(read.time) < Time(read.beats.get(process).copied().unwrap_or(read.created)) + LEASE
        };
        let body = match self.apply(change, read.body.as_deref().or(copy.as_deref()), emptied, heard) {
            Ok(body) => body,
            Err(problem) => return Ok(Some(Err(problem))),
        };
        if read.body.is_none() && body.is_empty() && key != TRIAL_RECORD {
            return Ok(Some(Ok(body)));
        }
        let dead: Vec<_> = read.beats.keys().filter(|process| !heard(process)).collect();
        if !link.write(read, &body, &dead, self.writer(waiting_since))? {
            return Ok(None);
        }
        if emptied.is_some() {
            tracing::warn!(
                event = "store_emptied",
                record = key,
                "Redis has lost its data; keeping to a small share for a while"
            );
        }
        self.known.entry(key.to_owned()).or_default().version = Some((read.created, read.revision + 1));
        Ok(Some(Ok(body)))
    }

    /// Tries a change, and after a conflict waits its turn. `None` if the turn never came.
    fn attempt_in_turn(
        &mut self,
        link: &mut Link,
        key: &str,
        change: Change<'_>,
    ) -> RedisResult<Option<Result<String, String>>> {
        let give_up = self.clock().now() + TRY_FOR;
        let mut waiting_since = None;
        while self.clock().now() < give_up {
            let read = link.read(key, self.writer(waiting_since))?;
            self.read_clock(read.time, read.asked, read.answered);
            let now = self.writer(None).now;
            if read.line.has_someone_ahead(&self.process, waiting_since, now) {
                std::thread::sleep(LOOK_AT_LINE_EVERY);
            } else if let Some(changed) = self.attempt(link, key, &read, waiting_since, change)? {
                return Ok(Some(changed));
            }
            waiting_since.get_or_insert(now);
        }
        Ok(None)
    }

    fn swap(&mut self, key: &str, link_name: &str, change: Change<'_>) -> Result<String, Failure> {
        let link = self.links.remove(link_name).map_or_else(|| Link::open(&self.client, self.clock()), Ok);
        let attempted = link.and_then(|mut link| Ok((self.attempt_in_turn(&mut link, key, change)?, link)));
        self.is_down = !matches!(attempted, Ok((Some(_), _)));
        let (changed, link) = attempted.map_err(|error| {
            // Whatever broke this link has broken the others.
            self.links.clear();
            explain(&self.client, &error)
        })?;
        self.links.insert(link_name.to_owned(), link);
        match changed {
            Some(Ok(body)) => Ok(body),
            Some(Err(problem)) => {
                let damaged =
                    format_args!("the record moorline:1:record:{key} is damaged ({problem}); delete it");
                Err(Failure::Refused(failed(&self.client, damaged)))
            }
            None => Err(Failure::Down(failed(&self.client, "other hosts keep changing the record first"))),
        }
    }
}

impl Store for RedisStore {
    fn clock(&self) -> Clock {
        self.local.clock()
    }

    fn is_halted(&self) -> bool {
        self.local.is_halted()
    }

    fn update(&mut self, key: &str, durable: bool, change: Change<'_>) -> Result<(), StoreError> {
        let (first, now) = (!self.known.contains_key(key), self.clock().now());
        let link = if durable && !self.links.contains_key(key) { COMMON_LINK } else { key };
        let swapped = self.swap(key, link, change).map_err(StoreError::from);
        if swapped.as_ref().is_ok_and(String::is_empty) {
            return Ok(());
        }
        let known = self.known.entry(key.to_owned()).or_default();
        match swapped {
            Ok(body) if durable || now >= known.copied + COPY_EVERY => {
                known.copied = now;
                // Redis has it, which is what counts.
                let _ = local_copy(&mut self.local, key, Some(&body), durable);
                Ok(())
            }
            Ok(_) => Ok(()),
            // The copy lets a process start, with the bans that its host knew of, and keeps a ban that is new.
            Err(error) if self.is_down && (first || durable) => {
                let record = local_copy(&mut self.local, key, None, false)?;
                let body = self.apply(change, record.as_deref(), None, |_| true).map_err(StoreError)?;
                local_copy(&mut self.local, key, Some(&body), durable)?;
                if first { Ok(()) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }
}
