//! The actors, rules and event types behind Moorline. Programs use them through the `moorline` crate.
//!
//! This crate names no venue: [`venue`] is what a venue implements, [`store`] what a store implements,
//! and [`hub`] starts the actors for them.
#![forbid(unsafe_code)]

mod backoff;
mod bodies;
mod book;
mod client;
mod connection;
mod credential;
mod decimal;
mod departure;
mod error;
mod event;
mod events;
mod feed;
mod halt;
mod hours;
pub mod hub;
mod inbox;
mod journal_health;
mod limit;
mod login;
mod orders;
mod permit;
mod pipeline;
pub mod port;
mod profile;
mod proxy;
mod reference;
pub mod relay;
mod request;
mod setup;
mod site;
pub mod store;
mod strategy;
mod supervisor;
mod task;
mod telemetry;
mod time;
mod token;
mod topic;
mod transport;
pub mod venue;

pub use book::{Book, Level, Levels};
pub use client::{Client, Pending};
pub use error::{CallError, FeedError, NotSent, Refusal};
pub use event::{
    Candle, Event, FeedChange, FeedState, Gap, Latest, Quote, RawMessage, Side, Source, Ticker, Trade,
};
pub use events::Events;
pub use orders::{
    Amount, Balance, Fill, Instrument, NewOrder, Order, OrderId, OrderKind, OrderState, TimeInForce,
};
pub use permit::Permit;
pub use request::{Request, Response};
pub use strategy::{Context, Strategy, Timer};
pub use telemetry::status::{self, Crashes, Quota, Status};
pub use topic::{Channel, Interval, UnknownChannel};

/// Property tests that run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
