//! The close, the after-market, and the hours of markets other than KRX.

use moorline::sim::{self, Venue};
use moorline::{CallError, Channel, FeedState, NewOrder, OrderState, Settings, Side, TimeInForce, Timestamp};

use super::{SAMSUNG, listening, quiet, raw_buy, resting, settings, until_feed, until_order};
use crate::support::{Rig, eventually, secs};

/// Any hours but `always`, which says that the venue has no sessions.
const EVERY_DAY: &str = "hours = \"Mon-Sun 00:00-24:00 +09:00\"";

at_each_broker!(
    an_order_that_lapsed_at_the_close_is_cancelled_even_if_the_list_still_shows_it,
    after_the_close_a_limit_order_rests_in_the_after_market_and_can_be_cancelled,
);

/// A time of day in Seoul, on the date that it is there now.
fn today_at(clock: &str) -> String {
    format!("{}T{clock}:00+09:00", (Timestamp::now() + secs(9 * 3600)).strftime("%F"))
}

fn rig_at(venue: Venue, clock: &str) -> Rig {
    Rig::new(quiet().clock(venue, &today_at(clock), 1.0).rules(venue, |rules| rules.sessions = true))
}

fn an_order_that_lapsed_at_the_close_is_cancelled_even_if_the_list_still_shows_it(venue: Venue) {
    for stays_listed in [false, true] {
        let rig = rig_at(venue, "15:00");
        rig.sim.set_rules(venue, |rules| rules.lapsed_orders_stay_listed = stays_listed);
        rig.sim.refuse_handshakes(venue, true);
        let running = rig.start(&settings(&rig, venue, EVERY_DAY));
        let (client, mut events) = running.client("test");
        let id = client.place(venue.name(), resting(venue));
        let number = until_order(&mut events, &id, OrderState::Open).0.venue_id.unwrap();
        rig.sim.fill_order(venue, SAMSUNG, &number, Some(4.into())).unwrap();
        rig.sim.set_clock(venue, &today_at("16:40"), 1.0).unwrap();
        assert_eq!(until_order(&mut events, &id, OrderState::Cancelled).0.filled_size, 4.into());
        assert!(client.open_orders(venue.name(), None).wait().unwrap().is_empty());
        assert_eq!(client.cancel_all(venue.name(), None).wait().unwrap(), 0);
    }
}

fn after_the_close_a_limit_order_rests_in_the_after_market_and_can_be_cancelled(venue: Venue) {
    let rig = rig_at(venue, "17:05");
    let (_running, client, mut events) = listening(&rig, venue, EVERY_DAY);
    let id = client.place(venue.name(), resting(venue));
    until_order(&mut events, &id, OrderState::Open);
    assert_eq!(client.open_orders(venue.name(), None).wait().unwrap().len(), 1);
    client.cancel(&id);
    until_order(&mut events, &id, OrderState::Cancelled);
    for standing in [TimeInForce::ImmediateOrCancel, TimeInForce::FillOrKill] {
        let order = resting(venue).time_in_force(standing);
        until_order(&mut events, &client.place(venue.name(), order), OrderState::Cancelled);
    }

    let market = NewOrder::market(Side::Buy, SAMSUNG, 1.into()).deadline(secs(30));
    let (order, _) = until_order(&mut events, &client.place(venue.name(), market), OrderState::Rejected);
    assert!(matches!(order.error, Some(CallError::Rejected(refusal)) if !refusal.message.is_empty()));
    let sent = rig.sim.requests(venue);
    let sent =
        sent.iter().filter(|call| ["TTTC0012U", "kt10000", "CSPAT00601"].contains(&call.code.as_str()));
    assert_eq!(sent.count(), 4);
}

#[test]
fn another_programs_order_in_kiss_after_market_is_cancelled_by_its_own_type() {
    let rig = rig_at(Venue::Kis, "16:05");
    let running = rig.start(&settings(&rig, Venue::Kis, EVERY_DAY));
    let (client, _) = running.client("test");
    client.request("kis", raw_buy(Venue::Kis, "41", SAMSUNG, 60_000).deadline(secs(30))).wait().unwrap();
    assert_eq!(client.cancel_all("kis", None).wait().unwrap(), 1);
    assert_eq!(rig.sim.orders(Venue::Kis)[0].state, sim::OrderState::Cancelled);
}

#[test]
fn on_a_day_that_closes_late_kis_refuses_one_order_which_is_not_sent_again_and_takes_the_next() {
    let rig = rig_at(Venue::Kis, "16:05");
    rig.sim.set_rules(Venue::Kis, |rules| rules.late_close = true);
    let (_running, client, mut events) = listening(&rig, Venue::Kis, EVERY_DAY);
    until_order(&mut events, &client.place("kis", resting(Venue::Kis)), OrderState::Rejected);
    assert_eq!(rig.sim.requests(Venue::Kis).iter().filter(|call| call.code == "TTTC0012U").count(), 1);
    let id = client.place("kis", resting(Venue::Kis));
    until_order(&mut events, &id, OrderState::Open);
    client.cancel(&id);
    until_order(&mut events, &id, OrderState::Cancelled);
    assert_eq!(rig.sim.orders(Venue::Kis).len(), 1);
}

/// LS's list of symbols tells us its clock.
fn ls_without_a_socket_at(time: &str) -> (Rig, moorline::Running) {
    let rig = Rig::new(quiet().clock(Venue::Ls, time, 1.0));
    rig.sim.refuse_handshakes(Venue::Ls, true);
    let running = rig.start(&rig.trading(Venue::Ls, ""));
    running.client("test").0.instrument("ls", SAMSUNG).wait().unwrap();
    (rig, running)
}

#[test]
fn a_lost_socket_is_a_warning_once_nxt_has_opened() {
    let (rig, running) = ls_without_a_socket_at("2037-01-05T08:10:00+09:00");
    let (client, _events) = running.client("test");
    client.subscribe("ls", Channel::Raw, ["NS3:N005930"]);
    eventually("a warning", || !rig.logs.lines("dial_failed").is_empty());
}

#[test]
fn at_night_krx_is_closed_and_a_raw_feed_of_another_market_is_not() {
    let (rig, running) = ls_without_a_socket_at("2037-01-05T23:45:00+09:00");
    let (client, mut events) = running.client("test");
    client.subscribe("ls", Channel::Trades, [SAMSUNG]);
    until_feed(&mut events, FeedState::Closed);
    assert_eq!(rig.logs.lines("dial_failed"), [""; 0]);
    client.subscribe("ls", Channel::Raw, ["GSC:82TSLA"]);
    eventually("a warning", || !rig.logs.lines("dial_failed").is_empty());
}

#[test]
fn hours_are_a_text_or_a_list_of_sessions_and_a_wrong_zone_is_named() {
    let with = |hours: &str| Settings::parse(&format!("[venues.kis]\nhours = {hours}"));
    with(r#""Mon-Fri 09:00-15:30 +09:00""#).unwrap();
    with(r#"["Mon-Fri 08:00-20:00 Asia/Seoul", " sun-thu 18:00-17:00  america/new_york "]"#).unwrap();
    for (hours, words) in
        [(r#"["Mon-Fri 09:00-15:30 Asia/Soul"]"#, "Asia/Soul"), ("[]", "session"), ("9", "session")]
    {
        let error = with(hours).unwrap_err().to_string();
        assert!(error.contains("venues.kis.hours") && error.contains(words), "{error}");
    }
}
