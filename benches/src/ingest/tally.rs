//! The callback that every contender feeds: it sums the events, times them and checks the sums.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};

use crate::venue::{Level, Ready, Receipts, Sums, now_ns};

/// What one run cost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    /// The whole process's CPU nanoseconds per message.
    pub cpu: f64,
    /// In a paced run, the microseconds from just before the server's write to the callback.
    pub median: f64,
    pub p99: f64,
}

/// Takes one call per message of the flood, on any one thread.
pub struct Tally {
    expected: Sums,
    seen: Sums,
    started: ProcessTime,
    /// In a paced run, when each message came.
    arrivals: Option<Vec<u64>>,
    receipts: Receipts,
    count: Arc<AtomicU64>,
    finished: SyncSender<Result<Cost>>,
}

/// Where the tally's result arrives.
pub struct Verdict {
    expected: u64,
    count: Arc<AtomicU64>,
    // Held so that a contender that fails, and drops its tally, gets to report its own error.
    _keep_open: SyncSender<Result<Cost>>,
    finished: Receiver<Result<Cost>>,
}

impl Tally {
    pub fn new(server: &Ready) -> Result<(Self, Verdict)> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let count = Arc::new(AtomicU64::new(0));
        let tally = Self {
            expected: server.sums,
            seen: Sums::default(),
            started: ProcessTime::now(),
            arrivals: server.traffic.pace.map(|_| Vec::with_capacity(server.sums.messages as usize)),
            receipts: Receipts::open(server.port)?,
            count: Arc::clone(&count),
            finished: sender.clone(),
        };
        Ok((tally, Verdict { expected: server.sums.messages, count, _keep_open: sender, finished: receiver }))
    }

    /// For a contender whose clock stops before it decodes: the next message came at this time.
    pub fn arrived(&mut self, time: u64) {
        self.arrivals.iter_mut().for_each(|arrivals| arrivals.push(time));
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
        if self.arrivals.as_ref().is_some_and(|arrivals| arrivals.len() < count as usize) {
            self.arrived(now_ns());
        }
        if count == 1 || count == self.expected.messages || count.is_multiple_of(Receipts::EVERY) {
            self.pass_milestone(count);
        }
    }

    #[cold]
    fn pass_milestone(&mut self, count: u64) {
        self.count.store(count, Ordering::Relaxed);
        if count == 1 {
            self.started = ProcessTime::now();
        } else if count == self.expected.messages {
            let cost = self.cost();
            self.finish(cost);
        } else if self.arrivals.is_none()
            && let Err(error) = self.receipts.send()
        {
            self.finish(Err(error).context("the frame server is gone"));
        }
    }

    /// The first message came before the clock started, and does not count.
    fn cost(&mut self) -> Result<Cost> {
        let cpu = self.started.elapsed().as_nanos() as f64 / (self.seen.messages - 1) as f64;
        ensure!(self.seen == self.expected, "received {:?}, but {:?} was sent", self.seen, self.expected);
        let Some(arrivals) = &self.arrivals else { return Ok(Cost { cpu, ..Cost::default() }) };
        let sent = self.receipts.sending_times()?;
        let mut delays: Vec<_> =
            arrivals[1..].iter().zip(sent).map(|(came, left)| came.saturating_sub(left)).collect();
        delays.sort_unstable();
        let [median, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100] as f64 / 1000.0);
        Ok(Cost { cpu, median, p99 })
    }

    fn finish(&self, result: Result<Cost>) {
        // Only the first result is read.
        let _ = self.finished.try_send(result);
    }
}

impl Verdict {
    /// The cost, if every message arrived in time and the sums agree.
    pub fn wait(&self, patience: Duration) -> Result<Cost> {
        self.finished.recv_timeout(patience).ok().with_context(|| {
            let count = self.count.load(Ordering::Relaxed);
            format!("only about {count} of {} messages arrived in {patience:?}", self.expected)
        })?
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::venue::{Exchange, Kind, Traffic};

    fn verdict_on(prices: &[i64]) -> Result<Cost> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut sums = Sums { messages: 2, ..Sums::default() };
        sums.add((30.into(), 2.into()));
        let (traffic, port) =
            (Traffic::flood(Exchange::Binance, Kind::Trade, 1), listener.local_addr()?.port());
        let ready =
            Ready { traffic, port, tls_port: 0, certificate: String::new(), symbols: Vec::new(), sums };
        let (mut tally, verdict) = Tally::new(&ready)?;
        prices.iter().for_each(|&price| tally.trade((price.into(), 1.into())));
        verdict.wait(Duration::ZERO)
    }

    #[test]
    fn only_a_complete_and_exact_flood_has_a_cost() {
        assert!(verdict_on(&[10, 20]).is_ok());
        assert!(verdict_on(&[10, 21]).unwrap_err().to_string().contains("was sent"));
        assert!(verdict_on(&[30]).unwrap_err().to_string().contains("only about 1 of 2"));
    }
}
