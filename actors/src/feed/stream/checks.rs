//! Asks REST for the present value: to tell a quiet stream from a stale one, or to stand in for a broken one.

use std::time::Duration;

use super::fill::AFTER_FAILURES;
use super::{Assembly, Stream, Trust, sequence};
use crate::backoff::doubling;
use crate::event::Event;
use crate::time::Time;
use crate::topic::Channel;

pub(super) const POLL_EVERY: Duration = Duration::from_secs(1);

impl Stream {
    /// Whether the stream has just been found stale. If so, `first_trusted` has moved past the sockets at
    /// fault. One that opened during the silence is not among them.
    pub fn went_stale(&mut self, now: Time) -> bool {
        let stale = matches!(self.trust, Trust::Suspect(deadline) if now >= deadline);
        if stale {
            self.first_trusted = self.first_trusted.max(self.answerable_socket + 1);
            self.break_off(now);
        }
        stale
    }

    /// The channel to poll, whether that stands in for the stream or only checks on it, and when.
    pub fn question(&self) -> Option<(Channel, bool, Time)> {
        let value = if matches!(self.topic.channel, Channel::Quotes | Channel::Book) {
            Channel::Quotes
        } else {
            Channel::Ticker
        };
        match self.trust {
            _ if self.closed || self.polled_only || self.topic.channel == Channel::Raw => None,
            _ if self.halt.is_some() => None,
            Trust::Broken { .. } if self.topic.channel == Channel::Book => {
                Some((Channel::Book, true, self.ask_at))
            }
            Trust::Broken { .. } => Some((value, true, self.ask_at)),
            Trust::Suspect(_) => None,
            Trust::Well | Trust::Unverified => {
                let silent_since = self.heard.max(self.carried?);
                let due = silent_since + self.stale_after;
                Some((value, false, if self.quiet_checks > 0 { due.max(self.ask_at) } else { due }))
            }
        }
    }

    /// Takes the answer to a poll that was asked for at `asked`; `None` if there was none.
    pub fn handle_poll(&mut self, polled: Option<&Event>, asked: Time, now: Time, out: &mut Vec<Event>) {
        let broken = self.is_broken();
        self.failed_polls = if polled.is_some() { 0 } else { self.failed_polls.saturating_add(1) };
        self.ask_at = now + doubling(POLL_EVERY, AFTER_FAILURES.1, self.failed_polls);
        if self.heard > asked || (!broken && self.carried.is_none_or(|since| since > asked)) {
            return;
        }
        let earlier_lower = self.lower_sequence;
        let newer = match polled {
            Some(polled) if self.has_restarted(polled, asked) => {
                self.start_over(polled, out);
                Some(true)
            }
            polled => polled.and_then(|polled| self.is_newer(polled)),
        };
        if let Some(polled) = polled {
            let moved =
                top(polled).is_none() || top(polled) != self.latest.as_ref().and_then(|(ours, _)| top(ours));
            if newer == Some(true) && moved {
                self.stir(now);
            }
            if let (Assembly::Tape(tape), true) = (&mut self.assembly, broken && newer != Some(false)) {
                // The trades cannot be had, so their subscribers get the last price and the day's volume.
                tape.tell_gap(out);
                out.push(polled.clone());
                self.sequence = Some(sequence(polled));
            }
            if let (Assembly::Trades(trades), Event::Ticker(ticker)) = (&mut self.assembly, polled) {
                trades.unsure = true;
                if newer == Some(true) && !broken {
                    // A socket that speaks again may have skipped what REST has seen.
                    trades.doubt_all();
                }
                if newer.unwrap_or(broken) && (broken || self.sequence.is_none()) {
                    self.behind = Some((self.behind.map_or(now, |(since, _)| since), ticker.sequence));
                }
            }
            if let (None, Event::Ticker(ticker)) = (self.sequence, polled) {
                self.sequence = Some(ticker.sequence);
            }
            let stands_in = polled.origin().1 == self.topic && (broken || self.latest.is_none());
            if stands_in && newer != Some(false) {
                self.latest_socket = 0;
                self.replace_value(polled, out);
            }
        }
        if polled.is_none() && broken && matches!(self.assembly, Assembly::Trades(_)) {
            // The trades' own call may have quota, or work, where the ticker's does not.
            self.behind.get_or_insert((now, 0));
        }
        // A new socket need not restate the present, so without REST's word the old value stays in doubt.
        let is_vouched_for = polled.is_some() || self.behind.is_some();
        let was_carried = self.carried.is_some_and(|since| since <= asked);
        let lacks_trades = self.behind.is_some() && self.failed_fallbacks > 0;
        self.trust = match (self.trust, polled) {
            (Trust::Broken { .. }, _) if was_carried && is_vouched_for => Trust::Well,
            (Trust::Broken { .. }, polled) => Trust::Broken { polled: polled.is_some() && !lacks_trades },
            (_, None) => Trust::Unverified,
            // Tickers and candles are sent at most every second or two.
            _ if newer == Some(true) => Trust::Suspect(match self.topic.channel {
                Channel::Ticker | Channel::Candles(_) => now + Duration::from_millis(2500),
                _ => now + Duration::from_millis(500),
            }),
            _ => Trust::Well,
        };
        if !broken {
            // The first answer about a stream that never spoke only gives the second something to differ from.
            let baseline = polled.is_some() && newer.is_none() && self.quiet_checks == 0;
            self.quiet_checks = if polled.is_some() { self.quiet_checks.saturating_add(1) } else { 1 };
            // So does the first that ranks below our own value.
            let is_newly_lower = self.lower_sequence.is_some() && self.lower_sequence != earlier_lower;
            if !baseline && !is_newly_lower {
                self.ask_at = now
                    + doubling(self.stale_after, self.stale_after.max(AFTER_FAILURES.1), self.failed_polls);
            }
            if newer == Some(false) {
                self.answerable_socket = self.newest_socket;
            }
        } else if self.carried.is_some() && !was_carried {
            self.ask_at = now;
        }
    }

    /// Whether REST knows of something that we have not delivered. `None` if we have nothing to compare.
    fn is_newer(&self, polled: &Event) -> Option<bool> {
        let latest = self.latest.as_ref().map(|(event, _)| event);
        match (latest, polled) {
            (Some(Event::Candle(candle)), Event::Ticker(ticker)) => {
                Some(candle.close != ticker.last && !ticker.last.is_zero())
            }
            (Some(Event::Ticker(ours)), Event::Ticker(ticker)) => Some(ticker.sequence > ours.sequence),
            (_, Event::Ticker(_)) if self.topic.channel == Channel::Ticker => None,
            (_, Event::Ticker(ticker)) => Some(ticker.sequence > self.sequence?),
            (Some(Event::Book(ours)), Event::Book(book)) => Some(book.sequence > ours.sequence),
            _ if self.has_hole() => None,
            (ours, _) => Some(
                top(polled) != top(ours?) && (sequence(polled) == 0 || sequence(polled) > sequence(ours?)),
            ),
        }
    }
}

/// The best bid and ask, each with its size.
pub(super) fn top(event: &Event) -> Option<[rust_decimal::Decimal; 4]> {
    match event {
        Event::Quote(quote) => Some([quote.bid, quote.bid_size, quote.ask, quote.ask_size]),
        Event::Book(book) => {
            let [bid, ask] = [&book.bids, &book.asks]
                .map(|side| side.best().map(|best| (best.price, best.size)).unwrap_or_default());
            Some([bid.0, bid.1, ask.0, ask.1])
        }
        _ => None,
    }
}
