//! Orders and private streams.
