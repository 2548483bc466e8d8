//! Bids well below the market, cancels, and stops. Only its settings say at which venue:
//!
//! ```toml
//! [strategies.bid]
//! venue = "kis"
//! symbol = "005930"
//! size = "1"
//! ```
//!
//! Run it with `cargo run --example any_venue -- moorline.toml`. It places a real order unless the venue is
//! the simulator, a dry run or a paper account.
use moorline::prelude::*;

#[derive(Clone, serde::Deserialize)]
struct Settings {
    venue: String,
    symbol: String,
    size: Decimal,
}

struct Bid {
    settings: Settings,
    /// Taken when the one order is placed.
    instrument: Option<Instrument>,
}

impl Strategy for Bid {
    fn started(&mut self, cx: &mut Context) {
        let instrument = cx.instrument(&self.settings.venue, &self.settings.symbol);
        cx.then(instrument, |bid: &mut Bid, instrument, cx| match instrument {
            Ok(instrument) => {
                bid.instrument = Some(instrument);
                cx.subscribe(&bid.settings.venue, Channel::Quotes, [&bid.settings.symbol]);
            }
            Err(error) => {
                eprintln!("{error}");
                cx.shut_down();
            }
        });
    }

    fn on_quote(&mut self, quote: &Quote, cx: &mut Context) {
        let Some(instrument) = self.instrument.take() else { return };
        let price = instrument.round_price(Side::Buy, quote.bid * Decimal::new(9, 1));
        cx.place(&self.settings.venue, NewOrder::limit(Side::Buy, quote.symbol, self.settings.size, price));
    }

    fn on_order(&mut self, order: &Order, cx: &mut Context) {
        println!("{} {} at {}", order.state, order.symbol, order.price.unwrap_or_default());
        match order.state {
            OrderState::Open => cx.cancel(&order.id),
            OrderState::Unknown => {}
            _ => cx.shut_down(),
        }
    }
}

fn main() -> Result<(), Error> {
    let file = std::env::args().nth(1).unwrap_or_else(|| "moorline.toml".into());
    Runtime::from_file(file)?.strategy_with("bid", |settings| Bid { settings, instrument: None }).run()
}
