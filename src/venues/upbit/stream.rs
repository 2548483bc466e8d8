//! The public and the private socket, which speak the same protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use moorline_actors::venue::{Command, DecodeError, Decoded, Item, Protocol, Signal, Topic};
use moorline_actors::{Channel, Event, Source};
use serde_json::{Value, json};

use super::Failure;
use super::market::candle_unit;
use super::message::Message;
use super::orders::read_order_event;
use crate::venues::json::{need, undecodable};
use crate::venues::pull::Json;
use crate::venues::stamp::Stamp;

pub(super) struct UpbitStream {
    token: Option<String>,
    /// What makes this socket's tickets unique. A command's id follows it.
    ticket: String,
    /// The symbols whose whole book is asked for, each with the command that asked, until it is acknowledged.
    books: BTreeMap<&'static str, Option<u64>>,
    message: Message,
}

impl UpbitStream {
    pub fn new(token: Option<String>) -> UpbitStream {
        UpbitStream {
            token,
            ticket: format!("{}-", uuid::Uuid::new_v4()),
            books: BTreeMap::new(),
            message: Message::default(),
        }
    }

    fn take(&mut self, json: &mut Json<'_>, out: &mut Decoded) -> Result<(), DecodeError> {
        let start = json.rest();
        self.message.read(json, out)?;
        let (message, text) = (&self.message, json.since(start));
        let Some(channel) = message.channel else {
            out.signals.extend(self.signal(text)?);
            return Ok(());
        };
        if channel == Channel::Orders {
            out.items.push(Item::Report(Box::new(read_order_event(text)?)));
            return Ok(());
        }
        let Some(symbol) = need(message.symbol, "code")? else { return Ok(()) };
        let stamp = Stamp { venue: out.venue, symbol, received: out.received, source: Source::Stream };
        let item = match channel {
            Channel::Trades if message.snapshot => Item::LastTrade(message.trade(stamp)?),
            Channel::Trades => Item::Event(Event::Trade(message.trade(stamp)?)),
            Channel::Ticker => Item::Event(Event::Ticker(message.ticker(stamp)?)),
            Channel::Candles(interval) => {
                Item::Event(Event::Candle(Arc::new(message.candle(interval, stamp)?)))
            }
            _ => {
                // Until the deeper subscription is in force, a single row may be only the top of the book.
                if self
                    .books
                    .get(symbol)
                    .is_some_and(|unacknowledged| unacknowledged.is_none() || message.depth() > 1)
                {
                    out.items.push(Item::Event(Event::Book(message.book(stamp)?)));
                }
                Item::Event(Event::Quote(message.quote(stamp)?))
            }
        };
        out.items.push(item);
        Ok(())
    }

    fn ticket(&self, id: u64) -> Value {
        json!({ "ticket": format!("{}{id}", self.ticket) })
    }

    fn listing_request(&self, id: u64) -> String {
        json!([self.ticket(id), { "method": "LIST_SUBSCRIPTIONS" }]).to_string()
    }

    fn signal(&mut self, text: &[u8]) -> Result<Option<Signal>, DecodeError> {
        if self.message.refused {
            let Failure { error } = serde_json::from_slice(text).map_err(undecodable)?;
            return Ok(Some(error.signal()));
        }
        let ticket = self.message.ticket.as_deref().and_then(|ticket| str::from_utf8(ticket).ok());
        let id = ticket.and_then(|ticket| ticket.strip_prefix(&self.ticket)?.parse::<u64>().ok());
        // The listing can overtake the request before it, and is answered even if that was lost.
        if serde_json::from_slice::<Value>(text).is_ok_and(|reply| reply["result"] == json!([])) {
            return Ok(id.map(|id| Signal::NotYet(id, self.listing_request(id))));
        }
        self.books
            .values_mut()
            .for_each(|unacknowledged| _ = unacknowledged.take_if(|asked| Some(*asked) <= id));
        Ok(id.map(Signal::Ack))
    }
}

impl Protocol for UpbitStream {
    fn headers(&self) -> Vec<(&'static str, String)> {
        self.token.iter().map(|token| ("authorization", format!("Bearer {token}"))).collect()
    }

    /// A request replaces the whole subscription and is not acknowledged, so a listing follows it.
    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        let books = wanted.iter().filter(|topic| topic.channel == Channel::Book);
        self.books = books
            .map(|topic| (topic.symbol, self.books.get(topic.symbol).copied().unwrap_or(Some(id))))
            .collect();
        let mut codes: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for &Topic { channel, symbol } in wanted {
            let (kind, code) = match channel {
                Channel::Trades => ("trade".into(), Some(symbol.into())),
                Channel::Ticker => ("ticker".into(), Some(symbol.into())),
                Channel::Book => ("orderbook".into(), Some(symbol.into())),
                Channel::Quotes => {
                    ("orderbook".into(), (!self.books.contains_key(symbol)).then(|| format!("{symbol}.1")))
                }
                Channel::Candles(interval) => {
                    (format!("candle.{}", candle_unit(interval).unwrap_or_default()), Some(symbol.into()))
                }
                Channel::Orders | Channel::Raw => ("myOrder".into(), None),
            };
            codes.entry(kind).or_default().extend(code);
        }
        let types = codes.into_iter().map(|(kind, codes)| {
            if codes.is_empty() { json!({ "type": kind }) } else { json!({ "type": kind, "codes": codes }) }
        });
        let request: Value = [self.ticket(id)].into_iter().chain(types).collect();
        Command {
            frames: vec![request.to_string(), self.listing_request(id)],
            adds: wanted.difference(asked).copied().collect(),
            removes: asked.difference(wanted).copied().collect(),
            ..Command::default()
        }
    }

    fn frames_per_command(&self) -> usize {
        2
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let mut json = Json::new(message);
        if json.peek() == Some(b'[') {
            json.elements(|json| self.take(json, out))
        } else {
            self.take(&mut json, out)
        }
    }
}
