//! A venue, its sockets and its faults as a queue of timed steps, and a subscriber that audits each event.

mod ids;
mod sockets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use super::parts::trade;
use crate::connection::Happening;
use crate::connection::link::{Disconnect, Link};
use crate::connection::tests::{ms, profile, topic};
use crate::event::{Event, FeedState, Source, Ticker, Trade};
use crate::feed::jobs::{Fetched, Job};
use crate::feed::rules::{FeedRules, Now};
use crate::profile::StreamProfile;
use crate::time::Time;
use crate::topic::Topic;
use crate::venue::Item;

/// The longest pause between bursts of a busy symbol, and of one that is often silent past `stale_after`.
const PAUSES: [u64; 2] = [6000, 200_000];
const MOST_FETCHED: usize = 10_000;

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub seed: u64,
    pub consecutive: bool,
    pub connections: usize,
    pub rest_fails: bool,
    /// Whether ids restart, jump or are absurd.
    pub ids_break: bool,
    pub market: Market,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Market {
    /// Neither trades nor faults.
    Still,
    /// Trades in bursts, and faults at random.
    Stormy,
    /// 200 trades a second of one symbol, short deadlines, and only the faults that the test asks for.
    Brisk,
}

impl Plan {
    fn profile(self) -> StreamProfile {
        let mut profile = profile();
        profile.consecutive_trade_ids = self.consecutive;
        if self.market == Market::Brisk {
            (profile.ping_every, profile.pong_within, profile.stale_after) = (ms(1000), ms(2000), ms(3000));
        }
        profile
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Reset,
    HalfOpen,
    Mute,
    MuteOneTopic,
    Garble,
    Stall,
    ShutdownNotice,
    RefuseDials,
    AcceptThenClose,
    LoseAck,
    CrashFeed,
}

const FAULTS: [Fault; 13] = {
    use Fault::*;
    [
        Reset,
        Reset,
        HalfOpen,
        Mute,
        MuteOneTopic,
        Garble,
        Garble,
        Stall,
        ShutdownNotice,
        RefuseDials,
        AcceptThenClose,
        LoseAck,
        CrashFeed,
    ]
};

#[derive(Debug, Default)]
pub struct Tally {
    pub faults: u32,
    pub id_faults: u32,
    pub dials: u32,
    pub polls: u32,
    /// Changes to a state other than live.
    pub doubts: u32,
    pub streamed: u32,
    pub fetched: u32,
    pub gaps: u32,
    pub worst_lateness: Duration,
}

enum Step {
    Tick,
    Fault,
    Trade(usize),
    Dial(u64),
    /// For a connection, if it still has the socket of this number.
    Arrive(u64, u32, Arrival),
    Ask(Job),
    Answer(Job, Option<Fetched>),
}

enum Arrival {
    Pong,
    Ack(u64),
    News(Happening),
    Reset,
}

#[derive(Default)]
struct Socket {
    number: u32,
    topics: BTreeSet<Topic>,
    muted: BTreeSet<Topic>,
    half_open: bool,
    /// How many of the next trades may be undecodable.
    garbles: u32,
    /// Nothing arrives before this, which keeps its messages in order.
    clear_at: Time,
}

/// A symbol's trades, and how far the subscriber has got. A trade's price is its place on the tape, from 1.
struct Tape {
    topic: Topic,
    trades: Vec<Trade>,
    /// The next consecutive id, and the place at which ids last restarted. REST knows nothing before that.
    next_id: u64,
    restarted_at: usize,
    /// The first trade that is owed. Nothing is until the subscription has been live.
    next: Option<usize>,
    any_heard: bool,
    behind_gap: bool,
    state: FeedState,
}

pub struct World {
    plan: Plan,
    random: SmallRng,
    now: Time,
    steps: BTreeMap<(Time, u64), Step>,
    steps_made: u64,
    rules: FeedRules,
    links: BTreeMap<u64, (Link, Option<Socket>)>,
    tapes: [Tape; 2],
    refusing_until: Time,
    closing_until: Time,
    rest_down_until: Time,
    acks_to_lose: u32,
    pub tally: Tally,
}

impl World {
    pub fn new(plan: Plan) -> World {
        let mut random = SmallRng::seed_from_u64(plan.seed);
        let rules = FeedRules::new(
            "model",
            plan.profile(),
            plan.connections,
            Box::new(|_| 20),
            SmallRng::from_rng(&mut random),
        );
        let tape = |symbol| Tape {
            topic: topic(symbol),
            trades: Vec::new(),
            next_id: 1 << 40,
            restarted_at: 0,
            next: None,
            any_heard: false,
            behind_gap: false,
            state: FeedState::Connecting,
        };
        let mut world = World {
            plan,
            random,
            now: Time(0),
            steps: BTreeMap::new(),
            steps_made: 0,
            rules,
            links: BTreeMap::new(),
            tapes: [0, 1].map(tape),
            refusing_until: Time(0),
            closing_until: Time(0),
            rest_down_until: Time(0),
            acks_to_lose: 0,
            tally: Tally::default(),
        };
        (0..2).for_each(|symbol| world.trade(symbol));
        world.now = Time(0) + ms(60_000);
        (0..2).for_each(|symbol| world.rules.handle_subscribe(0, topic(symbol), 0));
        [Step::Tick, Step::Fault, Step::Trade(0), Step::Trade(1)]
            .into_iter()
            .for_each(|step| world.within(2000, step));
        world
    }

    fn at(&mut self, time: Time, step: Step) {
        self.steps_made += 1;
        self.steps.insert((time, self.steps_made), step);
    }

    fn soon(&mut self, most_millis: u64) -> Time {
        self.now + ms(self.random.random_range(1..=most_millis))
    }

    fn within(&mut self, most_millis: u64, step: Step) {
        let time = self.soon(most_millis);
        self.at(time, step);
    }

    fn clocks(&self) -> Now {
        Now { time: self.now, venue: Timestamp::from_microsecond(self.now.0).unwrap() }
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            let ((time, _), step) = self.steps.pop_first().unwrap();
            self.now = time;
            let tick = matches!(step, Step::Tick);
            self.take(step);
            if tick || self.rules.needs_poll {
                let (steering, jobs) = self.rules.poll(self.clocks());
                self.steer(steering);
                jobs.into_iter().for_each(|job| self.within(150, Step::Ask(job)));
            }
            let mut heard = Vec::new();
            self.rules.outbox.hand_out(|_, batch| heard.extend_from_slice(&batch));
            heard.iter().for_each(|event| self.audit(event));
        }
    }

    /// Lets the faults pass, and checks that all is live and that every trade is accounted for.
    pub fn finish(mut self) -> Tally {
        self.plan.market = Market::Still;
        self.run(Duration::from_secs(900));
        for tape in &self.tapes {
            assert_eq!(tape.state, FeedState::Live, "{:?}", self.plan);
            assert!(
                tape.next == Some(tape.trades.len()) || tape.behind_gap,
                "{:?} lost the last trades",
                self.plan
            );
        }
        assert_eq!(self.links.len(), self.plan.connections);
        self.tally
    }

    fn audit(&mut self, event: &Event) {
        let tape = self.tapes.iter_mut().find(|tape| tape.topic == event.origin().1).unwrap();
        match event {
            Event::Trade(trade) if trade.size == ids::FORGED_SIZE => {}
            Event::Trade(trade) => {
                let (place, next) = (trade.price.mantissa() as usize - 1, tape.next.unwrap_or(0));
                let (plan, now) = (self.plan, self.now);
                assert!(
                    place >= next || !tape.any_heard,
                    "{plan:?} at {now:?}: {trade:?} is late or a repeat; {next} is due"
                );
                let owed = tape.next.is_some() && !tape.behind_gap;
                assert!(
                    place <= next || !owed,
                    "{plan:?} at {now:?}: trades from {next} were lost before {trade:?}"
                );
                if owed {
                    self.tally.worst_lateness =
                        self.tally.worst_lateness.max(now - Time(trade.time.as_microsecond()));
                }
                (tape.next, tape.any_heard, tape.behind_gap) = (Some(place + 1), true, false);
                *if trade.source == Source::Rest {
                    &mut self.tally.fetched
                } else {
                    &mut self.tally.streamed
                } += 1;
            }
            Event::Gap(_) => {
                assert!(self.plan.rest_fails, "{:?} at {:?}: a gap although REST works", self.plan, self.now);
                (tape.behind_gap, self.tally.gaps) = (true, self.tally.gaps + 1);
            }
            Event::Feed(change) => {
                tape.state = change.state;
                match change.state {
                    FeedState::Live => _ = tape.next.get_or_insert(tape.trades.len()),
                    FeedState::Connecting => {}
                    _ => self.tally.doubts += 1,
                }
            }
            other => panic!("nobody asked for {other:?}"),
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Tick => {
                // Coarse while all is well, to keep a day short.
                let calm = self.tapes.iter().all(|tape| tape.state == FeedState::Live);
                let coarse = calm && self.plan.market != Market::Brisk;
                self.at(self.now + ms(if coarse { 1000 } else { 100 }), Step::Tick);
                self.open_connections().into_iter().for_each(|id| self.converse(id));
            }
            Step::Trade(0) if self.plan.market == Market::Brisk => {
                self.trade(0);
                self.at(self.now + ms(5), Step::Trade(0));
            }
            Step::Fault | Step::Trade(_) if self.plan.market != Market::Stormy => {}
            Step::Fault => {
                let pause = if self.random.random_bool(0.4) { 2000 } else { 200_000 };
                self.within(pause, Step::Fault);
                let fault = FAULTS[self.random.random_range(0..FAULTS.len())];
                self.strike(fault);
                if self.plan.ids_break && self.random.random_bool(0.2) {
                    self.break_ids();
                }
            }
            Step::Trade(symbol) => {
                (0..self.random.random_range(1..=2)).for_each(|_| self.trade(symbol));
                let pause = if self.random.random_bool(0.4) { 100 } else { PAUSES[symbol] };
                self.within(pause, Step::Trade(symbol));
            }
            Step::Dial(id) => self.dial(id),
            Step::Arrive(id, number, arrival) => {
                if self.socket(id).is_some_and(|socket| socket.number == number) {
                    self.arrive(id, arrival);
                }
            }
            Step::Ask(job) => {
                let fetched = (self.now >= self.rest_down_until).then(|| self.answer(&job));
                self.within(300, Step::Answer(job, fetched));
            }
            Step::Answer(job, fetched) => self.rules.handle_fetched(job, fetched, self.clocks()),
        }
    }

    fn open_connections(&self) -> Vec<u64> {
        self.links.iter().filter(|(_, (_, socket))| socket.is_some()).map(|(id, _)| *id).collect()
    }

    fn socket(&mut self, id: u64) -> Option<&mut Socket> {
        self.links.get_mut(&id)?.1.as_mut()
    }

    pub fn strike(&mut self, fault: Fault) {
        self.tally.faults += 1;
        let (mut victims, spell) = (self.open_connections(), self.soon(60_000));
        if self.random.random_bool(0.5) {
            victims = victims.into_iter().choose(&mut self.random).into_iter().collect();
        }
        match fault {
            Fault::RefuseDials => self.refusing_until = spell,
            Fault::AcceptThenClose => self.closing_until = spell,
            Fault::LoseAck => self.acks_to_lose = 1,
            Fault::CrashFeed => {
                let steering = self.rules.handle_restart(self.now);
                return self.steer(steering);
            }
            _ => {}
        }
        if self.plan.rest_fails && self.random.random_bool(0.2) {
            self.rest_down_until = self.soon(90_000);
        }
        for id in victims {
            let (stall, muted) = (self.soon(8000), topic(self.random.random_range(0..2)));
            let socket = self.socket(id).unwrap();
            match fault {
                Fault::HalfOpen => socket.half_open = true,
                Fault::Mute => socket.muted = socket.topics.clone(),
                Fault::MuteOneTopic => _ = socket.muted.insert(muted),
                Fault::Garble => socket.garbles = 8,
                Fault::Stall => socket.clear_at = socket.clear_at.max(stall),
                Fault::ShutdownNotice => self.send(id, Arrival::News(Happening::ShutdownNotice)),
                _ => self.down(id, Some(Disconnect::Ended)),
            }
        }
    }

    fn trade(&mut self, symbol: usize) {
        let (place, time) = (self.tapes[symbol].trades.len() as u64, self.clocks().venue);
        let next_id = self.tapes[symbol].next_id;
        self.tapes[symbol].next_id += 1;
        let (id, sequence) = if self.plan.consecutive {
            (next_id, next_id)
        } else {
            (self.random.random(), time.as_millisecond() as u64)
        };
        let made =
            Trade { price: (place + 1).into(), sequence, time, ..trade(self.tapes[symbol].topic.symbol, id) };
        self.tapes[symbol].trades.push(made);
        let topic = self.tapes[symbol].topic;
        for id in self.open_connections() {
            let unlucky = self.random.random_bool(0.4);
            let socket = self.socket(id).unwrap();
            if socket.topics.contains(&topic) && !socket.muted.contains(&topic) {
                let garbled = socket.garbles > 0 && unlucky;
                socket.garbles = socket.garbles.saturating_sub(1);
                let news = if garbled {
                    Happening::Garbled
                } else {
                    Happening::Items(vec![Item::Event(Event::Trade(made))])
                };
                self.send(id, Arrival::News(news));
            }
        }
    }

    /// REST trails the stream a little, and repeats some trades where ids cannot say where to begin.
    fn answer(&mut self, job: &Job) -> Fetched {
        let known_until = self.clocks().venue - ms(self.random.random_range(0..100));
        let known = |symbol: &str| {
            let tape = self.tapes.iter().find(|tape| tape.topic.symbol == symbol).unwrap();
            let trades = &tape.trades[tape.restarted_at..];
            &trades[..trades.partition_point(|trade| trade.time <= known_until).max(1)]
        };
        match job {
            Job::Listed(_) => Fetched::Objections(Vec::new()),
            Job::Poll { topics, .. } => {
                self.tally.polls += 1;
                let ticker = |topic: &Topic| {
                    let Trade { venue, symbol, price, sequence, time, received, .. } =
                        *known(topic.symbol).last().unwrap();
                    let ([last, open, high, low, volume], source) = ([price; 5], Source::Rest);
                    Event::Ticker(Arc::new(Ticker {
                        venue,
                        symbol,
                        last,
                        open,
                        high,
                        low,
                        volume,
                        sequence,
                        time,
                        received,
                        source,
                    }))
                };
                Fetched::Polled(topics.iter().map(ticker).collect())
            }
            Job::Trades { symbol, cursor, .. } => {
                let trades = known(symbol);
                let found =
                    &trades[trades.partition_point(|trade| match (self.plan.consecutive, cursor.id) {
                        (true, Some(id)) => trade.id <= id,
                        (true, None) => trade.time < cursor.time,
                        (false, _) => trade.time + ms(1000) < cursor.time,
                    })..];
                if found.len() > MOST_FETCHED || (self.plan.rest_fails && self.random.random_bool(0.02)) {
                    return Fetched::TooMany;
                }
                Fetched::Trades(found.iter().map(|trade| Trade { source: Source::Rest, ..*trade }).collect())
            }
            other => panic!("trades need no {other:?}"),
        }
    }
}
