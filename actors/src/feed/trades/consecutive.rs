//! Trades whose ids rise by one, so that a hole shows by itself.
//!
//! Times rise with the ids, which tells a repeat or a hole from ids that have gone wrong. After trade 100:
//!
//! | Its id | Its time | It is |
//! |---|---|---|
//! | 101 | | The next one |
//! | 7 | No later than 100's | A repeat from a lagging socket, and is dropped |
//! | 7 | Later | The first that we see since ids restarted, or 100 was absurd. It follows a gap |
//! | 900 | No earlier than 100's | Held, until the hole is filled or becomes a gap |
//! | 900 | Earlier | Absurd, or from before a restart, and is dropped |

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::gap;
use crate::event::{Event, Trade};
use crate::venue::Cursor;

#[derive(Debug)]
pub(super) struct Consecutive {
    held: BTreeMap<u64, Trade>,
    /// The later time of the last two trades delivered, so that one absurd time is soon forgotten.
    newest: Timestamp,
    /// When ids last restarted. Older trades are behind that gap, whatever their ids.
    restarted: Timestamp,
}

impl Default for Consecutive {
    fn default() -> Consecutive {
        Consecutive::after(Timestamp::MIN)
    }
}

impl Consecutive {
    /// Takes only trades after `time`.
    pub fn after(time: Timestamp) -> Consecutive {
        Consecutive { held: BTreeMap::new(), newest: time, restarted: time }
    }

    #[inline]
    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// `opens` says that the trade may begin the sequence, if there is none yet.
    #[inline]
    pub fn take(&mut self, trade: Trade, opens: bool, cursor: &mut Cursor, out: &mut Vec<Event>) {
        match cursor.id {
            Some(last) if trade.id.checked_sub(last) == Some(1) && trade.time >= self.restarted => {
                self.deliver(trade, cursor, out);
            }
            _ => self.take_out_of_turn(trade, opens, cursor, out),
        }
    }

    fn take_out_of_turn(&mut self, trade: Trade, opens: bool, cursor: &mut Cursor, out: &mut Vec<Event>) {
        match cursor.id {
            _ if trade.time <= self.restarted => {}
            Some(last) if trade.id <= last && trade.time <= self.newest => {}
            Some(last) if trade.id <= last => {
                out.push(gap(trade.venue, trade.symbol));
                *self = Consecutive::after(trade.time);
                self.deliver(trade, cursor, out);
            }
            Some(_) if trade.time < cursor.time => {}
            None if trade.time <= self.newest => {}
            None if opens => self.deliver(trade, cursor, out),
            _ => drop(self.held.insert(trade.id, trade)),
        }
    }

    #[inline]
    fn deliver(&mut self, trade: Trade, cursor: &mut Cursor, out: &mut Vec<Event>) {
        self.newest = cursor.id.map_or(trade.time, |_| cursor.time.max(trade.time));
        super::deliver(trade, cursor, out);
    }

    /// Delivers the held trades whose turn has come, and drops those that the sequence has passed.
    pub fn release(&mut self, cursor: &mut Cursor, out: &mut Vec<Event>) {
        while let Some((first, last)) = self.held.first_entry().zip(cursor.id)
            && (*first.key() <= last.saturating_add(1) || first.get().time < cursor.time)
        {
            let trade = first.remove();
            if trade.id.checked_sub(last) == Some(1) {
                self.deliver(trade, cursor, out);
            }
        }
    }

    /// Goes on with the first held trade.
    pub fn skip_hole(&mut self, cursor: &mut Cursor, out: &mut Vec<Event>) {
        if let Some((_, trade)) = self.held.pop_first() {
            self.deliver(trade, cursor, out);
        }
    }
}
