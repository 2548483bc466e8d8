//! What the end of a call changes: its charge becomes a hold, its headers correct us, a throttle pauses us.

use std::sync::Arc;
use std::time::Duration;

use super::{Flight, Limiter, Observation};
use crate::limit::counter::Moment;
use crate::limit::{Outcome, USE_BY};
use crate::time::Time;
use crate::venue::{Count, Reading};

/// A header's figure. It is judged once the store has told us what other processes had spent by then.
#[derive(Debug)]
pub(super) struct Unjudged {
    meter: usize,
    limit: Arc<str>,
    /// As the header gave it, since the venue may announce another limit before it is judged.
    count: Count,
    sent: Time,
    alone_at: Option<u64>,
    claims_made: u64,
}

fn used_and_left(count: Count, max: u64) -> (u64, u64) {
    match count {
        Count::Used(used) => (used, max.saturating_sub(used)),
        Count::Left(left) => (max.saturating_sub(left), left),
    }
}

impl Limiter {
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
            self.tallies[charge.meter].spend(flight.call.caller.name, cost);
            meter.counters.iter_mut().for_each(|counter| counter.hold(cost, arrived, at));
        }
        let answered = matches!(outcome, Outcome::Answered { .. });
        self.pauses.settled(ticket, answered, now);
        self.blocks.settled(ticket, answered, flight.call.lane, now);
        self.report(now);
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
            if !self.speaks_for(&flight.call, charge.meter) {
                continue;
            }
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
            let (used, _) = used_and_left(reading.count, max);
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
            let (count, sent, claims_made) = (reading.count, flight.sent, self.store.claims_made);
            self.unjudged.push(Unjudged { meter: charge.meter, limit, count, sent, alone_at, claims_made });
        }
    }

    pub(super) fn judge(&mut self, claims_answered: u64, now: Time) {
        let at = self.at(now);
        for reading in self.unjudged.extract_if(.., |reading| reading.claims_made < claims_answered) {
            let meter = &mut self.meters[reading.meter];
            let alone = reading.alone_at == Some(meter.grants);
            let Some(counter) = meter.counters.iter_mut().find(|counter| counter.key == reading.limit) else {
                continue;
            };
            let (_, left) = used_and_left(reading.count, counter.rule.venue_max);
            let amount = counter.correct(left, reading.sent, alone, meter.open, at);
            if amount > 0 {
                self.observations.push(Observation::Unexplained { limit: reading.limit, amount });
            }
        }
    }
}
