//! Sends identical reads that still wait as one.
//!
//! Each keeps its own place and deadline. The first to get a permit takes the others along, and whoever asks
//! after that starts a new party, so no answer is older than its question.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::Shared;
use tokio::sync::watch;

use super::{Flight, Rest, Setback};
use crate::error::NotSent;
use crate::limit::Call;
use crate::request::{Request, Response};

/// The credential that signs a read, and the read.
type Question = (Option<&'static str>, Request);

/// The reads that wait with one question.
struct Party {
    question: Rc<Question>,
    flight: watch::Sender<Option<Shared<Flight>>>,
}

/// The parties that may still be joined.
#[derive(Default)]
pub(crate) struct Parties(RefCell<HashMap<Rc<Question>, Weak<Party>>>);

/// A read's membership of its party. The last to leave takes the party off the list.
struct Seat<'a> {
    parties: &'a Parties,
    party: Rc<Party>,
}

impl Parties {
    fn join(&self, question: Question) -> Seat<'_> {
        let (mut parties, question) = (self.0.borrow_mut(), Rc::new(question));
        let listed = parties.entry(question.clone()).or_default();
        let party =
            listed.upgrade().unwrap_or_else(|| Rc::new(Party { question, flight: watch::Sender::new(None) }));
        *listed = Rc::downgrade(&party);
        Seat { parties: self, party }
    }
}

impl Seat<'_> {
    fn is_alone(&self) -> bool {
        Rc::strong_count(&self.party) == 1
    }

    fn take_others_along(self, flight: Flight) -> Flight {
        if self.is_alone() {
            return flight;
        }
        let flight = flight.shared();
        self.parties.0.borrow_mut().remove(&self.party.question);
        self.party.flight.send_replace(Some(flight.clone()));
        flight.boxed_local()
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if self.is_alone() && self.party.flight.borrow().is_none() {
            self.parties.0.borrow_mut().remove(&self.party.question);
        }
    }
}

impl Rest {
    /// One try at a read.
    pub(crate) async fn read(
        &self,
        request: &Request,
        signed: bool,
        call: &Call,
    ) -> Result<Response, Setback> {
        let key_name = self.key.as_ref().filter(|_| signed).map(|key| key.name);
        let seat = self
            .pipeline
            .parties
            .join((key_name, Request { deadline: None, background: false, ..request.clone() }));
        let mut taken_along = seat.party.flight.subscribe();
        let flight = tokio::select! {
            biased;
            Ok(()) = taken_along.changed() => taken_along.borrow().clone().ok_or(NotSent::Stopped)?.boxed_local(),
            grant = self.clearance(call) => {
                let grant = grant.map_err(|error| Setback { error, ..NotSent::Stopped.into() })?;
                seat.take_others_along(self.launch(request.clone(), signed, grant))
            }
        };
        flight.await
    }
}
