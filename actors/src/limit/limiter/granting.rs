//! Decides which waiting calls go now, which must wait, and which can no longer make it.

use std::time::Duration;

use super::{Flight, Limiter};
use crate::error::NotSent;

use crate::limit::record::Waiting;
use crate::limit::{Call, Charge, Lane, USE_BY};
use crate::time::Time;

/// More reads than this at once would only pile up sockets.
const MOST_OPEN_READS: usize = 64;
/// How long a cancel waits for the store before it goes on the standing share.
const CANCEL_PATIENCE: Duration = Duration::from_millis(10);
/// How long a read or a token call that a cancel needs waits for the store before it goes beyond that share.
const LIST_PATIENCE: Duration = Duration::from_secs(1);
/// How soon to ask again after the store gave our turn to another process, and how often to keep our place.
const ASK_AGAIN: Duration = Duration::from_millis(10);
const KEEP_PLACE: Duration = Duration::from_millis(50);

enum Decision {
    Grant,
    Refuse(NotSent),
    Wait,
}

/// One pass over the waiting calls.
struct Round {
    /// Meters that a more deserving call waits on, with its lane and cost if it lacks quota there.
    reserved: Vec<Option<Option<(Lane, u64)>>>,
    /// For each meter, the cost of a call that fits everywhere and awaits only the store.
    kept: Vec<u64>,
    wake_at: Time,
    claim_by: Time,
}

impl Round {
    fn leaves_free(&self, call: &Call) -> bool {
        call.charges.iter().all(|charge| self.reserved[charge.meter].is_none())
    }
}

impl Limiter {
    /// Grants or refuses every call that can be decided now.
    pub fn poll(&mut self, now: Time) -> Vec<(u64, Result<(), NotSent>)> {
        self.blocks.forget_untested(now);
        self.watch_store(now);
        if self.is_cut_off(self.store_patience(), now) {
            self.judge(u64::MAX, now);
        }
        let mut answers = Vec::new();
        while let Some((_, ticket)) = self.queue.first_deadline().filter(|(deadline, _)| *deadline < now) {
            let Some(call) = self.handle_withdrawal(ticket) else { break };
            let retry_in = (self.come_back(&call, now) - now).max(self.backlog(&call, now));
            answers.push((ticket, Err(NotSent::Deadline { retry_in })));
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

    /// How long the queue would take to serve such a call. Only reads can be behind all that waits.
    fn backlog(&self, call: &Call, now: Time) -> Duration {
        let times = call.charges.iter().flat_map(|charge| {
            let meter = &self.meters[charge.meter];
            let cost = charge.cost + if call.lane.is_read() { meter.queued } else { 0 };
            meter.counters.iter().map(move |counter| counter.time_to_spend(cost, now))
        });
        times.max().unwrap_or_default()
    }

    /// The earliest at which the call could go, for all that is known for certain.
    fn come_back(&self, call: &Call, now: Time) -> Time {
        let rooms = call.charges.iter().flat_map(|charge| {
            self.meters[charge.meter]
                .counters
                .iter()
                .map(|counter| counter.room_at(call.lane, charge.cost, now))
        });
        rooms.chain(self.paused_until(call, now)).fold(now, Time::max)
    }

    pub(super) fn hopeless(&self, call: &Call, now: Time) -> Option<NotSent> {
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
        let doomed = |(ticket, call)| Some((ticket, Err(self.hopeless(call, now)?)));
        if let Some(refusal) = self.queue.most_urgent().find_map(doomed) {
            return Some(refusal);
        }
        let mut round = Round {
            reserved: vec![None; self.meters.len()],
            kept: vec![0; self.meters.len()],
            wake_at: Time::NEVER,
            claim_by: Time::NEVER,
        };
        for (ticket, call) in self.queue.heads() {
            let decision = match call.lane {
                Lane::Cancel => self.decide_cancel(call, &mut round, now),
                _ => self.decide(call, &mut round, now),
            };
            match decision {
                Decision::Grant => return Some((ticket, Ok(()))),
                Decision::Refuse(reason) => return Some((ticket, Err(reason))),
                Decision::Wait => {}
            }
        }
        for ((meter, first), kept) in self.meters.iter_mut().zip(round.reserved).zip(round.kept) {
            for counter in &mut meter.counters {
                let since = counter.waiting.map_or(now, |waiting| waiting.since);
                let waiting = first.flatten().map(|(lane, cost)| Waiting { lane, since, cost });
                // Other processes must learn that we have joined the line, or left it.
                if waiting.map(|waiting| waiting.lane) != counter.waiting.map(|waiting| waiting.lane) {
                    round.claim_by = now;
                }
                (counter.waiting, counter.kept) = (waiting, kept);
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

    /// A cancel does not wait behind a dearer call of its lane, such as a list of open orders.
    fn decide_cancel(&self, call: &Call, round: &mut Round, now: Time) -> Decision {
        let earlier: Vec<_> = call.charges.iter().map(|charge| round.reserved[charge.meter].take()).collect();
        let decision = self.decide(call, round, now);
        // The cheapest call keeps the place in the line of processes.
        for (charge, earlier) in call.charges.iter().zip(earlier) {
            let reserved = &mut round.reserved[charge.meter];
            *reserved = [*reserved, earlier].into_iter().flatten().min();
        }
        decision
    }

    fn decide(&self, call: &Call, round: &mut Round, now: Time) -> Decision {
        if let Some(reason) = self.hopeless(call, now) {
            return Decision::Refuse(reason);
        }
        if let Some(end) = self.paused_until(call, now).or_else(|| self.probing_until(call, now)) {
            round.wake_at = round.wake_at.min(end);
            return Decision::Wait;
        }
        if (self.discovering && call.lane != Lane::Cancel && !call.discovers)
            || (call.lane.is_read() && self.open_reads >= MOST_OPEN_READS)
            || !round.leaves_free(call)
        {
            return Decision::Wait;
        }
        let fresh = now < self.store.answered_at + USE_BY;
        let patience = if call.lane == Lane::Cancel { CANCEL_PATIENCE } else { self.store_patience() };
        let informed = fresh || self.is_cut_off(patience, now);
        if informed && self.halted && call.is_blocked_by_halt {
            return Decision::Refuse(NotSent::Halted);
        }
        // Credit is asked for only once the call fits everywhere, or it would lie idle and be given back.
        if !self.fits(call, round, now) {
            return Decision::Wait;
        }
        if !self.goes_unrecorded(call, now) && !self.has_credit(call, fresh, round, now) {
            let give_up = self.unrecorded_cancels_from(now);
            if call.lane == Lane::Cancel && give_up > now {
                round.wake_at = round.wake_at.min(give_up);
            }
            // Keep the credit that this call has on its other counters. Otherwise each request for one counter's
            // credit would release another's.
            for charge in &call.charges {
                round.kept[charge.meter] = round.kept[charge.meter].max(self.cost(call, charge));
            }
            return Decision::Wait;
        }
        if !informed {
            round.claim_by = now;
            round.wake_at = round.wake_at.min(self.store.asked_at.unwrap_or(now) + patience);
            return Decision::Wait;
        }
        Decision::Grant
    }

    /// Whether it is a cancel that the store has kept waiting, and that fits this process's part of every limit.
    fn goes_unrecorded(&self, call: &Call, now: Time) -> bool {
        // The process that holds the store's lock is frozen, and needs no part.
        let is_locked = self.store.failure.as_ref().is_some_and(|failure| failure.is_locked);
        let stuck = (is_locked && call.cancels).into();
        let fits = |charge: &Charge| {
            let (meter, cost) = (&self.meters[charge.meter], self.cost(call, charge));
            meter.counters.iter().all(|counter| {
                let has_turn = call.cancels || self.store.rota.is_own_turn(counter.rule.per, now);
                counter.fits_own_part(cost, meter.open, stuck, has_turn, now)
            })
        };
        // Lists run their limits full far more often than cancels do, so they wait out a store that is merely slow.
        let has_waited = match call.cancels {
            true => self.unrecorded_cancels_from(now) <= now,
            false => self.is_cut_off(LIST_PATIENCE, now),
        };
        call.lane == Lane::Cancel && has_waited && call.charges.iter().all(fits)
    }

    /// Whether every meter has room, as far as this process knows. Reserves those that have none.
    fn fits(&self, call: &Call, round: &mut Round, now: Time) -> bool {
        let at = self.at(now);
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
                continue;
            }
            for counter in
                meter.counters.iter().filter(|counter| !counter.fits(call.lane, cost, meter.open, at))
            {
                round.wake_at = round.wake_at.min(counter.next_change(now));
                round.reserved[charge.meter] = Some(Some((call.lane, cost)));
            }
        }
        round.leaves_free(call)
    }

    /// Whether its cost is on record on every meter. Reserves those where it is not, and asks the store.
    fn has_credit(&self, call: &Call, fresh: bool, round: &mut Round, now: Time) -> bool {
        for charge in &call.charges {
            let (meter, cost) = (&self.meters[charge.meter], self.cost(call, charge));
            for counter in &meter.counters {
                if counter.has_credit(call.lane, cost, fresh, meter.open, now) {
                    continue;
                }
                let refused_lately = self.processes > 1 && counter.waiting.is_some();
                let again = self.store.answered_at + ASK_AGAIN / if refused_lately { 1 } else { 10 };
                round.claim_by = round.claim_by.min(again);
                round.wake_at = round.wake_at.min(counter.next_change(now));
                round.reserved[charge.meter] = Some(Some((call.lane, cost)));
            }
        }
        round.leaves_free(call)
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
        self.begin_probes(ticket, &call, now);
        self.queue.served(&call);
        self.flights.insert(ticket, Flight { call, sent: now, taken });
    }
}
