//! KIS's codes for an order's type. KRX's after-market has its own, and takes no market order.

use moorline_actors::Request;

use crate::venues::broker::{Row, is_after_market};

const FIELD: &str = "ORD_DVSN";
/// Each of these has a plain, an IOC and a FOK order's code.
pub(super) const LIMIT: [&str; 3] = ["00", "11", "12"];
pub(super) const MARKET: [&str; 3] = ["01", "13", "14"];
const AFTER_MARKET_LIMIT: [&str; 3] = ["41", "42", "43"];
/// A conditional limit, a stop limit, and a limit in NXT's pre-market.
const OTHER_LIMITS: [&str; 3] = ["02", "22", "27"];

const NOT_IN_AFTER_MARKET: &str = "APBK3013";
const BAD_TYPE: &str = "APBK0963";
const OUTSIDE_HOURS: &str = "APBK0918";

pub(super) fn has_price(kind: &str) -> bool {
    [LIMIT, AFTER_MARKET_LIMIT, OTHER_LIMITS].as_flattened().contains(&kind)
}

fn translate(request: &Request, from: [&str; 3], to: [&str; 3]) -> Option<Request> {
    let index = from.iter().position(|kind| request.value(FIELD) == Some(kind))?;
    Some(request.clone().set(FIELD, to[index]))
}

/// `None` for a market order, which is sent as it is so that KIS says why it cannot be.
pub(super) fn for_after_market(request: &Request) -> Option<Request> {
    translate(request, LIMIT, AFTER_MARKET_LIMIT)
}

/// The clock names the wrong session just at 16:00, and for an hour on a day that closes late.
pub(super) fn after_refusal(request: &Request, code: &str) -> Option<Request> {
    let regular = || translate(request, AFTER_MARKET_LIMIT, LIMIT);
    match code {
        NOT_IN_AFTER_MARKET => for_after_market(request).or_else(regular),
        BAD_TYPE | OUTSIDE_HOURS => regular(),
        _ => None,
    }
}

/// The type that a cancel names: the order's own, where that says which session has it.
pub(super) fn of_cancel(row: &Row, paper: bool) -> &str {
    match row.kind.parse::<u8>() {
        Ok(27..=29 | 41..=47) => &row.kind,
        Err(_) if !paper && row.exchange() == "KRX" && is_after_market(&row.clock) => AFTER_MARKET_LIMIT[0],
        _ => LIMIT[0],
    }
}
