//! What every event of one message has in common.

use std::sync::Arc;

use jiff::Timestamp;
use moorline_actors::{Book, Level, Quote, Source};

#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub venue: &'static str,
    pub symbol: &'static str,
    pub received: Timestamp,
    pub source: Source,
}

impl Stamp {
    /// `sides` are the bids and the asks, best first. An empty one is zero here, and the feed tells no such quote.
    pub fn quote(self, sides: [&[Level]; 2], sequence: u64, time: Option<Timestamp>) -> Quote {
        let Stamp { venue, symbol, received, source } = self;
        let [(bid, bid_size), (ask, ask_size)] =
            sides.map(|side| side.first().map(|best| (best.price, best.size)).unwrap_or_default());
        Quote { venue, symbol, bid, bid_size, ask, ask_size, sequence, time, received, source }
    }

    pub fn book(self, sides: [&[Level]; 2], sequence: u64, time: Option<Timestamp>) -> Arc<Book> {
        let (Stamp { venue, symbol, received, source }, [bids, asks]) = (self, sides.map(Into::into));
        Arc::new(Book { venue, symbol, bids, asks, sequence, time, received, source })
    }
}
