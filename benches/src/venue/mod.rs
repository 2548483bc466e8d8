//! A stand-in for a venue that serves one flood of market data: REST and WebSocket on one port.

mod binance;
mod brokers;
mod feed;
mod http;
mod market;
mod recorded;
mod rest;
mod stream;
mod tls;
mod upbit;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{io, thread};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use feed::Feed;
pub use feed::{Exchange, Kind, Level, Sums, Traffic};
pub use http::Receipts;
pub use market::SCALE;
pub use tls::trusting;

use crate::wire::lock;

/// Arguments of the server's process.
#[derive(clap::Args)]
pub struct Options {
    /// A [`Traffic`], as JSON.
    traffic: String,
}

/// What the server prints once it listens.
#[derive(Serialize, Deserialize)]
pub struct Ready {
    pub traffic: Traffic,
    /// Always plain. With TLS the venue is at `tls_port`, and shows `certificate`.
    pub port: u16,
    pub tls_port: u16,
    pub certificate: String,
    pub symbols: Vec<String>,
    pub sums: Sums,
}

/// How far the client has come.
#[derive(Default)]
struct Progress {
    snapshots_fetched: usize,
    /// By each consumer.
    messages_consumed: Vec<usize>,
    /// When each message left, once all of a paced run's have.
    sent_at: Option<Vec<u64>>,
}

struct Venue {
    traffic: Traffic,
    feed: Feed,
    progress: Mutex<Progress>,
    progressed: Condvar,
}

impl Venue {
    fn record<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let result = change(&mut lock(&self.progress));
        self.progressed.notify_all();
        result
    }

    fn wait_until(&self, reached: impl Fn(&Progress) -> bool) -> MutexGuard<'_, Progress> {
        let progress = lock(&self.progress);
        self.progressed
            .wait_while(progress, |progress| !reached(progress))
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Serves until standard input closes, so that it never outlives its parent.
pub fn serve(options: &Options) -> Result<()> {
    let traffic: Traffic = serde_json::from_str(&options.traffic)?;
    let feed = Feed::generate(&traffic, now_ms())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let (tls_port, certificate) = if traffic.tls { tls::terminate(port)? } else { Default::default() };
    let symbols = feed.symbols.clone();
    let ready = Ready { traffic: traffic.clone(), port, tls_port, certificate, symbols, sums: feed.sums };
    println!("{}", serde_json::to_string(&ready)?);
    let venue = Arc::new(Venue { traffic, feed, progress: Mutex::default(), progressed: Condvar::new() });
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let venue = Arc::clone(&venue);
            thread::spawn(move || {
                if let Err(error) = http::converse(socket, &venue) {
                    // Consumers exit without a goodbye, so socket errors are routine.
                    if !error.is::<io::Error>() {
                        eprintln!("frame server: {error:#}");
                    }
                }
            });
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

/// Binds this thread, and those that it starts. Left alone, the scheduler would queue a woken consumer behind
/// the spinning sender, or let it run there with no core to wake.
pub fn keep_to_core(index: usize) -> Result<()> {
    let core = core_affinity::get_core_ids().and_then(|cores| cores.get(index).copied());
    ensure!(
        core.is_some_and(core_affinity::set_for_current),
        "latency needs two cores that threads can be bound to"
    );
    Ok(())
}

/// On the wall clock, which reads the same in every process.
#[inline]
pub fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

fn now_ms() -> u64 {
    now_ns() / 1_000_000
}
