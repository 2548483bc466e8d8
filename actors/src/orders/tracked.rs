//! The life of one order: what is known of it, what its owner has been told, and what to ask next.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::caps::VenueOrderId;
use super::journal::Entry;
use super::twins::Twins;
use super::{Execution, Fill, NewOrder, Order, OrderId, OrderState, Report};
use crate::backoff::doubling;
use crate::error::{CallError, NotSent};
use crate::event::Event;
use crate::time::Time;
use crate::topic::intern;
use crate::venue::Search;

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// The longest wait between queries while an order is in doubt, and after that.
const EAGER_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// The waits reach `EAGER_RETRY` after this many tries.
const EAGER_TRIES: u32 = 4;
/// "No such order" must be the answer this often.
const DENIALS_NEEDED: u32 = 3;
/// Queries trail much further while a venue is in trouble, so the last word takes this many settling times.
const LAST_WORD: u32 = 20;
/// In a burst of fills, acknowledgements are journaled this many at a time, since each entry lists them all.
const JOURNALED_TOGETHER: usize = 100;

/// What the journal keeps of an order.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Saved {
    pub order: NewOrder,
    /// The name of the credential that placed it.
    pub credential: String,
    pub placed: Timestamp,
    /// Until when, on the host's clock, it could still have been sent.
    pub sent_by: Time,
    pub venue_id: Option<String>,
    /// Fills whose callback has returned.
    pub acknowledged: BTreeSet<String>,
    /// The ids that we gave to fills which the venue tells only as a total.
    pub totals: BTreeSet<String>,
    /// Until it has a number, our other orders that it could be taken for.
    #[serde(default)]
    pub twins: Twins,
    /// Whether it has been found to be ambiguous. What showed that may be gone by the next look.
    #[serde(default)]
    pub rivalled: bool,
}

impl Saved {
    pub fn new(order: NewOrder, credential: &str, placed: Timestamp, sent_by: Time) -> Saved {
        let (credential, (acknowledged, totals, twins)) = (credential.to_owned(), Default::default());
        Saved {
            order,
            credential,
            placed,
            sent_by,
            venue_id: None,
            acknowledged,
            totals,
            twins,
            rivalled: false,
        }
    }
}

/// A question that is asked again, ever more slowly, until it is dropped.
#[derive(Debug, Default)]
pub(super) struct Retry {
    due: Option<Time>,
    out: bool,
    tries: u32,
}

impl Retry {
    pub fn by(&mut self, time: Time) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub fn again(&mut self, longest: Duration, now: Time) {
        self.tries = self.tries.saturating_add(1);
        self.by(now + doubling(FIRST_RETRY, longest, self.tries));
    }

    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn is_pending(&self) -> bool {
        self.due.is_some() || self.out
    }

    pub fn start(&mut self, now: Time) -> bool {
        let starts = !self.out && self.due.take_if(|due| *due <= now).is_some();
        self.out |= starts;
        starts
    }

    pub fn returned(&mut self) {
        self.out = false;
    }
}

#[derive(Debug)]
pub(super) struct Tracked {
    pub id: OrderId,
    pub owner: usize,
    pub symbol: &'static str,
    pub saved: Saved,
    /// Whether its placement has yet to return.
    pub sending: bool,
    /// Whether it was placed during its owner's recovery, which it waits for and is no part of.
    pub held: bool,
    /// Whether it has yet to be put to the journal, which must not hear of it sooner.
    pub unadmitted: bool,
    /// Whether the stream may have missed its arrival.
    pub unheard: bool,
    /// Whether the stream broke or came up while the venue had yet to name it.
    pub unswept: bool,
    /// `None` until anything is known.
    pub state: Option<OrderState>,
    error: Option<CallError>,
    fills: Vec<Execution>,
    /// The ids of `fills`, and the sum of their sizes.
    fill_ids: HashSet<String>,
    filled: Decimal,
    /// Whether it is from a dead process. That may have told any of its fills, however late we hear of one.
    pub inherited: bool,
    /// The most that any report has said was filled, and the final state that one has given.
    reported_filled: Decimal,
    reported_end: Option<OrderState>,
    /// How many fills, and which state with how many fills, the owner has been sent.
    told_fills: usize,
    told: Option<(OrderState, usize)>,
    pub end_acknowledged: bool,
    /// How many of `saved.totals` the journal has answered for.
    pub totals_journaled: usize,
    /// Whether the venue has answered for it in this process's life.
    pub confirmed: bool,
    /// Until then, "no such order" proves nothing.
    pub doubt_until: Time,
    /// For an unheard order that has been denied past that: until when it is asked for all the same.
    patient_until: Time,
    /// How often, and since when, that has been the venue's only answer.
    denials: u32,
    denied_since: Option<Time>,
    pub query: Retry,
    pub cancel: Retry,
    /// Whether a cancel was ever asked for. It still holds if an order that we had given up on turns up.
    pub unwanted: bool,
}

impl Tracked {
    pub fn new(id: OrderId, owner: usize, saved: Saved) -> Tracked {
        Tracked {
            id,
            owner,
            symbol: intern(&saved.order.symbol),
            totals_journaled: saved.totals.len(),
            saved,
            sending: false,
            held: false,
            unadmitted: false,
            unheard: false,
            unswept: false,
            state: None,
            error: None,
            fills: Vec::new(),
            fill_ids: HashSet::new(),
            filled: Decimal::ZERO,
            inherited: false,
            reported_filled: Decimal::ZERO,
            reported_end: None,
            told_fills: 0,
            told: None,
            end_acknowledged: false,
            confirmed: false,
            doubt_until: Time(0),
            patient_until: Time(0),
            denials: 0,
            denied_since: None,
            query: Retry::default(),
            cancel: Retry::default(),
            unwanted: false,
        }
    }

    pub fn is_final(&self) -> bool {
        self.state.is_some_and(OrderState::is_final)
    }

    /// Whether its end is our own conclusion, and not what the venue has said of it.
    fn is_presumed_ended(&self) -> bool {
        self.is_final() && (self.saved.venue_id.is_none() || matches!(self.error, Some(CallError::Forgotten)))
    }

    /// Whether we gave up on it for want of an answer, so that it may be at the venue after all.
    pub fn may_turn_up(&self) -> bool {
        matches!(self.error, Some(CallError::NotSent(NotSent::NeverArrived) | CallError::Forgotten))
    }

    fn lacks_fills(&self) -> bool {
        self.filled < self.reported_filled
    }

    /// A fill that we named is not told until its id is in the journal. Otherwise a restart would cut the total
    /// differently, and tell that part again under another id.
    pub fn awaits_journal(&self) -> bool {
        self.totals_journaled < self.saved.totals.len() && !self.end_acknowledged
    }

    /// The value that has traded, once the order has ended in a way that leaves no doubt of it.
    fn traded(&self) -> Option<Decimal> {
        let is_certain =
            self.is_final() && !self.may_turn_up() && !matches!(self.error, Some(CallError::Ambiguous(_)));
        let values = self.fills.iter().map(|fill| fill.price.saturating_mul(fill.size));
        is_certain.then(|| values.fold(Decimal::ZERO, Decimal::saturating_add))
    }

    pub fn entry(&self) -> Entry {
        Entry {
            id: self.id.to_string(),
            body: serde_json::to_string(&self.saved).unwrap_or_default(),
            open: !self.is_final(),
            venue_id: self.saved.venue_id.as_ref().map(|id| VenueOrderId::new(self.symbol, id)),
            traded: self.traded(),
        }
    }

    /// What the journal's entry must keep up with.
    pub fn journaled(&self) -> impl PartialEq + use<> {
        let done = self.saved.acknowledged.len();
        let in_burst = done >= JOURNALED_TOGETHER && done < self.fills.len();
        (
            self.saved.venue_id.is_some(),
            self.is_final(),
            self.saved.totals.len(),
            (!self.unadmitted).then(|| self.saved.twins.version()),
            self.saved.rivalled,
            if in_burst { done - done % JOURNALED_TOGETHER } else { done },
        )
    }

    /// Whether it is still worth cancelling, and can be named to the venue.
    pub fn is_cancellable(&self) -> bool {
        self.saved.venue_id.is_some() && self.reported_end.is_none()
    }

    pub fn search(&self, now: Time) -> Search {
        let intent = Some((self.saved.order.clone(), self.saved.placed));
        Search {
            symbol: self.symbol,
            id: self.saved.venue_id.clone(),
            client_id: self.id.to_string(),
            intent,
            conclusive: now >= self.doubt_until.max(self.patient_until) && !self.is_final(),
        }
    }

    /// Takes a report from any source, in any order. Nothing that is known is ever taken back.
    pub fn apply(&mut self, report: Report, now: Time) {
        // The venue's word outranks our conclusion that it has no such order.
        if self.is_presumed_ended() {
            (self.state, self.end_acknowledged) = (None, false);
            if self.unwanted {
                self.cancel.by(now);
            }
        }
        (self.saved.venue_id, self.denials, self.denied_since) = (Some(report.id), 0, None);
        self.saved.twins = Twins::default();
        let known = self.fills.len();
        for fill in report.fills {
            if fill.id.is_empty() {
                super::totals::add_total(&mut self.fills, &self.saved.totals, &fill);
                self.saved.totals.extend(self.fills[known..].iter().map(|fill| fill.id.clone()));
            } else if self.fill_ids.insert(fill.id.clone()) {
                self.fills.push(fill);
            }
        }
        self.filled = self.fills[known..].iter().fold(self.filled, |sum, fill| sum.saturating_add(fill.size));
        self.reported_filled = self.reported_filled.max(report.filled);
        self.reported_end = self.reported_end.or(Some(report.state).filter(|state| state.is_final()));
        // The end is told only after every fill, so that a strategy's sums are right when it hears it.
        if self.lacks_fills() {
            self.query.by(now + FIRST_RETRY);
        } else if !self.is_final() {
            self.state = Some(self.reported_end.unwrap_or(OrderState::Open));
            self.confirmed = true;
            self.error = report.refusal.map(CallError::Rejected);
        }
        if self.is_final() {
            (self.query.due, self.cancel.due) = (None, None);
        }
    }

    /// Its placement failed, or may have. A report that came first counts for more.
    pub fn failed(&mut self, error: CallError, settle_after: Duration, now: Time) {
        if self.saved.venue_id.is_some() {
            return;
        }
        self.state = Some(match error {
            CallError::NotSent(_) => OrderState::NotSent,
            CallError::Rejected(_) | CallError::Throttled { .. } | CallError::BadCredential(_) => {
                OrderState::Rejected
            }
            _ => OrderState::Unknown,
        });
        self.error = Some(error);
        if self.is_final() {
            self.cancel.due = None;
        } else {
            self.doubt_until = now + settle_after;
            self.query.again(EAGER_RETRY, now);
        }
    }

    /// A query that was asked at `asked` has come back without a report: `denied`, or it failed.
    pub fn not_found(&mut self, denied: bool, asked: Time, settle_after: Duration, now: Time) {
        self.denials = self.denials.saturating_add(denied.into());
        self.denied_since = denied.then(|| self.denied_since.unwrap_or(asked));
        let denied_for = self.denied_since.map_or(Duration::ZERO, |since| asked - since);
        let absent = denied && self.denials >= DENIALS_NEEDED && asked >= self.doubt_until;
        let last_word = absent && denied_for >= settle_after.saturating_mul(LAST_WORD);
        // One that the venue once had and now denies is not worth holding up a start for.
        self.confirmed |= absent;
        if absent && self.saved.venue_id.is_none() && !self.is_final() {
            // With queries as the only witness, a venue in trouble could have us place it a second time.
            let patient_until = self.doubt_until + settle_after.saturating_mul(LAST_WORD - 1);
            if self.unheard && asked < patient_until {
                (self.patient_until, self.query.tries) = (patient_until, 0);
                return self
                    .query
                    .by((now + (asked - self.doubt_until).max(settle_after)).min(patient_until));
            }
            self.failed(NotSent::NeverArrived.into(), Duration::ZERO, now);
        }
        if self.is_final() {
            // A stream can drop a message too, and then nothing else would bring an order that queries were slow to show.
            if self.is_presumed_ended() && !last_word {
                self.query.by(now + denied_for.max(settle_after).max(FIRST_RETRY));
            }
        } else if last_word {
            self.state = Some(self.reported_end.unwrap_or(OrderState::Cancelled));
            (self.error, self.cancel.due) = (Some(CallError::Forgotten), None);
        } else {
            // Once the venue answers, the end is a few queries away, however many have failed.
            let is_near = denied && !absent;
            if is_near {
                self.query.tries = self.query.tries.min(EAGER_TRIES);
            }
            let in_doubt = now < self.doubt_until + EAGER_RETRY || is_near;
            self.query.again(if in_doubt { EAGER_RETRY } else { LONGEST_RETRY }, now);
        }
    }

    /// A query has found orders that it cannot be told from. Its owner hears of that once, and of its end.
    pub fn ambiguous(&mut self, candidates: Vec<String>, are_over: bool) {
        let is_news = are_over || !matches!(self.error, Some(CallError::Ambiguous(_)));
        if self.saved.venue_id.is_none() && is_news {
            let state = if are_over { OrderState::Cancelled } else { OrderState::Unknown };
            (self.state, self.error, self.told) = (Some(state), Some(CallError::Ambiguous(candidates)), None);
            (self.confirmed, self.saved.rivalled) = (true, true);
            self.cancel.due.take_if(|_| are_over);
        }
    }

    /// A query has come back with a report, which has been applied.
    pub fn found(&mut self, now: Time) {
        if self.lacks_fills() || (!self.is_final() && !self.saved.order.can_rest()) {
            self.query.due = None;
            self.query.again(LONGEST_RETRY, now);
        } else {
            self.query.tries = 0;
        }
    }

    pub fn order(&self, venue: &'static str, credential: &'static str) -> Order {
        let order = &self.saved.order;
        Order {
            venue,
            credential,
            symbol: self.symbol,
            id: self.id.clone(),
            venue_id: self.saved.venue_id.clone(),
            side: order.side,
            size: order.size(),
            price: order.price(),
            state: self.state.unwrap_or(OrderState::Unknown),
            filled_size: self.filled,
            label: order.label.clone(),
            error: self.error.clone(),
        }
    }

    /// Forgets what was sent and not acknowledged, so that it is told again.
    pub fn untell(&mut self) {
        self.told_fills = 0;
        self.told = self.told.filter(|_| self.end_acknowledged);
    }

    /// The events that the owner has not been sent: new fills, and then any change of state.
    pub fn tell(&mut self, venue: &'static str, credential: &'static str, replayed: bool) -> Vec<Event> {
        let untold =
            self.fills[self.told_fills..].iter().filter(|fill| !self.saved.acknowledged.contains(&fill.id));
        let fill = |fill: &Execution| Fill {
            venue,
            credential,
            symbol: self.symbol,
            order: self.id.clone(),
            label: self.saved.order.label.clone(),
            id: fill.id.clone(),
            side: self.saved.order.side,
            price: fill.price,
            size: fill.size,
            fee: fill.fee.clone(),
            time: fill.time,
            replayed: replayed || self.inherited,
        };
        let mut events: Vec<_> = untold.map(|untold| Event::Fill(Arc::new(fill(untold)))).collect();
        self.told_fills = self.fills.len();
        // After a restart the owner must hear of every order that may be out there.
        let state = self.state.or(Some(OrderState::Unknown).filter(|_| replayed));
        let now_told = state.map(|state| (state, self.fills.len()));
        if now_told.is_some() && now_told != self.told {
            self.told = now_told;
            events.push(Event::Order(Arc::new(self.order(venue, credential))));
        }
        events
    }
}
