//! One client process. Each kind runs the same load, and answers with one line once that is under way.

use std::io::Read;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{join, join_all};
use serde::{Deserialize, Serialize};

use super::ours::Ours;
use super::token_bucket::TokenBucket;
use crate::child::Child;

/// Callers that each ask again as soon as they are answered.
const CALLERS: usize = 30;
const QUEUED_READS: usize = 300;
const CANCEL_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Limiter {
    Moorline,
    MoorlineFull,
    Governor,
    Governor70,
    Ccxt,
}

impl Limiter {
    pub fn name(self) -> &'static str {
        match self {
            Limiter::Moorline => "moorline",
            Limiter::MoorlineFull => "moorline 1.0",
            Limiter::Governor => "governor",
            Limiter::Governor70 => "governor 70%",
            Limiter::Ccxt => "ccxt",
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Job {
    Tickers,
    Prices,
    Cancel,
}

#[derive(Serialize, Deserialize)]
pub struct Bot {
    pub limiter: Limiter,
    pub job: Job,
    pub url: String,
    pub folder: PathBuf,
    pub python: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub cancel_ms: Option<f64>,
}

#[derive(clap::Args)]
pub struct BotOptions {
    bot: String,
    index: usize,
}

/// A call of the load. `query` keeps any two apart, so that none are merged.
pub struct Call {
    pub cancels: bool,
    pub path: &'static str,
    pub query: Vec<(&'static str, String)>,
}

impl Bot {
    pub fn start(&self, index: usize) -> Result<(Child, Answer)> {
        let (bot, index) = (serde_json::to_string(self)?, index.to_string());
        match self.limiter {
            Limiter::Ccxt => Child::ask_of(Command::new(&self.python).args([
                "-c",
                include_str!("with_ccxt.py"),
                &bot,
                &index,
            ])),
            _ => Child::ask(&["bot", &bot, &index]),
        }
    }
}

pub fn run(options: &BotOptions) -> Result<()> {
    let bot: Bot = serde_json::from_str(&options.bot)?;
    // The parent holds our input open for as long as it lives.
    std::thread::spawn(|| std::process::exit(std::io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Limiter::Moorline | Limiter::MoorlineFull = bot.limiter {
        let ours = Ours::start(&bot, options.index)?;
        runtime.block_on(drive(bot.job, options.index, async |call| ours.send(call).await))
    } else {
        let bucket = TokenBucket::new(&bot)?;
        runtime.block_on(drive(bot.job, options.index, async |call| bucket.send(call).await))
    }
}

/// `send` fails only if the venue was not reached.
async fn drive(job: Job, index: usize, send: impl AsyncFn(Call) -> Result<()>) -> Result<()> {
    let serial = AtomicU64::new(0);
    let call = |cancels, path, query: &[(&'static str, &str)]| {
        let own = [("bot", index.to_string()), ("n", serial.fetch_add(1, Ordering::Relaxed).to_string())];
        let query = query.iter().map(|(name, value)| (*name, value.to_string())).chain(own).collect();
        Call { cancels, path, query }
    };
    let read = || match job {
        Job::Tickers => call(false, "/v1/ticker", &[("markets", "KRW-BTC")]),
        Job::Prices => call(false, "/api/v3/avgPrice", &[("symbol", "BTCUSDT")]),
        Job::Cancel => call(false, "/v1/accounts", &[]),
    };
    let answer = |cancel_ms| -> Result<()> {
        println!("{}", serde_json::to_string(&Answer { cancel_ms })?);
        Ok(())
    };
    if let Job::Cancel = job {
        let cancel = async {
            tokio::time::sleep(CANCEL_AFTER).await;
            let asked = Instant::now();
            send(call(true, "/v1/order", &[("identifier", "none")])).await?;
            answer(Some(asked.elapsed().as_secs_f64() * 1000.0))
        };
        return join(join_all((0..QUEUED_READS).map(|_| send(read()))), cancel).await.1;
    }
    answer(None)?;
    let caller = async |_| -> Result<()> {
        loop {
            send(read()).await?;
        }
    };
    join_all((0..CALLERS).map(caller)).await.into_iter().collect()
}
