//! Five venues, two trading processes and gateway bots, under a seeded storm. docs/simulator.md describes it.
//!
//! The trading processes are this program, started again as a [`worker`]. They print what their strategies are
//! told, and the [`audit`] holds that against the simulator's books. The seed fixes the choices, not the timing.
#![cfg(target_os = "linux")]

mod audit;
#[path = "../it/gateway/bot.rs"]
#[allow(dead_code)]
mod bot;
mod bots;
mod fleet;
mod gauges;
mod heap;
mod held_up;
mod own_side;
mod reads;
#[path = "../it/hosts/redis.rs"]
mod redis;
mod referee;
mod storm;
#[path = "../it/orders/story.rs"]
mod story;
mod strategies;
#[path = "../it/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
mod worker;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use moorline::sim::Sim;

use crate::audit::Audit;
use crate::bots::{Bots, Seen};
use crate::fleet::Fleet;
use crate::held_up::HeldUp;
use crate::referee::Referee;
use crate::storm::Storm;
use crate::support::{Rig, ms, secs};
use crate::worker::Role;

/// How long everything gets to come right once the storm is over. A broker's token can take two minutes of it.
const RECOVERY: Duration = secs(180);
const TICK: Duration = ms(100);

/// Promises that were broken. The run goes on, so that one run shows them all.
type Faults = Vec<String>;

/// What the environment asks for.
struct Plan {
    length: Duration,
    seed: u64,
    /// Two hosts on one Redis, or else one state directory.
    redis: bool,
    /// Where the processes' output is kept.
    records: PathBuf,
}

impl Plan {
    fn from_environment() -> Plan {
        let read = |name: &str, default: &str| std::env::var(name).unwrap_or_else(|_| default.into());
        let length = humantime::parse_duration(&read("MOORLINE_SOAK", "2m"));
        let length = length.ok().filter(|length| *length >= secs(120));
        let seed = read("MOORLINE_SEED", "1").parse().expect("MOORLINE_SEED is a whole number");
        let store = read("MOORLINE_SOAK_STORE", "redis");
        assert!(["redis", "sqlite"].contains(&&*store), "MOORLINE_SOAK_STORE is redis or sqlite");
        Plan {
            length: length.expect("MOORLINE_SOAK is a duration of 2m or more"),
            seed,
            redis: store == "redis",
            records: Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{store}-{seed}")),
        }
    }
}

/// Prints a line with the time, as the workers' logs have it.
fn note(text: impl std::fmt::Display) {
    println!("{:.3} {text}", jiff::Timestamp::now());
}

#[test]
#[ignore = "takes minutes, and needs redis-server"]
fn soak() {
    if let Some(worker) = worker::Orders::from_environment() {
        return worker.carry_out();
    }
    let plan = Plan::from_environment();
    let rig = Rig::new(Sim::builder().quiet().seed(plan.seed));
    storm::prepare(&rig.sim);
    let (mut fleet, mut referee) = (Fleet::start(&rig, &plan), Referee::default());
    let bots = Bots::start(&fleet);

    let (mut storm, began) = (Storm::new(&rig.sim, &plan), Instant::now());
    while began.elapsed() < plan.length {
        storm.blow(&mut fleet, &mut referee);
        referee.watch(&rig.sim);
        std::thread::sleep(TICK);
    }
    let (mut faults, mut hindrances) = storm.end(&mut fleet);
    fleet.wind_down();
    while !fleet.has_recovered() && began.elapsed() < plan.length + RECOVERY {
        referee.watch(&rig.sim);
        std::thread::sleep(TICK);
    }
    let seen = bots.stop();
    let bots_reads: Vec<_> = seen.iter().filter_map(Seen::as_read).collect();
    let mut audit = Audit::new(&rig.sim, seen);
    referee.watch(&rig.sim);
    let outputs = fleet.stop(&mut faults);

    outputs.iter().for_each(|output| audit.read(output));
    faults.extend(audit.finish());
    hindrances.extend(referee.pauses());
    let mut held_up = HeldUp::new(&rig.sim, hindrances);
    held_up.read(Role::Lasting, &outputs[0], &bots_reads);
    outputs[1..].iter().for_each(|output| held_up.read(Role::Mortal, output, &[]));
    faults.extend(held_up.finish());
    faults.extend(referee.finish(&rig.sim));
    faults.extend(gauges::judge(&outputs[0]));
    faults.iter().take(100).for_each(|fault| println!("FAULT {fault}"));
    assert!(faults.is_empty(), "{} faults; the logs are in {}", faults.len(), plan.records.display());
}
