//! What a venue has seen of its clients.

use std::time::Instant;

/// A venue's counts since the start, or since [`Sim::clear_score`](crate::Sim::clear_score).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Score {
    /// REST requests that passed the limits, whatever their reply.
    pub admitted: u64,
    /// Requests, dials and WebSocket API calls refused with 429. Scripted replies do not count.
    pub throttled: u64,
    /// The same, refused with 418.
    pub banned: u64,
    /// Those of the two that were started after the client had been told to wait.
    pub violations: u64,
    /// WebSocket handshakes attempted.
    pub dials: u64,
    /// Sockets open now. A half-open one does not count.
    pub open_sockets: usize,
    /// Sockets closed for sending too many messages.
    pub flood_closes: u64,
    /// Sockets closed for a missing pong, or for idling.
    pub heartbeat_closes: u64,
    /// Commands ignored for their size.
    pub oversized_commands: u64,
}

/// One REST request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RequestRecord {
    /// When it was counted, after the inbound delay.
    pub at: Instant,
    /// The same, in epoch milliseconds on the venue's clock.
    pub venue_time: i64,
    /// Its method, in upper case.
    pub method: String,
    /// Its path.
    pub path: String,
    /// Its query as sent, up to 4 KiB.
    pub query: String,
    /// Its body, up to 4 KiB.
    pub body: String,
    /// The reply's status, even if a fault kept the reply from the client.
    pub status: u16,
    /// The weight that it paid on Binance; on Upbit, 1. A refused request shows what it would have paid.
    pub cost: u32,
    /// Whether it was started after the client had been told to wait.
    pub violation: bool,
}
