//! One subscription: how fresh its data is, what REST must do for it, and who hears of it.

use std::time::Duration;

use jiff::Timestamp;

use super::candles::Candles;
use super::depth::Depth;
use super::rules::{Fetched, Job, Now, Outboxes};
use super::trades::Trades;
use crate::backoff::doubling;
use crate::event::{Event, FeedState, Latest, Source};
use crate::profile::StreamProfile;
use crate::time::Time;
use crate::topic::{Channel, Topic};
use crate::venue::Item;

/// Live data is held back this long, or for this many fetches that do not help, before a hole is a gap.
pub(super) const FILL_WITHIN: Duration = Duration::from_secs(10);
const FRUITLESS_FETCHES: u32 = 4;
/// A hole that is open this long makes the subscription stale.
const HOLE_SHOWS_AFTER: Duration = Duration::from_millis(500);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// A quiet symbol is checked ever less often, down to once in this many `stale_after`.
const QUIETEST: u32 = 8;

#[derive(Debug)]
enum Assembly {
    Trades(Trades),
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

#[derive(Debug)]
pub(super) struct Stream {
    venue: &'static str,
    topic: Topic,
    pub subscribers: Vec<usize>,
    /// Subscribers whose history is being fetched, and what has happened since it was asked for.
    pub warming: Vec<(usize, Vec<Event>)>,
    assembly: Assembly,
    pub state: FeedState,
    trust: Trust,
    /// Since when a socket that we trust has been confirmed to carry it.
    carried: Option<Time>,
    /// Sockets numbered below this were found stale.
    pub first_trusted: u64,
    heard: Time,
    latest: Option<(Event, Time)>,
    latest_socket: u64,
    /// The highest trade sequence that we know of.
    sequence: Option<u64>,
    stale_after: Duration,
    /// When REST is next asked for the present value, if the stream has not spoken.
    ask_at: Time,
    quiet_checks: u32,
    /// Since when polls have shown trades that we lack, and the sequence that they last showed.
    behind: Option<(Time, u64)>,
    hole_since: Option<Time>,
    fetching: bool,
    fetch_at: Time,
    fruitless: u32,
}

impl Stream {
    pub fn new(venue: &'static str, topic: Topic, profile: &StreamProfile, now: Now) -> Stream {
        let assembly = match topic.channel {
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
            subscribers: Vec::new(),
            warming: Vec::new(),
            assembly,
            state: FeedState::Connecting,
            trust: Trust::Well,
            carried: None,
            first_trusted: 0,
            heard: now.time,
            latest: None,
            latest_socket: 0,
            sequence: None,
            stale_after: profile.stale_after,
            ask_at: now.time,
            quiet_checks: 0,
            behind: None,
            hole_since: None,
            fetching: false,
            fetch_at: now.time,
            fruitless: 0,
        }
    }

    pub fn latest(&self, now: Time) -> Option<Latest> {
        self.latest.as_ref().map(|(event, at)| Latest {
            event: event.clone(),
            age: now - *at,
            state: self.state,
        })
    }

    /// What a new subscriber is told at once.
    pub fn greeting(&self) -> impl Iterator<Item = Event> {
        let current =
            self.state == FeedState::Live && matches!(self.assembly, Assembly::Whole | Assembly::Depth(_));
        let value = self.latest.as_ref().filter(|_| current).map(|(event, _)| event.clone());
        [Event::feed(self.venue, self.topic, self.state, None)].into_iter().chain(value)
    }

    pub fn history_end(&mut self) -> Option<Timestamp> {
        if let Assembly::Candles(candles) = &mut self.assembly { Some(candles.anchor()) } else { None }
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
            Assembly::Whole => false,
        }
    }

    #[inline]
    pub fn handle_item(&mut self, item: Item, socket: u64, now: Time, out: &mut Vec<Event>) {
        if socket < self.first_trusted {
            return;
        }
        (self.heard, self.quiet_checks) = (now, 0);
        if !self.is_broken() {
            self.trust = Trust::Well;
        }
        match (&mut self.assembly, item) {
            (Assembly::Trades(trades), Item::Event(Event::Trade(trade))) => {
                trades.streamed(trade, socket, out)
            }
            (Assembly::Trades(trades), Item::LastTrade(trade)) => {
                trades.doubt(socket);
                trades.streamed(trade, socket, out);
            }
            (Assembly::Candles(candles), Item::Event(Event::Candle(candle))) => {
                candles.streamed(candle, socket, out)
            }
            (Assembly::Depth(depth), Item::Diff(diff)) => {
                // With our own reference gone, a book that no strategy still holds changes in place.
                let earlier =
                    self.latest.take_if(|(event, _)| depth.is_next(&diff) && sequence(event) < diff.last);
                drop(earlier);
                depth.streamed(diff, out);
            }
            // One socket's messages are in order. Another's count only if they are newer.
            (Assembly::Whole, Item::Event(event))
                if socket == self.latest_socket
                    || self.latest.as_ref().is_none_or(|(last, _)| sequence(&event) > sequence(last)) =>
            {
                self.latest_socket = socket;
                out.push(event);
            }
            _ => {}
        }
    }

    pub fn handle_garbled(&mut self, socket: u64) {
        match &mut self.assembly {
            Assembly::Trades(trades) => trades.doubt(socket),
            Assembly::Candles(candles) => candles.doubt(socket),
            _ => {}
        }
    }

    /// `lost` says that a connection which should carry it has just failed.
    pub fn handle_carrier(&mut self, newest: Option<u64>, lost: bool, now: Time) {
        match (newest.is_some_and(|socket| socket >= self.first_trusted), self.carried) {
            (true, None) => (self.carried, self.ask_at) = (Some(now), now),
            (false, carried) if lost || carried.is_some() => self.break_off(now),
            _ => {}
        }
    }

    fn break_off(&mut self, now: Time) {
        if self.carried.take().is_some() || !self.is_broken() {
            (self.trust, self.ask_at) = (Trust::Broken { polled: false }, now);
            match &mut self.assembly {
                Assembly::Trades(trades) => trades.unsure = true,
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

    /// Whether the stream has just been found stale. If so, only sockets from `next_socket` on count.
    pub fn went_stale(&mut self, next_socket: u64, now: Time) -> bool {
        let stale = matches!(self.trust, Trust::Suspect(deadline) if now >= deadline);
        if stale {
            self.first_trusted = next_socket;
            self.break_off(now);
        }
        stale
    }

    /// The channel to poll, whether that stands in for the stream or only checks on it, and when.
    pub fn question(&self) -> Option<(Channel, bool, Time)> {
        let value = if matches!(self.topic.channel, Channel::Quotes | Channel::Book) {
            Channel::Quotes
        } else {
            Channel::Ticker
        };
        match self.trust {
            Trust::Broken { .. } if self.topic.channel == Channel::Book => {
                Some((Channel::Book, true, self.ask_at))
            }
            Trust::Broken { .. } => Some((value, true, self.ask_at)),
            Trust::Suspect(_) => None,
            Trust::Well | Trust::Unverified => {
                let silent_since = self.heard.max(self.carried?);
                let due = silent_since + self.stale_after;
                Some((value, false, if self.quiet_checks > 0 { due.max(self.ask_at) } else { due }))
            }
        }
    }

    /// Takes the answer to a poll that was asked for at `asked`; `None` if there was none.
    pub fn handle_poll(&mut self, polled: Option<&Event>, asked: Time, now: Time, out: &mut Vec<Event>) {
        let broken = self.is_broken();
        self.ask_at = now + POLL_EVERY;
        if self.heard > asked || (!broken && self.carried.is_none_or(|since| since > asked)) {
            return;
        }
        let newer = polled.and_then(|polled| self.is_newer(polled));
        if let Some(polled) = polled {
            if let (Assembly::Trades(trades), Event::Ticker(ticker)) = (&mut self.assembly, polled) {
                trades.unsure = true;
                if newer.unwrap_or(broken) && (broken || self.sequence.is_none()) {
                    self.behind = Some((self.behind.map_or(now, |(since, _)| since), ticker.sequence));
                }
            }
            if let (None, Event::Ticker(ticker)) = (self.sequence, polled) {
                self.sequence = Some(ticker.sequence);
            }
            let stands_in = polled.origin().1 == self.topic && (broken || self.latest.is_none());
            if stands_in && newer != Some(false) {
                self.latest_socket = 0;
                out.push(polled.clone());
            }
        }
        if polled.is_none() && broken && self.topic.channel == Channel::Trades {
            // The trades' own call may have quota, or work, where the ticker's does not.
            self.behind.get_or_insert((now, 0));
        }
        self.trust = match (self.trust, polled) {
            (Trust::Broken { .. }, _) if self.carried.is_some_and(|since| since <= asked) => Trust::Well,
            (Trust::Broken { .. }, polled) => Trust::Broken { polled: polled.is_some() },
            (_, None) => Trust::Unverified,
            // Tickers and candles are sent at most every second or two.
            _ if newer == Some(true) => Trust::Suspect(match self.topic.channel {
                Channel::Ticker | Channel::Candles(_) => now + Duration::from_millis(2500),
                _ => now + Duration::from_millis(500),
            }),
            _ => Trust::Well,
        };
        if !broken {
            self.quiet_checks = if polled.is_some() { self.quiet_checks.saturating_add(1) } else { 1 };
            self.ask_at = now + doubling(self.stale_after, self.stale_after * QUIETEST, self.quiet_checks);
        } else if self.carried.is_some() && self.is_broken() {
            self.ask_at = now;
        }
    }

    /// Whether REST knows of something that we have not delivered. `None` if we have nothing to compare.
    fn is_newer(&self, polled: &Event) -> Option<bool> {
        let latest = self.latest.as_ref().map(|(event, _)| event);
        match (latest, polled) {
            (Some(Event::Candle(candle)), Event::Ticker(ticker)) => Some(candle.close != ticker.last),
            (Some(Event::Ticker(ours)), Event::Ticker(ticker)) => Some(ticker.sequence > ours.sequence),
            (_, Event::Ticker(_)) if self.topic.channel == Channel::Ticker => None,
            (_, Event::Ticker(ticker)) => Some(ticker.sequence > self.sequence?),
            (Some(Event::Book(ours)), Event::Book(book)) => Some(book.sequence > ours.sequence),
            _ if self.has_hole() => None,
            (ours, _) => Some(
                top(polled) != top(ours?) && (sequence(polled) == 0 || sequence(polled) > sequence(ours?)),
            ),
        }
    }

    /// The fetch that would fill a hole or close a candle, if one is due.
    pub fn poll_fetch(&mut self, now: Now, out: &mut Vec<Event>) -> Option<Job> {
        let overdue = self.hole_since.is_some_and(|since| now.time >= since + FILL_WITHIN)
            || self.fruitless >= FRUITLESS_FETCHES;
        match &mut self.assembly {
            Assembly::Trades(trades) if overdue => trades.give_up(out),
            Assembly::Candles(candles) if overdue => {
                candles.give_up(&Event::gap(self.venue, self.topic), out)
            }
            _ => {}
        }
        if self.fetching || now.time < self.fetch_at {
            return None;
        }
        let (symbol, trusted) = (self.topic.symbol, !self.is_broken());
        let job = match (&mut self.assembly, self.topic.channel) {
            (Assembly::Trades(trades), _)
                if trades.has_hole() || (self.behind.is_some() && self.carried.is_some()) =>
            {
                Job::Trades { symbol, cursor: trades.cursor(), background: false }
            }
            (Assembly::Candles(candles), Channel::Candles(interval)) => {
                let (start, end) = candles.overdue(trusted, now.venue)?;
                Job::Candles { symbol, interval, start, end }
            }
            (Assembly::Depth(depth), _) if !depth.is_in_step() && self.carried.is_some() => {
                Job::Snapshot { symbol }
            }
            _ => return None,
        };
        self.fetching = true;
        Some(job)
    }

    /// The fetch that stands in for a stream of trades that is down.
    pub fn fallback_fetch(&self) -> Option<(Time, Job)> {
        let Assembly::Trades(trades) = &self.assembly else { return None };
        let (since, _) = self.behind.filter(|_| self.carried.is_none() && !self.fetching)?;
        Some((since, Job::Trades { symbol: self.topic.symbol, cursor: trades.cursor(), background: true }))
    }

    pub fn handle_fetched(&mut self, job: &Job, fetched: Option<Fetched>, now: Now, out: &mut Vec<Event>) {
        let (before, failed) = (out.len(), fetched.is_none());
        match (&mut self.assembly, job, fetched) {
            (Assembly::Trades(trades), _, Some(Fetched::Trades(found))) => trades.fetched(&found, out),
            (Assembly::Trades(trades), Job::Trades { cursor, .. }, Some(Fetched::TooMany))
                if *cursor == trades.cursor() =>
            {
                trades.skip_to(now.venue, out);
            }
            (
                Assembly::Candles(candles),
                Job::Candles { end, .. },
                Some(Fetched::Candles { candles: found, whole }),
            ) => {
                if let Some(first) = found.first().filter(|_| !whole) {
                    candles.skip_to(first.start, Event::gap(self.venue, self.topic), out);
                }
                candles.fetched(found, *end, out);
            }
            (Assembly::Depth(depth), _, Some(Fetched::Snapshot(book))) if self.carried.is_some() => {
                depth.fetched(book, out)
            }
            _ => {}
        }
        let background = matches!(job, Job::Trades { background: true, .. });
        if background && self.is_broken() {
            self.trust = Trust::Broken { polled: !failed };
        }
        if !failed {
            // If the ticker counts a little differently from the trades, that must not look stale for ever.
            self.sequence = self.sequence.max(self.behind.take().map(|(_, sequence)| sequence));
        } else if background {
            self.behind = None;
        }
        if !background {
            let helped = out.len() > before || !(failed || self.has_hole());
            self.fruitless = if helped { 0 } else { self.fruitless + u32::from(!failed) };
            let pause = doubling(
                Duration::from_millis(250),
                FILL_WITHIN,
                self.fruitless + if failed { 3 } else { 0 },
            );
            (self.fetching, self.fetch_at) = (false, if helped { now.time } else { now.time + pause });
        }
    }

    fn assess(&mut self, now: Time) -> FeedState {
        let hole = self.has_hole();
        if !hole {
            (self.hole_since, self.fruitless) = (None, 0);
        }
        let showing = hole && now >= *self.hole_since.get_or_insert(now) + HOLE_SHOWS_AFTER;
        let depth = if let Assembly::Depth(depth) = &self.assembly { Some(depth) } else { None };
        if self.is_broken()
            && !hole
            && self.carried.is_some_and(|since| self.heard >= since || depth.is_some())
        {
            (self.trust, self.behind) = (Trust::Well, None);
        }
        let doubtful = showing || self.behind.is_some() || (hole && depth.is_some());
        match self.trust {
            Trust::Well | Trust::Suspect(_) if self.carried.is_some() && !doubtful => FeedState::Live,
            Trust::Broken { polled: true } => FeedState::Fallback,
            _ if self.state == FeedState::Connecting
                || self.state == FeedState::Fallback && !self.is_broken() =>
            {
                self.state
            }
            _ => FeedState::Stale,
        }
    }

    /// Tells the subscribers of any change of state, and then of `events`. True if something needs fetching.
    #[inline]
    pub fn deliver(&mut self, events: &mut Vec<Event>, outboxes: &mut Outboxes, now: Time) -> bool {
        let state = self.assess(now);
        if state != self.state {
            let at = if state == FeedState::Stale { events.len() } else { 0 };
            events.insert(at, Event::feed(self.venue, self.topic, state, None));
            outboxes.changes.push((self.topic, self.state, state));
            self.state = state;
        }
        for event in events.drain(..) {
            if let (Event::Book(book), Some((Event::Book(last), _))) = (&event, &self.latest)
                && last.source == Source::Rest
                && book.sequence < last.sequence
            {
                continue;
            }
            self.subscribers.iter().for_each(|subscriber| outboxes.events[*subscriber].push(event.clone()));
            self.warming.iter_mut().for_each(|(_, since)| since.push(event.clone()));
            match &event {
                Event::Feed(_) => {}
                Event::Gap(_) => outboxes.gaps.push(self.topic),
                _ => {
                    if let Event::Trade(trade) = &event {
                        self.sequence = self.sequence.max(Some(trade.sequence));
                    }
                    self.latest = Some((event, now));
                }
            }
        }
        self.hole_since.is_some() && !self.fetching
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

/// The best bid and ask, each with its size.
fn top(event: &Event) -> Option<[rust_decimal::Decimal; 4]> {
    match event {
        Event::Quote(quote) => Some([quote.bid, quote.bid_size, quote.ask, quote.ask_size]),
        Event::Book(book) => {
            let [bid, ask] = [&book.bids, &book.asks]
                .map(|side| side.best().map(|best| (best.price, best.size)).unwrap_or_default());
            Some([bid.0, bid.1, ask.0, ask.1])
        }
        _ => None,
    }
}
