//! Opens a connection through an HTTP CONNECT or SOCKS5 proxy.

use std::error::Error;
use std::fmt;
use std::future::{Ready, ready};
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use actix_rt::net::TcpStream;
use actix_service::Service as _;
use actix_tls::connect::{ConnectInfo, ConnectorService};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{StatusCode, Uri};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use tokio_util::io::InspectReader;
use tower_service::Service;

use crate::error::readable;

const STATUS_END: usize = "HTTP/1.1 200".len();

/// What a table's `proxy` comes to.
#[derive(Debug, Clone, Default)]
pub struct ProxySetting {
    /// The proxy, if there is one.
    pub proxy: Option<Proxy>,
    /// Why connections go direct although the user may expect a proxy.
    pub warning: Option<String>,
}

/// A proxy's address and login. It is displayed without the login.
#[derive(Debug, Clone)]
pub struct Proxy {
    protocol: Protocol,
    /// The host and the port, as in a URL.
    address: String,
    /// The user and the password.
    login: Option<(SecretString, SecretString)>,
    /// Matches the hosts that `NO_PROXY` does not exempt.
    hosts: Option<Arc<Matcher>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Http,
    Socks5,
}

/// Why a proxy's address cannot be used. It never quotes the address, which may hold a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadProxy {
    /// The scheme is missing or unknown.
    #[error("it must begin with http:// or socks5://")]
    Scheme,
    /// What follows the login is not a host and a port.
    #[error("it must end with a host and a port, as in http://user:password@host:3128")]
    Address,
    /// SOCKS5 has no room for the login.
    #[error("a SOCKS5 user or password has at most 255 bytes")]
    LongLogin,
}

impl std::str::FromStr for Proxy {
    type Err = BadProxy;

    /// The login ends at the last `@`, so a password may hold any character but a bare `%`.
    fn from_str(text: &str) -> Result<Proxy, BadProxy> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(BadProxy::Scheme)?;
        let (protocol, usual_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Protocol::Http, 80),
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => return Err(BadProxy::Scheme),
        };
        let (login, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let address = address.trim_end_matches('/');
        let authority: http::uri::Authority = address.parse().map_err(|_| BadProxy::Address)?;
        let host = authority.host();
        let port = if host == address { Some(usual_port) } else { authority.port_u16() };
        let port = port.filter(|port| *port > 0 && !host.is_empty()).ok_or(BadProxy::Address)?;

        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let [user, password] = [user, password].map(|part| percent_decode_str(part).decode_utf8_lossy());
        if protocol == Protocol::Socks5 && user.len().max(password.len()) > 255 {
            return Err(BadProxy::LongLogin);
        }
        let login = (!login.is_empty()).then(|| (user.as_ref().into(), password.as_ref().into()));
        Ok(Proxy { protocol, address: format!("{}:{port}", host.to_ascii_lowercase()), login, hosts: None })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.protocol == Protocol::Http { "http" } else { "socks5" };
        write!(f, "{scheme}://{}", self.address)
    }
}

impl Proxy {
    /// Exempts the hosts in `no_proxy`, which is a list as in the variable `NO_PROXY`.
    pub fn except(self, no_proxy: &str) -> Proxy {
        let hosts = Matcher::builder().all(self.to_string()).no(no_proxy).build_lossy();
        Proxy { hosts: Some(Arc::new(hosts)), ..self }
    }

    pub(crate) fn carries(&self, host: &str) -> bool {
        let is_exempt = |hosts: &Arc<Matcher>| {
            format!("https://{host}").parse().is_ok_and(|target| hosts.intercept(&target).is_none())
        };
        !self.hosts.as_ref().is_some_and(is_exempt)
    }

    /// Connects to `host` through the proxy, which resolves that name. The error names the proxy.
    pub(crate) async fn connect(
        &self,
        tcp: &ConnectorService,
        (host, port): (&str, u16),
        within: Duration,
    ) -> io::Result<TcpStream> {
        let cause = match tokio::time::timeout(within, self.open_tunnel(tcp, host, port)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => with_sources(&*error),
            Err(_) => format!("no tunnel within {}", readable(within)),
        };
        Err(io::Error::other(format!("the proxy {self} failed: {cause}")))
    }

    async fn open_tunnel(
        &self,
        tcp: &ConnectorService,
        host: &str,
        port: u16,
    ) -> Result<TcpStream, Box<dyn Error>> {
        let own = format!("http://{}", self.address);
        let (stream, _) = tcp.call(ConnectInfo::new(own.parse::<awc::http::Uri>()?)).await?.into_parts();
        let target: Uri = format!("https://{host}:{port}").parse()?;
        let login =
            self.login.as_ref().map(|(user, password)| (user.expose_secret(), password.expose_secret()));
        match self.protocol {
            Protocol::Http => {
                // hyper-util's error leaves out the status, so the start of the reply is kept.
                let start = Arc::new(Mutex::new(Vec::new()));
                let kept = start.clone();
                let stream = InspectReader::new(stream, move |bytes: &[u8]| {
                    let mut kept = kept.lock();
                    let room = STATUS_END - kept.len();
                    kept.extend(bytes.iter().take(room));
                });
                let mut tunnel = Tunnel::new(own.parse()?, Connected(Some(stream)));
                if let Some((user, password)) = login {
                    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
                    tunnel = tunnel.with_auth(format!("Basic {encoded}").parse()?);
                }
                let tunnel =
                    tunnel.call(target).await.map_err(|error| match refusal_status(&start.lock()) {
                        Some(status) => format!("it answered {status} to CONNECT {host}:{port}"),
                        None => with_sources(&error),
                    })?;
                Ok(tunnel.into_inner().into_inner())
            }
            Protocol::Socks5 => {
                let mut tunnel = SocksV5::new(own.parse()?, Connected(Some(stream)));
                if let Some((user, password)) = login {
                    tunnel = tunnel.with_auth(user.into(), password.into());
                }
                Ok(tunnel.call(target).await?.into_inner())
            }
        }
    }
}

/// Only the number is taken from the reply, whose words might quote the login.
fn refusal_status(reply: &[u8]) -> Option<StatusCode> {
    let digits = reply.get(STATUS_END - 3..STATUS_END).filter(|_| reply.starts_with(b"HTTP/1."))?;
    StatusCode::from_bytes(digits).ok().filter(|status| *status != StatusCode::OK)
}

fn with_sources(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// hyper-util asks a connector for its connection to the proxy. This one hands over the one that we have made.
struct Connected<S>(Option<S>);

impl<S> Service<Uri> for Connected<S> {
    type Response = TokioIo<S>;
    type Error = io::Error;
    type Future = Ready<io::Result<TokioIo<S>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(self.0.take().map(TokioIo::new).ok_or_else(|| io::ErrorKind::NotConnected.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_users_type_it_and_shown_without_its_login() {
        for (text, shown, password) in [
            (" HTTP://Proxy.example:3128/ ", "http://proxy.example:3128", None),
            ("http://me:p@s/s#w:rd?@proxy.example", "http://proxy.example:80", Some("p@s/s#w:rd?")),
            ("socks5h://me:50%25%20off@[::1]", "socks5://[::1]:1080", Some("50% off")),
        ] {
            let proxy: Proxy = text.parse().unwrap();
            assert_eq!(proxy.to_string(), shown);
            assert_eq!(proxy.login.as_ref().map(|(_, password)| password.expose_secret()), password);
            assert!(password.is_none_or(|password| !format!("{proxy:?}").contains(password)));
        }
    }

    #[test]
    fn what_is_not_a_host_and_a_port_is_refused() {
        for text in ["http://", "http://me:secret", "http://host:70000", "http://host:0", "http://host/path"]
        {
            assert_eq!(text.parse::<Proxy>().unwrap_err(), BadProxy::Address, "{text}");
        }
        for text in ["host:3128", "https://host:3128", "socks4://host:1080"] {
            assert_eq!(text.parse::<Proxy>().unwrap_err(), BadProxy::Scheme, "{text}");
        }
    }

    #[test]
    fn no_proxy_exempts_names_their_subdomains_and_ranges() {
        let proxy =
            "socks5://proxy.example".parse::<Proxy>().unwrap().except("venue.example, 127.0.0.0/8,::1");
        let carried = ["venue.example", "api.venue.example", "127.0.0.1", "[::1]", "othervenue.example"];
        assert_eq!(carried.map(|host| proxy.carries(host)), [false, false, false, false, true]);
    }
}
