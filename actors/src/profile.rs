//! A venue's addresses, limits, costs and timings, as read from its TOML profile.

mod check;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::hours::{Hours, RawHours};
use crate::request::Request;

/// Everything about a venue that is a figure and not code.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Profile {
    /// The share of each limit that ordinary traffic may use.
    pub utilization: f64,
    /// The longest that a REST call may take.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The pause after a first ban of unstated length. It doubles with each repeat.
    #[serde(with = "humantime_serde")]
    pub ban_wait: Duration,
    /// How long "no such order" must be the answer before it is believed.
    #[serde(with = "humantime_serde")]
    pub settle_after: Duration,
    /// What a dry run starts with, by currency.
    #[serde(default)]
    pub dry_run_balances: BTreeMap<String, rust_decimal::Decimal>,
    /// The addresses of each environment.
    pub environments: BTreeMap<String, Addresses>,
    /// The limits, by name.
    pub limits: BTreeMap<String, Limit>,
    /// The sockets' rules.
    pub stream: StreamProfile,
    /// Which calls need a key.
    pub signing: Signing,
    /// The header that names a call's operation, where its path does not.
    pub operation_header: Option<String>,
    /// Whatever the venue's own code reads.
    pub protocol: serde_json::Map<String, Value>,
    pub(crate) tokens: TokenProfiles,
    /// Whether an order whose reply is lost must be found by its terms, for want of a client id.
    pub(crate) orders_without_ids: bool,
    pub(crate) throttled_orders_may_execute: bool,
    pub(crate) every_call: Cost,
    unknown_call: Cost,
    /// What an unlisted call is taken to do. By default a `GET` reads, and any other may do anything.
    unknown_action: Option<Action>,
    endpoints: Vec<Endpoint>,
}

impl Default for Profile {
    fn default() -> Profile {
        Profile {
            utilization: 0.9,
            timeout: Duration::from_secs(10),
            ban_wait: Duration::from_secs(120),
            settle_after: Duration::from_secs(30),
            dry_run_balances: BTreeMap::new(),
            environments: BTreeMap::new(),
            limits: BTreeMap::new(),
            stream: StreamProfile::default(),
            signing: Signing::Listed,
            operation_header: None,
            protocol: serde_json::Map::new(),
            tokens: TokenProfiles::default(),
            orders_without_ids: false,
            throttled_orders_may_execute: false,
            every_call: Cost::new(),
            unknown_call: Cost::new(),
            unknown_action: None,
            endpoints: Vec::new(),
        }
    }
}

/// Which of a venue's calls need a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signing {
    /// Writes, and the reads that say so.
    Listed,
    /// All of them, market data included.
    Always,
    /// None, since the callers make the calls themselves.
    Never,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct TokenProfiles {
    pub calls: TokenProfile,
    pub socket: Option<TokenProfile>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct TokenProfile {
    /// What an issue costs.
    pub cost: Cost,
    #[serde(with = "humantime_serde")]
    pub renew_before: Duration,
}

/// Where one environment of a venue answers.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Addresses {
    /// The origin of REST calls. An address that the venue lacks is empty.
    pub rest: String,
    /// The URL of the market data socket.
    pub stream: String,
    /// The URL of the account's socket.
    pub private: String,
    /// When its market trades.
    pub hours: Hours,
    /// The hours of raw streams that carry other markets. The first entry that matches counts.
    pub raw_hours: Vec<RawHours>,
    /// The figures of its limits where they differ, by name, or as `others` for all that are not named.
    pub limits: BTreeMap<String, Figures>,
}

/// How much a limit admits.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figures {
    max: u64,
    #[serde(with = "humantime_serde")]
    per: Duration,
}

/// What a venue counts against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// This host's address.
    Ip,
    /// An account, over all of its keys.
    Account,
}

/// One of a venue's limits.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// What it is counted against.
    pub scope: Scope,
    /// The most that one window admits.
    pub max: u64,
    /// The window's length.
    #[serde(with = "humantime_serde")]
    pub per: Duration,
    /// The unit of cost that it counts, if that is not its own name. Several windows may count one unit.
    pub counts: Option<String>,
    /// Whether windows begin on the venue's clock. If not, any kind of window is assumed.
    #[serde(default)]
    pub aligned: bool,
    /// Whether calls are spaced evenly, and never sent in a burst.
    #[serde(default)]
    pub paced: bool,
    /// Whether replies report its use.
    #[serde(default)]
    pub reported: bool,
    /// Whether the venue documents that the count can fall inside a window.
    #[serde(default)]
    pub can_fall: bool,
    /// Whether the user set it, in which case it outlasts what the venue announces.
    #[serde(skip)]
    pub overridden: bool,
}

/// The rules of a venue's sockets.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct StreamProfile {
    /// How often we ping.
    #[serde(with = "humantime_serde")]
    pub ping_every: Duration,
    /// How long a ping, a command or a write may go unanswered.
    #[serde(with = "humantime_serde")]
    pub pong_within: Duration,
    /// How long a subscription may be silent before REST is asked.
    #[serde(with = "humantime_serde")]
    pub stale_after: Duration,
    /// The age by which a socket is replaced.
    #[serde(with = "humantime_serde")]
    pub rotate_after: Duration,
    /// When the market trades, from the environment in use.
    #[serde(skip)]
    pub hours: Hours,
    /// How many registrations a key's socket takes. The venue's protocol counts them.
    pub subscription_cap: usize,
    /// Whether a socket must close before another opens.
    pub one_socket_per_key: bool,
    /// How many processes may each have a socket on a key that has a login.
    pub(crate) processes_per_key: usize,
    pub(crate) trades_without_ids: bool,
    pub(crate) candles_are_polled: bool,
    pub(crate) topics_per_socket: usize,
    pub(crate) messages: Vec<MessageLimit>,
    /// Whether pings and pongs count as messages.
    #[serde(default)]
    pub(crate) control_frames_count: bool,
    #[serde(default)]
    pub(crate) consecutive_trade_ids: bool,
    #[serde(default)]
    pub(crate) candles_say_closed: bool,
    #[serde(default)]
    pub(crate) books_are_diffs: bool,
    pub(crate) dial: Cost,
    pub(crate) private_dial: Cost,
}

impl Default for StreamProfile {
    fn default() -> StreamProfile {
        StreamProfile {
            ping_every: Duration::from_secs(5),
            pong_within: Duration::from_secs(5),
            stale_after: Duration::from_secs(30),
            rotate_after: Duration::from_secs(23 * 3600),
            hours: Hours::default(),
            subscription_cap: usize::MAX,
            one_socket_per_key: false,
            processes_per_key: 1,
            trades_without_ids: false,
            candles_are_polled: false,
            topics_per_socket: usize::MAX,
            messages: Vec::new(),
            control_frames_count: false,
            consecutive_trade_ids: false,
            candles_say_closed: false,
            books_are_diffs: false,
            dial: Cost::new(),
            private_dial: Cost::new(),
        }
    }
}

impl StreamProfile {
    /// Why the venue cannot carry each stream `connections` times, if it cannot.
    pub fn refuses_connections(&self, connections: usize) -> Option<&'static str> {
        (self.one_socket_per_key && connections > 1).then_some(
            "this venue has one socket per key, or messages whose copies cannot be told apart; use 1",
        )
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MessageLimit {
    pub max: usize,
    #[serde(with = "humantime_serde")]
    pub per: Duration,
}

/// Units of cost, by the name that limits count.
pub(crate) type Cost = BTreeMap<String, u64>;

/// What a call does, which decides its lane and the permission that it needs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// It changes nothing.
    #[default]
    Read,
    /// It places or changes an order.
    Order,
    /// It cancels orders.
    Cancel,
    /// It changes something else, and moves no money.
    Write,
    /// It moves money out of the account.
    Withdrawal,
    /// It is not in the profile and is no `GET`, so it may do any of these.
    Unlisted,
}

impl Action {
    /// Whether caps apply to it. A halt does too.
    pub(crate) fn may_order(self) -> bool {
        matches!(self, Action::Order | Action::Unlisted)
    }

    /// Whether it needs `withdrawals = true`. A halt applies to it too.
    pub(crate) fn may_move_money(self) -> bool {
        matches!(self, Action::Withdrawal | Action::Unlisted)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Endpoint {
    /// `GET /path`; a final `*` matches any ending.
    route: String,
    /// If there are any, the operation must be one of these. A first or last `*` matches any beginning or ending.
    #[serde(default)]
    codes: Vec<String>,
    /// Values that the call must have, as parameters or in its JSON body, where `a.b` is `b` inside `a`.
    #[serde(default)]
    with: BTreeMap<String, String>,
    /// Fields that the call may leave out, with the values that they may have if it does not.
    #[serde(default)]
    if_given: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    cost: Cost,
    #[serde(default)]
    action: Action,
    #[serde(default)]
    signed: bool,
    /// Whether it needs the permission to move money although it moves none, as the cancel of a withdrawal does.
    #[serde(default)]
    needs_withdrawals: bool,
    /// Whether its reply may run to megabytes, so that gateway bots should share one where they can.
    #[serde(default)]
    large_reply: bool,
    /// Units that a successful call does not pay.
    #[serde(default)]
    free_on_success: Vec<String>,
    /// The last one that matches replaces `cost`.
    #[serde(default)]
    when: Vec<Condition>,
}

/// Matches if the parameter is present and passes whichever tests are given.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    param: String,
    equals: Option<String>,
    over: Option<u64>,
    items_over: Option<u64>,
    cost: Cost,
    /// Whether the cost is for each item of the list.
    #[serde(default)]
    per_item: bool,
}

impl Condition {
    fn cost(&self, request: &Request) -> Option<Cost> {
        let value = request.value(&self.param)?.trim();
        let items = value.split(',').count() as u64;
        let matches = self.equals.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(value))
            && self.over.is_none_or(|bound| !value.parse().is_ok_and(|number: u64| number <= bound))
            && self.items_over.is_none_or(|bound| items > bound);
        let times = if self.per_item { items } else { 1 };
        matches.then(|| self.cost.iter().map(|(unit, cost)| (unit.clone(), cost * times)).collect())
    }
}

/// What the profile says of one call.
#[derive(Debug, Clone, Default)]
pub struct Price {
    /// Units of cost, by the name that limits count.
    pub cost: BTreeMap<String, u64>,
    /// Units that are given back if the call succeeds.
    pub free_on_success: Vec<String>,
    /// What the call does.
    pub action: Action,
    /// Whether it is signed.
    pub signed: bool,
    /// Whether only a key with `withdrawals = true` may make it.
    pub needs_withdrawals: bool,
    /// Whether its reply may run to megabytes.
    pub large_reply: bool,
    /// The profile's route for it, if it has one.
    pub route: Option<String>,
}

impl Endpoint {
    fn matches(&self, request: &Request, code: &str) -> bool {
        let path = self.route.strip_prefix(request.method()).and_then(|rest| rest.strip_prefix(' '));
        let Some(path) = path else { return false };
        let is_code = |listed: &String| match (listed.strip_prefix('*'), listed.strip_suffix('*')) {
            (Some(end), _) => code.ends_with(end),
            (_, Some(start)) => code.starts_with(start),
            _ => listed == code,
        };
        let has = |(name, value): (&String, &String)| {
            field_values(request, name, |given, name| given == name).is_some_and(|given| given == [&**value])
        };
        // A venue may read a name in any case, so a field in another case is not taken as left out.
        let allows = |(name, values): (&String, &Vec<String>)| {
            field_values(request, name, str::eq_ignore_ascii_case)
                .is_some_and(|given| given.iter().all(|given| values.iter().any(|value| given == value)))
        };
        path.strip_suffix('*').map_or(path == request.path, |start| request.path.starts_with(start))
            && (self.codes.is_empty() || self.codes.iter().any(is_code))
            && self.with.iter().all(has)
            && self.if_given.iter().all(allows)
    }
}

/// Each value that a call gives a field, where `a.b` is `b` inside `a`. `None` if its body cannot be read.
fn field_values(request: &Request, field: &str, is_same: fn(&str, &str) -> bool) -> Option<Vec<Value>> {
    let (first, inner) = field.split_once('.').map_or((field, None), |(first, inner)| (first, Some(inner)));
    let members = |values: Vec<Value>, name: &str| -> Vec<Value> {
        let members = values.iter().filter_map(Value::as_object).flatten();
        members.filter(|(given, _)| is_same(given, name)).map(|(_, value)| value.clone()).collect()
    };
    if let Some(body) = request.body_text() {
        let body = Value::Object(serde_json::from_str(body).ok()?);
        return Some(field.split('.').fold(vec![body], members));
    }
    let params = |name| request.params().iter().filter(move |(given, _)| is_same(given, name));
    let mut values: Vec<_> = params(field).map(|(_, text)| Value::from(text.as_str())).collect();
    if let Some(inner) = inner {
        // A permit's parameter holds a block as JSON text.
        let blocks = params(first).filter_map(|(_, text)| serde_json::from_str(text).ok()).collect();
        values.extend(inner.split('.').fold(blocks, members));
    }
    Some(values)
}

impl Profile {
    /// Takes an environment's own figures and hours.
    pub fn enter(&mut self, environment: &Addresses) {
        self.stream.hours = environment.hours.with_raw(&environment.raw_hours);
        for (name, limit) in &mut self.limits {
            if let Some(figures) = environment.limits.get(name).or(environment.limits.get("others")) {
                (limit.max, limit.per) = (figures.max, figures.per);
            }
        }
    }

    /// Whether a dial of this cost counts against a limit that REST calls use as well.
    pub(crate) fn shares_limits_with_rest(&self, cost: &Cost) -> bool {
        cost.keys().any(|unit| self.every_call.contains_key(unit) || self.unknown_call.contains_key(unit))
    }

    /// Looks a call up by its method, path, operation and parameters.
    pub fn price(&self, request: &Request) -> Price {
        let code = self.operation_header.as_ref().and_then(|name| request.header_value(name));
        let listed =
            self.endpoints.iter().find(|endpoint| endpoint.matches(request, code.unwrap_or_default()));
        let mut price = match listed {
            Some(endpoint) => Price {
                cost: (endpoint.when.iter().rev().find_map(|condition| condition.cost(request)))
                    .unwrap_or_else(|| endpoint.cost.clone()),
                free_on_success: endpoint.free_on_success.clone(),
                action: endpoint.action,
                signed: endpoint.signed || endpoint.action != Action::Read,
                needs_withdrawals: endpoint.needs_withdrawals,
                large_reply: endpoint.large_reply,
                route: Some(endpoint.route.clone()),
            },
            None => {
                let action = if request.method() == "GET" { Action::Read } else { Action::Unlisted };
                let action = self.unknown_action.unwrap_or(action);
                let signed = request.signed || action != Action::Read;
                Price { cost: self.unknown_call.clone(), action, signed, ..Price::default() }
            }
        };
        price.signed = self.signing == Signing::Always || (price.signed && self.signing == Signing::Listed);
        price.needs_withdrawals |= price.action.may_move_money();
        price.cost.extend(self.every_call.clone());
        price
    }
}
