//! A consumer's bounded queue of events.
//!
//! When it is full, quotes, tickers, books, forming candles and feed states collapse to the latest, and
//! trades give way to a gap. Order events are never dropped: there are only as many as orders placed.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use foldhash::HashSet;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use crate::event::Event;
use crate::topic::{Channel, Topic};

/// About 10 MB of events. A book counts as eight, since it keeps its changed levels alive.
const CAPACITY: usize = 65_536;
const BOOK_WEIGHT: usize = 8;
/// A collapse keeps this many closed candles, newest first, and marks a gap for the rest.
const CANDLES_KEPT: usize = 20_000;

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    /// The weight added since the queue was last emptied or collapsed.
    weight: usize,
    muted: HashSet<(&'static str, Topic)>,
    closed: bool,
}

#[derive(Default)]
pub(crate) struct Inbox {
    queue: Mutex<Queue>,
    consumer: AtomicWaker,
}

impl Inbox {
    /// Takes the events out of `batch`, and leaves it an empty buffer.
    pub fn push(&self, batch: &mut Vec<Event>) {
        if batch.is_empty() {
            return;
        }
        let books = batch.iter().filter(|event| matches!(event, Event::Book(_))).count();
        let mut queue = self.queue.lock();
        if queue.closed || !queue.muted.is_empty() {
            batch.retain(|event| !queue.closed && !queue.muted.contains(&event.origin()));
        }
        if queue.weight >= CAPACITY {
            queue.collapse();
        }
        queue.weight += batch.len() + books * (BOOK_WEIGHT - 1);
        if queue.events.is_empty() {
            *batch = std::mem::replace(&mut queue.events, std::mem::take(batch).into()).into();
        } else {
            queue.events.extend(batch.drain(..));
        }
        drop(queue);
        self.consumer.wake();
    }

    pub fn push_one(&self, event: Event) {
        self.push(&mut vec![event]);
    }

    /// Moves everything into the empty `batch`. Ready with `false` once the inbox is closed and empty.
    pub fn poll_take(&self, batch: &mut VecDeque<Event>, cx: &mut Context<'_>) -> Poll<bool> {
        self.consumer.register(cx.waker());
        let mut queue = self.queue.lock();
        std::mem::swap(&mut queue.events, batch);
        queue.weight = 0;
        if batch.is_empty() && !queue.closed { Poll::Pending } else { Poll::Ready(!batch.is_empty()) }
    }

    /// Puts back events that a consumer took and did not get to.
    pub fn give_back(&self, mut batch: VecDeque<Event>) {
        let mut queue = self.queue.lock();
        queue.weight += batch.len();
        batch.append(&mut queue.events);
        queue.events = batch;
    }

    /// Takes out the order events that `wanted` picks.
    pub fn take_orders(&self, wanted: impl Fn(&Event) -> bool) -> VecDeque<Event> {
        let events = &mut self.queue.lock().events;
        let taken;
        (taken, *events) = events.drain(..).partition(|event| event.desk().is_some() && wanted(event));
        taken
    }

    /// Drops a topic's events, queued and to come, until it is unmuted.
    pub fn mute(&self, venue: &'static str, topic: Topic) {
        let mut queue = self.queue.lock();
        queue.events.retain(|event| event.origin() != (venue, topic));
        queue.muted.insert((venue, topic));
    }

    pub fn unmute(&self, venue: &'static str, topic: Topic) {
        self.queue.lock().muted.remove(&(venue, topic));
    }

    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.consumer.wake();
    }
}

impl Queue {
    fn collapse(&mut self) {
        #[derive(PartialEq, Eq, Hash)]
        enum Kept {
            Value,
            State,
            Gap,
        }
        let (mut seen, mut candles) = (HashSet::default(), 0);
        let mut kept = VecDeque::new();
        for event in self.events.drain(..).rev() {
            let (venue, topic) = event.origin();
            let (kind, event) = match &event {
                Event::Candle(candle) if candle.closed && candles < CANDLES_KEPT => {
                    candles += 1;
                    seen.insert((Kept::Value, venue, topic));
                    (None, event)
                }
                Event::Candle(candle) if candle.closed => (Some(Kept::Gap), Event::gap(venue, topic)),
                Event::Trade(_) | Event::Raw(_) => (Some(Kept::Gap), Event::gap(venue, topic)),
                Event::Gap(_) => (Some(Kept::Gap), event),
                Event::Feed(_) => (Some(Kept::State), event),
                _ if topic.channel == Channel::Orders => (None, event),
                _ => (Some(Kept::Value), event),
            };
            if kind.is_none_or(|kind| seen.insert((kind, venue, topic))) {
                kept.push_front(event);
            }
        }
        (self.events, self.weight) = (kept, 0);
    }
}
