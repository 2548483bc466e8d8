//! Closes each of one symbol's candles exactly once, in order, whatever the stream does.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::event::{Candle, Event};
use crate::topic::Interval;

/// How long after a period's end its last update may still be on its way.
const GRACE: Duration = Duration::from_secs(2);
/// A candle that begins further ahead of the venue's clock than this has an absurd time.
const MOST_AHEAD: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct Candles {
    interval: Interval,
    /// Whether the venue marks a candle as closed, which it then does for periods without trades too.
    says_closed: bool,
    since: Timestamp,
    /// The start of the first period that is not yet closed.
    next: Option<Timestamp>,
    forming: Option<Arc<Candle>>,
    /// Sockets that have sent everything up to `next`. If one skips a period, it had no trades.
    witnesses: VecDeque<u64>,
    /// The latest update of each later period, and its socket. It is given up within seconds.
    held: BTreeMap<Timestamp, (Arc<Candle>, u64)>,
}

impl Candles {
    pub fn new(interval: Interval, says_closed: bool, since: Timestamp) -> Candles {
        Candles {
            interval,
            says_closed,
            since,
            next: None,
            forming: None,
            witnesses: VecDeque::new(),
            held: BTreeMap::new(),
        }
    }

    pub fn has_hole(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn doubt(&mut self, socket: u64) {
        self.witnesses.retain(|witness| *witness != socket);
    }

    /// The start of the first period that surely has not ended.
    fn settled(&self, now: Timestamp) -> Timestamp {
        self.interval.floor(now.checked_sub(GRACE).unwrap_or(now))
    }

    /// Where live candles begin, and so where a history must end to meet them.
    pub fn anchor(&mut self) -> Timestamp {
        let start = self.settled(self.since);
        *self.next.get_or_insert(start)
    }

    pub fn streamed(&mut self, candle: Arc<Candle>, socket: u64, out: &mut Vec<Event>) {
        let next = *self.next.get_or_insert(candle.start);
        if candle.start > next {
            if self.says_closed || !self.witnesses.contains(&socket) {
                let newer = |(held, _): &(Arc<Candle>, u64)| !held.closed && candle.volume >= held.volume;
                if self.held.get(&candle.start).is_none_or(newer) {
                    self.held.insert(candle.start, (candle, socket));
                }
                return;
            }
            self.close_forming(candle.start, out);
        }
        if !self.witnesses.contains(&socket) {
            self.witnesses.push_front(socket);
            self.witnesses.truncate(8);
        }
        if candle.start >= next {
            self.take(candle, out);
        }
        self.release(out);
    }

    fn take(&mut self, candle: Arc<Candle>, out: &mut Vec<Event>) {
        if candle.closed {
            (self.next, self.forming) = (Some(self.interval.end(candle.start)), None);
        } else if self.forming.as_ref().is_none_or(|forming| candle.volume > forming.volume) {
            self.forming = Some(candle.clone());
        } else {
            return;
        }
        out.push(Event::Candle(candle));
    }

    fn close_forming(&mut self, next: Timestamp, out: &mut Vec<Event>) {
        out.extend(
            self.forming.take().map(|forming| Event::Candle(Arc::new(Candle { closed: true, ..*forming }))),
        );
        self.next = Some(next);
    }

    fn release(&mut self, out: &mut Vec<Event>) {
        while let Some(first) = self.held.first_entry()
            && (Some(*first.key()) <= self.next
                || (!self.says_closed && self.witnesses.contains(&first.get().1)))
        {
            let (candle, socket) = first.remove();
            let rest = std::mem::take(&mut self.held);
            self.streamed(candle, socket, out);
            self.held = rest;
        }
    }

    /// The periods that have ended and that only REST can close. `trusted` says that the stream is well.
    pub fn overdue(&mut self, trusted: bool, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        if trusted && !self.says_closed && self.forming.is_none() && !self.has_hole() {
            return None;
        }
        let end = self.held.keys().next().map_or(self.settled(now), |held| self.settled(now).max(*held));
        let start =
            if trusted && end <= self.interval.floor(self.since) { self.next? } else { self.anchor() };
        (start < end).then_some((start, end))
    }

    /// Closes the forming candle on the word of `socket`, if it ended by `until` and the socket has missed nothing.
    pub fn close_unchecked(&mut self, socket: u64, until: Timestamp, out: &mut Vec<Event>) {
        let end = self.forming.as_ref().map(|forming| self.interval.end(forming.start));
        if let Some(end) = end.filter(|end| *end <= self.settled(until))
            && !self.says_closed
            && self.witnesses.contains(&socket)
        {
            self.close_forming(end, out);
            self.release(out);
        }
    }

    /// Takes every candle that began before `end`, oldest first.
    pub fn fetched(&mut self, candles: Vec<Candle>, end: Timestamp, out: &mut Vec<Event>) {
        for candle in candles {
            if Some(candle.start) >= self.next && candle.start < end {
                if self.forming.as_ref().is_some_and(|forming| forming.start < candle.start) {
                    self.close_forming(candle.start, out);
                }
                // REST can trail the stream.
                let fuller = self.forming.as_deref().filter(|forming| forming.volume > candle.volume);
                self.take(Arc::new(Candle { closed: true, ..*fuller.unwrap_or(&candle) }), out);
            }
        }
        if self.next < Some(end) {
            self.close_forming(end, out);
        }
        self.release(out);
    }

    /// Leaves the periods before `start` behind a gap.
    pub fn skip_to(&mut self, start: Timestamp, gap: Event, out: &mut Vec<Event>) {
        if self.next < Some(start) {
            out.push(gap);
            (self.next, self.forming) = (Some(start), None);
            self.release(out);
        }
    }

    /// Forgets candles from the future, behind which every real one would look late.
    pub fn discard_absurd(&mut self, now: Timestamp, gap: &Event, out: &mut Vec<Event>) {
        let latest = self.interval.end(self.interval.floor(now.checked_add(MOST_AHEAD).unwrap_or(now)));
        self.held.retain(|start, _| *start <= latest);
        if self.next > Some(latest) {
            *self = Candles::new(self.interval, self.says_closed, now);
            out.push(gap.clone());
        }
    }

    pub fn give_up(&mut self, gap: &Event, out: &mut Vec<Event>) {
        while let Some(&start) = self.held.keys().next() {
            self.skip_to(start, gap.clone(), out);
            self.release(out);
        }
    }
}
