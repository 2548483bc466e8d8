//! What a strategy feels of socket faults, and what a stalled strategy costs, against the simulator.

mod faults;
mod memory;

use anyhow::Result;
use moorline::sim::{Sim, Venue};
use moorline::{Runtime, Settings};
use serde::Serialize;
use tempfile::TempDir;

pub use self::memory::{StallOptions, stall};

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object a line.
    #[arg(long)]
    json: bool,
    /// How many times each fault strikes.
    #[arg(long, default_value_t = 5)]
    strikes: u32,
}

pub fn run(options: &Options) -> Result<()> {
    for case in &faults::CASES {
        on_both_venues(options, |venue| faults::measure(case, venue, options.strikes))?;
    }
    on_both_venues(options, memory::measure)
}

/// Measures the venues side by side, each on a simulator of its own.
fn on_both_venues<Report: Serialize + std::fmt::Display + Send>(
    options: &Options,
    measure: impl Fn(Venue) -> Result<Report> + Sync,
) -> Result<()> {
    let measure = &measure;
    let reports = std::thread::scope(|scope| {
        Venue::ALL.map(|venue| scope.spawn(move || measure(venue))).map(|thread| thread.join())
    });
    for report in reports {
        let report = report.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        println!("{}", if options.json { serde_json::to_string(&report)? } else { report.to_string() });
    }
    Ok(())
}

fn symbol(venue: &str) -> &'static str {
    if venue == "binance" { "BTCUSDT" } else { "KRW-BTC" }
}

fn simulator(venue: Venue, trades_a_second: f64) -> Result<Sim> {
    let builder = Sim::builder().quiet().trade_history(1_000_000);
    Ok(builder.trade_rate(venue, symbol(venue.name()), trades_a_second).start()?)
}

/// A runtime, and the folder that holds its state.
fn runtime(venue: &str, url: &str, extra: &str) -> Result<(Runtime, TempDir)> {
    let state = tempfile::tempdir()?;
    let state_dir = serde_json::to_string(state.path())?;
    let settings =
        Settings::parse(&format!("state_dir = {state_dir}\n[venues.{venue}]\nurl = \"{url}\"\n{extra}"))?;
    Ok((Runtime::new(settings), state))
}
