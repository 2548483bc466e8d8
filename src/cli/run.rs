//! `moorline run`.

use std::process::ExitCode;

use super::{Outcome, SettingsFile};
use crate::Runtime;
use crate::signals::Signals;

pub(super) async fn run(file: &SettingsFile, signals: Signals) -> Outcome {
    Runtime::from_file(file.path())?.start()?.stop_after(signals).await?;
    Ok(ExitCode::SUCCESS)
}
