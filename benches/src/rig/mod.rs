//! What the benchmarks of calls, the gateway and whole programs share: a venue, and programs to run against it.

mod origin;
mod program;
mod tape;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub use self::origin::{Greeting, Origin, price_of};
pub use self::program::{Program, ProgramArguments, as_moorline};
pub use self::tape::{Sum, symbol, units};
use crate::race::Common;

pub const KEY: &str = "bench-key";
pub const SECRET: &str = "bench-secret";
/// How long anything that must happen is waited for.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Makes this many calls, one after another, and returns the microseconds that each took.
pub type Contender<'a> = &'a mut dyn FnMut(usize) -> Result<Vec<f64>>;

/// How a round of calls is made.
#[derive(Clone, Copy)]
pub struct Pace {
    turns: usize,
    calls_a_turn: usize,
    /// Between two turns of one contender.
    pause: Duration,
}

impl Pace {
    pub const BACK_TO_BACK: Pace = Pace { turns: 10, calls_a_turn: 100, pause: Duration::ZERO };
    /// The pause outlasts the 100 ms for which Moorline trusts what it last read from its store.
    pub const LONE: Pace = Pace { turns: 21, calls_a_turn: 1, pause: Duration::from_millis(120) };

    /// Has the contenders take turns. Returns each one's median of each round.
    pub fn race<const N: usize>(
        self,
        options: &Common,
        mut contenders: [Contender<'_>; N],
    ) -> Result<[Vec<f64>; N]> {
        contenders.iter_mut().try_for_each(|contender| contender(3 * self.calls_a_turn).map(drop))?;
        let mut medians = [const { Vec::new() }; N];
        for _ in 0..options.rounds {
            let mut times = [const { Vec::new() }; N];
            for index in (0..N).cycle().take(self.turns * N) {
                std::thread::sleep(self.pause / N as u32);
                times[index].extend(contenders[index](self.calls_a_turn)?);
            }
            for (medians, mut times) in medians.iter_mut().zip(times) {
                times.sort_by(f64::total_cmp);
                medians.push(*times.get(times.len() / 2).context("no call was timed")?);
            }
        }
        Ok(medians)
    }
}

pub fn micros(span: Duration) -> f64 {
    span.as_secs_f64() * 1e6
}

/// The microseconds that each of `calls` runs of `call` took.
pub fn time_each(calls: usize, mut call: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let timed = |_| {
        let began = Instant::now();
        call().map(|()| micros(began.elapsed()))
    };
    (0..calls).map(timed).collect()
}

/// A folder with a `moorline.toml` for this venue. `more` goes into the venue's table.
pub fn settings_folder(origin: &Origin, more: &str) -> Result<TempDir> {
    let (folder, url) = (tempfile::tempdir()?, origin.url());
    let top = "state_dir = \"state\"\nadmin.listen = \"127.0.0.1:0\"";
    std::fs::write(
        folder.path().join("moorline.toml"),
        format!("{top}\n[venues.binance]\nurl = \"{url}\"\n{more}"),
    )?;
    Ok(folder)
}

/// Whether `--case` can select any case that begins with `group`.
pub fn wants_any(options: &Common, group: &str) -> bool {
    options.wants(group) || options.case.starts_with(group)
}
