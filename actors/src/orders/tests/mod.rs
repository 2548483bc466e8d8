//! Drives the tracker, by hand and against the model in [`world`].

mod accounts;
mod world;

use std::time::Duration;

use jiff::Timestamp;
use rust_decimal::Decimal;

use self::world::{SETTLE_AFTER, TICK, World, lost};
use super::ownership::Unproven;
use super::saved::Saved;
use super::tracker::{Finding, Step, Tracker};
use super::{Execution, NewOrder, Order, OrderId, OrderState, Report};
use crate::error::{CallError, NotSent};
use crate::event::{Event, Side};
use crate::setup::KeyName;
use crate::time::Time;

#[test]
fn every_order_and_fill_is_told_exactly_whatever_is_lost_late_or_repeated() {
    let mut ends = Vec::new();
    for seed in 0..100 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        world.is_odd = seed % 2 == 1;
        for _ in 0..500 {
            world.act();
            world.tick();
        }
        world.settle();
        for (id, owner) in &world.placed_by {
            let truth = world.truth(id).map_or(OrderState::NotSent, |report| report.state);
            assert_eq!(world.ends.get(id).or(world.owners[*owner].states.get(id)), Some(&truth), "{id}");
        }
        let traded: usize =
            world.held.keys().filter_map(|id| world.truth(id)).map(|report| report.fills.len()).sum();
        assert_eq!(world.fills.len(), traded);

        // One cancel each is enough.
        world.placed_by.keys().for_each(|id| world.tracker.handle_cancel(id, world.now));
        world.settle();
        assert_eq!((world.ends.len(), world.journal.len()), (world.placed_by.len(), 0));
        ends.extend(world.ends.into_values());
    }
    for end in [OrderState::Filled, OrderState::Cancelled, OrderState::NotSent] {
        assert!(ends.iter().filter(|state| **state == end).count() > 100, "too few were {end}");
    }
}

#[test]
fn a_burst_of_fills_is_journaled_in_batches_and_at_its_end() {
    let mut world = World::new(0);
    let (id, open) = world.open_one();
    let (one, time) = (Decimal::ONE, Timestamp::UNIX_EPOCH);
    let fills = (0..5050).map(|id| Execution { id: id.to_string(), price: one, size: one, fee: None, time });
    let report = Report { filled: 5050.into(), fills: fills.collect(), ..open };
    let (mut tracker, now) = (world.tracker, world.now);
    tracker.handle_placed(&id, Ok(report), now);
    for step in tracker.poll(now) {
        if let Step::Tell { owner, events } = step {
            events.iter().for_each(|event| tracker.handle_acknowledged(owner, event));
        }
    }
    let body = |step| if let Step::Save { entry, .. } = step { Some(entry.body) } else { None };
    let saves: Vec<_> = tracker.poll(now).into_iter().filter_map(body).collect();
    let last: Saved = serde_json::from_str(saves.last().unwrap()).unwrap();
    assert_eq!((saves.len(), last.acknowledged.len()), (150, 5050));
}

#[test]
fn a_share_of_a_total_that_was_told_just_before_a_crash_comes_again_under_the_same_id() {
    let mut world = World::new(0);
    let ((id, open), now) = (world.open_one(), world.now);
    // Gives the entry that was saved, and the fills that were told once it had been.
    let hear_total = |tracker: &mut Tracker, size: Decimal| {
        let total =
            Execution { id: String::new(), price: 100.into(), size, fee: None, time: Timestamp::UNIX_EPOCH };
        tracker.handle_report(Report { filled: size, fills: vec![total], ..open.clone() }, now);
        let mut saved = String::new();
        for step in tracker.poll(now) {
            match step {
                Step::Save { entry, totals: Some(totals), .. } => {
                    saved = entry.body;
                    tracker.handle_saved(&id, totals);
                }
                Step::Tell { .. } | Step::Replay { .. } => {
                    panic!("{step:?} came before the journal's answer")
                }
                _ => {}
            }
        }
        let events = tracker.poll(now).into_iter().flat_map(|step| match step {
            Step::Tell { events, .. } | Step::Replay { events, .. } => events,
            _ => Vec::new(),
        });
        let fill = |event| {
            if let Event::Fill(fill) = event { Some(format!("{}: {}", fill.id, fill.size)) } else { None }
        };
        (saved, events.filter_map(fill).collect::<Vec<_>>())
    };
    let (saved, told) = hear_total(&mut world.tracker, 1.into());
    assert_eq!(told, ["1@100: 1"]);
    let mut restarted = Tracker::new("venue", "main", SETTLE_AFTER);
    restarted.handle_recovery(0, vec![(id.clone(), serde_json::from_str(&saved).unwrap())], now);
    assert_eq!(hear_total(&mut restarted, 3.into()).1, ["1@100: 1", "3@300: 2"]);
}

#[test]
fn ended_orders_are_forgotten_in_time_but_not_a_brokers_numbers_or_one_that_may_turn_up() {
    for keeps_numbers in [false, true] {
        let mut world = World::new(0);
        world.tracker.keeps_numbers = keeps_numbers;
        (0..400).for_each(|_| world.place(0));
        world.placed_by.keys().for_each(|id| world.tracker.handle_cancel(id, world.now));
        world.settle();
        let known =
            |world: &World| Vec::from_iter(world.ends.keys().filter_map(|id| world.tracker.order(id)));
        let is_lost = |order: &Order| matches!(order.error, Some(CallError::NotSent(NotSent::NeverArrived)));
        let (ended, listed) =
            (known(&world), Vec::from_iter(world.held.keys().filter_map(|id| world.truth(id))));
        let lost = Vec::from_iter(ended.iter().filter(|order| is_lost(order)));
        assert!(ended.len() == 400 && lost.len() > 20);

        world.now = world.now + Duration::from_secs(600);
        world.tick();
        let kept = known(&world);
        assert!((100..=100 + lost.len()).contains(&kept.len()), "{} are kept", kept.len());
        assert_eq!(kept.iter().filter(|order| is_lost(order)).count(), lost.len());
        let by_number = |report: &&Report| {
            world.tracker.identify(&Report { client_id: None, ..(*report).clone() }).is_some()
        };
        let numbered = kept.iter().filter(|order| order.venue_id.is_some()).count();
        assert_eq!(
            listed.iter().filter(by_number).count(),
            if keeps_numbers { listed.len() } else { numbered }
        );

        // The venue had them after all, and their cancels still hold.
        world.owners[0].states.clear();
        lost.iter().for_each(|order| world.arrive(order.id.clone(), true));
        world.settle();
        assert!(lost.iter().all(|order| world.ends[&order.id] == OrderState::Cancelled));
    }
}

#[test]
fn an_outage_between_denials_does_not_make_an_open_order_forgotten() {
    let mut world = World::new(0);
    let ((id, open), start) = (world.open_one(), world.now);
    let mut tracker = world.tracker;
    tracker.handle_placed(&id, Ok(open), start);
    let mut answer = |second, result| {
        let now = start + Duration::from_secs(second);
        tracker.handle_queried(&id, result, now, now);
        tracker.order(&id).unwrap().state
    };
    let denied = || Ok(Finding::Absent);
    let states = [(0, denied()), (200, Err(lost())), (201, denied()), (203, denied()), (301, denied())]
        .map(|(second, result)| answer(second, result));
    assert_eq!((&states[..4], states[4]), (&[OrderState::Open; 4][..], OrderState::Cancelled));
}

#[test]
fn a_fill_that_the_stream_brings_again_after_a_crash_is_marked() {
    let mut world = World::new(0);
    let (id, _) = world.open_one();
    world.trade();
    world.kill();
    let (report, now) = (world.truth(&id).unwrap(), world.now);
    let mut tracker = world.tracker;
    // The query trails, so the recovery ends without the fill.
    tracker.handle_queried(&id, Ok(Finding::Found(world.held[&id][0].1.clone())), now, now);
    assert!(tracker.poll(now).iter().any(|step| matches!(step, Step::Replay { owner: 0, .. })));
    tracker.handle_report(report, now);
    let told = |step| if let Step::Tell { events, .. } = step { events } else { Vec::new() };
    let events: Vec<_> = tracker.poll(now).into_iter().flat_map(told).collect();
    assert!(matches!(&events[0], Event::Fill(fill) if fill.replayed), "{events:?}");
}

#[test]
fn failed_queries_leave_an_order_unknown_and_an_answer_ends_the_long_waits() {
    let (mut tracker, id) = (Tracker::new("venue", "main", SETTLE_AFTER), OrderId("ml0".into()));
    let (order, mut now) = (NewOrder::limit(Side::Buy, "X", Decimal::ONE, Decimal::ONE), Time(1));
    tracker.handle_new(id.clone(), 0, Saved::new(order, "main", Timestamp::UNIX_EPOCH, now), false);
    tracker.handle_placed(&id, Err(lost()), now);
    let mut waits = Vec::new();
    for answered in [&[true][..], &[false; 10], &[true, false, true]].concat() {
        assert_eq!(tracker.order(&id).unwrap().state, OrderState::Unknown);
        let since = now;
        while !tracker.poll(now).iter().any(|step| matches!(step, Step::Query { .. })) {
            assert!(now - since < Duration::from_secs(60), "it is no longer asked for");
            now = now + TICK;
        }
        waits.push((now - since).as_secs());
        tracker.handle_queried(&id, if answered { Ok(Finding::Absent) } else { Err(lost()) }, now, now);
    }
    assert_eq!(waits[10..], [30, 30, 2, 6]);
    assert_eq!(tracker.order(&id).unwrap().state, OrderState::NotSent);
}

/// An order for three lots that the venue has taken, and a tracker that knows so.
fn placed() -> (Tracker, OrderId, Report, Time) {
    let mut world = World::new(0);
    let (id, open) = world.open_one();
    world.tracker.handle_placed(&id, Ok(open.clone()), world.now);
    (world.tracker, id, open, world.now)
}

#[test]
fn a_fill_that_comes_after_the_end_counts_in_the_filled_size() {
    let (mut tracker, id, open, now) = placed();
    tracker.handle_report(Report { state: OrderState::Cancelled, ..open.clone() }, now);
    let fill = Execution {
        id: "late".into(),
        price: Decimal::ONE,
        size: Decimal::ONE,
        fee: None,
        time: Timestamp::UNIX_EPOCH,
    };
    tracker.handle_report(Report { filled: Decimal::ONE, fills: vec![fill], ..open }, now);
    let order = tracker.order(&id).unwrap();
    assert_eq!((order.state, order.filled_size), (OrderState::Cancelled, Decimal::ONE));
}

#[test]
fn an_end_whose_fills_never_come_is_told_at_length_and_stays_charged() {
    let (mut tracker, id, open, start) = placed();
    let ended = Report { state: OrderState::Cancelled, filled: Decimal::TWO, ..open };
    let states = [0, 99, 100].map(|second| {
        let now = start + Duration::from_secs(second);
        tracker.handle_queried(&id, Ok(Finding::Found(ended.clone())), now, now);
        tracker.order(&id).map(|order| (order.state, order.filled_size)).unwrap()
    });
    assert_eq!(states[1..], [(OrderState::Open, Decimal::ZERO), (OrderState::Cancelled, Decimal::TWO)]);
    assert_eq!(tracker.orders[&id].entry().traded, None);
}

#[test]
fn a_recovery_waits_for_a_venue_that_answers_and_not_for_a_silent_one() {
    for (answers, expected) in [(false, 1500), (true, 5000)] {
        let (before, id, _, start) = placed();
        let mut saved = before.orders[&id].saved.clone();
        saved.venue_id = None;
        let mut tracker = Tracker::new("venue", "main", SETTLE_AFTER);
        tracker.handle_recovery(0, vec![(id.clone(), saved)], start);
        let mut is_over = |now| {
            let steps = tracker.poll(now);
            if answers && steps.iter().any(|step| matches!(step, Step::Query { .. })) {
                tracker.handle_queried(&id, Ok(Finding::Absent), now, now);
            }
            steps.iter().any(|step| matches!(step, Step::Replay { .. }))
        };
        let waited = (0..400).map(|ticks| ticks * TICK).find(|waited| is_over(start + *waited)).unwrap();
        assert!(
            (expected..expected + if answers { 2200 } else { 1 }).contains(&waited.as_millis()),
            "{waited:?}"
        );
    }
}

#[test]
fn lists_that_keep_failing_are_asked_for_ever_more_slowly() {
    let (mut tracker, _, _, start) = placed();
    let mut asked = Vec::new();
    for now in (0..400).map(|ticks| start + ticks * TICK) {
        for step in tracker.poll(now) {
            if let Step::Sweep { expected, .. } = step {
                asked.push((now - start).as_secs());
                tracker.handle_swept(expected, None, now);
            }
        }
    }
    assert_eq!(asked, [0, 1, 3, 7, 15, 25, 35]);
}

#[test]
fn a_brokers_number_is_not_cancelled_until_it_is_known_to_be_this_accounts() {
    let (before, id, open, now) = placed();
    let mut saved = before.orders[&id].saved.clone();
    let holder =
        KeyName { venue: "venue", credential: "main", account: String::new(), fingerprint: String::new() };
    saved.unproven = Some(Unproven { holder, others: Vec::new(), is_key_gone: true }.into());
    let mut tracker = Tracker::new("venue", "main", SETTLE_AFTER);
    tracker.keeps_numbers = true;
    tracker.handle_recovery(0, vec![(id.clone(), saved)], now);
    tracker.handle_cancel(&id, now);
    let mut cancels_after = |size: u32| {
        let row =
            Report { client_id: None, size: Some(size.into()), price: Some(Decimal::ONE), ..open.clone() };
        tracker.handle_report(row, now);
        tracker.poll(now).iter().any(|step| matches!(step, Step::Cancel { .. }))
    };
    assert_eq!([cancels_after(50), cancels_after(3)], [false, true]);
}
