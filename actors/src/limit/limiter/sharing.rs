//! The limiter's side of the shared record: the claims that it makes, and the answers that it takes in.

use std::time::Duration;

use super::{Limiter, STORE_PATIENCE};
use crate::limit::counter::BidTerms;
use crate::limit::meter::Meter;
use crate::limit::{Claim, Settlement, USE_BY};
use crate::time::Time;

/// The ends of calls are put on record at most this often. Until then the record has them as open, or as credit.
const REPORT_EVERY: Duration = Duration::from_millis(5);

/// How long a cancel waits for the store before it goes beyond the standing share.
const UNRECORDED_CANCEL_AFTER: Duration = Duration::from_millis(60);
/// During a pause the record is read this often, to learn whether the user has lifted it.
const READ_WHILE_PAUSED: Duration = Duration::from_millis(500);
/// An answer that took longer than this to come back is stale, however distant the store.
const LONGEST_TRAVEL: Duration = Duration::from_secs(1);
/// A store that has not answered for this long is down.
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// A claim that takes this long leaves a tenth of a one-second limit unused.
const COSTLY_ROUND_TRIP: Duration = Duration::from_millis(100);

/// Why the store did not apply a claim.
#[derive(Debug, Clone)]
pub(crate) struct StoreFailure {
    pub cause: String,
    /// Whether another process holds its lock.
    pub is_locked: bool,
}

impl Limiter {
    /// A call will come shortly. It need not wait for the store if the store is asked now.
    pub fn handle_expected_call(&mut self, now: Time) {
        if self.store.asked_at.is_none() && now >= self.store.answered_at + USE_BY / 2 {
            self.claim_by(now);
        }
    }

    /// Puts a call's end on record: at once after a quiet spell, and together with others in a busy one.
    pub(super) fn report(&mut self, now: Time) {
        self.claim_by(now.max(self.store.reported_at + REPORT_EVERY));
        self.store.has_news = true;
    }

    pub fn handle_halt(&mut self, halted: bool) {
        self.halted = halted;
    }

    /// The store has answered the last claim, or has failed to.
    pub fn handle_settlement(
        &mut self,
        settlement: Result<Settlement, StoreFailure>,
        claim: &Claim,
        now: Time,
    ) {
        let asked_at = self.store.asked_at.take().unwrap_or(now);
        self.store.woke_at = None;
        self.store.failure = settlement.as_ref().err().cloned();
        let Ok(mut settlement) = settlement else {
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
        self.pauses.lift(settlement.lifted);
        let paused = self.pauses.in_force(now).count();
        settlement.pauses.iter().for_each(|(key, pause)| self.pauses.merge(key, *pause));
        if settlement.remote && self.pauses.in_force(now).count() > paused {
            // Another host's pause must be on this one's disk too, for a start while the store is down.
            self.store.durable = true;
            self.claim_by(now);
        }
        if self.pauses.in_force(now).next().is_some() {
            self.claim_by(now + READ_WHILE_PAUSED);
        }
        if !self.announced_is_new {
            self.adopt(settlement.announced, now);
        }
        self.store.remote = settlement.remote;
        self.store.rota = settlement.rota;
        self.store.round_trip = if settlement.remote { now - asked_at } else { Duration::ZERO };
        let is_costly = self.store.round_trip >= COSTLY_ROUND_TRIP && !self.queue.is_empty();
        self.store.costly_since = is_costly.then(|| self.store.costly_since.unwrap_or(now));
        self.store.answered_at = now.min(settlement.at + claim.travel);
        self.processes = settlement.processes.max(1);
        self.judge(self.store.claims_made, now);
    }

    pub(super) fn claim_by(&mut self, time: Time) {
        if self.store.failure.is_none() {
            self.store.due = Some(self.store.due.map_or(time, |due| due.min(time)));
        }
    }

    pub fn has_claim_due(&self) -> bool {
        self.store.due.is_some()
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
        if std::mem::take(&mut self.store.has_news) {
            self.store.reported_at = now;
        }
        let travel = self.travel();
        let terms = BidTerms { processes, latest_arrival: travel + 2 * self.timeout, travel };
        let mut bids = Vec::new();
        for Meter { counters, open, queued, .. } in &mut self.meters {
            bids.extend(counters.iter_mut().map(|counter| counter.bid(*open, *queued, terms, at)));
        }
        let announced = std::mem::take(&mut self.announced_is_new).then(|| self.announced.clone());
        let durable = std::mem::take(&mut self.store.durable);
        Claim { bids, pauses: self.pauses.remembered(now), announced, durable, leaving, travel }
    }

    /// How much longer than a near store's the answer to a claim may take.
    fn travel(&self) -> Duration {
        (self.store.round_trip * 3 / 2).min(LONGEST_TRAVEL)
    }

    /// How long a call other than a cancel waits for the store, before it goes on the standing share.
    pub(super) fn store_patience(&self) -> Duration {
        STORE_PATIENCE + self.travel()
    }

    /// A process that was frozen must not blame the store for the time that passed meanwhile.
    pub(super) fn watch_store(&mut self, now: Time) {
        let has_slept = now > self.store.polled_at + UNRECORDED_CANCEL_AFTER;
        if has_slept && self.store.asked_at.is_some() {
            self.store.woke_at.get_or_insert(now);
        }
        self.store.polled_at = now;
    }

    /// From when the store has kept cancels waiting for too long, if it stays silent.
    pub(super) fn unrecorded_cancels_from(&self, now: Time) -> Time {
        match self.store.failure {
            Some(_) => now,
            // The claim that is out and then one for the cancel would take too long.
            None if 2 * self.store.round_trip > USE_BY => now,
            None => self.store.woke_at.or(self.store.asked_at).unwrap_or(now) + UNRECORDED_CANCEL_AFTER,
        }
    }

    /// Why the store is down, if it is.
    pub fn store_problem(&self, now: Time) -> Option<&str> {
        let stalled = self
            .is_cut_off(STALLED_AFTER, now)
            .then_some("it does not answer; its disk or server may be stalled");
        self.store.failure.as_ref().map(|failure| failure.cause.as_str()).or(stalled)
    }

    /// The store's round trip, if calls have been waiting behind it for long enough to lose quota.
    pub fn costly_round_trip(&self, now: Time) -> Option<Duration> {
        let lasts = self.store.costly_since.is_some_and(|since| now >= since + STALLED_AFTER);
        (lasts && !self.queue.is_empty()).then_some(self.store.round_trip)
    }

    pub(super) fn is_cut_off(&self, patience: Duration, now: Time) -> bool {
        self.store.failure.is_some() || self.store.asked_at.is_some_and(|asked| now >= asked + patience)
    }
}
