//! Admits or refuses a request: the limits, the waits that a 429 states, and bans.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::http::Timing;
use super::protocol::Spec;
use super::push_bounded;
use super::window::{Now, Window, WindowModel};
use crate::SimError;

const LONGEST_BAN: Duration = Duration::from_secs(3 * 86_400);
const STRIKES_FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// When 429 turns into 418.
#[derive(Clone, Copy, Debug)]
pub struct BanPolicy {
    /// Requests inside a 429's wait that are forgiven; the next is banned. 10 by default.
    pub tolerance: u32,
    /// The first ban's length, 2 minutes by default. Each later one is twice as long.
    pub length: Duration,
    /// Whether a request inside a ban starts it again.
    pub extend_on_hit: bool,
    /// The time that a client gets to act on a 429 or 418 after it has arrived. 100 ms by default.
    pub grace: Duration,
}

impl Default for BanPolicy {
    fn default() -> Self {
        let (length, grace) = (Duration::from_secs(120), Duration::from_millis(100));
        Self { tolerance: 10, length, extend_on_hit: false, grace }
    }
}

/// How the neighbour has fared. Each of its calls costs 1.
#[derive(Clone, Debug, Default)]
pub struct NeighbourScore {
    /// Calls admitted.
    pub admitted: u64,
    /// Calls refused.
    pub refused: u64,
    /// When the latest 10,000 were refused.
    pub refused_at: VecDeque<Instant>,
}

pub struct Neighbour {
    pub counter: Counter,
    pub share: f64,
    pub owed: f64,
    pub last: Instant,
}

#[derive(Clone, Copy)]
pub struct Limit {
    pub name: &'static str,
    pub max: u32,
    pub per: Duration,
    /// Enforced in place of `max`, and shown nowhere.
    pub hidden: Option<u32>,
}

impl Limit {
    pub fn enforced(&self) -> u32 {
        self.hidden.unwrap_or(self.max)
    }
}

/// An account, or `None` for the IP.
pub type Scope = Option<usize>;
/// A limit's name and whom it is counted for.
pub type Counter = (&'static str, Scope);

#[derive(Clone, Copy)]
pub struct Charge {
    pub counter: Counter,
    pub cost: u32,
}

impl Charge {
    pub fn new(limit: &'static str, scope: Scope, cost: u32) -> Self {
        Self { counter: (limit, scope), cost }
    }
}

pub struct Refusal {
    pub banned: bool,
    pub forced: bool,
    pub limit: &'static str,
    pub wait: Duration,
    /// The client had been told to wait, and sent this anyway.
    pub violation: bool,
}

/// A wait or a ban.
#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    length: Duration,
    forced: bool,
    /// From when the client can be expected to know of it.
    known: Option<Instant>,
}

#[derive(Default)]
struct Record {
    strikes: u32,
    last_strike: Option<Instant>,
    bans: u32,
    ban: Option<Hold>,
}

pub struct Gate {
    spec: &'static Spec,
    limits: Vec<Limit>,
    model: WindowModel,
    windows: BTreeMap<Counter, Window>,
    waits: BTreeMap<Counter, Hold>,
    records: BTreeMap<Scope, Record>,
    forced_ban: Option<Hold>,
    pub forced_wait: Option<Duration>,
    pub policy: BanPolicy,
    /// Refused requests are charged, under any window model.
    pub charges_refusals: bool,
    pub neighbour: Option<Neighbour>,
    pub neighbour_score: NeighbourScore,
}

impl Gate {
    pub fn new(spec: &'static Spec) -> Self {
        let limit =
            |&(name, max, seconds)| Limit { name, max, per: Duration::from_secs(seconds), hidden: None };
        Self {
            spec,
            limits: spec.limits.iter().map(limit).collect(),
            model: spec.window_model,
            windows: BTreeMap::new(),
            waits: BTreeMap::new(),
            records: BTreeMap::new(),
            forced_ban: None,
            forced_wait: None,
            policy: BanPolicy::default(),
            charges_refusals: false,
            neighbour: None,
            neighbour_score: NeighbourScore::default(),
        }
    }

    /// A limit that the venue's own code names.
    pub fn limit(&self, name: &str) -> Limit {
        *self.limits.iter().find(|limit| limit.name == name).expect("a venue charges only limits of its spec")
    }

    /// A limit that a user names.
    pub fn limit_mut(&mut self, name: &str) -> Result<&mut Limit, SimError> {
        let spec = self.spec;
        self.limits.iter_mut().find(|limit| limit.name == name).ok_or_else(|| {
            let names: Vec<_> = spec.limits.iter().map(|limit| limit.0).collect();
            SimError::unknown("limit", name, format!("{} has {}", spec.name, names.join(", ")))
        })
    }

    pub fn set_model(&mut self, model: WindowModel) {
        self.model = model;
        self.windows.clear();
    }

    pub fn used(&mut self, counter: Counter, now: Now) -> u32 {
        let per = self.limit(counter.0).per;
        self.windows.entry(counter).or_default().used(self.model, per, now)
    }

    pub fn spend(&mut self, charge: Charge, now: Now) {
        let per = self.limit(charge.counter.0).per;
        self.windows.entry(charge.counter).or_default().spend(self.model, per, now, charge.cost);
    }

    pub fn refund(&mut self, charge: Charge) {
        self.windows.entry(charge.counter).or_default().refund(charge.cost);
    }

    pub fn ban_everyone(&mut self, length: Duration, now: Instant) {
        let length = length.min(LONGEST_BAN);
        self.records.clear();
        self.forced_ban = Some(Hold { until: now + length, length, forced: true, known: None });
    }

    /// Holds the counter for the forced wait, if one is armed.
    pub fn spring_forced_wait(&mut self, counter: Counter, now: Instant) {
        if let Some(length) = self.forced_wait.take().map(|wait| wait.min(LONGEST_BAN)) {
            self.waits.insert(counter, Hold { until: now + length, length, forced: true, known: None });
        }
    }

    fn fits(&mut self, charge: Charge, now: Now) -> bool {
        self.used(charge.counter, now).saturating_add(charge.cost) <= self.limit(charge.counter.0).enforced()
    }

    /// Takes all the charges or none.
    pub fn admit(&mut self, charges: &[Charge], timing: Timing, now: Now) -> Result<(), Refusal> {
        self.run_neighbour(now);
        let Some(first) = charges.first() else { return Ok(()) };
        let scope = if self.spec.bans_whole_ip { None } else { first.counter.1 };
        let (policy, known) = (self.policy, now.at + timing.return_delay + self.policy.grace);
        let bans = self.spec.bans;
        let enter = |hold: &mut Hold, banned: bool, limit: &'static str| {
            let violation = bans && timing.started > *hold.known.get_or_insert(known);
            if banned && violation && policy.extend_on_hit {
                hold.until = now.at + hold.length;
            }
            Refusal { banned, forced: hold.forced, limit, wait: hold.until - now.at, violation }
        };

        // Where a ban stops one scope, a refusal in another tells the client nothing of it.
        if let Some(forced) = self.forced_ban.filter(|ban| ban.until > now.at) {
            self.records.entry(scope).or_default().ban.get_or_insert(forced);
        }
        let ban = self.records.get_mut(&scope).and_then(|record| record.ban.as_mut());
        if let Some(ban) = ban.filter(|ban| ban.until > now.at) {
            return Err(enter(ban, true, first.counter.0));
        }
        let Some((counter, mut wait)) = charges.iter().find_map(|&charge| self.wait_for(charge, now)) else {
            charges.iter().for_each(|&charge| self.spend(charge, now));
            return Ok(());
        };
        let refusal = enter(&mut wait, false, counter.0);
        self.waits.insert(counter, wait);
        // In a sliding window this would outlast the wait that the refusal states.
        if self.charges_refusals || (self.spec.counts_refused_requests && self.model != WindowModel::Sliding)
        {
            self.spend(*first, now);
        }
        if refusal.violation
            && let Some(length) = self.strike(scope, wait.forced, now.at)
        {
            let length = length.max(refusal.wait);
            let ban = Hold { until: now.at + length, length, forced: false, known: Some(known) };
            self.records.entry(scope).or_default().ban = Some(ban);
            return Err(Refusal { banned: true, wait: length, ..refusal });
        }
        Err(refusal)
    }

    fn wait_for(&mut self, charge: Charge, now: Now) -> Option<(Counter, Hold)> {
        if let Some(&wait) = self.waits.get(&charge.counter).filter(|wait| wait.until > now.at) {
            return Some((charge.counter, wait));
        }
        if self.fits(charge, now) {
            return None;
        }
        let limit = self.limit(charge.counter.0);
        let room = self.windows[&charge.counter].falls_to(limit.enforced().saturating_sub(charge.cost));
        let until = room.unwrap_or(now.at + limit.per);
        Some((charge.counter, Hold { until, length: until - now.at, forced: false, known: None }))
    }

    /// Notes a violation, and returns the ban's length if it earns one.
    fn strike(&mut self, scope: Scope, unforgivable: bool, now: Instant) -> Option<Duration> {
        let record = self.records.entry(scope).or_default();
        if record.last_strike.replace(now).is_some_and(|last| now - last > STRIKES_FORGOTTEN_AFTER) {
            record.strikes = 0;
        }
        record.strikes = record.strikes.saturating_add(1);
        if record.strikes <= self.policy.tolerance && !unforgivable {
            return None;
        }
        record.strikes = 0;
        record.bans += 1;
        Some(self.policy.length.saturating_mul(2_u32.saturating_pow(record.bans - 1)).min(LONGEST_BAN))
    }

    /// Makes the neighbour's calls that have come due.
    pub fn run_neighbour(&mut self, now: Now) {
        let Some(mut neighbour) = self.neighbour.take() else { return };
        let limit = self.limit(neighbour.counter.0);
        // A stalled simulator must not turn the steady neighbour into a burst.
        let windows = (now.at - neighbour.last).div_duration_f64(limit.per).min(0.1);
        neighbour.owed += windows * neighbour.share * f64::from(limit.max);
        neighbour.last = now.at;
        let due = neighbour.owed as u32;
        neighbour.owed = neighbour.owed.fract();
        let admitted = due.min(limit.enforced().saturating_sub(self.used(neighbour.counter, now)));
        if admitted > 0 {
            self.spend(Charge { counter: neighbour.counter, cost: admitted }, now);
        }
        self.neighbour_score.admitted += u64::from(admitted);
        self.neighbour_score.refused += u64::from(due - admitted);
        for _ in 0..(due - admitted).min(10_000) {
            push_bounded(&mut self.neighbour_score.refused_at, 10_000, now.at);
        }
        self.neighbour = Some(neighbour);
    }
}
