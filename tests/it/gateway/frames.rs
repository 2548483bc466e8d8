//! What a bot may do on the wire that its library usually hides.

use std::io::{Read, Write};
use std::net::TcpStream;

use moorline::sim::Venue::Binance;
use tungstenite::Message;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use super::{quiet, serve};
use crate::support::PATIENCE;

const LIST: &str = r#"{"method":"LIST_SUBSCRIPTIONS","id":7}"#;

fn fragments(parts: &[&str]) -> Vec<Message> {
    let fragment = |(index, part): (usize, &&str)| {
        let kind = OpCode::Data(if index == 0 { Data::Text } else { Data::Continue });
        Message::Frame(Frame::message(part.to_string(), kind, index + 1 == parts.len()))
    };
    parts.iter().enumerate().map(fragment).collect()
}

#[test]
fn a_connection_that_has_carried_a_call_can_become_a_socket() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    let (mut stream, mut reply) = (TcpStream::connect(bot.address).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"GET /api/v3/ping HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    while !reply.ends_with(b"{}") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        reply.extend(byte);
    }
    let (mut socket, _) = tungstenite::client("ws://localhost/ws", stream).unwrap();
    socket.send(Message::Ping("here?".into())).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Pong("here?".into()));
}

#[test]
fn fragments_are_joined_and_a_message_past_the_limit_closes_the_socket_with_a_reason() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Binance, "");
    let spaces = " ".repeat(100 << 10);
    for too_large in [fragments(&[&spaces, &spaces, &spaces]), vec![Message::text(spaces.repeat(3))]] {
        let mut socket = bot.dial("/ws").unwrap();
        for _ in 0..2 {
            fragments(&[&LIST[..9], &spaces, &spaces, &LIST[9..]])
                .into_iter()
                .for_each(|part| socket.send(part));
            assert_eq!(socket.next()["id"], 7);
        }
        too_large.into_iter().for_each(|part| socket.send(part));
        assert!(socket.closing().starts_with("Moorline: "));
    }
}
