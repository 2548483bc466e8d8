//! The page, in headless Chromium. `tests/dashboard/watch.js` holds what it must show.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use moorline::prelude::*;
use moorline::sim::{RestFault, Sim, Sockets, Venue};

use super::ADMIN;
use crate::support::{Process, Rig, eventually, ms};

const BOT: &str = "<script>";
const PANIC: &str = "<img src=x onerror=alert(1)>";
const TOKEN: &str = "a-long-admin-token";

struct Fragile(Arc<AtomicBool>);

impl Strategy for Fragile {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("upbit", Channel::Quotes, ["KRW-BTC"]);
    }

    fn on_quote(&mut self, _: &Quote, _: &mut Context) {
        assert!(!self.0.swap(false, Relaxed), "{PANIC}");
    }
}

#[test]
#[ignore = "needs chromium and node on PATH, and `npm ci` in tests/dashboard"]
fn the_page_shows_a_gauge_move_a_feed_go_stale_and_recover_and_a_restart() {
    let (rig, breaks) = (Rig::new(Sim::builder()), Arc::new(AtomicBool::new(false)));
    let venues = rig.public(Venue::Binance, "") + &rig.public(Venue::Upbit, "");
    let (runtime, flag) =
        (rig.runtime(&format!("{venues}{ADMIN}[access]\ntoken = \"{TOKEN}\"")), breaks.clone());
    let running = runtime.strategy("fragile", move || Fragile(flag.clone())).start().unwrap();
    let url = format!("http://{}/token/{TOKEN}", running.admin_address().unwrap());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dashboard/watch.js");
    let mut browser = Process::start(Command::new("node").args([script, &url, BOT, PANIC]));
    let has_seen = |what: &str| browser.stdout().lines().any(|line| line == what);
    let sees = |what| eventually(what, || has_seen(what));

    sees("well");
    let (bot, _events) = running.client(BOT);
    eventually("the gauge moves", || {
        let depth = Request::get("/api/v3/depth").param("symbol", "BTCUSDT").param("limit", 500);
        bot.request("binance", depth).wait().unwrap();
        std::thread::sleep(ms(100));
        has_seen("gauge moved")
    });

    // With REST failing as well, nothing stands in for the stream.
    rig.sim.script(Venue::Upbit, "GET", "/v1/orderbook", u32::MAX, RestFault::reply(400, &[], ""));
    rig.sim.refuse_handshakes(Venue::Upbit, true);
    rig.sim.reset_sockets(Venue::Upbit, Sockets::All);
    sees("stale");
    rig.sim.clear_scripts(Venue::Upbit);
    rig.sim.refuse_handshakes(Venue::Upbit, false);
    sees("recovered");

    breaks.store(true, Relaxed);
    sees("restart shown");
    running.stop();
    assert_eq!(browser.wait(), Some(0));
}
