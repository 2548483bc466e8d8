//! The handle through which a strategy, or any other code, uses the venues.

mod dry_run;
mod feeds;
mod orders;

use std::collections::HashMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use self::dry_run::PlacedKinds;
use crate::error::{CallError, NotSent};
use crate::event::Candle;
use crate::feed::fetch_candles;
use crate::halt::Halt;
use crate::hub::{Ending, KeySetup};
use crate::inbox::Inbox;
use crate::limit::Caller;
use crate::orders::Instrument;
use crate::permit::Permit;
use crate::pipeline::{Pipeline, Rest};
use crate::request::{Request, Response};
use crate::site::{Run, Site, SiteHandle};
use crate::task;
use crate::telemetry::Reporter;
use crate::time::Clock;
use crate::topic::{Interval, Topic, intern};

/// One call for a range of candles returns at most this many.
const MOST_CANDLES: usize = 1_000_000;

/// The answer to a call that has already been made. Dropping it withdraws the call, if it still waits.
#[derive(Debug)]
#[must_use = "dropping it withdraws the call"]
pub struct Pending<T> {
    answer: oneshot::Receiver<Result<T, CallError>>,
    writes: bool,
}

type Reply<T> = oneshot::Sender<Result<T, CallError>>;

impl<T> Pending<T> {
    fn new(writes: bool) -> (Reply<T>, Pending<T>) {
        let (reply, answer) = oneshot::channel();
        (reply, Pending { answer, writes })
    }

    fn interrupted(writes: bool) -> Result<T, CallError> {
        Err(if writes {
            CallError::Unknown("the runtime stopped meanwhile".into())
        } else {
            NotSent::Stopped.into()
        })
    }

    /// Blocks until the answer comes. It is for code outside any async runtime, and panics inside one.
    pub fn wait(self) -> Result<T, CallError> {
        self.answer.blocking_recv().unwrap_or_else(|_| Self::interrupted(self.writes))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, CallError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.answer)
            .poll(cx)
            .map(|answer| answer.unwrap_or_else(|_| Self::interrupted(self.writes)))
    }
}

/// What a call does, and what becomes of it when its answer is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Errand {
    /// It is withdrawn.
    Read,
    /// It is withdrawn if it still waits.
    Write,
    /// It goes on: a cancel must not be lost that way.
    FirmWrite,
}

/// Runs `work` on this thread until it has an answer, or nobody wants one. A stop waits for a write.
fn answer<T: 'static>(
    pipeline: &Rc<Pipeline>,
    caller: &'static str,
    errand: Errand,
    mut reply: Reply<T>,
    work: impl Future<Output = Result<T, CallError>> + 'static,
) {
    // A task's state is copied several times on its way to the scheduler, so it is kept small.
    let work = Box::pin(work);
    let writing = (errand != Errand::Read).then(|| pipeline.writes.subscribe());
    let pipeline = pipeline.clone();
    actix_rt::spawn(async move {
        tokio::select! {
            biased;
            () = reply.closed(), if errand != Errand::FirmWrite => {}
            result = task::attempt("a client's call", work) => drop(reply.send(result.inspect_err(|error| pipeline.observe_error(caller, error)))),
        }
        drop(writing);
    });
}

fn symbol_name(symbol: &str) -> &'static str {
    intern(&symbol.trim().to_ascii_uppercase())
}

/// Uses the venues under one name, which is what shares of the quota and journal entries belong to.
///
/// A `venue` is its name in the settings. Where it has several credentials, `"upbit/second"` picks one,
/// and the name alone means the one called `main`.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    caller: Caller,
    sites: Arc<[SiteHandle]>,
    clock: Clock,
    inbox: Arc<Inbox>,
    /// Each subscription, and whether the strategy has asked for it since it last started.
    subscriptions: Mutex<HashMap<(&'static str, Topic), bool>>,
    ending: Arc<watch::Sender<Option<Ending>>>,
    reporter: Reporter,
    /// Whether its strategy is stopping, and so cannot wait for an answer.
    parting: AtomicBool,
    halt: Halt,
    placed: PlacedKinds,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(&self.name()).finish()
    }
}

impl Client {
    pub(crate) fn new(
        caller: Caller,
        sites: Arc<[SiteHandle]>,
        clock: Clock,
        ending: Arc<watch::Sender<Option<Ending>>>,
        reporter: Reporter,
        halt: Halt,
    ) -> Client {
        let inbox = Arc::default();
        halt.add_listener(&inbox);
        Client(Arc::new(Shared {
            caller,
            sites,
            clock,
            inbox,
            subscriptions: Mutex::default(),
            ending,
            reporter,
            parting: AtomicBool::new(false),
            halt,
            placed: PlacedKinds::default(),
        }))
    }

    pub(crate) fn set_parting(&self, parting: bool) {
        self.0.parting.store(parting, Relaxed);
    }

    pub(crate) fn inbox(&self) -> &Arc<Inbox> {
        &self.0.inbox
    }

    /// The strategy's name.
    pub fn name(&self) -> &'static str {
        self.0.caller.name
    }

    /// Whether `moorline halt` is in force.
    pub fn is_halted(&self) -> bool {
        self.0.halt.since().is_some()
    }

    /// Asks the whole runtime to stop in order, as Ctrl-C does.
    pub fn shut_down(&self) {
        self.0.ending.send_replace(Some(Ending::Asked));
    }

    fn site(&self, venue: &str) -> Result<(&SiteHandle, Option<Arc<KeySetup>>), NotSent> {
        let (name, credential) =
            venue.split_once('/').map_or((venue, None), |(name, key)| (name, Some(key.trim())));
        let site = self.0.sites.iter().find(|site| site.setup.name.eq_ignore_ascii_case(name.trim()));
        let site = site.ok_or_else(|| {
            NotSent::Invalid(format!("there is no venue {name:?}; add [venues.{name}] to the settings"))
        })?;
        let keys = &site.setup.keys;
        let key = keys.iter().find(|key| key.name.eq_ignore_ascii_case(credential.unwrap_or("main")));
        match (key, credential) {
            (None, Some(credential)) => {
                Err(NotSent::Invalid(format!("{name} has no credential {credential:?}")))
            }
            _ => Ok((site, key.or(keys.first().filter(|_| keys.len() == 1)).cloned())),
        }
    }

    fn call<T: Send + 'static>(
        &self,
        venue: &str,
        errand: Errand,
        work: impl AsyncFnOnce(Rc<Site>, Rest) -> Result<T, CallError> + Send + 'static,
    ) -> Pending<T> {
        let ((reply, pending), caller) = (Pending::new(errand != Errand::Read), self.0.caller);
        match self.site(venue) {
            Ok((site, key)) => site.calls.do_send(Run(Box::new(move |site: &Rc<Site>| {
                let (own, rest) = (site.clone(), Rest::new(site.pipeline.clone(), caller, key));
                answer(&site.pipeline, caller.name, errand, reply, async move { work(own, rest).await });
            }))),
            Err(reason) => drop(reply.send(Err(reason.into()))),
        }
        pending
    }

    /// Calls any REST path, inside the limits. A read is retried; a write never is.
    pub fn request(&self, venue: &str, request: Request) -> Pending<Response> {
        let write = if self.0.parting.load(Relaxed) { Errand::FirmWrite } else { Errand::Write };
        let errand = if request.method() == "GET" { Errand::Read } else { write };
        self.call(venue, errand, async move |site, mut rest| {
            let request = site.admit(&mut rest, request).await?;
            rest.send(request).await
        })
    }

    /// Waits for leave to make this call by other means.
    pub fn permit(&self, venue: &str, request: Request) -> Pending<Permit> {
        self.call(venue, Errand::Read, async move |site, mut rest| {
            let request = site.admit(&mut rest, request).await?;
            rest.permit(request).await
        })
    }

    /// An instrument's tick, step and minimum.
    pub fn instrument(&self, venue: &str, symbol: &str) -> Pending<Instrument> {
        let symbol = symbol_name(symbol);
        self.call(venue, Errand::Read, async move |site, _| site.directory.instrument(symbol).await)
    }

    /// The candles that begin from `start` and before `end`, oldest first, however many pages they take.
    pub fn candles(
        &self,
        venue: &str,
        symbol: &str,
        interval: Interval,
        start: Timestamp,
        end: Timestamp,
    ) -> Pending<Vec<Candle>> {
        let symbol = symbol_name(symbol);
        self.call(venue, Errand::Read, async move |_, rest| {
            let end = end.min(interval.end(rest.venue_time()));
            if end.duration_since(start).as_secs_f64()
                > interval.duration().as_secs_f64() * MOST_CANDLES as f64
            {
                return Err(NotSent::Invalid(format!(
                    "that is more than {MOST_CANDLES} candles; ask for a shorter range"
                ))
                .into());
            }
            fetch_candles(&rest, symbol, interval, Some(start), end, MOST_CANDLES).await
        })
    }

    /// Fetches the venue's catalog, and returns the limits then in force: each one's name, size and window.
    pub fn limits(&self, venue: &str) -> Pending<Vec<(String, u64, Duration)>> {
        self.call(venue, Errand::Read, async move |site, _| {
            site.directory.fetch(Duration::from_secs(60)).await?;
            Ok(site.pipeline.ledger.limiter.borrow().limits())
        })
    }
}
