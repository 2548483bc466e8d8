//! A grid: each level buys below the market, sells what it bought one spacing higher, and begins again.
//!
//! Start `moorline sim`, and then `cargo run --example grid [SETTINGS]`. Kill it in any way and start it
//! again: it is told of its orders before it can trade, and so doubles none. With `dry_run = true` on
//! the venue, the same code trades pretend money. Binance takes a fee from what was bought, so hold a
//! little of the asset there to begin with.
use std::collections::HashMap;
use std::time::Duration;

use moorline::prelude::*;

/// The `[strategies.grid]` table.
#[derive(Clone, serde::Deserialize)]
struct Settings {
    venue: String,
    symbol: String,
    size: Decimal,
    /// Between levels, as a fraction of the price.
    spacing: Decimal,
    levels: u32,
}

enum Level {
    /// It has an order that is open, or may be.
    Working(OrderId),
    /// Its next order is yet to be placed.
    Due(Side, Decimal),
}

struct Grid {
    settings: Settings,
    /// By the label of the level's orders, which is all that has to survive a crash.
    levels: HashMap<String, Level>,
    rules: Option<Instrument>,
    bid: Option<Decimal>,
}

impl Grid {
    /// What a level bought may be gone: sold by hand, or left in the last dry run's pretend account.
    fn begin_again_if_sold(&mut self, label: &str, balances: &[moorline::Balance]) {
        let Some(rules) = &self.rules else { return };
        let holds_it = balances
            .iter()
            .any(|held| held.currency == rules.base && held.free * Decimal::TWO > self.settings.size);
        if !holds_it && matches!(self.levels.get(label), Some(Level::Due(Side::Sell, _))) {
            self.levels.remove(label);
        }
    }
}

impl Strategy for Grid {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe(&self.settings.venue, Channel::Quotes, [&self.settings.symbol]);
        cx.every(Duration::from_secs(1));
    }

    fn on_quote(&mut self, quote: &Quote, _: &mut Context) {
        self.bid = Some(quote.bid);
    }

    fn on_feed(&mut self, change: &FeedChange, _: &mut Context) {
        self.bid.take_if(|_| change.channel == Channel::Quotes && change.state == FeedState::Stale);
    }

    fn on_order(&mut self, order: &Order, cx: &mut Context) {
        let (price, step) = (order.price.unwrap_or_default(), Decimal::ONE + self.settings.spacing);
        let why = order.error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
        println!("level {}: {} at {price} is {}{why}", order.label, order.side, order.state);
        // After a crash, an order's end can be told again when the level has already moved on.
        if matches!(self.levels.get(&order.label), Some(Level::Working(id)) if *id != order.id) {
            return;
        }
        let next = match (order.state, order.side) {
            (OrderState::Open | OrderState::Unknown, _) => Level::Working(order.id.clone()),
            (OrderState::Filled, Side::Buy) => Level::Due(Side::Sell, price * step),
            (OrderState::Filled, Side::Sell) => Level::Due(Side::Buy, price / step),
            (_, side) => Level::Due(side, price),
        };
        self.levels.insert(order.label.clone(), next);
        if (order.state, order.side) == (OrderState::Rejected, Side::Sell) {
            let label = order.label.clone();
            cx.then(cx.balances(order.venue), move |grid: &mut Grid, balances, _| {
                balances.into_iter().for_each(|balances| grid.begin_again_if_sold(&label, &balances));
            });
        }
    }

    fn on_timer(&mut self, _: Timer, cx: &mut Context) {
        let Settings { venue, symbol, size, spacing, levels } = &self.settings;
        let Some(rules) = &self.rules else {
            return cx.then(cx.instrument(venue, symbol), |grid: &mut Grid, rules, _| match rules {
                Ok(rules) => grid.rules = Some(rules),
                Err(error) => eprintln!("waiting for the venue's rules: {error}"),
            });
        };
        let Some(bid) = self.bid else { return };
        for number in 1..=*levels {
            let first = Level::Due(Side::Buy, bid * (Decimal::ONE - spacing * Decimal::from(number)));
            let level = self.levels.entry(number.to_string()).or_insert(first);
            if let Level::Due(side, price) = *level {
                let order = NewOrder::limit(side, symbol, *size, rules.round_price(side, price));
                *level = Level::Working(cx.place(venue, order.label(number)));
            }
        }
    }
}

fn main() -> Result<(), Error> {
    let file = std::env::args().nth(1).unwrap_or("config/sim.toml".into());
    let grid = |settings| Grid { settings, levels: HashMap::new(), rules: None, bid: None };
    Runtime::from_file(file)?.strategy_with("grid", grid).run()
}
