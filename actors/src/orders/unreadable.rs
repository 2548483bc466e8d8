//! Open orders whose rows cannot be read. They are in no list of ours, and must not pass for none.

use std::rc::Rc;
use std::time::Duration;

use super::desk::Desk;
use super::market::Market;
use crate::error::CallError;
use crate::pipeline::Rest;

/// A list can trail a cancel, so it is read this often, a second apart, before an order counts as still open.
const LOOKS_AFTER_CANCEL: usize = 4;

/// As much as is known of an open order whose row cannot be read.
#[derive(Debug, Clone)]
pub struct UnreadableOrder {
    /// The instrument, or nothing.
    pub symbol: String,
    /// The venue's id, if that much can be read.
    pub id: Option<String>,
}

/// `note` is added to the error.
fn require_none(orders: &[UnreadableOrder], note: &str) -> Result<(), CallError> {
    let Some(UnreadableOrder { symbol, id }) = orders.first() else { return Ok(()) };
    Err(CallError::BadReply(format!(
        "{} open orders cannot be read, such as number {} on {symbol:?}{note}; look in the venue's own app",
        orders.len(),
        id.as_deref().unwrap_or("unknown"),
    )))
}

impl Desk {
    async fn unreadable(&self, rest: &Rest, symbol: Option<&str>) -> Result<Vec<UnreadableOrder>, CallError> {
        match self.market {
            Market::Venue => rest.pipeline.setup.venue.unreadable_orders(rest, symbol).await,
            Market::Paper(_) => Ok(Vec::new()),
        }
    }

    /// Fails unless an empty list of open orders means that none is open.
    pub(super) async fn confirm_none_open(&self, rest: &Rest, symbol: Option<&str>) -> Result<(), CallError> {
        require_none(&self.unreadable(rest, symbol).await?, "")
    }

    /// Follows the cancel of all readable orders with that of the rest, however the first ends.
    pub fn and_cancel_unreadable<F: Future<Output = Result<usize, CallError>>>(
        self: &Rc<Self>,
        readable: F,
        symbol: Option<&'static str>,
    ) -> impl Future<Output = Result<usize, CallError>> + use<F> {
        let desk = self.clone();
        async move {
            let readable = readable.await;
            let unreadable = desk.cancel_unreadable(symbol).await;
            Ok(readable? + unreadable?)
        }
    }

    /// Says how many there were. It fails if any is still open.
    async fn cancel_unreadable(&self, symbol: Option<&str>) -> Result<usize, CallError> {
        let rest = self.rest_for_cancels();
        let mut left = self.unreadable(&rest, symbol).await?;
        let count = left.len();
        let mut failure = String::new();
        for order in &left {
            if let Some(id) = &order.id
                && let Err(error) = rest.pipeline.setup.venue.cancel(&rest, &order.symbol, id).await
            {
                failure = format!(", and a cancel has failed: {error}");
            }
        }
        for _ in 0..LOOKS_AFTER_CANCEL {
            if left.iter().any(|order| order.id.is_some()) {
                tokio::time::sleep(Duration::from_secs(1)).await;
                left = self.unreadable(&rest, symbol).await?;
            }
        }
        require_none(&left, &failure).map(|()| count)
    }
}
