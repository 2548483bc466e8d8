//! One bot's WebSocket: carries out its conversation's steps, and passes on what its subscriptions bring.

use std::collections::{HashSet, VecDeque};
use std::net::Shutdown;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::{Bytes, Payload};
use actix_web::{HttpRequest, HttpResponse};
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, CloseReason, Session};
use jiff::Timestamp;
use moorline_actors::relay::{Delivery, Listener};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};

use super::Gate;
use super::front::{Conversation, Incoming, Reply, Snag, Step};
use super::http::{LARGEST_MESSAGE, Plug};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// A bot that takes nothing off its socket for this long is closed.
const WRITE_WITHIN: Duration = Duration::from_secs(10);
const CLOSE_WITHIN: Duration = Duration::from_secs(1);
/// How many answers may await the venue's confirmation.
const MOST_OWED: usize = 4096;

/// Why a socket ends. `None` if the bot has closed it.
type Ending = Option<String>;

struct Bot {
    gate: Arc<Gate>,
    session: Session,
    conversation: Box<dyn Conversation>,
    listener: Listener,
    joined: HashSet<Arc<str>>,
    /// Subscriptions that the venue has yet to confirm, and the answers that wait behind them, in order.
    owed: VecDeque<Owed>,
    unconfirmed: HashSet<Arc<str>>,
    /// Whether a subscription since the last answer was declined.
    disappointed: bool,
}

enum Owed {
    Confirmation(Arc<str>),
    Declined,
    /// An answer, and the one for a decline if that differs.
    Answer(String, Option<String>),
}

pub(super) fn open(
    gate: Arc<Gate>,
    call: &Incoming,
    request: &HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Reply> {
    let conversation = gate.front.converse(call)?;
    let (response, session, messages) =
        actix_ws::handle(request, payload).map_err(|problem| gate.refuse(Snag::Invalid, problem))?;
    let messages = messages
        .max_frame_size(LARGEST_MESSAGE)
        .aggregate_continuations()
        .max_continuation_size(LARGEST_MESSAGE);
    let plug = request.conn_data::<Plug>().map(|plug| Rc::downgrade(&plug.0)).unwrap_or_default();
    let (listener, (joined, owed, unconfirmed)) = (gate.relay.listener(), Default::default());
    let mut bot =
        Bot { gate, session, conversation, listener, joined, owed, unconfirmed, disappointed: false };
    actix_rt::spawn(async move {
        let Err(ending) = bot.serve(messages).await;
        let code = if ending.is_some() { CloseCode::Error } else { CloseCode::Normal };
        let reason = CloseReason { code, description: ending.map(|why| format!("Moorline: {why}")) };
        let _ = timeout(CLOSE_WITHIN, bot.session.clone().close(Some(reason))).await;
        drop(bot);
        sleep(CLOSE_WITHIN).await;
        plug.upgrade().into_iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    });
    Ok(response)
}

async fn in_time(write: impl Future<Output = Result<(), actix_ws::Closed>>) -> Result<(), Ending> {
    timeout(WRITE_WITHIN, write).await.map_err(|_| Some("it reads too slowly".into()))?.map_err(|_| None)
}

impl Bot {
    async fn serve(
        &mut self,
        mut messages: AggregatedMessageStream,
    ) -> Result<std::convert::Infallible, Ending> {
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let steps = self.conversation.begin();
        self.carry_out(steps).await?;
        loop {
            tokio::select! {
                delivery = self.listener.next() => self.deliver(delivery).await?,
                message = messages.recv() => match message {
                    Some(Ok(AggregatedMessage::Text(text))) => self.hear(&text).await?,
                    Some(Ok(AggregatedMessage::Binary(bytes))) => self.hear(&String::from_utf8_lossy(&bytes)).await?,
                    Some(Ok(AggregatedMessage::Ping(payload))) => in_time(self.session.pong(&payload)).await?,
                    Some(Ok(AggregatedMessage::Pong(_))) => {}
                    Some(Ok(AggregatedMessage::Close(_))) | None => return Err(None),
                    Some(Err(problem)) => return Err(Some(problem.to_string())),
                },
                // Writing is also what shows that a bot's host has gone.
                _ = heartbeat.tick() => match self.conversation.heartbeat(Timestamp::now()) {
                    Some(text) => self.send(text.into()).await?,
                    None => in_time(self.session.ping(b"")).await?,
                },
            }
        }
    }

    async fn hear(&mut self, text: &str) -> Result<(), Ending> {
        let gate = self.gate.clone();
        let now = self.gate.relay.run(async move |passage| {
            gate.front.attend_socket(&passage).await;
            passage.venue_time()
        });
        let now = now.await;
        let steps = self.conversation.hear(text, now.ok_or_else(|| Some("the gateway is stopping".into()))?);
        self.carry_out(steps).await
    }

    async fn carry_out(&mut self, steps: Vec<Step>) -> Result<(), Ending> {
        for step in steps {
            match step {
                Step::Join(label, wish) => {
                    let label: Arc<str> = label.into();
                    if self.joined.insert(label.clone()) {
                        self.unconfirmed.insert(label.clone());
                        self.owed.push_back(Owed::Confirmation(label.clone()));
                    }
                    self.listener.join(label, wish).await;
                }
                Step::Leave(label) => {
                    self.joined.remove(label.as_str());
                    self.unconfirmed.remove(label.as_str());
                    self.listener.leave(label.into()).await;
                }
                Step::Say(text) => self.owed.push_back(Owed::Answer(text, None)),
                Step::Acknowledge { granted, declined } => {
                    self.owed.push_back(Owed::Answer(granted, Some(declined)))
                }
                Step::Close => return self.pay().await.and(Err(Some("the token was refused".into()))),
            }
            if self.owed.len() > 2 * MOST_OWED {
                return Err(Some("too many requests await the venue".into()));
            }
        }
        self.pay().await
    }

    async fn pay(&mut self) -> Result<(), Ending> {
        let is_due = |owed: &mut Owed, unconfirmed: &HashSet<Arc<str>>| match owed {
            Owed::Confirmation(label) => !unconfirmed.contains(label),
            _ => true,
        };
        while let Some(owed) = self.owed.pop_front_if(|owed| is_due(owed, &self.unconfirmed)) {
            match owed {
                Owed::Confirmation(_) => {}
                Owed::Declined => self.disappointed = true,
                Owed::Answer(granted, declined) => {
                    let disappointed = std::mem::take(&mut self.disappointed);
                    self.send(declined.filter(|_| disappointed).unwrap_or(granted).into()).await?;
                }
            }
        }
        Ok(())
    }

    async fn deliver(&mut self, delivery: Delivery) -> Result<(), Ending> {
        match delivery {
            Delivery::Live(label) => {
                self.unconfirmed.remove(&label);
                self.pay().await
            }
            // One that was confirmed before is down now, and ends the socket if it stays so.
            Delivery::Declined(label) if !self.unconfirmed.remove(&label) => Ok(()),
            Delivery::Declined(label) => {
                let awaited = self
                    .owed
                    .iter_mut()
                    .filter(|owed| matches!(owed, Owed::Confirmation(of) if *of == label));
                awaited.for_each(|owed| *owed = Owed::Declined);
                self.conversation.declined(&label);
                self.carry_out(vec![Step::Leave(label.to_string())]).await
            }
            Delivery::Message(label, message, snapshot) => {
                let passed =
                    self.joined.contains(&label).then(|| self.conversation.pass(&label, message, snapshot));
                match passed.flatten() {
                    Some(message) => self.send(message).await,
                    None => Ok(()),
                }
            }
            Delivery::End(why) => Err(Some(why)),
        }
    }

    async fn send(&mut self, message: Bytes) -> Result<(), Ending> {
        if self.conversation.is_binary() {
            return in_time(self.session.binary(message)).await;
        }
        // A text frame that is not UTF-8 would make the bot's library drop the socket.
        in_time(self.session.text(String::from_utf8_lossy(&message).into_owned())).await
    }
}
