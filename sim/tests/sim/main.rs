//! The simulator, seen from a client's side of real loopback sockets.

mod broker_calls;
mod broker_wire;
mod brokers;
mod clients;
mod limits;
mod orders;
mod signatures;
mod streams;
mod wire;
