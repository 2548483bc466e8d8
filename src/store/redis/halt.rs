//! The halt in Redis, and the thread that follows it on a connection of its own.
//!
//! The key is a hash with a field for each record. A writer adds its own and removes the older ones that it has read,
//! so that writers need no lock and none can undo a newer record.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use redis::{Client, Connection, RedisResult};

use super::PROCESSES;
use super::connection::{connect, micros};
use crate::store::halt::{HaltRecord, HostHalt};

const HALT: &str = "moorline:1:halt";
const READ_EVERY: Duration = Duration::from_millis(100);
const RECONNECT_AFTER: Duration = Duration::from_millis(250);
const HEARTBEAT: Duration = Duration::from_secs(5);

/// Reads the latest record, and stores the one that `choose` makes of it if that is later.
fn update(
    connection: &mut Connection,
    choose: impl FnOnce(HaltRecord) -> HaltRecord,
) -> RedisResult<HaltRecord> {
    let fields: Vec<String> = redis::cmd("HKEYS").arg(HALT).query(connection)?;
    let stored = fields.iter().filter_map(|field| HaltRecord::parse(field)).max().unwrap_or_default();
    let chosen = choose(stored);
    if chosen > stored {
        redis::cmd("HSET").arg(HALT).arg(chosen.text()).arg("").exec(connection)?;
        if !fields.is_empty() {
            redis::cmd("HDEL").arg(HALT).arg(&fields).exec(connection)?;
        }
    }
    Ok(chosen)
}

/// Takes in Redis's record, or writes this process's back if Redis has lost it or never had it.
pub(super) fn sync(connection: &mut Connection, halt: &HostHalt) -> RedisResult<()> {
    update(connection, |stored| halt.hear(stored)).map(drop)
}

/// Stores a command's record. Returns it, with the names of the processes that have been heard from lately.
#[cfg(feature = "cli")]
pub(in crate::store) fn publish(
    client: &Client,
    choose: impl FnOnce(HaltRecord) -> HaltRecord,
) -> Result<(HaltRecord, Vec<String>), moorline_actors::store::StoreError> {
    let publish = || {
        let mut connection = connect(client)?;
        let now = micros(redis::cmd("TIME").query(&mut connection)?);
        let beats: Vec<(String, i64)> = redis::cmd("HGETALL").arg(PROCESSES).query(&mut connection)?;
        let lately = now - 3 * HEARTBEAT.as_micros() as i64;
        let processes = beats.into_iter().filter(|(_, beat)| *beat >= lately).map(|(name, _)| name).collect();
        Ok((update(&mut connection, choose)?, processes))
    };
    publish().map_err(|error| super::connection::explain(client, &error).into())
}

/// Follows the halt until `ended` hangs up. It also shows that the process is alive, since an idle one writes no record.
pub(super) fn keep_following(
    client: &Client,
    process: &str,
    halt: &Arc<HostHalt>,
    ended: &mpsc::Receiver<()>,
) {
    let mut kept = None;
    let mut wait = READ_EVERY;
    let mut beaten = Instant::now();
    while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
        let visit = |mut connection: Connection| {
            sync(&mut connection, halt)?;
            if beaten.elapsed() >= HEARTBEAT {
                let now = micros(redis::cmd("TIME").query(&mut connection)?);
                redis::cmd("HSET").arg(PROCESSES).arg(process).arg(now).exec(&mut connection)?;
                beaten = Instant::now();
            }
            Ok(connection)
        };
        kept = kept.take().map_or_else(|| connect(client), Ok).and_then(visit).ok();
        wait = if kept.is_some() { READ_EVERY } else { RECONNECT_AFTER };
    }
}
