//! Routes each connection. It is plain blocking HTTP because the flood needs the bare socket.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result};
use tungstenite::handshake::derive_accept_key;
use tungstenite::http::StatusCode;

use super::{Venue, rest, stream};

const MAX_HEAD_BYTES: u64 = 64 * 1024;

/// A request, less its body.
pub struct Request {
    pub path: String,
    pub query: HashMap<String, String>,
    websocket_key: Option<Vec<u8>>,
}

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
    while let Some(request) = read_request(&mut reader)? {
        match (request.path.as_str(), &request.websocket_key) {
            (_, Some(key)) => {
                let head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
                let accept = derive_accept_key(key);
                socket.write_all(format!("{head}\r\nSec-WebSocket-Accept: {accept}\r\n\r\n").as_bytes())?;
                return stream::converse(reader, socket, venue);
            }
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

fn read_request(reader: &mut impl BufRead) -> Result<Option<Request>> {
    let mut reader = reader.take(MAX_HEAD_BYTES);
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Ok(None);
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head)?;
    let target = parsed.path.context("a request has no path")?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let header = |name| parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    let length = header("content-length").and_then(|length| str::from_utf8(length.value).ok()?.parse().ok());
    io::copy(&mut reader.take(length.unwrap_or(0)), &mut io::sink())?;
    let key = header("sec-websocket-key");
    Ok(Some(Request {
        path: path.to_owned(),
        query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        websocket_key: key.map(|header| header.value.to_vec()),
    }))
}

fn respond(socket: &mut TcpStream, status: StatusCode, body: &str) -> io::Result<()> {
    let date = httpdate::fmt_http_date(std::time::SystemTime::now());
    let head = format!(
        "HTTP/1.1 {status}\r\nDate: {date}\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}
