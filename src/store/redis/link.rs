//! One connection's reads and optimistic writes of a record.

use std::collections::HashMap;
use std::time::Duration;

use moorline_actors::store::{Clock, Time};
use redis::{Client, Connection, Pipeline, RedisResult, Value};

use super::PROCESSES;
use super::connection::{connect, exchange, micros, pop_reply};
use super::turns::{Line, Turn};

/// From this far away, each write also reads the record, so that the next write needs no read of its own.
/// Nearer hosts read afresh, and so never write past a place in line that was taken meanwhile.
const DISTANT: Duration = Duration::from_millis(3);
/// Such a reading is kept no longer than this, since it also says which processes are alive.
const READING_KEPT: Duration = Duration::from_secs(1);

/// A record as it stood. Redis drops the next write on this connection if the record has changed since.
pub(super) struct Reading {
    key: String,
    pub asked: Time,
    pub answered: Time,
    /// Redis's clock, between those two.
    pub time: i64,
    pub body: Option<String>,
    pub created: i64,
    pub revision: u64,
    /// When each process was last heard from.
    pub beats: HashMap<String, i64>,
    pub line: Line,
}

/// The process that reads and writes, and its place in line.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a> {
    pub process: &'a str,
    /// When it took its place, if it has had to.
    pub waiting_since: Option<i64>,
    /// Redis's clock now, as far as we know it.
    pub now: i64,
}

pub(super) struct Link {
    pub connection: Connection,
    clock: Clock,
    round_trip: Duration,
    next_reading: Option<Reading>,
}

fn record_name(key: &str) -> String {
    format!("moorline:1:record:{key}")
}

fn line_name(key: &str) -> String {
    format!("moorline:1:turns:{key}")
}

impl Link {
    pub fn open(client: &Client, clock: Clock) -> RedisResult<Link> {
        Ok(Link { connection: connect(client)?, clock, round_trip: Duration::ZERO, next_reading: None })
    }

    fn add_turn(&self, commands: &mut Pipeline, key: &str, writer: Writer<'_>) {
        let turn = Turn::new(writer.waiting_since.unwrap_or(writer.now), writer.now, self.round_trip);
        commands.cmd("HSET").arg(line_name(key)).arg(writer.process).arg(turn.text());
    }

    /// Sends `commands` and then reads the record, in one round trip. Returns the replies to `commands` too.
    fn read_after(&mut self, mut commands: Pipeline, key: &str) -> RedisResult<(Vec<Value>, Reading)> {
        let earlier = commands.len();
        commands.cmd("UNWATCH").cmd("WATCH").arg(record_name(key)).cmd("TIME");
        commands.cmd("HMGET").arg(record_name(key)).arg(&["body", "created", "revision"]);
        commands.cmd("HGETALL").arg(PROCESSES).cmd("HGETALL").arg(line_name(key));
        let asked = self.clock.now();
        let mut replies = exchange(&mut self.connection, &commands)?;
        let answered = self.clock.now();
        self.round_trip = answered - asked;

        let line = Line(pop_reply(&mut replies)?);
        let beats = pop_reply(&mut replies)?;
        let (body, created, revision): (_, Option<i64>, Option<u64>) = pop_reply(&mut replies)?;
        let time = micros(pop_reply(&mut replies)?);
        replies.truncate(earlier);
        let (created, revision) = (created.unwrap_or(time), revision.unwrap_or(0));
        Ok((
            replies,
            Reading { key: key.to_owned(), asked, answered, time, body, created, revision, beats, line },
        ))
    }

    /// The record as the last write left it, if that is recent, and else as it stands.
    pub fn read(&mut self, key: &str, writer: Writer<'_>) -> RedisResult<Reading> {
        let now = self.clock.now();
        let is_usable = |reading: &Reading| reading.key == key && now < reading.answered + READING_KEPT;
        if let Some(reading) = self.next_reading.take().filter(is_usable) {
            return Ok(reading);
        }
        let mut commands = redis::pipe();
        if writer.waiting_since.is_some() {
            self.add_turn(&mut commands, key, writer);
        }
        self.read_after(commands, key).map(|(_, reading)| reading)
    }

    /// Replaces the record that was read, and forgets the `dead`. False if it has changed meanwhile.
    pub fn write(
        &mut self,
        read: &Reading,
        body: &str,
        dead: &[&String],
        writer: Writer<'_>,
    ) -> RedisResult<bool> {
        let key = &read.key;
        let is_distant = self.round_trip >= DISTANT;
        let mut commands = redis::pipe();
        if is_distant {
            // The transaction gives the place up again, so it stands only if that fails.
            self.add_turn(&mut commands, key, writer);
        }
        commands.cmd("MULTI").cmd("HSET").arg(record_name(key)).arg(("body", body));
        commands.arg(("created", read.created)).arg(("revision", read.revision + 1));
        if !dead.is_empty() {
            commands.cmd("HDEL").arg(PROCESSES).arg(dead);
        }
        commands.cmd("HSET").arg(PROCESSES).arg(writer.process).arg(writer.now);
        commands
            .cmd("HDEL")
            .arg(line_name(key))
            .arg(writer.process)
            .arg(Vec::from_iter(read.line.lapsed(read.time)));
        commands.cmd("EXEC");
        let mut replies = if is_distant {
            let (replies, reading) = self.read_after(commands, key)?;
            self.next_reading = Some(reading);
            replies
        } else {
            exchange(&mut self.connection, &commands)?
        };
        Ok(!matches!(replies.pop(), Some(Value::Nil)))
    }
}
