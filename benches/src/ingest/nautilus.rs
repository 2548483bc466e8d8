//! nautilus-network's WebSocket client, with serde_json into borrowed structs of exact decimals.
//!
//! It runs on one thread with its default backend (sockudo), in stream mode, which spares it the timer
//! that handler mode sets for every message. The crate is transport only, so the rest is what a careful
//! user would write: find the symbol, drop repeats, refuse gaps, and keep each side in a sorted vector.
//!
//! Where it does less:
//! - Stream mode does not reconnect or watch for an idle socket.
//! - No event is built or stamped with a receive time, and nothing is checked for staleness.
//! - The consumer runs on the socket's thread with no queue.

use std::any::Any;
use std::cmp::Ordering;
use std::hint::black_box;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use nautilus_network::Message;
use nautilus_network::transport::BoxedWsTransport;
use nautilus_network::transport::sockudo::SockudoTransport;
use nautilus_network::websocket::{MessageReader, WebSocketClient, WebSocketConfig};
use rust_decimal::Decimal;
use serde::Deserialize;
use sockudo_ws::{Http1, Role};

use super::{Race, Tally, peer};
use crate::venue::{Kind, Level};

#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
struct Exact(#[serde(with = "rust_decimal::serde::str")] Decimal);

#[derive(Deserialize)]
struct Trade<'a> {
    #[serde(rename = "s")]
    symbol: &'a str,
    #[serde(rename = "a")]
    id: u64,
    #[serde(rename = "p")]
    price: Exact,
    #[serde(rename = "q")]
    quantity: Exact,
    #[serde(rename = "T")]
    time_ms: u64,
    #[serde(rename = "m")]
    buyer_is_maker: bool,
}

#[derive(Deserialize)]
struct Quote<'a> {
    #[serde(rename = "s")]
    symbol: &'a str,
    #[serde(rename = "u")]
    id: u64,
    #[serde(rename = "b")]
    bid: Exact,
    #[serde(rename = "B")]
    bid_size: Exact,
    #[serde(rename = "a")]
    ask: Exact,
    #[serde(rename = "A")]
    ask_size: Exact,
}

#[derive(Deserialize)]
struct Diff<'a> {
    #[serde(rename = "s")]
    symbol: &'a str,
    #[serde(rename = "E")]
    time_ms: u64,
    #[serde(rename = "U")]
    first_id: u64,
    #[serde(rename = "u")]
    last_id: u64,
    #[serde(rename = "b")]
    bids: Vec<(Exact, Exact)>,
    #[serde(rename = "a")]
    asks: Vec<(Exact, Exact)>,
}

/// Both sides are sorted best first.
#[derive(Deserialize)]
struct Book {
    #[serde(rename = "lastUpdateId")]
    id: u64,
    bids: Vec<(Exact, Exact)>,
    asks: Vec<(Exact, Exact)>,
}

pub fn run(race: &Race, tally: Tally) -> Result<()> {
    peer::block_on(consume(race, tally))
}

async fn consume(race: &Race, mut tally: Tally) -> Result<()> {
    let (mut reader, _writer) = subscribe(race).await?;
    reader.next().await.context("the subscription was not acknowledged")??;
    let symbols = &race.server.symbols;
    let market = |name: &str| symbols.iter().position(|symbol| symbol == name).context("an unknown symbol");
    let mut last_ids = vec![0; symbols.len()];
    match race.server.traffic.kind {
        Kind::Trade => {
            each_text(reader, |text| {
                let trade: Trade = serde_json::from_str(text)?;
                let last_id = &mut last_ids[market(trade.symbol)?];
                if trade.id > *last_id {
                    ensure!(*last_id == 0 || trade.id == *last_id + 1, "a gap in {} trades", trade.symbol);
                    *last_id = trade.id;
                    black_box((trade.time_ms, trade.buyer_is_maker));
                    tally.trade((trade.price.0, trade.quantity.0));
                }
                Ok(())
            })
            .await
        }
        Kind::Quote => {
            each_text(reader, |text| {
                let quote: Quote = serde_json::from_str(text)?;
                let last_id = &mut last_ids[market(quote.symbol)?];
                if quote.id > *last_id {
                    *last_id = quote.id;
                    tally.quote((quote.bid.0, quote.bid_size.0), (quote.ask.0, quote.ask_size.0));
                }
                Ok(())
            })
            .await
        }
        Kind::Depth => {
            let mut books: Vec<Book> = peer::snapshots(race).await?;
            each_text(reader, |text| {
                let diff: Diff = serde_json::from_str(text)?;
                let book = &mut books[market(diff.symbol)?];
                if diff.last_id > book.id {
                    ensure!(diff.first_id <= book.id + 1, "a gap in the {} book", diff.symbol);
                    book.id = diff.last_id;
                    apply(&mut book.bids, &diff.bids, |held, new| new.cmp(held));
                    apply(&mut book.asks, &diff.asks, Decimal::cmp);
                    black_box(diff.time_ms);
                    tally.book(best(&book.bids)?, best(&book.asks)?, book.bids.len() + book.asks.len());
                }
                Ok(())
            })
            .await
        }
    }
}

/// Also returns whatever keeps the socket open.
async fn subscribe(race: &Race) -> Result<(MessageReader, Box<dyn Any>)> {
    if !race.server.traffic.tls {
        let config = WebSocketConfig::builder().url(peer::stream_url(race)).build();
        let (reader, client) = WebSocketClient::connect_stream(config, Vec::new(), None, None).await?;
        client.send_text(peer::subscribe_command(race), None).await?;
        return Ok((reader, Box::new(client)));
    }
    // Its client takes no certificate of ours, so the same layers are stacked by hand after the upgrade.
    let mut socket = peer::tls_socket(race).await?;
    tokio_tungstenite::client_async(peer::stream_url(race), &mut socket).await?;
    let socket = sockudo_ws::Stream::<Http1>::new(socket);
    let socket = sockudo_ws::WebSocketStream::from_raw(socket, Role::Client, Default::default());
    let transport: BoxedWsTransport = Box::pin(SockudoTransport::new(socket));
    let (mut writer, reader) = transport.split();
    writer.send(Message::Text(peer::subscribe_command(race).into())).await?;
    Ok((reader, Box::new(writer)))
}

async fn each_text(mut reader: MessageReader, mut handle: impl FnMut(&str) -> Result<()>) -> Result<()> {
    while let Some(message) = reader.next().await {
        if let Message::Text(bytes) = message? {
            // One check of the whole frame saves serde_json a check of each string.
            handle(std::str::from_utf8(&bytes)?)?;
        }
    }
    bail!("the stream ended")
}

fn apply(
    side: &mut Vec<(Exact, Exact)>,
    changes: &[(Exact, Exact)],
    order: impl Fn(&Decimal, &Decimal) -> Ordering,
) {
    for &(price, size) in changes {
        match (side.binary_search_by(|(held, _)| order(&held.0, &price.0)), size.0.is_zero()) {
            (Ok(index), true) => drop(side.remove(index)),
            (Ok(index), false) => side[index].1 = size,
            (Err(index), false) => side.insert(index, (price, size)),
            (Err(_), true) => {}
        }
    }
}

fn best(side: &[(Exact, Exact)]) -> Result<Level> {
    side.first().map(|(price, size)| (price.0, size.0)).context("a side is empty")
}
