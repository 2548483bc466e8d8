//! Public data over REST.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{Announced, Catalog, Cursor, MarketData, Protocol, Rest, intern};
use moorline_actors::{
    Book, CallError, Candle, Channel, Event, Instrument, Interval, Level, Levels, NotSent, Quote, Request,
    Response, Side, Source, Ticker, Trade,
};
use rust_decimal::Decimal;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::stream::MarketStream;
use super::{Binance, window};
use crate::venues::json::{Exact, bad_reply, millis};

const PAGE: usize = 1000;
const MOST_TRADE_PAGES: usize = 20;
const INTERVALS: [&str; 13] =
    ["1s", "1m", "3m", "5m", "15m", "30m", "1h", "2h", "4h", "6h", "8h", "12h", "1d"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExchangeInfo {
    #[serde(default)]
    rate_limits: Vec<RateLimit>,
    symbols: Vec<SymbolInfo>,
}

/// `{"rateLimitType":"REQUEST_WEIGHT","interval":"MINUTE","intervalNum":1,"limit":6000}`
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RateLimit {
    rate_limit_type: String,
    interval: String,
    interval_num: u32,
    limit: u32,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct SymbolInfo {
    symbol: String,
    status: Option<String>,
    base_asset: String,
    quote_asset: String,
    filters: Vec<Filter>,
}

/// `{"filterType":"LOT_SIZE","minQty":"0.001","maxQty":"9000","stepSize":"0.001"}`
#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct Filter {
    filter_type: String,
    tick_size: Exact,
    min_qty: Exact,
    max_qty: Exact,
    step_size: Exact,
    min_notional: Exact,
}

/// `{"symbol":"ETHUSDT","bidPrice":"2500.00","bidQty":"3.0","askPrice":"2500.10","askQty":"1.2"}`
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BookTicker {
    symbol: String,
    bid_price: Exact,
    bid_qty: Exact,
    ask_price: Exact,
    ask_qty: Exact,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DayTicker {
    symbol: String,
    last_price: Exact,
    open_price: Exact,
    high_price: Exact,
    low_price: Exact,
    volume: Exact,
    close_time: u64,
    /// -1 if there was no trade.
    last_id: i64,
}

/// `{"lastUpdateId":500,"bids":[["2500.00","3.0"]],"asks":[["2500.10","1.2"]]}`
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Depth {
    last_update_id: u64,
    bids: Vec<(Exact, Exact)>,
    asks: Vec<(Exact, Exact)>,
}

/// `{"a":801,"p":"2500.00","q":"0.3","f":9001,"l":9002,"T":1780000000123,"m":false}`
#[derive(Deserialize)]
struct AggTrade {
    #[serde(rename = "a")]
    id: u64,
    #[serde(rename = "p")]
    price: Exact,
    #[serde(rename = "q")]
    size: Exact,
    #[serde(rename = "l")]
    last_trade: u64,
    #[serde(rename = "T")]
    time: u64,
    #[serde(rename = "m")]
    buyer_was_maker: bool,
}

/// Open time, open, high, low, close and volume, and then six figures that we do not use.
type Kline = (u64, Exact, Exact, Exact, Exact, Exact, Unused, Unused, Unused, Unused, Unused, Unused);
type Unused = IgnoredAny;

pub(super) fn time(value: u64) -> Result<Timestamp, CallError> {
    millis(value).ok_or_else(|| bad_reply("a time is out of range"))
}

impl SymbolInfo {
    fn instrument(self) -> Instrument {
        let figure = |kinds: &[&str], pick: fn(&Filter) -> Exact| {
            let filter = self.filters.iter().find(|filter| kinds.contains(&filter.filter_type.as_str()));
            filter.map_or(Decimal::ZERO, |filter| pick(filter).0.normalize())
        };
        Instrument {
            symbol: intern(&self.symbol),
            ticks: [(Decimal::ZERO, figure(&["PRICE_FILTER"], |filter| filter.tick_size))].into(),
            step: figure(&["LOT_SIZE"], |filter| filter.step_size),
            min_size: figure(&["LOT_SIZE"], |filter| filter.min_qty),
            max_size: Some(figure(&["LOT_SIZE"], |filter| filter.max_qty)).filter(|most| !most.is_zero()),
            min_value: figure(&["NOTIONAL", "MIN_NOTIONAL"], |filter| filter.min_notional),
            halted: self.status.filter(|status| status != "TRADING"),
            base: self.base_asset,
            quote: self.quote_asset,
        }
    }
}

async fn book(rest: &Rest, symbol: &'static str, levels: usize) -> Result<Book, CallError> {
    let depth: Depth = rest
        .send(Request::get("/api/v3/depth").param("symbol", symbol).param("limit", levels))
        .await?
        .json()?;
    let [bids, asks] = [depth.bids, depth.asks].map(|side| {
        let levels: Vec<_> =
            side.into_iter().map(|(price, size)| Level { price: price.0, size: size.0 }).collect();
        Levels::from(&levels[..])
    });
    let (venue, sequence, received) = (rest.venue(), depth.last_update_id, Timestamp::now());
    Ok(Book { venue, symbol, bids, asks, sequence, time: None, received, source: Source::Rest })
}

#[async_trait(?Send)]
impl MarketData for Binance {
    fn catalog_request(&self) -> Option<Request> {
        Some(Request::get("/api/v3/exchangeInfo"))
    }

    fn instruments_request(&self, symbols: &[&'static str]) -> Option<Request> {
        Some(self.catalog_request()?.param("symbols", serde_json::json!(symbols)))
    }

    fn read_catalog(&self, response: &Response) -> Result<Catalog, CallError> {
        let info: ExchangeInfo = response.json()?;
        let announced = |limit: RateLimit| {
            let unit = match limit.rate_limit_type.as_str() {
                "REQUEST_WEIGHT" => "weight",
                "RAW_REQUESTS" => "requests",
                "ORDERS" => "orders",
                _ => return None,
            };
            Some(Announced {
                unit: unit.into(),
                max: limit.limit.into(),
                per: window(limit.interval_num, &limit.interval)?,
            })
        };
        let limits = info.rate_limits.into_iter().filter_map(announced).collect();
        Ok(Catalog { limits, instruments: info.symbols.into_iter().map(SymbolInfo::instrument).collect() })
    }

    fn time_request(&self) -> Option<Request> {
        Some(Request::get("/api/v3/time"))
    }

    fn read_time(&self, response: &Response) -> Option<Timestamp> {
        millis(response.json::<serde_json::Value>().ok()?.get("serverTime")?.as_u64()?)
    }

    fn stream(&self) -> Box<dyn Protocol> {
        Box::new(MarketStream)
    }

    fn streams(&self, channel: Channel) -> bool {
        channel != Channel::Raw
            && (match channel {
                Channel::Candles(interval) => INTERVALS.contains(&interval.to_string().as_str()),
                _ => true,
            })
    }

    fn poll_batch(&self, channel: Channel) -> usize {
        match channel {
            Channel::Book => 1,
            // Above 20 symbols the weight leaps from 2 to 40.
            Channel::Ticker => 20,
            _ => 200,
        }
    }

    async fn poll(
        &self,
        rest: &Rest,
        channel: Channel,
        symbols: &[&'static str],
    ) -> Result<Vec<Event>, CallError> {
        if let (Channel::Book, [symbol]) = (channel, symbols) {
            return Ok(vec![Event::Book(Arc::new(book(rest, symbol, 100).await?))]);
        }
        let path =
            if channel == Channel::Ticker { "/api/v3/ticker/24hr" } else { "/api/v3/ticker/bookTicker" };
        let response = rest.send(Request::get(path).param("symbols", serde_json::json!(symbols))).await?;
        let (venue, received, source) = (rest.venue(), Timestamp::now(), Source::Rest);
        if channel != Channel::Ticker {
            let quote = |top: BookTicker| {
                let (bid, bid_size, ask, ask_size) =
                    (top.bid_price.0, top.bid_qty.0, top.ask_price.0, top.ask_qty.0);
                let symbol = intern(&top.symbol);
                Event::Quote(Quote {
                    venue,
                    symbol,
                    bid,
                    bid_size,
                    ask,
                    ask_size,
                    sequence: 0,
                    time: None,
                    received,
                    source,
                })
            };
            return Ok(response.json::<Vec<_>>()?.into_iter().map(quote).collect());
        }
        let ticker = |day: DayTicker| {
            Ok(Event::Ticker(Arc::new(Ticker {
                venue,
                symbol: intern(&day.symbol),
                last: day.last_price.0,
                open: day.open_price.0,
                high: day.high_price.0,
                low: day.low_price.0,
                volume: day.volume.0,
                sequence: day.last_id.try_into().unwrap_or(0),
                time: time(day.close_time)?,
                received,
                source,
            })))
        };
        response.json::<Vec<_>>()?.into_iter().map(ticker).collect()
    }

    async fn trades(
        &self,
        rest: &Rest,
        symbol: &'static str,
        cursor: Cursor,
    ) -> Result<Option<Vec<Trade>>, CallError> {
        let mut trades: Vec<Trade> = Vec::new();
        for _ in 0..MOST_TRADE_PAGES {
            let request = Request::get("/api/v3/aggTrades").param("symbol", symbol).param("limit", PAGE);
            let request = match trades.last().map(|trade| trade.id).or(cursor.id) {
                Some(last) => request.param("fromId", last.saturating_add(1)),
                None => request.param("startTime", cursor.time.as_millisecond()),
            };
            let page: Vec<AggTrade> = rest.send(request).await?.json()?;
            let (last_page, received) = (page.len() < PAGE, Timestamp::now());
            for trade in page {
                trades.push(Trade {
                    venue: rest.venue(),
                    symbol,
                    id: trade.id,
                    price: trade.price.0,
                    size: trade.size.0,
                    side: if trade.buyer_was_maker { Side::Sell } else { Side::Buy },
                    sequence: trade.last_trade,
                    time: time(trade.time)?,
                    received,
                    source: Source::Rest,
                });
            }
            if last_page {
                return Ok(Some(trades));
            }
        }
        Ok(None)
    }

    async fn candles(
        &self,
        rest: &Rest,
        symbol: &'static str,
        interval: Interval,
        end: Timestamp,
        count: usize,
    ) -> Result<Vec<Candle>, CallError> {
        if !self.streams(Channel::Candles(interval)) {
            return Err(NotSent::Invalid(format!(
                "Binance has no {interval} candles; use one of {}",
                INTERVALS.join(", ")
            ))
            .into());
        }
        let request = Request::get("/api/v3/klines").param("symbol", symbol).param("interval", interval);
        let (asked, last_start) = (rest.venue_time(), (end.as_microsecond() - 1).div_euclid(1000));
        let response =
            rest.send(request.param("endTime", last_start).param("limit", count.min(PAGE))).await?;
        let (venue, received, source) = (rest.venue(), Timestamp::now(), Source::Rest);
        let candle =
            |(start, Exact(open), Exact(high), Exact(low), Exact(close), Exact(volume), ..): Kline| {
                let start = time(start)?;
                let closed = interval.end(start) <= asked;
                Ok(Candle {
                    venue,
                    symbol,
                    interval,
                    start,
                    open,
                    high,
                    low,
                    close,
                    volume,
                    closed,
                    received,
                    source,
                })
            };
        response.json::<Vec<_>>()?.into_iter().map(candle).collect()
    }

    async fn snapshot(&self, rest: &Rest, symbol: &'static str) -> Result<Book, CallError> {
        book(rest, symbol, 1000).await
    }
}
