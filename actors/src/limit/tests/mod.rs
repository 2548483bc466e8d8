//! Several limiters, one store and a venue that counts with its own code, in simulated time.

mod cancels;
mod promises;
mod properties;
mod script;
mod venue;
mod world;

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
