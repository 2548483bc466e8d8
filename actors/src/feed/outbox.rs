//! What the rules have put out since the driver last looked, and whom each event is for.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::book::Book;
use crate::event::{Event, FeedState};
use crate::inbox::Batch;
use crate::topic::Topic;

/// Past this many, replaced books are left for their readers to free.
const MOST_RETIRED: usize = 2048;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// Each event stands here once, however many hear it.
    pub events: Vec<Event>,
    /// By subscriber: the places of its events, rising.
    picks: Vec<Vec<usize>>,
    /// For the logs: changes of state, from and to, and gaps.
    pub changes: Vec<(Topic, FeedState, FeedState)>,
    pub gaps: Vec<Topic>,
    /// Replaced books that a consumer may still be reading, oldest first.
    pub retired: VecDeque<Arc<Book>>,
}

impl Outbox {
    pub fn admit(&mut self, subscriber: usize) {
        self.picks.resize_with(self.picks.len().max(subscriber + 1), Vec::new);
    }

    /// Makes the event at `place` one of these subscribers'.
    #[inline]
    pub fn address(&mut self, place: usize, subscribers: &[usize]) {
        subscribers.iter().for_each(|subscriber| self.picks[*subscriber].push(place));
    }

    pub fn tell(&mut self, subscriber: usize, events: impl IntoIterator<Item = Event>) {
        let start = self.events.len();
        self.events.extend(events);
        self.picks[subscriber].extend(start..self.events.len());
    }

    /// Keeps a replaced book until it has been read. Freeing it on the thread that made it, just before the
    /// next is made, spares the allocator a lock and the shared chunks' counts a trip between cores.
    pub fn retire(&mut self, book: Arc<Book>) {
        for _ in 0..2 {
            let is_full = self.retired.len() >= MOST_RETIRED;
            self.retired.pop_front_if(|oldest| is_full || Arc::strong_count(oldest) == 1);
        }
        self.retired.push_back(book);
    }

    /// Empties it. Those who hear every event share one batch.
    pub fn hand_out(&mut self, mut give: impl FnMut(usize, Batch)) {
        let count = self.events.len();
        for (subscriber, picks) in self.picks.iter_mut().enumerate() {
            if (1..count).contains(&picks.len()) {
                give(
                    subscriber,
                    Batch::new(picks.drain(..).map(|place| self.events[place].clone()).collect()),
                );
            }
        }
        let mut whole = None;
        for (subscriber, picks) in self.picks.iter_mut().enumerate().filter(|(_, picks)| !picks.is_empty()) {
            picks.clear();
            let whole = whole.get_or_insert_with(|| {
                // A queue counts events, so a batch must not hold much room that it does not use.
                self.events.shrink_to(2 * count);
                Batch::new(std::mem::take(&mut self.events))
            });
            give(subscriber, whole.clone());
        }
        self.events.clear();
    }
}
