//! The order in which waiting calls are considered: by lane, then by fair share of cost.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{Call, Lane};
use crate::error::NotSent;
use crate::time::Time;

/// One caller may have this many calls waiting. More are refused, unless they are cancels.
const MOST_WAITING: usize = 20_000;

/// Calls in one line wait for the same things, so only its first needs to be looked at.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    lane: Lane,
    caller: &'static str,
    account: Option<&'static str>,
    meters: Vec<usize>,
    discovers: bool,
}

impl Line {
    fn of(call: &Call) -> Line {
        let meters = call.charges.iter().map(|charge| charge.meter).collect();
        Line {
            lane: call.lane,
            caller: call.caller.name,
            account: call.account,
            meters,
            discovers: call.discovers,
        }
    }
}

/// Start-time fair queueing: each caller's turn comes when the cost served so far reaches its own.
#[derive(Debug, Default)]
struct Turns {
    served: f64,
    callers: HashMap<&'static str, f64>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    calls: HashMap<u64, Call>,
    lines: BTreeMap<Line, BTreeSet<u64>>,
    deadlines: BTreeSet<(Time, u64)>,
    waiting: HashMap<&'static str, usize>,
    turns: HashMap<(Lane, Option<usize>), Turns>,
}

/// Shares are of the last of a call's meters, which by name is Binance's weight and not its request count.
fn contest(call: &Call) -> ((Lane, Option<usize>), u64) {
    let charge = call.charges.last();
    ((call.lane, charge.map(|charge| charge.meter)), charge.map_or(1, |charge| charge.cost))
}

impl Queue {
    pub fn push(&mut self, ticket: u64, call: Call) -> Result<(), NotSent> {
        let waiting = self.waiting.entry(call.caller.name).or_default();
        if *waiting >= MOST_WAITING && call.lane != Lane::Cancel {
            return Err(NotSent::QueueFull(*waiting));
        }
        *waiting += 1;
        self.lines.entry(Line::of(&call)).or_default().insert(ticket);
        self.deadlines.insert((call.deadline, ticket));
        self.calls.insert(ticket, call);
        Ok(())
    }

    pub fn remove(&mut self, ticket: u64) -> Option<Call> {
        let call = self.calls.remove(&ticket)?;
        let line = Line::of(&call);
        if self.lines.get_mut(&line).is_some_and(|tickets| tickets.remove(&ticket) && tickets.is_empty()) {
            self.lines.remove(&line);
        }
        self.deadlines.remove(&(call.deadline, ticket));
        self.waiting.entry(call.caller.name).and_modify(|waiting| *waiting -= 1);
        Some(call)
    }

    /// Counts a granted call against its caller's share.
    pub fn served(&mut self, call: &Call) {
        let start = self.turn(call);
        let (key, cost) = contest(call);
        let turns = self.turns.entry(key).or_default();
        turns.served = start;
        turns.callers.insert(call.caller.name, start + cost as f64 / call.caller.share);
    }

    fn turn(&self, call: &Call) -> f64 {
        let Some(turns) = self.turns.get(&contest(call).0) else { return 0.0 };
        turns.callers.get(call.caller.name).map_or(turns.served, |own| own.max(turns.served))
    }

    /// The first call of each line, most deserving first.
    pub fn heads(&self) -> Vec<(u64, &Call)> {
        let firsts = self.lines.values().filter_map(|tickets| tickets.first());
        let mut heads: Vec<_> = firsts.map(|ticket| (*ticket, &self.calls[ticket])).collect();
        // Turns are never negative, so their bits sort as they do.
        heads.sort_by_cached_key(|(ticket, call)| (call.lane, self.turn(call).to_bits(), *ticket));
        heads
    }

    /// How many waiting calls need this meter.
    pub fn waiting_for(&self, meter: usize) -> usize {
        self.lines
            .iter()
            .filter(|(line, _)| line.meters.contains(&meter))
            .map(|(_, tickets)| tickets.len())
            .sum()
    }

    pub fn first_deadline(&self) -> Option<(Time, u64)> {
        self.deadlines.first().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }
}
