//! A stand-in for Binance Spot in this process. It announces limits so high that quota is always free.

mod rest;
mod sockets;

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rust_decimal::Decimal;

pub use self::rest::price_of;
use self::sockets::Subscriber;
use super::PATIENCE;
use super::tape::{Sum, Tape, symbol};
use crate::wire::{Request, lock, upgrade};

/// Whether a subscription brings a trade at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Greeting {
    Trade,
    None,
}

/// When an order arrived, and its price.
type Arrival = (Instant, Decimal);

struct State {
    greeting: Greeting,
    /// Each symbol's number.
    numbers: HashMap<String, usize>,
    catalog: String,
    tape: Mutex<Tape>,
    /// By the symbol's number. An origin serves one client, so each symbol has one.
    subscribers: Mutex<HashMap<usize, Subscriber>>,
    /// The present minute, and the weight spent in it.
    weight: Mutex<(u128, u64)>,
    orders: mpsc::Sender<Arrival>,
    closed: AtomicBool,
}

pub struct Origin {
    pub address: SocketAddr,
    state: Arc<State>,
    orders: mpsc::Receiver<Arrival>,
}

impl Origin {
    pub fn start(symbols: usize, seed: u64, greeting: Greeting) -> Result<Origin> {
        let (listener, (arrivals, orders)) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, mpsc::channel());
        let state = Arc::new(State {
            greeting,
            numbers: (0..symbols).map(|number| (symbol(number), number)).collect(),
            catalog: rest::catalog(symbols),
            tape: Mutex::new(Tape::new(symbols, seed)),
            subscribers: Mutex::default(),
            weight: Mutex::default(),
            orders: arrivals,
            closed: AtomicBool::new(false),
        });
        let origin = Origin { address: listener.local_addr()?, state: state.clone(), orders };
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !state.closed.load(Ordering::Relaxed))
            {
                let state = state.clone();
                // Clients leave without a goodbye, and one that is not served fails its own benchmark.
                thread::spawn(move || state.converse(socket));
            }
        });
        Ok(origin)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every trade that has been sent.
    pub fn sent(&self) -> Sum {
        lock(&self.state.tape).sum
    }

    pub fn await_subscriptions(&self) -> Result<()> {
        let began = Instant::now();
        while lock(&self.state.subscribers).len() < self.state.numbers.len() {
            ensure!(began.elapsed() < PATIENCE, "the client did not subscribe to every symbol");
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Sends trades of random symbols, as fast as the client takes them.
    pub fn flood(&self, trades: usize) -> Result<()> {
        let numbers: Vec<_> = {
            let random = &mut lock(&self.state.tape).random;
            (0..trades).map(|_| random.usize(..self.state.numbers.len())).collect()
        };
        self.state.publish(&numbers).map(drop)
    }

    /// Sends one trade, and returns the time from that write until an order at its price had arrived.
    pub fn tick_to_order(&self) -> Result<Duration> {
        let (sent, price) = self.state.publish(&[0])?;
        let (arrived, ordered) = self.orders.recv_timeout(PATIENCE).context("no order came")?;
        ensure!(ordered == price, "a trade at {price} brought an order at {ordered}");
        Ok(arrived - sent)
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.state.closed.store(true, Ordering::Relaxed);
        // This wakes the listener's thread, so that it ends.
        let _ = TcpStream::connect(self.address);
    }
}

impl State {
    /// Answers requests, which have no body unless it is a form, until the client hangs up.
    fn converse(&self, mut socket: TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        let mut reader = BufReader::new(socket.try_clone()?);
        while let Some(request) = Request::read(&mut reader)? {
            if let Some(key) = &request.websocket_key {
                return self.converse_on_socket(upgrade(reader, socket, key)?, &request.path);
            }
            socket.write_all(self.answer(&request.path, &request.params)?.as_bytes())?;
        }
        Ok(())
    }
}
