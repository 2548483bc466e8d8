//! A read costs the same number of allocations however many trades or quotes it brings.
//!
//! It is a program of its own, with one test, since the count covers every thread.

use std::alloc::System;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use moorline::Settings;
use moorline::prelude::*;
use serde_json::{Value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tungstenite::WebSocket;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Both fit one read.
const SMALL: u64 = 2;
const LARGE: u64 = 200;

struct Case {
    venue: &'static str,
    symbol: &'static str,
    channel: Channel,
    /// `#` stands for an id.
    message: &'static str,
}

/// Says when an event with a size of 9 comes, which ends a batch.
struct Listener(&'static Case, SyncSender<()>);

impl Listener {
    fn hear(&self, size: Decimal) {
        if size == 9.into() {
            self.1.send(()).unwrap();
        }
    }
}

impl Strategy for Listener {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe(self.0.venue, self.0.channel, [self.0.symbol]);
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        self.hear(trade.size);
    }

    fn on_quote(&mut self, quote: &Quote, _: &mut Context) {
        self.hear(quote.bid_size);
    }
}

/// Turns REST calls away until a socket has subscribed.
fn subscribed(listener: &TcpListener) -> WebSocket<TcpStream> {
    let mut socket =
        listener.incoming().find_map(|socket| tungstenite::accept(socket.unwrap()).ok()).unwrap();
    socket.get_ref().set_nodelay(true).unwrap();
    loop {
        let Ok(command) = serde_json::from_slice::<Value>(&socket.read().unwrap().into_data()) else {
            continue;
        };
        if command["method"] == "SUBSCRIBE" || command[1]["method"] == "LIST_SUBSCRIPTIONS" {
            let answer = json!({ "id": command["id"], "ticket": command[0]["ticket"] });
            socket.send(answer.to_string().into()).unwrap();
            return socket;
        }
    }
}

/// The fewest allocations that a small and a large batch took. Timers add some to other rounds.
fn allocations(case: &'static Case) -> [usize; 2] {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let (state, url) = (json!(folder.path()), listener.local_addr().unwrap());
    let toml = format!(
        "state_dir = {state}\n[venues.{}]\nurl = 'http://{url}'\nstream.pong_within = '1m'",
        case.venue
    );
    let (heard, ends) = mpsc::sync_channel(1);
    let runtime = Runtime::new(Settings::parse(&toml).unwrap());
    let _running = runtime.strategy("listener", move || Listener(case, heard.clone())).start().unwrap();
    let (mut socket, mut ids, mut fewest) = (subscribed(&listener), 1_700_000_000_000_u64.., [usize::MAX; 2]);
    for round in 0..60 {
        let mut bytes = Vec::new();
        for (left, id) in (0..[SMALL, LARGE][round % 2]).rev().zip(&mut ids) {
            let text =
                case.message.replace('#', &id.to_string()).replace('?', if left == 0 { "9" } else { "1" });
            Frame::message(text, OpCode::Data(Data::Text), true).format(&mut bytes).unwrap();
        }
        let region = Region::new(ALLOCATOR);
        socket.get_mut().write_all(&bytes).unwrap();
        ends.recv_timeout(Duration::from_secs(60)).unwrap();
        // What follows the callback belongs to this batch too.
        std::thread::sleep(Duration::from_millis(5));
        let made = region.change();
        fewest[round % 2] = fewest[round % 2].min(made.allocations + made.reallocations);
    }
    fewest
}

#[test]
fn allocations_do_not_grow_with_the_trades_or_quotes_in_a_batch() {
    const CASES: &[Case] = &[
        Case {
            venue: "binance",
            symbol: "BTCUSDT",
            channel: Channel::Trades,
            message: r#"{"e":"aggTrade","s":"BTCUSDT","a":#,"p":"60000.10","q":"?","T":#,"m":true}"#,
        },
        Case {
            venue: "binance",
            symbol: "BTCUSDT",
            channel: Channel::Quotes,
            message: r#"{"u":#,"s":"BTCUSDT","b":"60000.10","B":"?","a":"60000.20","A":"1"}"#,
        },
        Case {
            venue: "upbit",
            symbol: "KRW-BTC",
            channel: Channel::Trades,
            message: r#"{"ty":"trade","cd":"KRW-BTC","ttms":#,"tp":9.0E7,"tv":?,"ab":"BID","sid":#}"#,
        },
        Case {
            venue: "upbit",
            symbol: "KRW-BTC",
            channel: Channel::Quotes,
            message: r#"{"ty":"orderbook","cd":"KRW-BTC","tms":#,"obu":[{"ap":2,"bp":1,"as":0.4,"bs":?}]}"#,
        },
    ];
    for case in CASES {
        let [small, large] = allocations(case);
        assert!(small > 0 && large <= small, "{} {}: {small} and {large}", case.venue, case.channel);
    }
}
