//! Simulated trading venues that keep score.
