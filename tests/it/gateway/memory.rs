//! What waits for bots is bounded, as the real binary's resident memory shows.

#![cfg(target_os = "linux")]

use moorline::sim::Venue::{Binance, Upbit};
use moorline::sim::{RestFault, Sockets};

use super::bot::Bot;
use super::streams::{emit, next_ids, trades};
use super::{ANY_PORT, arrived, quiet, run_binary};
use crate::support::{Process, Rig, eventually};

const REPLY: usize = 16 << 20;
const EXCHANGE_INFO: &str = "/api/v3/exchangeInfo";

/// `VmRSS` is the resident memory now, and `VmHWM` its peak.
fn megabytes(process: &Process, figure: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(figure)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024 / 1_000_000
}

/// The binary, in front of a venue whose next replies for `exchangeInfo` are large.
fn with_large_replies(rig: &Rig) -> (Process, Bot) {
    rig.write(&rig.public(Binance, &format!("{ANY_PORT}\ntimeout = '60s'")));
    let (process, bot) = run_binary(rig);
    assert_eq!(bot.get("/api/v3/ping").status, 200);
    rig.sim.script(Binance, "GET", EXCHANGE_INFO, 200, RestFault::reply(200, &[], " ".repeat(REPLY)));
    (process, bot)
}

#[track_caller]
fn assert_bounded_and_given_back(process: &Process, before: u64) {
    let peak = megabytes(process, "VmHWM");
    println!("resident: {before} MB before, {peak} MB at the peak");
    assert!(peak < before + 256 + 150, "{peak} MB at the peak, from {before}");
    eventually("the memory goes back", || megabytes(process, "VmRSS") < before + 40);
    println!("resident: {} MB after", megabytes(process, "VmRSS"));
}

#[test]
fn replies_that_nobody_reads_are_bounded_and_their_callers_dropped() {
    let rig = quiet();
    let (process, bot) = with_large_replies(&rig);
    let before = megabytes(&process, "VmRSS");
    let ask = |number| bot.send("GET", &format!("{EXCHANGE_INFO}?symbol=S{number}"), "");
    let mut unread = Vec::new();
    for wave in 0..10 {
        unread.extend((0..10).map(|number| ask(10 * wave + number)));
        unread.iter().for_each(|call| call.await_answer());
    }
    assert_eq!(ask(100).answer().body.len(), REPLY, "one who reads is served");
    assert!(unread.remove(0).answer().body.len() < REPLY);
    assert!(process.stderr().contains("bot_closed"));
    drop(unread);
    assert_bounded_and_given_back(&process, before);
}

#[test]
fn thirty_bots_that_load_one_large_reply_are_all_served_and_the_memory_goes_back() {
    let rig = quiet();
    let (process, bot) = with_large_replies(&rig);
    let before = megabytes(&process, "VmRSS");
    // Some libraries show their key on every call, and those calls are not merged.
    for bot in [bot.with("x-mbx-apikey", "any"), bot] {
        rig.sim.clear_score(Binance);
        std::thread::scope(|scope| {
            for _ in 0..30 {
                scope.spawn(|| {
                    let answer = bot.get(EXCHANGE_INFO);
                    assert_eq!((answer.status, answer.body.len()), (200, REPLY));
                });
                std::thread::sleep(crate::support::ms(5));
            }
        });
    }
    assert_bounded_and_given_back(&process, before);
    assert!(arrived(&rig, Binance, EXCHANGE_INFO).len() < 30, "calls without a key share replies");
}

#[test]
fn sockets_and_replies_of_different_venues_share_the_bound() {
    let rig = quiet();
    let upbit_port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    rig.write(&(rig.public(Binance, ANY_PORT) + &rig.public(Upbit, &format!("gateway = '{upbit_port}'"))));
    let (process, binance) = run_binary(&rig);
    assert_eq!(binance.get("/api/v3/ping").status, 200);
    rig.sim.script(Binance, "GET", EXCHANGE_INFO, 15, RestFault::reply(200, &[], " ".repeat(REPLY)));
    let upbit = Bot::at(upbit_port);
    let mut fast = trades(&upbit, Upbit);
    let _slow = [(); 4].map(|()| trades(&upbit, Upbit));
    let _unread: Vec<_> = (0..15)
        .map(|number| binance.send("GET", &format!("{EXCHANGE_INFO}?symbol=S{number}"), ""))
        .inspect(|call| call.await_answer())
        .collect();
    rig.sim.pad_messages(Upbit, Sockets::All, 50, 200_000);
    for _ in 0..50 {
        let made = emit(&rig, Upbit, 1);
        assert_eq!(next_ids(&mut fast, 1), made);
    }
    eventually("a slow one gives way", || process.stderr().contains("slowest"));
}
