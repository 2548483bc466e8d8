//! Behaviour over real loopback sockets, against the simulator. One binary keeps the link time down.

mod support;

mod feeds;
mod limits;
mod orders;
mod runtime;
