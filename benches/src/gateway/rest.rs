//! A public read through the gateway, through nginx, and straight to the origin.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{Proxy, connect};
use crate::race::{Common, Goal, Row};
use crate::rig::{Greeting, Origin, Pace, micros, price_of, symbol, time_each};

const SYMBOLS: usize = 1_000;
const CONNECTIONS: usize = 32;
const CALLS_A_CONNECTION: usize = 500;

/// One connection that is kept, with one call out at a time.
struct Caller {
    socket: TcpStream,
    asked: usize,
    reply: Vec<u8>,
}

impl Caller {
    fn new(address: SocketAddr, first: usize) -> Result<Caller> {
        Ok(Caller { socket: connect(address)?, asked: first, reply: vec![0; 4096] })
    }

    /// No two connections ask for one symbol at once, so the gateway has no identical reads to merge.
    fn ask(&mut self) -> Result<()> {
        self.asked = (self.asked + CONNECTIONS) % SYMBOLS;
        let name = symbol(self.asked);
        let request = format!(
            "GET /api/v3/ticker/price?symbol={name} HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n"
        );
        Ok(self.socket.write_all(request.as_bytes())?)
    }

    fn hear(&mut self) -> Result<()> {
        let mut length = 0;
        while !self.reply[..length].ends_with(b"}") {
            length += Some(self.socket.read(&mut self.reply[length..])?)
                .filter(|read| *read > 0)
                .context("no reply")?;
        }
        let (reply, end) = (&self.reply[..length], format!("\"{}.00000000\"}}", price_of(self.asked)));
        ensure!(reply.ends_with(end.as_bytes()), "a wrong reply: {}", String::from_utf8_lossy(reply));
        Ok(())
    }
}

fn singly(address: SocketAddr, first: usize) -> Result<impl FnMut(usize) -> Result<Vec<f64>>> {
    let mut caller = Caller::new(address, first)?;
    Ok(move |calls| time_each(calls, || caller.ask().and_then(|()| caller.hear())))
}

/// Microseconds a call with every connection busy: on the clock, and of the proxy's CPU.
fn saturate(proxy: &mut Proxy, first: usize) -> Result<(f64, f64)> {
    let callers = (0..CONNECTIONS).map(|number| Caller::new(proxy.address, first + number));
    let (mut callers, mut elapsed) = (callers.collect::<Result<Vec<_>>>()?, 0.0);
    callers.iter_mut().try_for_each(Caller::ask)?;
    let mut keep_busy = |calls| {
        (0..calls).try_for_each(|_| {
            callers.iter_mut().try_for_each(|caller| caller.hear().and_then(|()| caller.ask()))
        })
    };
    keep_busy(CALLS_A_CONNECTION / 10)?;
    let cpu = proxy.program.cpu_during(|_| {
        let began = Instant::now();
        keep_busy(CALLS_A_CONNECTION).map(|()| elapsed = micros(began.elapsed()))
    })?;
    callers.iter_mut().try_for_each(Caller::hear)?;
    let calls = (CONNECTIONS * CALLS_A_CONNECTION) as f64;
    Ok((elapsed / calls, micros(cpu) / calls))
}

pub fn rows(options: &Common) -> Result<Vec<Row>> {
    // Moorline would take the others' calls to its origin for a neighbour's.
    let start = || Origin::start(SYMBOLS, options.seed, Greeting::None);
    let (own, other, first) = (start()?, start()?, fastrand::Rng::with_seed(options.seed).usize(..SYMBOLS));
    let (moorline, nginx) = (Proxy::moorline(&own)?, Proxy::nginx(&other)?);
    let mut rows = Vec::new();
    if options.wants("gateway-latency") {
        let [mut ours, mut theirs, mut direct] =
            [singly(moorline.address, first)?, singly(nginx.address, first)?, singly(other.address, first)?];
        let [ours, theirs, direct] =
            Pace::BACK_TO_BACK.race(options, [&mut ours, &mut theirs, &mut direct])?;
        let added =
            |times: &[f64]| Vec::from_iter(times.iter().zip(&direct).map(|(time, direct)| time - direct));
        rows.push(Row::new(
            "gateway-latency",
            "us added",
            Goal::Within(1.25),
            &added(&ours),
            &[("nginx", &added(&theirs))],
        )?);
    }
    if options.wants("gateway-rate") {
        let proxies = [moorline, nginx].map(RefCell::new);
        let samples = options.interleave(&proxies, |proxy| saturate(&mut proxy.borrow_mut(), first))?;
        let [(ours, our_cpu), (theirs, their_cpu)]: [(Vec<_>, Vec<_>); 2] =
            [0, 1].map(|index| samples[index].iter().copied().unzip());
        rows.push(Row::new("gateway-rate", "us a call", Goal::Within(1.25), &ours, &[("nginx", &theirs)])?);
        rows.push(Row::new("gateway-rate-cpu", "us a call", Goal::None, &our_cpu, &[("nginx", &their_cpu)])?);
    }
    Ok(rows)
}
