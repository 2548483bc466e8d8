//! Nothing of the gateway's own holds back a bot's cancel.

use moorline::sim::Venue::{Binance, Kis, Kiwoom, Ls};
use moorline::sim::{OrderFault, RestFault, Venue};
use serde_json::{Value, json};

use super::bot::{Bot, now_ms};
use super::brokers::{kis_call, logged_in, options, token};
use super::orders::{assert_not_sent, order};
use super::other_keys::{await_start, broker_write, signed, stranger, was_sent};
use super::permits::ask;
use super::{arrived, pause_binance, quiet, serve};
use crate::support::{eventually, ms};

const ORDER: &str = "symbol=BTCUSDT&side=BUY&type=LIMIT&timeInForce=GTC&price=30000&quantity=0.001";
const READ_ONLY_AND_CAPPED: &str = "bots.other_keys = 'read'\ncredentials.main.max_open_orders = 0";

#[test]
fn binances_other_cancels_pass_a_halt_a_cap_a_read_only_setting_and_spent_reads() {
    let rig = quiet();
    let (_running, bot) =
        serve(&rig, Binance, &format!("{READ_ONLY_AND_CAPPED}\nlimits.sapi = {{ max = 250, per = '1m' }}"));
    assert_eq!(rig.command("halt").wait(), Some(0));
    let read = || signed(&bot, Binance, "GET", "/sapi/v1/margin/account", "a=1");
    assert!(was_sent(&read()) && !was_sent(&read()));
    for caller in [&bot, &stranger(&rig, Binance, &bot)] {
        for (method, path) in [
            ("DELETE", "/sapi/v1/margin/order"),
            ("DELETE", "/sapi/v1/margin/openOrders"),
            ("DELETE", "/sapi/v1/margin/orderList"),
            ("DELETE", "/sapi/v1/algo/spot/order"),
            ("DELETE", "/sapi/v1/algo/futures/order"),
            ("POST", "/sapi/v1/convert/limit/cancelOrder"),
        ] {
            let answer = signed(caller, Binance, method, path, "symbol=BTCUSDT");
            assert!(was_sent(&answer), "{path}: {answer:?}");
            assert_eq!(ask(&bot, method, path).status, 200);
        }
        assert!(!was_sent(&signed(caller, Binance, "POST", "/sapi/v1/margin/order", ORDER)));
    }
}

#[test]
fn a_throttle_on_a_sapi_read_holds_back_no_margin_cancel() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    let throttle = RestFault::reply(429, &[("retry-after", "50")], r#"{"code":-1003}"#);
    rig.sim.script(Binance, "GET", "/sapi/v1/margin/account", 1, throttle);
    assert_eq!(signed(&bot, Binance, "GET", "/sapi/v1/margin/account", "a=1").status, 429);
    let answer = signed(&bot, Binance, "DELETE", "/sapi/v1/margin/order", "symbol=BTCUSDT");
    assert!(was_sent(&answer), "{answer:?}");
}

/// A broker's code, its path, a body that cancels, and one that orders under the same code if there is one.
fn broker_cancels(venue: Venue) -> Vec<(&'static str, String, Value, Option<Value>)> {
    let only = |code, path: &str| (code, path.to_owned(), json!({}), None);
    let kis = |code, market: &str, name: &str| {
        let body = |kind| json!({ "RVSE_CNCL_DVSN_CD": kind });
        (code, format!("/uapi/{market}/v1/trading/{name}"), body("02"), Some(body("01")))
    };
    let abroad = ["TTTS1003U", "TTTS0309U", "TTTS0302U", "TTTS0306U", "TTTS0312U", "VTTS1003U"];
    let converts = |flag| json!({ "FM_MKPR_CVSN_YN": flag });
    let us_order = |kind| json!({ "COSAT00301InBlock1": { "OrdPtnCode": kind } });
    match venue {
        Kis => (abroad.map(|code| kis(code, "overseas-stock", "order-rvsecncl")).into_iter())
            .chain([
                kis("TTTS6038U", "overseas-stock", "daytime-order-rvsecncl"),
                kis("TTTO1103U", "domestic-futureoption", "order-rvsecncl"),
                kis("TTTC0953U", "domestic-bond", "order-rvsecncl"),
                only("TTTT3017U", "/uapi/overseas-stock/v1/trading/order-resv-ccnl"),
                only("CTSC0009U", "/uapi/domestic-stock/v1/trading/order-resv-rvsecncl"),
                (
                    "OTFM3003U",
                    "/uapi/overseas-futureoption/v1/trading/order-rvsecncl".into(),
                    converts("N"),
                    Some(converts("Y")),
                ),
            ])
            .collect(),
        Kiwoom => vec![
            only("kt10009", "/api/dostk/crdordr"),
            only("kt50003", "/api/dostk/ordr"),
            only("ust20003", "/api/us/ordr"),
        ],
        _ => vec![
            only("CFOAT00300", "/futureoption/order"),
            only("CIDBT01000", "/overseas-futureoption/order"),
            ("COSAT00301", "/overseas-stock/order".into(), us_order("08"), Some(us_order("02"))),
        ],
    }
}

#[test]
fn the_brokers_other_cancels_pass_a_halt_a_cap_and_a_read_only_setting_and_their_amends_do_not() {
    for (venue, header) in [(Kis, "tr_id"), (Kiwoom, "api-id"), (Ls, "tr_cd")] {
        let rig = quiet();
        let (_running, listed) = serve(&rig, venue, &format!("{}\n{READ_ONLY_AND_CAPPED}", options(venue)));
        assert_eq!(rig.command("halt").wait(), Some(0));
        for bot in [stranger(&rig, venue, &listed), listed] {
            let bot = kis_call(&logged_in(&bot, &token(&bot, venue).unwrap()), "");
            for (code, path, cancel, amend) in broker_cancels(venue) {
                let bot = bot.with(header, code);
                let answer = bot.post(&path, &cancel);
                assert!(was_sent(&answer), "{code}: {answer:?}");
                assert!(amend.is_none_or(|amend| !was_sent(&bot.post(&path, &amend))), "{code}");
            }
            let twice = r#"{"COSAT00301InBlock1":{"OrdPtnCode":"02","OrdPtnCode":"08"}}"#;
            let answer = bot.with(header, "COSAT00301").send("POST", "/overseas-stock/order", twice).answer();
            assert!(answer.body.contains("twice"), "{answer:?}");
        }
    }
}

#[test]
fn when_the_venues_clock_jumps_a_cancel_goes_and_an_order_has_the_clock_read_again() {
    for jump in [30_000, -30_000] {
        let rig = quiet();
        let (_running, bot) = serve(&rig, Binance, "");
        let id = order(&bot, Binance, "0.001").json()["orderId"].clone();
        eventually("both first readings are done", || arrived(&rig, Binance, "/api/v3/time").len() >= 2);
        assert_eq!(bot.get("/api/v3/ping").status, 200);
        rig.sim.set_clock_offset(Binance, jump);
        let call =
            |method, query: &str| bot.binance_at(method, "/api/v3/order", query, now_ms() + jump).answer();
        let cancelled = call("DELETE", &format!("symbol=BTCUSDT&orderId={id}"));
        assert_eq!(cancelled.status, 200, "{cancelled:?}");
        eventually("an order goes", || call("POST", ORDER).status == 200);
    }
}

#[test]
fn a_bot_with_a_wrong_clock_has_ours_read_only_now_and_then_and_the_venue_judges_its_cancel() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    let began = std::time::Instant::now();
    let stale = |method| bot.binance_at(method, "/api/v3/order", ORDER, now_ms() - 30_000).answer();
    for _ in 0..50 {
        assert_not_sent(&stale("POST"), "-1021");
    }
    assert!(arrived(&rig, Binance, "/api/v3/time").len() as u64 <= 3 + began.elapsed().as_secs());
    assert!(was_sent(&stale("DELETE")));
    assert_not_sent(
        &signed(&bot.with_key(&bot.key, "guess"), Binance, "DELETE", "/api/v3/order", "a=1"),
        "-1022",
    );
}

#[test]
fn a_cancel_outwaits_read_wait_and_its_own_time_window() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "bots.read_wait = '1s'");
    eventually("calls go", || bot.get("/api/v3/ping").status == 200);
    pause_binance(&rig, &bot, 3);
    let other = stranger(&rig, Binance, &bot);
    let sent =
        [&bot, &other].map(|bot| bot.binance("DELETE", "/api/v3/order", "symbol=BTCUSDT&recvWindow=500"));
    let permit = bot.post("/moorline/permits", &json!({ "method": "DELETE", "path": "/api/v3/order" }));
    assert_eq!(permit.status, 200);
    assert!(sent.into_iter().all(|call| was_sent(&call.answer())));
}

#[test]
fn a_cancel_goes_while_the_gateway_is_stopping() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Binance, "");
    rig.sim.fault_next_order(Binance, OrderFault::ExecutedThenLate(ms(4000)));
    let _holds_up_the_stop = bot.binance("POST", "/api/v3/order", ORDER);
    eventually("it is booked", || !rig.sim.orders(Binance).is_empty());
    let stop = std::thread::spawn(move || running.stop());
    eventually("the stop has begun", || bot.get("/api/v3/ping").body.contains("it is stopping"));
    assert_eq!(signed(&bot, Binance, "DELETE", "/api/v3/openOrders", "symbol=BTCUSDT").status, 200);
    assert_eq!(
        [ask(&bot, "DELETE", "/api/v3/order").status, ask(&bot, "POST", "/api/v3/order").status],
        [200, 503]
    );
    stop.join().unwrap();
}

#[test]
fn a_cancel_with_a_token_of_its_own_waits_for_none_of_ours() {
    for venue in Venue::BROKERS {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, options(venue));
        await_start(&rig, venue);
        let direct = Bot::at(rig.sim.address());
        let own = token(&direct, venue).unwrap();
        rig.sim.script(
            venue,
            "POST",
            if venue == Kis { "/oauth2/tokenP" } else { "/oauth2/token" },
            9,
            RestFault::Withhold,
        );
        assert!(was_sent(&broker_write(&logged_in(&bot, &own), venue, true)), "{venue:?}");
        assert_eq!(
            (rig.sim.score(venue).token_requests, rig.sim.score(venue).bad_tokens),
            (1, 0),
            "{venue:?}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_cancel_goes_when_every_connection_is_taken() {
    let rig = quiet();
    rig.write(&rig.trading(moorline::sim::Venue::Upbit, super::ANY_PORT));
    let (_process, bot) = super::run_binary(&rig);
    rlimit::increase_nofile_limit(20_000).unwrap();
    let idle: Vec<_> = (0..10_000).map(|_| bot.send_head("POST", "/v1/orders", 1)).collect();
    let read = bot.get("/v1/ticker?markets=KRW-BTC");
    assert!(read.status == 429 && read.body.contains("connections"), "{read:?}");
    assert!(was_sent(&signed(&bot, moorline::sim::Venue::Upbit, "DELETE", "/v1/order", "uuid=1")));
    drop(idle);
    eventually("reads go again", || bot.get("/v1/ticker?markets=KRW-BTC").status == 200);
}

#[test]
fn a_bots_refused_timestamps_put_no_clock_readings_among_the_cancels() {
    let rig = quiet();
    let (_running, listed) = serve(&rig, Binance, "");
    let other = stranger(&rig, Binance, &listed);
    let began = std::time::Instant::now();
    for (bot, method) in [(&listed, "DELETE"), (&other, "DELETE"), (&other, "GET")].repeat(20) {
        let answer = bot.binance_at(method, "/api/v3/order", "symbol=BTCUSDT", now_ms() + 30_000).answer();
        assert!(was_sent(&answer) && answer.body.contains("-1021"), "{answer:?}");
    }
    let readings = arrived(&rig, Binance, "/api/v3/time").len() as u64;
    assert!(readings <= 3 + began.elapsed().as_secs(), "{readings}");
}
