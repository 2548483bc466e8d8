//! Ids that restart or jump, and trades whose id or time is absurd.

use std::time::Duration;

use rand::Rng;
use rust_decimal::Decimal;

use super::{Arrival, World};
use crate::connection::Happening;
use crate::event::{Event, Trade};
use crate::venue::Item;

/// Marks a trade that is not on the tape. The subscriber may or may not hear of it.
pub const FORGED_SIZE: Decimal = Decimal::TWO;
const YEAR: Duration = Duration::from_secs(365 * 86_400);

impl World {
    pub(super) fn break_ids(&mut self) {
        self.tally.id_faults += 1;
        let symbol = self.random.random_range(0..2);
        let time = self.clocks().venue;
        let tape = &mut self.tapes[symbol];
        let plain = Trade { size: FORGED_SIZE, time, ..*tape.trades.last().unwrap() };
        let forged = match (self.plan.consecutive, self.random.random_range(0..6)) {
            (true, 0) => {
                tape.next_id -= 1_000_000;
                tape.restarted_at = tape.trades.len();
                return self.trade(symbol);
            }
            (true, 1) => return tape.next_id += 1000,
            (true, 2) => Trade { id: 1, sequence: 1, ..plain },
            (true, 3) => Trade { id: 1, time: time + YEAR, ..plain },
            (true, 4) => Trade { id: u64::MAX, time: time + YEAR, ..plain },
            (true, _) => Trade { id: u64::MAX, sequence: u64::MAX, ..plain },
            (false, kind) => {
                let time = if kind < 3 { time + YEAR } else { time - YEAR };
                Trade {
                    id: self.random.random(),
                    sequence: time.as_millisecond().max(0) as u64,
                    time,
                    ..plain
                }
            }
        };
        if let Some(&connection) = self.open_connections().first() {
            let items = vec![Item::Event(Event::Trade(forged))];
            self.send(connection, Arrival::News(Happening::Items(items)));
        }
    }
}
