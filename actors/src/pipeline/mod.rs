//! The one way out for REST calls and dials: permit, sign, send, classify, settle.

mod merging;
mod settling;

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use awc::BoxedSocket;
use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use tokio::sync::{Notify, watch};

pub(crate) use self::settling::Sender;
use crate::backoff::doubling;
use crate::credential::{Credential, Grant, Ledger};
use crate::error::{CallError, NotSent};
use crate::hub::{KeySetup, VenueSetup};
use crate::limit::{Call, Caller, Charge, Lane, Outcome};
use crate::profile::{Action, Price};
use crate::request::{Request, Response, Wire};
use crate::task;
use crate::telemetry::{CallTally, Reporter};
use crate::time::Time;
use crate::topic::intern;
use crate::transport::Transport;
use crate::venue::{Protocol, Token};

const ATTEMPTS: u32 = 3;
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

fn retry_wait(attempts: u32) -> Duration {
    doubling(Duration::from_millis(200), Duration::from_secs(2), attempts)
}

type Flight = LocalBoxFuture<'static, Result<Response, Setback>>;

pub(crate) struct Pipeline {
    pub setup: Arc<VenueSetup>,
    pub ledger: Rc<Ledger>,
    pub transport: Transport,
    /// By account; `None` is the IP.
    pub credentials: HashMap<Option<&'static str>, Addr<Credential>>,
    pub clock_doubted: Notify,
    /// How far the venue's clock was ahead of ours in its last reply, where orders are matched by their time.
    pub clock_lead: std::cell::Cell<jiff::SignedDuration>,
    /// When the venue last said that it has failed, and may have acted first.
    pub troubled_at: std::cell::Cell<Option<Time>>,
    pub store: crate::store::Worker<dyn crate::store::Store>,
    pub tokens: crate::token::Tokens,
    pub trunks: crate::connection::Trunks,
    /// The credentials on whose sockets the venue has acknowledged a subscription.
    pub proven_keys: RefCell<std::collections::HashSet<&'static str>>,
    pub parties: merging::Parties,
    /// Each write that a client awaits holds a receiver, so that a stop can wait for them.
    pub writes: watch::Sender<()>,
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
    cancel_deadline: Duration,
    pub(crate) discovers: bool,
    /// Whether its call is the one that vets a key, and so cannot wait for that.
    pub(crate) vets: bool,
    pacer: Option<Rc<Pacer>>,
    /// For another program's call: puts its words in place of ours.
    pub(crate) rewrite: Option<Rc<dyn Fn(Wire) -> Wire>>,
    /// For other programs' streams: the protocol to dial with.
    pub(crate) speaker: Option<crate::relay::Speaker>,
    /// For a raw order or cancel under a cap: what is told how the call ends.
    pub(crate) raw_call: Option<Rc<crate::orders::caps::RawCall>>,
}

impl Rest {
    pub(crate) fn new(pipeline: Rc<Pipeline>, caller: Caller, key: Option<Arc<KeySetup>>) -> Rest {
        Rest {
            pipeline,
            caller,
            key,
            read_lane: Lane::Read,
            read_deadline: READ_DEADLINE,
            cancel_deadline: Duration::MAX,
            discovers: false,
            vets: false,
            pacer: None,
            rewrite: None,
            speaker: None,
            raw_call: None,
        }
    }

    pub(crate) fn in_lane(&self, read_lane: Lane, read_deadline: Duration) -> Rest {
        Rest { read_lane, read_deadline, ..self.clone() }
    }

    pub(crate) fn with_cancel_deadline(self, cancel_deadline: Duration) -> Rest {
        Rest { cancel_deadline, ..self }
    }

    pub(crate) fn paced(&self, share: f64) -> Rest {
        Rest { pacer: Some(Rc::new(Pacer { share, next: RefCell::default() })), ..self.clone() }
    }

    pub(crate) fn now(&self) -> Time {
        self.pipeline.ledger.clock.now()
    }

    /// The name of its key, if that is in the settings and not a gateway bot's own.
    pub fn listed_key(&self) -> Option<&'static str> {
        self.key.as_ref().filter(|key| !key.is_guest()).map(|key| key.name)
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

    /// Sends a call. A read is tried up to three times. A write is sent at most once, but for a cancel that the
    /// venue has refused for a passing reason, such as its timestamp.
    pub async fn send(&self, request: Request) -> Result<Response, CallError> {
        if self.pipeline.setup.addresses.rest.is_empty() {
            return Err(NotSent::Unsupported("calls, only permits to make them yourself").into());
        }
        let (price, mut call) = self.prepare(&request)?;
        if price.action == Action::Cancel {
            return self.cancel(request, price.signed, &call).await;
        }
        if price.action != Action::Read {
            return self.write(request, price.signed, &call, pending()).await;
        }
        let mut attempts = 0;
        loop {
            attempts += 1;
            // The deadline is for quota. Counted against it, a slow pace would fail every call.
            let asked = self.now();
            self.pace(&call).await;
            call.deadline = call.deadline + (self.now() - asked);
            let Setback { error, passing, .. } = match self.read(&request, price.signed, &call).await {
                Ok(response) => return Ok(response),
                Err(setback) => setback,
            };
            let wait = match error {
                CallError::Throttled { retry_in, .. } => retry_in,
                _ => retry_wait(attempts),
            };
            if !passing || self.now() + wait >= call.deadline {
                return Err(error);
            }
            if attempts == ATTEMPTS {
                tracing::warn!(event = "retries_exhausted", venue = self.venue(), path = request.path, attempts, %error, "a read failed");
                self.pipeline.tally.borrow_mut().ran_out(&request.path, &error, self.now());
                return Err(CallError::RetriesExhausted { attempts, last: Box::new(error) });
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn cancel(&self, request: Request, signed: bool, call: &Call) -> Result<Response, CallError> {
        let mut attempts = 1;
        loop {
            match self.launch(request.clone(), signed, self.clearance(call).await?).await {
                Err(Setback { error: CallError::Rejected(_), passing: true, .. }) if attempts < ATTEMPTS => {}
                result => return result.map_err(|setback| setback.error),
            }
            tokio::time::sleep(retry_wait(attempts)).await;
            attempts += 1;
        }
    }

    /// Checks that the call is allowed, and works out what it asks of the limiter.
    pub(crate) fn prepare(&self, request: &Request) -> Result<(Price, Call), NotSent> {
        request.check_path()?;
        let price = self.pipeline.setup.profile.price(request);
        self.pipeline.setup.permits(&price, self.key.as_deref())?;
        let (lane, usual) = match price.action {
            Action::Cancel => (Lane::Cancel, self.cancel_deadline),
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
            cancels: price.action == Action::Cancel,
            account,
            unlisted: self.key.as_ref().and_then(|key| key.unlisted.clone()),
            other_host: None,
            charges: self.pipeline.ledger.limiter.borrow().charges(price, account),
            deadline: self.now() + wait.max(SHORTEST_DEADLINE),
            route: price.route.clone(),
            is_blocked_by_halt: price.action.may_order() || price.action.may_move_money(),
            discovers: self.discovers,
        }
    }

    /// A call is about to ask for a permit, so the store is read meanwhile if it would have to be then.
    pub(crate) fn expect_call(&self) {
        self.pipeline.ledger.limiter.borrow_mut().handle_expected_call(self.now());
        self.pipeline.ledger.pump();
    }

    pub(crate) async fn acquire(&self, call: &Call) -> Result<Grant, NotSent> {
        let (ledger, asked) = (&self.pipeline.ledger, self.now());
        let wait = self.pipeline.observe_wait(call);
        let grant = ledger.acquire(&self.pipeline.credentials[&call.account], call).await?;
        wait.granted();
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

    /// The call runs detached, so that it is settled even if its caller goes away.
    pub(crate) fn launch(&self, request: Request, signed: bool, mut grant: Grant) -> Flight {
        let (pipeline, key, now) =
            (self.pipeline.clone(), self.key.clone().filter(|_| signed), self.venue_time());
        let rewrite = self.rewrite.clone();
        let is_guest = self.key.as_deref().is_some_and(KeySetup::is_guest);
        let sender = Sender { is_guest, has_own_clock: rewrite.is_some() && !signed };
        let token = self.token_in_hand().filter(|_| signed);
        let observer = self.observe_call(&request.path);
        let raw_call = self.raw_call.clone();
        let flight = task::spawn("a call", async move {
            let mut wire = match key.as_ref().and_then(|key| key.signer.as_ref()) {
                Some(signer) => {
                    task::guard("signing", || signer.sign(&request, now)).map_err(NotSent::Unreachable)??
                }
                None => Wire::plain(&request),
            };
            token.iter().for_each(|token| wire.bear(token));
            let wire = rewrite.into_iter().fold(wire, |wire, rewrite| rewrite(wire));
            let url = format!("{}{}", pipeline.setup.addresses.rest, request.path);
            grant.sending();
            if let Some(raw_call) = &raw_call {
                raw_call.handle_sending();
            }
            let result = match pipeline
                .transport
                .send(request.method.clone(), &url, &request.headers, &wire, request.send_by)
                .await
            {
                Ok(response) => pipeline.settle_for(sender, grant, response, &request.path, &wire.secrets),
                Err(failure) => Err(pipeline.fail(grant, failure, &request.path)),
            };
            if let Some(raw_call) = raw_call {
                raw_call.handle_reply(result.as_ref().map_err(|setback| &setback.error));
            }
            observer.ended(&request, &result);
            result
        });
        let failed = |cause, passing| Err(Setback { error: CallError::Unknown(cause), passing, reply: None });
        let landed = move |result| match result {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => failed(panic, true),
            Err(_) => failed("the call was interrupted".into(), false),
        };
        flight.map(landed).boxed_local()
    }

    /// Pauses as if a refusal that came over a socket had answered a call. If all is paused already, it adds nothing.
    pub(crate) async fn heed(&self, refusal: Response) {
        let (_, dial) = self.dial_call();
        // It costs nothing, but names the limits that a throttle is about.
        let charges = dial.charges.iter().map(|charge| Charge { cost: 0, ..*charge }).collect();
        let call =
            Call { lane: Lane::Cancel, charges, deadline: self.now() + Duration::from_secs(1), ..dial };
        if let Ok(mut grant) = self.acquire(&call).await {
            grant.sending();
            let _ = self.pipeline.settle(grant, refusal, "a subscription", &[]);
        }
    }

    /// The socket's address, and what a dial of it asks of the limiter.
    fn dial_call(&self) -> (&str, Call) {
        let VenueSetup { addresses, profile, .. } = &*self.pipeline.setup;
        let (url, cost) = match self.key {
            Some(_) if !addresses.private.is_empty() => (&addresses.private, &profile.stream.private_dial),
            _ => (&addresses.stream, &profile.stream.dial),
        };
        let host = |url: &str| url.parse::<awc::http::Uri>().ok()?.host().map(intern);
        let other_host = host(url)
            .filter(|name| Some(*name) != host(&addresses.rest) && !profile.shares_limits_with_rest(cost));
        let price = Price { cost: cost.clone(), signed: self.key.is_some(), ..Price::default() };
        (url, Call { other_host, ..self.call(&price, Lane::Order, Duration::MAX) })
    }

    /// Opens the public socket, or the account's if this has a key. `token` is for a key that has a login.
    pub(crate) async fn dial(
        &self,
        token: Option<&Token>,
    ) -> Result<(BoxedSocket, BytesMut, Box<dyn Protocol>), CallError> {
        let setup = &self.pipeline.setup;
        let signer = self.key.as_ref().and_then(|key| key.signer.as_ref());
        let (url, call) = self.dial_call();
        let mut grant = self.acquire(&call).await?;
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
