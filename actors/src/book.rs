//! Order books that are cheap to hand to many readers.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;

use jiff::Timestamp;
use rust_decimal::Decimal;

use crate::event::Source;

/// A chunk is cut when it grows past this many levels, and joins the next when it falls under a quarter.
const CHUNK: usize = 128;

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
/// Levels sit in chunks that books share. An update copies only the chunks that it touches.
#[derive(Debug, Clone, Default)]
pub struct Levels {
    /// Most updates touch only this one, and leave the list of the others shared too.
    top: Chunk,
    deeper: Arc<[Chunk]>,
    len: usize,
}

type Chunk = Arc<[Level]>;

/// Buffers that one update after another borrows, to save allocations.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    /// It never shrinks, so that a merge can write to it without asking for room.
    levels: Vec<Level>,
    chunks: Vec<Chunk>,
}

impl Levels {
    /// The best level, unless the side is empty.
    #[inline]
    pub fn best(&self) -> Option<Level> {
        self.top.first().copied()
    }

    /// How many levels there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no level.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Every level, best first.
    pub fn iter(&self) -> impl Iterator<Item = Level> + '_ {
        once(&self.top).chain(&*self.deeper).flat_map(|chunk| chunk.iter().copied())
    }

    /// This side with new sizes, of which zero removes a level. `better` is how a better price compares.
    #[inline(always)]
    fn changed(&self, changes: &[Level], better: Ordering, scratch: &mut Scratch) -> Levels {
        if changes.is_empty() {
            return self.clone();
        }
        let ahead = |first: &Level, second: &Level| compare(&first.price, &second.price) == better;
        let changes = in_order(changes, ahead, better);
        let Scratch { levels, chunks } = scratch;
        let (mut changes, mut later, mut len, mut merged) = (&changes[..], &self.deeper[..], self.len, 0);
        let mut top = Some(&self.top);
        while !changes.is_empty() || merged > 0 {
            let chunk = top.take().or_else(|| later.split_off_first());
            let held = chunk.map_or(&[][..], |chunk| chunk);
            let count = match held.last() {
                Some(worst) if !later.is_empty() => changes.partition_point(|change| !ahead(worst, change)),
                _ => changes.len(),
            };
            if count == 0 && merged == 0 {
                chunks.extend(chunk.cloned());
                continue;
            }
            let room = merged + held.len() + count;
            levels.resize(levels.len().max(room), Level { price: Decimal::ZERO, size: Decimal::ZERO });
            let made = merge(held, &changes[..count], better, &mut levels[merged..room]);
            (changes, len, merged) = (&changes[count..], len + made - held.len(), merged + made);
            if later.is_empty() || merged >= CHUNK / 4 {
                chunks.extend(cut(&levels[..std::mem::take(&mut merged)]));
            }
        }
        let mut made = chunks.drain(..);
        let top = made.next().or_else(|| later.split_off_first().cloned()).unwrap_or_default();
        let is_untouched = made.len() == 0 && later.len() == self.deeper.len();
        let deeper =
            if is_untouched { self.deeper.clone() } else { made.chain(later.iter().cloned()).collect() };
        Levels { top, deeper, len }
    }
}

/// Returns how many levels it has written. Only the end of each scan is a branch that cannot be predicted.
#[inline(always)]
fn merge(mut held: &[Level], changes: &[Level], better: Ordering, out: &mut [Level]) -> usize {
    let mut made = 0;
    for change in changes {
        let (price, mut passed, mut replaces) = (change.price, 0, false);
        for (level, slot) in held.iter().zip(&mut out[made..]) {
            let order = compare(&level.price, &price);
            if order != better {
                replaces = order.is_eq();
                break;
            }
            (*slot, passed) = (*level, passed + 1);
        }
        out[made + passed] = *change;
        made += passed + usize::from(!change.size.is_zero());
        held = &held[passed + usize::from(replaces)..];
    }
    out[made..][..held.len()].copy_from_slice(held);
    made + held.len()
}

/// A venue's prices nearly always differ only in their last 64 bits, which compare without a call.
#[inline(always)]
fn compare(first: &Decimal, second: &Decimal) -> Ordering {
    let [a, b] = [first, second].map(|price| u128::from_le_bytes(price.serialize()));
    // From the lowest bit: 32 of sign and scale, then the mantissa's low 64 and its high 32.
    if (a as u32, a >> 96) == (b as u32, b >> 96) && second.is_sign_positive() {
        ((a >> 32) as u64).cmp(&((b >> 32) as u64))
    } else {
        std::hint::cold_path();
        { *first }.cmp(&{ *second })
    }
}

/// The last change for each price, best price first.
#[inline(always)]
fn in_order(changes: &[Level], ahead: impl Fn(&Level, &Level) -> bool, better: Ordering) -> Cow<'_, [Level]> {
    if changes.is_sorted_by(ahead) {
        return changes.into();
    }
    let by_price: BTreeMap<_, _> = changes.iter().map(|change| (change.price, *change)).collect();
    if better.is_lt() { by_price.into_values().collect() } else { by_price.into_values().rev().collect() }
}

/// Chunks of about equal length.
fn cut(levels: &[Level]) -> impl Iterator<Item = Chunk> {
    let count = levels.len().div_ceil(CHUNK).max(1);
    levels.chunks(levels.len().div_ceil(count).max(1)).map(Arc::from)
}

impl From<&[Level]> for Levels {
    /// The levels must be in order, best first.
    fn from(levels: &[Level]) -> Levels {
        let mut chunks = cut(levels);
        let top = chunks.next().unwrap_or_default();
        let deeper = if top.len() == levels.len() { Arc::default() } else { chunks.collect() };
        Levels { top, deeper, len: levels.len() }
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
    /// The venue's update id, or its time in milliseconds where it has none. At a broker, a number of ours
    /// that rises with each message.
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
    /// The book after `diff`.
    pub(crate) fn after(&self, diff: &BookDiff, scratch: &mut Scratch) -> Book {
        Book {
            bids: self.bids.changed(&diff.bids, Ordering::Greater, scratch),
            asks: self.asks.changed(&diff.asks, Ordering::Less, scratch),
            sequence: diff.last,
            time: Some(diff.time),
            received: diff.received,
            source: Source::Stream,
            ..*self
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(32))]
        #[test]
        fn matches_a_sorted_map_and_leaves_older_copies_alone(
            diffs in prop::collection::vec((prop::collection::vec((-50..900_i64, 0..4_i64), 0..200), 0..4_u8), 1..40),
            better in prop_oneof![Just(Ordering::Less), Just(Ordering::Greater)],
        ) {
            let (mut levels, mut model) = (Levels::default(), BTreeMap::new());
            let rank = |price: i64| if better.is_lt() { price } else { -price };
            let mut copies = Vec::new();
            for (mut diff, shape) in diffs {
                match shape {
                    0 => diff = BTreeMap::from_iter(diff.iter().map(|change| (rank(change.0), *change))).into_values().collect(),
                    1 => diff = (0..diff.len() as i64).map(|step| (diff[0].0 + step, 0)).collect(),
                    _ => {}
                }
                let level = |&(price, size): &(i64, i64)| Level { price: Decimal::new(price, 1).normalize(), size: size.into() };
                levels = levels.changed(&Vec::from_iter(diff.iter().map(level)), better, &mut Scratch::default());
                for change in &diff {
                    if change.1 == 0 { model.remove(&rank(change.0)) } else { model.insert(rank(change.0), level(change)) };
                }
                prop_assert!(levels.top.len() <= CHUNK && levels.deeper.iter().all(|chunk| (1..=CHUNK).contains(&chunk.len())));
                prop_assert!(levels.deeper.len() <= model.len() / (CHUNK / 4));
                copies.push((levels.clone(), model.values().copied().collect::<Vec<_>>()));
            }
            for (copy, expected) in copies {
                prop_assert_eq!((copy.best(), copy.len()), (expected.first().copied(), expected.len()));
                prop_assert_eq!(copy.iter().collect::<Vec<_>>(), expected);
            }
        }
    }
}
