//! When KRX's sessions end, for choosing an order's type and for telling that an order has lapsed.
//!
//! These times never refuse an order. Only the broker does that.

use jiff::civil::Weekday;

use super::{Row, Seoul};

const CLOSE: &str = "153000";
const AFTER_MARKET_OPEN: &str = "160000";
/// Of KRX's after-market and of NXT.
const LAST_CLOSE: &str = "200000";
/// A closing auction may be extended by a few minutes, and lists may trail its fills.
const SETTLING_SECONDS: i64 = 300;

/// Whether KRX's after-market usually trades at `clock`, which is `HHMMSS`.
pub(in crate::venues) fn is_after_market(clock: &str) -> bool {
    (AFTER_MARKET_OPEN..LAST_CLOSE).contains(&clock)
}

/// Whether the session of an order from today's list is surely over at the broker's time `now`.
pub(super) fn has_lapsed(row: &Row, now: Seoul) -> bool {
    let is_regular =
        row.exchange == "KRX" && now.at(&row.clock).is_some_and(|placed| Some(placed) < now.at(CLOSE));
    // On the day of the college exam the market closes an hour late. No broker's calendar names that day.
    let may_close_late = now.day().month() >= 11 && now.day().weekday() == Weekday::Thursday;
    let delay = SETTLING_SECONDS + if may_close_late { 3600 } else { 0 };
    let end = now.at(if is_regular { CLOSE } else { LAST_CLOSE });
    // One that was taken after the last close is for a session that we do not know.
    end.is_some_and(|end| now >= end.plus(delay) && now.at(&row.clock) < Some(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_lapses_only_once_its_own_session_is_surely_over() {
        for (exchange, placed, now, lapsed) in [
            ("KRX", "100000", "20270108 153459", false),
            ("KRX", "10:00:00", "20270108 153500", true),
            ("KRX", "100000", "20261119 163459", false),
            ("KRX", "100000", "20261119 163500", true),
            ("KRX", "160500", "20270108 195900", false),
            ("KRX", "160500", "20270108 200500", true),
            ("KRX", "203000", "20270108 230000", false),
            ("KRX", "", "20270108 170000", false),
            ("NXT", "100000", "20270108 170000", false),
            ("SOR", "100000", "20270108 170000", false),
            ("", "100000", "20270108 170000", false),
            ("NXT", "100000", "20270108 200500", true),
        ] {
            let row = Row { exchange: exchange.into(), clock: placed.into(), ..Row::default() };
            assert_eq!(has_lapsed(&row, Seoul::parse(now).unwrap()), lapsed, "{exchange} {placed} {now}");
        }
    }
}
