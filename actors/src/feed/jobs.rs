//! What the feed's rules ask of REST, and what they get back.

use jiff::Timestamp;

use crate::book::Book;
use crate::error::FeedError;
use crate::event::{Candle, Event, Trade};
use crate::time::Time;
use crate::topic::{Channel, Interval, Topic};
use crate::venue::Cursor;

/// Something to ask of REST.
#[derive(Debug, Clone)]
pub(crate) enum Job {
    /// Whether the venue has the symbols of these new subscriptions.
    Listed(Vec<Topic>),
    /// Whether these topics' symbols trade.
    Statuses(Vec<Topic>),
    /// The present values of `channel`, for these topics' sake. As a `fallback` it stands in for them.
    Poll {
        channel: Channel,
        topics: Vec<Topic>,
        fallback: bool,
        asked: Time,
    },
    Trades {
        symbol: &'static str,
        cursor: Cursor,
        background: bool,
    },
    Candles {
        symbol: &'static str,
        interval: Interval,
        start: Timestamp,
        end: Timestamp,
    },
    History {
        symbol: &'static str,
        interval: Interval,
        end: Timestamp,
        count: usize,
        subscriber: usize,
    },
    Snapshot {
        symbol: &'static str,
    },
}

impl Job {
    /// What it fetches, for the log.
    pub fn name(&self) -> &'static str {
        match self {
            Job::Listed(_) | Job::Statuses(_) => "symbols",
            Job::Poll { channel: Channel::Ticker, .. } => "tickers",
            Job::Poll { channel: Channel::Book, .. } | Job::Snapshot { .. } => "books",
            Job::Poll { .. } => "quotes",
            Job::Trades { .. } => "trades",
            Job::Candles { .. } | Job::History { .. } => "candles",
        }
    }
}

/// What a job found.
#[derive(Debug)]
pub(crate) enum Fetched {
    /// The topics whose symbols are unknown or do not trade.
    Objections(Vec<(Topic, FeedError)>),
    Polled(Vec<Event>),
    Trades(Vec<Trade>),
    TooMany,
    /// `whole` is false if older ones were left out.
    Candles {
        candles: Vec<Candle>,
        whole: bool,
    },
    Snapshot(Book),
}
