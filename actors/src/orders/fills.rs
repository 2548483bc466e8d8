//! One order's fills, and whether they add up to what the venue says has traded.
//!
//! A stream may round sizes to doubles, where replies give them exactly. So an order whose figures disagree in
//! their last digits ends by a reply's total.

use std::collections::{BTreeSet, HashMap};

use rust_decimal::Decimal;

use super::Execution;
use super::totals::add_total;

/// A double holds any figure of fewer digits than this number has.
const EXACT_BELOW: u128 = 1_000_000_000_000_000;
/// Rounding moves a sum of doubles by less than this part of it.
const ROUNDING: Decimal = Decimal::from_parts(1, 0, 0, false, 14);

/// Where a report comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Stream,
    Reply,
}

/// Whether `figure` is less than `other` by more than rounding would explain.
pub(super) fn falls_short(figure: Decimal, other: Decimal) -> bool {
    other.saturating_sub(figure) > other.saturating_mul(ROUNDING)
}

#[derive(Debug, Default)]
pub(super) struct Fills {
    pub list: Vec<Execution>,
    /// The place in `list` of each fill that the venue has named.
    places: HashMap<String, usize>,
    sum: Decimal,
    /// The most that any report has said was filled.
    reported: Decimal,
    /// The total with which the order ends, once that is decided.
    total: Option<Decimal>,
}

impl Fills {
    /// The fills of an order whose end was read from the journal.
    pub fn restored(list: Vec<Execution>, total: Decimal) -> Fills {
        Fills { list, total: Some(total), ..Fills::default() }
    }

    /// How much has traded, as the owner is told.
    pub fn size(&self) -> Decimal {
        self.total.unwrap_or(self.sum)
    }

    /// What has traded in money, unless a fill is missing.
    pub fn value(&self) -> Option<Decimal> {
        let values = self.list.iter().map(|fill| fill.price.saturating_mul(fill.size));
        let is_whole = !falls_short(self.sum, self.size().max(self.reported));
        is_whole.then(|| values.fold(Decimal::ZERO, Decimal::saturating_add))
    }

    /// Takes a report's fills and its total. `named` are the ids that we gave to fills without one.
    pub fn add(
        &mut self,
        fills: Vec<Execution>,
        filled: Decimal,
        source: Source,
        named: &mut BTreeSet<String>,
    ) {
        for fill in fills {
            let known = self.list.len();
            match self.places.get(&fill.id) {
                _ if fill.id.is_empty() => {
                    add_total(&mut self.list, named, &fill);
                    named.extend(self.list[known..].iter().map(|fill| fill.id.clone()));
                }
                Some(&place) if source == Source::Reply => {
                    let earlier = std::mem::replace(&mut self.list[place].size, fill.size);
                    self.sum = self.sum.saturating_sub(earlier).saturating_add(fill.size);
                }
                Some(_) => {}
                None => {
                    self.places.insert(fill.id.clone(), known);
                    self.list.push(fill);
                }
            }
            self.sum = self.list[known..].iter().fold(self.sum, |sum, fill| sum.saturating_add(fill.size));
        }
        self.reported = self.reported.max(filled);
        // A fill has come after the end.
        if self.total.is_some_and(|total| falls_short(total, self.sum)) {
            self.total = Some(self.sum);
        }
    }

    /// Whether a report has counted a fill that we have not been given.
    pub fn lack_some(&self) -> bool {
        self.total.is_none() && falls_short(self.sum, self.reported)
    }

    /// Takes a report of the order's end, which says that `filled` has traded. `in_full` is the order's size, if it
    /// is said to have traded in full. The total is decided if the fills are known to be whole and exact.
    pub fn handle_end(&mut self, filled: Decimal, in_full: Option<Decimal>, source: Source) {
        let adds_up = match in_full {
            _ if source == Source::Reply && self.sum == filled => true,
            Some(size) => self.sum == size,
            None => self.sum == self.reported && self.sum.normalize().mantissa().unsigned_abs() < EXACT_BELOW,
        };
        if adds_up && !self.lack_some() {
            self.total.get_or_insert(self.sum);
        }
    }

    /// Ends with what the venue has reported, although the fills do not add up to it.
    pub fn give_up(&mut self, filled: Decimal) {
        self.total.get_or_insert(if falls_short(filled, self.sum) { self.sum } else { filled });
    }

    pub fn are_decided(&self) -> bool {
        self.total.is_some()
    }
}
