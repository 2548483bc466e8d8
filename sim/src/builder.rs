use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::core::exchange::Exchange;
use crate::core::replay::Replay;
use crate::server::{self, Server};
use crate::{
    ACCOUNT, BanPolicy, BrokerRules, KEY, MarketHours, SECRET, Sim, SimError, Venue, WindowModel, World,
};

type Step = Box<dyn FnOnce(&Sim) -> Result<(), SimError> + Send>;

/// Describes a [`Sim`]. Whatever has no method here is set on the running simulator.
#[derive(Default)]
#[must_use]
pub struct SimBuilder {
    port: u16,
    seed: u64,
    tls: Option<(String, String)>,
    symbols: Vec<(Venue, String)>,
    frames: String,
    snapshots: Option<String>,
    steps: Vec<Step>,
}

impl SimBuilder {
    /// Listens on this loopback port. The default, 0, takes a free one.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Seeds prices, delays and random faults.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Serves TLS only, with this certificate chain and private key, both as PEM text.
    pub fn tls(self, certificate: impl Into<String>, key: impl Into<String>) -> Self {
        Self { tls: Some((certificate.into(), key.into())), ..self }
    }

    /// Lists more symbols beside the default ones.
    pub fn symbols(mut self, venue: Venue, symbols: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.symbols.extend(symbols.into_iter().map(|symbol| (venue, symbol.into())));
        self
    }

    /// Serves recorded frames, one a line, in place of synthetic data on the venues that they came from.
    /// Each socket gets the lines of its topics, unchanged and in order, once it has stopped subscribing.
    pub fn replay(mut self, frames: impl AsRef<str>) -> Self {
        self.frames.push_str(frames.as_ref());
        self.frames.push('\n');
        self
    }

    /// Answers REST depth during a replay, from a JSON object of symbol to depth reply.
    pub fn depth_snapshots(self, json: impl Into<String>) -> Self {
        Self { snapshots: Some(json.into()), ..self }
    }

    /// See [`Sim::set_limit`].
    pub fn limit(self, venue: Venue, name: &str, max: u32, per: Duration) -> Self {
        let name = name.to_owned();
        self.try_step(move |sim| sim.set_limit(venue, &name, max, per))
    }

    /// See [`Sim::set_window_model`].
    pub fn window_model(self, venue: Venue, model: WindowModel) -> Self {
        self.step(move |sim| sim.set_window_model(venue, model))
    }

    /// See [`Sim::set_ban_policy`].
    pub fn ban_policy(self, venue: Venue, policy: BanPolicy) -> Self {
        self.step(move |sim| sim.set_ban_policy(venue, policy))
    }

    /// See [`Sim::set_clock_offset`].
    pub fn clock_offset(self, venue: Venue, millis: i64) -> Self {
        self.step(move |sim| sim.set_clock_offset(venue, millis))
    }

    /// See [`Sim::set_clock`].
    pub fn clock(self, venue: Venue, start: &str, speed: f64) -> Self {
        let start = start.to_owned();
        self.try_step(move |sim| sim.set_clock(venue, &start, speed))
    }

    /// See [`Sim::set_market_hours`].
    pub fn market_hours(self, venue: Venue, hours: MarketHours) -> Self {
        self.step(move |sim| sim.set_market_hours(venue, hours))
    }

    /// See [`Sim::set_rules`].
    pub fn rules(self, venue: Venue, change: impl FnOnce(&mut BrokerRules) + Send + 'static) -> Self {
        self.step(move |sim| sim.set_rules(venue, change))
    }

    /// See [`Sim::set_delay`].
    pub fn delay(self, min: Duration, max: Duration) -> Self {
        self.step(move |sim| sim.set_delay(min, max))
    }

    /// See [`Sim::set_trade_rate`].
    pub fn trade_rate(self, venue: Venue, symbol: &str, per_second: f64) -> Self {
        let symbol = symbol.to_owned();
        self.try_step(move |sim| sim.set_trade_rate(venue, &symbol, per_second))
    }

    /// Starts with no symbol trading, until [`trade_rate`](Self::trade_rate) or a control says otherwise.
    pub fn quiet(mut self) -> Self {
        let silence = |sim: &Sim| Venue::EVERY.iter().try_for_each(|&venue| sim.set_trade_rates(venue, 0.0));
        self.steps.insert(0, Box::new(silence));
        self
    }

    /// Keeps this many trades of each symbol. The default is 100,000, and less with over 20 symbols.
    pub fn trade_history(self, trades: usize) -> Self {
        self.step(move |sim| {
            Venue::EVERY.iter().for_each(|&venue| sim.world.lock(venue).market.trades_kept = trades.max(1));
        })
    }

    fn step(self, step: impl FnOnce(&Sim) + Send + 'static) -> Self {
        self.try_step(|sim| {
            step(sim);
            Ok(())
        })
    }

    fn try_step(mut self, step: impl FnOnce(&Sim) -> Result<(), SimError> + Send + 'static) -> Self {
        self.steps.push(Box::new(step));
        self
    }

    /// Opens the port and starts the simulator's thread.
    pub fn start(self) -> Result<Sim, SimError> {
        let tls = self.tls.as_ref().map(|(chain, key)| server::tls_acceptor(chain, key)).transpose()?;
        let replays = Replay::split(&self.frames, self.snapshots.as_deref())?;
        let mut exchanges = Vec::new();
        for (venue, replay) in Venue::EVERY.into_iter().zip(replays) {
            let extra = self.symbols.iter().filter(|(of, _)| *of == venue).map(|(_, name)| name.clone());
            let seed = self.seed.wrapping_mul(31).wrapping_add(venue as u64);
            exchanges.push(Mutex::new(Exchange::new(venue.protocol(), seed, extra.collect(), replay)?));
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port))
            .map_err(|source| SimError::Listen { port: self.port, source })?;
        let world = Arc::new(World(exchanges));
        let mut sim = Sim { world, address: listener.local_addr()?, tls: tls.is_some(), server: None };
        Venue::EVERY.iter().for_each(|&venue| sim.add_key(venue, ACCOUNT, KEY, SECRET));
        sim.open_broker_accounts()?;
        self.steps.into_iter().try_for_each(|step| step(&sim))?;
        sim.server = Some(Server::start(listener, tls, sim.world.clone())?);
        Ok(sim)
    }
}
