//! `moorline resume --pauses`.

use std::time::Duration;

use moorline_actors::store::lift_pauses;

use super::output::say;
use super::{Failure, SettingsFile};
use crate::{Settings, store};

/// Lifts the stored throttles and bans of every venue in the file.
pub(super) fn lift(file: &SettingsFile) -> Result<(), Failure> {
    let settings = Settings::load(file.path())?;
    let mut state = store::open(&super::halt::location(file)?)?;
    if let Some(outage) = state.redis_outage {
        return Err(outage.into());
    }
    let mut count = 0;
    for venue in &settings.venues {
        for (scope, left) in lift_pauses(&mut *state.store, &venue.record)? {
            let left = humantime::format_duration(Duration::from_secs(left.as_secs() + 1));
            say(format_args!("Lifted the pause on {}/{scope}, which had {left} left.", venue.name))?;
            count += 1;
        }
    }
    if count == 0 {
        say("No throttle or ban was stored.")?;
    } else {
        eprintln!("warning: if the venue still holds such a pause, calls into it can make it longer");
    }
    Ok(())
}
