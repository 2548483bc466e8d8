//! Simulated trading venues that keep score.
//!
//! A [`Sim`] speaks the REST and WebSocket protocols of Binance spot, Upbit, KIS, Kiwoom and LS on one loopback
//! port. It checks signatures and tokens, counts limits, moves prices, fills orders and injects faults on demand.
//!
//! ```
//! use moorline_sim::{Sim, Venue};
//! use std::time::Duration;
//!
//! let sim = Sim::builder().limit(Venue::Upbit, "ticker", 5, Duration::from_secs(1)).start()?;
//! println!("point the client at {}", sim.url());
//! assert_eq!(sim.score(Venue::Upbit).throttled, 0);
//! # Ok::<(), moorline_sim::SimError>(())
//! ```
#![forbid(unsafe_code)]

mod binance;
mod broker;
mod builder;
mod control;
mod core;
mod error;
mod kis;
mod kiwoom;
mod ls;
mod server;
mod upbit;

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
pub use rust_decimal::Decimal;

use crate::broker::Broker;
pub use crate::builder::SimBuilder;
pub use crate::control::market::{Book, Trade};
pub use crate::control::orders::{Fill, Order};
pub use crate::core::accounts::Balance;
use crate::core::exchange::Exchange;
pub use crate::core::faults::{OrderFault, RestFault, RetryAfter, ThrottleBody};
pub use crate::core::gate::{BanPolicy, NeighbourScore};
pub use crate::core::market::{Side, SymbolStatus};
pub use crate::core::orders::OrderState;
use crate::core::protocol::Protocol;
pub use crate::core::rules::{BrokerRules, Environment, MarketHours};
pub use crate::core::score::{RequestRecord, Score};
pub use crate::core::sockets::{Frame, SocketInfo, Sockets};
pub use crate::core::window::WindowModel;
pub use crate::error::SimError;

/// The account that every venue starts with.
pub const ACCOUNT: &str = "main";
/// The API key of [`ACCOUNT`].
pub const KEY: &str = "sim-key";
/// The secret of [`KEY`].
pub const SECRET: &str = "sim-secret";
/// The paper account that every broker starts with. [`ACCOUNT`] is live.
pub const PAPER_ACCOUNT: &str = "paper";
/// The app key of [`PAPER_ACCOUNT`].
pub const PAPER_KEY: &str = "sim-paper-key";
/// The secret of [`PAPER_KEY`].
pub const PAPER_SECRET: &str = "sim-paper-secret";
/// A second KIS key of [`ACCOUNT`], for clients that insist on 36 characters.
pub const LONG_KEY: &str = "sim-key-sim-key-sim-key-sim-key-0000";
/// The secret of [`LONG_KEY`]: `sim-secret` 18 times, which makes 180 characters.
pub const LONG_SECRET: &str = "sim-secretsim-secretsim-secretsim-secretsim-secretsim-secret\
                               sim-secretsim-secretsim-secretsim-secretsim-secretsim-secret\
                               sim-secretsim-secretsim-secretsim-secretsim-secretsim-secret";
/// The number of a broker's account, until [`Sim::set_account`] gives it another.
pub const ACCOUNT_NUMBER: &str = "12345678-01";
/// The login name that KIS's fill notices are registered under.
pub const HTS_ID: &str = "sim-hts";

/// A simulated venue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Venue {
    /// Binance spot.
    Binance,
    /// Upbit Korea.
    Upbit,
    /// Korea Investment & Securities.
    Kis,
    /// Kiwoom Securities.
    Kiwoom,
    /// LS Securities.
    Ls,
}

impl Venue {
    /// Both crypto exchanges. [`EVERY`](Self::EVERY) has the brokers too.
    pub const ALL: [Venue; 2] = [Venue::Binance, Venue::Upbit];
    /// The stock brokers.
    pub const BROKERS: [Venue; 3] = [Venue::Kis, Venue::Kiwoom, Venue::Ls];
    /// Every venue.
    pub const EVERY: [Venue; 5] = [Venue::Binance, Venue::Upbit, Venue::Kis, Venue::Kiwoom, Venue::Ls];

    /// The venue's name in lower case.
    pub fn name(self) -> &'static str {
        self.protocol().spec().name
    }

    fn protocol(self) -> &'static dyn Protocol {
        match self {
            Venue::Binance => &binance::Binance,
            Venue::Upbit => &upbit::Upbit,
            Venue::Kis => &Broker(kis::Kis),
            Venue::Kiwoom => &Broker(kiwoom::Kiwoom),
            Venue::Ls => &Broker(ls::Ls),
        }
    }
}

/// The state of all venues, shared by the server's thread and the controls.
struct World(Vec<Mutex<Exchange>>);

impl World {
    fn lock(&self, venue: Venue) -> MutexGuard<'_, Exchange> {
        self.0[venue as usize].lock()
    }
}

/// A running simulator. It has a thread of its own and stops when dropped.
pub struct Sim {
    world: Arc<World>,
    address: SocketAddr,
    tls: bool,
    server: Option<server::Server>,
}

impl Sim {
    /// Starts describing a simulator.
    pub fn builder() -> SimBuilder {
        SimBuilder::default()
    }

    /// The loopback address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The origin of every venue, such as `http://127.0.0.1:9000`, or `https://...` with TLS.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.address)
    }
}

impl std::fmt::Debug for Sim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sim").field("address", &self.address).finish_non_exhaustive()
    }
}
