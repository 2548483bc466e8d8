//! The figures and the order of service that are promised, with 3 to 20 ms of delay each way.

use super::script::{Fault, Load};
use super::venue::{MODELS, Model, Window};
use super::world::{START, World, profile};
use super::{ms, secs};
use crate::error::NotSent;
use crate::limit::{Call, Caller, Lane, Limiter};

const ONE: &[(&str, u64)] = &[("calls", 1)];

fn ten_a_second(model: Model, utilization: f64, processes: usize) -> World {
    World::new(7, vec![Window::rolling("calls", 10, secs(1), model)], utilization, processes)
}

fn thirty_a_second() -> World {
    World::new(7, vec![Window::rolling("calls", 30, secs(1), Model::FirstRequest)], 0.9, 1)
}

fn weight_a_minute(max: u64) -> World {
    World::new(7, vec![Window::aligned("weight", max, secs(60))], 0.9, 1)
}

#[test]
fn three_saturating_callers_get_the_promised_goodput_and_no_refusal_on_every_window_model() {
    for model in MODELS {
        for (utilization, promised) in [(1.0, 0.95), (0.9, 0.85)] {
            let mut world = ten_a_second(model, utilization, 1);
            let loads = ["a", "b", "c"].map(|name| world.add(Load::backlog(name, 10, ONE)));
            world.run(secs(40));
            let served = loads.map(|load| world.admitted(load, START + secs(10)));
            let goodput = served.iter().sum::<usize>() as f64 / 300.0;
            assert!(goodput >= promised && goodput <= utilization, "{model:?} at {utilization}: {goodput}");
            assert!(served[0].abs_diff(served[2]) <= 2, "{served:?}");
            assert_eq!(world.refusals(), 0);
        }
    }
}

#[test]
fn delays_of_300_ms_draw_no_refusal() {
    for model in MODELS {
        let mut world = ten_a_second(model, 1.0, 1);
        world.delay = 3..=300;
        let load = world.add(Load::backlog("a", 30, ONE));
        world.run(secs(60));
        assert_eq!(world.refusals(), 0);
        assert!(world.admitted(load, START) > 400);
    }
}

#[test]
fn a_cancel_behind_300_reads_does_not_wait_even_when_their_replies_are_lost() {
    for (mut world, loss) in
        [(thirty_a_second(), 0.0), (thirty_a_second(), 1.0), (ten_a_second(Model::Sliding, 0.9, 1), 0.0)]
    {
        world.loss = loss;
        world.add(Load::backlog("reader", 300, ONE));
        world.run(secs(2));
        let cancels = world.add(Load { lane: Lane::Cancel, ..Load::steady("trader", ms(3333), ONE) });
        world.run(secs(30));
        assert!(world.longest_wait(cancels) <= ms(3), "{:?}", world.longest_wait(cancels));
        assert_eq!(world.refusals(), 0);
    }
}

#[test]
fn lanes_reorder_and_only_cancels_use_the_margin() {
    let mut world = ten_a_second(Model::Sliding, 0.9, 1);
    world.add(Load { lane: Lane::Order, calls: 9, ..Load::steady("first", secs(99), ONE) });
    world.run(ms(100));
    for lane in [Lane::Background, Lane::Read, Lane::Order, Lane::Cancel] {
        world.add(Load { lane, calls: 3, ..Load::steady("a", secs(99), ONE) });
    }
    world.run(ms(800));
    assert_eq!((world.arrivals.len(), world.admitted(4, START)), (10, 1));
    world.run(secs(5));
    let order: Vec<_> = world.answers[9..].iter().map(|answer| answer.load).collect();
    assert_eq!(order, [4, 4, 4, 3, 3, 3, 2, 2, 2, 1, 1, 1]);
}

#[test]
fn modest_callers_get_all_they_ask_for_beside_a_greedy_one_which_gets_the_rest() {
    let mut world = ten_a_second(Model::FirstRequest, 0.9, 1);
    let greedy = world.add(Load::backlog("greedy", 500, ONE));
    let modest = ["b", "c"].map(|name| world.add(Load::steady(name, ms(500), ONE)));
    world.run(secs(60));
    for load in modest {
        assert!(world.admitted(load, START) >= 119 && world.longest_wait(load) < secs(1));
    }
    assert!(world.admitted(greedy, START) >= 270);
}

#[test]
fn shares_are_by_cost_so_a_heavy_call_is_not_starved() {
    let mut world = weight_a_minute(1200);
    let light = world.add(Load::backlog("light", 50, &[("weight", 2)]));
    let heavy = world.add(Load::backlog("heavy", 1, &[("weight", 80)]));
    let caller = Caller { name: "double", share: 2.0 };
    let double = world.add(Load { caller, ..Load::backlog("", 50, &[("weight", 4)]) });
    world.run(secs(240));
    let [light, heavy, double] =
        [(light, 2), (heavy, 80), (double, 4)].map(|(load, cost)| world.admitted(load, START) * cost);
    assert!(
        light > 1000 && light.abs_diff(heavy) <= 80 && double.abs_diff(2 * light) <= 8,
        "{light} {heavy} {double}"
    );
}

#[test]
fn a_call_that_waits_on_one_counter_takes_nothing_from_the_others() {
    let windows = vec![Window::aligned("orders", 10, secs(10)), Window::aligned("weight", 600, secs(10))];
    let mut world = World::new(7, windows, 0.9, 1);
    world.add(Load { lane: Lane::Order, ..Load::backlog("a", 500, &[("orders", 1), ("weight", 1)]) });
    world.run(secs(1));
    let reads = world.add(Load::steady("a", ms(100), &[("weight", 2)]));
    world.run(secs(30));
    assert!(world.longest_wait(reads) <= ms(3), "{:?}", world.longest_wait(reads));
}

#[test]
fn a_call_that_misses_its_deadline_is_told_when_to_come_back() {
    let mut world = weight_a_minute(6000);
    world.add(Load::backlog("a", 1000, &[("weight", 25)]));
    world.run(secs(1));
    let late = world.add(Load { deadline: secs(1), ..Load::steady("a", secs(99), &[("weight", 25)]) });
    world.run(secs(2));
    let answer = world.answers.iter().find(|answer| answer.load == late).unwrap();
    // The 25,000 weight ahead of it takes over four minutes.
    assert!(
        matches!(answer.result, Err(NotSent::Deadline { retry_in }) if retry_in > secs(240)),
        "{answer:?}"
    );
}

#[test]
fn a_call_that_costs_a_whole_window_still_goes() {
    let mut world = World::new(7, vec![Window::aligned("weight", 250, secs(1))], 0.9, 1);
    let load = world.add(Load::backlog("a", 1, &[("weight", 250)]));
    world.run(secs(5));
    assert!(world.admitted(load, START) >= 2);
    assert_eq!(world.refusals(), 0);
}

#[test]
fn a_call_that_needs_credit_on_two_counters_gets_both_without_pestering_the_store() {
    let windows = ["orders", "weight"].map(|unit| Window::rolling(unit, 100, secs(1), Model::Sliding));
    let mut world = World::new(7, windows.into(), 0.9, 1);
    // This leaves credit on one of the counters only.
    world.add(Load { lane: Lane::Order, ..Load::steady("a", secs(99), &[("orders", 5)]) });
    let both =
        world.add(Load { lane: Lane::Order, ..Load::backlog("a", 1, &[("orders", 5), ("weight", 50)]) });
    world.run(secs(5));
    assert!(world.admitted(both, START) >= 4);
    assert!(world.store_writes < 100, "{}", world.store_writes);
}

#[test]
fn a_download_that_begins_late_in_a_window_does_not_spend_it_at_once() {
    let mut world = weight_a_minute(6000);
    world.run(secs(52));
    let download = world.add(Load::backlog("download", 500, &[("weight", 25)]));
    world.run(secs(1));
    assert!((21..=40).contains(&world.admitted(download, START)), "{}", world.admitted(download, START));
}

#[test]
fn a_call_that_a_ban_makes_hopeless_is_refused_at_once_even_behind_a_patient_one() {
    let mut world = ten_a_second(Model::Sliding, 0.9, 1);
    world.add(Load::backlog("a", 100, ONE));
    world.run(secs(1));
    let hasty = world.add(Load { deadline: secs(60), ..Load::steady("a", secs(999), ONE) });
    world.venue.banned_until = world.now + secs(120);
    world.run(secs(3));
    let answer = world.answers.iter().find(|answer| answer.load == hasty).expect("it still waits");
    assert!(
        matches!(answer.result, Err(NotSent::Deadline { retry_in }) if retry_in > secs(100)),
        "{answer:?}"
    );
}

#[test]
fn a_header_that_came_just_before_a_higher_limit_is_not_taken_for_a_neighbour() {
    // The announcement falls at every moment around the first reply, so also between it and the store's answer.
    for micros in (0..3000).step_by(50) {
        let mut world = weight_a_minute(1000);
        world.delay = 1..=1;
        world.run(secs(1));
        world.add(Load::steady("a", secs(999), &[("weight", 1)]));
        world.run(ms(1) + ms(micros) / 1000);
        world.announce(0, 1_000_000);
        world.run(ms(10));
        let orders =
            world.add(Load { lane: Lane::Order, ..Load::steady("a", secs(999), &[("weight", 5000)]) });
        world.run(secs(1));
        assert_eq!(world.admitted(orders, START), 1, "announced after {micros} us");
    }
}

#[test]
fn a_busy_venue_shares_one_write_to_the_store_among_many_calls() {
    let mut world = World::new(7, vec![Window::aligned("calls", 100_000_000, secs(60))], 0.9, 1);
    let load = world.add(Load::steady("a", ms(1) / 10, ONE));
    world.delay = 1..=2;
    world.run(ms(300));
    assert!(world.admitted(load, START) > 2_500 && world.store_writes < 100, "{} writes", world.store_writes);
}

#[test]
fn a_full_queue_never_refuses_a_cancel() {
    let mut limiter = Limiter::new(&profile(&[], 0.9), &[], START);
    let mut ask = |ticket, lane| {
        let (caller, deadline) = (Caller::equal("a"), START + secs(60));
        let call = Call {
            caller,
            lane,
            cancels: lane == Lane::Cancel,
            account: None,
            unlisted: None,
            other_host: None,
            charges: vec![],
            deadline,
            route: None,
            is_blocked_by_halt: false,
            discovers: false,
        };
        limiter.handle_call(ticket, call, START)
    };
    assert_eq!(
        (0..30_000).find_map(|ticket| ask(ticket, Lane::Read).err()),
        Some(NotSent::QueueFull(20_000))
    );
    assert_eq!(ask(30_000, Lane::Cancel), Ok(()));
}

#[test]
fn a_download_is_spread_over_the_window_and_orders_are_not_paced() {
    let mut world = weight_a_minute(6000);
    let download = world.add(Load::backlog("download", 500, &[("weight", 25)]));
    world.run(secs(4));
    assert!((25..=45).contains(&world.admitted(download, START)), "{}", world.admitted(download, START));
    let orders =
        world.add(Load { lane: Lane::Order, calls: 100, ..Load::steady("a", secs(99), &[("weight", 25)]) });
    world.run(ms(100));
    assert_eq!(world.admitted(orders, START), 100);
}

#[test]
fn a_steady_neighbour_is_left_its_room_and_we_get_three_quarters_of_the_rest() {
    let weight = (Window::aligned("calls", 1200, secs(20)), 4);
    let rolling = MODELS.map(|model| (Window::rolling("calls", 30, secs(1), model), 1));
    for (window, cost) in rolling.into_iter().chain([weight]) {
        let (max, per, what) = (window.max as f64, window.per, format!("{window:?}"));
        let windows = if window.known_aligned { 5 } else { 40 };
        let mut world = World::new(7, vec![window], 0.9, 1);
        world.add_neighbour("calls", per.div_f64(0.3 * max));
        let load = world.add(Load::backlog("a", 40, &[("calls", cost)]));
        world.run(per * (2 + windows));
        let settled = START + 2 * per;
        let got = (world.admitted(load, settled) as u64 * cost) as f64 / (0.7 * max * f64::from(windows));
        assert_eq!(world.refusals(), 0, "{what}");
        assert!(got >= 0.75, "{what}: {got}");
        assert!(world.neighbour_refused.iter().all(|at| *at < settled), "{what}");
    }
}

#[test]
fn a_header_with_few_calls_left_that_ours_do_not_explain_slows_us_down() {
    for left in [2, 3] {
        let mut world = ten_a_second(Model::FirstRequest, 0.9, 1);
        world.venue.admit(&[("calls", 9 - left)], START).unwrap();
        world.add(Load::steady("a", secs(99), ONE));
        world.run(ms(100));
        let backlog = world.add(Load::backlog("a", 20, ONE));
        world.run(ms(850));
        assert!(world.admitted(backlog, START) < left as usize);
        world.run(secs(20));
        assert_eq!(world.refusals(), 0);
        assert!(world.admitted(backlog, world.now - secs(5)) >= 42, "it speeds up once the other has gone");
    }
}

#[test]
fn a_venue_that_charges_more_than_the_profile_is_followed() {
    for (per, surcharge) in [(2, 4), (2, 10), (20, 6)] {
        let mut world = World::new(7, vec![Window::aligned("weight", 600, secs(per))], 0.9, 1);
        world.surcharge = surcharge;
        let load = world.add(Load::backlog("a", 100, &[("weight", 2)]));
        world.run(secs(5 * per));
        assert_eq!(world.refusals(), 0, "{surcharge} more in {per} s");
        assert!(world.admitted(load, START) as u64 * (2 + surcharge) >= 2250);
    }
}

#[test]
fn an_unexpected_throttle_cuts_the_limit_for_every_process_and_it_recovers_slowly() {
    let mut world = ten_a_second(Model::Sliding, 1.0, 2);
    world.venue.windows[0].enforced = 8;
    let load = world.add(Load::backlog("a", 10, ONE));
    world.run(secs(3));
    let refused = world.refusals();
    assert!((1..=2).contains(&refused));
    world.venue.windows[0].enforced = 10;
    for fault in [Fault::Freeze(ms(0)), Fault::Restart] {
        world.strike(0, fault);
        world.run(secs(10));
        let served = world.admitted(load, world.now - secs(10));
        assert!((40..=72).contains(&served), "{fault:?}: {served}");
    }
    world.run(secs(80));
    assert!(world.admitted(load, world.now - secs(10)) >= 85);
    assert_eq!(world.refusals(), refused);
}

#[test]
fn a_ban_silences_every_process_through_restarts_and_one_probe_goes_first() {
    let mut world = ten_a_second(Model::Sliding, 0.9, 2);
    let end = START + secs(30);
    world.venue.banned_until = end;
    world.add(Load::steady("a", secs(99), ONE));
    world.run(secs(1));
    world.add(Load { process: 1, lane: Lane::Order, calls: 5, ..Load::steady("b", secs(99), ONE) });
    for _ in 0..5 {
        world.run(secs(2));
        (0..2).for_each(|process| world.strike(process, Fault::Kill));
    }
    world.run(secs(25));
    assert_eq!((world.refusals(), world.arrivals.len()), (1, 7));
    let probe = world.arrivals.iter().find(|(_, load, _)| *load == 1).unwrap().0;
    assert_eq!(world.answers.iter().filter(|answer| answer.load == 1 && answer.at <= probe).count(), 1);
}

#[test]
fn three_processes_get_three_quarters_of_a_limit_and_none_starves() {
    for model in MODELS {
        let mut world = ten_a_second(model, 0.9, 3);
        let loads = [0, 1, 2].map(|process| world.add(Load { process, ..Load::backlog("a", 10, ONE) }));
        world.run(secs(20));
        let served = loads.map(|load| world.admitted(load, START + secs(5)));
        assert!(served.iter().sum::<usize>() >= 113 && served.iter().all(|calls| *calls >= 30), "{served:?}");
        assert_eq!(world.refusals(), 0);
    }
}

#[test]
fn idle_processes_cannot_keep_a_whole_limit_as_their_shares() {
    let mut world = World::new(7, vec![Window::rolling("calls", 2, secs(1), Model::Sliding)], 1.0, 4);
    world.run(secs(1));
    let loads = [0, 1, 2, 3].map(|process| {
        let load = world.add(Load { process, lane: Lane::Cancel, ..Load::steady("a", secs(99), ONE) });
        world.run(secs(2));
        world.admitted(load, START)
    });
    assert_eq!(loads, [1; 4]);
}

#[test]
fn a_process_that_hangs_does_not_stop_the_others() {
    let mut world = World::new(7, vec![Window::rolling("calls", 30, secs(1), Model::Sliding)], 0.9, 2);
    let loads = [0, 1].map(|process| world.add(Load { process, ..Load::backlog("a", 10, ONE) }));
    world.run(secs(3));
    world.strike(0, Fault::Freeze(secs(15)));
    world.run(secs(15));
    assert!(world.admitted(loads[1], world.now - secs(10)) >= 225);
    world.run(secs(5));
    assert!(world.admitted(loads[0], world.now - secs(4)) >= 40);
    assert_eq!(world.refusals(), 0);
}

#[test]
fn without_the_store_cancels_go_on_the_standing_share_however_busy_the_others_were() {
    let mut world = World::new(7, vec![Window::rolling("calls", 30, secs(1), Model::Sliding)], 0.9, 2);
    world.add(Load::backlog("a", 30, ONE));
    world.run(secs(3));
    world.strike(1, Fault::StoreUnreachable(secs(60)));
    let cancels = world.add(Load { process: 1, lane: Lane::Cancel, ..Load::steady("b", ms(1100), ONE) });
    world.run(secs(11));
    assert!(world.admitted(cancels, START) >= 10 && world.longest_wait(cancels) <= ms(12));
    assert_eq!(world.refusals(), 0);
}

#[test]
fn a_distant_store_leaves_most_of_the_quota_and_refuses_no_order() {
    for (distance, processes, promised) in [(20, 1, 0.8), (20, 2, 0.75), (120, 1, 0.5)] {
        let mut world = ten_a_second(Model::Sliding, 0.9, processes);
        world.store_distance = Some(ms(distance));
        (0..processes).for_each(|process| _ = world.add(Load { process, ..Load::backlog("a", 30, ONE) }));
        world.run(secs(5));
        let orders =
            Load { lane: Lane::Order, calls: 10, deadline: secs(5), ..Load::steady("b", secs(99), ONE) };
        let orders = world.add(orders);
        world.run(secs(35));
        let served: usize = (0..processes).map(|load| world.admitted(load, START + secs(10))).sum();
        assert!(served as f64 / 300.0 >= promised, "{distance} ms, {processes} processes: {served} of 300");
        assert_eq!((world.admitted(orders, START), world.refusals()), (10, 0), "{distance} ms");
    }
}

#[test]
fn a_process_that_keeps_crashing_does_not_come_to_hold_the_limit() {
    let mut world = World::new(7, vec![Window::rolling("calls", 1000, secs(300), Model::Sliding)], 0.9, 2);
    for _ in 0..100 {
        world.run(ms(500));
        world.strike(1, Fault::Kill);
    }
    let orders = world.add(Load { lane: Lane::Order, calls: 800, ..Load::steady("a", secs(999), ONE) });
    world.run(secs(2));
    assert_eq!(world.admitted(orders, START), 800);
}
