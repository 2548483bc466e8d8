//! One subscription: how fresh its data is, what REST must do for it, and who hears of it.

mod checks;
mod delivery;
mod fill;
mod hours;
mod restarts;
mod trading;

use std::time::Duration;

use jiff::Timestamp;
use rust_decimal::Decimal;
use smallvec::SmallVec;

pub(super) use self::fill::FILL_WITHIN;
use super::candles::Candles;
use super::depth::Depth;
use super::rules::Now;
use super::tape::Tape;
use super::trades::Trades;
use crate::error::FeedError;
use crate::event::{Event, FeedState, Latest, Side};
use crate::profile::StreamProfile;
use crate::telemetry::FeedSample;
use crate::time::Time;
use crate::topic::{Channel, Topic};
use crate::venue::Item;

#[derive(Debug)]
enum Assembly {
    Trades(Trades),
    Tape(Tape),
    Candles(Candles),
    Depth(Depth),
    /// Each message replaces the last.
    Whole,
}

/// How far the sockets can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Trust {
    Well,
    /// REST has newer data. The stream is stale unless it speaks by this time.
    Suspect(Time),
    /// It is silent, and REST could not be asked.
    Unverified,
    /// Data was missed. True once REST has stood in.
    Broken {
        polled: bool,
    },
}

/// A subscriber whose history is being fetched.
#[derive(Debug)]
pub(super) struct WarmUp {
    pub subscriber: usize,
    /// Where the history ends, and how many candles it has.
    pub end: Timestamp,
    pub count: usize,
    /// What has happened since it was asked for.
    pub since: Vec<Event>,
}

#[derive(Debug)]
pub(super) struct Stream {
    venue: &'static str,
    topic: Topic,
    /// In place, since among a thousand symbols each pointer that is followed misses the cache.
    pub subscribers: SmallVec<[usize; 2]>,
    pub warming: Vec<WarmUp>,
    assembly: Assembly,
    pub state: FeedState,
    trust: Trust,
    /// Since when a socket that we trust has been confirmed to carry it.
    carried: Option<Time>,
    /// Sockets numbered below this were found stale.
    pub first_trusted: u64,
    /// The newest socket that carries it, now and when its data was last known to be current.
    newest_socket: u64,
    answerable_socket: u64,
    began: Time,
    /// When a socket last brought something new.
    heard: Time,
    latest: Option<(Event, Time)>,
    latest_socket: u64,
    /// The highest trade sequence that we know of.
    sequence: Option<u64>,
    /// Whether its sequences are the venue's own, and not figures that we derive.
    has_venue_ids: bool,
    /// The sequence of the last poll, if that was below ours.
    lower_sequence: Option<u64>,
    /// Why the symbol does not trade, and when the venue was last asked about that.
    halt: Option<FeedError>,
    status_at: Option<Time>,
    /// Whether `latest` has a zero for a price.
    is_unpriced: bool,
    /// The side that such a quote does have, and what the subscribers were last told of that.
    lone_side: Option<(Side, Decimal)>,
    told_side: Option<(Side, Decimal)>,
    /// Whether `halt` or `is_unpriced` has changed since the subscribers were last told.
    has_new_reason: bool,
    stale_after: Duration,
    /// When REST is next asked for the present value, if the stream has not spoken.
    ask_at: Time,
    quiet_checks: u32,
    /// Polls in a row that brought no answer for it.
    failed_polls: u32,
    /// Fetches in a row that failed to stand in for a stream of trades, and when the next may go.
    failed_fallbacks: u32,
    fallback_at: Time,
    /// Since when polls have shown trades that we lack, and the sequence that they last showed.
    behind: Option<(Time, u64)>,
    hole_since: Option<Time>,
    fetching: bool,
    fetch_at: Time,
    /// Fetches in a row that did not help, and that failed.
    fruitless: u32,
    failures: u32,
    /// For telemetry.
    delivered: u64,
    gaps: u64,
    /// Whether no socket carries it, so that REST is its usual source.
    pub polled_only: bool,
    /// When it last had anything new, and whether it is now silent outside market hours.
    active: Option<Time>,
    closed: bool,
}

impl Stream {
    pub fn new(venue: &'static str, topic: Topic, profile: &StreamProfile, now: Now) -> Stream {
        let polled_only = profile.candles_are_polled && matches!(topic.channel, Channel::Candles(_));
        let assembly = match topic.channel {
            channel
                if channel == Channel::Raw || (channel == Channel::Trades && profile.trades_without_ids) =>
            {
                Assembly::Tape(Tape::new(Event::gap(venue, topic)))
            }
            Channel::Trades => {
                Assembly::Trades(Trades::new(venue, topic.symbol, profile.consecutive_trade_ids, now.venue))
            }
            Channel::Candles(interval) => {
                Assembly::Candles(Candles::new(interval, profile.candles_say_closed, now.venue))
            }
            Channel::Book if profile.books_are_diffs => Assembly::Depth(Depth::default()),
            _ => Assembly::Whole,
        };
        Stream {
            venue,
            topic,
            subscribers: SmallVec::new(),
            warming: Vec::new(),
            assembly,
            state: FeedState::Connecting,
            trust: Trust::Well,
            carried: polled_only.then_some(now.time),
            first_trusted: 0,
            newest_socket: 0,
            answerable_socket: 0,
            began: now.time,
            heard: now.time,
            latest: None,
            latest_socket: 0,
            sequence: None,
            has_venue_ids: !profile.trades_without_ids,
            lower_sequence: None,
            halt: None,
            status_at: None,
            is_unpriced: false,
            lone_side: None,
            told_side: None,
            has_new_reason: false,
            stale_after: profile.stale_after,
            ask_at: now.time,
            quiet_checks: 0,
            failed_polls: 0,
            failed_fallbacks: 0,
            fallback_at: now.time,
            behind: None,
            hole_since: None,
            fetching: false,
            fetch_at: now.time,
            fruitless: 0,
            failures: 0,
            delivered: 0,
            gaps: 0,
            polled_only,
            active: None,
            closed: false,
        }
    }

    pub fn latest(&self, now: Time) -> Option<Latest> {
        self.latest.as_ref().filter(|_| !self.is_unpriced).map(|(event, at)| Latest {
            event: event.clone(),
            age: now - *at,
            state: self.state,
        })
    }

    pub fn sample(&self, now: Time) -> FeedSample {
        let reason = self.reason(self.state).map(|reason| reason.to_string());
        let sample = FeedSample {
            events: self.delivered,
            gaps: self.gaps,
            ..FeedSample::new(self.topic, self.state, reason)
        };
        sample.with_latest(self.latest.as_ref().map(|(event, at)| (event, now - *at)))
    }

    /// What a new subscriber is told at once.
    pub fn greeting(&self) -> impl Iterator<Item = Event> {
        let current =
            self.state == FeedState::Live && matches!(self.assembly, Assembly::Whole | Assembly::Depth(_));
        let value = self.latest.as_ref().filter(|_| current).map(|(event, _)| event.clone());
        [Event::feed(self.venue, self.topic, self.state, self.reason(self.state))].into_iter().chain(value)
    }

    pub fn history_end(&mut self) -> Option<Timestamp> {
        if let Assembly::Candles(candles) = &mut self.assembly { Some(candles.anchor()) } else { None }
    }

    /// Its book, if that keeps differences for a snapshot.
    pub fn waiting_book(&mut self) -> Option<&mut Depth> {
        match &mut self.assembly {
            Assembly::Depth(depth) if depth.wants_snapshot() => Some(depth),
            _ => None,
        }
    }

    /// Whether nothing about it is pressing, so that only its next check on silence is timed.
    pub fn is_calm(&self) -> bool {
        matches!(self.state, FeedState::Live | FeedState::Closed)
            && self.trust == Trust::Well
            && self.hole_since.is_none()
            && !matches!(self.assembly, Assembly::Candles(_))
    }

    fn is_broken(&self) -> bool {
        matches!(self.trust, Trust::Broken { .. })
    }

    #[inline]
    fn has_hole(&self) -> bool {
        match &self.assembly {
            Assembly::Trades(trades) => trades.has_hole(),
            Assembly::Candles(candles) => candles.has_hole(),
            Assembly::Depth(depth) => !depth.is_in_step(),
            Assembly::Tape(_) | Assembly::Whole => false,
        }
    }

    fn awaits_deeper(&self) -> bool {
        matches!(&self.assembly, Assembly::Depth(depth) if depth.awaits_deeper())
    }

    #[inline]
    pub fn handle_item(&mut self, item: &Item, socket: u64, now: Time, out: &mut Vec<Event>) {
        if socket < self.first_trusted {
            return;
        }
        let before = out.len();
        match (&mut self.assembly, item) {
            (Assembly::Trades(trades), Item::Event(Event::Trade(trade))) => {
                trades.streamed(*trade, socket, out)
            }
            (Assembly::Tape(tape), Item::Event(event)) => tape.streamed(event.clone(), socket, out),
            (Assembly::Trades(trades), Item::LastTrade(trade)) => {
                trades.doubt(socket);
                trades.streamed(*trade, socket, out);
            }
            (Assembly::Candles(candles), Item::Event(Event::Candle(candle))) => {
                candles.streamed(candle.clone(), socket, out)
            }
            (Assembly::Depth(depth), Item::Diff(diff)) => depth.streamed(diff, out),
            (Assembly::Whole, Item::Event(event)) => self.take_whole(event, socket, now, out),
            _ => {}
        }
        // A message that was dropped does not show that the market is getting through. After a break it shows
        // that the new socket speaks, and the time to the next check starts there.
        if out.len() > before || self.has_hole() || self.is_broken() {
            (self.heard, self.quiet_checks, self.answerable_socket) = (now, 0, self.newest_socket);
            self.stir(now);
            if !self.is_broken() {
                self.trust = Trust::Well;
            }
        }
    }

    /// One socket's messages are in order. Another's count only if they are newer.
    #[inline]
    fn take_whole(&mut self, event: &Event, socket: u64, now: Time, out: &mut Vec<Event>) {
        if socket == self.latest_socket
            || self.latest.as_ref().is_none_or(|(last, _)| follows(event, last))
            || self.outlives_latest(event, now)
        {
            self.latest_socket = socket;
            self.replace_value(event, out);
        }
    }

    pub fn handle_garbled(&mut self, socket: u64) {
        match &mut self.assembly {
            Assembly::Trades(trades) => {
                trades.unsure = true;
                trades.doubt(socket);
            }
            Assembly::Candles(candles) => candles.doubt(socket),
            Assembly::Tape(tape) => tape.doubt(),
            _ => {}
        }
    }

    /// `lost` says that a connection which should carry it has just failed.
    pub fn handle_carrier(&mut self, newest: Option<u64>, lost: bool, now: Time) {
        self.newest_socket = newest.unwrap_or(0);
        if let Assembly::Trades(trades) = &mut self.assembly {
            trades.opener = trades.opener.or(newest);
        }
        match (newest.is_some_and(|socket| socket >= self.first_trusted), self.carried) {
            (true, None) => {
                (self.carried, self.ask_at, self.answerable_socket) = (Some(now), now, self.newest_socket)
            }
            (false, carried) if lost || carried.is_some() => self.break_off(now),
            _ => {}
        }
    }

    fn break_off(&mut self, now: Time) {
        if !self.polled_only && (self.carried.take().is_some() || !self.is_broken()) {
            (self.trust, self.ask_at) = (Trust::Broken { polled: false }, now);
            (self.failed_polls, self.failed_fallbacks, self.fallback_at) = (0, 0, now);
            match &mut self.assembly {
                Assembly::Trades(trades) => trades.unsure = true,
                Assembly::Tape(tape) => tape.doubt(),
                Assembly::Candles(candles) => drop(candles.anchor()),
                Assembly::Depth(depth) => *depth = Depth::default(),
                Assembly::Whole => {}
            }
        }
    }

    pub fn handle_restart(&mut self, now: Time) {
        self.fetching = false;
        self.break_off(now);
    }
}

fn sequence(event: &Event) -> u64 {
    match event {
        Event::Quote(quote) => quote.sequence,
        Event::Book(book) => book.sequence,
        Event::Ticker(ticker) => ticker.sequence,
        _ => 0,
    }
}

/// A ticker's figures also change without a trade, as old trades leave its day.
fn follows(event: &Event, last: &Event) -> bool {
    match (event, last) {
        (Event::Ticker(new), Event::Ticker(old)) => (new.sequence, new.time) > (old.sequence, old.time),
        _ => sequence(event) > sequence(last),
    }
}
