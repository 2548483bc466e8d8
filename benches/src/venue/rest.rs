//! The REST calls that a client makes before it streams.

use serde_json::{Value, json};
use tungstenite::http::StatusCode;

use super::http::Request;
use super::market::{MARKETS, Market, market_index};
use super::{Venue, now_ms};

pub(super) fn answer(request: &Request, venue: &Venue) -> (StatusCode, Value) {
    let Some(named) = named_markets(request) else {
        return (StatusCode::BAD_REQUEST, json!({"code": -1121, "msg": "Invalid symbol."}));
    };
    let single = named.first().copied().filter(|_| request.query.contains_key("symbol"));
    let markets = named.iter().map(|&index| &MARKETS[index]);
    let body = match (request.path.as_str(), single) {
        ("/api/v3/ping", _) => json!({}),
        ("/api/v3/time", _) => json!({"serverTime": now_ms()}),
        ("/api/v3/exchangeInfo", _) => exchange_info(markets.map(listing).collect()),
        ("/api/v3/ticker/price", Some(index)) => price(&MARKETS[index]),
        ("/api/v3/ticker/price", None) => markets.map(price).collect(),
        ("/api/v3/depth", Some(index)) => {
            venue.record(|progress| progress.snapshots_fetched[index] = true);
            venue.feed.snapshots[index].clone()
        }
        (path, _) => {
            eprintln!("frame server: nothing is served at {path} with {:?}", request.query);
            return (StatusCode::NOT_FOUND, json!({}));
        }
    };
    (StatusCode::OK, body)
}

/// The markets that the query names, or all of them. `None` if one is not listed.
fn named_markets(request: &Request) -> Option<Vec<usize>> {
    let symbols = match (request.query.get("symbol"), request.query.get("symbols")) {
        (Some(symbol), _) => vec![symbol.clone()],
        (None, Some(list)) => serde_json::from_str(list).ok()?,
        (None, None) => return Some((0..MARKETS.len()).collect()),
    };
    symbols.iter().map(|symbol| market_index(symbol)).collect()
}

fn price(market: &Market) -> Value {
    json!({"symbol": market.symbol, "price": market.mid.to_string()})
}

fn exchange_info(symbols: Value) -> Value {
    let limit = |kind: &str, interval: &str, count: u32, limit: u32| json!({"rateLimitType": kind, "interval": interval, "intervalNum": count, "limit": limit});
    json!({
        "timezone": "UTC",
        "serverTime": now_ms(),
        "rateLimits": [
            limit("REQUEST_WEIGHT", "MINUTE", 1, 6_000),
            limit("ORDERS", "SECOND", 10, 100),
            limit("ORDERS", "DAY", 1, 200_000),
            limit("RAW_REQUESTS", "MINUTE", 5, 61_000),
        ],
        "exchangeFilters": [],
        "symbols": symbols,
    })
}

fn listing(market: &Market) -> Value {
    let (tick, step) = (market.tick.to_string(), market.step.to_string());
    json!({
        "symbol": market.symbol,
        "status": "TRADING",
        "baseAsset": market.base,
        "baseAssetPrecision": 8,
        "quoteAsset": market.quote,
        "quoteAssetPrecision": 8,
        "orderTypes": ["LIMIT", "LIMIT_MAKER", "MARKET"],
        "permissionSets": [["SPOT"]],
        "filters": [
            {"filterType": "PRICE_FILTER", "minPrice": tick, "maxPrice": "1000000.00000000", "tickSize": tick},
            {"filterType": "LOT_SIZE", "minQty": step, "maxQty": "90000000.00000000", "stepSize": step},
            {
                "filterType": "NOTIONAL",
                "minNotional": "0.00010000",
                "maxNotional": "9000000.00000000",
                "applyMinToMarket": true,
                "applyMaxToMarket": false,
                "avgPriceMins": 5,
            },
        ],
    })
}
