//! Measures Moorline beside its peers, on loopback only.

mod child;
mod feeds;
mod ingest;
mod limits;
mod race;
mod stats;
mod venue;

use clap::Parser;

use crate::ingest::cases;
use crate::race::{Common, Row};

type Group = fn(&Common) -> anyhow::Result<Vec<Row>>;

const GROUPS: &[Group] = &[cases::ingest, cases::venues, cases::scale, cases::latency];

/// Measures Moorline beside its peers, on loopback only.
#[derive(Parser)]
enum Command {
    /// Every speed benchmark, in under 15 minutes.
    Speed(Common),
    /// CPU per Binance message, from the socket to the consumer's callback.
    Ingest(Common),
    /// The same over TLS, for the other venues, and on recordings.
    Venues(Common),
    /// The same with 1,000 symbols, with 16 strategies, and with the dashboard open.
    Scale(Common),
    /// Latency at 10,000 messages a second.
    Latency(Common),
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
        Command::Speed(options) => GROUPS.iter().try_for_each(|group| run(*group, &options)),
        Command::Ingest(options) => run(cases::ingest, &options),
        Command::Venues(options) => run(cases::venues, &options),
        Command::Scale(options) => run(cases::scale, &options),
        Command::Latency(options) => run(cases::latency, &options),
        Command::Limits(options) => limits::run(&options),
        Command::Bot(options) => limits::bot(&options),
        Command::Feeds(options) => feeds::run(&options),
        Command::Stall(options) => feeds::stall(&options),
        Command::Serve(options) => venue::serve(&options),
        Command::Consume(options) => ingest::consume(&options),
    }
}

fn run(group: Group, options: &Common) -> anyhow::Result<()> {
    for row in group(options)? {
        println!("{}", if options.json { serde_json::to_string(&row)? } else { row.to_string() });
    }
    Ok(())
}
