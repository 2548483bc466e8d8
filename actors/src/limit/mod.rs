//! The rules that keep calls inside a venue's limits. They are given the time and do no I/O.
//!
//! [`Limiter`] is the entry. It orders waiting calls with [`queue`], asks each [`counter`] that a call
//! touches, honours [`pauses`], and trades quota with other processes through the shared [`record`].

mod counter;
mod cut;
mod holds;
mod limiter;
mod meter;
mod pauses;
mod probes;
mod queue;
mod record;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use limiter::{Limiter, Observation, StoreFailure};
pub use record::lift_pauses;
pub(crate) use record::{Claim, Settlement, exchange};
use serde::{Deserialize, Serialize};

use crate::time::Time;
use crate::venue::{Reading, Throttle};

/// How long quota from the store, or a permit, stays good. A process that was frozen must ask again.
pub(crate) const USE_BY: Duration = Duration::from_millis(100);

/// Who goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Lane {
    Cancel,
    Order,
    Read,
    Background,
}

impl Lane {
    pub fn is_read(self) -> bool {
        self >= Lane::Read
    }
}

/// Someone who gets a fair share within a lane.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Caller {
    pub name: &'static str,
    pub share: f64,
}

impl Caller {
    pub const fn equal(name: &'static str) -> Caller {
        Caller { name, share: 1.0 }
    }
}

/// A call's cost on one meter.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Charge {
    pub meter: usize,
    pub cost: u64,
    pub free_on_success: bool,
}

/// A call that wants a permit.
#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub caller: Caller,
    pub lane: Lane,
    /// Whether it is a cancel itself, and not a read or a token call that goes in their lane.
    pub cancels: bool,
    /// The scope of the account that signs it.
    pub account: Option<&'static str>,
    /// For a key that is not in the settings, the hash that its own pauses go by.
    pub unlisted: Option<Arc<str>>,
    /// The host name that it goes to, if that host has nothing to do with the REST host's limits.
    pub other_host: Option<&'static str>,
    pub charges: Vec<Charge>,
    pub deadline: Time,
    /// The profile's route, for learning its true cost.
    pub route: Option<String>,
    /// Whether it may place an order or move money, and is not forced.
    pub is_blocked_by_halt: bool,
    /// Whether it is one of the calls that find out the limits, and so cannot wait for them.
    pub discovers: bool,
}

/// How a call that had a permit ended.
#[derive(Debug, Clone)]
pub(crate) enum Outcome {
    NotSent,
    Answered {
        success: bool,
        readings: Vec<Reading>,
    },
    Throttled(Throttle),
    /// No reply came, so the request may still be on its way.
    Lost,
}
