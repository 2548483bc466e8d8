//! A limit's past, from its first use on: the last minute's waits, and who spent it in the last hour.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::status::Limit;

pub(super) const CHART_SECONDS: i64 = 3600;
const MINUTE: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Default)]
pub(super) struct Past {
    /// The samples of the last minute, and the one before them.
    minute: VecDeque<(Timestamp, Limit)>,
    /// Each spender's total, once a minute for an hour.
    totals: VecDeque<(Timestamp, BTreeMap<String, u64>)>,
    /// Its use, by Unix second.
    pub hour: VecDeque<(i64, u64)>,
}

impl Past {
    /// Remembers a sample, and fills in its figures for the last minute and the last hour.
    pub fn add(&mut self, limit: &mut Limit, now: Timestamp) {
        self.remember(limit, now);
        let before = &self.minute[0].1;
        let samples = || self.minute.iter().skip(1).map(|(_, sample)| sample);
        for (name, spend) in &mut limit.spenders {
            let minute_ago = before.spenders.get(name).map_or(0, |spend| spend.total);
            spend.last_minute = spend.total.saturating_sub(minute_ago);
            spend.last_hour = spend.total.saturating_sub(self.totals[0].1.get(name).copied().unwrap_or(0));
            let waits = samples().filter_map(|sample| Some(sample.spenders.get(name)?.longest_wait_seconds));
            spend.longest_wait_seconds = waits.fold(0.0, f64::max);
        }
        let permits = limit.permits.saturating_sub(before.permits).max(1);
        limit.mean_wait_seconds = (limit.waited_seconds - before.waited_seconds) / permits as f64;
        limit.longest_wait_seconds = samples().map(|sample| sample.longest_wait_seconds).fold(0.0, f64::max);
    }

    fn remember(&mut self, limit: &Limit, now: Timestamp) {
        if self.minute.is_empty() {
            self.minute.push_back((now, Limit::default()));
            self.totals.push_back((now, BTreeMap::new()));
        }
        self.minute.push_back((now, limit.clone()));
        while self.minute.get(1).is_some_and(|(time, _)| now.duration_since(*time) >= MINUTE)
            || self.minute.len() > 120
        {
            self.minute.pop_front();
        }

        if self.totals.back().is_some_and(|(time, _)| now.duration_since(*time).abs() >= MINUTE) {
            let totals = limit.spenders.iter().map(|(name, spend)| (name.clone(), spend.total));
            self.totals.push_back((now, totals.collect()));
        }
        if self.totals.len() > 61 {
            self.totals.pop_front();
        }

        if self.hour.len() == CHART_SECONDS as usize {
            self.hour.pop_front();
        }
        self.hour.reserve_exact(CHART_SECONDS as usize - self.hour.len());
        self.hour.push_back((now.as_second(), limit.used));
    }
}
