//! Measures Moorline beside its peers, on loopback only.

mod child;
mod ingest;
mod stats;
mod venue;

use clap::Parser;

/// Measures Moorline beside its peers, on loopback only.
#[derive(Parser)]
enum Command {
    /// CPU per message, from the socket to the consumer's callback.
    Ingest(ingest::Options),
    #[command(hide = true)]
    Serve(venue::Options),
    #[command(hide = true)]
    Consume(ingest::ConsumerOptions),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Ingest(options) => ingest::run(&options),
        Command::Serve(options) => venue::serve(&options),
        Command::Consume(options) => ingest::consume(&options),
    }
}
