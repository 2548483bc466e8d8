//! One HTTP request: whether it is let in, and which part of the gateway it is for.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use actix_codec::Framed;
use actix_http::body::{BodySize, BodyStream, to_bytes_limited};
use actix_http::h1::{Codec, Message};
use actix_http::{ConnectionType, Request, RequestHead, Response, StatusCode, ws};
use actix_rt::ArbiterHandle;
use actix_web::web::Bytes;
use futures_util::SinkExt;
use moorline_actors::relay::{Passage, guarded};
use moorline_actors::venue::Action;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::frames::Socket;
use super::front::{Incoming, Reply, Snag};
use super::memory::ReplyBody;
use super::names::{Badge, is_usable};
use super::ports::Connection;
use super::{Gate, sockets};
use crate::access::{Visitor, take_prefix};

pub(super) const METHODS: [&str; 4] = ["GET", "POST", "PUT", "DELETE"];
/// Of a request's body, and of a message on a socket.
pub(super) const LARGEST_MESSAGE: usize = 256 << 10;
pub(super) const REQUEST_WITHIN: Duration = Duration::from_secs(30);

/// Takes the requests of one port.
pub(super) struct Reception {
    pub gate: Arc<Gate>,
    pub passage: Passage,
    /// The thread for WebSockets, so that copying a stream to many bots never delays the venue's own work.
    pub sockets: ArbiterHandle,
    /// The bot whose own port it is.
    pub bot: Option<String>,
}

fn respond(reply: Reply) -> Response<Bytes> {
    let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut response = Response::with_body(status, reply.body);
    *response.headers_mut() = reply.headers;
    response
}

impl Reception {
    /// Says who asks for what, but for the body, or turns the request away.
    fn let_in(&self, request: &RequestHead) -> Result<(Badge, Incoming), Reply> {
        let gate = &self.gate;
        // Only the path and the query are taken from the target, so nothing in a request can name another host.
        let (token, path) = take_prefix(request.uri.path(), "token");
        let visitor = Visitor::of(request, token);
        gate.access
            .check(&visitor)
            .map_err(|denied| Reply { status: 403, ..gate.refuse(Snag::Invalid, denied) })?;

        let header = |name: &str| request.headers.get(name).and_then(|value| value.to_str().ok());
        let (prefixed, path) = take_prefix(path, "bot");
        let name = self.bot.as_deref().or(prefixed).or_else(|| header("x-moorline-bot")).map(str::to_owned);
        if name.as_deref().is_some_and(|name| !is_usable(name)) {
            return Err(gate.refuse(Snag::Invalid, "a bot's name is 1 to 40 letters, digits, `-` and `_`"));
        }
        let badge = Badge { name, peer: visitor.peer.unwrap_or([0; 4].into()).to_canonical() };
        let method = request.method.as_str();
        if !METHODS.contains(&method) {
            return Err(Reply { status: 405, ..gate.refuse(Snag::Invalid, "use GET, POST, PUT or DELETE") });
        }
        let headers = gate.front.headers().iter().filter_map(|name| Some((*name, header(name)?.to_owned())));
        let call = Incoming {
            method: method.to_owned(),
            path: path.to_owned(),
            query: request.uri.query().unwrap_or_default().to_owned(),
            headers: headers.collect(),
            body: String::new(),
        };
        Ok((badge, call))
    }

    pub async fn call(&self, request: Request) -> Response<ReplyBody> {
        let mut caller = None;
        let answered = guarded("a bot's call", self.answer(request, &mut caller)).await;
        let (Ok(reply) | Err(reply)) =
            answered.unwrap_or_else(|_| Err(self.gate.refuse(Snag::Unknown, "the call was interrupted")));
        let mut response = respond(self.observed(None, reply));
        if Connection::is_spare() {
            response.head_mut().set_connection_type(ConnectionType::Close);
        }
        let bot = || caller.map_or("", |badge| self.gate.names.of(&badge, None));
        response.map_body(|_, body| ReplyBody::new(body, || Connection::drop_signal(bot())))
    }

    /// Sets `caller` as soon as it is known.
    async fn answer(&self, mut request: Request, caller: &mut Option<Badge>) -> Result<Reply, Reply> {
        let (gate, (badge, mut call)) = (&self.gate, self.let_in(request.head())?);
        let badge = &*caller.insert(badge);
        let body = to_bytes_limited(BodyStream::new(request.take_payload()), LARGEST_MESSAGE);
        call.body = match timeout(REQUEST_WITHIN, body).await {
            Ok(Ok(Ok(body))) => String::from_utf8(body.into())
                .map_err(|_| gate.refuse(Snag::Invalid, "the body is not UTF-8"))?,
            Ok(Err(_)) => {
                return Err(Reply {
                    status: 413,
                    ..gate.refuse(Snag::Invalid, "the body is larger than 256 KiB")
                });
            }
            _ => return Err(gate.refuse(Snag::Invalid, "the body did not arrive")),
        };
        // After the body, or a write whose body came late could leave when nobody waits for its answer.
        let writing = (call.method != "GET").then(|| gate.writes.subscribe());
        if call.path.starts_with("/moorline/") {
            drop(writing);
            return Ok(self.observed(Some(badge), gate.permits(&self.passage, badge.clone(), call).await));
        }
        Ok(self.observed(Some(badge), gate.answer(&self.passage, badge.clone(), call).await))
    }

    /// Tells telemetry if the gateway has refused the call by itself, other than for a stop.
    fn observed(&self, badge: Option<&Badge>, mut reply: Reply) -> Reply {
        if let Some(why) = reply.unsent.take().filter(|_| !*self.gate.stopping.borrow()) {
            // A caller that was not let in takes up none of the bots' names.
            let caller = badge.map_or("(unidentified)", |badge| self.gate.names.of(badge, None));
            self.passage.observe_error(caller, &(*why).into());
        }
        reply
    }

    /// Answers a handshake, and lasts as long as the socket, which keeps its place among the connections.
    pub async fn upgrade(
        &self,
        request: Request,
        mut connection: Framed<TcpStream, Codec>,
    ) -> io::Result<()> {
        let accepted = self.let_in(request.head()).and_then(|(badge, call)| {
            self.gate.takes(Action::Read).map_err(|(snag, why)| self.gate.refuse(snag, why))?;
            let conversation =
                self.gate.front.converse(&call).map_err(|reply| self.observed(Some(&badge), reply))?;
            let answer =
                ws::handshake(request.head()).map_err(|problem| self.gate.refuse(Snag::Invalid, problem))?;
            Ok((badge, conversation, answer))
        });
        let (badge, conversation, mut answer) = match accepted {
            Ok(accepted) => accepted,
            Err(refusal) => {
                let (mut head, body) = respond(self.observed(None, refusal)).into_parts();
                head.head_mut().set_connection_type(ConnectionType::Close);
                connection.feed(Message::Item((head, BodySize::Sized(body.len() as u64)))).await?;
                return timeout(REQUEST_WITHIN, connection.send(Message::Chunk(Some(body)))).await?;
            }
        };
        timeout(
            REQUEST_WITHIN,
            connection.send(Message::Item((answer.finish().drop_body(), BodySize::None))),
        )
        .await??;
        let (parts, gate, (open, closed)) =
            (connection.into_parts(), self.gate.clone(), oneshot::channel::<()>());
        let (stream, unread) = (parts.io.into_std()?, parts.read_buf);
        self.sockets.spawn(async move {
            if let Ok(stream) = TcpStream::from_std(stream) {
                let served = sockets::serve(gate, badge, conversation, Socket::new(stream, unread));
                let _ = guarded("a bot's socket", Box::pin(served)).await;
            }
            drop(open);
        });
        let _ = closed.await;
        Ok(())
    }
}
