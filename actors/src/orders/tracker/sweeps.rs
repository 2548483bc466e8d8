//! Comparing our open orders with the venue's list, which shows what the stream has missed.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Step, Tracker};
use crate::backoff::doubling;
use crate::orders::fills::Source;
use crate::orders::{OrderId, Report};
use crate::time::Time;

/// Open orders are compared with the venue's list this often, while the stream is up and while it is not.
const SWEEP_WHEN_LIVE: Duration = Duration::from_secs(30);
const SWEEP_WHEN_DOWN: Duration = Duration::from_secs(1);
/// While the list cannot be had, the wait doubles up to this.
const SWEEP_WHEN_FAILING: Duration = Duration::from_secs(10);
/// Queries can trail the engine, so a catch-up is repeated after this long.
const SECOND_LOOK: Duration = Duration::from_secs(3);

impl Tracker {
    pub(super) fn sweep_if_due(&mut self, now: Time) {
        if self.sweep_at.is_some_and(|due| now >= due) {
            let open = self.current().filter(|tracked| {
                tracked.saved.venue_id.is_some() && !tracked.is_final() && !tracked.sending
            });
            let (symbols, expected): (BTreeSet<_>, Vec<_>) =
                open.map(|tracked| (tracked.symbol, tracked.id.clone())).unzip();
            self.sweep_at = expected.is_empty().then_some(now + SWEEP_WHEN_DOWN);
            self.steps.extend((!expected.is_empty()).then_some(Step::Sweep { symbols, expected }));
        }
    }

    /// `listed` is `None` if the sweep failed.
    pub fn handle_swept(&mut self, expected: Vec<OrderId>, listed: Option<Vec<Report>>, now: Time) {
        let settled = self.live_since.is_some_and(|since| now >= since + SECOND_LOOK) && listed.is_some();
        self.failed_sweeps = if listed.is_some() { 0 } else { self.failed_sweeps.saturating_add(1) };
        let wait = if settled {
            SWEEP_WHEN_LIVE
        } else {
            doubling(SWEEP_WHEN_DOWN, SWEEP_WHEN_FAILING, self.failed_sweeps)
        };
        self.sweep_at = Some(self.sweep_at.map_or(now + wait, |asked| asked.min(now + wait)));
        let Some(listed) = listed else { return };
        let mut missing: BTreeSet<_> = expected.into_iter().collect();
        for report in listed {
            let Some(id) = self.identify(&report) else { continue };
            missing.remove(&id);
            self.with(&id, |tracked| {
                tracked.apply(report, Source::Reply, now);
                tracked.listed(true, now);
            });
        }
        for id in missing {
            self.with(&id, |tracked| {
                tracked.listed(false, now);
                if !tracked.is_final() && !tracked.query.is_pending() {
                    tracked.query.by(now);
                }
            });
        }
    }

    /// The private stream has been confirmed, or has broken. Either way something may have been missed.
    pub fn handle_stream(&mut self, live: bool, now: Time) {
        self.catch_up(live, now);
        // A sweep covers only what the venue has named, so the others are looked at again once it has.
        for id in &self.current {
            if let Some(tracked) = self.orders.get_mut(id) {
                tracked.unswept =
                    tracked.sending || (tracked.saved.venue_id.is_none() && !tracked.is_final());
                tracked.unheard |= tracked.unswept;
            }
        }
    }

    pub(super) fn catch_up(&mut self, live: bool, now: Time) {
        self.live_since = live.then_some(now);
        self.sweep_at =
            Some(self.sweep_at.filter(|_| !live).map_or(now, |due| due.min(now + SWEEP_WHEN_DOWN)));
    }
}
