//! `moorline sim`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use moorline_sim::{KEY, SECRET, Sim};

use super::output::say;
use super::{Failure, Outcome};
use crate::signals::Signals;

#[derive(clap::Args)]
pub(super) struct Simulate {
    /// The loopback port; 0 picks a free one
    #[arg(long, default_value_t = 9000, value_name = "N")]
    port: u16,
    /// Serve this file's frames, one a line, in place of made-up data
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Binance depth snapshots for the replay: a JSON object by symbol
    #[arg(long, value_name = "FILE", requires = "replay")]
    snapshots: Option<PathBuf>,
}

fn read(path: &Path) -> Result<String, Failure> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Failure::Other(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Simulate {
    pub async fn run(self, mut signals: Signals) -> Outcome {
        let mut builder = Sim::builder().port(self.port).seed(rand::random());
        if let Some(path) = &self.replay {
            builder = builder.replay(read(path)?);
        }
        if let Some(path) = &self.snapshots {
            builder = builder.depth_snapshots(read(path)?);
        }
        let sim = builder.start()?;
        say(format_args!(
            "Simulating every venue at {} (key {KEY}, secret {SECRET}). Ctrl-C stops it.",
            sim.url()
        ))?;
        signals.next().await;
        Ok(ExitCode::SUCCESS)
    }
}
