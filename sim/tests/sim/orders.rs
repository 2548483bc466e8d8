use std::time::Duration;

use moorline_sim::Venue::{Binance, Upbit};
use moorline_sim::{ACCOUNT, Balance, KEY, OrderFault, OrderState, Sim, Venue};
use serde_json::json;

use crate::wire::{
    HOUR, Socket, binance, binance_signature, eventually, exact, get, quiet, try_binance, upbit,
};

const PLACE: &str = "POST /api/v3/order";
const RESTING: &str = "symbol=BTCUSDT&side=BUY&type=LIMIT&timeInForce=GTC&quantity=0.01&price=50000";
const MARKET: &str = "symbol=BTCUSDT&side=BUY&type=MARKET&quantity=0.01&newClientOrderId=m";
const BID: &str = "market=KRW-BTC&side=bid&ord_type=limit&price=80000000&volume=0.002";

fn holds(sim: &Sim, venue: Venue, asset: &str, free: &str, locked: &str) {
    assert_eq!(
        sim.balance(venue, ACCOUNT, asset).unwrap(),
        Balance { free: exact(free), locked: exact(locked) }
    );
}

#[test]
fn a_binance_order_locks_fills_and_is_reported() {
    let sim = quiet();
    sim.set_balance(Binance, ACCOUNT, "USDT", exact("600")).unwrap();
    let mut events = Socket::dial(&sim, "/ws-api/v3").unwrap();
    let now = sim.venue_time(Binance);
    let signature = binance_signature(&format!("apiKey={KEY}&recvWindow=60000&timestamp={now}"));
    let params = json!({ "timestamp": now, "recvWindow": 60_000, "apiKey": KEY, "signature": signature });
    events.send(json!({ "id": 1, "method": "userDataStream.subscribe.signature", "params": params }));
    assert_eq!(events.json()["result"]["subscriptionId"], 0);

    let named = format!("{RESTING}&newClientOrderId=a");
    let placed = binance(&sim, PLACE, &named);
    assert_eq!((placed.header("x-mbx-order-count-10s"), sim.requests(Binance)[0].cost), (Some("1"), 0));
    holds(&sim, Binance, "USDT", "100", "500");
    assert_eq!(binance(&sim, PLACE, &named).json["msg"], "Duplicate order sent.");
    assert!(binance(&sim, PLACE, RESTING).text.contains("insufficient balance"));
    assert_eq!(binance(&sim, PLACE, &format!("{RESTING}.001")).json["msg"], "Filter failure: PRICE_FILTER");

    sim.fill_order(Binance, "BTCUSDT", "a", Some(exact("0.004"))).unwrap();
    sim.set_price(Binance, "BTCUSDT", exact("49000")).unwrap();
    let reports =
        (0..6).map(|_| events.json()["event"].take()).filter(|event| event["e"] == "executionReport");
    assert_eq!(
        reports.map(|event| event["X"].clone()).collect::<Vec<_>>(),
        ["NEW", "PARTIALLY_FILLED", "FILLED"]
    );
    holds(&sim, Binance, "USDT", "100", "0");
    holds(&sim, Binance, "BTC", "100000.00999", "0");
    assert_eq!(binance(&sim, "GET /api/v3/myTrades", "symbol=BTCUSDT").json[1]["qty"], "0.00600000");
    assert_eq!(binance(&sim, "DELETE /api/v3/openOrders", "symbol=BTCUSDT").json["code"], -2011);
    assert_eq!(get(&sim, "/api/v3/userDataStream").status, 410);
}

#[test]
fn immediate_and_post_only_orders_keep_their_terms() {
    let sim = quiet();
    let (ask, available) = sim.book(Binance, "BTCUSDT").unwrap().asks[0];
    let buy = |kind| {
        binance(&sim, PLACE, &format!("symbol=BTCUSDT&side=BUY&quantity=1&price={ask}&type={kind}")).json
    };
    assert_eq!(buy("LIMIT_MAKER")["code"], -2010);
    assert_eq!(
        [&buy("LIMIT&timeInForce=FOK")["status"], &buy("LIMIT&timeInForce=IOC")["status"]],
        ["EXPIRED"; 2]
    );
    assert_eq!(
        sim.orders(Binance).iter().map(|order| order.filled).collect::<Vec<_>>(),
        [exact("0"), available]
    );
    holds(&sim, Binance, "USDT", &(exact("100000000") - ask * available).to_string(), "0");
}

#[test]
fn a_lost_reply_hides_an_order_that_a_resend_doubles() {
    let sim = quiet();
    sim.set_query_lag(Binance, Duration::from_secs(2));
    sim.fault_next_order(Binance, OrderFault::ExecutedThenError);
    sim.fault_next_order(Binance, OrderFault::DroppedThenError);
    sim.fault_next_order(Binance, OrderFault::ExecutedThenReset);
    let query = || binance(&sim, "GET /api/v3/order", "symbol=BTCUSDT&origClientOrderId=m").json;
    let reply = binance(&sim, PLACE, MARKET);
    assert_eq!((reply.status, &reply.json["code"], &query()["code"]), (504, &json!(-1007), &json!(-2013)));
    eventually(|| query()["status"] == "FILLED");
    assert_eq!((binance(&sim, PLACE, MARKET).status, sim.orders(Binance).len()), (504, 1));
    assert!(try_binance(&sim, PLACE, MARKET).is_err());
    assert_eq!(
        sim.orders(Binance).iter().map(|order| order.state).collect::<Vec<_>>(),
        [OrderState::Filled; 2]
    );
}

#[test]
fn the_order_limit_spares_reads() {
    let sim = Sim::builder().limit(Binance, "orders", 1, 8_000 * HOUR).start().unwrap();
    assert_eq!(binance(&sim, PLACE, RESTING).status, 200);
    let refusal = binance(&sim, PLACE, RESTING);
    assert_eq!(
        (refusal.status, &refusal.json["code"], refusal.header("retry-after")),
        (429, &json!(-1015), None)
    );
    assert_eq!(binance(&sim, "GET /api/v3/openOrders", "symbol=BTCUSDT").json.as_array().unwrap().len(), 1);
}

#[test]
fn upbit_burns_identifiers_and_cancels_twenty_at_a_time() {
    let sim = Sim::builder().quiet().limit(Upbit, "order", 100, HOUR).start().unwrap();
    let refusal = |query: String| upbit(&sim, "POST /v1/orders", &query).json["error"]["name"].take();
    assert_eq!(refusal(format!("{}&identifier=x", BID.replace("80000000", "80000001"))), "invalid_price_bid");
    assert_eq!(refusal(format!("{BID}&identifier=x")), "duplicated_identifier");
    (0..25).for_each(|_| assert_eq!(upbit(&sim, "POST /v1/orders", BID).json["locked"], "160080"));
    assert_eq!(upbit(&sim, "GET /v1/orders/open", "limit=10&page=3").json.as_array().unwrap().len(), 5);
    assert_eq!(upbit(&sim, "DELETE /v1/orders/open", "").json["success"]["count"], 20);
    holds(&sim, Upbit, "KRW", "99999199600", "800400");
    assert_eq!(upbit(&sim, "GET /v1/orders/closed", "state=cancel").json.as_array().unwrap().len(), 20);
}

#[test]
fn upbit_repeats_events_and_caps_private_sockets() {
    let sim = Sim::builder().quiet().limit(Upbit, "websocket-connect", 100, HOUR).start().unwrap();
    let mut sockets: Vec<_> = (0..5).map(|_| Socket::dial(&sim, "/websocket/v1/private").unwrap()).collect();
    assert_eq!(Socket::dial(&sim, "/websocket/v1/private").err(), Some(429));
    sockets[0].send(json!([{ "ticket": "a" }, { "type": "myOrder" }]));
    eventually(|| sim.sockets(Upbit)[0].topics == ["myOrder"]);
    sim.fault_next_order(Upbit, OrderFault::RepeatedEvents);
    upbit(&sim, "POST /v1/orders", "market=KRW-BTC&side=bid&ord_type=price&price=10000&identifier=b");
    let states: Vec<_> = (0..6).map(|_| sockets[0].json()["state"].take()).collect();
    assert_eq!(states, ["wait", "wait", "trade", "cancel", "trade", "cancel"]);
    let order = upbit(&sim, "GET /v1/order", "identifier=b").json;
    assert_eq!(order["executed_volume"], "0.0001111");
    assert_eq!(order["trades"][0]["uuid"], sim.orders(Upbit)[0].fills[0].id);
}

#[test]
fn a_seed_repeats_its_random_faults() {
    let statuses = |seed| {
        let sim = Sim::builder().seed(seed).start().unwrap();
        sim.set_order_faults(Binance, &[(OrderFault::ExecutedThenError, 0.5)]);
        (0..30).map(|_| binance(&sim, PLACE, RESTING).status).collect::<Vec<_>>()
    };
    assert_eq!(statuses(1), statuses(1));
    assert_ne!(statuses(1), statuses(2));
}

#[test]
fn a_cancel_renames_a_binance_order_and_leaves_its_strategy_id() {
    let sim = quiet();
    binance(&sim, PLACE, &format!("{RESTING}&newClientOrderId=a&strategyId=7"));
    binance(&sim, "DELETE /api/v3/order", "symbol=BTCUSDT&origClientOrderId=a&newClientOrderId=b");
    assert_eq!(binance(&sim, "GET /api/v3/order", "symbol=BTCUSDT&origClientOrderId=a").json["code"], -2013);
    let listed = &binance(&sim, "GET /api/v3/allOrders", "symbol=BTCUSDT").json[0];
    assert_eq!((&listed["clientOrderId"], &listed["strategyId"]), (&json!("b"), &json!(7)));
}

#[test]
fn upbits_usdt_ticks_fall_with_each_decade() {
    let sim = Sim::builder().quiet().symbols(Upbit, ["USDT-BTC"]).start().unwrap();
    for (on_tick, off_tick) in [("100.01", "100.001"), ("9.999", "9.9999"), ("0.01001", "0.010001")] {
        let bid = |price| format!("market=USDT-BTC&side=bid&ord_type=limit&price={price}&volume=100");
        assert_eq!(upbit(&sim, "POST /v1/orders/test", &bid(on_tick)).status, 201);
        assert_eq!(
            upbit(&sim, "POST /v1/orders/test", &bid(off_tick)).json["error"]["name"],
            "invalid_price_bid"
        );
    }
}
