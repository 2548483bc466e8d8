//! Notices that what we have delivered ranks above all that the venue has, so that everything new looks old.
//!
//! That happens when the venue's ids restart, and after one absurd id or time.

use std::time::Duration;

use jiff::SignedDuration;

use super::checks::top;
use super::{Assembly, Depth, Stream, sequence};
use crate::event::Event;
use crate::time::Time;

/// REST, or a new socket, does not trail what we have delivered for longer than this.
pub(super) const MOST_LAG: Duration = Duration::from_secs(3);
/// A trade that is stamped further than this after both its arrival and a later ticker has an absurd time.
const MOST_AHEAD: SignedDuration = SignedDuration::from_mins(5);

impl Stream {
    /// Whether a new socket's message replaces a value from before a break although it ranks lower.
    pub(super) fn outlives_latest(&self, event: &Event, now: Time) -> bool {
        self.latest.as_ref().is_some_and(|(last, at)| {
            sequence(event) < sequence(last) && self.carried > Some(*at) && now >= *at + MOST_LAG
        })
    }

    /// Whether REST still ranks below our last value, and yet shows another price or has moved since it was
    /// last asked. A poll that merely counts differently from the stream does neither.
    /// Also true if our last trade is from the future.
    pub(super) fn has_restarted(&mut self, polled: &Event, asked: Time) -> bool {
        let latest = self.latest.as_ref().map(|(event, _)| event);
        let (ours, differs) = match (latest, polled) {
            _ if !self.has_venue_ids => (0, false),
            (Some(Event::Trade(trade)), Event::Ticker(ticker)) => {
                (self.sequence.unwrap_or(0), trade.price != ticker.last)
            }
            (Some(Event::Ticker(ours)), Event::Ticker(ticker)) => (ours.sequence, ours.last != ticker.last),
            (Some(ours), _) => (sequence(ours), top(ours) != top(polled)),
            (None, _) => (self.sequence.unwrap_or(0), false),
        };
        let lower = Some(sequence(polled)).filter(|theirs| (1..ours).contains(theirs));
        let earlier = std::mem::replace(&mut self.lower_sequence, lower);
        let has_moved = earlier.is_some() && earlier != lower;
        let is_late = self.latest.as_ref().is_none_or(|(_, at)| asked >= *at + MOST_LAG);
        let is_from_the_future = match (latest, polled) {
            (Some(Event::Trade(trade)), Event::Ticker(ticker)) if self.has_venue_ids => {
                trade.time.duration_since(ticker.time.max(trade.received)) > MOST_AHEAD
            }
            _ => false,
        };
        is_late && (is_from_the_future || (lower.is_some() && (differs || has_moved)))
    }

    /// Forgets the ids, and goes on from what REST has shown.
    pub(super) fn start_over(&mut self, polled: &Event, out: &mut Vec<Event>) {
        (self.latest, self.sequence, self.behind, self.lower_sequence) = (None, None, None, None);
        match (&mut self.assembly, polled) {
            (Assembly::Trades(trades), Event::Ticker(ticker)) => trades.start_over(ticker.time, out),
            (Assembly::Depth(depth), _) => *depth = Depth::default(),
            _ => {}
        }
    }
}
