//! The load through Moorline, with its state in SQLite as in production.

use anyhow::Result;
use moorline::sim::{KEY, SECRET};
use moorline::{CallError, Client, Request, Running, Runtime};

use super::bot::{Bot, Call, Job, Limiter};

pub struct Ours {
    client: Client,
    venue: &'static str,
    _running: Running,
}

impl Ours {
    pub fn start(bot: &Bot, index: usize) -> Result<Ours> {
        let venue = if let Job::Prices = bot.job { "binance" } else { "upbit" };
        let utilization = if let Limiter::MoorlineFull = bot.limiter { "utilization = 1.0" } else { "" };
        let (file, url) = (bot.folder.join(format!("{index}.toml")), &bot.url);
        let key = format!("credentials.main = {{ key = \"{KEY}\", secret = \"{SECRET}\", trading = true }}");
        std::fs::write(
            &file,
            format!("state_dir = \"state\"\n[venues.{venue}]\nurl = \"{url}\"\n{utilization}\n{key}"),
        )?;
        let running = Runtime::from_file(file)?.start()?;
        Ok(Ours { client: running.client("bench").0, venue, _running: running })
    }

    pub async fn send(&self, call: Call) -> Result<()> {
        let request = if call.cancels { Request::delete(call.path) } else { Request::get(call.path) };
        let request = call.query.iter().fold(request, |request, (name, value)| request.param(name, value));
        match self.client.request(self.venue, request).await {
            Err(error @ (CallError::NotSent(_) | CallError::BadCredential(_))) => Err(error.into()),
            _ => Ok(()),
        }
    }
}
