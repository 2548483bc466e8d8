//! The order in which waiting calls are considered: by lane, then by fair share of cost.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Call, Lane};
use crate::error::NotSent;
use crate::time::Time;

/// One caller may have this many calls waiting. More are refused, unless they are cancels.
const MOST_WAITING: usize = 20_000;

/// Calls in one line wait for the same things, so only its most deserving one needs to be looked at.
#[derive(Debug)]
struct Line {
    lane: Lane,
    account: Option<&'static str>,
    meters: Vec<usize>,
    discovers: bool,
    /// A pause may reach one route, one unlisted key or one host name alone.
    route: Option<String>,
    unlisted: Option<Arc<str>>,
    other_host: Option<&'static str>,
    contest: usize,
    /// Each caller that has calls here, by its number, with their tickets.
    callers: Vec<(usize, BTreeSet<u64>)>,
    deadlines: BTreeSet<(Time, u64)>,
}

/// Start-time fair queueing: each caller's turn comes when the cost served so far reaches its own.
///
/// Shares are of the last of a call's meters, which by name is Binance's weight and not its request count.
#[derive(Debug)]
struct Contest {
    lane: Lane,
    meter: Option<usize>,
    served: f64,
    /// By the caller's number.
    turns: Vec<f64>,
}

impl Contest {
    fn turn(&self, caller: usize) -> f64 {
        self.turns.get(caller).map_or(self.served, |own| own.max(self.served))
    }
}

/// Lines, contests and callers are kept for good: a profile has few kinds of call, and names are bounded.
/// Unlisted keys are not bounded, so their lines go when they are empty.
#[derive(Debug, Default)]
pub(super) struct Queue {
    calls: HashMap<u64, Call>,
    lines: Vec<Line>,
    contests: Vec<Contest>,
    /// Each caller's number, and how many of its calls wait.
    callers: HashMap<&'static str, (usize, usize)>,
}

impl Queue {
    /// The number of the call's line, which is begun if there is none.
    fn line_of(&mut self, call: &Call) -> usize {
        let Call { lane, account, discovers, other_host, .. } = *call;
        let meters = || call.charges.iter().map(|charge| charge.meter);
        let is_its = |line: &Line| {
            (line.lane, line.discovers, line.account) == (lane, discovers, account)
                && (&line.route, &line.unlisted, line.other_host) == (&call.route, &call.unlisted, other_host)
                && line.meters.iter().copied().eq(meters())
        };
        self.lines.iter().position(is_its).unwrap_or_else(|| {
            let contest = self.contest_of(call);
            self.lines.push(Line {
                lane,
                account,
                meters: meters().collect(),
                discovers,
                route: call.route.clone(),
                unlisted: call.unlisted.clone(),
                other_host,
                contest,
                callers: Vec::new(),
                deadlines: BTreeSet::new(),
            });
            self.lines.len() - 1
        })
    }

    fn contest_of(&mut self, call: &Call) -> usize {
        let (lane, meter) = (call.lane, call.charges.last().map(|charge| charge.meter));
        let known = self.contests.iter().position(|contest| (contest.lane, contest.meter) == (lane, meter));
        known.unwrap_or_else(|| {
            self.contests.push(Contest { lane, meter, served: 0.0, turns: Vec::new() });
            self.contests.len() - 1
        })
    }

    fn caller_of(&mut self, call: &Call) -> &mut (usize, usize) {
        let next = self.callers.len();
        self.callers.entry(call.caller.name).or_insert((next, 0))
    }

    pub fn push(&mut self, ticket: u64, call: Call) -> Result<&Call, NotSent> {
        let (caller, waiting) = self.caller_of(&call);
        if *waiting >= MOST_WAITING && call.lane != Lane::Cancel {
            return Err(NotSent::QueueFull(*waiting));
        }
        *waiting += 1;
        let (caller, line) = (*caller, self.line_of(&call));
        let line = &mut self.lines[line];
        match line.callers.iter_mut().find(|(known, _)| *known == caller) {
            Some((_, tickets)) => drop(tickets.insert(ticket)),
            None => line.callers.push((caller, BTreeSet::from([ticket]))),
        }
        line.deadlines.insert((call.deadline, ticket));
        Ok(self.calls.entry(ticket).insert_entry(call).into_mut())
    }

    pub fn remove(&mut self, ticket: u64) -> Option<Call> {
        let call = self.calls.remove(&ticket)?;
        let (caller, waiting) = self.caller_of(&call);
        *waiting -= 1;
        let (caller, index) = (*caller, self.line_of(&call));
        let line = &mut self.lines[index];
        line.callers.retain_mut(|(known, tickets)| {
            !(*known == caller && tickets.remove(&ticket) && tickets.is_empty())
        });
        line.deadlines.remove(&(call.deadline, ticket));
        if line.unlisted.is_some() && line.deadlines.is_empty() {
            self.lines.swap_remove(index);
        }
        Some(call)
    }

    /// Counts a granted call against its caller's share.
    pub fn served(&mut self, call: &Call) {
        let (caller, contest) = (self.caller_of(call).0, self.contest_of(call));
        let contest = &mut self.contests[contest];
        let cost = call.charges.last().map_or(1, |charge| charge.cost);
        contest.served = contest.turn(caller);
        contest.turns.resize(self.callers.len(), 0.0);
        contest.turns[caller] = contest.served + cost as f64 / call.caller.share;
    }

    /// The most deserving call of each line, most deserving first.
    pub fn heads(&self) -> impl Iterator<Item = (u64, &Call)> {
        let head = |line: &Line| {
            // Turns are never negative, so their bits sort as they do.
            let rank = |(caller, tickets): &(usize, BTreeSet<u64>)| {
                Some((line.lane, self.contests[line.contest].turn(*caller).to_bits(), *tickets.first()?))
            };
            line.callers.iter().filter_map(rank).min()
        };
        let mut heads: Vec<_> = self.lines.iter().filter_map(head).collect();
        heads.sort_unstable();
        heads.into_iter().map(|(.., ticket)| (ticket, &self.calls[&ticket]))
    }

    /// The call of each line that has the least time left, and so is the first to become hopeless.
    pub fn most_urgent(&self) -> impl Iterator<Item = (u64, &Call)> {
        let firsts = self.lines.iter().filter_map(|line| line.deadlines.first());
        firsts.map(|(_, ticket)| (*ticket, &self.calls[ticket]))
    }

    /// How many waiting calls need this meter.
    pub fn waiting_for(&self, meter: usize) -> usize {
        self.lines.iter().filter(|line| line.meters.contains(&meter)).map(|line| line.deadlines.len()).sum()
    }

    pub fn first_deadline(&self) -> Option<(Time, u64)> {
        self.lines.iter().filter_map(|line| line.deadlines.first()).min().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }
}
