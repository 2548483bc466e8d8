//! A moving average that is warm from its first live candle. Start `moorline sim`, and then
//! `cargo run --example moving_average`.
use std::collections::VecDeque;

use moorline::prelude::*;

const PERIODS: usize = 20;

#[derive(Default)]
struct MovingAverage {
    closes: VecDeque<Decimal>,
}

impl Strategy for MovingAverage {
    fn started(&mut self, cx: &mut Context) {
        // The last 20 closed candles come first, oldest first, and live ones follow without a hole.
        cx.subscribe_candles("binance", Interval::MINUTE, ["BTCUSDT"], PERIODS);
    }

    fn on_candle(&mut self, candle: &Candle, _: &mut Context) {
        if candle.closed {
            self.closes.push_back(candle.close);
            if self.closes.len() > PERIODS {
                self.closes.pop_front();
            }
        } else if self.closes.len() == PERIODS {
            let average = self.closes.iter().sum::<Decimal>() / Decimal::from(PERIODS);
            println!("{} price {} average {}", candle.start, candle.close.normalize(), average.normalize());
        } else {
            println!("{} warming up: {} of {PERIODS} candles", candle.start, self.closes.len());
        }
    }

    fn on_gap(&mut self, _: &Gap, _: &mut Context) {
        // An average across missing candles would be wrong.
        self.closes.clear();
    }
}

fn main() -> Result<(), Error> {
    Runtime::from_file("config/sim.toml")?.strategy("moving_average", MovingAverage::default).run()
}
