//! Holds back Moorline's own lines when they repeat, and later says how many there were.

use std::collections::HashMap;
use std::fmt::{Debug, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// A line is shown this many times within the window that its first showing opens.
const SHOWN: u64 = 3;
const WINDOW: Duration = Duration::from_secs(60);
/// Further kinds of line are not merged.
const MOST_KINDS: usize = 1024;
/// Fields that differ between lines which say the same thing.
const VOLATILE: [&str; 12] = [
    "amount",
    "attempt",
    "count",
    "delay",
    "detail",
    "last_heartbeat",
    "last_price",
    "lasted",
    "message",
    "total",
    "used",
    "wait",
];

struct Run {
    began: Instant,
    last: Instant,
    lines: u64,
}

/// Runs of like lines, by their event's name and their other fields.
#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<HashMap<(String, String), Run>>>);

impl Repeats {
    fn admits(&self, kind: (String, String), now: Instant) -> bool {
        let mut runs = self.0.lock();
        if runs.len() >= MOST_KINDS && !runs.contains_key(&kind) {
            return true;
        }
        let run = runs.entry(kind).or_insert(Run { began: now, last: now, lines: 0 });
        (run.last, run.lines) = (now, run.lines + 1);
        run.lines <= SHOWN
    }

    /// Ends the runs whose window is over at `now`, or all of them, with a line for each that hid any.
    pub fn summarise(&self, now: Option<Instant>) {
        let is_over = |run: &Run| now.is_none_or(|now| now >= run.began + WINDOW);
        let mut over: Vec<_> = self.0.lock().extract_if(|_, run| is_over(run)).collect();
        // In this order the last line about a feed that flaps tells the state that it was left in.
        over.sort_by_key(|(_, run)| run.last);
        for ((of, fields), run) in over.into_iter().filter(|(_, run)| run.lines > SHOWN) {
            let (times, fields) = (run.lines - SHOWN, fields.trim_start());
            tracing::warn!(event = "repeated", of, times, fields, "more lines like an earlier one");
        }
    }
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let about = event.metadata();
        let krate = about.target().split("::").next();
        if *about.level() > Level::INFO
            || !matches!(krate, Some("moorline" | "moorline_actors"))
            || about.target() == module_path!()
        {
            return true;
        }
        let (mut name, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "event" => name = format!("{value:?}").replace('"', ""),
            other if VOLATILE.contains(&other) => {}
            other => drop(write!(fields, " {other}={value:?}")),
        });
        self.admits((name, fields.replace('"', "")), Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_shown_three_times_a_minute_and_hides_no_other() {
        let (repeats, start) = (Repeats::default(), Instant::now());
        let shown =
            |fields: &str| (0..10).filter(|_| repeats.admits(("ban".into(), fields.into()), start)).count();
        assert_eq!((shown("venue=a"), shown("venue=b")), (3, 3));
        repeats.summarise(Some(start + WINDOW / 2));
        assert_eq!(shown("venue=a"), 0);
        repeats.summarise(Some(start + WINDOW));
        assert_eq!(shown("venue=a"), 3);
    }
}
