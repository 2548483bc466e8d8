//! What follows when a venue refuses a handshake, a subscription or a poll.

use moorline::sim::{Frame, KEY, RestFault, SECRET, Sim, Sockets, Venue};
use moorline::status::Trouble;
use moorline::{Channel, Event, FeedState};

use super::watcher::{WATCHFUL, Watcher, busy, trades_path};
use crate::support::{Rig, eventually, secs, symbol};

on_both_venues!(a_key_that_has_worked_is_tried_again_slowly);

fn a_key_that_has_worked_is_tried_again_slowly(venue: Venue) {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.trading(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Orders);
    let is_a_problem =
        || running.status().problems.iter().any(|problem| problem.kind == Trouble::CredentialRefused);
    rig.sim.revoke_key(venue, KEY).unwrap();
    eventually("the refusal is logged", || !rig.logs.lines("credential_refused").is_empty());
    eventually("it is a problem", is_a_problem);
    rig.sim.add_key(venue, "main", KEY, SECRET);
    watcher.until_state(FeedState::Live);
    assert!(!watcher.states().contains(&FeedState::Failed));
    let dials = rig.sim.dial_times(venue);
    assert!(dials[2] - dials[1] >= secs(5), "{dials:?}");
    eventually("the problem ends", || !is_a_problem());
}

#[test]
fn a_refused_handshake_gives_the_venues_reason() {
    let rig = Rig::new(Sim::builder().quiet());
    rig.sim.revoke_key(Venue::Upbit, KEY).unwrap();
    rig.sim.refuse_handshakes(Venue::Upbit, true);
    let running = rig.start(&rig.trading(Venue::Upbit, ""));
    let mut watcher = Watcher::new(&running, Venue::Upbit, "watcher");
    watcher.client.subscribe("upbit", Channel::Orders, ["KRW-BTC"]);
    watcher.until_state(FeedState::Failed);
    let Some(Event::Feed(change)) = watcher.heard.last() else { unreachable!() };
    assert!(change.error.as_ref().unwrap().to_string().contains("invalid_access_key"), "{change:?}");

    watcher.client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
    eventually("a dial fails", || !rig.logs.lines("dial_failed").is_empty());
    assert!(rig.logs.lines("dial_failed")[0].contains("Service Unavailable"));
}

#[test]
fn upbits_teapot_inside_the_socket_is_a_ban() {
    let rig = Rig::new(busy(Venue::Upbit));
    let running = rig.start(&rig.public(Venue::Upbit, ""));
    let mut watcher = Watcher::live(&running, Venue::Upbit, Channel::Trades);
    let teapot = r#"{"error":{"name":"I'm a teapot","message":"Try again after 600 seconds."}}"#;
    rig.sim.clear_score(Venue::Upbit);
    rig.sim.push_frame(Venue::Upbit, Sockets::All, Frame::Text(teapot.into()));
    watcher.until_state(FeedState::Stale);
    std::thread::sleep(secs(2));
    assert_eq!((rig.sim.score(Venue::Upbit).dials, rig.sim.requests(Venue::Upbit).len()), (0, 0));
    assert!(rig.logs.lines("ban")[0].contains("wait=10m"));
}

#[test]
fn an_empty_list_of_subscriptions_is_asked_for_again_before_a_disconnect() {
    let rig = Rig::new(busy(Venue::Upbit));
    rig.sim.empty_upbit_listings(2);
    let running = rig.start(&rig.public(Venue::Upbit, ""));
    let mut watcher = Watcher::live(&running, Venue::Upbit, Channel::Trades);
    assert_eq!(rig.sim.score(Venue::Upbit).dials, 1);
    watcher.assert_whole(&rig.sim);
}

#[test]
fn polls_that_keep_failing_back_off_and_their_reason_is_logged_once() {
    let venue = Venue::Binance;
    let cases = [(Channel::Quotes, "/api/v3/ticker/bookTicker"), (Channel::Trades, trades_path(venue))];
    std::thread::scope(|scope| {
        for (channel, path) in cases {
            scope.spawn(move || {
                let rig = Rig::new(busy(venue));
                let refusal = RestFault::reply(400, &[], r#"{"code":-1020,"msg":"Not offered here."}"#);
                rig.sim.script(venue, "GET", path, u32::MAX, refusal);
                rig.sim.refuse_handshakes(venue, true);
                let running = rig.start(&rig.public(venue, WATCHFUL));
                let mut watcher = Watcher::new(&running, venue, "watcher");
                watcher.client.subscribe("binance", channel, [symbol(venue)]);
                let mut polls = Vec::new();
                eventually("four polls fail", || {
                    polls = rig.sim.requests(venue);
                    polls.retain(|request| request.path == path);
                    polls.len() >= 4
                });
                assert!(polls[3].at - polls[2].at >= secs(4), "{channel}: {:?}", polls[3].at - polls[2].at);
                let logged = rig.logs.lines("fetch_failed");
                assert!(logged.len() == 1 && logged[0].contains("Not offered here."), "{logged:?}");
                rig.sim.clear_scripts(venue);
                rig.sim.refuse_handshakes(venue, false);
                watcher.until_state(FeedState::Live);
            });
        }
    });
}
