//! A credential's access tokens. They live in the store, so that restarts and other processes reuse them.

pub(crate) mod record;
mod seal;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use awc::http::Method;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use self::record::{Advice, Kept, Moment, Problem, Record};
use self::seal::{Seal, Sealed};
use crate::credential::Grant;
use crate::error::{CallError, NotSent};
use crate::limit::{Call, Lane};
use crate::login::{Login, Purpose, Token};
use crate::pipeline::{Pipeline, Rest};
use crate::profile::{Price, TokenProfile};
use crate::request::Wire;
use crate::store::{StoreError, Transaction};
use crate::time::Time;

/// How long an issue waits for its permit before it gives up its turn.
const PERMIT_WAIT: Duration = Duration::from_secs(5);
const STORE_RETRY: Duration = Duration::from_millis(250);
/// How long a call waits for a store that does not answer.
const STORE_PATIENCE: Duration = Duration::from_secs(5);
/// How long a call waits for a renewal while the old token still works.
const RENEWAL_PATIENCE: Duration = Duration::from_millis(250);

type Round = Shared<LocalBoxFuture<'static, Result<Advice, StoreError>>>;

/// This process's copy of one token.
struct Keeper {
    record: String,
    seal: Arc<Seal>,
    /// The record of a key that is not in the settings, until it has had a token. In the store, each wrong
    /// secret that a bot has ever shown would stay for good.
    unproven: Option<Arc<Mutex<Record>>>,
    kept: RefCell<Option<Kept>>,
    /// The visit to the store, and perhaps to the venue, that everyone who lacks the token awaits.
    round: RefCell<Option<Round>>,
}

/// The tokens of a venue's keys. They outlive the credential actors' restarts.
#[derive(Default)]
pub(crate) struct Tokens {
    keepers: RefCell<HashMap<String, Rc<Keeper>>>,
    /// What vetting found, by fingerprint.
    vetted: RefCell<HashMap<String, Result<(), String>>>,
}

impl Keeper {
    /// The change is queued at once, whether or not the future is awaited.
    fn change<T, F>(
        &self,
        pipeline: &Pipeline,
        change: F,
    ) -> impl Future<Output = Result<T, StoreError>> + use<T, F>
    where
        T: Send + 'static,
        F: Fn(&mut Record, &Transaction<'_>, Moment) -> T + Send + 'static,
    {
        let (venue, seal) = (pipeline.ledger.venue_time(), self.seal.clone());
        let unproven = self.unproven.clone();
        pipeline.store.edit(self.record.clone(), move |stored: &mut Sealed, transaction| {
            let change =
                |record: &mut Record| change(record, transaction, Moment { time: transaction.now, venue });
            let Some(unproven) = unproven.as_ref().filter(|_| stored.is_empty()) else {
                return seal.change(stored, change);
            };
            let mut unproven = unproven.lock();
            let answer = change(&mut unproven);
            if unproven.has_token() {
                seal.change(stored, |record| record.clone_from(&unproven));
            }
            answer
        })
    }
}

impl Pipeline {
    /// The venue has rejected a call that carried these secrets, so a token among them is dead.
    pub fn reject_token(&self, secrets: &[String]) {
        for keeper in self.tokens.keepers.borrow().values() {
            if let Some(dead) = keeper.kept.borrow_mut().take_if(|kept| secrets.contains(&kept.text)) {
                tracing::warn!(
                    event = "token_rejected",
                    venue = self.setup.name,
                    "the venue rejected a token"
                );
                drop(keeper.change(self, move |record, _, at| record.handle_rejection(&dead.text, at)));
            }
        }
    }
}

impl Rest {
    pub(crate) fn login(&self) -> Option<&dyn Login> {
        self.key.as_ref()?.signer.as_ref()?.login()
    }

    /// A token that a cancel waits for is fetched in the cancels' lane.
    fn token_lane(&self) -> Lane {
        self.read_lane.min(Lane::Order)
    }

    fn token_profile(&self, purpose: Purpose) -> (Purpose, &TokenProfile) {
        let tokens = &self.pipeline.setup.profile.tokens;
        match (purpose, &tokens.socket) {
            (Purpose::Socket, Some(socket)) => (purpose, socket),
            _ => (Purpose::Calls, &tokens.calls),
        }
    }

    fn keeper(&self, login: &dyn Login, purpose: Purpose) -> Rc<Keeper> {
        let name = if self.token_profile(purpose).0 == Purpose::Calls { "token" } else { "socket token" };
        let record = format!("{} {name} {}", self.pipeline.setup.place(), login.fingerprint());
        let keeper = || {
            let seal = Arc::new(Seal::new(login.secret()));
            Rc::new(Keeper {
                record: record.clone(),
                seal,
                unproven: self.listed_key().is_none().then(Arc::default),
                kept: RefCell::default(),
                round: RefCell::default(),
            })
        };
        self.pipeline.tokens.keepers.borrow_mut().entry(record.clone()).or_insert_with(keeper).clone()
    }

    /// This key's token, issued first if need be. `None` if the key does not use tokens.
    pub(crate) async fn token(&self, purpose: Purpose, deadline: Time) -> Result<Option<Token>, CallError> {
        let Some(login) = self.login() else { return Ok(None) };
        let late = self.pipeline.ledger.clock.sleep_until(deadline);
        let token = async {
            self.vet(login).await?;
            self.obtain(&self.keeper(login, purpose), purpose, deadline).await
        };
        tokio::select! {
            biased;
            kept = token => kept.map(|kept| Some(Token { text: kept.text.into(), expires: kept.expires })),
            () = late => Err(NotSent::NoToken("none came before the deadline".into()).into()),
        }
    }

    async fn vet(&self, login: &dyn Login) -> Result<(), CallError> {
        let Some(request) = login.vetting_request().filter(|_| !self.vets) else { return Ok(()) };
        let vetted = &self.pipeline.tokens.vetted;
        if !vetted.borrow().contains_key(login.fingerprint()) {
            let mut rest = Rest::new(self.pipeline.clone(), self.caller, self.key.clone());
            (rest.vets, rest.read_lane) = (true, self.token_lane());
            let response = Box::pin(rest.send(request)).await.map_err(|error| match error {
                CallError::BadCredential(_) => error,
                error => error.before_sending().into(),
            })?;
            vetted.borrow_mut().insert(login.fingerprint().to_owned(), login.vet(&response));
        }
        vetted.borrow()[login.fingerprint()].clone().map_err(|reason| NotSent::Forbidden(reason).into())
    }

    async fn obtain(&self, keeper: &Rc<Keeper>, purpose: Purpose, deadline: Time) -> Result<Kept, CallError> {
        let give_up_on_store = self.now() + STORE_PATIENCE;
        loop {
            let held = keeper.kept.borrow().clone();
            if let Some(kept) = held.clone().filter(|kept| self.venue_time() < kept.renew_at) {
                return Ok(kept);
            }
            let round =
                keeper.round.borrow_mut().get_or_insert_with(|| self.begin_round(keeper, purpose)).clone();
            if let Some(kept) = held.clone().filter(|kept| self.venue_time() < kept.expires) {
                if self.token_lane() == Lane::Cancel {
                    return Ok(kept);
                }
                let renewal = tokio::time::timeout(RENEWAL_PATIENCE, round).await;
                return Ok(if let Ok(Ok(Advice::Use(renewed))) = renewal { renewed } else { kept });
            }
            let until = match (round.await, held) {
                (Ok(Advice::Use(kept)), _) | (Err(_), Some(kept)) => return Ok(kept),
                (Ok(Advice::Wait(_, Some(problem))), _) => return Err(self.report(problem)),
                (Ok(Advice::Wait(until, None)), _) if until > deadline => {
                    return Err(NotSent::Deadline { retry_in: until - self.now() }.into());
                }
                (Ok(Advice::Wait(until, None)), _) => until,
                (Err(error), None) if self.now() > give_up_on_store => {
                    return Err(Problem::Failed(error.0).into());
                }
                (Ok(Advice::Issue) | Err(_), _) => self.now() + STORE_RETRY,
            };
            self.pipeline.ledger.clock.sleep_until(until).await;
        }
    }

    /// No call leaves while it lasts, so nothing else would show that the key is of no use.
    fn report(&self, problem: Problem) -> CallError {
        let (blames_key, error) = (!matches!(problem, Problem::Failed(_)), CallError::from(problem));
        if let Some(key) = self.listed_key().filter(|_| blames_key) {
            self.pipeline.tally.borrow_mut().refuse(key, &error);
        }
        error
    }

    /// The round runs detached: a token that was issued must be kept even if its caller has gone.
    fn begin_round(&self, keeper: &Rc<Keeper>, purpose: Purpose) -> Round {
        let (mut rest, keeper) = (self.clone(), keeper.clone());
        // The login is not the call that the caps wait to hear of.
        rest.raw_call = None;
        let round = actix_rt::spawn(async move {
            let advice = crate::task::guarded("getting a token", rest.consult(&keeper, purpose)).await;
            keeper.round.take();
            if let Ok(Ok(Advice::Use(kept))) = &advice {
                keeper.kept.replace(Some(kept.clone()));
            }
            advice.ok()
        });
        let interrupted = || Err(StoreError("asking for it was interrupted".into()));
        round.map(move |advice| advice.ok().flatten().unwrap_or_else(interrupted)).boxed_local().shared()
    }

    async fn consult(&self, keeper: &Keeper, purpose: Purpose) -> Result<Advice, StoreError> {
        let (pipeline, venue) = (&self.pipeline, self.venue());
        let turn = PERMIT_WAIT + 2 * self.pipeline.setup.profile.timeout;
        let advise = || {
            keeper.change(pipeline, move |record, store, at| {
                record.advise(store.process, store.is_alive, turn, at)
            })
        };
        let advice = advise().await?;
        if !matches!(advice, Advice::Issue) {
            return Ok(advice);
        }
        let (purpose, profile) = self.token_profile(purpose);
        let (result, renew_before) = (self.issue(purpose, profile).await, profile.renew_before);
        self.pipeline.tally.borrow_mut().ended(self.listed_key(), "", result.as_ref().err());
        match &result {
            Ok(token) => {
                tracing::info!(event = "token_issued", venue, ?purpose, expires = %token.expires, "got a token")
            }
            Err(error) => {
                tracing::warn!(event = "token_failed", venue, ?purpose, %error, "no token was issued")
            }
        }
        let fresh = result.as_ref().ok().map(|token| Kept::new(token, renew_before, self.venue_time()));
        let save = move |record: &mut Record, _: &Transaction<'_>, at| {
            record.handle_issue(&result, renew_before, at)
        };
        let mut saved = keeper.change(pipeline, save.clone()).await;
        let give_up = self.now() + STORE_PATIENCE;
        while saved.is_err() && self.now() < give_up {
            tokio::time::sleep(STORE_RETRY).await;
            saved = keeper.change(pipeline, save.clone()).await;
        }
        // After a failure the record says what to do, and whoever waits reads it next.
        fresh.map_or_else(|| saved.map(|()| Advice::Wait(self.now(), None)), |kept| Ok(Advice::Use(kept)))
    }

    async fn issue(&self, purpose: Purpose, profile: &TokenProfile) -> Result<Token, CallError> {
        let (pipeline, login) = (&self.pipeline, self.login().ok_or(NotSent::Stopped)?);
        let price = Price { cost: profile.cost.clone(), signed: true, ..Price::default() };
        let mut grant = self.acquire(&self.call(&price, self.token_lane(), PERMIT_WAIT)).await?;
        let (path, wire) = login.token_call(purpose);
        grant.sending();
        let url = format!("{}{path}", pipeline.setup.addresses.rest);
        let observer = self.observe_call(path);
        let response = match pipeline.transport.send(Method::POST, &url, &[], &wire, None).await {
            Ok(response) => pipeline.settle(grant, response, path, &wire.secrets),
            Err(failure) => Err(pipeline.fail(grant, failure, path)),
        };
        observer.judge_reach(path, &response);
        login.read_token(purpose, &response.map_err(|setback| setback.error)?, self.venue_time())
    }

    /// Waits for a permit, with a token in hand if the call needs one.
    pub(crate) async fn clearance(&self, call: &Call) -> Result<Grant, CallError> {
        let Some(login) = self.login().filter(|_| call.account.is_some()) else {
            return Ok(self.acquire(call).await?);
        };
        loop {
            // Boxed, or every call would carry the large state of a login.
            Box::pin(self.in_lane(call.lane, self.read_deadline).token(Purpose::Calls, call.deadline))
                .await?;
            let grant = self.acquire(call).await?;
            // It may have been rejected while this call waited.
            if self.keeper(login, Purpose::Calls).kept.borrow().is_some() {
                return Ok(grant);
            }
        }
    }

    /// Drops this process's copies of the key's tokens. The store keeps its own.
    pub(crate) fn forget_tokens(&self) {
        let Some(login) = self.login() else { return };
        let tokens = &self.pipeline.tokens;
        tokens.keepers.borrow_mut().retain(|record, _| !record.ends_with(login.fingerprint()));
        tokens.vetted.borrow_mut().remove(login.fingerprint());
    }

    /// The token that [`clearance`](Self::clearance) has just made sure of.
    pub(crate) fn token_in_hand(&self) -> Option<Token> {
        let kept = self.keeper(self.login()?, Purpose::Calls).kept.borrow().clone()?;
        Some(Token { text: kept.text.into(), expires: kept.expires })
    }
}

impl Wire {
    pub(crate) fn bear(&mut self, token: &Token) {
        let text = token.text.expose_secret();
        self.headers.push(("authorization", format!("Bearer {text}")));
        self.secrets.push(text.to_owned());
    }
}
