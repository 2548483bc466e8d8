//! What a webhook hears.

use moorline::Settings;
use moorline::prelude::*;
use moorline::sim::{KEY, OrderFault, RestFault, SECRET, Sim, Sockets, Venue};
use tracing::subscriber::NoSubscriber;

use super::port::Doomed;
use super::{Hook, call_ticker, ticker};
use crate::support::{Rig, eventually, secs};

#[test]
fn each_trouble_is_told_once_and_again_on_recovery_without_any_log() {
    let (rig, hook) = (Rig::new(Sim::builder()), Hook::start(200));
    let _silence = tracing::subscriber::set_default(NoSubscriber::new());
    let running = rig.start(&(rig.trading(Venue::Upbit, "") + &hook.table("/")));
    let ((client, _events), sim) = (running.client("alpha"), &rig.sim);
    let mut told = Vec::new();
    let mut between = |trouble: &str, mend: &dyn Fn()| {
        told.extend(["firing", "recovered"].map(|state| format!("{state} {trouble}")));
        hook.hears(&told[told.len() - 2]);
        mend();
        hook.hears(&told[told.len() - 1]);
    };

    sim.script(Venue::Upbit, "GET", "/v1/ticker", 3, RestFault::reply(503, &[], ""));
    client.request("upbit", ticker()).wait().unwrap_err();
    between("retries_exhausted upbit", &|| call_ticker(&client, 1));

    let accounts = || client.request("upbit", Request::get("/v1/accounts")).wait();
    sim.revoke_key(Venue::Upbit, KEY).unwrap();
    accounts().unwrap_err();
    between("credential_refused upbit/main", &|| {
        sim.add_key(Venue::Upbit, "main", KEY, SECRET);
        accounts().unwrap();
    });

    sim.refuse_handshakes(Venue::Upbit, true);
    client.subscribe("upbit", Channel::Quotes, ["KRW-BTC"]);
    between("feed_down upbit", &|| sim.refuse_handshakes(Venue::Upbit, false));
    client.unsubscribe("upbit", Channel::Quotes, ["KRW-BTC"]);

    sim.force_ban(Venue::Upbit, secs(5));
    let _ = client.request("upbit", ticker().deadline(secs(1))).wait();
    between("ban upbit/ip", &|| {});
    assert_eq!(hook.alerts(), told);
}

#[test]
fn an_order_that_stays_unknown_is_told_and_so_is_its_end() {
    let (rig, hook) = (Rig::new(Sim::builder()), Hook::start(200));
    let running = rig.start(&(rig.trading(Venue::Upbit, "") + &hook.table("/")));
    rig.sim.refuse_private_handshakes(Venue::Upbit, true);
    rig.sim.reset_sockets(Venue::Upbit, Sockets::Private);
    rig.sim.script(Venue::Upbit, "GET", "/v1/order", u32::MAX, RestFault::reply(409, &[], ""));
    rig.sim.fault_next_order(Venue::Upbit, OrderFault::ExecutedThenReset);
    let (client, _events) = running.client("alpha");
    let id = client.place("upbit", NewOrder::spend("KRW-BTC", Amount(50_000.into())));
    hook.hears("firing order_unknown upbit");
    let order = running.status().venues["upbit"].unknown_orders[0].clone();
    assert_eq!((order.id, order.owner), (id.to_string(), "alpha".into()));
    rig.sim.clear_scripts(Venue::Upbit);
    hook.hears("recovered order_unknown upbit");
}

#[test]
fn a_problem_that_stands_does_not_hide_the_next_of_its_kind() {
    let (rig, hook) = (Rig::new(Sim::builder()), Hook::start(200));
    let running = rig.start(&(rig.public(Venue::Upbit, "") + &hook.table("/")));
    let (client, _events) = running.client("alpha");
    for (earlier, symbol) in ["KRW-NOPE", "KRW-NONE"].into_iter().enumerate() {
        client.subscribe("upbit", Channel::Trades, [symbol]);
        eventually(symbol, || hook.alerts().len() > earlier);
    }
    assert_eq!(hook.alerts(), ["firing feed_failed upbit"; 2]);
}

#[test]
fn a_runtime_that_ends_with_its_last_strategy_says_so_first() {
    let (rig, hook) = (Rig::new(Sim::builder()), Hook::start(200));
    let toml = rig.public(Venue::Upbit, "") + &hook.table("/").replace("every = \"1s\"", "every = \"1h\"");
    let running = rig.runtime(&toml).strategy("doomed", || Doomed).start().unwrap();
    moorline::actix::System::new().block_on(running.until_stopped()).unwrap_err();
    assert_eq!(hook.alerts(), ["firing crash_loop strategy/doomed", "firing actor_failed strategy/doomed"]);
}

#[test]
fn a_dead_webhook_holds_up_no_call_and_hears_what_it_missed() {
    let (rig, hook) = (Rig::new(Sim::builder()), Hook::start(0));
    let running = rig.start(&(rig.public(Venue::Upbit, "") + &hook.table("/")));
    let (client, _events) = running.client("alpha");
    client.subscribe("upbit", Channel::Trades, ["KRW-NOPE"]);
    eventually("a message hangs", || hook.tries() == 1);
    call_ticker(&client, 5);
    assert!(rig.logs.lines("webhook_failed").is_empty(), "the calls ended while it still hung");
    *hook.status.lock().unwrap() = 200;
    hook.hears("firing feed_failed upbit");
    assert_eq!((hook.tries(), rig.logs.lines("webhook_failed").len()), (2, 1));
}

#[test]
fn a_wrong_alerts_table_says_what_to_change_and_quotes_no_address() {
    for (table, expected) in [
        ("webhook = \"hooks/hush\"", "alerts.webhook: it is not an address"),
        ("webhook = \"http://me:hush@127.0.0.1:1/\"", "alerts.webhook: a user and password"),
        ("format = \"slack\"", "alerts.webhook: missing"),
        ("webhook = \"http://127.0.0.1:1/hush\"\nformat = \"slak\"", "did you mean `slack`?"),
        ("webhook = \"http://127.0.0.1:1/hush\"\nformat = \"telegram\"", "alerts.chat_id: give it"),
    ] {
        let error = Settings::parse(&format!("[venues.upbit]\n[alerts]\n{table}")).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hush"), "{error}");
    }
}
