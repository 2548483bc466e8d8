//! CPU per message, from the socket to the consumer's callback.
//!
//! Each run has two fresh processes: a frame server, and one contender that consumes its flood. The cost is
//! the consuming process's whole CPU time (all threads, user and kernel) from the first event to the last.
//! Runs are interleaved, and each round starts with a different contender. Within a case all contenders get
//! the same bytes, except for the timestamps, which are fresh in each run.
//!
//! Each peer's module says how it is configured and where it does less work.

mod barter;
mod moorline;
mod nautilus;
mod peer;
mod report;
mod tally;
mod watcher;

use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::child::Child;
use crate::venue::{Case, Ready};
use report::Report;
use tally::Tally;

/// Connects, subscribes to every market and feeds the tally. It need not return: the process ends when the
/// tally is complete. Standard output is taken, so it logs to standard error.
type Contender = fn(&Race, Tally) -> Result<()>;

const CONTENDERS: &[(&str, Contender)] =
    &[("moorline", moorline::run), ("barter-data", barter::run), ("nautilus-network", nautilus::run)];

/// Moorline with its admin port open and polled.
const WATCHED: &str = "moorline-watched";
const WATCHED_OR_NOT: &[(&str, Contender)] = &[CONTENDERS[0], (WATCHED, moorline::run)];

const PATIENCE: Duration = Duration::from_secs(20);

/// Arguments of `ingest`.
#[derive(clap::Args)]
pub struct Options {
    /// Print one line of JSON per case.
    #[arg(long)]
    json: bool,
    /// Decides the frames. Tune on one seed and report another.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Runs of each contender in each case.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Run only this case.
    #[arg(long)]
    case: Option<Case>,
    /// Give the peers bare payloads from /ws, which are shorter than the combined ones from /stream.
    #[arg(long)]
    bare_peers: bool,
    /// Race Moorline against itself with the dashboard and Prometheus polling it, and not against the peers.
    #[arg(long)]
    watched: bool,
}

/// Arguments of a contender's process.
#[derive(clap::Args)]
pub struct ConsumerOptions {
    contender: String,
    case: Case,
    /// The line that the server printed.
    ready: String,
    state_dir: String,
    #[arg(long)]
    bare_peers: bool,
    #[arg(long, default_value = "off")]
    admin: String,
}

/// What a contender is asked to consume.
struct Race {
    case: Case,
    port: u16,
    state_dir: String,
    bare_peers: bool,
    /// Where Moorline's admin port listens.
    admin: String,
}

impl Race {
    /// The server's origin, for REST (`http`) and streams (`ws`) alike.
    fn origin(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.port)
    }
}

/// Runs the race and prints each case as it finishes.
pub fn run(options: &Options) -> Result<()> {
    let contenders = if options.watched { WATCHED_OR_NOT } else { CONTENDERS };
    for &case in options.case.as_ref().map_or(Case::value_variants(), std::slice::from_ref) {
        let mut costs: Vec<_> = contenders.iter().map(|&(name, _)| (name, Vec::new())).collect();
        for round in 0..usize::from(options.rounds) {
            for turn in 0..contenders.len() {
                let (name, samples) = &mut costs[(round + turn) % contenders.len()];
                let cost = measure(name, case, options);
                samples.push(cost.with_context(|| format!("{name} failed in the {} case", case.name()))?);
            }
        }
        let report = Report::new(case, options, &costs);
        if options.json {
            println!("{}", serde_json::to_string(&report)?);
        } else {
            println!("{report}");
        }
    }
    Ok(())
}

/// One run's CPU nanoseconds per message.
fn measure(contender: &str, case: Case, options: &Options) -> Result<f64> {
    let (_server, ready) = Child::ask::<Ready>(&["serve", case.name(), &options.seed.to_string()])?;
    let ready = serde_json::to_string(&ready)?;
    // The consumer ends abruptly, so its state is kept in a folder that this process removes.
    let state = tempfile::tempdir()?;
    let state_dir = state.path().to_string_lossy();
    let mut args = vec!["consume", contender, case.name(), &ready, &state_dir];
    args.extend(options.bare_peers.then_some("--bare-peers"));
    if contender == WATCHED {
        return watcher::watching(|admin| Ok(Child::ask(&[&args[..], &["--admin", admin]].concat())?.1));
    }
    Ok(Child::ask(&args)?.1)
}

/// Runs one contender in this process and prints its CPU nanoseconds per message.
pub fn consume(options: &ConsumerOptions) -> Result<()> {
    let found = CONTENDERS.iter().chain(WATCHED_OR_NOT).find(|(name, _)| *name == options.contender);
    let (_, contender) = found.with_context(|| format!("no contender is named {}", options.contender))?;
    let ready: Ready = serde_json::from_str(&options.ready)?;
    let (tally, verdict) = Tally::new(&ready)?;
    thread::spawn(move || match verdict.wait(PATIENCE) {
        Ok(cost) => {
            println!("{cost}");
            process::exit(0)
        }
        Err(error) => {
            eprintln!("{error:#}");
            process::exit(1)
        }
    });
    let (state_dir, admin) = (options.state_dir.clone(), options.admin.clone());
    contender(
        &Race { case: options.case, port: ready.port, state_dir, bare_peers: options.bare_peers, admin },
        tally,
    )?;
    // The contender may have handed the tally to a thread that is still at work.
    loop {
        thread::park();
    }
}
