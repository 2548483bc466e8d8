//! The manual's Rust fragments, as printed, with what they need to compile. They are never run.
#![expect(dead_code, unused_variables)]

use moorline::prelude::*;
use moorline::sim::{MarketHours, Sim, SimError, Venue};

fn orders(cx: &mut Context, size: Decimal, price: Decimal) {
    let id = cx.place("upbit", NewOrder::limit(Side::Buy, "KRW-BTC", size, price).label("level 3"));
    cx.cancel(&id);
    // What follows arrives in `on_order` and `on_fill`.
}

fn brokers(cx: &mut Context) {
    let quote = Request::post("/api/dostk/stkinfo").header("api-id", "ka10001").param("stk_cd", "005930");
    let reply = cx.request("kiwoom", quote);
}

fn kis() -> Request {
    Request::get("/uapi/overseas-price/v1/quotations/price")
        .header("tr_id", "HHDFS00000300")
        .params_from([("AUTH", ""), ("EXCD", "NAS"), ("SYMB", "AAPL")])
}

fn feeds(cx: &mut Context) {
    cx.subscribe_candles("binance", Interval::MINUTE, ["BTCUSDT"], 20);
}

fn custom(cx: &mut Context) {
    let reply = cx.request("mine", Request::get("/v1/depth").param("market", "abc"));
    cx.subscribe("mine", Channel::Raw, ["trades.abc"]); // messages come to `on_raw`
}

fn simulator() -> Result<(), SimError> {
    use moorline::sim::{Sim, Sockets, Venue, WindowModel};
    use std::time::Duration;

    let sim = Sim::builder()
        .window_model(Venue::Upbit, WindowModel::Sliding)
        .delay(Duration::from_millis(3), Duration::from_millis(20))
        .trade_rate(Venue::Upbit, "KRW-BTC", 200.0)
        .start()?;
    // Run the client against sim.url(), then:
    sim.reset_sockets(Venue::Upbit, Sockets::All);
    assert_eq!(sim.score(Venue::Upbit).throttled, 0);
    Ok(())
}

fn simulated_brokers() -> Result<(), SimError> {
    let sim = Sim::builder()
        .clock(Venue::Kis, "2027-01-08T15:29:00+09:00", 20_000.0)
        .market_hours(Venue::Kis, MarketHours::FollowClock)
        .start()?;
    sim.set_rules(Venue::Kis, |rules| (rules.records_per_frame, rules.extra_fields) = (4, 3));
    Ok(())
}
