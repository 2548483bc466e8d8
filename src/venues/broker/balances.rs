//! Cash and holdings. What a broker does not say is free counts as locked, so that nothing is spent on a guess.

use moorline_actors::{Balance, CallError};
use rust_decimal::Decimal;

use super::warn_unreadable;
use crate::venues::json::bad_reply;

/// A holding, unless there is none of it or nothing of it can be read.
pub(in crate::venues) fn holding(
    venue: &str,
    currency: &str,
    total: Option<Decimal>,
    free: Option<Decimal>,
) -> Option<Balance> {
    let is_padding = currency.is_empty() && total.max(free).unwrap_or_default().is_zero();
    let is_odd = currency.is_empty() || total.is_none() || (free.is_none() && total != Some(Decimal::ZERO));
    if is_odd && !is_padding {
        warn_unreadable(venue, "balances", currency);
    }
    let free = free.unwrap_or_default();
    let locked = total.unwrap_or(free).saturating_sub(free).max(Decimal::ZERO);
    let exists = !(currency.is_empty() || (free.is_zero() && locked.is_zero()));
    exists.then(|| Balance { currency: currency.into(), free, locked })
}

/// `settled` is the cash after all trades have settled, and `without_margin` what can be ordered on no credit.
pub(in crate::venues) fn cash(
    venue: &str,
    settled: Option<Decimal>,
    without_margin: Option<Decimal>,
) -> Result<Option<Balance>, CallError> {
    settled.or(without_margin).ok_or_else(|| bad_reply("it holds no cash"))?;
    let free = without_margin.map(|free| free.min(settled.unwrap_or(free)));
    Ok(holding(venue, "KRW", settled, free))
}

/// A holding that was bought partly on credit has a row for each loan.
pub(super) fn merge_lots(lots: Vec<Balance>) -> Vec<Balance> {
    let mut merged: Vec<Balance> = Vec::new();
    for lot in lots {
        match merged.iter_mut().find(|known| known.currency == lot.currency) {
            Some(known) => {
                known.free = known.free.saturating_add(lot.free);
                known.locked = known.locked.saturating_add(lot.locked);
            }
            None => merged.push(lot),
        }
    }
    merged
}
