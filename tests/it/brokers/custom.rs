//! Venues from TOML alone, permits alone, and a user's own crate. The simulator's Binance stands in for each.

use moorline::sim::{Sockets, Venue};
use moorline::{CallError, Channel, Event, FeedState, NotSent, Request, Response, Settings};

use super::{quiet, until_feed};
use crate::support::{Rig, events_until, example, ms, secs};

const PROFILE: &str = r#"
unknown_call = { weight = 10 }
endpoints = [{ route = "GET /api/v3/aggTrades", cost = { weight = 4 } }]
environments.live = { rest = "https://venue.invalid", stream = "wss://venue.invalid/stream" }
limits.weight = { scope = "ip", max = 60, per = "1s" }
stream.messages = [{ max = 5, per = "1s" }]

[protocol]
ban_statuses = [418]
quota_header = { name = "x-mbx-used-weight-1s", shows = "used", limit = "weight" }

[protocol.socket]
subscribe = '{"method":"SUBSCRIBE","params":["{symbol}"],"id":{id}}'
unsubscribe = '{"method":"UNSUBSCRIBE","params":["{symbol}"],"id":{id}}'
ack = '"id":{id}'
about = '"stream":"{symbol}"'
heartbeat = "are you there"
heartbeat_reply = '{"method":"SUBSCRIBE","params":["ethusdt@ticker"],"id":0}'
"#;

fn start(rig: &Rig) -> moorline::Running {
    std::fs::write(rig.folder().join("mine.toml"), PROFILE).unwrap();
    rig.start(&format!(
        "[venues.mine]\nkind = \"custom\"\nprofile = \"mine.toml\"\nurl = \"{}\"",
        rig.sim.url()
    ))
}

#[test]
fn a_custom_venue_is_metered_reads_its_header_and_heeds_its_ban() {
    let rig = Rig::new(quiet().limit(Venue::Binance, "weight", 60, secs(1)));
    let running = start(&rig);
    let (client, _) = running.client("test");
    let calls: Vec<_> = (0..40).map(|n| client.request("mine", super::read(Venue::Binance, n))).collect();
    calls.into_iter().for_each(|call| drop(call.wait().unwrap()));
    assert_eq!(rig.sim.score(Venue::Binance).throttled, 0);
    assert!(format!("{:?}", running.status()).contains("weight"));
    assert!(matches!(
        client.request("mine", Request::post("/api/v3/order")).wait(),
        Err(CallError::NotSent(NotSent::Forbidden(_)))
    ));

    rig.sim.force_ban(Venue::Binance, secs(600));
    for n in 0..3 {
        client.request("mine", super::read(Venue::Binance, n)).wait().unwrap_err();
    }
    assert_eq!(rig.sim.score(Venue::Binance).banned, 1);
}

#[test]
fn a_custom_socket_delivers_raw_messages_answers_heartbeats_and_marks_a_break() {
    let rig = Rig::new(quiet());
    let running = start(&rig);
    let (client, mut events) = running.client("test");
    for topic in ["ethusdt@aggTrade", "btcusdt@aggTrade"] {
        client.subscribe("mine", Channel::Raw, [topic]);
        until_feed(&mut events, FeedState::Live);
    }
    rig.sim.emit_trades(Venue::Binance, "BTCUSDT", 1).unwrap();
    let seen = events_until(&mut events, "a message", |event| matches!(event, Event::Raw(_)));
    let Some(Event::Raw(raw)) = seen.last() else { unreachable!() };
    let message: serde_json::Value = serde_json::from_slice(&raw.data).unwrap();
    assert_eq!((raw.symbol, message["data"]["s"].as_str()), ("btcusdt@aggTrade", Some("BTCUSDT")));

    // This heartbeat's reply is a subscription, since that is something the simulator shows.
    rig.sim.push_frame(Venue::Binance, Sockets::All, moorline::sim::Frame::Text("are you there".into()));
    super::until_topics(&rig, Venue::Binance, 3);
    rig.sim.reset_sockets(Venue::Binance, Sockets::All);
    events_until(&mut events, "a gap", |event| matches!(event, Event::Gap(_)));
    until_feed(&mut events, FeedState::Live);
    super::until_topics(&rig, Venue::Binance, 2);
}

#[test]
fn a_late_message_of_an_ended_subscription_is_nobodys_and_data_is_never_taken_for_a_heartbeat() {
    let rig = Rig::new(quiet());
    let running = start(&rig);
    let (client, mut events) = running.client("test");
    for topic in ["ethusdt@aggTrade", "btcusdt@aggTrade"] {
        client.subscribe("mine", Channel::Raw, [topic]);
        until_feed(&mut events, FeedState::Live);
    }
    client.unsubscribe("mine", Channel::Raw, ["ethusdt@aggTrade"]);
    super::until_topics(&rig, Venue::Binance, 1);
    let (late, data) =
        (r#"{"stream":"ethusdt@aggTrade"}"#, r#"{"stream":"btcusdt@aggTrade","note":"are you there"}"#);
    for text in [late, data] {
        rig.sim.push_frame(Venue::Binance, Sockets::All, moorline::sim::Frame::Text(text.into()));
    }
    let is = |event: &Event, text: &str| matches!(event, Event::Raw(raw) if raw.data == text.as_bytes());
    let seen = events_until(&mut events, "the data", |event| is(event, data));
    assert!(!seen.iter().any(|event| is(event, late)), "{seen:?}");
}

#[test]
fn a_mistake_in_a_profile_is_named() {
    let starter = include_str!("../../../config/custom.toml");
    Settings::parse(starter).unwrap();
    for (right, wrong, named) in [
        ("cost = { requests = 5 }", "cost = { request = 5 }", "no limit counts \"request\""),
        ("max = 600", "max = 0", "limits.requests"),
        ("GET /v1/ticker", "/v1/ticker", "is no route"),
        ("throttle_statuses", "throttle_status", "throttle_status"),
        ("https://api.example.com", "api.example.com", "environments.live.rest"),
    ] {
        let problem = Settings::parse(&starter.replace(right, wrong)).unwrap_err().to_string();
        assert!(problem.contains(named), "{problem}");
    }
}

#[test]
fn every_starter_is_valid() {
    let rig = Rig::new(quiet());
    assert_eq!(rig.command("init kis kiwoom ls daishin custom").wait(), Some(0));
    assert_eq!(rig.command("check").wait(), Some(0));
}

#[test]
fn daishin_hands_out_permits_within_its_two_limits_and_sends_nothing() {
    let rig = Rig::new(quiet());
    let running = rig.start("[venues.daishin]");
    let (client, _) = running.client("test");
    let permits = |request: Request| {
        let ask = || client.permit("daishin", request.clone().deadline(secs(2))).wait().ok();
        std::iter::from_fn(ask).map(|permit| permit.report(Response::new(200, [], ""))).take(100).count()
    };
    assert_eq!(
        [Request::get("/quote"), Request::post("/order"), Request::post("/cancel")].map(permits),
        [57, 19, 1]
    );
    let sent = client.request("daishin", Request::get("/quote").deadline(ms(100))).wait();
    assert!(matches!(sent, Err(CallError::NotSent(NotSent::Unsupported(_)))));
}

#[test]
fn the_example_of_a_venue_of_ones_own_streams_and_falls_back() {
    let rig = Rig::new(quiet().trade_rate(Venue::Binance, "BTCUSDT", 20.0));
    rig.write(&format!("[venues.tiny]\nurl = \"{}\"", rig.sim.url()));
    let process = rig.spawn(&example("own_venue"), "moorline.toml");
    crate::support::eventually("a streamed quote", || process.stdout().contains("stream"));
    rig.sim.refuse_handshakes(Venue::Binance, true);
    rig.sim.reset_sockets(Venue::Binance, Sockets::All);
    crate::support::eventually("a polled quote", || process.stdout().contains("rest"));
}

#[test]
fn a_ban_at_the_streams_own_host_name_stops_its_dials_and_no_call() {
    let (rig, streams) = (Rig::new(quiet()), quiet().start().unwrap());
    let stream = format!("ws://localhost:{}/stream", streams.address().port());
    let profile = PROFILE
        .replace("wss://venue.invalid/stream", &stream)
        .replace("https://venue.invalid", &rig.sim.url());
    std::fs::write(rig.folder().join("mine.toml"), profile).unwrap();
    let loopback = |_: &str, port| Ok(vec![([127, 0, 0, 1], port).into()]);
    let runtime = rig.runtime("[venues.mine]\nkind = \"custom\"\nprofile = \"mine.toml\"").resolver(loopback);
    let running = runtime.start().unwrap();
    let (client, _events) = running.client("test");

    streams.force_ban(Venue::Binance, secs(600));
    client.subscribe("mine", Channel::Raw, ["btcusdt@aggTrade"]);
    crate::support::eventually("the ban is known", || !rig.logs.lines("ban").is_empty());
    client.request("mine", super::read(Venue::Binance, 1)).wait().unwrap();
    std::thread::sleep(secs(2));
    assert_eq!(streams.dial_times(Venue::Binance).len(), 1);
}
