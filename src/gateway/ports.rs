//! The ports, and the HTTP server behind them.
//!
//! It runs on the venue's thread, since a hop to another thread and back would cost a call more than all of
//! the gateway's work on it.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_http::{HttpService, Request};
use actix_rt::ArbiterHandle;
use actix_service::{Service, ServiceFactory, fn_service};
use futures_util::future::join_all;
use moorline_actors::relay::Passage;
use moorline_actors::relay::backlog::DropSignal;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::Gate;
use super::http::{REQUEST_WITHIN, Reception};
use super::memory::dropped;

/// For each venue, over all of its ports.
pub(super) const MOST_CONNECTIONS: usize = 10_000;
/// Beyond those, this many are accepted for one call each, so that a cancel gets through. More wait to be accepted.
const SPARE_CONNECTIONS: usize = 1000;
/// Longer than clients keep an idle connection, so that we never close one under an order.
const KEEP_ALIVE: Duration = Duration::from_secs(600);
/// How long a caller has to take a last answer and hang up.
const HANG_UP_WITHIN: Duration = Duration::from_secs(1);
/// Accepting fails while descriptors are short, and would fail again at once.
const ACCEPT_AGAIN: Duration = Duration::from_millis(50);

/// A bot's connection, as the calls on it see it.
pub(super) struct Connection {
    is_spare: bool,
    /// Ends the connection, if its bot is too slow to read a reply.
    dropped: DropSignal,
    /// Whose reply that is.
    bot: Cell<&'static str>,
}

tokio::task_local! {
    static CONNECTION: Rc<Connection>;
}

impl Connection {
    /// Whether the present call's connection is beyond the bound, and so may carry only a cancel.
    pub fn is_spare() -> bool {
        CONNECTION.with(|connection| connection.is_spare)
    }

    /// What ends the present call's connection, which is this bot's.
    pub fn drop_signal(bot: &'static str) -> DropSignal {
        CONNECTION.with(|connection| {
            connection.bot.set(bot);
            connection.dropped.clone()
        })
    }
}

/// An open port, and the bot that it is for if it is one's own.
pub(super) struct Door {
    listener: std::net::TcpListener,
    pub address: SocketAddr,
    pub bot: Option<String>,
}

impl Door {
    pub fn open(address: SocketAddr, bot: Option<String>) -> io::Result<Door> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows this would let two programs have one port.
        socket.set_reuse_address(cfg!(unix))?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(4096)?;
        let listener = std::net::TcpListener::from(socket);
        Ok(Door { address: listener.local_addr()?, listener, bot })
    }
}

/// The future serves the ports, and dropping it closes them and their connections. WebSockets go to `sockets`.
pub(super) fn serve(
    gate: Arc<Gate>,
    passage: Passage,
    sockets: ArbiterHandle,
    doors: Vec<Door>,
) -> io::Result<impl Future> {
    let room = [MOST_CONNECTIONS, SPARE_CONNECTIONS].map(|places| Arc::new(Semaphore::new(places)));
    let serve = |Door { listener, bot, .. }| {
        let reception =
            Reception { gate: gate.clone(), passage: passage.clone(), sockets: sockets.clone(), bot };
        Ok(accept(TcpListener::from_std(listener)?, Rc::new(reception), room.clone()))
    };
    doors.into_iter().map(serve).collect::<io::Result<Vec<_>>>().map(join_all)
}

async fn accept(listener: TcpListener, for_calls: Rc<Reception>, [usual, spare]: [Arc<Semaphore>; 2]) {
    let for_sockets = for_calls.clone();
    let gate = for_calls.gate.clone();
    let call = move |request: Request| {
        let reception = for_calls.clone();
        async move { Ok::<_, Infallible>(reception.call(request).await) }
    };
    let upgrade = move |(request, connection)| {
        let reception = for_sockets.clone();
        // It fails only if the bot has gone, and then there is nobody to tell.
        async move { reception.upgrade(request, connection).await.or(Ok::<_, Infallible>(())) }
    };
    let server = HttpService::build()
        // A caller that hangs up takes its waiting call with it.
        .h1_allow_half_closed(false)
        .client_request_timeout(REQUEST_WITHIN)
        .client_disconnect_timeout(HANG_UP_WITHIN)
        .keep_alive(KEEP_ALIVE)
        .upgrade(fn_service(upgrade))
        .h1(fn_service(call));
    let Ok(server) = server.new_service(()).await else { return };
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_AGAIN).await;
            continue;
        };
        let (place, is_spare) = tokio::select! {
            biased;
            place = usual.clone().acquire_owned() => (place, false),
            place = spare.clone().acquire_owned() => (place, true),
        };
        let _ = stream.set_nodelay(true);
        let connection = Rc::new(Connection { is_spare, dropped: DropSignal::default(), bot: Cell::new("") });
        let conversation = CONNECTION.scope(connection.clone(), server.call((stream, Some(peer))));
        let gate = gate.clone();
        connections.spawn_local(async move {
            tokio::select! {
                biased;
                _ = conversation => {}
                why = dropped(&connection.dropped) => gate.report_closed(connection.bot.get(), why).await,
            }
            drop(place);
        });
        while connections.try_join_next().is_some() {}
    }
}
