//! Connections to Redis, and what its errors mean for the user.

use std::fmt::Display;
use std::time::Duration;

use moorline_actors::store::StoreError;
use redis::{Client, Connection, ErrorKind, FromRedisValue, Pipeline, RedisError, RedisResult, Value};

/// Past this, the process goes on within its standing share and asks again.
const PATIENCE: Duration = Duration::from_secs(1);

/// Why Redis did not do what it was asked.
pub(in crate::store) enum Failure {
    /// It is down, cut off or busy, which may pass.
    Down(StoreError),
    /// It will go on refusing until it, or the settings, are changed.
    Refused(StoreError),
}

impl From<Failure> for StoreError {
    fn from((Failure::Down(error) | Failure::Refused(error)): Failure) -> StoreError {
        error
    }
}

pub(in crate::store) fn connect(client: &Client) -> RedisResult<Connection> {
    let connection = client.get_connection_with_timeout(PATIENCE)?;
    connection.set_read_timeout(Some(PATIENCE))?;
    connection.set_write_timeout(Some(PATIENCE))?;
    Ok(connection)
}

/// Sends commands in one round trip, and returns every reply. After an error the connection must be dropped.
///
/// The library's own pipeline would wait out the timeout once for each command if Redis is frozen.
pub(in crate::store) fn exchange(
    connection: &mut Connection,
    commands: &Pipeline,
) -> RedisResult<Vec<Value>> {
    connection.send_packed_command(&commands.get_packed_pipeline())?;
    (0..commands.len()).map(|_| connection.recv_response()?.extract_error()).collect()
}

/// Reads the last of the replies.
pub(in crate::store) fn pop_reply<T: FromRedisValue>(replies: &mut Vec<Value>) -> RedisResult<T> {
    Ok(redis::from_redis_value(replies.pop().unwrap_or(Value::Nil))?)
}

/// The reply to `TIME`, in epoch microseconds.
pub(in crate::store) fn micros((seconds, micros): (i64, i64)) -> i64 {
    seconds.saturating_mul(1_000_000).saturating_add(micros)
}

pub(in crate::store) fn failed(client: &Client, error: impl Display) -> StoreError {
    StoreError(format!("Redis at {} cannot be used: {error}", client.get_connection_info().addr()))
}

pub(in crate::store) fn explain(client: &Client, error: &RedisError) -> Failure {
    let is_unreachable = error.is_timeout()
        || error.is_connection_refusal()
        || (error.kind() == ErrorKind::Io && !error.to_string().contains("certificate"));
    let cause = match error.code() {
        _ if is_unreachable => return Failure::Down(failed(client, error)),
        Some("LOADING" | "BUSY" | "OOM" | "MISCONF" | "NOREPLICAS") => {
            return Failure::Down(failed(client, error));
        }
        Some("CROSSSLOT" | "MOVED" | "ASK" | "CLUSTERDOWN") => {
            "it is a cluster, and Moorline needs a single server"
        }
        Some("READONLY" | "MASTERDOWN") => "it is a replica, and Moorline needs the primary",
        Some("NOPERM") => {
            "its user needs TIME, EXPIRE, transactions and the hash commands, on the keys moorline:*"
        }
        _ => return Failure::Refused(failed(client, format_args!("{error}; check [shared]"))),
    };
    Failure::Refused(failed(client, format_args!("{cause} ({error}); check [shared]")))
}
