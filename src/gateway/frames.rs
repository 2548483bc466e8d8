//! A bot's WebSocket as whole messages, of which many go out in one write.

use std::time::Duration;

use actix_codec::Decoder;
use actix_http::ws::{CloseCode, CloseReason, Codec, Frame, Item, OpCode, Parser, ProtocolError};
use actix_web::web::{Bytes, BytesMut};
use moorline_actors::relay::backlog::TOO_SLOW;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::http::LARGEST_MESSAGE;

/// A bot that takes nothing off its socket for this long is closed.
const WRITE_WITHIN: Duration = Duration::from_secs(10);
const CLOSE_WITHIN: Duration = Duration::from_secs(1);
const WRITE_SIZE: usize = 32 << 10;
/// What a close frame has room for, beside its code.
const LONGEST_REASON: usize = 123;

/// Why a socket ends. `None` if the bot has closed it.
pub(super) type Ending = Option<String>;

pub(super) enum Heard {
    Message(Bytes),
    Ping(Bytes),
}

pub(super) struct Socket {
    stream: TcpStream,
    codec: Codec,
    unread: BytesMut,
    fragments: BytesMut,
    unsent: BytesMut,
}

impl Socket {
    /// `unread` is what came behind the handshake.
    pub fn new(stream: TcpStream, unread: BytesMut) -> Socket {
        let codec = Codec::new().max_size(LARGEST_MESSAGE);
        Socket { stream, codec, unread, fragments: BytesMut::new(), unsent: BytesMut::new() }
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Result<Heard, Ending> {
        loop {
            match self.codec.decode(&mut self.unread).map_err(|problem| problem.to_string())? {
                Some(Frame::Text(message) | Frame::Binary(message)) => return Ok(Heard::Message(message)),
                Some(Frame::Ping(payload)) => return Ok(Heard::Ping(payload)),
                Some(Frame::Pong(_)) => {}
                Some(Frame::Close(_)) => return Err(None),
                Some(Frame::Continuation(item)) => {
                    let (Item::FirstText(part)
                    | Item::FirstBinary(part)
                    | Item::Continue(part)
                    | Item::Last(part)) = &item;
                    if self.fragments.len() + part.len() > LARGEST_MESSAGE {
                        return Err(Some(ProtocolError::Overflow.to_string()));
                    }
                    self.fragments.extend_from_slice(part);
                    if let Item::Last(_) = item {
                        return Ok(Heard::Message(std::mem::take(&mut self.fragments).freeze()));
                    }
                }
                None => {
                    self.unread.reserve(1024);
                    self.stream.read_buf(&mut self.unread).await.ok().filter(|read| *read > 0).ok_or(None)?;
                }
            }
        }
    }

    /// Adds a frame to the next write.
    pub fn push(&mut self, kind: OpCode, payload: &[u8]) {
        Parser::write_message(&mut self.unsent, payload, kind, true, false);
    }

    pub fn is_full(&self) -> bool {
        self.unsent.len() >= WRITE_SIZE
    }

    pub async fn flush(&mut self) -> Result<(), Ending> {
        let has_grown = self.unsent.len() > 2 * WRITE_SIZE;
        while !self.unsent.is_empty() {
            let written = timeout(WRITE_WITHIN, self.stream.write_buf(&mut self.unsent)).await;
            written.map_err(|_| TOO_SLOW.to_owned())?.ok().filter(|bytes| *bytes > 0).ok_or(None)?;
        }
        if has_grown {
            // Or each socket would keep room for the largest message that it ever sent.
            self.unsent = BytesMut::new();
        }
        Ok(())
    }

    pub async fn close(mut self, ending: Ending) {
        let code = if ending.is_some() { CloseCode::Error } else { CloseCode::Normal };
        let description = ending.map(|why| {
            let mut reason = format!("Moorline: {why}");
            reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
            reason
        });
        Parser::write_close(&mut self.unsent, Some(CloseReason { code, description }), false);
        let _ = timeout(CLOSE_WITHIN, async {
            self.stream.write_all(&self.unsent).await?;
            self.stream.shutdown().await?;
            // Closing with input unread would reset the connection, and the bot might never see the reason.
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        })
        .await;
    }
}
