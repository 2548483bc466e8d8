//! The floor of latency: a socket read and nothing else. The clock stops before anything is decoded.

use std::io::{Cursor, ErrorKind, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::mpsc;

use anyhow::{Result, ensure};
use rust_decimal::Decimal;
use serde::Deserialize;
use tungstenite::protocol::frame::FrameHeader;

use super::{Race, Tally, peer};
use crate::venue::now_ns;

#[derive(Deserialize)]
struct Trade {
    p: Decimal,
    q: Decimal,
}

pub fn read(race: &Race, mut tally: Tally, spinning: bool) -> Result<()> {
    let mut unread = Vec::new();
    each_read(race, spinning, |bytes| take(now_ns(), bytes, &mut unread, &mut tally))
}

/// The same, with the bytes passed to a second thread.
pub fn read_and_hop(race: &Race, mut tally: Tally) -> Result<()> {
    let (sender, receiver) = mpsc::channel::<Vec<u8>>();
    std::thread::spawn(move || {
        let mut unread = Vec::new();
        receiver.iter().try_for_each(|bytes| take(now_ns(), &bytes, &mut unread, &mut tally))
    });
    each_read(race, false, |bytes| Ok(sender.send(bytes.to_vec())?))
}

fn each_read(race: &Race, spinning: bool, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, race.server.port))?;
    let (mut upgraded, _) = tungstenite::client(peer::stream_url(race), socket.try_clone()?)?;
    upgraded.send(peer::subscribe_command(race).into())?;
    upgraded.read()?;
    socket.set_nonblocking(spinning)?;
    let mut buffer = vec![0; 64 << 10];
    loop {
        match socket.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            read => {
                let length = read?;
                ensure!(length > 0, "the stream ended");
                each(&buffer[..length])?;
            }
        }
    }
}

fn take(time: u64, bytes: &[u8], unread: &mut Vec<u8>, tally: &mut Tally) -> Result<()> {
    unread.extend_from_slice(bytes);
    loop {
        let mut cursor = Cursor::new(&unread[..]);
        let Some((_, length)) = FrameHeader::parse(&mut cursor)? else { return Ok(()) };
        let (start, end) = (cursor.position() as usize, (cursor.position() + length) as usize);
        let Some(payload) = unread.get(start..end) else { return Ok(()) };
        let trade: Trade = serde_json::from_slice(payload)?;
        tally.arrived(time);
        tally.trade((trade.p, trade.q));
        unread.drain(..end);
    }
}
