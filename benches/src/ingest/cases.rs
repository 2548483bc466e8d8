//! Which contenders meet on which traffic, and each meeting's goal.

use anyhow::Result;

use super::Contender::{self, *};
use super::measure;
use super::tally::Cost;
use crate::race::{Common, Goal, Row};
use crate::venue::{Exchange, Kind, Traffic};

const OURS: Contender = Moorline(1);
const KINDS: [(&str, Kind); 3] = [("trade", Kind::Trade), ("quote", Kind::Quote), ("depth", Kind::Depth)];

type Rival = (&'static str, Contender);
type Entrant = (&'static str, Contender, Traffic);

/// CPU per message for the first entrant, beside the cheapest of the others.
fn cpu(options: &Common, case: &str, goal: Goal, entrants: &[Entrant]) -> Result<Option<Row>> {
    if !options.wants(case) {
        return Ok(None);
    }
    let costs =
        options.interleave(entrants, |(_, contender, traffic)| Ok(measure(*contender, traffic)?.cpu))?;
    let others: Vec<_> =
        entrants.iter().zip(&costs).skip(1).map(|(entrant, costs)| (entrant.0, &costs[..])).collect();
    Row::new(case, "ns", goal, &costs[0], &others).map(Some)
}

fn beside_peers(options: &Common, case: &str, traffic: Traffic) -> Result<Option<Row>> {
    let field: &[_] = match traffic.exchange {
        Exchange::Binance => &[("", OURS), ("barter-data", Barter), ("nautilus-network", Nautilus)],
        _ => &[("", OURS), ("plain awc", PlainActix)],
    };
    let entrants: Vec<_> =
        field.iter().map(|&(name, contender)| (name, contender, traffic.clone())).collect();
    cpu(options, case, Goal::Cheaper(3.0), &entrants)
}

/// Binance, on a plain socket.
pub fn ingest(options: &Common) -> Result<Vec<Row>> {
    let row =
        |(case, kind)| beside_peers(options, case, Traffic::flood(Exchange::Binance, kind, options.seed));
    KINDS.into_iter().filter_map(|case| row(case).transpose()).collect()
}

/// Binance over TLS, the other venues, and the recordings.
pub fn venues(options: &Common) -> Result<Vec<Row>> {
    let flood = |exchange, kind| Traffic::flood(exchange, kind, options.seed);
    let [trade, quote, depth] = KINDS;
    let mut cases = Vec::new();
    for (name, kind) in KINDS {
        cases.push((format!("{name}-tls"), Traffic { tls: true, ..flood(Exchange::Binance, kind) }));
    }
    for exchange in [Exchange::Upbit, Exchange::Kis, Exchange::Kiwoom, Exchange::Ls] {
        for (name, kind) in [trade, ("book", Kind::Depth)] {
            cases.push((format!("{}-{name}", exchange.name()), flood(exchange, kind)));
        }
    }
    let recorded = [
        (Exchange::Binance, quote),
        (Exchange::Binance, depth),
        (Exchange::Upbit, ("upbit-trade", Kind::Trade)),
        (Exchange::Upbit, ("upbit-book", Kind::Depth)),
    ];
    for (exchange, (name, kind)) in recorded.into_iter().filter(|_| options.recordings.is_some()) {
        let traffic = Traffic { recordings: options.recordings.clone(), ..flood(exchange, kind) };
        cases.push((format!("recorded-{name}"), traffic));
    }
    cases
        .into_iter()
        .filter_map(|(case, traffic)| beside_peers(options, &case, traffic).transpose())
        .collect()
}

/// Binance's trades with many symbols, with many strategies, and with the dashboard open.
pub fn scale(options: &Common) -> Result<Vec<Row>> {
    let flood = |symbols| Traffic { symbols, ..Traffic::flood(Exchange::Binance, Kind::Trade, options.seed) };
    let rows = [
        cpu(
            options,
            "symbols-1000",
            Goal::Within(1.3),
            &[("", OURS, flood(1000)), ("one symbol", OURS, flood(1))],
        )?,
        // A tenth more for each of the 15 that are added.
        cpu(
            options,
            "strategies-16",
            Goal::Within(2.5),
            &[("", Moorline(16), flood(8)), ("one strategy", OURS, flood(8))],
        )?,
        cpu(options, "watched", Goal::None, &[("", Watched, flood(8)), ("unwatched", OURS, flood(8))])?,
    ];
    Ok(rows.into_iter().flatten().collect())
}

/// Binance's trades at 10,000 a second.
pub fn latency(options: &Common) -> Result<Vec<Row>> {
    let races: [(&str, Contender, Goal, &[Rival]); 4] = [
        ("latency-inline", Inline, Goal::Within(1.15), &[("a blocking read", BlockingRead)]),
        ("latency-busy", BusyPolling, Goal::Within(1.5), &[("a spinning read", SpinningRead)]),
        (
            "latency-busy-peers",
            BusyPolling,
            Goal::Cheaper(3.0),
            &[("barter-data", Barter), ("nautilus-network", Nautilus)],
        ),
        ("latency-thread", OURS, Goal::Within(1.15), &[("a read and a hop", ReadAndHop)]),
    ];
    let flood = Traffic::flood(Exchange::Binance, Kind::Trade, options.seed);
    let (traffic, mut rows) = (Traffic { messages: 10_000, pace: Some(10_000), ..flood }, Vec::new());
    for (case, ours, goal, others) in races.into_iter().filter(|race| options.wants(race.0)) {
        let field: Vec<_> = [ours].into_iter().chain(others.iter().map(|other| other.1)).collect();
        let costs = options.interleave(&field, |contender| measure(*contender, &traffic))?;
        let row = |case: &str, goal, figure: fn(&Cost) -> f64| {
            let figures: Vec<Vec<_>> = costs.iter().map(|costs| costs.iter().map(figure).collect()).collect();
            let others: Vec<_> =
                others.iter().zip(&figures[1..]).map(|(other, figures)| (other.0, &figures[..])).collect();
            Row::new(case, "us", goal, &figures[0], &others)
        };
        rows.push(row(case, goal, |cost| cost.median)?);
        rows.push(row(&format!("{case}-p99"), Goal::None, |cost| cost.p99)?);
    }
    Ok(rows)
}
