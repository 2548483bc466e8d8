use moorline::sim::Venue::{Binance, Upbit};
use moorline::sim::{Frame, Sim, Sockets, Venue};
use serde_json::{Value, json};

use super::bot::{Bot, Socket, now_ms};
use super::orders::order;
use super::{quiet, serve};
use crate::support::{Rig, eventually, symbol};

fn listing() -> Value {
    json!([{ "ticket": "list" }, { "method": "LIST_SUBSCRIPTIONS" }])
}

/// A socket whose subscription to trades the venue has confirmed.
pub(super) fn trades(bot: &Bot, venue: Venue) -> Socket {
    let mut socket = bot.dial(if venue == Binance { "/ws" } else { "/websocket/v1" }).unwrap();
    if venue == Binance {
        socket.say(json!({ "method": "SUBSCRIBE", "params": ["btcusdt@aggTrade"], "id": "a" }));
        assert_eq!(socket.next(), json!({ "result": null, "id": "a" }));
    } else {
        socket.say(
            json!([{ "ticket": "t" }, { "type": "trade", "codes": ["KRW-BTC"], "is_only_realtime": true }]),
        );
        socket.say(listing());
        assert_eq!(socket.next()["result"], json!([{ "type": "trade", "codes": ["KRW-BTC"] }]));
    }
    socket
}

pub(super) fn next_ids(socket: &mut Socket, count: usize) -> Vec<u64> {
    let id = |trade: Value| trade["a"].as_u64().or(trade["sequential_id"].as_u64()).unwrap();
    (0..count).map(|_| id(socket.next())).collect()
}

pub(super) fn emit(rig: &Rig, venue: Venue, count: usize) -> Vec<u64> {
    rig.sim.emit_trades(venue, symbol(venue), count).unwrap();
    let made = rig.sim.trades(venue, symbol(venue)).unwrap();
    made[made.len() - count..].iter().map(|trade| trade.id).collect()
}

pub(super) fn subscribed(rig: &Rig, venue: Venue) -> Vec<u64> {
    rig.sim.sockets(venue).iter().filter(|socket| !socket.topics.is_empty()).map(|socket| socket.id).collect()
}

/// A socket with the account's orders, or `None` if it was refused.
pub(super) fn account(bot: &Bot, venue: Venue) -> Option<Socket> {
    if venue == Upbit {
        let mut socket = bot.with_token("").dial("/websocket/v1/private").ok()?;
        socket.say(json!([{ "ticket": "t" }, { "type": "myOrder" }]));
        socket.say(listing());
        return socket.receive().is_ok().then_some(socket);
    }
    let (mut socket, timestamp) = (bot.dial("/ws-api/v3").unwrap(), now_ms());
    let signature = bot.hmac(&format!("apiKey={}&timestamp={timestamp}", bot.key));
    let params = json!({ "timestamp": timestamp, "apiKey": bot.key, "signature": signature });
    socket.say(json!({ "id": 1, "method": "userDataStream.subscribe.signature", "params": params }));
    socket.receive().is_ok_and(|reply| reply.contains("\"status\":200")).then_some(socket)
}

fn next_order_size(socket: &mut Socket) -> f64 {
    let size = |event: Value| event["volume"].as_f64().or_else(|| event["event"]["q"].as_str()?.parse().ok());
    std::iter::repeat_with(|| socket.next()).find_map(size).unwrap()
}

#[test]
fn bots_share_a_subscription_and_the_last_takes_it_along() {
    for venue in Venue::ALL {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, "");
        let mut sockets = [(); 3].map(|()| trades(&bot, venue));
        assert_eq!(subscribed(&rig, venue).len(), 1);
        let made = emit(&rig, venue, 5);
        sockets.iter_mut().for_each(|socket| assert_eq!(next_ids(socket, 5), made));
        drop(sockets);
        eventually("the last bot takes the socket with it", || rig.sim.sockets(venue).is_empty());
    }
}

#[test]
fn a_rotation_behind_a_bot_loses_and_repeats_nothing() {
    for venue in Venue::ALL {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, "stream.rotate_after = \"1s\"");
        let (mut socket, mut made) = (trades(&bot, venue), Vec::new());
        eventually("three rotations", || {
            made.extend(emit(&rig, venue, 2));
            rig.sim.score(venue).dials > 4
        });
        assert_eq!(next_ids(&mut socket, made.len()), made);
    }
}

#[test]
fn a_socket_that_is_muted_but_answers_pings_is_replaced() {
    let rig = Rig::new(Sim::builder());
    let (_running, bot) = serve(&rig, Binance, "stream.stale_after = \"1s\"");
    let mut socket = bot.dial("/ws/btcusdt@aggTrade").unwrap();
    socket.next();
    rig.sim.mute_sockets(Binance, Sockets::All);
    let muted = now_ms();
    assert!(socket.closing().contains("missed"));
    assert!(bot.dial("/ws/btcusdt@aggTrade").unwrap().next()["T"].as_i64().unwrap() > muted);
    assert!(rig.sim.score(Binance).dials > 1);
}

#[test]
fn a_late_joiner_gets_the_snapshot_that_the_venue_would_have_sent() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "");
    let mut first = trades(&bot, Upbit);
    let made = emit(&rig, Upbit, 1);
    assert_eq!(next_ids(&mut first, 1), made);
    for (part, format) in [
        (json!({ "type": "trade", "codes": ["KRW-BTC"] }), "DEFAULT"),
        (json!({ "type": "orderbook", "codes": ["KRW-BTC.5"] }), "SIMPLE_LIST"),
        (json!({ "type": "orderbook", "codes": ["KRW-BTC"] }), "DEFAULT"),
    ] {
        let snapshot = |bot: &Bot| {
            let mut socket = bot.dial("/websocket/v1").unwrap();
            socket.say(json!([{ "ticket": "t" }, part, { "format": format }]));
            (socket.receive().unwrap(), socket)
        };
        let ((direct, _), (early, _held), (late, _)) =
            (snapshot(&Bot::at(rig.sim.address())), snapshot(&bot), snapshot(&bot));
        assert!(direct.contains("SNAPSHOT"));
        assert_eq!([&early, &late], [&direct; 2]);
    }
    let made = emit(&rig, Upbit, 1);
    assert_eq!(next_ids(&mut first, 1), made, "others' requests bring no repeats");
}

#[test]
fn channels_that_moorline_does_not_decode_pass_through() {
    let rig = Rig::new(Sim::builder());
    let (_running, bot) = serve(&rig, Binance, "");
    let mut socket = bot.dial("/stream?streams=btcusdt@depth5@100ms/ethusdt@trade").unwrap();
    let mut first_of = |name: &str| {
        std::iter::repeat_with(|| socket.next()).find(|message| message["stream"] == name).unwrap()
    };
    assert_eq!(first_of("btcusdt@depth5@100ms")["data"]["bids"].as_array().unwrap().len(), 5);
    assert_eq!(first_of("ethusdt@trade")["data"]["e"], "trade");
    socket.say(json!({ "method": "UNSUBSCRIBE", "params": ["btcusdt@depth5@100ms"], "id": 1 }));
    eventually("the venue hears of it", || rig.sim.sockets(Binance)[0].topics == ["ethusdt@trade"]);
}

#[test]
fn a_request_that_the_venue_refuses_costs_other_bots_nothing() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "bots.stream_wait = \"3s\"");
    let (mut good, upstream) = (trades(&bot, Upbit), subscribed(&rig, Upbit));
    let mut bad = bot.dial("/websocket/v1").unwrap();
    for (request, name) in
        [(json!({}), "WRONG_FORMAT"), (json!([{ "ticket": "t" }, { "type": "myOrder" }]), "INVALID_AUTH")]
    {
        bad.say(request);
        assert_eq!(bad.next()["error"]["name"], name);
    }
    bad.say(json!([{ "ticket": "t" }, { "type": "nonsense", "codes": ["KRW-BTC"] }]));
    assert!(bad.closing().contains("INVALID_PARAM"));
    let made = emit(&rig, Upbit, 3);
    assert_eq!((next_ids(&mut good, 3), subscribed(&rig, Upbit)), (made, upstream));
}

#[test]
fn private_streams_reach_only_callers_who_proved_that_key() {
    for venue in Venue::ALL {
        let rig = quiet();
        rig.sim.add_key(venue, "other", "other-key", "other-secret");
        let (_running, bot) = serve(&rig, venue, "");
        let stranger = bot.with_key("other-key", "other-secret");
        let (mut ours, mut theirs) =
            ([(); 2].map(|()| account(&bot, venue).unwrap()), account(&stranger, venue).unwrap());
        assert_eq!(subscribed(&rig, venue).len(), 2, "the listed key's bots share a socket");
        assert!(account(&bot.with_key(&bot.key, "guess"), venue).is_none());
        assert!(account(&bot.with_key("other-key", "guess"), venue).is_none());
        for (caller, size) in [(&bot, "0.01"), (&stranger, "0.02"), (&bot, "0.03")] {
            assert!(order(caller, venue, size).status < 300);
        }
        ours.iter_mut()
            .for_each(|socket| assert_eq!([(); 2].map(|()| next_order_size(socket)), [0.01, 0.03]));
        assert_eq!(next_order_size(&mut theirs), 0.02);
    }
}

#[test]
fn a_bot_is_closed_when_its_private_stream_breaks_or_the_venue_stays_down() {
    for venue in Venue::ALL {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, "bots.stream_wait = \"3s\"");
        let (mut public, mut private) = (trades(&bot, venue), account(&bot, venue).unwrap());
        rig.sim.reset_sockets(venue, Sockets::Private);
        assert!(private.closing().contains("the account's stream broke"));
        rig.sim.refuse_handshakes(venue, true);
        rig.sim.reset_sockets(venue, Sockets::All);
        assert!(public.closing().contains("the stream broke"));
        let mut again =
            bot.dial(if venue == Binance { "/ws/btcusdt@aggTrade" } else { "/websocket/v1" }).unwrap();
        again.say(json!([{ "ticket": "t" }, { "type": "trade", "codes": ["KRW-BTC"] }]));
        assert!(again.closing().contains("stays down"));
    }
}

#[test]
fn a_strangers_token_is_not_dialled_with_again_after_a_break() {
    let rig = quiet();
    rig.sim.add_key(Upbit, "other", "other-key", "other-secret");
    let (running, bot) = serve(&rig, Upbit, "");
    let mut socket = account(&bot.with_key("other-key", "other-secret"), Upbit).unwrap();
    let is_dialling = || running.actors().iter().any(|actor| actor.contains("/connection/guest"));
    assert!(is_dialling());
    rig.sim.reset_sockets(Upbit, Sockets::All);
    socket.closing();
    eventually("its connection ends", || !is_dialling());
    assert_eq!(rig.sim.score(Upbit).dials, 1);
}

#[test]
fn a_crash_of_the_relay_closes_its_bots_and_they_can_come_back() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Binance, "");
    let mut socket = trades(&bot, Binance);
    assert!(running.crash("binance/relay"));
    assert!(socket.closing().contains("restarted"));
    let (mut socket, made) = (trades(&bot, Binance), emit(&rig, Binance, 2));
    assert_eq!(next_ids(&mut socket, 2), made);
}

#[test]
fn a_bot_that_reads_too_slowly_is_closed_and_the_others_do_not_notice() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Upbit, "");
    let (mut fast, mut slow) = (trades(&bot, Upbit), trades(&bot, Upbit));
    rig.sim.pad_messages(Upbit, Sockets::All, 1000, 200_000);
    let mut sent = 0;
    eventually("the slow one is given up", || {
        let made = emit(&rig, Upbit, 4);
        assert_eq!(next_ids(&mut fast, 4), made);
        sent += 4;
        !rig.logs.lines("bot_closed").is_empty()
    });
    assert!(std::iter::from_fn(|| slow.receive().ok()).count() <= sent);
    let made = emit(&rig, Upbit, 4);
    assert_eq!(next_ids(&mut fast, 4), made);
}

#[test]
fn a_strangers_socket_is_ended_when_it_is_due_and_not_replaced_with_its_old_proof() {
    let rig = quiet();
    rig.sim.add_key(Binance, "other", "other-key", "other-secret");
    let (_running, bot) = serve(&rig, Binance, "stream.rotate_after = \"3s\"");
    let mut socket = account(&bot.with_key("other-key", "other-secret"), Binance).unwrap();
    assert!(socket.closing().contains("the account's stream broke"));
    assert_eq!(rig.logs.lines("bot_closed").len(), 1);
}

#[test]
fn a_subscription_that_binance_refuses_is_not_acknowledged_as_granted() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "stream.pong_within = \"60s\"");
    let mut socket = trades(&bot, Binance);
    rig.sim.lose_acks(Binance, 1);
    socket.say(json!({ "method": "SUBSCRIBE", "params": ["ethusdt@aggTrade"], "id": "b" }));
    eventually("it reaches the venue", || rig.sim.sockets(Binance)[0].topics.len() == 2);
    let refusal = r#"{"error":{"code":4,"msg":"Too many subscriptions"},"id":2}"#;
    rig.sim.push_frame(Binance, Sockets::All, Frame::Text(refusal.into()));
    let answer = socket.next();
    assert!(answer["id"] == "b" && answer["error"].is_object(), "{answer}");
    let made = emit(&rig, Binance, 2);
    assert_eq!(next_ids(&mut socket, 2), made);
}

#[test]
fn a_streams_events_are_counted_once_when_another_format_of_it_ends() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Upbit, "");
    let (mut lasting, mut passing) = (trades(&bot, Upbit), bot.dial("/websocket/v1").unwrap());
    passing
        .say(json!([{ "ticket": "t" }, { "type": "trade", "codes": ["KRW-BTC"] }, { "format": "SIMPLE" }]));
    passing.next();
    let counted =
        || running.status().venues.get("upbit").and_then(|venue| venue.events.get("gateway").copied());
    emit(&rig, Upbit, 100);
    next_ids(&mut lasting, 100);
    eventually("both are counted", || counted() >= Some(200));
    drop(passing);
    eventually("its socket closes", || subscribed(&rig, Upbit).len() == 1);
    std::thread::sleep(crate::support::secs(3));
    assert!(counted() < Some(210), "{:?}", counted());
}
