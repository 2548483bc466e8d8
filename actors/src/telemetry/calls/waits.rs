//! Calls that wait for a permit now. The limiter counts only the waits that have ended.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::limit::{Call, Lane};
use crate::telemetry::sample::{is_runtimes_own, listed_name};
use crate::telemetry::status::{Limit, Trouble};
use crate::telemetry::{Problem, QuotaSample};
use crate::time::Time;

/// A caller is held up once it has had no permit for this long. A long queue that moves is no problem.
const HELD_UP_AFTER: Duration = Duration::from_secs(8);

#[derive(Debug)]
struct Wait {
    caller: &'static str,
    since: Time,
    lane: Lane,
    is_dial: bool,
    meters: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Waits {
    /// Oldest first.
    open: BTreeMap<u64, Wait>,
    numbers: u64,
    /// When each caller last had a permit on each meter, for as long as it has calls waiting.
    served: HashMap<(&'static str, usize), Time>,
}

impl Waits {
    /// Returns a number for [`Waits::handle_end`].
    pub fn handle_begin(&mut self, call: &Call, now: Time) -> u64 {
        // Of the runtime's own calls, only a dial waits without end in the orders' lane.
        let is_dial =
            is_runtimes_own(call.caller.name) && call.lane == Lane::Order && call.deadline == Time::NEVER;
        let meters = call.charges.iter().map(|charge| charge.meter).collect();
        self.numbers += 1;
        self.open.insert(
            self.numbers,
            Wait { caller: call.caller.name, since: now, lane: call.lane, is_dial, meters },
        );
        self.numbers
    }

    pub fn handle_end(&mut self, number: u64, granted: bool, now: Time) {
        let Some(wait) = self.open.remove(&number) else { return };
        if self.open.is_empty() {
            self.served.clear();
        } else if granted {
            self.served.extend(wait.meters.iter().map(|meter| ((wait.caller, *meter), now)));
        }
    }

    /// Adds the waits to the limits that they are for, and returns those that are problems.
    pub fn sample(&self, quota: &mut QuotaSample, now: Time, wall: Timestamp) -> Vec<Problem> {
        let mut held_up = BTreeMap::new();
        let mut queues: HashMap<_, (u64, Duration)> = HashMap::default();
        for wait in self.open.values() {
            for meter in &wait.meters {
                queues.entry((wait.caller, *meter)).or_insert((0, now - wait.since)).0 += 1;
            }
            if wait.is_dial {
                held_up.entry("dial").or_insert(wait);
            } else if self.holds_up_caller(wait, now) {
                held_up.entry(wait.caller).or_insert(wait);
            }
        }
        for ((caller, meter), (queued, longest)) in queues {
            for name in quota.names.get(meter).into_iter().flatten() {
                let Some(limit) = quota.limits.get_mut(name) else { continue };
                let caller = listed_name(&limit.spenders, caller);
                let spend = limit.spenders.entry(caller.to_owned()).or_default();
                spend.queued += queued;
                spend.longest_wait_seconds = spend.longest_wait_seconds.max(longest.as_secs_f64());
                limit.longest_wait_seconds = limit.longest_wait_seconds.max(longest.as_secs_f64());
            }
        }
        let problem = |(part, wait): (&str, &Wait)| {
            let what = if wait.is_dial { "a socket waits to connect" } else { "calls wait for quota" };
            let detail = format!("{what}: {}", cause(wait, quota)?);
            let since = wall.checked_sub(now - wait.since).ok();
            Some(Problem { since, ..Problem::new(Trouble::Waiting, part, detail) })
        };
        held_up.into_iter().filter_map(problem).collect()
    }

    fn holds_up_caller(&self, wait: &Wait, now: Time) -> bool {
        let was_served = |meter: &usize| {
            self.served.get(&(wait.caller, *meter)).is_some_and(|served| now - *served < HELD_UP_AFTER)
        };
        now - wait.since >= HELD_UP_AFTER
            && wait.lane != Lane::Background
            && !is_runtimes_own(wait.caller)
            && (wait.meters.is_empty() || !wait.meters.iter().all(was_served))
    }
}

/// The fullest limit that the call needs. `None` if a pause holds the call, since that is shown already.
fn cause(wait: &Wait, quota: &QuotaSample) -> Option<String> {
    let names = || wait.meters.iter().filter_map(|meter| quota.names.get(*meter)).flatten();
    let covers = |scope: &str| scope == "ip" || names().any(|name| name.starts_with(&format!("{scope}/")));
    if quota.pauses.iter().any(|pause| covers(&pause.scope)) {
        return None;
    }
    let share = |limit: &Limit| limit.used.saturating_mul(1000) / limit.max.max(1);
    let limits = names().filter_map(|name| Some((name, quota.limits.get(name)?)));
    Some(match limits.max_by_key(|(_, limit)| share(limit)) {
        _ if quota.discovering => "the venue's limits are still being read".into(),
        Some((name, Limit { used, max, ended_processes: 0, .. })) => format!("{name} is at {used} of {max}"),
        Some((name, Limit { used, max, ended_processes, .. })) => {
            format!("{name} is at {used} of {max}, with {ended_processes} held for processes that ended")
        }
        None => "earlier calls have not been answered".into(),
    })
}
