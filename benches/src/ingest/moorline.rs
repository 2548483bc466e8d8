//! Moorline as users run it: default settings, and a strategy on a thread of its own.
//!
//! Beyond what the peers do, it stamps each event, checks it for repeats, holes and staleness, and hands
//! it across threads through a bounded queue.

use ::moorline::prelude::*;
use ::moorline::{Settings, Source};
use anyhow::Result;

use super::{Race, Tally};
use crate::venue::{Case, MARKETS};

struct Consumer {
    case: Case,
    tally: Tally,
}

impl Strategy for Consumer {
    fn started(&mut self, cx: &mut Context) {
        let channel = match self.case {
            Case::Trade => Channel::Trades,
            Case::Quote => Channel::Quotes,
            Case::Depth => Channel::Book,
        };
        cx.subscribe("binance", channel, MARKETS.iter().map(|market| market.symbol));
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

pub fn run(race: &Race, tally: Tally) -> Result<()> {
    let (case, mut tally) = (race.case, Some(tally));
    let (state_dir, url) = (serde_json::json!(race.state_dir), race.origin("http"));
    let top = format!("state_dir = {state_dir}\nadmin.listen = \"{}\"", race.admin);
    let settings = Settings::parse(&format!("{top}\n[venues.binance]\nurl = \"{url}\""))?;
    let consumer = move || Consumer { case, tally: tally.take().expect("the consumer crashed") };
    let _running = Runtime::new(settings).strategy("consumer", consumer).start()?;
    loop {
        std::thread::park();
    }
}
