//! Every trade once and in order, or behind a gap.

use moorline::sim::{Frame, RestFault, Sim, Sockets, Venue};
use moorline::{Channel, Event, FeedState, Source};

use super::watcher::{BRISK, Watcher, busy, calls, trades_path};
use crate::support::{Rig, eventually, secs, symbol};

on_both_venues!(
    resets_lose_no_trade,
    a_half_open_socket_is_reported_replaced_and_loses_no_trade,
    a_socket_that_answers_pings_without_data_loses_no_trade,
    large_messages_in_fragments_lose_no_trade,
    a_message_past_16_mib_is_refused_by_name_and_its_trade_fetched,
    a_hole_of_several_pages_is_filled_before_newer_trades,
    a_hole_too_big_to_fill_is_a_gap,
    a_hole_that_rest_will_not_fill_is_a_gap_and_live_data_goes_on,
    two_connections_deliver_each_trade_once_and_stay_live_through_resets,
    rotations_come_before_the_venue_cuts_and_leave_no_hole,
    an_undecodable_message_is_counted_and_logged_and_the_stream_goes_on,
    a_crashed_feed_or_connection_loses_no_trade,
);

/// Streams trades through `fault`, which must lose none.
fn through(venue: Venue, settings: &str, fault: impl FnOnce(&Rig, &mut Watcher)) -> (Rig, Watcher) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, settings));
    let mut watcher = Watcher::live(&running, venue, Channel::Trades);
    watcher.stream(20);
    fault(&rig, &mut watcher);
    watcher.stream(20);
    watcher.assert_whole(&rig.sim);
    (rig, watcher)
}

fn resets_lose_no_trade(venue: Venue) {
    let (_, watcher) = through(venue, BRISK, |rig, watcher| {
        for _ in 0..3 {
            assert_eq!(rig.sim.reset_sockets(venue, Sockets::All), 1);
            watcher.until_state(FeedState::Live);
            watcher.stream(20);
        }
    });
    assert!(watcher.trades().iter().any(|trade| trade.source == Source::Rest));
}

fn a_half_open_socket_is_reported_replaced_and_loses_no_trade(venue: Venue) {
    let settings = BRISK.replace("stale_after = \"3s\"", "stale_after = \"1h\"");
    let (rig, _) = through(venue, &settings, |rig, watcher| {
        assert_eq!(rig.sim.half_open_sockets(venue, Sockets::All), 1);
        watcher.until_state(FeedState::Stale);
        watcher.until_state(FeedState::Live);
    });
    assert!(rig.logs.lines("disconnect")[0].contains("nothing heard within the read deadline"));
}

fn a_socket_that_answers_pings_without_data_loses_no_trade(venue: Venue) {
    through(venue, BRISK, |rig, watcher| {
        assert_eq!(rig.sim.mute_sockets(venue, Sockets::All), 1);
        let muted = rig.sim.sockets(venue)[0].id;
        watcher.until_state(FeedState::Stale);
        watcher.until_state(FeedState::Live);
        eventually("the muted socket is closed", || {
            rig.sim.sockets(venue).iter().all(|open| open.id != muted)
        });
    });
}

fn large_messages_in_fragments_lose_no_trade(venue: Venue) {
    let (rig, _) = through(venue, "", |rig, watcher| {
        rig.sim.pad_messages(venue, Sockets::All, 20, 240_000);
        watcher.stream(100);
    });
    assert_eq!((rig.sim.score(venue).dials, calls(&rig, venue, trades_path(venue))), (1, 0));
}

fn a_message_past_16_mib_is_refused_by_name_and_its_trade_fetched(venue: Venue) {
    let (rig, _) = through(venue, "", |rig, watcher| {
        rig.sim.pad_messages(venue, Sockets::All, 1, (16 << 20) + 1000);
        watcher.until_state(FeedState::Live);
    });
    assert!(rig.logs.lines("disconnect")[0].contains("larger than 16 MiB"));
}

/// Makes `count` trades while no socket is open, and lets sockets back in.
fn miss(sim: &Sim, venue: Venue, count: usize) {
    sim.refuse_handshakes(venue, true);
    sim.reset_sockets(venue, Sockets::All);
    sim.emit_trades(venue, symbol(venue), count).unwrap();
    sim.refuse_handshakes(venue, false);
}

fn a_hole_of_several_pages_is_filled_before_newer_trades(venue: Venue) {
    let (rig, _) = through(venue, "", |rig, watcher| {
        miss(&rig.sim, venue, 2300);
        watcher.until_state(FeedState::Live);
    });
    assert!(calls(&rig, venue, trades_path(venue)) >= 3);
}

fn behind_a_gap(venue: Venue, fault: impl FnOnce(&Sim)) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Trades);
    watcher.stream(20);
    fault(&rig.sim);
    watcher.until("a gap", |event| matches!(event, Event::Gap(gap) if gap.channel == Channel::Trades));
    watcher.stream(20);
    assert!(watcher.audit(&rig.sim) >= 1);
    assert_eq!(watcher.states().last(), Some(&FeedState::Live));
    eventually("the gap is logged", || !rig.logs.lines("gap").is_empty());
}

fn a_hole_too_big_to_fill_is_a_gap(venue: Venue) {
    behind_a_gap(venue, |sim| miss(sim, venue, 25_000));
}

fn a_hole_that_rest_will_not_fill_is_a_gap_and_live_data_goes_on(venue: Venue) {
    behind_a_gap(venue, |sim| {
        sim.script(venue, "GET", trades_path(venue), u32::MAX, RestFault::reply(502, &[], ""));
        miss(sim, venue, 50);
    });
}

fn two_connections_deliver_each_trade_once_and_stay_live_through_resets(venue: Venue) {
    let (_, watcher) = through(venue, "connections = 2", |rig, watcher| {
        for _ in 0..3 {
            let carrying = || rig.sim.sockets(venue).iter().filter(|open| !open.topics.is_empty()).count();
            eventually("two sockets carry the trades", || carrying() == 2);
            watcher.stream(100);
            assert_eq!(rig.sim.reset_sockets(venue, Sockets::Oldest), 1);
        }
    });
    assert_eq!(watcher.states(), [FeedState::Connecting, FeedState::Live]);
}

fn rotations_come_before_the_venue_cuts_and_leave_no_hole(venue: Venue) {
    let (rig, watcher) = through(venue, "stream.rotate_after = \"2s\"", |rig, _| {
        rig.sim.set_max_socket_age(venue, Some(secs(6)));
        eventually("four rotations", || rig.sim.score(venue).dials >= 5);
    });
    assert_eq!(watcher.states(), [FeedState::Connecting, FeedState::Live]);
    assert_eq!(rig.logs.lines("disconnect"), [""; 0]);
}

#[test]
fn a_shutdown_notice_opens_the_next_socket_before_the_old_one_closes() {
    let venue = Venue::Binance;
    let (rig, watcher) = through(venue, "", |rig, _| {
        let old = rig.sim.sockets(venue)[0].id;
        rig.sim.announce_shutdown(venue, Sockets::All, secs(30));
        eventually("the old socket is left", || rig.sim.sockets(venue).iter().all(|open| open.id != old));
    });
    assert_eq!(watcher.states(), [FeedState::Connecting, FeedState::Live]);
    assert_eq!(rig.sim.score(venue).dials, 2);
}

fn an_undecodable_message_is_counted_and_logged_and_the_stream_goes_on(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Trades);
    let lacking = r#"{"e":"aggTrade","s":"BTCUSDT","type":"trade","code":"KRW-BTC"}"#;
    for frame in [Frame::Text("<html>".into()), Frame::Binary(vec![0xff, 0]), Frame::Text(lacking.into())] {
        watcher.stream(20);
        rig.sim.push_frame(venue, Sockets::All, frame);
    }
    watcher.stream(20);
    watcher.assert_whole(&rig.sim);
    eventually("all three are counted", || running.status().undecodable.get(venue.name()) == Some(&3));
    eventually("it is logged", || !rig.logs.lines("undecodable").is_empty());
    assert_eq!(rig.sim.score(venue).dials, 1);
}

fn a_crashed_feed_or_connection_loses_no_trade(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let running = rig.start(&rig.public(venue, ""));
    let mut watcher = Watcher::live(&running, venue, Channel::Trades);
    for kind in ["/connection/", "/feed"] {
        watcher.stream(20);
        assert!(running.crash(&running.actors().into_iter().find(|name| name.contains(kind)).unwrap()));
        watcher.until_state(FeedState::Live);
    }
    watcher.assert_whole(&rig.sim);
}

/// A stopped process stands for a sleeping host: its clock runs on, and old bytes wait in its socket.
#[cfg(unix)]
#[test]
fn after_a_sleep_each_venue_reconnects_once_and_catches_up_in_order() {
    for venue in Venue::ALL {
        let rig = Rig::new(busy(venue));
        rig.write(&rig.public(venue, &BRISK.replace("\"3s\"", "\"30s\"")));
        let watch = rig.command(&format!("watch {} trades {} --json", venue.name(), symbol(venue)));
        eventually("trades come", || watch.stdout().lines().count() > 20);
        watch.signal("STOP");
        std::thread::sleep(secs(4));
        watch.signal("CONT");
        eventually("it is live again", || watch.stdout().matches("\"live\"").count() >= 2);
        rig.sim.set_trade_rates(venue, 0.0).unwrap();
        let made: Vec<_> =
            rig.sim.trades(venue, symbol(venue)).unwrap().iter().map(|t| t.id.to_string()).collect();
        eventually("the last trade", || {
            watch.stdout().contains(&format!("\"id\":\"{}\"", made.last().unwrap()))
        });
        let heard: Vec<_> =
            watch.json().iter().filter_map(|line| line["id"].as_str().map(str::to_owned)).collect();
        assert_eq!(heard, made[made.len() - heard.len()..]);
        assert_eq!(rig.sim.score(venue).dials, 2);
    }
}
