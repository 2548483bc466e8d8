use moorline::sim::Venue::Upbit;
use serde_json::json;

use super::bot::{Answer, Bot};
use super::{quiet, serve};
use crate::support::eventually;

pub(super) fn ask(bot: &Bot, method: &str, path: &str) -> Answer {
    bot.post("/moorline/permits", &json!({ "method": method, "path": path, "wait_ms": 1000 }))
}

fn address(permit: &Answer) -> String {
    format!("/moorline/permits/{}", permit.json()["permit"].as_str().unwrap())
}

#[test]
fn a_permit_spends_the_same_quota_as_a_call_unless_it_is_given_back() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "limits.unlisted = { max = 1, per = \"1m\" }");
    let unused = address(&ask(&bot, "GET", "/v1/other"));
    assert_eq!(bot.send("DELETE", &unused, "").answer().status, 200);
    let used = address(&ask(&bot, "GET", "/v1/other"));
    assert_eq!([(); 2].map(|()| bot.post(&used, &json!({ "status": 200 })).status), [200, 404]);
    let refused = ask(&bot, "GET", "/v1/other");
    assert!(refused.status == 429 && refused.header("retry-after").is_some(), "{refused:?}");
    assert_eq!(bot.get("/v1/other").status, 429);
    assert_eq!(bot.post("/moorline/permits", &json!({ "path": 7 })).status, 400);
}

#[test]
fn a_reported_ban_pauses_everyone() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "");
    let permit = address(&ask(&bot, "GET", "/v1/ticker"));
    assert_eq!(bot.post(&permit, &json!({ "status": 418, "headers": { "Retry-After": "600" } })).status, 200);
    eventually("the ban is known", || !rig.logs.lines("ban").is_empty());
    let answer = bot.get("/v1/orderbook?markets=KRW-BTC");
    assert!(answer.status == 429 && answer.header("retry-after").unwrap().parse::<u64>().unwrap() > 500);
}

#[test]
fn a_permit_that_is_never_reported_counts_as_spent_and_then_expires() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "timeout = \"1s\"\nlimits.ticker = { max = 1, per = \"1s\" }");
    let began = std::time::Instant::now();
    let forgotten = address(&ask(&bot, "GET", "/v1/ticker"));
    eventually("the quota comes back", || ask(&bot, "GET", "/v1/ticker").status == 200);
    assert!(began.elapsed().as_secs() >= 3, "two timeouts and a window");
    assert_eq!(bot.post(&forgotten, &json!({ "status": 200 })).status, 404);
}

#[test]
fn halt_covers_permits_for_orders() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "");
    assert_eq!(ask(&bot, "POST", "/v1/orders").status, 200);
    assert_eq!(rig.command("halt").wait(), Some(0));
    assert_eq!((ask(&bot, "POST", "/v1/orders").status, ask(&bot, "DELETE", "/v1/order").status), (403, 200));
}
