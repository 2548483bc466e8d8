//! What follows a 429 or a 418.

use moorline::sim::{Frame, Sockets};
use moorline::{CallError, NotSent};

use super::*;
use crate::support::secs;

#[test]
fn one_429_silences_every_caller_and_then_the_cancels_go_first() {
    let rig = Rig::new(distant());
    let (running, client) = ready(&rig, Venue::Binance, "");
    rig.sim.force_throttle(Venue::Binance, secs(3));
    client.request("binance", binance_order()).wait().unwrap_err();
    rig.sim.set_delay(ms(0), ms(0));
    rig.sim.clear_score(Venue::Binance);
    let poller = Pressure::on(&running.client("poller").0, Venue::Binance, candles);
    let cancels: Vec<_> = (0..20).map(|_| client.request("binance", binance_cancel())).collect();
    for cancel in cancels {
        assert!(matches!(cancel.wait(), Err(CallError::Rejected(_))), "the venue has no such order");
    }
    poller.serves(20);
    assert_never_refused(&rig, Venue::Binance);
    assert_eq!(rig.sim.requests(Venue::Binance)[0].method, "DELETE");
}

#[test]
fn a_429_in_one_upbit_group_leaves_the_others_running() {
    let rig = Rig::new(distant());
    let (_running, client) = ready(&rig, Venue::Upbit, "");
    rig.sim.force_throttle(Venue::Upbit, secs(600));
    assert!(matches!(
        client.request("upbit", ticker()).wait(),
        Err(CallError::Throttled { status: 429, .. })
    ));
    assert!(matches!(
        client.request("upbit", ticker()).wait(),
        Err(CallError::NotSent(NotSent::Deadline { .. }))
    ));
    client.request("upbit", accounts()).wait().unwrap();
    assert_eq!(rig.sim.score(Venue::Upbit).throttled, 1);
}

#[test]
fn after_a_ban_one_probe_goes_first() {
    let rig = Rig::new(distant());
    let (_running, client) = ready(&rig, Venue::Upbit, "");
    rig.sim.force_ban(Venue::Upbit, secs(2));
    client.request("upbit", ticker().deadline(ms(500))).wait().unwrap_err();
    rig.sim.script(Venue::Upbit, "GET", "/v1/ticker", 1, moorline::sim::RestFault::Delay(secs(1)));
    let reads: Vec<_> = (0..3).map(|_| client.request("upbit", ticker())).collect();
    reads.into_iter().for_each(|read| drop(read.wait().unwrap()));
    let calls = calls_to(&rig, Venue::Upbit, "/v1/ticker");
    assert_eq!(calls.iter().map(|call| call.status).collect::<Vec<_>>(), [418, 200, 200, 200]);
    assert!(calls[2].at >= calls[1].at + secs(1), "the others waited for the probe's reply");
}

#[test]
fn a_restarted_credential_has_forgotten_no_ban_and_another_address_knows_nothing_of_it() {
    let (rig, elsewhere) = (Rig::new(distant()), distant().start().unwrap());
    let other = format!("[venues.other]\nkind = \"upbit\"\nurl = \"{}\"\n", elsewhere.url());
    let running = rig.start(&(rig.public(Venue::Upbit, "") + &other));
    let (client, _) = running.client("test");
    client.limits("upbit").wait().unwrap();
    rig.sim.force_ban(Venue::Upbit, secs(600));
    client.request("upbit", ticker()).wait().unwrap_err();
    assert!(running.crash("upbit/credential/ip"));
    eventually("the restart is logged", || !rig.logs.lines("restart").is_empty());
    assert!(matches!(
        client.request("upbit", ticker()).wait(),
        Err(CallError::NotSent(NotSent::Deadline { .. }))
    ));
    client.request("other", ticker()).wait().unwrap();
    assert_eq!(rig.sim.score(Venue::Upbit).banned, 1);
}

#[test]
fn a_ban_that_is_told_over_the_private_socket_stops_the_calls_too() {
    let rig = Rig::new(distant());
    let (running, client) = ready(&rig, Venue::Binance, "");
    let (watcher, _events) = running.client("watcher");
    watcher.subscribe("binance", moorline::Channel::Orders, [""; 0]);
    let until = jiff::Timestamp::now().as_millisecond() + 600_000;
    let ban = format!(r#"{{"id":1,"status":418,"error":{{"code":-1003,"msg":"IP banned until {until}."}}}}"#);
    eventually("the socket is open", || {
        rig.sim.push_frame(Venue::Binance, Sockets::Private, Frame::Text(ban.clone())) > 0
    });
    eventually("the ban is known", || !rig.logs.lines("ban").is_empty());
    match client.request("binance", candles()).wait() {
        Err(CallError::NotSent(NotSent::Deadline { retry_in })) => assert!(retry_in > secs(500)),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_throttle_that_is_told_over_the_private_socket_pauses_the_addresss_weight() {
    let rig = Rig::new(distant());
    let (running, client) = ready(&rig, Venue::Binance, "");
    let (watcher, _events) = running.client("watcher");
    watcher.subscribe("binance", moorline::Channel::Orders, [""; 0]);
    let throttle = r#"{"id":1,"status":429,"error":{"code":-1003,"msg":"The limit is 6000 per 1 DAY."}}"#;
    eventually("the socket is open", || {
        rig.sim.push_frame(Venue::Binance, Sockets::Private, Frame::Text(throttle.into())) > 0
    });
    eventually("the throttle is known", || !rig.logs.lines("throttle").is_empty());
    let public = client.request("binance", candles().deadline(ms(100))).wait();
    assert!(matches!(public, Err(CallError::NotSent(NotSent::Deadline { .. }))), "{public:?}");
}
