//! The rules for all of one credential's orders. They are given the time and do no I/O.
//!
//! After any input, the driver calls [`Tracker::poll`] and carries out the steps.

mod cancels;
mod recovery;
mod sweeps;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::ended::Ended;
use super::fills::Source;
use super::journal::Entry;
use super::saved::Saved;
use super::tracked::{Retry, Tracked};
use super::{Order, OrderId, OrderState, Report};
use crate::error::CallError;
use crate::event::Event;
use crate::time::Time;
use crate::venue::Search;

/// How long an order that cannot rest, or that was cancelled, may take to end before we ask.
const PROMPTLY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) enum Step {
    Tell {
        owner: usize,
        events: Vec<Event>,
    },
    /// The owner's recovery is over, and these replace any order events that still wait for it.
    Replay {
        owner: usize,
        events: Vec<Event>,
    },
    /// With `totals`, the driver calls [`Tracker::handle_saved`] once the write has worked or failed.
    Save {
        owner: usize,
        entry: Entry,
        totals: Option<usize>,
    },
    Forget {
        owner: usize,
        id: OrderId,
    },
    Withdraw(OrderId),
    /// An order that had ended as never having arrived is at the venue after all.
    TurnedUp(OrderId),
    Query {
        id: OrderId,
        search: Search,
        asked: Time,
    },
    Cancel {
        id: OrderId,
        symbol: &'static str,
        /// Without it, the cancel names our own id.
        venue_id: Option<String>,
    },
    Sweep {
        symbols: BTreeSet<&'static str>,
        expected: Vec<OrderId>,
    },
}

/// What a query has shown of an order.
pub(super) enum Finding {
    Found(Report),
    Absent,
    /// It is absent, but the key that placed it is gone, and may have been another account's.
    NotThisKeys,
    /// It could be any of these, or none. `are_over` says that nothing more can come of them.
    Ambiguous {
        candidates: Vec<String>,
        are_over: bool,
    },
}

impl From<Option<Report>> for Finding {
    fn from(report: Option<Report>) -> Finding {
        report.map_or(Finding::Absent, Finding::Found)
    }
}

pub(super) struct Tracker {
    venue: &'static str,
    credential: &'static str,
    settle_after: Duration,
    pub(super) orders: HashMap<OrderId, Tracked>,
    /// With when each was placed.
    by_venue_id: HashMap<(&'static str, String), (OrderId, Timestamp)>,
    /// Whether those entries outlast their orders, until [`Tracker::forget_numbers`]. Without client ids,
    /// nothing else shows that a listed order is spoken for.
    pub keeps_numbers: bool,
    /// Orders whose owner has not acknowledged their end.
    current: BTreeSet<OrderId>,
    /// How many of the current ones are each owner's.
    backlogs: HashMap<usize, usize>,
    /// When an order has a query or a cancel due. One that has been called off since comes to nothing.
    agenda: BTreeSet<(Time, OrderId)>,
    ended: Ended,
    /// Owners that hear nothing until their orders are accounted for, and since when: never, until the journal has
    /// been read.
    recovering: BTreeMap<usize, Time>,
    /// When the venue last answered a query or a placement.
    answered_at: Time,
    /// When the venue last said of any call that it has failed, and may have acted first.
    pub troubled_at: Option<Time>,
    live_since: Option<Time>,
    sweep_at: Option<Time>,
    failed_sweeps: u32,
    /// Whether an order has turned up that the last catch-up could not cover.
    look_again: bool,
    /// How many orders have ended after a cancel was asked for.
    pub cancels_ended: u64,
    steps: Vec<Step>,
}

impl Tracker {
    pub fn new(venue: &'static str, credential: &'static str, settle_after: Duration) -> Tracker {
        Tracker {
            venue,
            credential,
            settle_after,
            orders: HashMap::new(),
            by_venue_id: HashMap::new(),
            keeps_numbers: false,
            current: BTreeSet::new(),
            backlogs: HashMap::new(),
            agenda: BTreeSet::new(),
            ended: Ended::default(),
            recovering: BTreeMap::new(),
            answered_at: Time(0),
            troubled_at: None,
            live_since: None,
            sweep_at: Some(Time(0)),
            failed_sweeps: 0,
            look_again: false,
            cancels_ended: 0,
            steps: Vec::new(),
        }
    }

    pub fn order(&self, id: &OrderId) -> Option<Order> {
        self.orders.get(id).map(|tracked| tracked.order(self.venue, self.credential))
    }

    pub(super) fn current(&self) -> impl DoubleEndedIterator<Item = &Tracked> + Clone {
        self.current.iter().filter_map(|id| self.orders.get(id))
    }

    /// Orders that fall due together are served first to last, so one that still waits is soonest found from the end.
    fn any_waits(&self, waits: impl Fn(&Tracked) -> bool) -> bool {
        self.current().rev().any(waits)
    }

    /// The orders that may be at the venue or on their way, with their owners.
    pub fn unfinished(&self) -> impl Iterator<Item = (usize, &OrderId, &'static str)> {
        self.current()
            .filter(|tracked| !tracked.is_final())
            .map(|tracked| (tracked.owner, &tracked.id, tracked.symbol))
    }

    /// How many of the owner's orders are unfinished, or have an end that it has yet to acknowledge.
    pub fn backlog(&self, owner: usize) -> usize {
        self.backlogs.get(&owner).copied().unwrap_or(0)
    }

    pub fn is_held(&self, id: &OrderId) -> bool {
        self.orders.get(id).is_some_and(|tracked| tracked.held)
    }

    /// Stops recognising ended orders that were placed before `horizon`, since their ids may be given out again.
    pub fn forget_numbers(&mut self, horizon: Timestamp) {
        let is_unfinished = |id: &OrderId| self.orders.get(id).is_some_and(|tracked| !tracked.is_final());
        self.by_venue_id.retain(|_, (id, placed)| *placed > horizon || is_unfinished(id));
    }

    fn forget_ended(&mut self, now: Time) {
        let may_turn_up = |id: &OrderId| self.orders.get(id).is_some_and(Tracked::may_turn_up);
        for id in self.ended.expire(now, may_turn_up) {
            if let Some(Tracked { symbol, saved: Saved { venue_id: Some(number), .. }, .. }) =
                self.orders.remove(&id)
                && !self.keeps_numbers
            {
                self.by_venue_id.remove(&(symbol, number));
            }
        }
    }

    /// Whether a placement or a cancel is still under way.
    pub fn is_writing(&self) -> bool {
        self.any_waits(|tracked| {
            tracked.sending
                || (tracked.cancel.is_pending() && !tracked.is_final() && !tracked.is_out_of_reach())
        })
    }

    /// Changes an order, and then does what follows from the change.
    pub(super) fn with(&mut self, id: &OrderId, change: impl FnOnce(&mut Tracked)) {
        let Some(tracked) = self.orders.get_mut(id) else { return };
        let (before, had_ended) = (tracked.journaled(), tracked.end_acknowledged);
        let had_number = tracked.saved.venue_id.is_some();
        let was_final = tracked.is_final();
        let never_arrived = tracked.never_arrived();
        change(tracked);
        if never_arrived && tracked.saved.venue_id.is_some() {
            self.steps.push(Step::TurnedUp(id.clone()));
        }
        self.cancels_ended += u64::from(tracked.unwanted && tracked.is_final() && !was_final);
        let new_number =
            tracked.saved.venue_id.as_ref().filter(|_| self.keeps_numbers && !had_number).cloned();
        let owner = tracked.owner;
        if let Some(venue_id) = &tracked.saved.venue_id {
            // A number that has come round again is the later order's.
            let own = (id.clone(), tracked.saved.placed);
            let known = self.by_venue_id.entry((tracked.symbol, venue_id.clone())).or_insert(own.clone());
            if known.1 < own.1 {
                *known = own;
            }
        }
        if tracked.unswept && tracked.state == Some(OrderState::Open) && !tracked.sending {
            (tracked.unswept, self.look_again) = (false, true);
        }
        let dues = [&tracked.query, &tracked.cancel].into_iter().filter_map(Retry::due);
        self.agenda.extend(dues.map(|due| (due, id.clone())));
        if !self.recovering.contains_key(&owner) && !tracked.awaits_journal() {
            let events = tracked.tell(self.venue, self.credential, false);
            self.steps.extend((!events.is_empty()).then_some(Step::Tell { owner, events }));
        }
        if !tracked.end_acknowledged {
            if had_ended {
                self.ended.remove(id);
            }
            *self.backlogs.entry(owner).or_default() += usize::from(self.current.insert(id.clone()));
        } else if self.current.remove(id) {
            self.backlogs.entry(owner).and_modify(|backlog| *backlog -= 1);
            self.ended.add(id.clone());
        }
        let had_entry = tracked.has_entry;
        tracked.has_entry = tracked.needs_entry();
        if tracked.has_entry && before != tracked.journaled() {
            let totals = tracked.awaits_journal().then_some(tracked.saved.totals.len());
            self.steps.push(Step::Save { owner, entry: tracked.entry(), totals });
        } else if had_entry && !tracked.has_entry {
            self.steps.push(Step::Forget { owner, id: id.clone() });
        }
        new_number.into_iter().for_each(|number| self.tell_twins(id, &number));
    }

    /// An order that is `held` was placed during its owner's recovery, and waits for the end of it.
    pub fn handle_new(&mut self, id: OrderId, owner: usize, mut saved: Saved, held: bool) {
        if self.keeps_numbers {
            self.note_numbers_of_twins(&mut saved);
        }
        let mut tracked = Tracked::new(id, owner, saved);
        (tracked.sending, tracked.unadmitted, tracked.held) = (true, true, held);
        self.insert(tracked);
    }

    fn insert(&mut self, mut tracked: Tracked) {
        tracked.has_entry = true;
        *self.backlogs.entry(tracked.owner).or_default() +=
            usize::from(self.current.insert(tracked.id.clone()));
        self.orders.insert(tracked.id.clone(), tracked);
    }

    pub fn handle_let_go(&mut self, id: &OrderId) {
        self.orders.get_mut(id).into_iter().for_each(|tracked| tracked.held = false);
    }

    /// The entry with which the order asks the journal for leave to go.
    pub fn handle_admission(&mut self, id: &OrderId) -> Option<Entry> {
        let tracked = self.orders.get_mut(id)?;
        (tracked.unadmitted, tracked.unheard) = (false, self.live_since.is_none());
        Some(tracked.entry())
    }

    /// The journal has denied the order, which may ask again.
    pub fn handle_denial(&mut self, id: &OrderId) {
        if let Some(tracked) = self.orders.get_mut(id) {
            tracked.unadmitted = true;
        }
    }

    pub fn handle_placed(&mut self, id: &OrderId, result: Result<Report, CallError>, now: Time) {
        let settle_after = self.settle_after;
        if result.is_ok() {
            self.answered_at = now;
        }
        self.with(id, |tracked| {
            (tracked.sending, tracked.held) = (false, false);
            match result {
                Ok(report) => tracked.apply(report, Source::Reply, now),
                Err(error) => tracked.failed(error, settle_after, now),
            }
            if !tracked.is_final() && !tracked.saved.order.can_rest() {
                tracked.query.by(now + PROMPTLY);
            }
        });
    }

    /// The order that a report is about, if it is one of ours.
    pub fn identify(&self, report: &Report) -> Option<OrderId> {
        // A test network that is reset hands out its ids again, so our own id counts for more.
        match report.client_id.as_deref().filter(|id| OrderId::looks_like_ours(id)) {
            Some(id) => Some(OrderId(id.into())).filter(|id| self.orders.contains_key(id)),
            None => {
                let (id, _) = self.by_venue_id.get(&(report.symbol, report.id.clone()))?;
                self.orders.get(id).is_none_or(|tracked| tracked.saved.may_match(report)).then(|| id.clone())
            }
        }
    }

    /// Takes news from the stream. Returns the owner, if the order is one of ours.
    pub fn handle_report(&mut self, report: Report, now: Time) -> Option<usize> {
        let id = self.identify(&report)?;
        let owner = self.orders.get(&id)?.owner;
        self.with(&id, |tracked| tracked.apply(report, Source::Stream, now));
        Some(owner)
    }

    pub fn handle_queried(
        &mut self,
        id: &OrderId,
        result: Result<Finding, CallError>,
        asked: Time,
        now: Time,
    ) {
        let is_this_order = |report: &Report| {
            report
                .client_id
                .as_deref()
                .is_none_or(|named| named == id.as_str() || !OrderId::looks_like_ours(named))
        };
        let settle_after = self.settle_after;
        let troubled_at = self.troubled_at;
        if result.is_ok() {
            self.answered_at = now;
        }
        self.with(id, |tracked| {
            tracked.query.returned();
            tracked.unanswered_since.take_if(|_| result.is_ok());
            // The stream of a venue in trouble trails as its queries do. Trouble just before the failure counts too.
            tracked.unheard |= troubled_at.is_some_and(|time| time + 2 * settle_after >= tracked.doubt_until);
            match result {
                Ok(Finding::Found(report)) if is_this_order(&report) => {
                    tracked.found(report, asked, settle_after, now)
                }
                Ok(Finding::NotThisKeys) => tracked.not_found_with_this_key(now),
                // Its symbol may be one that the venue does not have.
                Err(CallError::Rejected(_)) if tracked.is_final() => {
                    tracked.not_found(true, asked, settle_after, now)
                }
                Ok(Finding::Ambiguous { candidates, are_over }) => {
                    tracked.ambiguous(candidates, are_over);
                    tracked.not_found(false, asked, settle_after, now);
                }
                other => tracked.not_found(other.is_ok(), asked, settle_after, now),
            }
        });
    }

    pub fn handle_saved(&mut self, id: &OrderId, totals: usize) {
        self.with(id, |tracked| tracked.totals_journaled = tracked.totals_journaled.max(totals));
    }

    /// The owner's callback has returned for this event.
    pub fn handle_acknowledged(&mut self, owner: usize, event: &Event) {
        let owns = |id| self.orders.get(id).is_some_and(|tracked| tracked.owner == owner);
        match event {
            Event::Fill(fill) if owns(&fill.order) => {
                self.with(&fill.order, |tracked| _ = tracked.saved.acknowledged.insert(fill.id.clone()));
            }
            Event::Order(order) if order.state.is_final() && owns(&order.id) => {
                self.with(&order.id, |tracked| {
                    tracked.end_acknowledged |= tracked.state == Some(order.state)
                });
            }
            _ => {}
        }
    }

    /// The owner is gone, and does not want its orders back. Those still in doubt stay in the journal.
    pub fn handle_release(&mut self, owner: usize) {
        for id in self.current.clone() {
            self.with(&id, |tracked| {
                tracked.end_acknowledged |= tracked.owner == owner && tracked.state == Some(OrderState::Open);
            });
        }
    }

    pub fn poll(&mut self, now: Time) -> Vec<Step> {
        self.finish_recoveries(now);
        self.forget_ended(now);
        if std::mem::take(&mut self.look_again) {
            self.catch_up(self.live_since.is_some(), now);
        }
        while self.agenda.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, id)) = self.agenda.pop_first()
        {
            let Some(tracked) = self.orders.get_mut(&id) else { continue };
            if tracked.is_cancellable(!self.keeps_numbers) && tracked.cancel.start(now) {
                let venue_id = tracked.saved.venue_id.clone();
                self.steps.push(Step::Cancel { id: id.clone(), symbol: tracked.symbol, venue_id });
            }
            if tracked.query.start(now) {
                tracked.unanswered_since.get_or_insert(now);
                self.steps.push(Step::Query { id, search: tracked.search(now), asked: now });
            }
        }
        self.sweep_if_due(now);
        std::mem::take(&mut self.steps)
    }
}
