//! Why a runtime cannot start or go on.

use std::fmt;

use moorline_actors::store::StoreError;

use crate::settings::SettingsError;

/// Why a runtime cannot start or go on. Its `Debug` is its message, so `main` can return it.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings are wrong.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The state directory cannot be used.
    #[error(transparent)]
    State(#[from] StoreError),
    /// A gateway's port cannot be opened.
    #[error("the gateway of {venue} cannot listen on {address}: {cause}; is Moorline running already?")]
    Gateway {
        /// The venue's name in the settings.
        venue: &'static str,
        /// The address asked for.
        address: std::net::SocketAddr,
        /// What the system said.
        #[source]
        cause: std::io::Error,
    },
    /// Two strategies have one name.
    #[error("two strategies are called {0:?}; names decide whose orders are whose, so give each its own")]
    DuplicateStrategy(String),
    /// Another process on this host runs the same strategy, with the same account and settings file.
    #[error(
        "{strategy:?} is already running{} with this account and settings file, and would trade twice; stop that \
         process, or give this strategy another name",
        process.map(|process| format!(" in process {process}")).unwrap_or_default()
    )]
    AlreadyRunning {
        /// The strategy's or port's name.
        strategy: String,
        /// The other process's id, if it is known.
        process: Option<u32>,
    },
    /// Every strategy kept crashing.
    #[error("every strategy kept crashing and was given up; the log has the causes")]
    AllStrategiesFailed,
    /// Ctrl-C and SIGTERM cannot be listened for.
    #[error("cannot listen for signals: {0}")]
    Signals(#[source] std::io::Error),
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
