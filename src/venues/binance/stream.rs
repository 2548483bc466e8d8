//! The market data socket.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_actors::venue::{BookDiff, Command, DecodeError, Decoded, Item, Protocol, Signal, Topic};
use moorline_actors::{Candle, Channel, Event, Interval, Level, Quote, Side, Source, Ticker, Trade};
use rust_decimal::Decimal;

use crate::venues::json::{millis, need};
use crate::venues::pull::{Json, members};

/// Binance ignores a command of more than 4,096 bytes, and has ignored ones with several hundred names.
const COMMAND_BYTES: usize = 4000;
const COMMAND_NAMES: usize = 200;

pub(super) struct MarketStream;

fn stream_name(topic: &Topic) -> String {
    let symbol = topic.symbol.to_lowercase();
    match topic.channel {
        Channel::Trades => format!("{symbol}@aggTrade"),
        Channel::Quotes => format!("{symbol}@bookTicker"),
        Channel::Book => format!("{symbol}@depth@100ms"),
        Channel::Candles(interval) => format!("{symbol}@kline_{interval}"),
        Channel::Ticker | Channel::Orders => format!("{symbol}@ticker"),
        Channel::Raw => topic.symbol.to_owned(),
    }
}

impl Protocol for MarketStream {
    /// Every payload that we ask for names its symbol, so the combined socket's wrapper would be wasted.
    fn path(&self) -> &'static str {
        "ws"
    }

    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        // Leaving comes first, so that a full socket never passes its cap.
        let leaving = asked.difference(wanted).next().is_some();
        let changes = if leaving { asked.difference(wanted) } else { wanted.difference(asked) };
        let mut bytes = 0;
        let fits = |(_, name): &(Topic, String)| {
            let first = bytes == 0;
            bytes += name.len() + 3;
            first || bytes <= COMMAND_BYTES
        };
        let (topics, names): (Vec<_>, Vec<_>) =
            changes.map(|topic| (*topic, stream_name(topic))).take(COMMAND_NAMES).take_while(fits).unzip();
        let method = if leaving { "UNSUBSCRIBE" } else { "SUBSCRIBE" };
        let frames = vec![serde_json::json!({ "method": method, "params": names, "id": id }).to_string()];
        let (adds, removes) = if leaving { (Vec::new(), topics) } else { (topics, Vec::new()) };
        Command { frames, adds, removes, ..Command::default() }
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let mut fields = Fields::default();
        fields.read(Json::new(message), out, 0)?;
        fields.emit(message, out)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    /// Quotes and replies to commands do not name their kind.
    #[default]
    Unnamed,
    Trade,
    Depth,
    Ticker,
    Candle,
    Shutdown,
    Other,
}

/// Every field that any message needs. One letter can mean several things, which its type tells apart.
///
/// ```text
/// {"stream":"ethusdt@aggTrade","data":{"e":"aggTrade","E":2,"s":"ETHUSDT","a":801,"p":"2500.00","q":"0.3","f":9001,"l":9002,"T":1,"m":false}}
/// {"u":501,"s":"ETHUSDT","b":"2500.00","B":"3.0","a":"2500.10","A":"1.2"}
/// {"e":"depthUpdate","E":2,"s":"ETHUSDT","U":501,"u":504,"b":[["2500.00","0"]],"a":[["2500.10","2.2"]]}
/// {"e":"24hrTicker","E":2,"s":"ETHUSDT","c":"2502","o":"2500","h":"2503","l":"2499","v":"12.0","L":9002}
/// {"e":"kline","E":2,"s":"ETHUSDT","k":{"t":0,"i":"1m","o":"2500","c":"2502","h":"2503","l":"2499","v":"2.0","x":false}}
/// {"result":null,"id":7}
/// ```
#[derive(Default)]
struct Fields {
    kind: Kind,
    /// `Some(None)` if nobody wants the symbol.
    symbol: Option<Option<&'static str>>,
    event_time: Option<u64>,
    trade_time: Option<u64>,
    trade_id: Option<u64>,
    last_trade: Option<u64>,
    buyer_was_maker: Option<bool>,
    price: Option<Decimal>,
    size: Option<Decimal>,
    first_update: Option<u64>,
    last_update: Option<u64>,
    bid: Option<Decimal>,
    bid_size: Option<Decimal>,
    ask: Option<Decimal>,
    ask_size: Option<Decimal>,
    bids: Option<Vec<Level>>,
    asks: Option<Vec<Level>>,
    open: Option<Decimal>,
    high: Option<Decimal>,
    low: Option<Decimal>,
    close: Option<Decimal>,
    volume: Option<Decimal>,
    start: Option<u64>,
    interval: Option<Interval>,
    closed: Option<bool>,
    command: Option<u64>,
    refused: bool,
}

#[inline(never)]
fn levels<'a>(mut json: Json<'a>, levels: &mut Option<Vec<Level>>) -> Result<Json<'a>, DecodeError> {
    let levels = levels.insert(Vec::with_capacity(32));
    json.elements(|json| {
        let price = need(if json.open(b'[', b']')? { json.decimal()? } else { None }, "price")?;
        let size = need(if json.step(b']')? { json.decimal()? } else { None }, "size")?;
        while json.step(b']')? {
            json.skip()?;
        }
        levels.push(Level { price, size });
        Ok(())
    })?;
    Ok(json)
}

impl Fields {
    fn read<'a>(&mut self, mut json: Json<'a>, out: &Decoded, depth: u8) -> Result<Json<'a>, DecodeError> {
        members!(json {
            b"data" | b"k" => match json.peek() {
                Some(b'{') if depth < 2 => json = self.read(json, out, depth + 1)?,
                _ => json.skip()?,
            },
            b"e" => self.kind = match json.text()? {
                b"aggTrade" => Kind::Trade,
                b"depthUpdate" => Kind::Depth,
                b"24hrTicker" => Kind::Ticker,
                b"kline" => Kind::Candle,
                b"serverShutdown" => Kind::Shutdown,
                b"bookTicker" => Kind::Unnamed,
                _ => Kind::Other,
            },
            b"s" => self.symbol = Some(out.symbol(json.text()?)),
            b"E" => self.event_time = json.integer()?,
            b"T" => self.trade_time = json.integer()?,
            b"L" => self.last_trade = json.integer()?,
            b"U" => self.first_update = json.integer()?,
            b"u" => self.last_update = json.integer()?,
            b"t" => self.start = json.integer()?,
            b"p" => self.price = json.decimal()?,
            b"q" => self.size = json.decimal()?,
            b"m" => self.buyer_was_maker = json.boolean()?,
            b"a" => match json.peek() {
                Some(b'"') => self.ask = json.decimal()?,
                Some(b'[') => json = levels(json, &mut self.asks)?,
                _ => self.trade_id = json.integer()?,
            },
            b"b" => match json.peek() {
                Some(b'[') => json = levels(json, &mut self.bids)?,
                _ => self.bid = json.decimal()?,
            },
            b"l" => match json.peek() {
                Some(b'"') => self.low = json.decimal()?,
                _ => self.last_trade = json.integer()?,
            },
            b"A" => self.ask_size = json.decimal()?,
            b"B" => self.bid_size = json.decimal()?,
            b"o" => self.open = json.decimal()?,
            b"h" => self.high = json.decimal()?,
            b"c" => self.close = json.decimal()?,
            b"v" => self.volume = json.decimal()?,
            b"i" => self.interval = str::from_utf8(json.text()?).ok().and_then(|text| text.parse().ok()),
            b"x" => self.closed = json.boolean()?,
            b"id" => self.command = json.integer()?,
            b"error" | b"code" => self.refused = json.skip().map(|()| depth == 0)?,
        });
        Ok(json)
    }

    fn emit(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let symbol = match (self.symbol, self.kind) {
            (Some(Some(symbol)), _) => symbol,
            (Some(None), _) | (None, Kind::Other) => return Ok(()),
            (None, Kind::Trade | Kind::Depth | Kind::Ticker | Kind::Candle) => return need(None, "s"),
            (None, Kind::Shutdown | Kind::Unnamed) => {
                out.signals.extend(match self.kind {
                    Kind::Shutdown => Some(Signal::Shutdown),
                    _ if self.refused => Some(Signal::Error(String::from_utf8_lossy(message).into_owned())),
                    _ => self.command.map(Signal::Ack),
                });
                return Ok(());
            }
        };
        let (venue, received, source) = (out.venue, out.received, Source::Stream);
        // Pushed in each arm, an item is built where it stays.
        match self.kind {
            Kind::Trade => out.items.push(Item::Event(Event::Trade(Trade {
                venue,
                symbol,
                id: need(self.trade_id, "a")?,
                price: need(self.price, "p")?,
                size: need(self.size, "q")?,
                side: if need(self.buyer_was_maker, "m")? { Side::Sell } else { Side::Buy },
                sequence: self.last_trade.unwrap_or(0),
                time: need(self.trade_time.and_then(millis), "T")?,
                received,
                source,
            }))),
            Kind::Unnamed => out.items.push(Item::Event(Event::Quote(Quote {
                venue,
                symbol,
                bid: need(self.bid, "b")?,
                bid_size: need(self.bid_size, "B")?,
                ask: need(self.ask, "a")?,
                ask_size: need(self.ask_size, "A")?,
                sequence: need(self.last_update, "u")?,
                time: None,
                received,
                source,
            }))),
            Kind::Depth => out.items.push(Item::Diff(BookDiff {
                symbol,
                first: need(self.first_update, "U")?,
                last: need(self.last_update, "u")?,
                bids: need(self.bids.take(), "b")?,
                asks: need(self.asks.take(), "a")?,
                time: need(self.event_time.and_then(millis), "E")?,
                received,
            })),
            Kind::Ticker => out.items.push(Item::Event(Event::Ticker(Arc::new(Ticker {
                venue,
                symbol,
                last: need(self.close, "c")?,
                open: need(self.open, "o")?,
                high: need(self.high, "h")?,
                low: need(self.low, "l")?,
                volume: need(self.volume, "v")?,
                sequence: self.last_trade.unwrap_or(0),
                time: need(self.event_time.and_then(millis), "E")?,
                received,
                source,
            })))),
            Kind::Candle => out.items.push(Item::Event(Event::Candle(Arc::new(Candle {
                venue,
                symbol,
                interval: need(self.interval, "i")?,
                start: need(self.start.and_then(millis), "t")?,
                open: need(self.open, "o")?,
                high: need(self.high, "h")?,
                low: need(self.low, "l")?,
                close: need(self.close, "c")?,
                volume: need(self.volume, "v")?,
                closed: need(self.closed, "x")?,
                received,
                source,
            })))),
            Kind::Shutdown | Kind::Other => {}
        }
        Ok(())
    }
}
