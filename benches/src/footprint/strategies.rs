//! A hundred strategies on the same streams, beside ten.

use std::io::Read;

use anyhow::Result;
use moorline::prelude::*;

use super::TRADES;
use crate::race::{Common, Goal, Row};
use crate::rig::{Greeting, Origin, Program, Sum, micros, settings_folder, symbol, units};

const SYMBOLS: usize = 8;

/// Arguments of the strategies' process.
#[derive(clap::Args)]
pub struct StrategiesOptions {
    count: usize,
}

/// Prints a line once its streams are live, and another with its sum after the last trade.
#[derive(Default)]
struct Summing {
    live: usize,
    sum: Sum,
}

impl Summing {
    fn say(&self) {
        println!("[{},{}]", self.sum.0, self.sum.1);
    }
}

impl Strategy for Summing {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("binance", Channel::Trades, (0..SYMBOLS).map(symbol));
    }

    fn on_feed(&mut self, change: &FeedChange, _: &mut Context) {
        if change.state == FeedState::Live {
            self.live += 1;
            if self.live == SYMBOLS {
                self.say();
            }
        }
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        self.sum.add(units(trade.size).unwrap_or_default());
        if self.sum.0 == TRADES as u64 {
            self.say();
        }
    }
}

/// The child's side. It runs until its input closes.
pub fn run_strategies(options: &StrategiesOptions) -> Result<()> {
    let add = |runtime: Runtime, number| runtime.strategy(&format!("s{number}"), Summing::default);
    let _running = (0..options.count).fold(Runtime::from_file("moorline.toml")?, add).start()?;
    Ok(std::io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}

/// Nanoseconds for each trade that a strategy is given, and the resident megabytes before the flood.
fn measure(options: &Common, count: usize) -> Result<(f64, f64)> {
    let origin = Origin::start(SYMBOLS, options.seed, Greeting::None)?;
    let folder = settings_folder(&origin, "")?;
    let mut program = Program::ours(folder.path(), ["strategies", &count.to_string()])?;
    let confirm = |program: &mut Program| (0..count).try_for_each(|_| program.confirm(&origin));
    confirm(&mut program)?;
    origin.await_subscriptions()?;
    let resident_mb = program.resident_mb()?;
    let cpu = program.cpu_during(|program| origin.flood(TRADES).and_then(|()| confirm(program)))?;
    Ok((1e3 * micros(cpu) / (count * TRADES) as f64, resident_mb))
}

pub fn rows(options: &Common) -> Result<Vec<Row>> {
    let samples = options.interleave(&[100, 10], |&count| measure(options, count))?;
    let [(many, many_mb), (few, few_mb)]: [(Vec<_>, Vec<_>); 2] =
        [0, 1].map(|index| samples[index].iter().copied().unzip());
    Ok(vec![
        Row::new("strategies-100", "ns", Goal::Within(1.25), &many, &[("10 strategies", &few)])?,
        Row::new("strategies-100-memory", "MB", Goal::Within(10.0), &many_mb, &[("10 strategies", &few_mb)])?,
    ])
}
