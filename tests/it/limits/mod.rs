//! Rate limits, from the callers to the simulator's own count.

mod bans;
mod believing;
mod lanes;
mod processes;
mod saturation;
mod state;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;

use moorline::sim::{RequestRecord, Sim, SimBuilder, Venue};
use moorline::{Client, Request, Running};

use crate::support::{Rig, eventually, ms};

fn distant() -> SimBuilder {
    Sim::builder().quiet().delay(ms(3), ms(20))
}

/// A number that no other read has, since identical reads that wait would go out as one.
fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// One of Upbit's ten a second.
fn ticker() -> Request {
    Request::get("/v1/ticker").param("markets", "KRW-BTC").param("n", unique())
}

/// One of the thirty a second that Upbit's cancels share.
fn accounts() -> Request {
    Request::get("/v1/accounts").param("n", unique())
}

fn upbit_cancel() -> Request {
    Request::delete("/v1/order").param("identifier", unique())
}

/// Weight 2 at Binance.
fn candles() -> Request {
    let request = Request::get("/api/v3/klines").param("symbol", "BTCUSDT").param("interval", "1m");
    request.param("limit", 1).param("endTime", unique())
}

fn binance_order() -> Request {
    let terms = [("symbol", "BTCUSDT"), ("side", "BUY"), ("type", "LIMIT"), ("timeInForce", "GTC")];
    let order =
        terms.iter().fold(Request::post("/api/v3/order"), |order, (name, value)| order.param(name, value));
    order.param("quantity", "0.001").param("price", "30000")
}

fn binance_cancel() -> Request {
    Request::delete("/api/v3/order").param("symbol", "BTCUSDT").param("orderId", unique())
}

/// A runtime that has learned the venue's limits, and a client of it.
fn ready(rig: &Rig, venue: Venue, extra: &str) -> (Running, Client) {
    let running = rig.start(&rig.trading(venue, extra));
    let (client, _) = running.client("test");
    client.limits(venue.name()).wait().unwrap();
    if venue == Venue::Binance {
        // Or a fault that is meant for the test's own call could fall on the second reading.
        eventually("the clock has been read twice", || calls_to(rig, venue, "/api/v3/time").len() >= 2);
    }
    (running, client)
}

fn calls_to(rig: &Rig, venue: Venue, path: &str) -> Vec<RequestRecord> {
    rig.sim.requests(venue).into_iter().filter(|request| request.path == path).collect()
}

#[track_caller]
fn assert_never_refused(rig: &Rig, venue: Venue) {
    let score = rig.sim.score(venue);
    assert_eq!((score.throttled, score.banned), (0, 0), "{score:?}");
}

/// Keeps twenty calls going until it is dropped.
struct Pressure {
    served: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Pressure {
    fn on(client: &Client, venue: Venue, request: fn() -> Request) -> Pressure {
        let (served, stop, client) =
            (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default(), client.clone());
        let (count, stopped) = (served.clone(), stop.clone());
        let press = async move {
            let caller = async |_| {
                loop {
                    match client.request(venue.name(), request()).await {
                        Ok(_) => drop(count.fetch_add(1, Ordering::Relaxed)),
                        Err(_) => tokio::time::sleep(ms(50)).await,
                    }
                }
            };
            let mut callers = std::pin::pin!(futures_util::future::join_all((0..20).map(caller)));
            while !stopped.load(Ordering::Relaxed) {
                let _ = tokio::time::timeout(ms(20), &mut callers).await;
            }
        };
        let thread = std::thread::spawn(move || moorline::actix::System::new().block_on(press));
        Pressure { served, stop, thread: Some(thread) }
    }

    fn served(&self) -> u64 {
        self.served.load(Ordering::Relaxed)
    }

    #[track_caller]
    fn serves(&self, more: u64) {
        let goal = self.served() + more;
        eventually("calls are served", || self.served() >= goal);
    }
}

impl Drop for Pressure {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
