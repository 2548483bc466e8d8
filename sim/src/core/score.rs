//! What a venue has seen of its clients.

use std::time::Instant;

/// A venue's counts since the start, or since [`Sim::clear_score`](crate::Sim::clear_score).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Score {
    /// REST requests that passed the limits, whatever their reply.
    pub admitted: u64,
    /// Requests, dials and WebSocket API calls refused with 429, or a broker's throttle. Scripted replies do not count.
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
    /// Requests for a broker's access token, whatever their reply.
    pub token_requests: u64,
    /// New access tokens made. Handing out the same one again does not count.
    pub tokens_issued: u64,
    /// Calls and logins refused for their token or approval key.
    pub bad_tokens: u64,
    /// KIS approval keys made.
    pub approval_keys: u64,
    /// Sockets refused or evicted because their key was in use.
    pub socket_conflicts: u64,
    /// Subscriptions refused for the cap.
    pub over_cap: u64,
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
    /// A broker's transaction code: the `tr_id`, `api-id` or `tr_cd` header. Otherwise empty.
    pub code: String,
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
