//! A bot's REST call, from its arrival to its answer.

use std::sync::Arc;
use std::time::Duration;

use moorline_actors::hub::KeySetup;
use moorline_actors::relay::{Forward, Passage, Sending};
use moorline_actors::venue::{Action, Price, Wire};
use moorline_actors::{CallError, NotSent};

use super::Gate;
use super::front::{Claim, Incoming, Proof, Reply, Snag, refusal};
use super::names::Badge;
use super::ports::Connection;

/// The part of a caller's time window that is left for the way to the venue.
const TRAVEL: Duration = Duration::from_millis(250);
/// A cancel waits at least this long for the venue's limit, however short `read_wait` is.
const CANCEL_WAIT: Duration = Duration::from_secs(30);

impl Gate {
    pub(super) fn refuse(&self, snag: Snag, why: impl std::fmt::Display) -> Reply {
        refusal(&*self.front, snag, why)
    }

    pub(super) fn wait_for(&self, action: Action) -> Duration {
        match action {
            Action::Read => self.settings.read_wait,
            Action::Cancel => self.settings.read_wait.max(CANCEL_WAIT),
            _ => self.settings.order_wait,
        }
    }

    /// Whether the gateway takes such a call now. It always takes a cancel.
    pub(super) fn takes(&self, action: Action) -> Result<(), (Snag, &'static str)> {
        let (snag, why) = match action {
            Action::Cancel => return Ok(()),
            _ if *self.stopping.borrow() => (Snag::Unreachable, "it is stopping"),
            _ if Connection::is_spare() => (Snag::Throttled(Duration::ZERO), "too many connections are open"),
            _ => return Ok(()),
        };
        Err((if action == Action::Read { snag } else { Snag::NotSent }, why))
    }

    /// Reads what a call asks for. Our estimate of the venue's time never counts against a cancel.
    async fn read(&self, passage: &Passage, call: &Incoming) -> Result<(Claim, Price), Reply> {
        let now = passage.venue_time();
        let mut claim = self.front.read(call, now)?;
        let price = self.relay.setup().profile.price(&claim.request);
        self.takes(price.action).map_err(|(snag, why)| self.refuse(snag, why))?;
        if price.action == Action::Cancel {
            claim.lapses = None;
        } else if claim.mistimed.is_some() || claim.lapses.is_some_and(|lapses| lapses < now) {
            passage.check_clock().await;
            claim = self.front.read(call, passage.venue_time())?;
            claim.mistimed.take().map_or(Ok(()), Err)?;
        }
        Ok((claim, price))
    }

    pub(super) async fn answer(&self, passage: &Passage, badge: Badge, mut call: Incoming) -> Reply {
        if let Err(reply) = self.front.remove_body(&mut call) {
            return reply;
        }
        if let Some(reply) = self.front.attend(&call, passage).await {
            return reply;
        }
        let (Claim { request, proof, lapses, .. }, price) = match self.read(passage, &call).await {
            Ok(read) => read,
            Err(reply) => return reply,
        };
        let (action, reads) = (price.action, price.action == Action::Read);
        let is_public = reads && !price.signed && price.route.is_some();
        let is_plain = call.body.is_empty() && call.headers.iter().all(|(name, _)| *name == "content-type");
        let as_it_came = || Sending::AsItCame(call.wire());
        let shows_key = !matches!(proof, Proof::None);
        let (key, sending) = match proof {
            Proof::None if price.signed => {
                return self.refuse(Snag::Unproven, "this call needs a key, and has none");
            }
            Proof::Named(_) if !reads => return self.refuse(Snag::Unproven, "this call is not signed"),
            Proof::None if is_plain && reads => (None, Sending::Shared),
            Proof::None if reads => (None, as_it_came()),
            // At a venue whose calls we never sign, the caller's key may be anywhere in the call.
            Proof::None => (Some(Arc::new(KeySetup::guest(""))), as_it_came()),
            Proof::Foreign(shown) => (Some(Arc::new(KeySetup::guest(&shown))), as_it_came()),
            Proof::Untraced(shown) => {
                (Some(Arc::new(KeySetup { trading: false, ..KeySetup::guest(&shown) })), as_it_came())
            }
            Proof::OwnToken(key) if action == Action::Cancel && !passage.has_token(&key) => {
                (Some(key), as_it_came())
            }
            Proof::LoggedIn(key) | Proof::OwnToken(key) => {
                (Some(key), Sending::Signed(Box::new(|wire| wire)))
            }
            Proof::Renewable(key) if reads && !is_public => {
                (Some(key), Sending::Signed(Box::new(move |wire| keep_options(wire, &call))))
            }
            Proof::Named(key) | Proof::Verified(key) | Proof::Renewable(key) => (Some(key), as_it_came()),
        };
        let caller = self.names.of(&badge, key.as_deref().filter(|_| shows_key));
        let mut wait = self.wait_for(action);
        if let (Some(lapses), Sending::AsItCame(_)) = (lapses, &sending) {
            let left = Duration::try_from(lapses.duration_since(passage.venue_time())).unwrap_or_default();
            wait = wait.min(left - TRAVEL.min(left / 2));
        }
        let request = if key.is_some() { request.signed() } else { request };
        let reply =
            match passage.forward(Forward { caller, key, request: request.deadline(wait) }, sending).await {
                Ok(response) => Reply::from(response),
                Err(error) => {
                    passage.observe_error(caller, &error);
                    Reply { unsent: None, ..self.explain(&error, action) }
                }
            };
        // Upbit's own SDK sends an order again after any 5xx, unless it is told this.
        if !may_repeat(action) && (reply.status >= 500 || matches!(reply.status, 408 | 409)) {
            return reply.header("x-should-retry", false);
        }
        reply
    }

    fn explain(&self, error: &CallError, action: Action) -> Reply {
        let snag = match error {
            CallError::Unknown(_) | CallError::BadReply(_) => Snag::Unknown,
            _ if !may_repeat(action) => Snag::NotSent,
            CallError::BadCredential(_) => Snag::Unproven,
            _ if let Some(wait) = come_back_in(error) => Snag::Throttled(wait),
            CallError::NotSent(NotSent::Forbidden(_) | NotSent::Invalid(_) | NotSent::NeverFits { .. }) => {
                Snag::Invalid
            }
            _ => Snag::Unreachable,
        };
        self.refuse(snag, format_args!("{}: {error}", self.settings.venue))
    }
}

/// Whether a client does no harm by sending the call again.
fn may_repeat(action: Action) -> bool {
    matches!(action, Action::Read | Action::Cancel)
}

/// How long to wait, if quota is all that was lacking.
pub(crate) fn come_back_in(error: &CallError) -> Option<Duration> {
    match error {
        CallError::NotSent(NotSent::Deadline { retry_in }) | CallError::Throttled { retry_in, .. } => {
            Some(*retry_in)
        }
        CallError::NotSent(NotSent::QueueFull(_)) => Some(Duration::ZERO),
        _ => None,
    }
}

/// Adds the caller's headers that signing does not set, such as Binance's unit of time.
fn keep_options(mut wire: Wire, call: &Incoming) -> Wire {
    let options = call.headers.iter().filter(|(name, _)| wire.headers.iter().all(|(ours, _)| ours != name));
    let options: Vec<_> = options.cloned().collect();
    wire.headers.extend(options);
    wire
}
