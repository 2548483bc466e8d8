//! Tick sizes and minimums. Upbit has whole tables only in its guide, so ours are built in, and are checked
//! against its API before they refuse an order.

use moorline_actors::venue::{MarketData, Rest, Ticks};
use moorline_actors::{Amount, CallError, Channel, Event, Instrument, NewOrder, OrderKind, Request, Side};
use rust_decimal::{Decimal, dec};
use serde::Deserialize;

use super::Upbit;
use crate::venues::json::Exact;

pub(super) const FINEST: Decimal = dec!(0.00000001);

/// `{"market":"KRW-BTC","quote_currency":"KRW","tick_size":"1000","supported_levels":["0"]}`
#[derive(Deserialize)]
struct PresentTick {
    tick_size: Exact,
}

/// `{"market":{"bid":{"currency":"KRW","min_total":"5000"},"ask":{"currency":"BTC","min_total":"5000"}}}`
#[derive(Deserialize)]
struct Chance {
    market: Minimums,
}

#[derive(Deserialize)]
struct Minimums {
    bid: Minimum,
    ask: Minimum,
}

#[derive(Deserialize)]
struct Minimum {
    min_total: Exact,
}

/// A market's tick table and its smallest order.
pub(super) fn market_rules(currency: &str) -> (Ticks, Decimal) {
    let (mut ticks, min_value): (Vec<(Decimal, Decimal)>, _) = match currency {
        "KRW" => {
            let steps = [
                (1_000_000, 1000),
                (500_000, 500),
                (100_000, 100),
                (50_000, 50),
                (10_000, 10),
                (5000, 5),
                (100, 1),
            ];
            (steps.map(|(from, tick)| (from.into(), tick.into())).into(), dec!(5000))
        }
        "USDT" => (vec![(dec!(10), dec!(0.01))], dec!(0.5)),
        "BTC" => (Vec::new(), dec!(0.00005)),
        _ => (Vec::new(), Decimal::ZERO),
    };
    // Below the table, the tick falls with each decade.
    while let Some(&(from, tick)) = ticks.last().filter(|(_, tick)| *tick > FINEST) {
        ticks.push((from / Decimal::TEN, tick / Decimal::TEN));
    }
    ticks.push((Decimal::ZERO, FINEST));
    (ticks.into(), min_value)
}

/// The instrument with Upbit's own minimum, and with our ticks only if Upbit confirms the one for this order.
pub(super) async fn confirm(
    rest: &Rest,
    table: &Instrument,
    order: &NewOrder,
) -> Result<Instrument, CallError> {
    let mut confirmed = table.clone();
    if let Some(price) = order.price()
        && table.round_price(Side::Buy, price) != price
        && !confirms_tick(rest, table, table.tick(price)).await?
    {
        confirmed.ticks = [(Decimal::ZERO, FINEST)].into();
    }
    let value = match order.kind {
        OrderKind::Limit { size, price } => Some(size.saturating_mul(price)),
        OrderKind::Spend(Amount(amount)) => Some(amount),
        OrderKind::Market { .. } => None,
    };
    if value.is_some_and(|value| value < table.min_value) {
        let request = Request::get("/v1/orders/chance").param("market", table.symbol);
        let Chance { market } = rest.send(request).await?.json()?;
        confirmed.min_value = if order.side == Side::Buy { market.bid } else { market.ask }.min_total.0;
    }
    Ok(confirmed)
}

/// Upbit tells only the tick at the present price, which says nothing of the table's other rows.
async fn confirms_tick(rest: &Rest, table: &Instrument, tick: Decimal) -> Result<bool, CallError> {
    let request = Request::get("/v1/orderbook/instruments").param("markets", table.symbol);
    let [present]: [PresentTick; 1] = rest.send(request).await?.json()?;
    if present.tick_size.0 != tick {
        return Ok(false);
    }
    let tickers = Upbit.poll(rest, Channel::Ticker, &[table.symbol]).await?;
    Ok(matches!(tickers.first(), Some(Event::Ticker(ticker)) if table.tick(ticker.last) == tick))
}
