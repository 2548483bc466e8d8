//! HTTP calls that are for no venue: to a webhook, or to an admin port.

use std::time::Duration;

use awc::http::Method;

use crate::proxy::ProxySetting;
use crate::request::{Response, Wire};
use crate::time::Clock;
use crate::transport::{Failure, Resolver, Transport};

/// Makes one call at a time, follows no redirect, and never quotes an address, which may be a secret.
pub struct Courier(Transport);

impl Courier {
    /// It must be made, and used, inside an actix system.
    pub fn new(timeout: Duration, proxy: &ProxySetting, resolver: Resolver) -> Result<Courier, String> {
        let transport = Transport::new(timeout, &[], proxy, resolver, Clock::from_wall());
        transport.map(Courier).map_err(|error| error.to_string())
    }

    /// Gets `url` with these headers.
    pub async fn get(&self, url: &str, headers: Vec<(&'static str, String)>) -> Result<Response, String> {
        self.send(Method::GET, url, Wire { headers, ..Wire::default() }).await
    }

    /// Posts JSON to `url`.
    pub async fn post(&self, url: &str, json: String) -> Result<Response, String> {
        let headers = vec![("content-type", "application/json".to_owned())];
        self.send(Method::POST, url, Wire { headers, body: json, ..Wire::default() }).await
    }

    async fn send(&self, method: Method, url: &str, wire: Wire) -> Result<Response, String> {
        match self.0.send(method, url, &[], &wire, None).await {
            Ok(response) | Err(Failure::Refused(response)) => Ok(response),
            Err(Failure::NotSent(cause) | Failure::MaybeSent(cause)) => Err(cause),
        }
    }
}
