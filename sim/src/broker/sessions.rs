//! The sessions of a day on KRX, which apply while the rule `sessions` is on.

use std::time::Duration;

use crate::core::candles::{DAY, MINUTE, SEOUL};
use crate::core::exchange::Exchange;
use crate::core::orders::OrderState;
use crate::core::rules::BrokerRules;

const FIRST_ORDERS: i64 = 8 * 60 + 30;
const CLOSE: i64 = 15 * 60 + 30;
const LAST_CLOSE: i64 = 20 * 60;

#[derive(Clone, Copy, PartialEq)]
pub enum Session {
    Regular,
    AfterMarket,
}

fn minute_of_day(time: i64) -> i64 {
    (time + SEOUL).rem_euclid(DAY) / MINUTE
}

fn close(rules: &BrokerRules) -> i64 {
    CLOSE + if rules.late_close { 60 } else { 0 }
}

/// The session that takes orders at `time`, if one does.
pub fn at(rules: &BrokerRules, time: i64) -> Option<Session> {
    match minute_of_day(time) {
        minute if (FIRST_ORDERS..close(rules)).contains(&minute) => Some(Session::Regular),
        minute if (close(rules) + 30..LAST_CLOSE).contains(&minute) => Some(Session::AfterMarket),
        _ => None,
    }
}

pub fn is_closing_auction(rules: &BrokerRules, minute_start: i64) -> bool {
    rules.sessions && minute_of_day(minute_start) == close(rules)
}

/// Nothing trades while the closing auction collects orders, or from it to the after-market.
pub fn is_break(rules: &BrokerRules, minute_start: i64) -> bool {
    let from_close = minute_of_day(minute_start) - close(rules);
    rules.sessions && (-10..30).contains(&from_close) && from_close != 0
}

/// Ends the open orders whose session is over.
pub fn lapse_orders(exchange: &mut Exchange) {
    if !exchange.rules.sessions {
        return;
    }
    let now = exchange.now();
    let is_over = |placed: i64| {
        let same_day = (placed + SEOUL).div_euclid(DAY) == (now.millis + SEOUL).div_euclid(DAY);
        !same_day || at(&exchange.rules, placed) != at(&exchange.rules, now.millis)
    };
    let listed = (0..exchange.desk.accounts.all.len()).flat_map(|account| exchange.desk.listed(account));
    let lapsed: Vec<_> = listed
        .filter(|order| is_over(order.created()))
        .map(|order| (order.serial, order.terms.symbol))
        .collect();
    for (serial, symbol) in lapsed {
        exchange.desk.close(serial, OrderState::Expired, &exchange.market.symbols[symbol], now);
    }
    if exchange.rules.lapsed_orders_stay_listed {
        exchange.desk.events.clear();
    }
    exchange.publish_order_events(Duration::ZERO);
}
