//! Drives the tracker against a model venue that loses, delays, repeats and reorders what it says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rust_decimal::Decimal;

use super::tracked::Saved;
use super::tracker::{Finding, Step, Tracker};
use super::{Execution, NewOrder, Order, OrderId, OrderState, Report};
use crate::error::{CallError, NotSent};
use crate::event::{Event, Side};
use crate::time::Time;

const TICK: Duration = Duration::from_millis(100);
/// An order takes at most `TRAVEL` to arrive, and queries trail by at most `LAG`.
const TRAVEL: Duration = Duration::from_secs(2);
const LAG: Duration = Duration::from_secs(2);
const SETTLE_AFTER: Duration = Duration::from_secs(5);
const LOTS: usize = 3;
const OWNERS: usize = 2;

type News = Box<dyn FnOnce(&mut Tracker, Time)>;

enum Due {
    /// An order reaches the venue, and whether that is answered.
    Arrival(OrderId, bool),
    /// Lost if the process dies first.
    News(News),
}

#[derive(Default)]
struct Owner {
    inbox: VecDeque<Event>,
    recovering: bool,
    /// What this life of the strategy has been told.
    states: BTreeMap<OrderId, OrderState>,
}

struct World {
    rng: StdRng,
    now: Time,
    tracker: Tracker,
    /// The venue's orders: each of their states, and from when queries show it.
    held: BTreeMap<OrderId, Vec<(Time, Report)>>,
    due: Vec<(Time, Due)>,
    live: bool,
    journal: BTreeMap<OrderId, (usize, String)>,
    unsynced: Vec<(OrderId, Option<(usize, String)>)>,
    owners: [Owner; OWNERS],
    placed_by: BTreeMap<OrderId, usize>,
    ends: BTreeMap<OrderId, OrderState>,
    fills: BTreeSet<(OrderId, String)>,
}

fn lost() -> CallError {
    CallError::Unknown("lost".into())
}

impl World {
    fn new(seed: u64) -> World {
        World {
            rng: StdRng::seed_from_u64(seed),
            now: Time(1),
            tracker: Tracker::new("venue", "main", SETTLE_AFTER),
            held: BTreeMap::new(),
            due: Vec::new(),
            live: false,
            journal: BTreeMap::new(),
            unsynced: Vec::new(),
            owners: Default::default(),
            placed_by: BTreeMap::new(),
            ends: BTreeMap::new(),
            fills: BTreeSet::new(),
        }
    }

    fn within(&mut self, span: Duration) -> Time {
        self.now + span.mul_f64(self.rng.random())
    }

    fn send(&mut self, news: impl FnOnce(&mut Tracker, Time) + 'static) {
        let at = self.within(Duration::from_secs(1));
        self.due.push((at, Due::News(Box::new(news))));
    }

    fn truth(&self, id: &OrderId) -> Option<Report> {
        Some(self.held.get(id)?.last()?.1.clone())
    }

    fn visible(&self, id: &OrderId) -> Option<Report> {
        Some(self.held.get(id)?.iter().take_while(|(from, _)| *from <= self.now).last()?.1.clone())
    }

    fn publish(&mut self, id: &OrderId, mut report: Report) {
        let from = self.within(LAG);
        self.held.entry(id.clone()).or_default().push((from, report.clone()));
        report.fills = report.fills.pop().into_iter().collect();
        for _ in 0..if self.live { self.rng.random_range(0..3) } else { 0 } {
            let report = report.clone();
            self.send(move |tracker, now| _ = tracker.handle_report(report, now));
        }
    }

    fn place(&mut self, owner: usize) {
        let id = OrderId(format!("ml{:032x}", self.placed_by.len()).into());
        let order = NewOrder::limit(Side::Buy, "X", LOTS.into(), Decimal::ONE);
        self.placed_by.insert(id.clone(), owner);
        self.tracker.handle_new(
            id.clone(),
            owner,
            Saved::new(order, "main", Timestamp::UNIX_EPOCH, self.now),
            false,
        );
        self.journal.insert(id.clone(), (owner, self.tracker.handle_admission(&id).unwrap().body));
        let fate = self.rng.random_range(0..10);
        if fate > 1 {
            let at = self.within(TRAVEL);
            self.due.push((at, Due::Arrival(id.clone(), fate > 4)));
        }
        if fate <= 4 {
            let error = if fate == 0 { NotSent::Halted.into() } else { lost() };
            self.send(move |tracker, now| tracker.handle_placed(&id, Err(error), now));
        }
    }

    fn arrive(&mut self, id: OrderId, answered: bool) {
        let report = Report {
            symbol: "X",
            id: self.held.len().to_string(),
            client_id: Some(id.to_string()),
            side: Side::Buy,
            size: None,
            price: None,
            state: OrderState::Open,
            filled: Decimal::ZERO,
            fills: Vec::new(),
        };
        self.publish(&id, report.clone());
        if answered {
            self.send(move |tracker, now| tracker.handle_placed(&id, Ok(report), now));
        }
    }

    /// Places an order that arrives at once. The tracker is not told so.
    fn open_one(&mut self) -> (OrderId, Report) {
        self.place(0);
        let id = self.placed_by.keys().next_back().unwrap().clone();
        self.arrive(id.clone(), false);
        (id.clone(), self.truth(&id).unwrap())
    }

    fn trade(&mut self) {
        let Some(id) = self.held.keys().choose(&mut self.rng).cloned() else { return };
        let Some(mut report) = self.truth(&id).filter(|report| !report.state.is_final()) else { return };
        let (number, one) = (report.fills.len().to_string(), Decimal::ONE);
        report.fills.push(Execution {
            id: number,
            price: one,
            size: one,
            fee: None,
            time: Timestamp::UNIX_EPOCH,
        });
        report.filled += one;
        report.state = if report.fills.len() == LOTS { OrderState::Filled } else { OrderState::Open };
        self.publish(&id, report);
    }

    fn carry_out(&mut self, step: Step) {
        let answered = self.rng.random_bool(0.8);
        match step {
            Step::Tell { owner, events } => self.owners[owner].inbox.extend(events),
            Step::Replay { owner, events } => {
                let is_told =
                    |id| events.iter().any(|event| matches!(event, Event::Order(order) if order.id == id));
                for (id, _) in self.placed_by.iter().filter(|(_, by)| **by == owner) {
                    assert!(self.ends.contains_key(id) || is_told(id.clone()), "{id} was not handed over");
                }
                (self.owners[owner].inbox, self.owners[owner].recovering) = (events.into(), false);
            }
            Step::Save { owner, entry, .. } => {
                self.unsynced.push((OrderId(entry.id.into()), Some((owner, entry.body))))
            }
            Step::Forget { id, .. } => self.unsynced.push((id, None)),
            Step::Withdraw(_) => {}
            Step::Query { id, asked, .. } => {
                let result = if answered { Ok(self.visible(&id).into()) } else { Err(lost()) };
                self.send(move |tracker, now| tracker.handle_queried(&id, result, asked, now));
            }
            Step::Cancel { id, .. } => {
                let open = self
                    .truth(&id)
                    .filter(|report| !report.state.is_final() && (answered || self.rng.random()));
                open.iter().for_each(|open| {
                    self.publish(&id, Report { state: OrderState::Cancelled, ..open.clone() })
                });
                // As on Upbit, the reply shows the order as still open.
                let result = if answered { Ok(open) } else { Err(lost()) };
                self.send(move |tracker, now| tracker.handle_cancelled(&id, result, now));
            }
            Step::Sweep { expected, .. } => {
                let open = self
                    .held
                    .keys()
                    .filter_map(|id| self.visible(id))
                    .filter(|report| !report.state.is_final());
                let listed =
                    answered.then(|| open.map(|report| Report { fills: Vec::new(), ..report }).collect());
                self.send(move |tracker, now| tracker.handle_swept(expected, listed, now));
            }
        }
    }

    fn consume(&mut self, owner: usize) {
        while !self.owners[owner].recovering
            && self.rng.random_bool(0.7)
            && let Some(event) = self.owners[owner].inbox.pop_front()
        {
            match &event {
                Event::Fill(fill) => {
                    assert_eq!(self.placed_by[&fill.order], owner);
                    assert!(
                        self.fills.insert((fill.order.clone(), fill.id.clone())) || fill.replayed,
                        "{fill:?} came twice"
                    );
                }
                Event::Order(order) => {
                    let before = self.owners[owner].states.insert(order.id.clone(), order.state);
                    let onward = |before| {
                        before == OrderState::Unknown
                            || (before == OrderState::Open && order.state != OrderState::Unknown)
                    };
                    assert!(before.is_none_or(onward), "{order:?} was {before:?}");
                    if order.state.is_final() {
                        let told = self.fills.iter().filter(|(id, _)| *id == order.id).count();
                        let truth = self.truth(&order.id).map(|report| (report.state, report.fills.len()));
                        assert_eq!(
                            (order.state, told),
                            truth.unwrap_or((OrderState::NotSent, 0)),
                            "{order:?}"
                        );
                        self.ends.insert(order.id.clone(), order.state);
                    }
                }
                _ => {}
            }
            self.tracker.handle_acknowledged(owner, &event);
        }
    }

    fn restart(&mut self, owner: usize, adopted: Vec<(OrderId, Saved)>) {
        (self.owners[owner].recovering, self.owners[owner].states) = (true, BTreeMap::new());
        self.tracker.handle_recovery(owner, adopted, self.now);
    }

    fn kill(&mut self) {
        (self.tracker, self.live) = (Tracker::new("venue", "main", SETTLE_AFTER), false);
        self.unsynced.clear();
        self.due.retain_mut(|(_, due)| match due {
            Due::Arrival(_, answered) => {
                *answered = false;
                true
            }
            Due::News(_) => false,
        });
        for owner in 0..OWNERS {
            let own = self.journal.iter().filter(|(_, (by, _))| *by == owner);
            let adopted =
                own.map(|(id, (_, body))| (id.clone(), serde_json::from_str(body).unwrap())).collect();
            self.restart(owner, adopted);
        }
    }

    fn act(&mut self) {
        let owner = self.rng.random_range(0..OWNERS);
        match self.rng.random_range(0..300) {
            0..40 if !self.owners[owner].recovering => self.place(owner),
            40..200 => self.trade(),
            200..210 => {
                let id = self.placed_by.keys().choose(&mut self.rng);
                id.into_iter().for_each(|id| self.tracker.handle_cancel(id, self.now));
            }
            210..220 => {
                self.live = !self.live;
                self.tracker.handle_stream(self.live, self.now);
            }
            220 | 221 => self.restart(owner, Vec::new()),
            222 => self.kill(),
            _ => {}
        }
    }

    fn tick(&mut self) {
        self.now = self.now + TICK;
        let now = self.now;
        for (_, due) in self.due.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            match due {
                Due::Arrival(id, answered) => self.arrive(id, answered),
                Due::News(news) => news(&mut self.tracker, now),
            }
        }
        self.tracker.poll(now).into_iter().for_each(|step| self.carry_out(step));
        (0..OWNERS).for_each(|owner| self.consume(owner));
        if self.rng.random() {
            for (id, entry) in self.unsynced.drain(..) {
                match entry {
                    Some(entry) => self.journal.insert(id, entry),
                    None => self.journal.remove(&id),
                };
            }
        }
    }

    fn settle(&mut self) {
        (0..1800).for_each(|_| self.tick());
    }
}

#[test]
fn every_order_and_fill_is_told_exactly_whatever_is_lost_late_or_repeated() {
    let mut ends = Vec::new();
    for seed in 0..100 {
        println!("seed {seed}");
        let mut world = World::new(seed);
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
