//! Who may use the admin port, `/health`, and the commands.

use std::net::TcpListener;

use moorline::prelude::*;
use moorline::sim::{Sim, Venue};
use moorline::status::Trouble;
use moorline::{Settings, Status};

use super::{ADMIN, ask, call_ticker, get, metric, problem};
use crate::support::{Rig, eventually};

const TOKEN: &str = "a-long-admin-token";

pub(super) struct Doomed;

impl Strategy for Doomed {
    fn started(&mut self, _: &mut Context) {
        panic!("no settings");
    }
}

#[test]
fn health_fails_while_a_feed_has_failed() {
    let rig = Rig::new(Sim::builder());
    let running = rig.start(&(rig.public(Venue::Upbit, "") + ADMIN));
    assert_eq!(get(&running, "/health"), (200, "ok\n".into()));
    let (client, _events) = running.client("alpha");
    client.subscribe("upbit", Channel::Trades, ["KRW-NOPE"]);
    problem(&running, Trouble::FeedFailed);
    let (status, body) = get(&running, "/health");
    assert!(status == 503 && body.starts_with("Feed failed: upbit (trades KRW-NOPE"), "{status} {body}");
    assert_eq!(metric(&running, "moorline_healthy"), Some(0.0));
    client.unsubscribe("upbit", Channel::Trades, ["KRW-NOPE"]);
    eventually("health returns", || get(&running, "/health").0 == 200);
}

#[test]
fn health_fails_when_an_actor_is_given_up() {
    let rig = Rig::new(Sim::builder());
    let running =
        rig.runtime(&(rig.public(Venue::Upbit, "") + ADMIN)).strategy("doomed", || Doomed).start().unwrap();
    problem(&running, Trouble::ActorFailed);
    let (status, body) = get(&running, "/health");
    assert!(
        status == 503 && body.starts_with("Actor given up: strategy/doomed (panic: no settings"),
        "{body}"
    );
    assert_eq!(metric(&running, "moorline_actor_restarts_total{actor=\"strategy/doomed\"}"), Some(6.0));
}

#[test]
fn the_port_is_read_only_and_has_the_gateways_rules() {
    let rig = Rig::new(Sim::builder());
    let running = rig.start(&format!("{}{ADMIN}[access]\ntoken = \"{TOKEN}\"", rig.public(Venue::Upbit, "")));
    let shown = format!("X-Moorline-Token: {TOKEN}\r\n");
    for (line, headers, expected) in [
        ("GET /status".into(), shown.clone(), 200),
        (format!("GET /token/{TOKEN}/metrics"), String::new(), 200),
        (format!("GET /token/{TOKEN}"), String::new(), 307),
        ("GET /".into(), String::new(), 403),
        ("GET /health".into(), String::new(), 403),
        ("GET /token/wrong/status".into(), String::new(), 403),
        ("GET /status".into(), format!("{shown}Origin: http://page.example\r\n"), 403),
        ("GET /status".into(), format!("{shown}Host: page.example\r\n"), 403),
        ("POST /status".into(), shown.clone(), 405),
        ("GET /nothing".into(), shown.clone(), 404),
    ] {
        assert_eq!(
            ask(running.admin_address().unwrap(), &line, &headers).unwrap().0,
            expected,
            "{line} {headers}"
        );
    }
    let open = Settings::parse(&format!("{}[admin]\nlisten = \"0.0.0.0:0\"", rig.public(Venue::Upbit, "")));
    assert!(open.unwrap_err().problems[0].starts_with("admin.listen: other hosts could use"));
}

#[test]
fn a_port_that_is_taken_warns_and_trading_goes_on() {
    let (rig, taken) = (Rig::new(Sim::builder()), TcpListener::bind("127.0.0.1:0").unwrap());
    let listen = taken.local_addr().unwrap();
    let running = rig.start(&format!("{}[admin]\nlisten = \"{listen}\"", rig.public(Venue::Upbit, "")));
    assert_eq!((running.admin_address(), rig.logs.lines("admin_failed").len()), (None, 1));
    call_ticker(&running.client("alpha").0, 1);
}

#[test]
fn run_opens_the_port_and_shows_each_gateway_bots_spend() {
    let rig = Rig::new(Sim::builder());
    rig.write(&(rig.public(Venue::Upbit, "gateway = \"127.0.0.1:0\"") + ADMIN));
    let run = rig.command("run");
    let address = |event: &str| {
        let line = run.stderr().lines().find(|line| line.contains(&format!("event=\"{event}\"")))?.to_owned();
        line.split_once("address=")?.1.trim_start_matches("http://").split(['/', ' ']).next()?.parse().ok()
    };
    eventually("both ports", || address("admin").and(address("gateway")).is_some());
    assert_eq!(
        ask(address("gateway").unwrap(), "GET /bot/grid/v1/ticker?markets=KRW-BTC", "").unwrap().0,
        200
    );
    eventually("the bot's spend", || {
        let metrics = ask(address("admin").unwrap(), "GET /metrics", "").unwrap().1;
        metrics.contains("grid\",limit=\"ip/ticker/1s\",venue=\"upbit\"} 1\n")
    });
}

#[test]
fn other_commands_leave_the_port_closed() {
    let rig = Rig::new(Sim::builder());
    rig.write(&(rig.public(Venue::Upbit, "") + ADMIN));
    let watch = rig.command("watch upbit trades KRW-BTC");
    eventually("a trade", || watch.stdout().contains("trade"));
    assert!(watch.stderr().contains("event=\"start\"") && !watch.stderr().contains("event=\"admin"));
}

#[test]
fn the_status_command_prints_the_running_instances_picture() {
    let rig = Rig::new(Sim::builder());
    let access = format!("[access]\ntoken = \"{TOKEN}\"\n");
    let running = rig.start(&(rig.public(Venue::Upbit, "") + ADMIN + &access));
    // It needs none of the keys.
    let keys = "[venues.upbit.credentials.main]\nkey = \"${UNSET_KEY}\"\n";
    rig.write(&format!("{keys}{access}[admin]\nlisten = \"{}\"", running.admin_address().unwrap()));
    let (client, _events) = running.client("alpha\u{1b}[2J");
    call_ticker(&client, 3);
    client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
    assert!(running.crash("upbit/reference"));
    eventually("all of it shows", || {
        let mut status = rig.command("status");
        assert_eq!(status.wait(), Some(0));
        let text = status.stdout().split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        assert!(!text.contains('\u{1b}'));
        let parts =
            ["All is well", "upbit/ip/ticker/1s", "alpha [2J 3", "trades KRW-BTC live", "upbit/reference 1"];
        parts.iter().all(|part| text.contains(part))
    });
    client.subscribe("upbit", Channel::Trades, ["KRW-NOPE"]);
    problem(&running, Trouble::FeedFailed);
    let mut json = rig.command("status --json");
    assert_eq!(json.wait(), Some(1));
    assert_eq!(serde_json::from_str::<Status>(&json.stdout()).unwrap().problems[0].kind, Trouble::FeedFailed);
}

#[test]
fn the_demo_prints_an_address_at_which_its_story_is_told() {
    let rig = Rig::new(Sim::builder());
    let demo = rig.command("demo");
    let mut address = None;
    eventually("the address", || {
        address = demo
            .stdout()
            .lines()
            .find_map(|line| line.strip_prefix("Dashboard: http://")?.split('/').next()?.parse().ok());
        address.is_some()
    });
    assert!(demo.stdout().contains("(until Ctrl-C)"));
    assert!(ask(address.unwrap(), "GET /", "").unwrap().1.contains("<title>Moorline"));
    eventually("the whole story, and a good end", || {
        let status: Status =
            serde_json::from_str(&ask(address.unwrap(), "GET /status", "").unwrap().1).unwrap();
        let story = [Trouble::Disconnect, Trouble::FeedDown, Trouble::Restart, Trouble::OrderUnknown];
        story.iter().all(|kind| status.recent.iter().any(|over| over.kind == *kind))
            && status.problems.is_empty()
    });
}
