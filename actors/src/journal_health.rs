//! Shows a journal that fails or stalls as a problem, for as long as it does.

use std::time::Duration;

use crate::store::{Journal, Worker};
use crate::telemetry::Reporter;
use crate::telemetry::status::Trouble;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const SUBJECT: &str = "journal";
const STALLED: &str =
    "it does not answer; its disk may be stalled, or a frozen Moorline process may hold its lock";

pub(crate) async fn keep_watching(journal: Worker<dyn Journal>, reporter: Reporter) {
    let mut is_down = false;
    let mut was_stalled = false;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let is_stalled = journal.is_stalled();
        if is_stalled && !was_stalled {
            tracing::error!(
                event = "journal_stalled",
                error = STALLED,
                "no new order is sent until the journal can be written"
            );
        }
        was_stalled = is_stalled;
        if let Some(cause) = journal.take_failure().or(is_stalled.then(|| STALLED.to_owned())) {
            is_down = true;
            reporter.raise(Trouble::JournalDown, SUBJECT, cause);
        } else if is_down && journal.run(|journal| journal.try_writing()).await.is_ok() {
            is_down = false;
            reporter.clear(Trouble::JournalDown, SUBJECT);
            tracing::info!(event = "journal_up", "the journal works again");
        }
    }
}
