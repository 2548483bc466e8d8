//! The origin's WebSockets.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use rust_decimal::Decimal;
use serde_json::{Value, json};
use tungstenite::protocol::Role;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::{Message, WebSocket};

use super::{Greeting, State, lock};

/// Whole frames are written under its lock, so that two threads never mix theirs.
type Writer = Arc<Mutex<TcpStream>>;

pub(super) struct Subscriber {
    writer: Writer,
    /// The stream's name, on a socket whose messages carry it.
    wrapped_as: Option<String>,
}

struct Socket(BufReader<TcpStream>, Writer);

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

impl State {
    pub(super) fn converse_on_socket(
        &self,
        reader: BufReader<TcpStream>,
        mut socket: TcpStream,
        path: &str,
        key: &[u8],
    ) -> Result<()> {
        let head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
        let accept = tungstenite::handshake::derive_accept_key(key);
        socket.write_all(format!("{head}\r\nSec-WebSocket-Accept: {accept}\r\n\r\n").as_bytes())?;
        let writer = Arc::new(Mutex::new(socket));
        let mut socket = WebSocket::from_raw_socket(Socket(reader, writer.clone()), Role::Server, None);
        loop {
            // Reading also sends the pongs.
            let Message::Text(text) = socket.read()? else { continue };
            let command: Value = serde_json::from_str(&text)?;
            socket.send(json!({"id": command["id"], "result": null}).to_string().into())?;
            let names = command["params"].as_array().filter(|_| command["method"] == "SUBSCRIBE");
            let mut numbers = Vec::new();
            for name in names.into_iter().flatten().filter_map(Value::as_str) {
                let symbol = name.strip_suffix("@aggTrade").context("only trades are served")?;
                let number = *self.numbers.get(&symbol.to_uppercase()).context("no such symbol")?;
                let wrapped_as = (path == "/stream").then(|| name.to_owned());
                lock(&self.subscribers).insert(number, Subscriber { writer: writer.clone(), wrapped_as });
                numbers.push(number);
            }
            if self.greeting == Greeting::Trade {
                self.publish(&numbers)?;
            }
        }
    }

    /// Sends a trade of each of these symbols, with one write for each socket.
    /// Returns when the writing began, and the last price.
    pub(super) fn publish(&self, numbers: &[usize]) -> Result<(Instant, Decimal)> {
        let header = FrameHeader { opcode: OpCode::Data(Data::Text), ..FrameHeader::default() };
        let (mut writes, mut last_price) = (HashMap::new(), Decimal::ZERO);
        for number in numbers {
            let (subscribers, (mut json, price)) = (lock(&self.subscribers), lock(&self.tape).trade(*number));
            let Subscriber { writer, wrapped_as } = subscribers.get(number).context("nobody subscribes")?;
            if let Some(name) = wrapped_as {
                json = format!(r#"{{"stream":"{name}","data":{json}}}"#);
            }
            let (_, frames) = writes.entry(Arc::as_ptr(writer)).or_insert((writer.clone(), Vec::new()));
            header.format(json.len() as u64, frames)?;
            frames.extend_from_slice(json.as_bytes());
            last_price = price;
        }
        let began = Instant::now();
        writes.values().try_for_each(|(writer, frames)| lock(writer).write_all(frames))?;
        Ok((began, last_price))
    }
}
