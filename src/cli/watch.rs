//! `moorline watch`.

use std::process::ExitCode;

use super::output::Lines;
use super::{Failure, Outcome, SettingsFile};
use crate::signals::Signals;
use crate::{Channel, Event};

#[derive(clap::Args)]
pub(super) struct Watch {
    /// The venue's name in the settings
    venue: String,
    /// trades, quotes, book, ticker, candles:1m or orders
    channel: Channel,
    /// The venue's own symbols, such as BTCUSDT or KRW-BTC; optional for orders
    #[arg(value_name = "SYMBOL", value_delimiter = ',')]
    symbols: Vec<String>,
    /// For candles: begin with this many closed ones
    #[arg(long, value_name = "N", default_value_t = 0)]
    warm_up: usize,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Watch {
    pub async fn run(self, file: &SettingsFile, mut signals: Signals) -> Outcome {
        if self.symbols.is_empty() && self.channel != Channel::Orders {
            return Err(Failure::Other("name at least one symbol, such as BTCUSDT or KRW-BTC".into()));
        }
        let running = file.start(&self.venue)?;
        let (client, mut events) = running.client("(watch)");
        match self.channel {
            Channel::Candles(interval) => {
                client.subscribe_candles(&self.venue, interval, &self.symbols, self.warm_up)
            }
            channel => client.subscribe(&self.venue, channel, &self.symbols),
        }
        let mut lines = Lines::new(self.json);
        loop {
            let mut next = tokio::select! {
                biased;
                () = signals.next() => return Ok(ExitCode::SUCCESS),
                event = events.recv() => Some(event.ok_or_else(|| Failure::Other("the runtime has stopped".into()))?),
            };
            while let Some(event) = next {
                lines.event(&event);
                if let Event::Feed(change) = &event
                    && let Some(error) = &change.error
                {
                    lines.flush()?;
                    return Err(error.clone().into());
                }
                next = if lines.is_full() { None } else { events.try_recv() };
            }
            lines.flush()?;
            // Under a flood there is always an event ready, and a signal must still be noticed.
            tokio::task::yield_now().await;
        }
    }
}
