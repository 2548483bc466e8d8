//! Candles and tickers: splits, the closing auction, today's date, and zeros in place of prices.

use moorline::sim::{RestFault, Venue};
use moorline::{Candle, Channel, Decimal, Event, Interval, Timestamp};
use serde_json::json;

use super::{SAMSUNG, quiet, settings};
use crate::support::{Rig, events_until};

fn candles(rig: &Rig, venue: Venue, interval: Interval, from: &str, to: &str) -> Vec<Candle> {
    let running = rig.start(&settings(rig, venue, ""));
    let time = |text: &str| format!("{text}+09:00").parse::<Timestamp>().unwrap();
    let (client, _) = running.client("test");
    // LS's list of symbols tells us the simulator's date.
    client.instrument(venue.name(), SAMSUNG).wait().unwrap();
    client.candles(venue.name(), SAMSUNG, interval, time(from), time(to)).wait().unwrap()
}

#[test]
fn kiwooms_days_are_adjusted_for_a_split_after_the_range() {
    let clock = quiet().clock(Venue::Kiwoom, "2026-11-02T10:00:00+09:00", 0.0);
    let rig = Rig::new(clock.rules(Venue::Kiwoom, |rules| rules.split = Some(("20260601".into(), 50))));
    // That is more than a page ago.
    let days = candles(&rig, Venue::Kiwoom, Interval::DAY, "2024-03-04T09:00", "2024-03-09T09:00");
    assert_eq!(days.len(), 5);
    assert!(days.iter().all(|day| day.high < 100_000.into()), "{days:?}");
}

#[test]
fn the_closing_auction_is_the_candle_of_half_past_three_at_every_broker() {
    for venue in Venue::BROKERS {
        let clock = quiet().clock(venue, "2026-11-02T15:45:00+09:00", 0.0);
        let rig = Rig::new(clock.rules(venue, |rules| rules.sessions = true));
        let minutes = candles(&rig, venue, Interval::MINUTE, "2026-11-02T15:18", "2026-11-02T15:40");
        let starts = Vec::from_iter(minutes.iter().map(|minute| minute.start.strftime("%H:%M").to_string()));
        assert_eq!(starts, ["06:18", "06:19", "06:30"], "{venue:?}");
    }
}

#[test]
fn on_a_day_that_closes_late_ls_has_an_ordinary_minute_before_half_past_three() {
    let clock = quiet().clock(Venue::Ls, "2026-11-19T16:45:00+09:00", 0.0);
    let rig = Rig::new(clock.rules(Venue::Ls, |rules| (rules.sessions, rules.late_close) = (true, true)));
    let minutes = candles(&rig, Venue::Ls, Interval::MINUTE, "2026-11-19T15:20", "2026-11-19T16:40");
    assert_eq!(minutes.len(), 61);
    assert_eq!(minutes[60].start.strftime("%H:%M").to_string(), "07:30");
}

#[test]
fn ls_is_asked_for_today_by_nines() {
    let clock = quiet().clock(Venue::Ls, "2026-11-02T10:00:00+09:00", 0.0);
    let rig = Rig::new(clock.rules(Venue::Ls, |rules| rules.today_needs_nines = true));
    assert_eq!(candles(&rig, Venue::Ls, Interval::MINUTE, "2026-11-02T09:10", "2026-11-02T09:20").len(), 10);
}

#[test]
fn a_halted_days_zeros_are_not_prices_and_an_odd_row_costs_no_other() {
    let rig = Rig::new(quiet());
    let day = |date: &str, close: &str, others: &str| json!({ "dt": date, "cur_prc": close, "open_pric": others, "high_pric": others, "low_pric": others, "trde_qty": "0" });
    let rows = [
        day("20261105", "71000", "0"),
        day("20261104", "0", "0"),
        day("20261103", "?", "?"),
        day("20261102", "70000", "70000"),
    ];
    let body = json!({ "return_code": 0, "stk_dt_pole_chart_qry": rows }).to_string();
    rig.sim.script(Venue::Kiwoom, "POST", "ka10081", 10, RestFault::reply(200, &[], body));
    let days = candles(&rig, Venue::Kiwoom, Interval::DAY, "2026-11-02T09:00", "2026-11-06T09:00");
    let prices = Vec::from_iter(days.iter().map(|day| [day.open, day.high, day.low, day.close]));
    assert_eq!(prices, [[Decimal::from(70_000); 4], [Decimal::from(71_000); 4]]);
    assert!(!rig.logs.lines("row_unreadable").is_empty());
}

#[test]
fn before_the_days_first_trade_a_ticker_is_flat_at_the_last_price() {
    let rig = Rig::new(quiet());
    rig.sim.refuse_handshakes(Venue::Kiwoom, true);
    super::spoil(&rig, Venue::Kiwoom, SAMSUNG, "open_pric high_pric low_pric", "0");
    let running = rig.start(&settings(&rig, Venue::Kiwoom, ""));
    let (client, mut events) = running.client("test");
    client.subscribe("kiwoom", Channel::Ticker, [SAMSUNG]);
    let seen = events_until(&mut events, "a ticker", |event| matches!(event, Event::Ticker(_)));
    let Some(Event::Ticker(ticker)) = seen.last() else { unreachable!() };
    assert_eq!([ticker.open, ticker.high, ticker.low], [Decimal::from(70_000); 3]);
}
