//! The origin's REST calls.

use std::borrow::Cow;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{State, lock};
use crate::rig::tape::{now_ms, symbol};

/// The price in every reply about the symbol or the order with this number.
pub fn price_of(number: usize) -> u64 {
    1 + 7 * number as u64
}

pub(super) fn catalog(symbols: usize) -> String {
    let limit = |kind: &str, interval: &str, count: u32| json!({"rateLimitType": kind, "interval": interval, "intervalNum": count, "limit": 2_000_000_000});
    let listing = |name: String| {
        json!({
            "symbol": name, "status": "TRADING", "baseAsset": name.strip_suffix("USDT"), "baseAssetPrecision": 8,
            "quoteAsset": "USDT", "quotePrecision": 8, "quoteAssetPrecision": 8,
            "orderTypes": ["LIMIT", "LIMIT_MAKER", "MARKET"], "isSpotTradingAllowed": true, "permissionSets": [["SPOT"]],
            "filters": [
                {"filterType": "PRICE_FILTER", "minPrice": "0.00000001", "maxPrice": "1000000.00000000", "tickSize": "0.00000001"},
                {"filterType": "LOT_SIZE", "minQty": "0.00100000", "maxQty": "90000000.00000000", "stepSize": "0.00100000"},
                {"filterType": "NOTIONAL", "minNotional": "0.00000000", "maxNotional": "9000000.00000000"},
            ],
        })
    };
    let limits = [
        limit("REQUEST_WEIGHT", "MINUTE", 1),
        limit("ORDERS", "SECOND", 10),
        limit("ORDERS", "DAY", 1),
        limit("RAW_REQUESTS", "MINUTE", 5),
    ];
    let symbols: Value = (0..symbols).map(symbol).map(listing).collect();
    json!({"timezone": "UTC", "rateLimits": limits, "exchangeFilters": [], "symbols": symbols}).to_string()
}

fn order(symbol: &str, id: &str, client_id: &str, price: &str) -> String {
    let time = now_ms();
    format!(
        r#"{{"symbol":"{symbol}","orderId":{id},"orderListId":-1,"clientOrderId":"{client_id}","transactTime":{time},"price":"{price}","origQty":"1.00000000","executedQty":"0.00000000","cummulativeQuoteQty":"0.00000000","status":"EXPIRED","timeInForce":"IOC","type":"LIMIT","side":"BUY","fills":[]}}"#
    )
}

impl State {
    /// The whole reply to a call. No signature is checked, which would cost every client the same.
    pub(super) fn answer(&self, path: &str, params: &[u8]) -> Result<String> {
        let arrived = Instant::now();
        let params: Vec<_> = url::form_urlencoded::parse(params).collect();
        let find = |name: &str| params.iter().find(|(known, _)| known == name).map(|(_, value)| &**value);
        let param = |name: &str| find(name).with_context(|| format!("{path} lacks {name}"));
        let (weight, body): (_, Cow<'_, str>) = match (path, find("orderId")) {
            ("/api/v3/time", _) => (1, json!({"serverTime": now_ms()}).to_string().into()),
            ("/api/v3/exchangeInfo", _) => (20, self.catalog.as_str().into()),
            ("/api/v3/ticker/price", _) => {
                let name = param("symbol")?;
                let price = price_of(*self.numbers.get(name).context("no such symbol")?);
                (2, format!(r#"{{"symbol":"{name}","price":"{price}.00000000"}}"#).into())
            }
            ("/api/v3/order", Some(id)) => {
                param("signature")?;
                (4, order(param("symbol")?, id, "read", &price_of(id.parse()?).to_string()).into())
            }
            ("/api/v3/order", None) => {
                param("signature")?;
                self.orders.send((arrived, param("price")?.parse()?))?;
                let id = lock(&self.tape).sum.0.to_string();
                (0, order(param("symbol")?, &id, param("newClientOrderId")?, param("price")?).into())
            }
            _ => {
                eprintln!("origin: nothing is served at {path}");
                anyhow::bail!("an unknown path");
            }
        };
        let (minute, mut spent) = (now_ms() / 60_000, lock(&self.weight));
        *spent = (minute, weight + if spent.0 == minute { spent.1 } else { 0 });
        let (used, length) = (spent.1, body.len());
        Ok(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json;charset=UTF-8\r\nContent-Length: {length}\r\n\
             x-mbx-used-weight: {used}\r\nx-mbx-used-weight-1m: {used}\r\nCache-Control: no-cache\r\n\r\n{body}"
        ))
    }
}
