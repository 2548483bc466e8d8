//! One bot's WebSocket: carries out its conversation's steps, and passes on what its subscriptions bring.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix_http::ws::OpCode;
use jiff::Timestamp;
use moorline_actors::relay::backlog::DropSignal;
use moorline_actors::relay::{Delivery, Listener};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Gate;
use super::frames::{Ending, Heard, Socket};
use super::front::{Conversation, Declined, Step};
use super::memory::dropped;
use super::names::Badge;

const HEARTBEAT: Duration = Duration::from_secs(10);
/// How many answers may await the venue's confirmation.
const MOST_OWED: usize = 4096;

struct Bot {
    gate: Arc<Gate>,
    badge: Badge,
    socket: Socket,
    conversation: Box<dyn Conversation>,
    listener: Listener,
    joined: HashSet<Arc<str>>,
    /// Subscriptions that the venue has yet to confirm, and the answers that wait behind them, in order.
    owed: VecDeque<Owed>,
    unconfirmed: HashSet<Arc<str>>,
    /// Why a subscription since the last answer was declined, if one was.
    declined: Option<String>,
    /// The bytes of the answers that have been sent since the last flush.
    paid: usize,
}

enum Owed {
    Confirmation(Arc<str>),
    Declined(String),
    /// An answer, and the one for a decline if that differs.
    Answer(String, Option<Declined>),
}

pub(super) async fn serve(
    gate: Arc<Gate>,
    badge: Badge,
    conversation: Box<dyn Conversation>,
    socket: Socket,
) {
    let signal = DropSignal::default();
    let mut bot = Bot {
        listener: gate.relay.listener(signal.clone()),
        gate: gate.clone(),
        badge,
        socket,
        conversation,
        joined: HashSet::new(),
        owed: VecDeque::new(),
        unconfirmed: HashSet::new(),
        declined: None,
        paid: 0,
    };
    let ending = tokio::select! {
        biased;
        why = dropped(&signal) => Some(why.to_owned()),
        Err(ending) = bot.serve() => ending,
    };
    drop((bot.listener, bot.owed));
    if let Some(why) = ending.as_ref().filter(|_| !*gate.stopping.borrow()) {
        gate.report_closed(gate.names.of(&bot.badge, None), why).await;
    }
    bot.socket.close(ending.map(|why| format!("{}: {why}", gate.settings.venue))).await;
}

impl Bot {
    async fn serve(&mut self) -> Result<Infallible, Ending> {
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let steps = self.conversation.begin();
        self.carry_out(steps).await?;
        loop {
            self.socket.flush().await?;
            self.listener.written(std::mem::take(&mut self.paid));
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
                Step::Say(text) => self.owe(text, None),
                Step::Refuse { answer, why } => {
                    self.report_refused(why.to_owned()).await;
                    self.owe(answer, None);
                }
                Step::Acknowledge { granted, declined } => self.owe(granted, Some(declined)),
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

    /// The future borrows no part of the bot, which threads cannot share.
    fn report_refused(&self, why: String) -> impl Future<Output = ()> + use<> {
        let gate = self.gate.clone();
        let name = gate.names.of(&self.badge, None);
        async move { gate.report_refused(name, why).await }
    }

    fn owe(&mut self, answer: String, declined: Option<Declined>) {
        self.listener.hold(answer.len());
        self.owed.push_back(Owed::Answer(answer, declined));
    }

    fn pay(&mut self) {
        let is_due = |owed: &mut Owed, unconfirmed: &HashSet<Arc<str>>| match owed {
            Owed::Confirmation(label) => !unconfirmed.contains(label),
            _ => true,
        };
        while let Some(owed) = self.owed.pop_front_if(|owed| is_due(owed, &self.unconfirmed)) {
            match owed {
                Owed::Confirmation(_) => {}
                Owed::Declined(reason) => self.declined = Some(reason),
                Owed::Answer(granted, declined) => {
                    self.paid += granted.len();
                    let answer = match self.declined.take().zip(declined) {
                        Some((reason, word)) => {
                            word(&format!("Moorline: {}: {reason}", self.gate.settings.venue))
                        }
                        None => granted,
                    };
                    self.send(answer.as_bytes());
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
            // The bot has left it, or has been told already.
            Delivery::Declined(label, _) if !self.unconfirmed.remove(&label) => {}
            // One that was named in the URL has no answer in which to say so.
            Delivery::Declined(_, reason)
                if !self.owed.iter().any(|owed| matches!(owed, Owed::Answer(..))) =>
            {
                return Err(Some(format!("a subscription was refused: {reason}")));
            }
            Delivery::Declined(label, reason) => {
                let awaited = self
                    .owed
                    .iter_mut()
                    .filter(|owed| matches!(owed, Owed::Confirmation(of) if *of == label));
                awaited.for_each(|owed| *owed = Owed::Declined(reason.clone()));
                self.conversation.declined(&label);
                self.report_refused(format!("a subscription was refused: {reason}")).await;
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
