//! Slows the dials for an account's socket that keeps failing.
//!
//! Each bot that comes back would dial at once, and every dial counts against the limit of the whole address.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::backoff::doubling;
use crate::time::Time;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// A key is forgotten this long after its last wait has ended.
const FORGET_AFTER: Duration = Duration::from_secs(60);

struct Failures {
    in_a_row: u32,
    until: Time,
    why: String,
}

/// By the key's name in the settings, or its hash. Dials are limited, so the keys of one minute are few.
#[derive(Default)]
pub(super) struct Redials(HashMap<Arc<str>, Failures>);

impl Redials {
    pub fn handle_failure(&mut self, key: Arc<str>, why: String, now: Time) {
        self.0.retain(|_, failures| now < failures.until + FORGET_AFTER);
        let in_a_row = self.0.get(&key).map_or(0, |failures| failures.in_a_row).saturating_add(1);
        let until = now + doubling(FIRST_WAIT, LONGEST_WAIT, in_a_row);
        self.0.insert(key, Failures { in_a_row, until, why });
    }

    pub fn handle_success(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// Refuses a dial that is too soon, with the reason for the last failure.
    pub fn check(&self, key: &str, now: Time) -> Result<(), String> {
        match self.0.get(key).filter(|failures| now < failures.until) {
            Some(Failures { until, why, .. }) => {
                Err(format!("try again in {} s; {why}", (*until - now).as_secs() + 1))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_always_fails_dials_rarely_and_holds_back_no_other() {
        let mut redials = Redials::default();
        let mut dials = 0;
        let at = |tenths: u64| Time::default() + Duration::from_millis(100 * tenths);
        for now in (0..3000).map(at) {
            if redials.check("wrong", now).is_ok() {
                dials += 1;
                redials.handle_failure("wrong".into(), "no".into(), now);
            }
            assert_eq!(redials.check("right", now), Ok(()));
        }
        assert_eq!(dials, 23);
        assert!(redials.check("wrong", at(2990)).unwrap_err().ends_with("no"));
        redials.handle_success("wrong");
        assert_eq!(redials.check("wrong", at(2990)), Ok(()));
    }
}
