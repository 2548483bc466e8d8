//! Caps that stop a runaway strategy, for typed orders and raw requests alike.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rust_decimal::Decimal;
use tokio::sync::Mutex;

use super::desk::Desk;
use super::journal::{Allowance, JournalWrite};
use super::market::current_quote;
use super::{Amount, NewOrder, OrderKind, Report};
use crate::error::{CallError, NotSent};
use crate::limit::Lane;
use crate::pipeline::Rest;
use crate::request::Request;
use crate::time::Time;
use crate::topic::intern;

/// A list of open orders is good for this long, and may lack the orders of this long before it.
const LISTING_AGE: Duration = Duration::from_secs(5);
/// It is good for longer if it held nothing but orders that we follow anyway.
const QUIET_LISTING_AGE: Duration = Duration::from_secs(30);

/// Limits that the user sets on one credential. Values are by quote currency; once any is set, an
/// order in another currency is refused.
#[derive(Debug, Clone, Default)]
pub struct Caps {
    /// The most that one order may be worth.
    pub order_value: BTreeMap<String, Decimal>,
    /// The most that the orders of one `period` may be worth together.
    pub period_value: BTreeMap<String, Decimal>,
    /// The length of that period.
    pub period: Duration,
    /// The most orders that may be open.
    pub open_orders: Option<u64>,
}

/// Raw requests, typed commands and other programs leave no journal entry, so the venue's list counts too.
#[derive(Default)]
pub(super) struct OpenCount {
    /// When the venue was last asked, and what it listed.
    listing: Mutex<Option<(Time, Vec<Report>)>>,
    /// When each raw order was admitted that the list may lack.
    raw: RefCell<VecDeque<Time>>,
    turn: Mutex<()>,
}

impl Desk {
    /// Checks one order's value, and says what the journal must check across processes.
    pub(super) async fn allowance(
        &self,
        rest: &Rest,
        order: Option<&NewOrder>,
    ) -> Result<Allowance, NotSent> {
        let caps = &self.key.caps;
        let mut allowance = Allowance::default();
        if caps.order_value.is_empty() && caps.period_value.is_empty() && caps.open_orders.is_none() {
            return Ok(allowance);
        }
        let order = order.ok_or_else(|| {
            NotSent::OverCap("this credential has caps, and this request is not one plain order that can be checked against them".into())
        })?;
        if caps.open_orders.is_some() {
            allowance.open_orders = caps.open_orders;
            allowance.seen_open = self.seen_open(rest).await.map_err(CallError::before_sending)?;
        }
        if caps.order_value.is_empty() && caps.period_value.is_empty() {
            return Ok(allowance);
        }
        let symbol = intern(&order.symbol);
        let currency = self.directory.instrument(symbol).await.map_err(CallError::before_sending)?.quote;
        let market = async || current_quote(rest, symbol).await.map_err(CallError::before_sending);
        let value = match order.kind {
            OrderKind::Spend(Amount(amount)) => amount,
            OrderKind::Limit { size, price } if order.side == crate::Side::Buy => size.saturating_mul(price),
            // A sell with a low limit trades at the market's price, so the limit says nothing of its worth.
            OrderKind::Limit { size, price } => size.saturating_mul(price.max(market().await?.bid)),
            OrderKind::Market { size } => {
                market().await.map(|quote| size.saturating_mul(quote.ask.max(quote.bid)))?
            }
        };
        if value <= Decimal::ZERO {
            return Err(NotSent::OverCap("this credential has caps, and the order has no value to hold against them; is the book empty?".into()));
        }
        let cap = |table: &BTreeMap<String, Decimal>, name: &str| match table.get(&currency) {
            None if !table.is_empty() => Err(NotSent::OverCap(format!(
                "`{name}` has no figure for {currency}; add one to trade in it"
            ))),
            cap => Ok(cap.copied()),
        };
        if let Some(most) = cap(&caps.order_value, "max_order_value")?.filter(|most| value > *most) {
            return Err(NotSent::OverCap(format!(
                "it is worth {} {currency}, and `max_order_value` is {most}",
                value.normalize()
            )));
        }
        allowance.value = cap(&caps.period_value, "max_period_value")?
            .map(|most| (currency.clone(), value, most, caps.period));
        Ok(allowance)
    }

    /// The ids of the orders that the venue lists and we have not seen end, and a blank for each recent raw one.
    async fn seen_open(&self, rest: &Rest) -> Result<Vec<String>, CallError> {
        let mut listing = self.open.listing.lock().await;
        let is_fresh = listing.as_ref().is_some_and(|(asked, listed)| {
            let all_ours = self.open.raw.borrow().is_empty()
                && listed.iter().all(|report| self.tracked(report).is_some());
            rest.now() < *asked + if all_ours { QUIET_LISTING_AGE } else { LISTING_AGE }
        });
        if !is_fresh {
            let asked = rest.now();
            let rest = rest.in_lane(Lane::Order, rest.read_deadline);
            *listing = Some((asked, self.market.open_orders(&rest, None).await?));
            self.open.raw.borrow_mut().retain(|admitted| *admitted + LISTING_AGE > asked);
        }
        let listed =
            listing.iter().flat_map(|(_, listed)| listed).filter_map(|report| match self.tracked(report) {
                Some(order) => (!order.state.is_final()).then(|| order.id.to_string()),
                None => Some(report.client_id.as_ref().unwrap_or(&report.id).clone()),
            });
        Ok(listed.chain(self.open.raw.borrow().iter().map(|_| String::new())).collect())
    }

    /// Lets a raw request that may place an order go on, unless a halt, a cap or the journal forbids it.
    pub async fn admit_raw(&self, rest: &Rest, request: &Request) -> Result<(), NotSent> {
        let counted = self.key.caps.open_orders.is_some();
        // One at a time, or a burst would all see the same count.
        let _turn = if counted { Some(self.open.turn.lock().await) } else { None };
        let mut names: Vec<_> = request.params().iter().map(|(name, _)| name).collect();
        names.sort_unstable();
        let unambiguous = names.windows(2).all(|pair| pair[0] != pair[1]);
        let order = rest.pipeline.setup.venue.read_order_request(request).filter(|_| unambiguous);
        let allowance = self.allowance(rest, order.as_ref()).await?;
        self.scribe.write(JournalWrite::Admit(self.owner(rest.caller.name), None, allowance)).await?;
        order.into_iter().for_each(|order| self.keep_raw(order));
        self.open.raw.borrow_mut().extend(counted.then(|| rest.now()));
        Ok(())
    }
}
