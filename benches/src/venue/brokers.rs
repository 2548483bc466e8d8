//! Generates the brokers' messages from a seed, with the fields that their guides list.

use std::fmt::Display;

use fastrand::Rng;

use super::feed::{Exchange, Feed, Kind, Traffic};
use super::market::up_to_digits;

const PRICES: [u64; 4] = [70_100, 1_235, 485_000, 9_870];
const CLOCK: &str = "101502";

/// Prices and sizes, best first: the asks, then the bids.
type Ladder = [[(u64, u64); 10]; 2];

struct Print {
    price: u64,
    size: u64,
    volume: u64,
    sold: bool,
}

pub(super) fn feed(traffic: &Traffic) -> Feed {
    let (mut rng, mut feed) = (Rng::with_seed(traffic.seed), Feed::default());
    feed.symbols = (0..traffic.symbols).map(|index| format!("{:06}", 5930 + 1730 * index)).collect();
    let mut volumes = vec![0; traffic.symbols];
    for _ in 0..traffic.messages {
        let pick = rng.usize(..traffic.symbols);
        let (symbol, mid) = (&feed.symbols[pick], PRICES[pick % PRICES.len()]);
        feed.flood.push(if traffic.kind == Kind::Trade {
            let (price, size) = (mid + rng.u64(..50), up_to_digits(&mut rng, 1, 4));
            feed.sums.add((price.into(), size.into()));
            volumes[pick] += size;
            trade(
                traffic.exchange,
                symbol,
                mid,
                &Print { price, size, volume: volumes[pick], sold: rng.bool() },
            )
        } else {
            let ladder: Ladder = [1, -1].map(|way| {
                std::array::from_fn(|depth| {
                    (mid.saturating_add_signed(way * (depth as i64 + 1)), up_to_digits(&mut rng, 1, 6))
                })
            });
            feed.sums.add_book(
                ladder.map(|side| side.into_iter().map(|(price, size)| (price.into(), size.into()))),
            );
            book(traffic.exchange, symbol, &ladder)
        });
    }
    feed
}

fn trade(
    exchange: Exchange,
    symbol: &str,
    open: u64,
    &Print { price, size, volume, sold }: &Print,
) -> String {
    let (high, ask, change, value) = (open + 50, price + 1, price - open, volume * price);
    let sign = if sold { '-' } else { '+' };
    match exchange {
        Exchange::Kis => format!(
            "0|H0STCNT0|001|{symbol}^{CLOCK}^{price}^2^{change}^0.31^{open}.52^{open}^{high}^{open}^{ask}^{price}^{size}^{volume}^{value}^4127^5302^1175^128.47^{volume}^{volume}^{}^0.56^41.07^090001^2^{change}^093112^5^-{change}^090417^2^{change}^20270104^20^N^18233^20419^311870^402113^0.05^{volume}^103.82^0^^{open}^2",
            if sold { 5 } else { 1 }
        ),
        Exchange::Kiwoom => format!(
            r#"{{"data":[{{"values":{{"20":"{CLOCK}","10":"+{price}","11":"+{change}","12":"+0.31","27":"+{ask}","28":"+{price}","15":"{sign}{size}","13":"{volume}","14":"{}","16":"+{open}","17":"+{high}","18":"-{open}","25":"2","228":"128.47","290":"2","9081":"KRX"}},"type":"0B","name":"주식체결","item":"{symbol}"}}],"trnm":"REAL"}}"#,
            value / 1_000_000
        ),
        _ => format!(
            r#"{{"header":{{"tr_cd":"S3_","tr_key":"{symbol}"}},"body":{{"shcode":"{symbol}","chetime":"{CLOCK}","price":"{price}","cvolume":"{size}","cgubun":"{sign}","volume":"{volume}","value":"{}","sign":"2","change":"{change}","drate":"0.31","open":"{open}","high":"{high}","low":"{open}","offerho":"{ask}","bidho":"{price}","cpower":"128.47","status":"00","exchname":"KRX"}}}}"#,
            value / 1_000_000
        ),
    }
}

fn book(exchange: Exchange, symbol: &str, ladder: &Ladder) -> String {
    let [ask_total, bid_total] = ladder.map(|side| side.iter().map(|level| level.1).sum::<u64>());
    let levels = || ladder.iter().flatten().copied();
    let members = |each: &dyn Fn(usize, usize, u64, u64) -> String| {
        let numbered =
            levels().enumerate().map(|(index, (price, size))| each(index / 10, index % 10 + 1, price, size));
        joined(numbered, ",")
    };
    match exchange {
        Exchange::Kis => {
            let figures = joined(levels().map(|level| level.0).chain(levels().map(|level| level.1)), "^");
            format!(
                "0|H0STASP0|001|{symbol}^{CLOCK}^0^{figures}^{ask_total}^{bid_total}^0^0^0^0^0^-100.00^5^-100.00^904211^12^-7^0^0^0^0^0^0^2"
            )
        }
        Exchange::Kiwoom => {
            let members = members(&|side, depth, price, size| {
                let field = 40 + 10 * side + depth;
                format!(r#""{field}":"+{price}","{}":"{size}","{}":"0""#, field + 20, field + 40)
            });
            format!(
                r#"{{"data":[{{"values":{{"21":"{CLOCK}",{members},"121":"{ask_total}","125":"{bid_total}","23":"0","24":"0"}},"type":"0D","name":"주식호가잔량","item":"{symbol}"}}],"trnm":"REAL"}}"#
            )
        }
        _ => {
            let members = members(&|side, depth, price, size| {
                let side = ["offer", "bid"][side];
                format!(r#""{side}ho{depth}":"{price}","{side}rem{depth}":"{size}""#)
            });
            format!(
                r#"{{"header":{{"tr_cd":"H1_","tr_key":"{symbol}"}},"body":{{"shcode":"{symbol}","hotime":"{CLOCK}",{members},"totofferrem":"{ask_total}","totbidrem":"{bid_total}","donsigubun":"1"}}}}"#
            )
        }
    }
}

fn joined(parts: impl Iterator<Item = impl Display>, separator: &str) -> String {
    Vec::from_iter(parts.map(|part| part.to_string())).join(separator)
}
