//! The HTTP server: who is let in, and which part of the gateway a request is for.

use std::any::Any;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::{Extensions, Server};
use actix_web::http::StatusCode;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use socket2::{Domain, SockRef, Socket, Type};

use super::front::{Incoming, Reply, Snag};
use super::names::{Badge, is_usable};
use super::{Gate, sockets};
use crate::access::{Visitor, take_prefix};

pub(super) const METHODS: [&str; 4] = ["GET", "POST", "PUT", "DELETE"];
/// For each venue, over all of its ports. More wait to be accepted.
pub(super) const MOST_CONNECTIONS: usize = 10_000;
/// Of a request's body, and of a message on a socket.
pub(super) const LARGEST_MESSAGE: usize = 256 << 10;
const REQUEST_WITHIN: Duration = Duration::from_secs(30);
/// Longer than clients keep an idle connection, so that we never close one under an order.
const KEEP_ALIVE: Duration = Duration::from_secs(600);

/// An open port, and the bot that it is for if it is one's own.
pub(super) struct Door {
    pub listener: TcpListener,
    pub address: SocketAddr,
    pub bot: Option<String>,
}

impl Door {
    pub fn open(address: SocketAddr, bot: Option<String>) -> io::Result<Door> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows this would let two programs have one port.
        socket.set_reuse_address(cfg!(unix))?;
        socket.bind(&address.into())?;
        socket.listen(4096)?;
        let listener = TcpListener::from(socket);
        Ok(Door { address: listener.local_addr()?, listener, bot })
    }
}

/// A second handle on a connection. actix keeps one for as long as its peer leaves a write unread.
pub(super) struct Plug(pub Rc<Socket>);

fn connected(connection: &dyn Any, data: &mut Extensions) {
    let Some(stream) = connection.downcast_ref::<actix_rt::net::TcpStream>() else { return };
    let _ = stream.set_nodelay(true);
    if let Ok(socket) = SockRef::from(stream).try_clone() {
        data.insert(Plug(Rc::new(socket)));
    }
}

pub(super) fn serve(gate: Arc<Gate>, doors: Vec<Door>) -> io::Result<Server> {
    let bots: Arc<[_]> = doors.iter().map(|door| (door.address, door.bot.clone())).collect();
    let app = move || {
        let (gate, bots) = (gate.clone(), bots.clone());
        App::new().default_service(web::to(move |request: HttpRequest, payload: web::Payload| {
            let door = bots.iter().find(|(address, _)| *address == request.app_config().local_addr());
            let (gate, bot) = (gate.clone(), door.and_then(|(_, bot)| bot.clone()));
            async move { receive(gate, bot, request, payload).await.unwrap_or_else(respond) }
        }))
    };
    let mut server = HttpServer::new(app)
        .workers(1)
        .disable_signals()
        // A caller that hangs up takes its waiting call with it.
        .h1_allow_half_closed(false)
        .max_connections(MOST_CONNECTIONS)
        .client_request_timeout(REQUEST_WITHIN)
        .keep_alive(KEEP_ALIVE)
        .on_connect(connected);
    for door in doors {
        server = server.listen(door.listener)?;
    }
    Ok(server.run())
}

fn respond(reply: Reply) -> HttpResponse {
    let mut response =
        HttpResponse::build(StatusCode::from_u16(reply.status).unwrap_or(StatusCode::BAD_GATEWAY));
    reply.headers.into_iter().for_each(|header| _ = response.append_header(header));
    response.body(reply.body)
}

async fn receive(
    gate: Arc<Gate>,
    bot: Option<String>,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, Reply> {
    // Only the path and the query are taken from the target, so nothing in a request can name another host.
    let (token, path) = take_prefix(request.uri().path(), "token");
    let visitor = Visitor::of(&request, token);
    gate.access
        .check(&visitor)
        .map_err(|denied| Reply { status: 403, ..gate.refuse(Snag::Invalid, denied) })?;

    let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
    let (prefixed, path) = take_prefix(path, "bot");
    let name = bot.or_else(|| prefixed.or(header("x-moorline-bot")).map(str::to_owned));
    if name.as_deref().is_some_and(|name| !is_usable(name)) {
        return Err(gate.refuse(Snag::Invalid, "a bot's name is 1 to 40 letters, digits, `-` and `_`"));
    }
    let badge = Badge { name, peer: visitor.peer.unwrap_or([0; 4].into()).to_canonical() };
    let method = request.method().as_str();
    if !METHODS.contains(&method) {
        return Err(Reply { status: 405, ..gate.refuse(Snag::Invalid, "use GET, POST, PUT or DELETE") });
    }
    if *gate.stopping.borrow() {
        return Err(
            gate.refuse(if method == "GET" { Snag::Unreachable } else { Snag::NotSent }, "it is stopping")
        );
    }
    let headers = gate.front.headers().iter().filter_map(|name| Some((*name, header(name)?.to_owned())));
    let mut call = Incoming {
        method: method.to_owned(),
        path: path.to_owned(),
        query: request.query_string().to_owned(),
        headers: headers.collect(),
        body: String::new(),
    };
    if header("upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket")) {
        return sockets::open(gate, &call, &request, payload);
    }
    call.body = match tokio::time::timeout(REQUEST_WITHIN, payload.to_bytes_limited(LARGEST_MESSAGE)).await {
        Ok(Ok(Ok(body))) => {
            String::from_utf8(body.into()).map_err(|_| gate.refuse(Snag::Invalid, "the body is not UTF-8"))?
        }
        Ok(Err(_)) => {
            return Err(Reply {
                status: 413,
                ..gate.refuse(Snag::Invalid, "the body is larger than 256 KiB")
            });
        }
        _ => return Err(gate.refuse(Snag::Invalid, "the body did not arrive")),
    };
    if call.path.starts_with("/moorline/") {
        return Ok(respond(gate.permits(badge, call).await));
    }
    let (worker, _writing) = (gate.clone(), (method != "GET").then(|| gate.writes.subscribe()));
    let reply = gate.relay.run(async move |passage| worker.answer(passage, badge, call).await).await;
    reply.map(respond).ok_or_else(|| gate.refuse(Snag::Unknown, "the call was interrupted"))
}
