//! The page, in headless Chromium. `tests/dashboard/watch.js` holds what it must show.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use moorline::Event;
use moorline::prelude::*;
use moorline::sim::{OrderFault, RestFault, Sim, Sockets, Venue};

use super::ADMIN;
use super::problems::Watched;
use crate::gateway::bot::Bot;
use crate::support::{Process, Rig, events_until, eventually, ms, secs};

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

/// Set `MOORLINE_SCREENSHOTS` to a folder to see the pages that this checks.
#[test]
#[ignore = "needs chromium and node on PATH, and `npm ci` in tests/dashboard"]
fn the_page_tells_the_whole_trouble_at_each_width_and_in_each_language() {
    let rig = Rig::new(Sim::builder());
    let settings =
        "limits.candle = { max = 1, per = \"10m\" }\ncredentials.main.max_period_value.KRW = 1000000\n";
    let settings = settings.to_owned() + &rig.public(Venue::Binance, "dry_run = true");
    let watched = Watched::on(rig, Venue::Upbit, &settings);
    let sim = &watched.rig.sim;
    let (client, mut events) = watched.running.client("patient");
    client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
    events_until(&mut events, "a trade", |event| matches!(event, Event::Trade(_)));
    sim.refuse_private_handshakes(Venue::Upbit, true);
    sim.reset_sockets(Venue::Upbit, Sockets::All);
    sim.set_query_lag(Venue::Upbit, ms(500));
    sim.fault_next_order(Venue::Upbit, OrderFault::ExecutedThenReset);
    client.place("upbit", NewOrder::limit(Side::Buy, "KRW-BTC", "0.01".parse().unwrap(), 45_000_000.into()));
    events_until(&mut events, "its doubt", |event| matches!(event, Event::Order(_)));
    client.place("upbit", NewOrder::spend("KRW-BTC", Amount(600_000.into())));

    let call = |bot: &str| {
        let bot = Bot::at(watched.running.gateway("upbit", None).unwrap())
            .with("x-moorline-bot", &format!("freqtrade-momentum-btc-usdt-{bot}"));
        bot.get("/v1/candles/days?market=KRW-BTC").status
    };
    assert_eq!(call("live"), 200);
    let _queued = ["patient", "freqtrade-momentum-btc-usdt-paper"].map(|name| {
        let candles = Request::get("/v1/candles/days").param("market", "KRW-BTC");
        watched.running.client(name).0.request("upbit", candles.deadline(secs(3600)))
    });

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dashboard/layout.js");
    let url = format!("http://{}/", watched.running.admin_address().unwrap());
    let mut browser = Process::start(
        Command::new("node").args([script, &url]).args(std::env::var_os("MOORLINE_SCREENSHOTS")),
    );
    let pages = ["en-320", "en-390", "en-1280", "ko-320", "ko-390", "ko-1280"];
    for page in pages {
        // A refusal is a problem for less than a minute.
        assert_eq!(call("paper"), 429);
        eventually(page, || browser.stdout().contains(page));
    }
    assert_eq!(browser.wait(), Some(0));
    assert_eq!(browser.stdout(), pages.map(|page| format!("{page}: sound\n")).concat());
}
