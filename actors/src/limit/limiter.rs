//! Grants permits for one venue, taking every counter that a call touches together or not at all.
//!
//! After any input, the driver calls [`Limiter::poll`], then [`Limiter::poll_claim`], and comes back
//! at [`Limiter::wake_at`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::counter::Moment;
use super::meter::Meter;
use super::pauses::Pauses;
use super::queue::Queue;
use super::record::{Claim, Settlement, Waiting};
use super::{Call, Charge, Lane, Outcome, USE_BY};
use crate::error::NotSent;
use crate::profile::{Limit, Price, Profile, Scope};
use crate::time::{Time, VenueClock};
use crate::venue::{Announced, Count, Reach, Reading, Throttle};

const IP: &str = "ip";
/// More reads than this at once would only pile up sockets.
const MOST_OPEN_READS: usize = 64;
/// How long a call waits for the store before it goes on the standing share. A cancel waits less.
const STORE_PATIENCE: Duration = Duration::from_millis(250);
const CANCEL_PATIENCE: Duration = Duration::from_millis(10);
/// How soon to ask again after the store gave our turn to another process, and how often to keep our place.
const ASK_AGAIN: Duration = Duration::from_millis(10);
const KEEP_PLACE: Duration = Duration::from_millis(50);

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

/// A header's figure. It is judged once the store has told us what other processes had spent by then.
#[derive(Debug)]
struct Unjudged {
    meter: usize,
    limit: Arc<str>,
    left: u64,
    sent: Time,
    alone_at: Option<u64>,
    claims_made: u64,
}

enum Decision {
    Grant,
    Refuse(NotSent),
    Wait,
}

#[derive(Debug, Default)]
struct StoreLink {
    claims_made: u64,
    asked_at: Option<Time>,
    answered_at: Time,
    failed: bool,
    due: Option<Time>,
    durable: bool,
}

#[derive(Debug)]
pub(crate) struct Limiter {
    meters: Vec<Meter>,
    queue: Queue,
    flights: HashMap<u64, Flight>,
    open_reads: usize,
    pauses: Pauses,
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

fn pause_keys<'a>(meters: &'a [Meter], call: &'a Call) -> impl Iterator<Item = &'a str> {
    [IP].into_iter()
        .chain(call.account)
        .chain(call.charges.iter().map(|charge| meters[charge.meter].key.as_str()))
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
            meters,
            queue: Queue::default(),
            flights: HashMap::default(),
            open_reads: 0,
            pauses: Pauses::default(),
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
        let charges = call.charges.clone();
        self.queue.push(ticket, call)?;
        charges.iter().for_each(|charge| self.meters[charge.meter].queued += charge.cost);
        Ok(())
    }

    /// The caller no longer wants a call that is still waiting.
    pub fn handle_withdrawal(&mut self, ticket: u64) -> Option<Call> {
        let call = self.queue.remove(ticket)?;
        call.charges.iter().for_each(|charge| self.meters[charge.meter].queued -= charge.cost);
        Some(call)
    }

    /// Returns the pause that a throttle began.
    pub fn handle_outcome(&mut self, ticket: u64, outcome: &Outcome, now: Time) -> Duration {
        let Some(flight) = self.flights.remove(&ticket) else { return Duration::ZERO };
        let at = self.at(now);
        self.open_reads -= usize::from(flight.call.lane.is_read());
        for (charge, &(cost, _)) in flight.call.charges.iter().zip(&flight.taken) {
            let meter = &mut self.meters[charge.meter];
            meter.open -= cost;
            meter.open_reads -= if flight.call.lane.is_read() { cost } else { 0 };
            let arrived = match outcome {
                Outcome::NotSent => continue,
                Outcome::Answered { success: true, .. } if charge.free_on_success => continue,
                Outcome::Answered { .. } | Outcome::Throttled(_) => now,
                Outcome::Lost => now.max(flight.sent + USE_BY + 2 * self.timeout),
            };
            meter
                .counters
                .iter_mut()
                .for_each(|counter| counter.holds.add(counter.expiry(arrived, at), cost));
        }
        self.pauses.settled(ticket, matches!(outcome, Outcome::Answered { .. }));
        self.claim_by(now);
        match outcome {
            Outcome::Answered { readings, .. } => {
                readings.iter().for_each(|reading| self.read(&flight, reading, at))
            }
            Outcome::Throttled(throttle) => return self.throttled(&flight.call, throttle, at) - now,
            Outcome::NotSent | Outcome::Lost => {}
        }
        Duration::ZERO
    }

    fn read(&mut self, flight: &Flight, reading: &Reading, at: Moment) {
        for (charge, &(_, alone_at)) in flight.call.charges.iter().zip(&flight.taken) {
            let meter = &mut self.meters[charge.meter];
            // A header that names no unit is about the call's group, which an unlisted path has none of.
            if reading.unit.map_or(flight.call.route.is_none(), |unit| unit != meter.unit) {
                continue;
            }
            let mut reported = meter.counters.iter().filter(|counter| counter.rule.reported);
            let Some(counter) =
                reported.find(|counter| reading.per.is_none_or(|per| per == counter.rule.per))
            else {
                continue;
            };
            let (limit, max, per) = (counter.key.clone(), counter.rule.venue_max, counter.rule.per);
            let (used, left) = match reading.count {
                Count::Used(used) => (used, max.saturating_sub(used)),
                Count::Left(left) => (max.saturating_sub(left), left),
            };
            self.observations.push(Observation::Reading { limit: limit.clone(), used, max, per });
            let window_end =
                counter.aligned_to(at).map(|clock| clock.window_end(clock.earliest(flight.sent), per));
            if let Some((route, end)) = flight.call.route.as_ref().zip(window_end)
                && alone_at == Some(meter.grants)
                && !charge.free_on_success
                && !counter.rule.can_fall
                && let Some(extra) = meter.sample(route, charge.cost, end, used.min(max))
            {
                let (route, listed) = (route.clone(), charge.cost);
                self.observations.push(Observation::Drift { route, listed, charged: listed + extra });
            }
            let (sent, claims_made) = (flight.sent, self.store.claims_made);
            self.unjudged.push(Unjudged { meter: charge.meter, limit, left, sent, alone_at, claims_made });
        }
    }

    fn judge(&mut self, claims_answered: u64, now: Time) {
        let at = self.at(now);
        for reading in self.unjudged.extract_if(.., |reading| reading.claims_made < claims_answered) {
            let meter = &mut self.meters[reading.meter];
            let alone = reading.alone_at == Some(meter.grants);
            let Some(counter) = meter.counters.iter_mut().find(|counter| counter.key == reading.limit) else {
                continue;
            };
            let amount = counter.correct(reading.left, reading.sent, alone, meter.open, at);
            if amount > 0 {
                self.observations.push(Observation::Unexplained { limit: reading.limit, amount });
            }
        }
    }

    fn throttled(&mut self, call: &Call, throttle: &Throttle, at: Moment) -> Time {
        let scope = match throttle.reach {
            Reach::Ip => Some(IP),
            Reach::Caller => call.account.or(Some(IP)),
            Reach::Group | Reach::Unit(_) => None,
        };
        let blamed = |meter: &Meter| match throttle.reach {
            Reach::Unit(unit) => meter.unit == unit,
            _ => scope.is_none_or(|scope| scope == meter.scope),
        };
        let blamed: Vec<usize> = call
            .charges
            .iter()
            .map(|charge| charge.meter)
            .filter(|index| blamed(&self.meters[*index]))
            .collect();
        let keys: Vec<String> = match scope {
            None if !blamed.is_empty() => {
                blamed.iter().map(|index| self.meters[*index].key.clone()).collect()
            }
            _ => vec![scope.or(call.account).unwrap_or(IP).to_owned()],
        };
        // With no stated wait, sit out the shortest window of the limits to blame.
        let counters = blamed.iter().flat_map(|index| &self.meters[*index].counters);
        let window = counters.map(|counter| counter.expiry(at.now, at) - at.now).min();
        let usual = window.filter(|_| !throttle.ban).unwrap_or(self.ban_wait);
        if self.pauses.until(keys.iter().map(String::as_str), at.now).is_none() {
            blamed.iter().for_each(|index| {
                self.meters[*index].counters.iter_mut().for_each(|counter| counter.cut(at.now))
            });
        }
        self.store.durable = true;
        let ends = keys.iter().map(|key| self.pauses.impose(key, throttle.ban, throttle.wait, usual, at.now));
        ends.max().unwrap_or(at.now)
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

    /// The store has answered the last claim, or has failed to.
    pub fn handle_settlement(&mut self, settlement: Option<Settlement>, claim: &Claim, now: Time) {
        (self.store.asked_at, self.store.failed) = (None, settlement.is_none());
        let Some(mut settlement) = settlement else {
            self.store.durable |= claim.durable;
            self.announced_is_new |= claim.announced.is_some();
            self.store.due = Some(now + STORE_PATIENCE);
            self.store.answered_at = self.store.answered_at.min(now - USE_BY);
            return;
        };
        for counter in self.meters.iter_mut().flat_map(|meter| &mut meter.counters) {
            if let Some(award) = settlement.awards.remove(&*counter.key) {
                counter.receive(award);
            }
        }
        settlement.pauses.iter().for_each(|(key, pause)| self.pauses.merge(key, *pause));
        if !self.announced_is_new {
            self.adopt(settlement.announced, now);
        }
        (self.store.answered_at, self.halted) = (settlement.at, settlement.halted);
        self.processes = settlement.processes.max(1);
        self.judge(self.store.claims_made, now);
    }

    fn claim_by(&mut self, time: Time) {
        if !self.store.failed {
            self.store.due = Some(self.store.due.map_or(time, |due| due.min(time)));
        }
    }

    /// What to put to the store now, if anything. Only one claim is out at a time.
    pub fn poll_claim(&mut self, now: Time) -> Option<Claim> {
        (self.store.asked_at.is_none() && self.store.due.is_some_and(|due| due <= now))
            .then(|| self.claim(false, now))
    }

    /// The last claim, which records what we spent and gives up the rest. Nothing is granted after it.
    pub fn farewell(&mut self, now: Time) -> Claim {
        self.meters
            .iter_mut()
            .flat_map(|meter| &mut meter.counters)
            .for_each(|counter| counter.waiting = None);
        self.claim(true, now)
    }

    pub fn claim(&mut self, leaving: bool, now: Time) -> Claim {
        let (at, processes) = (self.at(now), if leaving { 0 } else { self.processes });
        (self.store.asked_at, self.store.due) = (Some(now), None);
        self.store.claims_made += 1;
        let mut bids = Vec::new();
        for Meter { counters, open, queued, .. } in &mut self.meters {
            bids.extend(
                counters.iter_mut().map(|counter| counter.bid(*open, *queued, processes, self.timeout, at)),
            );
        }
        let announced = std::mem::take(&mut self.announced_is_new).then(|| self.announced.clone());
        let durable = std::mem::take(&mut self.store.durable);
        Claim { bids, pauses: self.pauses.remembered(now), announced, durable, leaving }
    }

    pub fn wake_at(&self) -> Time {
        let claim = self.store.due.filter(|_| self.store.asked_at.is_none());
        let deadline = self.queue.first_deadline().map(|(deadline, _)| deadline);
        [claim, deadline].into_iter().flatten().fold(self.wake_at, Time::min)
    }

    fn is_cut_off(&self, patience: Duration, now: Time) -> bool {
        self.store.failed || self.store.asked_at.is_some_and(|asked| now >= asked + patience)
    }

    /// Grants or refuses every call that can be decided now.
    pub fn poll(&mut self, now: Time) -> Vec<(u64, Result<(), NotSent>)> {
        if self.is_cut_off(STORE_PATIENCE, now) {
            self.judge(u64::MAX, now);
        }
        let mut answers = Vec::new();
        while let Some((_, ticket)) = self.queue.first_deadline().filter(|(deadline, _)| *deadline < now) {
            let Some(call) = self.handle_withdrawal(ticket) else { break };
            answers.push((ticket, Err(NotSent::Deadline { retry_in: self.come_back(&call, now) - now })));
            self.claim_by(now);
        }
        while let Some((ticket, answer)) = self.next_answer(now) {
            let Some(call) = self.handle_withdrawal(ticket) else { break };
            if answer.is_ok() {
                self.grant(ticket, call, now);
            }
            answers.push((ticket, answer));
        }
        answers
    }

    fn cost(&self, call: &Call, charge: &Charge) -> u64 {
        let meter = &self.meters[charge.meter];
        let surcharge = call.route.as_ref().map_or(0, |route| meter.surcharge(route, charge.cost));
        (charge.cost + surcharge).min(meter.smallest_max())
    }

    /// The earliest at which the call could go, for all that is known for certain.
    fn come_back(&self, call: &Call, now: Time) -> Time {
        let rooms = call.charges.iter().flat_map(|charge| {
            self.meters[charge.meter]
                .counters
                .iter()
                .map(|counter| counter.room_at(call.lane, charge.cost, now))
        });
        rooms.chain(self.pauses.until(pause_keys(&self.meters, call), now)).fold(now, Time::max)
    }

    fn hopeless(&self, call: &Call, now: Time) -> Option<NotSent> {
        for charge in &call.charges {
            let meter = &self.meters[charge.meter];
            if charge.cost > meter.smallest_max() {
                return Some(NotSent::NeverFits {
                    limit: meter.unit.clone(),
                    cost: charge.cost,
                    max: meter.smallest_max(),
                });
            }
        }
        let earliest = self.come_back(call, now);
        (earliest > call.deadline.max(now)).then(|| NotSent::Deadline { retry_in: earliest - now })
    }

    fn next_answer(&mut self, now: Time) -> Option<(u64, Result<(), NotSent>)> {
        let mut round =
            Round { reserved: vec![None; self.meters.len()], wake_at: Time::NEVER, claim_by: Time::NEVER };
        for (ticket, call) in self.queue.heads() {
            match self.decide(call, &mut round, now) {
                Decision::Grant => return Some((ticket, Ok(()))),
                Decision::Refuse(reason) => return Some((ticket, Err(reason))),
                Decision::Wait => {}
            }
        }
        for (meter, first) in self.meters.iter_mut().zip(round.reserved) {
            for counter in &mut meter.counters {
                let since = counter.waiting.map_or(now, |waiting| waiting.since);
                let waiting = first.flatten().map(|(lane, cost)| Waiting { lane, since, cost });
                // Other processes must learn that we have joined the line, or left it.
                if waiting.map(|waiting| waiting.lane) != counter.waiting.map(|waiting| waiting.lane) {
                    round.claim_by = now;
                }
                counter.waiting = waiting;
            }
        }
        if self.processes > 1 && !self.queue.is_empty() {
            round.claim_by = round.claim_by.min(self.store.answered_at + KEEP_PLACE);
        }
        if round.claim_by < Time::NEVER && self.store.asked_at.is_none() {
            self.claim_by(round.claim_by);
        }
        self.wake_at = round.wake_at;
        None
    }

    fn decide(&self, call: &Call, round: &mut Round, now: Time) -> Decision {
        if let Some(reason) = self.hopeless(call, now) {
            return Decision::Refuse(reason);
        }
        if let Some(end) = self.pauses.until(pause_keys(&self.meters, call), now) {
            round.wake_at = round.wake_at.min(end);
            return Decision::Wait;
        }
        if (self.discovering && call.lane != Lane::Cancel && !call.discovers)
            || self.pauses.awaits_probe(pause_keys(&self.meters, call))
            || (call.lane.is_read() && self.open_reads >= MOST_OPEN_READS)
            || call.charges.iter().any(|charge| round.reserved[charge.meter].is_some())
        {
            return Decision::Wait;
        }
        let fresh = now < self.store.answered_at + USE_BY;
        let patience = if call.lane == Lane::Cancel { CANCEL_PATIENCE } else { STORE_PATIENCE };
        let informed = fresh || self.is_cut_off(patience, now);
        if informed && self.halted && call.places_order {
            return Decision::Refuse(NotSent::Halted);
        }
        let at = self.at(now);
        let mut waits = !informed;
        for charge in &call.charges {
            let (meter, cost) = (&self.meters[charge.meter], self.cost(call, charge));
            // Lost replies must not be able to hold the whole limit.
            let crowded = call.lane.is_read()
                && meter.open_reads > 0
                && meter.open_reads + cost > meter.smallest_max() / 2;
            let turn = meter.counters.iter().filter_map(|counter| counter.spaced_until(call.lane, at)).max();
            if crowded || turn.is_some() {
                round.wake_at = round.wake_at.min(turn.unwrap_or(Time::NEVER));
                round.reserved[charge.meter] = Some(None);
                waits = true;
                continue;
            }
            for counter in &meter.counters {
                let fits = counter.fits(call.lane, cost, meter.open, at);
                if fits && counter.has_credit(call.lane, cost, fresh, meter.open, now) {
                    continue;
                }
                round.wake_at = round.wake_at.min(counter.next_change(now));
                if fits {
                    let refused_lately = self.processes > 1 && counter.waiting.is_some();
                    round.claim_by = round
                        .claim_by
                        .min(self.store.answered_at + ASK_AGAIN / if refused_lately { 1 } else { 10 });
                }
                round.reserved[charge.meter] = Some(Some((call.lane, cost)));
                waits = true;
            }
        }
        if !informed && call.charges.iter().all(|charge| round.reserved[charge.meter].is_none()) {
            round.claim_by = now;
            round.wake_at = round.wake_at.min(self.store.asked_at.unwrap_or(now) + patience);
        }
        if waits { Decision::Wait } else { Decision::Grant }
    }

    fn grant(&mut self, ticket: u64, call: Call, now: Time) {
        let (at, fresh) = (self.at(now), now < self.store.answered_at + USE_BY);
        let mut taken = Vec::new();
        for charge in &call.charges {
            let cost = self.cost(&call, charge);
            let meter = &mut self.meters[charge.meter];
            meter
                .counters
                .iter_mut()
                .for_each(|counter| counter.spend(call.lane, cost, fresh, meter.open, at));
            meter.grants += 1;
            taken.push((cost, (meter.open == 0).then_some(meter.grants)));
            meter.open += cost;
            meter.open_reads += if call.lane.is_read() { cost } else { 0 };
        }
        self.open_reads += usize::from(call.lane.is_read());
        self.pauses.granted(pause_keys(&self.meters, &call), ticket);
        self.queue.served(&call);
        self.flights.insert(ticket, Flight { call, sent: now, taken });
    }
}

/// One pass over the waiting calls.
struct Round {
    /// Meters that a more deserving call waits on, with its lane and cost if it lacks quota there.
    reserved: Vec<Option<Option<(Lane, u64)>>>,
    wake_at: Time,
    claim_by: Time,
}
