//! The gateway's CPU for each trade that it hands to a bot, beside ccxt's for each that it takes from the venue.

use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rust_decimal::Decimal;
use serde::Deserialize;
use serde_json::json;
use tungstenite::{Message, WebSocket};

use super::{Proxy, connect};
use crate::race::{Common, Goal, Row};
use crate::rig::{Greeting, Origin, Program, Sum, micros, symbol, units};

const SYMBOLS: usize = 8;

/// How trades come.
#[derive(Clone, Copy)]
enum Flow {
    Flood,
    /// A thousand a second, each in a write of its own.
    Steady,
}

impl Flow {
    fn trades(self) -> usize {
        match self {
            Flow::Flood => 10_000,
            Flow::Steady => 1_000,
        }
    }

    fn send(self, origin: &Origin) -> Result<()> {
        let (Flow::Steady, began) = (self, Instant::now()) else { return origin.flood(self.trades()) };
        (0..self.trades() as u64).try_for_each(|sent| {
            thread::sleep(Duration::from_millis(sent).saturating_sub(began.elapsed()));
            origin.flood(1)
        })
    }
}

#[derive(Deserialize)]
struct Wrapped {
    data: Trade,
}

#[derive(Deserialize)]
struct Trade {
    q: Decimal,
}

/// A bot on the combined stream, for which the gateway has to wrap each message.
fn join(address: SocketAddr) -> Result<WebSocket<TcpStream>> {
    let opened = tungstenite::client(format!("ws://{address}/stream"), connect(address)?);
    let (mut socket, _) = opened.map_err(|error| anyhow!("{error}"))?;
    let names =
        Vec::from_iter((0..SYMBOLS).map(|number| format!("{}@aggTrade", symbol(number).to_lowercase())));
    socket.send(json!({"method": "SUBSCRIBE", "params": names, "id": 1}).to_string().into())?;
    while !socket.read()?.is_text() {}
    Ok(socket)
}

fn listen(socket: &mut WebSocket<TcpStream>, trades: usize) -> Result<Sum> {
    let mut sum = Sum::default();
    while sum.0 < trades as u64 {
        if let Message::Text(text) = socket.read()? {
            sum.add(units(serde_json::from_str::<Wrapped>(&text)?.data.q)?);
        }
    }
    Ok(sum)
}

fn ours(origin: &Origin, flow: Flow, bots: usize) -> Result<f64> {
    let mut gateway = Proxy::moorline(origin)?;
    let mut sockets = (0..bots).map(|_| join(gateway.address)).collect::<Result<Vec<_>>>()?;
    let cpu = gateway.program.cpu_during(|_| {
        thread::scope(|scope| {
            let bots = Vec::from_iter(
                sockets.iter_mut().map(|socket| scope.spawn(move || listen(socket, flow.trades()))),
            );
            flow.send(origin)?;
            bots.into_iter().try_for_each(|bot| {
                let received = bot.join().map_err(|_| anyhow!("a bot panicked"))??;
                ensure!(received == origin.sent(), "a bot received {received:?} of {:?}", origin.sent());
                Ok(())
            })
        })
    })?;
    Ok(micros(cpu) / (bots * flow.trades()) as f64)
}

fn ccxt(options: &Common, origin: &Origin, flow: Flow) -> Result<f64> {
    let mut python = Program::ccxt(options, origin, "stream", &[1, 1 + flow.trades()])?;
    origin.await_subscriptions()?;
    origin.flood(1)?;
    python.confirm(origin)?;
    let cpu = python.cpu_during(|python| flow.send(origin).and_then(|()| python.confirm(origin)))?;
    Ok(micros(cpu) / flow.trades() as f64)
}

pub fn rows(options: &Common) -> Result<Vec<Row>> {
    // `None` is ccxt.
    let race = |flow, contenders: &[Option<usize>]| {
        options.interleave(contenders, |bots| {
            let origin = Origin::start(SYMBOLS, options.seed, Greeting::None)?;
            Ok(1e3 * bots.map_or_else(|| ccxt(options, &origin, flow), |bots| ours(&origin, flow, bots))?)
        })
    };
    let mut rows = Vec::new();
    if options.wants("bots-flood") {
        let costs = race(Flow::Flood, &[Some(50), None, Some(500)])?;
        rows.push(Row::new("bots-flood", "ns", Goal::Cheaper(20.0), &costs[0], &[("ccxt", &costs[1])])?);
        rows.push(Row::new(
            "bots-flood-500",
            "ns",
            Goal::Within(1.25),
            &costs[2],
            &[("50 bots", &costs[0])],
        )?);
    }
    if options.wants("bots-steady") {
        let costs = race(Flow::Steady, &[Some(50), None])?;
        rows.push(Row::new("bots-steady", "ns", Goal::Cheaper(20.0), &costs[0], &[("ccxt", &costs[1])])?);
    }
    Ok(rows)
}
