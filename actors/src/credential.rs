//! The actors that hand out permits: one for the IP and one for each account of a venue.
//!
//! A signed call touches both scopes and must take all of its counters or none, so a venue's credential
//! actors share one [`Ledger`] on one thread. It outlives their restarts.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler, Message, Supervised};
use foldhash::HashMap;
use jiff::Timestamp;
use tokio::sync::{Notify, oneshot};

use crate::error::{NotSent, readable};
use crate::limit::{Call, Claim, Limiter, Observation, Outcome, Settlement, StoreFailure, USE_BY, exchange};
use crate::store::{Store, StoreError, Transaction, Worker};
use crate::supervisor::attach;
use crate::telemetry::status::Trouble;
use crate::telemetry::{Note, Problem, Reporter};
use crate::time::{Clock, Time};

/// How long a start or a stop waits for the store.
const STORE_WAIT: Duration = Duration::from_secs(5);
const OBSERVATIONS_KEPT: usize = 256;
const MENTION_EVERY: Duration = Duration::from_secs(600);

pub(crate) struct Ledger {
    pub venue: &'static str,
    pub clock: Clock,
    pub limiter: RefCell<Limiter>,
    store: Worker<dyn Store>,
    record: Arc<str>,
    reporter: Reporter,
    waiters: RefCell<HashMap<u64, oneshot::Sender<Result<Time, NotSent>>>>,
    tickets: Cell<u64>,
    /// When the timer will next pump, and the signal that it must do so sooner.
    alarm: Cell<Time>,
    rescheduled: Notify,
    closed: Cell<bool>,
    store_failing: Cell<bool>,
    pause_unsaved: Cell<bool>,
    mentioned: RefCell<HashMap<Arc<str>, Time>>,
}

impl Ledger {
    /// Loads the stored spend and bans. Nothing may be sent without them.
    pub async fn open(
        venue: &'static str,
        record: &str,
        limiter: Limiter,
        (store, clock): (Worker<dyn Store>, Clock),
        reporter: Reporter,
    ) -> Result<Rc<Ledger>, StoreError> {
        let ledger = Rc::new(Ledger {
            venue,
            clock,
            limiter: RefCell::new(limiter),
            store,
            record: record.into(),
            reporter,
            waiters: RefCell::default(),
            tickets: Cell::new(0),
            alarm: Cell::new(Time::NEVER),
            rescheduled: Notify::new(),
            closed: Cell::new(false),
            store_failing: Cell::new(false),
            pause_unsaved: Cell::new(false),
            mentioned: RefCell::default(),
        });
        let give_up = clock.now() + STORE_WAIT;
        loop {
            let claim = ledger.limiter.borrow_mut().claim(false, clock.now());
            match ledger.put_in_time(claim.clone()).await {
                Ok(settlement) => {
                    ledger.limiter.borrow_mut().handle_settlement(Ok(settlement), &claim, clock.now());
                    return Ok(ledger);
                }
                Err(error) if clock.now() > give_up => return Err(error),
                Err(_) => tokio::time::sleep(USE_BY).await,
            }
        }
    }

    /// The claim is queued at once. Whatever becomes of it, the limiter learns whether orders are halted.
    fn put(self: &Rc<Self>, claim: Claim) -> impl Future<Output = Result<Settlement, StoreFailure>> + use<> {
        let (ledger, record, venue) = (self.clone(), self.record.clone(), self.venue);
        let visit = self.store.run(move |store| {
            let mut answer = None;
            let updated = store.update(&record, claim.durable, &mut |transaction| {
                // Two venues of one file may have the same address. They then share as two processes do.
                let process = &format!("{}#{venue}", transaction.process);
                let is_alive = &|name: &str| (transaction.is_alive)(name.split('#').next().unwrap_or(name));
                let (text, settlement) = exchange(&claim, &Transaction { process, is_alive, ..transaction })?;
                answer = Some(settlement);
                Ok(text)
            });
            let updated =
                updated.map_err(|error| StoreFailure { cause: error.0, is_locked: store.is_locked() });
            Ok((updated.map(|()| answer), store.is_halted()))
        });
        async move {
            let failure = |cause| StoreFailure { cause, is_locked: false };
            let (answer, halted) = visit.await.map_err(|error| failure(error.0))?;
            ledger.limiter.borrow_mut().handle_halt(halted);
            answer?.ok_or_else(|| failure("the store did not apply a change".into()))
        }
    }

    /// For a start or a stop, which must not hang on a stalled store.
    async fn put_in_time(self: &Rc<Self>, claim: Claim) -> Result<Settlement, StoreError> {
        match tokio::time::timeout(STORE_WAIT, self.put(claim)).await {
            Ok(answer) => answer.map_err(|failure| StoreError(failure.cause)),
            Err(_) => Err(StoreError("the store does not answer; its disk or server may be stalled".into())),
        }
    }

    /// Carries out whatever the limiter can decide now.
    pub fn pump(self: &Rc<Self>) {
        if self.closed.get() {
            return;
        }
        let now = self.clock.now();
        let mut limiter = self.limiter.borrow_mut();
        for (ticket, answer) in limiter.poll(now) {
            if let Some(waiter) = self.waiters.borrow_mut().remove(&ticket) {
                let _ = waiter.send(answer.map(|()| now));
            }
        }
        let claim = limiter.poll_claim(now);
        // They go at the pace of claims, so that a busy venue does not wake telemetry's thread for each reply.
        if claim.is_some() || !limiter.has_claim_due() || limiter.observations.len() >= OBSERVATIONS_KEPT {
            limiter.observations.drain(..).for_each(|observation| self.log(observation, now));
        }
        if let Some(claim) = claim {
            let (ledger, answer) = (self.clone(), self.put(claim.clone()));
            // Detached, so that the answer is not lost if an actor restarts meanwhile.
            crate::task::spawn("sharing the quota", async move {
                let answer = answer.await;
                ledger.log_unsaved_pause(answer.as_ref().err().filter(|_| claim.durable));
                ledger.limiter.borrow_mut().handle_settlement(answer, &claim, ledger.clock.now());
                ledger.log_store();
                ledger.pump();
            });
        }
        if limiter.wake_at() < self.alarm.get() {
            self.rescheduled.notify_one();
        }
    }

    fn log_unsaved_pause(&self, unsaved: Option<&StoreFailure>) {
        if let (false, Some(failure)) = (self.pause_unsaved.replace(unsaved.is_some()), unsaved) {
            let (venue, error) = (self.venue, &failure.cause);
            tracing::error!(event = "pause_not_saved", venue, %error, "until it is saved, a restart or another process would not know of this pause");
        }
    }

    /// Logs the start or the end of an outage. A stalled store gives no answer to prompt this, so the sampler does.
    pub fn log_store(&self) {
        let (venue, limiter) = (self.venue, self.limiter.borrow());
        let error = limiter.store_problem(self.clock.now());
        match (self.store_failing.replace(error.is_some()), error) {
            (false, Some(error)) => {
                tracing::error!(event = "store_down", venue, %error, "going on within this process's standing share");
            }
            (true, None) => tracing::info!(event = "store_up", venue, "the shared state works again"),
            _ => {}
        }
    }

    pub fn distance_problem(&self) -> Option<Problem> {
        let round_trip = readable(self.limiter.borrow().costly_round_trip(self.clock.now())?);
        let detail = format!("each update takes {round_trip}, so some quota goes unused; use a nearer Redis");
        Some(Problem { kind: Trouble::StoreSlow, part: String::new(), detail, since: None })
    }

    fn log(&self, observation: Observation, now: Time) {
        let venue = self.venue;
        match observation {
            Observation::Reading { limit, used, max, per } => {
                self.reporter.send(Note::Reading { venue, limit, used, max, per })
            }
            Observation::Drift { route, listed, charged } => {
                tracing::warn!(
                    event = "cost_drift",
                    venue,
                    route,
                    listed,
                    charged,
                    "the venue charges more than the profile says"
                );
            }
            Observation::Unexplained { limit, amount } => {
                let mut mentioned = self.mentioned.borrow_mut();
                if mentioned.get(&limit).is_none_or(|last| now >= *last + MENTION_EVERY) {
                    tracing::info!(
                        event = "outside_spend",
                        venue,
                        limit = &*limit,
                        amount,
                        "leaving room for spend that is not ours"
                    );
                    mentioned.insert(limit, now);
                }
            }
        }
    }

    /// The wall clock, as far as what we know of the venue's clock allows.
    pub fn venue_time(&self) -> Timestamp {
        let (wall, now) = (Timestamp::now(), self.clock.now());
        let Some(venue) = self.limiter.borrow().venue_clock() else { return wall };
        Timestamp::from_microsecond(wall.as_microsecond().clamp(venue.earliest(now), venue.latest(now)))
            .unwrap_or(wall)
    }

    /// Waits for a permit from a credential actor.
    pub async fn acquire(
        self: &Rc<Self>,
        credential: &Addr<Credential>,
        call: &Call,
    ) -> Result<Grant, NotSent> {
        while !self.closed.get() {
            let ticket = self.tickets.replace(self.tickets.get() + 1);
            let (waiter, answer) = oneshot::channel();
            self.waiters.borrow_mut().insert(ticket, waiter);
            let grant = Grant {
                ledger: self.clone(),
                ticket,
                is_for_cancel: call.cancels,
                if_dropped: Some(Outcome::NotSent),
            };
            if credential.send(Ask { ticket, call: call.clone() }).await.is_err() {
                // The actor died with this message in hand.
                tokio::time::sleep(USE_BY).await;
                continue;
            }
            let granted = answer.await.unwrap_or(Err(NotSent::Stopped))?;
            // If this process was frozen since, the quota may be someone else's by now.
            if self.clock.now() < granted + USE_BY {
                return Ok(grant);
            }
        }
        Err(NotSent::Stopped)
    }

    /// Refuses all waiting calls, and leaves our spend on record for whoever comes next.
    pub async fn close(self: &Rc<Self>) {
        self.closed.set(true);
        self.waiters.borrow_mut().clear();
        let patience = self.clock.now() + Duration::from_secs(1);
        while self.limiter.borrow().has_flights() && self.clock.now() < patience {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let claim = self.limiter.borrow_mut().farewell(self.clock.now());
        if let Err(error) = self.put_in_time(claim).await {
            tracing::error!(event = "store_down", venue = self.venue, %error, "the latest spend and bans were not saved");
        }
    }
}

/// A call's place in the queue, and then its permit. Dropping it gives back whatever was not used.
pub(crate) struct Grant {
    ledger: Rc<Ledger>,
    ticket: u64,
    pub is_for_cancel: bool,
    if_dropped: Option<Outcome>,
}

impl Grant {
    /// From here on the venue may see the call.
    pub fn sending(&mut self) {
        self.if_dropped = Some(Outcome::Lost);
    }

    /// Returns the pause that a throttle began.
    pub fn settle(mut self, outcome: &Outcome) -> Duration {
        self.if_dropped = None;
        self.finish(outcome)
    }

    fn finish(&self, outcome: &Outcome) -> Duration {
        let ledger = &self.ledger;
        ledger.waiters.borrow_mut().remove(&self.ticket);
        ledger.limiter.borrow_mut().handle_withdrawal(self.ticket);
        let pause = ledger.limiter.borrow_mut().handle_outcome(self.ticket, outcome, ledger.clock.now());
        ledger.pump();
        pause
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some(outcome) = self.if_dropped.take() {
            self.finish(&outcome);
        }
    }
}

pub(crate) struct Credential {
    pub ledger: Rc<Ledger>,
    /// One of a venue's credential actors, the IP's, keeps the ledger's timer.
    pub keeps_time: bool,
}

impl Actor for Credential {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.set_mailbox_capacity(0);
        if !self.keeps_time {
            return;
        }
        let ledger = self.ledger.clone();
        attach(ctx, async move {
            while !ledger.closed.get() {
                let wake_at = ledger.limiter.borrow().wake_at();
                // A timer that is already due must still let the thread's other tasks run.
                let wake_at = wake_at.max(ledger.clock.now() + Duration::from_micros(200));
                ledger.alarm.set(wake_at);
                tokio::select! {
                    biased;
                    () = ledger.clock.sleep_until(wake_at) => ledger.pump(),
                    () = ledger.rescheduled.notified() => {}
                }
            }
        });
    }
}

impl Supervised for Credential {}

/// Each asker awaits its own message, so the mailbox holds no more than the calls that exist.
struct Ask {
    ticket: u64,
    call: Call,
}

impl Message for Ask {
    type Result = ();
}

impl Handler<Ask> for Credential {
    type Result = ();

    fn handle(&mut self, Ask { ticket, call }: Ask, _: &mut Context<Self>) {
        let ledger = &self.ledger;
        let queued = ledger.limiter.borrow_mut().handle_call(ticket, call, ledger.clock.now());
        if let Err(reason) = queued
            && let Some(waiter) = ledger.waiters.borrow_mut().remove(&ticket)
        {
            let _ = waiter.send(Err(reason));
        }
        ledger.pump();
    }
}
