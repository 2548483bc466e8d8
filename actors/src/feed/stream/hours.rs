//! Outside market hours a silent stream is closed: nothing is asked of REST, and nothing is alarming.

use std::time::Duration;

use super::{Assembly, Stream};
use crate::event::Event;
use crate::time::Time;
use crate::topic::Channel;

/// How long a subscription made outside the hours is given to show that they have shifted.
const FIRST_CHANCE: Duration = Duration::from_secs(3);
/// Polled candles show it only when one closes, which is worth waiting this long for.
const CANDLE_CHANCE: Duration = Duration::from_secs(70);

impl Stream {
    /// A stream that has had nothing new for a while is closed, unless the timetable says `open`.
    pub fn handle_hours(&mut self, open: bool, now: Time, out: &mut Vec<Event>) {
        let patience = match self.topic.channel {
            Channel::Candles(interval) if self.polled_only && interval.duration() < CANDLE_CHANCE => {
                CANDLE_CHANCE
            }
            _ if self.active.is_none() => FIRST_CHANCE.min(self.stale_after),
            _ => self.stale_after,
        };
        self.closed = !open && now >= self.active.unwrap_or(self.heard) + patience;
        // A break in the night is told before the first message of the morning.
        if let (Assembly::Tape(tape), false) = (&mut self.assembly, self.closed) {
            tape.tell_gap(out);
        }
    }

    /// Something new has come, so the market is trading whatever the hour.
    #[inline]
    pub(super) fn stir(&mut self, now: Time) {
        (self.active, self.closed) = (Some(now), false);
    }
}
