//! A signed read, from the caller's thread until it has the parsed reply.

use anyhow::{Result, anyhow, ensure};
use awc::http::Method;
use moorline::Request;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use super::bare::{Bare, on_own_thread};
use super::{Ours, origin};
use crate::race::{Common, Goal, Row};
use crate::rig::{Pace, Program, price_of, symbol, time_each};

#[derive(Deserialize)]
struct Order<'a> {
    price: &'a str,
}

/// Reads one order after another with `read`, and checks each reply.
fn reader(
    first: usize,
    mut read: impl FnMut(usize) -> Result<Vec<u8>>,
) -> impl FnMut(usize) -> Result<Vec<f64>> {
    let mut number = first;
    move |calls| {
        time_each(calls, || {
            number += 1;
            let price: u64 = serde_json::from_slice::<Order<'_>>(&read(number)?)?.price.parse()?;
            ensure!(price == price_of(number), "the reply is about another order");
            Ok(())
        })
    }
}

pub fn rows(options: &Common) -> Result<Vec<Row>> {
    let (first, name) = (fastrand::Rng::with_seed(options.seed).usize(1..1 << 30), symbol(0));

    let moorline = Ours::start(options, |runtime| runtime)?;
    let (client, _events) = moorline.running.client("bench");
    let mut ours = reader(first, |number| {
        let request = Request::get("/api/v3/order").param("symbol", &name).param("orderId", number);
        Ok(client.request("binance", request).wait()?.body().into())
    });

    let (bare_origin, (ask, mut asked)) = (origin(options)?, mpsc::unbounded_channel());
    let url = bare_origin.url();
    on_own_thread(async move || {
        let bare = Bare::new(&url)?;
        while let Some((query, reply)) = asked.recv().await {
            let (query, reply): (String, oneshot::Sender<_>) = (query, reply);
            let _ = reply.send(bare.call(Method::GET, &query).await);
        }
        Ok(())
    });
    let mut floor = reader(first, |number| {
        let (reply, answer) = oneshot::channel();
        ask.send((format!("symbol={name}&orderId={number}"), reply)).map_err(|_| anyhow!("awc has ended"))?;
        answer.blocking_recv()?
    });

    let ccxt_origin = origin(options)?;
    let (mut python, mut next) = (Program::ccxt(options, &ccxt_origin, "read", &[])?, first);
    let mut ccxt = |calls: usize| {
        let numbers = next..next + calls;
        next = numbers.end;
        python.tell(format_args!("{} {}", numbers.start, numbers.end))?;
        let (times, sum): (Vec<f64>, u64) = python.hear()?;
        ensure!(sum == numbers.map(price_of).sum::<u64>(), "ccxt's replies are about other orders");
        Ok(times)
    };

    let mut rows = Vec::new();
    for (case, pace) in [("read-busy", Pace::BACK_TO_BACK), ("read-lone", Pace::LONE)] {
        if options.wants(case) {
            let [ours, floor, ccxt] = pace.race(options, [&mut ours, &mut floor, &mut ccxt])?;
            rows.push(Row::new(case, "us", Goal::Within(1.25), &ours, &[("bare awc", &floor)])?);
            rows.push(Row::new(
                &format!("{case}-ccxt"),
                "us",
                Goal::Cheaper(2.0),
                &ours,
                &[("ccxt", &ccxt)],
            )?);
        }
    }
    Ok(rows)
}
