//! What the venue's reports make of an order. It ends by the size that we sent and what the venue finally reports.

use std::time::Duration;

use super::{FIRST_RETRY, LAST_WORD, LONGEST_RETRY, Tracked};
use crate::error::CallError;
use crate::orders::fills::{Fills, Source, falls_short};
use crate::orders::twins::Twins;
use crate::orders::{OrderState, Report};
use crate::time::Time;

impl Tracked {
    /// Takes a report from any source, in any order. Nothing that is known is ever taken back.
    pub fn apply(&mut self, report: Report, source: Source, now: Time) {
        if self.is_presumed_ended() {
            self.turn_up(&report, now);
        } else if self.has_restored_end {
            return;
        }
        // A cancel by client id may have come before the order did.
        if self.unwanted && self.saved.venue_id.is_none() {
            self.cancel.by(now);
        }
        if let Some(unproven) = self.saved.unproven.take() {
            self.saved.belong_to(&unproven.holder);
        }
        let is_shrunken = self.is_shrunken_in(&report);
        // The next list must be a fresh one.
        self.unswept |= is_shrunken && !self.is_shrunken;
        self.is_shrunken |= is_shrunken;
        (self.saved.venue_id, self.denials, self.denied_since) = (Some(report.id), 0, None);
        self.saved.twins = Twins::default();
        self.fills.add(report.fills, report.filled, source, &mut self.saved.totals);

        let end = Some(report.state).filter(|state| state.is_final() && !is_shrunken);
        self.reported_end = self.reported_end.or(end);
        self.refusal = self.refusal.take().or(report.refusal);
        if let Some(state) = self.reported_end {
            let in_full = self.saved.order.size().filter(|_| state == OrderState::Filled);
            // A reply that trails the end has no last word on the total.
            self.fills.handle_end(
                report.filled,
                in_full,
                if end.is_some() { source } else { Source::Stream },
            );
        }
        self.follow_fills(now);
    }

    /// The venue's word outranks our conclusion that it has no such order.
    fn turn_up(&mut self, report: &Report, now: Time) {
        // Its owner was told that it may place it again.
        self.unwanted |= self.never_arrived() && report.client_id.as_deref() == Some(self.id.as_str());
        if self.unwanted {
            self.cancel.by(now);
        }
        if std::mem::take(&mut self.has_restored_end) {
            self.fills = Fills::default();
            self.told_fills = 0;
        }
        self.state = None;
        self.error = None;
        self.end_acknowledged = false;
    }

    /// Whether the report calls it filled with less than we sent. The rest may be open still, or may be gone.
    fn is_shrunken_in(&self, report: &Report) -> bool {
        let filled = report.filled.max(self.fills.size());
        report.state == OrderState::Filled
            && self.saved.order.size().is_some_and(|size| falls_short(filled, size))
    }

    /// The end is told only after every fill, so that a strategy's sums are right when it hears it.
    fn follow_fills(&mut self, now: Time) {
        if self.awaits_fills() {
            self.query.by(now + FIRST_RETRY);
        } else if !self.is_final() {
            self.state = Some(self.reported_end.unwrap_or(OrderState::Open));
            self.error = self.refusal.take().map(CallError::Rejected);
            self.confirmed = true;
        }
        if self.is_final() {
            (self.query.due, self.cancel.due) = (None, None);
        }
    }

    fn awaits_fills(&self) -> bool {
        if self.reported_end.is_some() { !self.fills.are_decided() } else { self.fills.lack_some() }
    }

    /// The list of open orders has been read, and has it or not.
    pub fn listed(&mut self, is_listed: bool, now: Time) {
        let first = self.unlisted.map_or(now, |(first, _)| first);
        self.unlisted = (!is_listed && self.is_shrunken).then_some((first, now));
    }

    /// A query that was asked at `asked` has come back with a report.
    pub fn found(&mut self, mut report: Report, asked: Time, settle_after: Duration, now: Time) {
        // One list may trail, and so may a query that is asked soon after the order has left it.
        let rest_is_gone = self.unlisted.is_some_and(|(first, last)| last.min(asked) >= first + settle_after);
        if rest_is_gone && self.is_shrunken_in(&report) {
            report.state = OrderState::Cancelled;
        } else if report.state == OrderState::Open && self.saved.order.size() == Some(report.filled) {
            report.state = OrderState::Filled;
        }
        let has_ended = report.state.is_final() && !self.is_shrunken_in(&report);
        let filled = report.filled;
        let symbol = report.symbol;
        let venue_id = report.id.clone();
        self.apply(report, Source::Reply, now);

        if has_ended && self.awaits_fills() && !self.is_final() {
            // A venue's list of trades can trail far. Figures that merely disagree will not get better.
            let patience = if falls_short(self.fills.size(), filled) { LAST_WORD } else { 1 };
            if asked >= *self.inconsistent_since.get_or_insert(now) + settle_after.saturating_mul(patience) {
                if falls_short(self.fills.size(), filled) {
                    let missing = (filled - self.fills.size()).normalize();
                    tracing::warn!(event = "fills_missing", symbol, venue_id, %missing, "the order ends, and the venue has given no price for this part");
                }
                self.fills.give_up(filled);
                self.follow_fills(now);
            }
        }
        if !self.is_final() && (self.awaits_fills() || !self.saved.order.can_rest()) {
            self.query.due = None;
            self.query.again(LONGEST_RETRY, now);
        } else {
            self.query.tries = 0;
        }
    }
}
