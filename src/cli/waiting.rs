//! A command that waits says what for, on standard error.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use super::Failure;
use crate::status::Trouble;
use crate::{Running, Status};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A command that takes this long with no trouble to name says that it waits for the venue.
const QUIET_FOR: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Patience {
    /// How long to keep trying
    #[arg(long, value_parser = humantime::parse_duration, default_value = "10m")]
    wait: Duration,
}

impl Patience {
    /// Runs `work` until it ends or `--wait` does.
    pub async fn bound<T>(&self, running: &Running, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::time::timeout(self.wait, explained(running, work)).await.map_err(|_| {
            let causes: Vec<_> = causes(&running.status()).into_iter().map(|(_, text)| text).collect();
            let waited = humantime::format_duration(self.wait);
            Failure::GaveUp(format!(
                "gave up after {waited} (--wait); orders may still be open. {}",
                causes.join("; ")
            ))
        })
    }
}

/// Runs `work`, and meanwhile names each thing that may be holding it up, once.
pub(super) async fn explained<T>(running: &Running, work: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        done = work => done,
        never = explain(running) => match never {},
    }
}

async fn explain(running: &Running) -> Infallible {
    let began = std::time::Instant::now();
    let mut said = BTreeSet::new();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let mut causes = causes(&running.status());
        if causes.is_empty() && said.is_empty() && began.elapsed() >= QUIET_FOR {
            causes.push((String::new(), "for the venue to answer and confirm".into()));
        }
        for (key, text) in causes {
            if said.insert(key) {
                eprintln!("waiting: {text}");
            }
        }
    }
}

/// Each cause, with a key that stays the same while its text changes.
fn causes(status: &Status) -> Vec<(String, String)> {
    let problems = status.problems.iter().filter(|problem| problem.kind != Trouble::Halted).map(|problem| {
        let left = problem.until.map(|until| until.duration_since(status.time).as_secs().max(0) + 1);
        let left =
            left.map(|seconds| humantime::format_duration(Duration::from_secs(seconds.unsigned_abs())));
        let end = left.map(|left| format!(", for another {left}")).unwrap_or_default();
        (format!("{} {}", problem.kind, problem.subject), format!("{problem}{end}"))
    });
    let mut causes: Vec<_> = problems.collect();
    // Calls wait during any pause, so a limit is named only if nothing else explains the wait.
    if causes.is_empty() {
        for (venue, of) in &status.venues {
            for (name, limit) in
                of.limits.iter().filter(|(_, limit)| limit.queued > 0 && limit.used > limit.left)
            {
                let text =
                    format!("for quota on {venue}/{name}, which has {} of {} spent", limit.used, limit.max);
                causes.push((format!("{venue}/{name}"), text));
            }
        }
    }
    causes
}
