//! What the status says is what happened.

use std::io::Write;
use std::net::TcpStream;

use moorline::prelude::*;
use moorline::sim::{RestFault, Sim, Sockets, Venue};
use moorline::status::Trouble;
use moorline::{Event, Running};

use super::{ADMIN, call_ticker, get, metric, problem, ticker};
use crate::support::{Rig, events_until, eventually, secs};

fn is_live(running: &Running) -> bool {
    let status = running.status();
    status.venues.values().flat_map(|venue| &venue.feeds).any(|feed| feed.state == FeedState::Live)
}

#[test]
fn spend_is_put_down_to_each_caller_to_other_processes_and_to_outsiders() {
    let rig = Rig::new(Sim::builder().limit(Venue::Upbit, "ticker", 10, secs(300)));
    let toml = rig.public(Venue::Upbit, "limits.ticker = { max = 10, per = \"5m\" }") + ADMIN;
    let watched = rig.start(&toml);
    rig.sim.spend(Venue::Upbit, "ticker", 2).unwrap();
    call_ticker(&watched.client("alpha").0, 1);
    eventually("the reading is judged", || {
        watched.status().venues.get("upbit").is_some_and(|venue| venue.limits["ip/ticker/5m"].outsiders == 2)
    });
    let other = rig.start(&toml);
    call_ticker(&other.client("beta").0, 1);
    eventually("the idle process sees the other's spend", || {
        let status: moorline::Status = serde_json::from_str(&get(&watched, "/status").1).unwrap();
        let limit = status.venues.get("upbit").map(|venue| &venue.limits["ip/ticker/5m"]);
        limit.is_some_and(|limit| {
            let alpha = limit.spenders.get("alpha").map(|spend| (spend.total, spend.last_minute));
            (limit.used, limit.left, limit.other_processes, limit.outsiders, alpha)
                == (4, 6, 1, 2, Some((1, 1)))
        })
    });
    assert_eq!(rig.sim.used(Venue::Upbit, "ticker").unwrap(), 4);
    assert_eq!(watched.status().quotas["upbit/ip/ticker/5m"].used, 3);
    assert!(get(&watched, "/history").1.contains("upbit/ip/ticker/5m"));
}

#[test]
fn a_backlog_shows_as_a_queue_and_then_as_waits() {
    let rig = Rig::new(Sim::builder());
    let running = rig.start(&rig.public(Venue::Upbit, ""));
    let (client, _events) = running.client("bulk");
    let calls: Vec<_> = (0..40).map(|n| client.request("upbit", ticker().param("n", n))).collect();
    let limit = || running.status().venues.get("upbit").map(|venue| venue.limits["ip/ticker/1s"].clone());
    eventually("a queue", || limit().is_some_and(|limit| limit.queued > 0));
    calls.into_iter().for_each(|call| drop(call.wait().unwrap()));
    eventually("all are counted", || limit().is_some_and(|limit| (limit.permits, limit.queued) == (40, 0)));
    let limit = limit().unwrap();
    assert!(limit.longest_wait_seconds >= 3.0 && limit.mean_wait_seconds >= 1.0, "{limit:?}");
}

#[test]
fn a_ban_counts_down_and_a_new_process_shows_it_too() {
    let rig = Rig::new(Sim::builder());
    let toml = rig.public(Venue::Upbit, "") + ADMIN;
    let running = rig.start(&toml);
    rig.sim.force_ban(Venue::Upbit, secs(600));
    running.client("alpha").0.request("upbit", ticker()).wait().unwrap_err();
    assert_eq!(problem(&running, Trouble::Ban).subject, "upbit/ip");
    running.stop();

    let running = rig.start(&toml);
    problem(&running, Trouble::Ban);
    let left =
        || metric(&running, "moorline_pause_remaining_seconds{kind=\"ban\",subject=\"upbit/ip\"}").unwrap();
    let first = left();
    assert!((400.0..=602.0).contains(&first), "{first}");
    eventually("the countdown moves", || left() < first - 0.5);
    assert_eq!(get(&running, "/health").0, 200, "a restart would not help");
}

#[test]
fn a_feed_shows_its_lag_and_its_polls_count_as_fallback() {
    let rig = Rig::new(Sim::builder().clock_offset(Venue::Binance, -30_000));
    let running = rig.start(&rig.public(Venue::Binance, ""));
    let (client, _events) = running.client("alpha");
    client.subscribe("binance", Channel::Trades, ["BTCUSDT"]);
    let feed = || running.status().venues.get("binance").and_then(|venue| venue.feeds.first().cloned());
    eventually("a lag that allows for the venue's clock", || {
        feed().is_some_and(|feed| feed.rate > 0.0 && feed.lag_seconds.is_some_and(|lag| lag < 10.0))
    });
    rig.sim.refuse_handshakes(Venue::Binance, true);
    rig.sim.reset_sockets(Venue::Binance, Sockets::All);
    assert_eq!(problem(&running, Trouble::FeedDown).detail, "trades BTCUSDT");
    eventually("fallback spends", || {
        running.status().venues["binance"].limits["ip/weight/1m"].spenders.contains_key("(fallback)")
    });
}

#[test]
fn disconnects_are_kept_across_restarts() {
    let rig = Rig::new(Sim::builder());
    for run in 1..=2 {
        let running = rig.start(&rig.public(Venue::Upbit, ""));
        let (client, mut events) = running.client("alpha");
        client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
        events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
        eventually("live", || is_live(&running));
        rig.sim.reset_sockets(Venue::Upbit, Sockets::All);
        let disconnects = || running.status().venues["upbit"].disconnects.clone();
        eventually("this run's and the earlier ones", || disconnects().by_cause.get("network") == Some(&run));
        assert_eq!(disconnects().since_start["network"], 1);
        assert_eq!(disconnects().by_hour.as_flattened().iter().sum::<u64>(), run);
    }
}

#[test]
fn bots_symbols_and_paths_add_only_so_many_series() {
    let rig = Rig::new(Sim::builder());
    let running = rig.start(&(rig.public(Venue::Binance, "") + ADMIN));
    let ping = |bot: usize| {
        running.client(&format!("bot-{bot}")).0.request("binance", Request::get("/api/v3/ping")).wait()
    };
    (0..50).for_each(|bot| drop(ping(bot).unwrap()));
    let (client, _events) = running.client("alpha");
    client.subscribe("binance", Channel::Trades, ["BTCUSDT", "ETHUSDT", "NOPE"]);
    rig.sim.script(Venue::Binance, "GET", "/api/v3/ping", 3, RestFault::reply(503, &[], ""));
    ping(0).unwrap_err();
    problem(&running, Trouble::RetriesExhausted);
    problem(&running, Trouble::FeedFailed);
    let metrics = get(&running, "/metrics").1;
    let spenders = metrics
        .lines()
        .filter(|line| line.starts_with("moorline_quota_spent_total") && line.contains("weight"));
    assert_eq!(spenders.count(), 33);
    assert!(metrics.contains("caller=\"(others)\""));
    for unbounded in ["USDT", "NOPE", "/api/", "connection/"] {
        assert!(!metrics.contains(unbounded), "{unbounded} is in:\n{metrics}");
    }
}

#[test]
fn a_stream_that_the_gateway_carries_is_a_feed_too() {
    let rig = Rig::new(Sim::builder());
    let running = rig.start(&(rig.public(Venue::Binance, "gateway = \"127.0.0.1:0\"") + ADMIN));
    let address = running.gateway("binance", None).unwrap();
    let mut bot = TcpStream::connect(address).unwrap();
    let upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13";
    let key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
    write!(bot, "GET /ws/btcusdt@aggTrade HTTP/1.1\r\nHost: {address}\r\n{upgrade}\r\n{key}\r\n\r\n")
        .unwrap();
    let events = "moorline_feed_events_total{channel=\"gateway\",venue=\"binance\"}";
    eventually("its messages are counted", || metric(&running, events).is_some_and(|count| count > 0.0));
    assert!(is_live(&running) && !get(&running, "/metrics").1.contains("connection/"));
    rig.sim.refuse_handshakes(Venue::Binance, true);
    rig.sim.reset_sockets(Venue::Binance, Sockets::All);
    assert_eq!(problem(&running, Trouble::FeedDown).detail, "gateway btcusdt@aggTrade");
}
