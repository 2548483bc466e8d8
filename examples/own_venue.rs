//! A venue of your own, with typed quotes that are streamed, and polled when the stream fails.
//!
//! It speaks a little of Binance's protocol, so that the simulator can play it. Start `moorline sim`, write
//! `[venues.tiny]` in moorline.toml, and run `cargo run --example own_venue`.
use std::collections::BTreeSet;
use std::sync::Arc;

use moorline::prelude::*;
use moorline::venue::{
    Command, DecodeError, Decoded, Item, Kind, MarketData, Protocol, Rest, Signal, Topic, Trading, Venue,
    async_trait,
};
use moorline::{Event, Settings, Source, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

const PROFILE: &str = r#"
environments.live = { rest = "http://127.0.0.1:9000", stream = "ws://127.0.0.1:9000/ws" }
limits.weight = { scope = "ip", max = 1200, per = "1m" }
unknown_call = { weight = 2 }
stream.messages = [{ max = 5, per = "1s" }]
"#;

struct Tiny;

// Limits, retries, heartbeats and reconnects are Moorline's. What is not implemented is not offered.
impl Venue for Tiny {}
impl Trading for Tiny {}

#[derive(Deserialize)]
struct Top {
    #[serde(alias = "b", rename = "bidPrice")]
    bid: Decimal,
    #[serde(alias = "B", rename = "bidQty")]
    bid_size: Decimal,
    #[serde(alias = "a", rename = "askPrice")]
    ask: Decimal,
    #[serde(alias = "A", rename = "askQty")]
    ask_size: Decimal,
}

impl Top {
    fn quote(self, venue: &'static str, symbol: &'static str, source: Source) -> Event {
        let (Top { bid, bid_size, ask, ask_size }, received) = (self, Timestamp::now());
        let sequence = received.as_microsecond().unsigned_abs();
        Event::Quote(Quote {
            venue,
            symbol,
            bid,
            bid_size,
            ask,
            ask_size,
            sequence,
            time: None,
            received,
            source,
        })
    }
}

#[async_trait(?Send)]
impl MarketData for Tiny {
    fn streams(&self, channel: Channel) -> bool {
        channel == Channel::Quotes
    }

    fn stream(&self) -> Box<dyn Protocol> {
        Box::new(TinySocket)
    }

    async fn poll(&self, rest: &Rest, _: Channel, symbols: &[&'static str]) -> Result<Vec<Event>, CallError> {
        let mut quotes = Vec::new();
        for symbol in symbols {
            let reply = rest.send(Request::get("/api/v3/ticker/bookTicker").param("symbol", symbol)).await?;
            quotes.push(reply.json::<Top>()?.quote(rest.venue(), symbol, Source::Rest));
        }
        Ok(quotes)
    }
}

struct TinySocket;

impl Protocol for TinySocket {
    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        let (adds, removes) = (Vec::from_iter(wanted - asked), Vec::from_iter(asked - wanted));
        let frame = |method: &str, topics: &[Topic]| {
            let names = topics.iter().map(|topic| format!("{}@bookTicker", topic.symbol.to_lowercase()));
            vec![json!({ "method": method, "params": Vec::from_iter(names), "id": id }).to_string()]
        };
        if removes.is_empty() {
            Command { frames: frame("SUBSCRIBE", &adds), adds, ..Command::default() }
        } else {
            Command { frames: frame("UNSUBSCRIBE", &removes), removes, ..Command::default() }
        }
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let flaw = |error: serde_json::Error| DecodeError(error.to_string().into());
        let message: Value = serde_json::from_slice(message).map_err(flaw)?;
        out.signals.extend(message["id"].as_u64().map(Signal::Ack));
        if let Some(symbol) = message["s"].as_str().and_then(|name| out.symbol(name.as_bytes())) {
            let top = Top::deserialize(&message).map_err(flaw)?;
            out.items.push(Item::Event(top.quote(out.venue, symbol, Source::Stream)));
        }
        Ok(())
    }
}

struct Printer;

impl Strategy for Printer {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("tiny", Channel::Quotes, ["BTCUSDT"]);
    }

    fn on_quote(&mut self, quote: &Quote, _: &mut Context) {
        println!("{} {} / {} by {}", quote.symbol, quote.bid, quote.ask, quote.source);
    }
}

fn main() -> Result<(), Error> {
    let tiny = Kind::new("tiny", PROFILE, |_, _| Ok(Arc::new(Tiny)));
    Runtime::new(Settings::load_with("moorline.toml", &[tiny])?).strategy("printer", || Printer).run()
}
