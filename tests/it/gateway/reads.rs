use moorline::sim::Venue::{Binance, Upbit};
use moorline::sim::{RestFault, Sim};

use super::bot::{Bot, now_ms};
use super::{arrived, pause_binance, quiet, serve};
use crate::support::{Rig, eventually, ms, secs};

#[test]
fn replies_come_back_as_the_venue_sent_them() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "");
    let numbers = r#"[{"trade_price":9.0E7, "volume":0.100000000000000000000000010}]"#;
    for (status, body) in [(200, numbers), (404, r#"{"error":{"name":404}}"#), (502, "<html>")] {
        rig.sim.script(Upbit, "GET", "/v1/ticker", 1, RestFault::reply(status, &[("x-odd", "kept")], body));
        let answer = bot.get("/v1/ticker?markets=KRW-BTC");
        assert_eq!(
            (answer.status, answer.header("x-odd"), answer.body.as_str()),
            (status, Some("kept"), body)
        );
    }
    assert!(bot.get("/v1/ticker?markets=KRW-BTC").header("remaining-req").unwrap().contains("group=ticker"));
    assert_eq!(arrived(&rig, Upbit, "/v1/ticker").len(), 4);
}

#[test]
fn four_bots_starting_at_once_stay_under_the_cap_and_nothing_goes_up_in_a_ban() {
    let rig = Rig::new(Sim::builder().quiet().limit(Binance, "weight", 150, secs(2)));
    let (_running, bot) = serve(&rig, Binance, "");
    pause_binance(&rig, &bot, 3);
    rig.sim.clear_score(Binance);
    let candles = (1..=100).map(|limit| format!("/api/v3/klines?symbol=BTCUSDT&interval=1m&limit={limit}"));
    let targets: Vec<_> = ["/api/v3/exchangeInfo".to_owned()].into_iter().chain(candles).collect();
    let calls =
        targets.iter().flat_map(|target| (0..4).map(move |number| format!("/bot/bot{number}{target}")));
    let sent: Vec<_> = calls.map(|target| bot.send("GET", &target, "")).collect();
    for (index, call) in sent.into_iter().enumerate() {
        let answer = call.answer();
        assert_eq!(answer.status, 200);
        assert_eq!(answer.json().as_array().map_or(0, Vec::len), index / 4);
    }
    assert_eq!(arrived(&rig, Binance, "/api/v3/klines").len(), 100, "identical waiting reads go out once");
    assert_eq!(rig.sim.score(Binance).throttled, 0);

    rig.sim.force_ban(Binance, secs(120));
    assert_eq!(bot.get("/api/v3/ping").status, 418);
    let before = rig.sim.requests(Binance).len();
    for target in &targets {
        let answer = bot.get(target);
        assert_eq!((answer.status, answer.json()["code"].as_i64()), (429, Some(-1003)));
        assert!((60..=122).contains(&answer.header("retry-after").unwrap().parse::<u64>().unwrap()));
    }
    assert_eq!(rig.sim.requests(Binance).len(), before);
}

#[test]
fn a_read_past_its_wait_gets_the_venues_throttle_format() {
    let rig = quiet();
    let (_running, bot) =
        serve(&rig, Upbit, "limits.ticker = { max = 1, per = \"1m\" }\nbots.read_wait = \"2s\"");
    assert_eq!(bot.get("/v1/ticker?markets=KRW-BTC").status, 200);
    let answer = bot.get("/v1/ticker?markets=KRW-ETH");
    assert_eq!((answer.status, answer.json()["error"]["name"].as_str()), (429, Some("too_many_requests")));
    assert!(answer.header("retry-after").is_some());
    assert_eq!(arrived(&rig, Upbit, "/v1/ticker").len(), 1);
}

#[test]
fn a_greedy_bot_does_not_starve_one_named_by_port_path_header_or_key() {
    let rig = quiet();
    rig.sim.add_key(Binance, "other", "other-key", "other-secret");
    let extra = "bots.ports.own = \"127.0.0.1:0\"\nlimits.weight = { max = 40, per = \"1s\" }";
    let (running, bot) = serve(&rig, Binance, extra);
    pause_binance(&rig, &bot, 2);
    let target = |limit| format!("/api/v3/klines?symbol=BTCUSDT&interval=1m&limit={limit}");
    let _greedy: Vec<_> = (100..400).map(|limit| bot.send("GET", &target(limit), "")).collect();
    let late = [
        Bot::at(running.gateway("binance", Some("own")).unwrap()).send("GET", &target(1), ""),
        bot.send("GET", &format!("/bot/by-path{}", target(2)), ""),
        bot.with("x-moorline-bot", "by-header").send("GET", &target(3), ""),
        bot.with("x-mbx-apikey", "other-key").send("GET", &target(4), ""),
    ];
    assert_eq!(late.map(|call| call.answer().status), [200; 4]);
    let order = arrived(&rig, Binance, "/api/v3/klines");
    let last =
        order.iter().rposition(|request| request.query.len() == "symbol=BTCUSDT&interval=1m&limit=1".len());
    assert!(last.unwrap() < 30, "the last of the four came in place {last:?}");
    eventually("each appears by name", || {
        let status = format!("{:?}", running.status());
        assert!(!status.contains("other-key"));
        ["\"own\"", "\"by-path\"", "\"by-header\"", "\"key-", "\"from-127.0.0.1\""]
            .iter()
            .all(|name| status.contains(name))
    });
}

#[test]
fn a_caller_that_hangs_up_before_its_turn_is_never_sent() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    pause_binance(&rig, &bot, 3);
    let order = "symbol=BTCUSDT&side=BUY&type=MARKET&quantity=0.001&recvWindow=60000";
    let gone =
        (bot.send("GET", "/api/v3/depth?symbol=BTCUSDT", ""), bot.binance("POST", "/api/v3/order", order));
    let patient = bot.send("GET", "/api/v3/avgPrice?symbol=BTCUSDT", "");
    std::thread::sleep(ms(300));
    drop(gone);
    assert_eq!(patient.answer().status, 200);
    assert_eq!(bot.get("/api/v3/ping").status, 200);
    assert!(arrived(&rig, Binance, "/api/v3/depth").is_empty() && rig.sim.orders(Binance).is_empty());
}

#[test]
fn twelve_signed_reads_with_a_one_second_window_are_served_after_ten_seconds_in_the_queue() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    pause_binance(&rig, &bot, 10);
    let stamped = now_ms();
    let sent: Vec<_> = (0..12).map(|_| bot.binance("GET", "/api/v3/account", "recvWindow=1000")).collect();
    for call in sent {
        let answer = call.answer();
        assert!(answer.status == 200 && answer.json()["balances"].is_array(), "{answer:?}");
    }
    let served = arrived(&rig, Binance, "/api/v3/account");
    assert_eq!(served.len(), 12);
    assert!(
        served
            .iter()
            .all(|request| request.venue_time > stamped + 9000 && request.query.contains("recvWindow=1000&"))
    );
}

#[test]
fn a_forged_stale_or_unsigned_private_call_is_never_signed() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    let (path, forger) = ("/api/v3/account", bot.with_key(&bot.key, "guess"));
    let genuine = format!("recvWindow=5000&timestamp={}", now_ms());
    let keyed = bot.with("x-mbx-apikey", &bot.key);
    for (call, code) in [
        (forger.binance("GET", path, "recvWindow=5000"), -1022),
        (
            keyed.send(
                "GET",
                &format!("{path}?omitZeroBalances=true&{genuine}&signature={}", bot.hmac(&genuine)),
                "",
            ),
            -1022,
        ),
        (bot.binance_at("GET", path, "recvWindow=1000", now_ms() - 3000), -1021),
        (bot.binance_at("GET", path, "recvWindow=1000", now_ms() + 60_000), -1021),
        (bot.binance_at("GET", path, "recvWindow=900000", now_ms() - 100_000), -1131),
        (bot.send("GET", path, ""), -2014),
        (keyed.send("POST", "/api/v3/order?symbol=BTCUSDT&side=BUY&type=MARKET&quantity=1", ""), -2014),
    ] {
        assert_eq!(call.answer().json()["code"], code);
    }
    assert!(arrived(&rig, Binance, path).is_empty() && arrived(&rig, Binance, "/api/v3/order").is_empty());
    assert_eq!(keyed.get(&format!("{path}?{genuine}")).status, 400);
    assert_eq!(arrived(&rig, Binance, path)[0].query, genuine, "a read with a key alone goes as it came");
}

#[test]
fn a_read_signed_with_an_ed25519_key_is_verified() {
    use base64::Engine;
    use ed25519_dalek::Signer;
    use ed25519_dalek::pkcs8::DecodePrivateKey;

    let (rig, pair) = (quiet(), rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap());
    rig.sim.add_public_key("main", "ed-key", &pair.public_key_pem()).unwrap();
    let credential = format!("credentials.ed = {{ key = \"ed-key\", secret = {:?} }}", pair.serialize_pem());
    let (_running, bot) = serve(&rig, Binance, &credential);
    let payload = format!("timestamp={}", now_ms());
    let status = |key: ed25519_dalek::SigningKey| {
        let signature = base64::prelude::BASE64_STANDARD.encode(key.sign(payload.as_bytes()).to_bytes());
        let escaped: String = url::form_urlencoded::byte_serialize(signature.as_bytes()).collect();
        bot.with("x-mbx-apikey", "ed-key")
            .get(&format!("/api/v3/account?{payload}&signature={escaped}"))
            .status
    };
    assert_eq!(status(ed25519_dalek::SigningKey::from_bytes(&[7; 32])), 400);
    assert_eq!(status(ed25519_dalek::SigningKey::from_pkcs8_der(&pair.serialize_der()).unwrap()), 200);
    assert_eq!(arrived(&rig, Binance, "/api/v3/account").len(), 1);
}

#[test]
fn an_upbit_token_goes_unchanged_and_once() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "");
    let signed = bot.with_token("");
    assert_eq!(signed.get("/v1/accounts").status, 200);
    assert_eq!(signed.get("/v1/accounts").json()["error"]["name"], "nonce_used");
    rig.sim.script(Upbit, "GET", "/v1/accounts", 1, RestFault::Reset);
    assert_eq!(bot.upbit("GET", "/v1/accounts", "").answer().status, 504);
    assert_eq!(bot.with_key(&bot.key, "guess").upbit("GET", "/v1/accounts", "").answer().status, 401);
    assert_eq!(bot.get("/v1/accounts").status, 401);
    assert_eq!(arrived(&rig, Upbit, "/v1/accounts").len(), 3);
}

#[test]
fn sapi_has_counters_of_its_own_and_futures_are_refused_by_name() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "limits.sapi = { max = 25, per = \"1m\" }");
    let path = "/sapi/v1/capital/config/getall";
    rig.sim.script(Binance, "GET", path, 9, RestFault::reply(200, &[], "[]"));
    let statuses = [(); 3].map(|()| bot.binance("GET", path, "recvWindow=5000").answer().status);
    assert_eq!(statuses, [200, 200, 429]);
    assert_eq!(bot.get("/api/v3/ping").status, 200);
    let refusal = bot.get("/fapi/v1/exchangeInfo");
    assert!(refusal.status == 400 && refusal.body.contains("/fapi is for Binance's futures"), "{refusal:?}");
    assert!(arrived(&rig, Binance, "/fapi/v1/exchangeInfo").is_empty());
}

#[test]
fn one_bot_may_have_over_a_thousand_connections_each_with_a_waiting_call() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    pause_binance(&rig, &bot, 5);
    let sent: Vec<_> = (0..1200).map(|_| bot.send("GET", "/api/v3/avgPrice?symbol=BTCUSDT", "")).collect();
    eventually("they are served", || !arrived(&rig, Binance, "/api/v3/avgPrice").is_empty());
    assert!(sent.into_iter().all(|call| call.answer().status == 200));
    assert!(arrived(&rig, Binance, "/api/v3/avgPrice").len() <= 200, "they did not wait together");
}

#[test]
fn a_custom_venues_calls_are_metered_and_go_as_they_came() {
    let rig = quiet();
    let toml = format!(
        r#"
        [venues.mine]
        kind = "custom"
        url = "{}"
        gateway = "127.0.0.1:0"
        credentials.main = {{ key = "sim-key", secret = "unused" }}
        [venues.mine.profile]
        unknown_call = {{ calls = 1 }}
        environments.live.rest = "http://127.0.0.1:9"
        limits.calls = {{ scope = "ip", max = 3, per = "1m" }}
        protocol.headers = {{ x-mbx-apikey = "{{key}}" }}
        "#,
        rig.sim.url()
    );
    let running = rig.start(&toml);
    let bot = Bot::at(running.gateway("mine", None).unwrap());
    assert!(bot.binance("POST", "/api/v3/order", "symbol=BTCUSDT").answer().body.contains("trading = true"));
    assert_eq!(bot.binance("GET", "/api/v3/account", "recvWindow=60000").answer().status, 200);
    assert_eq!([(); 2].map(|()| bot.get("/api/v3/ping").status), [200, 429]);
    assert_eq!(rig.sim.requests(Binance).len(), 2);
}
