//! What can be changed about a broker.

use std::time::Duration;

use super::candles::{DAY, MINUTE, SEOUL};

/// Which of a broker's two services an account belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Environment {
    /// Real money.
    Live,
    /// Paper trading.
    Paper,
}

/// When a venue trades. A closed one makes no trades of its own, and a closed broker refuses orders and cancels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarketHours {
    /// At any hour, which is the default.
    Open,
    /// Never.
    Closed,
    /// Monday to Friday, 09:00 to 15:30 Korean time, on the venue's clock.
    FollowClock,
}

impl MarketHours {
    pub(crate) fn open_at(self, time: i64) -> bool {
        let session = 540 * MINUTE..930 * MINUTE;
        match self {
            MarketHours::FollowClock => is_weekday(time) && session.contains(&(time + SEOUL).rem_euclid(DAY)),
            fixed => fixed == MarketHours::Open,
        }
    }
}

/// In Korea. The epoch was a Thursday.
pub fn is_weekday(time: i64) -> bool {
    ((time + SEOUL).div_euclid(DAY) + 3).rem_euclid(7) < 5
}

/// A broker's figures, and the other reading of each fact that is unverified. A switch is off unless it says
/// otherwise. Token times are on the venue's clock.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BrokerRules {
    /// How long a new token lives: 24 hours.
    pub token_lifetime: Duration,
    /// KIS: the least time between two token replies, a minute.
    pub token_interval: Duration,
    /// Asking again within this time gives the same token. KIS: 6 hours. Kiwoom: for ever. LS: zero.
    pub same_token_for: Duration,
    /// A new token kills the key's earlier ones. On for LS.
    pub new_token_kills_old: bool,
    /// A token dies at 07:00 on the day after its issue, whatever its reply said. On for LS.
    pub token_dies_at_seven: bool,
    /// A socket is closed when the token of its login dies. On for Kiwoom; KIS's sockets have no token.
    pub dead_token_closes_socket: bool,
    /// The service that the address stands for, which refuses the other's keys: on KIS's account calls,
    /// Kiwoom's token call and LS's socket. By default it stands for both.
    pub address: Option<Environment>,

    /// The HTTP status of a throttle: 500, or 429 on Kiwoom.
    pub throttle_status: u16,
    /// The share of calls, 0 to 1, that are throttled below the limit. The score has them as admitted.
    pub stray_throttles: f64,
    /// Every order is executed, and then answered with a throttle.
    pub throttled_orders_execute: bool,
    /// Throttled calls use up the limit.
    pub refusals_count: bool,
    /// KIS: token, approval and hash key calls use up the limit.
    pub auth_calls_count: bool,
    /// Kiwoom: live calls also count against the pools `query` and `order`. On.
    pub pooled_limits: bool,
    /// Rows in a page of orders or holdings, in place of the broker's figure.
    pub page_size: Option<usize>,
    /// A minute candle carries the time of its end, not of its start. On for LS.
    pub candles_named_by_end: bool,
    /// A cancel for more than is left is refused.
    pub refuses_oversized_cancels: bool,
    /// Each day has KRX's sessions, on the venue's clock. Regular orders lapse at 15:30. From 16:00 to 20:00 the
    /// live after-market takes limit orders for stocks, at KIS only as its own types. The closing auction is
    /// one candle, named 15:30.
    pub sessions: bool,
    /// With `sessions`, the close and the after-market's opening come an hour late, as on the college exam's day.
    pub late_close: bool,
    /// With `sessions`, an order lapses without a notice, and lists still show what was left of it.
    pub lapsed_orders_stay_listed: bool,
    /// Kiwoom: the day's list gives a partly filled order the size that has filled, with nothing left.
    pub shrinks_filled_orders: bool,
    /// A symbol, a field and a text. In every list, that symbol's rows have the text in that field.
    pub odd_rows: Vec<(String, String, String)>,
    /// Kiwoom: every stock was split on this date, `YYYYMMDD`, into this many shares.
    pub split: Option<(String, i64)>,
    /// LS: a chart has today's candles only if its last date is `99999999`.
    pub today_needs_nines: bool,

    /// Subscriptions on a socket. KIS: 41. Kiwoom: 200 symbols. LS: 200.
    pub subscription_cap: usize,
    /// Sockets on a key: 1, or 3 on LS.
    pub sockets_per_key: usize,
    /// The socket over that number evicts the oldest, and is not itself refused. On for Kiwoom.
    pub newest_socket_wins: bool,
    /// How long a socket that ended without a Close frame goes on holding its key. Zero.
    pub key_held_for: Duration,
    /// Heartbeats pause while other messages flow.
    pub heartbeats_only_when_idle: bool,
    /// Kiwoom: `refresh` 0 drops the registrations of every group, not only of its own.
    pub refresh_clears_every_group: bool,
    /// LS: registering any of `SC0` to `SC4` turns on all five.
    pub one_registration_covers_all: bool,

    /// KIS and Kiwoom: trades in a frame, 1. A frame that is not full leaves within 100 ms.
    pub records_per_frame: usize,
    /// Unknown fields added to the end of every record on the socket, up to 1,000.
    pub extra_fields: usize,
    /// KIS: trades have 46 fields and books 59, in place of 47 and 63.
    pub legacy_frames: bool,
    /// KIS: notices have 23 fields in place of 26.
    pub legacy_notices: bool,
    /// KIS: the ASCII key and IV of notices. By default each socket has its own.
    pub notice_cipher: Option<([u8; 32], [u8; 16])>,
}
