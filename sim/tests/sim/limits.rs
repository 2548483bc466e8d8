use std::io::ErrorKind;
use std::time::Duration;

use moorline_sim::Venue::{Binance, Upbit};
use moorline_sim::{BanPolicy, RestFault, RetryAfter, Sim, ThrottleBody, WindowModel};

use crate::wire::{HOUR, connect, eventually, exchange, get, quiet};

const TICKER: &str = "/v1/ticker?markets=KRW-BTC";
const STRICT: BanPolicy =
    BanPolicy { tolerance: 2, length: HOUR, extend_on_hit: false, grace: Duration::ZERO };

#[test]
fn every_model_admits_the_limit_then_throttles_then_bans() {
    for model in WindowModel::ALL {
        let sim = Sim::builder().window_model(Upbit, model).limit(Upbit, "ticker", 3, 8_000 * HOUR);
        let sim = sim.ban_policy(Upbit, STRICT).start().unwrap();
        assert_eq!(get(&sim, TICKER).header("remaining-req"), Some("group=ticker; min=180; sec=2"));
        let statuses: Vec<u16> = (0..7).map(|_| get(&sim, TICKER).status).collect();
        assert_eq!(statuses, [200, 200, 429, 429, 429, 418, 418], "{model:?}");
        let score = sim.score(Upbit);
        assert_eq!((score.admitted, score.throttled, score.banned, score.violations), (3, 3, 2, 4));
    }
}

#[test]
fn a_client_that_waits_as_told_is_admitted() {
    let sim = Sim::builder().window_model(Binance, WindowModel::Sliding).ban_policy(Binance, STRICT);
    let sim = sim.limit(Binance, "weight", 20, Duration::from_secs(2)).start().unwrap();
    let info = get(&sim, "/api/v3/exchangeInfo");
    assert_eq!(info.header("x-mbx-used-weight-2s"), Some("20"));
    assert_eq!(info.json["rateLimits"][0]["intervalNum"], 2);
    let refusal =
        (0..100).map(|_| get(&sim, "/api/v3/exchangeInfo")).find(|reply| reply.status == 429).unwrap();
    std::thread::sleep(Duration::from_secs(refusal.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!(get(&sim, "/api/v3/exchangeInfo").status, 200);
    assert_eq!(sim.score(Binance).violations, 0);
}

#[test]
fn weight_depends_on_parameters_and_surcharges() {
    let sim = quiet();
    sim.set_surcharge(Binance, "/api/v3/ping", 6);
    for call in ["ticker/24hr?symbol=BTCUSDT", "ticker/24hr", "depth?symbol=BTCUSDT&limit=501", "ping"] {
        assert_eq!(get(&sim, &format!("/api/v3/{call}")).status, 200);
    }
    assert_eq!(sim.requests(Binance).iter().map(|request| request.cost).collect::<Vec<_>>(), [2, 80, 50, 7]);
}

#[test]
fn a_request_inside_a_forced_wait_is_banned() {
    let sim = Sim::builder().ban_policy(Binance, STRICT).start().unwrap();
    sim.force_throttle(Binance, Duration::from_secs(30));
    let reply = get(&sim, "/api/v3/ping");
    assert_eq!((reply.status, reply.header("retry-after")), (429, Some("30")));
    sim.set_retry_after(Binance, RetryAfter::Absent);
    let reply = get(&sim, "/api/v3/time");
    assert_eq!((reply.status, reply.header("retry-after")), (418, None));
    assert!(reply.text.contains("banned until "));
    assert_eq!(sim.score(Binance).violations, 1);
}

#[test]
fn a_hidden_limit_and_the_origin_rule_refuse_early() {
    let sim =
        Sim::builder().limit(Upbit, "ticker", 10, HOUR).limit(Upbit, "origin", 1, HOUR).start().unwrap();
    sim.set_hidden_limit(Upbit, "ticker", Some(1)).unwrap();
    sim.set_upbit_throttle_body(ThrottleBody::Text);
    assert!(get(&sim, TICKER).header("remaining-req").unwrap().ends_with("sec=9"));
    assert_eq!(get(&sim, TICKER).text, "Too many API requests.");
    let from_a_page =
        || exchange(connect(&sim), "GET /v1/market/all", "origin: null\r\n", "").unwrap().status;
    assert_eq!([from_a_page(), from_a_page(), get(&sim, "/v1/market/all").status], [200, 429, 200]);
}

#[test]
fn the_neighbour_spends_and_is_refused() {
    let sim = Sim::builder().window_model(Binance, WindowModel::Sliding).start().unwrap();
    sim.set_neighbour(Binance, "weight", 0.3).unwrap();
    eventually(|| sim.neighbour(Binance).admitted >= 3);
    assert!(sim.used(Binance, "weight").unwrap() >= 3);
    assert_eq!(sim.neighbour(Binance).refused, 0);
    sim.spend(Binance, "weight", 6_000).unwrap();
    eventually(|| !sim.neighbour(Binance).refused_at.is_empty());
}

#[test]
fn scripted_faults_come_in_turn() {
    let sim = quiet();
    let script = |fault| sim.script(Binance, "GET", "/api/v3/time", 1, fault);
    [RestFault::reply(403, &[("x-odd", "1")], "<html>"), RestFault::Reset].into_iter().for_each(script);
    [RestFault::Withhold, RestFault::StallBody].into_iter().for_each(script);
    let reply = get(&sim, "/api/v3/time");
    assert_eq!((reply.status, reply.header("x-odd"), reply.text.as_str()), (403, Some("1"), "<html>"));
    let failure = |stream| exchange(stream, "GET /api/v3/time", "", "").unwrap_err().kind();
    assert_eq!(failure(connect(&sim)), ErrorKind::ConnectionReset);
    for _ in 0..2 {
        let stream = connect(&sim);
        stream.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        assert!(matches!(failure(stream), ErrorKind::WouldBlock | ErrorKind::TimedOut));
    }
    eventually(|| sim.score(Binance).admitted == 4);
    assert_eq!(get(&sim, "/api/v3/time").status, 200);
}

#[test]
fn the_control_route_injects_and_scores() {
    let sim = quiet();
    let post =
        |target: &str| exchange(connect(&sim), &format!("POST /sim/fault/{target}"), "", "").unwrap().status;
    assert_eq!([post("ban?venue=upbit"), post("nonsense"), post("rate?per_second=-1")], [200, 400, 400]);
    assert_eq!([get(&sim, TICKER).status, get(&sim, "/api/v3/ping").status], [418, 200]);
    assert_eq!(get(&sim, "/sim/score").json["upbit"]["banned"], 1);
}

#[test]
fn a_wrong_name_is_an_error_that_lists_the_right_ones() {
    let error = Sim::builder().limit(Binance, "wieght", 1, HOUR).start().unwrap_err();
    assert!(error.to_string().contains("weight, raw_requests"), "{error}");
}
