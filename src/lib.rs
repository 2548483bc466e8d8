//! Keeps trading bots inside every rate limit, never blind on a dead socket, and sure of their orders.
//!
//! Implement [`Strategy`], and hand it to a [`Runtime`] that a TOML file configures:
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```
//!
//! A strategy acts through its [`Context`], which has all the methods of [`Client`]. A plain actix actor
//! does the same by messages, through [`port`].
//!
//! The cargo features `cli`, `sim`, `dashboard`, `gateway` and `redis` are on by default, and each can be left out.

mod access;
#[cfg(feature = "dashboard")]
mod admin;
mod alerts;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod error;
#[cfg(feature = "gateway")]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "gateway")]
mod gateway;
mod logs;
mod runtime;
mod settings;
mod signals;
mod store;
mod venues;

pub use actix;
pub use error::Error;
pub use jiff::Timestamp;
pub use logs::init_logs;
pub use moorline_actors::store::StoreError;
pub use moorline_actors::{
    Amount, Balance, Book, CallError, Candle, Channel, Client, Context, Crashes, Event, Events, FeedChange,
    FeedError, FeedState, Fill, Gap, Instrument, Interval, Latest, Level, Levels, NewOrder, NotSent, Order,
    OrderId, OrderKind, OrderState, Pending, Permit, Quota, Quote, RawMessage, Refusal, Request, Response,
    Side, Source, Status, Strategy, Ticker, TimeInForce, Timer, Trade, UnknownChannel, port, status,
};
#[cfg(feature = "sim")]
pub use moorline_sim as sim;
pub use runtime::{Running, Runtime};
pub use rust_decimal::Decimal;
pub use settings::{Settings, SettingsError};

/// What a venue of your own implements. `examples/own_venue.rs` is one.
pub mod venue {
    pub use moorline_actors::venue::*;

    pub use crate::venues::{Build, Kind};
}

/// What most strategies need: `use moorline::prelude::*`.
pub mod prelude {
    pub use crate::{
        Amount, Book, CallError, Candle, Channel, Context, Decimal, Error, FeedChange, FeedState, Fill, Gap,
        Instrument, Interval, NewOrder, Order, OrderId, OrderState, Quote, Request, Response, Runtime, Side,
        Strategy, Ticker, TimeInForce, Timer, Trade,
    };
}
