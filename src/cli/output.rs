//! Events as lines, for people or as JSON with numbers and ids as exact strings.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use super::Outcome;
use crate::{Balance, Event, Levels, Order};

const BOOK_LEVELS: usize = 10;

/// Prints one line and succeeds. Unlike `println!`, it does not panic on a closed pipe.
pub(super) fn say(text: impl Display) -> Outcome {
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

/// Collects lines, to be written out together.
pub(super) struct Lines {
    json: bool,
    text: Vec<u8>,
}

impl Lines {
    pub fn new(json: bool) -> Lines {
        Lines { json, text: Vec::new() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(&self.text)?;
        self.text.clear();
        out.flush()
    }

    pub fn is_full(&self) -> bool {
        self.text.len() >= 32 << 10
    }

    fn push(&mut self, parts: &[&str]) -> &mut Lines {
        parts.iter().for_each(|part| self.text.extend_from_slice(part.as_bytes()));
        self
    }

    fn begin(&mut self, kind: &str, venue: &str) -> &mut Lines {
        if self.json { self.push(&["{\"type\":\"", kind, "\""]) } else { self.push(&[kind]) }
            .word("venue", venue)
    }

    fn end(&mut self) {
        self.push(&[if self.json { "}\n" } else { "\n" }]);
    }

    /// A field that people can read without its name.
    fn word(&mut self, name: &str, value: impl Display) -> &mut Lines {
        // Writing to a vector cannot fail.
        if self.json {
            self.push(&[",\"", name, "\":"]);
            let _ = serde_json::to_writer(&mut self.text, &format_args!("{value}"));
        } else {
            let _ = write!(self.text, " {}", value.to_string().replace(char::is_control, " "));
        }
        self
    }

    fn field(&mut self, name: &str, value: impl Display) -> &mut Lines {
        if self.json { self.word(name, value) } else { self.word(name, format_args!("{name}={value}")) }
    }

    fn field_if(&mut self, name: &str, value: Option<impl Display>) -> &mut Lines {
        match value {
            Some(value) => self.field(name, value),
            None => self,
        }
    }

    /// A field that only programs need.
    fn detail(&mut self, name: &str, value: Option<impl Display>) -> &mut Lines {
        self.field_if(name, value.filter(|_| self.json))
    }

    fn levels(&mut self, name: &str, levels: &Levels) -> &mut Lines {
        let best = levels.iter().take(BOOK_LEVELS);
        if self.json {
            let pairs: Vec<_> =
                best.map(|level| format!("[\"{}\",\"{}\"]", level.price, level.size)).collect();
            return self.push(&[",\"", name, "\":[", &pairs.join(","), "]"]);
        }
        let pairs: Vec<_> =
            best.map(|level| format!("{}x{}", level.price.normalize(), level.size.normalize())).collect();
        self.field(name, pairs.join(","))
    }

    pub fn event(&mut self, event: &Event) {
        match event {
            Event::Trade(trade) => {
                (self.begin("trade", trade.venue).word("symbol", trade.symbol).field("id", trade.id))
                    .field("price", trade.price)
                    .field("size", trade.size)
                    .word("side", trade.side)
                    .word("source", trade.source)
                    .word("time", trade.time)
                    .detail("received", Some(trade.received))
            }
            Event::Quote(quote) => (self.begin("quote", quote.venue).word("symbol", quote.symbol))
                .field("bid", quote.bid)
                .field("bid_size", quote.bid_size)
                .field("ask", quote.ask)
                .field("ask_size", quote.ask_size)
                .word("source", quote.source)
                .detail("sequence", Some(quote.sequence))
                .detail("time", quote.time)
                .detail("received", Some(quote.received)),
            Event::Book(book) => (self.begin("book", book.venue).word("symbol", book.symbol))
                .levels("bids", &book.bids)
                .levels("asks", &book.asks)
                .word("source", book.source)
                .detail("sequence", Some(book.sequence))
                .detail("time", book.time)
                .detail("received", Some(book.received)),
            Event::Ticker(ticker) => (self.begin("ticker", ticker.venue).word("symbol", ticker.symbol))
                .field("last", ticker.last)
                .field("open", ticker.open)
                .field("high", ticker.high)
                .field("low", ticker.low)
                .field("volume", ticker.volume)
                .word("source", ticker.source)
                .word("time", ticker.time)
                .detail("received", Some(ticker.received)),
            Event::Candle(candle) => {
                let closed = match (self.json, candle.closed) {
                    (true, true) => ",\"closed\":true",
                    (true, false) => ",\"closed\":false",
                    (false, true) => " closed",
                    (false, false) => " forming",
                };
                (self
                    .begin("candle", candle.venue)
                    .word("symbol", candle.symbol)
                    .word("interval", candle.interval))
                .word("start", candle.start)
                .field("open", candle.open)
                .field("high", candle.high)
                .field("low", candle.low)
                .field("close", candle.close)
                .field("volume", candle.volume)
                .push(&[closed])
                .word("source", candle.source)
                .detail("received", Some(candle.received))
            }
            Event::Feed(change) => (self.begin("feed", change.venue).word("state", change.state))
                .word("symbol", change.symbol)
                .word("channel", change.channel)
                .field_if("error", change.error.as_ref()),
            Event::Raw(raw) => (self.begin("raw", raw.venue).word("symbol", raw.symbol))
                .field("data", String::from_utf8_lossy(&raw.data))
                .detail("received", Some(raw.received)),
            Event::Gap(gap) => {
                self.begin("gap", gap.venue).word("symbol", gap.symbol).word("channel", gap.channel)
            }
            Event::Order(order) => return self.order(order),
            _ => return,
        }
        .end();
    }

    pub fn order(&mut self, order: &Order) {
        (self
            .begin("order", order.venue)
            .word("symbol", order.symbol)
            .field_if("id", order.venue_id.as_ref()))
        .word("state", order.state)
        .field("filled_size", order.filled_size)
        .word("side", order.side)
        .field_if("size", order.size)
        .field_if("price", order.price)
        .field("client_id", &order.id)
        .field_if("error", order.error.as_ref())
        .end();
    }

    pub fn balance(&mut self, venue: &str, balance: &Balance) {
        self.begin("balance", venue)
            .word("currency", &balance.currency)
            .field("free", balance.free)
            .field("locked", balance.locked)
            .end();
    }

    pub fn cancelled(&mut self, venue: &str, count: usize) {
        self.begin("cancelled", venue).field("count", count).end();
    }
}
