//! Carries requests to their venue and replies back, with the delays and faults of the way.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::line::Reset;
use super::{FROZEN_FOR, socket, wait_until};
use crate::control::route;
use crate::core::http::{Delivery, Reply, Request, Timing};
use crate::{Venue, World};

const LARGEST_BODY: usize = 1 << 20;

type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    reset: Reset,
    world: Arc<World>,
) {
    let service = service_fn(|request| handle(request, reset.clone(), world.clone()));
    // Hyper's `Date` would give away the host's clock in place of the venue's.
    let mut server = http1::Builder::new();
    let _ =
        server.auto_date_header(false).serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

async fn handle(
    mut incoming: hyper::Request<Incoming>,
    reset: Reset,
    world: Arc<World>,
) -> io::Result<Response> {
    let (started, upgrade) = (Instant::now(), hyper::upgrade::on(&mut incoming));
    let (head, body) = incoming.into_parts();
    let mut request = Request {
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers,
        body: Limited::new(body, LARGEST_BODY).collect().await.map_err(io::Error::other)?.to_bytes(),
        timing: Timing { started, return_delay: Duration::ZERO },
    };
    // Brokers first, since Kiwoom's paths lie under Binance's `/api/`.
    let Some(venue) =
        Venue::BROKERS.into_iter().chain(Venue::ALL).find(|venue| venue.protocol().owns(&request))
    else {
        return deliver(route::answer(&world, &request), &reset).await;
    };
    let arrival = {
        let latency = &mut world.lock(venue).hub.latency;
        request.timing.return_delay = latency.draw();
        started + latency.draw()
    };
    // A task of its own, because a request that has left arrives even if its client hangs up.
    let line = reset.clone();
    let arrive = tokio::spawn(async move {
        wait_until(arrival).await;
        let mut exchange = world.lock(venue);
        let mut reply = match request.header("sec-websocket-key") {
            None => exchange.serve(&request),
            Some(key) => exchange.dial(&request).map_or_else(std::convert::identity, |link| {
                tokio::spawn(socket::run(upgrade, link, line, world.clone(), venue));
                Reply::bare(101, "")
                    .header("connection", "upgrade")
                    .header("upgrade", "websocket")
                    .header("sec-websocket-accept", derive_accept_key(key.as_bytes()))
            }),
        };
        reply.delay = reply.delay.min(FROZEN_FOR) + request.timing.return_delay;
        let date = crate::core::candles::utc(exchange.now().millis);
        reply.header("date", date.strftime("%a, %d %b %Y %H:%M:%S GMT"))
    });
    deliver(arrive.await?, &reset).await
}

async fn deliver(reply: Reply, reset: &Reset) -> io::Result<Response> {
    wait_until(Instant::now() + reply.delay).await;
    let mut response = hyper::Response::builder().status(reply.status);
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    let body = Bytes::from(reply.body);
    let body = match reply.delivery {
        Delivery::Whole => Full::new(body).boxed_unsync(),
        Delivery::Stalled => {
            response = response.header("content-length", body.len().max(1));
            let half = stream::iter([Ok(Frame::data(body.slice(..body.len() / 2)))]);
            let never = stream::pending().take_until(tokio::time::sleep(FROZEN_FOR));
            StreamBody::new(half.chain(never)).boxed_unsync()
        }
        Delivery::Reset | Delivery::Withheld => {
            if reply.delivery == Delivery::Withheld {
                tokio::time::sleep(FROZEN_FOR).await;
            }
            reset.arm();
            return Err(io::ErrorKind::ConnectionReset.into());
        }
    };
    response.body(body).map_err(io::Error::other)
}
