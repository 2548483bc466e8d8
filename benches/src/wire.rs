//! The server's side of HTTP and WebSocket for the stand-in venues. It blocks, because a flood needs the bare socket.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use tungstenite::WebSocket;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

pub fn lock<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Request {
    pub path: String,
    /// The body, or the query if there is none.
    pub params: Vec<u8>,
    pub websocket_key: Option<Vec<u8>>,
}

impl Request {
    /// `None` once the client has left.
    pub fn read(reader: &mut impl BufRead) -> Result<Option<Request>> {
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
        let length = header("content-length").map_or(Ok("0"), |length| str::from_utf8(length.value))?;
        let mut body = vec![0; length.parse()?];
        reader.read_exact(&mut body)?;
        Ok(Some(Request {
            path: path.to_owned(),
            params: if body.is_empty() { query.into() } else { body },
            websocket_key: header("sec-websocket-key").map(|header| header.value.to_vec()),
        }))
    }

    pub fn param(&self, name: &str) -> Option<Cow<'_, str>> {
        url::form_urlencoded::parse(&self.params).find(|(known, _)| known == name).map(|(_, value)| value)
    }
}

/// Whole frames are written under its lock, so that two threads never mix theirs.
pub type Writer = Arc<Mutex<TcpStream>>;

pub struct Socket(BufReader<TcpStream>, Writer);

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        lock(&self.1).write_all(frames).map(|()| frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Answers a handshake. Reading the socket also sends the pongs, and the writer is for other threads.
pub fn upgrade(
    reader: BufReader<TcpStream>,
    mut socket: TcpStream,
    key: &[u8],
) -> io::Result<(WebSocket<Socket>, Writer)> {
    let head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
    socket.write_all(
        format!("{head}\r\nSec-WebSocket-Accept: {}\r\n\r\n", derive_accept_key(key)).as_bytes(),
    )?;
    let writer = Arc::new(Mutex::new(socket));
    Ok((WebSocket::from_raw_socket(Socket(reader, writer.clone()), Role::Server, None), writer))
}

pub fn push_frame(frames: &mut Vec<u8>, data: Data, message: &str) -> Result<()> {
    FrameHeader { opcode: OpCode::Data(data), ..FrameHeader::default() }
        .format(message.len() as u64, frames)?;
    frames.extend_from_slice(message.as_bytes());
    Ok(())
}
