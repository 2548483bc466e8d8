//! Public data over REST.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{Catalog, Cursor, DecodeError, Decoded, MarketData, Protocol, Rest, intern};
use moorline_actors::{
    Book, CallError, Candle, Channel, Event, Instrument, Interval, NotSent, Request, Response, Source, Trade,
};
use serde::Deserialize;

use super::Upbit;
use super::message::Message;
use super::rules::{FINEST, market_rules};
use super::stream::UpbitStream;
use crate::venues::json::bad_reply;
use crate::venues::pull::Json;
use crate::venues::stamp::Stamp;

const TRADES_PAGE: usize = 500;
const MOST_TRADE_PAGES: usize = 20;
const CANDLES_PAGE: usize = 200;
/// Trades are listed a UTC day at a time, for this many days back.
const TRADE_DAYS: i64 = 7;
/// Neither ids nor, quite, times are in order, so a refetch reaches this much further back.
const OVERLAP: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Market {
    market: String,
}

/// `1s`, or a number of minutes such as `240m`, if Upbit has such candles on its socket.
pub(super) fn candle_unit(interval: Interval) -> Option<String> {
    match interval.duration().as_secs() {
        1 => Some("1s".into()),
        seconds @ (60 | 180 | 300 | 600 | 900 | 1800 | 3600 | 14_400) => Some(format!("{}m", seconds / 60)),
        _ => None,
    }
}

/// Sends a call whose reply is a list of messages about these symbols.
async fn list<T>(
    rest: &Rest,
    request: Request,
    symbols: &[&'static str],
    make: impl Fn(&Message, Stamp) -> Result<T, DecodeError>,
) -> Result<Vec<T>, CallError> {
    let response = rest.send(request).await?;
    let (known, mut made) = (Decoded::new(rest.venue(), symbols.iter().copied()), Vec::new());
    let read = Json::new(response.body()).elements(|json| {
        let mut message = Message::default();
        message.read(json, &known)?;
        if let Some(Some(symbol)) = message.symbol {
            made.push(make(
                &message,
                Stamp { venue: known.venue, symbol, received: known.received, source: Source::Rest },
            )?);
        }
        Ok(())
    });
    read.map(|()| made).map_err(bad_reply)
}

#[async_trait(?Send)]
impl MarketData for Upbit {
    fn catalog_request(&self) -> Option<Request> {
        Some(Request::get("/v1/market/all"))
    }

    fn read_catalog(&self, response: &Response) -> Result<Catalog, CallError> {
        let instrument = |Market { market }| {
            let (quote, base) = market.split_once('-')?;
            let (ticks, min_value) = market_rules(quote);
            let (symbol, base, quote) = (intern(&market), base.into(), quote.into());
            Some(Instrument {
                symbol,
                base,
                quote,
                ticks,
                step: FINEST,
                min_size: FINEST,
                max_size: None,
                min_value,
                halted: None,
            })
        };
        Ok(Catalog {
            instruments: response.json::<Vec<_>>()?.into_iter().filter_map(instrument).collect(),
            limits: Vec::new(),
        })
    }

    fn time_request(&self) -> Option<Request> {
        None
    }

    fn read_time(&self, _: &Response) -> Option<Timestamp> {
        None
    }

    fn stream(&self) -> Box<dyn Protocol> {
        Box::new(UpbitStream::new(None))
    }

    fn streams(&self, channel: Channel) -> bool {
        channel != Channel::Raw
            && (if let Channel::Candles(interval) = channel { candle_unit(interval).is_some() } else { true })
    }

    fn poll_batch(&self, _: Channel) -> usize {
        100
    }

    async fn poll(
        &self,
        rest: &Rest,
        channel: Channel,
        symbols: &[&'static str],
    ) -> Result<Vec<Event>, CallError> {
        let of = |path| Request::get(path).param("markets", symbols.join(","));
        match channel {
            Channel::Ticker => {
                list(rest, of("/v1/ticker"), symbols, |row, stamp| row.ticker(stamp).map(Event::Ticker)).await
            }
            Channel::Book => {
                list(rest, of("/v1/orderbook"), symbols, |row, stamp| row.book(stamp).map(Event::Book)).await
            }
            _ => {
                list(rest, of("/v1/orderbook").param("count", 1), symbols, |row, stamp| {
                    row.quote(stamp).map(Event::Quote)
                })
                .await
            }
        }
    }

    /// Pages run backwards from the newest trade.
    async fn trades(
        &self,
        rest: &Rest,
        symbol: &'static str,
        cursor: Cursor,
    ) -> Result<Option<Vec<Trade>>, CallError> {
        let from = cursor.time.checked_sub(OVERLAP).unwrap_or(cursor.time);
        let day = |time: Timestamp| time.as_second().div_euclid(86_400);
        let days_back = day(rest.venue_time()) - day(from);
        let (mut newest_first, mut days_ago, mut before) = (Vec::<Trade>::new(), 0, None);
        for _ in 0..MOST_TRADE_PAGES {
            let request =
                Request::get("/v1/trades/ticks").param("market", symbol).param("count", TRADES_PAGE);
            let request = request
                .param_if("cursor", before)
                .param_if("days_ago", Some(days_ago).filter(|days| *days > 0));
            let page = list(rest, request, &[symbol], Message::trade).await?;
            let reached = page.last().is_some_and(|oldest| oldest.time < from);
            before = page.get(TRADES_PAGE - 1).map(|oldest| oldest.id);
            newest_first.extend(page.into_iter().filter(|trade| trade.time >= from));
            days_ago += i64::from(before.is_none());
            if reached || days_ago > days_back.max(0) {
                newest_first.reverse();
                return Ok(Some(newest_first));
            }
            if days_ago > TRADE_DAYS {
                break;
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
        let path = match (interval, candle_unit(interval)) {
            (Interval::SECOND, _) => "/v1/candles/seconds".into(),
            (Interval::DAY, _) => "/v1/candles/days".into(),
            (_, Some(unit)) => format!("/v1/candles/minutes/{}", unit.trim_end_matches('m')),
            _ => Err(NotSent::Invalid(format!(
                "Upbit has no {interval} candles; use 1s, 1m, 3m, 5m, 10m, 15m, 30m, 1h, 4h or 1d"
            )))?,
        };
        // `to` is exclusive and in whole seconds.
        let to = if end.subsec_nanosecond() == 0 {
            end
        } else {
            Interval::SECOND.end(Interval::SECOND.floor(end))
        };
        let request = Request::get(&path)
            .param("market", symbol)
            .param("to", to)
            .param("count", count.min(CANDLES_PAGE));
        let asked = rest.venue_time();
        let candle = |row: &Message, stamp| {
            row.candle(interval, stamp)
                .map(|candle| Candle { closed: interval.end(candle.start) <= asked, ..candle })
        };
        let mut candles = list(rest, request, &[symbol], candle).await?;
        candles.reverse();
        Ok(candles)
    }

    async fn snapshot(&self, rest: &Rest, symbol: &'static str) -> Result<Book, CallError> {
        let books =
            list(rest, Request::get("/v1/orderbook").param("markets", symbol), &[symbol], Message::book)
                .await?;
        books.first().map(|book| Book::clone(book)).ok_or_else(|| bad_reply("it holds no book"))
    }
}
