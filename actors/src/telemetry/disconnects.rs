//! Lost sockets by hour and cause, in a record of the store that every process adds to.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::status::Disconnects;
use crate::connection::link::Disconnect;
use crate::store::{Store, StoreError};

const RECORD: &str = "disconnects";
const HOURS_KEPT: i64 = 4 * 7 * 24;
/// Hour 0 of Unix time was on a Thursday.
const HOURS_FROM_MONDAY: i64 = 3 * 24;

/// One of a few fixed names, fit for a metric's label.
pub(super) fn cause_name(cause: &Disconnect) -> &'static str {
    match cause {
        Disconnect::Silent => "silent",
        Disconnect::NoAck => "no_ack",
        Disconnect::Closed { .. } => "closed",
        Disconnect::Ended | Disconnect::Io(_) | Disconnect::WriteStalled => "network",
        Disconnect::Malformed | Disconnect::TooLarge => "bad_frame",
        Disconnect::KeyInUse | Disconnect::Evicted => "taken",
        _ => "venue_error",
    }
}

/// Counts by venue, hour of Unix time and cause.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct DisconnectLog(BTreeMap<String, BTreeMap<i64, BTreeMap<String, u64>>>);

fn hour(time: Timestamp) -> i64 {
    time.as_second().div_euclid(3600)
}

impl DisconnectLog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&mut self, venue: &str, cause: &str, now: Timestamp) {
        self.add(venue, hour(now), cause, 1);
        self.forget_old(now);
    }

    fn add(&mut self, venue: &str, hour: i64, cause: &str, count: u64) {
        let causes = self.0.entry(venue.to_owned()).or_default().entry(hour).or_default();
        let total = causes.entry(cause.to_owned()).or_default();
        *total = total.saturating_add(count);
    }

    pub fn merge(&mut self, other: &DisconnectLog) {
        for (venue, hours) in &other.0 {
            for (hour, causes) in hours {
                causes.iter().for_each(|(cause, count)| self.add(venue, *hour, cause, *count));
            }
        }
    }

    /// Takes away counts that have been saved.
    pub fn subtract(&mut self, saved: &DisconnectLog) {
        for (venue, hours) in &mut self.0 {
            for (hour, causes) in hours.iter_mut() {
                let Some(saved) = saved.0.get(venue).and_then(|hours| hours.get(hour)) else { continue };
                causes.retain(|cause, count| {
                    *count = count.saturating_sub(saved.get(cause).copied().unwrap_or(0));
                    *count > 0
                });
            }
            hours.retain(|_, causes| !causes.is_empty());
        }
        self.0.retain(|_, hours| !hours.is_empty());
    }

    fn forget_old(&mut self, now: Timestamp) {
        self.0.values_mut().for_each(|hours| *hours = hours.split_off(&(hour(now) - HOURS_KEPT + 1)));
        self.0.retain(|_, hours| !hours.is_empty());
    }

    /// Adds these counts to the record, and returns all that it then holds.
    pub fn save(&self, store: &mut dyn Store, now: Timestamp) -> Result<DisconnectLog, StoreError> {
        let mut all = DisconnectLog::default();
        store.update(RECORD, false, &mut |transaction| {
            // It is only history, so a damaged record is begun again.
            all = transaction.record.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            all.merge(self);
            all.forget_old(now);
            serde_json::to_string(&all).map_err(|error| error.to_string())
        })?;
        Ok(all)
    }

    pub fn sum_into(&self, sums: &mut Disconnects, venue: &str, now: Timestamp) {
        let hours = self.0.get(venue).into_iter().flat_map(|hours| hours.range(hour(now) - HOURS_KEPT + 1..));
        for (hour, causes) in hours {
            let of_week = hour.saturating_add(HOURS_FROM_MONDAY).rem_euclid(7 * 24) as usize;
            for (cause, count) in causes {
                let cell = &mut sums.by_hour[of_week / 24][of_week % 24];
                for total in [cell, sums.by_cause.entry(cause.clone()).or_default()] {
                    *total = total.saturating_add(*count);
                }
            }
        }
    }
}
