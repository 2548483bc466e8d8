//! Puts one symbol's trades, from any sockets and from REST, into one sequence without holes or repeats.

mod consecutive;

use std::collections::VecDeque;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};

use self::consecutive::Consecutive;
use crate::event::{Event, Trade};
use crate::topic::{Channel, Topic};
use crate::venue::Cursor;

/// More trades than this are not held back behind a hole: it becomes a gap.
const MOST_HELD: usize = 50_000;
/// Ids that are in no order are remembered for this long, on the venue's clock, and up to this many.
const REMEMBERED_FOR: SignedDuration = SignedDuration::from_secs(60);
const MOST_REMEMBERED: usize = 100_000;
/// Two copies of one trade may be stamped this far apart.
const STAMP_SLACK: SignedDuration = SignedDuration::from_secs(1);

#[derive(Debug)]
pub(super) struct Trades {
    venue: &'static str,
    symbol: &'static str,
    /// The last trade delivered, or when the subscription began.
    cursor: Cursor,
    /// Whether trades may have been missed before the first that we get.
    pub unsure: bool,
    /// The socket on which the subscription went live. Another's first trade may not be the first since.
    pub opener: Option<u64>,
    ids: Ids,
}

#[derive(Debug)]
enum Ids {
    Consecutive(Consecutive),
    Unordered(Unordered),
}

/// A socket sends every trade in turn. So once it has sent one that we already have, it is *joined*:
/// nothing is missing before whatever it sends next. Until then its trades are held.
#[derive(Debug, Default)]
struct Unordered {
    seen: HashSet<u64>,
    ages: VecDeque<(Timestamp, u64)>,
    /// Trades up to this time are no longer in `seen`, and count as delivered.
    horizon: Option<Timestamp>,
    /// The latest time of any trade delivered.
    newest: Option<Timestamp>,
    /// The first trade delivered. A refetch must not reach back past it.
    first: Option<Cursor>,
    joined: VecDeque<u64>,
    held: Vec<Run>,
}

/// Trades that came on one socket with nothing missing between them.
#[derive(Debug)]
struct Run {
    /// `None` once the socket may have skipped something, which ends the run.
    socket: Option<u64>,
    trades: Vec<Trade>,
}

impl Unordered {
    fn is_past(&self, trade: &Trade) -> bool {
        self.horizon.is_some_and(|horizon| trade.time <= horizon)
    }

    fn has(&self, trade: &Trade) -> bool {
        self.seen.contains(&trade.id) || self.is_past(trade)
    }

    fn deliver(&mut self, trade: Trade, cursor: &mut Cursor, out: &mut Vec<Event>) {
        if self.is_past(&trade) {
            return;
        }
        if !self.seen.insert(trade.id) {
            if self.newest.is_none_or(|newest| trade.time.duration_since(newest) <= STAMP_SLACK) {
                return;
            }
            // It is newer than any trade that had its id, so ids are being used again and we may have dropped others.
            out.push(gap(trade.venue, trade.symbol));
            self.horizon = self.newest;
            self.seen = [trade.id].into_iter().collect();
            self.ages.clear();
        }
        self.newest = self.newest.max(Some(trade.time));
        self.ages.push_back((trade.time, trade.id));
        // One absurd time must not make us forget the ids of trades that are still arriving.
        let now = trade.time.min(cursor.time);
        while let Some(&(time, id)) = self.ages.front()
            && (now.duration_since(time) > REMEMBERED_FOR || self.ages.len() > MOST_REMEMBERED)
        {
            self.ages.pop_front();
            self.seen.remove(&id);
            self.horizon = self.horizon.max(Some(time.min(now)));
        }
        deliver(trade, cursor, out);
        self.first.get_or_insert(*cursor);
    }

    /// Returns the index of the run that the trade has lengthened or begun.
    fn hold(&mut self, trade: Trade, socket: u64) -> usize {
        let index = self.held.iter().position(|run| run.socket == Some(socket)).unwrap_or_else(|| {
            self.held.push(Run { socket: Some(socket), trades: Vec::new() });
            self.held.len() - 1
        });
        self.held[index].trades.push(trade);
        index
    }

    fn join(&mut self, run: usize, cursor: &mut Cursor, out: &mut Vec<Event>) {
        let Run { socket, trades } = self.held.remove(run);
        socket.into_iter().for_each(|socket| self.joined.push_front(socket));
        self.joined.truncate(8);
        trades.into_iter().for_each(|trade| self.deliver(trade, cursor, out));
    }

    fn release(&mut self, cursor: &mut Cursor, out: &mut Vec<Event>) {
        loop {
            self.trim(cursor.time);
            let Some(run) = self.held.iter().position(|run| self.has(&run.trades[0])) else { return };
            self.join(run, cursor, out);
        }
    }

    /// What lies in a gap stays there, or a lagging socket would bring it after newer trades.
    fn resume_at(&mut self, start: Cursor) {
        self.first = Some(start);
        self.joined.clear();
        self.horizon = self.horizon.max(start.time.checked_sub(SignedDuration::from_nanos(1)).ok());
    }

    /// Trades of one instant can lie on either side of a gap's end. Those that a socket sends before the first
    /// one delivered, or that are still missing once later ones have come, are in the gap.
    fn trim(&mut self, delivered_until: Timestamp) {
        let Some(Cursor { id: first, time }) = self.first else { return };
        self.held.retain_mut(|Run { trades, .. }| {
            let mut edge = trades.iter().take_while(|trade| trade.time <= time);
            let in_gap = if delivered_until > time {
                Some(edge.count())
            } else {
                edge.position(|trade| Some(trade.id) == first)
            };
            trades.drain(..in_gap.unwrap_or(0));
            !trades.is_empty()
        });
    }

    fn doubt(&mut self, doubted: impl Fn(u64) -> bool) {
        self.joined.retain(|socket| !doubted(*socket));
        self.held.iter_mut().for_each(|run| _ = run.socket.take_if(|socket| doubted(*socket)));
    }
}

#[inline]
fn deliver(trade: Trade, cursor: &mut Cursor, out: &mut Vec<Event>) {
    *cursor = Cursor { id: Some(trade.id), time: trade.time };
    out.push(Event::Trade(trade));
}

fn gap(venue: &'static str, symbol: &'static str) -> Event {
    Event::gap(venue, Topic { channel: Channel::Trades, symbol })
}

impl Trades {
    pub fn new(venue: &'static str, symbol: &'static str, consecutive: bool, since: Timestamp) -> Trades {
        let ids = if consecutive {
            Ids::Consecutive(Consecutive::default())
        } else {
            Ids::Unordered(Unordered::default())
        };
        Trades { venue, symbol, cursor: Cursor { id: None, time: since }, unsure: false, opener: None, ids }
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Whether streamed trades are waiting for earlier ones.
    #[inline]
    pub fn has_hole(&self) -> bool {
        match &self.ids {
            Ids::Consecutive(ids) => ids.held() > 0,
            Ids::Unordered(ids) => !ids.held.is_empty(),
        }
    }

    /// The socket may have skipped something.
    pub fn doubt(&mut self, socket: u64) {
        if let Ids::Unordered(ids) = &mut self.ids {
            ids.doubt(|doubted| doubted == socket);
        }
    }

    /// Any socket may have skipped something.
    pub fn doubt_all(&mut self) {
        if let Ids::Unordered(ids) = &mut self.ids {
            ids.doubt(|_| true);
        }
    }

    #[inline]
    pub fn streamed(&mut self, trade: Trade, socket: u64, out: &mut Vec<Event>) {
        let cursor = &mut self.cursor;
        // With nothing delivered yet, a trade can open the sequence if none can have come before it.
        let opens = cursor.id.is_none()
            && (trade.time < cursor.time
                || (!self.unsure && self.opener.is_none_or(|opener| opener == socket)));
        let held = match &mut self.ids {
            Ids::Consecutive(ids) => {
                ids.take(trade, opens, cursor, out);
                ids.held()
            }
            Ids::Unordered(ids) if ids.joined.contains(&socket) => {
                ids.deliver(trade, cursor, out);
                0
            }
            Ids::Unordered(ids) if ids.is_past(&trade) => 0,
            Ids::Unordered(ids) => {
                let run = ids.hold(trade, socket);
                if opens {
                    ids.join(run, cursor, out);
                }
                ids.held.iter().map(|run| run.trades.len()).sum()
            }
        };
        if held > MOST_HELD {
            self.give_up(out);
        } else if self.has_hole() {
            self.release(out);
        }
    }

    fn release(&mut self, out: &mut Vec<Event>) {
        let cursor = &mut self.cursor;
        match &mut self.ids {
            Ids::Unordered(ids) => ids.release(cursor, out),
            Ids::Consecutive(ids) => ids.release(cursor, out),
        }
    }

    /// Takes the trades from an earlier cursor onwards, oldest first.
    pub fn fetched(&mut self, trades: &[Trade], out: &mut Vec<Event>) {
        let start = match &self.ids {
            Ids::Unordered(Unordered { first: Some(first), .. }) => *first,
            _ => self.cursor,
        };
        let skipped = trades.iter().position(|trade| Some(trade.id) == start.id).map_or(0, |index| index + 1);
        for trade in &trades[skipped..] {
            match (&mut self.ids, self.cursor.id) {
                (Ids::Consecutive(_), Some(_)) => self.streamed(*trade, 0, out),
                _ if trade.time < start.time => {}
                (Ids::Consecutive(ids), None) => ids.take(*trade, true, &mut self.cursor, out),
                (Ids::Unordered(ids), _) => ids.deliver(*trade, &mut self.cursor, out),
            }
        }
        self.release(out);
    }

    /// Marks the hole as a gap, and goes on with what was held behind it.
    pub fn give_up(&mut self, out: &mut Vec<Event>) {
        while self.has_hole() {
            out.push(gap(self.venue, self.symbol));
            match &mut self.ids {
                Ids::Consecutive(ids) => ids.skip_hole(&mut self.cursor, out),
                Ids::Unordered(ids) => {
                    // A trade of the same instant as the last one delivered may have come before that one.
                    ids.held.retain_mut(|Run { trades, .. }| {
                        trades.retain(|trade| self.cursor.id.is_none() || trade.time != self.cursor.time);
                        !trades.is_empty()
                    });
                    let firsts = ids.held.iter().map(|run| run.trades[0]).enumerate();
                    let Some((run, first)) = firsts.min_by_key(|(_, first)| first.time) else { break };
                    ids.resume_at(Cursor { id: Some(first.id), time: first.time });
                    ids.join(run, &mut self.cursor, out);
                }
            }
            self.release(out);
        }
    }

    /// What we remember of ids and times cannot be right. Marks a gap, and begins again with the trades after `time`.
    pub fn start_over(&mut self, time: Timestamp, out: &mut Vec<Event>) {
        out.push(gap(self.venue, self.symbol));
        let start = time.checked_add(SignedDuration::from_millis(1)).unwrap_or(time);
        (self.cursor, self.unsure) = (Cursor { id: None, time: start }, true);
        match &mut self.ids {
            Ids::Consecutive(ids) => *ids = Consecutive::after(time),
            Ids::Unordered(ids) => {
                *ids = Unordered::default();
                ids.resume_at(self.cursor);
            }
        }
    }

    /// Too much was missed to fetch. Marks a gap, and begins again from what is held or else from `now`.
    pub fn skip_to(&mut self, now: Timestamp, out: &mut Vec<Event>) {
        if self.has_hole() {
            return self.give_up(out);
        }
        out.push(gap(self.venue, self.symbol));
        (self.cursor, self.unsure) = (Cursor { id: None, time: now.max(self.cursor.time) }, true);
        if let Ids::Unordered(ids) = &mut self.ids {
            ids.resume_at(self.cursor);
        }
    }
}
