//! Builds one symbol's book from a snapshot and streamed differences.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rust_decimal::Decimal;

use crate::book::{Book, BookDiff, Levels, Scratch};
use crate::event::Event;

/// While a snapshot is awaited, only this many differences are kept, the newest.
const MOST_HELD: usize = 2000;

#[derive(Debug, Default)]
pub(super) struct Depth {
    book: Option<Arc<Book>>,
    /// Differences that do not follow on from the book, by their first update id.
    held: BTreeMap<u64, BookDiff>,
    /// How deep the last snapshot reached, among the bids and the asks.
    reach: [Option<Reach>; 2],
    /// While a deeper snapshot is awaited, the differences that it may not include.
    applied: Option<VecDeque<BookDiff>>,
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
        self.book.is_some() && self.held.is_empty()
    }

    pub fn awaits_deeper(&self) -> bool {
        self.applied.is_some()
    }

    /// Whether updates are missing, or the price has run so far that few levels are known to be complete.
    pub fn wants_snapshot(&mut self) -> bool {
        let Some(book) = self.book.as_ref().filter(|_| self.held.is_empty()) else { return true };
        let mut sides =
            [(&book.bids, Ordering::Less), (&book.asks, Ordering::Greater)].into_iter().zip(self.reach);
        let is_thin = sides.any(|((side, beyond), reach)| {
            reach.is_some_and(|Reach { last_price, fewest }| {
                side.iter().nth(fewest - 1).is_none_or(|level| level.price.cmp(&last_price) == beyond)
            })
        });
        self.applied = is_thin.then(|| self.applied.take().unwrap_or_default());
        is_thin
    }

    #[inline]
    pub fn streamed(&mut self, diff: &BookDiff, out: &mut Vec<Event>) {
        if !self.apply(diff, out) {
            self.held.insert(diff.first, diff.clone());
            if self.held.len() > MOST_HELD {
                self.held.pop_first();
            }
        }
        self.release(out);
    }

    /// False if updates are missing between the book and this difference.
    fn apply(&mut self, diff: &BookDiff, out: &mut Vec<Event>) -> bool {
        let Some(book) = self.book.as_mut().filter(|book| diff.first <= book.sequence.saturating_add(1))
        else {
            return false;
        };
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
        let is_needed = !self.is_in_step() || self.awaits_deeper();
        if !is_needed || self.book.as_ref().is_some_and(|book| book.sequence > snapshot.sequence) {
            return;
        }
        let (book, start) = (Arc::new(snapshot), out.len());
        out.push(Event::Book(book.clone()));
        (self.book, self.reach, self.applied) = (Some(book), reach, None);
        self.release(out);
        // A snapshot that the stream has already left behind is not worth showing.
        if !self.is_in_step() {
            out.truncate(start);
        }
    }
}
