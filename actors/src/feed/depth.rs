//! Builds one symbol's book from a snapshot and streamed differences.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::SignedDuration;
use rust_decimal::Decimal;

use crate::book::{Book, BookDiff, Level, Levels, Scratch};
use crate::event::Event;

/// While a snapshot is awaited, only this many differences are kept, the newest.
const MOST_HELD: usize = 2000;
/// Two sockets may stamp the same updates this far apart.
const STAMP_SLACK: SignedDuration = SignedDuration::from_secs(1);

fn bytes(diff: &BookDiff) -> usize {
    size_of::<BookDiff>() + (diff.bids.len() + diff.asks.len()) * size_of::<Level>()
}

/// How many of the newest differences fit in `room` bytes. The very newest is always kept.
fn fitting<'a>(newest_first: impl Iterator<Item = &'a BookDiff>, room: usize) -> usize {
    let mut total = 0;
    let fits = |diff: &&BookDiff| {
        total += bytes(diff);
        total <= room
    };
    newest_first.take_while(fits).count().max(1)
}

#[derive(Debug, Default)]
pub(super) struct Depth {
    book: Option<Arc<Book>>,
    /// Differences that do not follow on from the book, by their first update id.
    held: BTreeMap<u64, BookDiff>,
    /// How deep the last snapshot reached, among the bids and the asks.
    reach: [Option<Reach>; 2],
    /// While a deeper snapshot is awaited, the differences that it may not include.
    applied: Option<VecDeque<BookDiff>>,
    /// Whether it is overdue, so that the best levels may be incomplete.
    has_run_out: bool,
    scratch: Scratch,
}

/// A snapshot is cut off. Past its last price, the book lacks each level that has not changed since.
#[derive(Debug, Clone, Copy)]
struct Reach {
    last_price: Decimal,
    /// A tenth of the snapshot's levels.
    fewest: usize,
}

impl Reach {
    fn of(side: &Levels) -> Option<Reach> {
        Some(Reach { last_price: side.iter().last()?.price, fewest: side.len() / 10 })
            .filter(|reach| reach.fewest > 0)
    }
}

impl Depth {
    pub fn is_in_step(&self) -> bool {
        self.book.is_some() && self.held.is_empty() && !self.has_run_out
    }

    pub fn awaits_deeper(&self) -> bool {
        self.applied.is_some()
    }

    pub fn wants_snapshot(&self) -> bool {
        !self.is_in_step() || self.awaits_deeper()
    }

    /// Looks how many levels are still known to be complete. A deeper snapshot is wanted at twice the fewest.
    pub fn sound(&mut self) {
        let Some(book) = self.book.as_ref().filter(|_| self.is_in_step()) else { return };
        let has_fewer_than = |tenths: usize| {
            let sides = [(&book.bids, Ordering::Less), (&book.asks, Ordering::Greater)];
            sides.into_iter().zip(self.reach).any(|((side, beyond), reach)| {
                reach.is_some_and(|Reach { last_price, fewest }| {
                    let level = side.iter().nth(tenths * fewest - 1);
                    level.is_none_or(|level| level.price.cmp(&last_price) == beyond)
                })
            })
        };
        let is_thin = has_fewer_than(2);
        self.has_run_out = is_thin && has_fewer_than(1);
        self.applied = is_thin.then(|| self.applied.take().unwrap_or_default());
    }

    #[inline]
    pub fn streamed(&mut self, diff: &BookDiff, out: &mut Vec<Event>) {
        if self.book.as_ref().is_some_and(|book| ids_went_back(book, diff)) {
            *self = Depth::default();
        }
        if self.apply(diff, out) {
            if !self.held.is_empty() {
                // The book has moved on past these, so their ids were wrong.
                self.held.retain(|_, held| held.time >= diff.time);
            }
        } else {
            self.held.insert(diff.first, diff.clone());
            if self.held.len() > MOST_HELD {
                self.held.pop_first();
            }
        }
        self.release(out);
    }

    /// Drops the oldest differences that are kept for a snapshot, until they fit in `room` bytes.
    pub fn trim(&mut self, room: usize) {
        let kept = fitting(self.held.values().rev(), room / (1 + usize::from(self.awaits_deeper())));
        while self.held.len() > kept {
            self.held.pop_first();
        }
        if let Some(applied) = &mut self.applied {
            let kept = fitting(applied.iter().rev(), room / 2);
            applied.drain(..applied.len().saturating_sub(kept));
        }
    }

    #[cfg(test)]
    pub fn held_bytes(&self) -> usize {
        self.held.values().chain(self.applied.iter().flatten()).map(bytes).sum()
    }

    /// False if updates are missing between the book and this difference.
    fn apply(&mut self, diff: &BookDiff, out: &mut Vec<Event>) -> bool {
        let follows =
            |book: &&mut Arc<Book>| diff.first <= book.sequence.saturating_add(1) && !self.has_run_out;
        let Some(book) = self.book.as_mut().filter(follows) else { return false };
        if diff.last > book.sequence {
            *book = Arc::new(book.after(diff, &mut self.scratch));
            out.push(Event::Book(book.clone()));
            if let Some(applied) = &mut self.applied {
                applied.drain(..applied.len().saturating_sub(MOST_HELD));
                applied.push_back(diff.clone());
            }
        }
        true
    }

    fn release(&mut self, out: &mut Vec<Event>) {
        while let Some((first, diff)) = self.held.pop_first() {
            if !self.apply(&diff, out) {
                self.held.insert(first, diff);
                break;
            }
        }
    }

    pub fn fetched(&mut self, mut snapshot: Book, out: &mut Vec<Event>) {
        let reach = [&snapshot.bids, &snapshot.asks].map(Reach::of);
        for diff in self.applied.iter().flatten() {
            if (diff.first..=diff.last).contains(&snapshot.sequence.saturating_add(1)) {
                snapshot = snapshot.after(diff, &mut self.scratch);
            }
        }
        if !self.wants_snapshot() || self.book.as_ref().is_some_and(|book| book.sequence > snapshot.sequence)
        {
            return;
        }
        let (book, start) = (Arc::new(snapshot), out.len());
        out.push(Event::Book(book.clone()));
        (self.book, self.reach, self.applied, self.has_run_out) = (Some(book), reach, None, false);
        self.release(out);
        // A snapshot that the stream has already left behind is not worth showing.
        if !self.is_in_step() {
            out.truncate(start);
        }
    }
}

/// Whether a difference is newer than the book although its ids are not: they have restarted, or the book's is absurd.
#[inline]
fn ids_went_back(book: &Book, diff: &BookDiff) -> bool {
    diff.last <= book.sequence && book.time.is_some_and(|time| diff.time.duration_since(time) > STAMP_SLACK)
}
