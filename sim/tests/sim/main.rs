//! The simulator, seen from a client's side of real loopback sockets.

mod clients;
mod limits;
mod orders;
mod signatures;
mod streams;
mod wire;
