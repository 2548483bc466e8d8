//! What the connection actor does, and the venue's end of each socket.

use rand::Rng;

use super::{Arrival, Socket, Step, World};
use crate::connection::Happening;
use crate::connection::link::{Disconnect, Link, Outgoing};
use crate::connection::tests::Commands;
use crate::feed::pool::Steer;
use crate::venue::Item;

impl World {
    pub(super) fn steer(&mut self, steering: Vec<Steer>) {
        for steer in steering {
            match steer {
                Steer::Close(id) => _ = self.links.remove(&id),
                Steer::Carry(id, topics) => {
                    if !self.links.contains_key(&id) {
                        self.within(200, Step::Dial(id));
                    }
                    self.links
                        .entry(id)
                        .or_insert_with(|| (Link::new(self.plan.profile()), None))
                        .0
                        .handle_wanted(topics);
                }
            }
        }
    }

    pub(super) fn dial(&mut self, id: u64) {
        let Some((link, socket)) = self.links.get_mut(&id) else { return };
        self.tally.dials += 1;
        if self.now < self.refusing_until {
            return self.down(id, None);
        }
        link.handle_opened(self.now);
        *socket = Some(Socket { number: self.tally.dials, ..Socket::default() });
        self.rules.handle_news(id, Happening::Opened, self.now);
        if self.now < self.closing_until {
            self.send(id, Arrival::Reset);
        }
        self.converse(id);
    }

    pub(super) fn down(&mut self, id: u64, cause: Option<Disconnect>) {
        let (link, socket) = self.links.get_mut(&id).unwrap();
        *socket = None;
        let wait = link.handle_down(cause.as_ref(), self.now, self.random.random());
        self.rules.handle_news(id, Happening::Down, self.now);
        self.at(self.now + wait, Step::Dial(id));
    }

    pub(super) fn send(&mut self, id: u64, arrival: Arrival) {
        let earliest = self.soon(80);
        let Some(socket) = self.socket(id).filter(|socket| !socket.half_open) else { return };
        socket.clear_at = socket.clear_at.max(earliest);
        let (time, number) = (socket.clear_at, socket.number);
        self.at(time, Step::Arrive(id, number, arrival));
    }

    pub(super) fn arrive(&mut self, id: u64, arrival: Arrival) {
        let link = &mut self.links.get_mut(&id).unwrap().0;
        match (link.handle_heard(self.now), arrival) {
            (Err(cause), _) => self.down(id, Some(cause)),
            (_, Arrival::Reset) => self.down(id, Some(Disconnect::Ended)),
            (_, Arrival::Pong) => {}
            (_, Arrival::News(news)) => _ = self.rules.handle_news(id, news, self.now),
            (_, Arrival::Ack(command)) => {
                link.handle_ack(command, self.now);
                self.rules.handle_news(id, Happening::Confirmed(link.confirmed().clone()), self.now);
            }
        }
    }

    /// Polls a link, and has the venue answer what it sends.
    pub(super) fn converse(&mut self, id: u64) {
        let mut commands = Commands::default();
        match self.links.get_mut(&id).unwrap().0.poll(&mut commands, self.now) {
            Err(cause) => return self.down(id, Some(cause)),
            Ok(sent) if sent.contains(&Outgoing::Ping) => self.send(id, Arrival::Pong),
            Ok(_) => {}
        }
        for (command, topics) in commands.0 {
            for tape in 0..2 {
                if !self.plan.consecutive && topics.contains(&self.tapes[tape].topic) {
                    let last = Item::LastTrade(*self.tapes[tape].trades.last().unwrap());
                    self.send(id, Arrival::News(Happening::Items(vec![last])));
                }
            }
            self.socket(id).unwrap().topics = topics;
            if std::mem::take(&mut self.acks_to_lose) == 0 {
                self.send(id, Arrival::Ack(command));
            }
        }
    }
}
