//! Prices and trades.

use rust_decimal::Decimal;

use crate::core::units::{ONE, decimal, units};
use crate::{Side, Sim, SimError, SymbolStatus, Venue};

/// A public trade.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trade {
    /// Binance's aggregate trade id, or Upbit's `sequential_id`. A broker's counts from 1, and is never sent.
    pub id: u64,
    /// The price.
    pub price: Decimal,
    /// The size.
    pub size: Decimal,
    /// Epoch milliseconds on the venue's clock.
    pub time: i64,
    /// The taker's side.
    pub side: Side,
}

/// A public order book.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Book {
    /// The id of its last change.
    pub update_id: u64,
    /// Prices and sizes, best first.
    pub bids: Vec<(Decimal, Decimal)>,
    /// Prices and sizes, best first.
    pub asks: Vec<(Decimal, Decimal)>,
}

impl Sim {
    /// The symbols that the venue lists.
    pub fn symbols(&self, venue: Venue) -> Vec<String> {
        self.world.lock(venue).market.symbols.iter().map(|symbol| symbol.name.clone()).collect()
    }

    /// Sets a symbol's trades a second, 5 by default. At 0 its trades, book and ticker stand still.
    pub fn set_trade_rate(&self, venue: Venue, symbol: &str, per_second: f64) -> Result<(), SimError> {
        let market = &mut self.world.lock(venue).market;
        let index = market.named(symbol)?;
        market.set_rate(index..index + 1, per_second)
    }

    /// Sets the trades a second of each of the venue's symbols.
    pub fn set_trade_rates(&self, venue: Venue, per_second: f64) -> Result<(), SimError> {
        let market = &mut self.world.lock(venue).market;
        market.set_rate(0..market.symbols.len(), per_second)
    }

    /// Makes `count` trades now.
    pub fn emit_trades(&self, venue: Venue, symbol: &str, count: usize) -> Result<(), SimError> {
        let mut exchange = self.world.lock(venue);
        let (index, now) = (exchange.market.named(symbol)?, exchange.advance());
        (0..count).for_each(|_| exchange.trade(index, now));
        Ok(())
    }

    /// Moves the best bid to `price`, rounded down to a tick, and makes one trade there. The ask is a tick
    /// higher, and both stay within 20 ticks from then on. Resting orders that this crosses are filled.
    pub fn set_price(&self, venue: Venue, symbol: &str, price: Decimal) -> Result<(), SimError> {
        let price = units(price)
            .filter(|units| (1..=10_000_000_000 * ONE).contains(units))
            .ok_or_else(|| SimError::Invalid(format!("a price is above 0 and at most 10^10, not {price}")))?;
        let exchange = &mut *self.world.lock(venue);
        let (index, now) = (exchange.market.named(symbol)?, exchange.advance());
        exchange.market.set_price(index, price, &mut exchange.market_rng);
        exchange.traded(index, now);
        Ok(())
    }

    /// Halts, delists or restores a symbol. Upbit has no [`SymbolStatus::Break`].
    pub fn set_symbol_status(
        &self,
        venue: Venue,
        symbol: &str,
        status: SymbolStatus,
    ) -> Result<(), SimError> {
        if status == SymbolStatus::Break && venue == Venue::Upbit {
            return Err(SimError::Invalid("Upbit halts no symbol".into()));
        }
        let market = &mut self.world.lock(venue).market;
        let index = market.named(symbol)?;
        market.symbols[index].status = status;
        Ok(())
    }

    /// Forgets a Binance symbol's history, as a test network's reset does. The ids of its trades and of its
    /// book's updates begin again.
    pub fn restart_binance_ids(&self, symbol: &str) -> Result<(), SimError> {
        let exchange = &mut *self.world.lock(Venue::Binance);
        let (index, now) = (exchange.market.named(symbol)?, exchange.advance());
        exchange.market.symbols[index].book = Default::default();
        exchange.market.begin_history(index, &mut exchange.market_rng);
        exchange.traded(index, now);
        Ok(())
    }

    /// Gives an Upbit symbol's orders this tick at every price, and this smallest value.
    pub fn set_upbit_rules(&self, symbol: &str, tick: Decimal, min_value: Decimal) -> Result<(), SimError> {
        let positive = |figure| {
            let problem = || SimError::Invalid(format!("a tick or a minimum is above 0, not {figure}"));
            units(figure).filter(|units| *units > 0).ok_or_else(problem)
        };
        let market = &mut self.world.lock(Venue::Upbit).market;
        let index = market.named(symbol)?;
        market.symbols[index].own_tick = Some(positive(tick)?);
        market.symbols[index].listing.min_value = positive(min_value)?;
        Ok(())
    }

    /// A symbol's trades in the order made. Each symbol starts with one.
    pub fn trades(&self, venue: Venue, symbol: &str) -> Result<Vec<Trade>, SimError> {
        let tape = {
            let market = &self.world.lock(venue).market;
            market.symbols[market.named(symbol)?].tape.clone()
        };
        let trades = tape.into_iter().map(|trade| Trade {
            id: trade.id,
            price: decimal(trade.price),
            size: decimal(trade.size),
            time: trade.time,
            side: trade.taker,
        });
        Ok(trades.collect())
    }

    /// A symbol's book as it is now.
    pub fn book(&self, venue: Venue, symbol: &str) -> Result<Book, SimError> {
        let market = &self.world.lock(venue).market;
        let book = &market.symbols[market.named(symbol)?].book;
        let levels = |side| book.levels(side).map(|(price, size)| (decimal(price), decimal(size))).collect();
        Ok(Book { update_id: book.update_id, bids: levels(Side::Buy), asks: levels(Side::Sell) })
    }
}
