//! Grants permits for one venue, taking every counter that a call touches together or not at all.
//!
//! After any input, the driver calls [`Limiter::poll`], then [`Limiter::poll_claim`], and comes back
//! at [`Limiter::wake_at`].

mod figures;
mod granting;
mod pausing;
mod replies;
mod sharing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use self::replies::Unjudged;
pub(crate) use self::sharing::StoreFailure;
use super::counter::Moment;
use super::meter::Meter;
use super::pauses::Pauses;
use super::probes::Blocks;
use super::queue::Queue;
use super::record::Rota;
use super::{Call, Charge};
use crate::error::NotSent;
use crate::profile::{Limit, Price, Profile, Scope};
use crate::telemetry::MeterTally;
use crate::time::{Time, VenueClock};
use crate::venue::Announced;

const IP: &str = "ip";
/// How long a call waits for the store before it goes on the standing share.
const STORE_PATIENCE: Duration = Duration::from_millis(250);

/// Something for the logs.
#[derive(Debug)]
pub(crate) enum Observation {
    Reading { limit: Arc<str>, used: u64, max: u64, per: Duration },
    Unexplained { limit: Arc<str>, amount: u64 },
    Drift { route: String, listed: u64, charged: u64 },
}

#[derive(Debug)]
struct Flight {
    call: Call,
    sent: Time,
    /// For each charge: its cost with any surcharge, and the meter's count of grants if nothing else was open.
    taken: Vec<(u64, Option<u64>)>,
}

#[derive(Debug, Default)]
struct StoreLink {
    claims_made: u64,
    asked_at: Option<Time>,
    answered_at: Time,
    /// Whether a call has ended since the last claim, and when a claim last told of such an end.
    has_news: bool,
    reported_at: Time,
    failure: Option<StoreFailure>,
    rota: Rota,
    polled_at: Time,
    /// When this process first came back from a sleep to find its claim unanswered.
    woke_at: Option<Time>,
    remote: bool,
    /// How long the last claim took, there and back, if the store is remote.
    round_trip: Duration,
    /// Since when calls have waited, without a break, behind a store that is slow enough to cost quota.
    costly_since: Option<Time>,
    due: Option<Time>,
    durable: bool,
}

#[derive(Debug)]
pub(crate) struct Limiter {
    meters: Vec<Meter>,
    /// For telemetry, one for each meter.
    tallies: Vec<MeterTally>,
    queue: Queue,
    flights: HashMap<u64, Flight>,
    open_reads: usize,
    pauses: Pauses,
    blocks: Blocks,
    units_of_every_call: Vec<String>,
    /// Whether the settings have keys, which the replies to unlisted keys must then not speak for.
    pub has_listed_keys: bool,
    clock: Option<VenueClock>,
    timeout: Duration,
    ban_wait: Duration,
    /// While true, only cancels and the calls that discover the limits go.
    pub discovering: bool,
    announced: Vec<Announced>,
    announced_is_new: bool,
    halted: bool,
    processes: u64,
    store: StoreLink,
    unjudged: Vec<Unjudged>,
    wake_at: Time,
    pub observations: Vec<Observation>,
}

impl Limiter {
    pub fn new(profile: &Profile, accounts: &[&'static str], now: Time) -> Limiter {
        let mut units: BTreeMap<&str, Vec<Limit>> = BTreeMap::new();
        for (name, limit) in &profile.limits {
            units.entry(limit.counts.as_ref().unwrap_or(name)).or_default().push(limit.clone());
        }
        let mut meters = Vec::new();
        for (unit, limits) in units {
            for scope in if limits[0].scope == Scope::Ip { &[IP] } else { accounts } {
                meters.push(Meter::new(
                    scope,
                    unit,
                    limits.clone(),
                    profile.utilization,
                    Moment { now, clock: None },
                ));
            }
        }
        Limiter {
            tallies: meters.iter().map(|_| MeterTally::default()).collect(),
            meters,
            queue: Queue::default(),
            flights: HashMap::default(),
            open_reads: 0,
            pauses: Pauses::default(),
            blocks: Blocks::default(),
            units_of_every_call: profile.every_call.keys().cloned().collect(),
            has_listed_keys: false,
            clock: None,
            timeout: profile.timeout,
            ban_wait: profile.ban_wait,
            discovering: false,
            announced: Vec::new(),
            announced_is_new: false,
            halted: false,
            processes: 1,
            store: StoreLink { due: Some(now), ..StoreLink::default() },
            unjudged: Vec::new(),
            wake_at: Time::NEVER,
            observations: Vec::new(),
        }
    }

    fn at(&self, now: Time) -> Moment {
        Moment { now, clock: self.clock }
    }

    pub fn charges(&self, price: &Price, account: Option<&str>) -> Vec<Charge> {
        let ours = self
            .meters
            .iter()
            .enumerate()
            .filter(|(_, meter)| meter.scope == IP || Some(meter.scope) == account);
        ours.filter_map(|(index, meter)| {
            let free_on_success = price.free_on_success.contains(&meter.unit);
            Some(Charge { meter: index, cost: *price.cost.get(&meter.unit)?, free_on_success })
        })
        .collect()
    }

    /// How often such a call could go if it had its limits to itself.
    pub fn natural_interval(&self, charges: &[Charge]) -> Duration {
        let intervals = charges.iter().flat_map(|charge| {
            let rules = self.meters[charge.meter].counters.iter().map(|counter| &counter.rule);
            rules.map(|rule| rule.per.mul_f64(charge.cost as f64 / rule.max as f64))
        });
        intervals.max().unwrap_or_default()
    }

    /// Each counter in force: its name, limit and window.
    pub fn limits(&self) -> Vec<(String, u64, Duration)> {
        let counters = self
            .meters
            .iter()
            .flat_map(|meter| meter.counters.iter().map(move |counter| (meter, &counter.rule)));
        counters.map(|(meter, rule)| (meter.key.clone(), rule.max, rule.per)).collect()
    }

    pub fn has_flights(&self) -> bool {
        !self.flights.is_empty()
    }

    pub fn knows_limits(&self) -> bool {
        !self.announced.is_empty()
    }

    pub fn venue_clock(&self) -> Option<VenueClock> {
        self.clock
    }

    pub fn handle_call(&mut self, ticket: u64, call: Call, now: Time) -> Result<(), NotSent> {
        if let Some(refusal) = self.hopeless(&call, now) {
            return Err(refusal);
        }
        let call = self.queue.push(ticket, call)?;
        call.charges.iter().for_each(|charge| self.meters[charge.meter].queued += charge.cost);
        Ok(())
    }

    /// The caller no longer wants a call that is still waiting.
    pub fn handle_withdrawal(&mut self, ticket: u64) -> Option<Call> {
        let call = self.queue.remove(ticket)?;
        call.charges.iter().for_each(|charge| self.meters[charge.meter].queued -= charge.cost);
        Some(call)
    }

    pub fn handle_clock(&mut self, measured: VenueClock, now: Time) {
        let known = self.clock;
        let moved = known.is_none_or(|known| measured.contradicts(known, now));
        if moved || known.is_some_and(|known| measured.is_better_than(known, now)) {
            self.clock = Some(measured);
        }
        if moved {
            let at = self.at(now);
            let counters = self.meters.iter_mut().flat_map(|meter| &mut meter.counters);
            counters.for_each(|counter| counter.realign(known.is_none(), at));
        }
    }

    pub fn handle_announced(&mut self, announced: Vec<Announced>, now: Time) {
        self.announced_is_new |= self.adopt(announced, now);
    }

    fn adopt(&mut self, announced: Vec<Announced>, now: Time) -> bool {
        let changed = !announced.is_empty() && announced != self.announced;
        if changed {
            let at = self.at(now);
            self.meters.iter_mut().for_each(|meter| meter.adopt(&announced, at));
            self.announced = announced;
            self.claim_by(now);
        }
        changed
    }

    pub fn wake_at(&self) -> Time {
        let claim = self.store.due.filter(|_| self.store.asked_at.is_none());
        let deadline = self.queue.first_deadline().map(|(deadline, _)| deadline);
        [claim, deadline].into_iter().flatten().fold(self.wake_at, Time::min)
    }
}
