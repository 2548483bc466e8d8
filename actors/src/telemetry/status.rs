//! The picture of a running runtime, as `/status` serves it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::event::{FeedState, Side, named};
use crate::orders::Order;

/// What telemetry has collected. The venues' figures are up to a second old.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// When this was put together.
    pub time: Timestamp,
    /// When the runtime started.
    pub started: Timestamp,
    /// What is wrong now, the gravest first.
    pub problems: Vec<Incident>,
    /// The last hundred incidents that are over, in the order in which they ended.
    pub recent: Vec<Incident>,
    /// Each venue, by its name in the settings.
    pub venues: BTreeMap<String, VenueStatus>,
    /// Header readings, by a name such as `binance/ip/weight/1m`.
    pub quotas: BTreeMap<String, Quota>,
    /// The names of the running actors. Slashes show their place in the tree.
    pub actors: Vec<String>,
    /// Crashes, by the actor's name.
    pub crashes: BTreeMap<String, Crashes>,
    /// Stream messages that could not be decoded, by venue.
    pub undecodable: BTreeMap<String, u64>,
}

/// One venue's limits, feeds and orders.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VenueStatus {
    /// Whether its orders are only pretended, by `dry_run = true`.
    #[serde(default)]
    pub dry_run: bool,
    /// Whether it has neither a key that may trade nor a gateway.
    #[serde(default)]
    pub read_only: bool,
    /// How many Moorline processes share its limits, this one included.
    pub processes: u64,
    /// Its limits, by a name such as `ip/weight/1m`.
    pub limits: BTreeMap<String, Limit>,
    /// Calls and dials since the start, by outcome: `ok`, `error`, `throttled`, `banned` or `lost`.
    pub calls: BTreeMap<String, u64>,
    /// Calls and orders that Moorline did not send since the start, by caller and then by reason: `quota`,
    /// `cap`, `halted`, `forbidden`, `invalid`, `unreachable`, `no_token` or `journal`.
    #[serde(default)]
    pub refusals: BTreeMap<String, BTreeMap<String, u64>>,
    /// Its subscriptions.
    pub feeds: Vec<Feed>,
    /// Events since the start by channel, including those of subscriptions that have ended.
    pub events: BTreeMap<String, u64>,
    /// Gaps, likewise.
    pub gaps: BTreeMap<String, u64>,
    /// Lost sockets.
    pub disconnects: Disconnects,
    /// Orders that may or may not exist.
    pub unknown_orders: Vec<UnknownOrder>,
    /// The caps on its credentials' orders.
    #[serde(default)]
    pub caps: Vec<Cap>,
}

/// One cap on a credential's orders. Amounts are exact decimals, and strings in JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cap {
    /// The credential's name.
    pub credential: String,
    /// The setting, such as `max_period_value`.
    pub name: String,
    /// The currency of the amounts. Empty for a cap that counts orders.
    pub currency: String,
    /// The most that it admits.
    pub max: Decimal,
    /// What counts against it now. Zero for a cap on each order alone.
    pub used: Decimal,
    /// The rest.
    pub left: Decimal,
}

/// One window of one limit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limit {
    /// The most that a window admits.
    pub max: u64,
    /// The window's length.
    pub window_seconds: f64,
    /// What counts against it now, whoever spent it.
    pub used: u64,
    /// The rest.
    pub left: u64,
    /// The part of `used` that other running Moorline processes spent.
    pub other_processes: u64,
    /// The part of `used` that is held for processes that have ended, which may have spent it.
    #[serde(default)]
    pub ended_processes: u64,
    /// The part of `used` that the venue reports and no Moorline process explains.
    pub outsiders: u64,
    /// This process's spend by caller. The runtime's own callers are in brackets, such as `(fallback)`.
    pub spenders: BTreeMap<String, Spend>,
    /// Calls that wait for a permit.
    pub queued: u64,
    /// Permits since the start.
    pub permits: u64,
    /// How long those waited in all.
    pub waited_seconds: f64,
    /// The mean wait in the last minute.
    pub mean_wait_seconds: f64,
    /// The longest wait in the last minute, including calls that still wait.
    pub longest_wait_seconds: f64,
}

/// What one caller has spent of a limit, and how long it has waited for it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spend {
    /// Since the start.
    pub total: u64,
    /// In the last minute.
    pub last_minute: u64,
    /// In the last hour, to within a minute.
    #[serde(default)]
    pub last_hour: u64,
    /// Its calls that wait for a permit.
    #[serde(default)]
    pub queued: u64,
    /// Its longest wait in the last minute, including calls that still wait.
    #[serde(default)]
    pub longest_wait_seconds: f64,
}

/// A venue's last word on one limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quota {
    /// How much of the window was spent.
    pub used: u64,
    /// The limit.
    pub max: u64,
    /// The window's length.
    #[serde(with = "humantime_serde")]
    pub per: Duration,
    /// How many readings there have been.
    pub readings: u64,
    /// When it came.
    pub time: Timestamp,
}

/// One subscription.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Feed {
    /// Its channel, or `gateway` for a public stream that the gateway carries for bots.
    pub channel: String,
    /// Its instrument; for `orders`, the credential's name; for `gateway`, the stream's.
    pub symbol: String,
    /// Its state.
    pub state: FeedState,
    /// When it came into that state.
    pub since: Timestamp,
    /// How long ago its newest event arrived.
    pub age_seconds: Option<f64>,
    /// How far behind the venue's clock that event arrived, if it was streamed with a time.
    pub lag_seconds: Option<f64>,
    /// Events a second, smoothed over a few seconds.
    pub rate: f64,
    /// Events since it began.
    pub events: u64,
    /// Gaps since it began.
    pub gaps: u64,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

/// A venue's lost sockets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Disconnects {
    /// By cause, since this runtime started.
    pub since_start: BTreeMap<String, u64>,
    /// By cause, over four weeks and every process that used the store.
    pub by_cause: BTreeMap<String, u64>,
    /// The same by weekday, Monday first, and by hour, in UTC.
    pub by_hour: [[u64; 24]; 7],
}

/// An order whose outcome is being found out.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnknownOrder {
    /// Our id. For an order that a bot worded itself, its client id, or else the bot's name in brackets.
    pub id: String,
    /// Who placed it.
    pub owner: String,
    /// The instrument.
    pub symbol: String,
    /// Buying or selling.
    pub side: Side,
    /// What left it in doubt.
    pub cause: String,
    /// Since when.
    pub since: Timestamp,
}

impl UnknownOrder {
    pub(crate) fn new(owner: &str, order: &Order) -> UnknownOrder {
        UnknownOrder {
            id: order.id.to_string(),
            owner: owner.to_owned(),
            symbol: order.symbol.to_owned(),
            side: order.side,
            cause: order.error.as_ref().map(ToString::to_string).unwrap_or_default(),
            since: Timestamp::now(),
        }
    }
}

/// An actor that has crashed at least once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Crashes {
    /// How often it was restarted.
    pub restarts: u64,
    /// Why it last ended.
    pub last_cause: String,
    /// When it last ended.
    pub last_time: Timestamp,
    /// Its latest run of crashes, each within a minute of the one before.
    pub in_a_row: u64,
    /// Whether it has been given up.
    pub failed: bool,
}

/// A kind of incident, the gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trouble {
    /// An actor kept crashing and was given up.
    ActorFailed,
    /// A venue's thread has stopped reporting.
    Stalled,
    /// The venue has banned an address or an account.
    Ban,
    /// The venue, or a firewall in front of it, has answered 403 and stated no ban.
    Blocked,
    /// Calls to a venue fail or hang.
    Unreachable,
    /// The venue refuses a key.
    CredentialRefused,
    /// A subscription will not work until something is changed.
    FeedFailed,
    /// An order that was reported as not sent exists after all.
    OrderTurnedUp,
    /// A cancel has had to wait.
    CancelDelayed,
    /// An order may or may not exist.
    OrderUnknown,
    /// An actor crashed three times, each within a minute of the last.
    CrashLoop,
    /// Subscriptions are stale, polled or slow to connect.
    FeedDown,
    /// The shared state cannot be reached.
    StoreDown,
    /// The journal of orders cannot be written.
    JournalDown,
    /// The state directory was deleted, and has been written back.
    StateRestored,
    /// A cap refuses orders.
    CapReached,
    /// Calls are refused because a limit has no room in time.
    QuotaRefused,
    /// Calls or orders are refused before they are sent, by the settings or for a fault of their own.
    CallRefused,
    /// The gateway has closed a bot's socket.
    BotClosed,
    /// Calls to some paths fail or hang, while the venue answers others.
    CallsFailing,
    /// A read failed at every attempt, and has not worked since.
    RetriesExhausted,
    /// A strategy waits to start, or a dial or a bot's calls wait for quota.
    Waiting,
    /// The shared state is so far away that quota goes unused.
    StoreSlow,
    /// The venue has asked for a pause.
    Throttle,
    /// New orders are halted.
    Halted,
    /// An actor was restarted. It is over at once.
    Restart,
    /// A socket was lost. It is never a standing problem, and has an outcome once the socket is back.
    Disconnect,
    /// An order's outcome is no longer unknown. It is over at once.
    OrderSettled,
}
named!(Trouble {
    ActorFailed => "actor_failed", Stalled => "stalled", Ban => "ban", CredentialRefused => "credential_refused",
    FeedFailed => "feed_failed", OrderUnknown => "order_unknown", CrashLoop => "crash_loop",
    FeedDown => "feed_down", StoreDown => "store_down", RetriesExhausted => "retries_exhausted",
    Throttle => "throttle", Halted => "halted", Restart => "restart", Disconnect => "disconnect",
    Blocked => "blocked", Unreachable => "unreachable", OrderTurnedUp => "order_turned_up",
    CancelDelayed => "cancel_delayed", JournalDown => "journal_down", StateRestored => "state_restored",
    CapReached => "cap_reached", QuotaRefused => "quota_refused", Waiting => "waiting", StoreSlow => "store_slow",
    CallRefused => "call_refused", CallsFailing => "calls_failing", OrderSettled => "order_settled",
    BotClosed => "bot_closed",
});

impl Trouble {
    /// Whether it makes `/health` fail.
    pub fn is_failure(self) -> bool {
        matches!(self, Trouble::ActorFailed | Trouble::Stalled | Trouble::FeedFailed)
    }

    /// What it is, in a few words.
    pub fn title(self) -> &'static str {
        match self {
            Trouble::ActorFailed => "Actor given up",
            Trouble::Stalled => "Venue's thread stalled",
            Trouble::Ban => "Banned",
            Trouble::Blocked => "Blocked by the venue's firewall",
            Trouble::Unreachable => "Cannot reach",
            Trouble::CredentialRefused => "Credential refused",
            Trouble::FeedFailed => "Feed failed",
            Trouble::OrderTurnedUp => "Order turned up after \"not sent\"",
            Trouble::CancelDelayed => "Cancel delayed",
            Trouble::OrderUnknown => "Order outcome unknown",
            Trouble::CrashLoop => "Crash loop",
            Trouble::FeedDown => "Feed down",
            Trouble::StoreDown => "Shared state unreachable",
            Trouble::JournalDown => "Order journal cannot be written",
            Trouble::StateRestored => "State directory was deleted",
            Trouble::CapReached => "Cap refuses orders",
            Trouble::QuotaRefused => "Calls refused for lack of quota",
            Trouble::CallRefused => "Calls refused",
            Trouble::BotClosed => "Bot's socket closed",
            Trouble::CallsFailing => "Some calls fail",
            Trouble::RetriesExhausted => "Retries ran out",
            Trouble::Waiting => "Waiting",
            Trouble::StoreSlow => "Shared state is slow",
            Trouble::Throttle => "Throttled",
            Trouble::Halted => "New orders halted",
            Trouble::Restart => "Actor restarted",
            Trouble::Disconnect => "Socket lost",
            Trouble::OrderSettled => "End of an unknown order",
        }
    }
}

/// Something that is or was wrong.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incident {
    /// Its kind.
    pub kind: Trouble,
    /// The venue, scope, credential or actor. With `kind`, it tells one problem from another.
    pub subject: String,
    /// More about it, possibly in a venue's or a strategy's words.
    pub detail: String,
    /// How many subscriptions, orders, bots or paths it covers; otherwise 1.
    pub count: usize,
    /// When it began.
    pub since: Timestamp,
    /// When it ended or, for a ban or a throttle in force, when it will.
    pub until: Option<Timestamp>,
    /// How it ended. A lost socket's is `reconnected`. An unknown order's is its state or, if only its bot
    /// follows it, `found` or `not_followed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
}

impl Incident {
    /// An incident with no known end.
    pub fn new(kind: Trouble, subject: String, detail: String, since: Timestamp) -> Incident {
        Incident { kind, subject, detail, count: 1, since, until: None, outcome: None }
    }

    /// The same incident, over at `time`.
    pub fn ended(self, time: Timestamp) -> Incident {
        Incident { until: Some(time), ..self }
    }
}

/// One line, without control characters.
impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let detail = if self.detail.is_empty() { String::new() } else { format!(" ({})", self.detail) };
        let outcome = self.outcome.as_ref().map(|outcome| format!(", {outcome}")).unwrap_or_default();
        let line = format!("{}: {}{detail}{outcome}", self.kind.title(), self.subject);
        f.write_str(&line.replace(char::is_control, " "))
    }
}

/// The use of each limit over the last hour, or since the start if that is less.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct History {
    /// The start of each step, in Unix seconds.
    pub times: Vec<i64>,
    /// The highest use in each step, by a name such as `binance/ip/weight/1m`. Unused limits are left out.
    pub used: BTreeMap<String, Vec<Option<u64>>>,
}
