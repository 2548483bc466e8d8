//! The calls by which the pipeline and its users tell the tally what happens.

use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;

use super::doubts::Unfollowed;
use super::{CallTally, Settled};
use crate::error::{CallError, NotSent};
use crate::hub::KeySetup;
use crate::limit::Call;
use crate::orders::{Order, OrderState};
use crate::pipeline::{Pipeline, Rest, Setback};
use crate::profile::Action;
use crate::request::{Request, Response, excerpt};
use crate::telemetry::Note;
use crate::time::Time;

/// A call that waits for a permit, until this is dropped.
pub(crate) struct WaitObserver<'a> {
    pipeline: &'a Pipeline,
    number: u64,
    granted: bool,
}

impl WaitObserver<'_> {
    pub fn granted(mut self) {
        self.granted = true;
    }
}

impl Drop for WaitObserver<'_> {
    fn drop(&mut self) {
        let now = self.pipeline.ledger.clock.now();
        self.pipeline.tally.borrow_mut().waits.handle_end(self.number, self.granted, now);
    }
}

/// A call that is on its way, until this is dropped.
pub(crate) struct CallObserver {
    pipeline: Rc<Pipeline>,
    caller: &'static str,
    key: Option<Arc<KeySetup>>,
    sent: Time,
    /// `None` for a permit's call, whose report may come late although the venue has answered.
    number: Option<u64>,
}

impl Rest {
    pub(crate) fn observe_call(&self, path: &str) -> CallObserver {
        let mut observer = self.observe_permit();
        observer.number = Some(self.pipeline.tally.borrow_mut().reach.handle_sent(path, observer.sent));
        observer
    }

    pub(crate) fn observe_permit(&self) -> CallObserver {
        let pipeline = self.pipeline.clone();
        CallObserver {
            pipeline,
            caller: self.caller.name,
            key: self.key.clone(),
            sent: self.now(),
            number: None,
        }
    }
}

impl CallObserver {
    pub fn ended(self, request: &Request, result: &Result<Response, Setback>) {
        self.judge_reach(request.path(), result);
        let mut tally = self.pipeline.tally.borrow_mut();
        let error = result.as_ref().err().map(|setback| &setback.error);
        self.judge_key(&mut tally, request, error);
        match error {
            None => self.pipeline.report_settled(tally.doubts.handle_success(self.caller, request)),
            Some(CallError::Unknown(cause)) => self.doubt_order(&mut tally, request, cause),
            Some(_) => {}
        }
    }

    /// Notes only whether the venue answered.
    pub fn judge_reach(&self, path: &str, result: &Result<Response, Setback>) {
        let reach = &mut self.pipeline.tally.borrow_mut().reach;
        let now = self.pipeline.ledger.clock.now();
        let Err(Setback { error, reply, .. }) = result else { return reach.handle_answer(path, now) };
        // Such as "duplicate order", which leaves an order in doubt although the venue works.
        let blames_request =
            reply.as_ref().is_some_and(|reply| matches!(reply.status(), 400..=407 | 409..=499));
        match error {
            CallError::NotSent(NotSent::Unreachable(cause)) => {
                reach.handle_failure(path, self.sent, cause, false, now)
            }
            CallError::NotSent(_) => {}
            CallError::Unknown(cause) if !blames_request => {
                reach.handle_failure(path, self.sent, cause, true, now)
            }
            _ => reach.handle_answer(path, now),
        }
    }

    /// Nobody said how a permit's call ended. That is no news of the venue, but an order may exist.
    pub fn unreported(self, request: &Request) {
        self.doubt_order(&mut self.pipeline.tally.borrow_mut(), request, "its permit was never reported");
    }

    fn doubt_order(&self, tally: &mut CallTally, request: &Request, cause: &str) {
        let setup = &self.pipeline.setup;
        if request.is_followed || setup.profile.price(request).action != Action::Order {
            return;
        }
        tally.doubts.handle_lost(Unfollowed {
            caller: self.caller,
            terms: setup.venue.read_order_request(request).map(|order| (order.symbol, order.side)),
            path: request.path().to_owned(),
            client_id: setup
                .venue
                .client_id_parameter()
                .and_then(|name| request.value(name))
                .map(str::to_owned),
            cause: excerpt(cause),
            lost: self.pipeline.ledger.clock.now(),
            since: Timestamp::now(),
        });
    }

    fn judge_key(&self, tally: &mut CallTally, request: &Request, error: Option<&CallError>) {
        let may_change = match error {
            None => !tally.refused_keys.is_empty() || !tally.refused_bots.0.is_empty(),
            Some(error) => matches!(error, CallError::BadCredential(_)),
        };
        // A public call proves nothing about a key that came with it.
        let needs_key = || self.pipeline.setup.profile.price(request).signed;
        let key = self.key.as_deref().filter(|_| may_change && needs_key());
        tally.ended(key.filter(|key| !key.is_guest()).map(|key| key.name), request.path(), error);
        if key.is_some_and(KeySetup::is_guest) {
            match error {
                Some(CallError::BadCredential(refusal)) => {
                    tally.refused_bots.insert(self.caller, &refusal.to_string(), self.sent);
                }
                _ => drop(tally.refused_bots.0.remove(self.caller)),
            }
        }
    }
}

impl Drop for CallObserver {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.pipeline.tally.borrow_mut().reach.handle_closed(number);
        }
    }
}

impl Pipeline {
    pub(crate) fn observe_wait(&self, call: &Call) -> WaitObserver<'_> {
        let number = self.tally.borrow_mut().waits.handle_begin(call, self.ledger.clock.now());
        WaitObserver { pipeline: self, number, granted: false }
    }

    /// A strategy or a bot has been given this error. Call it once, where the error leaves Moorline.
    pub(crate) fn observe_error(&self, caller: &'static str, error: &CallError) {
        if let CallError::NotSent(why) = error {
            let mut tally = self.tally.borrow_mut();
            let now = self.ledger.clock.now();
            let venue_is_down = tally.reach.is_down(now);
            tally.refusals.handle(caller, why, venue_is_down, now);
        }
    }

    /// The gateway has closed a bot's socket.
    pub(crate) fn observe_closed(&self, bot: &'static str, why: &str) {
        self.tally.borrow_mut().refusals.handle_closed(bot, why, self.ledger.clock.now());
    }

    /// An order's owner is being told of its new state.
    pub(crate) fn observe_order(&self, owner: &'static str, order: &Order) {
        if let (OrderState::NotSent, Some(error)) = (order.state, &order.error) {
            self.observe_error(owner, error);
        }
        self.report_settled(self.tally.borrow_mut().doubts.handle_order(order));
    }

    pub(in crate::telemetry) fn report_settled(&self, orders: impl IntoIterator<Item = Settled>) {
        for settled in orders {
            self.reporter.send(Note::Settled { venue: self.setup.name, settled });
        }
    }
}
