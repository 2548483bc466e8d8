//! Goodput, refusals and cancel latency against the simulator, over loopback sockets.

mod bot;
mod ours;
mod token_bucket;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use moorline::sim::{Sim, Venue, WindowModel};
use serde::Serialize;

use self::bot::{Bot, Job, Limiter};
pub use self::bot::{BotOptions, run as bot};

/// Goodput is counted after this many windows, so that a first burst flatters nobody.
const WARM_UP: u32 = 2;
const SECOND: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// Seconds over which goodput is counted.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(10..=600))]
    seconds: u32,
    /// A Python that has ccxt.
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// One JSON object a line.
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
enum Case {
    /// So many processes saturate Upbit's ten a second.
    Saturation(WindowModel, usize),
    /// A cancel joins 300 reads on Upbit's thirty a second.
    Cancel,
    /// Binance's weight, 30% of it spent unseen, with the venue's clock 1.7 s ahead.
    Neighbour,
}

#[derive(Serialize)]
struct Row {
    case: &'static str,
    window: String,
    client: &'static str,
    /// The part of the limit that was served, or of what the neighbour left.
    goodput: Option<f64>,
    /// 429s and 418s, from the first call on.
    refusals: u64,
    cancel_ms: Option<f64>,
    /// Calls of the neighbour that were refused after the warm-up.
    neighbour_refusals: Option<usize>,
    /// The part of the served calls that went to the process with the fewest.
    least_share: Option<f64>,
}

pub fn run(options: &Options) -> Result<()> {
    use Limiter::{Ccxt, Governor, Governor70, Moorline, MoorlineFull};
    let every = [MoorlineFull, Moorline, Governor, Governor70, Ccxt];
    let mut groups: Vec<Vec<_>> = WindowModel::ALL
        .map(|model| every.map(|limiter| (Case::Saturation(model, 1), limiter)).into())
        .into();
    let three = Case::Saturation(WindowModel::FirstRequest, 3);
    groups.push([Moorline, Governor, Ccxt].map(|limiter| (three, limiter)).into());
    groups.push([Moorline, Governor, Ccxt].map(|limiter| (Case::Cancel, limiter)).into());
    groups.last_mut().context("there are cases")?.push((Case::Neighbour, Moorline));

    if !options.json {
        println!(
            "{:<16}{:<14}{:<16}{:>8}{:>10}{:>11}",
            "case", "window", "client", "goodput", "refusals", "cancel ms"
        );
    }
    for group in groups {
        // A group's clients run at the same time, each against a simulator of its own.
        std::thread::scope(|scope| {
            let start = |(case, limiter)| scope.spawn(move || measure(case, limiter, options));
            for run in group.into_iter().map(start).collect::<Vec<_>>() {
                print(&run.join().ok().context("a measurement panicked")??, options.json)?;
            }
            anyhow::Ok(())
        })?;
    }
    Ok(())
}

fn print(row: &Row, json: bool) -> Result<()> {
    if json {
        println!("{}", serde_json::to_string(row)?);
        return Ok(());
    }
    let Row { case, window, client, refusals, .. } = row;
    let goodput = row.goodput.map_or("-".into(), |part| format!("{:.1}%", part * 100.0));
    let cancel = row.cancel_ms.map_or("-".into(), |millis| format!("{millis:.0}"));
    let neighbour = row.neighbour_refusals.map(|count| format!("  neighbour refused {count} times"));
    let least = row.least_share.map(|part| format!("  least served got {:.0}%", part * 100.0));
    let note = neighbour.or(least).unwrap_or_default();
    println!("{case:<16}{window:<14}{client:<16}{goodput:>8}{refusals:>10}{cancel:>11}{note}");
    Ok(())
}

fn measure(case: Case, limiter: Limiter, options: &Options) -> Result<Row> {
    let (name, venue, model, job, processes) = match case {
        Case::Saturation(model, 1) => ("saturation", Venue::Upbit, model, Job::Tickers, 1),
        Case::Saturation(model, many) => ("three processes", Venue::Upbit, model, Job::Tickers, many),
        Case::Cancel => ("cancel", Venue::Upbit, WindowModel::FirstRequest, Job::Cancel, 1),
        Case::Neighbour => ("neighbour", Venue::Binance, WindowModel::Aligned, Job::Prices, 1),
    };
    let sim = Sim::builder()
        .quiet()
        .delay(SECOND * 3 / 1000, SECOND * 20 / 1000)
        .window_model(venue, model)
        .start()?;
    // A ban would end a peer's run, and its refusals are what is being counted.
    sim.set_ban_policy(venue, moorline::sim::BanPolicy { tolerance: u32::MAX, ..Default::default() });
    let (available, per) = if let Case::Neighbour = case {
        sim.set_limit(venue, "weight", 1000, 10 * SECOND)?;
        sim.set_clock_offset(venue, 1700);
        sim.set_neighbour(venue, "weight", 0.3)?;
        (70.0, 10 * SECOND)
    } else {
        (10.0, SECOND)
    };
    let folder = tempfile::tempdir()?;
    let bot =
        Bot { limiter, job, url: sim.url(), folder: folder.path().into(), python: options.python.clone() };
    let bots = (0..processes).map(|index| bot.start(index)).collect::<Result<Vec<_>>>()?;
    let mut row = Row {
        case: name,
        window: format!("{model:?}"),
        client: limiter.name(),
        goodput: None,
        refusals: 0,
        cancel_ms: bots[0].1.cancel_ms,
        neighbour_refusals: None,
        least_share: None,
    };
    if !matches!(case, Case::Cancel) {
        let (from, length) = (Instant::now() + WARM_UP * per, options.seconds * SECOND);
        std::thread::sleep(WARM_UP * per + length);
        let mut served = sim.requests(venue);
        served.retain(|call| call.status == 200 && (from..from + length).contains(&call.at));
        ensure!(!served.is_empty(), "{} was served nothing", limiter.name());
        let cost: u32 = served.iter().map(|call| call.cost).sum();
        row.goodput = Some(f64::from(cost) / (available * length.as_secs_f64()));
        let calls_of =
            |index| served.iter().filter(|call| call.query.contains(&format!("bot={index}"))).count();
        let least = (0..processes).map(calls_of).min().filter(|_| processes > 1);
        row.least_share = least.map(|calls| calls as f64 / served.len() as f64);
        row.neighbour_refusals = matches!(case, Case::Neighbour)
            .then(|| sim.neighbour(venue).refused_at.iter().filter(|at| **at >= from).count());
    }
    let score = sim.score(venue);
    Ok(Row { refusals: score.throttled + score.banned, ..row })
}
