//! An order's entry in the journal, and the order as an entry gives it back.

use std::time::Duration;

use rust_decimal::Decimal;

use super::{DENIALS_NEEDED, Tracked};
use crate::error::{CallError, NotSent};
use crate::orders::caps::VenueOrderId;
use crate::orders::fills::Fills;
use crate::orders::journal::Entry;
use crate::orders::saved::{End, EndState, Saved};
use crate::orders::{OrderId, OrderState};
use crate::time::Time;

/// In a burst of fills, acknowledgements are journaled this many at a time, since each entry lists them all.
const JOURNALED_TOGETHER: usize = 100;

impl Tracked {
    /// An order of a dead process.
    pub fn inherit(
        id: OrderId,
        owner: usize,
        mut saved: Saved,
        settle_after: Duration,
        now: Time,
    ) -> Tracked {
        let end = saved.end.take();
        let sent_by = saved.sent_by.min(now);
        let mut tracked = Tracked::new(id, owner, saved);
        tracked.doubt_until = sent_by + settle_after;
        tracked.inherited = true;
        tracked.unheard = true;
        if let Some(End { state, reason, filled, fills, acknowledged }) = end {
            let state = OrderState::from(state);
            tracked.told = acknowledged.then_some((state, fills.len()));
            tracked.state = Some(state);
            tracked.error = reason.map(CallError::from);
            tracked.fills = Fills::restored(fills, filled);
            tracked.end_acknowledged = acknowledged;
            tracked.has_restored_end = true;
            tracked.denials = DENIALS_NEEDED;
            tracked.denied_since = Some(sent_by);
        }
        if !tracked.is_final() || tracked.never_arrived() {
            tracked.query.by(now);
        }
        tracked
    }

    pub fn never_arrived(&self) -> bool {
        matches!(self.error, Some(CallError::NotSent(NotSent::NeverArrived)))
    }

    /// An order that never arrived keeps its entry for as long as it is asked for, so that a restart asks on.
    pub fn needs_entry(&self) -> bool {
        !self.end_acknowledged || (self.never_arrived() && self.query.is_pending())
    }

    /// A fill that we named is not told until its id is in the journal. Otherwise a restart would cut the total
    /// differently, and tell that part again under another id.
    pub fn awaits_journal(&self) -> bool {
        self.totals_journaled < self.saved.totals.len() && !self.end_acknowledged
    }

    /// The value that has traded, once the order has ended in a way that leaves no doubt of it.
    fn traded(&self) -> Option<Decimal> {
        let is_in_doubt = self.may_turn_up() || matches!(self.error, Some(CallError::Ambiguous(_)));
        (self.is_final() && !is_in_doubt).then(|| self.fills.value())?
    }

    pub fn entry(&self) -> Entry {
        let end = self.state.and_then(EndState::of).map(|state| {
            let unacknowledged =
                self.fills.list.iter().filter(|fill| !self.saved.acknowledged.contains(&fill.id));
            End {
                state,
                reason: self.error.clone().map(Into::into),
                filled: self.fills.size(),
                fills: unacknowledged.cloned().collect(),
                acknowledged: self.end_acknowledged,
            }
        });
        Entry {
            id: self.id.to_string(),
            body: self.saved.text(end),
            open: !self.is_final(),
            venue_id: self.saved.venue_id.as_ref().map(|id| VenueOrderId::new(self.symbol, id)),
            traded: self.traded(),
        }
    }

    /// What the journal's entry must keep up with.
    pub fn journaled(&self) -> impl PartialEq + use<> {
        let done = self.saved.acknowledged.len();
        let in_burst = done >= JOURNALED_TOGETHER && done < self.fills.list.len();
        (
            self.saved.venue_id.is_some(),
            self.is_final().then_some((self.state, self.fills.list.len())),
            self.end_acknowledged,
            self.saved.unproven.is_some(),
            self.saved.totals.len(),
            (!self.unadmitted).then(|| self.saved.twins.version()),
            self.saved.rivalled,
            if in_burst { done - done % JOURNALED_TOGETHER } else { done },
        )
    }
}
