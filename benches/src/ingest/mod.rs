//! CPU per message, and latency, from the socket to the consumer's callback.
//!
//! Each run has two fresh processes: a frame server, and one contender that consumes what it sends. CPU is
//! the consuming process's whole time (all threads, user and kernel) from the first event to the last.
//! Within a case all contenders get the same bytes, except for the timestamps, which are fresh in each run.
//!
//! Each peer's module says how it is configured and where it does less work.

mod bare;
mod barter;
pub mod cases;
mod moorline;
mod nautilus;
mod peer;
mod plain_actix;
mod tally;
mod watcher;

use std::path::PathBuf;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::child::Child;
use crate::venue::{Ready, Traffic, keep_to_core};
use tally::{Cost, Tally};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Contender {
    /// Default settings, with this many strategies that all hear everything.
    Moorline(usize),
    /// With its admin port open and polled.
    Watched,
    Inline,
    /// Inline, and with `busy_poll`.
    BusyPolling,
    Barter,
    Nautilus,
    PlainActix,
    BlockingRead,
    SpinningRead,
    ReadAndHop,
}

/// Arguments of a contender's process.
#[derive(clap::Args)]
pub struct ConsumerOptions {
    /// A [`Race`], as JSON.
    race: String,
}

/// What a contender is asked to consume.
#[derive(Serialize, Deserialize)]
struct Race {
    contender: Contender,
    server: Ready,
    state_dir: PathBuf,
    /// Where Moorline's admin port listens.
    admin: String,
}

impl Race {
    /// The server's origin, for REST (`http`) and streams (`ws`) alike.
    fn origin(&self, scheme: &str) -> String {
        match &self.server {
            Ready { traffic, tls_port, .. } if traffic.tls => format!("{scheme}s://127.0.0.1:{tls_port}"),
            Ready { port, .. } => format!("{scheme}://127.0.0.1:{port}"),
        }
    }
}

/// One run.
fn measure(contender: Contender, traffic: &Traffic) -> Result<Cost> {
    let (_server, server) = Child::ask::<Ready>(&["serve", &serde_json::to_string(traffic)?])?;
    // The consumer ends abruptly, so its state is kept in a folder that this process removes.
    let state = tempfile::tempdir()?;
    let run = |admin: &str| {
        let race = Race { contender, server, state_dir: state.path().into(), admin: admin.into() };
        Ok(Child::ask(&["consume", &serde_json::to_string(&race)?])?.1)
    };
    let cost = if contender == Contender::Watched { watcher::watching(run) } else { run("off") };
    cost.with_context(|| format!("{contender:?} failed on {traffic:?}"))
}

/// Runs one contender in this process, and prints its cost once every consumer has had everything.
pub fn consume(options: &ConsumerOptions) -> Result<()> {
    let race: Race = serde_json::from_str(&options.race)?;
    if race.server.traffic.pace.is_some() {
        keep_to_core(1)?;
    }
    let consumers = if let Contender::Moorline(strategies) = race.contender { strategies } else { 1 };
    let (mut tallies, verdicts): (Vec<_>, Vec<_>) =
        (0..consumers).map(|_| Tally::new(&race.server)).collect::<Result<_>>()?;
    thread::spawn(move || {
        let dearest = |first: Cost, second: Cost| if first.cpu > second.cpu { first } else { second };
        match verdicts
            .iter()
            .try_fold(Cost::default(), |cost, verdict| anyhow::Ok(dearest(cost, verdict.wait(PATIENCE)?)))
        {
            Ok(cost) => println!("{}", serde_json::json!(cost)),
            Err(error) => eprintln!("{error:#}"),
        }
        process::exit(0)
    });
    // A contender need not return. Standard output is taken, so it logs to standard error.
    match race.contender {
        Contender::Moorline(_) | Contender::Watched => moorline::run(&race, tallies, ""),
        Contender::Inline => moorline::run(&race, tallies, "inline = ['s0']"),
        Contender::BusyPolling => moorline::run(&race, tallies, "inline = ['s0']\nbusy_poll = true"),
        Contender::Barter => barter::run(&race, tallies.remove(0)),
        Contender::Nautilus => nautilus::run(&race, tallies.remove(0)),
        Contender::PlainActix => plain_actix::run(&race, tallies.remove(0)),
        Contender::BlockingRead => bare::read(&race, tallies.remove(0), false),
        Contender::SpinningRead => bare::read(&race, tallies.remove(0), true),
        Contender::ReadAndHop => bare::read_and_hop(&race, tallies.remove(0)),
    }
}
