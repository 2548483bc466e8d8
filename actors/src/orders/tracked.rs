//! The life of one order: what is known of it, what its owner has been told, and what to ask next.

mod journaling;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use super::fills::Fills;
use super::saved::Saved;
use super::{Execution, Fill, Order, OrderId, OrderState};
use crate::backoff::doubling;
use crate::error::{CallError, NotSent, Refusal};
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

    pub fn call_off(&mut self) {
        self.due = None;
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
    fills: Fills,
    /// Whether it is from a dead process. That may have told any of its fills, however late we hear of one.
    pub inherited: bool,
    /// Whether its end was read from the journal.
    has_restored_end: bool,
    /// Whether the journal has an entry for it, or is about to.
    pub has_entry: bool,
    /// The final state that a report has given.
    reported_end: Option<OrderState>,
    /// The venue's reason for that, until the order has ended.
    refusal: Option<Refusal>,
    /// Since when queries have shown its end with fills that do not add up.
    inconsistent_since: Option<Time>,
    /// Whether a report has called it filled with less than we sent. Only the list of open orders can then tell.
    is_shrunken: bool,
    /// The first and the last time of an unbroken run in which that list has lacked it.
    unlisted: Option<(Time, Time)>,
    /// Since when it has been asked for without an answer.
    pub unanswered_since: Option<Time>,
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
            fills: Fills::default(),
            inherited: false,
            has_restored_end: false,
            has_entry: false,
            reported_end: None,
            refusal: None,
            inconsistent_since: None,
            is_shrunken: false,
            unlisted: None,
            unanswered_since: None,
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
    pub fn is_presumed_ended(&self) -> bool {
        self.is_final() && (self.saved.venue_id.is_none() || matches!(self.error, Some(CallError::Forgotten)))
    }

    /// Whether we gave up on it for want of an answer, so that it may be at the venue after all.
    pub fn may_turn_up(&self) -> bool {
        matches!(self.error, Some(CallError::NotSent(NotSent::NeverArrived) | CallError::Forgotten))
    }

    /// Whether it is still worth cancelling, and can be named to the venue.
    pub fn is_cancellable(&self, has_client_ids: bool) -> bool {
        let can_be_named = match has_client_ids {
            true => self.saved.venue_id.is_some() || !self.is_final(),
            // If it is another account's, its number may be another order's in this one.
            false => self.saved.venue_id.is_some() && self.saved.unproven.is_none(),
        };
        can_be_named && self.reported_end.is_none()
    }

    /// Whether its key has been replaced, and the new one does not find it.
    pub fn is_out_of_reach(&self) -> bool {
        self.confirmed && self.saved.unproven.as_ref().is_some_and(|unproven| unproven.is_key_gone)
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
        // Only an unbroken run of denials ends an order. Once it has ended, they only say how long to go on asking.
        self.denied_since = (denied || self.is_final()).then(|| self.denied_since.unwrap_or(asked));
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
                let left = settle_after.saturating_mul(LAST_WORD).saturating_sub(denied_for);
                self.query.by(now + denied_for.min(left).max(settle_after).max(FIRST_RETRY));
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

    /// A query has not found it, with a key that may be another account's. That proves nothing, however often.
    pub fn not_found_with_this_key(&mut self, now: Time) {
        if !self.is_final() {
            let cause = "the key that placed it has been replaced, and the new one does not find it. It never arrived, or \
                         the old key was another account's; check there, then stop and run `moorline order forget`";
            self.state = Some(OrderState::Unknown);
            self.error = Some(CallError::Unknown(cause.into()));
            self.confirmed = true;
            self.query.again(LONGEST_RETRY, now);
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
            filled_size: self.fills.size(),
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
        let untold = self.fills.list[self.told_fills..]
            .iter()
            .filter(|fill| !self.saved.acknowledged.contains(&fill.id));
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
        self.told_fills = self.fills.list.len();
        // After a restart the owner must hear of every order that may be out there.
        let state = self.state.or(Some(OrderState::Unknown).filter(|_| replayed));
        let now_told = state.map(|state| (state, self.fills.list.len()));
        if now_told.is_some() && now_told != self.told {
            self.told = now_told;
            events.push(Event::Order(Arc::new(self.order(venue, credential))));
        }
        events
    }
}
