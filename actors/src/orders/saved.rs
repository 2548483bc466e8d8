//! What the journal keeps of an order.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::ownership::{Origin, Unproven};
use super::twins::Twins;
use super::{Execution, NewOrder, OrderState};
use crate::error::{CallError, NotSent, Refusal};
use crate::time::Time;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Saved {
    pub order: NewOrder,
    /// The name of the credential that placed it.
    pub credential: String,
    /// The key that placed it, or has found it. Format 1 has none.
    #[serde(default)]
    pub key: Option<Origin>,
    /// What tells its settings file from any other, wherever that is moved to.
    #[serde(default)]
    pub file: Option<String>,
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
    /// Its end, as read from the journal. [`Saved::text`] is given the one to write.
    #[serde(default, skip_serializing)]
    pub end: Option<End>,
    /// Set for as long as it may be another account's than that of the key which has taken it over.
    #[serde(skip)]
    pub unproven: Option<Box<Unproven>>,
}

impl Saved {
    pub fn new(order: NewOrder, credential: &str, placed: Timestamp, sent_by: Time) -> Saved {
        Saved {
            order,
            credential: credential.to_owned(),
            key: None,
            file: None,
            placed,
            sent_by,
            venue_id: None,
            acknowledged: BTreeSet::new(),
            totals: BTreeSet::new(),
            twins: Twins::default(),
            rivalled: false,
            end: None,
            unproven: None,
        }
    }

    /// Reads an entry's body. `is_open` is the entry's own flag.
    pub fn read(body: &str, is_open: bool) -> serde_json::Result<Saved> {
        let mut saved: Saved = serde_json::from_str(body)?;
        // Format 1 says only that it has ended. If the venue never named it, it ended without reaching the books.
        if !is_open && saved.end.is_none() && saved.venue_id.is_none() && !saved.rivalled {
            saved.end = Some(End {
                state: EndState::NotSent,
                reason: Some(Reason::NeverArrived),
                filled: Decimal::ZERO,
                fills: Vec::new(),
                acknowledged: false,
            });
        }
        Ok(saved)
    }

    pub fn text(&self, end: Option<End>) -> String {
        #[derive(Serialize)]
        struct Body<'a> {
            #[serde(flatten)]
            saved: &'a Saved,
            #[serde(skip_serializing_if = "Option::is_none")]
            end: Option<End>,
        }
        serde_json::to_string(&Body { saved: self, end }).unwrap_or_default()
    }
}

/// How an order ended. It is enough to tell the owner after a restart, without the venue.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct End {
    pub state: EndState,
    pub reason: Option<Reason>,
    pub filled: Decimal,
    /// The fills whose callback has not returned.
    pub fills: Vec<Execution>,
    /// Whether the owner has heard it. Such an entry is kept only while its order may turn up.
    pub acknowledged: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum EndState {
    Filled,
    Cancelled,
    Rejected,
    NotSent,
}

impl EndState {
    pub fn of(state: OrderState) -> Option<EndState> {
        match state {
            OrderState::Unknown | OrderState::Open => None,
            OrderState::Filled => Some(EndState::Filled),
            OrderState::Cancelled => Some(EndState::Cancelled),
            OrderState::Rejected => Some(EndState::Rejected),
            OrderState::NotSent => Some(EndState::NotSent),
        }
    }
}

impl From<EndState> for OrderState {
    fn from(state: EndState) -> OrderState {
        match state {
            EndState::Filled => OrderState::Filled,
            EndState::Cancelled => OrderState::Cancelled,
            EndState::Rejected => OrderState::Rejected,
            EndState::NotSent => OrderState::NotSent,
        }
    }
}

/// The error of an order that has ended. A wait is not kept, since it is stale by the next start.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    Rejected(u16, String, String),
    BadCredential(u16, String, String),
    Throttled(u16),
    Ambiguous(Vec<String>),
    Forgotten,
    NeverArrived,
    Deadline,
    Halted,
    Withdrawn,
    Stopped,
    OverCap(String),
    Unreachable(String),
    /// Any other reason for not sending it, in words.
    Other(String),
}

impl From<CallError> for Reason {
    fn from(error: CallError) -> Reason {
        match error {
            CallError::Rejected(Refusal { status, code, message }) => Reason::Rejected(status, code, message),
            CallError::BadCredential(Refusal { status, code, message }) => {
                Reason::BadCredential(status, code, message)
            }
            CallError::Throttled { status, .. } => Reason::Throttled(status),
            CallError::Ambiguous(candidates) => Reason::Ambiguous(candidates),
            CallError::Forgotten => Reason::Forgotten,
            CallError::NotSent(NotSent::NeverArrived) => Reason::NeverArrived,
            CallError::NotSent(NotSent::Deadline { .. }) => Reason::Deadline,
            CallError::NotSent(NotSent::Halted) => Reason::Halted,
            CallError::NotSent(NotSent::Withdrawn) => Reason::Withdrawn,
            CallError::NotSent(NotSent::Stopped) => Reason::Stopped,
            CallError::NotSent(NotSent::OverCap(cause)) => Reason::OverCap(cause),
            CallError::NotSent(NotSent::Unreachable(cause)) => Reason::Unreachable(cause),
            CallError::NotSent(other) => Reason::Other(other.to_string()),
            other => Reason::Other(other.to_string()),
        }
    }
}

impl From<Reason> for CallError {
    fn from(reason: Reason) -> CallError {
        let retry_in = Duration::ZERO;
        match reason {
            Reason::Rejected(status, code, message) => CallError::Rejected(Refusal { status, code, message }),
            Reason::BadCredential(status, code, message) => {
                CallError::BadCredential(Refusal { status, code, message })
            }
            Reason::Throttled(status) => CallError::Throttled { status, retry_in },
            Reason::Ambiguous(candidates) => CallError::Ambiguous(candidates),
            Reason::Forgotten => CallError::Forgotten,
            Reason::NeverArrived => NotSent::NeverArrived.into(),
            Reason::Deadline => NotSent::Deadline { retry_in }.into(),
            Reason::Halted => NotSent::Halted.into(),
            Reason::Withdrawn => NotSent::Withdrawn.into(),
            Reason::Stopped => NotSent::Stopped.into(),
            Reason::OverCap(cause) => NotSent::OverCap(cause).into(),
            Reason::Unreachable(cause) => NotSent::Unreachable(cause).into(),
            Reason::Other(cause) => NotSent::Invalid(cause).into(),
        }
    }
}
