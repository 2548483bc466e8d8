//! Raw orders and cancels under a cap. Nobody follows them, so all that is known is how their calls ended.

use std::cell::RefCell;
use std::rc::Rc;

use rust_decimal::Decimal;

use super::open::Cancelling;
use super::{Admission, Allowance, KnownOrder, Standing, VenueOrderId};
use crate::error::{CallError, NotSent};
use crate::orders::desk::Desk;
use crate::orders::journal::JournalWrite;
use crate::orders::{NewOrder, OrderId};
use crate::pipeline::Rest;
use crate::request::{Request, Response};
use crate::task;
use crate::time::Time;
use crate::venue::Receipt;

enum Kind {
    Order { id: OrderId, order: NewOrder, client_id: Option<String> },
    Cancel(Cancelling),
}

enum Fate {
    /// It has not left, or the venue has refused it.
    NotTaken,
    InDoubt,
    /// The venue has taken it, and its reply names these orders.
    Taken(Vec<Receipt>),
}

/// Travels with a raw call. When it is dropped, the caps are told how far the call got.
pub(crate) struct RawCall {
    desk: Rc<Desk>,
    kind: Kind,
    fate: RefCell<Fate>,
}

impl RawCall {
    fn new(desk: &Rc<Desk>, kind: Kind) -> Rc<RawCall> {
        Rc::new(RawCall { desk: desk.clone(), kind, fate: RefCell::new(Fate::NotTaken) })
    }

    /// The call is about to leave.
    pub fn handle_sending(&self) {
        self.fate.replace(Fate::InDoubt);
    }

    pub fn handle_reply(&self, result: Result<&Response, &CallError>) {
        let profile = &self.desk.pipeline().setup.profile;
        self.fate.replace(match result {
            Ok(response) => Fate::Taken(
                task::guard("reading a raw reply", || self.receipts(response)).unwrap_or_default(),
            ),
            Err(CallError::NotSent(_) | CallError::Rejected(_) | CallError::BadCredential(_)) => {
                Fate::NotTaken
            }
            Err(CallError::Throttled { .. }) if !profile.throttled_orders_may_execute => Fate::NotTaken,
            Err(_) => Fate::InDoubt,
        });
    }

    fn receipts(&self, response: &Response) -> Vec<Receipt> {
        let venue = &self.desk.pipeline().setup.venue;
        match (venue.read_receipts(response), &self.kind) {
            (receipts, Kind::Order { order, .. }) if receipts.is_empty() => {
                let report = venue.read_placed(order, response).ok();
                Vec::from_iter(report.map(|report| Receipt {
                    symbol: report.symbol.to_owned(),
                    id: report.id,
                    has_ended: report.state.is_final(),
                }))
            }
            (receipts, _) => receipts,
        }
    }
}

impl Drop for RawCall {
    fn drop(&mut self) {
        let desk = &self.desk;
        let fate = self.fate.get_mut();
        let counts_open = desk.key.caps.open_orders.is_some();
        let receipts = if let Fate::Taken(receipts) = &*fate { receipts.as_slice() } else { &[] };
        let venue_id = |receipt: &Receipt| VenueOrderId::new(&receipt.symbol, &receipt.id);
        let ended = receipts.iter().filter(|receipt| receipt.has_ended && counts_open);
        ended.clone().for_each(|receipt| desk.note_ended(venue_id(receipt)));
        let is_taken = !matches!(fate, Fate::NotTaken);
        match &mut self.kind {
            Kind::Cancel(cancelling) => cancelling.needs_list = is_taken && ended.count() == 0,
            Kind::Order { id, client_id, .. } => {
                let traded = (!is_taken).then_some(Decimal::ZERO);
                desk.scribe.queue(JournalWrite::EndCharge {
                    account: desk.account(),
                    id: id.to_string(),
                    traded,
                });
                let now = desk.rest.now();
                let standing = match fate {
                    Fate::NotTaken => Standing::Ended,
                    Fate::InDoubt => Standing::ArrivedBy(now + desk.pipeline().setup.profile.settle_after),
                    Fate::Taken(_) => Standing::ArrivedBy(now),
                };
                if counts_open {
                    let venue_id = receipts.first().map(venue_id);
                    desk.note(KnownOrder {
                        id: id.to_string(),
                        venue_id,
                        client_id: client_id.take(),
                        standing,
                    });
                }
            }
        }
        desk.wake();
    }
}

impl Desk {
    /// Lets a raw request that may place an order go on, unless the halt, a cap or the journal forbids it.
    pub async fn admit_raw(
        self: &Rc<Self>,
        rest: &Rest,
        request: &Request,
        deadline: Time,
    ) -> Result<Option<Rc<RawCall>>, NotSent> {
        let setup = &rest.pipeline.setup;
        let mut names: Vec<_> = request.params().iter().map(|(name, _)| name).collect();
        names.sort_unstable();
        let unambiguous = names.windows(2).all(|pair| pair[0] != pair[1]);
        let order = setup.venue.read_order_request(request).filter(|_| unambiguous);
        let client_id =
            setup.venue.client_id_parameter().and_then(|name| request.value(name)).map(str::to_owned);
        let id = OrderId::random();

        // A permit may be used for twice the timeout.
        let standing = Standing::ArrivedBy(deadline + 2 * setup.profile.timeout);
        let on_its_way =
            KnownOrder { id: id.to_string(), venue_id: None, client_id: client_id.clone(), standing };
        // It is made before the write, so that the charge is given back even if this future is dropped meanwhile.
        let call = RefCell::new(None);
        let write = async |allowance: Allowance| {
            if let Some(order) =
                order.clone().filter(|_| allowance.open.is_some() || allowance.charge.is_some())
            {
                let kind = Kind::Order { id: id.clone(), order, client_id: client_id.clone() };
                call.borrow_mut().get_or_insert_with(|| RawCall::new(self, kind));
            }
            let unfollowed = allowance.open.is_some().then(|| on_its_way.clone());
            let allowance = Box::new(Allowance { unfollowed, ..allowance });
            self.scribe.write(JournalWrite::Admit(self.owner(rest.caller.name), None, allowance)).await
        };
        self.admit(Admission { id: id.as_str(), order: order.as_ref(), deadline, forced: false }, write)
            .await?;
        if let Some(order) = order {
            self.keep_raw(order);
        }
        Ok(call.take())
    }

    /// What travels with a raw cancel, if a cap has to know of it.
    pub fn watch_raw_cancel(self: &Rc<Self>) -> Option<Rc<RawCall>> {
        self.cancelling().map(|cancelling| RawCall::new(self, Kind::Cancel(cancelling)))
    }
}
