use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::venue::{
    Count, Decoded, Item, Key, Profile, Protocol, Reach, Signal, Throttle, Venue, Verdict,
};
use moorline_actors::{Event, Request, Response, Side};
use rust_decimal::dec;

use super::Binance;
use super::signing::ApiKey;
use super::stream::MarketStream;
use crate::settings::venue::parse_profile;

/// Binance's published example secret and order.
const SECRET: &str = "NhqPtmdSJYdKjVHjA7PZj4Mge3R5YNiP1e3UZjInClVN65XAbvqqM6A7H5fATj0j";
const ORDER: &str = "side=BUY&type=LIMIT&timeInForce=GTC&quantity=1&price=0.1&recvWindow=5000";
const PAYLOAD: &str = "symbol=LTCBTC&side=BUY&type=LIMIT&timeInForce=GTC&quantity=1&price=0.1&recvWindow=5000&timestamp=1499827319559";

fn key(secret: &str) -> ApiKey {
    ApiKey::new(&"key".into(), &secret.into()).unwrap()
}

fn with_params(request: Request, query: &str) -> Request {
    query
        .split('&')
        .filter_map(|pair| pair.split_once('='))
        .fold(request, |request, (name, value)| request.param(name, value))
}

#[test]
fn hmac_signatures_match_the_published_vectors() {
    for (symbol, signature) in [
        ("LTCBTC", "c8db56825ae71d6d79447849e617115f4a920fa2acdcab2b053c4b2838bd6b71"),
        ("１２３４５６", "e1353ec6b14d888f1164ae9af8228a3dbd508bc82eb867db8ab6046442f33ef3"),
    ] {
        let request = with_params(Request::post("/api/v3/order").param("symbol", symbol), ORDER);
        let wire =
            key(SECRET).sign(&request, Timestamp::from_millisecond(1_499_827_319_559).unwrap()).unwrap();
        assert!(
            wire.query.ends_with(&format!("&timestamp=1499827319559&signature={signature}")),
            "{}",
            wire.query
        );
    }
}

#[test]
fn ed25519_signatures_match_the_vectors_however_the_key_was_pasted() {
    let body = "MC4CAQAwBQYDK2VwBCIEIIJEYWtGBrhACmb9Dvy+qa8WEf0lQOl1s4CLIAB9m89u";
    for gap in ["\n", "\r\n", " ", "\\n"] {
        let key = key(&format!("-----BEGIN PRIVATE KEY-----{gap}{body}{gap}-----END PRIVATE KEY-----"));
        assert_eq!(
            key.signature("A\x01EXAMPLE\x01SPOT\x011\x0120240627-11:17:25.223").unwrap(),
            "4MHXelVVcpkdwuLbl6n73HQUXUf1dse2PCgT1DYqW9w8AVZ1RACFGM+5UdlGPrQHrgtS3CvsRURC1oj73j8gCA=="
        );
        assert_eq!(
            key.signature(PAYLOAD).unwrap(),
            "WfzGnDebxAC6/SQQ8IgxO2A8zV0I3v3OTWs0IkFAqkrVzaUtwtzJI7VQf3QCKbPbYawE7LohsWhJm55b7ZPBAQ=="
        );
    }
}

/// The fixture is from `openssl dgst -sha256 -sign rsa-test-key.pem`, with a key made for this test.
#[test]
fn rsa_signatures_match_openssl() {
    let key = key(include_str!("../../../tests/fixtures/rsa-test-key.pem"));
    assert_eq!(key.signature(PAYLOAD).unwrap(), include_str!("../../../tests/fixtures/rsa-signature.txt"));
}

#[test]
#[cfg(feature = "gateway")]
fn the_gateway_accepts_a_bots_rsa_signature_only_over_what_was_signed() {
    let key = key(include_str!("../../../tests/fixtures/rsa-test-key.pem"));
    let genuine = include_str!("../../../tests/fixtures/rsa-signature.txt");
    let verify = |payload: &str, signature: &str| {
        let params = [("timestamp", "1499827319559"), ("signature", signature)];
        let now = Timestamp::from_millisecond(1_499_827_319_600).unwrap();
        let params = params.map(|(name, value)| (name.into(), value.into()));
        super::gateway::verify(&key, payload, &params)
            .and_then(|()| super::gateway::check_time(&params, now))
            .map_err(|(code, _)| code)
    };
    assert_eq!(verify(PAYLOAD, genuine), Ok(()));
    assert_eq!(verify(&PAYLOAD.replace("quantity=1", "quantity=9"), genuine), Err(-1022));
    for wrong in [&genuine.to_lowercase(), &genuine[4..], "not base64", ""] {
        assert_eq!(verify(PAYLOAD, wrong), Err(-1022), "{wrong}");
    }
}

#[test]
fn a_ready_made_body_is_refused_and_not_dropped() {
    assert!(key(SECRET).sign(&Request::post("/api/v3/order").json("{}"), Timestamp::UNIX_EPOCH).is_err());
}

#[test]
fn a_reply_that_leaves_the_outcome_open_is_no_rejection() {
    let verdict = |status, body: &str| {
        Binance::default().classify(&Response::new(status, [], body), Timestamp::UNIX_EPOCH)
    };
    for (status, body) in [(400, r#"{"code":-1007}"#), (408, "<html>"), (503, r#"{"code":-1008}"#)] {
        assert!(matches!(verdict(status, body), Verdict::Uncertain(_)), "{status} {body}");
    }
    assert!(matches!(verdict(400, r#"{"code":-2010,"msg":"Market is closed."}"#), Verdict::Rejected(_)));
    assert!(matches!(verdict(400, r#"{"code":-1034}"#), Verdict::TryAgain(_)));
}

fn profile() -> Profile {
    parse_profile(include_str!("../../../config/venues/binance.toml")).unwrap()
}

/// Queries that meet one row's condition, each with the number of symbols in it.
fn queries(condition: &str) -> Vec<(String, u64)> {
    let lists = |counts: &[u64]| {
        counts
            .iter()
            .map(|count| (format!("symbols=[{}]", vec!["\"A\""; *count as usize].join(",")), *count))
            .collect()
    };
    let plain = |queries: &[&str]| queries.iter().map(|query| ((*query).to_owned(), 0)).collect();
    match condition {
        "symbols: n symbols" | "symbols: any count" => lists(&[1, 19, 20, 21, 150]),
        "symbols: 1-20" => lists(&[1, 20]),
        "symbols: 21-100" => lists(&[21, 100]),
        "symbols: 101 or more" => lists(&[101]),
        "symbols: n in 1-50" => lists(&[1, 7, 50]),
        "symbols: 51-100" => lists(&[51, 100]),
        "limit 1-100 or omitted (default 100)" => plain(&["", "limit=1", "limit=100"]),
        "limit 101-500" => plain(&["limit=101", "limit=500"]),
        "limit 501-1000" => plain(&["limit=501", "limit=1000"]),
        "limit 1001-5000" => plain(&["limit=1001", "limit=5000"]),
        "computeCommissionRates omitted or false" => plain(&["", "computeCommissionRates=false"]),
        "computeCommissionRates=true" => plain(&[condition]),
        "symbol" | "symbolStatus" | "orderId" | "preventedMatchId" => plain(&[&format!("{condition}=1")]),
        _ => plain(&[""]),
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_endpoint_costs_what_the_published_table_says() {
    let table = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/venues/binance-spot-weights.tsv");
    let (table, profile) = (std::fs::read_to_string(table).unwrap(), profile());
    let mut routes = std::collections::BTreeSet::new();
    for row in table.lines().skip(1) {
        let [method, path, condition, weight, orders, security, on_success] =
            row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}")
        };
        // Neither can be known before the call.
        if matches!(condition, "invalid symbol" | "the amendment expires the order") {
            continue;
        }
        for (query, symbols) in queries(condition) {
            let new = match method {
                "GET" => Request::get,
                "POST" => Request::post,
                "PUT" => Request::put,
                _ => Request::delete,
            };
            let price = profile.price(&with_params(new(path), &query));
            let weight = match weight {
                "min(2*n,40)" => (2 * symbols).min(40),
                "4*n" => 4 * symbols,
                fixed => fixed.parse().unwrap(),
            };
            assert_eq!((price.cost["weight"], price.cost["requests"]), (weight, 1), "{row} with {query}");
            assert_eq!(price.cost.get("orders").copied().unwrap_or(0).to_string(), orders, "{row}");
            assert_eq!(
                (price.signed, !price.free_on_success.is_empty()),
                (security != "NONE", on_success == "0"),
                "{row}"
            );
            routes.insert(price.route.unwrap());
        }
    }
    assert_eq!(routes.len(), 48);
}

#[test]
fn an_unknown_path_costs_as_much_as_the_dearest_known_one() {
    let (profile, deepest) = (profile(), Request::get("/api/v3/depth").param("limit", 5000));
    assert_eq!(profile.price(&Request::get("/api/v3/new")).cost, profile.price(&deepest).cost);
}

#[test]
fn a_throttle_says_who_waits_and_for_how_long() {
    let throttle = |status, body: &str| match Binance::default()
        .classify(&Response::new(status, [], body), Timestamp::from_second(1_780_000_023).unwrap())
    {
        Verdict::Throttled(Throttle { reach, wait, ban, .. }) => {
            (reach, wait.map(|wait| wait.as_secs()), ban)
        }
        other => panic!("{other:?}"),
    };
    let message = |code, text| format!("{{\"code\":{code},\"msg\":\"{text}\"}}");
    assert_eq!(
        throttle(418, &message(-1003, "IP banned until 1780000120000. Please")),
        (Reach::Ip, Some(98), true)
    );
    assert_eq!(
        throttle(429, &message(-1003, "6000 request weight per 1 MINUTE. Please")),
        (Reach::Unit("weight"), Some(58), false)
    );
    assert_eq!(
        throttle(429, &message(-1015, "100 orders per 10 SECOND.")),
        (Reach::Unit("orders"), Some(8), false)
    );
    assert_eq!(throttle(429, "slow down"), (Reach::Unit("weight"), None, false));
    assert_eq!(throttle(403, "<html>"), (Reach::Route, None, false));
}

#[test]
fn quota_headers_are_read_whatever_their_case_and_window() {
    let headers =
        [("X-MBX-USED-WEIGHT-1M", "24"), ("x-mbx-used-weight", "24"), ("x-mbx-order-count-1d", "x")];
    let [reading] = &Binance::default().readings(&Response::new(200, headers, ""))[..] else { panic!() };
    assert_eq!(
        (reading.unit, reading.per, reading.count),
        (Some("weight"), Some(Duration::from_secs(60)), Count::Used(24))
    );
}

#[test]
fn a_message_is_read_in_any_field_order_with_spaces_and_new_fields() {
    let mut out = Decoded::new("binance", ["ETHUSDT"]);
    let trade = r#"{ "data": { "m": true, "new": [{"p": "9"}], "T": 5, "q": "0.30", "a": 801, "p": "2500.10", "s": "ETHUSDT", "e": "aggTrade" }, "stream": "x" }"#;
    for message in [trade, r#"{"e":"novelty","s":"ETHUSDT"}"#, r#"{"result":null,"id":7}"#] {
        MarketStream.decode(message.as_bytes(), &mut out).unwrap();
    }
    let [Item::Event(Event::Trade(read))] = &out.items[..] else { panic!("{:?}", out.items) };
    assert_eq!((read.id, read.price, read.size, read.side), (801, dec!(2500.10), dec!(0.30), Side::Sell));
    assert_eq!(out.signals, [Signal::Ack(7)]);
    assert!(MarketStream.decode(trade.replace("2500.10", "oops").as_bytes(), &mut out).is_err());
}
