//! What a whole program costs, from its start: `moorline watch --json` beside ccxt, and at ten times the load.

mod strategies;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rust_decimal::Decimal;
use serde::Deserialize;

pub use self::strategies::{StrategiesOptions, run_strategies};
use crate::race::{Common, Goal, Row};
use crate::rig::{Greeting, Origin, Program, Sum, micros, settings_folder, symbol, units, wants_any};

/// Fewer than a strategy's queue holds, so that none is lost however slowly the pipe is read.
const TRADES: usize = 50_000;
/// One period of Moorline's pings.
const IDLE: Duration = Duration::from_secs(5);
const IDLE_PERCENT_ALLOWED: f64 = 0.5;

#[derive(Clone, Copy)]
struct Footprint {
    start_ms: f64,
    resident_mb: f64,
    private_mb: f64,
    idle_percent: f64,
    trade_ns: f64,
}

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "type")]
    kind: String,
    size: Option<Decimal>,
}

/// Takes a program through its life. `receive` returns once it has had this many trades in all.
fn measure(
    origin: &Origin,
    streams: usize,
    start: impl FnOnce() -> Result<Program>,
    mut receive: impl FnMut(&mut Program, usize) -> Result<Sum>,
) -> Result<Footprint> {
    let began = Instant::now();
    let mut program = start()?;
    receive(&mut program, 1)?;
    let start_ms = micros(began.elapsed()) / 1e3;
    receive(&mut program, streams)?;
    let idle = program.cpu_during(|_| {
        thread::sleep(IDLE);
        Ok(())
    })?;
    let (resident_mb, private_mb) = (program.resident_mb()?, program.private_mb()?);
    let busy = program.cpu_during(|program| {
        origin.flood(TRADES)?;
        let received = receive(program, streams + TRADES)?;
        ensure!(received == origin.sent(), "{:?} was sent, and {received:?} received", origin.sent());
        Ok(())
    })?;
    let (idle_percent, trade_ns) = (100.0 * idle.div_duration_f64(IDLE), 1e3 * micros(busy) / TRADES as f64);
    Ok(Footprint { start_ms, resident_mb, private_mb, idle_percent, trade_ns })
}

fn watch(origin: &Origin, streams: usize) -> Result<Footprint> {
    let (folder, mut sum) = (settings_folder(origin, "")?, Sum::default());
    let arguments = ["watch", "binance", "trades", "--json"].map(String::from).into_iter();
    let start = || Program::ours(folder.path(), arguments.chain((0..streams).map(symbol)));
    measure(origin, streams, start, |program, trades| {
        while sum.0 < trades as u64 {
            match program.hear()? {
                Line { size: Some(size), .. } => sum.add(units(size)?),
                Line { kind, .. } if kind == "gap" => bail!("`watch` lost trades"),
                Line { .. } => {}
            }
        }
        Ok(sum)
    })
}

fn beside_ccxt(options: &Common) -> Result<Vec<Row>> {
    let samples =
        options.interleave(&[(true, 1_000), (false, 1_000), (true, 10_000)], |&(is_ours, streams)| {
            let origin = Origin::start(streams, options.seed, Greeting::Trade)?;
            if is_ours {
                return watch(&origin, streams);
            }
            let start = || Program::ccxt(options, &origin, "stream", &[1, streams, streams + TRADES]);
            measure(&origin, streams, start, |program, _| program.hear())
        })?;
    let of = |figure: fn(&Footprint) -> f64| {
        [0, 1, 2].map(|index| Vec::from_iter(samples[index].iter().map(figure)))
    };
    let [trade, start] = [of(|program| program.trade_ns), of(|program| program.start_ms)];
    let [memory, idle] = [of(|program| program.resident_mb), of(|program| program.idle_percent)];
    let private = of(|program| program.private_mb);
    let (allowed, smaller) = (vec![IDLE_PERCENT_ALLOWED; idle[0].len()], "1,000 streams");
    Ok(vec![
        Row::new("watch-json", "ns", Goal::Cheaper(20.0), &trade[0], &[("ccxt", &trade[1])])?,
        Row::new("watch-memory", "MB", Goal::Cheaper(5.0), &memory[0], &[("ccxt", &memory[1])])?,
        Row::new("watch-memory-private", "MB", Goal::Cheaper(5.0), &private[0], &[("ccxt", &private[1])])?,
        Row::new("watch-idle", "% of a core", Goal::Within(1.0), &idle[0], &[("the goal", &allowed)])?,
        Row::new("watch-start", "ms", Goal::Cheaper(5.0), &start[0], &[("ccxt", &start[1])])?,
        Row::new("watch-10000-json", "ns", Goal::Within(1.25), &trade[2], &[(smaller, &trade[0])])?,
        Row::new("watch-10000-memory", "MB", Goal::Within(10.0), &memory[2], &[(smaller, &memory[0])])?,
        Row::new("watch-10000-idle", "% of a core", Goal::Within(10.0), &idle[2], &[(smaller, &idle[0])])?,
        Row::new("watch-10000-start", "ms", Goal::Within(10.0), &start[2], &[(smaller, &start[0])])?,
    ])
}

pub fn rows(options: &Common) -> Result<Vec<Row>> {
    let mut rows = if wants_any(options, "watch") { beside_ccxt(options)? } else { Vec::new() };
    if wants_any(options, "strategies") {
        rows.extend(strategies::rows(options)?);
    }
    Ok(rows)
}
