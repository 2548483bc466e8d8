//! Which sockets carry which topics, and when a socket is replaced.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::Rng;
use rand::rngs::SmallRng;

use crate::profile::StreamProfile;
use crate::time::Time;
use crate::topic::Topic;

/// An old socket stays this long after its successor is confirmed, for what is still on its way.
const OVERLAP: Duration = Duration::from_millis(500);

/// What to do with a connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Steer {
    /// Start it if it is new, and have it carry these topics.
    Carry(u64, BTreeSet<Topic>),
    Close(u64),
}

#[derive(Debug)]
struct Leg {
    connection: u64,
    /// Sockets are numbered in the order in which they open.
    socket: Option<u64>,
    confirmed: BTreeSet<Topic>,
    replace_at: Time,
    /// Whether its last dial or socket failed.
    down: bool,
}

#[derive(Debug)]
struct Handover {
    old: u64,
    new: u64,
    close_at: Time,
}

/// Topics that share their sockets.
#[derive(Debug, Default)]
struct Shard {
    topics: BTreeSet<Topic>,
    changed: bool,
    legs: Vec<Leg>,
    /// One at a time, so that redundant sockets never rotate together.
    handover: Option<Handover>,
}

#[derive(Debug)]
pub(crate) struct Pool {
    profile: StreamProfile,
    copies: usize,
    shards: Vec<Shard>,
    connections: u64,
    next_socket: u64,
    random: SmallRng,
}

impl Pool {
    pub fn new(profile: StreamProfile, copies: usize, random: SmallRng) -> Pool {
        Pool { profile, copies, shards: Vec::new(), connections: 0, next_socket: 1, random }
    }

    pub fn add(&mut self, topic: Topic) {
        let room = self.shards.iter().position(|shard| shard.topics.len() < self.profile.topics_per_socket);
        let index = room.unwrap_or_else(|| {
            self.shards.push(Shard::default());
            self.shards.len() - 1
        });
        self.shards[index].changed |= self.shards[index].topics.insert(topic);
    }

    pub fn remove(&mut self, topic: Topic) {
        for shard in &mut self.shards {
            shard.changed |= shard.topics.remove(&topic);
        }
    }

    fn leg(&mut self, connection: u64) -> Option<&mut Leg> {
        self.shards.iter_mut().flat_map(|shard| &mut shard.legs).find(|leg| leg.connection == connection)
    }

    pub fn socket_of(&mut self, connection: u64) -> Option<u64> {
        self.leg(connection)?.socket
    }

    pub fn topics_of(&self, connection: u64) -> Vec<Topic> {
        let shard =
            self.shards.iter().find(|shard| shard.legs.iter().any(|leg| leg.connection == connection));
        shard.map(|shard| shard.topics.iter().copied().collect()).unwrap_or_default()
    }

    /// The newest socket on which the venue has confirmed the topic.
    pub fn newest_carrier(&self, topic: Topic) -> Option<u64> {
        let legs = self.shards.iter().find(|shard| shard.topics.contains(&topic))?.legs.iter();
        legs.filter(|leg| leg.confirmed.contains(&topic)).filter_map(|leg| leg.socket).max()
    }

    /// Whether every connection that should carry the topic is waiting to dial again.
    pub fn is_down(&self, topic: Topic) -> bool {
        let shard = self.shards.iter().find(|shard| shard.topics.contains(&topic));
        shard.is_some_and(|shard| !shard.legs.is_empty() && shard.legs.iter().all(|leg| leg.down))
    }

    pub fn handle_opened(&mut self, connection: u64, now: Time) {
        // The slack lets a twin that is due at the same time wait its turn and still not be late.
        let replace_at = now + self.profile.rotate_after.mul_f64(self.random.random_range(0.85..0.95));
        let socket = self.next_socket;
        self.next_socket += 1;
        if let Some(leg) = self.leg(connection) {
            *leg = Leg { socket: Some(socket), replace_at, ..Leg::new(connection) };
        }
    }

    pub fn handle_confirmed(&mut self, connection: u64, confirmed: BTreeSet<Topic>) {
        if let Some(leg) = self.leg(connection) {
            leg.confirmed = confirmed;
        }
    }

    pub fn handle_down(&mut self, connection: u64) {
        if let Some(leg) = self.leg(connection) {
            *leg = Leg { down: true, ..Leg::new(connection) };
        }
    }

    pub fn replace_connection(&mut self, connection: u64, now: Time) {
        if let Some(leg) = self.leg(connection) {
            leg.replace_at = now;
        }
    }

    /// Replaces the sockets numbered below `first_trusted` that should be carrying the topic.
    pub fn replace_carriers(&mut self, topic: Topic, first_trusted: u64, now: Time) {
        let shards = self.shards.iter_mut().filter(|shard| shard.topics.contains(&topic));
        shards
            .flat_map(|shard| &mut shard.legs)
            .filter(|leg| leg.socket.is_some_and(|socket| socket < first_trusted))
            .for_each(|leg| leg.replace_at = now);
    }

    /// Drops every connection. The next poll opens new ones.
    pub fn close_all(&mut self) -> Vec<Steer> {
        self.shards.iter_mut().for_each(|shard| shard.handover = None);
        self.shards
            .iter_mut()
            .flat_map(|shard| shard.legs.drain(..))
            .map(|leg| Steer::Close(leg.connection))
            .collect()
    }

    pub fn poll(&mut self, now: Time) -> Vec<Steer> {
        let mut steering = Vec::new();
        for shard in &mut self.shards {
            if shard.topics.is_empty() {
                steering.extend(shard.legs.drain(..).map(|leg| Steer::Close(leg.connection)));
                continue;
            }
            let finished = shard.finished_leg(self.profile.one_socket_per_key, now);
            if let Some(old) = finished {
                shard.legs.retain(|leg| leg.connection != old);
                shard.handover = None;
                steering.push(Steer::Close(old));
            }
            let due =
                shard.legs.iter().find(|leg| leg.replace_at <= now).filter(|_| shard.handover.is_none());
            if let Some(old) = due.map(|leg| leg.connection) {
                shard.handover = Some(Handover { old, new: self.connections + 1, close_at: Time::NEVER });
            }
            let known = if std::mem::take(&mut shard.changed) { 0 } else { shard.legs.len() };
            while shard.legs.len() < self.copies + usize::from(shard.handover.is_some()) {
                self.connections += 1;
                shard.legs.push(Leg::new(self.connections));
            }
            steering.extend(
                shard.legs[known..].iter().map(|leg| Steer::Carry(leg.connection, shard.topics.clone())),
            );
        }
        self.shards.retain(|shard| !shard.topics.is_empty());
        steering
    }
}

impl Leg {
    fn new(connection: u64) -> Leg {
        Leg { connection, socket: None, confirmed: BTreeSet::new(), replace_at: Time::NEVER, down: false }
    }
}

impl Shard {
    /// A connection that has been replaced, or that must close before its replacement may open.
    fn finished_leg(&mut self, one_socket_only: bool, now: Time) -> Option<u64> {
        if one_socket_only {
            return self.legs.iter().find(|leg| leg.replace_at <= now).map(|leg| leg.connection);
        }
        let handover = self.handover.as_mut()?;
        let leg = |connection: u64| self.legs.iter().find(|leg| leg.connection == connection);
        let ready = leg(handover.new).is_some_and(|new| new.confirmed.is_superset(&self.topics));
        handover.close_at = if ready { handover.close_at.min(now + OVERLAP) } else { Time::NEVER };
        (now >= handover.close_at || leg(handover.old).is_none_or(|old| old.socket.is_none()))
            .then_some(handover.old)
    }
}
