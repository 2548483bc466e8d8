//! The limiter's state, as telemetry shows it. Nothing here decides anything.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Limiter;
use crate::limit::Call;
use crate::telemetry::status::Limit;
use crate::telemetry::{PauseKind, PauseSample, QuotaSample};
use crate::time::Time;

impl Limiter {
    /// A call has its permit, after waiting this long.
    pub fn count_wait(&mut self, call: &Call, waited: Duration) {
        call.charges.iter().for_each(|charge| self.tallies[charge.meter].waited(call.caller.name, waited));
    }

    /// Asks the store what other processes have spent, although no call needs to know.
    pub fn refresh(&mut self, now: Time) {
        self.claim_by(now);
    }

    /// `wall` is the wall clock's reading at `now`.
    pub fn sample(&mut self, now: Time, wall: Timestamp) -> QuotaSample {
        let mut limits = BTreeMap::new();
        let mut names = Vec::new();
        for (index, (meter, tally)) in self.meters.iter().zip(&mut self.tallies).enumerate() {
            let queued = self.queue.waiting_for(index) as u64;
            let spenders = tally.sample();
            let longest_wait_seconds =
                spenders.values().map(|spend| spend.longest_wait_seconds).fold(0.0, f64::max);
            names.push(meter.counters.iter().map(|counter| counter.key.to_string()).collect());
            for counter in &meter.counters {
                let (other_processes, ended_processes, outsiders) = counter.spent_by_others(now);
                let used =
                    counter.holds.total(now) + meter.open + other_processes + ended_processes + outsiders;

                let limit = Limit {
                    max: counter.rule.max,
                    window_seconds: counter.rule.per.as_secs_f64(),
                    used,
                    left: counter.rule.max.saturating_sub(used),
                    other_processes,
                    ended_processes,
                    outsiders,
                    spenders: spenders.clone(),
                    queued,
                    permits: tally.permits,
                    waited_seconds: tally.waited.as_secs_f64(),
                    mean_wait_seconds: 0.0,
                    longest_wait_seconds,
                };
                limits.insert(counter.key.to_string(), limit);
            }
        }
        let dated = |time: Time| wall.checked_sub(now - time).ok();
        let pauses = self.pauses.in_force(now).map(|pause| PauseSample {
            scope: pause.key,
            kind: if pause.is_ban { PauseKind::Ban } else { PauseKind::Throttle },
            since: pause.since.and_then(dated),
            left: pause.left,
        });
        self.blocks.forget_untested(now);
        let blocks = self.blocks.in_force().map(|(key, since, due)| PauseSample {
            scope: key.to_owned(),
            kind: PauseKind::Blocked,
            since: dated(since),
            left: due - now,
        });
        let store_problem = self.store_problem(now).map(str::to_owned);
        QuotaSample {
            limits,
            names,
            discovering: self.discovering,
            pauses: pauses.chain(blocks).collect(),
            processes: self.processes,
            halted: self.halted,
            halted_since: None,
            store_down: store_problem.is_some(),
            store_problem,
        }
    }
}
