//! The limiter's side of the shared record: the claims that it makes, and the answers that it takes in.

use std::time::Duration;

use super::{Limiter, STORE_PATIENCE};
use crate::limit::meter::Meter;
use crate::limit::{Claim, Settlement, USE_BY};
use crate::time::Time;

/// The ends of calls are put on record at most this often. Until then the record has them as open, or as credit.
const REPORT_EVERY: Duration = Duration::from_millis(5);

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
        let paused = self.pauses.in_force(now).count();
        settlement.pauses.iter().for_each(|(key, pause)| self.pauses.merge(key, *pause));
        if settlement.remote && self.pauses.in_force(now).count() > paused {
            // Another host's pause must be on this one's disk too, for a start while the store is down.
            self.store.durable = true;
            self.claim_by(now);
        }
        if !self.announced_is_new {
            self.adopt(settlement.announced, now);
        }
        self.store.remote = settlement.remote;
        self.store.answered_at = settlement.at;
        self.processes = settlement.processes.max(1);
        self.judge(self.store.claims_made, now);
    }

    pub(super) fn claim_by(&mut self, time: Time) {
        if !self.store.failed {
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

    pub(super) fn is_cut_off(&self, patience: Duration, now: Time) -> bool {
        self.store.failed || self.store.asked_at.is_some_and(|asked| now >= asked + patience)
    }
}
