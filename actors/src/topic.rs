//! The names of things to subscribe to.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

/// Keeps one copy of a venue's or symbol's name for good, so that events carry it without allocating.
pub fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    names.get(name).copied().unwrap_or_else(|| {
        let kept: &'static str = Box::leak(name.into());
        names.insert(kept);
        kept
    })
}

/// A text that names no channel or interval.
#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "`{0}` is not a channel: use trades, quotes, book, ticker, orders, raw, or candles with an interval that divides a day, such as candles:1m"
)]
pub struct UnknownChannel(String);

/// The length of a candle. It divides a day, and periods are aligned to midnight UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Interval(u32);

const UNITS: [(char, u32); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

impl Interval {
    /// One second.
    pub const SECOND: Interval = Interval(1);
    /// One minute.
    pub const MINUTE: Interval = Interval(60);
    /// One hour.
    pub const HOUR: Interval = Interval(3600);
    /// One day.
    pub const DAY: Interval = Interval(86_400);

    /// How long a period lasts.
    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.into())
    }

    /// The start of the period that holds `time`.
    pub fn floor(self, time: Timestamp) -> Timestamp {
        let second = time.as_second();
        Timestamp::from_second(second - second.rem_euclid(self.0.into())).unwrap_or(time)
    }

    /// The end of the period that begins at `start`.
    pub fn end(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.duration()).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Interval {
    type Err = UnknownChannel;
    /// The unit's case matters: to venues `1M` is a month, which is not offered.
    fn from_str(text: &str) -> Result<Interval, UnknownChannel> {
        let seconds = |&(suffix, unit): &(char, u32)| {
            let count = text.trim().strip_suffix(|c: char| c != 'M' && c.eq_ignore_ascii_case(&suffix))?;
            count.parse::<u32>().ok()?.checked_mul(unit)
        };
        match UNITS.iter().find_map(seconds) {
            Some(seconds) if 86_400_u32.is_multiple_of(seconds) => Ok(Interval(seconds)),
            _ => Err(UnknownChannel(format!("candles:{text}"))),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (suffix, unit) =
            UNITS.into_iter().find(|(_, unit)| self.0.is_multiple_of(*unit)).unwrap_or(('s', 1));
        write!(f, "{}{suffix}", self.0 / unit)
    }
}

/// A kind of data that a venue streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Channel {
    /// Every trade.
    Trades,
    /// The best bid and ask.
    Quotes,
    /// The order book.
    Book,
    /// The last price and the day's figures.
    Ticker,
    /// Candles, while they form and once when they close.
    Candles(Interval),
    /// The account's orders, whoever placed them.
    Orders,
    /// A custom venue's messages, as they came.
    Raw,
}

impl FromStr for Channel {
    type Err = UnknownChannel;
    fn from_str(text: &str) -> Result<Channel, UnknownChannel> {
        let (name, interval) = text.split_once(':').unwrap_or((text, ""));
        match (name.trim().to_ascii_lowercase().as_str(), interval) {
            ("trades", "") => Ok(Channel::Trades),
            ("quotes", "") => Ok(Channel::Quotes),
            ("book", "") => Ok(Channel::Book),
            ("ticker", "") => Ok(Channel::Ticker),
            ("orders", "") => Ok(Channel::Orders),
            ("raw", "") => Ok(Channel::Raw),
            ("candles", _) => interval.parse().map(Channel::Candles),
            _ => Err(UnknownChannel(text.to_owned())),
        }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Channel::Trades => f.write_str("trades"),
            Channel::Quotes => f.write_str("quotes"),
            Channel::Book => f.write_str("book"),
            Channel::Ticker => f.write_str("ticker"),
            Channel::Candles(interval) => write!(f, "candles:{interval}"),
            Channel::Orders => f.write_str("orders"),
            Channel::Raw => f.write_str("raw"),
        }
    }
}

/// One channel of one symbol.
#[derive(Debug, Clone, Copy, Eq, PartialOrd, Ord)]
pub struct Topic {
    /// The kind of data.
    pub channel: Channel,
    /// The venue's own name for the instrument.
    pub symbol: &'static str,
}

impl PartialEq for Topic {
    /// Symbols are interned, so equal ones seldom have to be read.
    #[inline]
    fn eq(&self, other: &Topic) -> bool {
        self.channel == other.channel
            && (std::ptr::eq(self.symbol, other.symbol) || self.symbol == other.symbol)
    }
}

impl Hash for Topic {
    /// It is hashed for every message, and a symbol has few channels, so the symbol alone will do.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.symbol.as_bytes());
    }
}
