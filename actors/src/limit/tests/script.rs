//! What a test asks of the simulated world, and what it gets back.

use std::time::Duration;

use super::secs;
use crate::error::NotSent;
use crate::limit::{Caller, Lane};
use crate::time::Time;
use crate::venue::Throttle;

/// A stream of like calls from one caller.
#[derive(Debug, Clone)]
pub struct Load {
    pub process: usize,
    pub caller: Caller,
    pub lane: Lane,
    pub costs: Vec<(&'static str, u64)>,
    pub deadline: Duration,
    /// It asks `calls` at a time at this interval. With none, it keeps that many waiting.
    pub every: Option<Duration>,
    pub calls: usize,
    /// Whether it asks only once, and not again in a process's next life.
    pub once: bool,
    /// Whether, in the cancels' lane, it is a list that a cancel needs.
    pub is_list: bool,
    pub unlisted: Option<&'static str>,
    pub other_host: Option<&'static str>,
    /// What the venue answers to each of its calls, whatever room there is.
    pub refusal: Option<Throttle>,
}

impl Load {
    pub fn backlog(name: &'static str, calls: usize, costs: &[(&'static str, u64)]) -> Load {
        let (caller, costs) = (Caller::equal(name), costs.to_vec());
        Load {
            process: 0,
            caller,
            lane: Lane::Read,
            costs,
            deadline: secs(600),
            every: None,
            calls,
            once: false,
            is_list: false,
            unlisted: None,
            other_host: None,
            refusal: None,
        }
    }

    pub fn steady(name: &'static str, every: Duration, costs: &[(&'static str, u64)]) -> Load {
        Load { every: Some(every), ..Load::backlog(name, 1, costs) }
    }
}

#[derive(Debug)]
pub struct Answer {
    pub load: usize,
    pub asked: Time,
    pub at: Time,
    /// When its reply comes or is given up, at the latest.
    pub ended: Time,
    pub result: Result<(), NotSent>,
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// `kill -9`, and a new process at once.
    Kill,
    /// A stop in order, and a new process at once.
    Restart,
    Freeze(Duration),
    StoreUnreachable(Duration),
    /// The store gives no answer at all until then.
    StoreStalled(Duration),
    /// The process is frozen inside a transaction, which locks all others out.
    FreezeWithLock(Duration),
    Halt,
    /// As many reads as a caller may have are waiting, for a short while.
    FullQueue,
}
