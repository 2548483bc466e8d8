//! Finding an order that has lost its client id, by its tag in the list of all orders.
//!
//! That list is long and dear, and a crash or an outage loses many orders at once. So they share its readings.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use jiff::Timestamp;
use moorline_actors::venue::{Report, Rest, Search};
use moorline_actors::{CallError, Request};
use sha2::{Digest, Sha256};

use super::orders::{BinanceOrder, PAGE};

/// How long before it was asked for, and after its deadline, an order may be stamped by the venue's clock.
const EARLY_MILLIS: i64 = 5000;
const LATE_MILLIS: i64 = 20_000;
/// A reading starts at a multiple of this, so that it serves the orders of that time.
const GRAIN_MILLIS: i64 = 10_000;

/// A cancel or an amendment gives an order another client id. Its `strategyId` stays, so that carries this.
pub(super) fn tag(client_id: &str) -> i64 {
    let hash = Sha256::digest(client_id);
    (u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) >> 1).max(1).into()
}

struct Reading {
    began: Instant,
    /// It has every order up to this time.
    until: i64,
    tagged: Result<Vec<(i64, Report)>, CallError>,
}

impl Reading {
    async fn take(rest: &Rest, symbol: &str, from: i64, until: i64) -> Reading {
        let (began, mut tagged, mut next_id) = (Instant::now(), Vec::new(), None);
        let request = Request::get("/api/v3/allOrders").param("symbol", symbol).param("limit", PAGE);
        loop {
            let request = match next_id {
                Some(id) => request.clone().param("orderId", id),
                None => request.clone().param("startTime", from),
            };
            let page: Vec<BinanceOrder> = match rest.send(request).await.and_then(|reply| reply.json()) {
                Ok(page) => page,
                Err(error) => return Reading { began, until: i64::MAX, tagged: Err(error) },
            };
            let more = page.get(PAGE - 1).filter(|last| Some(last.order_id) > next_id);
            // The next page may have more orders of the last one's millisecond.
            let complete = more.map_or(i64::MAX, |last| last.time.unwrap_or(0).saturating_sub(1));
            next_id = more.map(|last| last.order_id);
            tagged.extend(page.into_iter().filter_map(|order| Some((order.strategy_id?, order.report()))));
            if complete >= until {
                return Reading { began, until: complete, tagged: Ok(tagged) };
            }
        }
    }
}

/// The searches of one stretch take turns at its last reading, which goes when the last of them has.
type Turns = tokio::sync::Mutex<Option<Reading>>;
/// A credential, a symbol, and where the reading starts.
type Stretch = (Option<&'static str>, &'static str, i64);

#[derive(Default)]
pub(super) struct Renamed(parking_lot::Mutex<HashMap<Stretch, Weak<Turns>>>);

impl Renamed {
    fn join(&self, stretch: Stretch) -> Arc<Turns> {
        let mut stretches = self.0.lock();
        stretches.retain(|_, turns| turns.strong_count() > 0);
        let listed = stretches.entry(stretch).or_default();
        let turns = listed.upgrade().unwrap_or_default();
        *listed = Arc::downgrade(&turns);
        turns
    }

    /// Looks for an order's tag among all that were placed at about its time.
    pub async fn find(&self, rest: &Rest, search: &Search) -> Result<Option<Report>, CallError> {
        let Some((order, placed)) = &search.intent else { return Ok(None) };
        let placed =
            placed.as_millisecond() + rest.venue_time().as_millisecond() - Timestamp::now().as_millisecond();
        let from = (placed - EARLY_MILLIS).div_euclid(GRAIN_MILLIS) * GRAIN_MILLIS;
        let until =
            (placed + LATE_MILLIS).saturating_add(order.deadline.as_millis().try_into().unwrap_or(i64::MAX));

        let (asked, turns) = (Instant::now(), self.join((rest.listed_key(), search.symbol, from)));
        let mut last = turns.lock().await;
        // A reading that began before the question could miss a rename that the question followed.
        let reading = match last.take().filter(|reading| reading.began > asked && reading.until >= until) {
            Some(reading) => reading,
            None => Reading::take(rest, search.symbol, from, until).await,
        };
        let (tagged, wanted) = (last.insert(reading).tagged.as_ref(), tag(&search.client_id));
        let is_it = |(tag, report): &&(i64, Report)| *tag == wanted && report.side == order.side;
        Ok(tagged.map_err(Clone::clone)?.iter().find(is_it).map(|(_, report)| report.clone()))
    }
}
