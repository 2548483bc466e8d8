//! What a strategy hears, in the same form from every venue.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::book::Book;
use crate::error::FeedError;
use crate::orders::{Fill, Order};
use crate::topic::{Channel, Interval, Topic};

/// Gives an enum without fields the lower-case names that users see.
macro_rules! named {
    ($type:ty { $($variant:ident => $name:literal),+ $(,)? }) => {
        impl $type {
            /// The name used in logs and JSON.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }
        }
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use named;

/// Buying or selling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// Buying the base asset.
    Buy,
    /// Selling the base asset.
    Sell,
}
named!(Side { Buy => "buy", Sell => "sell" });

/// How an event reached us.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Over the venue's socket.
    Stream,
    /// By a REST call: a poll, a refetch or a warm-up.
    Rest,
}
named!(Source { Stream => "stream", Rest => "rest" });

/// A public trade.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trade {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The instrument.
    pub symbol: &'static str,
    /// The venue's id. Not every venue's ids are in order, and where there are none it is the sequence.
    pub id: u64,
    /// The price.
    pub price: Decimal,
    /// The size, in the base asset.
    pub size: Decimal,
    /// The taker's side.
    pub side: Side,
    /// Grows as the symbol trades, on the same scale as [`Ticker::sequence`].
    pub sequence: u64,
    /// The venue's time.
    pub time: Timestamp,
    /// When we received it.
    pub received: Timestamp,
    /// Whether it was streamed or fetched.
    pub source: Source,
}

/// The best bid and ask. Neither is ever zero.
///
/// While a side is empty no quote comes. The subscription is `stale`, and [`FeedError::OneSided`] has the other side.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quote {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The instrument.
    pub symbol: &'static str,
    /// The highest bid.
    pub bid: Decimal,
    /// The size bid at that price.
    pub bid_size: Decimal,
    /// The lowest ask.
    pub ask: Decimal,
    /// The size offered at that price.
    pub ask_size: Decimal,
    /// On the same scale as [`Book::sequence`]; zero where the venue gives none.
    pub sequence: u64,
    /// The venue's time, if it gives one. Binance does not.
    pub time: Option<Timestamp>,
    /// When we received it.
    pub received: Timestamp,
    /// Whether it was streamed or fetched.
    pub source: Source,
}

/// The last price and the day's figures: the past 24 hours on Binance, since midnight UTC on Upbit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticker {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The instrument.
    pub symbol: &'static str,
    /// The price of the last trade.
    pub last: Decimal,
    /// The day's first price.
    pub open: Decimal,
    /// The day's highest price.
    pub high: Decimal,
    /// The day's lowest price.
    pub low: Decimal,
    /// The day's volume, in the base asset.
    pub volume: Decimal,
    /// The [`Trade::sequence`] of the last trade.
    pub sequence: u64,
    /// The venue's time.
    pub time: Timestamp,
    /// When we received it.
    pub received: Timestamp,
    /// Whether it was streamed or fetched.
    pub source: Source,
}

/// The trades of one period, summed up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Candle {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The instrument.
    pub symbol: &'static str,
    /// The period's length.
    pub interval: Interval,
    /// When the period begins, on the venue's clock.
    pub start: Timestamp,
    /// The first price.
    pub open: Decimal,
    /// The highest price.
    pub high: Decimal,
    /// The lowest price.
    pub low: Decimal,
    /// The last price.
    pub close: Decimal,
    /// The volume, in the base asset.
    pub volume: Decimal,
    /// True exactly once for each period, when its figures are final.
    pub closed: bool,
    /// When we received it.
    pub received: Timestamp,
    /// Whether it was streamed or fetched.
    pub source: Source,
}

/// A message from a venue that is not decoded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RawMessage {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The subscription that it belongs to.
    pub symbol: &'static str,
    /// The message, text or binary.
    pub data: Vec<u8>,
    /// When we received it.
    pub received: Timestamp,
}

/// Whether a subscription's data can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FeedState {
    /// Asked for, and not yet confirmed.
    Connecting,
    /// Streaming and up to date.
    Live,
    /// The last value may be old. Do not trade on it.
    Stale,
    /// The stream is down or stale, and REST polls stand in.
    Fallback,
    /// The market is outside its hours.
    Closed,
    /// It will not work until something is changed; see [`FeedChange::error`].
    Failed,
}
named!(FeedState {
    Connecting => "connecting", Live => "live", Stale => "stale",
    Fallback => "fallback", Closed => "closed", Failed => "failed",
});

/// A subscription has changed state.
#[derive(Debug, Clone)]
pub struct FeedChange {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The channel.
    pub channel: Channel,
    /// The instrument; empty for `orders`.
    pub symbol: &'static str,
    /// The new state.
    pub state: FeedState,
    /// Why it has failed, or why it is stale if the market itself is the cause.
    pub error: Option<FeedError>,
}

/// Events were lost at this point in a subscription.
///
/// On `orders` it marks a break in the private stream. The strategy's own orders are caught up after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// The channel.
    pub channel: Channel,
    /// The instrument; empty for `orders`.
    pub symbol: &'static str,
}

/// Anything that a strategy hears.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// A public trade.
    Trade(Trade),
    /// A new best bid or ask.
    Quote(Quote),
    /// A new state of the book.
    Book(Arc<Book>),
    /// New figures for the day.
    Ticker(Arc<Ticker>),
    /// A candle, forming or closed.
    Candle(Arc<Candle>),
    /// A subscription changed state.
    Feed(Arc<FeedChange>),
    /// Events were lost.
    Gap(Gap),
    /// An order changed state.
    Order(Arc<Order>),
    /// An order traded.
    Fill(Arc<Fill>),
    /// A message on the channel `raw`.
    Raw(Arc<RawMessage>),
    /// New orders have been halted, if `true`, or are allowed again. A client that is made during a halt hears it too.
    Halt(bool),
}

impl actix::Message for Event {
    type Result = ();
}

impl Event {
    #[inline]
    pub(crate) fn origin(&self) -> (&'static str, Topic) {
        let (venue, channel, symbol) = match self {
            Event::Trade(trade) => (trade.venue, Channel::Trades, trade.symbol),
            Event::Quote(quote) => (quote.venue, Channel::Quotes, quote.symbol),
            Event::Book(book) => (book.venue, Channel::Book, book.symbol),
            Event::Ticker(ticker) => (ticker.venue, Channel::Ticker, ticker.symbol),
            Event::Candle(candle) => (candle.venue, Channel::Candles(candle.interval), candle.symbol),
            Event::Feed(change) => (change.venue, change.channel, change.symbol),
            Event::Gap(gap) => (gap.venue, gap.channel, gap.symbol),
            Event::Order(order) => (order.venue, Channel::Orders, order.symbol),
            Event::Fill(fill) => (fill.venue, Channel::Orders, fill.symbol),
            Event::Raw(raw) => (raw.venue, Channel::Raw, raw.symbol),
            Event::Halt(_) => ("", Channel::Orders, ""),
        };
        (venue, Topic { channel, symbol })
    }

    /// The venue and credential of an order event.
    #[inline]
    pub(crate) fn desk(&self) -> Option<(&'static str, &'static str)> {
        match self {
            Event::Order(order) => Some((order.venue, order.credential)),
            Event::Fill(fill) => Some((fill.venue, fill.credential)),
            _ => None,
        }
    }

    pub(crate) fn feed(
        venue: &'static str,
        topic: Topic,
        state: FeedState,
        error: Option<FeedError>,
    ) -> Event {
        Event::Feed(Arc::new(FeedChange {
            venue,
            channel: topic.channel,
            symbol: topic.symbol,
            state,
            error,
        }))
    }

    pub(crate) fn gap(venue: &'static str, topic: Topic) -> Event {
        Event::Gap(Gap { venue, channel: topic.channel, symbol: topic.symbol })
    }
}

/// A subscription's newest value.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Latest {
    /// The value.
    pub event: Event,
    /// How long ago it arrived.
    pub age: Duration,
    /// The subscription's state now.
    pub state: FeedState,
}
