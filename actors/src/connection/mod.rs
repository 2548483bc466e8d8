//! The actor that owns one WebSocket at a time, and hands on one decoded batch per read.

mod frames;
mod key_refusals;
pub(crate) mod link;
#[cfg(test)]
pub(crate) mod tests;
mod trunk;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Context, Message, Recipient, Supervised};
use actix_http::ws::{OpCode, Parser};
use awc::BoxedSocket;
use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use self::frames::{Frame, Frames};
use self::link::{Disconnect, Link, Outgoing};
pub(crate) use self::trunk::{Carrier, Trunks};
use crate::error::{CallError, DecodeError, NotSent, readable};
use crate::pipeline::Rest;
use crate::request::{Response, excerpt};
use crate::supervisor::{Supervisor, attach, catching};
use crate::telemetry::{Note, Reporter};
use crate::time::Time;
use crate::topic::Topic;
use crate::venue::{Decoded, ExposeSecret, Item, Protocol, Purpose, Signal};

const READ_SIZE: usize = 128 << 10;
const CLOSE_WITHIN: Duration = Duration::from_secs(1);

/// What a connection tells its owner. It awaits each, so no more than one is ever queued.
pub(crate) struct News {
    pub connection: u64,
    pub what: Happening,
}

impl Message for News {
    /// The emptied batch, to be filled again.
    type Result = Vec<Item>;
}

#[derive(Debug)]
pub(crate) enum Happening {
    Opened,
    /// Everything that the venue has acknowledged on this socket.
    Confirmed(BTreeSet<Topic>),
    /// Every topic that this socket has no room for.
    Declined(BTreeSet<Topic>),
    Items(Vec<Item>),
    /// A message was lost to a decoding error.
    Garbled,
    ShutdownNotice,
    Down,
    /// The credential was refused, and there will be no more dials.
    Refused(String),
}

/// What an owner needs to start connections.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub rest: Rest,
    pub supervisor: Supervisor,
    pub reporter: Reporter,
}

/// A connection's state. It outlives the actor's restarts, and the owner steers the actor through it.
pub(crate) struct Line {
    id: u64,
    name: String,
    dialer: Dialer,
    owner: Recipient<News>,
    link: RefCell<Link>,
    wanted_changed: Notify,
    closing: Notify,
    ended: Notify,
    told_declined: RefCell<BTreeSet<Topic>>,
    /// Why its last socket ended, its last dial failed, or a topic was last declined.
    last_problem: RefCell<Option<String>>,
    refused: Cell<bool>,
    /// How often in a row a key that has worked was refused.
    key_refusals: Cell<u32>,
    /// From a failure until a socket opens: the failures in a row, and when the next dial may go.
    backoff: Cell<Option<(u32, Time)>>,
    last_heartbeat: Cell<Option<Timestamp>>,
    last_data: Cell<Option<Timestamp>>,
}

impl Dialer {
    pub fn start(&self, name: String, id: u64, topics: BTreeSet<Topic>, owner: Recipient<News>) -> Rc<Line> {
        let line = Rc::new(Line {
            id,
            name: name.clone(),
            dialer: self.clone(),
            owner,
            link: RefCell::new(Link::new(self.rest.pipeline.setup.profile.stream.clone())),
            wanted_changed: Notify::new(),
            closing: Notify::new(),
            ended: Notify::new(),
            told_declined: RefCell::default(),
            last_problem: RefCell::default(),
            refused: Cell::new(false),
            key_refusals: Cell::new(0),
            backoff: Cell::new(None),
            last_heartbeat: Cell::new(None),
            last_data: Cell::new(None),
        });
        line.want(topics);
        self.supervisor.start(name, Connection { line: line.clone(), restarted: false });
        line
    }
}

struct Connection {
    line: Rc<Line>,
    restarted: bool,
}

impl Actor for Connection {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let (line, restarted) = (self.line.clone(), std::mem::replace(&mut self.restarted, true));
        attach(ctx, async move {
            if restarted {
                line.tell(Happening::Down).await;
            }
            let mut socket = None;
            tokio::select! {
                () = line.keep_connected(&mut socket) => {}
                () = line.closing.notified() => {}
            }
            if let Some(socket) = &mut socket {
                close(socket).await;
            }
            line.ended.notify_one();
            line.dialer.supervisor.retire(&line.name);
        });
    }
}

impl Supervised for Connection {}

/// A dial places no order, so its outcome is never "unknown".
fn failed_dial(error: &CallError) -> String {
    match error {
        CallError::Unknown(cause) => cause.clone(),
        error => error.to_string(),
    }
}

async fn close(socket: &mut BoxedSocket) {
    let mut frame = BytesMut::new();
    Parser::write_message(&mut frame, 1000_u16.to_be_bytes(), OpCode::Close, true, true);
    let _ =
        timeout(CLOSE_WITHIN, async { socket.write_all(&frame).await.and(socket.shutdown().await) }).await;
}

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
    pub fn want(&self, topics: BTreeSet<Topic>) {
        self.link.borrow_mut().handle_wanted(topics);
        self.wanted_changed.notify_one();
    }

    /// Closes the socket and ends the actor.
    pub fn close(&self) {
        self.closing.notify_one();
    }

    fn now(&self) -> Time {
        self.dialer.rest.now()
    }

    async fn tell(&self, what: Happening) -> Vec<Item> {
        self.owner.send(News { connection: self.id, what }).await.unwrap_or_default()
    }

    async fn keep_connected(&self, slot: &mut Option<BoxedSocket>) {
        let connection = self.name.as_str();
        // It may have taken over from a line that was waiting.
        if let Some((failures, until)) = self.backoff.get() {
            self.link.borrow_mut().failures = failures;
            if self.now() < until {
                self.tell(Happening::Down).await;
                sleep(until - self.now()).await;
            }
        }
        while !self.refused.get() {
            let ended = self.dial_and_converse(slot).await;
            let usual = self.link.borrow_mut().handle_down(ended.as_ref().ok(), self.now(), rand::random());
            let refused_wait = self.wait_after_key_refusal(&ended, usual);
            let usual = refused_wait.unwrap_or(usual);
            let hours = self.link.borrow().hours();
            let time = self.dialer.rest.venue_time();
            let wait = hours.redial_wait(usual, self.link.borrow().failures, time);
            self.backoff.set(Some((self.link.borrow().failures, self.now() + usual)));
            // An unlisted key's disconnects must not crowd the listed keys' out of the shared record.
            let is_guest = self.dialer.rest.key.as_ref().is_some_and(|key| key.is_guest());
            if !is_guest && let Ok(cause) = &ended {
                let (venue, connection) = (self.dialer.rest.venue(), self.name.clone());
                self.dialer.reporter.send(Note::Disconnected { venue, connection, cause: cause.clone() });
            }
            self.last_problem.replace(Some(ended.as_ref().map_or_else(failed_dial, Disconnect::to_string)));
            let mut news = Happening::Down;
            match ended {
                Err(CallError::NotSent(NotSent::Stopped)) => return,
                _ if refused_wait.is_some() => {}
                Ok(Disconnect::BadCredential(cause)) => news = Happening::Refused(cause),
                Err(CallError::BadCredential(refusal)) => news = Happening::Refused(refusal.to_string()),
                Err(CallError::NotSent(NotSent::Forbidden(cause))) => news = Happening::Refused(cause),
                Ok(cause @ (Disconnect::KeyInUse | Disconnect::Evicted)) => {
                    tracing::warn!(event = "socket_taken", connection, %cause, "not fighting for the socket");
                }
                _ if !hours.is_open(time) => {
                    let cause = ended.map_or_else(|error| error.to_string(), |cause| cause.to_string());
                    tracing::info!(event = "disconnect", connection, cause, wait = %readable(wait), "no socket, outside market hours");
                }
                Ok(cause) => {
                    let when =
                        |time: Option<Timestamp>| time.map_or("never".into(), |time| format!("{time:.3}"));
                    let (last_heartbeat, last_price) =
                        (when(self.last_heartbeat.get()), when(self.last_data.get()));
                    let wait = readable(wait);
                    tracing::warn!(event = "disconnect", connection, %cause, last_heartbeat, last_price, %wait, "socket lost");
                }
                Err(error) => {
                    let cause = failed_dial(&error);
                    let (attempt, wait) = (self.link.borrow().failures, readable(wait));
                    tracing::warn!(event = "dial_failed", connection, cause, attempt, %wait, "could not connect");
                }
            }
            if let Happening::Refused(cause) = &news {
                tracing::error!(
                    event = "credential_refused",
                    connection,
                    cause,
                    "not dialling again; fix the key and restart"
                );
                self.refused.set(true);
            }
            self.tell(news).await;
            if let Some(mut socket) = slot.take() {
                close(&mut socket).await;
            }
            sleep(usual).await;
            // The longer wait of a closed market ends when a topic of another market is wanted.
            let hours_change = async {
                while self.link.borrow().hours() == hours {
                    self.wanted_changed.notified().await;
                }
            };
            if wait > usual {
                let _ = tokio::time::timeout(wait - usual, hours_change).await;
            }
        }
    }

    async fn dial_and_converse(&self, slot: &mut Option<BoxedSocket>) -> Result<Disconnect, CallError> {
        let rest = &self.dialer.rest;
        let token = rest.token(Purpose::Socket, Time::NEVER).await?;
        let (socket, unread, protocol) = rest.dial(token.as_ref()).await?;
        self.dialer.reporter.send(Note::Connected { connection: self.name.clone() });
        let cause = self.converse(slot.insert(socket), unread, protocol).await;
        if let (Disconnect::BadToken, Some(token)) = (&cause, token) {
            rest.pipeline.reject_token(&[token.text.expose_secret().to_owned()]);
        }
        self.told_declined.take();
        Ok(cause)
    }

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

    async fn converse(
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
                    self.dialer.rest.pipeline.clock_doubted.notify_one();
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
