//! A stream is stale, with the reason, while its symbol does not trade or its market has no price.

use super::{Assembly, Depth, Stream};
use crate::error::FeedError;
use crate::event::{Event, FeedState};
use crate::time::Time;
use crate::topic::Channel;

/// Whether the event has a zero where a price belongs.
#[inline]
pub(super) fn lacks_price(event: &Event) -> bool {
    match event {
        Event::Trade(trade) => trade.price.is_zero(),
        Event::Quote(quote) => quote.bid.is_zero() || quote.ask.is_zero(),
        Event::Ticker(ticker) => ticker.last.is_zero(),
        Event::Candle(candle) => candle.close.is_zero(),
        _ => false,
    }
}

impl Stream {
    /// When the venue should be asked whether the symbol trades.
    pub fn status_due(&self) -> Option<Time> {
        if self.closed || self.topic.channel == Channel::Raw {
            return None;
        }
        let active = self.latest.as_ref().map_or(self.heard, |(_, at)| self.heard.max(*at));
        Some(match (&self.halt, self.status_at) {
            (Some(_), None) => active,
            (Some(_), Some(asked)) if self.heard > asked => asked,
            (_, asked) => asked.map_or(active, |asked| asked.max(active)) + self.stale_after,
        })
    }

    /// `halt` is why the symbol does not trade. `answered` is when the venue said so, unless a cached list did.
    pub fn handle_status(&mut self, halt: Option<FeedError>, answered: Option<Time>) {
        if let (Assembly::Depth(depth), Some(_), None) = (&mut self.assembly, &self.halt, &halt) {
            // A snapshot that was taken during the halt may have been empty.
            *depth = Depth::default();
        }
        self.has_new_reason |= self.halt.is_some() != halt.is_some();
        (self.halt, self.status_at) = (halt, answered);
    }

    /// Puts out a value that replaces the last. One without a price is kept to compare with, and is never told.
    #[inline]
    pub(super) fn replace_value(&mut self, event: &Event, out: &mut Vec<Event>) {
        let is_unpriced = lacks_price(event);
        self.has_new_reason |= is_unpriced != self.is_unpriced;
        self.is_unpriced = is_unpriced;
        out.extend_from_slice(std::slice::from_ref(event));
    }

    /// Why the stream is in this state, if the market itself is the cause.
    pub(super) fn reason(&self, state: FeedState) -> Option<FeedError> {
        let reason = self.halt.clone().or(self.is_unpriced.then_some(FeedError::NoPrice));
        reason.filter(|_| state == FeedState::Stale)
    }
}
