//! REST calls and their replies.

use std::fmt;
use std::time::Duration;

use awc::http::Method;
use awc::http::header::{HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::error::{CallError, NotSent};
use crate::time::Time;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Percent-encodes everything but `A-Za-z0-9-_.~`.
pub fn escape(text: &str) -> impl fmt::Display + '_ {
    utf8_percent_encode(text, RESERVED)
}

/// A REST call. The venue's profile knows its cost, its lane and whether it is signed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[must_use]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) params: Vec<(String, String)>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Option<String>,
    pub(crate) signed: bool,
    pub(crate) background: bool,
    pub(crate) deadline: Option<Duration>,
    /// For an order: when it must have left, however long connecting takes.
    pub(crate) send_by: Option<Time>,
    /// For an order: whether Moorline itself finds out what became of it.
    pub(crate) is_followed: bool,
}

impl Request {
    fn new(method: Method, path: &str) -> Request {
        Request {
            method,
            path: path.into(),
            params: Vec::new(),
            headers: Vec::new(),
            body: None,
            signed: false,
            background: false,
            deadline: None,
            send_by: None,
            is_followed: false,
        }
    }

    /// A `GET` of `path`, such as `/api/v3/depth`.
    pub fn get(path: &str) -> Request {
        Request::new(Method::GET, path)
    }

    /// A `POST` to `path`.
    pub fn post(path: &str) -> Request {
        Request::new(Method::POST, path)
    }

    /// A `PUT` to `path`.
    pub fn put(path: &str) -> Request {
        Request::new(Method::PUT, path)
    }

    /// A `DELETE` of `path`.
    pub fn delete(path: &str) -> Request {
        Request::new(Method::DELETE, path)
    }

    /// Adds a parameter, unescaped. It goes in the query or the body, as the venue wants it.
    pub fn param(mut self, name: &str, value: impl fmt::Display) -> Request {
        self.params.push((name.to_owned(), value.to_string()));
        self
    }

    /// Adds a parameter if there is a value for it.
    pub fn param_if(self, name: &str, value: Option<impl fmt::Display>) -> Request {
        match value {
            Some(value) => self.param(name, value),
            None => self,
        }
    }

    /// Adds several parameters.
    pub fn params_from<'a>(self, params: impl IntoIterator<Item = (&'a str, &'a str)>) -> Request {
        params.into_iter().fold(self, |request, (name, value)| request.param(name, value))
    }

    /// Adds a parameter in place of any of that name.
    pub fn set(mut self, name: &str, value: impl fmt::Display) -> Request {
        self.params.retain(|(known, _)| known != name);
        self.param(name, value)
    }

    /// Sets a header, such as the one that names a broker's operation. Those that signing sets come first.
    pub fn header(mut self, name: &str, value: impl fmt::Display) -> Request {
        self.headers.retain(|(known, _)| !known.eq_ignore_ascii_case(name));
        self.headers.push((name.to_ascii_lowercase(), value.to_string().trim().to_owned()));
        self
    }

    /// Sets a JSON body, for a venue that takes one that parameters cannot spell. It is sent as it is.
    pub fn json(self, body: impl fmt::Display) -> Request {
        Request { body: Some(body.to_string()), ..self.header("content-type", "application/json") }
    }

    /// A header's value.
    pub fn header_value(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    /// The body that [`json`](Self::json) has set.
    pub fn body_text(&self) -> Option<&str> {
        self.body.as_deref()
    }

    /// Signs a call to a path that the profile does not list.
    pub fn signed(mut self) -> Request {
        self.signed = true;
        self
    }

    /// Lets every other call go before this read.
    pub fn background(mut self) -> Request {
        self.background = true;
        self
    }

    /// How long it may wait for quota. By default 5 s for an order, 60 s for a read, and for ever for a cancel.
    pub fn deadline(mut self, wait: Duration) -> Request {
        self.deadline = Some(wait);
        self
    }

    /// The HTTP method.
    pub fn method(&self) -> &str {
        self.method.as_str()
    }

    /// The path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The parameters, in the order given.
    pub fn params(&self) -> &[(String, String)] {
        &self.params
    }

    /// The first value of a parameter.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The parameters as an escaped query string.
    pub fn query(&self) -> String {
        let pairs = self.params.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value)));
        pairs.collect::<Vec<_>>().join("&")
    }

    /// A path must not be able to change the host, or to hide parameters from the cost table.
    pub(crate) fn check_path(&self) -> Result<(), NotSent> {
        let framing = ["host", "content-length", "transfer-encoding", "connection", "upgrade"];
        if let Some((name, _)) = self.headers.iter().find(|(name, value)| {
            framing.contains(&name.as_str())
                || name.parse::<HeaderName>().is_err()
                || value.parse::<HeaderValue>().is_err()
        }) {
            return Err(NotSent::Invalid(format!("the header {name:?} is malformed, or is not one to set")));
        }
        let plain = |c: char| c.is_ascii_alphanumeric() || "/-_.~".contains(c);
        if self.path.starts_with('/') && self.path.chars().all(plain) && !self.path.contains("..") {
            return Ok(());
        }
        let path = &self.path;
        Err(NotSent::Invalid(format!(
            "{path:?} is not a plain path: begin with `/`, and add parameters with `param`"
        )))
    }
}

/// A call as it goes on the wire. It may hold secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Wire {
    /// The escaped query string, without the `?`.
    pub query: String,
    /// Extra headers.
    pub headers: Vec<(&'static str, String)>,
    /// The body.
    pub body: String,
    /// Texts to blank out, should the venue echo them in an error.
    pub secrets: Vec<String>,
}

impl Wire {
    /// A call as it is, with its parameters in the query.
    pub fn plain(request: &Request) -> Wire {
        Wire { query: request.query(), body: request.body.clone().unwrap_or_default(), ..Wire::default() }
    }
}

/// A venue's reply.
#[derive(Debug, Clone)]
pub struct Response {
    status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// When the call left, and when the head of its reply came.
    pub(crate) span: (Time, Time),
}

impl Response {
    /// A reply that was received elsewhere, to report for a bare permit. Malformed headers are left out.
    pub fn new<'a>(
        status: u16,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
        body: impl Into<Vec<u8>>,
    ) -> Response {
        let parsed =
            headers.into_iter().filter_map(|(name, value)| name.parse().ok().zip(value.parse().ok()));
        Response::received(status, parsed.collect(), body.into().into(), Default::default())
    }

    pub(crate) fn received(status: u16, headers: HeaderMap, body: Bytes, span: (Time, Time)) -> Response {
        Response { status, headers, body, span }
    }

    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// A header's value, whatever the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Every header that is text, with its name in lower case.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
    }

    /// The `Date` header.
    pub(crate) fn date(&self) -> Option<jiff::Timestamp> {
        httpdate::parse_http_date(self.header("date")?).ok()?.try_into().ok()
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// Reads the body as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, CallError> {
        serde_json::from_slice(&self.body).map_err(|error| CallError::BadReply(excerpt(&error.to_string())))
    }
}

/// As much of a venue's text as belongs in a log line.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(200).collect()
}
