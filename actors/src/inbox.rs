//! A consumer's bounded queue of events.
//!
//! When it is full, quotes, tickers, books, forming candles and feed states collapse to the latest, and
//! trades give way to a gap. Order events are never dropped: there are only as many as orders placed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::HashSet;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use crate::event::Event;
use crate::topic::{Channel, Topic};

/// Up to about 20 MB of trades or quotes. A book counts as eight, since it keeps its changed levels alive.
const CAPACITY: usize = 65_536;
const BOOK_WEIGHT: usize = 8;
/// A collapse keeps this many closed candles, newest first, and marks a gap for the rest.
const CANDLES_KEPT: usize = 20_000;

/// Events that came together, which consumers may share.
pub(crate) type Batch = Arc<Vec<Event>>;

/// Events in order, and how far they have been read.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    batches: VecDeque<Batch>,
    /// How many of the first batch's events have been read.
    read: usize,
}

impl Backlog {
    /// Drops the batches that have been read to their end.
    #[inline]
    pub fn has_more(&mut self) -> bool {
        while self.batches.pop_front_if(|batch| batch.len() == self.read).is_some() {
            self.read = 0;
        }
        !self.batches.is_empty()
    }

    #[inline]
    pub fn next(&mut self) -> Option<&Event> {
        self.has_more().then(|| {
            self.read += 1;
            &self.batches[0][self.read - 1]
        })
    }

    pub fn take_all(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.next().cloned()).collect()
    }

    fn rewrite(&mut self, change: impl FnOnce(&mut Vec<Event>)) {
        let mut events = self.take_all();
        change(&mut events);
        events.shrink_to_fit();
        self.batches.push_back(events.into());
    }
}

#[derive(Default)]
struct Queue {
    events: Backlog,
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
    pub fn push_batch(&self, mut batch: Batch) {
        let books = batch.iter().filter(|event| matches!(event, Event::Book(_))).count();
        let mut queue = self.queue.lock();
        if queue.closed || batch.is_empty() {
            return;
        }
        let is_wanted = |event: &&Event| !queue.muted.contains(&event.origin());
        if !queue.muted.is_empty() && !batch.iter().all(|event| is_wanted(&event)) {
            batch = Arc::new(batch.iter().filter(is_wanted).cloned().collect());
        }
        if queue.weight >= CAPACITY {
            queue.events.rewrite(collapse);
            queue.weight = 0;
        }
        queue.weight += batch.len().max(1) + books * (BOOK_WEIGHT - 1);
        queue.events.batches.push_back(batch);
        drop(queue);
        self.consumer.wake();
    }

    /// Takes the events out of `events`.
    pub fn push(&self, events: &mut Vec<Event>) {
        self.push_batch(std::mem::take(events).into());
    }

    pub fn push_one(&self, event: Event) {
        self.push_batch(vec![event].into());
    }

    /// Refills `backlog` if it has been read. Ready with `false` once the inbox is closed and empty.
    pub fn poll_take(&self, backlog: &mut Backlog, cx: &mut Context<'_>) -> Poll<bool> {
        if backlog.has_more() {
            return Poll::Ready(true);
        }
        self.consumer.register(cx.waker());
        let mut queue = self.queue.lock();
        std::mem::swap(&mut queue.events, backlog);
        queue.weight = 0;
        let more = backlog.has_more();
        if more || queue.closed { Poll::Ready(more) } else { Poll::Pending }
    }

    /// Puts back events that a consumer took and did not get to.
    pub fn give_back(&self, backlog: &mut Backlog) {
        let (unread, mut queue) = (backlog.take_all(), self.queue.lock());
        queue.weight += unread.len();
        queue.events.batches.push_front(unread.into());
    }

    /// Takes out the order events that `wanted` picks.
    pub fn take_orders(&self, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let mut taken = Vec::new();
        let picked = |event: &mut Event| event.desk().is_some() && wanted(event);
        self.queue.lock().events.rewrite(|events| taken.extend(events.extract_if(.., picked)));
        taken
    }

    /// Drops these topics' events, queued and to come, until each is unmuted.
    pub fn mute(&self, topics: impl IntoIterator<Item = (&'static str, Topic)>) {
        let Queue { events, muted, .. } = &mut *self.queue.lock();
        let before = muted.len();
        muted.extend(topics);
        if muted.len() > before {
            events.rewrite(|events| events.retain(|event| !muted.contains(&event.origin())));
        }
    }

    pub fn unmute(&self, venue: &'static str, topic: Topic) {
        self.queue.lock().muted.remove(&(venue, topic));
    }

    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.consumer.wake();
    }

    pub fn is_closed(&self) -> bool {
        self.queue.lock().closed
    }
}

fn collapse(events: &mut Vec<Event>) {
    #[derive(PartialEq, Eq, Hash)]
    enum Kept {
        Value,
        State,
        Gap,
    }
    let (mut seen, mut candles) = (HashSet::default(), 0);
    let mut kept = VecDeque::new();
    for event in events.drain(..).rev() {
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
    *events = kept.into();
}
