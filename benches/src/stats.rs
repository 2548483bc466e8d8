//! Summarises repeated measurements.

use serde::{Deserialize, Serialize};

/// The middle and the extremes of some measurements.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// Rounds to two decimals. `None` if there are no samples.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = samples.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let round = |value: f64| (value * 100.0).round() / 100.0;
        Some(Self {
            median: round(sorted[last / 2].midpoint(sorted[last.div_ceil(2)])),
            min: round(sorted[0]),
            max: round(sorted[last]),
        })
    }
}
