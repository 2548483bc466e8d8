//! Tick to order: from the venue's write of a trade until it has read the order that answers it.

use std::io::Write;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use awc::http::Method;
use awc::ws::{Frame, Message};
use futures_util::{SinkExt, StreamExt};
use moorline::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc::unbounded_channel;

use super::bare::{Bare, on_own_thread};
use super::{Ours, origin};
use crate::race::{Common, Goal, Row};
use crate::rig::{Origin, Pace, Program, micros, symbol};

/// Lets a contender finish with one order's reply before the next trade, whoever gets that.
const SETTLING: Duration = Duration::from_millis(20);

struct Taker;

impl Strategy for Taker {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("binance", Channel::Trades, [symbol(0)]);
    }

    fn on_trade(&mut self, trade: &Trade, cx: &mut Context) {
        let order = NewOrder::limit(Side::Buy, trade.symbol, Decimal::ONE, trade.price);
        cx.place("binance", order.time_in_force(TimeInForce::ImmediateOrCancel));
    }
}

#[derive(Deserialize)]
struct Tick {
    p: Decimal,
}

/// A thread that answers whatever it is sent, as a strategy's or the journal's does.
fn helper<T: Send + 'static>(
    mut work: impl FnMut(T) -> Result<String> + Send + 'static,
) -> impl AsyncFnMut(T) -> Result<String> {
    let ((ask, asked), (answer, mut answers)) = (std::sync::mpsc::channel(), unbounded_channel());
    thread::spawn(move || asked.iter().try_for_each(|job| answer.send(work(job))).is_ok());
    async move |job| {
        ask.send(job).map_err(|_| anyhow!("a thread has ended"))?;
        answers.recv().await.unwrap_or_else(|| Err(anyhow!("a thread has ended")))
    }
}

/// Socket, strategy's thread, journal's thread with one append and one fsync, and the call.
async fn floor(url: String) -> Result<()> {
    let (bare, name, mut file) = (Bare::new(&url)?, symbol(0), tempfile::tempfile()?);
    let subscribe = json!({"method": "SUBSCRIBE", "params": [format!("{}@aggTrade", name.to_lowercase())]});
    let mut strategy = helper(move |price: Decimal| {
        Ok(format!(
            "symbol={name}&side=BUY&type=LIMIT&timeInForce=IOC&quantity=1&price={price}&newClientOrderId=bare"
        ))
    });
    let mut journal = helper(move |order: String| {
        file.write_all(order.as_bytes())?;
        file.sync_all()?;
        Ok(order)
    });
    let (_, mut socket) =
        bare.client.ws(format!("{url}/ws")).connect().await.map_err(|error| anyhow!("{error}"))?;
    socket.send(Message::Text(subscribe.to_string().into())).await?;
    socket.next().await;
    while let Some(Frame::Text(text)) = socket.next().await.transpose()? {
        let order = strategy(serde_json::from_slice::<Tick>(&text)?.p).await?;
        bare.call(Method::POST, &journal(order).await?).await?;
    }
    Ok(())
}

fn ticker(origin: &Origin) -> Result<impl FnMut(usize) -> Result<Vec<f64>>> {
    origin.await_subscriptions()?;
    let tick = || origin.tick_to_order().map(micros).inspect(|_| thread::sleep(SETTLING));
    Ok(move |ticks| (0..ticks).map(|_| tick()).collect())
}

pub fn rows(options: &Common) -> Result<Vec<Row>> {
    let moorline = Ours::start(options, |runtime| runtime.strategy("taker", || Taker))?;
    let (bare_origin, ccxt_origin) = (origin(options)?, origin(options)?);
    let url = bare_origin.url();
    on_own_thread(async move || floor(url).await);
    let _python = Program::ccxt(options, &ccxt_origin, "order", &[])?;
    let [mut ours, mut floor, mut ccxt] =
        [ticker(&moorline.origin)?, ticker(&bare_origin)?, ticker(&ccxt_origin)?];
    let [ours, floor, ccxt] = Pace::LONE.race(options, [&mut ours, &mut floor, &mut ccxt])?;
    Ok(vec![
        Row::new("order", "us", Goal::Within(1.25), &ours, &[("bare awc and an fsync", &floor)])?,
        Row::new("order-ccxt", "us", Goal::Cheaper(2.0), &ours, &[("ccxt", &ccxt)])?,
    ])
}
