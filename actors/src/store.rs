//! The seam behind which spend and bans outlive a process and are shared with others.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

pub use crate::halt::Halt;
pub use crate::limit::lift_pauses;
pub use crate::orders::caps::{
    Allowance, Charge, Charged, Denial, KnownOrder, OpenCap, OpenCount, SharedTotals, Standing, Usage,
    VenueOrderId,
};
pub use crate::orders::journal::{Entry, Journal, JournalWrite, Owner, Wanted, Written};
use crate::time::on_clock_ahead;
pub use crate::time::{Clock, Time};

/// The state cannot be read or written. The text says why and what to do.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

/// What a change to a record is told.
pub struct Transaction<'a> {
    /// The record as it stands.
    pub record: Option<&'a str>,
    /// The time, read after the record was locked.
    pub now: Time,
    /// This process's name in the store.
    pub process: &'a str,
    /// Whether the process of that name still exists.
    pub is_alive: &'a dyn Fn(&str) -> bool,
    /// How this host stands to the others that use the store.
    pub viewpoint: Viewpoint<'a>,
}

/// What differs between the hosts that share a store. The default suits a store on one host.
#[derive(Debug, Clone, Copy, Default)]
pub struct Viewpoint<'a> {
    /// Whether the store is across a network, where an outage can last.
    pub remote: bool,
    /// How far the clock of the stored times is ahead of ours, in microseconds.
    pub ahead: i64,
    /// The name of this host's address, if hosts have different ones.
    pub ip: Option<&'a str>,
    /// When the store lost what this process had put in the record, if it has.
    pub emptied: Option<Time>,
}

impl Transaction<'_> {
    /// The record, with its times on our clock.
    pub(crate) fn read<T: DeserializeOwned + Default>(&self) -> Result<T, String> {
        let read = || self.record.map_or_else(|| Ok(T::default()), serde_json::from_str);
        // serde's own message may quote a value, and a record may hold a token.
        on_clock_ahead(self.viewpoint.ahead, read)
            .map_err(|error| format!("unreadable at column {}", error.column()))
    }

    /// A record's text, with its times on the store's clock.
    pub(crate) fn text(&self, record: &impl Serialize) -> Result<String, String> {
        on_clock_ahead(self.viewpoint.ahead, || serde_json::to_string(record))
            .map_err(|error| error.to_string())
    }
}

/// Computes a record's new text, or says why the old one cannot be read.
pub type Change<'a> = &'a mut dyn FnMut(Transaction<'_>) -> Result<String, String>;

/// Swaps records atomically. It knows nothing of what they mean.
pub trait Store: Send {
    /// The clock that every user of this store shares.
    fn clock(&self) -> Clock;

    /// Whether new orders are halted. It is known even while no record can be had.
    fn is_halted(&self) -> bool;

    /// Whether the last update failed because another process holds the store's lock.
    fn is_locked(&self) -> bool {
        false
    }

    /// Replaces the record under `key`. A `durable` change must outlast a power cut. An empty text
    /// makes no record where there is none.
    fn update(&mut self, key: &str, durable: bool, change: Change<'_>) -> Result<(), StoreError>;
}

/// A worker whose job has run for this long is stalled, and nothing that can do without it waits any longer.
const STALLED_AFTER: Duration = Duration::from_secs(3);
const LOOK_FOR_STALL_EVERY: Duration = Duration::from_millis(100);

/// How a worker is doing, as other threads see it.
#[derive(Default)]
struct Health {
    job_began: Option<Instant>,
    failure: Option<String>,
}

impl Health {
    fn is_stalled(&self) -> bool {
        self.job_began.is_some_and(|began| began.elapsed() >= STALLED_AFTER)
    }
}

type Job<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Runs blocking work on a value, on a thread of its own, so that no disk or lock stalls a socket.
///
/// Each actor keeps at most one job waiting here, which bounds the queue.
pub(crate) struct Worker<T: ?Sized> {
    jobs: mpsc::Sender<Option<Job<T>>>,
    health: Arc<Mutex<Health>>,
}

/// Finishes a worker's queued jobs, drops its value and waits for its thread, unless that is stalled.
pub(crate) type Finish = Box<dyn FnOnce() + Send + Sync>;

impl<T: ?Sized> Clone for Worker<T> {
    fn clone(&self) -> Self {
        Worker { jobs: self.jobs.clone(), health: self.health.clone() }
    }
}

impl<T: ?Sized + Send + 'static> Worker<T> {
    pub fn start(name: &str, mut value: Box<T>) -> std::io::Result<(Worker<T>, Finish)> {
        let (sender, jobs) = mpsc::channel::<Option<Job<T>>>();
        let (running, ended) = mpsc::channel::<()>();
        let worker = Worker { jobs: sender, health: Arc::default() };
        let health = worker.health.clone();
        crate::hub::start_thread(name, move || {
            while let Ok(Some(job)) = jobs.recv() {
                health.lock().job_began = Some(Instant::now());
                // A job that panics drops its reply, which its caller sees as an error.
                let _ = crate::task::guard("the store", || job(&mut *value));
                health.lock().job_began = None;
            }
            // Closing a database writes to the disk too.
            health.lock().job_began = Some(Instant::now());
            drop(value);
            drop(running);
        })?;
        let own = worker.clone();
        let ended = Mutex::new(ended);
        let finish = move || {
            let _ = own.jobs.send(None);
            let is_running =
                || ended.lock().recv_timeout(LOOK_FOR_STALL_EVERY) == Err(mpsc::RecvTimeoutError::Timeout);
            while is_running() && !own.is_stalled() {}
        };
        Ok((worker, Box::new(finish)))
    }

    pub fn is_stalled(&self) -> bool {
        self.health.lock().is_stalled()
    }

    /// The error of the last job that failed since this was last asked.
    pub fn take_failure(&self) -> Option<String> {
        self.health.lock().failure.take()
    }

    /// Waits for `work`, which depends on this worker, or until the worker is stalled.
    pub async fn unless_stalled(&self, work: impl Future) {
        let mut work = std::pin::pin!(work);
        while !self.is_stalled() && tokio::time::timeout(LOOK_FOR_STALL_EVERY, &mut work).await.is_err() {}
    }

    /// The job is queued at once, whether or not the future is awaited.
    pub fn run<R, F>(&self, job: F) -> impl Future<Output = Result<R, StoreError>> + use<T, R, F>
    where
        R: Send + 'static,
        F: FnOnce(&mut T) -> Result<R, StoreError> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let health = self.health.clone();
        let _ = self.jobs.send(Some(Box::new(move |value| {
            let result = job(value);
            if let Err(error) = &result {
                health.lock().failure = Some(error.0.clone());
            }
            let _ = reply.send(result);
        })));
        async { answer.await.unwrap_or_else(|_| Err(StoreError("the store's thread failed".into()))) }
    }
}

impl Worker<dyn Store> {
    /// Changes a record that is JSON, durably. The change is queued at once.
    pub fn edit<R, T, F>(
        &self,
        key: String,
        edit: F,
    ) -> impl Future<Output = Result<T, StoreError>> + use<R, T, F>
    where
        R: Default + Serialize + DeserializeOwned,
        T: Send + 'static,
        F: Fn(&mut R, &Transaction<'_>) -> T + Send + 'static,
    {
        self.run(move |store| {
            let mut answer = None;
            store.update(&key, true, &mut |transaction| {
                let mut record: R = transaction.read()?;
                answer = Some(edit(&mut record, &transaction));
                let text = transaction.text(&record)?;
                let is_blank = transaction.record.is_none() && text == transaction.text(&R::default())?;
                Ok(if is_blank { String::new() } else { text })
            })?;
            answer.ok_or_else(|| StoreError("the store did not apply a change".into()))
        })
    }
}
