//! Limits, lanes and the shared state.
