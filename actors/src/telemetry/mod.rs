//! Collects header readings and the actors' state, away from the path of any request or message.
//!
//! Each venue's thread sends a [`Sample`] a second. The actor here adds them to a [`Picture`], which
//! anyone reads through a [`Monitor`]. No venue's or strategy's thread takes the picture's lock.

mod calls;
mod courier;
mod disconnects;
mod feeds;
mod past;
mod picture;
mod sample;
mod sampler;
pub mod status;
#[cfg(test)]
mod tests;
mod venue;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, StreamHandler, Supervised};
use futures_util::stream::poll_fn;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;

pub(crate) use self::calls::CallTally;
use self::calls::Settled;
pub use self::courier::Courier;
use self::picture::{Change, Picture};
pub(crate) use self::sample::{FeedSample, MeterTally, PauseKind, PauseSample, Problem, QuotaSample, Sample};
pub(crate) use self::sampler::keep_sampling;
use self::status::{History, Incident, Status, Trouble};
use crate::connection::link::Disconnect;
use crate::error::readable;
use crate::store::{Store, Worker};
use crate::supervisor::Supervisor;
use crate::topic::Topic;

pub(crate) const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// Notes past this many are dropped: telemetry never holds up trading.
const QUEUE: usize = 8192;
const SUMMARY_EVERY: Duration = Duration::from_secs(60);
const WARN_EVERY: Duration = Duration::from_secs(60);
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// One look at the status counts as watching for this many samples, which outlasts a scrape interval.
const WATCHED_FOR: u32 = 70;

pub(crate) enum Note {
    Reading { venue: &'static str, limit: Arc<str>, used: u64, max: u64, per: Duration },
    Crashed { actor: String, cause: String, restarts: u64, failed: bool },
    Undecodable { venue: &'static str, count: u64, problem: String },
    Sample { venue: &'static str, sample: Box<Sample> },
    Relayed { venue: &'static str, feeds: Vec<FeedSample> },
    Disconnected { venue: &'static str, connection: String, cause: Disconnect },
    Connected { connection: String },
    Settled { venue: &'static str, settled: Settled },
    FeedFailed { venue: &'static str, topic: Topic, error: String },
    Unsubscribed { venue: &'static str, topic: Topic },
    Raised { kind: Trouble, subject: String, detail: String, lapses: bool },
    Cleared { kind: Trouble, subject: String },
}

#[derive(Clone)]
pub(crate) struct Reporter {
    notes: mpsc::Sender<Note>,
    watched: Arc<AtomicU32>,
}

impl Reporter {
    pub fn send(&self, note: Note) {
        // The most frequent notes leave room for the rare ones.
        let routine = matches!(note, Note::Reading { .. } | Note::Undecodable { .. });
        if !routine || self.notes.capacity() > QUEUE / 4 {
            let _ = self.notes.try_send(note);
        }
    }

    /// Shows a problem until [`Reporter::clear`] is given the same kind and subject. Raising it again
    /// changes only its detail.
    pub fn raise(&self, kind: Trouble, subject: impl Into<String>, detail: impl Into<String>) {
        self.send(Note::Raised { kind, subject: subject.into(), detail: detail.into(), lapses: false });
    }

    /// Shows something that has happened, and has no end of its own, as a problem for the next few minutes.
    pub fn raise_briefly(&self, kind: Trouble, subject: impl Into<String>, detail: impl Into<String>) {
        self.send(Note::Raised { kind, subject: subject.into(), detail: detail.into(), lapses: true });
    }

    /// Ends a raised problem, if it stands.
    pub fn clear(&self, kind: Trouble, subject: impl Into<String>) {
        self.send(Note::Cleared { kind, subject: subject.into() });
    }

    /// Whether someone has lately looked at the admin port.
    pub fn is_watched(&self) -> bool {
        self.watched.load(Relaxed) > 0
    }
}

pub(crate) fn channel() -> (Reporter, mpsc::Receiver<Note>) {
    let (sender, notes) = mpsc::channel(QUEUE);
    (Reporter { notes: sender, watched: Arc::default() }, notes)
}

/// Reads what telemetry has collected, from any thread.
#[derive(Clone)]
pub struct Monitor {
    picture: Arc<Mutex<Picture>>,
    watched: Arc<AtomicU32>,
    supervisor: Supervisor,
}

impl Monitor {
    pub(crate) fn new(reporter: &Reporter, supervisor: Supervisor) -> Monitor {
        let picture = Arc::new(Mutex::new(Picture::new(Timestamp::now())));
        Monitor { picture, watched: reporter.watched.clone(), supervisor }
    }

    /// The whole picture.
    pub fn status(&self) -> Status {
        let actors = self.supervisor.actors();
        self.picture.lock().status(actors, Timestamp::now())
    }

    /// What is wrong now, the gravest first.
    pub fn problems(&self) -> Vec<Incident> {
        self.picture.lock().review(Timestamp::now())
    }

    /// The use of each limit over the last hour.
    pub fn history(&self) -> History {
        self.picture.lock().history(Timestamp::now())
    }

    /// For the next minute or so, even an idle venue reads the store each second, to show other processes.
    pub fn watch(&self) {
        self.watched.store(WATCHED_FOR, Relaxed);
    }

    /// Adds new disconnects to the store's record, and learns of those that were there. False if it failed.
    async fn save(&self, store: &Worker<dyn Store>) -> bool {
        let picture = self.picture.clone();
        // All of it happens on the store's thread, so a restart of the actor neither loses nor repeats it.
        let saved = store.run(move |store| {
            let new = picture.lock().unsaved.clone();
            let all = new.save(store, Timestamp::now())?;
            let mut picture = picture.lock();
            picture.unsaved.subtract(&new);
            picture.stored = all;
            Ok(())
        });
        saved.await.is_ok()
    }

    /// Keeps the record of disconnects up to date until `stopped`.
    pub(crate) async fn keep_history(&self, store: Worker<dyn Store>, stopped: impl Future) {
        let has_news = || !self.picture.lock().unsaved.is_empty();
        let keep = async {
            let mut loaded = false;
            loop {
                if !loaded || has_news() {
                    loaded |= self.save(&store).await;
                }
                tokio::time::sleep(SAVE_EVERY).await;
            }
        };
        tokio::select! {
            _ = stopped => {}
            () = keep => {}
        }
        // The actor reads its last notes.
        tokio::task::yield_now().await;
        if has_news() {
            store.unless_stalled(self.save(&store)).await;
        }
    }
}

pub(crate) struct Telemetry {
    notes: Rc<RefCell<mpsc::Receiver<Note>>>,
    monitor: Monitor,
    /// The highest use of each limit since the last summary.
    peaks: BTreeMap<String, (u64, u64)>,
    warned: BTreeMap<String, Instant>,
}

impl Telemetry {
    pub fn new(notes: mpsc::Receiver<Note>, monitor: Monitor) -> Telemetry {
        let notes = Rc::new(RefCell::new(notes));
        Telemetry { notes, monitor, peaks: BTreeMap::new(), warned: BTreeMap::new() }
    }

    fn may_warn(&mut self, subject: &str) -> bool {
        let due = self.warned.get(subject).is_none_or(|last| last.elapsed() >= WARN_EVERY);
        if due {
            self.warned.insert(subject.to_owned(), Instant::now());
        }
        due
    }

    fn raise_peak(&mut self, limit: String, used: u64, max: u64) {
        let peak = self.peaks.entry(limit).or_default();
        *peak = (peak.0.max(used), max);
    }

    fn summarise(&mut self) {
        let peaks = std::mem::take(&mut self.peaks);
        let peaks: Vec<_> =
            peaks.iter().map(|(limit, (used, max))| format!("{limit} {used}/{max}")).collect();
        if !peaks.is_empty() {
            tracing::info!(event = "quota", peaks = peaks.join(", "), "highest use in the last minute");
        }
    }

    fn log(&mut self, note: &Note) {
        match *note {
            Note::Reading { venue, ref limit, used, max, per } => {
                let limit = format!("{venue}/{limit}");
                tracing::trace!(event = "reading", limit, used, max);
                if max.saturating_sub(used) * 10 < max && max > 1 && self.may_warn(&limit) {
                    tracing::warn!(event = "quota_low", limit, used, max, per = %readable(per), "under a tenth is left");
                }
                self.raise_peak(limit, used, max);
            }
            Note::Sample { venue, ref sample } => {
                for (name, limit) in sample.quota.limits.iter().filter(|(_, limit)| limit.used > 0) {
                    self.raise_peak(format!("{venue}/{name}"), limit.used, limit.max);
                }
            }
            Note::Settled { venue, settled: Settled { ref order, outcome } } => {
                tracing::info!(event = "order_settled", venue, order, outcome, "no longer shown as unknown");
            }
            Note::Undecodable { venue, count, ref problem } if self.may_warn(venue) => {
                let total = self.monitor.picture.lock().undecodable.get(venue).unwrap_or(&0) + count;
                tracing::warn!(event = "undecodable", venue, total, problem, "skipped a stream message");
            }
            _ => {}
        }
    }

    /// Any thread may find that a problem has begun or ended, but only this one logs it, so it is logged once.
    fn log_changes(&self) {
        let changes = self.monitor.picture.lock().take_changes();
        for change in changes {
            match change {
                Change::Began(Incident { kind, subject, detail, .. }) => {
                    let title = kind.title();
                    let kind = kind.as_str();
                    let detail = Some(detail).filter(|detail| !detail.is_empty());
                    tracing::warn!(event = "problem", kind, subject, detail, "{title}");
                }
                Change::Ended(Incident { kind, subject, since, until, .. }) => {
                    let kind = kind.as_str();
                    let lasted = readable(until.unwrap_or(since).duration_since(since).unsigned_abs());
                    tracing::info!(event = "problem_over", kind, subject, %lasted, "it is over");
                }
                Change::Reconnected(connection) => {
                    tracing::info!(event = "reconnected", connection, "the socket is back");
                }
            }
        }
    }
}

impl Actor for Telemetry {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let notes = self.notes.clone();
        ctx.add_stream(poll_fn(move |cx| notes.borrow_mut().poll_recv(cx)));
        ctx.run_interval(SUMMARY_EVERY, |this, _| this.summarise());
        ctx.run_interval(SAMPLE_EVERY, |this, _| {
            let _ = this.monitor.watched.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
            // A stalled venue sends no note, and must be dated all the same.
            this.monitor.problems();
            this.log_changes();
        });
    }
}

impl Supervised for Telemetry {}

impl StreamHandler<Note> for Telemetry {
    fn handle(&mut self, note: Note, _: &mut Context<Self>) {
        self.log(&note);
        let mut picture = self.monitor.picture.lock();
        let now = Timestamp::now();
        let may_change_problems = matches!(
            note,
            Note::Sample { .. } | Note::Relayed { .. } | Note::Crashed { .. } | Note::Raised { .. }
        );
        picture.handle(note, now);
        if may_change_problems {
            picture.review(now);
        }
        drop(picture);
        self.log_changes();
    }
}
