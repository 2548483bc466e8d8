//! Drives limiters as the credential actor does, and moves their calls and claims with seeded delays.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::script::{Answer, Fault, Load};
use super::venue::{Origin, Venue, Window};
use super::{ms, secs};
use crate::error::NotSent;
use crate::limit::{Call, Claim, Lane, Limiter, Outcome, Settlement, StoreFailure, exchange};
use crate::profile::{Price, Profile};
use crate::store::{Transaction, Viewpoint};
use crate::time::{Time, VenueClock};
use crate::venue::{Announced, Count, Reach, Reading, Throttle};

pub const START: Time = Time(1_800_000_000_000_000);
pub const TIMEOUT: Duration = secs(1);

enum Event {
    Ask(usize),
    Arrive { ticket: u64, load: usize, replies: bool, unforeseen: bool },
    End(u64, Outcome),
    Apply(Claim),
    Settle(Claim, Option<Settlement>),
    Clock(VenueClock),
    Wake,
    Neighbour(&'static str, Duration),
}

struct Process {
    life: u64,
    limiter: Limiter,
    /// Nothing may be asked before the store has first answered.
    opened: bool,
    frozen_until: Time,
    cut_off_until: Time,
    stalled_until: Time,
    has_failed_claim: bool,
    wake_at: Time,
    waiting: BTreeMap<u64, (usize, Time)>,
}

pub struct World {
    pub now: Time,
    pub venue: Venue,
    pub rng: StdRng,
    /// The delay each way, in milliseconds.
    pub delay: RangeInclusive<u64>,
    pub loss: f64,
    /// What the venue adds to each cost.
    pub surcharge: u64,
    /// The round trip to a remote store. Each claim takes two.
    pub store_distance: Option<Duration>,
    pub asking: bool,
    pub answers: Vec<Answer>,
    /// When each call reached the venue, its load, and whether it was admitted.
    pub arrivals: Vec<(Time, usize, bool)>,
    pub neighbour_refused: Vec<Time>,
    /// Refusals that a cancel drew, or caused, by not waiting for what no process could know.
    pub refusals_for_cancels: usize,
    pub loads: Vec<Load>,
    pub store_writes: usize,
    profile: Profile,
    processes: Vec<Process>,
    record: Option<String>,
    locked_until: Time,
    /// Each with its process and that one's life.
    events: BTreeMap<(Time, u64), (usize, u64, Event)>,
    serial: u64,
}

pub fn profile(windows: &[Window], utilization: f64) -> Profile {
    let limit = |(index, window): (usize, &Window)| {
        let limit = json!({
            "scope": "ip", "counts": window.unit, "max": window.max, "per": format!("{}ms", window.per.as_millis()),
            "aligned": window.known_aligned, "reported": window.reported,
        });
        (index.to_string(), limit)
    };
    let profile = json!({
        "utilization": utilization, "timeout": "1s", "ban_wait": "2m", "settle_after": "1s",
        "environments": {}, "unknown_call": {}, "endpoints": [],
        "limits": serde_json::Map::from_iter(windows.iter().enumerate().map(limit)),
        "stream": {
            "ping_every": "1s", "pong_within": "1s", "stale_after": "1s", "rotate_after": "1h",
            "topics_per_socket": 1, "messages": [], "dial": {}, "private_dial": {},
        },
    });
    serde_json::from_value(profile).unwrap()
}

impl World {
    pub fn new(seed: u64, windows: Vec<Window>, utilization: f64, processes: usize) -> World {
        let mut world = World {
            now: START,
            profile: profile(&windows, utilization),
            venue: Venue { windows, offset: 1_700_000, banned_until: START },
            rng: StdRng::seed_from_u64(seed),
            delay: 3..=20,
            loss: 0.0,
            surcharge: 0,
            store_distance: None,
            refusals_for_cancels: 0,
            locked_until: START,
            asking: true,
            answers: Vec::new(),
            arrivals: Vec::new(),
            neighbour_refused: Vec::new(),
            loads: Vec::new(),
            store_writes: 0,
            processes: Vec::new(),
            record: None,
            events: BTreeMap::new(),
            serial: 0,
        };
        for index in 0..processes {
            let process = world.process(0);
            world.processes.push(process);
            world.boot(index);
        }
        world
    }

    fn process(&self, life: u64) -> Process {
        let (mut limiter, waiting) = (Limiter::new(&self.profile, &[], self.now), BTreeMap::new());
        limiter.discovering = self.venue.windows.iter().any(|window| window.known_aligned);
        Process {
            life,
            limiter,
            opened: false,
            frozen_until: START,
            cut_off_until: START,
            stalled_until: START,
            has_failed_claim: false,
            wake_at: Time::NEVER,
            waiting,
        }
    }

    fn boot(&mut self, process: usize) {
        self.after(Duration::ZERO, process, Event::Wake);
        self.measure_clock(process);
        for load in 0..self.loads.len() {
            if self.loads[load].process == process && !self.loads[load].once {
                self.begin(load);
            }
        }
    }

    pub fn measure_clock(&mut self, process: usize) {
        let (out, back) = (self.one_way(), self.one_way());
        let stamp = Timestamp::from_millisecond(((self.now + out).0 + self.venue.offset) / 1000).unwrap();
        let measured = VenueClock::measure(self.now, self.now + out + back, stamp, ms(1));
        self.after(out + back, process, Event::Clock(measured));
    }

    /// The process hears of the venue's clock before anything else that is due to it.
    pub fn learn_clock_first(&mut self, process: usize) {
        let stamp = Timestamp::from_microsecond(self.now.0 + self.venue.offset).unwrap();
        let measured = VenueClock::measure(self.now - ms(5), self.now + ms(5), stamp, ms(1));
        self.processes[process].limiter.handle_clock(measured, self.now);
    }

    /// The venue's first window has this limit from now on, and the process hears of that.
    pub fn announce(&mut self, process: usize, max: u64) {
        let window = &mut self.venue.windows[0];
        (window.max, window.enforced) = (max, max);
        let announced = Announced { unit: window.unit.into(), max, per: window.per };
        self.processes[process].limiter.handle_announced(vec![announced], self.now);
    }

    pub fn add(&mut self, load: Load) -> usize {
        self.loads.push(load);
        self.begin(self.loads.len() - 1);
        self.loads.len() - 1
    }

    fn begin(&mut self, load: usize) {
        for _ in 0..self.loads[load].calls {
            self.after(Duration::ZERO, self.loads[load].process, Event::Ask(load));
        }
    }

    /// Something outside Moorline spends one unit at this interval.
    pub fn add_neighbour(&mut self, unit: &'static str, every: Duration) {
        self.after(every, 0, Event::Neighbour(unit, every));
    }

    pub fn strike(&mut self, index: usize, fault: Fault) {
        let (now, process) = (self.now, &mut self.processes[index]);
        match fault {
            Fault::Freeze(length) => process.frozen_until = process.frozen_until.max(now + length),
            Fault::StoreUnreachable(length) => process.cut_off_until = now + length,
            Fault::StoreStalled(length) => process.stalled_until = now + length,
            Fault::FreezeWithLock(length) => {
                process.frozen_until = now + length;
                self.locked_until = now + length;
            }
            Fault::Halt => process.limiter.handle_halt(true),
            Fault::FullQueue => {
                let flood = Load {
                    process: index,
                    deadline: ms(300),
                    ..Load::steady("trader", secs(9999), &[("calls", 1)])
                };
                self.loads.push(Load { once: true, ..flood });
                (0..20_001).for_each(|_| self.ask(self.loads.len() - 1));
            }
            Fault::Kill | Fault::Restart => {
                let Process { life, cut_off_until, stalled_until, .. } = *process;
                self.venue.process_ended((index, life));
                if matches!(fault, Fault::Restart) {
                    let farewell = process.limiter.farewell(now);
                    self.apply(index, &farewell);
                }
                self.processes[index] = Process { cut_off_until, stalled_until, ..self.process(life + 1) };
                self.boot(index);
            }
        }
    }

    pub fn is_running(&self, process: usize) -> bool {
        self.processes[process].opened && self.processes[process].frozen_until <= self.now
    }

    /// The load of each call that still waits, and when it was asked for.
    pub fn unanswered(&self) -> impl Iterator<Item = (usize, Time)> {
        self.processes.iter().flat_map(|process| process.waiting.values().copied())
    }

    pub fn waiting(&self) -> usize {
        self.processes.iter().map(|process| process.waiting.len()).sum()
    }

    pub fn refusals(&self) -> usize {
        self.arrivals.iter().filter(|(.., admitted)| !admitted).count()
    }

    /// The calls of a load that the venue admitted from `since` on.
    pub fn admitted(&self, load: usize, since: Time) -> usize {
        self.arrivals.iter().filter(|&&(at, of, admitted)| admitted && of == load && at >= since).count()
    }

    pub fn longest_wait(&self, load: usize) -> Duration {
        let answers = self.answers.iter().filter(|answer| answer.load == load);
        answers.map(|answer| answer.at - answer.asked).max().expect("the load was never answered")
    }

    fn one_way(&mut self) -> Duration {
        Duration::from_micros(self.rng.random_range(self.delay.start() * 1000..=self.delay.end() * 1000))
    }

    fn store_trip(&mut self) -> Duration {
        self.store_distance.unwrap_or_default() + Duration::from_micros(self.rng.random_range(50..500))
    }

    fn after(&mut self, wait: Duration, process: usize, event: Event) {
        self.schedule(self.now + wait, (process, self.processes[process].life, event));
    }

    fn schedule(&mut self, at: Time, event: (usize, u64, Event)) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    pub fn run(&mut self, length: Duration) {
        let end = self.now + length;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), (index, life, event)) = next.remove_entry();
            self.now = at;
            let process = &self.processes[index];
            match event {
                Event::Arrive { ticket, load, replies, unforeseen } => {
                    let origin = Origin {
                        process: Some((index, life)),
                        is_cancel: self.loads[load].lane == Lane::Cancel,
                        unforeseen: unforeseen || life != process.life,
                    };
                    let (outcome, back) = (self.arrive(load, origin), self.one_way());
                    if replies {
                        self.schedule(at + back, (index, life, Event::End(ticket, outcome)));
                    }
                }
                Event::Neighbour(unit, every) => {
                    self.neighbour_refused.extend(self.venue.admit(&[(unit, 1)], at).err().map(|_| at));
                    self.add_neighbour(unit, every);
                }
                _ if life != process.life => {}
                event if at < process.frozen_until => {
                    self.schedule(process.frozen_until, (index, life, event))
                }
                event @ Event::Apply(_) if at < process.stalled_until => {
                    self.schedule(process.stalled_until, (index, life, event))
                }
                event @ Event::Ask(_) if !process.opened => self.after(ms(10), index, event),
                event => self.deliver(index, event),
            }
        }
        self.now = end;
    }

    fn arrive(&mut self, load: usize, origin: Origin) -> Outcome {
        if let Some(refusal) = self.loads[load].refusal.clone() {
            self.arrivals.push((self.now, load, false));
            return Outcome::Throttled(refusal);
        }
        let (now, offset) = (self.now, self.venue.offset);
        let costs: Vec<_> =
            self.loads[load].costs.iter().map(|(unit, cost)| (*unit, cost + self.surcharge)).collect();
        let verdict = match self.venue.banned_until - now {
            Duration::ZERO => (self.venue.admit_from(origin, &costs, now)).map_err(|unit| Throttle {
                reach: Reach::Unit(unit),
                wait: None,
                ban: false,
            }),
            left => Err(Throttle { reach: Reach::Ip, wait: Some(left), ban: true }),
        };
        self.arrivals.push((now, load, verdict.is_ok()));
        self.refusals_for_cancels +=
            usize::from(verdict.is_err() && self.venue.is_full_of_the_unforeseen(origin, &costs, now));
        let readings = self.venue.windows.iter_mut().filter(|window| window.reported).map(|window| Reading {
            unit: Some(window.unit),
            per: Some(window.per),
            count: Count::Used(window.used(now, offset)),
        });
        verdict.map_or_else(Outcome::Throttled, |()| Outcome::Answered {
            success: true,
            readings: readings.collect(),
        })
    }

    fn apply(&mut self, index: usize, claim: &Claim) -> Option<Settlement> {
        if self.now < self.processes[index].cut_off_until.max(self.locked_until) {
            return None;
        }
        let names: Vec<_> = self
            .processes
            .iter()
            .enumerate()
            .map(|(index, process)| format!("{index}.{}", process.life))
            .collect();
        let is_alive = &|name: &str| names.iter().any(|living| living == name);
        let (record, process) = (self.record.as_deref(), &names[index]);
        let viewpoint = Viewpoint { remote: self.store_distance.is_some(), ..Viewpoint::default() };
        let (text, settlement) =
            exchange(claim, &Transaction { record, now: self.now, process, is_alive, viewpoint }).unwrap();
        self.record = Some(text);
        self.store_writes += 1;
        Some(settlement)
    }

    fn deliver(&mut self, index: usize, event: Event) {
        let (now, process) = (self.now, &mut self.processes[index]);
        match event {
            Event::Ask(load) if self.asking => self.ask(load),
            Event::End(ticket, outcome) => drop(process.limiter.handle_outcome(ticket, &outcome, now)),
            Event::Apply(claim) => {
                let settlement = self.apply(index, &claim);
                self.processes[index].has_failed_claim |= settlement.is_none();
                let wait = if settlement.is_some() { self.store_trip() } else { ms(200) };
                self.after(wait, index, Event::Settle(claim, settlement));
            }
            Event::Settle(claim, settlement) => {
                process.opened |= settlement.is_some();
                process.has_failed_claim = settlement.is_none();
                let failure = StoreFailure { cause: String::new(), is_locked: now < self.locked_until };
                process.limiter.handle_settlement(settlement.ok_or(failure), &claim, now);
            }
            Event::Clock(measured) => {
                process.limiter.handle_clock(measured, now);
                process.limiter.discovering = false;
            }
            Event::Wake if now < process.wake_at && process.opened => return,
            Event::Wake => process.wake_at = Time::NEVER,
            Event::Ask(_) | Event::Arrive { .. } | Event::Neighbour(..) => {}
        }
        self.pump(index);
    }

    fn ask(&mut self, load: usize) {
        let Load {
            process: index,
            caller,
            lane,
            ref costs,
            deadline,
            every,
            once,
            is_list,
            unlisted,
            other_host,
            ..
        } = self.loads[load];
        let cost = costs.iter().map(|(unit, cost)| (unit.to_string(), *cost)).collect();
        let (now, process) = (self.now, &mut self.processes[index]);
        let call = Call {
            caller,
            lane,
            cancels: lane == Lane::Cancel && !is_list,
            account: unlisted.map(|_| "account"),
            unlisted: unlisted.map(Into::into),
            other_host,
            charges: process.limiter.charges(&Price { cost, ..Price::default() }, None),
            deadline: if lane == Lane::Cancel { Time::NEVER } else { now + deadline },
            route: Some(format!("GET /{load}")),
            is_blocked_by_halt: lane == Lane::Order,
            discovers: false,
        };
        self.serial += 1;
        process.waiting.insert(self.serial, (load, now));
        if let Err(reason) = process.limiter.handle_call(self.serial, call, now) {
            self.answer(index, self.serial, Err(reason));
        }
        if let Some(every) = every.filter(|_| !once) {
            self.after(every, index, Event::Ask(load));
        }
    }

    fn answer(&mut self, index: usize, ticket: u64, result: Result<(), NotSent>) {
        let (load, asked) = self.processes[index].waiting.remove(&ticket).expect("a call was answered twice");
        let process = &self.processes[index];
        let is_cut_off = process.has_failed_claim
            || self.now < process.cut_off_until.max(process.stalled_until).max(self.locked_until);
        let unforeseen = is_cut_off && self.loads[load].lane == Lane::Cancel;
        let mut ended = self.now + 2 * ms(*self.delay.end());
        if result.is_ok() && self.rng.random_bool(self.loss) {
            ended = self.now + TIMEOUT;
            // A call whose reply is lost may arrive at any time within two timeouts.
            let late = self.rng.random_range(Duration::ZERO..2 * TIMEOUT);
            self.after(
                late,
                index,
                Event::Arrive { ticket, load, replies: false, unforeseen: unforeseen || late > TIMEOUT },
            );
            self.after(TIMEOUT, index, Event::End(ticket, Outcome::Lost));
        } else if result.is_ok() {
            let out = self.one_way();
            self.after(out, index, Event::Arrive { ticket, load, replies: true, unforeseen });
        }
        if self.loads[load].every.is_none() {
            self.after(ms(if result.is_ok() { 0 } else { 100 }), index, Event::Ask(load));
        }
        self.answers.push(Answer { load, asked, at: self.now, ended, result });
    }

    fn pump(&mut self, index: usize) {
        let now = self.now;
        for (ticket, result) in self.processes[index].limiter.poll(now) {
            self.answer(index, ticket, result);
        }
        if let Some(claim) = self.processes[index].limiter.poll_claim(now) {
            let trip = self.store_trip();
            self.after(trip, index, Event::Apply(claim));
        }
        let process = &mut self.processes[index];
        process.limiter.observations.clear();
        let wake_at = process.limiter.wake_at().max(now + ms(1));
        if wake_at < process.wake_at {
            process.wake_at = wake_at;
            self.after(wake_at - now, index, Event::Wake);
        }
    }
}
