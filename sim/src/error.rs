/// Why the simulator could not start, or could not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SimError {
    /// The port could not be opened.
    #[error("cannot listen on 127.0.0.1:{port}: {source}; choose another port")]
    Listen {
        /// The port asked for.
        port: u16,
        /// What the system said.
        source: std::io::Error,
    },
    /// The server's thread or runtime could not be made.
    #[error("cannot start the simulator: {0}")]
    Start(#[from] std::io::Error),
    /// A name that the venue does not have.
    #[error("the simulator has no {kind} named {name:?}; {hint}")]
    Unknown {
        /// What was looked for: a limit, a symbol, an order, an account or a key.
        kind: &'static str,
        /// The name given.
        name: String,
        /// What to use instead.
        hint: String,
    },
    /// A value that cannot be used.
    #[error("{0}")]
    Invalid(String),
}

impl SimError {
    pub(crate) fn unknown(kind: &'static str, name: &str, hint: impl Into<String>) -> Self {
        SimError::Unknown { kind, name: name.to_owned(), hint: hint.into() }
    }
}
