//! Who may use the ports that Moorline opens. The gateways and the admin page ask the same rules.

// Without either port, `[access]` is still read, so that one file serves every build.
#![cfg_attr(not(any(feature = "gateway", feature = "dashboard")), allow(dead_code))]

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

/// The header that carries the token, for a client that can set one.
pub(crate) const TOKEN_HEADER: &str = "x-moorline-token";

/// The `[access]` table. Every rule that is set must be met.
#[derive(Debug, Clone, Default)]
pub(crate) struct Access {
    /// If set, every caller must show it, on loopback too: a proxy on this host looks like loopback.
    pub token: Option<SecretString>,
    /// If not empty, a caller that is not on loopback must be in one of these.
    pub allow: Vec<IpNet>,
    /// The names, in lower case, by which callers may reach us, beside `localhost` and bare addresses.
    pub hosts: Vec<String>,
}

/// What a request shows of who sent it. It may hold the token, so it has no `Debug`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Visitor<'a> {
    pub peer: Option<IpAddr>,
    pub host: Option<&'a str>,
    pub origin: Option<&'a str>,
    /// `Sec-Fetch-Site`, which a browser sends even where it sends no `Origin`, as for an image.
    pub fetch_site: Option<&'a str>,
    pub token: Option<&'a str>,
}

/// Why a caller is turned away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denied {
    #[error("this address may not connect; add its range to `allow` in [access]")]
    Address,
    #[error("this host name is not known here; add it to `hosts` in [access]")]
    Host,
    #[error("a web page may not use this port")]
    WebPage,
    #[error("the token is missing or wrong; begin the path with /token/TOKEN, or send X-Moorline-Token")]
    Token,
}

#[cfg(any(feature = "gateway", feature = "dashboard"))]
impl<'a> Visitor<'a> {
    /// `token` is the one from the path, if there was one. See [`take_prefix`].
    pub fn of(request: &'a actix_web::dev::RequestHead, token: Option<&'a str>) -> Visitor<'a> {
        // A header that is not text must fail its check, not pass as absent.
        let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or(""));
        Visitor {
            peer: request.peer_addr.map(|peer| peer.ip()),
            host: header("host"),
            origin: header("origin"),
            fetch_site: header("sec-fetch-site"),
            token: token.or_else(|| header(TOKEN_HEADER)),
        }
    }
}

/// Splits `/LABEL/VALUE/rest` into `VALUE` and `/rest`. Any other path comes back whole.
pub(crate) fn take_prefix<'a>(path: &'a str, label: &str) -> (Option<&'a str>, &'a str) {
    let Some(tail) = path.strip_prefix('/').and_then(|path| path.strip_prefix(label)?.strip_prefix('/'))
    else {
        return (None, path);
    };
    match tail.find('/') {
        Some(end) => (Some(&tail[..end]), &tail[end..]),
        None => (Some(tail), "/"),
    }
}

impl Access {
    /// Why a port must not be opened at this address, if it must not.
    pub fn refuses_to_listen(&self, address: SocketAddr) -> Option<&'static str> {
        let open =
            !address.ip().to_canonical().is_loopback() && self.token.is_none() && self.allow.is_empty();
        open.then_some(
            "other hosts could use this address; listen on 127.0.0.1, or set `token` or `allow` in [access]",
        )
    }

    pub fn check(&self, visitor: &Visitor<'_>) -> Result<(), Denied> {
        let peer = visitor.peer.ok_or(Denied::Address)?.to_canonical();
        let by_token_alone = self.allow.is_empty() && self.token.is_some();
        if !peer.is_loopback() && !by_token_alone && !self.allow.iter().any(|range| range.contains(&peer)) {
            return Err(Denied::Address);
        }
        // A page can point a name of its own at this host, but it cannot make `Host` say another name.
        let host = visitor.host.ok_or(Denied::Host)?;
        let name = host
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(host, |(name, _)| name);
        let mut known = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        if name.trim_matches(['[', ']']).parse::<IpAddr>().is_err()
            && !known.any(|known| known.eq_ignore_ascii_case(name))
        {
            return Err(Denied::Host);
        }
        // Some WebSocket libraries name the server itself as their origin.
        let ours =
            |origin: &str| origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host));
        if !visitor.origin.is_none_or(ours)
            || !matches!(visitor.fetch_site, None | Some("none" | "same-origin"))
        {
            return Err(Denied::WebPage);
        }
        let shown = visitor.token.unwrap_or_default().as_bytes();
        match &self.token {
            Some(token) if !bool::from(token.expose_secret().as_bytes().ct_eq(shown)) => Err(Denied::Token),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(peer: &str) -> Visitor<'static> {
        Visitor { peer: peer.parse().ok(), host: Some("127.0.0.1:8101"), ..Visitor::default() }
    }

    #[test]
    fn only_loopback_connects_unless_told_otherwise() {
        let access = Access::default();
        for peer in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            assert_eq!(access.check(&from(peer)), Ok(()), "{peer}");
        }
        assert_eq!(access.check(&from("192.0.2.7")), Err(Denied::Address));
        assert!(access.refuses_to_listen("0.0.0.0:1".parse().unwrap()).is_some());
        assert!(access.refuses_to_listen("[::1]:1".parse().unwrap()).is_none());
    }

    #[test]
    fn a_token_and_an_allow_list_must_both_be_met() {
        let mut access = Access { token: Some("0123456789abcdef".into()), ..Access::default() };
        let showing = |peer, token| Visitor { token: Some(token), ..from(peer) };
        assert_eq!(access.check(&from("127.0.0.1")), Err(Denied::Token));
        assert_eq!(access.check(&showing("198.51.100.1", "0123456789abcde")), Err(Denied::Token));
        assert_eq!(access.check(&showing("198.51.100.1", "0123456789abcdef")), Ok(()));
        access.allow = vec!["192.0.2.0/24".parse().unwrap()];
        assert_eq!(access.check(&showing("198.51.100.1", "0123456789abcdef")), Err(Denied::Address));
        assert_eq!(access.check(&showing("::ffff:192.0.2.7", "0123456789abcdef")), Ok(()));
        assert_eq!(access.check(&from("192.0.2.7")), Err(Denied::Token));
    }

    #[test]
    fn a_web_page_is_turned_away() {
        let (access, local) = (Access { hosts: vec!["moorline".into()], ..Access::default() }, from("::1"));
        for (visitor, expected) in [
            (Visitor { host: Some("Moorline:8101"), ..local }, Ok(())),
            (Visitor { host: Some("[::1]:8101"), ..local }, Ok(())),
            (Visitor { origin: Some("http://127.0.0.1:8101"), ..local }, Ok(())),
            (Visitor { host: Some("localhost.example:8101"), ..local }, Err(Denied::Host)),
            (Visitor { host: Some("[::1]"), ..local }, Ok(())),
            (Visitor { host: Some("127.0.0.1.example"), ..local }, Err(Denied::Host)),
            (Visitor { host: None, ..local }, Err(Denied::Host)),
            (Visitor { origin: Some("http://127.0.0.1:3000"), ..local }, Err(Denied::WebPage)),
            (Visitor { origin: Some("null"), ..local }, Err(Denied::WebPage)),
            (Visitor { fetch_site: Some("cross-site"), ..local }, Err(Denied::WebPage)),
        ] {
            assert_eq!(access.check(&visitor), expected, "{:?} {:?}", visitor.host, visitor.origin);
        }
    }
}
