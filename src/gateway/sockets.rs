//! One bot's WebSocket: carries out its conversation's steps, and passes on what its subscriptions bring.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix_http::ws::OpCode;
use jiff::Timestamp;
use moorline_actors::relay::{Delivery, Listener};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Gate;
use super::frames::{Ending, Heard, Socket};
use super::front::{Conversation, Step};
use super::names::Badge;

const HEARTBEAT: Duration = Duration::from_secs(10);
/// How many answers may await the venue's confirmation.
const MOST_OWED: usize = 4096;

struct Bot {
    gate: Arc<Gate>,
    socket: Socket,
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

pub(super) async fn serve(
    gate: Arc<Gate>,
    badge: Badge,
    conversation: Box<dyn Conversation>,
    socket: Socket,
) {
    let (listener, (joined, owed, unconfirmed)) = (gate.relay.listener(), Default::default());
    let mut bot =
        Bot { gate, socket, conversation, listener, joined, owed, unconfirmed, disappointed: false };
    let Err(ending) = bot.serve().await;
    if let Some(why) = ending.as_ref().filter(|_| !*bot.gate.stopping.borrow()) {
        let venue = bot.gate.relay.setup().name;
        let name = bot.gate.names.of(&badge, None);
        tracing::warn!(event = "bot_closed", venue, bot = name, why, "closing a bot's socket");
        let why = why.clone();
        bot.gate.relay.run(async move |passage| passage.observe_closed(name, &why)).await;
    }
    drop(bot.listener);
    bot.socket.close(ending).await;
}

impl Bot {
    async fn serve(&mut self) -> Result<Infallible, Ending> {
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let steps = self.conversation.begin();
        self.carry_out(steps).await?;
        loop {
            self.socket.flush().await?;
            tokio::select! {
                deliveries = self.listener.next() => for delivery in deliveries {
                    self.deliver(delivery).await?;
                    if self.socket.is_full() {
                        self.socket.flush().await?;
                    }
                },
                heard = self.socket.next() => match heard? {
                    Heard::Message(message) => self.hear(&String::from_utf8_lossy(&message)).await?,
                    Heard::Ping(payload) => self.socket.push(OpCode::Pong, &payload),
                },
                // Writing is also what shows that a bot's host has gone.
                _ = heartbeat.tick() => match self.conversation.heartbeat(Timestamp::now()) {
                    Some(text) => self.send(text.as_bytes()),
                    None => self.socket.push(OpCode::Ping, b""),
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
                Step::CheckClock => {
                    _ = self.gate.relay.run(async |passage| passage.check_clock().await).await
                }
                Step::Close => {
                    self.pay();
                    return Err(Some("the token was refused".into()));
                }
            }
            if self.owed.len() > 2 * MOST_OWED {
                return Err(Some("too many requests await the venue".into()));
            }
        }
        self.pay();
        Ok(())
    }

    fn pay(&mut self) {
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
                    self.send(declined.filter(|_| disappointed).unwrap_or(granted).as_bytes());
                }
            }
        }
    }

    async fn deliver(&mut self, delivery: Delivery) -> Result<(), Ending> {
        match delivery {
            Delivery::Live(label) => {
                self.unconfirmed.remove(&label);
                self.pay();
            }
            // One that was confirmed before is down now, and ends the socket if it stays so.
            Delivery::Declined(label) if !self.unconfirmed.remove(&label) => {}
            // One that was named in the URL has no answer in which to say so.
            Delivery::Declined(_) if !self.owed.iter().any(|owed| matches!(owed, Owed::Answer(..))) => {
                return Err(Some("the venue refused a subscription".into()));
            }
            Delivery::Declined(label) => {
                let awaited = self
                    .owed
                    .iter_mut()
                    .filter(|owed| matches!(owed, Owed::Confirmation(of) if *of == label));
                awaited.for_each(|owed| *owed = Owed::Declined);
                self.conversation.declined(&label);
                self.carry_out(vec![Step::Leave(label.to_string())]).await?;
            }
            Delivery::Message(label, message, snapshot) => {
                let passed =
                    self.joined.contains(&label).then(|| self.conversation.pass(&label, message, snapshot));
                passed.flatten().inspect(|message| self.send(message));
            }
            Delivery::End(why) => return Err(Some(why)),
        }
        Ok(())
    }

    fn send(&mut self, message: &[u8]) {
        match self.conversation.is_binary() {
            true => self.socket.push(OpCode::Binary, message),
            false if str::from_utf8(message).is_ok() => self.socket.push(OpCode::Text, message),
            // A text frame that is not UTF-8 would make the bot's library drop the socket.
            false => self.socket.push(OpCode::Text, String::from_utf8_lossy(message).as_bytes()),
        }
    }
}
