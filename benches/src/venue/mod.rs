//! A stand-in for Binance Spot that serves one flood of market data: REST and WebSocket on one port.

mod feed;
mod http;
mod market;
mod rest;
mod stream;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{io, thread};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use feed::Feed;
pub use feed::{Case, Level, Sums};
pub use http::Receipts;
pub use market::{MARKETS, SCALE, market_index};

/// Arguments of the server's process.
#[derive(clap::Args)]
pub struct Options {
    case: Case,
    seed: u64,
}

/// What the server prints once it listens.
#[derive(Serialize, Deserialize)]
pub struct Ready {
    pub port: u16,
    pub sums: Sums,
}

/// How far the client has come.
#[derive(Default)]
struct Progress {
    snapshots_fetched: [bool; MARKETS.len()],
    messages_consumed: usize,
}

struct Venue {
    feed: Feed,
    progress: Mutex<Progress>,
    progressed: Condvar,
}

impl Venue {
    fn record(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock().unwrap_or_else(PoisonError::into_inner));
        self.progressed.notify_all();
    }

    fn wait_until(&self, reached: impl Fn(&Progress) -> bool) {
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.progressed.wait_while(progress, |progress| !reached(progress)));
    }
}

/// Serves until standard input closes, so that it never outlives its parent.
pub fn serve(options: &Options) -> Result<()> {
    let feed = Feed::generate(options.case, options.seed, options.case.messages(), now_ms())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", serde_json::to_string(&Ready { port: listener.local_addr()?.port(), sums: feed.sums })?);
    let venue = Arc::new(Venue { feed, progress: Mutex::default(), progressed: Condvar::new() });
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

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
