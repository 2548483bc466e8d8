//! The default log output: lines or JSON on standard error, written by a thread that nothing waits for.

mod repeats;

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

use self::repeats::Repeats;

/// Lines past this many are dropped and counted, and each is cut to this many bytes.
const QUEUE: usize = 4096;
const LONGEST_LINE: usize = 16 << 10;
const CHORES_EVERY: Duration = Duration::from_secs(2);
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

static OUTPUT: OnceLock<Arc<Output>> = OnceLock::new();

/// Logs to standard error at level `info`, or as `RUST_LOG` says, and as JSON if `MOORLINE_LOG_FORMAT` is
/// `json`. A subscriber that is already set stays.
pub fn init_logs() {
    init_at("info");
}

pub(crate) fn init_at(default_level: &str) {
    // A blank `RUST_LOG`, as a template leaves it, would otherwise hide every warning.
    let wanted = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|text| !text.trim().is_empty());
    let filter = (wanted.and_then(|text| EnvFilter::try_new(text.trim()).ok()))
        .unwrap_or_else(|| EnvFilter::new(format!("{default_level},actix_server=warn")));
    let (lines, queued) = mpsc::sync_channel(QUEUE);
    let output = Arc::new(Output { lines, dropped: AtomicU64::new(0), repeats: Repeats::default() });
    let format = tracing_subscriber::fmt::layer().with_target(false).with_writer(output.clone());
    let format = match std::env::var("MOORLINE_LOG_FORMAT") {
        Ok(name) if name.eq_ignore_ascii_case("json") => format.json().flatten_event(true).boxed(),
        // Windows's older console prints colour codes as text.
        _ => format.with_ansi(cfg!(unix) && io::stderr().is_terminal()).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(format).with(output.repeats.clone()).with(filter);
    if subscriber.try_init().is_ok() && OUTPUT.set(output.clone()).is_ok() {
        let _ =
            std::thread::Builder::new().name("moorline-logs".into()).spawn(move || output.write_out(&queued));
    }
}

/// Waits a moment for the lines so far to be written, since the process may be about to end.
pub(crate) fn flush() {
    let Some(output) = OUTPUT.get() else { return };
    output.repeats.summarise(None);
    let ((done, written), began) = (mpsc::channel(), Instant::now());
    while output.lines.try_send(Entry::Mark(done.clone())).is_err() && began.elapsed() < FLUSH_WITHIN {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = written.recv_timeout(FLUSH_WITHIN.saturating_sub(began.elapsed()));
}

/// Calls [`flush`] when it is dropped.
pub(crate) struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        flush();
    }
}

enum Entry {
    Line(Vec<u8>),
    Mark(mpsc::Sender<()>),
}

struct Output {
    lines: SyncSender<Entry>,
    dropped: AtomicU64,
    repeats: Repeats,
}

impl Output {
    fn write_out(&self, queued: &Receiver<Entry>) {
        let mut chores_done = Instant::now();
        loop {
            match queued.recv_timeout(CHORES_EVERY) {
                Ok(Entry::Line(line)) => drop(io::stderr().write_all(&line)),
                Ok(Entry::Mark(done)) => drop(done.send(())),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if chores_done.elapsed() >= CHORES_EVERY {
                chores_done = Instant::now();
                self.repeats.summarise(Some(chores_done));
                let lines = self.dropped.load(Relaxed);
                if lines > 0 {
                    tracing::warn!(event = "logs_dropped", lines, "standard error was not read in time");
                    // If that line was dropped too, the count stands for the next try.
                    let _ = self.dropped.compare_exchange(lines, 0, Relaxed, Relaxed);
                }
            }
        }
    }
}

/// The formatter hands over each event whole, in one write.
impl Write for &Output {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // A line break in a venue's or a bot's text must not begin a line of its own.
        let text = String::from_utf8_lossy(event.trim_ascii_end());
        let line = text[..text.floor_char_boundary(LONGEST_LINE)].replace('\n', "\\n").replace('\r', "\\r");
        if self.lines.try_send(Entry::Line((line + "\n").into_bytes())).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
