//! A venue that its profile alone describes: metered calls, and a socket whose messages are handed on raw.

#[cfg(feature = "gateway")]
pub(super) mod gateway;
mod marks;
mod stream;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{
    BadKey, Count, Key, KeySettings, MarketData, Profile, Protocol, Reach, Reading, Throttle, Trading, Venue,
    Verdict, Wire, intern,
};
use moorline_actors::{Channel, NotSent, Refusal, Request, Response};
use secrecy::ExposeSecret;
use serde::Deserialize;

use self::stream::{Messages, RawStream};

/// The profile's `[protocol]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Custom {
    throttle_statuses: Vec<u16>,
    ban_statuses: Vec<u16>,
    quota_header: Option<QuotaHeader>,
    /// For signed calls; `{key}` and `{secret}` are filled in.
    headers: BTreeMap<String, String>,
    socket: Option<Arc<Messages>>,
}

impl Default for Custom {
    fn default() -> Custom {
        Custom {
            throttle_statuses: vec![429],
            ban_statuses: Vec::new(),
            quota_header: None,
            headers: BTreeMap::new(),
            socket: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QuotaHeader {
    name: String,
    shows: Shows,
    limit: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Shows {
    Used,
    Left,
}

impl Custom {
    pub fn build(environment: &str, profile: &mut Profile) -> Result<Arc<dyn Venue>, String> {
        let table = serde_json::Value::Object(profile.protocol.clone());
        let mut custom: Custom =
            serde_path_to_error::deserialize(table).map_err(|error| format!("protocol: {error}"))?;
        if let Some(header) = &mut custom.quota_header {
            let unknown = || format!("protocol.quota_header.limit: there is no limit {:?}", header.limit);
            let limit = profile.limits.get_mut(&header.limit).ok_or_else(unknown)?;
            limit.reported = true;
            header.limit = limit.counts.clone().unwrap_or_else(|| header.limit.clone());
        }
        if custom.socket.is_some()
            && profile.environments.get(environment).is_some_and(|own| own.stream.is_empty())
        {
            return Err(format!(
                "environments.{environment}.stream: missing; `protocol.socket` needs its address"
            ));
        }
        // Raw messages have no ids by which a second socket's copies could be told.
        profile.stream.one_socket_per_key = true;
        Ok(Arc::new(custom))
    }
}

impl Venue for Custom {
    fn key(&self, settings: &KeySettings) -> Result<Arc<dyn Key>, BadKey> {
        let (key, secret) = (settings.key.expose_secret(), settings.secret.expose_secret());
        let filled = |template: &str| stream::fill(template, &[("{key}", key), ("{secret}", secret)]);
        let headers = self.headers.iter().map(|(name, template)| (intern(name), filled(template))).collect();
        let secrets = [key, secret].into_iter().filter(|text| !text.is_empty()).map(String::from).collect();
        Ok(Arc::new(HeaderKey { headers, secrets }))
    }

    fn classify(&self, response: &Response, _: Timestamp) -> Verdict {
        match response.status() {
            status if self.ban_statuses.contains(&status) => {
                Verdict::Throttled(Throttle { reach: Reach::Caller, wait: None, ban: true })
            }
            status if self.throttle_statuses.contains(&status) => {
                Verdict::Throttled(Throttle { reach: Reach::Group, wait: None, ban: false })
            }
            429 => Verdict::Rejected(Refusal::from_body(response)),
            _ => Verdict::by_status(response),
        }
    }

    fn readings(&self, response: &Response) -> Vec<Reading> {
        let reading = |header: &QuotaHeader| {
            let figure = response.header(&header.name)?.trim().parse().ok()?;
            let count =
                if matches!(header.shows, Shows::Used) { Count::Used(figure) } else { Count::Left(figure) };
            Some(Reading { unit: Some(intern(&header.limit)), per: None, count })
        };
        self.quota_header.iter().filter_map(reading).collect()
    }
}

struct HeaderKey {
    headers: Vec<(&'static str, String)>,
    secrets: Vec<String>,
}

impl Key for HeaderKey {
    fn sign(&self, request: &Request, _: Timestamp) -> Result<Wire, NotSent> {
        Ok(Wire { headers: self.headers.clone(), secrets: self.secrets.clone(), ..Wire::plain(request) })
    }
}

#[async_trait(?Send)]
impl MarketData for Custom {
    fn streams(&self, channel: Channel) -> bool {
        channel == Channel::Raw && self.socket.is_some()
    }

    fn stream(&self) -> Box<dyn Protocol> {
        Box::new(RawStream::new(self.socket.clone().unwrap_or_default()))
    }
}

impl Trading for Custom {}
