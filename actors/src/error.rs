//! The ways in which a call or a subscription fails.

use std::time::Duration;

use rust_decimal::Decimal;

use crate::event::Side;
use crate::setup::VenueSetup;
use crate::topic::Channel;

/// A duration as people write it, to the millisecond.
pub(crate) fn readable(span: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::new(span.as_secs(), span.subsec_millis() * 1_000_000))
}

/// Why a call did not succeed, and above all whether the venue may have acted on it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// Nothing reached the venue.
    #[error("not sent: {0}")]
    NotSent(#[from] NotSent),
    /// The venue refused it for going too fast. Everyone in that scope is paused.
    #[error("throttled by the venue (HTTP {status}); try again in {}", readable(*retry_in))]
    Throttled {
        /// The HTTP status.
        status: u16,
        /// How long the pause lasts.
        retry_in: Duration,
    },
    /// The venue answered, and did not act on it.
    #[error("rejected by the venue: {0}")]
    Rejected(Refusal),
    /// The venue does not accept the key.
    #[error("the venue refused the credential: {0}; {advice}", advice = .0.advice())]
    BadCredential(Refusal),
    /// The venue may or may not have acted on it. A write is never sent again.
    #[error("outcome unknown: {0}; ask the venue what happened before you send a write again")]
    Unknown(String),
    /// An order's reply was lost, and it cannot be told from others like it. These are their ids at the venue.
    #[error("ambiguous: it may be any of the venue's orders {}, or none; check them, and do not place it again", .0.join(", "))]
    Ambiguous(Vec<String>),
    /// The venue once had the order, and has for a long time denied it, as after the reset of a test network.
    #[error("the venue no longer knows the order, so it may have had more fills; check the key's account")]
    Forgotten,
    /// A read failed each time that it was tried.
    #[error("gave up after {attempts} attempts; the last was {last}")]
    RetriesExhausted {
        /// How often it was tried.
        attempts: u32,
        /// How the last attempt failed.
        last: Box<CallError>,
    },
    /// The venue answered with something that we cannot use.
    #[error("the venue's reply cannot be used: {0}")]
    BadReply(String),
}

/// A venue's own words for refusing a call.
#[derive(Debug, Clone, thiserror::Error)]
#[error("HTTP {status} {code} {message:?}")]
pub struct Refusal {
    /// The HTTP status.
    pub status: u16,
    /// The venue's error code or name; empty if it gave none.
    pub code: String,
    /// The venue's message, or the start of the body.
    pub message: String,
}

impl Refusal {
    /// What to check when a key is refused in these words.
    fn advice(&self) -> &'static str {
        let words = format!("{} {}", self.code, self.message).to_lowercase();
        if ["signature", "jwt", "secret"].iter().any(|word| words.contains(word)) {
            "check that `secret` is the one for this key"
        } else {
            "check the key, its permissions and its IP allow-list"
        }
    }
}

/// Why a call never left.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotSent {
    /// There is no quota before the call's deadline.
    #[error("no quota before the deadline; try again in {}", readable(*retry_in))]
    Deadline {
        /// The earliest time at which there may be room.
        retry_in: Duration,
    },
    /// The call costs more than a whole window allows.
    #[error("it costs {cost}, and the limit `{limit}` allows {max} in a window; ask for less at a time")]
    NeverFits {
        /// The limit's name.
        limit: String,
        /// The call's cost.
        cost: u64,
        /// The limit.
        max: u64,
    },
    /// The caller already has as many calls waiting as it may.
    #[error("{0} calls of this strategy are already waiting; await some before you ask for more")]
    QueueFull(usize),
    /// The settings do not allow it.
    #[error("{0}")]
    Forbidden(String),
    /// The call or order is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    /// `moorline halt` is in force.
    #[error("new orders and withdrawals are halted; run `moorline resume` to allow them")]
    Halted,
    /// The order would pass one of the credential's caps.
    #[error("{0}")]
    OverCap(String),
    /// The order's intent could not be recorded.
    #[error("the order journal cannot be written: {0}")]
    Journal(String),
    /// No connection could be made.
    #[error("cannot reach the venue: {0}")]
    Unreachable(String),
    /// The order could not be checked, because the venue refused or failed a read.
    #[error("a read that the order needs has failed: {0}")]
    ReadFailed(String),
    /// The call needs an access token, and there is none.
    #[error("there is no access token: {0}")]
    NoToken(String),
    /// The venue does not offer it.
    #[error("this venue does not offer {0}")]
    Unsupported(&'static str),
    /// It was cancelled while it waited.
    #[error("cancelled before its turn")]
    Withdrawn,
    /// Its outcome was unknown, and the venue has since shown that it has no such order.
    #[error("it never reached the venue's books")]
    NeverArrived,
    /// The runtime is stopping.
    #[error("the runtime has stopped")]
    Stopped,
}

/// Why a subscription has failed for good, or is stale although its socket may be well.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum FeedError {
    /// The venue does not list the symbol.
    #[error("{venue} has no symbol {symbol:?}; symbols are the venue's own, such as {example}")]
    UnknownSymbol {
        /// The venue's name in the settings.
        venue: &'static str,
        /// The symbol asked for.
        symbol: &'static str,
        /// One that the venue does list.
        example: &'static str,
    },
    /// The venue has halted or delisted the symbol. The subscription stays, and is `stale` until it trades again.
    #[error("{symbol} is not trading on {venue}: its status is {status:?}")]
    NotTrading {
        /// The venue's name in the settings.
        venue: &'static str,
        /// The symbol.
        symbol: &'static str,
        /// The venue's word, such as `BREAK`, or else `delisted`.
        status: String,
    },
    /// One side of the book is empty, as at a stock's daily limit. `quotes` is `stale` meanwhile, and this is told
    /// again whenever the other side's best price changes.
    #[error("one side of the book is empty; the best order on the other is to {side} at {}", price.normalize())]
    OneSided {
        /// The side that has orders: `Buy` if there are only bids.
        side: Side,
        /// Its best price.
        price: Decimal,
    },
    /// The book is empty, or a ticker has no trade to show. The subscription is `stale` meanwhile.
    #[error("there is no price: the book is empty, or nothing has traded")]
    NoPrice,
    /// The venue does not stream the channel.
    #[error("{venue} does not stream {channel}; its page in docs/ lists what it does")]
    Unsupported {
        /// The venue's name in the settings.
        venue: &'static str,
        /// The channel asked for.
        channel: Channel,
    },
    /// The venue does not accept the key, so the stream is not tried again.
    #[error("the venue refused the credential: {0}; fix the key and restart")]
    BadCredential(String),
    /// The settings have no such venue or credential, or the subscription is wrong in itself.
    #[error(transparent)]
    Invalid(NotSent),
}

/// A stream message that cannot be understood.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub Box<str>);

impl CallError {
    /// A read that an order depends on has failed, so the order itself was not sent.
    pub(crate) fn before_sending(self) -> NotSent {
        match self {
            CallError::NotSent(reason) => reason,
            CallError::Throttled { retry_in, .. } => NotSent::Deadline { retry_in },
            CallError::RetriesExhausted { last, .. } => last.before_sending(),
            // Its advice is for a write.
            CallError::Unknown(cause) => NotSent::Unreachable(cause),
            error => NotSent::ReadFailed(error.to_string()),
        }
    }

    /// Adds which venue and address could not be reached, if that is the error.
    pub(crate) fn naming(self, venue: &VenueSetup) -> CallError {
        match self {
            CallError::NotSent(NotSent::Unreachable(cause)) => {
                NotSent::Unreachable(format!("{} at {}: {cause}", venue.name, venue.addresses.rest)).into()
            }
            error => error,
        }
    }
}
