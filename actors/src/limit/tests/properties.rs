//! Random limits, loads and faults. `MOORLINE_SEEDS=5000` sweeps more seeds than the usual run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::script::{Fault, Load};
use super::venue::{MODELS, Window};
use super::world::World;
use super::{ms, secs};
use crate::limit::Lane;

const LANES: [Lane; 4] = [Lane::Cancel, Lane::Order, Lane::Read, Lane::Background];
const UNITS: [&str; 2] = ["orders", "weight"];

pub(super) fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("MOORLINE_SEEDS").map_or(40, |seeds| seeds.parse().unwrap())
}

fn random_world(seed: u64, processes: usize) -> World {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut windows = Vec::new();
    // The third is a second, longer window of one unit.
    for (unit, lengths) in [(UNITS[0], 200..1500), (UNITS[1], 200..1500), (UNITS[1], 1500..3000)] {
        let most = *[3, 12, 40].choose(&mut rng).unwrap();
        let (max, per) = (rng.random_range(1..=most), ms(rng.random_range(lengths)));
        let mut window = match rng.random_bool(0.4) {
            true => Window::aligned(unit, max, per),
            false => Window::rolling(unit, max, per, *MODELS.choose(&mut rng).unwrap()),
        };
        window.reported = rng.random();
        windows.push(window);
    }
    windows.truncate(rng.random_range(2..=3));
    let mut world =
        World::new(seed, windows.clone(), *[0.5, 0.9, 1.0, 1.0].choose(&mut rng).unwrap(), processes);
    world.delay = [0..=2, 3..=20, 3..=300].choose(&mut rng).unwrap().clone();
    world.loss = *[0.0, 0.0, 0.02, 0.2].choose(&mut rng).unwrap();
    for (index, name) in ["a", "b", "c", "d", "e"].into_iter().enumerate() {
        let lane = *LANES.choose(&mut rng).unwrap();
        let cost = |unit| {
            let max =
                windows.iter().filter(|window| window.unit == unit).map(|window| window.max).min().unwrap();
            let most = if lane != Lane::Cancel && rng.random_bool(0.2) { max + 1 } else { max / 8 + 1 };
            (unit, rng.random_range(1..=most))
        };
        let costs = UNITS.map(cost);
        let costs = &costs[[0..1, 1..2, 0..2].choose(&mut rng).unwrap().clone()];
        let every = (lane != Lane::Cancel && rng.random_bool(0.4)).then(|| ms(rng.random_range(50..1500)));
        let (deadline, calls) = (ms(rng.random_range(50..3000)), rng.random_range(1..6));
        world.add(Load {
            process: index % processes,
            lane,
            deadline,
            every,
            ..Load::backlog(name, calls, costs)
        });
    }
    world
}

/// Stops asking, and checks what must hold of any run. Returns how many calls the venue admitted.
fn judge(mut world: World, seed: u64) -> usize {
    (world.asking, world.loss) = (false, 0.0);
    for _ in 0..120 {
        world.run(secs(u64::from(world.waiting() > 0)));
    }
    world.run(secs(3));
    // A cancel does not wait on a guess, so it may meet a call that no record could show. Nothing else may be refused.
    assert_eq!(
        world.refusals(),
        world.refusals_for_cancels,
        "seed {seed}: a window was exceeded\n{:?}\n{:?}",
        world.venue.windows,
        world.loads
    );
    assert_eq!(world.waiting(), 0, "seed {seed}: a call was never answered\n{:?}", world.loads);
    for answer in &world.answers {
        let load = &world.loads[answer.load];
        match load.lane {
            Lane::Cancel => assert_eq!(answer.result, Ok(()), "seed {seed}: a cancel was refused"),
            _ => assert!(
                answer.result.is_err() || answer.at <= answer.asked + load.deadline,
                "seed {seed}: a call went after its deadline"
            ),
        }
    }
    world.arrivals.len()
}

#[test]
fn one_ledger_exceeds_no_window_and_answers_every_call() {
    let admitted = seeds().map(|seed| {
        let mut world = random_world(seed, 1);
        world.run(secs(8));
        judge(world, seed)
    });
    assert!(admitted.sum::<usize>() > 20 * seeds().count(), "too little was sent to show anything");
}

#[test]
fn processes_that_die_freeze_and_lose_the_store_exceed_no_window_and_answer_every_call() {
    let admitted = seeds().map(|seed| {
        let processes = 1 + seed as usize % 3;
        let mut world = random_world(seed, processes);
        for _ in 0..8 {
            let calm = ms(world.rng.random_range(1..1500));
            world.run(calm);
            let (victim, length) =
                (world.rng.random_range(0..processes), ms(world.rng.random_range(20..5000)));
            match world.rng.random_range(0..7) {
                0 => world.strike(victim, Fault::Kill),
                1 => world.strike(victim, Fault::Restart),
                2 => world.strike(victim, Fault::Freeze(length)),
                3 => world.strike(victim, Fault::StoreUnreachable(length)),
                4 => (0..processes).for_each(|each| world.strike(each, Fault::StoreUnreachable(length))),
                // The host sleeps, so that to each process the clock steps forward.
                5 => (0..processes).for_each(|each| world.strike(each, Fault::Freeze(length))),
                _ => world.measure_clock(victim),
            }
        }
        world.run(secs(1));
        judge(world, seed)
    });
    assert!(admitted.sum::<usize>() > 10 * seeds().count(), "too little was sent to show anything");
}

#[test]
fn a_step_of_the_venues_clock_grants_no_quota_once_it_is_measured() {
    for seed in seeds() {
        let mut world = World::new(seed, vec![Window::aligned("orders", 20, secs(2))], 1.0, 1);
        world.add(Load { lane: Lane::Order, ..Load::backlog("a", 5, &[("orders", 1)]) });
        for _ in 0..4 {
            // No client can know of a step before it has asked, so nothing is sent in between.
            let calm = ms(world.rng.random_range(200..3000));
            world.run(calm);
            world.strike(0, Fault::Freeze(ms(100)));
            world.run(ms(50));
            let step = world.rng.random_range(100_000..10_000_000);
            let step = if world.rng.random() { step } else { -step };
            world.venue.step_clock(step, world.now);
            world.learn_clock_first(0);
        }
        world.run(secs(3));
        assert!(judge(world, seed) >= 40);
    }
}
