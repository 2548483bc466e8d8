//! The default log output.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// Logs to standard error at level `info`, or as `RUST_LOG` says. A subscriber that is already set stays.
pub fn init_logs() {
    init_at("info");
}

pub(crate) fn init_at(default_level: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default_level));
    let format = tracing_subscriber::fmt().with_target(false).with_ansi(std::io::stderr().is_terminal());
    let _ = format.with_env_filter(filter).with_writer(std::io::stderr).try_init();
}
