//! barter-data: its socket, `ExchangeStream`, Binance transformers and `OrderBook`, polled on one thread.
//!
//! The stream is built from parts, because barter's Binance connector and snapshot fetcher have the real
//! venue's addresses built in. Neither is called here, and the transformers open no connection. This also
//! leaves out the reconnecting wrapper and the channel that `Streams` would add.
//!
//! barter has no `aggTrade`, so [`AggTrade`] is its `BinanceTrade` with the id taken from `a`.
//!
//! Where it does less:
//! - A trade's price and quantity are `f64`. Quotes and books are exact.
//! - Trade and quote ids are not checked for repeats or gaps. Depth ids are.
//! - Nothing is checked for staleness, and the consumer runs on the socket's thread with no queue.

use std::collections::VecDeque;
use std::marker::PhantomData;

use anyhow::{Context, Result, bail};
use barter_data::Identifier;
use barter_data::books::{self, OrderBook};
use barter_data::event::MarketEvent;
use barter_data::exchange::binance::book::l1::BinanceOrderBookL1;
use barter_data::exchange::binance::book::l2::BinanceOrderBookL2Snapshot;
use barter_data::exchange::binance::channel::BinanceChannel;
use barter_data::exchange::binance::spot::BinanceSpot;
use barter_data::exchange::binance::spot::l2::{
    BinanceSpotOrderBookL2Update, BinanceSpotOrderBooksL2Transformer,
};
use barter_data::exchange::binance::trade::{
    BinanceTrade, de_side_from_buyer_is_maker, de_trade_subscription_id,
};
use barter_data::exchange::subscription::ExchangeSub;
use barter_data::subscription::SubscriptionKind;
use barter_data::subscription::book::{OrderBooksL1, OrderBooksL2};
use barter_data::subscription::trade::PublicTrades;
use barter_data::transformer::ExchangeTransformer;
use barter_data::transformer::stateless::StatelessTransformer;
use barter_instrument::Side;
use barter_instrument::exchange::ExchangeId;
use barter_integration::error::SocketError;
use barter_integration::protocol::StreamParser;
use barter_integration::protocol::websocket::{WebSocket, WsError, WsMessage, connect};
use barter_integration::serde::de::{datetime_utc_from_epoch_duration, de_str};
use barter_integration::stream::ExchangeStream;
use barter_integration::subscription::SubscriptionId;
use futures_util::{SinkExt, StreamExt};
use rust_decimal::Decimal;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio_tungstenite::MaybeTlsStream;

use super::{Race, Tally, peer};
use crate::venue::{Kind, Level, SCALE};

type Stateless<Events, Input> = StatelessTransformer<BinanceSpot, usize, Events, Input>;

pub fn run(race: &Race, tally: Tally) -> Result<()> {
    peer::block_on(consume(race, tally))
}

async fn consume(race: &Race, mut tally: Tally) -> Result<()> {
    let mut socket = if race.server.traffic.tls {
        let socket = MaybeTlsStream::Rustls(peer::tls_socket(race).await?);
        tokio_tungstenite::client_async(peer::stream_url(race), socket).await?.0
    } else {
        connect(peer::stream_url(race)).await?
    };
    socket.send(WsMessage::text(peer::subscribe_command(race))).await?;
    socket.next().await.context("the subscription was not acknowledged")??;
    match race.server.traffic.kind {
        Kind::Trade => {
            let transformer: Stateless<PublicTrades, BinanceTrade> =
                init(race, BinanceChannel::TRADES, &[]).await?;
            let mut events = stream::<AggTrade, _>(socket, transformer);
            while let Some(event) = events.next().await {
                let trade = event?.kind;
                tally.trade((exact(trade.price), exact(trade.amount)));
            }
        }
        Kind::Quote => {
            let transformer: Stateless<OrderBooksL1, BinanceOrderBookL1> =
                init(race, BinanceChannel::ORDER_BOOK_L1, &[]).await?;
            let mut events = stream::<BinanceOrderBookL1, _>(socket, transformer);
            while let Some(event) = events.next().await {
                let quote = event?.kind;
                tally.quote(level(quote.best_bid.as_ref())?, level(quote.best_ask.as_ref())?);
            }
        }
        Kind::Depth => {
            let mut books = vec![OrderBook::default(); race.server.symbols.len()];
            let mut snapshots = Vec::new();
            for snapshot in peer::snapshots::<BinanceOrderBookL2Snapshot>(race).await? {
                let event = MarketEvent::from((ExchangeId::BinanceSpot, snapshots.len(), snapshot));
                books[snapshots.len()].update(&event.kind);
                snapshots.push(event);
            }
            let transformer: BinanceSpotOrderBooksL2Transformer<usize> =
                init::<OrderBooksL2, _>(race, BinanceChannel::ORDER_BOOK_L2, &snapshots).await?;
            let mut events = stream::<BinanceSpotOrderBookL2Update, _>(socket, transformer);
            while let Some(event) = events.next().await {
                let event = event?;
                let book = &mut books[event.instrument];
                book.update(&event.kind);
                let (bids, asks) = (book.bids().levels(), book.asks().levels());
                tally.book(level(bids.first())?, level(asks.first())?, bids.len() + asks.len());
            }
        }
    }
    bail!("the stream ended")
}

/// A transformer that keys each event by its symbol's place in the server's list.
async fn init<Events: SubscriptionKind, Transformer: ExchangeTransformer<BinanceSpot, usize, Events>>(
    race: &Race,
    channel: BinanceChannel,
    snapshots: &[MarketEvent<usize, Events::Event>],
) -> Result<Transformer> {
    let ids = race.server.symbols.iter().map(|symbol| ExchangeSub::from((channel, symbol.as_str())).id());
    // The Binance transformers never write to the socket.
    let (outbox, _) = tokio::sync::mpsc::unbounded_channel();
    Ok(Transformer::init(ids.zip(0..).collect(), snapshots, outbox).await?)
}

fn stream<Payload, Transformer>(
    socket: WebSocket,
    transformer: Transformer,
) -> ExchangeStream<Parser<Payload>, WebSocket, Transformer>
where
    Payload: DeserializeOwned + Into<Transformer::Input>,
    Transformer: barter_integration::Transformer,
{
    ExchangeStream::new(socket, transformer, VecDeque::new())
}

/// Decodes each text frame as `Payload` with serde_json, as barter's own parser does.
struct Parser<Payload>(PhantomData<Payload>);

impl<Payload: DeserializeOwned + Into<Input>, Input> StreamParser<Input> for Parser<Payload> {
    type Stream = WebSocket;
    type Message = WsMessage;
    type Error = WsError;

    fn parse(message: Result<WsMessage, WsError>) -> Option<Result<Input, SocketError>> {
        match message {
            Ok(WsMessage::Text(text)) => Some(match serde_json::from_str::<Payload>(&text) {
                Ok(payload) => Ok(payload.into()),
                Err(error) => Err(SocketError::Deserialise { error, payload: text.to_string() }),
            }),
            Ok(_) => None,
            Err(error) => Some(Err(SocketError::WebSocket(Box::new(error)))),
        }
    }
}

#[derive(Deserialize)]
struct AggTrade {
    #[serde(rename = "s", deserialize_with = "de_trade_subscription_id")]
    subscription_id: SubscriptionId,
    #[serde(rename = "T")]
    time_ms: u64,
    #[serde(rename = "a")]
    id: u64,
    #[serde(rename = "p", deserialize_with = "de_str")]
    price: f64,
    #[serde(rename = "q", deserialize_with = "de_str")]
    amount: f64,
    #[serde(rename = "m", deserialize_with = "de_side_from_buyer_is_maker")]
    side: Side,
}

impl From<AggTrade> for BinanceTrade {
    fn from(AggTrade { subscription_id, time_ms, id, price, amount, side }: AggTrade) -> Self {
        let time = datetime_utc_from_epoch_duration(std::time::Duration::from_millis(time_ms));
        Self { subscription_id, time, id, price, amount, side }
    }
}

/// Recovers the decimal that was sent, which has few enough digits, for one multiplication.
fn exact(value: f64) -> Decimal {
    Decimal::new((value * f64::from(10_u32.pow(SCALE)) + 0.5) as i64, SCALE)
}

fn level(level: Option<&books::Level>) -> Result<Level> {
    level.map(|level| (level.price, level.amount)).context("a side is empty")
}
