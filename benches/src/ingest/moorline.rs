//! Moorline as users run it: default settings, and a strategy on a thread of its own.
//!
//! Beyond what the peers do, it stamps each event, checks it for repeats, holes and staleness, and hands
//! it across threads through a bounded queue.

use ::moorline::prelude::*;
use ::moorline::{Settings, Source};
use anyhow::Result;
use serde_json::json;

use super::{Race, Tally};
use crate::venue::{Exchange, Kind};

struct Consumer {
    channel: Channel,
    symbols: Vec<String>,
    tally: Tally,
}

impl Strategy for Consumer {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("venue", self.channel, &self.symbols);
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        self.tally.trade((trade.price, trade.size));
    }

    fn on_quote(&mut self, quote: &Quote, _: &mut Context) {
        self.tally.quote((quote.bid, quote.bid_size), (quote.ask, quote.ask_size));
    }

    fn on_book(&mut self, book: &Book, _: &mut Context) {
        if let (Source::Stream, Some(bid), Some(ask)) = (book.source, book.bids.best(), book.asks.best()) {
            self.tally.book((bid.price, bid.size), (ask.price, ask.size), book.bids.len() + book.asks.len());
        }
    }
}

/// Runs a strategy for each tally. `settings` go in the venue's table.
pub fn run(race: &Race, tallies: Vec<Tally>, settings: &str) -> Result<()> {
    let (traffic, folder) = (&race.server.traffic, &race.state_dir);
    let (kind, url) = (traffic.exchange.name(), race.origin("http"));
    let mut toml = format!("state_dir = {}\nadmin.listen = {}\n", json!(folder), json!(race.admin));
    toml += &format!("[venues.venue]\nkind = '{kind}'\nurl = '{url}'\n{settings}\n");
    if traffic.tls {
        std::fs::write(folder.join("venue.pem"), &race.server.certificate)?;
        toml += &format!("ca_file = {}\n", json!(folder.join("venue.pem")));
    }
    if ![Exchange::Binance, Exchange::Upbit].contains(&traffic.exchange) {
        toml += "hours = 'always'\ncredentials.main = { key = 'key', secret = 'secret', account = '12345678-01' }";
    }
    let channel = match traffic.kind {
        Kind::Trade => Channel::Trades,
        Kind::Quote => Channel::Quotes,
        Kind::Depth => Channel::Book,
    };
    let mut runtime = Runtime::new(Settings::parse(&toml)?);
    for (index, tally) in tallies.into_iter().enumerate() {
        let mut consumer = Some(Consumer { channel, symbols: race.server.symbols.clone(), tally });
        runtime =
            runtime.strategy(&format!("s{index}"), move || consumer.take().expect("the consumer crashed"));
    }
    let _running = runtime.start()?;
    loop {
        std::thread::park();
    }
}
