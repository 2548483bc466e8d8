//! One venue: its state, and the path that every request, dial and tick takes through it.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::faults::{Faults, OrderFault, RestFault};
use super::gate::{Charge, Gate, Refusal};
use super::http::{Delivery, Reply, Request, Timing};
use super::market::{Market, SymbolStatus};
use super::orders::Desk;
use super::protocol::{Cost, Protocol, Write};
use super::push_bounded;
use super::replay::Replay;
use super::rules::{BrokerRules, MarketHours};
use super::score::{RequestRecord, Score};
use super::sockets::{Channel, Cut, Hub, Link, Route, SocketId, Sockets};
use super::tokens::Tokens;
use super::window::{Now, WindowModel};
use crate::SimError;

const LOG_KEPT: usize = 100_000;

/// Remembers the latest 200,000 values that may be used only once.
#[derive(Default)]
pub struct Spent {
    set: HashSet<String>,
    order: VecDeque<String>,
}

impl Spent {
    /// Returns whether the value was still unused.
    pub fn spend(&mut self, value: String) -> bool {
        let fresh = self.set.insert(value.clone());
        if fresh && let Some(oldest) = push_bounded(&mut self.order, 200_000, value) {
            self.set.remove(&oldest);
        }
        fresh
    }
}

pub struct Exchange {
    pub protocol: &'static dyn Protocol,
    pub clock_offset: i64,
    /// A clock in place of the host's: its reading when it was set, and its speed.
    pub clock: Option<(Now, f64)>,
    pub hours: MarketHours,
    pub rules: BrokerRules,
    pub tokens: Tokens,
    pub gate: Gate,
    pub market: Market,
    pub hub: Hub,
    pub desk: Desk,
    pub faults: Faults,
    pub replay: Option<Replay>,
    pub nonces: Spent,
    pub client_ids: Spent,
    pub score: Score,
    pub log: VecDeque<RequestRecord>,
    pub dial_times: VecDeque<Instant>,
    /// Apart from the faults' generator, so that the faults of a seed do not depend on how long a run takes.
    pub market_rng: StdRng,
    pub fault_rng: StdRng,
    last_beat: Instant,
    last_second: i64,
}

impl Exchange {
    pub fn new(
        protocol: &'static dyn Protocol,
        seed: u64,
        extra_symbols: Vec<String>,
        replay: Option<Replay>,
    ) -> Result<Self, SimError> {
        let (spec, mut seeds) = (protocol.spec(), StdRng::seed_from_u64(seed));
        let recorded = replay.iter().flat_map(|replay| replay.symbols.iter().cloned());
        let names = spec.symbols.iter().map(|&name| name.to_owned()).chain(extra_symbols).chain(recorded);
        let (mut market, mut market_rng) =
            (Market::new(protocol, names.collect())?, StdRng::from_rng(&mut seeds));
        let now = Now::with_offset(0);
        market.open(now.millis, &mut market_rng);
        Ok(Self {
            protocol,
            clock_offset: 0,
            clock: None,
            hours: MarketHours::Open,
            rules: protocol.rules(),
            tokens: Tokens::default(),
            gate: Gate::new(spec),
            hub: Hub::new(spec, market.symbols.len(), StdRng::from_rng(&mut seeds)),
            market,
            desk: Desk::new(spec.fees),
            faults: Faults::default(),
            replay,
            nonces: Spent::default(),
            client_ids: Spent::default(),
            score: Score::default(),
            log: VecDeque::new(),
            dial_times: VecDeque::new(),
            market_rng,
            fault_rng: StdRng::from_rng(&mut seeds),
            last_beat: now.at,
            last_second: now.millis / 1_000,
        })
    }

    pub fn now(&self) -> Now {
        let Some((set, speed)) = self.clock else { return Now::with_offset(self.clock_offset) };
        let at = Instant::now();
        let passed = ((at - set.at).as_secs_f64() * 1_000.0 * speed) as i64;
        Now { at, millis: (set.millis + self.clock_offset).saturating_add(passed) }
    }

    /// The time, with the market's clock brought up to it.
    pub fn advance(&mut self) -> Now {
        let now = self.now();
        self.market.time = self.market.time.max(now.millis);
        now
    }

    /// Passes the limits, or scores the refusal.
    pub fn admit(&mut self, charges: &[Charge], timing: Timing) -> Result<(), Refusal> {
        let now = self.advance();
        self.gate.admit(charges, timing, now).inspect_err(|refusal| {
            *if refusal.banned { &mut self.score.banned } else { &mut self.score.throttled } += 1;
            self.score.violations += u64::from(refusal.violation);
            if refusal.banned && self.protocol.spec().bans_whole_ip {
                self.hub.select(Sockets::Private).into_iter().for_each(|id| self.hub.cut(id, Cut::Reset));
            }
        })
    }

    pub fn serve(&mut self, request: &Request) -> Reply {
        let (protocol, now) = (self.protocol, self.now());
        self.score.token_requests += u64::from(protocol.asks_for_token(request));
        let mut cost = protocol.cost(self, request);
        if let Some(first) = cost.charges.first_mut() {
            first.cost =
                first.cost.saturating_add(self.faults.surcharges.get(&request.path).copied().unwrap_or(0));
            self.gate.spring_forced_wait(first.counter, now.at);
        }
        let (reply, violation) = match self.admit(&cost.charges, request.timing) {
            Ok(()) => (self.execute(request, &mut cost), false),
            Err(refusal) => {
                let reply = protocol.refuse(self, &refusal);
                (protocol.settle(self, request, &mut cost, reply), refusal.violation)
            }
        };
        let excerpt = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(4_096)]).into_owned();
        let record = RequestRecord {
            at: now.at,
            venue_time: now.millis,
            method: request.method.clone(),
            path: request.path.clone(),
            code: excerpt(request.code().as_bytes()),
            query: excerpt(request.query.as_bytes()),
            body: excerpt(&request.body),
            status: reply.status,
            cost: cost.charges.first().map_or(0, |charge| charge.cost),
            violation,
        };
        push_bounded(&mut self.log, LOG_KEPT, record);
        reply
    }

    /// Runs an admitted request, under whatever fault is armed for it.
    fn execute(&mut self, request: &Request, cost: &mut Cost) -> Reply {
        use OrderFault::*;
        self.score.admitted += 1;
        let (protocol, script) = (self.protocol, self.faults.scripted(request));
        if let Some(RestFault::Reply { status, headers, body }) = script {
            return Reply { headers, ..Reply::bare(status, body) };
        }
        let fault = match cost.write {
            Some(Write::Place) => self.faults.orders.draw(&mut self.fault_rng),
            Some(Write::Cancel) => self.faults.cancels.draw(&mut self.fault_rng),
            None => None,
        };
        let mut reply = match fault {
            Some(DroppedThenError | DroppedThenReset) => protocol.backend_timeout(),
            _ => protocol.answer(self, request).unwrap_or_else(|refusal| refusal),
        };
        if fault == Some(ExecutedThenError) {
            reply = protocol.backend_timeout();
        }
        reply = protocol.settle(self, request, cost, reply);
        match (fault, script) {
            (Some(ExecutedThenReset | DroppedThenReset), _) | (_, Some(RestFault::Reset)) => {
                reply.delivery = Delivery::Reset;
            }
            (Some(ExecutedThenSilent), _) | (_, Some(RestFault::Withhold)) => {
                reply.delivery = Delivery::Withheld
            }
            (Some(ExecutedThenLate(delay)), _) | (_, Some(RestFault::Delay(delay))) => reply.delay = delay,
            (_, Some(RestFault::StallBody)) => reply.delivery = Delivery::Stalled,
            (Some(EventBeforeReply), _) => {
                reply.delay = self.hub.latency.range.1 + Duration::from_millis(100)
            }
            _ => {}
        }
        for event in self.desk.events.iter().filter(|_| fault == Some(RepeatedEvents)) {
            self.desk.orders.entry(event.order).and_modify(|order| order.repeats_events = true);
        }
        // Unless a fault holds the reply back, it leaves before the events do.
        self.publish_order_events(request.timing.return_delay + Duration::from_millis(2));
        reply
    }

    pub fn publish_order_events(&mut self, after: Duration) {
        for event in std::mem::take(&mut self.desk.events) {
            let messages = self.protocol.order_event(self, &event);
            let repeats = self.desk.orders.get(&event.order).is_some_and(|order| order.repeats_events);
            for (socket, text) in messages.iter().cycle().take(messages.len() * (1 + usize::from(repeats))) {
                self.hub.send_data(*socket, "", text.clone(), after);
            }
        }
    }

    pub fn dial(&mut self, request: &Request) -> Result<Link, Reply> {
        let protocol = self.protocol;
        self.score.dials += 1;
        push_bounded(&mut self.dial_times, LOG_KEPT, Instant::now());
        let charges = protocol.dial_cost(self, request);
        self.admit(&charges, request.timing).map_err(|refusal| protocol.refuse(self, &refusal))?;
        let session = protocol.handshake(self, request)?;
        if self.faults.refuse_handshakes || (self.faults.refuse_private && session.private) {
            return Err(Reply::bare(503, "Service Unavailable"));
        }
        let link = self.hub.add(session);
        if self.faults.accept_then_close {
            self.hub.close(link.id, 1011, "Internal error");
        } else {
            protocol.opened(self, link.id, request);
        }
        Ok(link)
    }

    /// Counts an inbound message, and returns whether it is one too many.
    pub fn floods(&mut self, id: SocketId) -> bool {
        let now = self.now();
        let Some(socket) = self.hub.open.get_mut(&id) else { return false };
        let flooded = self.protocol.spec().message_limits.iter().any(|&name| {
            let (limit, window) = (self.gate.limit(name), socket.inbound.entry(name).or_default());
            window.spend(WindowModel::Sliding, limit.per, now, 1);
            window.used(WindowModel::Sliding, limit.per, now) > limit.enforced()
        });
        self.score.flood_closes += u64::from(flooded);
        flooded
    }

    /// Subscribes a socket to a topic, which `source` feeds from now on.
    pub fn subscribe(&mut self, socket: SocketId, topic: &str, source: Option<(usize, Channel)>) {
        let route = source.filter(|_| self.replay.is_none()).map(|(symbol, channel)| {
            let period = if let Channel::Candles(interval) = channel {
                interval.period_at(self.market.time)
            } else {
                0
            };
            let serial = self.market.symbols[symbol].last().serial;
            (symbol, Route { socket, topic: topic.to_owned(), channel, serial, period, unsent: Vec::new() })
        });
        self.hub.subscribe(socket, topic, route);
    }

    pub fn trade(&mut self, symbol: usize, now: Now) {
        if self.market.symbols[symbol].status != SymbolStatus::Trading {
            return;
        }
        self.market.trade(symbol, &mut self.market_rng);
        self.traded(symbol, now);
    }

    /// Publishes a symbol's newest trade, and fills the orders that it reached.
    pub fn traded(&mut self, symbol: usize, now: Now) {
        self.protocol.traded(self, symbol);
        self.desk.cross(symbol, &self.market.symbols[symbol], now);
        self.publish_order_events(Duration::ZERO);
    }

    /// Does what has come due, and returns when the next trade is.
    pub fn tick(&mut self) -> Option<Instant> {
        let now = self.advance();
        self.gate.run_neighbour(now);
        if let Some(replay) = &self.replay {
            replay.play(&mut self.hub, now.at);
        }
        // The bound lets sockets and requests have their turn when the machine cannot keep up with the rate.
        for _ in 0..if self.replay.is_some() { 0 } else { 500 } {
            let Some(symbol) = self.market.pop_due(now.at) else { break };
            if self.hours.open_at(now.millis) {
                self.trade(symbol, now);
            }
        }
        let second = self.market.time / 1_000;
        let new_second = (std::mem::replace(&mut self.last_second, second) != second).then_some(second);
        if new_second.is_some() || now.at - self.last_beat >= Duration::from_millis(95) {
            self.last_beat = now.at;
            self.protocol.beat(self, new_second);
            self.score.heartbeat_closes += self.hub.patrol(now.at, now.millis);
        }
        if new_second.is_some() {
            self.desk.tidy(now.at);
        }
        self.market.next_due().filter(|_| self.replay.is_none())
    }
}
