//! The callback that every contender feeds: it sums the events, times them and checks the sums.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;

use crate::venue::{Level, Ready, Receipts, Sums};

/// Takes one call per message of the flood, on any one thread.
pub struct Tally {
    expected: Sums,
    seen: Sums,
    started: ProcessTime,
    receipts: Receipts,
    count: Arc<AtomicU64>,
    finished: SyncSender<Result<f64>>,
}

/// Where the tally's result arrives.
pub struct Verdict {
    expected: u64,
    count: Arc<AtomicU64>,
    // Held so that a contender that fails, and drops its tally, gets to report its own error.
    _keep_open: SyncSender<Result<f64>>,
    finished: Receiver<Result<f64>>,
}

impl Tally {
    pub fn new(server: &Ready) -> Result<(Self, Verdict)> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let count = Arc::new(AtomicU64::new(0));
        let tally = Self {
            expected: server.sums,
            seen: Sums::default(),
            started: ProcessTime::now(),
            receipts: Receipts::open(server.port)?,
            count: Arc::clone(&count),
            finished: sender.clone(),
        };
        Ok((tally, Verdict { expected: server.sums.messages, count, _keep_open: sender, finished: receiver }))
    }

    #[inline]
    pub fn trade(&mut self, trade: Level) {
        self.seen.add(trade);
        self.count_message();
    }

    #[inline]
    pub fn quote(&mut self, bid: Level, ask: Level) {
        self.seen.add(bid);
        self.seen.add(ask);
        self.count_message();
    }

    /// The book after a diff of the flood: its top, and the number of levels on both sides together.
    /// A snapshot is not counted, nor is the opening diff that it already includes.
    #[inline]
    pub fn book(&mut self, best_bid: Level, best_ask: Level, levels: usize) {
        self.seen.levels += levels;
        self.quote(best_bid, best_ask);
    }

    #[inline]
    fn count_message(&mut self) {
        self.seen.messages += 1;
        let count = self.seen.messages;
        self.count.store(count, Ordering::Relaxed);
        if count == 1 {
            self.started = ProcessTime::now();
        } else if count == self.expected.messages {
            self.finish(self.cost());
        } else if count.is_multiple_of(Receipts::EVERY)
            && let Err(error) = self.receipts.send()
        {
            self.finish(Err(error).context("the frame server is gone"));
        }
    }

    #[cold]
    fn cost(&self) -> Result<f64> {
        let cpu = self.started.elapsed();
        ensure!(self.seen == self.expected, "received {:?}, but {:?} was sent", self.seen, self.expected);
        // The first message came before the clock started.
        Ok(cpu.as_nanos() as f64 / (self.seen.messages - 1) as f64)
    }

    fn finish(&self, result: Result<f64>) {
        // Only the first result is read.
        let _ = self.finished.try_send(result);
    }
}

impl Verdict {
    /// CPU nanoseconds per message, if every message arrived in time and the sums agree.
    pub fn wait(&self, patience: Duration) -> Result<f64> {
        self.finished.recv_timeout(patience).ok().with_context(|| {
            let count = self.count.load(Ordering::Relaxed);
            format!("only {count} of {} messages arrived in {patience:?}", self.expected)
        })?
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn verdict_on(prices: &[i64]) -> Result<f64> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let sums = Sums { messages: 2, prices: 30.into(), quantities: 2.into(), levels: 0 };
        let (mut tally, verdict) = Tally::new(&Ready { port: listener.local_addr()?.port(), sums })?;
        prices.iter().for_each(|&price| tally.trade((price.into(), 1.into())));
        verdict.wait(Duration::ZERO)
    }

    #[test]
    fn only_a_complete_and_exact_flood_has_a_cost() {
        assert!(verdict_on(&[10, 20]).is_ok());
        assert!(verdict_on(&[10, 21]).unwrap_err().to_string().contains("was sent"));
        assert!(verdict_on(&[30]).unwrap_err().to_string().contains("only 1 of 2"));
    }
}
