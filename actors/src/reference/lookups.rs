//! Finds instruments. A symbol is called unknown or halted only after the venue has been asked again.

use std::rc::Rc;
use std::time::Duration;

use super::{CATALOG_FRESH, Directory};
use crate::backoff::doubling;
use crate::error::{CallError, FeedError, NotSent, Refusal};
use crate::orders::Instrument;
use crate::pipeline::Rest;
use crate::time::Time;

/// The least time between lookups that follow each other. It doubles, and a lookup waits for its turn.
const SPACING: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));
const SPACING_RESETS_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Lookup {
    symbols: Vec<&'static str>,
    began: Time,
    in_a_row: u32,
    result: Result<(), CallError>,
}

impl Directory {
    /// The instrument as last listed.
    pub fn find(&self, symbol: &'static str) -> Result<Instrument, FeedError> {
        let unknown = |example| FeedError::UnknownSymbol { venue: self.rest.venue(), symbol, example };
        let listing = self.listing.borrow();
        let Some(listing) = listing.as_ref() else {
            return self.rest.pipeline.setup.venue.instrument(symbol).map_err(unknown);
        };
        listing.get(symbol).cloned().ok_or_else(|| {
            let letters =
                |name: &str| name.bytes().filter(u8::is_ascii_alphanumeric).map(u32::from).sum::<u32>();
            let alike = listing
                .keys()
                .find(|name| letters(name) == letters(symbol) && name.len().abs_diff(symbol.len()) < 2);
            let example =
                alike.or_else(|| listing.keys().find(|name| name.contains("BTC"))).or(listing.keys().next());
            unknown(example.copied().unwrap_or(""))
        })
    }

    fn is_missing(&self, symbol: &str) -> bool {
        self.listing.borrow().as_ref().is_some_and(|listing| !listing.contains_key(symbol))
    }

    /// Why a symbol that was once listed does not trade, as last listed.
    pub fn halt(&self, symbol: &'static str) -> Option<FeedError> {
        let listing = self.listing.borrow();
        // An empty catalog is a fault of the venue's, not the end of every market.
        let listing = listing.as_ref().filter(|listing| !listing.is_empty())?;
        let status = listing.get(symbol).map_or(Some("delisted".into()), |listed| listed.halted.clone())?;
        Some(FeedError::NotTrading { venue: self.rest.venue(), symbol, status })
    }

    /// Makes sure that [`find`](Self::find) misses none of these that the venue lists now.
    pub async fn look_for(&self, symbols: &[&'static str]) -> Result<(), CallError> {
        if self.listing.borrow().is_none() {
            return self.fetch(CATALOG_FRESH).await.map(drop);
        }
        let missing: Vec<_> = symbols.iter().copied().filter(|symbol| self.is_missing(symbol)).collect();
        if missing.is_empty() { Ok(()) } else { self.look_up(missing).await }
    }

    /// The instrument as last listed. The venue is asked only if that list lacks it.
    pub async fn listed_instrument(&self, symbol: &'static str) -> Result<Instrument, CallError> {
        self.look_for(&[symbol]).await?;
        self.find(symbol).map_err(|unknown| NotSent::Invalid(unknown.to_string()).into())
    }

    /// The same, but a halted one is asked about again.
    pub async fn instrument(&self, symbol: &'static str) -> Result<Instrument, CallError> {
        if self.find(symbol).is_ok_and(|listed| listed.halted.is_some()) {
            self.look_up(vec![symbol]).await?;
        }
        self.listed_instrument(symbol).await
    }

    /// Asks the venue, or shares a question that another caller put after this one came.
    async fn look_up(&self, symbols: Vec<&'static str>) -> Result<(), CallError> {
        let asked = self.rest.now();
        let mut last = self.last_lookup.lock().await;
        let mut in_a_row = 1;
        if let Some(last) = last.as_ref().filter(|last| asked < last.began + SPACING_RESETS_AFTER) {
            if last.began > asked && symbols.iter().all(|symbol| last.symbols.contains(symbol)) {
                return last.result.clone();
            }
            let turn = last.began + doubling(SPACING.0, SPACING.1, last.in_a_row);
            self.rest.pipeline.ledger.clock.sleep_until(turn).await;
            in_a_row = last.in_a_row.saturating_add(1);
        }
        let began = self.rest.now();
        let result = self.refresh(&self.rest, &symbols).await;
        *last = Some(Lookup { symbols, began, in_a_row, result: result.clone() });
        result
    }

    /// Brings these symbols up to date, without the whole catalog where the venue has a smaller call.
    pub async fn refresh(&self, rest: &Rest, symbols: &[&'static str]) -> Result<(), CallError> {
        // One unknown symbol has the whole call refused, so those that we expect to be unknown go apart.
        let (missing, listed): (Vec<_>, Vec<_>) = symbols.iter().partition(|symbol| self.is_missing(symbol));
        for group in [listed, missing].into_iter().filter(|group| !group.is_empty()) {
            if !self.refresh_group(rest, &group).await? {
                return self.fetch(Duration::ZERO).await.map(drop);
            }
        }
        Ok(())
    }

    /// False if it takes the whole catalog to tell.
    async fn refresh_group(&self, rest: &Rest, symbols: &[&'static str]) -> Result<bool, CallError> {
        const MOST_SYMBOLS: usize = 200;
        let venue = self.rest.pipeline.setup.venue.clone();
        let is_possible = symbols.len() <= MOST_SYMBOLS && self.listing.borrow().is_some();
        let Some(request) = venue.instruments_request(symbols).filter(|_| is_possible) else {
            return Ok(false);
        };
        let response = match rest.send(request).await {
            Err(CallError::Rejected(Refusal { status: 400 | 404, .. })) => {
                return Ok(matches!(symbols, [symbol] if self.is_missing(symbol)));
            }
            response => response?,
        };
        let reading = tokio::task::spawn_blocking(move || venue.read_catalog(&response));
        let found = reading.await.map_err(|error| CallError::BadReply(error.to_string()))??.instruments;
        let is_complete = symbols.iter().all(|symbol| found.iter().any(|listed| listed.symbol == *symbol));
        if let Some(listing) = self.listing.borrow_mut().as_mut() {
            Rc::make_mut(listing).extend(found.into_iter().map(|listed| (listed.symbol, listed)));
        }
        Ok(is_complete)
    }
}
