//! Other people's clients, unmodified, following the recipes in docs/gateway.md.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use moorline::sim::Venue::{Binance, Upbit};
use moorline::sim::{KEY, OrderState, RestFault, SECRET, Sim, Venue};

use super::bot::Bot;
use super::{ANY_PORT, arrived, serve, start};
use crate::support::{Process, Rig, eventually, secs};

fn run(rig: &Rig, variable: &str, script: &str, arguments: &str) -> Process {
    let python = std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}; see docs/gateway.md"));
    let mut command = Command::new(python);
    command
        .arg("-u")
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script))
        .args(arguments.split_whitespace());
    Process::start(
        command
            .current_dir(rig.folder())
            .env("NO_PROXY", "*")
            .env("no_proxy", "*")
            .env("PYTHONDONTWRITEBYTECODE", "1"),
    )
}

pub fn python(rig: &Rig, script: &str, arguments: &str) -> Process {
    run(rig, "MOORLINE_PYTHON", &format!("tests/clients/{script}"), arguments)
}

pub fn url(bot: &Bot) -> String {
    format!("http://{}", bot.address)
}

/// A script's round leaves one order for us to fill, and cancels a second.
pub fn see_round_through(rig: &Rig, venue: Venue, mut script: Process) {
    eventually("the first order is placed", || {
        assert!(!script.stderr().contains("Traceback"));
        !rig.sim.orders(venue).is_empty()
    });
    let first = &rig.sim.orders(venue)[0];
    rig.sim.fill_order(venue, &first.symbol, &first.id, None).unwrap();
    assert_eq!(script.wait(), Some(0));
    let states: Vec<_> = rig.sim.orders(venue).iter().map(|order| order.state).collect();
    assert_eq!(states, [OrderState::Filled, OrderState::Cancelled]);
    assert_eq!(rig.sim.score(venue).throttled, 0);
}

#[test]
#[ignore = "needs Python with ccxt"]
fn ccxt_does_a_whole_round_on_both_exchanges() {
    for venue in Venue::ALL {
        let (rig, token) = (Rig::new(Sim::builder()), "0123456789abcdef");
        let wallet = ["capital/config/getall", "margin/allPairs", "margin/isolated/allPairs"];
        for path in wallet {
            rig.sim.script(Binance, "GET", &format!("/sapi/v1/{path}"), 9, RestFault::reply(200, &[], "[]"));
        }
        let (_running, bot) =
            start(&rig, venue, &format!("[access]\ntoken = \"{token}\"\n{}", rig.trading(venue, ANY_PORT)));
        let arguments = format!("round {} {}/token/{token}/bot/grid {KEY} {SECRET}", venue.name(), url(&bot));
        see_round_through(&rig, venue, python(&rig, "gateway_ccxt.py", &arguments));
        assert_eq!(
            arrived(&rig, Binance, "/sapi/v1/capital/config/getall").len(),
            usize::from(venue == Binance)
        );
    }
}

#[test]
#[ignore = "needs Python with upbit-sdk"]
fn upbit_sdk_does_a_whole_round_and_sends_no_order_twice() {
    let rig = Rig::new(Sim::builder());
    let (_running, bot) = serve(&rig, Upbit, "");
    let base = format!("{}/bot/sdk", url(&bot));
    see_round_through(&rig, Upbit, python(&rig, "gateway_upbit_sdk.py", &format!("round {base}")));
    rig.sim.fault_next_order(Upbit, moorline::sim::OrderFault::ExecutedThenReset);
    assert_eq!(python(&rig, "gateway_upbit_sdk.py", &format!("lost {base}")).wait(), Some(0));
    assert_eq!(arrived(&rig, Upbit, "/v1/orders").len(), 3);
}

/// Lets the bots call as fast as they can, and returns the span in which all of them did.
fn flood(bots: &[Process], seconds: u64) -> std::ops::Range<Instant> {
    eventually("every bot has begun", || bots.iter().all(|bot| bot.stdout().contains("begun")));
    let began = Instant::now();
    std::thread::sleep(secs(seconds));
    assert!(bots.iter().all(|bot| bot.stderr().is_empty()), "a bot's call failed");
    began..Instant::now()
}

#[test]
#[ignore = "needs Python with ccxt"]
fn three_ccxt_bots_without_limiters_get_85_percent_of_an_upbit_limit_and_no_429() {
    let rig = Rig::new(Sim::builder().quiet());
    let (_running, bot) = serve(&rig, Upbit, "");
    let arguments = |number| format!("flood upbit {}/bot/bot{number} {KEY} {SECRET} {number}", url(&bot));
    let span = flood(&[0, 1, 2].map(|number| python(&rig, "gateway_ccxt.py", &arguments(number))), 30);
    let served =
        arrived(&rig, Upbit, "/v1/candles/minutes/1").iter().filter(|call| span.contains(&call.at)).count();
    let share = served as f64 / (10.0 * (span.end - span.start).as_secs_f64());
    println!("{served} calls, {:.1}% of the limit", 100.0 * share);
    assert!(share >= 0.85);
    assert_eq!(rig.sim.score(Upbit).throttled, 0);
}

#[test]
#[ignore = "needs Python with ccxt"]
fn six_ccxt_bots_with_their_own_keys_and_an_unseen_neighbour_get_no_429_and_none_starves() {
    let rig = Rig::new(Sim::builder().quiet().limit(Binance, "weight", 1000, secs(5)));
    rig.sim.set_neighbour(Binance, "weight", 0.3).unwrap();
    let (_running, bot) = start(&rig, Binance, &rig.public(Binance, ANY_PORT));
    let bots = [0, 1, 2, 3, 4, 5].map(|number| {
        rig.sim.add_key(Binance, &format!("account{number}"), &format!("key{number}"), "secret");
        python(
            &rig,
            "gateway_ccxt.py",
            &format!("flood binance {}/bot/bot{number} key{number} secret {number}", url(&bot)),
        )
    });
    let span = flood(&bots, 30);
    // Each bot has a path of its own, with a weight from 2 to 25.
    let mut spent: BTreeMap<String, u32> = BTreeMap::new();
    for call in rig.sim.requests(Binance).into_iter().filter(|call| span.contains(&call.at) && call.cost > 1)
    {
        *spent.entry(call.path).or_default() += call.cost;
    }
    spent.remove("/api/v3/exchangeInfo");
    let total: u32 = spent.values().sum();
    println!("{spent:?}: {total} of about 6000");
    assert!(spent.len() == 6 && total > 2400 && spent.values().all(|share| *share > total / 9));
    assert_eq!((rig.sim.score(Binance).throttled, rig.sim.neighbour(Binance).refused), (0, 0));
}

#[test]
#[ignore = "needs Python with freqtrade"]
fn freqtrade_trades_in_its_dry_run_mode() {
    let rig = Rig::new(Sim::builder());
    let (_running, bot) = start(&rig, Binance, &rig.public(Binance, ANY_PORT));
    let freqtrade = run(&rig, "MOORLINE_FREQTRADE_PYTHON", "tests/clients/gateway_freqtrade.py", &url(&bot));
    // It takes a while to import.
    for milestone in
        ["freqtrade", "Changing state to: RUNNING", "Long signal found", "LIMIT_BUY has been fulfilled"]
    {
        eventually(milestone, || freqtrade.stderr().contains(milestone));
    }
    eventually("it streams candles", || {
        rig.sim
            .sockets(Binance)
            .iter()
            .any(|socket| socket.topics.iter().any(|topic| topic == "btcusdt@kline_1m"))
    });
    assert!(!freqtrade.stderr().contains("left loopback") && !freqtrade.stderr().contains(" - ERROR - "));
    assert!(!arrived(&rig, Binance, "/api/v3/klines").is_empty() && rig.sim.orders(Binance).is_empty());
    assert_eq!(rig.sim.score(Binance).throttled, 0);
}

#[test]
#[ignore = "needs Python"]
fn two_copies_of_the_permit_example_share_a_limit() {
    let rig = Rig::new(Sim::builder().quiet());
    let (_running, bot) = start(&rig, Upbit, &rig.public(Upbit, ANY_PORT));
    let arguments = format!("{} {}", url(&bot), rig.sim.url());
    let copies = [(); 2].map(|()| run(&rig, "MOORLINE_PYTHON", "examples/permits.py", &arguments));
    assert_eq!(copies.map(|mut copy| copy.wait()), [Some(0); 2]);
    assert_eq!((arrived(&rig, Upbit, "/v1/ticker").len(), rig.sim.score(Upbit).throttled), (60, 0));
}
