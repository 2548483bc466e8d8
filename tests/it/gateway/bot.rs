//! A bot at the level of bytes, which shares no code with the gateway.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use hmac::{Hmac, KeyInit, Mac};
use jsonwebtoken::{EncodingKey, Header};
use moorline::sim::{KEY, SECRET};
use serde_json::{Value, json};
use sha2::{Digest, Sha256, Sha512};
use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

use crate::support::PATIENCE;

#[derive(Clone)]
pub struct Bot {
    pub address: SocketAddr,
    pub key: String,
    pub secret: String,
    headers: Vec<(&'static str, String)>,
}

/// A call that has been sent. Dropping it hangs up.
pub struct Sent(TcpStream);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| Some(line.split_once(": ").filter(|header| header.0 == name)?.1))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Sent {
    pub fn write(&mut self, text: &str) {
        let _ = self.0.write_all(text.as_bytes());
    }

    /// Waits for the answer to begin, and reads none of it.
    #[cfg(target_os = "linux")]
    pub fn await_answer(&self) {
        let _ = self.0.peek(&mut [0]);
    }

    pub fn answer(mut self) -> Answer {
        let mut text = String::new();
        // A server that refuses a body may reset the connection after its answer.
        let read = self.0.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no answer: {read:?}"));
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Bot {
    pub fn at(address: SocketAddr) -> Bot {
        Bot { address, key: KEY.into(), secret: SECRET.into(), headers: vec![("host", address.to_string())] }
    }

    pub fn with(&self, name: &'static str, value: &str) -> Bot {
        let mut bot = self.clone();
        bot.headers.retain(|(known, _)| *known != name);
        bot.headers.push((name, value.into()));
        bot
    }

    pub fn with_key(&self, key: &str, secret: &str) -> Bot {
        Bot { key: key.into(), secret: secret.into(), ..self.clone() }
    }

    pub fn send(&self, method: &str, target: &str, body: &str) -> Sent {
        let mut sent = self.send_head(method, target, body.len());
        sent.write(body);
        sent
    }

    /// Begins a call whose body, of this length, is yet to be written.
    pub fn send_head(&self, method: &str, target: &str, length: usize) -> Sent {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let text = format!(
            "{method} {target} HTTP/1.1\r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n"
        );
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let _ = stream.write_all(text.as_bytes());
        Sent(stream)
    }

    pub fn get(&self, target: &str) -> Answer {
        self.send("GET", target, "").answer()
    }

    pub fn post(&self, target: &str, body: &Value) -> Answer {
        self.with("content-type", "application/json").send("POST", target, &body.to_string()).answer()
    }

    pub fn hmac(&self, payload: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.secret.as_bytes()).unwrap();
        hex::encode(mac.chain_update(payload).finalize().into_bytes())
    }

    pub fn binance_at(&self, method: &str, path: &str, query: &str, timestamp: i64) -> Sent {
        let payload = format!("{query}&timestamp={timestamp}");
        let target = format!("{path}?{payload}&signature={}", self.hmac(&payload));
        self.with("x-mbx-apikey", &self.key).send(method, &target, "")
    }

    pub fn binance(&self, method: &str, path: &str, query: &str) -> Sent {
        self.binance_at(method, path, query, now_ms())
    }

    /// The same bot, with an Upbit token for this query.
    pub fn with_token(&self, query: &str) -> Bot {
        let mut claims = json!({ "access_key": self.key, "nonce": uuid::Uuid::new_v4().to_string() });
        if !query.is_empty() {
            claims["query_hash"] = hex::encode(Sha512::digest(query)).into();
        }
        let secret = EncodingKey::from_secret(self.secret.as_bytes()).unwrap();
        self.with(
            "authorization",
            &format!("Bearer {}", jsonwebtoken::encode(&Header::default(), &claims, &secret).unwrap()),
        )
    }

    pub fn upbit(&self, method: &str, path: &str, query: &str) -> Sent {
        let bot = self.with_token(query);
        if method != "POST" {
            return bot.send(method, &format!("{path}?{query}"), "");
        }
        let members = query.split('&').filter_map(|pair| pair.split_once('='));
        bot.with("content-type", "application/json").send(
            method,
            path,
            &Value::from_iter(members).to_string(),
        )
    }

    /// Opens a socket, or gives the status of the refusal.
    pub fn dial(&self, path: &str) -> Result<Socket, u16> {
        let mut request = format!("ws://{}{path}", self.address).into_client_request().unwrap();
        self.headers
            .iter()
            .for_each(|(name, value)| _ = request.headers_mut().insert(*name, value.parse().unwrap()));
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Socket(socket)),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(refusal))) => {
                Err(refusal.status().as_u16())
            }
            Err(error) => panic!("{error}"),
        }
    }
}

pub struct Socket(WebSocket<TcpStream>);

impl Socket {
    pub fn say(&mut self, message: Value) {
        self.send(Message::text(message.to_string()));
    }

    pub fn send(&mut self, message: Message) {
        self.0.send(message).unwrap();
    }

    /// The next message, or why the socket was closed.
    pub fn receive(&mut self) -> Result<String, String> {
        let began = std::time::Instant::now();
        loop {
            assert!(began.elapsed() < PATIENCE, "neither a message nor a close came");
            match self.0.read() {
                Ok(Message::Close(frame)) => {
                    return Err(frame.map(|frame| frame.reason.to_string()).unwrap_or_default());
                }
                Ok(Message::Ping(_) | Message::Pong(_)) => {}
                Ok(message) => return Ok(message.into_text().unwrap().to_string()),
                Err(tungstenite::Error::Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.to_string()),
            }
        }
    }

    #[track_caller]
    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.receive().unwrap()).unwrap()
    }

    /// Reads to the end, and says why it came.
    pub fn closing(&mut self) -> String {
        std::iter::repeat_with(|| self.receive()).find_map(Result::err).unwrap()
    }
}
