//! Keeps up with what a venue says of itself: its clock, its limits and its instruments.

mod lookups;
mod order_check;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Context, Supervised};
use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::backoff::doubling;
use crate::error::CallError;
use crate::limit::Lane;
use crate::orders::Instrument;
use crate::pipeline::Rest;
use crate::request::Response;
use crate::supervisor::attach;
use crate::time::{Time, VenueClock};

const CLOCK_EVERY: Duration = Duration::from_secs(300);
const CATALOG_EVERY: Duration = Duration::from_secs(3600);
/// A catalog, or a failure to get one, that is younger than this serves whoever needs the first.
const CATALOG_FRESH: Duration = Duration::from_secs(5);

type Listing = Rc<BTreeMap<&'static str, Instrument>>;

pub(crate) struct Directory {
    rest: Rest,
    listing: RefCell<Option<Listing>>,
    /// When the catalog was last asked for, and how that went. Holding it is the turn to ask.
    last_fetch: Mutex<Option<(Time, Result<Listing, CallError>)>>,
    /// The last question about symbols that were missing or halted. Holding it is the turn to ask.
    last_lookup: Mutex<Option<lookups::Lookup>>,
    /// The rules that the venue last confirmed in place of built-in ones, and until when they are used.
    confirmed: RefCell<BTreeMap<&'static str, (Instrument, Time)>>,
}

impl Directory {
    pub fn new(rest: &Rest) -> Directory {
        let mut rest = rest.in_lane(Lane::Order, rest.pipeline.setup.profile.timeout);
        rest.discovers = true;
        // Until the venue's clock and limits are known, only cancels go.
        rest.pipeline.ledger.limiter.borrow_mut().discovering =
            rest.pipeline.setup.venue.time_request().is_some();
        Directory {
            rest,
            listing: RefCell::default(),
            last_fetch: Mutex::default(),
            last_lookup: Mutex::default(),
            confirmed: RefCell::default(),
        }
    }

    pub async fn fetch(&self, unless_within: Duration) -> Result<Listing, CallError> {
        let mut last_fetch = self.last_fetch.lock().await;
        if let Some((_, result)) = last_fetch.as_ref().filter(|(at, _)| self.rest.now() < *at + unless_within)
        {
            return result.clone();
        }
        let result = self.download().await;
        *last_fetch = Some((self.rest.now(), result.clone()));
        result
    }

    async fn download(&self) -> Result<Listing, CallError> {
        let (venue, ledger) = (self.rest.pipeline.setup.venue.clone(), &self.rest.pipeline.ledger);
        let Some(request) = venue.catalog_request() else { return Ok(Listing::default()) };
        let response = self.rest.send(request).await?;
        if let Some(date) = response.date()
            && venue.time_request().is_none()
        {
            // Servers cut the date down to the second, and may cache it for another.
            self.learn_clock(&response, date, Duration::from_secs(2));
        }
        let reading = tokio::task::spawn_blocking(move || {
            let read = crate::task::guard("read_catalog", || venue.read_catalog(&response));
            read.unwrap_or_else(|cause| Err(CallError::BadReply(cause)))
        });
        let catalog = reading.await.map_err(|error| CallError::BadReply(error.to_string()))??;
        let listing: Listing =
            Rc::new(catalog.instruments.into_iter().map(|listed| (listed.symbol, listed)).collect());
        ledger.limiter.borrow_mut().handle_announced(catalog.limits, self.rest.now());
        ledger.pump();
        self.listing.replace(Some(listing.clone()));
        Ok(listing)
    }

    fn learn_clock(&self, response: &Response, stamp: Timestamp, grain: Duration) {
        let measured = VenueClock::measure(response.span.0, response.span.1, stamp, grain);
        self.rest.pipeline.ledger.limiter.borrow_mut().handle_clock(measured, self.rest.now());
    }

    pub async fn read_clock(&self, lane: Lane) -> Result<(), CallError> {
        let venue = &self.rest.pipeline.setup.venue;
        let Some(request) = venue.time_request() else { return Ok(()) };
        let response = self.rest.in_lane(lane, self.rest.read_deadline).send(request).await?;
        let stamp =
            venue.read_time(&response).ok_or_else(|| CallError::BadReply("it holds no time".into()))?;
        self.learn_clock(&response, stamp, Duration::from_millis(1));
        // Calls that were refused meanwhile had been signed before this reading, and need no other.
        self.rest.pipeline.clock_doubted.notified().now_or_never();
        Ok(())
    }

    /// Reads the clock again after each refused timestamp. A cancel may be waiting for that, so it goes in their lane.
    async fn settle_doubts(&self) {
        loop {
            self.rest.pipeline.clock_doubted.notified().await;
            let _ = self.read_clock(Lane::Cancel).await;
        }
    }

    async fn discover(&self) {
        let ledger = &self.rest.pipeline.ledger;
        let stored = ledger.limiter.borrow().knows_limits();
        let _ = self.read_clock(Lane::Order).await;
        if !stored {
            let _ = self.fetch(CATALOG_FRESH).await;
        }
        ledger.limiter.borrow_mut().discovering = false;
        ledger.pump();
    }

    /// Repeats `work` every `period`, sooner after a failure.
    async fn keep_up(&self, what: &str, period: Duration, work: impl AsyncFn() -> Result<(), CallError>) {
        let mut failures = 0;
        loop {
            let wait = match work().await {
                Ok(()) => {
                    failures = 0;
                    period
                }
                Err(error) => {
                    failures += 1;
                    if failures == 1 {
                        tracing::warn!(event = "reference_failed", venue = self.rest.venue(), what, %error, "will ask again");
                    }
                    doubling(CATALOG_FRESH, Duration::from_secs(60), failures)
                }
            };
            self.rest.pipeline.ledger.clock.sleep_until(self.rest.now() + wait).await;
        }
    }
}

pub(crate) struct Reference(pub Rc<Directory>);

impl Actor for Reference {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let directory = self.0.clone();
        attach(ctx, async move { directory.settle_doubts().await });
        let directory = self.0.clone();
        attach(ctx, async move {
            directory.discover().await;
            // The first reading paid for a new connection, so the second, which follows at once, is sharper.
            let clock =
                directory.keep_up("clock", CLOCK_EVERY, async || directory.read_clock(Lane::Order).await);
            let fetch = async || directory.fetch(CATALOG_FRESH).await.map(drop);
            tokio::join!(clock, directory.keep_up("catalog", CATALOG_EVERY, fetch));
        });
    }
}

impl Supervised for Reference {}
