//! Order books that are cheap to hand to many readers.

use std::cmp::Ordering;
use std::sync::Arc;

use jiff::Timestamp;
use rust_decimal::Decimal;

use crate::event::Source;

const CHUNK: usize = 32;

/// What rests at one price.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Level {
    /// The price.
    pub price: Decimal,
    /// The total size at that price.
    pub size: Decimal,
}

/// One side of a book, best price first.
///
/// Levels sit in shared chunks. An update copies only the chunks that it touches, and only while a
/// reader still holds the older book.
#[derive(Debug, Clone, Default)]
pub struct Levels {
    chunks: Vec<Arc<Vec<Level>>>,
}

impl Levels {
    /// The best level, unless the side is empty.
    pub fn best(&self) -> Option<Level> {
        self.iter().next()
    }

    /// How many levels there are.
    pub fn len(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.len()).sum()
    }

    /// Whether there is no level.
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// Every level, best first.
    pub fn iter(&self) -> impl Iterator<Item = Level> + '_ {
        self.chunks.iter().flat_map(|chunk| chunk.iter().copied())
    }

    /// Sets a level, or removes it if its size is zero. `better` is how a better price compares.
    pub(crate) fn set(&mut self, level: Level, better: Ordering) {
        // A venue's prices nearly always have one scale, and whole numbers compare without a call.
        let compare = |other: &Level| match other.price.scale() == level.price.scale() {
            true => other.price.mantissa().cmp(&level.price.mantissa()),
            false => other.price.cmp(&level.price),
        };
        let ahead = |other: &Level| compare(other) == better;
        let index = self.chunks.partition_point(|chunk| chunk.last().is_some_and(ahead));
        let index = index.min(self.chunks.len().saturating_sub(1));
        if self.chunks.is_empty() {
            self.chunks.push(Arc::default());
        }
        let chunk = Arc::make_mut(&mut self.chunks[index]);
        let at = chunk.partition_point(ahead);
        match (chunk.get(at).is_some_and(|found| compare(found).is_eq()), level.size.is_zero()) {
            (true, true) => drop(chunk.remove(at)),
            (true, false) => chunk[at] = level,
            (false, false) => chunk.insert(at, level),
            (false, true) => {}
        }
        if chunk.is_empty() {
            self.chunks.remove(index);
        } else if chunk.len() > 2 * CHUNK {
            let tail = chunk.split_off(CHUNK);
            self.chunks.insert(index + 1, Arc::new(tail));
        }
    }
}

impl From<&[Level]> for Levels {
    /// The levels must be in order, best first.
    fn from(levels: &[Level]) -> Levels {
        Levels { chunks: levels.chunks(CHUNK).map(|chunk| Arc::new(chunk.to_vec())).collect() }
    }
}

/// An order book at one moment.
#[derive(Debug, Clone)]
pub struct Book {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The instrument.
    pub symbol: &'static str,
    /// Buy orders, highest first.
    pub bids: Levels,
    /// Sell orders, lowest first.
    pub asks: Levels,
    /// The venue's update id, or its time in milliseconds where it has none.
    pub sequence: u64,
    /// The venue's time, if it gives one.
    pub time: Option<Timestamp>,
    /// When we received it.
    pub received: Timestamp,
    /// Whether it was streamed or fetched.
    pub source: Source,
}

/// The changes between two update ids of a book that is streamed as differences.
#[derive(Debug, Clone)]
pub struct BookDiff {
    /// The instrument.
    pub symbol: &'static str,
    /// The first update id that it covers.
    pub first: u64,
    /// The last update id that it covers.
    pub last: u64,
    /// New sizes of bids; zero removes the level.
    pub bids: Vec<Level>,
    /// New sizes of asks; zero removes the level.
    pub asks: Vec<Level>,
    /// The venue's time.
    pub time: Timestamp,
    /// When we received it.
    pub received: Timestamp,
}

impl Book {
    pub(crate) fn apply(&mut self, diff: &BookDiff) {
        diff.bids.iter().for_each(|level| self.bids.set(*level, Ordering::Greater));
        diff.asks.iter().for_each(|level| self.asks.set(*level, Ordering::Less));
        (self.sequence, self.time) = (diff.last, Some(diff.time));
        (self.received, self.source) = (diff.received, Source::Stream);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(32))]
        #[test]
        fn matches_a_sorted_map_and_leaves_older_copies_alone(
            changes in prop::collection::vec((0..400_i64, 0..4_i64), 1..1500),
        ) {
            let (mut levels, mut model) = (Levels::default(), BTreeMap::new());
            let mut copies = Vec::new();
            for (step, &(price, size)) in changes.iter().enumerate() {
                let level = Level { price: Decimal::new(price, 1).normalize(), size: size.into() };
                levels.set(level, Ordering::Greater);
                if size == 0 { model.remove(&price) } else { model.insert(price, level) };
                if step % 100 == 0 || step + 1 == changes.len() {
                    copies.push((levels.clone(), model.values().rev().copied().collect::<Vec<_>>()));
                }
            }
            for (copy, expected) in copies {
                prop_assert_eq!(copy.iter().collect::<Vec<_>>(), expected);
            }
        }
    }
}
