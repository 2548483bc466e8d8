//! The command line. Data goes to standard output, and logs to standard error.

mod cancel_everything;
mod check;
mod demo;
mod halt;
mod init;
mod orders;
mod output;
mod pauses;
mod simulate;
mod status;
mod waiting;
mod watch;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::signals::Signals;
use crate::store::emergency;
use crate::{CallError, Error, FeedError, Running, Runtime, Settings, SettingsError, StoreError};

const DEFAULT_FILE: &str = "moorline.toml";

/// Keeps trading bots inside every rate limit, connected, and sure of their orders.
#[derive(Parser)]
#[command(name = "moorline", version)]
struct Arguments {
    /// The settings file [default: moorline.toml]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a simulator, three strategies and some faults; needs no key, file or network
    Demo {
        /// End after this long, instead of at Ctrl-C
        #[arg(long, value_name = "N")]
        seconds: Option<u32>,
    },
    /// Write a commented starter file
    Init {
        /// The kinds of venue to put in it, or `sim` for a file that uses the simulator
        #[arg(required = true, value_name = "VENUE")]
        venues: Vec<String>,
    },
    /// Validate the settings and print the limits in force
    Check {
        /// Also contact each venue and try each key
        #[arg(long)]
        connect: bool,
    },
    /// Run the gateways and the admin page until stopped
    Run,
    /// Print a feed
    Watch(watch::Watch),
    /// Print the running instance's problems, quotas, feeds and restarts
    Status(status::ShowStatus),
    /// Place, cancel and list orders
    #[command(subcommand)]
    Order(orders::OrderCommand),
    /// Print an account's balances
    Balances(orders::At),
    /// Block new orders in every process, until `resume`; cancels still go
    Halt(halt::Halt),
    /// Allow new orders again
    Resume {
        /// Also lift the stored throttles and bans, if you know that the venue has no such pause
        #[arg(long)]
        pauses: bool,
    },
    /// Run the simulator alone, for any client
    Sim(simulate::Simulate),
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Runtime(#[from] Error),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    State(#[from] StoreError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Feed(#[from] FeedError),
    #[error(transparent)]
    Sim(#[from] moorline_sim::SimError),
    #[error(transparent)]
    Output(#[from] io::Error),
    #[error("{0}")]
    GaveUp(String),
    #[error("{0}")]
    Other(String),
}

type Outcome = Result<ExitCode, Failure>;

/// The `-c` option.
struct SettingsFile(Option<PathBuf>);

impl SettingsFile {
    fn path(&self) -> PathBuf {
        self.0.clone().unwrap_or_else(|| DEFAULT_FILE.into())
    }

    fn is_absent(&self) -> bool {
        self.0.is_none() && !self.path().exists()
    }

    /// Starts the one venue that a command is about, and contacts no other.
    fn start(&self, venue: &str) -> Result<Running, Failure> {
        Ok(Runtime::new(self.settings_for(venue)?).start()?)
    }

    fn settings_for(&self, venue: &str) -> Result<Settings, Failure> {
        let name = venue.split('/').next().unwrap_or(venue).trim();
        let mut settings = Settings::load(self.path())?;
        let listed: Vec<_> = settings.venues.iter().map(|venue| venue.name).collect();
        settings.venues.retain(|venue| venue.name.eq_ignore_ascii_case(name));
        if settings.venues.is_empty() {
            return Err(Failure::Other(format!(
                "{} has no venue {name:?}; it has {}",
                settings.file,
                listed.join(", ")
            )));
        }
        Ok(for_command(settings))
    }
}

fn for_command(mut settings: Settings) -> Settings {
    // A typed order is meant to outlast the command.
    let keys = settings.venues.iter_mut().flat_map(|venue| &mut venue.keys);
    keys.for_each(|key| std::sync::Arc::make_mut(key).cancel_on_exit = false);
    settings.without_ports()
}

/// Starts a command that cancels or looks at an account, which no trouble of the store may keep from running.
fn start_in_any_state(settings: Settings) -> Result<Running, Failure> {
    note_dry_runs(&settings);
    match Runtime::new(settings.clone()).start_with(emergency::open_or_stand_in) {
        // The store worked a moment ago.
        Err(Error::State(error)) => {
            Ok(Runtime::new(settings).start_with(|location| emergency::stand_in(location, &error))?)
        }
        started => Ok(started?),
    }
}

fn note_dry_runs(settings: &Settings) {
    for venue in settings.venues.iter().filter(|venue| venue.dry_run) {
        eprintln!(
            "note: {} is a dry run. This command has a new pretend account of its own, which is neither the real \
             account nor a running bot's pretend one",
            venue.name
        );
    }
}

/// Runs the command in the program's arguments.
pub fn main() -> ExitCode {
    let Arguments { config, command } = Arguments::parse();
    let brief = matches!(
        command,
        Command::Check { .. } | Command::Order(_) | Command::Balances(_) | Command::Halt(_)
    );
    crate::logs::init_at(if brief { "warn" } else { "info" });
    let outcome = actix::System::new().block_on(run(command, SettingsFile(config)));
    crate::logs::flush();
    match outcome {
        Ok(code) => code,
        // The reader has seen enough, as with `| head`.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("error: {failure}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command, file: SettingsFile) -> Outcome {
    let mut signals = Signals::listen()?;
    match command {
        Command::Demo { seconds } => demo::run(seconds, signals).await,
        Command::Init { venues } => init::run(&file, &venues),
        Command::Check { connect } => unless_interrupted(&mut signals, check::run(&file, connect)).await,
        Command::Run => {
            Runtime::from_file(file.path())?.start()?.stop_after(signals).await?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Watch(watch) => watch.run(&file, signals).await,
        Command::Status(status) => unless_interrupted(&mut signals, status.run(&file)).await,
        Command::Order(order) => order.run(&file, signals).await,
        Command::Balances(at) => at.balances(&file, signals).await,
        Command::Halt(halt) => halt.run(&file, signals).await,
        Command::Resume { pauses } => {
            if pauses {
                pauses::lift(&file)?;
            }
            halt::resume(&file)
        }
        Command::Sim(simulate) => simulate.run(signals).await,
    }
}

async fn unless_interrupted(signals: &mut Signals, work: impl Future<Output = Outcome>) -> Outcome {
    tokio::select! {
        outcome = work => outcome,
        () = signals.next() => Err(Failure::Other("interrupted".into())),
    }
}
