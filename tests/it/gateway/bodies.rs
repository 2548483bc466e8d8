//! A body where the venue takes a query alone.

use moorline::sim::Venue::{Binance, Upbit};
use serde_json::json;

use super::bot::now_ms;
use super::orders::{assert_not_sent, order};
use super::other_keys::stranger;
use super::{quiet, serve};

#[test]
fn binance_gets_no_body_with_a_get() {
    let rig = quiet();
    let (_running, listed) = serve(&rig, Binance, "");
    for body in ["{}", "null", "symbol=ETHUSDT"] {
        let answer = listed.send("GET", "/api/v3/ticker/price?symbol=BTCUSDT", body).answer();
        assert_eq!(answer.json()["symbol"], "BTCUSDT");
    }
    for bot in [stranger(&rig, Binance, &listed), listed] {
        let query = format!("timestamp={}", now_ms());
        let call = |signed_body: &str, body| {
            let target = format!(
                "/api/v3/openOrders?{query}&signature={}",
                bot.hmac(&format!("{query}{signed_body}"))
            );
            bot.with("x-mbx-apikey", &bot.key).send("GET", &target, body).answer()
        };
        assert_eq!(call("", "{}").status, 200);
        assert_not_sent(&call("symbol=BTCUSDT", "symbol=BTCUSDT"), "in the query");
    }
    assert!(rig.sim.requests(Binance).iter().all(|request| request.body.is_empty()));
}

#[test]
fn upbit_gets_the_parameters_of_a_query_or_a_cancel_in_the_query_with_the_token_still_valid() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "");
    let id = order(&bot, Upbit, "0.01").json()["uuid"].as_str().unwrap().to_owned();
    let one = format!("uuid={id}");
    let as_json = json!({ "uuid": id }).to_string();
    for (method, target, hashed, body) in [
        ("GET", "/v1/order", &one, &one),
        ("GET", &format!("/v1/order?{one}"), &one, &as_json),
        ("GET", "/v1/orders/uuids", &format!("uuids[]={id}"), &json!({ "uuids[]": [id] }).to_string()),
        ("DELETE", "/v1/order", &one, &as_json),
    ] {
        let answer = bot.with_token(hashed).send(method, target, body).answer();
        assert!(answer.status == 200 && answer.body.contains(&id), "{method} {target}: {answer:?}");
    }
    assert!(
        rig.sim.requests(Upbit).iter().all(|request| request.method == "POST" || request.body.is_empty())
    );
}
