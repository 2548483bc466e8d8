//! Restarts an actor after a panic or a stop, behind the same address.
//!
//! actix's own supervisor does not survive a panic, so this one drives the actor's future itself.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Supervised};
use futures_util::future::poll_fn;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backoff::doubling;
use crate::error::readable;
use crate::telemetry::{Note, Reporter};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// An actor that ran this long starts its count of crashes again.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);
/// User code is given up when it panics again after this many panics in a row.
const USER_RESTARTS: u32 = 6;

thread_local! {
    static SUPERVISING: Cell<bool> = const { Cell::new(false) };
    static PANICKED_AT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Whose code an actor runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    Runtime,
    User,
}

/// How supervision ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Retired,
    Failed,
}

#[derive(Default)]
struct Orders {
    crash: Notify,
    retire: Notify,
}

/// Starts actors, and knows the running ones by name.
#[derive(Clone)]
pub(crate) struct Supervisor {
    reporter: Reporter,
    running: Arc<Mutex<BTreeMap<String, Arc<Orders>>>>,
}

impl Supervisor {
    pub fn new(reporter: Reporter) -> Supervisor {
        quieten_supervised_panics();
        Supervisor { reporter, running: Arc::default() }
    }

    pub fn actors(&self) -> Vec<String> {
        self.running.lock().keys().cloned().collect()
    }

    /// Makes the actor panic in its own context, as a fault drill.
    pub fn crash(&self, name: &str) -> bool {
        self.running.lock().get(name).inspect(|orders| orders.crash.notify_one()).is_some()
    }

    /// Ends the actor for good.
    pub fn retire(&self, name: &str) {
        if let Some(orders) = self.running.lock().get(name) {
            orders.retire.notify_one();
        }
    }

    /// Starts one of the runtime's own actors on this thread.
    pub fn start<A>(&self, name: String, actor: A) -> Addr<A>
    where
        A: Actor<Context = Context<A>> + Supervised,
    {
        let (address, life) = self.supervise(name, Author::Runtime, actor);
        actix_rt::spawn(life);
        address
    }

    /// The actor runs for as long as the future is polled.
    pub fn supervise<A>(
        &self,
        name: String,
        author: Author,
        actor: A,
    ) -> (Addr<A>, impl Future<Output = End> + use<A>)
    where
        A: Actor<Context = Context<A>> + Supervised,
    {
        let context = Context::new();
        let address = context.address();
        let mut life = context.into_future(actor);
        let orders = Arc::new(Orders::default());
        self.running.lock().insert(name.clone(), orders.clone());
        // actix restarts an actor only while someone holds its address.
        let (this, held) = (self.clone(), address.clone());
        let supervision = async move {
            let (mut restarts, mut in_a_row, mut panics) = (0_u64, 0, 0);
            let end = loop {
                let began = Instant::now();
                let drill = orders.clone();
                let mut restarting = restarts > 0;
                let mut drill = Some(async move {
                    drill.crash.notified().await;
                    panic!("fault drill");
                });
                let run = poll_fn(|cx| {
                    let step = catching(|| {
                        if std::mem::take(&mut restarting) {
                            life.restart();
                        }
                        if let Some(drill) = drill.take() {
                            life.ctx().spawn(actix::fut::wrap_future(drill));
                        }
                        Pin::new(&mut life).poll(cx).map(Ok)
                    });
                    step.unwrap_or_else(|panic| std::task::Poll::Ready(Err(panic)))
                });
                let ended = tokio::select! {
                    biased;
                    () = orders.retire.notified() => break End::Retired,
                    ended = run => ended,
                };
                if began.elapsed() >= HEALTHY_AFTER {
                    (in_a_row, panics) = (0, 0);
                }
                (in_a_row, panics) = (in_a_row + 1, panics + u32::from(ended.is_err()));
                let cause = ended.err().unwrap_or_else(|| "stopped".into());
                let failed = author == Author::User && panics > USER_RESTARTS;
                restarts += u64::from(!failed);
                this.reporter.send(Note::Crashed {
                    actor: name.clone(),
                    cause: cause.clone(),
                    restarts,
                    failed,
                });
                if failed {
                    tracing::error!(
                        event = "actor_failed",
                        actor = name,
                        cause,
                        restarts,
                        "it keeps crashing, and is given up"
                    );
                    break End::Failed;
                }
                let delay = doubling(FIRST_DELAY, LONGEST_DELAY, in_a_row);
                tracing::warn!(event = "restart", actor = name, cause, count = restarts, delay = %readable(delay), "restarting");
                tokio::select! {
                    () = orders.retire.notified() => break End::Retired,
                    () = tokio::time::sleep(delay) => {}
                }
            };
            this.running.lock().remove(&name);
            // Dropping the future runs the actor's own `stopped`.
            let _ = catching(|| drop((life, held)));
            end
        };
        (address, supervision)
    }
}

/// Runs an actor's code, and turns a panic into its message and place.
pub(crate) fn catching<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    let outer = SUPERVISING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(code));
    SUPERVISING.set(outer);
    result.map_err(|payload| format!("panic: {}{}", message(&*payload), PANICKED_AT.take()))
}

fn message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// A supervised panic is told in its restart's log line. Others go to the program's own hook.
fn quieten_supervised_panics() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if SUPERVISING.get() {
                PANICKED_AT.set(info.location().map(|place| format!(" (at {place})")).unwrap_or_default());
                tracing::debug!(event = "backtrace", backtrace = %std::backtrace::Backtrace::capture());
            } else {
                earlier(info);
            }
        }));
    });
}

/// Runs a task for the rest of this life of the actor.
pub(crate) fn attach<A>(ctx: &mut Context<A>, task: impl Future<Output = ()> + 'static)
where
    A: Actor<Context = Context<A>>,
{
    ctx.spawn(actix::fut::wrap_future(task));
}
