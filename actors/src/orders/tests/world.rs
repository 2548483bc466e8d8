//! A model venue for the tracker, which loses, delays, repeats, reorders, rounds and shrinks what it says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rust_decimal::{Decimal, dec};

use crate::error::{CallError, NotSent};
use crate::event::{Event, Side};
use crate::orders::journal::Entry;
use crate::orders::saved::Saved;
use crate::orders::tracked::Tracked;
use crate::orders::tracker::{Step, Tracker};
use crate::orders::{Execution, NewOrder, OrderId, OrderState, Report};
use crate::time::Time;

pub(super) const TICK: Duration = Duration::from_millis(100);
/// An order takes at most `TRAVEL` to arrive, and queries trail by at most `LAG`.
const TRAVEL: Duration = Duration::from_secs(2);
const LAG: Duration = Duration::from_secs(2);
pub(super) const SETTLE_AFTER: Duration = Duration::from_secs(5);
const LOTS: usize = 3;
/// The first has more digits than a double.
const LOT_SIZES: [Decimal; 2] = [dec!(890098517.94339719), Decimal::ONE];
pub(super) const OWNERS: usize = 2;

type News = Box<dyn FnOnce(&mut Tracker, Time)>;

enum Due {
    /// An order reaches the venue, and whether that is answered.
    Arrival(OrderId, bool),
    /// Lost if the process dies first.
    News(News),
}

#[derive(Default)]
pub(super) struct Owner {
    inbox: VecDeque<Event>,
    recovering: bool,
    /// What this life of the strategy has been told.
    pub states: BTreeMap<OrderId, OrderState>,
}

pub(super) struct World {
    pub rng: StdRng,
    /// Tells its orders' ids from another world's.
    pub account: usize,
    pub is_alone: bool,
    /// Whether its stream rounds sizes, and its queries show some part-filled orders as smaller and filled.
    pub is_odd: bool,
    lots: BTreeMap<OrderId, Decimal>,
    shrunken: BTreeSet<OrderId>,
    /// Queries for orders that may be another account's, which this world cannot answer alone.
    pub unproven_queries: Vec<(OrderId, Time)>,
    pub now: Time,
    pub tracker: Tracker,
    /// The venue's orders: each of their states, and from when queries show it.
    pub held: BTreeMap<OrderId, Vec<(Time, Report)>>,
    due: Vec<(Time, Due)>,
    live: bool,
    pub journal: BTreeMap<OrderId, (usize, Entry)>,
    unsynced: Vec<(OrderId, Option<(usize, Entry)>)>,
    pub owners: [Owner; OWNERS],
    pub placed_by: BTreeMap<OrderId, usize>,
    pub ends: BTreeMap<OrderId, OrderState>,
    pub fills: BTreeSet<(OrderId, String)>,
}

pub(super) fn lost() -> CallError {
    CallError::Unknown("lost".into())
}

impl World {
    pub fn new(seed: u64) -> World {
        World {
            rng: StdRng::seed_from_u64(seed),
            account: 0,
            is_alone: true,
            is_odd: false,
            lots: BTreeMap::new(),
            shrunken: BTreeSet::new(),
            unproven_queries: Vec::new(),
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

    pub fn send(&mut self, news: impl FnOnce(&mut Tracker, Time) + 'static) {
        let at = self.within(Duration::from_secs(1));
        self.due.push((at, Due::News(Box::new(news))));
    }

    pub fn truth(&self, id: &OrderId) -> Option<Report> {
        Some(self.held.get(id)?.last()?.1.clone())
    }

    pub fn visible(&self, id: &OrderId) -> Option<Report> {
        Some(self.held.get(id)?.iter().take_while(|(from, _)| *from <= self.now).last()?.1.clone())
    }

    /// The order as a query or a list shows it.
    pub fn row(&self, id: &OrderId) -> Option<Report> {
        let report = self.visible(id)?;
        let is_shrunken = self.shrunken.contains(id) && !report.filled.is_zero();
        Some(if is_shrunken {
            Report { state: OrderState::Filled, size: Some(report.filled), ..report }
        } else {
            report
        })
    }

    fn publish(&mut self, id: &OrderId, mut report: Report) {
        let from = self.within(LAG);
        self.held.entry(id.clone()).or_default().push((from, report.clone()));
        report.fills = report.fills.pop().into_iter().collect();
        let as_double = |size: Decimal| size.to_string().parse::<f64>().unwrap().to_string().parse().unwrap();
        report.filled = as_double(report.filled);
        report.fills.iter_mut().for_each(|fill| fill.size = as_double(fill.size));
        for _ in 0..if self.live { self.rng.random_range(0..3) } else { 0 } {
            let report = report.clone();
            self.send(move |tracker, now| _ = tracker.handle_report(report, now));
        }
    }

    pub fn place(&mut self, owner: usize) {
        let id = OrderId(format!("ml{}{:031x}", self.account, self.placed_by.len()).into());
        let lot = if self.is_odd { LOT_SIZES[self.rng.random_range(0..2)] } else { Decimal::ONE };
        let order = NewOrder::limit(Side::Buy, "X", lot * Decimal::from(LOTS), Decimal::ONE);
        self.lots.insert(id.clone(), lot);
        if self.is_odd && self.rng.random_bool(0.3) {
            self.shrunken.insert(id.clone());
        }
        self.placed_by.insert(id.clone(), owner);
        self.tracker.handle_new(
            id.clone(),
            owner,
            Saved::new(order, "main", Timestamp::UNIX_EPOCH, self.now),
            false,
        );
        self.journal.insert(id.clone(), (owner, self.tracker.handle_admission(&id).unwrap()));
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

    pub fn arrive(&mut self, id: OrderId, answered: bool) {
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
            refusal: None,
        };
        self.publish(&id, report.clone());
        if answered {
            self.send(move |tracker, now| tracker.handle_placed(&id, Ok(report), now));
        }
    }

    /// Places an order that arrives at once. The tracker is not told so.
    pub fn open_one(&mut self) -> (OrderId, Report) {
        self.place(0);
        let id = self.placed_by.keys().next_back().unwrap().clone();
        self.arrive(id.clone(), false);
        (id.clone(), self.truth(&id).unwrap())
    }

    pub fn trade(&mut self) {
        let Some(id) = self.held.keys().choose(&mut self.rng).cloned() else { return };
        let Some(mut report) = self.truth(&id).filter(|report| !report.state.is_final()) else { return };
        let (number, lot) = (report.fills.len().to_string(), self.lots[&id]);
        report.fills.push(Execution {
            id: number,
            price: Decimal::ONE,
            size: lot,
            fee: None,
            time: Timestamp::UNIX_EPOCH,
        });
        report.filled += lot;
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
                    // The other account's tracker may have taken the entry.
                    let is_ours = self.tracker.orders.contains_key(id) || self.is_alone;
                    assert!(
                        self.ends.contains_key(id) || is_told(id.clone()) || !is_ours,
                        "{id} was not handed over"
                    );
                }
                (self.owners[owner].inbox, self.owners[owner].recovering) = (events.into(), false);
            }
            Step::Save { owner, entry, .. } => {
                self.unsynced.push((OrderId(entry.id.as_str().into()), Some((owner, entry))))
            }
            Step::Forget { id, .. } => self.unsynced.push((id, None)),
            Step::Withdraw(_) | Step::TurnedUp(_) => {}
            Step::Query { id, asked, .. } if self.tracker.orders[&id].saved.unproven.is_some() => {
                self.unproven_queries.push((id, asked));
            }
            Step::Query { id, asked, .. } => {
                let result = if answered { Ok(self.row(&id).into()) } else { Err(lost()) };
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
                let is_open = |id: &&OrderId| self.visible(id).is_some_and(|report| !report.state.is_final());
                let open = self.held.keys().filter(is_open).filter_map(|id| self.row(id));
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
                    if !self.placed_by.contains_key(&order.id) {
                        // It is the other account's, and all that may be said of it here is that it is not known.
                        assert!(
                            matches!(order.state, OrderState::Unknown | OrderState::NotSent),
                            "{order:?}"
                        );
                    }
                    if order.state.is_final() {
                        let told = self.fills.iter().filter(|(id, _)| *id == order.id).count();
                        let truth = self
                            .truth(&order.id)
                            .map(|report| (report.state, report.fills.len(), report.filled));
                        let never_arrived = (OrderState::NotSent, 0, Decimal::ZERO);
                        assert_eq!(
                            (order.state, told, order.filled_size),
                            truth.unwrap_or(never_arrived),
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

    pub fn restart(&mut self, owner: usize, adopted: Vec<(OrderId, Saved)>) {
        (self.owners[owner].recovering, self.owners[owner].states) = (true, BTreeMap::new());
        self.tracker.handle_recovery(owner, adopted, self.now);
    }

    /// Ends the process, and loses all that it had not synced.
    pub fn end_process(&mut self) {
        (self.tracker, self.live) = (Tracker::new("venue", "main", SETTLE_AFTER), false);
        self.unsynced.clear();
        self.unproven_queries.clear();
        self.due.retain_mut(|(_, due)| match due {
            Due::Arrival(_, answered) => {
                *answered = false;
                true
            }
            Due::News(_) => false,
        });
    }

    pub fn kill(&mut self) {
        self.end_process();
        for owner in 0..OWNERS {
            let own = self.journal.iter().filter(|(_, (by, _))| *by == owner);
            let adopted =
                own.map(|(id, (_, entry))| (id.clone(), Saved::read(&entry.body, entry.open).unwrap()));
            self.restart(owner, adopted.collect());
        }
    }

    pub fn sync(&mut self) {
        for (id, entry) in self.unsynced.drain(..) {
            match entry {
                Some(entry) => self.journal.insert(id, entry),
                None => self.journal.remove(&id),
            };
        }
    }

    /// Carries out some of the steps that are due, and stops the process before the next: in order or not.
    pub fn stop_between_steps(&mut self) {
        self.deliver();
        let mut steps = self.tracker.poll(self.now);
        let is_in_order = self.rng.random();
        let rest = steps.split_off(self.rng.random_range(0..=steps.len()));
        let writes = rest
            .into_iter()
            .filter(|step| is_in_order && matches!(step, Step::Save { .. } | Step::Forget { .. }));
        steps.into_iter().chain(writes).for_each(|step| self.carry_out(step));
        (0..OWNERS).for_each(|owner| self.consume(owner));
        if !is_in_order {
            self.unsynced.truncate(self.rng.random_range(0..=self.unsynced.len()));
        }
        self.sync();
        let ended = self.tracker.current().filter(|tracked| tracked.is_final() && is_in_order);
        for Tracked { id, state, .. } in ended {
            let saved = Saved::read(&self.journal[id].1.body, true).unwrap();
            assert_eq!(saved.end.map(|end| end.state.into()), *state, "the end of {id} is not journaled");
        }
    }

    pub fn act(&mut self) {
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
            222 if self.is_alone => self.kill(),
            223 | 224 if self.is_alone => {
                self.stop_between_steps();
                self.kill();
            }
            _ => {}
        }
    }

    fn deliver(&mut self) {
        self.now = self.now + TICK;
        let now = self.now;
        for (_, due) in self.due.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            match due {
                Due::Arrival(id, answered) => self.arrive(id, answered),
                Due::News(news) => news(&mut self.tracker, now),
            }
        }
    }

    pub fn tick(&mut self) {
        self.deliver();
        self.tracker.poll(self.now).into_iter().for_each(|step| self.carry_out(step));
        (0..OWNERS).for_each(|owner| self.consume(owner));
        if self.rng.random() {
            self.sync();
        }
    }

    pub fn settle(&mut self) {
        (0..1800).for_each(|_| self.tick());
    }
}
