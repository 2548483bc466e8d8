//! The rules of one WebSocket: heartbeats, subscriptions within the message limit, and backoff.
//!
//! While a socket is open, the driver calls [`Link::poll`] after any input and at [`Link::wake_at`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::backoff::doubling;
use crate::hours::Hours;
use crate::profile::StreamProfile;
use crate::time::Time;
use crate::topic::Topic;
use crate::venue::{Command, Protocol};

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A socket that was confirmed and stayed well this long resets the backoff.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// Messages that leave a window apart can arrive closer together.
const JITTER_ROOM: Duration = Duration::from_millis(300);

/// A key that is in use stays so for tens of seconds or for hours, and dialling it only makes that longer.
const KEY_IN_USE_WAIT: (Duration, Duration) = (Duration::from_secs(20), Duration::from_secs(900));
const ASK_DECLINED_AGAIN: Duration = Duration::from_secs(60);
const ASK_UNCONFIRMED_AGAIN: Duration = Duration::from_millis(500);

/// Why a socket ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Disconnect {
    #[error("nothing heard within the read deadline")]
    Silent,
    #[error("a subscription was not acknowledged")]
    NoAck,
    #[error("a write did not finish in time")]
    WriteStalled,
    #[error("closed by the venue with code {code} {reason:?}")]
    Closed { code: u16, reason: String },
    #[error("the connection ended without a close frame")]
    Ended,
    #[error("{0}")]
    Io(String),
    #[error("a frame broke the WebSocket protocol")]
    Malformed,
    #[error("a message was larger than 16 MiB")]
    TooLarge,
    #[error("the venue reported {0:?}")]
    Venue(String),
    #[error("the token was refused")]
    BadToken,
    #[error(
        "the key's one socket is in use, by another program or by a socket that was cut; polling meanwhile"
    )]
    KeyInUse,
    #[error(
        "another program has taken the key's one socket, so this one polls until a restart; to stream in both, set `gateway` and point that program at it"
    )]
    Evicted,
    #[error("the credential was refused: {0:?}")]
    BadCredential(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Outgoing {
    Text(String),
    Ping,
    Pong(Vec<u8>),
}

#[derive(Debug, Default)]
struct Socket {
    heard: Time,
    next_ping: Time,
    pong: Option<Vec<u8>>,
    /// The answer to the last heartbeat in text.
    reply: Option<String>,
    asked: BTreeSet<Topic>,
    /// Whether `asked` differs from what is wanted.
    outdated: bool,
    confirmed: BTreeSet<Topic>,
    confirmed_at: Option<Time>,
    /// Topics that there was no room for, and when to ask for them again.
    declined: BTreeSet<Topic>,
    ask_again_at: Option<Time>,
    /// Whether a poll has changed what is confirmed or declined.
    changed: bool,
    unacknowledged: VecDeque<(u64, Time, Command)>,
    /// By the id of an unacknowledged command: when to ask about it again, and with which text.
    follow_ups: BTreeMap<u64, (Time, String)>,
    /// When each message that still counts against a limit was sent.
    sent: VecDeque<Time>,
    wake_at: Time,
}

#[derive(Debug)]
pub(crate) struct Link {
    profile: StreamProfile,
    wanted: BTreeSet<Topic>,
    commands: u64,
    /// Dials and sockets in a row that came to nothing.
    pub failures: u32,
    socket: Socket,
}

impl Link {
    pub fn new(profile: StreamProfile) -> Link {
        Link { profile, wanted: BTreeSet::new(), commands: 0, failures: 0, socket: Socket::default() }
    }

    /// What the socket has been asked to carry, which may trail what is wanted.
    pub fn asked(&self) -> &BTreeSet<Topic> {
        &self.socket.asked
    }

    /// The hours in which any of the wanted topics' markets trades.
    pub fn hours(&self) -> Hours {
        self.profile.hours.of_any(&self.wanted)
    }

    pub fn confirmed(&self) -> &BTreeSet<Topic> {
        &self.socket.confirmed
    }

    pub fn handle_wanted(&mut self, topics: BTreeSet<Topic>) {
        self.socket.outdated = topics != self.socket.asked;
        self.wanted = topics;
        let Socket { declined, asked, .. } = &mut self.socket;
        declined.retain(|topic| asked.contains(topic) || self.wanted.contains(topic));
    }

    pub fn handle_opened(&mut self, now: Time) {
        let (next_ping, outdated) = (now + self.profile.ping_every, !self.wanted.is_empty());
        self.socket = Socket { heard: now, next_ping, outdated, ..Socket::default() };
    }

    fn read_deadline(&self) -> Time {
        self.socket.heard + self.profile.ping_every + self.profile.pong_within
    }

    /// Bytes that come after the deadline lay in a buffer while this host slept, and are too old to trust.
    pub fn handle_heard(&mut self, now: Time) -> Result<(), Disconnect> {
        if now > self.read_deadline() {
            return Err(Disconnect::Silent);
        }
        self.socket.heard = now;
        Ok(())
    }

    pub fn handle_ping(&mut self, payload: &[u8]) {
        self.socket.pong = Some(payload.to_vec());
    }

    pub fn declined(&self) -> &BTreeSet<Topic> {
        &self.socket.declined
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.socket.changed)
    }

    pub fn handle_heartbeat(&mut self, reply: String) {
        self.socket.reply = Some(reply);
    }

    pub fn handle_ack(&mut self, id: u64, now: Time) {
        self.handle_answer(id, true, now);
    }

    /// The command's deadline stays as it is.
    pub fn handle_not_yet(&mut self, id: u64, question: String, now: Time) {
        if self.socket.unacknowledged.iter().any(|(awaited, ..)| *awaited == id) {
            self.socket.follow_ups.entry(id).or_insert((now + ASK_UNCONFIRMED_AGAIN, question));
        }
    }

    pub fn handle_answer(&mut self, id: u64, accepted: bool, now: Time) {
        self.socket.follow_ups.remove(&id);
        let waiting = &mut self.socket.unacknowledged;
        let index = waiting.iter().position(|(awaited, ..)| *awaited == id);
        if let Some((_, _, mut command)) = index.and_then(|index| waiting.remove(index)) {
            if !accepted {
                command.declines.append(&mut command.adds);
            }
            self.settle(command, now);
        }
    }

    fn settle(&mut self, command: Command, now: Time) {
        let socket = &mut self.socket;
        let frees_room = command.removes.iter().any(|topic| socket.confirmed.contains(topic));
        command.adds.iter().chain(&command.removes).for_each(|topic| _ = socket.declined.remove(topic));
        socket.confirmed.extend(command.adds);
        socket.declined.extend(command.declines);
        command.removes.iter().for_each(|topic| _ = socket.confirmed.remove(topic));
        let soonest = if frees_room { now } else { socket.ask_again_at.unwrap_or(now + ASK_DECLINED_AGAIN) };
        socket.ask_again_at = Some(soonest).filter(|_| !socket.declined.is_empty());
        if socket.confirmed.len() + socket.declined.len() == self.wanted.len()
            && self
                .wanted
                .iter()
                .all(|topic| socket.confirmed.contains(topic) || socket.declined.contains(topic))
        {
            socket.confirmed_at.get_or_insert(now);
        }
    }

    /// A dial failed or a socket ended. Returns the wait before the next; `jitter` is from 0 to 1.
    pub fn handle_down(&mut self, cause: Option<&Disconnect>, now: Time, jitter: f64) -> Duration {
        let socket = std::mem::take(&mut self.socket);
        let well_until = if cause == Some(&Disconnect::Silent) { socket.heard } else { now };
        if socket.confirmed_at.is_some_and(|since| well_until >= since + HEALTHY_AFTER) {
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        let (first, longest) = match cause {
            Some(Disconnect::Evicted) => return Duration::MAX,
            Some(Disconnect::KeyInUse) => KEY_IN_USE_WAIT,
            _ => (FIRST_WAIT, LONGEST_WAIT),
        };
        doubling(first, longest, self.failures).mul_f64(1.0 + jitter / 2.0)
    }

    /// Takes room for `frames` messages while leaving `kept` free, or notes when there will be some.
    fn take_room(&mut self, frames: usize, kept: usize, now: Time) -> bool {
        let sent = &mut self.socket.sent;
        let free_at = self.profile.messages.iter().filter_map(|limit| {
            let in_the_way = (sent.len() + frames + kept).checked_sub(limit.max + 1)?;
            Some(*sent.get(in_the_way)? + limit.per + JITTER_ROOM)
        });
        if let Some(free_at) = free_at.max().filter(|free_at| *free_at > now) {
            self.socket.wake_at = self.socket.wake_at.min(free_at);
            return false;
        }
        sent.extend(std::iter::repeat_n(now, frames));
        let remembered = self.profile.messages.iter().map(|limit| limit.max).max().unwrap_or(0);
        sent.drain(..sent.len().saturating_sub(remembered));
        true
    }

    /// What to send now. Pongs go first, and one message of each limit is kept for them.
    pub fn poll(&mut self, protocol: &mut dyn Protocol, now: Time) -> Result<Vec<Outgoing>, Disconnect> {
        if now > self.read_deadline() {
            return Err(Disconnect::Silent);
        }
        if self.socket.unacknowledged.front().is_some_and(|(_, deadline, _)| now > *deadline) {
            return Err(Disconnect::NoAck);
        }
        self.socket.wake_at = Time::NEVER;
        let counted = self.profile.control_frames_count;
        let mut out = Vec::new();
        if self.socket.pong.is_some() && (!counted || self.take_room(1, 0, now)) {
            out.extend(self.socket.pong.take().map(Outgoing::Pong));
        }
        if self.socket.reply.is_some() && (!counted || self.take_room(1, 0, now)) {
            out.extend(self.socket.reply.take().map(Outgoing::Text));
        }
        while let Some((_, &(due, _))) = self.socket.follow_ups.first_key_value() {
            if now < due {
                self.socket.wake_at = self.socket.wake_at.min(due);
            }
            if now < due || !self.take_room(1, 1, now) {
                break;
            }
            out.extend(self.socket.follow_ups.pop_first().map(|(_, (_, question))| Outgoing::Text(question)));
        }
        let socket = &mut self.socket;
        if socket.unacknowledged.is_empty() && socket.ask_again_at.take_if(|due| *due <= now).is_some() {
            socket.asked.retain(|topic| !(socket.declined.contains(topic) && self.wanted.contains(topic)));
            socket.outdated = socket.asked != self.wanted;
        }
        while self.socket.outdated
            && (self.socket.unacknowledged.is_empty() || !protocol.one_command_at_a_time())
            && self.take_room(protocol.frames_per_command(), 1, now)
        {
            self.commands += 1;
            let socket = &mut self.socket;
            let mut command = protocol.command(self.commands, &self.wanted, &socket.asked);
            let in_force = command.unanswered || command.frames.is_empty();
            out.extend(command.frames.drain(..).map(Outgoing::Text));
            socket.asked.extend(command.adds.iter().chain(&command.declines));
            command.removes.iter().for_each(|topic| _ = socket.asked.remove(topic));
            socket.outdated = socket.asked != self.wanted;
            if in_force {
                socket.changed = true;
                self.settle(command, now);
            } else {
                socket.unacknowledged.push_back((self.commands, now + self.profile.pong_within, command));
            }
        }
        if now >= self.socket.next_ping && (!counted || self.take_room(1, 1, now)) {
            self.socket.next_ping = now + self.profile.ping_every;
            out.push(protocol.ping().map_or(Outgoing::Ping, Outgoing::Text));
        }
        Ok(out)
    }

    /// When to poll next, after a poll at `now`.
    pub fn wake_at(&self, now: Time) -> Time {
        let ack = self.socket.unacknowledged.front().map(|(_, deadline, _)| *deadline);
        let ping = Some(self.socket.next_ping).filter(|ping| *ping > now);
        let deadline =
            ack.map_or(self.read_deadline(), |ack| ack.min(self.read_deadline())) + Duration::from_micros(1);
        ping.into_iter().chain([deadline]).fold(self.socket.wake_at, Time::min)
    }
}
