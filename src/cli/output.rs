//! Events as lines, for people or as JSON with numbers and ids as exact strings.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use jiff::fmt::temporal::DateTimePrinter;

use super::Outcome;
use crate::{Balance, Decimal, Event, Levels, Order, Timestamp};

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

    /// Inlined, a constant part is copied without a call.
    #[inline(always)]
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

    /// Digits need no escaping, and `Display` takes several times as long to find them.
    fn digits(&mut self, figure: Decimal) -> &mut Lines {
        const ZEROS: &str = "0000000000000000000000000000";
        let (mut buffer, scale) = (itoa::Buffer::new(), figure.scale() as usize);
        let digits = buffer.format(figure.mantissa().unsigned_abs());
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        self.push(&[
            if figure.is_sign_negative() { "-" } else { "" },
            if whole.is_empty() { "0" } else { whole },
        ]);
        if scale == 0 { self } else { self.push(&[".", &ZEROS[..scale - fraction.len()], fraction]) }
    }

    fn figure(&mut self, name: &str, figure: Decimal) -> &mut Lines {
        match self.json {
            true => self.push(&[",\"", name, "\":\""]).digits(figure).push(&["\""]),
            false => self.push(&[" ", name, "="]).digits(figure),
        }
    }

    fn time(&mut self, name: &str, time: Timestamp) -> &mut Lines {
        if !self.json {
            return self.word(name, time);
        }
        let _ = DateTimePrinter::new().print_timestamp(&time, &mut self.push(&[",\"", name, "\":\""]).text);
        self.push(&["\""])
    }

    /// A time that only programs need.
    fn time_detail(&mut self, name: &str, time: Option<Timestamp>) -> &mut Lines {
        match time {
            Some(time) if self.json => self.time(name, time),
            _ => self,
        }
    }

    fn sequence(&mut self, sequence: u64) -> &mut Lines {
        if self.json { self.figure("sequence", sequence.into()) } else { self }
    }

    fn levels(&mut self, name: &str, levels: &Levels) -> &mut Lines {
        let best = levels.iter().take(BOOK_LEVELS);
        if self.json {
            self.push(&[",\"", name, "\":["]);
            for (index, level) in best.enumerate() {
                self.push(&[if index == 0 { "[\"" } else { ",[\"" }]).digits(level.price);
                self.push(&["\",\""]).digits(level.size).push(&["\"]"]);
            }
            return self.push(&["]"]);
        }
        let pairs: Vec<_> =
            best.map(|level| format!("{}x{}", level.price.normalize(), level.size.normalize())).collect();
        self.field(name, pairs.join(","))
    }

    pub fn event(&mut self, event: &Event) {
        match event {
            Event::Trade(trade) => {
                (self.begin("trade", trade.venue).word("symbol", trade.symbol).figure("id", trade.id.into()))
                    .figure("price", trade.price)
                    .figure("size", trade.size)
                    .word("side", trade.side)
                    .word("source", trade.source)
                    .time("time", trade.time)
                    .time_detail("received", Some(trade.received))
            }
            Event::Quote(quote) => (self.begin("quote", quote.venue).word("symbol", quote.symbol))
                .figure("bid", quote.bid)
                .figure("bid_size", quote.bid_size)
                .figure("ask", quote.ask)
                .figure("ask_size", quote.ask_size)
                .word("source", quote.source)
                .sequence(quote.sequence)
                .time_detail("time", quote.time)
                .time_detail("received", Some(quote.received)),
            Event::Book(book) => (self.begin("book", book.venue).word("symbol", book.symbol))
                .levels("bids", &book.bids)
                .levels("asks", &book.asks)
                .word("source", book.source)
                .sequence(book.sequence)
                .time_detail("time", book.time)
                .time_detail("received", Some(book.received)),
            Event::Ticker(ticker) => (self.begin("ticker", ticker.venue).word("symbol", ticker.symbol))
                .figure("last", ticker.last)
                .figure("open", ticker.open)
                .figure("high", ticker.high)
                .figure("low", ticker.low)
                .figure("volume", ticker.volume)
                .word("source", ticker.source)
                .time("time", ticker.time)
                .time_detail("received", Some(ticker.received)),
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
                .time("start", candle.start)
                .figure("open", candle.open)
                .figure("high", candle.high)
                .figure("low", candle.low)
                .figure("close", candle.close)
                .figure("volume", candle.volume)
                .push(&[closed])
                .word("source", candle.source)
                .time_detail("received", Some(candle.received))
            }
            Event::Feed(change) => (self.begin("feed", change.venue).word("state", change.state))
                .word("symbol", change.symbol)
                .word("channel", change.channel)
                .field_if("error", change.error.as_ref()),
            Event::Raw(raw) => (self.begin("raw", raw.venue).word("symbol", raw.symbol))
                .field("data", String::from_utf8_lossy(&raw.data))
                .time_detail("received", Some(raw.received)),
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn figures_and_times_are_written_as_display_writes_them(
            mantissa in any::<i128>(),
            dropped_bits in 33..128,
            scale in 0..=Decimal::MAX_SCALE,
            micros in 0..1_i64 << 52,
        ) {
            let figure = Decimal::from_i128_with_scale(mantissa >> dropped_bits, scale);
            let (time, mut lines) = (Timestamp::from_microsecond(micros).unwrap(), Lines::new(true));
            lines.figure("a", figure).time("b", time);
            prop_assert_eq!(String::from_utf8(lines.text).unwrap(), format!(r#","a":"{figure}","b":"{time}""#));
        }
    }
}
