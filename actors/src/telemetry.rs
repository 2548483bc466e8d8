//! Collects header readings and the actors' state, away from the path of any request.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, StreamHandler, Supervised};
use futures_util::stream::poll_fn;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::error::readable;

/// Notes past this many are dropped: telemetry never holds up trading.
const QUEUE: usize = 8192;
const SUMMARY_EVERY: Duration = Duration::from_secs(60);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// A venue's last word on one limit.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// How much of the window was spent.
    pub used: u64,
    /// The limit.
    pub max: u64,
    /// The window's length.
    pub per: Duration,
    /// How many readings there have been.
    pub readings: u64,
}

/// An actor that has crashed at least once.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Crashes {
    /// How often it was restarted.
    pub restarts: u64,
    /// Why it last ended.
    pub last_cause: String,
    /// Whether it has been given up.
    pub failed: bool,
}

/// What telemetry has collected.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Status {
    /// Header readings, by a name such as `binance/ip/weight/1m`.
    pub quotas: BTreeMap<String, Quota>,
    /// Crashes, by the actor's name.
    pub crashes: BTreeMap<String, Crashes>,
    /// Stream messages that could not be decoded, by venue.
    pub undecodable: BTreeMap<&'static str, u64>,
}

pub(crate) enum Note {
    Reading { venue: &'static str, limit: Arc<str>, used: u64, max: u64, per: Duration },
    Crashed { actor: String, cause: String, restarts: u64, failed: bool },
    Undecodable { venue: &'static str, count: u64, problem: String },
}

#[derive(Clone)]
pub(crate) struct Reporter(mpsc::Sender<Note>);

impl Reporter {
    pub fn send(&self, note: Note) {
        let _ = self.0.try_send(note);
    }
}

pub(crate) struct Telemetry {
    notes: Rc<RefCell<mpsc::Receiver<Note>>>,
    status: Arc<Mutex<Status>>,
    /// The highest reading of each limit since the last summary.
    peaks: BTreeMap<String, (u64, u64)>,
    warned: BTreeMap<String, Instant>,
}

pub(crate) fn channel() -> (Reporter, mpsc::Receiver<Note>) {
    let (sender, notes) = mpsc::channel(QUEUE);
    (Reporter(sender), notes)
}

impl Telemetry {
    pub fn new(notes: mpsc::Receiver<Note>, status: Arc<Mutex<Status>>) -> Telemetry {
        Telemetry {
            notes: Rc::new(RefCell::new(notes)),
            status,
            peaks: BTreeMap::new(),
            warned: BTreeMap::new(),
        }
    }

    fn may_warn(&mut self, subject: &str) -> bool {
        let due = self.warned.get(subject).is_none_or(|last| last.elapsed() >= WARN_EVERY);
        if due {
            self.warned.insert(subject.to_owned(), Instant::now());
        }
        due
    }

    fn summarise(&mut self) {
        let peaks = std::mem::take(&mut self.peaks);
        let peaks: Vec<_> =
            peaks.iter().map(|(limit, (used, max))| format!("{limit} {used}/{max}")).collect();
        if !peaks.is_empty() {
            tracing::info!(event = "quota", peaks = peaks.join(", "), "highest use in the last minute");
        }
    }
}

impl Actor for Telemetry {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let notes = self.notes.clone();
        ctx.add_stream(poll_fn(move |cx| notes.borrow_mut().poll_recv(cx)));
        ctx.run_interval(SUMMARY_EVERY, |this, _| this.summarise());
    }
}

impl Supervised for Telemetry {}

impl StreamHandler<Note> for Telemetry {
    fn handle(&mut self, note: Note, _: &mut Context<Self>) {
        match note {
            Note::Reading { venue, limit, used, max, per } => {
                let limit = format!("{venue}/{limit}");
                tracing::trace!(event = "reading", limit, used, max);
                if max.saturating_sub(used) * 10 < max && max > 1 && self.may_warn(&limit) {
                    tracing::warn!(event = "quota_low", limit, used, max, per = %readable(per), "under a tenth is left");
                }
                let peak = self.peaks.entry(limit.clone()).or_default();
                *peak = (peak.0.max(used), max);
                let quotas = &mut self.status.lock().quotas;
                let readings = quotas.get(&limit).map_or(0, |quota| quota.readings) + 1;
                quotas.insert(limit, Quota { used, max, per, readings });
            }
            Note::Crashed { actor, cause, restarts, failed } => {
                self.status.lock().crashes.insert(actor, Crashes { restarts, last_cause: cause, failed });
            }
            Note::Undecodable { venue, count, problem } => {
                let total = *self
                    .status
                    .lock()
                    .undecodable
                    .entry(venue)
                    .and_modify(|total| *total += count)
                    .or_insert(count);
                if self.may_warn(venue) {
                    tracing::warn!(event = "undecodable", venue, total, problem, "skipped a stream message");
                }
            }
        }
    }
}
