//! Loops real recordings. Only their ids and times change, so that each lap follows on from the last.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::read_to_string;
use std::path::Path;

use anyhow::{Context, Result};
use rust_decimal::Decimal;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::feed::{Exchange, Feed, Kind, Level, Traffic};

pub(super) fn feed(traffic: &Traffic, folder: &Path, now_ms: u64) -> Result<Feed> {
    let read = |name: &str| {
        read_to_string(folder.join(name)).with_context(|| format!("{name} is not in {folder:?}"))
    };
    if traffic.exchange == Exchange::Upbit {
        return upbit(traffic, &read("upbit-simple.frames.jsonl")?, now_ms);
    }
    let snapshots = serde_json::from_str(&read("binance-spot.depth-snapshots.json")?)?;
    binance(traffic, &read("binance-spot.frames.jsonl")?, snapshots)
}

fn binance(traffic: &Traffic, frames: &str, snapshots: BTreeMap<String, Value>) -> Result<Feed> {
    #[derive(Deserialize)]
    struct Frame<'a> {
        stream: &'a str,
        #[serde(borrow)]
        data: &'a RawValue,
    }
    let channel = if traffic.kind == Kind::Depth { "@depth" } else { "@bookTicker" };
    let frames = frames.lines().map(serde_json::from_str).collect::<Result<Vec<Frame>, _>>()?;
    let payloads = frames.iter().filter(|frame| frame.stream.contains(channel)).map(|frame| frame.data.get());
    let mut feed = Feed { symbols: snapshots.keys().cloned().collect(), ..Feed::default() };
    let mut books = HashMap::new();
    for (symbol, snapshot) in &snapshots {
        let id = snapshot["lastUpdateId"].as_u64().context("a snapshot has no id")?;
        books.insert(
            &symbol[..],
            (id, [levels(&snapshot["bids"])?, levels(&snapshot["asks"])?].map(BTreeMap::from_iter)),
        );
        feed.snapshots.extend((traffic.kind == Kind::Depth).then(|| snapshot.clone()));
    }
    for payload in payloads.cycle().take(traffic.messages as usize) {
        let fields: Value = serde_json::from_str(payload)?;
        let (id, [bids, asks]) =
            fields["s"].as_str().and_then(|symbol| books.get_mut(symbol)).context("no snapshot")?;
        *id += 1;
        feed.flood.push(renumber(&renumber(payload, "U", *id), "u", *id));
        if traffic.kind == Kind::Depth {
            for (side, name) in [(&mut *bids, "b"), (&mut *asks, "a")] {
                for (price, size) in levels(&fields[name])? {
                    if size.is_zero() {
                        side.remove(&price)
                    } else {
                        side.insert(price, size)
                    };
                }
            }
            let best = bids.last_key_value().into_iter().chain(asks.first_key_value());
            best.for_each(|(price, size)| feed.sums.add((*price, *size)));
            feed.sums.levels += bids.len() + asks.len();
        } else {
            for (price, size) in [("b", "B"), ("a", "A")] {
                feed.sums.add(serde_json::from_value([fields[price].clone(), fields[size].clone()].into())?);
            }
        }
    }
    Ok(feed)
}

fn levels(side: &Value) -> Result<Vec<Level>> {
    Ok(serde_json::from_value(side.clone())?)
}

fn upbit(traffic: &Traffic, frames: &str, now_ms: u64) -> Result<Feed> {
    type Object<'a> = HashMap<&'a str, &'a RawValue>;
    let level = |object: &Object, price: &str, size: &str| -> Result<Level> {
        let number =
            |name: &str| object[name].get().parse().or_else(|_| Decimal::from_scientific(object[name].get()));
        Ok((number(price)?, number(size)?))
    };
    let kind = if traffic.kind == Kind::Trade { r#""ty":"trade""# } else { r#""ty":"orderbook""# };
    let (mut feed, mut symbols) = (Feed::default(), BTreeSet::new());
    let frames = frames.lines().filter(|frame| frame.contains(kind)).cycle();
    for (frame, time) in frames.zip(now_ms..now_ms + traffic.messages) {
        let object: Object = serde_json::from_str(frame)?;
        symbols.insert(object["cd"].get().trim_matches('"'));
        let frame = renumber(&renumber(&renumber(frame, "tms", time), "ttms", time), "sid", time * 1000);
        feed.flood.push(frame.replace("SNAPSHOT", "REALTIME"));
        if traffic.kind == Kind::Trade {
            feed.sums.add(level(&object, "tp", "tv")?);
        } else {
            let rows: Vec<Object> = serde_json::from_str(object["obu"].get())?;
            let side =
                |price, size| rows.iter().map(|row| level(row, price, size)).collect::<Result<Vec<_>>>();
            let sides = [side("bp", "bs")?, side("ap", "as")?];
            feed.sums.add_book(sides.map(|side| side.into_iter().filter(|level| !level.1.is_zero())));
        }
    }
    feed.symbols = symbols.into_iter().map(String::from).collect();
    Ok(feed)
}

/// Replaces a member's whole number, and leaves every other byte as it was recorded.
fn renumber(text: &str, key: &str, number: u64) -> String {
    let Some((before, after)) = text.split_once(&format!("\"{key}\":")) else { return text.into() };
    format!("{before}\"{key}\":{number}{}", after.trim_start_matches(|c: char| c.is_ascii_digit()))
}
