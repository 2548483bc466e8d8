//! Other programs' REST calls, through the one pipeline.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use awc::http::header::HeaderMap;
use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::large_reads::LargeReads;
use crate::error::{CallError, NotSent};
use crate::hub::KeySetup;
use crate::limit::{Caller, Lane};
use crate::login::{Purpose, Token};
use crate::permit::Permit;
use crate::pipeline::Rest;
use crate::request::{Request, Wire};
use crate::site::Site;
use crate::time::Time;

const GUEST: &str = "(guest)";
/// A caller's own clock may be the wrong one, so its timestamps have the venue's read no more often than this.
const CHECK_CLOCK_EVERY: Duration = Duration::from_secs(2);
const CHECK_CLOCK_WITHIN: Duration = Duration::from_secs(1);

impl KeySetup {
    /// Stands for a key or token that is not in the settings. Nothing says whose it is, so it counts as `main`'s.
    /// Only a hash of `shown` is kept.
    pub fn guest(shown: &str) -> KeySetup {
        let hash = KeySetup::fingerprint_of(shown);
        KeySetup {
            name: GUEST,
            account: "main".into(),
            fingerprint: String::new(),
            signer: None,
            trading: true,
            withdrawals: false,
            cancel_on_exit: false,
            caps: Default::default(),
            unlisted: Some(hash.into()),
        }
    }

    /// Whether it is not in the settings.
    pub fn is_guest(&self) -> bool {
        self.unlisted.is_some()
    }
}

/// Who asks for what.
pub struct Forward {
    /// The name that its share of the quota goes by.
    pub caller: &'static str,
    /// Whose permissions, caps and account apply.
    pub key: Option<Arc<KeySetup>>,
    /// What it is priced and checked as, with its deadline.
    pub request: Request,
}

/// What goes on the wire.
pub enum Sending {
    /// The request itself, unsigned. Identical waiting reads go out once.
    Shared,
    /// Exactly this, with nothing of ours.
    AsItCame(Wire),
    /// The request, signed with the key after its wait, and then passed through this.
    Signed(Box<dyn Fn(Wire) -> Wire>),
}

/// A venue's reply, to be handed on.
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// Every header.
    pub headers: HeaderMap,
    /// The body, unpacked.
    pub body: Bytes,
}

/// A venue's pipeline, for use on the venue's own thread.
#[derive(Clone)]
pub struct Passage {
    pub(super) site: Rc<Site>,
    pub(super) shares: Arc<HashMap<String, f64>>,
    /// When a caller's timestamp last made us read the venue's clock. It is locked during the reading.
    pub(super) clock_checked: Arc<Mutex<Option<Time>>>,
    pub(super) large_reads: Rc<LargeReads>,
}

impl Passage {
    /// Our best estimate of the venue's time.
    pub fn venue_time(&self) -> Timestamp {
        self.site.pipeline.ledger.venue_time()
    }

    /// Reads the venue's clock again, since a caller's timestamp does not fit our estimate of it.
    pub async fn check_clock(&self) {
        let clock = self.site.pipeline.ledger.clock;
        let mut checked = self.clock_checked.lock().await;
        if checked.is_none_or(|checked| clock.now() >= checked + CHECK_CLOCK_EVERY) {
            *checked = Some(clock.now());
            // Boxed, or every call would carry its large state.
            let reading = Box::pin(self.site.directory.read_clock(Lane::Order));
            let _ = tokio::time::timeout(CHECK_CLOCK_WITHIN, reading).await;
        }
    }

    fn rest(&self, forward: &Forward) -> Rest {
        let share = self.shares.get(&forward.caller.to_lowercase()).copied().unwrap_or(1.0);
        Rest::new(self.site.pipeline.clone(), Caller { name: forward.caller, share }, forward.key.clone())
    }

    /// Sends a call, once. Whatever the venue answers is `Ok`, a refusal or a throttle too.
    pub async fn forward(&self, forward: Forward, sending: Sending) -> Result<Answer, CallError> {
        let (mut rest, mut request) = (self.rest(&forward), forward.request);
        // The deadline is fixed here, so that checking the caps does not lengthen it.
        let (price, call) = rest.prepare(&request)?;
        if !call.lane.is_read() {
            request = self.site.admit(&mut rest, request).await?;
        }
        let signed = matches!(sending, Sending::Signed(_));
        rest.rewrite = match sending {
            Sending::Shared => None,
            Sending::AsItCame(wire) => Some(Rc::new(move |_| wire.clone())),
            Sending::Signed(rewrite) => Some(rewrite.into()),
        };
        let result = match rest.rewrite {
            // Boxed, or every call would carry its state.
            None if price.large_reply => Box::pin(self.large_reads.read(&rest, &request, call)).await,
            None => rest.read(&request, false, &call).await,
            Some(_) if signed => rest.launch(request, true, rest.clearance(&call).await?).await,
            Some(_) => rest.launch(request, false, rest.acquire(&call).await?).await,
        };
        let reply = result.or_else(|setback| setback.reply.map(|reply| *reply).ok_or(setback.error))?;
        Ok(Answer { status: reply.status(), headers: reply.headers, body: reply.body })
    }

    /// Tells telemetry of an error that a bot is given in place of the venue's answer.
    pub fn observe_error(&self, caller: &'static str, error: &CallError) {
        self.site.pipeline.observe_error(caller, error);
    }

    fn for_tokens(&self, key: Arc<KeySetup>) -> Rest {
        Rest::new(self.site.pipeline.clone(), Caller::equal("(tokens)"), Some(key))
    }

    /// Tells telemetry why the gateway closes a bot's socket.
    pub fn observe_closed(&self, bot: &'static str, why: &str) {
        self.site.pipeline.observe_closed(bot, why);
    }

    /// A key's shared token, issued first if there is none.
    pub async fn token(
        &self,
        key: Arc<KeySetup>,
        purpose: Purpose,
        wait: Duration,
    ) -> Result<Token, CallError> {
        let rest = self.for_tokens(key);
        rest.token(purpose, rest.now() + wait).await?.ok_or(NotSent::Unsupported("tokens").into())
    }

    /// Whether a call with this key could go now, with no token to read or to issue first.
    pub fn has_token(&self, key: &Arc<KeySetup>) -> bool {
        let token = self.for_tokens(key.clone()).token_in_hand();
        token.is_some_and(|token| token.expires > self.venue_time())
    }

    /// Drops what this process keeps of a key's tokens.
    pub fn forget_tokens(&self, key: Arc<KeySetup>) {
        self.for_tokens(key).forget_tokens();
    }

    /// Waits for leave to make the call by other means.
    pub async fn permit(&self, forward: Forward) -> Result<Permit, CallError> {
        let mut rest = self.rest(&forward);
        let permit = async {
            let request = self.site.admit(&mut rest, forward.request).await?;
            rest.permit(request).await
        };
        permit.await.inspect_err(|error| self.observe_error(forward.caller, error))
    }
}
