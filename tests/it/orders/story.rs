//! What strategies were told of one order, to be held against the simulator's books. Both soaks use it.

use std::collections::BTreeSet;
use std::time::Duration;

use moorline::Decimal;
use moorline::sim::{Order, OrderFault, OrderState, Sim, Venue};

/// Each fill's id, price and size.
type Fills = BTreeSet<(String, Decimal, Decimal)>;

/// Gives each kind of fault to this share of orders and of cancels, and lets queries trail.
pub fn unsettle_orders(sim: &Sim, venue: Venue, share: f64) {
    use OrderFault::*;
    let faults = [
        ExecutedThenReset,
        ExecutedThenSilent,
        ExecutedThenLate(Duration::from_millis(400)),
        ExecutedThenLate(Duration::from_secs(4)),
        ExecutedThenError,
        DroppedThenError,
        DroppedThenReset,
        EventBeforeReply,
        RepeatedEvents,
    ];
    sim.set_order_faults(venue, &faults.map(|fault| (fault, share)));
    sim.set_cancel_faults(venue, &faults.map(|fault| (fault, share)));
    sim.set_query_lag(venue, Duration::from_millis(250));
}

#[derive(Debug, Default)]
pub struct Story {
    pub state: String,
    filled: Decimal,
    fills: Fills,
    /// The life of the strategy that last heard of it.
    life: u32,
}

fn rank(state: &str) -> usize {
    ["", "unknown", "open"].iter().position(|early| *early == state).unwrap_or(ENDED)
}

const ENDED: usize = 3;

impl Story {
    /// `life` changes when the strategy starts again, and may then be told anything anew.
    pub fn hear_state(&mut self, state: &str, filled: &str, life: u32) -> Result<(), &'static str> {
        let before = if self.life == life { rank(&self.state) } else { 0 };
        (self.state, self.filled, self.life) = (state.into(), filled.parse().unwrap(), life);
        if before > rank(state) || before == ENDED {
            Err("an order moved back or ended twice")
        } else {
            Ok(())
        }
    }

    pub fn hear_fill(&mut self, [id, price, size, replayed]: [&str; 4]) -> Result<(), &'static str> {
        let is_new = self.fills.insert((id.into(), price.parse().unwrap(), size.parse().unwrap()));
        if is_new || replayed == "true" { Ok(()) } else { Err("a fill came twice") }
    }

    /// `held` is all that the venue has under the order's name.
    pub fn agrees_with(&self, venue: Venue, held: &[Order]) -> bool {
        let [order] = held else {
            return held.is_empty()
                && self.fills.is_empty()
                && ["not_sent", "rejected"].contains(&&*self.state);
        };
        let state = match order.state {
            OrderState::Open => return false,
            OrderState::Filled => "filled",
            OrderState::Cancelled | OrderState::Expired => "cancelled",
        };
        let fills: Fills = order.fills.iter().map(|fill| (fill.id.clone(), fill.price, fill.size)).collect();
        let totals = |fills: &Fills| {
            let add =
                |(all, value), (_, price, size): &(_, Decimal, Decimal)| (all + size, value + price * size);
            fills.iter().fold((Decimal::ZERO, Decimal::ZERO), add)
        };
        // A broker's fills may come as one, at an average that is cut to the won.
        let ((size, value), truth) = (totals(&self.fills), totals(&fills));
        let fills_agree = match Venue::BROKERS.contains(&venue) {
            true => size == truth.0 && (value - truth.1).abs() <= size,
            false => self.fills == fills,
        };
        (&*self.state, self.filled) == (state, order.filled) && fills_agree
    }
}
