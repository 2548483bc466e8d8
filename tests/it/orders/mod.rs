//! Orders are sent once, and always accounted for.

/// Makes each of these functions a test on Binance and a test on Upbit.
macro_rules! on_both_venues {
    ($($test:ident),* $(,)?) => {
        mod binance {
            $(#[test] fn $test() { super::$test(moorline::sim::Venue::Binance) })*
        }
        mod upbit {
            $(#[test] fn $test() { super::$test(moorline::sim::Venue::Upbit) })*
        }
    };
}

mod cancelling;
mod caps;
mod commands;
mod faults;
mod getting_out;
mod grid;
mod held_back;
mod journal;
mod one_sided;
mod panics;
mod placing;
mod rehearsal;
mod safety;
mod soak;
mod story;
mod streams;
mod ticks;
pub mod trader;
mod truth;
