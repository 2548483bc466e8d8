//! `moorline halt` and `moorline resume`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::output::say;
use super::waiting::Patience;
use super::{Failure, Outcome, SettingsFile, cancel_everything};
use crate::Settings;
use crate::settings::default_state_dir;
use crate::signals::Signals;
use crate::store::{Location, halting};

/// A running process looks at the halt ten times a second, and a distant Redis adds its round trip.
const HEARD_WITHIN: Duration = Duration::from_millis(300);
/// The exit code of a halt that no running process is there to hear.
const REACHED_NOBODY: u8 = 3;

#[derive(clap::Args)]
pub(super) struct Halt {
    /// Also cancel every open order of the file's trading keys, and list those that are left
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Halt {
    pub async fn run(self, file: &SettingsFile, signals: Signals) -> Outcome {
        let halted = halt(file);
        if !self.cancel {
            return halted;
        }
        // A halt that has failed keeps no cancel from going, and is told at once since they may take long.
        let halted = halted.unwrap_or_else(|failure| {
            eprintln!("error: {failure}");
            ExitCode::FAILURE
        });
        cancel_everything::run(file, &self.patience, signals).await.map(|()| halted)
    }
}

/// Without a settings file, these commands act on the default state directory.
fn default_dir(file: &SettingsFile) -> Option<PathBuf> {
    default_state_dir().filter(|_| file.is_absent())
}

/// The file's state directory and Redis. It needs none of the venues' keys, and `store::open` opens it.
pub(super) fn location(file: &SettingsFile) -> Result<Location, Failure> {
    match default_dir(file) {
        Some(dir) => Ok(Location::on_host(dir)),
        None => Ok(Settings::location_of(&file.path())?),
    }
}

/// What came of telling Redis.
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
enum OtherHosts {
    /// The settings name no Redis.
    None,
    Told {
        has_listeners: bool,
    },
}

#[cfg_attr(not(feature = "redis"), allow(unused_variables))]
fn tell_other_hosts(location: &Location, halted: bool) -> Result<OtherHosts, Failure> {
    #[cfg(feature = "redis")]
    if let Some(shared) = &location.shared {
        let listeners = halting::set_in_redis(&location.dir, shared, halted)?;
        if halted && !listeners.unable_to_hear.is_empty() {
            return Err(Failure::Other(format!(
                "another host runs an older Moorline (process {}), which reads no halt from Redis",
                listeners.unable_to_hear.join(", ")
            )));
        }
        return Ok(OtherHosts::Told { has_listeners: listeners.count > 0 });
    }
    Ok(OtherHosts::None)
}

fn halt(file: &SettingsFile) -> Outcome {
    // This host goes first, so that neither a mistake in [shared] nor a slow Redis holds its halt up.
    let dir = default_dir(file).map_or_else(|| Settings::state_dir_of(&file.path()), Ok)?;
    let here = halting::set_on_host(&dir, true);
    let elsewhere = location(file).and_then(|location| tell_other_hosts(&location, true));
    std::thread::sleep(HEARD_WITHIN);
    let shown = dir.display();
    let (reach, has_listeners) = match (here, elsewhere) {
        (Ok(()), Ok(OtherHosts::None)) => (format!("uses {shown}"), false),
        (_, Ok(OtherHosts::Told { has_listeners })) => (format!("uses {shown} or its Redis"), has_listeners),
        (Err(error), _) => return Err(Failure::Other(format!("new orders are NOT halted: {error}"))),
        (Ok(()), Err(error)) => {
            return Err(Failure::Other(format!(
                "{error}\nSo only this host is sure to be halted. Run `moorline halt` on each of the others too."
            )));
        }
    };
    // A service or a container has a state directory of its own, and would trade on.
    let reaches_nobody = !has_listeners && !halting::is_in_use(&dir);
    if reaches_nobody {
        eprintln!(
            "warning: no process is running with {shown}. A bot that runs as another user, or with another \
             `state_dir`, is NOT halted; run this as that user, and give its file with -c"
        );
    }
    say(format_args!("New orders of every process that {reach} are halted; cancels still go."))?;
    Ok(if reaches_nobody { ExitCode::from(REACHED_NOBODY) } else { ExitCode::SUCCESS })
}

pub(super) fn resume(file: &SettingsFile) -> Outcome {
    let location = location(file)?;
    let told = tell_other_hosts(&location, false).map_err(|error| {
        Failure::Other(format!("the halt stands, since the other hosts cannot be told: {error}"))
    })?;
    halting::set_on_host(&location.dir, false)?;
    std::thread::sleep(HEARD_WITHIN);
    let redis = if matches!(told, OtherHosts::None) { "" } else { " or its Redis" };
    say(format_args!(
        "New orders of every process that uses {}{redis} are allowed again.",
        location.dir.display()
    ))
}
