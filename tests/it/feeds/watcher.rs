//! A subscriber that remembers all that it has heard, and holds it against the simulator's tape.

use moorline::sim::{Sim, SimBuilder, Venue};
use moorline::{Channel, Client, Event, Events, FeedState, Running, Source, Trade};

use crate::support::{Rig, eventually, symbol};

/// Deadlines short enough to wait for.
pub const BRISK: &str =
    "stream.ping_every = \"1s\"\nstream.pong_within = \"2s\"\nstream.stale_after = \"3s\"";
/// Silence is checked within a second, and the socket's own deadlines are too long for a busy machine to miss.
pub const WATCHFUL: &str =
    "stream.ping_every = \"1s\"\nstream.pong_within = \"60s\"\nstream.stale_after = \"1s\"";

/// One symbol at 200 trades a second, and the rest at a standstill.
pub fn busy(venue: Venue) -> SimBuilder {
    Sim::builder().quiet().trade_rate(venue, symbol(venue), 200.0)
}

/// The path of the call that lists past trades.
pub fn trades_path(venue: Venue) -> &'static str {
    if venue == Venue::Binance { "/api/v3/aggTrades" } else { "/v1/trades/ticks" }
}

pub fn calls(rig: &Rig, venue: Venue, path: &str) -> usize {
    rig.sim.requests(venue).iter().filter(|request| request.path.contains(path)).count()
}

/// Names that the simulator can list in any number.
pub fn many_symbols(venue: Venue, count: usize) -> Vec<String> {
    let name =
        |n| if venue == Venue::Binance { format!("LONGNAMEDCOIN{n}USDT") } else { format!("KRW-C{n}") };
    (0..count).map(name).collect()
}

pub struct Watcher {
    pub venue: Venue,
    pub client: Client,
    events: Events,
    pub heard: Vec<Event>,
}

impl Watcher {
    pub fn new(running: &Running, venue: Venue, name: &str) -> Watcher {
        let (client, events) = running.client(name);
        Watcher { venue, client, events, heard: Vec::new() }
    }

    /// Subscribes to the venue's busiest symbol, and waits until that is live.
    #[track_caller]
    pub fn live(running: &Running, venue: Venue, channel: Channel) -> Watcher {
        let mut watcher = Watcher::new(running, venue, "watcher");
        watcher.client.subscribe(venue.name(), channel, [symbol(venue)]);
        watcher.until_state(FeedState::Live);
        watcher
    }

    /// Waits for an event, after those heard so far, that `wanted` picks.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut wanted: impl FnMut(&Event) -> bool) {
        eventually(what, || {
            std::iter::from_fn(|| self.events.try_recv()).any(|event| {
                self.heard.push(event.clone());
                wanted(&event)
            })
        });
    }

    #[track_caller]
    pub fn until_state(&mut self, state: FeedState) {
        self.until_states(state, 1);
    }

    #[track_caller]
    pub fn until_states(&mut self, state: FeedState, mut count: usize) {
        self.until(&format!("{count} times the state {state}"), |event| {
            count -= usize::from(matches!(event, Event::Feed(change) if change.state == state));
            count == 0
        });
    }

    pub fn catch_up(&mut self) {
        self.heard.extend(std::iter::from_fn(|| self.events.try_recv()));
    }

    /// Waits for `count` more trades from a socket.
    #[track_caller]
    pub fn stream(&mut self, mut count: usize) {
        self.catch_up();
        self.until("trades are streamed", |event| {
            count -= usize::from(matches!(event, Event::Trade(trade) if trade.source == Source::Stream));
            count == 0
        });
    }

    pub fn trades(&self) -> Vec<Trade> {
        self.heard
            .iter()
            .filter_map(|event| if let Event::Trade(trade) = event { Some(*trade) } else { None })
            .collect()
    }

    pub fn states(&self) -> Vec<FeedState> {
        let state = |event: &Event| if let Event::Feed(change) = event { Some(change.state) } else { None };
        self.heard.iter().filter_map(state).collect()
    }

    /// Stops the market and checks that each trade from the first heard to the last made came once, exact and
    /// in order, or lies behind a gap. Returns the number of gaps.
    #[track_caller]
    pub fn audit(&mut self, sim: &Sim) -> usize {
        let (venue, symbol) = (self.venue, symbol(self.venue));
        sim.set_trade_rates(venue, 0.0).unwrap();
        sim.emit_trades(venue, symbol, 1).unwrap();
        let tape = sim.trades(venue, symbol).unwrap();
        let last = tape.last().unwrap().id;
        self.until("the last trade", |event| matches!(event, Event::Trade(trade) if trade.id == last));
        let (mut rest, mut excused, mut gaps) = (&tape[..], true, 0);
        for event in &self.heard {
            match event {
                Event::Gap(_) => (excused, gaps) = (true, gaps + 1),
                Event::Trade(trade) if trade.symbol == symbol => {
                    let skipped = rest.iter().position(|made| made.id == trade.id);
                    let skipped = skipped.unwrap_or_else(|| panic!("{trade:?} is a repeat or out of order"));
                    assert!(skipped == 0 || excused, "{skipped} trades were lost before {trade:?}");
                    assert_eq!((trade.price, trade.size), (rest[skipped].price, rest[skipped].size));
                    (rest, excused) = (&rest[skipped + 1..], false);
                }
                _ => {}
            }
        }
        gaps
    }

    #[track_caller]
    pub fn assert_whole(&mut self, sim: &Sim) {
        assert_eq!(self.audit(sim), 0, "gaps");
        let score = sim.score(self.venue);
        assert_eq!((score.throttled, score.flood_closes), (0, 0));
    }
}
