//! The one way out for REST calls and dials: permit, sign, send, classify, settle.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::pending;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use awc::BoxedSocket;
use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use tokio::sync::{Notify, watch};

use crate::backoff::doubling;
use crate::credential::{Credential, Grant, Ledger};
use crate::error::{CallError, NotSent, Refusal, readable};
use crate::hub::{KeySetup, VenueSetup};
use crate::limit::{Call, Caller, Lane, Outcome};
use crate::profile::{Action, Price};
use crate::request::{Request, Response, Wire, excerpt};
use crate::telemetry::{CallTally, Reporter};
use crate::time::Time;
use crate::transport::{Failure, Transport};
use crate::venue::{Protocol, Token, Verdict};

const READ_ATTEMPTS: u32 = 3;
const READ_DEADLINE: Duration = Duration::from_secs(60);
pub(crate) const ORDER_DEADLINE: Duration = Duration::from_secs(5);
/// Even free quota takes a moment to be put on record.
const SHORTEST_DEADLINE: Duration = Duration::from_millis(50);

/// How one try at a call failed, and whether a read may try again.
#[derive(Clone)]
pub(crate) struct Setback {
    pub error: CallError,
    passing: bool,
    /// What the venue answered, if it did.
    pub reply: Option<Box<Response>>,
}

impl From<NotSent> for Setback {
    fn from(reason: NotSent) -> Setback {
        Setback { passing: matches!(reason, NotSent::Unreachable(_)), error: reason.into(), reply: None }
    }
}

type Flight = Shared<LocalBoxFuture<'static, Result<Response, Setback>>>;
/// Identical reads that still wait, and the channel on which the first with a permit takes them along.
type Party = watch::Sender<Option<Flight>>;
type PartyKey = (Option<&'static str>, Request);

pub(crate) struct Pipeline {
    pub setup: Arc<VenueSetup>,
    pub ledger: Rc<Ledger>,
    pub transport: Transport,
    /// By account; `None` is the IP.
    pub credentials: HashMap<Option<&'static str>, Addr<Credential>>,
    pub clock_doubted: Notify,
    /// How far the venue's clock was ahead of ours in its last reply, where orders are matched by their time.
    pub clock_lead: std::cell::Cell<jiff::SignedDuration>,
    pub store: crate::store::Worker<dyn crate::store::Store>,
    pub tokens: crate::token::Tokens,
    pub trunks: crate::connection::Trunks,
    pub parties: RefCell<HashMap<PartyKey, Weak<Party>>>,
    pub reporter: Reporter,
    pub tally: RefCell<CallTally>,
}

/// Keeps one kind of housekeeping within a share of each limit.
pub(crate) struct Pacer {
    share: f64,
    next: RefCell<HashMap<Option<usize>, Time>>,
}

/// Makes REST calls to one venue for one caller, inside the limits.
#[derive(Clone)]
pub struct Rest {
    pub(crate) pipeline: Rc<Pipeline>,
    pub(crate) caller: Caller,
    pub(crate) key: Option<Arc<KeySetup>>,
    pub(crate) read_lane: Lane,
    pub(crate) read_deadline: Duration,
    pub(crate) discovers: bool,
    /// Whether its call is the one that vets a key, and so cannot wait for that.
    pub(crate) vets: bool,
    pacer: Option<Rc<Pacer>>,
    /// For another program's call: puts its words in place of ours.
    pub(crate) rewrite: Option<Rc<dyn Fn(Wire) -> Wire>>,
    /// For other programs' streams: the protocol to dial with.
    pub(crate) speaker: Option<crate::relay::Speaker>,
}

impl Rest {
    pub(crate) fn new(pipeline: Rc<Pipeline>, caller: Caller, key: Option<Arc<KeySetup>>) -> Rest {
        Rest {
            pipeline,
            caller,
            key,
            read_lane: Lane::Read,
            read_deadline: READ_DEADLINE,
            discovers: false,
            vets: false,
            pacer: None,
            rewrite: None,
            speaker: None,
        }
    }

    pub(crate) fn in_lane(&self, read_lane: Lane, read_deadline: Duration) -> Rest {
        Rest { read_lane, read_deadline, ..self.clone() }
    }

    pub(crate) fn paced(&self, share: f64) -> Rest {
        Rest { pacer: Some(Rc::new(Pacer { share, next: RefCell::default() })), ..self.clone() }
    }

    pub(crate) fn now(&self) -> Time {
        self.pipeline.ledger.clock.now()
    }

    /// The venue's name in the settings.
    pub fn venue(&self) -> &'static str {
        self.pipeline.setup.name
    }

    /// Our best estimate of the venue's time.
    pub fn venue_time(&self) -> Timestamp {
        self.pipeline.ledger.venue_time()
    }

    /// How far the venue's clock is ahead of this host's, by its last reply, if its orders have no client ids.
    pub fn clock_lead(&self) -> jiff::SignedDuration {
        self.pipeline.clock_lead.get()
    }

    /// Sends a call. A read is tried up to three times; a write is sent at most once.
    pub async fn send(&self, request: Request) -> Result<Response, CallError> {
        if self.pipeline.setup.addresses.rest.is_empty() {
            return Err(NotSent::Unsupported("calls, only permits to make them yourself").into());
        }
        let (price, call) = self.prepare(&request)?;
        if price.action != Action::Read {
            return self.write(request, price.signed, &call, pending()).await;
        }
        let mut attempts = 0;
        loop {
            attempts += 1;
            self.pace(&call).await;
            let Setback { error, passing, .. } = match self.read(&request, price.signed, &call).await {
                Ok(response) => return Ok(response),
                Err(setback) => setback,
            };
            let wait = match error {
                CallError::Throttled { retry_in, .. } => retry_in,
                _ => doubling(Duration::from_millis(200), Duration::from_secs(2), attempts),
            };
            if !passing || self.now() + wait >= call.deadline {
                return Err(error);
            }
            if attempts == READ_ATTEMPTS {
                tracing::warn!(event = "retries_exhausted", venue = self.venue(), path = request.path, attempts, %error, "a read failed");
                self.pipeline.tally.borrow_mut().ran_out(&request.path, &error, Timestamp::now());
                return Err(CallError::RetriesExhausted { attempts, last: Box::new(error) });
            }
            tokio::time::sleep(wait).await;
        }
    }

    /// Checks that the call is allowed, and works out what it asks of the limiter.
    pub(crate) fn prepare(&self, request: &Request) -> Result<(Price, Call), NotSent> {
        request.check_path()?;
        let price = self.pipeline.setup.profile.price(request);
        self.pipeline.setup.permits(&price, self.key.as_deref())?;
        let (lane, usual) = match price.action {
            Action::Cancel => (Lane::Cancel, Duration::MAX),
            Action::Read if request.background => (Lane::Background, self.read_deadline),
            Action::Read => (self.read_lane, self.read_deadline),
            _ => (Lane::Order, ORDER_DEADLINE),
        };
        let call = self.call(&price, lane, request.deadline.unwrap_or(usual));
        Ok((price, call))
    }

    pub(crate) fn call(&self, price: &Price, lane: Lane, wait: Duration) -> Call {
        let account = self.key.as_ref().filter(|_| price.signed).map(|key| key.scope());
        Call {
            caller: self.caller,
            lane,
            account,
            charges: self.pipeline.ledger.limiter.borrow().charges(price, account),
            deadline: self.now() + wait.max(SHORTEST_DEADLINE),
            route: price.route.clone(),
            places_order: matches!(price.action, Action::Order | Action::Unlisted),
            discovers: self.discovers,
        }
    }

    pub(crate) async fn acquire(&self, call: &Call) -> Result<Grant, NotSent> {
        let (ledger, asked) = (&self.pipeline.ledger, self.now());
        let grant = ledger.acquire(&self.pipeline.credentials[&call.account], call).await?;
        ledger.limiter.borrow_mut().count_wait(call, self.now() - asked);
        Ok(grant)
    }

    async fn pace(&self, call: &Call) {
        let Some(pacer) = &self.pacer else { return };
        let ledger = &self.pipeline.ledger;
        let gap = ledger.limiter.borrow().natural_interval(&call.charges).div_f64(pacer.share);
        let meter = call.charges.last().map(|charge| charge.meter);
        let turn = pacer.next.borrow().get(&meter).map_or(self.now(), |next| self.now().max(*next));
        pacer.next.borrow_mut().insert(meter, turn + gap);
        ledger.clock.sleep_until(turn).await;
    }

    /// Sends a write once, unless `withdrawn` comes while it still waits for its permit.
    pub(crate) async fn write(
        &self,
        request: Request,
        signed: bool,
        call: &Call,
        withdrawn: impl Future<Output = ()>,
    ) -> Result<Response, CallError> {
        let grant = tokio::select! {
            biased;
            () = withdrawn => Err(NotSent::Withdrawn.into()),
            grant = self.clearance(call) => grant,
        }?;
        self.launch(request, signed, grant).await.map_err(|setback| setback.error)
    }

    /// Each of several identical reads keeps its own place and deadline. The first to get a permit takes
    /// the others along, and whoever asks after that starts a new party.
    pub(crate) async fn read(
        &self,
        request: &Request,
        signed: bool,
        call: &Call,
    ) -> Result<Response, Setback> {
        let key_name = self.key.as_ref().filter(|_| signed).map(|key| key.name);
        let seat = Seat::take(
            &self.pipeline,
            (key_name, Request { deadline: None, background: false, ..request.clone() }),
        );
        let mut taken_along = seat.party.subscribe();
        let flight = tokio::select! {
            biased;
            Ok(()) = taken_along.changed() => taken_along.borrow().clone(),
            grant = self.clearance(call) => {
                let grant = grant.map_err(|error| Setback { error, ..NotSent::Stopped.into() })?;
                let flight = self.launch(request.clone(), signed, grant);
                self.pipeline.parties.borrow_mut().remove(&seat.key);
                seat.party.send_replace(Some(flight.clone()));
                Some(flight)
            }
        };
        flight.ok_or(NotSent::Stopped)?.await
    }

    /// The call runs detached, so that it is settled even if its caller goes away.
    pub(crate) fn launch(&self, request: Request, signed: bool, mut grant: Grant) -> Flight {
        let (pipeline, key, now) =
            (self.pipeline.clone(), self.key.clone().filter(|_| signed), self.venue_time());
        let (rewrite, guest) = (self.rewrite.clone(), self.key.as_deref().is_some_and(KeySetup::is_guest));
        let token = self.token_in_hand().filter(|_| signed);
        let flight = actix_rt::spawn(async move {
            let mut wire = match key.as_ref().and_then(|key| key.signer.as_ref()) {
                Some(signer) => signer.sign(&request, now)?,
                None => Wire::plain(&request),
            };
            token.iter().for_each(|token| wire.bear(token));
            let wire = rewrite.into_iter().fold(wire, |wire, rewrite| rewrite(wire));
            let url = format!("{}{}", pipeline.setup.addresses.rest, request.path);
            grant.sending();
            let result =
                match pipeline.transport.send(request.method.clone(), &url, &request.headers, &wire).await {
                    Ok(response) => pipeline.settle_for(guest, grant, response, &request.path, &wire.secrets),
                    Err(failure) => Err(pipeline.fail(grant, failure, &request.path)),
                };
            let (credential, error) =
                (key.map(|key| key.name), result.as_ref().err().map(|setback| &setback.error));
            pipeline.tally.borrow_mut().ended(credential, &request.path, error);
            result
        });
        let interrupted = |_| {
            Err(Setback {
                error: CallError::Unknown("the call was interrupted".into()),
                passing: false,
                reply: None,
            })
        };
        flight.map(move |result| result.unwrap_or_else(interrupted)).boxed_local().shared()
    }

    /// Opens the public socket, or the account's if this has a key. `token` is for a key that has a login.
    pub(crate) async fn dial(
        &self,
        token: Option<&Token>,
    ) -> Result<(BoxedSocket, BytesMut, Box<dyn Protocol>), CallError> {
        let setup = &self.pipeline.setup;
        let signer = self.key.as_ref().and_then(|key| key.signer.as_ref());
        let (url, cost) = match self.key {
            Some(_) if !setup.addresses.private.is_empty() => {
                (&setup.addresses.private, &setup.profile.stream.private_dial)
            }
            _ => (&setup.addresses.stream, &setup.profile.stream.dial),
        };
        let price = Price { cost: cost.clone(), signed: self.key.is_some(), ..Price::default() };
        let mut grant = self.acquire(&self.call(&price, Lane::Order, Duration::MAX)).await?;
        let protocol = match (&self.speaker, signer) {
            (Some(speaker), _) => speaker(self.venue_time())?,
            (None, Some(signer)) => match signer.login().zip(token) {
                Some((login, token)) => login.stream(token.text.expose_secret()),
                None => signer.private_stream(self.venue_time())?,
            },
            (None, None) => setup.venue.stream(),
        };
        grant.sending();
        match self.pipeline.transport.dial(&format!("{url}{}", protocol.path()), protocol.headers()).await {
            Ok((socket, unread)) => {
                self.pipeline.conclude(grant, &Outcome::Answered { success: true, readings: Vec::new() });
                Ok((socket, unread, protocol))
            }
            Err(failure) => Err(self.pipeline.fail(grant, failure, "the handshake").error),
        }
    }
}

impl Pipeline {
    fn conclude(&self, grant: Grant, outcome: &Outcome) -> Duration {
        self.tally.borrow_mut().count(outcome);
        grant.settle(outcome)
    }

    pub fn fail(&self, grant: Grant, failure: Failure, what: &str) -> Setback {
        let (outcome, error) = match failure {
            Failure::NotSent(cause) => (Outcome::NotSent, NotSent::Unreachable(cause).into()),
            Failure::MaybeSent(cause) => (Outcome::Lost, CallError::Unknown(cause)),
            Failure::Refused(response) => {
                let error = CallError::BadReply(format!("HTTP {} instead of an upgrade", response.status()));
                return self.settle(grant, response, what, &[]).err().unwrap_or(Setback {
                    error,
                    passing: true,
                    reply: None,
                });
            }
        };
        self.conclude(grant, &outcome);
        Setback { error, passing: true, reply: None }
    }

    /// Classifies a reply, and tells the ledger what it cost.
    pub fn settle(
        &self,
        grant: Grant,
        response: Response,
        what: &str,
        secrets: &[String],
    ) -> Result<Response, Setback> {
        self.settle_for(false, grant, response, what, secrets)
    }

    fn settle_for(
        &self,
        guest: bool,
        grant: Grant,
        response: Response,
        what: &str,
        secrets: &[String],
    ) -> Result<Response, Setback> {
        let (venue, status) = (self.setup.name, response.status());
        let verdict = self.setup.venue.classify(&response, self.ledger.venue_time());
        if let Some(date) = self.setup.profile.orders_without_ids.then(|| response.date()).flatten() {
            self.clock_lead.set(date.duration_since(Timestamp::now()));
        }
        let clean = |refusal: Refusal| {
            let message =
                secrets.iter().fold(refusal.message, |text, secret| text.replace(secret, "[hidden]"));
            Refusal {
                message: excerpt(&message),
                code: excerpt(&refusal.code).escape_debug().to_string(),
                ..refusal
            }
        };
        let setback =
            |error, passing| Err(Setback { error, passing, reply: Some(Box::new(response.clone())) });
        let mut readings = self.setup.venue.readings(&response);
        // A guest's count may be another account's, so it must not lower the one that it shares with ours.
        let can_fall = |unit: &str| self.setup.profile.limits.get(unit).is_some_and(|limit| limit.can_fall);
        readings.retain(|reading| !(guest && reading.unit.is_some_and(can_fall)));
        let result = match verdict {
            Verdict::Throttled(mut throttle) => {
                let header = response.header("retry-after").and_then(|value| value.trim().parse().ok());
                throttle.wait =
                    header.filter(|seconds| *seconds > 0).map(Duration::from_secs).or(throttle.wait);
                let ban = throttle.ban;
                let retry_in = self.conclude(grant, &Outcome::Throttled(throttle));
                let wait = readable(retry_in);
                if ban {
                    tracing::error!(event = "ban", venue, status, call = what, %wait, "banned: nothing is sent until it ends");
                } else {
                    tracing::warn!(event = "throttle", venue, status, call = what, %wait, "throttled: pausing that scope");
                }
                return setback(CallError::Throttled { status, retry_in }, true);
            }
            Verdict::Success => Ok(response),
            Verdict::Rejected(refusal) => setback(CallError::Rejected(clean(refusal)), false),
            Verdict::TryAgain(refusal) => setback(CallError::Rejected(clean(refusal)), true),
            Verdict::ClockSkew(refusal) => {
                self.clock_doubted.notify_one();
                setback(CallError::Rejected(clean(refusal)), true)
            }
            Verdict::BadToken(refusal) => {
                self.reject_token(secrets);
                setback(CallError::Rejected(clean(refusal)), true)
            }
            Verdict::BadCredential(refusal) => setback(CallError::BadCredential(clean(refusal)), false),
            Verdict::Uncertain(refusal) => setback(CallError::Unknown(clean(refusal).to_string()), true),
        };
        self.conclude(grant, &Outcome::Answered { success: result.is_ok(), readings });
        result
    }
}

/// A read's membership of its party. The last to leave takes the party off the list.
struct Seat<'a> {
    pipeline: &'a Pipeline,
    key: PartyKey,
    party: Rc<Party>,
}

impl<'a> Seat<'a> {
    fn take(pipeline: &'a Pipeline, key: PartyKey) -> Seat<'a> {
        let mut parties = pipeline.parties.borrow_mut();
        let party = parties.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        parties.insert(key.clone(), Rc::downgrade(&party));
        Seat { pipeline, key, party }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if Rc::strong_count(&self.party) == 1 && self.party.borrow().is_none() {
            self.pipeline.parties.borrow_mut().remove(&self.key);
        }
    }
}
