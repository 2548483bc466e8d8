use moorline::sim::{ACCOUNT, KEY, RestFault, SECRET, Sim, Venue};
use moorline::{CallError, Client, NotSent, Request, Response, Running};

use crate::support::{Rig, eventually, secs};

fn ticker() -> Request {
    Request::get("/v1/ticker").param("markets", "KRW-BTC")
}

fn test_order() -> Request {
    Request::post("/api/v3/order/test")
        .param("symbol", "BTCUSDT")
        .param("side", "BUY")
        .param("type", "MARKET")
        .param("quantity", "0.001")
}

fn start(rig: &Rig, toml: &str) -> (Running, Client) {
    let running = rig.start(toml);
    let client = running.client("test").0;
    (running, client)
}

fn arrivals(rig: &Rig, venue: Venue, path: &str) -> usize {
    rig.sim.requests(venue).iter().filter(|request| request.path == path).count()
}

#[test]
fn the_venue_accepts_each_kind_of_signature() {
    let rig = Rig::new(Sim::builder());
    let ed25519 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    rig.sim.add_public_key(ACCOUNT, "ed-key", &ed25519.public_key_pem()).unwrap();
    rig.sim.add_public_key(ACCOUNT, "rsa-key", include_str!("../../fixtures/rsa-test-key.pub.pem")).unwrap();
    let keys = format!(
        "credentials.ed = {{ key = 'ed-key', secret = {:?} }}\ncredentials.rsa = {{ key = 'rsa-key', secret = {:?} }}",
        ed25519.serialize_pem(),
        include_str!("../../fixtures/rsa-test-key.pem"),
    );
    let (_running, client) =
        start(&rig, &(rig.trading(Venue::Binance, &keys) + &rig.trading(Venue::Upbit, "")));
    for venue in ["binance", "binance/ed", "binance/rsa", "upbit"] {
        assert!(!client.balances(venue).wait().unwrap().is_empty(), "{venue}");
    }
    let awkward = Request::get("/v1/orders/closed")
        .param("states[]", "done")
        .param("start_time", "2027-01-01T00:00:00+09:00");
    client.request("upbit", awkward).wait().unwrap();
}

#[test]
fn odd_replies_give_typed_errors_with_an_excerpt_and_an_odd_header_fails_nothing() {
    let rig = Rig::new(Sim::builder());
    let (_running, client) = start(&rig, &rig.public(Venue::Upbit, ""));
    let reply = |times, status, headers: &[(&str, &str)], body: &str| {
        rig.sim.script(Venue::Upbit, "GET", "/v1/ticker", times, RestFault::reply(status, headers, body));
        client.request("upbit", ticker()).wait()
    };
    for header in [
        &[][..],
        &[("Remaining-Req", "sec=banana")],
        &[("Remaining-Req", "group=; sec=99999999999999999999999")],
    ] {
        assert_eq!(reply(1, 200, header, "[]").unwrap().body(), b"[]");
    }
    let html = reply(1, 403, &[], &format!("<html>Forbidden{}", "!".repeat(9000)));
    assert!(
        matches!(html, Err(CallError::Rejected(ref why)) if why.message.starts_with("<html>Forb") && why.message.len() == 200)
    );
    let Err(CallError::RetriesExhausted { attempts: 3, last }) = reply(3, 502, &[], "") else { panic!() };
    assert!(matches!(*last, CallError::Unknown(ref cause) if cause.contains("502")), "{last}");
    let Err(CallError::RetriesExhausted { attempts: 3, last }) = reply(3, 429, &[], "Too many API requests.")
    else {
        panic!()
    };
    assert!(matches!(*last, CallError::Throttled { status: 429, .. }), "{last}");
    assert_eq!(arrivals(&rig, Venue::Upbit, "/v1/ticker"), 3 + 1 + 3 + 3);
    assert!(
        rig.logs.lines("throttle").iter().all(|line| line.contains("WARN"))
            && !rig.logs.lines("throttle").is_empty()
    );
}

#[test]
fn a_read_is_retried_and_a_write_never_is() {
    let rig = Rig::new(Sim::builder());
    let (_running, client) = start(&rig, &rig.trading(Venue::Binance, ""));
    let elsewhere = format!("{}/api/v3/ping", rig.sim.url());
    let faults = [
        RestFault::Reset,
        RestFault::reply(503, &[], ""),
        RestFault::reply(307, &[("Location", &elsewhere)], ""),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        rig.sim.script(Venue::Binance, "POST", "/api/v3/order/test", 1, fault);
        let outcome = client.request("binance", test_order()).wait();
        assert_eq!(matches!(outcome, Err(CallError::Unknown(_))), index < 2, "{outcome:?}");
        assert_eq!(arrivals(&rig, Venue::Binance, "/api/v3/order/test"), index + 1);
    }
    assert_eq!(arrivals(&rig, Venue::Binance, "/api/v3/ping"), 0, "a redirect is not followed");
    rig.sim.script(Venue::Binance, "GET", "/api/v3/ping", 2, RestFault::Reset);
    client.request("binance", Request::get("/api/v3/ping")).wait().unwrap();
    assert_eq!(arrivals(&rig, Venue::Binance, "/api/v3/ping"), 3);
}

#[test]
fn errors_tell_not_sent_rejected_and_a_bad_credential_apart() {
    let rig = Rig::new(Sim::builder());
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let wrong = format!("credentials.wrong = {{ key = '{KEY}', secret = 'not-the-secret' }}");
    let down = rig.trading(Venue::Binance, "kind = 'binance'").replace("venues.binance", "venues.down");
    let (_running, client) = start(
        &rig,
        &(rig.trading(Venue::Binance, &wrong) + &down.replace(&rig.sim.url(), &format!("http://{closed}"))),
    );
    assert!(matches!(
        client.request("down", test_order()).wait(),
        Err(CallError::NotSent(NotSent::Unreachable(_)))
    ));
    let unknown_symbol =
        client.request("binance", Request::get("/api/v3/depth").param("symbol", "NO&limit=5000")).wait();
    assert!(matches!(unknown_symbol, Err(CallError::Rejected(_))), "{unknown_symbol:?}");
    assert!(
        rig.sim.requests(Venue::Binance).iter().any(|request| request.query == "symbol=NO%26limit%3D5000")
    );
    assert!(
        matches!(client.balances("binance/wrong").wait(), Err(CallError::BadCredential(why)) if why.code == "-1022")
    );
    for path in ["@example.invalid/", "/api/v3/depth?limit=5000", "/api/v3/ping/../depth"] {
        assert!(matches!(
            client.request("binance", Request::get(path)).wait(),
            Err(CallError::NotSent(NotSent::Invalid(_)))
        ));
    }
}

#[test]
fn writes_need_trading_and_moving_money_needs_withdrawals_too() {
    let rig = Rig::new(Sim::builder());
    let key = format!("key = '{KEY}', secret = '{SECRET}'");
    let keys = format!(
        "credentials.reader = {{ {key} }}\ncredentials.banker = {{ {key}, trading = true, withdrawals = true }}"
    );
    let (_running, client) = start(&rig, &rig.trading(Venue::Upbit, &keys));
    let needs = |venue, request| match client.request(venue, request).wait() {
        Err(CallError::NotSent(NotSent::Forbidden(why))) => why,
        other => panic!("{other:?}"),
    };
    for request in
        [Request::post("/v1/orders"), Request::delete("/v1/order"), Request::post("/v1/withdraws/coin")]
    {
        assert!(
            needs("upbit/reader", request).contains("`trading = true` in [venues.upbit.credentials.reader]")
        );
    }
    for path in ["/v1/withdraws/coin", "/v1/pockets/transfers", "/v1/Withdraws/coin", "/v1/something/new"] {
        assert!(needs("upbit", Request::post(path)).contains("`withdrawals = true`"));
    }
    assert!(rig.sim.requests(Venue::Upbit).iter().all(|request| request.method == "GET"));
    let _ =
        client.request("upbit/banker", Request::post("/v1/withdraws/coin").param("currency", "BTC")).wait();
    assert_eq!(arrivals(&rig, Venue::Upbit, "/v1/withdraws/coin"), 1);
}

#[test]
fn a_secret_that_the_venue_echoes_reaches_no_error() {
    let rig = Rig::new(Sim::builder());
    let (_running, client) = start(&rig, &rig.trading(Venue::Binance, ""));
    rig.sim.script(
        Venue::Binance,
        "GET",
        "/api/v3/account",
        1,
        RestFault::reply(400, &[], format!("bad header {KEY}")),
    );
    let error = format!("{:?}", client.balances("binance").wait().unwrap_err());
    assert!(error.contains("bad header [hidden]") && !error.contains(KEY), "{error}");
}

#[test]
fn telemetry_collects_readings_and_warns_once_when_a_quota_runs_low() {
    let rig = Rig::new(Sim::builder());
    let (running, client) = start(&rig, &(rig.trading(Venue::Binance, "") + &rig.public(Venue::Upbit, "")));
    let order = test_order()
        .params()
        .iter()
        .fold(Request::post("/api/v3/order"), |order, (name, value)| order.param(name, value));
    client.request("binance", order).wait().unwrap();
    rig.sim.script(
        Venue::Upbit,
        "GET",
        "/v1/ticker",
        3,
        RestFault::reply(200, &[("Remaining-Req", "group=ticker; sec=0")], "[]"),
    );
    (0..3).for_each(|_| drop(client.request("upbit", ticker()).wait().unwrap()));

    eventually("the readings", || {
        running.status().quotas.get("upbit/ip/ticker/1s").is_some_and(|quota| quota.readings == 3)
    });
    let quotas = running.status().quotas;
    assert_eq!((quotas["upbit/ip/ticker/1s"].used, quotas["binance/ip/weight/1m"].max), (10, 6000));
    assert_eq!(quotas["binance/account:main/orders/10s"].used, 1);
    assert_eq!(rig.logs.lines("quota_low").len(), 1);
}

#[test]
fn a_bare_permit_counts_and_a_ban_reported_for_it_pauses_everyone() {
    let rig = Rig::new(Sim::builder());
    let (_running, client) = start(
        &rig,
        &rig.public(Venue::Upbit, "limits.unlisted = { max = 2, per = '1h' }\nutilization = 1.0"),
    );
    let permit = || client.permit("upbit", Request::get("/v1/something")).wait();
    permit().unwrap().give_back();
    (0..2).for_each(|_| permit().unwrap().report(Response::new(200, [], "")));
    assert!(
        matches!(permit(), Err(CallError::NotSent(NotSent::Deadline { retry_in })) if retry_in > secs(3000))
    );

    client.permit("upbit", ticker()).wait().unwrap().report(Response::new(418, [("Retry-After", "900")], ""));
    eventually("the ban is logged as an error", || {
        rig.logs.lines("ban").iter().any(|line| line.contains("ERROR"))
    });
    let refused = client.request("upbit", Request::get("/v1/orderbook")).wait();
    assert!(
        matches!(refused, Err(CallError::NotSent(NotSent::Deadline { retry_in })) if retry_in > secs(800))
    );
}
