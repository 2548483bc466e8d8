//! `moorline halt` and `moorline resume`.

use std::process::ExitCode;
use std::time::Duration;

use super::output::say;
use super::{Outcome, SettingsFile};
use crate::settings::default_state_dir;
use crate::{Settings, store};

pub(super) fn set(file: &SettingsFile, halted: bool) -> Outcome {
    let default = default_state_dir().filter(|_| file.is_absent());
    let state_dir = default.map_or_else(|| Settings::state_dir_of(&file.path()), Ok)?;
    store::set_halted(&state_dir, halted)?;
    // A running process acts on what it has read of the state for up to a tenth of a second.
    std::thread::sleep(Duration::from_millis(200));
    let shown = state_dir.display();
    // A service or a container has a state directory of its own, and would trade on.
    let reaches_nobody = halted && !store::is_in_use(&state_dir);
    if reaches_nobody {
        eprintln!(
            "warning: no process is running with {shown}. A bot that runs as another user, or with another \
             `state_dir`, is NOT halted; run this as that user, and give its file with -c"
        );
    }
    let news = if halted { "halted; cancels still go" } else { "allowed again" };
    say(format_args!("New orders of every process that uses {shown} are {news}."))?;
    Ok(if reaches_nobody { ExitCode::from(3) } else { ExitCode::SUCCESS })
}
