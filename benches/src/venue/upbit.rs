//! Generates Upbit's messages from a seed, in its default format.

use fastrand::Rng;
use rust_decimal::Decimal;

use super::feed::{Feed, Kind, Level, Traffic};
use super::market::{Market, Units, markets};

const BOOK_LEVELS: u64 = 30;

pub(super) fn feed(traffic: &Traffic, now_ms: u64) -> Feed {
    let (mut rng, mut feed) = (Rng::with_seed(traffic.seed), Feed::default());
    let markets: Vec<_> = markets(traffic.symbols).collect();
    feed.symbols = markets.iter().map(|market| format!("KRW-{}", market.base)).collect();
    for index in 0..traffic.messages {
        let pick = rng.usize(..markets.len());
        let (market, code, time) = (&markets[pick], &feed.symbols[pick], now_ms + index);
        let distances = if traffic.kind == Kind::Trade { 1 } else { BOOK_LEVELS };
        let [bids, asks] = [-1, 1].map(|way| {
            Vec::from_iter((1..=distances).map(|distance| level(market, way * distance as i64, &mut rng)))
        });
        feed.flood.push(if traffic.kind == Kind::Trade {
            let (price, size) = level(market, rng.i64(-50..50), &mut rng);
            feed.sums.add((price, size));
            let ((bid, bid_size), (ask, ask_size)) = (bids[0], asks[0]);
            let (side, id, close) = (if rng.bool() { "BID" } else { "ASK" }, time * 10_000, market.mid);
            format!(
                r#"{{"type":"trade","code":"{code}","timestamp":{time},"trade_date":"2027-01-04","trade_time":"01:15:30","trade_timestamp":{time},"trade_price":{price},"trade_volume":{size},"ask_bid":"{side}","prev_closing_price":{close},"change":"RISE","change_price":{},"sequential_id":{id},"best_ask_price":{ask},"best_ask_size":{ask_size},"best_bid_price":{bid},"best_bid_size":{bid_size},"stream_type":"REALTIME"}}"#,
                market.tick
            )
        } else {
            feed.sums.add_book([bids.iter().copied(), asks.iter().copied()]);
            let row = |((bid, bid_size), (ask, ask_size)): (&Level, &Level)| {
                format!(r#"{{"ask_price":{ask},"bid_price":{bid},"ask_size":{ask_size},"bid_size":{bid_size}}}"#)
            };
            let rows = Vec::from_iter(bids.iter().zip(&asks).map(row)).join(",");
            let [bid_total, ask_total] = [bids, asks].map(|side| side.iter().map(|level| level.1).sum::<Decimal>());
            format!(
                r#"{{"type":"orderbook","code":"{code}","timestamp":{time},"total_ask_size":{ask_total},"total_bid_size":{bid_total},"orderbook_units":[{rows}],"stream_type":"REALTIME","level":0}}"#
            )
        });
    }
    feed
}

/// Upbit does not pad its numbers.
fn level(market: &Market, ticks: i64, rng: &mut Rng) -> Level {
    let price = Units(market.mid.0.saturating_add_signed(ticks * market.tick.0 as i64));
    (Decimal::from(price).normalize(), Decimal::from(market.quantity(rng)).normalize())
}
