use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use moorline_sim::Venue::{Binance, Upbit};
use moorline_sim::{Decimal, Sim, Sockets};
use serde_json::{Value, json};
use tokio_rustls::rustls;
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::wire::{HOUR, Socket, connect, eventually, exact, exchange, get, quiet};

fn subscribe(names: &[&str]) -> Value {
    json!({ "method": "SUBSCRIBE", "params": names, "id": 1 })
}

#[test]
fn binance_streams_and_rest_show_the_same_trades() {
    let sim = Sim::builder().quiet().delay(Duration::ZERO, Duration::from_millis(10)).start().unwrap();
    let mut socket = Socket::dial(&sim, "/stream?streams=btcusdt@aggTrade").unwrap();
    sim.set_trade_rate(Binance, "BTCUSDT", 10_000.0).unwrap();
    let streamed: Vec<Value> = (0..1_000).map(|_| socket.json()["data"].take()).collect();
    let fetched = get(&sim, "/api/v3/aggTrades?symbol=BTCUSDT&fromId=2&limit=1000").json;
    for (index, trade) in sim.trades(Binance, "BTCUSDT").unwrap()[1..=1_000].iter().enumerate() {
        for seen in [&streamed[index], &fetched[index]] {
            let expected = json!([trade.id, trade.price, trade.size, trade.time]);
            assert_eq!(json!([seen["a"], seen["p"], seen["q"], seen["T"]]), expected);
        }
    }
}

#[test]
fn a_snapshot_and_its_diffs_make_the_venues_book() {
    let sim = quiet();
    let mut socket = Socket::dial(&sim, "/ws/ethusdt@depth@100ms").unwrap();
    let snapshot = get(&sim, "/api/v3/depth?symbol=ETHUSDT").json;
    let mut bids = BTreeMap::<Decimal, Decimal>::new();
    let mut apply = |levels: &Value| {
        bids.extend(serde_json::from_value::<Vec<(Decimal, Decimal)>>(levels.clone()).unwrap())
    };
    apply(&snapshot["bids"]);
    let mut id = snapshot["lastUpdateId"].as_u64().unwrap();
    for _ in 0..3 {
        sim.emit_trades(Binance, "ETHUSDT", 200).unwrap();
        while id < sim.book(Binance, "ETHUSDT").unwrap().update_id {
            let diff = socket.json();
            assert!(diff["U"].as_u64().unwrap() <= id + 1);
            apply(&diff["b"]);
            id = diff["u"].as_u64().unwrap();
        }
    }
    let bids: Vec<_> = bids.into_iter().rev().filter(|level| !level.1.is_zero()).collect();
    assert_eq!(bids, sim.book(Binance, "ETHUSDT").unwrap().bids);
}

#[test]
fn closed_candles_match_rest_which_has_history() {
    let sim = Sim::builder().trade_rate(Binance, "BTCUSDT", 100.0).start().unwrap();
    let candle = Socket::dial(&sim, "/ws/btcusdt@kline_1s").unwrap().json()["k"].take();
    let page = |end: i64| {
        get(&sim, &format!("/api/v3/klines?symbol=BTCUSDT&interval=1s&limit=1000&endTime={end}")).json
    };
    let start = candle["t"].as_i64().unwrap();
    let row = &page(start)[999];
    assert_eq!(candle["x"], true);
    assert_eq!(
        [&row[0], &row[1], &row[4], &row[5]],
        [&candle["t"], &candle["o"], &candle["c"], &candle["v"]]
    );
    assert_eq!(page(start - 1_000_000)[0][0], start - 1_999_000);

    let minutes = |to: &str| get(&sim, &format!("/v1/candles/minutes/1?market=KRW-BTC&count=200{to}")).json;
    let all = minutes("");
    let to = all[100]["candle_date_time_kst"].as_str().unwrap();
    assert_eq!(minutes(&format!("&to={to}%2B09:00"))[0], all[101]);
}

#[test]
fn binance_ignores_long_commands_loses_acks_and_closes_on_a_flood() {
    let sim = Sim::builder().quiet().limit(Binance, "messages", 5, HOUR).start().unwrap();
    let mut socket = Socket::dial(&sim, "/ws").unwrap();
    sim.lose_acks(Binance, 1);
    socket.send(subscribe(&["ethusdt@trade"; 300]));
    socket.send(subscribe(&["nothing@trade"]));
    socket.send(json!({ "method": "LIST_SUBSCRIPTIONS", "id": 2 }));
    assert_eq!(socket.json(), json!({ "result": ["nothing@trade"], "id": 2 }));
    (0..3).for_each(|_| socket.0.send(Message::Pong("".into())).unwrap());
    assert_eq!(socket.close_code(), 1008);
    assert_eq!((sim.score(Binance).flood_closes, sim.score(Binance).oversized_commands), (1, 1));
}

#[test]
fn sockets_are_padded_muted_reset_and_frozen() {
    let sim = quiet();
    let mut old = Socket::dial(&sim, "/ws/btcusdt@aggTrade/ethusdt@aggTrade").unwrap();
    sim.pad_messages(Binance, Sockets::All, 1, 240_000);
    assert_eq!(sim.mute_topic(Binance, "btcusdt@aggTrade"), 1);
    let mut new = Socket::dial(&sim, "/ws/btcusdt@aggTrade").unwrap();
    ["BTCUSDT", "ETHUSDT"].iter().for_each(|symbol| sim.emit_trades(Binance, symbol, 1).unwrap());
    let padded = old.text();
    assert_eq!(padded.len(), 240_000);
    assert_eq!(serde_json::from_str::<Value>(&padded).unwrap()["s"], "ETHUSDT");
    assert_eq!(new.json()["s"], "BTCUSDT");

    sim.reset_sockets(Binance, Sockets::Oldest);
    assert!(matches!(old.0.read(), Err(Error::Io(error)) if error.kind() == ErrorKind::ConnectionReset));
    sim.half_open_sockets(Binance, Sockets::All);
    new.0.get_ref().set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    new.0.send(Message::Ping("".into())).unwrap();
    let silent = [ErrorKind::WouldBlock, ErrorKind::TimedOut];
    assert!(matches!(new.0.read(), Err(Error::Io(error)) if silent.contains(&error.kind())));
}

#[test]
fn sockets_are_refused_dropped_and_retired() {
    let sim = quiet();
    sim.refuse_handshakes(Binance, true);
    assert_eq!(Socket::dial(&sim, "/ws").err(), Some(503));
    sim.refuse_handshakes(Binance, false);
    sim.accept_then_close(Binance, true);
    assert_eq!(Socket::dial(&sim, "/ws").unwrap().close_code(), 1011);
    sim.accept_then_close(Binance, false);
    let mut socket = Socket::dial(&sim, "/stream").unwrap();
    sim.announce_shutdown(Binance, Sockets::All, Duration::ZERO);
    assert_eq!(socket.json()["stream"], "!serverShutdown");
    assert_eq!(socket.close_code(), 1001);

    sim.set_server_pings(Binance, Duration::from_millis(50), Duration::from_millis(50));
    let _never_read = Socket::dial(&sim, "/ws").unwrap();
    eventually(|| sim.score(Binance).heartbeat_closes == 1);
    assert_eq!(sim.score(Binance).dials, 4);
}

#[test]
fn upbit_replaces_subscriptions_and_pages_unordered_ids() {
    let sim = quiet();
    let mut socket = Socket::dial(&sim, "/websocket/v1").unwrap();
    socket.send(json!([{ "ticket": "a" }, { "type": "orderbook", "codes": ["KRW-ETH.5"] }, { "format": "JSON_LIST" }]));
    assert_eq!(socket.json()[0]["orderbook_units"].as_array().unwrap().len(), 5);
    socket
        .send(json!([{ "ticket": "b" }, { "type": "trade", "codes": ["KRW-BTC"] }, { "format": "SIMPLE" }]));
    let snapshot = socket.0.read().unwrap();
    assert!(snapshot.is_binary() && snapshot.to_text().unwrap().contains(r#""tp":9.0E7,"tv":1.0E-4"#));
    assert_eq!(sim.sockets(Upbit)[0].topics, ["trade:KRW-BTC"]);

    sim.emit_trades(Upbit, "KRW-BTC", 20).unwrap();
    let ids: Vec<u64> = sim.trades(Upbit, "KRW-BTC").unwrap()[1..].iter().map(|trade| trade.id).collect();
    assert_eq!((0..20).map(|_| socket.json()["sid"].as_u64().unwrap()).collect::<Vec<_>>(), ids);
    assert!(!ids.is_sorted());
    let page = get(&sim, &format!("/v1/trades/ticks?market=KRW-BTC&count=2&cursor={}", ids[10])).json;
    assert_eq!([&page[0]["sequential_id"], &page[1]["sequential_id"]], [ids[9], ids[8]]);
}

#[test]
fn a_replay_serves_the_subscribed_lines_and_nothing_else() {
    let lines = [
        r#"{"stream":"abceur@aggTrade","data":{"a":1}}"#,
        r#"{"stream":"abceur@bookTicker","data":{"u":1}}"#,
        r#"{"ty":"trade","cd":"KRW-ABC","tp":9.9E-7}"#,
        r#"{"stream":"abceur@aggTrade","data":{"a":2}}"#,
    ];
    let sim = Sim::builder().replay(lines.join("\n")).depth_snapshots(r#"{"ABCEUR":{"lastUpdateId":7}}"#);
    let sim = sim.start().unwrap();
    let mut binance = Socket::dial(&sim, "/stream?streams=abceur@aggTrade/btcusdt@aggTrade").unwrap();
    let mut upbit = Socket::dial(&sim, "/websocket/v1").unwrap();
    upbit.send(json!([{ "ticket": "a" }, { "type": "trade", "codes": ["KRW-ABC"] }]));
    assert_eq!([binance.text(), binance.text(), upbit.text()], [lines[0], lines[3], lines[2]]);
    assert_eq!(get(&sim, "/api/v3/exchangeInfo?symbol=ABCEUR").json["symbols"][0]["quoteAsset"], "EUR");
    assert_eq!(get(&sim, "/api/v3/depth?symbol=ABCEUR").json["lastUpdateId"], 7);
    assert_eq!(get(&sim, "/api/v3/aggTrades?symbol=ABCEUR").text, "[]");
}

#[test]
fn a_thousand_symbols_trade_and_the_listing_can_be_huge() {
    let sim = Sim::builder().symbols(Binance, (0..1_000).map(|n| format!("S{n}USDT"))).start().unwrap();
    assert_eq!(Socket::dial(&sim, "/ws/s999usdt@trade").unwrap().json()["s"], "S999USDT");
    sim.set_trade_rates(Binance, 0.0).unwrap();
    sim.set_price(Binance, "S5USDT", exact("12.345")).unwrap();
    assert_eq!(get(&sim, "/api/v3/ticker/price?symbol=S5USDT").json["price"], "12.34000000");
    sim.pad_exchange_info(2_000_000);
    let info = get(&sim, "/api/v3/exchangeInfo");
    assert!(info.text.len() > 2_000_000 && info.json["symbols"][2_000]["status"] == "BREAK");
}

#[test]
#[allow(deprecated, reason = "rustls steers away from ring for its lack of post-quantum key exchange")]
fn it_serves_tls() {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let sim = Sim::builder().tls(made.cert.pem(), made.signing_key.serialize_pem()).start().unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let client = rustls::ClientConnection::new(
        Arc::new(config.with_no_client_auth()),
        "localhost".try_into().unwrap(),
    );
    let stream = rustls::StreamOwned::new(client.unwrap(), connect(&sim));
    assert_eq!(exchange(stream, "GET /api/v3/ping", "", "").unwrap().text, "{}");
}
