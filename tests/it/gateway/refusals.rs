//! The venue's own reason reaches a bot, with the venue's name, and each refusal shows as a problem.

use moorline::Running;
use moorline::sim::Venue::{Binance, Kis, Kiwoom, Ls, Upbit};
use moorline::sim::{Frame, Sockets};
use moorline::status::Trouble;
use serde_json::json;

use super::bot::now_ms;
use super::brokers::{approval, kis_register, options};
use super::streams::{account, trades};
use super::{quiet, serve};
use crate::support::{eventually, secs};

#[test]
fn a_refused_subscription_has_the_venues_reason() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Binance, "stream.pong_within = '60s'");
    let mut socket = trades(&bot, Binance);
    rig.sim.lose_acks(Binance, 1);
    socket.say(json!({ "method": "SUBSCRIBE", "params": ["ethusdt@aggTrade"], "id": "b" }));
    eventually("it reaches the venue", || rig.sim.sockets(Binance)[0].topics.len() == 2);
    let refusal = r#"{"error":{"code":4,"msg":"Too many subscriptions"},"id":2}"#;
    rig.sim.push_frame(Binance, Sockets::All, Frame::Text(refusal.into()));
    let reason = socket.next()["error"]["msg"].to_string();
    assert!(reason.contains("binance") && reason.contains("Too many subscriptions"), "{reason}");
    running.stop();

    rig.sim.set_rules(Kis, |rules| rules.subscription_cap = 1);
    let (running, bot) = serve(&rig, Kis, options(Kis));
    let mut socket = bot.dial("/tryitout").unwrap();
    let [_, refused] =
        ["005930", "000660"].map(|symbol| kis_register(&mut socket, &approval(&bot), "H0STCNT0", symbol));
    assert!(refused["msg1"].as_str().unwrap().contains("kis: OPSP0008"), "{refused}");
    assert_shown(&running, "OPSP0008");
}

#[test]
fn a_socket_that_stays_down_is_closed_with_the_venues_reason() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "bots.stream_wait = '2s'");
    rig.sim.refuse_handshakes(Upbit, true);
    let mut socket = bot.dial("/websocket/v1").unwrap();
    socket.say(json!([{ "ticket": "t" }, { "type": "trade", "codes": ["KRW-BTC"] }]));
    let reason = socket.closing();
    assert!(reason.contains("upbit") && reason.contains("503"), "{reason}");
}

#[test]
fn the_gateways_own_refusal_names_the_venue_once() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "limits.ticker = { max = 1, per = '1m' }");
    let [_, refusal] = [(); 2].map(|()| bot.get("/v1/ticker?markets=KRW-BTC"));
    assert_eq!(refusal.body.matches("upbit").count(), 1, "{refusal:?}");
}

#[test]
fn upbits_teapot_behind_a_bots_socket_is_a_ban() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "");
    let mut socket = trades(&bot, Upbit);
    let teapot = r#"{"error":{"name":"I'm a teapot","message":"Try again after 600 seconds."}}"#;
    rig.sim.clear_score(Upbit);
    rig.sim.push_frame(Upbit, Sockets::All, Frame::Text(teapot.into()));
    let reason = socket.closing();
    assert!(reason.contains("upbit") && reason.contains("teapot"), "{reason}");
    eventually("the ban is logged", || rig.logs.lines("ban").concat().contains("wait=10m"));

    let mut socket = bot.dial("/websocket/v1").unwrap();
    socket.say(json!([{ "ticket": "t" }, { "type": "trade", "codes": ["KRW-BTC"] }]));
    assert_eq!(bot.get("/v1/ticker?markets=KRW-BTC").status, 429);
    std::thread::sleep(secs(2));
    assert_eq!((rig.sim.score(Upbit).dials, rig.sim.requests(Upbit).len()), (0, 0));
}

#[track_caller]
fn assert_shown(running: &Running, why: &str) {
    eventually(why, || {
        let problems = running.status().problems;
        problems.iter().any(|problem| problem.kind == Trouble::CallRefused && problem.detail.contains(why))
    });
}

#[test]
fn a_wrong_signature_or_timestamp_at_binance_is_a_problem() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Binance, "");
    bot.with_key(&bot.key, "typo").binance("GET", "/api/v3/account", "a=1").answer();
    assert_shown(&running, "Signature");
    bot.binance_at("GET", "/api/v3/account", "a=1", now_ms() - 30_000).answer();
    assert_shown(&running, "recvWindow");
    assert!(account(&bot.with_key(&bot.key, "typo"), Binance).is_none());
    assert_shown(&running, "Signature");
}

#[test]
fn a_request_that_is_refused_on_a_socket_that_stays_open_is_a_problem() {
    let ls =
        json!({ "header": { "token": "old", "tr_type": "3" }, "body": { "tr_cd": "S3_", "tr_key": "1" } });
    for (venue, path, request, why) in [
        (Ls, "/websocket", ls, "the token is not valid"),
        (Kiwoom, "/api/dostk/websocket", json!({ "trnm": "REG" }), "log in first"),
        (Binance, "/ws-api/v3", json!({ "id": 1, "method": "order.place" }), "by REST"),
    ] {
        let rig = quiet();
        let (running, bot) = serve(&rig, venue, "");
        let mut socket = bot.dial(path).unwrap();
        socket.say(request);
        assert_shown(&running, why);
    }
}

#[test]
fn a_permit_that_is_asked_for_wrongly_is_a_problem_that_quotes_nothing_of_it() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Upbit, "");
    bot.post("/moorline/permits", &json!({ "method": "GET", "path": "/v1/accounts", "credential": "mian" }));
    assert_shown(&running, "`credential`");
    bot.post("/moorline/permits", &json!({ "method": "GET", "path": "/", "headers": "Bearer private" }));
    assert_shown(&running, "malformed");
    assert!(!format!("{:?}", running.status()).contains("Bearer private"));
}
