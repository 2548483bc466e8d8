//! Builds one symbol's book from a snapshot and streamed differences.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::book::{Book, BookDiff, Scratch};
use crate::event::Event;

/// While a snapshot is awaited, only this many differences are kept, the newest.
const MOST_HELD: usize = 2000;

#[derive(Debug, Default)]
pub(super) struct Depth {
    book: Option<Arc<Book>>,
    /// Differences that do not follow on from the book, by their first update id.
    held: BTreeMap<u64, BookDiff>,
    scratch: Scratch,
}

impl Depth {
    pub fn is_in_step(&self) -> bool {
        self.book.is_some() && self.held.is_empty()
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

    pub fn fetched(&mut self, snapshot: Book, out: &mut Vec<Event>) {
        if self.is_in_step() || self.book.as_ref().is_some_and(|book| book.sequence > snapshot.sequence) {
            return;
        }
        let (book, start) = (Arc::new(snapshot), out.len());
        out.push(Event::Book(book.clone()));
        self.book = Some(book);
        self.release(out);
        // A snapshot that the stream has already left behind is not worth showing.
        if !self.is_in_step() {
            out.truncate(start);
        }
    }
}
