//! A symbol's public order book: 30 levels a side, one tick apart.

use std::collections::{BTreeMap, BTreeSet};

use super::market::Side;
use super::units::Units;

const LEVELS: i64 = 30;

/// The levels touched since a diff was last taken.
#[derive(Default)]
pub struct Diff {
    pub first_id: u64,
    pub levels: BTreeSet<(Side, Units)>,
}

#[derive(Default)]
pub struct Book {
    bids: BTreeMap<Units, Units>,
    asks: BTreeMap<Units, Units>,
    pub update_id: u64,
    /// For streams that send every 100 ms, and every second.
    pub diffs: [Diff; 2],
}

impl Book {
    fn side(&self, side: Side) -> &BTreeMap<Units, Units> {
        if side == Side::Buy { &self.bids } else { &self.asks }
    }

    /// Prices and sizes, best first.
    pub fn levels(&self, side: Side) -> Box<dyn Iterator<Item = (Units, Units)> + '_> {
        let levels = self.side(side).iter().map(|(&price, &size)| (price, size));
        if side == Side::Buy { Box::new(levels.rev()) } else { Box::new(levels) }
    }

    pub fn best(&self, side: Side) -> (Units, Units) {
        let best = if side == Side::Buy { self.bids.last_key_value() } else { self.asks.first_key_value() };
        best.map_or((0, 0), |(&price, &size)| (price, size))
    }

    pub fn size_at(&self, side: Side, price: Units) -> Units {
        self.side(side).get(&price).copied().unwrap_or(0)
    }

    pub fn set(&mut self, side: Side, price: Units, size: Units) {
        if price <= 0 {
            return;
        }
        let levels = if side == Side::Buy { &mut self.bids } else { &mut self.asks };
        if size == 0 {
            levels.remove(&price);
        } else {
            levels.insert(price, size);
        }
        self.update_id += 1;
        for diff in &mut self.diffs {
            if diff.levels.is_empty() {
                diff.first_id = self.update_id;
            }
            diff.levels.insert((side, price));
        }
    }

    /// Replaces every level, so that `bid` is the best bid.
    pub fn rebuild(&mut self, bid: Units, tick: Units, mut size: impl FnMut() -> Units) {
        for side in [Side::Buy, Side::Sell] {
            for (price, _) in self.side(side).clone() {
                self.set(side, price, 0);
            }
        }
        for level in 0..LEVELS {
            self.set(Side::Buy, bid - level * tick, size());
            self.set(Side::Sell, bid + (level + 1) * tick, size());
        }
    }

    /// Moves the book one tick: up for a buyer, down for a seller.
    pub fn shift(&mut self, taker: Side, tick: Units, size: Units) {
        let (maker, step) = (taker.other(), if taker == Side::Buy { tick } else { -tick });
        let taken = self.best(maker).0;
        self.set(maker, taken, 0);
        self.set(maker, taken + LEVELS * step, size);
        self.set(taker, taken, size);
        self.set(taker, taken - LEVELS * step, 0);
    }
}
