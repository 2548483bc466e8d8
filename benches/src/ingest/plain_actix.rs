//! What a user of actix would write for Upbit or a broker: awc's frames, serde_json into borrowed structs or
//! `split`, and a message for each event to an actor on the same thread.
//!
//! Where it does less: it reads no times, checks for no repeats or staleness, and does not reconnect.

use std::fmt;

use actix::{Actor, Context, Handler, Message, System};
use anyhow::{Context as _, Result, anyhow, bail};
use awc::ws::{self, Frame};
use futures_util::{SinkExt, StreamExt};
use rust_decimal::Decimal;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Race, Tally};
use crate::venue::{Exchange, Kind, Level};

enum Data {
    Trade { level: Level, _sold: bool },
    Book { bids: Vec<Level>, asks: Vec<Level> },
}

struct Event {
    _symbol: String,
    data: Data,
}

impl Message for Event {
    type Result = ();
}

struct Consumer(Tally);

impl Actor for Consumer {
    type Context = Context<Self>;
}

impl Handler<Event> for Consumer {
    type Result = ();

    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        match event.data {
            Data::Trade { level, .. } => self.0.trade(level),
            Data::Book { bids, asks } => self.0.book(bids[0], asks[0], bids.len() + asks.len()),
        }
    }
}

pub fn run(race: &Race, tally: Tally) -> Result<()> {
    let (exchange, kind) = (race.server.traffic.exchange, race.server.traffic.kind);
    System::new().block_on(async {
        let consumer = Consumer(tally).start();
        let dial = awc::Client::new().ws(race.origin("ws")).connect();
        let (_, mut socket) = dial.await.map_err(|error| anyhow!("{error}"))?;
        // The server takes any command that names the symbols.
        let command = json!([{"codes": race.server.symbols}, {"method": "LIST_SUBSCRIPTIONS"}]);
        socket.send(ws::Message::Text(command.to_string().into())).await?;
        socket.next().await.context("the subscription was not acknowledged")??;
        while let Some(frame) = socket.next().await {
            let (Frame::Text(bytes) | Frame::Binary(bytes)) = frame? else { continue };
            let text = str::from_utf8(&bytes)?;
            let send = |symbol: &str, data| consumer.do_send(Event { _symbol: symbol.into(), data });
            match (exchange, kind) {
                (Exchange::Upbit, _) => upbit(text, send)?,
                (Exchange::Kis, _) => kis(text, send)?,
                (Exchange::Kiwoom, Kind::Trade) => kiwoom::<Print>(text, send)?,
                (Exchange::Kiwoom, _) => kiwoom::<Ladder>(text, send)?,
                (_, Kind::Trade) => ls::<Print>(text, send)?,
                _ => ls::<Ladder>(text, send)?,
            }
        }
        bail!("the stream ended")
    })
}

fn upbit(text: &str, send: impl Fn(&str, Data)) -> Result<()> {
    #[derive(Deserialize)]
    struct Row<'a> {
        #[serde(borrow, alias = "bp")]
        bid_price: &'a RawValue,
        #[serde(alias = "bs")]
        bid_size: &'a RawValue,
        #[serde(alias = "ap")]
        ask_price: &'a RawValue,
        #[serde(alias = "as")]
        ask_size: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Payload<'a> {
        #[serde(alias = "cd")]
        code: &'a str,
        #[serde(alias = "tp")]
        trade_price: Option<&'a RawValue>,
        #[serde(alias = "tv")]
        trade_volume: Option<&'a RawValue>,
        #[serde(alias = "ab")]
        ask_bid: Option<&'a str>,
        #[serde(default, alias = "obu")]
        orderbook_units: Vec<Row<'a>>,
    }
    let exact = |number: &RawValue| number.get().parse().or_else(|_| Decimal::from_scientific(number.get()));
    let payload: Payload = serde_json::from_str(text)?;
    if let Some((price, size)) = payload.trade_price.zip(payload.trade_volume) {
        send(
            payload.code,
            Data::Trade { level: (exact(price)?, exact(size)?), _sold: payload.ask_bid == Some("ASK") },
        );
        return Ok(());
    }
    let [mut bids, mut asks] = [(); 2].map(|()| Vec::with_capacity(payload.orderbook_units.len()));
    for row in &payload.orderbook_units {
        bids.push((exact(row.bid_price)?, exact(row.bid_size)?));
        asks.push((exact(row.ask_price)?, exact(row.ask_size)?));
    }
    [&mut bids, &mut asks].into_iter().for_each(|side| side.retain(|level| !level.1.is_zero()));
    send(payload.code, Data::Book { bids, asks });
    Ok(())
}

fn kis(text: &str, send: impl Fn(&str, Data)) -> Result<()> {
    let [_, channel, count, payload] = text.splitn(4, '|').collect::<Vec<_>>()[..] else {
        bail!("no payload")
    };
    let mut fields = Vec::with_capacity(64);
    fields.extend(payload.split('^'));
    for record in fields.chunks(fields.len() / count.parse::<usize>()?) {
        let level = |price: usize, size: usize| Ok((record[price].parse()?, record[size].parse()?));
        let side =
            |best: usize| (best..best + 10).map(|price| level(price, price + 20)).collect::<Result<_>>();
        send(
            record[0],
            match channel {
                "H0STCNT0" => Data::Trade { level: level(2, 12)?, _sold: record[21] == "5" },
                _ => Data::Book { bids: side(13)?, asks: side(3)? },
            },
        );
    }
    Ok(())
}

fn kiwoom<'a, Values: Deserialize<'a> + TryInto<Data, Error = anyhow::Error>>(
    text: &'a str,
    send: impl Fn(&str, Data),
) -> Result<()> {
    #[derive(Deserialize)]
    struct Entry<'a, Values> {
        item: &'a str,
        values: Values,
    }
    #[derive(Deserialize)]
    struct Payload<'a, Values> {
        #[serde(borrow)]
        data: Vec<Entry<'a, Values>>,
    }
    for entry in serde_json::from_str::<Payload<Values>>(text)?.data {
        send(entry.item, entry.values.try_into()?);
    }
    Ok(())
}

fn ls<'a, Body: Deserialize<'a> + TryInto<Data, Error = anyhow::Error>>(
    text: &'a str,
    send: impl Fn(&str, Data),
) -> Result<()> {
    #[derive(Deserialize)]
    struct Header<'a> {
        tr_key: &'a str,
    }
    #[derive(Deserialize)]
    struct Payload<'a, Body> {
        #[serde(borrow)]
        header: Header<'a>,
        body: Body,
    }
    let payload: Payload<Body> = serde_json::from_str(text)?;
    send(payload.header.tr_key, payload.body.try_into()?);
    Ok(())
}

/// Kiwoom's signs are directions.
fn unsigned(text: &str) -> Result<Decimal> {
    Ok(text.trim_start_matches(['+', '-']).parse()?)
}

/// A trade, by LS's names or Kiwoom's numbers.
#[derive(Deserialize)]
struct Print<'a> {
    #[serde(alias = "10")]
    price: &'a str,
    #[serde(alias = "15")]
    cvolume: &'a str,
    cgubun: Option<&'a str>,
}

impl TryFrom<Print<'_>> for Data {
    type Error = anyhow::Error;

    fn try_from(Print { price, cvolume, cgubun }: Print) -> Result<Data> {
        Ok(Data::Trade {
            level: (unsigned(price)?, unsigned(cvolume)?),
            _sold: cgubun.unwrap_or(cvolume).starts_with('-'),
        })
    }
}

/// A book's ask prices, bid prices, ask sizes and bid sizes, ten of each.
struct Ladder<'a>([&'a str; 40]);

impl<'de> Deserialize<'de> for Ladder<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Ladder([""; 40]))
    }
}

impl<'de> Visitor<'de> for Ladder<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a book")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        while let Some(key) = map.next_key::<&str>()? {
            let name = key.trim_end_matches(|c: char| c.is_ascii_digit());
            let place = key[name.len()..].parse::<usize>().ok().and_then(|number| match name {
                "" => number.checked_sub(41),
                "offerho" => number.checked_sub(1),
                "bidho" => Some(number + 9),
                "offerrem" => Some(number + 19),
                "bidrem" => Some(number + 29),
                _ => None,
            });
            match place.and_then(|place| self.0.get_mut(place)) {
                Some(field) => *field = map.next_value()?,
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}

impl TryFrom<Ladder<'_>> for Data {
    type Error = anyhow::Error;

    fn try_from(Ladder(fields): Ladder) -> Result<Data> {
        let level = |price: usize| Ok((unsigned(fields[price])?, unsigned(fields[price + 20])?));
        let side = |best: usize| (best..best + 10).map(level).collect::<Result<_>>();
        Ok(Data::Book { bids: side(10)?, asks: side(0)? })
    }
}
