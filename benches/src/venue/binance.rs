//! Generates Binance's payloads from a seed.

use std::fmt::Write;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use super::feed::{Feed, Kind, Sums, Traffic};
use super::market::{Market, Units, markets, up_to_digits};

/// Every symbol's snapshot has this update id. A depth event belongs to the flood if its id is greater.
const SNAPSHOT_ID: u64 = 71_234_567_890;
/// Prices on each side of a book. No more than the default `limit`, so every client gets the same book.
const BOOK_LEVELS: usize = 100;
const LEVELS_PER_DIFF: usize = 20;
const MESSAGES_PER_MS: u64 = 1_000;

pub(super) fn feed(traffic: &Traffic, now_ms: u64) -> Result<Feed> {
    let (mut rng, mut feed) = (Rng::with_seed(traffic.seed), Feed::default());
    let mut symbols: Vec<_> =
        markets(traffic.symbols).map(|market| Symbol::new(market, rng.fork())).collect();
    for symbol in &mut symbols {
        feed.symbols.push(symbol.name.clone());
        if traffic.kind == Kind::Depth {
            feed.opening.push(symbol.diff(SNAPSHOT_ID - 3, now_ms)?);
            feed.snapshots.push(symbol.snapshot());
        }
    }
    for index in 0..traffic.messages {
        let (symbol, time) = (&mut symbols[rng.usize(..traffic.symbols)], now_ms + index / MESSAGES_PER_MS);
        feed.flood.push(match traffic.kind {
            Kind::Trade => symbol.trade(time, &mut feed.sums),
            Kind::Quote => symbol.quote(&mut feed.sums),
            Kind::Depth => symbol.depth(time, &mut feed.sums)?,
        });
    }
    Ok(feed)
}

#[derive(Clone, Copy)]
enum Side {
    Bid,
    Ask,
}

struct Symbol {
    name: String,
    market: Market,
    rng: Rng,
    aggregate_id: u64,
    fill_id: u64,
    update_id: u64,
    /// The quantity at each distance from the middle, by side.
    book: [[u64; BOOK_LEVELS]; 2],
}

impl Symbol {
    fn new(market: Market, mut rng: Rng) -> Self {
        let aggregate_id = up_to_digits(&mut rng, 6, 10);
        let book = [(); 2].map(|()| [(); BOOK_LEVELS].map(|()| market.quantity(&mut rng).0));
        Self {
            name: format!("{}{}", market.base, market.quote),
            market,
            rng,
            aggregate_id,
            fill_id: aggregate_id * 2,
            update_id: SNAPSHOT_ID,
            book,
        }
    }

    fn price(&self, side: Side, distance: usize) -> Units {
        let offset = self.market.tick.0 * (distance as u64 + 1);
        match side {
            Side::Bid => Units(self.market.mid.0 - offset),
            Side::Ask => Units(self.market.mid.0 + offset),
        }
    }

    fn random_level(&mut self, side: Side, sums: &mut Sums) -> (Units, Units) {
        let distance = self.rng.usize(..BOOK_LEVELS);
        let (price, quantity) = (self.price(side, distance), self.market.quantity(&mut self.rng));
        sums.add((price.into(), quantity.into()));
        (price, quantity)
    }

    fn trade(&mut self, time: u64, sums: &mut Sums) -> String {
        let maker = self.rng.bool();
        let (price, quantity) = self.random_level(if maker { Side::Bid } else { Side::Ask }, sums);
        let first = self.fill_id + 1;
        self.fill_id += self.rng.u64(1..=4);
        self.aggregate_id += 1;
        let (symbol, id, last) = (&self.name, self.aggregate_id, self.fill_id);
        format!(
            r#"{{"e":"aggTrade","E":{time},"s":"{symbol}","a":{id},"p":"{price}","q":"{quantity}","f":{first},"l":{last},"T":{time},"m":{maker},"M":true}}"#
        )
    }

    fn quote(&mut self, sums: &mut Sums) -> String {
        let (bid, bid_size) = self.random_level(Side::Bid, sums);
        let (ask, ask_size) = self.random_level(Side::Ask, sums);
        self.update_id += self.rng.u64(1..=9);
        let (symbol, id) = (&self.name, self.update_id);
        format!(r#"{{"u":{id},"s":"{symbol}","b":"{bid}","B":"{bid_size}","a":"{ask}","A":"{ask_size}"}}"#)
    }

    fn depth(&mut self, time: u64, sums: &mut Sums) -> Result<String> {
        let first_id = self.update_id + 1;
        self.update_id += self.rng.u64(40..200);
        let json = self.diff(first_id, time)?;
        sums.add_book(
            [Side::Bid, Side::Ask]
                .map(|side| self.levels(side).map(|(price, size)| (price.into(), size.into()))),
        );
        Ok(json)
    }

    fn diff(&mut self, first_id: u64, time: u64) -> Result<String> {
        let (bids, asks) = (self.change(Side::Bid)?, self.change(Side::Ask)?);
        let (symbol, last_id) = (&self.name, self.update_id);
        Ok(format!(
            r#"{{"e":"depthUpdate","E":{time},"s":"{symbol}","U":{first_id},"u":{last_id},"b":[{bids}],"a":[{asks}]}}"#
        ))
    }

    /// Changes distinct levels, best first, and empties one in five.
    fn change(&mut self, side: Side) -> Result<String> {
        // The farthest level is left alone, so that a side is never empty.
        let mut distances = self.rng.choose_multiple(0..BOOK_LEVELS - 1, LEVELS_PER_DIFF);
        distances.sort_unstable();
        let mut json = String::new();
        for distance in distances {
            let size = if self.rng.u8(..5) == 0 { Units(0) } else { self.market.quantity(&mut self.rng) };
            self.book[side as usize][distance] = size.0;
            let comma = if json.is_empty() { "" } else { "," };
            write!(json, r#"{comma}["{}","{size}"]"#, self.price(side, distance))?;
        }
        Ok(json)
    }

    fn levels(&self, side: Side) -> impl Iterator<Item = (Units, Units)> {
        let held = self.book[side as usize].iter().enumerate().filter(|(_, size)| **size > 0);
        held.map(move |(distance, size)| (self.price(side, distance), Units(*size)))
    }

    fn snapshot(&self) -> Value {
        let side = |side| -> Vec<_> {
            self.levels(side).map(|(price, size)| [price.to_string(), size.to_string()]).collect()
        };
        json!({"lastUpdateId": self.update_id, "bids": side(Side::Bid), "asks": side(Side::Ask)})
    }
}
