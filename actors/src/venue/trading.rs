//! What a venue implements for orders and balances.

use async_trait::async_trait;
use jiff::Timestamp;
use rust_decimal::Decimal;

use super::{Report, Rest, UnreadableOrder, unsupported};
use crate::{Balance, CallError, Instrument, NewOrder, NotSent, Refusal, Request, Response};

/// How to find an order at the venue.
#[derive(Debug, Clone)]
pub struct Search {
    /// The instrument.
    pub symbol: &'static str,
    /// The venue's id, once known.
    pub id: Option<String>,
    /// The id that we sent.
    pub client_id: String,
    /// What we asked for and when, for a venue without client ids to match on.
    pub intent: Option<(NewOrder, Timestamp)>,
    /// Whether "no such order" may now be taken as proof, so that a dearer search is worth its cost.
    pub conclusive: bool,
}

/// An order that the reply to a raw call names.
#[derive(Debug, Clone)]
pub struct Receipt {
    /// The instrument.
    pub symbol: String,
    /// The venue's id.
    pub id: String,
    /// Whether the reply shows that it has ended.
    pub has_ended: bool,
}

/// What one bulk cancel has done.
#[derive(Debug, Clone)]
pub struct BulkCancel {
    /// The symbol and the venue's id of each order that it took.
    pub orders: Vec<(&'static str, String)>,
    /// What may still be open.
    pub leftover: Leftover,
}

/// What may still be open after a bulk cancel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leftover {
    /// The reply comes from the venue's engine, which has closed every order.
    Nothing,
    /// Only a list can tell, as the venue has merely accepted the cancels or leaves some kinds of order alone.
    Unconfirmed,
    /// It took as many orders as one call may.
    More,
}

impl Rest {
    /// The venue's time by its last reply if its orders have no client ids, and otherwise this host's.
    pub fn time_by_replies(&self) -> Timestamp {
        Timestamp::now().checked_add(self.clock_lead()).unwrap_or_else(|_| Timestamp::now())
    }

    /// Sends a call about something that may not exist. `None` if it is refused with the code `absent`.
    pub async fn send_unless(&self, request: Request, absent: &str) -> Result<Option<Response>, CallError> {
        match self.send(request).await {
            Err(CallError::Rejected(refusal)) if refusal.code == absent => Ok(None),
            reply => reply.map(Some),
        }
    }
}

/// A venue's orders and balances.
#[async_trait(?Send)]
#[allow(unused_variables, reason = "the names document the methods")]
pub trait Trading {
    /// Says what is wrong with an order, if that can be known without asking the venue.
    fn check_order(&self, instrument: &Instrument, order: &NewOrder) -> Result<(), NotSent> {
        instrument.check(order)
    }

    /// Called when an order is off the instrument's ticks or under its least value. Where those figures are built
    /// in, returns the instrument without the ones that the venue does not confirm for this order.
    /// After an error the order is sent, for the venue to judge.
    async fn confirm_rules(
        &self,
        rest: &Rest,
        instrument: &Instrument,
        order: &NewOrder,
    ) -> Result<Instrument, CallError> {
        Ok(instrument.clone())
    }

    /// The call that places an order.
    fn order_request(&self, order: &NewOrder, client_id: &str) -> Result<Request, NotSent> {
        unsupported("typed orders; send a raw request")
    }

    /// The same call for the session that is open at the venue's time `now`, where sessions take different calls.
    fn for_session(&self, request: Request, now: Timestamp) -> Request {
        request
    }

    /// Hears of a refused order, which may show the session that later ones need. The order is not sent again.
    fn note_order_refusal(&self, request: &Request, refusal: &Refusal, now: Timestamp) {}

    /// What a raw call would order, if it is one plain order. Caps are checked against it.
    fn read_order_request(&self, request: &Request) -> Option<NewOrder> {
        None
    }

    /// The parameter in which a raw order gives its client id.
    fn client_id_parameter(&self) -> Option<&'static str> {
        None
    }

    /// The orders that the reply to a raw order or cancel names. It saves the cap on open orders a list, and is
    /// needed only where [`read_placed`](Self::read_placed) cannot read every such reply.
    fn read_receipts(&self, response: &Response) -> Vec<Receipt> {
        Vec::new()
    }

    /// Reads the reply to a placement.
    fn read_placed(&self, order: &NewOrder, response: &Response) -> Result<Report, CallError> {
        unsupported("typed orders")
    }

    /// Asks for a cancel. `None` if the venue has no such open order.
    async fn cancel(&self, rest: &Rest, symbol: &str, id: &str) -> Result<Option<Report>, CallError> {
        unsupported("typed cancels; send a raw request")
    }

    /// The same by the id that we sent, for an order whose reply has not come.
    async fn cancel_by_client_id(
        &self,
        rest: &Rest,
        symbol: &str,
        client_id: &str,
    ) -> Result<Option<Report>, CallError> {
        Ok(None)
    }

    /// Cancels the open orders on one symbol, or on all, with one call. `None` if the venue has no such call.
    async fn cancel_open(
        &self,
        rest: &Rest,
        symbol: Option<&'static str>,
    ) -> Result<Option<BulkCancel>, CallError> {
        Ok(None)
    }

    /// An order's state, with its fills. `None` if the venue says that it has no such order.
    async fn look_up(&self, rest: &Rest, search: &Search) -> Result<Option<Report>, CallError> {
        unsupported("looking orders up")
    }

    /// Where the profile says `orders_without_ids`: the new orders on the day of `time` that [fit](Report::fits) `like`.
    /// Each comes with when it was placed, to the second on this host's clock, or with `time` if that is not known.
    async fn orders_of_day(
        &self,
        rest: &Rest,
        like: &NewOrder,
        time: Timestamp,
    ) -> Result<Vec<(Timestamp, Report)>, CallError> {
        unsupported("a list of the day's orders")
    }

    /// Every open order, read to the last page.
    async fn open_orders(&self, rest: &Rest, symbol: Option<&str>) -> Result<Vec<Report>, CallError> {
        unsupported("a list of open orders")
    }

    /// The open orders that [`open_orders`](Self::open_orders) leaves out, since their rows cannot be read.
    async fn unreadable_orders(
        &self,
        rest: &Rest,
        symbol: Option<&str>,
    ) -> Result<Vec<UnreadableOrder>, CallError> {
        Ok(Vec::new())
    }

    /// Every balance that is not zero.
    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        unsupported("balances")
    }

    /// The fee that a dry run charges, as a fraction of each fill's value.
    fn usual_fee(&self) -> Decimal {
        Decimal::ZERO
    }
}
