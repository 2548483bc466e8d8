//! When to ask for order notices again, after sockets have died on that request.
//!
//! KIS drops a socket that names a wrong HTS ID, and the market data would go down with it each time. An outage
//! looks the same, so the request is only put off, for longer after each death.

use std::time::{Duration, Instant};

/// This many sockets in a row may die on the request before it is put off.
const FREE_TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

#[derive(Default)]
pub(super) struct NoticeRefusals {
    in_a_row: u32,
    not_before: Option<Instant>,
}

impl NoticeRefusals {
    pub fn may_ask(&self, now: Instant) -> bool {
        self.not_before.is_none_or(|time| now >= time)
    }

    pub fn handle_answer(&mut self) {
        *self = NoticeRefusals::default();
    }

    /// Returns the pause, if one begins.
    pub fn handle_death(&mut self, now: Instant) -> Option<Duration> {
        self.in_a_row = self.in_a_row.saturating_add(1);
        let doublings = self.in_a_row.checked_sub(FREE_TRIES)?;
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_PAUSE);
        self.not_before = Some(now + pause);
        Some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_are_asked_for_again_after_an_outage_and_ever_less_often_while_they_are_refused() {
        let (mut refusals, mut now) = (NoticeRefusals::default(), Instant::now());
        let mut minutes = Vec::new();
        for _ in 0..11 {
            assert!(refusals.may_ask(now));
            let pause = refusals.handle_death(now);
            assert_eq!(refusals.may_ask(now), pause.is_none());
            minutes.push(pause.unwrap_or_default().as_secs() / 60);
            now += pause.unwrap_or_default();
        }
        assert_eq!(minutes, [0, 0, 5, 10, 20, 40, 80, 160, 320, 360, 360]);
        refusals.handle_answer();
        assert_eq!(refusals.handle_death(now), None);
    }
}
