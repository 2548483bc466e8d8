use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey};
use moorline_actors::venue::{Action, Count, Decoded, Item, Key, MarketData, Venue};
use moorline_actors::{Event, Request, Response, Side};
use rust_decimal::dec;

use super::signing::AccessKey;
use super::{Upbit, stated_wait};
use crate::settings::venue::parse_profile;

fn hs512(message: &str) -> String {
    jsonwebtoken::crypto::sign(
        message.as_bytes(),
        &EncodingKey::from_secret(b"test-secret").unwrap(),
        Algorithm::HS512,
    )
    .unwrap()
}

#[test]
fn tokens_match_the_vectors() {
    let vector = [
        r#"{"alg":"HS512","typ":"JWT"}"#,
        r#"{"access_key":"test-access","nonce":"00000000-0000-4000-8000-000000000001"}"#,
    ];
    assert_eq!(
        hs512(&vector.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")),
        "eNCuezCNpAbvagFCAotz7td0HcGYA55Cy3aP8DspVJ3jy2LQz_NYpvSchXuaQR-QUO9GJ-6sm5aCvzUinlL-7Q"
    );

    let request = Request::get("/v1/orders/open").param("market", "KRW-BTC");
    let request = request.param("states[]", "wait").param("states[]", "watch").param("limit", 10);
    let key = AccessKey::new(&"test-access".into(), &"test-secret".into()).unwrap();
    let [first, second] = [(); 2].map(|()| {
        let wire = key.sign(&request, Timestamp::UNIX_EPOCH).unwrap();
        let (signed, signature) =
            wire.headers[0].1.strip_prefix("Bearer ").unwrap().rsplit_once('.').unwrap();
        assert_eq!(signature, hs512(signed));
        serde_json::from_slice::<serde_json::Value>(
            &URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap(),
        )
        .unwrap()
    });
    assert_eq!(first["access_key"], "test-access");
    assert_eq!(
        first["query_hash"],
        "e3cfc649139c595e1c26a8aa2b3c8504f4b15011fc2b819081451e5e845172bd5dbbb5110ec5d7a3d1d32ff71f46a78323a040e8bedf8672021fd2206190a3a8"
    );
    assert_ne!(first["nonce"], second["nonce"]);
}

#[test]
fn a_ready_made_body_is_refused_and_not_dropped() {
    let key = AccessKey::new(&"test-access".into(), &"test-secret".into()).unwrap();
    assert!(
        key.sign(&Request::post("/v1/orders").json(r#"{"market":"KRW-BTC"}"#), Timestamp::UNIX_EPOCH)
            .is_err()
    );
}

#[test]
fn the_group_depends_on_method_and_path() {
    let profile = parse_profile(include_str!("../../../config/venues/upbit.toml")).unwrap();
    for (request, group, action) in [
        (Request::get("/v1/candles/minutes/240"), "candle", Action::Read),
        (Request::get("/v1/ticker/all"), "ticker", Action::Read),
        (Request::get("/v1/orders/open"), "default", Action::Read),
        (Request::delete("/v1/orders/open"), "order-cancel-all", Action::Cancel),
        (Request::delete("/v1/order"), "default", Action::Cancel),
        (Request::post("/v1/orders"), "order", Action::Order),
        (Request::post("/v1/orders/test"), "order-test", Action::Write),
        (Request::post("/v1/withdraws/coin"), "default", Action::Withdrawal),
    ] {
        let price = profile.price(&request);
        assert_eq!(
            (Vec::from_iter(price.cost), price.action),
            (vec![(group.to_owned(), 1)], action),
            "{request:?}"
        );
    }
}

#[test]
fn long_keys_short_keys_lists_and_exponents_give_the_same_trade() {
    let long = r#"{"type":"trade","code":"KRW-BTC","timestamp":9,"trade_timestamp":5,"trade_price":9.0E7,"trade_volume":7.5e-05,"ask_bid":"BID","sequential_id":17960877301250001}"#;
    let short = r#"{"sid":17960877301250001,"ab":"BID","tv":0.000075,"tp":90000000,"ttms":5,"tms":9,"cd":"KRW-BTC","ty":"trade"}"#;
    let mut out = Decoded::new("upbit", ["KRW-BTC"]);
    for message in [long, short, &format!("[{long},{short}]"), r#"{"status":"UP"}"#] {
        Upbit.stream().decode(message.as_bytes(), &mut out).unwrap();
    }
    assert_eq!(out.items.len(), 4);
    for item in out.items {
        let Item::Event(Event::Trade(trade)) = item else { panic!("{item:?}") };
        assert_eq!(
            (trade.id, trade.price, trade.size),
            (17_960_877_301_250_001, dec!(90000000), dec!(0.000075))
        );
        assert_eq!((trade.side, trade.time.as_millisecond()), (Side::Buy, 5));
    }
}

#[test]
fn the_quota_header_and_a_blocks_length_are_read_leniently() {
    let left = |value| {
        Upbit
            .readings(&Response::new(200, [("Remaining-Req", value)], ""))
            .first()
            .map(|reading| reading.count)
    };
    assert_eq!(left("group=crix-trades; min=600; sec=7"), Some(Count::Left(7)));
    assert_eq!(left("SEC = 0"), Some(Count::Left(0)));
    assert_eq!(left("group=x; sec=-1"), None);
    assert_eq!(stated_wait("Error 418: blocked for 90 seconds"), Some(Duration::from_secs(90)));
    assert_eq!(stated_wait("요청이 10분 동안 차단됩니다"), Some(Duration::from_secs(600)));
    assert_eq!(stated_wait("blocked for 1 hour 30 minutes"), Some(Duration::from_secs(5400)));
    assert_eq!(stated_wait("blocked"), None);
}
