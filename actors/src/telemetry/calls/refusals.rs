//! Calls and orders that Moorline itself did not send, by caller and reason.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::error::NotSent;
use crate::request::excerpt;
use crate::telemetry::Problem;
use crate::telemetry::sample::listed_name;
use crate::telemetry::status::Trouble;
use crate::time::Time;

/// Refusals this close together are one problem.
const SHOWN_FOR: Duration = Duration::from_secs(45);

/// One caller's refusals of one kind, each soon after the last.
#[derive(Debug, Default)]
struct Run {
    last: Time,
    count: u64,
    cause: String,
}

#[derive(Debug, Default)]
pub(super) struct Refusals {
    totals: BTreeMap<&'static str, BTreeMap<&'static str, u64>>,
    runs: BTreeMap<(Trouble, &'static str), Run>,
}

impl Refusals {
    /// `venue_is_down` says that the venue is already shown as out of reach.
    pub fn handle(&mut self, caller: &'static str, why: &NotSent, venue_is_down: bool, now: Time) {
        let (reason, kind) = match why {
            NotSent::Withdrawn | NotSent::NeverArrived | NotSent::Stopped => return,
            NotSent::Deadline { .. } | NotSent::QueueFull(_) => ("quota", Some(Trouble::QuotaRefused)),
            // These three stand as problems of their own, for exactly as long as their cause does.
            NotSent::Halted => ("halted", None),
            NotSent::OverCap(_) => ("cap", None),
            NotSent::Journal(_) => ("journal", None),
            NotSent::Unreachable(_) | NotSent::ReadFailed(_) => {
                ("unreachable", (!venue_is_down).then_some(Trouble::CallRefused))
            }
            NotSent::NoToken(_) => ("no_token", Some(Trouble::CallRefused)),
            NotSent::Forbidden(_) => ("forbidden", Some(Trouble::CallRefused)),
            _ => ("invalid", Some(Trouble::CallRefused)),
        };
        let caller = listed_name(&self.totals, caller);
        *self.totals.entry(caller).or_default().entry(reason).or_default() += 1;
        match kind {
            Some(kind @ Trouble::QuotaRefused) => self.extend_run(kind, caller, String::new(), now),
            Some(kind) => self.extend_run(kind, caller, format!(": {}", excerpt(&why.to_string())), now),
            None => {}
        }
    }

    /// The gateway has closed a bot's socket. It bounds the number of its bots' names itself.
    pub fn handle_closed(&mut self, bot: &'static str, why: &str, now: Time) {
        self.extend_run(Trouble::BotClosed, bot, format!(": {}", excerpt(why)), now);
    }

    fn extend_run(&mut self, kind: Trouble, caller: &'static str, cause: String, now: Time) {
        let run = self.runs.entry((kind, caller)).or_default();
        run.count = if now - run.last < SHOWN_FOR { run.count + 1 } else { 1 };
        run.last = now;
        run.cause = cause;
    }

    pub fn totals(&self) -> BTreeMap<String, BTreeMap<String, u64>> {
        let by_reason = |counts: &BTreeMap<&str, u64>| {
            counts.iter().map(|(reason, count)| ((*reason).to_owned(), *count)).collect()
        };
        self.totals.iter().map(|(caller, counts)| ((*caller).to_owned(), by_reason(counts))).collect()
    }

    pub fn problems(&self, now: Time) -> impl Iterator<Item = Problem> {
        let standing = self.runs.iter().filter(move |(_, run)| now - run.last < SHOWN_FOR);
        standing.map(|((kind, caller), Run { count, cause, .. })| {
            Problem::new(*kind, "", format!("{caller} ×{count}{cause}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_close_together_are_one_problem_and_the_totals_outlive_it() {
        let at = |second| Time(0) + Duration::from_secs(second);
        let mut refusals = Refusals::default();
        let mut shown_after_one_at = |second| {
            let before = refusals.problems(at(second)).count();
            refusals.handle("grid", &NotSent::QueueFull(1), false, at(second));
            (before, refusals.problems(at(second)).next().unwrap().detail)
        };
        assert_eq!(shown_after_one_at(100), (0, "grid ×1".into()));
        assert_eq!(shown_after_one_at(144), (1, "grid ×2".into()));
        assert_eq!(shown_after_one_at(189), (0, "grid ×1".into()));
        assert_eq!(refusals.totals()["grid"]["quota"], 3);
    }
}
