//! Behaviour over real loopback sockets, against the simulator. One binary keeps the link time down.

mod support;

mod admin;
mod bad_input;
mod brokers;
mod feeds;
#[cfg(feature = "gateway")]
mod gateway;
mod hosts;
mod limits;
mod orders;
mod runtime;
mod state;
