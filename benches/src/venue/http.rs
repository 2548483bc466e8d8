//! Routes each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use tungstenite::http::StatusCode;

use super::{Venue, rest, stream};
use crate::wire::{Request, upgrade};

/// The consumer's line for telling the server how much of the flood has reached its callback.
pub struct Receipts(TcpStream);

impl Receipts {
    /// How many messages one receipt stands for.
    pub const EVERY: u64 = 2_048;

    pub fn open(port: u16) -> io::Result<Self> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.write_all(b"GET /receipts HTTP/1.1\r\n\r\n")?;
        Ok(Self(socket))
    }

    pub fn send(&mut self) -> io::Result<()> {
        self.0.write_all(b".")
    }

    /// When each message of a paced run left the server.
    pub fn sending_times(&mut self) -> Result<Vec<u64>> {
        self.0.write_all(b"?")?;
        let mut times = String::new();
        BufReader::new(&self.0).read_line(&mut times)?;
        Ok(serde_json::from_str(&times)?)
    }
}

/// Answers requests until the client hangs up.
pub(super) fn converse(mut socket: TcpStream, venue: &Arc<Venue>) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut reader = BufReader::new(socket.try_clone()?);
    while let Some(request) = Request::read(&mut reader)? {
        match (request.path.as_str(), &request.websocket_key) {
            (_, Some(key)) => return stream::converse(upgrade(reader, socket, key)?, venue),
            ("/receipts", _) => {
                let consumer = venue.record(|progress| {
                    progress.messages_consumed.push(0);
                    progress.messages_consumed.len() - 1
                });
                for receipt in reader.by_ref().bytes() {
                    if receipt? == b'?' {
                        let times = serde_json::to_string(
                            &venue.wait_until(|progress| progress.sent_at.is_some()).sent_at,
                        )?;
                        writeln!(socket, "{times}")?;
                    } else {
                        venue.record(|progress| {
                            progress.messages_consumed[consumer] += Receipts::EVERY as usize
                        });
                    }
                }
            }
            _ => match rest::answer(&request, venue) {
                Some(body) => respond(&mut socket, StatusCode::OK, &body.to_string())?,
                None => respond(&mut socket, StatusCode::NOT_FOUND, "{}")?,
            },
        }
    }
    Ok(())
}

fn respond(socket: &mut TcpStream, status: StatusCode, body: &str) -> io::Result<()> {
    let date = httpdate::fmt_http_date(std::time::SystemTime::now());
    let head = format!(
        "HTTP/1.1 {status}\r\nDate: {date}\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}
