//! Other bots, through the gateway.

mod access;
mod bodies;
pub mod bot;
mod brokers;
mod cancels;
mod caps;
mod clients;
mod frames;
mod holes;
mod kinds;
mod memory;
mod orders;
mod other_keys;
mod pauses;
mod permits;
mod reads;
mod refusals;
mod streams;

use moorline::Running;
use moorline::sim::{RequestRecord, RestFault, Sim, Venue};

use self::bot::Bot;
use crate::support::Rig;

const ANY_PORT: &str = "gateway = \"127.0.0.1:0\"";

/// Starts a runtime whose venue has a gateway and the simulator's key.
fn serve(rig: &Rig, venue: Venue, extra: &str) -> (Running, Bot) {
    start(rig, venue, &rig.trading(venue, &format!("{ANY_PORT}\n{extra}")))
}

fn start(rig: &Rig, venue: Venue, toml: &str) -> (Running, Bot) {
    let running = rig.start(toml);
    let bot = Bot::at(running.gateway(venue.name(), None).unwrap());
    (running, bot)
}

fn quiet() -> Rig {
    Rig::new(Sim::builder().quiet())
}

/// The calls to one path that have reached the venue.
fn arrived(rig: &Rig, venue: Venue, path: &str) -> Vec<RequestRecord> {
    rig.sim.requests(venue).into_iter().filter(|request| request.path == path).collect()
}

/// Has the venue throttle one call, so that everything after it waits for `seconds`.
fn pause_binance(rig: &Rig, bot: &Bot, seconds: u64) {
    let throttle = RestFault::reply(429, &[("retry-after", &seconds.to_string())], r#"{"code":-1003}"#);
    rig.sim.script(Venue::Binance, "GET", "/api/v3/ping", 1, throttle);
    assert_eq!(bot.get("/api/v3/ping").status, 429);
}

/// Runs the real binary on the settings that have been written, which have one gateway.
#[cfg(unix)]
fn run_binary(rig: &Rig) -> (crate::support::Process, Bot) {
    let process = rig.command("run");
    let address = || {
        let log = process.stderr();
        let line = log.lines().find(|line| line.contains("serving bots"))?;
        let port = line.split_once("127.0.0.1:")?.1.split(|c: char| !c.is_ascii_digit()).next()?;
        format!("127.0.0.1:{port}").parse().ok()
    };
    crate::support::eventually("it serves bots", || address().is_some());
    let bot = Bot::at(address().unwrap());
    (process, bot)
}
