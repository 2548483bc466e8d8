//! One unit of cost in one scope, with every window that counts it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::counter::{Counter, Moment, Rule};
use crate::profile::Limit;
use crate::time::Time;
use crate::venue::Announced;

/// The same surcharge must show this often in a row before it is believed.
const SAMPLES_TO_LEARN: u32 = 3;

#[derive(Debug, Default)]
struct Drift {
    learned: u64,
    last: u64,
    in_a_row: u32,
}

#[derive(Debug)]
pub(super) struct Meter {
    /// `scope/unit`.
    pub key: String,
    pub scope: &'static str,
    pub unit: String,
    pub counters: Vec<Counter>,
    /// The cost of calls that await a reply, of the reads among them, and of calls that await a permit.
    pub open: u64,
    pub open_reads: u64,
    pub queued: u64,
    /// How many calls have been granted.
    pub grants: u64,
    /// The last reading that no call overlapped: its grant's number, its window's end, and its figure.
    last_clean: Option<(u64, Time, u64)>,
    /// By route and listed cost.
    drift: BTreeMap<(String, u64), Drift>,
    configured: Vec<Limit>,
    utilization: f64,
}

impl Meter {
    pub fn new(
        scope: &'static str,
        unit: &str,
        configured: Vec<Limit>,
        utilization: f64,
        at: Moment,
    ) -> Meter {
        let mut meter = Meter {
            key: format!("{scope}/{unit}"),
            scope,
            unit: unit.to_owned(),
            counters: Vec::new(),
            open: 0,
            open_reads: 0,
            queued: 0,
            grants: 0,
            last_clean: None,
            drift: BTreeMap::new(),
            configured,
            utilization,
        };
        meter.adopt(&[], at);
        meter
    }

    /// Takes the venue's windows in place of the profile's. The user's overrides stay, and only lower.
    pub fn adopt(&mut self, announced: &[Announced], at: Moment) {
        let rule = |like: &Limit, max, per| Rule {
            max,
            venue_max: max,
            per,
            aligned: like.aligned,
            paced: like.paced,
            reported: like.reported,
            can_fall: like.can_fall,
            utilization: self.utilization,
        };
        let usable = |limit: &&Announced| {
            limit.unit == self.unit && limit.max > 0 && limit.per >= Duration::from_millis(1)
        };
        let mut rules: Vec<_> = announced
            .iter()
            .filter(usable)
            .map(|limit| rule(&self.configured[0], limit.max, limit.per))
            .collect();
        let replaced = !rules.is_empty();
        for limit in self.configured.iter().filter(|limit| limit.overridden || !replaced) {
            match rules.iter_mut().find(|rule| rule.per == limit.per) {
                Some(rule) => rule.max = rule.max.min(limit.max),
                None => rules.push(rule(limit, limit.max, limit.per)),
            }
        }
        let mut old = std::mem::take(&mut self.counters);
        let spent = old.iter().map(|counter| counter.holds.total(at.now)).min().unwrap_or(0);
        for rule in rules {
            self.counters.push(match old.iter().position(|counter| counter.rule.per == rule.per) {
                Some(index) => {
                    let mut kept = old.swap_remove(index);
                    kept.rule = rule;
                    kept
                }
                None => {
                    let key =
                        format!("{}/{}", self.key, humantime::format_duration(rule.per)).replace(' ', "");
                    let mut counter = Counter::new(key.into(), rule);
                    counter.holds.add(counter.expiry(at.now, at), spent);
                    counter
                }
            });
        }
    }

    pub fn smallest_max(&self) -> u64 {
        self.counters.iter().map(|counter| counter.rule.max).min().unwrap_or(u64::MAX)
    }

    /// What the venue has been seen to charge for a route beyond its listed cost.
    pub fn surcharge(&self, route: &str, listed: u64) -> u64 {
        if self.drift.is_empty() {
            return 0;
        }
        self.drift.get(&(route.to_owned(), listed)).map_or(0, |drift| drift.learned)
    }

    /// Compares the readings of two calls in a row, in one window. Returns a surcharge when it is learned.
    pub fn sample(&mut self, route: &str, listed: u64, window_end: Time, used: u64) -> Option<u64> {
        let (grant, end, before) = self.last_clean.replace((self.grants, window_end, used))?;
        if grant + 1 != self.grants || end != window_end {
            return None;
        }
        let excess = used.saturating_sub(before + listed);
        let drift = self.drift.entry((route.to_owned(), listed)).or_default();
        drift.in_a_row = if excess == drift.last { drift.in_a_row.saturating_add(1) } else { 1 };
        // A neighbour only ever adds to the difference, so the least seen is the better guess.
        (drift.last, drift.learned) = (excess, drift.learned.min(excess));
        (drift.in_a_row >= SAMPLES_TO_LEARN && excess > drift.learned).then(|| {
            drift.learned = excess;
            excess
        })
    }
}
