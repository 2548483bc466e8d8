//! Records in Redis, for several hosts that share one limit.
//!
//! ```text
//! moorline:1:record:KEY   a hash: `body`, `created` and `revision`; times in it are on Redis's clock
//! moorline:1:processes    a hash: when each process was last heard from
//! ```
//!
//! Each record is also copied to the state directory, so that its bans and tokens outlive Redis's memory.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use moorline_actors::store::{Change, Clock, Store, StoreError, Time, Transaction, Viewpoint};
use redis::{Client, Connection, ErrorKind, RedisError, RedisResult};

use super::SqliteStore;
use super::totals::RedisTotals;
use crate::settings::shared::Shared;

const PROCESSES: &str = "moorline:1:processes";
/// Past this, the process goes on within its standing share and asks again.
const PATIENCE: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Another host's process that has been silent this long is taken for dead.
const LEASE: Duration = Duration::from_secs(60);
/// A change is tried this often while other hosts keep getting in first.
const ATTEMPTS: u32 = 50;
const COPY_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct RedisStore {
    client: Client,
    connection: Option<Connection>,
    ip: Option<String>,
    local: SqliteStore,
    /// `host:process`, where the host is known by its state directory.
    process: String,
    host: String,
    /// How far Redis's clock is ahead of ours, in microseconds.
    ahead: i64,
    known: HashMap<String, Known>,
    /// Dropping it ends the heartbeat.
    _beating: mpsc::Sender<()>,
}

/// What we last wrote to a record, by which we can tell that Redis has forgotten it.
#[derive(Default)]
struct Known {
    version: Option<(i64, u64)>,
    copied: Time,
}

pub(super) fn connect(client: &Client) -> RedisResult<Connection> {
    let connection = client.get_connection_with_timeout(PATIENCE)?;
    connection.set_read_timeout(Some(PATIENCE))?;
    connection.set_write_timeout(Some(PATIENCE))?;
    Ok(connection)
}

pub(super) fn micros((seconds, micros): (i64, i64)) -> i64 {
    seconds.saturating_mul(1_000_000).saturating_add(micros)
}

/// An idle process writes no record, and must still be known to be alive.
fn beat(client: &Client, process: &str, ended: &mpsc::Receiver<()>) {
    let mut kept = None;
    while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
        let beat = |mut connection: Connection| {
            let now = micros(redis::cmd("TIME").query(&mut connection)?);
            redis::cmd("HSET").arg(PROCESSES).arg(process).arg(now).exec(&mut connection).map(|()| connection)
        };
        kept = kept.take().map_or_else(|| connect(client), Ok).and_then(beat).ok();
    }
}

pub(super) fn failed(client: &Client, error: impl std::fmt::Display) -> StoreError {
    StoreError(format!("Redis at {} cannot be used: {error}", client.get_connection_info().addr()))
}

/// Reads a record of the state directory, and replaces it if there is a new text.
fn local_copy(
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
    /// A Redis that refuses us is a mistake in the settings. One that is merely down is not.
    pub fn open(shared: &Shared, mut local: SqliteStore) -> Result<RedisStore, StoreError> {
        let client = shared.client.clone();
        let ping = |mut connection: Connection| redis::cmd("PING").exec(&mut connection).map(|()| connection);
        let is_down = |error: &RedisError| {
            error.is_timeout()
                || error.is_connection_refusal()
                || error.code() == Some("LOADING")
                || (error.kind() == ErrorKind::Io && !error.to_string().contains("certificate"))
        };
        let connection = match connect(&client).and_then(ping) {
            Err(error) if !is_down(&error) => {
                return Err(failed(&client, format_args!("{error}; check [shared]")));
            }
            connected => connected.ok(),
        };
        let mut host = String::new();
        local.update("host", false, &mut |transaction| {
            host =
                transaction.record.map_or_else(|| format!("{:016x}", rand::random::<u64>()), str::to_owned);
            Ok(host.clone())
        })?;
        let ahead =
            local_copy(&mut local, "clock", None, false)?.and_then(|text| text.parse().ok()).unwrap_or(0);
        let process = format!("{host}:{}", local.dir.process);
        let ((beating, ended), heart) = (mpsc::channel(), (client.clone(), process.clone()));
        let thread = std::thread::Builder::new().name("moorline-redis".into());
        thread.spawn(move || beat(&heart.0, &heart.1, &ended)).map_err(|error| failed(&client, error))?;
        let (ip, known) = (shared.ip.clone(), HashMap::new());
        Ok(RedisStore { client, connection, ip, local, process, host, ahead, known, _beating: beating })
    }

    /// This host's place among the totals against `max_period_value`, with a connection of its own.
    pub fn totals(&self) -> RedisTotals {
        RedisTotals::new(self.client.clone(), self.clock(), self.host.clone(), self.local.dir.process.clone())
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

    /// One optimistic attempt. `None` if another process changed the record meanwhile.
    fn attempt(
        &mut self,
        connection: &mut Connection,
        key: &str,
        change: Change<'_>,
    ) -> RedisResult<Option<Result<String, String>>> {
        type Stored = (Option<String>, Option<i64>, Option<u64>);
        let (name, asked) = (format!("moorline:1:record:{key}"), self.clock().now());
        let mut read = redis::pipe();
        read.cmd("WATCH").arg(&name).ignore().cmd("TIME");
        read.cmd("HMGET").arg(&name).arg(&["body", "created", "revision"]).cmd("HGETALL").arg(PROCESSES);
        let (time, (body, created, revision), beats): (_, Stored, HashMap<String, i64>) =
            read.query(connection)?;
        let now = micros(time);
        self.read_clock(now, asked, self.clock().now());

        let (created, revision) = (created.unwrap_or(now), revision.unwrap_or(0));
        let emptied = match self.known.get(key).and_then(|known| known.version) {
            Some((ours, _)) if ours != created => Some(Time(created - self.ahead)),
            // It came back from an older snapshot.
            Some((_, ours)) if ours > revision => Some(self.clock().now()),
            _ => None,
        };
        let record = body.or_else(|| local_copy(&mut self.local, key, None, false).ok().flatten());
        // Nobody can have been heard from for longer than Redis remembers.
        let heard = |process: &str| Time(now) < Time(beats.get(process).copied().unwrap_or(created)) + LEASE;
        let body = match self.apply(change, record.as_deref(), emptied, heard) {
            Ok(body) => body,
            Err(problem) => return redis::cmd("UNWATCH").exec(connection).map(|()| Some(Err(problem))),
        };

        let mut write = redis::pipe();
        write
            .atomic()
            .cmd("HSET")
            .arg(&name)
            .arg(("body", &body))
            .arg(("created", created))
            .arg(("revision", revision + 1))
            .ignore();
        for process in beats.keys().filter(|process| !heard(process)) {
            write.cmd("HDEL").arg(PROCESSES).arg(process).ignore();
        }
        if write
            .cmd("HSET")
            .arg(PROCESSES)
            .arg(&self.process)
            .arg(now)
            .query::<Option<(u64,)>>(connection)?
            .is_none()
        {
            return Ok(None);
        }
        if emptied.is_some() {
            tracing::warn!(
                event = "store_emptied",
                record = key,
                "Redis has lost its data; keeping to a small share for a while"
            );
        }
        self.known.entry(key.to_owned()).or_default().version = Some((created, revision + 1));
        Ok(Some(Ok(body)))
    }

    fn swap(&mut self, key: &str, change: Change<'_>) -> Result<String, StoreError> {
        let connected = self.connection.take().map_or_else(|| connect(&self.client), Ok);
        let mut connection = connected.map_err(|error| failed(&self.client, error))?;
        for _ in 0..ATTEMPTS {
            if let Some(swapped) =
                self.attempt(&mut connection, key, change).map_err(|error| failed(&self.client, error))?
            {
                self.connection = Some(connection);
                let damaged =
                    |problem| format!("the record moorline:1:record:{key} is damaged ({problem}); delete it");
                return swapped.map_err(|problem| failed(&self.client, damaged(problem)));
            }
        }
        Err(failed(&self.client, "other hosts keep changing the record first"))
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
        let swapped = self.swap(key, change);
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
            Err(error) if self.connection.is_none() && (first || durable) => {
                let record = local_copy(&mut self.local, key, None, false)?;
                let body = self.apply(change, record.as_deref(), None, |_| true).map_err(StoreError)?;
                local_copy(&mut self.local, key, Some(&body), durable)?;
                if first { Ok(()) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }
}
