//! No secret reaches a log, an error, a page, a metric or an alert, whatever goes wrong.

use moorline::prelude::*;
use moorline::sim::{ACCOUNT_NUMBER, HTS_ID, KEY, OrderFault, RestFault, SECRET, Sim, Sockets, Venue};
use moorline::status::Trouble;
use moorline::{Client, Event, Events, Settings};
use serde_json::json;

use super::logs::{embedding_program, is_embedding_program};
use super::{ADMIN, Hook, ask};
use crate::support::{Process, Rig, events_until, eventually, secs, symbol};

/// Everything but the WebSocket library of the simulator, which prints what the venue receives.
const FILTER: &str = "trace,tungstenite=off,tokio_tungstenite=off";
const HOOK_PATH: &str = "hush-webhook-path";
const BOTS_SIGNATURE: &str = "5ec4e75ec4e75ec4e7";
const TOKEN: &str = "hush-access-token";
/// How a JWT begins, and what the simulator's access tokens and approval keys have in them.
const ISSUED: [&str; 3] = ["eyJ", "sim-token-", "-0000-4000-8000-"];

/// The method, and the path or transaction code, of the first call that reads balances.
fn balances_call(venue: Venue) -> (&'static str, &'static str) {
    match venue {
        Venue::Binance => ("GET", "/api/v3/account"),
        Venue::Upbit => ("GET", "/v1/accounts"),
        Venue::Kis => ("GET", "TTTC8434R"),
        Venue::Kiwoom => ("POST", "kt00001"),
        _ => ("POST", "CSPAQ12200"),
    }
}

/// Prints every result and event, as a careless program would.
fn fail_in_every_way(sim: &Sim, venue: Venue, (client, mut events): (Client, Events)) {
    let name = venue.name();
    let balances = || {
        let result = client.balances(name).wait();
        println!("{name}: {result:?} {:?}", result.as_ref().map_err(ToString::to_string));
        result.is_ok()
    };
    let mut until = |what: &str, last: &dyn Fn(&Event) -> bool| {
        println!("{:?}", events_until(&mut events, &format!("{what} at {name}"), last));
    };
    let orders_are = |live: bool| move |event: &Event| matches!(event, Event::Feed(feed) if feed.channel == Channel::Orders && (feed.state == FeedState::Live) == live);
    client.subscribe(name, Channel::Trades, [symbol(venue)]);
    client.subscribe(name, Channel::Orders, [""; 0]);
    until("the private stream", &orders_are(true));
    assert!(balances());

    // A venue can echo only what the call carried, and two of the brokers get nothing but a token.
    let said = format!("bad key {}", if venue == Venue::Ls || venue == Venue::Kiwoom { "" } else { KEY });
    let echo = json!({"code": -1, "msg": said, "error": {"name": "bad", "message": said}, "rt_cd": "1", "msg1": said}).to_string();
    for (status, body) in [(503, echo.as_str()), (400, &echo), (200, "{")] {
        let (method, call) = balances_call(venue);
        sim.script(venue, method, call, 3, RestFault::reply(status, &[], body));
        assert!(!balances(), "{name} did not meet its fault");
        sim.clear_scripts(venue);
    }
    sim.force_throttle(venue, secs(1));
    balances();

    sim.refuse_handshakes(venue, true);
    sim.reset_sockets(venue, Sockets::All);
    until("the lost stream", &orders_are(false));
    let dials = sim.score(venue).dials;
    eventually("refused dials", || sim.score(venue).dials >= dials + 2);
    sim.fault_next_order(venue, OrderFault::ExecutedThenReset);
    let size = if Venue::BROKERS.contains(&venue) { Decimal::ONE } else { Decimal::new(1, 3) };
    let price = sim.book(venue, symbol(venue)).unwrap().asks[0].0;
    client.place(name, NewOrder::limit(Side::Buy, symbol(venue), size, price));
    until(
        "an order in doubt",
        &|event| matches!(event, Event::Order(order) if order.state == OrderState::Unknown),
    );

    sim.revoke_key(venue, KEY).unwrap();
    if Venue::BROKERS.contains(&venue) {
        sim.set_rules(venue, |rules| rules.token_interval = secs(0));
        sim.kill_tokens(venue);
    }
    sim.refuse_handshakes(venue, false);
    // The public socket is dialled again too.
    let dials = sim.score(venue).dials + 1;
    assert!(!balances());
    if Venue::ALL.contains(&venue) {
        eventually("the stream is dialled with the revoked key", || sim.score(venue).dials > dials);
    }
    sim.force_ban(venue, secs(600));
    balances();
}

fn run_through_failures() {
    moorline::init_logs();
    let (sim, hook) = (Sim::builder().start().unwrap(), Hook::start(500));
    let mut toml = format!(
        "state_dir = \"state\"\n{ADMIN}[access]\ntoken = \"{TOKEN}\"\n{}",
        hook.table(&format!("/{HOOK_PATH}"))
    );
    for venue in Venue::EVERY {
        let account = format!(", account = \"{ACCOUNT_NUMBER}\", hts_id = \"{HTS_ID}\"");
        let account = if venue == Venue::Kis { &account } else { "" };
        let key = format!("key = \"{KEY}\", secret = \"{SECRET}\", trading = true{account}");
        let more = if Venue::ALL.contains(&venue) {
            "gateway = \"127.0.0.1:0\""
        } else {
            "hours = \"always\"\nlimits.token.per = \"1s\""
        };
        toml += &format!(
            "[venues.{}]\nurl = \"{}\"\ncredentials.main = {{ {key} }}\n{more}\n",
            venue.name(),
            sim.url()
        );
    }
    let settings = Settings::parse(&toml).unwrap();
    println!("{settings:?}\n{:?}", Settings::parse(&toml.replace("\", trading", ", trading")).unwrap_err());
    let running = Runtime::new(settings).start().unwrap();
    // A bot with the token in its path, whose own signature is wrong.
    let call = format!("GET /token/{TOKEN}/bot/b/api/v3/account?timestamp=1&signature={BOTS_SIGNATURE}");
    let (status, _) =
        ask(running.gateway("binance", None).unwrap(), &call, &format!("X-MBX-APIKEY: {KEY}\r\n")).unwrap();
    assert!(matches!(status, 400 | 401), "{status}");
    std::thread::scope(|threads| {
        for venue in Venue::EVERY {
            let (sim, client) = (&sim, running.client(venue.name()));
            threads.spawn(move || fail_in_every_way(sim, venue, client));
        }
    });
    eventually("every venue's refusal is a problem", || {
        let problems = running.status().problems;
        problems
            .iter()
            .filter(|problem| {
                problem.kind == Trouble::CredentialRefused && problem.subject.ends_with("/main")
            })
            .count()
            == 5
    });
    let tries = hook.tries();
    eventually("more alerts fail", || hook.tries() > tries + 1);
    for path in ["", "status", "history", "metrics", "health", "nothing"] {
        println!(
            "{:?}",
            ask(running.admin_address().unwrap(), &format!("GET /token/{TOKEN}/{path}"), "").unwrap()
        );
    }
    println!("{:?}", hook.heard.lock().unwrap());
    let requests = sim.requests(Venue::Binance);
    let texts = requests.iter().flat_map(|request| [&request.query, &request.body]);
    let signatures: Vec<_> =
        texts.filter_map(|text| text.split_once("signature=")?.1.split('&').next()).collect();
    std::fs::write("signatures", signatures.join("\n")).unwrap();
}

#[test]
fn every_venue_fails_at_trace_level_and_no_secret_shows() {
    if is_embedding_program() {
        return run_through_failures();
    }
    let rig = Rig::new(Sim::builder());
    let mut program = Process::start(embedding_program(&rig).env("RUST_LOG", FILTER));
    assert_eq!(program.wait(), Some(0));
    let (log, shown) = (program.stderr(), program.stdout());
    for event in [
        "reading",
        "retries_exhausted",
        "throttle",
        "ban",
        "disconnect",
        "dial_failed",
        "order_unknown",
        "credential_refused",
        "token_issued",
        "token_rejected",
        "webhook_failed",
    ] {
        assert!(log.contains(&format!("event=\"{event}\"")), "the run never came to {event}");
    }
    assert!(!log.contains("logs_dropped") && shown.contains("moorline_problems") && shown.contains("ALERT"));
    let signatures = std::fs::read_to_string(rig.folder().join("signatures")).unwrap();
    assert!(signatures.lines().count() >= 5);
    let all = log + &shown;
    for secret in [KEY, SECRET, HOOK_PATH, TOKEN, BOTS_SIGNATURE, "account:12345678", ACCOUNT_NUMBER, HTS_ID]
        .into_iter()
        .chain(ISSUED)
        .chain(signatures.lines())
    {
        let leak = all.lines().find(|line| line.contains(secret));
        assert!(leak.is_none(), "{secret} is in: {:.1000}", leak.unwrap());
    }
}
