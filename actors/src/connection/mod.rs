//! The actor that owns one WebSocket at a time, and hands on one decoded batch per read.

mod conversation;
mod frames;
mod key_refusals;
pub(crate) mod link;
#[cfg(test)]
pub(crate) mod tests;
mod trunk;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Context, Message, Recipient, Supervised};
use actix_http::ws::{OpCode, Parser};
use awc::BoxedSocket;
use bytes::BytesMut;
use jiff::Timestamp;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::link::{Disconnect, Link};
pub(crate) use self::trunk::{Carrier, Trunks};
use crate::error::{CallError, NotSent, readable};
use crate::pipeline::Rest;
use crate::supervisor::{Supervisor, attach};
use crate::telemetry::{Note, Reporter};
use crate::time::Time;
use crate::topic::Topic;
use crate::venue::{ExposeSecret, Item, Purpose};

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
}
