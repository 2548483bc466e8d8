//! What all venues share. Nothing here does I/O or knows a venue's wire format.

pub mod accounts;
pub mod book;
pub mod candles;
pub mod exchange;
pub mod faults;
pub mod gate;
pub mod http;
pub mod json;
pub mod market;
pub mod orders;
pub mod protocol;
pub mod replay;
pub mod rules;
pub mod score;
pub mod sockets;
pub mod tokens;
pub mod units;
pub mod window;

use std::collections::VecDeque;

/// Appends to a log that forgets its oldest entry once it holds `kept`, and returns that entry.
pub fn push_bounded<T>(log: &mut VecDeque<T>, kept: usize, entry: T) -> Option<T> {
    let forgotten = if log.len() >= kept { log.pop_front() } else { None };
    log.push_back(entry);
    forgotten
}

/// Uses one of a number of remaining turns, if any is left.
pub fn take_turn(turns: &mut u32) -> bool {
    let any = *turns > 0;
    *turns -= u32::from(any);
    any
}
