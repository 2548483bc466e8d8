//! A broker's socket: registrations one request at a time, within the cap, and what they bring.
//!
//! One registration serves two topics: trades carry the ticker, and the book carries the quote.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use moorline_actors::venue::{Command, DecodeError, Decoded, Item, Protocol, Signal, Topic};
use moorline_actors::{Channel, Event, Gap, Source};
use parking_lot::Mutex;

use super::market::{Tallies, Volumes, next_sequence};
use super::notices::Stories;
use super::raw::{self, Codes, parts};
use super::refusals::NoticeRefusals;
use super::{Ladder, Notice, Print, Seoul};
use crate::venues::stamp::Stamp;

/// What can be registered for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::venues) enum Feed {
    Trades,
    Book,
    Notices,
    /// Any other, for another program. Its symbol is `CODE:KEY`.
    Raw,
}

type Slot = (Feed, &'static str);

/// One thing in a message.
pub(in crate::venues) enum Heard<'a> {
    /// The answer to the oldest frame that has none.
    Ack,
    Declined(String),
    Signal(Signal),
    Trade(&'a [u8], &'a Print<'a>),
    Book(&'a [u8], &'a Ladder),
    Notice(Notice),
}

/// One broker's messages.
pub(in crate::venues) trait Wording: Codes {
    const NUMBER_WIDTH: usize;
    /// How many symbols one request may name.
    const BATCH: usize = 1;
    /// How much of the cap the notices take.
    const NOTICE_SLOTS: usize;
    /// Whether the cap counts a symbol once, however many feeds it has.
    const CAP_COUNTS_SYMBOLS: bool = false;

    /// What must be sent, and answered, before anything else.
    fn login(&self) -> Option<String> {
        None
    }

    fn can_carry(&self, _symbol: &str) -> bool {
        true
    }

    /// The frames that register or release. Each draws one answer.
    fn frames(&self, register: bool, feed: Feed, symbols: &[&str]) -> Vec<String>;

    fn read(&mut self, message: &[u8], now: Seoul, hear: impl FnMut(Heard<'_>)) -> Result<(), DecodeError>;
}

/// The command that awaits its answers.
struct Asked {
    id: u64,
    answers: usize,
    slots: Vec<Slot>,
    refusal: Option<String>,
}

pub(super) struct Socket<W> {
    wording: W,
    login: Option<String>,
    /// The cap, less what is kept for notices.
    room: usize,
    held: BTreeSet<Slot>,
    wanted: BTreeSet<Topic>,
    /// The same by symbol, for asking about every message.
    listening: foldhash::HashMap<&'static [u8], (&'static str, Vec<Channel>)>,
    wants_raw: bool,
    /// The raw topics that are one of our own registrations.
    shared: BTreeMap<Topic, Slot>,
    asked: Option<Asked>,
    tallies: Tallies,
    volumes: Volumes,
    stories: Stories,
    refusals: Arc<Mutex<NoticeRefusals>>,
}

impl<W: Wording> Socket<W> {
    pub fn new(
        wording: W,
        cap: usize,
        notices: bool,
        tallies: Tallies,
        refusals: Arc<Mutex<NoticeRefusals>>,
    ) -> Socket<W> {
        Socket {
            login: wording.login(),
            wording,
            room: cap.saturating_sub(if notices { W::NOTICE_SLOTS } else { 0 }),
            held: BTreeSet::new(),
            wanted: BTreeSet::new(),
            listening: Default::default(),
            wants_raw: false,
            shared: BTreeMap::new(),
            asked: None,
            tallies,
            volumes: Volumes::default(),
            stories: Stories::default(),
            refusals,
        }
    }

    fn slot(&self, topic: &Topic) -> Slot {
        match topic.channel {
            Channel::Orders => (Feed::Notices, ""),
            Channel::Quotes | Channel::Book => (Feed::Book, topic.symbol),
            Channel::Raw => self.shared.get(topic).copied().unwrap_or((Feed::Raw, topic.symbol)),
            _ => (Feed::Trades, topic.symbol),
        }
    }

    /// A topic keeps the slot that it was asked for in, whatever is learnt of its symbol later.
    fn place_raw(&mut self, asked: &BTreeSet<Topic>) {
        self.shared.retain(|topic, _| asked.contains(topic));
        for topic in self.wanted.difference(asked).filter(|topic| topic.channel == Channel::Raw) {
            let (code, key) = parts(topic.symbol);
            let slot =
                self.wording.feed(code, key).map(|feed| (feed, if feed == Feed::Notices { "" } else { key }));
            self.shared.extend(slot.map(|slot| (*topic, slot)));
        }
    }

    fn has_room(&self, (feed, symbol): Slot) -> bool {
        if feed == Feed::Notices {
            return self.refusals.lock().may_ask(Instant::now());
        }
        let counted = |(feed, symbol): Slot| (symbol, (!W::CAP_COUNTS_SYMBOLS).then_some(feed));
        let market = self.held.iter().copied().filter(|(feed, _)| *feed != Feed::Notices);
        let possible = match (feed, parts(symbol)) {
            (Feed::Raw, (code, key)) => self.wording.allows(code, key),
            _ => self.wording.can_carry(symbol),
        };
        possible && market.chain([(feed, symbol)]).map(counted).collect::<BTreeSet<_>>().len() <= self.room
    }

    fn frames(&self, register: bool, slots: &[Slot]) -> Vec<String> {
        let symbols: Vec<_> = slots.iter().map(|(_, symbol)| *symbol).collect();
        slots.first().map(|(feed, _)| self.wording.frames(register, *feed, &symbols)).unwrap_or_default()
    }

    fn release(&mut self, unwanted: Vec<Topic>) -> Command {
        let needed: BTreeSet<_> = self.wanted.iter().map(|topic| self.slot(topic)).collect();
        let mut idle = &self.held - &needed;
        let feed = idle.first().map(|(feed, _)| *feed);
        let slots: Vec<_> = idle.iter().copied().filter(|slot| Some(slot.0) == feed).take(W::BATCH).collect();
        slots.iter().for_each(|slot| _ = (idle.remove(slot), self.held.remove(slot)));
        let removes = unwanted.into_iter().filter(|topic| !idle.contains(&self.slot(topic))).collect();
        Command { frames: self.frames(false, &slots), removes, ..Command::default() }
    }

    fn register(&mut self, missing: Vec<Topic>) -> (Command, Vec<Slot>) {
        let served = missing.iter().copied().filter(|topic| self.held.contains(&self.slot(topic)));
        let (mut command, mut slots) =
            (Command { adds: served.collect(), ..Command::default() }, Vec::<Slot>::new());
        if !command.adds.is_empty() {
            return (command, slots);
        }
        for topic in missing {
            let slot = self.slot(&topic);
            if slots.contains(&slot) {
                command.adds.push(topic);
            } else if slots.len() == W::BATCH || slots.first().is_some_and(|first| first.0 != slot.0) {
                // A later command's turn.
            } else if self.has_room(slot) {
                self.held.insert(slot);
                slots.push(slot);
                command.adds.push(topic);
            } else {
                command.declines.push(topic);
            }
        }
        (Command { frames: self.frames(true, &slots), ..command }, slots)
    }
}

impl Asked {
    fn is_for_notices(&self) -> bool {
        self.slots.contains(&(Feed::Notices, ""))
    }
}

impl<W: Wording> Protocol for Socket<W> {
    /// Answers name no request, and some brokers drop one that comes too soon after the last.
    fn one_command_at_a_time(&self) -> bool {
        true
    }

    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        self.wanted.clone_from(wanted);
        (self.listening, self.wants_raw) = Default::default();
        for &Topic { channel, symbol } in wanted {
            self.listening.entry(symbol.as_bytes()).or_insert((symbol, Vec::new())).1.push(channel);
            self.wants_raw |= channel == Channel::Raw;
        }
        self.volumes.retain(|symbol| wanted.contains(&Topic { channel: Channel::Trades, symbol }));
        self.place_raw(asked);
        let unwanted: Vec<_> = asked.difference(wanted).copied().collect();
        let (command, slots) = match self.login.take() {
            Some(login) => (Command { frames: vec![login], ..Command::default() }, Vec::new()),
            None if unwanted.is_empty() => self.register(wanted.difference(asked).copied().collect()),
            None => (self.release(unwanted), Vec::new()),
        };
        self.asked = Some(Asked { id, answers: command.frames.len(), slots, refusal: None })
            .filter(|asked| asked.answers > 0);
        command
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let Socket {
            wording, held, listening, wants_raw, asked, tallies, volumes, stories, refusals, ..
        } = self;
        let handed_on = *wants_raw && raw::hand_on(wording, message, &self.wanted, out);
        let (venue, received) = (out.venue, out.received);
        let stamp = |symbol| Stamp { venue, symbol, received, source: Source::Stream };
        let read = wording.read(message, Seoul(received), |heard| match heard {
            Heard::Trade(symbol, print) => {
                let Some(&(symbol, ref channels)) = listening.get(symbol) else { return };
                if channels.contains(&Channel::Trades) {
                    if volumes.shows_a_hole(symbol, print) {
                        let gap = Gap { venue, channel: Channel::Trades, symbol };
                        out.items.push(Item::Event(Event::Gap(gap)));
                    }
                    out.items.push(Item::Event(stamp(symbol).trade(print, tallies)));
                }
                if channels.contains(&Channel::Ticker) {
                    out.items.push(Item::Event(stamp(symbol).ticker(print.day(), print.time, tallies)));
                }
            }
            Heard::Book(symbol, ladder) => {
                let Some(&(symbol, ref channels)) = listening.get(symbol) else { return };
                for channel in
                    [Channel::Book, Channel::Quotes].iter().filter(|channel| channels.contains(channel))
                {
                    out.items.push(Item::Event(stamp(symbol).depth(
                        *channel,
                        ladder,
                        next_sequence(received),
                    )));
                }
            }
            Heard::Notice(notice) => stories.tell(notice, W::NUMBER_WIDTH, &mut out.items),
            Heard::Signal(signal) => {
                // The socket's end is then explained, and not to be blamed on a request.
                asked.take_if(|_| !matches!(signal, Signal::Reply(_)));
                out.signals.push(signal);
            }
            Heard::Ack | Heard::Declined(_) => {
                if let Some(asked) = asked.as_mut() {
                    asked.answers -= 1;
                    if let Heard::Declined(reason) = heard {
                        asked.refusal = Some(reason);
                    }
                }
                let Some(answered) = asked.take_if(|asked| asked.answers == 0) else { return };
                if answered.is_for_notices() {
                    refusals.lock().handle_answer();
                }
                out.signals.push(match answered.refusal {
                    Some(reason) => {
                        held.retain(|slot| !answered.slots.contains(slot));
                        Signal::Declined(answered.id, reason)
                    }
                    None => Signal::Ack(answered.id),
                });
            }
        });
        if read.is_err() {
            if !handed_on {
                raw::report_lost(&self.wanted, out);
            }
            // It may have held a fill. Trades get their gap from the error itself.
            stories.doubt();
            *volumes = Volumes::default();
        }
        read
    }
}

impl<W> Drop for Socket<W> {
    fn drop(&mut self) {
        if self.asked.as_ref().is_some_and(Asked::is_for_notices)
            && let Some(pause) = self.refusals.lock().handle_death(Instant::now())
        {
            tracing::error!(
                event = "notices_refused",
                minutes = pause.as_secs() / 60,
                "the broker drops the socket whenever order notices are asked for, so orders are polled for a \
                 while; if this credential has an `hts_id`, check it"
            );
        }
    }
}
