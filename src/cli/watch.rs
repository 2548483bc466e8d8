//! `moorline watch`.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use tokio::sync::oneshot;

use super::output::Lines;
use super::{Failure, Outcome, SettingsFile};
use crate::signals::Signals;
use crate::{Channel, Event, Events, FeedState};

const LAST_LINES_WITHIN: Duration = Duration::from_secs(1);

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
        let (client, events) = running.client("(watch)");
        match self.channel {
            Channel::Candles(interval) => {
                client.subscribe_candles(&self.venue, interval, &self.symbols, self.warm_up)
            }
            channel => client.subscribe(&self.venue, channel, &self.symbols),
        }
        // A write blocks for as long as its reader does not read, and a signal must still be noticed.
        let ((report, mut printed), lines) = (oneshot::channel(), Lines::new(self.json));
        std::thread::spawn(move || drop(report.send(print(events, lines))));
        tokio::select! {
            biased;
            () = signals.next() => {}
            outcome = &mut printed => return outcome.unwrap_or(Ok(ExitCode::FAILURE)),
        }
        running.stop();
        let _ = tokio::time::timeout(LAST_LINES_WITHIN, printed).await;
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints until the runtime stops, every feed has failed or the output is closed.
fn print(mut events: Events, mut lines: Lines) -> Outcome {
    let waiter = tokio::runtime::Builder::new_current_thread().build()?;
    let mut working = HashSet::new();
    while let Some(first) = waiter.block_on(events.recv()) {
        let mut next = Some(first);
        while let Some(event) = next {
            lines.event(&event);
            if let Event::Feed(change) = &event {
                if change.state != FeedState::Failed {
                    working.insert(change.symbol);
                } else if let Some(error) = &change.error {
                    working.remove(change.symbol);
                    if working.is_empty() {
                        lines.flush()?;
                        return Err(error.clone().into());
                    }
                }
            }
            next = if lines.is_full() { None } else { events.try_recv() };
        }
        lines.flush()?;
    }
    Err(Failure::Other("the runtime has stopped".into()))
}
