//! Public streams.
