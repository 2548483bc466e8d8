//! A day of random faults: the real link and feed rules against a model venue.

mod bad_ids;
mod parts;
mod world;

use std::time::Duration;

use self::world::{Fault, Market, Plan, World};

const DAY: Duration = Duration::from_secs(86_400);

/// One seed for each plan, or as many as `MOORLINE_SEEDS` says.
fn days(consecutive: bool, connections: usize) {
    let seeds = std::env::var("MOORLINE_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let cases = [(false, false), (true, false), (true, true)];
    for (seed, (rest_fails, ids_break)) in (0..seeds).flat_map(|seed| cases.map(|case| (seed, case))) {
        let mut world = World::new(Plan {
            seed,
            consecutive,
            connections,
            rest_fails,
            ids_break,
            market: Market::Stormy,
        });
        world.run(DAY);
        let tally = world.finish();
        assert!(tally.faults > 1000 && tally.streamed > 10_000 && tally.fetched > 100, "{tally:?}");
        assert_eq!(tally.id_faults > 100, ids_break, "{tally:?}");
        assert_eq!(tally.gaps > 0, rest_fails, "seed {seed}: {tally:?}");
    }
}

#[test]
fn consecutive_ids_on_one_connection_come_once_in_order_or_behind_a_gap() {
    days(true, 1);
}

#[test]
fn consecutive_ids_on_two_connections_come_once_in_order_or_behind_a_gap() {
    days(true, 2);
}

#[test]
fn unordered_ids_on_one_connection_come_once_in_order_or_behind_a_gap() {
    days(false, 1);
}

#[test]
fn unordered_ids_on_two_connections_come_once_in_order_or_behind_a_gap() {
    days(false, 2);
}

#[test]
fn ten_quiet_minutes_cause_no_reconnect_and_one_check_each_half_minute() {
    for consecutive in [true, false] {
        let mut world = World::new(Plan {
            seed: 0,
            consecutive,
            connections: 1,
            rest_fails: false,
            ids_break: false,
            market: Market::Still,
        });
        world.run(Duration::from_secs(600));
        let tally = &world.tally;
        assert_eq!((tally.dials, tally.doubts), (1, 0));
        assert!((19..=21).contains(&tally.polls), "{tally:?}");
    }
}

#[test]
fn with_short_deadlines_no_trade_is_five_seconds_late() {
    for (seed, consecutive) in (0..3).flat_map(|seed| [(seed, true), (seed, false)]) {
        let mut world = World::new(Plan {
            seed,
            consecutive,
            connections: 1,
            rest_fails: false,
            ids_break: false,
            market: Market::Brisk,
        });
        for fault in [Fault::Reset, Fault::HalfOpen, Fault::Mute, Fault::Reset, Fault::HalfOpen] {
            world.run(Duration::from_secs(6));
            world.strike(fault);
        }
        world.run(Duration::from_secs(10));
        let lateness = world.finish().worst_lateness;
        assert!((Duration::from_secs(3)..Duration::from_secs(5)).contains(&lateness), "{lateness:?}");
    }
}
