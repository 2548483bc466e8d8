//! Waits that double.

use std::time::Duration;

/// The wait after `failures` failures in a row: `first`, doubling up to `most`.
pub(crate) fn doubling(first: Duration, most: Duration, failures: u32) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(30)).min(most)
}
