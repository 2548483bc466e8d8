//! Turns samples of subscriptions into their rates, their totals and how long each has been in its state.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::sample::FeedSample;
use super::status::{Feed, VenueStatus};
use crate::event::FeedState;
use crate::topic::Topic;

/// Rates are smoothed over about this many seconds.
const RATE_SECONDS: f64 = 3.0;
/// The gateway closes a bot whose stream stays down, and the bot comes back. So that this does not pass
/// for a recovery, the stream stays stale for this long unless it is seen live.
const OUTAGE_REMEMBERED: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Feeds {
    pub all: BTreeMap<Topic, Feed>,
    sampled: Option<Timestamp>,
    /// When each of the gateway's streams was last stale.
    outages: BTreeMap<Topic, Timestamp>,
}

pub(super) fn new_feed(topic: Topic, state: FeedState, since: Timestamp) -> Feed {
    Feed {
        channel: topic.channel.to_string(),
        symbol: topic.symbol.to_owned(),
        state,
        since,
        age_seconds: None,
        lag_seconds: None,
        rate: 0.0,
        events: 0,
        gaps: 0,
        error: None,
    }
}

impl Feeds {
    pub fn handle_own(
        &mut self,
        mut samples: Vec<FeedSample>,
        clock_offset: SignedDuration,
        totals: &mut VenueStatus,
        now: Timestamp,
    ) {
        samples
            .iter_mut()
            .filter_map(|sample| sample.transit.as_mut())
            .for_each(|transit| *transit += clock_offset);
        self.update(samples, None, totals, now);
    }

    /// These samples count their events since the last.
    pub fn handle_relayed(&mut self, samples: Vec<FeedSample>, totals: &mut VenueStatus, now: Timestamp) {
        // Two of the gateway's sockets may carry one topic, in different formats.
        let mut merged: BTreeMap<Topic, FeedSample> = BTreeMap::new();
        for sample in samples {
            let known =
                merged.entry(sample.topic).or_insert(FeedSample::new(sample.topic, FeedState::Live, None));
            (known.events, known.age) = (known.events + sample.events, known.age.max(sample.age));
            if known.state != FeedState::Stale && sample.state != FeedState::Live {
                known.state = sample.state;
            }
        }
        for sample in merged.values() {
            match sample.state {
                FeedState::Stale => drop(self.outages.insert(sample.topic, now)),
                FeedState::Live => drop(self.outages.remove(&sample.topic)),
                _ => {}
            }
        }
        self.outages.retain(|_, last| now.duration_since(*last) < OUTAGE_REMEMBERED);
        for topic in self.outages.keys() {
            merged.entry(*topic).or_insert(FeedSample::new(*topic, FeedState::Stale, None)).state =
                FeedState::Stale;
        }
        for sample in merged.values_mut() {
            sample.events += self.all.get(&sample.topic).map_or(0, |feed| feed.events);
        }
        self.update(merged.into_values(), Some("gateway"), totals, now);
    }

    fn update(
        &mut self,
        samples: impl IntoIterator<Item = FeedSample>,
        channel: Option<&str>,
        totals: &mut VenueStatus,
        now: Timestamp,
    ) {
        let seconds =
            self.sampled.replace(now).map_or(1.0, |last| now.duration_since(last).as_secs_f64().max(0.001));
        let mut earlier = std::mem::take(&mut self.all);
        for FeedSample { topic, state, age, transit, events, gaps, error } in samples {
            let mut feed = earlier.remove(&topic).unwrap_or_else(|| new_feed(topic, state, now));
            if let Some(channel) = channel {
                channel.clone_into(&mut feed.channel);
            }
            // A count that has fallen belongs to a new subscription.
            if events < feed.events || gaps < feed.gaps {
                (feed.events, feed.gaps) = (0, 0);
            }
            *totals.events.entry(feed.channel.clone()).or_default() += events - feed.events;
            *totals.gaps.entry(feed.channel.clone()).or_default() += gaps - feed.gaps;
            let weight = if feed.events == 0 { 1.0 } else { 1.0 - (-seconds / RATE_SECONDS).exp() };
            feed.rate += weight * ((events - feed.events) as f64 / seconds - feed.rate);
            if feed.state != state {
                (feed.state, feed.since) = (state, now);
            }
            feed.age_seconds = age.map(|age| age.as_secs_f64());
            feed.lag_seconds = transit.map(|transit| transit.as_secs_f64().max(0.0));
            (feed.events, feed.gaps, feed.error) = (events, gaps, error);
            self.all.insert(topic, feed);
        }
    }
}
