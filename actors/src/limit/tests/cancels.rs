//! Nothing on our own side holds back a cancel, under random faults and in the cases that once did.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::properties::seeds;
use super::script::{Answer, Fault, Load};
use super::venue::{MODELS, Model, Window};
use super::world::{START, World};
use super::{ms, secs};
use crate::limit::Lane;
use crate::time::Time;
use crate::venue::{Reach, Throttle};

const ONE: &[(&str, u64)] = &[("calls", 1)];
const LIMIT: u64 = 100;

fn thirty_a_second(processes: usize) -> World {
    World::new(7, vec![Window::rolling("calls", 30, secs(1), Model::Sliding)], 0.9, processes)
}

fn cancels(process: usize, calls: usize) -> Load {
    Load { process, lane: Lane::Cancel, calls, ..Load::steady("trader", secs(9999), ONE) }
}

/// Something that pauses calls which no cancel has anything to do with.
fn trouble_elsewhere(world: &mut World, process: usize) {
    let other = |costs| Load { process, deadline: ms(200), ..Load::steady("other", secs(9999), costs) };
    let (load, reach, ban) = match world.rng.random_range(0..5) {
        0 => (other(&[("wallet", 1)]), Reach::Unit("calls"), false),
        1 => (Load { unlisted: Some("stranger"), ..other(ONE) }, Reach::Caller, true),
        2 => (Load { other_host: Some("stream.example"), ..other(&[]) }, Reach::Ip, true),
        3 => (other(ONE), Reach::Route, false),
        _ => (Load { unlisted: Some("stranger"), ..other(&[("wallet", 1)]) }, Reach::Group, false),
    };
    world.add(Load { refusal: Some(Throttle { reach, wait: Some(secs(600)), ban }), ..load });
}

fn strike_at_random(world: &mut World, processes: usize) {
    let victim = world.rng.random_range(0..processes);
    let length = ms(world.rng.random_range(100..4000));
    match world.rng.random_range(0..9) {
        0 => (0..world.rng.random_range(1..20)).for_each(|_| {
            world.strike(victim, Fault::Kill);
            world.run(ms(30));
        }),
        1 => world.strike(victim, Fault::Restart),
        2 => world.strike(victim, Fault::Freeze(length)),
        3 => world.strike(victim, Fault::StoreUnreachable(length)),
        4 => (0..processes).for_each(|each| world.strike(each, Fault::StoreUnreachable(length))),
        5 => (0..processes).for_each(|each| world.strike(each, Fault::StoreStalled(length))),
        6 => world.strike(victim, Fault::Halt),
        7 => world.strike(victim, Fault::FullQueue),
        _ => trouble_elsewhere(world, victim),
    }
}

/// Whether the limit had room for a cancel, and for all that were asked for with it, by the world's own count.
fn had_room(world: &World, cancel: &Answer, processes: u64) -> bool {
    // The venue can be counting a call from when it was asked for until a window after its end.
    let recent = |answer: &&Answer| {
        answer.result.is_ok()
            && answer.asked <= cancel.asked + ms(100)
            && answer.ended + ms(1250) > cancel.asked
    };
    let recent: Vec<_> = world.answers.iter().filter(recent).collect();
    let cancels = recent.iter().filter(|answer| world.loads[answer.load].lane == Lane::Cancel).count() as u64;
    // Each running process keeps a tenth of the limit on record at most, and without the store has only its part.
    let free = LIMIT.saturating_sub(recent.len() as u64 + (processes - 1) * LIMIT / 10);
    // However busy the others are, a few cancels fit the margin.
    cancels <= 2 || cancels <= free / processes
}

#[test]
fn whatever_goes_wrong_on_our_side_a_cancel_leaves_within_100_ms_if_its_limit_has_room() {
    let mut judged = 0;
    for seed in seeds() {
        let processes = 1 + seed as usize % 3;
        let model = MODELS[seed as usize / 3 % 3];
        let windows = ["calls", "wallet"].map(|unit| Window::rolling(unit, LIMIT, secs(1), model));
        let mut world = World::new(seed, windows.into(), 0.9, processes);
        world.store_distance = *[None, None, Some(ms(20)), Some(ms(120))].choose(&mut world.rng).unwrap();
        world.loss = *[0.0, 0.0, 0.1].choose(&mut world.rng).unwrap();
        for process in 0..processes {
            let lane = *[Lane::Order, Lane::Read].choose(&mut world.rng).unwrap();
            let every = *[None, Some(ms(100)), Some(ms(400))].choose(&mut world.rng).unwrap();
            world.add(Load {
                process,
                lane,
                every,
                ..Load::backlog("bot", if every.is_none() { 30 } else { 1 }, ONE)
            });
        }
        world.run(secs(1));
        for _ in 0..8 {
            strike_at_random(&mut world, processes);
            let calm = ms(world.rng.random_range(0..1500));
            world.run(calm);
            let process = world.rng.random_range(0..processes);
            let calls = *[1, 2, 12].choose(&mut world.rng).unwrap();
            if world.is_running(process) {
                world.add(Load { once: true, ..cancels(process, calls) });
            }
            world.run(ms(150));
        }
        world.asking = false;
        world.run(secs(6));

        // A late arrival can fill the venue's window, and then the venue itself holds cancels back.
        let is_refusal =
            |(_, load, admitted): &&(Time, usize, bool)| !admitted && world.loads[*load].refusal.is_none();
        let first_refusal = world.arrivals.iter().find(is_refusal).map_or(Time::NEVER, |(at, ..)| *at);
        for answer in world.answers.iter().filter(|answer| world.loads[answer.load].lane == Lane::Cancel) {
            assert_eq!(answer.result, Ok(()), "seed {seed}");
            if answer.asked + ms(100) < first_refusal && had_room(&world, answer, processes as u64) {
                judged += 1;
                assert!(answer.at - answer.asked <= ms(100), "seed {seed}: {answer:?}");
            }
        }
        for (load, asked) in world.unanswered() {
            let is_overdue = world.loads[load].lane == Lane::Cancel;
            assert!(!is_overdue, "seed {seed}: a cancel of {asked:?} never left");
        }
    }
    assert!(judged > 8 * seeds().count(), "only {judged} cancels had room");
}

#[test]
fn the_open_calls_of_a_killed_process_hold_a_cancel_for_one_window_only() {
    let mut world = thirty_a_second(2);
    world.delay = 400..=400;
    world.add(Load { once: true, ..cancels(0, 30) });
    world.run(ms(100));
    world.strike(0, Fault::Kill);
    let late = world.add(cancels(1, 20));
    world.run(secs(5));
    assert!(world.longest_wait(late) < ms(1300), "{:?}", world.longest_wait(late));
}

#[test]
fn lost_cancels_hold_the_next_for_one_window_only() {
    let mut world = thirty_a_second(1);
    world.loss = 1.0;
    world.add(cancels(0, 30));
    world.run(secs(1));
    let again = world.add(cancels(0, 30));
    world.run(secs(5));
    assert!(world.longest_wait(again) < ms(1100), "{:?}", world.longest_wait(again));
}

#[test]
fn without_the_store_processes_that_cancel_at_once_divide_the_limit() {
    for fault in [Fault::StoreUnreachable(secs(60)), Fault::StoreStalled(secs(60))] {
        let mut world = thirty_a_second(2);
        world.run(secs(1));
        (0..2).for_each(|process| world.measure_clock(process));
        world.add(Load { once: true, ..cancels(0, 1) });
        world.run(secs(2));
        (0..2).for_each(|process| world.strike(process, fault));
        let loads = [0, 1].map(|process| world.add(cancels(process, 28)));
        world.run(ms(1500));
        assert_eq!(
            (loads.map(|load| world.admitted(load, START)), world.refusals()),
            ([28, 28], 0),
            "{fault:?}"
        );
    }
}

#[test]
fn a_sibling_that_is_frozen_with_the_stores_lock_leaves_the_others_its_part() {
    let mut world = thirty_a_second(2);
    world.run(secs(1));
    world.strike(0, Fault::FreezeWithLock(secs(60)));
    let load = world.add(cancels(1, 50));
    world.run(ms(1500));
    assert_eq!((world.admitted(load, START), world.refusals()), (50, 0));
}

#[test]
fn when_a_stated_ban_ends_cancels_wait_for_no_probe() {
    let mut world = thirty_a_second(1);
    world.venue.banned_until = START + secs(30);
    world.add(Load::steady("a", secs(9999), ONE));
    world.run(secs(1));
    let load = world.add(cancels(0, 5));
    world.run(secs(35));
    let times: Vec<_> =
        world.answers.iter().filter(|answer| answer.load == load).map(|answer| answer.at).collect();
    assert!(times.len() == 5 && times[4] - times[0] < ms(3), "{times:?}");
    assert_eq!(world.refusals(), 1);
}

#[test]
fn a_list_that_does_not_fit_holds_back_no_cancel_in_any_process() {
    let mut world = World::new(7, vec![Window::rolling("calls", 1000, secs(60), Model::Sliding)], 0.9, 2);
    world.add(Load { lane: Lane::Order, ..Load::steady("a", secs(9999), &[("calls", 850)]) });
    world.run(secs(1));
    world.add(Load { costs: vec![("calls", 200)], ..cancels(0, 1) });
    world.run(secs(1));
    let loads = [0, 1].map(|process| world.add(cancels(process, 40)));
    world.run(secs(1));
    assert_eq!(loads.map(|load| world.admitted(load, START)), [40, 40]);
}

#[test]
fn without_the_store_processes_take_turns_at_a_list_whose_limit_is_too_small_to_divide() {
    let mut world = World::new(7, vec![Window::rolling("calls", 1, secs(1), Model::Sliding)], 0.9, 3);
    for _ in 0..2 {
        // Each learns of the others.
        for process in 0..3 {
            world.add(Load { once: true, ..cancels(process, 1) });
            world.run(secs(2));
        }
    }
    (0..3).for_each(|process| world.strike(process, Fault::StoreUnreachable(secs(60))));
    let lists = [0, 1, 2].map(|process| world.add(Load { is_list: true, ..cancels(process, 2) }));
    world.run(secs(14));
    assert_eq!((lists.map(|load| world.admitted(load, START)), world.refusals()), ([2; 3], 0));
}
