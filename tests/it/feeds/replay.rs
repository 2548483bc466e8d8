//! Recorded frames come out of `moorline watch --json` exact, over plain sockets and over TLS.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use moorline::Decimal;
use moorline::sim::{Sim, SimBuilder, Venue};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::support::{Process, Rig, eventually};

/// An object whose numbers are still the text that the venue sent.
type Raw = BTreeMap<String, Box<RawValue>>;
/// A symbol and then figures, without trailing zeros.
type Row = Vec<String>;

fn capture(name: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/captures").join(name);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn plain(text: &str) -> String {
    let text = text.trim_matches('"');
    let number = Decimal::from_str_exact(text).or_else(|_| Decimal::from_scientific(text));
    number.map_or(text.to_owned(), |number| number.normalize().to_string())
}

fn row(object: &Raw, keys: &[&str]) -> Row {
    keys.iter().map(|key| plain(object[*key].get())).collect()
}

/// The messages in `frames`, out of Binance's wrapper.
fn messages(frames: &str) -> impl Iterator<Item = Raw> {
    frames.lines().map(|line| {
        let outer: Raw = serde_json::from_str(line).unwrap();
        outer.get("data").map(|data| serde_json::from_str(data.get()).unwrap()).unwrap_or(outer)
    })
}

/// The trades and the quotes in `frames`.
fn expected(frames: &str) -> [Vec<Row>; 2] {
    let (mut trades, mut quotes) = (Vec::new(), Vec::new());
    for message in messages(frames) {
        let side =
            |key: &str, buy: &str| vec![if message[key].get() == buy { "buy" } else { "sell" }.to_owned()];
        match message.get("e").or(message.get("ty")).map(|kind| kind.get().trim_matches('"')) {
            Some("aggTrade") => {
                trades.push([row(&message, &["s", "a", "p", "q"]), side("m", "false")].concat())
            }
            Some("trade") => {
                trades.push([row(&message, &["cd", "sid", "tp", "tv"]), side("ab", "\"BID\"")].concat())
            }
            Some("orderbook") => {
                let levels: Vec<Raw> = serde_json::from_str(message["obu"].get()).unwrap();
                quotes.push([row(&message, &["cd"]), row(&levels[0], &["bp", "bs", "ap", "as"])].concat());
            }
            None => quotes.push(row(&message, &["s", "b", "B", "a", "A"])),
            Some(_) => {}
        }
    }
    [trades, quotes]
}

fn watch(rig: &Rig, venue: Venue, channel: &str, rows: &[Row]) -> Process {
    let symbols: BTreeSet<_> = rows.iter().map(|row| row[0].as_str()).collect();
    rig.command(&format!("watch {} {channel} {} --json", venue.name(), Vec::from_iter(symbols).join(" ")))
}

fn over_tls(sim: SimBuilder) -> Rig {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let rig = Rig::new(sim.tls(certified.cert.pem(), certified.signing_key.serialize_pem()));
    std::fs::write(rig.folder().join("ca.pem"), certified.cert.pem()).unwrap();
    rig
}

/// Returns how many trades and quotes there were.
fn assert_exact(venue: Venue, frames: &str, tls: bool) -> [usize; 2] {
    let sim = Sim::builder().replay(frames);
    let rig = if tls { over_tls(sim) } else { Rig::new(sim) };
    rig.write(&rig.public(venue, if tls { "ca_file = \"ca.pem\"" } else { "" }));
    let [trades, quotes] = expected(frames);
    let kinds = [
        ("trade", trades, ["symbol", "id", "price", "size", "side"]),
        ("quote", quotes, ["symbol", "bid", "bid_size", "ask", "ask_size"]),
    ];
    kinds.map(|(kind, rows, keys)| {
        let process = watch(&rig, venue, &format!("{kind}s"), &rows);
        let printed = || -> Vec<Row> {
            let lines = process.json().into_iter().filter(|line| line["type"] == kind);
            lines.map(|line| keys.map(|key| plain(line[key].as_str().unwrap())).into()).collect()
        };
        eventually("every frame is printed", || printed().len() >= rows.len());
        assert_eq!(printed(), rows);
        assert!(!process.stdout().contains("\"gap\"") && !process.stderr().contains("undecodable"));
        rows.len()
    })
}

#[test]
#[ignore = "needs ../shared/captures"]
fn recorded_binance_trades_and_quotes_are_exact() {
    assert_eq!(assert_exact(Venue::Binance, &capture("binance-spot.frames.jsonl"), false), [2, 84]);
}

#[test]
#[ignore = "needs ../shared/captures"]
fn recorded_upbit_trades_and_quotes_are_exact() {
    assert_eq!(assert_exact(Venue::Upbit, &capture("upbit-simple.frames.jsonl"), false), [134, 90]);
}

#[test]
#[ignore = "needs ../shared/captures"]
fn recorded_traffic_is_exact_over_tls() {
    assert_eq!(assert_exact(Venue::Binance, &capture("binance-spot.frames.jsonl"), true), [2, 84]);
    assert_eq!(assert_exact(Venue::Upbit, &capture("upbit-simple.frames.jsonl"), true), [134, 90]);
}

#[test]
#[ignore = "needs ../shared/captures"]
fn recorded_binance_books_match_the_venues_quotes_in_all_26_places() {
    let frames = capture("binance-spot.frames.jsonl");
    let rig = Rig::new(
        Sim::builder().replay(&frames).depth_snapshots(capture("binance-spot.depth-snapshots.json")),
    );
    let (diffs, others): (Vec<_>, Vec<_>) = messages(&frames).partition(|message| message.contains_key("U"));
    let ends: Vec<_> = diffs.iter().map(|diff| row(diff, &["s", "u"])).collect();
    let quotes = others.iter().filter(|message| !message.contains_key("e"));
    let places: Vec<_> = quotes
        .map(|quote| row(quote, &["s", "u", "b", "B", "a", "A"]))
        .filter(|quote| ends.iter().any(|end| end[..] == quote[..2]))
        .collect();
    assert_eq!(places.len(), 26);

    let running = rig.start(&rig.public(Venue::Binance, ""));
    let mut watcher = super::watcher::Watcher::new(&running, Venue::Binance, "books");
    watcher.client.subscribe("binance", moorline::Channel::Book, ends.iter().map(|end| &end[0]));
    let mut matched = BTreeSet::new();
    watcher.until("a book at each place", |event| {
        if let moorline::Event::Book(book) = event
            && let Some(quote) =
                places.iter().find(|at| at[0] == book.symbol && at[1] == book.sequence.to_string())
        {
            let (bid, ask) = (book.bids.best().unwrap(), book.asks.best().unwrap());
            assert_eq!(
                [bid.price, bid.size, ask.price, ask.size].map(|top| plain(&top.to_string())),
                quote[2..]
            );
            matched.insert(quote);
        }
        matched.len() == 26
    });
}

const MADE_UP_BINANCE: &str = r#"{"stream":"abcusdt@aggTrade","data":{"e":"aggTrade","E":5,"s":"ABCUSDT","a":7,"p":"0.00000123","q":"90000000000.5","f":1,"l":2,"T":4,"m":true}}
{"stream":"abcusdt@bookTicker","data":{"u":9,"s":"ABCUSDT","b":"0.10000000","B":"3.00000001","a":"0.30000000","A":"7"}}
{"stream":"abcusdt@aggTrade","data":{"e":"aggTrade","E":6,"s":"ABCUSDT","a":8,"p":"60000.10","q":"0.3","f":3,"l":3,"T":6,"m":false}}"#;

/// Exponents, and ids past 2^53 that go backwards.
const MADE_UP_UPBIT: &str = r#"{"ty":"trade","cd":"BTC-ABC","tms":9,"ttms":8,"tp":4.2E-7,"tv":12345678901.00000001,"ab":"ASK","sid":17960877301250003,"st":"REALTIME"}
{"ty":"trade","cd":"BTC-ABC","tms":9,"ttms":8,"tp":9.0E7,"tv":7.5e-05,"ab":"BID","sid":17960877301250001,"st":"REALTIME"}
{"ty":"orderbook","cd":"BTC-ABC","tms":9,"obu":[{"ap":4.3E-7,"bp":4.2E-7,"as":0.1,"bs":2}],"st":"REALTIME"}"#;

#[test]
fn made_up_frames_are_exact_over_tls() {
    assert_eq!(assert_exact(Venue::Binance, MADE_UP_BINANCE, true), [2, 1]);
    assert_eq!(assert_exact(Venue::Upbit, MADE_UP_UPBIT, true), [2, 1]);
}

#[test]
fn a_certificate_that_nobody_vouches_for_is_refused() {
    let rig = over_tls(Sim::builder());
    rig.write(&rig.public(Venue::Upbit, ""));
    let process = rig.command("watch upbit trades KRW-BTC --json");
    eventually("the dial fails", || {
        process.stderr().lines().any(|line| line.contains("dial_failed") && line.contains("certificate"))
    });
    assert!(process.json().iter().all(|line: &Value| line["type"] == "feed"));
    assert_eq!(rig.sim.score(Venue::Upbit).dials, 0);
}
