//! What a venue implements: its protocol, with no limits, retries or timers in it.

mod protocol;
mod trading;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use async_trait::async_trait;
use jiff::Timestamp;
use rust_decimal::Decimal;
pub use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use self::protocol::Mute;
pub use self::protocol::{Command, Decoded, Item, Protocol, Signal};
pub use self::trading::{BulkCancel, Leftover, Receipt, Search, Trading};
pub use crate::book::BookDiff;
pub use crate::decimal::{leading_decimal, leading_integer, parse_decimal};
pub use crate::error::DecodeError;
pub use crate::hours::{Hours, RawHours};
pub use crate::login::{Login, Purpose, Token};
pub use crate::orders::{Execution, Report, Ticks, UnreadableOrder};
pub use crate::pipeline::Rest;
pub use crate::profile::{Action, Addresses, Figures, Limit, Price, Profile, Scope, Signing, StreamProfile};
pub use crate::request::{Wire, escape};
pub use crate::topic::{Topic, intern};
use crate::{
    Book, CallError, Candle, Channel, Event, Instrument, Interval, NotSent, Refusal, Request, Response, Trade,
};

/// A venue's wire protocol. Every method has a default, so a venue implements only what it offers.
#[allow(unused_variables, reason = "the names document the methods")]
pub trait Venue: MarketData + Trading + Send + Sync {
    /// Checks that a key can be used for signing. The error says what is wrong, without the secret.
    fn key(&self, settings: &KeySettings) -> Result<Arc<dyn Key>, BadKey> {
        Err(BadKey { setting: "key", problem: "this venue takes no key".into() })
    }

    /// The settings that a credential may have beside the usual ones.
    fn key_options(&self) -> &'static [&'static str] {
        &[]
    }

    /// Says what a reply means. `now` is the venue's time.
    fn classify(&self, response: &Response, now: Timestamp) -> Verdict {
        Verdict::by_status(response)
    }

    /// Reads the quota headers. Anything missing or odd is left out.
    fn readings(&self, response: &Response) -> Vec<Reading> {
        Vec::new()
    }
}

/// What the settings say of a key.
#[derive(Debug, Clone)]
pub struct KeySettings {
    /// The key.
    pub key: SecretString,
    /// Its secret.
    pub secret: SecretString,
    /// Its account, if one is named.
    pub account: Option<String>,
    /// Those of [`Venue::key_options`] that are given.
    pub options: BTreeMap<&'static str, String>,
}

/// Why a key cannot be used.
#[derive(Debug, Clone)]
pub struct BadKey {
    /// The setting at fault.
    pub setting: &'static str,
    /// What is wrong with it, and the fix.
    pub problem: String,
}

impl From<String> for BadKey {
    /// Blames the secret.
    fn from(problem: String) -> BadKey {
        BadKey { setting: "secret", problem }
    }
}

/// An API key that can sign.
pub trait Key: std::any::Any + Send + Sync {
    /// Signs a call at the venue's time `now`.
    fn sign(&self, request: &Request, now: Timestamp) -> Result<Wire, NotSent>;

    /// The protocol for one new socket to the account's stream, signed at `now`.
    fn private_stream(&self, _now: Timestamp) -> Result<Box<dyn Protocol>, NotSent> {
        Err(NotSent::Unsupported("a stream of orders"))
    }

    /// What the venue counts this key's calls against, if that is not the `account` in the settings.
    fn account(&self) -> Option<&str> {
        None
    }

    /// How it gets access tokens, if it uses them.
    fn login(&self) -> Option<&dyn Login> {
        None
    }
}

/// What a reply means.
#[derive(Debug, Clone)]
pub enum Verdict {
    /// It worked.
    Success,
    /// We went too fast.
    Throttled(Throttle),
    /// It was refused, and would be again.
    Rejected(Refusal),
    /// It was refused for a passing reason.
    TryAgain(Refusal),
    /// It was refused for its timestamp.
    ClockSkew(Refusal),
    /// The key was refused.
    BadCredential(Refusal),
    /// The access token was refused, so the venue did not act.
    BadToken(Refusal),
    /// The venue failed, and may have acted first.
    Uncertain(Refusal),
}

impl Verdict {
    /// What the HTTP status usually means.
    pub fn by_status(response: &Response) -> Verdict {
        let refusal = || Refusal::from_body(response);
        match response.status() {
            200..300 => Verdict::Success,
            429 => Verdict::Throttled(Throttle { reach: Reach::Group, wait: None, ban: false }),
            401 => Verdict::BadCredential(refusal()),
            408 | 500.. => Verdict::Uncertain(refusal()),
            _ => Verdict::Rejected(refusal()),
        }
    }
}

impl Refusal {
    /// A refusal whose body is not in the venue's own format: HTML from a proxy, plain text, or nothing.
    pub fn from_body(response: &Response) -> Refusal {
        let start = &response.body()[..response.body().len().min(4096)];
        Refusal {
            status: response.status(),
            code: String::new(),
            message: String::from_utf8_lossy(start).trim().to_owned(),
        }
    }
}

fn unsupported<T, E: From<NotSent>>(what: &'static str) -> Result<T, E> {
    Err(NotSent::Unsupported(what).into())
}

/// Who must pause after a throttle, and for how long.
#[derive(Debug, Clone)]
pub struct Throttle {
    /// Who must pause.
    pub reach: Reach,
    /// The wait that the reply's body states. `Retry-After` comes before it, and the profile's rule after.
    pub wait: Option<Duration>,
    /// Whether it is a ban.
    pub ban: bool,
}

/// Who a throttle applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Every call from this host.
    Ip,
    /// Every call of the account; for an unsigned call, of this host.
    Caller,
    /// Calls that count against the same limits as this one.
    Group,
    /// Calls that count this unit. For a call that does not, those that count its own units.
    Unit(&'static str),
    /// Calls to the same route, as after a firewall's 403. They try one at a time until one gets through.
    Route,
}

/// What a reply's header says of a limit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reading {
    /// The unit that it counts; `None` for whichever the call was charged in.
    pub unit: Option<&'static str>,
    /// The window, if the header names it.
    pub per: Option<Duration>,
    /// The figure.
    pub count: Count,
}

/// A header's figure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    /// How much of the window is spent.
    Used(u64),
    /// How much of the window is left.
    Left(u64),
}

/// A limit as the venue announces it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announced {
    /// The unit that it counts.
    pub unit: String,
    /// The most that one window admits.
    pub max: u64,
    /// The window's length.
    pub per: Duration,
}

/// What a venue lists.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    /// Its instruments.
    pub instruments: Vec<Instrument>,
    /// Its limits, if it announces them.
    pub limits: Vec<Announced>,
}

/// Where a refetch of trades begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    /// The last trade delivered, if there was one.
    pub id: Option<u64>,
    /// Its time, or when the subscription began.
    pub time: Timestamp,
}

/// A venue's public data.
#[async_trait(?Send)]
#[allow(unused_variables, reason = "the names document the methods")]
pub trait MarketData {
    /// The call that lists the instruments, if there is one.
    fn catalog_request(&self) -> Option<Request> {
        None
    }

    /// Without such a call: a symbol's rules, or else an example of a symbol. By default any goes.
    fn instrument(&self, symbol: &'static str) -> Result<Instrument, &'static str> {
        let (base, quote, zero) = (symbol.to_owned(), String::new(), Decimal::ZERO);
        Ok(Instrument {
            symbol,
            base,
            quote,
            ticks: [].into(),
            step: zero,
            min_size: zero,
            max_size: None,
            min_value: zero,
            halted: None,
        })
    }

    /// Reads that call's reply. It may be large, so this runs off the sockets' thread.
    fn read_catalog(&self, response: &Response) -> Result<Catalog, CallError> {
        Ok(Catalog::default())
    }

    /// A smaller call that lists only these instruments, whose reply is read like the catalog's. The venue may
    /// refuse it with 400 or 404 if it lacks one of them.
    fn instruments_request(&self, symbols: &[&'static str]) -> Option<Request> {
        None
    }

    /// The call that tells whether one symbol is halted, at a venue whose catalog does not.
    fn halt_request(&self, symbol: &str) -> Option<Request> {
        None
    }

    /// Reads that call's reply: the venue's word for the halt, if there is one.
    fn read_halt(&self, response: &Response) -> Option<String> {
        None
    }

    /// The call that tells the venue's time. A venue that has one also announces its limits in the catalog.
    fn time_request(&self) -> Option<Request> {
        None
    }

    /// Reads the venue's time from that call's reply, to the millisecond.
    fn read_time(&self, response: &Response) -> Option<Timestamp> {
        None
    }

    /// The protocol for one new public socket.
    fn stream(&self) -> Box<dyn Protocol> {
        Box::new(Mute)
    }

    /// Whether the channel is streamed.
    fn streams(&self, channel: Channel) -> bool {
        false
    }

    /// How many symbols one [`poll`](Self::poll) of the channel can cover cheaply.
    fn poll_batch(&self, channel: Channel) -> usize {
        1
    }

    /// The present `quotes`, `ticker` or `book` of some symbols, by the cheapest call.
    async fn poll(
        &self,
        rest: &Rest,
        channel: Channel,
        symbols: &[&'static str],
    ) -> Result<Vec<Event>, CallError> {
        unsupported("polling")
    }

    /// The trades from `cursor` to now, oldest first; some before it may be among them.
    /// `None` if they are too many, or too old to fetch.
    async fn trades(
        &self,
        rest: &Rest,
        symbol: &'static str,
        cursor: Cursor,
    ) -> Result<Option<Vec<Trade>>, CallError> {
        Ok(None)
    }

    /// One page of at most `count` candles that begin before `end`, the newest such, oldest first.
    async fn candles(
        &self,
        rest: &Rest,
        symbol: &'static str,
        interval: Interval,
        end: Timestamp,
        count: usize,
    ) -> Result<Vec<Candle>, CallError> {
        unsupported("candles")
    }

    /// A deep book for streamed differences to build on.
    async fn snapshot(&self, rest: &Rest, symbol: &'static str) -> Result<Book, CallError> {
        unsupported("snapshots of the book")
    }
}
