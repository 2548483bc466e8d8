//! A simulator, a temporary folder and ways to run Moorline against them.

mod logs;
mod network;
mod process;
pub mod proxy;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use moorline::sim::{KEY, SECRET, Sim, SimBuilder, Venue};
use moorline::{Event, Events, Running, Runtime, Settings};
use tempfile::TempDir;

pub use self::logs::Logs;
pub use self::network::Network;
pub use self::process::{Process, example};

/// How long a test waits for something that must happen. It is generous, for the sake of busy machines.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The simulator's busiest symbol at a venue.
pub fn symbol(venue: Venue) -> &'static str {
    match venue {
        Venue::Binance => "BTCUSDT",
        Venue::Upbit => "KRW-BTC",
        _ => "005930",
    }
}

/// Waits until `holds`, and fails the test if it never does.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never happened: {what}");
        std::thread::sleep(ms(10));
    }
}

/// Collects events up to and including the first that `last` picks.
#[track_caller]
pub fn events_until(events: &mut Events, what: &str, mut last: impl FnMut(&Event) -> bool) -> Vec<Event> {
    let mut seen = Vec::new();
    eventually(what, || {
        std::iter::from_fn(|| events.try_recv()).any(|event| {
            seen.push(event.clone());
            last(&event)
        })
    });
    seen
}

/// A simulator, and a folder for the settings and the state. It captures the logs of runtimes started from its thread.
pub struct Rig {
    pub sim: Sim,
    pub logs: Logs,
    folder: TempDir,
}

impl Rig {
    pub fn new(sim: SimBuilder) -> Rig {
        Rig { sim: sim.start().unwrap(), logs: Logs::capture(), folder: tempfile::tempdir().unwrap() }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The venue's table, pointed at the simulator. `extra` is more TOML for it, with dotted keys
    /// such as `stream.ping_every = "1s"`.
    pub fn public(&self, venue: Venue, extra: &str) -> String {
        format!("[venues.{}]\nurl = \"{}\"\n{extra}\n", venue.name(), self.sim.url())
    }

    /// The same, with the simulator's key as the credential `main`, allowed to trade.
    pub fn trading(&self, venue: Venue, extra: &str) -> String {
        let key = format!("credentials.main.key = \"{KEY}\"\ncredentials.main.secret = \"{SECRET}\"");
        self.public(venue, &format!("{key}\ncredentials.main.trading = true\n{extra}"))
    }

    /// Writes `moorline.toml`, with the state directory beside it and no admin port unless it names one.
    pub fn write(&self, toml: &str) -> PathBuf {
        let path = self.folder().join("moorline.toml");
        let admin = if toml.contains("[admin]") { "" } else { "admin.listen = \"off\"\n" };
        std::fs::write(&path, format!("state_dir = \"state\"\n{admin}{toml}")).unwrap();
        path
    }

    pub fn runtime(&self, toml: &str) -> Runtime {
        Runtime::new(Settings::load(self.write(toml)).unwrap())
    }

    pub fn start(&self, toml: &str) -> Running {
        self.runtime(toml).start().unwrap()
    }

    /// Runs `moorline` in the folder.
    pub fn command(&self, arguments: &str) -> Process {
        self.spawn(Path::new(env!("CARGO_BIN_EXE_moorline")), arguments)
    }

    /// Runs any program in the folder, with the state directory in it.
    pub fn spawn(&self, program: &Path, arguments: &str) -> Process {
        let mut command = std::process::Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.folder());
        Process::start(command.env("MOORLINE_STATE_DIR", self.folder().join("state")).env_remove("RUST_LOG"))
    }
}
