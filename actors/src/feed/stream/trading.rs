//! A stream is stale, with the reason, while its symbol does not trade or its market has no price.

use rust_decimal::Decimal;

use super::{Assembly, Depth, Stream, Trust};
use crate::error::FeedError;
use crate::event::{Event, FeedState, Side};
use crate::feed::statuses::StatusSource;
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

/// The side and best price of a quote whose other side is empty.
fn lone_side(event: &Event) -> Option<(Side, Decimal)> {
    let Event::Quote(quote) = event else { return None };
    match (quote.bid.is_zero(), quote.ask.is_zero()) {
        (false, true) => Some((Side::Buy, quote.bid)),
        (true, false) => Some((Side::Sell, quote.ask)),
        _ => None,
    }
}

impl Stream {
    /// When the venue should be asked whether the symbol trades.
    pub fn status_due(&self, source: StatusSource) -> Option<Time> {
        if self.closed || self.topic.channel == Channel::Raw {
            return None;
        }
        // Only trades prove that it trades. A halted symbol's book and ticker may go on changing.
        let active = if source == StatusSource::Batch && self.topic.channel != Channel::Trades {
            self.began
        } else {
            self.latest.as_ref().map_or(self.heard, |(_, at)| self.heard.max(*at))
        };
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
        if is_unpriced {
            self.lone_side = lone_side(event);
        }
        out.extend_from_slice(std::slice::from_ref(event));
    }

    /// Whether the subscribers have yet to be told the present reason. They count as told afterwards.
    #[inline]
    pub(super) fn take_new_reason(&mut self) -> bool {
        if self.is_unpriced {
            // A price that nothing keeps up to date is not given out.
            let is_current = !matches!(self.trust, Trust::Unverified | Trust::Broken { polled: false });
            let shown = self.lone_side.filter(|_| is_current);
            self.has_new_reason |= std::mem::replace(&mut self.told_side, shown) != shown;
        }
        std::mem::take(&mut self.has_new_reason)
    }

    /// Why the stream is in this state, if the market itself is the cause.
    pub(super) fn reason(&self, state: FeedState) -> Option<FeedError> {
        let unpriced =
            self.told_side.map_or(FeedError::NoPrice, |(side, price)| FeedError::OneSided { side, price });
        let reason = self.halt.clone().or(self.is_unpriced.then_some(unpriced));
        reason.filter(|_| state == FeedState::Stale)
    }
}
