//! Resident memory with one stalled strategy, at 10,000 trades a second. The simulator is in another process.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result};
use moorline::prelude::*;
use moorline::sim::Venue;
use serde::{Deserialize, Serialize};

use super::{runtime, simulator, symbol};
use crate::child::Child;

const SAMPLES: usize = 6;
const SAMPLE_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct StallOptions {
    venue: String,
    url: String,
}

/// What the strategy that keeps up has heard.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Heard {
    first: Option<u64>,
    last: u64,
    trades: i64,
}

#[derive(Serialize)]
pub struct Report {
    case: &'static str,
    venue: &'static str,
    trades: i64,
    lost: i64,
    resident_mb: Vec<f64>,
}

/// With nowhere to count, it stalls on its first trade.
struct Counter(String, Option<Arc<Mutex<Heard>>>);

impl Strategy for Counter {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe(&self.0, Channel::Trades, [symbol(&self.0)]);
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        let Some(heard) = &self.1 else { return std::thread::sleep(Duration::from_secs(3600)) };
        let mut heard = heard.lock().expect("no holder panics");
        *heard = Heard { first: heard.first.or(Some(trade.id)), last: trade.id, trades: heard.trades + 1 };
    }
}

/// The child's side.
pub fn stall(options: &StallOptions) -> Result<()> {
    let (mut runtime, state) = runtime(&options.venue, &options.url, "")?;
    let heard = Arc::new(Mutex::default());
    for (name, heard) in [("stalled", None), ("fast", Some(heard.clone()))] {
        let venue = options.venue.clone();
        runtime = runtime.strategy(name, move || Counter(venue.clone(), heard.clone()));
    }
    // An orderly stop would wait for the stalled strategy.
    std::mem::forget(runtime.start()?);
    let mut resident_mb = Vec::new();
    for _ in 0..SAMPLES {
        std::thread::sleep(SAMPLE_EVERY);
        let bytes = memory_stats::memory_stats().context("memory cannot be read here")?.physical_mem;
        resident_mb.push((bytes as f64 / 1e5).round() / 10.0);
    }
    let heard: Heard = *heard.lock().expect("no holder panics");
    drop(state);
    println!("{}", serde_json::to_string(&(heard, resident_mb))?);
    Ok(())
}

pub fn measure(venue: Venue) -> Result<Report> {
    let sim = simulator(venue, 10_000.0)?;
    let (_child, (heard, resident_mb)): (_, (Heard, _)) = Child::ask(&["stall", venue.name(), &sim.url()])?;
    let tape = sim.trades(venue, symbol(venue.name()))?;
    let place = |id| tape.iter().position(|made| Some(made.id) == id).context("a trade is not on the tape");
    let owed = place(Some(heard.last))? as i64 - place(heard.first)? as i64 + 1;
    Ok(Report {
        case: "stalled",
        venue: venue.name(),
        trades: heard.trades,
        lost: owed - heard.trades,
        resident_mb,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { case, venue, trades, lost, resident_mb } = self;
        write!(f, "{case:<16}{venue:<8} resident MB every {SAMPLE_EVERY:?}: {resident_mb:?}; ")?;
        write!(f, "the other strategy got {trades} trades and lost {lost}")
    }
}
