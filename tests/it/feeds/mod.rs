//! Public streams.

/// Makes a test on each exchange out of each function that takes a venue.
macro_rules! on_both_venues {
    ($($test:ident),+ $(,)?) => {
        mod binance {
            $(#[test] fn $test() { super::$test(moorline::sim::Venue::Binance) })+
        }
        mod upbit {
            $(#[test] fn $test() { super::$test(moorline::sim::Venue::Upbit) })+
        }
    };
}

mod books;
mod candles;
mod connection;
mod consumers;
mod freshness;
mod ids;
mod pacing;
mod panics;
mod refusals;
mod replay;
mod symbols;
mod trades;
mod watcher;
