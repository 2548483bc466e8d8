//! Whatever stops or refuses a bot is a problem, in the log, `status`, the metrics and the alerts.

use moorline::prelude::*;
use moorline::sim::Venue::{Binance, Upbit};
use moorline::sim::{KEY, OrderFault, RestFault, SECRET, Sim, Sockets, Venue};
use moorline::status::Trouble;
use moorline::{Event, Running};
use serde_json::{Value, json};

use super::{ADMIN, Hook, get, metric, problem, ticker};
use crate::gateway::bot::{Answer, Bot};
use crate::support::{Rig, events_until, eventually, ms, secs};

const TICKER: &str = "/v1/ticker?markets=KRW-BTC";
const ONE_TICKER_CALL: &str = "limits.ticker = { max = 1, per = \"10m\" }";

/// A runtime with a gateway, and every way of watching it.
pub(super) struct Watched {
    pub running: Running,
    pub bot: Bot,
    pub hook: Hook,
    pub rig: Rig,
}

impl Watched {
    pub fn start(venue: Venue, extra: &str) -> Watched {
        Watched::on(Rig::new(Sim::builder().quiet()), venue, extra)
    }

    pub fn on(rig: Rig, venue: Venue, extra: &str) -> Watched {
        let hook = Hook::start(200);
        let table = rig.trading(venue, &format!("gateway = \"127.0.0.1:0\"\n{extra}"));
        let running = rig.start(&(table + ADMIN + &hook.table("/")));
        let bot = Bot::at(running.gateway(venue.name(), None).unwrap()).with("x-moorline-bot", "grid");
        Watched { running, bot, hook, rig }
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&get(&self.running, "/status").1).unwrap()
    }

    /// What `moorline status` prints.
    pub fn printed(&self) -> String {
        let mut command = self.rig.command(&format!("status --at {}", self.running.admin_address().unwrap()));
        command.wait();
        command.stdout()
    }

    /// The incidents of one kind in `problems` or `recent`.
    pub fn incidents(&self, list: &str, kind: &str) -> Vec<Value> {
        let all = self.status()[list].as_array().unwrap().clone();
        all.into_iter().filter(|incident| incident["kind"] == kind).collect()
    }

    fn logged(&self, event: &str, kind: &str, subject: &str) -> usize {
        let fields = format!("kind=\"{kind}\" subject=\"{subject}\"");
        self.rig.logs.lines(event).iter().filter(|line| line.contains(&fields)).count()
    }

    /// Waits until the problem is shown everywhere, and returns it.
    #[track_caller]
    pub fn shows(&self, kind: &str, subject: &str) -> Value {
        let find =
            || self.incidents("problems", kind).into_iter().find(|problem| problem["subject"] == subject);
        eventually(&format!("{kind} {subject}"), || find().is_some());
        self.hook.hears(&format!("firing {kind} {subject}"));
        assert_eq!(self.logged("problem", kind, subject), 1);
        let series = format!("moorline_problems{{kind=\"{kind}\",subject=\"{subject}\"}}");
        assert_eq!(metric(&self.running, &series), Some(1.0));
        for text in [self.printed(), get(&self.running, "/health").1] {
            assert!(text.contains(&format!(": {subject}")) && !text.contains("All is well"), "{text}");
        }
        find().unwrap()
    }

    #[track_caller]
    pub fn recovers(&self, kind: &str, subject: &str) {
        self.hook.hears(&format!("recovered {kind} {subject}"));
        eventually("the end is logged", || self.logged("problem_over", kind, subject) == 1);
    }

    pub fn refusals(&self, venue: &str) -> Value {
        self.status()["venues"][venue]["refusals"].clone()
    }

    fn permit(&self, method: &str, path: &str) -> Answer {
        self.bot.post("/moorline/permits", &json!({ "method": method, "path": path }))
    }

    fn report(&self, method: &str, path: &str, status: u16) {
        let permit = self.permit(method, path).json();
        let address = format!("/moorline/permits/{}", permit["permit"].as_str().unwrap());
        assert_eq!(self.bot.post(&address, &json!({ "status": status })).status, 200);
    }
}

pub(super) fn detail(problem: &Value) -> &str {
    problem["detail"].as_str().unwrap()
}

pub(super) fn upbit_order(bot: &Bot, extra: &str) -> Answer {
    let terms = "market=KRW-BTC&side=bid&ord_type=limit&price=45000000&volume=0.01";
    bot.upbit("POST", "/v1/orders", &format!("{terms}{extra}")).answer()
}

#[test]
fn a_venue_that_fails_only_gateway_calls_is_out_of_reach_until_the_first_success() {
    for fault in [RestFault::Reset, RestFault::reply(502, &[], "<html>")] {
        let watched = Watched::start(Upbit, "");
        assert_eq!(watched.bot.get(TICKER).status, 200);
        watched.rig.sim.script(Upbit, "*", "*", u32::MAX, fault);
        for target in [TICKER, "/v1/orderbook?markets=KRW-BTC"].repeat(4) {
            assert!(watched.bot.get(target).status >= 500);
        }
        watched.shows("unreachable", "upbit");
        watched.rig.sim.clear_scripts(Upbit);
        assert_eq!(watched.bot.get(TICKER).status, 200);
        watched.recovers("unreachable", "upbit");
        assert_eq!(watched.status()["problems"], json!([]));
        assert_eq!(get(&watched.running, "/health").1, "ok\n");
    }
}

#[test]
fn a_venue_that_hangs_is_out_of_reach_before_any_call_times_out() {
    let watched = Watched::start(Upbit, "timeout = \"1m\"");
    assert_eq!(watched.bot.get(TICKER).status, 200);
    watched.rig.sim.script(Upbit, "GET", "/v1/ticker", 1, RestFault::Withhold);
    let _hanging = watched.bot.send("GET", TICKER, "");
    assert!(detail(&watched.shows("unreachable", "upbit")).contains("no answer"));
    assert_eq!(watched.bot.get(TICKER).status, 200);
    watched.recovers("unreachable", "upbit");
    assert_eq!(watched.status()["venues"]["upbit"]["calls"]["lost"], 0);
}

#[test]
fn one_path_that_fails_while_others_work_is_a_problem_of_its_own() {
    let watched = Watched::start(Upbit, "");
    watched.rig.sim.script(Upbit, "GET", "/v1/orderbook", u32::MAX, RestFault::reply(503, &[], ""));
    for _ in 0..5 {
        assert_eq!(watched.bot.get("/v1/orderbook?markets=KRW-BTC").status, 503);
        assert_eq!(watched.bot.get(TICKER).status, 200);
    }
    assert!(detail(&watched.shows("calls_failing", "upbit")).contains("/v1/orderbook: HTTP 503"));
}

#[test]
fn refusals_for_quota_are_a_problem_and_are_counted_by_bot_on_every_route() {
    let watched = Watched::start(Upbit, ONE_TICKER_CALL);
    let statuses = [(); 4].map(|()| watched.bot.get(TICKER).status);
    assert_eq!(statuses, [200, 429, 429, 429]);
    assert_eq!(watched.permit("GET", "/v1/ticker").status, 429);
    let (client, _events) = watched.running.client("alpha");
    client.request("upbit", ticker()).wait().unwrap_err();
    client.permit("upbit", ticker()).wait().unwrap_err();
    let counted = json!({ "alpha": { "quota": 2 }, "grid": { "quota": 4 } });
    eventually("each is counted once", || watched.refusals("upbit") == counted);
    assert_eq!(detail(&watched.shows("quota_refused", "upbit")), "alpha ×2, grid ×4");
    let series = r#"moorline_refused_calls_total{caller="grid",reason="quota",venue="upbit"}"#;
    assert_eq!(metric(&watched.running, series), Some(4.0));
    assert!(
        watched.printed().lines().any(|line| line.split_whitespace().eq(["upbit", "grid", "quota", "4"]))
    );
}

#[test]
fn a_strategys_order_that_is_not_sent_is_a_problem_with_its_reason() {
    let watched = Watched::start(Upbit, "");
    let (client, mut events) = watched.running.client("alpha");
    client.place("upbit", NewOrder::spend("KRW-NOPE", Amount(50_000.into())));
    events_until(&mut events, "its end", |event| matches!(event, Event::Order(_)));
    let problem = watched.shows("call_refused", "upbit");
    assert!(detail(&problem).starts_with("alpha ×1: upbit has no symbol"), "{problem}");
    assert_eq!(watched.refusals("upbit"), json!({ "alpha": { "invalid": 1 } }));
}

#[test]
fn a_call_that_the_gateway_itself_turns_away_is_a_problem() {
    let watched = Watched::start(Upbit, "");
    assert_eq!(watched.bot.with_key(KEY, "wrong").upbit("GET", "/v1/accounts", "").answer().status, 401);
    assert!(detail(&watched.shows("call_refused", "upbit")).starts_with("grid ×1: "));
    assert_eq!(watched.incidents("problems", "credential_refused"), [""; 0], "the listed key is sound");
}

#[test]
fn a_bot_without_the_access_token_is_a_problem_that_shows_no_token() {
    let rig = Rig::new(Sim::builder().quiet());
    let table = rig.public(Upbit, "gateway = \"127.0.0.1:0\"");
    let running = rig.start(&format!("{table}[access]\ntoken = \"the-right-long-token\""));
    let bot = Bot::at(running.gateway("upbit", None).unwrap());
    assert_eq!(bot.get(&format!("/token/a-wrong-long-token{TICKER}")).status, 403);
    let shown = problem(&running, Trouble::CallRefused).detail;
    assert!(
        shown.starts_with("(unidentified) ×1: the token is missing") && !shown.contains("long-token"),
        "{shown}"
    );
}

#[test]
fn a_socket_that_the_gateway_closes_is_its_bots_problem() {
    let watched = Watched::start(Upbit, "");
    let mut socket = watched.bot.with_token("").dial("/websocket/v1/private").unwrap();
    socket.say(json!([{ "ticket": "t" }, { "type": "myOrder" }]));
    let subscribed = || watched.rig.sim.sockets(Upbit).iter().any(|socket| !socket.topics.is_empty());
    eventually("it is carried", subscribed);
    eventually("it is closed", || {
        watched.rig.sim.reset_sockets(Upbit, Sockets::All);
        !watched.rig.logs.lines("bot_closed").is_empty()
    });
    assert!(detail(&watched.shows("bot_closed", "upbit")).starts_with("grid ×1: "));
}

#[test]
fn a_broker_that_does_not_answer_for_a_token_is_out_of_reach() {
    let rig = Rig::new(Sim::builder().quiet());
    rig.sim.script(Venue::Ls, "*", "*", u32::MAX, RestFault::Withhold);
    let watched = Watched::on(rig, Venue::Ls, "");
    let _asked = watched.running.client("alpha").0.balances("ls");
    assert!(detail(&watched.shows("unreachable", "ls")).contains("token"));
}

#[test]
fn a_gateway_order_whose_reply_is_lost_is_unknown_until_its_bot_finds_it() {
    let watched = Watched::start(Upbit, "");
    watched.rig.sim.fault_next_order(Upbit, OrderFault::ExecutedThenReset);
    assert_eq!(upbit_order(&watched.bot, "&identifier=grid-7").header("x-moorline"), Some("unknown"));
    assert_eq!(detail(&watched.shows("order_unknown", "upbit")), "KRW-BTC grid-7");
    let listed = watched.status()["venues"]["upbit"]["unknown_orders"][0].clone();
    assert_eq!([&listed["owner"], &listed["side"]], ["grid", "buy"]);
    assert_eq!(watched.bot.upbit("GET", "/v1/order", "identifier=grid-7").answer().status, 200);
    watched.recovers("order_unknown", "upbit");
    assert_eq!(watched.incidents("recent", "order_settled")[0]["outcome"], "found");
}

#[test]
fn a_listed_key_that_is_refused_on_gateway_calls_is_a_problem_until_it_works() {
    let watched = Watched::start(Upbit, "");
    watched.rig.sim.revoke_key(Upbit, KEY).unwrap();
    assert_eq!(upbit_order(&watched.bot, "").status, 401);
    watched.shows("credential_refused", "upbit/main");
    watched.rig.sim.add_key(Upbit, "main", KEY, SECRET);
    assert_eq!(upbit_order(&watched.bot, "").status, 201);
    watched.recovers("credential_refused", "upbit/main");
}

#[test]
fn an_unlisted_keys_refusal_is_its_bots_and_its_success_clears_no_listed_key() {
    let watched = Watched::start(Binance, "");
    let account = |bot: &Bot| bot.binance("GET", "/api/v3/account", "").answer().status;
    let stranger = watched.bot.with_key("another-key", "another-secret");
    assert_eq!(account(&stranger), 401);
    watched.shows("credential_refused", "binance/(unlisted)/grid");
    assert_eq!(watched.incidents("problems", "credential_refused").len(), 1);

    watched.rig.sim.revoke_key(Binance, KEY).unwrap();
    assert_eq!(account(&watched.bot), 401);
    watched.rig.sim.add_key(Binance, "other", "another-key", "another-secret");
    assert_eq!(account(&stranger), 200);
    assert_eq!(watched.bot.with("x-mbx-apikey", KEY).get("/api/v3/ping").status, 200);
    watched.recovers("credential_refused", "binance/(unlisted)/grid");
    watched.shows("credential_refused", "binance/main");
}

#[test]
fn what_permits_report_is_shown_as_if_the_calls_had_gone_through() {
    let watched = Watched::start(Upbit, "");
    watched.report("GET", "/v1/accounts", 401);
    watched.shows("credential_refused", "upbit/main");
    watched.report("POST", "/v1/orders", 504);
    assert!(detail(&watched.shows("order_unknown", "upbit")).contains("grid"));
    (0..5).for_each(|_| watched.report("GET", "/v1/ticker", 503));
    watched.shows("unreachable", "upbit");
}

#[test]
fn a_dial_that_waits_for_quota_names_the_limit() {
    let watched = Watched::start(Upbit, "limits.websocket-connect = { max = 1, per = \"10m\" }");
    let (client, _events) = watched.running.client("alpha");
    client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
    eventually("a socket", || watched.rig.sim.reset_sockets(Upbit, Sockets::All) == 1);
    let problem = watched.shows("waiting", "upbit/dial");
    assert!(detail(&problem).contains("ip/websocket-connect/10m"), "{problem}");
}

#[test]
fn a_strategy_that_waits_to_start_says_what_for() {
    let watched = Watched::start(Upbit, "");
    // Queries will deny the order, so the next start cannot account for it.
    watched.rig.sim.set_query_lag(Upbit, secs(3600));
    let (client, mut events) = watched.running.client("alpha");
    client.place("upbit", NewOrder::limit(Side::Buy, "KRW-BTC", "0.01".parse().unwrap(), 45_000_000.into()));
    events_until(&mut events, "it rests", |event| matches!(event, Event::Order(_)));
    let Watched { running, rig, .. } = watched;
    running.stop();

    let watched = Watched::on(rig, Upbit, "");
    let (client, _events) = watched.running.client("alpha");
    let _recovery = client.recover();
    let problem = watched.shows("waiting", "upbit/main/alpha");
    assert!(detail(&problem).contains("earlier orders"), "{problem}");
}

#[test]
fn a_call_that_is_still_queued_counts_as_a_wait_of_its_bot() {
    let watched = Watched::start(Upbit, ONE_TICKER_CALL);
    assert_eq!(watched.bot.get(TICKER).status, 200);
    let (client, _events) = watched.running.client("alpha");
    let _queued = client.request("upbit", ticker().deadline(secs(3600)));
    let limit = || watched.status()["venues"]["upbit"]["limits"]["ip/ticker/10m"].clone();
    eventually("the wait grows", || limit()["longest_wait_seconds"].as_f64() > Some(1.5));
    let limit = limit();
    let wait = |bot: &str| limit["spenders"][bot]["longest_wait_seconds"].as_f64().unwrap();
    assert!(wait("alpha") > 1.5 && wait("alpha") > wait("grid"), "{limit}");
    assert_eq!(limit["spenders"]["alpha"]["queued"], 1);
    assert!(detail(&watched.shows("waiting", "upbit/alpha")).contains("ip/ticker/10m"));
}

#[test]
fn the_record_says_that_a_socket_came_back_and_how_an_unknown_order_ended() {
    let watched = Watched::on(Rig::new(Sim::builder()), Upbit, "");
    let sim = &watched.rig.sim;
    let (client, mut events) = watched.running.client("alpha");
    client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
    events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
    sim.reset_sockets(Upbit, Sockets::All);
    let ended =
        |kind, outcome| watched.incidents("recent", kind).iter().any(|over| over["outcome"] == outcome);
    eventually("it is back", || ended("disconnect", "reconnected"));

    sim.refuse_private_handshakes(Upbit, true);
    sim.reset_sockets(Upbit, Sockets::Private);
    sim.set_query_lag(Upbit, ms(500));
    sim.fault_next_order(Upbit, OrderFault::ExecutedThenReset);
    let id = client.place("upbit", NewOrder::spend("KRW-BTC", Amount(50_000.into())));
    eventually("it is filled", || ended("order_settled", "filled"));
    let printed = watched.printed();
    assert!(printed.contains(&format!("{id}), filled")) && printed.contains("reconnected"), "{printed}");
    assert_eq!(["reconnected", "order_settled"].map(|event| watched.rig.logs.lines(event).len()), [1, 1]);
}

#[test]
fn each_venues_mode_is_in_the_status_and_the_metrics() {
    let rig = Rig::new(Sim::builder().quiet());
    let binance = rig.public(Binance, "dry_run = true");
    let data = format!("[venues.data]\nkind = \"upbit\"\nurl = \"{}\"\n", rig.sim.url());
    let watched = Watched::on(rig, Upbit, &(data + &binance));
    let modes = || ["binance", "upbit"].map(|venue| watched.status()["venues"][venue]["dry_run"].as_bool());
    eventually("both modes", || modes() == [Some(true), Some(false)]);
    assert_eq!(metric(&watched.running, "moorline_dry_run{venue=\"binance\"}"), Some(1.0));
    let printed = watched.printed();
    for mode in ["binance: DRY RUN", "upbit: real orders", "data: read-only"] {
        assert!(printed.contains(mode), "{printed}");
    }
}
