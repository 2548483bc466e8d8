//! Measures Moorline beside its peers, on loopback only.

mod child;
mod feeds;
mod ingest;
mod limits;
mod race;
mod stats;
mod venue;

use clap::Parser;

/// Measures Moorline beside its peers, on loopback only.
#[derive(Parser)]
enum Command {
    /// CPU per message, from the socket to the consumer's callback.
    Ingest(ingest::Options),
    /// Goodput, refusals and cancel latency under a rate limit.
    Limits(limits::Options),
    /// Pauses and lateness through socket faults, and memory with a stalled strategy.
    Feeds(feeds::Options),
    #[command(hide = true)]
    Stall(feeds::StallOptions),
    #[command(hide = true)]
    Bot(limits::BotOptions),
    #[command(hide = true)]
    Serve(venue::Options),
    #[command(hide = true)]
    Consume(ingest::ConsumerOptions),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Ingest(options) => ingest::run(&options),
        Command::Limits(options) => limits::run(&options),
        Command::Bot(options) => limits::bot(&options),
        Command::Feeds(options) => feeds::run(&options),
        Command::Stall(options) => feeds::stall(&options),
        Command::Serve(options) => venue::serve(&options),
        Command::Consume(options) => ingest::consume(&options),
    }
}
