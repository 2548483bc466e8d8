//! What a venue implements for a socket, and what that hands on.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{BookDiff, DecodeError, Report, Topic};
use crate::{Channel, Event, Trade};

/// The conversation on one socket.
pub trait Protocol {
    /// What follows the profile's address, where one host has several sockets.
    fn path(&self) -> &'static str {
        ""
    }

    /// Headers for the handshake.
    fn headers(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// The next command that brings `asked` nearer to `wanted`. The two differ.
    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command;

    /// Whether each command must be answered before the next is made.
    fn one_command_at_a_time(&self) -> bool {
        false
    }

    /// The text to ping with, in place of a WebSocket ping.
    fn ping(&self) -> Option<String> {
        None
    }

    /// How many frames a command takes.
    fn frames_per_command(&self) -> usize {
        1
    }

    /// Decodes one message. A kind of message that it does not know is no error.
    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError>;
}

/// The protocol of a venue that streams nothing.
pub(super) struct Mute;

impl Protocol for Mute {
    fn command(&mut self, _: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        Command {
            declines: Vec::from_iter(wanted - asked),
            removes: Vec::from_iter(asked - wanted),
            ..Command::default()
        }
    }

    fn decode(&mut self, _: &[u8], _: &mut Decoded) -> Result<(), DecodeError> {
        Ok(())
    }
}

/// A change of subscriptions.
#[derive(Debug, Default)]
pub struct Command {
    /// The text frames to send. They must draw a [`Signal::Ack`] with the command's id.
    pub frames: Vec<String>,
    /// The topics that it subscribes to.
    pub adds: Vec<Topic>,
    /// The topics that it ends.
    pub removes: Vec<Topic>,
    /// Wanted topics that this socket has no room for. They are polled, and asked for again later.
    pub declines: Vec<Topic>,
    /// Whether the venue sends no answer to it, so that it is in force once sent. So is one without frames.
    pub unanswered: bool,
}

/// Data from a socket.
#[derive(Debug, Clone)]
pub enum Item {
    /// Market data that needs no assembly.
    Event(Event),
    /// The last trade before a subscription began, or began again.
    LastTrade(Trade),
    /// Changes to a book.
    Diff(BookDiff),
    /// News of an order.
    Report(Box<Report>),
    /// An order has changed in a way that only a query can tell exactly.
    OrderChanged {
        /// The instrument.
        symbol: &'static str,
        /// The venue's id for the order.
        id: String,
    },
    /// A message for another program, as it came.
    Raw(Box<crate::relay::Raw>),
}

impl Item {
    /// The subscription that it is for.
    #[inline]
    pub(crate) fn topic(&self) -> Topic {
        match self {
            Item::Event(event) => event.origin().1,
            Item::LastTrade(trade) => Topic { channel: Channel::Trades, symbol: trade.symbol },
            Item::Diff(diff) => Topic { channel: Channel::Book, symbol: diff.symbol },
            Item::Report(_) | Item::OrderChanged { .. } => Topic { channel: Channel::Orders, symbol: "" },
            Item::Raw(raw) => Topic::raw(raw.topic),
        }
    }
}

/// What a venue says about the socket itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Signal {
    /// The command with this id is in force.
    Ack(u64),
    /// The command with this id was refused for this reason, so the topics that it adds are polled.
    Declined(u64, String),
    /// The command with this id is not in force yet. The text, which is sent after a pause, asks about it again.
    NotYet(u64, String),
    /// A heartbeat, and the text that answers it.
    Reply(String),
    /// The token that the socket was opened with was refused.
    BadToken,
    /// Another socket has the key, and keeps it.
    KeyInUse,
    /// Another program has taken the key's socket, and would lose it if we dialled again.
    Evicted,
    /// The socket will soon be closed.
    Shutdown,
    /// Something was refused, so the socket cannot be trusted.
    Error(String),
    /// A command drew a throttle or a ban. The status and the body are judged as a REST reply's would be.
    Throttled(u16, String),
    /// The subscription was refused for its timestamp.
    ClockSkew,
    /// The key was refused.
    BadCredential(String),
}

/// Where a decoder puts what it finds in one read.
#[derive(Debug)]
pub struct Decoded {
    /// The venue's name in the settings.
    pub venue: &'static str,
    /// When the read returned.
    pub received: Timestamp,
    /// The data, in order.
    pub items: Vec<Item>,
    /// What was said about the socket.
    pub signals: Vec<Signal>,
    symbols: foldhash::HashMap<&'static [u8], &'static str>,
}

impl Decoded {
    /// An empty batch for a socket that carries these symbols.
    pub fn new(venue: &'static str, symbols: impl IntoIterator<Item = &'static str>) -> Decoded {
        let symbols = symbols.into_iter().map(|symbol| (symbol.as_bytes(), symbol)).collect();
        Decoded { venue, received: Timestamp::now(), items: Vec::new(), signals: Vec::new(), symbols }
    }

    /// The symbol with this name, if anyone wants it.
    #[inline]
    pub fn symbol(&self, name: &[u8]) -> Option<&'static str> {
        self.symbols.get(name).copied()
    }
}
