//! A permit when quota is free, and a grant when many wait.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Instant;

use actix::{Actor, Context, Handler, Message, MessageResult};
use anyhow::{Context as _, Result};
use moorline::{Client, Pending, Permit, Request, Response};
use rusqlite::{Connection, TransactionBehavior};

use super::Ours;
use super::bare::on_own_thread;
use crate::race::{Common, Goal, Row};
use crate::rig::{Pace, micros, symbol, time_each};

/// How many reads Moorline lets await their replies at once.
const OPEN_READS: usize = 64;
const GRANTS: usize = 3_000;

/// An actor that changes one record in SQLite for each message, with the settings of Moorline's store.
struct Keeper(Connection);

struct Spend;

impl Message for Spend {
    type Result = rusqlite::Result<()>;
}

impl Actor for Keeper {
    type Context = Context<Self>;
}

impl Handler<Spend> for Keeper {
    type Result = MessageResult<Spend>;

    fn handle(&mut self, _: Spend, _: &mut Context<Self>) -> MessageResult<Spend> {
        MessageResult(self.spend())
    }
}

impl Keeper {
    fn open(folder: &Path) -> rusqlite::Result<Keeper> {
        let database = Connection::open(folder.join("floor.db"))?;
        database.execute_batch(
            "PRAGMA journal_mode = wal; PRAGMA synchronous = normal;
             CREATE TABLE record (spent INTEGER); INSERT INTO record VALUES (0)",
        )?;
        Ok(Keeper(database))
    }

    fn spend(&mut self) -> rusqlite::Result<()> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let spent: i64 =
            transaction.prepare_cached("SELECT spent FROM record")?.query_row([], |row| row.get(0))?;
        transaction.prepare_cached("UPDATE record SET spent = ?")?.execute([spent + 1])?;
        transaction.commit()
    }
}

fn ask(client: &Client) -> Pending<Permit> {
    client.permit("binance", Request::get("/api/v3/ticker/price").param("symbol", symbol(0)))
}

fn report(permit: Permit) {
    permit.report(Response::new(200, [], ""));
}

pub fn free(options: &Common) -> Result<Vec<Row>> {
    let waiter = tokio::runtime::Builder::new_current_thread().build()?;
    let moorline = Ours::start(options, |runtime| runtime)?;
    let (client, _events) = moorline.running.client("bench");
    let mut ours = |calls| time_each(calls, || Ok(waiter.block_on(ask(&client)).map(report)?));

    let (folder, (started, address)) = (tempfile::tempdir()?, std::sync::mpsc::channel());
    let (keeper, (_running, stopped)) = (Keeper::open(folder.path())?, tokio::sync::oneshot::channel::<()>());
    on_own_thread(async move || {
        started.send(keeper.start())?;
        Ok(stopped.await?)
    });
    let keeper = address.recv()?;
    let mut floor = |calls| time_each(calls, || Ok(waiter.block_on(keeper.send(Spend))??));

    let mut rows = Vec::new();
    for (case, pace) in [("permit-busy", Pace::BACK_TO_BACK), ("permit-lone", Pace::LONE)] {
        if options.wants(case) {
            let [ours, floor] = pace.race(options, [&mut ours, &mut floor])?;
            rows.push(Row::new(
                case,
                "us",
                Goal::Within(1.0),
                &ours,
                &[("a send and a transaction", &floor)],
            )?);
        }
    }
    Ok(rows)
}

/// Microseconds from one grant to the next, while this many calls of this many callers wait for one place.
fn grant(options: &Common, waiters: usize, callers: usize) -> Result<f64> {
    let moorline = Ours::start(options, |runtime| runtime)?;
    let clients: Vec<_> = (0..callers).map(|number| moorline.running.client(&format!("c{number}"))).collect();
    let mut turns = clients.iter().map(|(client, _)| client).cycle();
    let mut next = || turns.next().map(ask).context("there is no caller");
    let mut held = (0..OPEN_READS).map(|_| Ok(next()?.wait()?)).collect::<Result<VecDeque<_>>>()?;
    let mut waiting = (0..waiters).map(|_| next()).collect::<Result<VecDeque<_>>>()?;
    let mut pass_on = |grants| {
        let began = Instant::now();
        for _ in 0..grants {
            held.pop_front().into_iter().for_each(report);
            // Callers with equal shares are served in turn, so the oldest call is the next.
            held.push_back(waiting.pop_front().context("nobody waits")?.wait()?);
            waiting.push_back(next()?);
        }
        anyhow::Ok(micros(began.elapsed()) / grants as f64)
    };
    pass_on(GRANTS / 10)?;
    let time = pass_on(GRANTS);
    // With permits out, a stop would wait for their replies.
    drop((waiting, held));
    time
}

pub fn waiting(options: &Common) -> Result<Vec<Row>> {
    let crowds = [(10, 1), (10_000, 1), (1_000, 10), (10_000, 100)];
    let times = options.interleave(&crowds, |&(waiters, callers)| grant(options, waiters, callers))?;
    Ok(vec![
        Row::new("grant-10000-waiters", "us", Goal::Within(2.0), &times[1], &[("10 waiters", &times[0])])?,
        Row::new("grant-100-callers", "us", Goal::Within(2.0), &times[3], &[("10 callers", &times[2])])?,
    ])
}
