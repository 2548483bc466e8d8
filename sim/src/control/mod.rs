//! The controls and the score of a running [`Sim`](crate::Sim).

mod brokers;
mod limits;
pub mod market;
pub mod orders;
pub mod route;
mod score;
mod sockets;
