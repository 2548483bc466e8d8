//! The REST calls that a client makes before it streams.

use serde_json::{Value, json};

use super::{Exchange, Venue, now_ms};
use crate::wire::Request;

/// `None` for a path that is not served.
pub(super) fn answer(request: &Request, venue: &Venue) -> Option<Value> {
    let symbols = venue.feed.symbols.iter();
    Some(match request.path.as_str() {
        "/api/v3/time" => json!({"serverTime": now_ms()}),
        "/api/v3/exchangeInfo" => exchange_info(symbols.map(|symbol| listing(symbol)).collect()),
        "/api/v3/depth" => {
            let index = symbols
                .clone()
                .position(|symbol| request.param("symbol").is_some_and(|named| named == **symbol))?;
            venue.record(|progress| progress.snapshots_fetched += 1);
            venue.feed.snapshots.get(index)?.clone()
        }
        "/v1/market/all" => symbols.map(|symbol| json!({"market": symbol})).collect(),
        "/oauth2/Approval" => json!({"approval_key": "approval"}),
        "/oauth2/token" if venue.traffic.exchange == Exchange::Kiwoom => {
            json!({"return_code": 0, "token": "token", "expires_dt": "20991231000000"})
        }
        "/oauth2/token" | "/oauth2/tokenP" => json!({"access_token": "token", "expires_in": 86_400}),
        "/stock/etc" => {
            let rows: Value = symbols.map(|symbol| json!({"shcode": symbol, "gubun": "1"})).collect();
            json!({"rsp_cd": "00000", "t8436OutBlock": rows})
        }
        _ => return None,
    })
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

/// Nothing is traded, so only the name matters.
fn listing(symbol: &str) -> Value {
    let (tick, step) = ("0.00000001", "0.00000001");
    json!({
        "symbol": symbol,
        "status": "TRADING",
        "baseAsset": symbol,
        "baseAssetPrecision": 8,
        "quoteAsset": "USDT",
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
