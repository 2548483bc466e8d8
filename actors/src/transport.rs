//! awc, set up so that it never resends, never follows a redirect, and says whether a call may have left.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use actix_http::h1::{ClientCodec, MessageType};
use actix_rt::net::TcpStream;
use actix_service::boxed::{self, BoxService};
use actix_service::{Service, ServiceExt, fn_service};
use actix_tls::connect::{self, Resolve};
use awc::error::{ConnectError, SendRequestError, WsClientError};
use awc::http::{Method, StatusCode, Uri};
use awc::middleware::Transform;
use awc::{BoxedSocket, ConnectRequest, ConnectResponse};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use rustls::pki_types::CertificateDer;

use crate::bodies::Bodies;
use crate::proxy::{Proxy, ProxySetting};
use crate::request::{Response, Wire};
use crate::time::{Clock, Time};

/// The statuses of a throttle and a ban.
const SLOW_DOWN: [u16; 2] = [418, 429];

/// Turns a host name and port into addresses. It may block, and is called for every new connection.
pub type Resolver = Arc<dyn Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

/// The operating system's resolver.
pub fn system_resolver() -> Resolver {
    Arc::new(|host, port| Ok((host, port).to_socket_addrs()?.collect()))
}

pub(crate) enum Failure {
    NotSent(String),
    MaybeSent(String),
    /// The venue answered a handshake with something other than an upgrade.
    Refused(Response),
}

pub(crate) struct Transport {
    client: RefCell<awc::Client>,
    new_client: Box<dyn Fn() -> awc::Client>,
    /// Its pool stays empty, so each dial resolves the name again and never takes a call's idle connection.
    dialer: awc::Client,
    bodies: Bodies,
    timeout: Duration,
    clock: Clock,
}

impl Transport {
    pub fn new(
        timeout: Duration,
        extra_roots: &[CertificateDer<'static>],
        proxy: &ProxySetting,
        resolver: Resolver,
        clock: Clock,
    ) -> Result<Transport, rustls::Error> {
        if let Some(cause) = &proxy.warning {
            tracing::warn!(event = "no_proxy", cause, "connecting without a proxy");
        }
        let proxy = proxy.proxy.clone().map(Rc::new);
        let mut roots = rustls::RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
        extra_roots.iter().try_for_each(|root| roots.add(root.clone()))?;
        #[expect(deprecated, reason = "ring needs only a C compiler on every platform that we build for")]
        let provider = rustls::crypto::ring::default_provider();
        let mut tls = rustls::ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        // A WebSocket upgrade fails over HTTP/2.
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        let tls = Arc::new(tls);
        let new_client = move || {
            let direct =
                connect::Connector::new(connect::Resolver::custom(Lookup(resolver.clone()))).service();
            let proxy = proxy.clone();
            // A proxy's deadline comes before awc's, whose error would not name the proxy.
            let tcp =
                fn_service(move |target| open(direct.clone(), proxy.clone(), target, timeout * 29 / 100));
            // Connecting must time out before the call does, or "not sent" could not be told from "unknown".
            // The pool has no limit, so that a cancel never waits for a slot; the limiter bounds open calls.
            let connector = awc::Connector::new()
                .connector(tcp)
                .rustls_0_23(tls.clone())
                .timeout(timeout * 3 / 10)
                .handshake_timeout(timeout * 3 / 10)
                .limit(0);
            awc::Client::builder()
                .connector(connector)
                .wrap(KeepRefusal)
                .disable_redirects()
                .disable_timeout()
                .add_default_header(("user-agent", concat!("moorline/", env!("CARGO_PKG_VERSION"))))
                .finish()
        };
        let (client, dialer) = (new_client().into(), new_client());
        Ok(Transport {
            client,
            new_client: Box::new(new_client),
            dialer,
            bodies: Bodies::default(),
            timeout,
            clock,
        })
    }

    pub async fn send(
        &self,
        method: Method,
        url: &str,
        headers: &[(String, String)],
        wire: &Wire,
        send_by: Option<Time>,
    ) -> Result<Response, Failure> {
        let url = if wire.query.is_empty() { url.to_owned() } else { format!("{url}?{}", wire.query) };
        let mut request = self
            .client
            .borrow()
            .request(method, url)
            .no_decompress()
            .insert_header(("accept-encoding", "gzip"));
        let own = headers.iter().map(|(name, value)| (name.as_str(), value));
        for (name, value) in own.chain(wire.headers.iter().map(|(name, value)| (*name, value))) {
            request = request.insert_header((name, value.as_str()));
        }
        let call = async {
            let sent = self.clock.now();
            let sending = crate::departure::send_by(request, wire.body.clone().into(), self.clock, send_by);
            let late = || Failure::NotSent("no connection before the order's deadline".into());
            let mut reply = sending.await.ok_or_else(late)?.map_err(failure)?;
            let span = (sent, self.clock.now());
            let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
            if reply.status().is_informational() {
                return Err(Failure::MaybeSent(format!(
                    "an interim reply, HTTP {status}, came in place of an answer"
                )));
            }
            let body = if SLOW_DOWN.contains(&status) {
                self.bodies.glance(&headers, &mut reply).await
            } else {
                // Only the body of a refusal says whether the venue may have acted.
                let body = self.bodies.read(&headers, &mut reply).await;
                body.map_err(|error| Failure::MaybeSent(error.to_string()))?
            };
            Ok(Response::received(status, headers, body, span))
        };
        let result = self.in_time(call).await;
        // After a timeout or a reset, the idle connections are likely to be dead as well. After an interim reply,
        // awc has pooled a connection on which the next call would get the rest.
        if matches!(result, Err(Failure::MaybeSent(_))) {
            self.client.replace((self.new_client)());
        }
        result
    }

    /// Opens a WebSocket. Returns it with whatever was read beyond the handshake.
    pub async fn dial(
        &self,
        url: &str,
        headers: Vec<(&'static str, String)>,
    ) -> Result<(BoxedSocket, BytesMut), Failure> {
        let request = headers
            .iter()
            .fold(self.dialer.ws(url), |request, (name, value)| request.header(*name, value.as_str()));
        let dial = async {
            match request.connect().await {
                Ok((_, framed)) => {
                    let parts = framed.into_parts();
                    Ok((parts.io, parts.read_buf))
                }
                Err(WsClientError::SendRequest(error)) => Err(match failure(error) {
                    Failure::Refused(refusal) => Failure::Refused(without_echo(refusal, &headers)),
                    failure => failure,
                }),
                Err(error) => Err(Failure::MaybeSent(error.to_string())),
            }
        };
        self.in_time(dial).await
    }

    /// The clock is read before each step, or a process that wakes from a sleep would finish connecting and send.
    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let deadline = self.clock.now() + self.timeout;
        let mut work = pin!(tokio::time::timeout(self.timeout, work));
        let ended = poll_fn(|cx| {
            if self.clock.now() > deadline {
                Poll::Ready(None)
            } else {
                work.as_mut().poll(cx).map(Result::ok)
            }
        });
        let late =
            || Err(Failure::MaybeSent(format!("no answer within {}", crate::error::readable(self.timeout))));
        ended.await.unwrap_or_else(late)
    }
}

/// Makes the TCP connection for a call or a dial.
async fn open(
    direct: connect::ConnectorService,
    proxy: Option<Rc<Proxy>>,
    target: connect::ConnectInfo<Uri>,
    tunnel_within: Duration,
) -> Result<connect::Connection<Uri, TcpStream>, connect::ConnectError> {
    let connection = match proxy.filter(|proxy| proxy.carries(target.hostname())) {
        Some(proxy) => {
            let tunnel = proxy.connect(&direct, (target.hostname(), target.port()), tunnel_within).await;
            connect::Connection::new(target.request().clone(), tunnel.map_err(connect::ConnectError::Io)?)
        }
        None => direct.call(target).await?,
    };
    // Nagle's algorithm would hold a second small write for 40 ms.
    let _ = connection.io_ref().set_nodelay(true);
    Ok(connection)
}

/// Blanks out the handshake's tokens, should its refusal quote them.
fn without_echo(mut refusal: Response, headers: &[(&'static str, String)]) -> Response {
    let tokens = headers.iter().filter_map(|(_, value)| value.split_whitespace().next_back());
    let text = String::from_utf8_lossy(&refusal.body).into_owned();
    refusal.body = tokens.fold(text, |text, token| text.replace(token, "[hidden]")).into();
    refusal
}

fn failure(error: SendRequestError) -> Failure {
    match error {
        // awc reports this after a server has read a whole request and closed.
        SendRequestError::Connect(ConnectError::Disconnected) => {
            Failure::MaybeSent("the connection closed without a reply".into())
        }
        SendRequestError::Url(_) | SendRequestError::Connect(_) => Failure::NotSent(error.to_string()),
        SendRequestError::Body(cause) => match cause.downcast::<RefusedUpgrade>() {
            Ok(refused) => Failure::Refused(refused.0),
            Err(cause) => Failure::MaybeSent(cause.to_string()),
        },
        _ => Failure::MaybeSent(error.to_string()),
    }
}

struct Lookup(Resolver);

impl Resolve for Lookup {
    fn lookup<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> LocalBoxFuture<'a, Result<Vec<SocketAddr>, Box<dyn std::error::Error>>> {
        let (resolver, host) = (self.0.clone(), host.trim_matches(['[', ']']).to_owned());
        Box::pin(async move { Ok(tokio::task::spawn_blocking(move || resolver(&host, port)).await??) })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the handshake was refused")]
struct RefusedUpgrade(Response);

/// awc keeps only the status of a refused upgrade, and the reason and the wait are in its headers or its body.
struct KeepRefusal;

impl<S> Transform<S, ConnectRequest> for KeepRefusal
where
    S: Service<ConnectRequest, Response = ConnectResponse, Error = SendRequestError> + 'static,
{
    type Transform = BoxService<ConnectRequest, ConnectResponse, SendRequestError>;

    fn new_transform(self, service: S) -> Self::Transform {
        boxed::service(service.and_then(fn_service(|response| async {
            match response {
                ConnectResponse::Tunnel(head, rest) if head.status != StatusCode::SWITCHING_PROTOCOLS => {
                    let (status, mut body) = (head.status.as_u16(), Bytes::new());
                    if !matches!(rest.codec_ref().message_type(), MessageType::None) {
                        let chunks = rest.into_map_codec(ClientCodec::into_payload_codec);
                        let chunks = chunks.scan((), |_, chunk| std::future::ready(chunk.transpose()));
                        body = Bodies::default().glance(&head.headers, chunks).await;
                    }
                    let refusal = Response::received(status, head.headers, body, Default::default());
                    Err(SendRequestError::Body(Box::new(RefusedUpgrade(refusal))))
                }
                response => Ok(response),
            }
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_handshake_keeps_its_reason_and_not_our_token() {
        let refusal = Response::new(401, [], "no_authorization_ip for abc.def");
        let cleaned = without_echo(refusal, &[("authorization", "Bearer abc.def".into())]);
        assert_eq!(cleaned.body(), b"no_authorization_ip for [hidden]");
    }

    #[test]
    fn a_call_that_was_frozen_past_its_timeout_takes_no_further_step() {
        let timeout = Duration::from_millis(20);
        let ended = actix::System::new().block_on(async {
            let transport =
                Transport::new(timeout, &[], &ProxySetting::default(), system_resolver(), Clock::from_wall())
                    .unwrap();
            let frozen = async {
                std::thread::sleep(2 * timeout);
                tokio::task::yield_now().await;
                Ok("sent")
            };
            transport.in_time(frozen).await
        });
        assert!(matches!(ended, Err(Failure::MaybeSent(_))));
    }
}
