//! Pauses and lateness in a strategy's callback, at 200 trades a second.

use std::collections::HashSet;
use std::fmt;
use std::sync::mpsc::{self, Sender};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context as _, Result};
use moorline::Timestamp;
use moorline::prelude::*;
use moorline::sim::{Sim, Sockets, Venue};
use serde::Serialize;

use super::{runtime, simulator, symbol};

const BRISK: &str = "stream = { ping_every = \"1s\", pong_within = \"2s\", stale_after = \"3s\" }";

pub struct Case {
    name: &'static str,
    settings: &'static str,
    /// The seconds from one strike to the next.
    every: u64,
    strike: fn(&Sim, Venue) -> usize,
}

pub const CASES: [Case; 7] = [
    Case { name: "no_fault", settings: "", every: 3, strike: |_, _| 0 },
    Case {
        name: "two_connections",
        settings: "connections = 2",
        every: 3,
        strike: |sim, venue| sim.reset_sockets(venue, Sockets::Oldest),
    },
    Case { name: "rotation", settings: "stream.rotate_after = \"3s\"", every: 3, strike: |_, _| 0 },
    Case {
        name: "reset",
        settings: BRISK,
        every: 3,
        strike: |sim, venue| sim.reset_sockets(venue, Sockets::All),
    },
    Case {
        name: "half_open",
        settings: BRISK,
        every: 7,
        strike: |sim, venue| sim.half_open_sockets(venue, Sockets::All),
    },
    Case {
        name: "pongs_only",
        settings: BRISK,
        every: 6,
        strike: |sim, venue| sim.mute_sockets(venue, Sockets::All),
    },
    Case {
        name: "fragments",
        settings: BRISK,
        every: 1,
        strike: |sim, venue| sim.pad_messages(venue, Sockets::All, 20, 240_000),
    },
];

#[derive(Serialize)]
pub struct Report {
    case: &'static str,
    venue: &'static str,
    trades: usize,
    lost: usize,
    doubled: usize,
    dials: u64,
    longest_pause_ms: i128,
    worst_lateness_ms: i128,
}

/// Passes on each trade's id, its time, and when the callback ran.
struct Recorder(Venue, Sender<(u64, Timestamp, Timestamp)>);

impl Strategy for Recorder {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe(self.0.name(), Channel::Trades, [symbol(self.0.name())]);
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        // The receiver goes only when the measurement is over.
        let _ = self.1.send((trade.id, trade.time, Timestamp::now()));
    }
}

pub fn measure(case: &Case, venue: Venue, strikes: u32) -> Result<Report> {
    let (sim, (sender, receiver)) = (simulator(venue, 200.0)?, mpsc::channel());
    let (runtime, _state) = runtime(venue.name(), &sim.url(), case.settings)?;
    let _running = runtime.strategy("recorder", move || Recorder(venue, sender.clone())).start()?;
    for _ in 0..200 {
        receiver.recv_timeout(Duration::from_secs(30)).context("no trades came")?;
    }
    for _ in 0..strikes {
        (case.strike)(&sim, venue);
        sleep(Duration::from_secs(case.every));
    }
    sim.set_trade_rates(venue, 0.0)?;
    let tape = sim.trades(venue, symbol(venue.name()))?;
    let (last, mut heard) = (tape.last().context("no trade was made")?.id, Vec::new());
    while let Ok(trade) = receiver.recv_timeout(Duration::from_secs(15)) {
        heard.push(trade);
        if trade.0 == last {
            break;
        }
    }
    let (ids, first): (HashSet<_>, _) =
        (heard.iter().map(|trade| trade.0).collect(), heard.first().context("no trade was heard")?.0);
    let owed = tape.iter().skip_while(|made| made.id != first);
    let millis = |from: Timestamp, to: Timestamp| to.duration_since(from).as_millis();
    Ok(Report {
        case: case.name,
        venue: venue.name(),
        trades: heard.len(),
        lost: owed.filter(|made| !ids.contains(&made.id)).count(),
        doubled: heard.len() - ids.len(),
        dials: sim.score(venue).dials,
        longest_pause_ms: heard.windows(2).map(|pair| millis(pair[0].2, pair[1].2)).max().unwrap_or(0),
        worst_lateness_ms: heard.iter().map(|trade| millis(trade.1, trade.2)).max().unwrap_or(0),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { case, venue, trades, lost, doubled, dials, longest_pause_ms, worst_lateness_ms } = self;
        write!(
            f,
            "{case:<16}{venue:<8} longest pause {longest_pause_ms:>4} ms, worst lateness {worst_lateness_ms:>4} ms; "
        )?;
        write!(f, "{trades} trades, {lost} lost, {doubled} doubled, {dials} dials")
    }
}
