//! Public REST.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::{error, find_symbol, illegal, number, page, rate_limit, required, symbol, time_span};
use crate::core::candles::{Candle, DAY, Interval};
use crate::core::exchange::Exchange;
use crate::core::http::{Answer, Params, Reply};
use crate::core::json::{Object, array};
use crate::core::market::{Listing, Print, Side, Symbol, SymbolStatus};
use crate::core::units::{Units, decimal};

pub const MAX_PRICE: i64 = 1_000_000;
pub const MAX_SIZE: i64 = 9_000_000;
pub const MAX_VALUE: i64 = 9_000_000;

pub fn unsupported() -> Reply {
    error(400, -1020, "This operation is not supported.")
}

/// Single trades are numbered apart from aggregate ones, so that a client cannot mix the two up unnoticed.
pub fn raw_id(serial: u64) -> u64 {
    serial + 1_000_000
}

pub fn candle_interval(name: &str) -> Option<Interval> {
    let minutes = [("1m", 1), ("3m", 3), ("5m", 5), ("15m", 15), ("30m", 30), ("1d", 1_440), ("3d", 4_320)];
    let hours = [("1h", 60), ("2h", 120), ("4h", 240), ("6h", 360), ("8h", 480), ("12h", 720)];
    match name {
        "1s" => Some(Interval::Second),
        "1w" => Some(Interval::Week),
        "1M" => Some(Interval::Months(1)),
        _ => {
            minutes.iter().chain(&hours).find(|known| known.0 == name).map(|known| Interval::Minutes(known.1))
        }
    }
}

pub fn answer(exchange: &Exchange, name: &str, params: &Params) -> Answer {
    let one = || symbol(exchange, params).map(|index| &exchange.market.symbols[index]);
    match (name, &exchange.replay) {
        ("ping", _) => Reply::ok("{}"),
        ("time", _) => Reply::ok(json!({ "serverTime": exchange.now().millis })),
        ("exchangeInfo", _) => exchange_info(exchange, params),
        ("depth", Some(replay)) => Reply::ok(replay.snapshots.get(&one()?.name).ok_or_else(unsupported)?),
        (_, Some(_)) if name.starts_with("ticker") && params.get("symbol").is_some() => Err(unsupported()),
        (_, Some(_)) => Reply::ok("[]"),
        ("depth", _) => Reply::ok(depth(one()?, number(params, "limit")?.unwrap_or(100))),
        ("aggTrades", _) => trades(one()?, params, 0, |trade| format!("{{{}}}", aggregate_members(trade))),
        ("trades" | "historicalTrades", _) => trades(one()?, params, raw_id(0), single_trade),
        ("klines" | "uiKlines", _) => klines(one()?, params, exchange.market.time),
        ("avgPrice", _) => {
            let day = one()?.day();
            Reply::ok(json!({ "mins": 5, "price": average(&day), "closeTime": day.last_time }))
        }
        ("ticker/price", _) => tickers(exchange, params, |symbol| {
            Object::default().text("symbol", &symbol.name).text("price", decimal(symbol.last().price)).end()
        }),
        ("ticker/bookTicker", _) => tickers(exchange, params, |symbol| {
            best_quotes(Object::default().text("symbol", &symbol.name), symbol).end()
        }),
        ("ticker/24hr" | "ticker/tradingDay" | "ticker", _) => {
            tickers(exchange, params, |symbol| statistics(Object::default(), symbol))
        }
        _ => Err(unsupported()),
    }
}

fn chosen<'a>(exchange: &'a Exchange, params: &Params) -> Result<Vec<&'a Symbol>, Reply> {
    let names: Vec<String> = match (params.get("symbol"), params.get("symbols")) {
        (Some(_), Some(_)) => return Err(error(400, -1128, "Combination of optional parameters invalid.")),
        (Some(name), None) => vec![name.to_owned()],
        (None, Some(list)) if list.contains(' ') || list == "[]" => return Err(illegal("symbols")),
        (None, Some(list)) => serde_json::from_str(list).map_err(|_| illegal("symbols"))?,
        (None, None) => return Ok(exchange.market.listed().collect()),
    };
    names.iter().map(|name| Ok(&exchange.market.symbols[find_symbol(exchange, name)?])).collect()
}

fn tickers(exchange: &Exchange, params: &Params, render: impl Fn(&Symbol) -> String) -> Answer {
    let row = |symbol: &Symbol| match symbol.status {
        SymbolStatus::Break => zeroed(&render(symbol)),
        _ => render(symbol),
    };
    let rows = chosen(exchange, params)?.into_iter().map(row);
    Reply::ok(if params.get("symbol").is_some() { rows.collect() } else { array(rows) })
}

/// A ticker as it is after a day without trades.
fn zeroed(ticker: &str) -> String {
    let mut members: serde_json::Map<String, Value> = serde_json::from_str(ticker).unwrap_or_default();
    for (name, value) in &mut members {
        match name.as_str() {
            "symbol" | "openTime" | "closeTime" => {}
            "firstId" | "lastId" => *value = json!(-1),
            "count" => *value = json!(0),
            _ => *value = json!("0.00000000"),
        }
    }
    Value::from(members).to_string()
}

fn average(candle: &Candle) -> String {
    format!("{:.8}", decimal(candle.value).checked_div(decimal(candle.volume)).unwrap_or_default())
}

pub fn best_quotes(object: Object, symbol: &Symbol) -> Object {
    let (bid, ask) = (symbol.book.best(Side::Buy), symbol.book.best(Side::Sell));
    object
        .text("bidPrice/b", decimal(bid.0))
        .text("bidQty/B", decimal(bid.1))
        .text("askPrice/a", decimal(ask.0))
        .text("askQty/A", decimal(ask.1))
}

/// The 24-hour ticker, which the stream sends with short keys.
pub fn statistics(object: Object, symbol: &Symbol) -> String {
    let (day, last) = (symbol.day(), symbol.last());
    let change = decimal(day.close - day.open);
    let object = object
        .text("symbol/s", &symbol.name)
        .text("priceChange/p", change)
        .text(
            "priceChangePercent/P",
            format_args!("{:.3}", change * Decimal::ONE_HUNDRED / decimal(day.open)),
        )
        .text("weightedAvgPrice/w", average(&day))
        .text("prevClosePrice/x", decimal(day.open))
        .text("lastPrice/c", decimal(last.price))
        .text("lastQty/Q", decimal(last.size));
    day_range(best_quotes(object, symbol), &day)
        .raw("openTime/O", last.time - DAY)
        .raw("closeTime/C", last.time)
        .raw("firstId/F", raw_id(last.serial + 1 - day.trades))
        .raw("lastId/L", raw_id(last.serial))
        .raw("count/n", day.trades)
        .end()
}

pub fn day_range(object: Object, day: &Candle) -> Object {
    object
        .text("openPrice/o", decimal(day.open))
        .text("highPrice/h", decimal(day.high))
        .text("lowPrice/l", decimal(day.low))
        .text("volume/v", decimal(day.volume))
        .text("quoteVolume/q", decimal(day.value))
}

pub fn levels(levels: impl Iterator<Item = (Units, Units)>) -> String {
    array(levels.map(|(price, size)| format!(r#"["{}","{}"]"#, decimal(price), decimal(size))))
}

pub fn depth(symbol: &Symbol, limit: usize) -> String {
    let limit = if symbol.status == SymbolStatus::Break { 0 } else { limit };
    let side = |side| levels(symbol.book.levels(side).take(limit));
    let object = Object::default().raw("lastUpdateId", symbol.book.update_id);
    object.raw("bids", side(Side::Buy)).raw("asks", side(Side::Sell)).end()
}

/// The members that REST and the stream share, written in one go because this is the busiest message.
pub fn aggregate_members(trade: &Print) -> String {
    let (Print { id, time, .. }, raw) = (trade, raw_id(trade.serial));
    let (price, size, sold) = (decimal(trade.price), decimal(trade.size), trade.taker == Side::Sell);
    format!(r#""a":{id},"p":"{price}","q":"{size}","f":{raw},"l":{raw},"T":{time},"m":{sold},"M":true"#)
}

fn single_trade(trade: &Print) -> String {
    Object::default()
        .raw("id", raw_id(trade.serial))
        .text("price", decimal(trade.price))
        .text("qty", decimal(trade.size))
        .text("quoteQty", format_args!("{:.8}", decimal(trade.price) * decimal(trade.size)))
        .raw("time", trade.time)
        .raw("isBuyerMaker", trade.taker == Side::Sell)
        .raw("isBestMatch", true)
        .end()
}

fn trades(symbol: &Symbol, params: &Params, id_offset: u64, render: impl Fn(&Print) -> String) -> Answer {
    let (from, span) = (number::<u64>(params, "fromId")?, time_span(params)?);
    if from.is_some() && params.get("startTime").or(params.get("endTime")).is_some() {
        return Err(error(400, -1128, "Combination of optional parameters invalid."));
    }
    let tape = &symbol.tape;
    let start = tape.partition_point(|t| t.serial + id_offset < from.unwrap_or(0) || t.time < *span.start());
    let end = tape.partition_point(|trade| trade.time <= *span.end()).max(start);
    Reply::ok(array(page(params, "fromId", tape.range(start..end))?.into_iter().map(render)))
}

fn klines(symbol: &Symbol, params: &Params, now: i64) -> Answer {
    let interval = candle_interval(required(params, "interval")?)
        .ok_or_else(|| error(400, -1120, "Invalid interval."))?;
    let (series, span) = (symbol.series(interval), time_span(params)?);
    let first = if *span.start() > 0 { interval.period_at(span.start() - 1) + 1 } else { 0 };
    let periods = first.max(series.first)..=interval.period_at(now.min(*span.end()));
    let row = |period| {
        let candle = series.filled(period);
        let [open, high, low, close] = [candle.open, candle.high, candle.low, candle.close].map(decimal);
        let [volume, value, bought, paid] =
            [candle.volume, candle.value, candle.bought_volume, candle.bought_value].map(decimal);
        let (start, end, trades) = (candle.start, candle.end - 1, candle.trades);
        format!(
            r#"[{start},"{open}","{high}","{low}","{close}","{volume}",{end},"{value}",{trades},"{bought}","{paid}","0"]"#
        )
    };
    Reply::ok(array(page(params, "startTime", periods)?.into_iter().map(row)))
}

fn describe(name: &str, status: &str, listing: &Listing) -> String {
    let text = |units: Units| decimal(units).to_string();
    let whole = |number: i64| format!("{number}.00000000");
    let filters = json!([
        { "filterType": "PRICE_FILTER", "minPrice": text(listing.tick), "maxPrice": whole(MAX_PRICE),
          "tickSize": text(listing.tick) },
        { "filterType": "LOT_SIZE", "minQty": text(listing.step), "maxQty": whole(MAX_SIZE),
          "stepSize": text(listing.step) },
        { "filterType": "MARKET_LOT_SIZE", "minQty": text(0), "maxQty": whole(MAX_SIZE), "stepSize": text(0) },
        { "filterType": "NOTIONAL", "minNotional": text(listing.min_value), "applyMinToMarket": true,
          "maxNotional": whole(MAX_VALUE), "applyMaxToMarket": false, "avgPriceMins": 5 },
    ]);
    Object::default()
        .text("symbol", name)
        .text("status", status)
        .text("baseAsset", &listing.base)
        .raw("baseAssetPrecision", 8)
        .text("quoteAsset", &listing.quote)
        .raw("quotePrecision", 8)
        .raw("quoteAssetPrecision", 8)
        .raw("orderTypes", r#"["LIMIT","LIMIT_MAKER","MARKET"]"#)
        .raw("quoteOrderQtyMarketAllowed", true)
        .raw("isSpotTradingAllowed", true)
        .raw("isMarginTradingAllowed", false)
        .raw("filters", filters)
        .raw("permissions", "[]")
        .raw("permissionSets", r#"[["SPOT"]]"#)
        .end()
}

fn exchange_info(exchange: &Exchange, params: &Params) -> Answer {
    let symbols = chosen(exchange, params)?;
    let status = |symbol: &Symbol| if symbol.status == SymbolStatus::Break { "BREAK" } else { "TRADING" };
    let mut rows: Vec<_> =
        symbols.iter().map(|symbol| describe(&symbol.name, status(symbol), &symbol.listing)).collect();
    if params.get("symbol").or(params.get("symbols")).is_none() {
        let filler = describe("#USDT", "BREAK", &Listing { base: "#".into(), ..symbols[0].listing.clone() });
        let parts: Vec<&str> = filler.split('#').collect();
        rows.extend((0..exchange.faults.listing_size / filler.len()).map(|n| parts.join(&format!("PAD{n}"))));
    }
    let limits = ["weight", "orders", "orders_day", "raw_requests"].map(|name| rate_limit(exchange, name));
    let info = Object::default()
        .text("timezone", "UTC")
        .raw("serverTime", exchange.now().millis)
        .raw("rateLimits", Value::from(limits.to_vec()))
        .raw("exchangeFilters", "[]")
        .raw("symbols", array(rows));
    Reply::ok(info.end())
}
