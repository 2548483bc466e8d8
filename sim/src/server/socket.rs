//! Runs one WebSocket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Sink, SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::Frame as WireFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::line::Reset;
use super::{FROZEN_FOR, wait_until};
use crate::core::protocol::Inbound;
use crate::core::sockets::{Cut, Frame, Link, Outbound};
use crate::{Venue, World};

const FRAGMENT: usize = 16 * 1_024;
/// How long a client gets to answer a Close frame.
const CLOSE_WITHIN: Duration = Duration::from_secs(2);

pub async fn run(upgrade: OnUpgrade, link: Link, reset: Reset, world: Arc<World>, venue: Venue) {
    let Link { id, outbound, cut } = link;
    let Ok(upgraded) = upgrade.await else {
        world.lock(venue).hub.remove(id);
        return;
    };
    let config = WebSocketConfig::default().read_buffer_size(8 * 1_024).max_message_size(Some(1 << 20));
    let socket = WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config)).await;
    let (mut sink, mut stream) = socket.split();
    // Messages in transit. While it is full, nothing more is read.
    let (in_transit, mut arriving) = mpsc::channel(1_024);

    let read = async {
        while let Some(Ok(message)) = stream.next().await {
            let message = match message {
                Message::Text(text) => Inbound::Text(text.as_str().to_owned()),
                Message::Binary(bytes) => Inbound::Text(String::from_utf8_lossy(&bytes).into_owned()),
                Message::Ping(_) => Inbound::Ping,
                Message::Pong(payload) => Inbound::Pong(payload.to_vec()),
                Message::Close(_) => {
                    world.lock(venue).hub.release_key(id);
                    continue;
                }
                Message::Frame(_) => continue,
            };
            let due = Instant::now() + world.lock(venue).hub.latency.draw();
            let _ = in_transit.send((due, message)).await;
        }
    };
    let receive = async {
        while let Some((due, message)) = arriving.recv().await {
            wait_until(due).await;
            let mut exchange = world.lock(venue);
            let Some(socket) = exchange.hub.open.get_mut(&id) else { continue };
            socket.last_traffic = Instant::now();
            if let Inbound::Pong(payload) = &message {
                socket.pong(payload);
            }
            exchange.advance();
            venue.protocol().receive(&mut exchange, id, message);
        }
    };
    let cut = async {
        // Without a cut the socket is closing in order, unless its client has stopped reading.
        let Ok(cut) = cut.await else {
            tokio::time::sleep(FROZEN_FOR).await;
            return Cut::Reset;
        };
        cut
    };
    let cut = tokio::select! {
        biased;
        cut = cut => Some(cut),
        () = read => None,
        () = receive => None,
        _ = write(&mut sink, outbound) => None,
    };
    world.lock(venue).hub.remove(id);
    match cut {
        Some(Cut::Reset) => reset.arm(),
        Some(Cut::HalfOpen) => tokio::time::sleep(FROZEN_FOR).await,
        None => {}
    }
}

async fn write(
    sink: &mut (impl Sink<Message, Error = Error> + Unpin),
    mut queue: mpsc::Receiver<(Instant, Outbound)>,
) -> Result<(), Error> {
    while let Some((due, message)) = queue.recv().await {
        if due > Instant::now() {
            sink.flush().await?;
            wait_until(due).await;
        }
        match message {
            Outbound::Whole(Frame::Text(text)) => sink.feed(Message::text(text)).await?,
            Outbound::Whole(Frame::Binary(bytes)) => sink.feed(Message::binary(bytes)).await?,
            Outbound::Ping(payload) => sink.feed(Message::Ping(payload.into())).await?,
            Outbound::Padded(frame, size) => {
                for fragment in fragments(frame, size) {
                    sink.send(Message::Frame(fragment)).await?;
                }
            }
            Outbound::Close(code, reason) => {
                sink.send(Message::Close(Some(CloseFrame { code: code.into(), reason: reason.into() })))
                    .await?;
            }
        }
        if queue.is_empty() {
            sink.flush().await?;
        }
    }
    tokio::time::sleep(CLOSE_WITHIN).await;
    Ok(())
}

/// Pads JSON with spaces before its last bracket, so that no fragment but the last completes it.
fn fragments(frame: Frame, size: usize) -> impl Iterator<Item = WireFrame> {
    let (kind, mut bytes) = match frame {
        Frame::Text(text) => (Data::Text, text.into_bytes()),
        Frame::Binary(bytes) => (Data::Binary, bytes),
    };
    let bracket = bytes.pop();
    bytes.extend_from_slice(&b" ".repeat(size.saturating_sub(bytes.len() + 1)));
    bytes.extend(bracket);
    let bytes = Bytes::from(bytes);
    (0..bytes.len()).step_by(FRAGMENT).map(move |start| {
        let end = (start + FRAGMENT).min(bytes.len());
        let kind = if start == 0 { kind } else { Data::Continue };
        WireFrame::message(bytes.slice(start..end), OpCode::Data(kind), end == bytes.len())
    })
}
