//! Measures Moorline beside its peers, on loopback only.

mod calls;
mod chart;
mod child;
mod feeds;
mod footprint;
mod gateway;
mod ingest;
mod limits;
mod race;
mod rig;
mod stats;
mod venue;
mod wire;

use clap::Parser;

use crate::ingest::cases;
use crate::race::{Common, Row};

type Group = fn(&Common) -> anyhow::Result<Vec<Row>>;

const GROUPS: &[Group] = &[
    cases::ingest,
    cases::venues,
    cases::scale,
    cases::latency,
    calls::rows,
    gateway::rows,
    footprint::rows,
];

/// Measures Moorline beside its peers, on loopback only.
#[derive(Parser)]
enum Command {
    /// Every speed benchmark, in under 15 minutes.
    Speed(Common),
    /// Draws the output of `speed --json`, from standard input, as SVG.
    Chart,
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
    /// A permit, a signed read, and tick to order.
    Calls(Common),
    /// The gateway's REST beside nginx, and its streams beside ccxt.
    Gateway(Common),
    /// `watch --json`, memory, idle CPU and start-up, and the same at ten times the load.
    Footprint(Common),
    #[command(hide = true)]
    Run(rig::ProgramArguments),
    #[command(hide = true)]
    Watch(rig::ProgramArguments),
    #[command(hide = true)]
    Strategies(footprint::StrategiesOptions),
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
        Command::Chart => chart::draw(),
        Command::Ingest(options) => run(cases::ingest, &options),
        Command::Venues(options) => run(cases::venues, &options),
        Command::Scale(options) => run(cases::scale, &options),
        Command::Latency(options) => run(cases::latency, &options),
        Command::Limits(options) => limits::run(&options),
        Command::Calls(options) => run(calls::rows, &options),
        Command::Gateway(options) => run(gateway::rows, &options),
        Command::Footprint(options) => run(footprint::rows, &options),
        Command::Run(_) | Command::Watch(_) => rig::as_moorline(),
        Command::Strategies(options) => footprint::run_strategies(&options),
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
