//! What a throttle that we did not predict leaves of a limit, and how that recovers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Time;

const LEFT_BY_A_THROTTLE: f64 = 0.7;
const RECOVERY_PER_STEP: f64 = 0.02;

/// A part of the allowance that grows evenly back to the whole. The default has long since done so.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Cut {
    left: f64,
    since: Time,
    until: Time,
}

impl Cut {
    pub fn left(self, now: Time) -> f64 {
        if self.is_over(now) {
            return 1.0;
        }
        self.left + (1.0 - self.left) * (now - self.since).div_duration_f64(self.until - self.since)
    }

    pub fn is_over(self, now: Time) -> bool {
        now >= self.until
    }

    /// After one more throttle on a window of this length.
    pub fn deepened(self, per: Duration, now: Time) -> Cut {
        let left = self.left(now) * LEFT_BY_A_THROTTLE;
        let step = per.clamp(Duration::from_secs(5), Duration::from_secs(60));
        Cut { left, since: now, until: now + step.mul_f64((1.0 - left) / RECOVERY_PER_STEP) }
    }

    /// Cuts of one counter recover at one rate, so the deeper is the one that ends later.
    pub fn deeper(self, other: Cut) -> Cut {
        if other.until > self.until { other } else { self }
    }
}
