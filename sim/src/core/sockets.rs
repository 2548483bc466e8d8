//! The open sockets and what each has subscribed to. The server's tasks carry out what is queued here.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use tokio::sync::{mpsc, oneshot};

use super::candles::Interval;
use super::protocol::Spec;
use super::replay::Playback;
use super::take_turn;
use super::window::Window;

/// A client that falls this many messages behind is reset.
const QUEUE: usize = 200_000;

pub type SocketId = u64;

/// Which of a venue's open sockets a fault falls on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sockets {
    /// Every socket.
    All,
    /// Market data sockets.
    Public,
    /// Sockets for account events. A broker's socket is public, and private too once it has asked for those.
    Private,
    /// The oldest public socket.
    Oldest,
    /// The newest public socket.
    Newest,
    /// The one with this [`SocketInfo::id`].
    Id(u64),
}

/// A WebSocket message.
#[derive(Clone, Debug)]
pub enum Frame {
    /// A text frame.
    Text(String),
    /// A binary frame.
    Binary(Vec<u8>),
}

/// An open socket.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SocketInfo {
    /// Rises with each socket.
    pub id: u64,
    /// Whether it is for account events alone, which a broker's never is.
    pub private: bool,
    /// When it opened.
    pub opened: Instant,
    /// Sorted. Binance: `btcusdt@aggTrade`, `userData`. Upbit: `trade:KRW-BTC`, `myOrder`.
    /// KIS: `H0STCNT0:005930`, `H0STCNI0:sim-hts`. Kiwoom: `0B:005930`, `00`. LS: `S3_:005930`, `SC1`.
    pub topics: Vec<String>,
}

pub enum Outbound {
    Whole(Frame),
    /// JSON to be padded to this size and sent in fragments.
    Padded(Frame, usize),
    Ping(Vec<u8>),
    Close(u16, &'static str),
}

/// An end that does not wait for the queue.
pub enum Cut {
    Reset,
    HalfOpen,
}

/// The server's side of a socket.
pub struct Link {
    pub id: SocketId,
    pub outbound: mpsc::Receiver<(Instant, Outbound)>,
    pub cut: oneshot::Receiver<Cut>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    Trades,
    RawTrades,
    Quotes,
    Ticker,
    MiniTicker,
    Diffs { fast: bool },
    Levels { depth: usize, fast: bool },
    Candles(Interval),
}

/// One socket's subscription to one channel of a symbol.
pub struct Route {
    pub socket: SocketId,
    pub topic: String,
    pub channel: Channel,
    /// The last trade that it has covered.
    pub serial: u64,
    /// The candle period that it is in.
    pub period: i64,
    /// Records that wait to share a frame.
    pub unsent: Vec<String>,
}

/// What a client has chosen or proved on its socket.
#[derive(Default)]
pub struct Session {
    pub private: bool,
    /// Messages come wrapped: in a stream's name, or in a list.
    pub wrapped: bool,
    pub short_keys: bool,
    /// Subscription ids and their accounts.
    pub accounts: Vec<(u64, usize)>,
    pub next_subscription: u64,
    /// When a status message is next due, once the client has asked for them.
    pub next_status: Option<Instant>,
    /// The broker's app key that it holds.
    pub key: Option<String>,
    /// The access token that it logged in with.
    pub token: Option<String>,
    /// It has asked for account events beside market data.
    pub notices: bool,
    /// The group that each of Kiwoom's topics was registered in.
    pub groups: BTreeMap<String, String>,
}

pub struct Socket {
    pub session: Session,
    pub topics: BTreeSet<String>,
    pub opened: Instant,
    pub muted: bool,
    pub muted_topics: BTreeSet<String>,
    /// How many data messages are still to be padded, and to what size.
    pub padding: (u32, usize),
    pub close_at: Option<Instant>,
    pub inbound: BTreeMap<&'static str, Window>,
    pub last_traffic: Instant,
    pub playback: Playback,
    last_ping: Instant,
    unanswered: VecDeque<(Vec<u8>, Instant)>,
    outbound: mpsc::Sender<(Instant, Outbound)>,
    cut: oneshot::Sender<Cut>,
}

impl Socket {
    pub fn has_room(&self) -> bool {
        self.outbound.capacity() > QUEUE / 2
    }

    pub fn heartbeat_answered(&mut self) {
        self.unanswered.clear();
    }

    /// Only a pong that echoes a ping counts.
    pub fn pong(&mut self, payload: &[u8]) {
        if let Some(index) = self.unanswered.iter().position(|(sent, _)| sent == payload) {
            self.unanswered.drain(..=index);
        }
    }
}

/// The random delay of one direction.
pub struct Latency {
    pub range: (Duration, Duration),
    pub rng: StdRng,
}

impl Latency {
    pub fn draw(&mut self) -> Duration {
        let (min, max) = self.range;
        if max > min { self.rng.random_range(min..=max) } else { min }
    }
}

pub struct Hub {
    spec: &'static Spec,
    pub open: BTreeMap<SocketId, Socket>,
    /// By symbol.
    pub routes: Vec<Vec<Route>>,
    pub latency: Latency,
    pub pings: Option<(Duration, Duration)>,
    pub max_age: Option<Duration>,
    pub pings_only_when_idle: bool,
    /// When each app key's socket last ended without a Close frame.
    pub dropped: BTreeMap<String, Instant>,
    last_id: SocketId,
}

impl Hub {
    pub fn new(spec: &'static Spec, symbols: usize, rng: StdRng) -> Self {
        Self {
            spec,
            open: BTreeMap::new(),
            routes: (0..symbols).map(|_| Vec::new()).collect(),
            latency: Latency { range: Default::default(), rng },
            pings: spec.pings,
            max_age: spec.max_socket_age,
            pings_only_when_idle: false,
            dropped: BTreeMap::new(),
            last_id: 0,
        }
    }

    pub fn add(&mut self, session: Session) -> Link {
        let (now, (outbound, queue), (cut, cuts)) =
            (Instant::now(), mpsc::channel(QUEUE), oneshot::channel());
        self.last_id += 1;
        let socket = Socket {
            session,
            topics: BTreeSet::new(),
            opened: now,
            muted: false,
            muted_topics: BTreeSet::new(),
            padding: (0, 0),
            close_at: None,
            inbound: BTreeMap::new(),
            last_traffic: now,
            playback: Playback::default(),
            last_ping: now,
            unanswered: VecDeque::new(),
            outbound,
            cut,
        };
        self.open.insert(self.last_id, socket);
        Link { id: self.last_id, outbound: queue, cut: cuts }
    }

    pub fn select(&self, which: Sockets) -> Vec<SocketId> {
        let of_kind =
            |private| self.open.iter().filter(move |(_, s)| s.session.private == private).map(|s| *s.0);
        match which {
            Sockets::All => self.open.keys().copied().collect(),
            Sockets::Public => of_kind(false).collect(),
            Sockets::Private => self
                .open
                .iter()
                .filter(|(_, s)| s.session.private || s.session.notices)
                .map(|s| *s.0)
                .collect(),
            Sockets::Oldest => of_kind(false).take(1).collect(),
            Sockets::Newest => of_kind(false).rev().take(1).collect(),
            Sockets::Id(id) => self.open.get(&id).map(|_| id).into_iter().collect(),
        }
    }

    /// The sockets that hold an app key, oldest first.
    pub fn holding(&self, key: &str) -> Vec<SocketId> {
        self.open.iter().filter(|(_, s)| s.session.key.as_deref() == Some(key)).map(|s| *s.0).collect()
    }

    /// Frees the app key of a socket that is closing in order.
    pub fn release_key(&mut self, id: SocketId) {
        self.open.entry(id).and_modify(|socket| socket.session.key = None);
    }

    pub fn remove(&mut self, id: SocketId) -> Option<Socket> {
        let socket = self.open.remove(&id)?;
        self.dropped.extend(socket.session.key.clone().map(|key| (key, Instant::now())));
        self.routes.iter_mut().for_each(|routes| routes.retain(|route| route.socket != id));
        Some(socket)
    }

    pub fn cut(&mut self, id: SocketId, how: Cut) {
        if let Some(socket) = self.remove(id) {
            let _ = socket.cut.send(how);
        }
    }

    /// Closes after what is already queued.
    pub fn close(&mut self, id: SocketId, code: u16, reason: &'static str) {
        self.queue(id, Outbound::Close(code, reason), Duration::ZERO);
        self.release_key(id);
        self.remove(id);
    }

    /// Adds a topic. Without a source it is acknowledged and stays silent.
    pub fn subscribe(&mut self, id: SocketId, topic: &str, source: Option<(usize, Route)>) {
        let Some(socket) = self.open.get_mut(&id) else { return };
        if socket.topics.insert(topic.to_owned()) {
            socket.playback.subscribed(topic);
            if let Some((symbol, route)) = source {
                self.routes[symbol].push(route);
            }
        }
    }

    pub fn unsubscribe(&mut self, id: SocketId, unwanted: impl Fn(&str) -> bool) {
        let Some(socket) = self.open.get_mut(&id) else { return };
        socket.topics.retain(|topic| !unwanted(topic));
        for routes in &mut self.routes {
            routes.retain(|route| route.socket != id || !unwanted(&route.topic));
        }
    }

    pub fn queue(&mut self, id: SocketId, message: Outbound, after: Duration) {
        let Some(socket) = self.open.get_mut(&id) else { return };
        socket.last_traffic = Instant::now();
        if socket.outbound.try_send((socket.last_traffic + after + self.latency.draw(), message)).is_err() {
            self.cut(id, Cut::Reset);
        }
    }

    fn frame(&self, text: String) -> Frame {
        if self.spec.binary_frames { Frame::Binary(text.into_bytes()) } else { Frame::Text(text) }
    }

    /// Sends a reply or a notice, which muting does not stop.
    pub fn say(&mut self, id: SocketId, text: impl ToString) {
        self.queue(id, Outbound::Whole(self.frame(text.to_string())), Duration::ZERO);
    }

    pub fn send_data(&mut self, id: SocketId, topic: &str, text: String, after: Duration) {
        let frame = self.frame(text);
        let Some(socket) = self.open.get_mut(&id) else { return };
        if socket.muted || socket.muted_topics.contains(topic) {
            return;
        }
        let padded = take_turn(&mut socket.padding.0).then_some(socket.padding.1);
        let message = match padded {
            Some(size) => Outbound::Padded(frame, size),
            None => Outbound::Whole(frame),
        };
        self.queue(id, message, after);
    }

    /// Sends each route of a symbol the messages that `render` makes for it.
    pub fn publish(&mut self, symbol: usize, mut render: impl FnMut(&mut Route, &Session) -> Vec<String>) {
        if self.routes[symbol].is_empty() {
            return;
        }
        let (mut routes, sockets) = (std::mem::take(&mut self.routes[symbol]), self.open.len());
        for route in &mut routes {
            let Some(socket) = self.open.get(&route.socket) else { continue };
            for text in render(route, &socket.session) {
                self.send_data(route.socket, &route.topic, text, Duration::ZERO);
            }
        }
        if self.open.len() != sockets {
            routes.retain(|route| self.open.contains_key(&route.socket));
        }
        self.routes[symbol] = routes;
    }

    /// Pings and enforces deadlines. Returns how many sockets it closed for silence.
    pub fn patrol(&mut self, now: Instant, millis: i64) -> u64 {
        let mut silent = 0;
        for id in self.select(Sockets::All) {
            let Some(socket) = self.open.get_mut(&id) else { continue };
            let past = |since: Instant, span: Option<Duration>| span.is_some_and(|span| now - since >= span);
            if socket.close_at.is_some_and(|at| at <= now) || past(socket.opened, self.max_age) {
                self.close(id, 1001, "Going away");
            } else if socket.unanswered.front().is_some_and(|ping| past(ping.1, self.pings.map(|p| p.1))) {
                silent += 1;
                if let Some(farewell) = self.spec.heartbeat.as_ref().and_then(|beat| beat.farewell) {
                    self.say(id, farewell);
                }
                self.close(id, 1008, "Pong timeout");
            } else if past(socket.last_traffic, self.spec.idle_timeout) {
                silent += 1;
                self.cut(id, Cut::Reset);
            } else if past(
                if self.pings_only_when_idle { socket.last_traffic } else { socket.last_ping },
                self.pings.map(|pings| pings.0),
            ) {
                let payload = millis.to_string().into_bytes();
                socket.last_ping = now;
                socket.unanswered.push_back((payload.clone(), now));
                match &self.spec.heartbeat {
                    Some(heartbeat) => self.say(id, (heartbeat.text)(millis)),
                    None => self.queue(id, Outbound::Ping(payload), Duration::ZERO),
                }
            }
        }
        silent
    }
}
