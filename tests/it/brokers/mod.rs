//! The Korean brokers, custom venues, and what all five trading venues must do alike.

use moorline::sim::{ACCOUNT_NUMBER, HTS_ID, PAPER_KEY, PAPER_SECRET, Sim, SimBuilder, Venue};
use moorline::{Decimal, Event, Events, FeedState, NewOrder, Order, OrderId, OrderState, Request, Side};

use crate::support::{Rig, events_until, eventually, secs};

/// A test of each of these functions at each of these venues.
macro_rules! at_each {
    ($venues:tt $($test:ident),+ $(,)?) => { $(at_each!(@one $venues $test);)+ };
    (@one [$($name:ident: $venue:ident),+] $test:ident) => {
        mod $test {
            $(#[test]
            fn $name() {
                super::$test(moorline::sim::Venue::$venue);
            })+
        }
    };
}

macro_rules! at_each_broker {
    ($($test:ident),+ $(,)?) => { at_each!([kis: Kis, kiwoom: Kiwoom, ls: Ls] $($test),+); };
}

mod calls;
mod caps;
mod conformance;
mod custom;
mod orders;
mod streams;
mod tokens;

const SAMSUNG: &str = "005930";

fn quiet() -> SimBuilder {
    Sim::builder().quiet()
}

/// A venue with a key that may trade, and no market hours unless `extra` gives some.
fn settings(rig: &Rig, venue: Venue, extra: &str) -> String {
    let hours = if extra.contains("hours") { "" } else { "hours = \"always\"" };
    let account = match venue {
        Venue::Kis if extra.contains("hts_id") => format!("credentials.main.account = \"{ACCOUNT_NUMBER}\""),
        Venue::Kis => {
            format!("credentials.main.account = \"{ACCOUNT_NUMBER}\"\ncredentials.main.hts_id = \"{HTS_ID}\"")
        }
        _ => String::new(),
    };
    rig.trading(venue, &format!("{hours}\n{account}\n{extra}"))
}

fn on_paper(rig: &Rig, venue: Venue) -> String {
    let quoted = |text: &str| format!("\"{text}\"");
    settings(rig, venue, "environment = \"paper\"")
        .replace(&quoted(moorline::sim::KEY), &quoted(PAPER_KEY))
        .replace(&quoted(moorline::sim::SECRET), &quoted(PAPER_SECRET))
}

/// A cheap read that is different for each `n`, so that none are merged.
fn read(venue: Venue, n: usize) -> Request {
    let request = match venue {
        Venue::Binance => {
            return Request::get("/api/v3/aggTrades").param("symbol", "BTCUSDT").param("limit", n + 1);
        }
        Venue::Upbit => {
            return Request::get("/v1/trades/ticks").param("market", "KRW-BTC").param("count", n + 1);
        }
        Venue::Kis => Request::get("/uapi/domestic-stock/v1/quotations/inquire-price")
            .header("tr_id", "FHKST01010100")
            .params_from([("FID_COND_MRKT_DIV_CODE", "J"), ("FID_INPUT_ISCD", SAMSUNG)]),
        Venue::Kiwoom => {
            Request::post("/api/dostk/stkinfo").header("api-id", "ka10001").param("stk_cd", SAMSUNG)
        }
        _ => Request::post("/stock/market-data").header("tr_cd", "t1102").param("shcode", SAMSUNG),
    };
    request.header("x-n", n).deadline(secs(120))
}

/// A buy that is far enough below the market to rest.
fn resting(venue: Venue) -> NewOrder {
    let (size, price) = match venue {
        Venue::Binance => (Decimal::new(1, 3), 50_000),
        Venue::Upbit => (Decimal::new(1, 3), 70_000_000),
        _ => (Decimal::TEN, 60_000),
    };
    NewOrder::limit(Side::Buy, crate::support::symbol(venue), size, price.into()).deadline(secs(30))
}

#[track_caller]
fn until_feed(events: &mut Events, state: FeedState) -> Vec<Event> {
    events_until(
        events,
        state.as_str(),
        |event| matches!(event, Event::Feed(change) if change.state == state),
    )
}

/// The order once it is in `state`, and the events up to then.
#[track_caller]
fn until_order(events: &mut Events, id: &OrderId, state: OrderState) -> (Order, Vec<Event>) {
    let reached = |order: &Order| order.id == *id && (order.state == state || order.state.is_final());
    let seen =
        events_until(events, state.as_str(), |event| matches!(event, Event::Order(order) if reached(order)));
    let Some(Event::Order(order)) = seen.last() else { unreachable!() };
    assert_eq!(order.state, state, "{order:?}");
    ((**order).clone(), seen)
}

fn fills(events: &[Event]) -> Vec<(Decimal, Decimal)> {
    events
        .iter()
        .filter_map(|event| if let Event::Fill(fill) = event { Some((fill.size, fill.price)) } else { None })
        .collect()
}

fn topics(rig: &Rig, venue: Venue) -> Vec<String> {
    rig.sim.sockets(venue).into_iter().flat_map(|socket| socket.topics).collect()
}

#[track_caller]
fn until_topics(rig: &Rig, venue: Venue, count: usize) {
    eventually("the registrations", || topics(rig, venue).len() == count);
}
