//! A request and its reply, apart from the wire.

use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::HeaderMap;

pub struct Request {
    pub method: String,
    pub path: String,
    /// As sent, still percent-encoded.
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub timing: Timing,
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// When the client sent it, before the inbound delay.
    pub started: Instant,
    /// How long its reply will travel.
    pub return_delay: Duration,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A broker's transaction code, or nothing.
    pub fn code(&self) -> &str {
        ["tr_id", "api-id", "tr_cd"].into_iter().find_map(|name| self.header(name)).unwrap_or_default()
    }

    pub fn query_params(&self) -> Params {
        Params::decode(self.query.as_bytes())
    }
}

/// Decoded parameters in the order sent.
pub struct Params(pub Vec<(String, String)>);

impl Params {
    pub fn decode(form: &[u8]) -> Self {
        Self(form_urlencoded::parse(form).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
    }

    /// Joined as `a=1&b=2` with nothing encoded, as some signatures want them.
    pub fn unencoded(&self) -> String {
        self.0.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("&")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Whole,
    Reset,
    Withheld,
    Stalled,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
    pub delivery: Delivery,
    pub delay: Duration,
}

/// Either side is sent; the error side lets a handler leave early with `?`.
pub type Answer = Result<Reply, Reply>;

impl Reply {
    pub fn bare(status: u16, body: impl ToString) -> Self {
        let body = body.to_string();
        Self { status, headers: Vec::new(), body, delivery: Delivery::Whole, delay: Duration::ZERO }
    }

    pub fn json(status: u16, body: impl ToString) -> Self {
        Self::bare(status, body).header("content-type", "application/json;charset=UTF-8")
    }

    pub fn ok(body: impl ToString) -> Answer {
        Ok(Self::json(200, body))
    }

    pub fn header(mut self, name: impl ToString, value: impl ToString) -> Self {
        self.headers.push((name.to_string(), value.to_string()));
        self
    }
}
