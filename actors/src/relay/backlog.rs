//! One bound on all that waits for bots to read it, over every venue of the process.
//!
//! Beyond the bound, the readers that would need the longest to catch up are dropped. One that has read 2 MB in
//! 4 s and has 10 MB left needs 20 s, and so goes before one that has read 1 MB in 4 s and has 1 MB left.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Why a reader that has fallen too far behind is dropped.
pub const TOO_SLOW: &str = "it reads too slowly";
const SLOWEST: &str = "it reads too slowly, and was the slowest when 256 MB waited for bots";
const MOST_BYTES: usize = 256_000_000;
/// A reader that takes nothing of a reply for this long is dropped, however much room there is.
const READ_REPLY_WITHIN: Duration = Duration::from_secs(30);
/// Each reader is taken to have read this much more, so that one that has only begun is not infinitely slow.
const HEAD_START: usize = 64 << 10;

static BACKLOG: LazyLock<Mutex<Backlog>> = LazyLock::new(|| Mutex::new(Backlog::new(MOST_BYTES)));

/// Is given the reason when its reader is dropped. Whoever serves the reader must then let go of what waits.
pub type DropSignal = watch::Sender<Option<&'static str>>;

/// A reply's address in memory and its length. Several readers may share it, and it is freed only whole.
type Reply = (usize, usize);

struct Waiting {
    unread: usize,
    /// The reply that `unread` is the rest of. Without one, the bytes are the reader's own.
    reply: Option<Reply>,
    /// When it last had nothing to read, and what it has read since.
    behind_since: Instant,
    read: usize,
    last_read: Instant,
    signal: DropSignal,
}

impl Waiting {
    fn seconds_to_catch_up(&self, now: Instant) -> f64 {
        let seconds = now.saturating_duration_since(self.behind_since).as_secs_f64();
        self.unread as f64 * seconds / (self.read + HEAD_START) as f64
    }
}

struct Backlog {
    most: usize,
    total: usize,
    /// The highest total since [`sweep`] was last called.
    peak: usize,
    readers: HashMap<u64, Waiting>,
    readers_made: u64,
    /// How many readers each reply has.
    replies: HashMap<Reply, usize>,
}

impl Backlog {
    fn new(most: usize) -> Backlog {
        Backlog {
            most,
            total: 0,
            peak: 0,
            readers: HashMap::default(),
            readers_made: 0,
            replies: HashMap::default(),
        }
    }

    fn handle_reader(&mut self, reply: Option<Reply>, signal: DropSignal, now: Instant) -> u64 {
        self.readers_made += 1;
        let unread = reply.map_or(0, |(_, length)| length);
        let waiting = Waiting { unread, reply, behind_since: now, read: 0, last_read: now, signal };
        self.readers.insert(self.readers_made, waiting);
        if let Some(reply) = reply {
            let readers = self.replies.entry(reply).or_default();
            *readers += 1;
            if *readers == 1 {
                self.grow(unread, now);
            }
        }
        self.readers_made
    }

    fn handle_queued(&mut self, reader: u64, bytes: usize, now: Instant) {
        let Some(waiting) = self.readers.get_mut(&reader) else { return };
        if waiting.unread == 0 {
            waiting.behind_since = now;
            waiting.read = 0;
        }
        waiting.unread += bytes;
        self.grow(bytes, now);
    }

    fn handle_read(&mut self, reader: u64, bytes: usize, now: Instant) {
        let Some(waiting) = self.readers.get_mut(&reader) else { return };
        let bytes = bytes.min(waiting.unread);
        waiting.unread -= bytes;
        waiting.read += bytes;
        waiting.last_read = now;
        if waiting.reply.is_none() {
            self.total -= bytes;
        }
    }

    fn handle_gone(&mut self, reader: u64) -> Option<DropSignal> {
        let waiting = self.readers.remove(&reader)?;
        match waiting.reply {
            None => self.total -= waiting.unread,
            Some(reply @ (_, length)) => {
                let readers = self.replies.entry(reply).or_insert(1);
                *readers -= 1;
                if *readers == 0 {
                    self.replies.remove(&reply);
                    self.total -= length;
                }
            }
        }
        Some(waiting.signal)
    }

    fn drop_reader(&mut self, reader: u64, why: &'static str) {
        if let Some(signal) = self.handle_gone(reader) {
            signal.send_replace(Some(why));
        }
    }

    fn grow(&mut self, bytes: usize, now: Instant) {
        self.total += bytes;
        self.peak = self.peak.max(self.total);
        if self.total <= self.most {
            return;
        }
        let holding =
            self.readers.iter().filter(|(_, waiting)| waiting.unread > 0 || waiting.reply.is_some());
        let mut slowest_last: Vec<_> =
            holding.map(|(id, waiting)| (waiting.seconds_to_catch_up(now), *id)).collect();
        slowest_last.sort_by(|one, other| one.0.total_cmp(&other.0));
        while self.total > self.most
            && let Some((_, reader)) = slowest_last.pop()
        {
            self.drop_reader(reader, SLOWEST);
        }
    }

    fn sweep(&mut self, now: Instant) -> usize {
        let is_stalled =
            |waiting: &Waiting| waiting.reply.is_some() && now > waiting.last_read + READ_REPLY_WITHIN;
        let stalled = self.readers.iter().filter(|(_, waiting)| is_stalled(waiting)).map(|(id, _)| *id);
        for reader in Vec::from_iter(stalled) {
            self.drop_reader(reader, TOO_SLOW);
        }
        std::mem::replace(&mut self.peak, self.total) - self.total
    }
}

/// Drops the readers that have stopped in the middle of a reply. Returns by how many bytes the total has fallen
/// from its peak since the last call.
pub fn sweep() -> usize {
    BACKLOG.lock().sweep(Instant::now())
}

/// One bot's part of the backlog: a socket's messages, or one reply. Dropping it takes them off the count.
pub struct Reader(u64);

impl Reader {
    pub(super) fn of_socket(signal: DropSignal) -> Reader {
        Reader(BACKLOG.lock().handle_reader(None, signal, Instant::now()))
    }

    /// A reply that several bots share counts once. It counts whole until its last reader has gone.
    pub fn of_reply(body: &Bytes, signal: DropSignal) -> Reader {
        Reader(BACKLOG.lock().handle_reader(Some((body.as_ptr().addr(), body.len())), signal, Instant::now()))
    }

    /// This many more bytes wait for a socket.
    pub fn queued(&self, bytes: usize) {
        BACKLOG.lock().handle_queued(self.0, bytes, Instant::now());
    }

    /// This many bytes have been written to the bot.
    pub fn read(&self, bytes: usize) {
        BACKLOG.lock().handle_read(self.0, bytes, Instant::now());
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        BACKLOG.lock().handle_gone(self.0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MB: usize = 1_000_000;

    fn add(backlog: &mut Backlog, reply: Option<Reply>, now: Instant) -> (u64, DropSignal) {
        let signal = DropSignal::default();
        (backlog.handle_reader(reply, signal.clone(), now), signal)
    }

    #[test]
    fn the_reader_that_would_take_longest_goes_first_and_a_shared_reply_counts_once() {
        let (mut backlog, start) = (Backlog::new(40 * MB), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let busy_socket = add(&mut backlog, None, at(0));
        backlog.handle_queued(busy_socket.0, MB, at(0));
        backlog.handle_read(busy_socket.0, MB - 1000, at(1));
        let steady = [(); 30].map(|()| add(&mut backlog, Some((1, 16 * MB)), at(1)));
        let stalled = add(&mut backlog, Some((2, 16 * MB)), at(2));
        steady.iter().for_each(|(reader, _)| backlog.handle_read(*reader, 8 * MB, at(4)));
        let newcomer = add(&mut backlog, Some((3, 16 * MB)), at(5));
        assert_eq!(*stalled.1.borrow(), Some(SLOWEST));
        assert!(steady.iter().chain([&busy_socket, &newcomer]).all(|(_, signal)| signal.borrow().is_none()));

        assert_eq!(backlog.sweep(at(35)), 32 * MB);
        assert!(steady.iter().all(|(_, signal)| *signal.borrow() == Some(TOO_SLOW)));
        assert_eq!([*busy_socket.1.borrow(), *newcomer.1.borrow()], [None; 2]);
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]
        #[test]
        fn what_the_remaining_readers_hold_is_counted_exactly_and_never_exceeds_the_bound(
            steps in prop::collection::vec((0..5_u8, 0..20_usize, 1..9_usize), 0..200),
        ) {
            let (mut backlog, mut now) = (Backlog::new(30 * MB), Instant::now());
            // Each reader, its reply, and its own unread bytes.
            let mut model: Vec<((u64, DropSignal), Option<Reply>, usize)> = Vec::new();
            for (kind, pick, size) in steps {
                now += Duration::from_millis(100);
                let bytes = size * MB;
                match (kind, model.get_mut(pick)) {
                    (0, _) => model.push((add(&mut backlog, Some((size, bytes)), now), Some((size, bytes)), 0)),
                    (2, Some(((reader, _), None, own))) => {
                        backlog.handle_queued(*reader, bytes, now);
                        *own += bytes;
                    }
                    (3, Some(((reader, _), _, own))) => {
                        backlog.handle_read(*reader, bytes, now);
                        *own = own.saturating_sub(bytes);
                    }
                    (4, Some(_)) => drop(backlog.handle_gone(model.remove(pick).0.0)),
                    _ => model.push((add(&mut backlog, None, now), None, 0)),
                }
                model.retain(|((_, signal), ..)| signal.borrow().is_none());
                let replies: std::collections::BTreeSet<_> = model.iter().filter_map(|(_, reply, _)| *reply).collect();
                let held: usize = replies.iter().map(|reply| reply.1).chain(model.iter().map(|reader| reader.2)).sum();
                prop_assert_eq!(backlog.total, held);
                prop_assert!(held <= 30 * MB);
            }
        }
    }
}
