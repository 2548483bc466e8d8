//! KIS's codes for an order's type. KRX's after-market has its own, and takes no market order.

use std::collections::HashSet;

use jiff::civil::Date;
use moorline_actors::Request;

use crate::venues::broker::{Row, Seoul, is_after_market};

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
/// When the regular session ends on a day that closes late.
const LATE_CLOSE: &str = "163000";

pub(super) fn has_price(kind: &str) -> bool {
    [LIMIT, AFTER_MARKET_LIMIT, OTHER_LIMITS].as_flattened().contains(&kind)
}

/// Tells which session an order is for. The clock names the wrong one after 16:00 on a day that closes late.
#[derive(Default)]
pub(super) struct Sessions {
    day: Date,
    /// The symbols whose after-market orders were refused that day. A fund's always are, so one symbol's
    /// refusal says nothing of the others.
    still_regular: HashSet<String>,
}

fn symbol(request: &Request) -> &str {
    request.value("PDNO").unwrap_or_default()
}

impl Sessions {
    /// A market order is left as it is, so that KIS says why it cannot be.
    pub fn choose_type(&self, request: Request, now: Seoul) -> Request {
        let clock = now.clock();
        let is_still_regular = clock.as_str() < LATE_CLOSE
            && self.day == now.day()
            && self.still_regular.contains(symbol(&request));
        match LIMIT.iter().position(|kind| request.value(FIELD) == Some(kind)) {
            Some(index) if is_after_market(&clock) && !is_still_regular => {
                request.set(FIELD, AFTER_MARKET_LIMIT[index])
            }
            _ => request,
        }
    }

    pub fn handle_refusal(&mut self, request: &Request, code: &str, now: Seoul) {
        if ![NOT_IN_AFTER_MARKET, BAD_TYPE, OUTSIDE_HOURS].contains(&code) {
            return;
        }
        if std::mem::replace(&mut self.day, now.day()) != now.day() {
            self.still_regular.clear();
        }
        let kind = request.value(FIELD).unwrap_or_default();
        if AFTER_MARKET_LIMIT.contains(&kind) {
            self.still_regular.insert(symbol(request).into());
        } else if LIMIT.contains(&kind) {
            self.still_regular.remove(symbol(request));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_changes_only_that_symbols_type_and_only_until_a_late_close() {
        let at = |time| Seoul::parse(time).unwrap();
        let order = |symbol| Request::post("/order").param("PDNO", symbol).param(FIELD, "00");
        let kind = |sessions: &Sessions, symbol, time| {
            sessions.choose_type(order(symbol), at(time)).value(FIELD).unwrap().to_owned()
        };
        let mut sessions = Sessions::default();
        let now = at("20261119 160500");
        let refused = sessions.choose_type(order("005930"), now);
        sessions.handle_refusal(&refused, "APBK0952", now);
        assert_eq!(kind(&sessions, "005930", "20261119 160600"), "41");
        sessions.handle_refusal(&refused, BAD_TYPE, now);
        assert_eq!(kind(&sessions, "005930", "20261119 160600"), "00");
        assert_eq!(kind(&sessions, "035420", "20261119 160600"), "41");
        assert_eq!(kind(&sessions, "005930", "20261119 170000"), "41");
        assert_eq!(kind(&sessions, "005930", "20261120 160600"), "41");
        sessions.handle_refusal(&order("005930"), NOT_IN_AFTER_MARKET, now);
        assert_eq!(kind(&sessions, "005930", "20261119 160600"), "41");
    }
}
