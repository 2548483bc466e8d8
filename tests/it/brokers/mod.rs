//! The Korean brokers, custom venues, and what all five trading venues must do alike.

use moorline::sim::{ACCOUNT_NUMBER, HTS_ID, PAPER_KEY, PAPER_SECRET, Sim, SimBuilder, Venue};
use moorline::{
    Channel, Client, Decimal, Event, Events, FeedState, NewOrder, Order, OrderId, OrderState, Request,
    Running, Side,
};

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

mod balances;
mod calls;
mod cancels;
mod caps;
mod charts;
mod conformance;
mod custom;
mod halts;
mod keys;
mod odd_rows;
mod order_types;
mod orders;
mod sessions;
mod streams;
mod tokens;

const SAMSUNG: &str = "005930";
const NAVER: &str = "035420";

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

/// A runtime whose order notices are live.
fn listening(rig: &Rig, venue: Venue, extra: &str) -> (Running, Client, Events) {
    let running = rig.start(&settings(rig, venue, extra));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Orders, [""; 0]);
    until_feed(&mut events, FeedState::Live);
    client.unsubscribe(venue.name(), Channel::Orders, [""; 0]);
    (running, client, events)
}

/// The name of the same thing at KIS, Kiwoom and LS.
fn at_broker<T>(venue: Venue, [kis, kiwoom, ls]: [T; 3]) -> T {
    match venue {
        Venue::Kis => kis,
        Venue::Kiwoom => kiwoom,
        _ => ls,
    }
}

/// From now on, the symbol's rows in every list have this text in these fields.
fn spoil(rig: &Rig, venue: Venue, symbol: &str, fields: &str, text: &str) {
    let odd = fields.split_whitespace().map(|field| (symbol.into(), field.into(), text.into())).collect();
    rig.sim.set_rules(venue, |rules| rules.odd_rows = odd);
}

/// A raw call that buys ten shares, as the broker's type `kind`.
fn raw_buy(venue: Venue, kind: &str, symbol: &str, price: u32) -> Request {
    match venue {
        Venue::Kis => Request::post("/uapi/domestic-stock/v1/trading/order-cash")
            .header("tr_id", "TTTC0012U")
            .params_from([("PDNO", symbol), ("ORD_DVSN", kind), ("ORD_QTY", "10")])
            .param("ORD_UNPR", price),
        Venue::Kiwoom => Request::post("/api/dostk/ordr").header("api-id", "kt10000").json(serde_json::json!({
            "dmst_stex_tp": "KRX", "stk_cd": symbol, "ord_qty": "10", "ord_uv": price.to_string(), "trde_tp": kind,
        })),
        _ => Request::post("/stock/order").header("tr_cd", "CSPAT00601").json(serde_json::json!({
            "CSPAT00601InBlock1": {
                "IsuNo": format!("A{symbol}"), "OrdQty": 10, "OrdPrc": price, "BnsTpCode": "2",
                "OrdprcPtnCode": kind, "OrdCndiTpCode": "0",
            },
        })),
    }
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
