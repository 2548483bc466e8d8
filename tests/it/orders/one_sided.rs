//! Orders in a book that has bids and no asks, as a stock has at its upper limit.

use moorline::sim::Frame;

use super::trader::*;

/// From now on the stream and REST both show only this bid.
fn show_only_a_bid(market: &Market, bid: Decimal) {
    let row =
        format!(r#"[{{"symbol":"BTCUSDT","bidPrice":"{bid}","bidQty":"9","askPrice":"0","askQty":"0"}}]"#);
    market.sim.script(
        Venue::Binance,
        "GET",
        "/api/v3/ticker/bookTicker",
        u32::MAX,
        RestFault::reply(200, &[], &row),
    );
    let quote = format!(r#"{{"u":900000000,"s":"BTCUSDT","b":"{bid}","B":"9","a":"0","A":"0"}}"#);
    market.sim.push_frame(Venue::Binance, Sockets::All, Frame::Text(quote));
}

#[test]
fn the_caps_value_a_sale_by_the_side_that_is_left() {
    let market = Market::new(Venue::Binance);
    let mut trader = market.trader(&market.value_cap("max_order_value", 2));
    trader.subscribe("binance", Channel::Quotes, ["BTCUSDT"]);
    trader.until_feed(FeedState::Live);
    show_only_a_bid(&market, market.price(100));
    trader.until_feed(FeedState::Stale);
    trader.outcome(NewOrder::market(Sell, "BTCUSDT", SIZE), Filled);
    let refusal = trader.refusal(NewOrder::market(Sell, "BTCUSDT", SIZE * dec!(10)));
    assert!(refusal.to_string().contains("max_order_value"), "{refusal}");
}

#[test]
fn a_dry_runs_resting_sale_fills_when_a_lone_bid_reaches_it() {
    let market = Market::new(Venue::Binance);
    let mut trader = market.trader("dry_run = true\ndry_run_balances = { BTC = 1 }");
    let id = trader.outcome(market.limit(Sell, 105), Open).id;
    eventually("quotes are streamed", || {
        market.sim.sockets(Venue::Binance).iter().any(|socket| !socket.topics.is_empty())
    });
    show_only_a_bid(&market, market.price(110));
    trader.until(&id, Filled);
}
