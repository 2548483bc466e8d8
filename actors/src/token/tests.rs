//! The rules of tokens, on a given clock.
