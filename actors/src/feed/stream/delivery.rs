//! Decides a stream's state, and tells its subscribers of that and of its events.

use std::time::Duration;

use super::fill::AFTER_FAILURES;
use super::restarts::MOST_LAG;
use super::trading::lacks_price;
use super::{Assembly, Stream, Trust};
use crate::event::{Event, FeedState, Source};
use crate::feed::outbox::Outbox;
use crate::time::Time;
use crate::topic::Channel;

/// A hole that is open this long makes the subscription stale.
const HOLE_SHOWS_AFTER: Duration = Duration::from_millis(500);

impl Stream {
    #[inline]
    fn assess(&mut self, now: Time) -> FeedState {
        let hole = self.has_hole();
        if !hole {
            self.hole_since = None;
            if self.fruitless > 0 && !self.awaits_deeper() {
                self.fruitless = 0;
            }
        }
        if hole && self.hole_since.is_none() && self.failures > 0 {
            // A new hole has its own time to be filled in.
            (self.failures, self.fetch_at) = (0, self.fetch_at.min(now + AFTER_FAILURES.0));
        }
        let showing = hole && now >= *self.hole_since.get_or_insert(now) + HOLE_SHOWS_AFTER;
        let depth = if let Assembly::Depth(depth) = &self.assembly { Some(depth) } else { None };
        if self.is_broken()
            && !hole
            && self.carried.is_some_and(|since| {
                self.heard >= since || depth.is_some() || self.topic.channel == Channel::Raw
            })
        {
            (self.trust, self.behind) = (Trust::Well, None);
        }
        if !hole && self.behind.is_some_and(|(since, _)| self.heard > since) {
            // The stream has spoken since, so what was missed has come or lies behind a gap.
            self.behind = None;
        }
        let doubtful = showing || self.behind.is_some() || (hole && depth.is_some());
        match self.trust {
            _ if self.closed => FeedState::Closed,
            _ if self.halt.is_some() || self.is_unpriced => FeedState::Stale,
            Trust::Well | Trust::Suspect(_) if self.carried.is_some() && !doubtful => FeedState::Live,
            Trust::Broken { polled: true } => FeedState::Fallback,
            _ if self.state == FeedState::Connecting
                || self.state == FeedState::Closed && self.trust == Trust::Well && self.carried.is_none()
                || self.state == FeedState::Fallback && !self.is_broken() =>
            {
                self.state
            }
            _ => FeedState::Stale,
        }
    }

    /// Tells the subscribers of any change of state, and of the events from `start` on. True if something needs fetching.
    #[inline]
    pub fn deliver(&mut self, outbox: &mut Outbox, start: usize, now: Time) -> bool {
        let state = self.assess(now);
        let has_new_reason = self.take_new_reason() && state == FeedState::Stale;
        if state != self.state || has_new_reason {
            let at = if state == FeedState::Stale { outbox.events.len() } else { start };
            outbox.events.insert(at, Event::feed(self.venue, self.topic, state, self.reason(state)));
            outbox.changes.extend((state != self.state).then_some((self.topic, self.state, state)));
            self.state = state;
        }
        for place in start..outbox.events.len() {
            if let (Event::Book(book), Some((Event::Book(last), at))) = (&outbox.events[place], &self.latest)
                && last.source == Source::Rest
                && book.sequence < last.sequence
                && now < *at + MOST_LAG
            {
                continue;
            }
            if lacks_price(&outbox.events[place]) {
                if self.is_unpriced {
                    self.latest = Some((outbox.events[place].clone(), now));
                    continue;
                }
                outbox.events[place] = Event::gap(self.venue, self.topic);
            }
            outbox.address(place, &self.subscribers);
            let event = &outbox.events[place];
            self.warming.iter_mut().for_each(|warm_up| warm_up.since.push(event.clone()));
            match event {
                Event::Feed(_) => {}
                Event::Gap(_) => {
                    self.gaps += 1;
                    outbox.gaps.push(self.topic);
                    if matches!(outbox.events.get(place + 1), Some(Event::Trade(_))) {
                        // Ids may have restarted in the gap.
                        self.sequence = None;
                    }
                }
                _ => {
                    if let Event::Trade(trade) = event {
                        self.sequence = self.sequence.max(Some(trade.sequence));
                    }
                    self.delivered += 1;
                    match (event, &mut self.latest) {
                        (Event::Trade(new), Some((Event::Trade(old), at))) => {
                            *old = *new;
                            *at = now;
                        }
                        (Event::Quote(new), Some((Event::Quote(old), at))) => {
                            *old = *new;
                            *at = now;
                        }
                        (_, latest) => {
                            if let Some((Event::Book(replaced), _)) = latest.replace((event.clone(), now)) {
                                outbox.retire(replaced);
                            }
                        }
                    }
                }
            }
        }
        self.hole_since.is_some() && !self.fetching
    }
}
