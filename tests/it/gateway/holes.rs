//! A break behind the gateway ends in the missed data or in a closed socket.

use moorline::sim::Venue::{Binance, Kis, Kiwoom, Upbit};
use moorline::sim::{Frame, Sockets, Venue};
use serde_json::json;

use super::bot::{Bot, Socket};
use super::brokers::{approval, kis_register, options, token};
use super::streams::{emit, next_ids, subscribed, trades};
use super::{quiet, serve};
use crate::support::{Rig, eventually, symbol};

const EVERY_VENUE: [Venue; 5] = [Binance, Upbit, Kis, Kiwoom, Venue::Ls];

/// A socket with the symbol's trades, at any venue.
pub(super) fn any_trades(bot: &Bot, venue: Venue) -> Socket {
    let dial = |path| bot.dial(path).unwrap();
    match venue {
        Binance | Upbit => trades(bot, venue),
        Kis => {
            let mut socket = dial("/tryitout");
            assert_eq!(kis_register(&mut socket, &approval(bot), "H0STCNT0", "005930")["rt_cd"], "0");
            socket
        }
        Kiwoom => {
            let mut socket = dial("/api/dostk/websocket");
            socket.say(json!({ "trnm": "LOGIN", "token": token(bot, venue) }));
            socket.say(
                json!({ "trnm": "REG", "grp_no": "1", "data": [{ "item": ["005930"], "type": ["0B"] }] }),
            );
            assert_eq!([(); 2].map(|()| socket.next()["return_code"].clone()), [0, 0]);
            socket
        }
        _ => {
            let mut socket = dial("/websocket");
            let header = json!({ "token": token(bot, venue), "tr_type": "3" });
            socket.say(json!({ "header": header, "body": { "tr_cd": "S3_", "tr_key": "005930" } }));
            assert_eq!(socket.next()["header"]["rsp_cd"], "00000");
            socket
        }
    }
}

/// The bot's socket must end with no further data, however many trades follow.
#[track_caller]
fn assert_closed(rig: &Rig, venue: Venue, socket: &mut Socket, why: &str) {
    eventually("it is closed or carried", || {
        !rig.logs.lines("bot_closed").is_empty() || !subscribed(rig, venue).is_empty()
    });
    rig.sim.emit_trades(venue, symbol(venue), 1).unwrap();
    let next = socket.receive();
    assert!(next.as_ref().is_err_and(|reason| reason.contains(why)), "{venue:?}: {next:?}");
}

#[test]
fn a_bot_is_closed_at_a_break_and_can_come_back() {
    for venue in EVERY_VENUE {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, options(venue));
        let mut socket = any_trades(&bot, venue);
        let upstream = subscribed(&rig, venue);
        rig.sim.reset_sockets(venue, Sockets::All);
        eventually("it is gone", || subscribed(&rig, venue) != upstream);
        rig.sim.emit_trades(venue, symbol(venue), 3).unwrap();
        assert_closed(&rig, venue, &mut socket, "broke");

        let mut socket = any_trades(&bot, venue);
        rig.sim.emit_trades(venue, symbol(venue), 1).unwrap();
        assert!(socket.receive().is_ok());
    }
}

#[test]
fn a_bot_is_closed_when_a_message_cannot_be_read() {
    for venue in EVERY_VENUE {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, options(venue));
        let mut socket = any_trades(&bot, venue);
        rig.sim.push_frame(venue, Sockets::All, Frame::Text(r#"{"data":{"e":"tra"#.into()));
        assert_closed(&rig, venue, &mut socket, "lost");
    }
}

#[test]
fn a_silent_sockets_successor_closes_the_bot_only_if_trades_were_missed() {
    for venue in Venue::ALL {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, "stream.stale_after = '1s'");
        let mut socket = trades(&bot, venue);
        let await_successor = || {
            let old = subscribed(&rig, venue);
            eventually("it is replaced", || {
                let now = subscribed(&rig, venue);
                !now.iter().any(|socket| old.contains(socket))
            });
        };
        for _ in 0..2 {
            let made = emit(&rig, venue, 2);
            assert_eq!(next_ids(&mut socket, 2), made);
            await_successor();
        }
        rig.sim.mute_sockets(venue, Sockets::All);
        emit(&rig, venue, 3);
        await_successor();
        assert_closed(&rig, venue, &mut socket, "missed");
    }
}

#[test]
fn a_socket_that_was_silent_from_the_start_hides_no_trades() {
    for venue in Venue::ALL {
        let rig = quiet();
        let (_running, bot) = serve(&rig, venue, "stream.stale_after = '1s'");
        let mut socket = trades(&bot, venue);
        let old = subscribed(&rig, venue);
        rig.sim.mute_sockets(venue, Sockets::All);
        emit(&rig, venue, 3);
        eventually("it is replaced", || !subscribed(&rig, venue).iter().any(|socket| old.contains(socket)));
        assert_closed(&rig, venue, &mut socket, "missed");
    }
}
