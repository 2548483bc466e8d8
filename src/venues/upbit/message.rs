//! Public data, which has the same fields on the socket, with long or short keys, and over REST.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use moorline_actors::venue::{DecodeError, Decoded};
use moorline_actors::{Book, Candle, Channel, Interval, Level, Quote, Side, Ticker, Trade};
use rust_decimal::Decimal;

use crate::venues::json::{millis, need};
use crate::venues::pull::{Json, members};
use crate::venues::stamp::Stamp;

/// Every field that any message needs.
///
/// ```text
/// {"type":"trade","code":"KRW-BTC","trade_timestamp":1,"trade_price":9.0E7,"trade_volume":7.5e-05,"ask_bid":"BID","sequential_id":10000,"stream_type":"REALTIME"}
/// {"ty":"orderbook","cd":"KRW-BTC","tms":1,"obu":[{"ap":90001000,"bp":90000000,"as":0.4,"bs":0.1}],"st":"SNAPSHOT"}
/// {"type":"ticker","code":"KRW-BTC","opening_price":1,"high_price":3,"low_price":1,"trade_price":2,"acc_trade_volume":5.5,"trade_timestamp":1,"timestamp":2}
/// {"type":"candle.1m","code":"KRW-BTC","candle_date_time_utc":"2026-12-01T01:15:00","opening_price":1,…,"candle_acc_trade_volume":0.5}
/// {"method":"LIST_SUBSCRIPTIONS","result":[…],"ticket":"…"}
/// ```
#[derive(Default)]
pub(super) struct Message {
    pub channel: Option<Channel>,
    /// `Some(None)` if nobody wants the symbol.
    pub symbol: Option<Option<&'static str>>,
    pub snapshot: bool,
    pub ticket: Option<Vec<u8>>,
    pub refused: bool,
    time: Option<u64>,
    trade_time: Option<u64>,
    id: Option<u64>,
    side: Option<Side>,
    price: Option<Decimal>,
    size: Option<Decimal>,
    open: Option<Decimal>,
    high: Option<Decimal>,
    low: Option<Decimal>,
    volume: Option<Decimal>,
    start: Option<Timestamp>,
    /// Bids and asks.
    levels: [Vec<Level>; 2],
    has_levels: bool,
}

#[inline(never)]
fn levels<'a>(mut json: Json<'a>, sides: &mut [Vec<Level>; 2]) -> Result<Json<'a>, DecodeError> {
    sides.iter_mut().for_each(Vec::clear);
    json.elements(|json| {
        let mut row = [[None; 2]; 2];
        members!(json {
            b"bp" | b"bid_price" => row[0][0] = json.decimal()?,
            b"bs" | b"bid_size" => row[0][1] = json.decimal()?,
            b"ap" | b"ask_price" => row[1][0] = json.decimal()?,
            b"as" | b"ask_size" => row[1][1] = json.decimal()?,
        });
        for (side, [price, size]) in sides.iter_mut().zip(row) {
            // Rows come in pairs, so the shorter side is padded with zeros.
            let level = Level { price: need(price, "price")?, size: need(size, "size")? };
            if !level.size.is_zero() {
                side.push(level);
            }
        }
        Ok(())
    })?;
    Ok(json)
}

impl Message {
    /// Becomes the next message, and keeps its buffers.
    pub fn read(&mut self, place: &mut Json<'_>, out: &Decoded) -> Result<(), DecodeError> {
        *self = Message { levels: std::mem::take(&mut self.levels), ..Message::default() };
        let mut json = Json::new(place.rest());
        members!(json {
            b"ty" | b"type" => self.channel = match json.text()? {
                b"trade" => Some(Channel::Trades),
                b"orderbook" => Some(Channel::Book),
                b"ticker" => Some(Channel::Ticker),
                b"myOrder" => Some(Channel::Orders),
                other => other.strip_prefix(b"candle.").and_then(|unit| str::from_utf8(unit).ok()?.parse().ok()).map(Channel::Candles),
            },
            b"cd" | b"code" | b"market" => self.symbol = Some(out.symbol(json.text()?)),
            b"st" | b"stream_type" => self.snapshot = json.text()? == b"SNAPSHOT",
            b"tms" | b"timestamp" => self.time = json.integer()?,
            b"ttms" | b"trade_timestamp" => self.trade_time = json.integer()?,
            b"sid" | b"sequential_id" => self.id = json.integer()?,
            b"ab" | b"ask_bid" => self.side = match json.text()? {
                b"BID" => Some(Side::Buy),
                b"ASK" => Some(Side::Sell),
                _ => None,
            },
            b"tp" | b"trade_price" => self.price = json.decimal()?,
            b"tv" | b"trade_volume" => self.size = json.decimal()?,
            b"op" | b"opening_price" => self.open = json.decimal()?,
            b"hp" | b"high_price" => self.high = json.decimal()?,
            b"lp" | b"low_price" => self.low = json.decimal()?,
            b"atv" | b"acc_trade_volume" | b"catv" | b"candle_acc_trade_volume" => self.volume = json.decimal()?,
            b"cdttmu" | b"candle_date_time_utc" => {
                let civil = str::from_utf8(json.text()?).ok().and_then(|text| text.parse::<DateTime>().ok());
                self.start = civil.and_then(|civil| Offset::UTC.to_timestamp(civil).ok());
            },
            b"obu" | b"orderbook_units" => (json, self.has_levels) = (levels(json, &mut self.levels)?, true),
            b"ticket" => self.ticket = Some(json.text()?.to_vec()),
            b"error" => self.refused = json.skip().map(|()| true)?,
        });
        *place = json;
        Ok(())
    }

    #[inline]
    pub fn trade(&self, Stamp { venue, symbol, received, source }: Stamp) -> Result<Trade, DecodeError> {
        // Over REST, `timestamp` is the trade's time.
        let sequence = need(self.trade_time.or(self.time), "trade_timestamp")?;
        Ok(Trade {
            venue,
            symbol,
            id: need(self.id, "sequential_id")?,
            price: need(self.price, "trade_price")?,
            size: need(self.size, "trade_volume")?,
            side: need(self.side, "ask_bid")?,
            sequence,
            time: need(millis(sequence), "trade_timestamp")?,
            received,
            source,
        })
    }

    pub fn depth(&self) -> usize {
        self.levels.iter().map(Vec::len).max().unwrap_or(0)
    }

    fn sides(&self) -> Result<[&[Level]; 2], DecodeError> {
        Ok(need(self.has_levels.then_some(&self.levels), "orderbook_units")?.each_ref().map(Vec::as_slice))
    }

    pub fn quote(&self, stamp: Stamp) -> Result<Quote, DecodeError> {
        let sequence = need(self.time, "timestamp")?;
        Ok(stamp.quote(self.sides()?, sequence, millis(sequence)))
    }

    pub fn book(&self, stamp: Stamp) -> Result<Arc<Book>, DecodeError> {
        let sequence = need(self.time, "timestamp")?;
        Ok(stamp.book(self.sides()?, sequence, millis(sequence)))
    }

    /// The open, high, low and last price, and the volume.
    fn figures(&self) -> Result<[Decimal; 5], DecodeError> {
        let (open, high, low) =
            (need(self.open, "opening_price")?, need(self.high, "high_price")?, need(self.low, "low_price")?);
        Ok([open, high, low, need(self.price, "trade_price")?, need(self.volume, "acc_trade_volume")?])
    }

    pub fn ticker(
        &self,
        Stamp { venue, symbol, received, source }: Stamp,
    ) -> Result<Arc<Ticker>, DecodeError> {
        let [open, high, low, last, volume] = self.figures()?;
        let (sequence, time) = (self.trade_time.unwrap_or(0), need(self.time.and_then(millis), "timestamp")?);
        Ok(Arc::new(Ticker {
            venue,
            symbol,
            last,
            open,
            high,
            low,
            volume,
            sequence,
            time,
            received,
            source,
        }))
    }

    pub fn candle(
        &self,
        interval: Interval,
        Stamp { venue, symbol, received, source }: Stamp,
    ) -> Result<Candle, DecodeError> {
        let [open, high, low, close, volume] = self.figures()?;
        let start = need(self.start, "candle_date_time_utc")?;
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
            closed: false,
            received,
            source,
        })
    }
}
