//! Fetches what a stream has missed, and gives up on it in bounded time.

use std::time::Duration;

use jiff::Timestamp;

use super::checks::POLL_EVERY;
use super::{Assembly, Depth, Stream, Trust};
use crate::backoff::doubling;
use crate::event::Event;
use crate::feed::jobs::{Fetched, Job};
use crate::feed::rules::Now;
use crate::time::Time;
use crate::topic::Channel;

/// Live data is held back this long, or for this many fetches that do not help, before a hole is a gap.
pub(in crate::feed) const FILL_WITHIN: Duration = Duration::from_secs(10);
const FRUITLESS_FETCHES: u32 = 4;
/// A fetch that fails is tried again each second for as long as a hole can be filled, and then ever more slowly.
pub(super) const AFTER_FAILURES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const PROMPT_RETRIES: u32 = 10;
/// A socket that is ahead of its twin opens a hole, which the twin closes for free within this time.
const TWIN_WITHIN: Duration = Duration::from_millis(50);

impl Stream {
    /// The fetch that would fill a hole or close a candle, if one is due.
    pub fn poll_fetch(&mut self, now: Now, out: &mut Vec<Event>) -> Option<Job> {
        let overdue = self.hole_since.is_some_and(|since| now.time >= since + FILL_WITHIN)
            || self.fruitless >= FRUITLESS_FETCHES;
        let is_carried = self.carried.is_some() && !self.is_broken();
        if let Assembly::Candles(candles) = &mut self.assembly {
            candles.discard_absurd(now.venue, &Event::gap(self.venue, self.topic), out);
        }
        match &mut self.assembly {
            Assembly::Trades(trades) if overdue => trades.give_up(out),
            Assembly::Candles(candles) if overdue => {
                candles.give_up(&Event::gap(self.venue, self.topic), out)
            }
            // REST has not answered, and a socket that had died before the candle's end would have shown by now.
            Assembly::Candles(candles) if is_carried => {
                let until = now.venue.checked_sub(self.stale_after).unwrap_or(Timestamp::MIN);
                candles.close_unchecked(self.newest_socket, until, out);
            }
            Assembly::Depth(depth) => depth.sound(),
            _ => {}
        }
        if self.fetching || self.closed || now.time < self.fetch_at {
            return None;
        }
        let (symbol, trusted) = (self.topic.symbol, !self.is_broken() && !self.polled_only);
        let waited = self.hole_since.is_some_and(|since| now.time >= since + TWIN_WITHIN);
        let job = match (&mut self.assembly, self.topic.channel) {
            (Assembly::Trades(trades), _)
                if (trades.has_hole() && (waited || !trusted))
                    || (self.behind.is_some() && self.carried.is_some()) =>
            {
                Job::Trades { symbol, cursor: trades.cursor(), background: false }
            }
            (Assembly::Candles(candles), Channel::Candles(interval)) => {
                let (start, end) = candles.overdue(trusted, now.venue)?;
                Job::Candles { symbol, interval, start, end }
            }
            (Assembly::Depth(depth), _) if self.carried.is_some() => {
                depth.wants_snapshot().then_some(Job::Snapshot { symbol })?
            }
            _ => return None,
        };
        self.fetching = true;
        Some(job)
    }

    /// The fetch that stands in for a stream of trades that is down.
    pub fn fallback_fetch(&self, now: Time) -> Option<(Time, Job)> {
        let Assembly::Trades(trades) = &self.assembly else { return None };
        let (since, _) =
            self.behind.filter(|_| self.carried.is_none() && !self.fetching && now >= self.fallback_at)?;
        Some((since, Job::Trades { symbol: self.topic.symbol, cursor: trades.cursor(), background: true }))
    }

    pub fn handle_fetched(&mut self, job: &Job, fetched: Option<Fetched>, now: Now, out: &mut Vec<Event>) {
        let (before, failed) = (out.len(), fetched.is_none());
        match (&mut self.assembly, job, fetched) {
            (Assembly::Trades(trades), _, Some(Fetched::Trades(found))) => trades.fetched(&found, out),
            (Assembly::Trades(trades), Job::Trades { cursor, .. }, Some(Fetched::TooMany))
                if *cursor == trades.cursor() =>
            {
                trades.skip_to(now.venue, out);
            }
            (
                Assembly::Candles(candles),
                Job::Candles { end, .. },
                Some(Fetched::Candles { candles: found, whole }),
            ) => {
                if let Some(first) = found.first().filter(|_| !whole) {
                    candles.skip_to(first.start, Event::gap(self.venue, self.topic), out);
                }
                candles.fetched(found, *end, out);
            }
            (Assembly::Depth(depth), _, Some(Fetched::Snapshot(book))) if self.carried.is_some() => {
                depth.fetched(book, out)
            }
            _ => {}
        }
        if self.polled_only {
            self.trust = if failed { Trust::Unverified } else { Trust::Well };
            if out.len() > before {
                self.stir(now.time);
            }
        }
        let background = matches!(job, Job::Trades { background: true, .. });
        if background && self.is_broken() {
            self.trust = Trust::Broken { polled: !failed };
        }
        if !failed {
            // If the ticker counts a little differently from the trades, that must not look stale for ever.
            self.sequence = self.sequence.max(self.behind.take().map(|(_, sequence)| sequence));
        } else if background {
            self.behind = None;
        }
        if background {
            self.failed_fallbacks = if failed { self.failed_fallbacks.saturating_add(1) } else { 0 };
            if failed || self.failed_polls > 0 {
                self.fallback_at = now.time + doubling(POLL_EVERY, AFTER_FAILURES.1, self.failed_fallbacks);
            }
            if !failed && self.failed_polls > 0 && self.carried.is_none() {
                // The ticker's call is backing off, and trades must not wait for it.
                self.behind = Some((now.time, 0));
            }
        } else {
            let helped = out.len() > before || !(failed || self.has_hole() || self.awaits_deeper());
            self.fruitless = if helped { 0 } else { self.fruitless + u32::from(!failed) };
            if let Assembly::Depth(depth) = &mut self.assembly
                && self.fruitless >= FRUITLESS_FETCHES
                && !depth.is_in_step()
            {
                // No snapshot fits, so an id that the book or a held difference has may be absurd.
                *depth = Depth::default();
            }
            self.failures = if failed { self.failures.saturating_add(1) } else { 0 };
            let pause = match failed {
                true => {
                    doubling(AFTER_FAILURES.0, AFTER_FAILURES.1, self.failures.saturating_sub(PROMPT_RETRIES))
                }
                false => doubling(Duration::from_millis(250), FILL_WITHIN, self.fruitless),
            };
            (self.fetching, self.fetch_at) = (false, if helped { now.time } else { now.time + pause });
        }
    }
}
