//! Just enough of a client.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use moorline_sim::{Decimal, KEY, SECRET, Sim, Venue};
use ring::{digest, hmac};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

pub const PATIENCE: Duration = Duration::from_secs(20);
pub const HOUR: Duration = Duration::from_secs(3_600);

pub fn quiet() -> Sim {
    Sim::builder().quiet().start().unwrap()
}

pub fn exact(text: &str) -> Decimal {
    text.parse().unwrap()
}

pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub text: String,
    pub json: Value,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

pub fn connect(sim: &Sim) -> TcpStream {
    let stream = TcpStream::connect(sim.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// `line` is the method and target; each header ends in CRLF.
pub fn exchange(mut stream: impl Read + Write, line: &str, headers: &str, body: &str) -> io::Result<Reply> {
    let framing = format!("host: sim\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{line} HTTP/1.1\r\n{headers}{framing}\r\n\r\n{body}").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, text) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let json = serde_json::from_str(text).unwrap_or_default();
    Ok(Reply { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into(), json })
}

pub fn get(sim: &Sim, target: &str) -> Reply {
    exchange(connect(sim), &format!("GET {target}"), "", "").unwrap()
}

pub fn binance_signature(payload: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), payload.as_bytes()))
}

pub fn try_binance(sim: &Sim, call: &str, query: &str) -> io::Result<Reply> {
    let query = format!("{query}&recvWindow=60000&timestamp={}", sim.venue_time(Venue::Binance));
    let line = format!("{call}?{query}&signature={}", binance_signature(&query));
    exchange(connect(sim), &line, &format!("x-mbx-apikey: {KEY}\r\n"), "")
}

pub fn binance(sim: &Sim, call: &str, query: &str) -> Reply {
    try_binance(sim, call, query).unwrap()
}

/// A bearer token whose claims are the key, a fresh nonce and this hash.
pub fn bearer(query_hash: Option<&str>) -> String {
    static NONCE: AtomicU64 = AtomicU64::new(0);
    let mut claims = json!({ "access_key": KEY, "nonce": NONCE.fetch_add(1, Ordering::Relaxed).to_string() });
    if let Some(hash) = query_hash {
        claims["query_hash"] = hash.into();
    }
    let signed =
        [json!({ "alg": "HS256" }), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), signed.join(".").as_bytes());
    format!("Bearer {}.{}", signed.join("."), BASE64_URL_SAFE_NO_PAD.encode(tag))
}

pub fn upbit(sim: &Sim, call: &str, query: &str) -> Reply {
    let hash = hex::encode(digest::digest(&digest::SHA512, query.as_bytes()));
    let token = bearer((!query.is_empty()).then_some(&hash));
    let headers = format!("authorization: {token}\r\ncontent-type: application/json\r\n");
    if call.starts_with("POST") {
        let body = format!(r#"{{"{}"}}"#, query.replace('=', r#"":""#).replace('&', r#"",""#));
        return exchange(connect(sim), call, &headers, &body).unwrap();
    }
    exchange(connect(sim), &format!("{call}?{query}"), &headers, "").unwrap()
}

pub struct Socket(pub WebSocket<TcpStream>);

impl Socket {
    /// Opens a socket, or gives the status that refused it.
    pub fn dial(sim: &Sim, target: &str) -> Result<Self, u16> {
        let mut request = format!("ws://{}{target}", sim.address()).into_client_request().unwrap();
        if target.ends_with("/private") {
            request.headers_mut().insert("authorization", bearer(None).parse().unwrap());
        }
        match tungstenite::client(request, connect(sim)) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(reply))) => {
                Err(reply.status().into())
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub fn send(&mut self, message: impl ToString) {
        self.0.send(Message::text(message.to_string())).unwrap();
    }

    pub fn text(&mut self) -> String {
        loop {
            let message = self.0.read().unwrap();
            if message.is_text() || message.is_binary() {
                return message.to_text().unwrap().to_owned();
            }
        }
    }

    pub fn json(&mut self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Skips to the Close frame.
    pub fn close_code(&mut self) -> u16 {
        loop {
            if let Message::Close(frame) = self.0.read().unwrap() {
                return frame.unwrap().code.into();
            }
        }
    }
}
