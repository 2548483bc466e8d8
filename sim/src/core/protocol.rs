//! What a venue module supplies.

use std::time::Duration;

use serde_json::Value;

use super::exchange::Exchange;
use super::gate::{Charge, Refusal};
use super::http::{Answer, Reply, Request};
use super::market::Listing;
use super::orders::{Event, Fees, Fill, Order};
use super::rules::BrokerRules;
use super::sockets::{Session, SocketId};
use super::units::Units;
use super::window::WindowModel;

pub struct Spec {
    pub name: &'static str,
    pub path_prefixes: &'static [&'static str],
    pub symbols: &'static [&'static str],
    /// Name, maximum and window in seconds.
    pub limits: &'static [(&'static str, u32, u64)],
    /// The limits that are counted for each account, and not for the IP.
    pub account_limits: &'static [&'static str],
    /// The limits that each socket counts its inbound messages against.
    pub message_limits: &'static [&'static str],
    pub window_model: WindowModel,
    pub counts_refused_requests: bool,
    /// Whether a ban of the IP stops calls that count against an account alone.
    pub bans_whole_ip: bool,
    pub binary_frames: bool,
    /// The interval of server pings, and the time allowed for a pong.
    pub pings: Option<(Duration, Duration)>,
    pub idle_timeout: Option<Duration>,
    pub max_socket_age: Option<Duration>,
    pub fees: Fees,
    /// Whether a client that ignores a refusal's wait is banned.
    pub bans: bool,
    pub heartbeat: Option<Heartbeat>,
}

/// Text that a venue sends in place of ping frames.
pub struct Heartbeat {
    pub text: fn(i64) -> String,
    /// What it says before it closes a socket that does not answer.
    pub farewell: Option<&'static str>,
}

impl Spec {
    pub fn has_path(&self, path: &str) -> bool {
        self.path_prefixes.iter().any(|prefix| path.starts_with(prefix))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Place,
    Cancel,
}

pub struct Cost {
    /// The first is the one that the log shows, and that a surcharge or a forced 429 falls on.
    pub charges: Vec<Charge>,
    pub write: Option<Write>,
}

pub enum Inbound {
    Text(String),
    Ping,
    Pong(Vec<u8>),
}

/// A venue's wire protocol. All state is in the [`Exchange`].
pub trait Protocol: Sync {
    fn spec(&self) -> &'static Spec;
    fn owns(&self, request: &Request) -> bool {
        self.spec().has_path(&request.path)
    }
    fn rules(&self) -> BrokerRules {
        BrokerRules::default()
    }
    fn asks_for_token(&self, _request: &Request) -> bool {
        false
    }
    /// A symbol's assets and rules, if the name has the venue's form.
    fn listing(&self, symbol: &str) -> Option<Listing>;
    fn tick_size(&self, listing: &Listing, price: Units) -> Units;
    /// The public id of a symbol's `serial`th trade.
    fn trade_id(&self, serial: u64, time: i64) -> u64;
    fn order_id(&self, order: &Order) -> String;
    fn fill_id(&self, order: &Order, fill: &Fill) -> String;

    fn cost(&self, exchange: &Exchange, request: &Request) -> Cost;
    fn refuse(&self, exchange: &Exchange, refusal: &Refusal) -> Reply;
    fn answer(&self, exchange: &mut Exchange, request: &Request) -> Answer;
    /// The 5xx that leaves a write's outcome unknown.
    fn backend_timeout(&self) -> Reply;
    /// Returns what the outcome made free, and adds the quota headers.
    fn settle(&self, exchange: &mut Exchange, request: &Request, cost: &mut Cost, reply: Reply) -> Reply;

    fn dial_cost(&self, exchange: &Exchange, request: &Request) -> Vec<Charge>;
    fn handshake(&self, exchange: &mut Exchange, request: &Request) -> Result<Session, Reply>;
    fn opened(&self, _exchange: &mut Exchange, _socket: SocketId, _request: &Request) {}
    fn receive(&self, exchange: &mut Exchange, socket: SocketId, message: Inbound);
    fn shutdown_notice(&self, _session: &Session, _now: i64) -> Option<String> {
        None
    }

    /// Publishes a symbol's newest trade.
    fn traded(&self, exchange: &mut Exchange, symbol: usize);
    /// Publishes what goes by the clock. Called every 100 ms, with the second if a new one has begun.
    fn beat(&self, exchange: &mut Exchange, new_second: Option<i64>);
    /// The messages that an order event makes, each with its socket.
    fn order_event(&self, exchange: &mut Exchange, event: &Event) -> Vec<(SocketId, String)>;
    /// The symbol and topic of a recorded frame, if it is this venue's.
    fn recorded(&self, frame: &Value) -> Option<(String, String)>;
}
