//! `moorline init`.

use std::io::{self, Write};

use super::output::say;
use super::{Failure, Outcome, SettingsFile};
use crate::venues;

const SIMULATOR: &str = include_str!("../../config/sim.toml");

pub(super) fn run(file: &SettingsFile, names: &[String]) -> Outcome {
    let (text, next) = match names {
        [only] if only.trim().eq_ignore_ascii_case("sim") => {
            (SIMULATOR.to_owned(), "Start the simulator with `moorline sim`.")
        }
        _ => (starters(names)?, "Edit it, and then run `moorline check`."),
    };
    let path = file.path();
    let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    let path = path.display();
    written.map_err(|error| {
        Failure::Other(match error.kind() {
            io::ErrorKind::AlreadyExists => {
                format!("{path} exists already; move it away, or name another with -c")
            }
            _ => format!("cannot write {path}: {error}"),
        })
    })?;
    say(format_args!("Wrote {path}. {next}"))
}

fn starters(names: &[String]) -> Result<String, Failure> {
    let mut starters = Vec::new();
    for name in names {
        let Some(kind) = venues::kind(name) else {
            let kinds = venues::kind_names();
            return Err(Failure::Other(format!(
                "{name:?} is not a kind of venue; use one of: {kinds}; or `sim` alone"
            )));
        };
        if !starters.contains(&kind.starter) {
            starters.push(kind.starter);
        }
    }
    Ok(starters.join("\n"))
}
