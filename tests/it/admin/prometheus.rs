//! The metrics agree with the simulator, and Prometheus's own programs take them.

use std::fs::File;
use std::net::TcpListener;
use std::process::Command;

use moorline::prelude::*;
use moorline::sim::{Sim, Sockets, Venue};
use moorline::status::Trouble;
use moorline::{Client, Event, Events, Running};
use serde_json::Value;

use super::{ADMIN, ask, call_ticker, get, metric, problem, ticker};
use crate::support::{Rig, events_until, eventually, secs};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/prometheus-alerts.yml");

/// A runtime that has called, streamed, lost a socket and been banned, and is now still.
struct Story {
    running: Running,
    /// Series, and what the simulator says that each must be.
    truth: Vec<(&'static str, u64)>,
    _subscriber: (Client, Events),
    rig: Rig,
}

fn story() -> Story {
    let rig = Rig::new(Sim::builder().quiet());
    let (running, sim) =
        (rig.start(&(rig.public(Venue::Upbit, "") + &rig.public(Venue::Binance, "") + ADMIN)), &rig.sim);
    let (client, mut events) = running.client("alpha \"one\"");
    let is_live = |event: &Event| matches!(event, Event::Feed(change) if change.state == FeedState::Live);
    client.subscribe("binance", Channel::Trades, ["BTCUSDT"]);
    events_until(&mut events, "live", is_live);
    let history = sim.trades(Venue::Binance, "BTCUSDT").unwrap().len();
    for lose_socket in [true, false] {
        sim.emit_trades(Venue::Binance, "BTCUSDT", 20).unwrap();
        let mut left = 20;
        events_until(&mut events, "twenty trades", |event| {
            left -= usize::from(matches!(event, Event::Trade(_)));
            left == 0
        });
        if lose_socket {
            assert_eq!(sim.reset_sockets(Venue::Binance, Sockets::All), 1);
            events_until(&mut events, "live again", is_live);
        }
    }
    let trades = sim.trades(Venue::Binance, "BTCUSDT").unwrap().len() - history;
    for limit in [5, 500, 1000] {
        let depth = Request::get("/api/v3/depth").param("symbol", "ETHUSDT").param("limit", limit);
        client.request("binance", depth).wait().unwrap();
    }
    call_ticker(&client, 12);
    sim.force_ban(Venue::Upbit, secs(600));
    client.request("upbit", ticker()).wait().unwrap_err();
    problem(&running, Trouble::Ban);

    let cost = |venue, path: &str| {
        sim.requests(venue)
            .iter()
            .filter(|request| request.path == path)
            .map(|request| u64::from(request.cost))
            .sum()
    };
    let score = sim.score(Venue::Upbit);
    let truth = vec![
        (
            r#"moorline_quota_spent_total{caller="alpha \"one\"",limit="ip/ticker/1s",venue="upbit"}"#,
            cost(Venue::Upbit, "/v1/ticker"),
        ),
        (
            r#"moorline_quota_spent_total{caller="alpha \"one\"",limit="ip/weight/1m",venue="binance"}"#,
            cost(Venue::Binance, "/api/v3/depth"),
        ),
        (r#"moorline_calls_total{outcome="ok",venue="upbit"}"#, score.admitted),
        (r#"moorline_calls_total{outcome="banned",venue="upbit"}"#, score.banned),
        (r#"moorline_calls_total{outcome="throttled",venue="upbit"}"#, score.throttled),
        (r#"moorline_feed_events_total{channel="trades",venue="binance"}"#, trades as u64),
        (
            r#"moorline_disconnects_total{cause="network",venue="binance"}"#,
            sim.score(Venue::Binance).dials - 1,
        ),
        (r#"moorline_feeds{channel="trades",state="live",venue="binance"}"#, 1),
    ];
    Story { running, truth, _subscriber: (client, events), rig }
}

#[test]
fn the_metrics_agree_with_the_simulators_own_counts() {
    let story = story();
    for (series, truth) in &story.truth {
        eventually(&format!("{series} is {truth}"), || metric(&story.running, series) == Some(*truth as f64));
    }
    let metrics = get(&story.running, "/metrics").1;
    let manual = include_str!("../../../docs/monitoring.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE moorline_")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "docs/monitoring.md lacks {name}");
    }
    let rules = std::fs::read_to_string(RULES).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("moorline_")) {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "a rule reads {name}, which does not exist");
    }
}

#[test]
#[ignore = "needs prometheus and promtool on PATH"]
fn promtool_accepts_them_and_prometheus_scrapes_them_and_fires_the_rules() {
    let story = story();
    let file = |name: &str| story.rig.folder().join(name);
    std::fs::write(file("metrics"), get(&story.running, "/metrics").1).unwrap();
    for arguments in [&["check", "metrics"][..], &["check", "rules", RULES]] {
        let checked = Command::new("promtool")
            .args(arguments)
            .stdin(File::open(file("metrics")).unwrap())
            .output()
            .unwrap();
        assert!(checked.status.success(), "{checked:?}");
    }

    let target = story.running.admin_address().unwrap();
    let settings = format!(
        "global: {{ scrape_interval: 1s, evaluation_interval: 1s }}\nrule_files: [{RULES:?}]\n\
         scrape_configs: [{{ job_name: moorline, static_configs: [{{ targets: [\"{target}\"] }}] }}]"
    );
    std::fs::write(file("prometheus.yml"), settings).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let arguments =
        format!("--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={address}");
    let prometheus = story.rig.spawn("prometheus".as_ref(), &arguments);
    eventually("Prometheus starts", || prometheus.stderr().contains("ready to receive"));
    let query = |series: &str| {
        let query: String = url::form_urlencoded::byte_serialize(series.as_bytes()).collect();
        let (_, body) = ask(address, &format!("GET /api/v1/query?query={query}"), "").unwrap();
        serde_json::from_str::<Value>(&body).ok()?["data"]["result"][0]["value"][1]
            .as_str()?
            .parse::<u64>()
            .ok()
    };
    let fired = [
        (r#"ALERTS{alertname="MoorlineBanned",alertstate="firing"}"#, 1),
        (r#"count(ALERTS{alertstate="firing"})"#, 1),
    ];
    for (series, truth) in story.truth.iter().chain(&fired) {
        eventually(&format!("Prometheus has {series} at {truth}"), || query(series) == Some(*truth));
    }
}
