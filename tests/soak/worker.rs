//! One trading process: a strategy for each venue, a greedy reader, and panics in any actor.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moorline::sim::Venue;
use moorline::status::Trouble;
use moorline::{Running, Runtime};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::gauges;
use crate::strategies::{Board, Reader, Trader};
use crate::support::secs;

const VARIABLE: &str = "MOORLINE_SOAK_WORKER";
/// Once this file exists, the storm is over.
pub const CALM: &str = "calm";
/// The mortal process takes this file away, and floods its queue with reads.
pub const FLOOD: &str = "flood";
/// A strategy that keeps crashing within a minute is given up, which is not what is tested here.
const BETWEEN_STRATEGY_PANICS: Duration = secs(90);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// Has the gateways, and is never killed, so that a leak in it shows.
    Lasting,
    Mortal,
}

impl Role {
    pub fn settings_file(self) -> String {
        format!("{self:?}.toml")
    }
}

/// What a worker is started with.
#[derive(Clone, Serialize, Deserialize)]
pub struct Orders {
    pub role: Role,
    pub seed: u64,
    pub began: Timestamp,
    pub state_dir: PathBuf,
}

impl Orders {
    pub fn command(&self) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "soak", "--ignored", "--nocapture"]);
        command.env(VARIABLE, serde_json::to_string(self).unwrap());
        command
    }

    pub fn from_environment() -> Option<Orders> {
        Some(serde_json::from_str(&std::env::var(VARIABLE).ok()?).unwrap())
    }

    pub fn carry_out(self) {
        crate::heap::assert_tasks_are_counted();
        moorline::init_logs();
        println!();
        let mut rng = StdRng::seed_from_u64(self.seed);
        let boards = Venue::EVERY.map(|venue| (venue, Arc::<Board>::default()));
        let mut runtime = Runtime::from_file(self.role.settings_file()).unwrap();
        for (venue, board) in boards.clone() {
            let (orders, mut seeds) = (self.clone(), StdRng::from_rng(&mut rng));
            runtime = runtime.strategy(venue.name(), move || {
                Trader::new(venue, &orders, board.clone(), StdRng::from_rng(&mut seeds))
            });
        }
        let role = self.role;
        let running = runtime.strategy("reader", move || Reader::new(role)).start().unwrap();
        for venue in Venue::EVERY {
            if let Some(address) = running.gateway(venue.name(), None) {
                println!("@gateway {} {address}", venue.name());
            }
        }
        let mut duty = Duty { running, boards, rng, panicked: HashMap::new(), recovered: false };
        moorline::actix::System::new().block_on(async {
            let mut terminated = signal(SignalKind::terminate()).unwrap();
            println!("@started");
            while tokio::time::timeout(secs(1), terminated.recv()).await.is_err() {
                duty.print_problems();
                if Path::new(CALM).exists() {
                    duty.wind_down();
                } else {
                    println!("@gauges {}", gauges::read(&duty.running, &self.state_dir));
                    duty.perhaps_panic();
                }
            }
        });
    }
}

struct Duty {
    running: Running,
    boards: [(Venue, Arc<Board>); 5],
    rng: StdRng,
    panicked: HashMap<String, Instant>,
    recovered: bool,
}

impl Duty {
    /// Names each venue that has a problem which would explain failing calls.
    fn print_problems(&self) {
        use Trouble::*;
        let explains = [
            Unreachable,
            QuotaRefused,
            Ban,
            Throttle,
            Blocked,
            CredentialRefused,
            StoreDown,
            RetriesExhausted,
        ];
        for problem in
            self.running.status().problems.iter().filter(|problem| explains.contains(&problem.kind))
        {
            println!("@shown {} {}", problem.subject.split('/').next().unwrap(), crate::held_up::now());
        }
    }

    fn perhaps_panic(&mut self) {
        for (actor, crashes) in self.running.status().crashes {
            if crashes.failed || !crashes.last_cause.contains("fault drill") {
                println!("@fault {actor} crashed by itself: {:?}", crashes.last_cause);
            }
        }
        let actors = self.running.actors();
        let Some(actor) = actors.choose(&mut self.rng).filter(|_| self.rng.random_bool(0.3)) else { return };
        if let Some(name) = actor.strip_prefix("strategy/") {
            if self.panicked.get(name).is_some_and(|last| last.elapsed() < BETWEEN_STRATEGY_PANICS) {
                return;
            }
            self.panicked.insert(name.into(), Instant::now());
            if let Some((_, board)) = self.boards.iter().find(|(venue, _)| venue.name() == name) {
                return board.doomed.store(true, SeqCst);
            }
        }
        self.running.crash(actor);
    }

    fn wind_down(&mut self) {
        self.boards.iter().for_each(|(_, board)| board.calm.store(true, SeqCst));
        let awaited = |(venue, board): &(Venue, Arc<Board>)| {
            board.awaits.lock().unwrap().clone().map(|what| format!("{}: {what}", venue.name()))
        };
        let awaited: Vec<_> = self.boards.iter().filter_map(awaited).collect();
        if !awaited.is_empty() {
            println!("@awaits {}", awaited.join("; "));
        } else if !std::mem::replace(&mut self.recovered, true) {
            println!("@recovered");
        }
    }
}
