//! Where a desk's orders go: to the venue, or in a dry run to a pretend account.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use rust_decimal::Decimal;

use super::desk::Desk;
use super::paper::Account;
use super::{Balance, Instrument, NewOrder, OrderId, Report};
use crate::error::{CallError, FeedError};
use crate::event::{Event, FeedState, Latest, Quote, Side, Source};
use crate::feed::Interest;
use crate::hub::VenueSetup;
use crate::inbox::{Backlog, Inbox};
use crate::limit::Lane;
use crate::pipeline::Rest;
use crate::site::FeedHandle;
use crate::task::attempt;
use crate::topic::{Channel, Topic};
use crate::venue::{BulkCancel, Search};

pub(super) enum Market {
    Venue,
    Paper(Box<Paper>),
}

pub(super) struct Paper {
    account: RefCell<Account>,
    feed: FeedHandle,
    quotes: Arc<Inbox>,
    subscribed: RefCell<BTreeSet<Topic>>,
}

pub(super) async fn current_quote(rest: &Rest, symbol: &'static str) -> Result<Quote, CallError> {
    match attempt("poll", rest.pipeline.setup.venue.poll(rest, Channel::Quotes, &[symbol])).await?.first() {
        Some(Event::Quote(quote)) => Ok(*quote),
        _ => Err(CallError::BadReply(format!("it holds no quote for {symbol}"))),
    }
}

/// The quote that an event gives a pretend account, with zeros for a side that is empty.
fn best_prices(event: &Event) -> Option<Quote> {
    let change = match event {
        Event::Quote(quote) => return Some(*quote),
        Event::Feed(change) => change,
        _ => return None,
    };
    let Some(FeedError::OneSided { side, price }) = change.error else { return None };
    let price_of = |wanted| if side == wanted { price } else { Decimal::ZERO };
    Some(Quote {
        venue: change.venue,
        symbol: change.symbol,
        bid: price_of(Side::Buy),
        bid_size: Decimal::ZERO,
        ask: price_of(Side::Sell),
        ask_size: Decimal::ZERO,
        sequence: 0,
        time: None,
        received: Timestamp::now(),
        source: Source::Stream,
    })
}

impl Paper {
    pub async fn place(
        &self,
        rest: &Rest,
        order: &NewOrder,
        id: &OrderId,
        instrument: &Instrument,
    ) -> Result<Report, CallError> {
        let topic = Topic { channel: Channel::Quotes, symbol: instrument.symbol };
        if self.subscribed.borrow_mut().insert(topic) {
            self.feed.actor.do_send(Interest::Subscribe {
                inbox: self.quotes.clone(),
                topics: vec![topic],
                warm_up: 0,
            });
        }
        let latest = self.feed.rules.lock().latest(topic, rest.now());
        let quote = match latest {
            Some(Latest { event: Event::Quote(quote), state: FeedState::Live, .. }) => quote,
            _ => {
                let rest = rest.in_lane(Lane::Order, order.deadline);
                current_quote(&rest, topic.symbol).await.map_err(CallError::before_sending)?
            }
        };
        self.account.borrow_mut().place(order, id, instrument, &quote)
    }
}

impl Market {
    pub fn new(setup: &VenueSetup, feed: FeedHandle) -> Market {
        if !setup.dry_run {
            return Market::Venue;
        }
        let account = RefCell::new(Account::new(&setup.profile.dry_run_balances, setup.venue.usual_fee()));
        Market::Paper(Box::new(Paper {
            account,
            feed,
            quotes: Arc::default(),
            subscribed: RefCell::default(),
        }))
    }

    pub async fn cancel(
        &self,
        rest: &Rest,
        symbol: &'static str,
        id: &str,
    ) -> Result<Option<Report>, CallError> {
        match self {
            Market::Venue => attempt("cancel", rest.pipeline.setup.venue.cancel(rest, symbol, id)).await,
            Market::Paper(paper) => Ok(paper.account.borrow_mut().cancel(id)),
        }
    }

    pub async fn cancel_by_client_id(
        &self,
        rest: &Rest,
        symbol: &str,
        id: &OrderId,
    ) -> Result<Option<Report>, CallError> {
        match self {
            Market::Venue => {
                attempt(
                    "cancel_by_client_id",
                    rest.pipeline.setup.venue.cancel_by_client_id(rest, symbol, id.as_str()),
                )
                .await
            }
            Market::Paper(_) => Ok(None),
        }
    }

    pub async fn cancel_open(
        &self,
        rest: &Rest,
        symbol: Option<&'static str>,
    ) -> Result<Option<BulkCancel>, CallError> {
        match self {
            Market::Venue => {
                attempt("cancel_open", rest.pipeline.setup.venue.cancel_open(rest, symbol)).await
            }
            Market::Paper(_) => Ok(None),
        }
    }

    pub async fn look_up(&self, rest: &Rest, search: &Search) -> Result<Option<Report>, CallError> {
        match self {
            Market::Venue => attempt("look_up", rest.pipeline.setup.venue.look_up(rest, search)).await,
            Market::Paper(paper) => Ok(paper.account.borrow().look_up(search)),
        }
    }

    pub async fn orders_of_day(
        &self,
        rest: &Rest,
        like: &NewOrder,
        time: Timestamp,
    ) -> Result<Vec<(Timestamp, Report)>, CallError> {
        match self {
            Market::Venue => {
                attempt("orders_of_day", rest.pipeline.setup.venue.orders_of_day(rest, like, time)).await
            }
            Market::Paper(_) => Ok(Vec::new()),
        }
    }

    pub async fn open_orders(&self, rest: &Rest, symbol: Option<&str>) -> Result<Vec<Report>, CallError> {
        match self {
            Market::Venue => {
                attempt("open_orders", rest.pipeline.setup.venue.open_orders(rest, symbol)).await
            }
            Market::Paper(paper) => Ok(paper.account.borrow().open_orders(symbol)),
        }
    }

    pub async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        match self {
            Market::Venue => attempt("balances", rest.pipeline.setup.venue.balances(rest)).await,
            Market::Paper(paper) => Ok(paper.account.borrow().balances()),
        }
    }
}

impl Desk {
    /// In a dry run, fills resting orders as the live quotes reach them.
    pub(super) async fn match_on_paper(self: Rc<Self>) {
        let Market::Paper(paper) = &self.market else { return };
        let mut backlog = Backlog::default();
        while poll_fn(|cx| paper.quotes.poll_take(&mut backlog, cx)).await {
            while let Some(event) = backlog.next() {
                if let Some(quote) = best_prices(event) {
                    let filled = paper.account.borrow_mut().cross(&quote);
                    filled.into_iter().for_each(|report| self.report(report));
                }
            }
            self.act();
        }
    }
}
