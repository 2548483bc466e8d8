//! Which calls a throttle, a ban or a firewall's block reaches: no more than those like the call that drew it.

use super::{IP, Limiter};
use crate::limit::counter::Moment;
use crate::limit::{Call, Lane};
use crate::time::Time;
use crate::venue::{Reach, Throttle};

impl Call {
    /// The key of a pause on everything that goes to the call's host name from this address.
    fn address_key(&self) -> String {
        self.other_host.map_or_else(|| IP.to_owned(), |host| format!("{IP}/{host}"))
    }

    /// The key of a pause on its account. A key outside the settings may be anyone's, so it has its own.
    fn account_key(&self) -> Option<String> {
        let account = self.account?;
        Some(self.unlisted.as_ref().map_or_else(|| account.to_owned(), |key| format!("unlisted:{key}")))
    }

    fn caller_key(&self) -> String {
        self.account_key().unwrap_or_else(|| self.address_key())
    }
}

impl Limiter {
    fn meter_key(&self, call: &Call, meter: usize) -> String {
        let meter = &self.meters[meter];
        match call.account_key().filter(|_| meter.scope != IP) {
            Some(account) => format!("{account}/{}", meter.unit),
            None => meter.key.clone(),
        }
    }

    /// The keys of the pauses that would hold the call back. With no pause on record, none is spelt out.
    fn pause_keys(&self, call: &Call) -> Vec<String> {
        if self.pauses.is_empty() {
            return Vec::new();
        }
        let meters = call.charges.iter().map(|charge| self.meter_key(call, charge.meter));
        [call.address_key()].into_iter().chain(call.account_key()).chain(meters).collect()
    }

    /// Dials and unlisted paths have no route, and are told apart by a unit that they cost.
    fn block_key(&self, call: &Call) -> String {
        let unit = call.charges.last().map(|charge| self.meters[charge.meter].unit.as_str());
        format!("{}/{}", call.caller_key(), call.route.as_deref().or(unit).unwrap_or("calls"))
    }

    /// The end of the longest pause that holds the call back.
    pub(super) fn paused_until(&self, call: &Call, now: Time) -> Option<Time> {
        self.pauses.until(&self.pause_keys(call), call.lane, now)
    }

    /// Until when the call must wait for its turn as a probe, or for another probe's reply.
    pub(super) fn probing_until(&self, call: &Call, now: Time) -> Option<Time> {
        let blocked =
            if self.blocks.is_empty() { None } else { self.blocks.next_turn(&self.block_key(call)) };
        blocked.max(self.pauses.next_turn(&self.pause_keys(call), call.lane)).filter(|turn| *turn > now)
    }

    /// The call has its permit, and is the probe of whatever needs one.
    pub(super) fn begin_probes(&mut self, ticket: u64, call: &Call, now: Time) {
        self.pauses.granted(&self.pause_keys(call), call.lane, ticket, now);
        if !self.blocks.is_empty() {
            self.blocks.granted(&self.block_key(call), ticket);
        }
    }

    /// Whether the call's reply speaks for a meter. An unlisted key shares the meters of a listed account,
    /// and may belong to another account.
    pub(super) fn speaks_for(&self, call: &Call, meter: usize) -> bool {
        call.unlisted.is_none() || !self.has_listed_keys || self.meters[meter].scope == IP
    }

    /// The meters that a throttle of this reach is about.
    fn blamed(&self, call: &Call, reach: Reach) -> Vec<usize> {
        let charged = || call.charges.iter().map(|charge| (charge.meter, &self.meters[charge.meter]));
        let has_unit = |unit| charged().any(|(_, meter)| meter.unit == unit);
        let blamed = charged().filter(|(_, meter)| match reach {
            Reach::Ip => meter.scope == IP,
            Reach::Caller => meter.scope == call.account.unwrap_or(IP),
            Reach::Group | Reach::Route => true,
            Reach::Unit(unit) if has_unit(unit) => meter.unit == unit,
            // The call has a counter of its own in place of that unit.
            Reach::Unit(_) => !self.units_of_every_call.contains(&meter.unit),
        });
        blamed.map(|(index, _)| index).collect()
    }

    /// Pauses what a throttle reaches. Returns when such a call may next go.
    pub(super) fn throttled(&mut self, call: &Call, throttle: &Throttle, at: Moment) -> Time {
        let blamed = self.blamed(call, throttle.reach);
        let keys = match throttle.reach {
            Reach::Route => return self.blocks.impose(self.block_key(call), throttle.wait, at.now),
            Reach::Ip => vec![call.address_key()],
            Reach::Group | Reach::Unit(_) if !blamed.is_empty() => {
                blamed.iter().map(|meter| self.meter_key(call, *meter)).collect()
            }
            _ => vec![call.caller_key()],
        };
        // With no stated wait, sit out the shortest window of the limits to blame.
        let counters = blamed.iter().flat_map(|index| &self.meters[*index].counters);
        let window = counters.map(|counter| counter.expiry(at.now, at) - at.now).min();
        let usual = window.filter(|_| !throttle.ban).unwrap_or(self.ban_wait);
        if self.pauses.until(&keys, Lane::Order, at.now).is_none() {
            for meter in blamed {
                if self.speaks_for(call, meter) {
                    self.meters[meter].counters.iter_mut().for_each(|counter| counter.cut(at.now));
                }
            }
        }
        self.store.durable = true;
        self.claim_by(at.now);
        let mut end = at.now;
        for key in &keys {
            end = end.max(self.pauses.impose(key, throttle.ban, throttle.wait, usual, at.now));
        }
        end
    }
}
