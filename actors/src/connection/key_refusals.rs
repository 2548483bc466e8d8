//! A key that has worked on a socket is tried again after a refusal, slowly.
//!
//! Venues refuse good keys now and then, and a user may mend an allow-list while the bot runs.

use std::time::Duration;

use super::Line;
use super::link::Disconnect;
use crate::backoff::doubling;
use crate::error::{CallError, Refusal, readable};

const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

impl Line {
    /// A socket that is dialled for a gateway bot has none here: the bot is told of a refusal, and decides.
    fn own_key(&self) -> Option<&'static str> {
        self.dialer.rest.listed_key().filter(|_| self.dialer.rest.speaker.is_none())
    }

    pub(super) fn note_key_accepted(&self) {
        let Some(key) = self.own_key() else { return };
        let pipeline = &self.dialer.rest.pipeline;
        pipeline.proven_keys.borrow_mut().insert(key);
        if self.key_refusals.take() > 0 {
            pipeline.tally.borrow_mut().ended(Some(key), "the handshake", None);
        }
    }

    /// If a key that has worked was refused: reports it, and returns the wait before the next dial.
    pub(super) fn wait_after_key_refusal(
        &self,
        ended: &Result<Disconnect, CallError>,
        usual_wait: Duration,
    ) -> Option<Duration> {
        let refusal = match ended {
            Ok(Disconnect::BadCredential(cause)) => {
                Refusal { status: 401, code: String::new(), message: cause.clone() }
            }
            Err(CallError::BadCredential(refusal)) => refusal.clone(),
            _ => return None,
        };
        let pipeline = &self.dialer.rest.pipeline;
        let key = self.own_key().filter(|key| pipeline.proven_keys.borrow().contains(key))?;
        self.key_refusals.update(|count| count.saturating_add(1));
        let wait = doubling(FIRST_WAIT, LONGEST_WAIT, self.key_refusals.get()).max(usual_wait);
        if self.key_refusals.get() == 1 {
            tracing::error!(
                event = "credential_refused",
                connection = self.name,
                cause = %refusal,
                wait = %readable(wait),
                "the key has worked before, so it is tried again, slowly"
            );
        }
        pipeline.tally.borrow_mut().refuse(key, &CallError::BadCredential(refusal));
        Some(wait)
    }
}
