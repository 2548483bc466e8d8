//! The faults that are armed.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use rand::Rng;

use super::gate::Refusal;
use super::http::{Reply, Request};
use super::take_turn;

/// What happens to an admitted REST request.
#[derive(Clone, Debug)]
pub enum RestFault {
    /// It is not executed, and gets exactly this reply.
    Reply {
        /// The status.
        status: u16,
        /// Names and values.
        headers: Vec<(String, String)>,
        /// The body.
        body: String,
    },
    /// It is executed, and the reply comes this much later.
    Delay(Duration),
    /// It is executed, and the connection is reset.
    Reset,
    /// It is executed, and no reply comes.
    Withhold,
    /// It is executed, and the reply stops halfway through its body.
    StallBody,
}

impl RestFault {
    /// A scripted [`RestFault::Reply`].
    pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<String>) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        RestFault::Reply { status, headers, body: body.into() }
    }
}

/// What happens to an admitted order or cancel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrderFault {
    /// Executed, and the connection is reset.
    ExecutedThenReset,
    /// Executed, and no reply comes.
    ExecutedThenSilent,
    /// Executed, and the reply comes this much later.
    ExecutedThenLate(Duration),
    /// Executed, and answered with 5xx: on Binance, 504 with -1007; on KIS, `EGW00302`; on LS, `IGW50008`.
    /// Kiwoom answers 200 with code 1999.
    ExecutedThenError,
    /// Not executed, and answered with the same 5xx.
    DroppedThenError,
    /// Not executed, and the connection is reset.
    DroppedThenReset,
    /// Executed, and its events come 100 ms before the reply.
    EventBeforeReply,
    /// Executed, and every event of the order from now on comes twice.
    RepeatedEvents,
}

/// The `Retry-After` header of a 429 or 418.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryAfter {
    /// The wait, rounded up to whole seconds.
    Present,
    /// No header.
    Absent,
    /// The value `0`.
    Zero,
}

/// The bodies that Upbit sends with a 429.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThrottleBody {
    /// `{"error":{"name":"too_many_requests"}}`
    #[default]
    Enveloped,
    /// `{"name":"too_many_requests"}`
    Bare,
    /// `Too many API requests.`
    Text,
}

#[derive(Default)]
pub struct WriteFaults {
    pub next: VecDeque<OrderFault>,
    pub rates: Vec<(OrderFault, f64)>,
}

impl WriteFaults {
    pub fn draw(&mut self, rng: &mut impl Rng) -> Option<OrderFault> {
        self.next.pop_front().or_else(|| {
            let mut roll: f64 = rng.random();
            self.rates.iter().find_map(|&(fault, rate)| {
                roll -= rate;
                (roll < 0.0).then_some(fault)
            })
        })
    }
}

pub struct Script {
    pub method: String,
    pub path: String,
    pub turns: u32,
    pub fault: RestFault,
}

#[derive(Default)]
pub struct Faults {
    pub scripts: Vec<Script>,
    pub orders: WriteFaults,
    pub cancels: WriteFaults,
    pub surcharges: HashMap<String, u32>,
    /// `None` leaves it to the venue's habit.
    pub retry_after: Option<RetryAfter>,
    pub throttle_body: ThrottleBody,
    pub listing_size: usize,
    pub lost_acks: u32,
    pub lost_commands: u32,
    pub empty_listings: u32,
    pub accept_then_close: bool,
    pub refuse_handshakes: bool,
    pub refuse_private: bool,
}

impl Faults {
    pub fn scripted(&mut self, request: &Request) -> Option<RestFault> {
        self.scripts.retain(|script| script.turns > 0);
        let script = self.scripts.iter_mut().find(|script| {
            ["*", &request.method].contains(&&*script.method)
                && ["*", &request.path, request.code()].contains(&&*script.path)
        })?;
        take_turn(&mut script.turns).then(|| script.fault.clone())
    }

    /// Adds `Retry-After` as set, or else if the venue `usually` sends it or the wait was forced.
    pub fn state_wait(&self, reply: Reply, refusal: &Refusal, usually: bool) -> Reply {
        let stated = usually || (refusal.forced && !refusal.banned);
        match self.retry_after.unwrap_or(if stated { RetryAfter::Present } else { RetryAfter::Absent }) {
            RetryAfter::Present => reply.header("retry-after", refusal.wait.as_secs_f64().ceil()),
            RetryAfter::Zero => reply.header("retry-after", 0),
            RetryAfter::Absent => reply,
        }
    }
}
