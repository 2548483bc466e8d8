//! One open socket: reads and decodes its frames, acts on the venue's signals, and writes what the link asks for.

use std::pin::pin;
use std::time::Duration;

use actix_http::ws::{OpCode, Parser};
use awc::BoxedSocket;
use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::frames::{Frame, Frames};
use super::link::{Disconnect, Outgoing};
use super::{Happening, Line};
use crate::error::DecodeError;
use crate::request::{Response, excerpt};
use crate::supervisor::catching;
use crate::telemetry::Note;
use crate::time::Time;
use crate::topic::Topic;
use crate::venue::{Decoded, Protocol, Signal};

const READ_SIZE: usize = 128 << 10;

/// Waits for bytes, and takes as many as have come. TLS alone would hand them over a record at a time.
async fn read_ready(socket: &mut BoxedSocket, buffer: &mut BytesMut) -> std::io::Result<usize> {
    buffer.reserve(READ_SIZE);
    let mut total = socket.read_buf(buffer).await?;
    // A socket that fails here fails again, or ends, at the next call, once these bytes have been used.
    while (1..READ_SIZE).contains(&total)
        && let Some(Ok(more @ 1..)) = socket.read_buf(buffer).now_or_never()
    {
        total += more;
    }
    Ok(total)
}

impl Line {
    /// Tells what is confirmed, and any change in what is declined.
    async fn tell_answers(&self, reason: &str) {
        let (confirmed, declined) =
            (self.link.borrow().confirmed().clone(), self.link.borrow().declined().clone());
        if !confirmed.is_empty() {
            self.note_key_accepted();
        }
        self.tell(Happening::Confirmed(confirmed)).await;
        let told = self.told_declined.replace(declined.clone());
        if let Some(Topic { channel, symbol }) = declined.difference(&told).next() {
            self.last_problem.replace(Some(reason.to_owned()));
            let (connection, topics) = (self.name.as_str(), declined.len());
            tracing::warn!(event = "not_streamed", connection, %channel, symbol, topics, reason, "polling what the socket does not carry");
        }
        if told != declined {
            self.tell(Happening::Declined(declined)).await;
        }
    }

    pub(super) async fn converse(
        &self,
        socket: &mut BoxedSocket,
        mut buffer: BytesMut,
        mut protocol: Box<dyn Protocol>,
    ) -> Disconnect {
        self.link.borrow_mut().handle_opened(self.now());
        self.backoff.take();
        self.tell(Happening::Opened).await;
        let fresh_batch = || {
            Decoded::new(
                self.dialer.rest.venue(),
                self.link.borrow().asked().iter().map(|topic| topic.symbol),
            )
        };
        let (mut frames, mut decoded) = (Frames::default(), fresh_batch());
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut timer_at = Time::NEVER;
        let mut step = async || -> Result<(), Disconnect> {
            let used = self.hand_on(&buffer, &mut frames, &mut *protocol, &mut decoded).await?;
            buffer.advance(used);
            let now = self.now();
            let outgoing = self.link.borrow_mut().poll(&mut *protocol, now)?;
            if !outgoing.is_empty() {
                // A symbol must be known before its first message can come.
                decoded = fresh_batch();
                self.write(socket, outgoing).await?;
            }
            if self.link.borrow_mut().take_changed() {
                decoded = fresh_batch();
                self.tell_answers("it has no room").await;
            }
            // The read deadline moves with every read. Waking early is cheaper than moving the timer with it.
            let wake_at = self.link.borrow().wake_at(now).min(now + Duration::from_secs(1));
            if wake_at < timer_at {
                timer_at = wake_at;
                timer.as_mut().reset(Instant::now() + (wake_at - now));
            }
            tokio::select! {
                biased;
                read = read_ready(socket, &mut buffer) => match read {
                    Ok(0) => return Err(Disconnect::Ended),
                    Ok(_) => self.link.borrow_mut().handle_heard(self.now())?,
                    Err(error) => return Err(Disconnect::Io(error.to_string())),
                },
                () = self.wanted_changed.notified() => {}
                () = &mut timer => timer_at = Time::NEVER,
            }
            Ok(())
        };
        loop {
            if let Err(cause) = step().await {
                return cause;
            }
        }
    }

    /// Decodes the whole frames in `input` and tells the owner. Returns how many bytes they took.
    async fn hand_on(
        &self,
        input: &[u8],
        frames: &mut Frames,
        protocol: &mut dyn Protocol,
        decoded: &mut Decoded,
    ) -> Result<usize, Disconnect> {
        decoded.received = Timestamp::now();
        // Where among the items messages were lost, how many, and what was wrong with the first.
        let (mut breaks, mut garbled, mut first_problem) = (Vec::new(), 0, None);
        let used = frames.cut(input, |frame| match frame {
            Frame::Message(message) => {
                let result = catching(|| protocol.decode(message, decoded));
                if let Err(problem) = result.unwrap_or_else(|panic| Err(DecodeError(panic.into()))) {
                    garbled += 1;
                    first_problem.get_or_insert(problem);
                    breaks.push(decoded.items.len());
                }
            }
            Frame::Ping(payload) => {
                self.link.borrow_mut().handle_ping(payload);
                self.last_heartbeat.set(Some(decoded.received));
            }
            Frame::Pong => self.last_heartbeat.set(Some(decoded.received)),
        });
        let mut fatal = None;
        for signal in std::mem::take(&mut decoded.signals) {
            match signal {
                Signal::Ack(id) => {
                    self.link.borrow_mut().handle_ack(id, self.now());
                    self.tell_answers("it has no room").await;
                }
                Signal::Declined(id, reason) => {
                    self.link.borrow_mut().handle_answer(id, false, self.now());
                    self.tell_answers(&excerpt(&reason)).await;
                }
                Signal::NotYet(id, question) => {
                    self.link.borrow_mut().handle_not_yet(id, question, self.now())
                }
                Signal::Reply(reply) => {
                    self.link.borrow_mut().handle_heartbeat(reply);
                    self.last_heartbeat.set(Some(decoded.received));
                }
                Signal::BadToken => fatal = Some(Disconnect::BadToken),
                Signal::KeyInUse => fatal = Some(Disconnect::KeyInUse),
                Signal::Evicted => fatal = Some(Disconnect::Evicted),
                Signal::Shutdown => drop(self.tell(Happening::ShutdownNotice).await),
                Signal::Error(text) => fatal = Some(Disconnect::Venue(excerpt(&text))),
                Signal::BadCredential(text) => fatal = Some(Disconnect::BadCredential(excerpt(&text))),
                Signal::Throttled(status, body) => {
                    fatal = Some(Disconnect::Venue(excerpt(&body)));
                    self.dialer.rest.heed(Response::new(status, [], body)).await;
                }
                Signal::ClockSkew => {
                    // A gateway bot with a key of its own has stamped the request by its own clock.
                    if self.dialer.rest.key.as_ref().is_none_or(|key| !key.is_guest()) {
                        self.dialer.rest.pipeline.clock_doubted.notify_one();
                    }
                    fatal = Some(Disconnect::Venue("a timestamp outside its window".into()));
                }
            }
        }
        if !decoded.items.is_empty() {
            self.last_data.set(Some(decoded.received));
        }
        if let Some(problem) = first_problem {
            let problem = excerpt(&problem.0);
            self.dialer.reporter.send(Note::Undecodable { venue: decoded.venue, count: garbled, problem });
            breaks.dedup();
            let mut told = 0;
            for at in breaks {
                self.tell(Happening::Items(decoded.items.drain(..at - told).collect())).await;
                self.tell(Happening::Garbled).await;
                told = at;
            }
        }
        if !decoded.items.is_empty() {
            decoded.items = self.tell(Happening::Items(std::mem::take(&mut decoded.items))).await;
        }
        if input.len() >= READ_SIZE / 4 {
            // A socket that is never empty would otherwise starve this thread's timers.
            tokio::task::yield_now().await;
        }
        fatal.map_or(used, Err)
    }

    async fn write(&self, socket: &mut BoxedSocket, outgoing: Vec<Outgoing>) -> Result<(), Disconnect> {
        let mut bytes = BytesMut::new();
        for message in &outgoing {
            let (code, payload) = match message {
                Outgoing::Text(text) => (OpCode::Text, text.as_bytes()),
                Outgoing::Ping => (OpCode::Ping, &[][..]),
                Outgoing::Pong(payload) => (OpCode::Pong, &payload[..]),
            };
            Parser::write_message(&mut bytes, payload, code, true, true);
        }
        let within = self.dialer.rest.pipeline.setup.profile.stream.pong_within;
        let written =
            timeout(within, async { socket.write_all(&bytes).await.and(socket.flush().await) }).await;
        written.map_err(|_| Disconnect::WriteStalled)?.map_err(|error| Disconnect::Io(error.to_string()))
    }
}
