//! Orders, fills and balances, in the same form for every venue.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::error::{CallError, NotSent, Refusal};
use crate::event::{Event, Side, named};
use crate::pipeline::ORDER_DEADLINE;
use crate::topic::intern;

/// Our own name for an order, known before it is sent. Venues that take client ids are given this one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OrderId(pub(crate) Arc<str>);

impl OrderId {
    const PREFIX: &str = "ml";

    pub(crate) fn random() -> OrderId {
        OrderId(format!("{}{:032x}", Self::PREFIX, rand::random::<u128>()).into())
    }

    pub(crate) fn looks_like_ours(client_id: &str) -> bool {
        client_id.len() == Self::PREFIX.len() + 32 && client_id.starts_with(Self::PREFIX)
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for OrderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A sum of money in the quote currency, as opposed to a size in the base asset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount(pub Decimal);

/// How long a limit order stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeInForce {
    /// Until it is filled or cancelled.
    UntilCancelled,
    /// The same, but it is refused or cancelled if it would trade at once.
    PostOnly,
    /// What does not trade at once is cancelled.
    ImmediateOrCancel,
    /// It trades at once in full, or not at all.
    FillOrKill,
}

/// What an order asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OrderKind {
    /// A size, at a price or better.
    Limit {
        /// The size, in the base asset.
        size: Decimal,
        /// The worst price.
        price: Decimal,
    },
    /// A size, at any price.
    Market {
        /// The size, in the base asset.
        size: Decimal,
    },
    /// As much as a sum of money buys, at any price.
    Spend(Amount),
}

/// An order to be placed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct NewOrder {
    /// The instrument.
    pub symbol: String,
    /// Buying or selling.
    pub side: Side,
    /// What it asks for.
    pub kind: OrderKind,
    /// How long it stands. Only a limit order can have another than the default.
    pub time_in_force: TimeInForce,
    /// Further parameters of the venue's own.
    pub fields: Vec<(String, String)>,
    /// A note that comes back with the order's events, after a crash too. The venue does not see it.
    pub label: String,
    /// How long it may wait before it is dropped as not sent.
    pub deadline: Duration,
}

impl NewOrder {
    fn new(side: Side, symbol: &str, kind: OrderKind) -> NewOrder {
        let (symbol, time_in_force) = (symbol.trim().to_ascii_uppercase(), TimeInForce::UntilCancelled);
        NewOrder {
            symbol,
            side,
            kind,
            time_in_force,
            fields: Vec::new(),
            label: String::new(),
            deadline: ORDER_DEADLINE,
        }
    }

    /// A limit order for `size` at `price`.
    pub fn limit(side: Side, symbol: &str, size: Decimal, price: Decimal) -> NewOrder {
        NewOrder::new(side, symbol, OrderKind::Limit { size, price })
    }

    /// A market order for `size` of the base asset. Upbit cannot buy by size: see [`spend`](Self::spend).
    pub fn market(side: Side, symbol: &str, size: Decimal) -> NewOrder {
        NewOrder::new(side, symbol, OrderKind::Market { size })
    }

    /// A market buy for a sum of money.
    pub fn spend(symbol: &str, amount: Amount) -> NewOrder {
        NewOrder::new(Side::Buy, symbol, OrderKind::Spend(amount))
    }

    /// Makes a limit order post-only, immediate-or-cancel or fill-or-kill.
    pub fn time_in_force(self, time_in_force: TimeInForce) -> NewOrder {
        NewOrder { time_in_force, ..self }
    }

    /// Adds a parameter of the venue's own. It cannot replace one that Moorline sets.
    pub fn field(mut self, name: &str, value: impl fmt::Display) -> NewOrder {
        self.fields.push((name.to_owned(), value.to_string()));
        self
    }

    /// Sets the [`label`](Self::label).
    pub fn label(self, label: impl fmt::Display) -> NewOrder {
        NewOrder { label: label.to_string(), ..self }
    }

    /// Sets how long it may wait to be sent, instead of 5 s.
    pub fn deadline(self, deadline: Duration) -> NewOrder {
        NewOrder { deadline, ..self }
    }

    /// The size, unless it is a buy for a sum of money.
    pub fn size(&self) -> Option<Decimal> {
        match self.kind {
            OrderKind::Limit { size, .. } | OrderKind::Market { size } => Some(size),
            OrderKind::Spend(_) => None,
        }
    }

    /// The price, if it is a limit order.
    pub fn price(&self) -> Option<Decimal> {
        if let OrderKind::Limit { price, .. } = self.kind { Some(price) } else { None }
    }

    pub(crate) fn has_terms_of(&self, other: &NewOrder) -> bool {
        (&self.symbol, self.side, self.kind) == (&other.symbol, other.side, other.kind)
    }

    /// Whether it can stay on the book.
    pub fn can_rest(&self) -> bool {
        self.price().is_some()
            && matches!(self.time_in_force, TimeInForce::UntilCancelled | TimeInForce::PostOnly)
    }
}

/// Where an order stands. It only ever moves down this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OrderState {
    /// It was sent, and we do not yet know whether the venue has it. Do not place it again.
    Unknown,
    /// It is at the venue, and may be partly filled.
    Open,
    /// It has traded in full.
    Filled,
    /// It was cancelled or has expired, perhaps after trading in part.
    Cancelled,
    /// The venue refused it.
    Rejected,
    /// It never reached the venue.
    NotSent,
}
named!(OrderState {
    Unknown => "unknown", Open => "open", Filled => "filled",
    Cancelled => "cancelled", Rejected => "rejected", NotSent => "not_sent",
});

impl OrderState {
    /// Whether nothing more can happen to the order.
    pub fn is_final(self) -> bool {
        !matches!(self, OrderState::Unknown | OrderState::Open)
    }
}

/// An order's state at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Order {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The credential that it belongs to.
    pub credential: &'static str,
    /// The instrument.
    pub symbol: &'static str,
    /// Our id. For an order placed elsewhere, its client id or else the venue's.
    pub id: OrderId,
    /// The venue's id, once known.
    pub venue_id: Option<String>,
    /// Buying or selling.
    pub side: Side,
    /// The size, unless it is a buy for a sum of money.
    pub size: Option<Decimal>,
    /// The price, if it is a limit order.
    pub price: Option<Decimal>,
    /// Where it stands.
    pub state: OrderState,
    /// How much has traded. For a strategy's own order, it is the sum of the fills told before this event.
    pub filled_size: Decimal,
    /// The label that it was placed with.
    pub label: String,
    /// Why it is not sent, rejected or unknown.
    pub error: Option<CallError>,
}

/// One trade of an order.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fill {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The credential that it belongs to.
    pub credential: &'static str,
    /// The instrument.
    pub symbol: &'static str,
    /// The order that traded.
    pub order: OrderId,
    /// The label that the order was placed with.
    pub label: String,
    /// The venue's id for the fill, unique within its order.
    pub id: String,
    /// Buying or selling.
    pub side: Side,
    /// The price.
    pub price: Decimal,
    /// The size, in the base asset.
    pub size: Decimal,
    /// The fee and its currency, where the venue tells them.
    pub fee: Option<(Decimal, String)>,
    /// The venue's time.
    pub time: Timestamp,
    /// True after a crash or a restart, when this fill may have been told before.
    pub replayed: bool,
}

/// What an account holds of one currency.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Balance {
    /// The currency.
    pub currency: String,
    /// What can be spent.
    pub free: Decimal,
    /// What open orders have set aside.
    pub locked: Decimal,
}

/// What a venue says of an order, in a reply or on its stream.
#[derive(Debug, Clone)]
pub struct Report {
    /// The instrument.
    pub symbol: &'static str,
    /// The venue's id.
    pub id: String,
    /// The client id that it was placed with.
    pub client_id: Option<String>,
    /// Buying or selling.
    pub side: Side,
    /// The size, if this report gives it.
    pub size: Option<Decimal>,
    /// The limit price, if this report gives it.
    pub price: Option<Decimal>,
    /// `Open`, `Filled`, `Cancelled` or `Rejected`.
    pub state: OrderState,
    /// How much has traded in all.
    pub filled: Decimal,
    /// The fills that this report tells of, which need not be all.
    pub fills: Vec<Execution>,
    /// Why it was rejected, if it was and the venue says.
    pub refusal: Option<Refusal>,
}

/// A fill as a venue reports it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Execution {
    /// The venue's id, the same over REST and on the stream. A venue that has none leaves it empty, and
    /// gives all that has traded so far as one execution at the average price.
    pub id: String,
    /// The price.
    pub price: Decimal,
    /// The size.
    pub size: Decimal,
    /// The fee and its currency, if given.
    pub fee: Option<(Decimal, String)>,
    /// The venue's time.
    pub time: Timestamp,
}

impl Report {
    /// The order as far as this report tells, for one that we do not track.
    pub(crate) fn to_order(&self, venue: &'static str, credential: &'static str) -> Order {
        Order {
            venue,
            credential,
            symbol: self.symbol,
            id: OrderId(self.client_id.as_deref().unwrap_or(&self.id).into()),
            venue_id: Some(self.id.clone()),
            side: self.side,
            size: self.size,
            price: self.price,
            state: self.state,
            filled_size: self.filled,
            label: String::new(),
            error: self.refusal.clone().map(CallError::Rejected),
        }
    }
}

impl NewOrder {
    /// The event for an order that no desk would take.
    pub(crate) fn refused(self, venue: &'static str, id: OrderId, reason: NotSent) -> Event {
        Event::Order(Arc::new(Order {
            venue,
            credential: "",
            symbol: intern(&self.symbol),
            id,
            venue_id: None,
            side: self.side,
            size: self.size(),
            price: self.price(),
            state: OrderState::NotSent,
            filled_size: Decimal::ZERO,
            label: self.label,
            error: Some(reason.into()),
        }))
    }
}
