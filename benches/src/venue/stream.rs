//! One WebSocket: acknowledges commands, answers pings, and floods once every symbol is subscribed.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use tungstenite::WebSocket;
use tungstenite::protocol::Role;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use super::feed::{Case, Message};
use super::http::Request;
use super::{MARKETS, Venue, market_index};

const MESSAGES_PER_WRITE: usize = 2_048;
/// The most messages sent but not yet consumed. A queue of 65,536 events in the client thus never
/// overflows, however long its consumer is off the CPU, and the socket still never runs dry.
const WINDOW: usize = 60_000;
/// Lets the client load its snapshots before the flood.
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(100);
/// The first message starts the consumer's clock. Were the rest right behind it, a client with a reader
/// thread would decode some of them off the clock.
const STARTING_PAUSE: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
struct Command {
    method: String,
    #[serde(default)]
    params: Vec<Value>,
    id: Value,
}

/// Writes whole frames from either thread without mixing them.
#[derive(Clone)]
struct Writer(Arc<Mutex<TcpStream>>);

impl Writer {
    fn send(&self, frames: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(frames)
    }
}

struct Socket(BufReader<TcpStream>, Writer);

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.1.send(frames).map(|()| frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
struct Subscriptions {
    case: Case,
    combined: bool,
    /// Each market's stream, as the client spelt it.
    names: [String; MARKETS.len()],
}

impl Subscriptions {
    fn add(&mut self, name: &str) {
        let stream = name.split_once('@').filter(|(_, channel)| self.case.channels().contains(channel));
        match stream.and_then(|(symbol, _)| market_index(&symbol.to_uppercase())) {
            Some(market) => self.names[market] = name.to_owned(),
            None => eprintln!("frame server: {name} stays silent in the {} case", self.case.name()),
        }
    }

    fn complete(&self) -> bool {
        self.names.iter().all(|name| !name.is_empty())
    }

    fn render(&self, messages: &[Message]) -> Result<Vec<u8>> {
        let header = FrameHeader { opcode: OpCode::Data(Data::Text), ..FrameHeader::default() };
        let mut frames = Vec::new();
        for Message { market, json } in messages {
            let parts: &[&str] = if self.combined {
                &[r#"{"stream":""#, &self.names[*market], r#"","data":"#, json, "}"]
            } else {
                &[json]
            };
            header.format(parts.iter().map(|part| part.len() as u64).sum(), &mut frames)?;
            parts.iter().for_each(|part| frames.extend_from_slice(part.as_bytes()));
        }
        Ok(frames)
    }
}

/// Serves an upgraded connection until the client hangs up.
pub(super) fn converse(
    reader: BufReader<TcpStream>,
    socket: TcpStream,
    request: &Request,
    venue: &Arc<Venue>,
) -> Result<()> {
    let writer = Writer(Arc::new(Mutex::new(socket)));
    let mut websocket = WebSocket::from_raw_socket(Socket(reader, writer.clone()), Role::Server, None);
    let combined = request.path == "/stream";
    let mut subscriptions = Subscriptions { case: venue.feed.case, combined, names: Default::default() };
    if let Some(names) = request.query.get("streams") {
        names.split('/').for_each(|name| subscriptions.add(name));
    }
    let mut flooding = false;
    loop {
        if !flooding && subscriptions.complete() {
            flooding = true;
            let (writer, subscriptions, venue) = (writer.clone(), subscriptions.clone(), Arc::clone(venue));
            // A flood cut short is reported by the consumer, which misses messages.
            thread::spawn(move || flood(&writer, &subscriptions, &venue));
        }
        // Reading also sends the pongs.
        let Ok(message) = websocket.read() else { return Ok(()) };
        if let tungstenite::Message::Text(text) = message {
            let command: Command = serde_json::from_str(&text)?;
            if command.method == "SUBSCRIBE" {
                command.params.iter().filter_map(Value::as_str).for_each(|name| subscriptions.add(name));
            }
            websocket.send(json!({"result": null, "id": command.id}).to_string().into())?;
        }
    }
}

fn flood(writer: &Writer, subscriptions: &Subscriptions, venue: &Venue) -> Result<()> {
    let feed = &venue.feed;
    let (first, rest) = feed.flood.split_at(1);
    let writes = rest.chunks(MESSAGES_PER_WRITE).map(|chunk| subscriptions.render(chunk));
    let writes = writes.collect::<Result<Vec<_>>>()?;
    if feed.case == Case::Depth {
        writer.send(&subscriptions.render(&feed.opening)?)?;
        venue.wait_until(|progress| !progress.snapshots_fetched.contains(&false));
        thread::sleep(SNAPSHOT_PAUSE);
    }
    writer.send(&subscriptions.render(first)?)?;
    thread::sleep(STARTING_PAUSE);
    let mut sent = first.len();
    for frames in &writes {
        sent += MESSAGES_PER_WRITE;
        venue.wait_until(|progress| sent <= progress.messages_consumed + WINDOW);
        writer.send(frames)?;
    }
    Ok(())
}
