//! What the processes that share a venue's limits keep in the store, and the one change that they make to it.
//!
//! A process puts quota on record as *credit* before it spends it, so the record is always an upper
//! bound of what the venue has seen, whenever the process dies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cut::Cut;
use super::holds::{Guesses, Holds};
use super::pauses::Pause;
use super::{Lane, USE_BY};
use crate::store::{Store, StoreError, Transaction};
use crate::time::{Time, micros};
use crate::venue::Announced;

/// A waiting process that has been silent this long loses its place.
const PLACE_KEPT: Duration = Duration::from_millis(300);
/// Longer windows are not sat out after the store has lost its data: by now every living process has written back.
const LONGEST_CAUTION: Duration = Duration::from_secs(80);
/// Dead processes share one entry after this long, or a day's limit would keep one for each command of the day.
/// One that comes back after all has its holds counted twice, which errs on the safe side.
const POOLED_AFTER: Duration = Duration::from_secs(300);
const POOL: &str = "(gone)";
/// Ended holds are kept this long, to explain the headers of replies that were on their way.
pub(super) const HINDSIGHT: Duration = Duration::from_secs(2);

#[derive(Debug, Default, Serialize, Deserialize)]
struct Record {
    pauses: BTreeMap<String, Pause>,
    announced: Vec<Announced>,
    processes: BTreeMap<String, Process>,
    /// When the store last lost its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    emptied: Option<Time>,
    /// When the user last lifted all pauses. A running process still has them, and must not write them back.
    #[serde(skip_serializing_if = "Option::is_none")]
    lifted: Option<Time>,
}

impl Record {
    /// A process knows its own address as `ip`. Swapping that with its name, before and after a change,
    /// keeps the counters and pauses of different addresses apart.
    fn swap_addresses(&mut self, name: Option<&str>) {
        fn swap<T>(map: &mut BTreeMap<String, T>, named: &str) {
            let swapped = |key: String| match key.split_at(key.find('/').unwrap_or(key.len())) {
                ("ip", rest) => format!("{named}{rest}"),
                (scope, rest) if scope == named => format!("ip{rest}"),
                _ => key,
            };
            *map = std::mem::take(map).into_iter().map(|(key, value)| (swapped(key), value)).collect();
        }
        let Some(named) = name.map(|name| format!("ip:{name}")) else { return };
        swap(&mut self.pauses, &named);
        self.processes.values_mut().for_each(|process| swap(&mut process.counters, &named));
    }

    /// Buries the processes that have died, and keeps of the dead only what still counts.
    fn clear_away(&mut self, is_alive: &dyn Fn(&str) -> bool, now: Time) {
        let mut pool = Process { gone: true, ..Process::default() };
        for (_, process) in
            self.processes.iter_mut().filter(|(name, process)| !process.gone && !is_alive(name))
        {
            process.gone = true;
            for (key, usage) in &mut process.counters {
                pool.counters.entry(key.clone()).or_default().add_presumed(
                    usage.standing(now),
                    Some(usage.likely_until(process.seen)),
                    now,
                );
                usage.bury(process.seen);
            }
        }
        let is_old = |name: &String, process: &mut Process| {
            name == POOL || (process.gone && now >= process.seen + POOLED_AFTER)
        };
        for (key, usage) in self.processes.extract_if(.., is_old).flat_map(|(_, process)| process.counters) {
            pool.counters.entry(key).or_default().absorb(usage, now);
        }
        self.processes.insert(POOL.to_owned(), pool);
        self.processes.retain(|_, process| {
            if process.gone {
                process.counters.retain(|_, usage| {
                    usage.holds.forget_before(now - HINDSIGHT);
                    usage.guesses.forget_before(now);
                    !usage.holds.is_empty()
                        || usage.presumed.is_some_and(|(until, _)| until > now)
                        || usage.outside.is_some_and(|(until, _)| until > now)
                        || usage.cut.is_some_and(|cut| !cut.is_over(now))
                });
            }
            !process.gone || !process.counters.is_empty()
        });
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Process {
    seen: Time,
    gone: bool,
    counters: BTreeMap<String, Usage>,
}

/// One process's part of one counter.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Usage {
    #[serde(skip_serializing_if = "Holds::is_empty")]
    pub holds: Holds,
    #[serde(skip_serializing_if = "Guesses::is_empty")]
    pub guesses: Guesses,
    /// The cost of calls that await a reply.
    pub open: u64,
    /// What it may spend without asking. All but `share` of it lapses.
    pub credit: u64,
    /// The standing share: it may always hold this much, even while it cannot reach the store.
    pub share: u64,
    /// Credit from the margin, for cancels alone.
    pub spare: u64,
    /// How long a call that is never settled can count after it was granted, in microseconds.
    pub linger: u64,
    /// The counter's window, in microseconds.
    pub window: u64,
    /// When `open` and `credit` stop counting, unless the process is heard from again.
    pub lapses: Time,
    /// Spend outside Moorline that a header showed it, and until when that counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside: Option<(Time, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cut>,
    /// For all dead processes together: the standing share that they may have spent unrecorded, and until when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presumed: Option<(Time, u64)>,
    /// From when `presumed` is only a guess, since what they can have sent at their last claims has left the window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guessed_from: Option<Time>,
    /// Whether its process has ended.
    #[serde(skip)]
    pub ended: bool,
}

/// A place in the line for one counter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Waiting {
    pub lane: Lane,
    pub since: Time,
    pub cost: u64,
}

impl Usage {
    /// What others must leave free at `at`, apart from `spare`.
    pub fn footprint(&self, at: Time) -> u64 {
        let unsettled = if at < self.lapses { self.open + self.credit } else { self.credit.min(self.share) };
        self.share.max(self.held(at) + unsettled)
    }

    /// What a call of this lane must leave free. A guess holds back no cancel.
    pub fn footprint_for(&self, lane: Lane, at: Time) -> u64 {
        let presumed = if Some(at) >= self.guessed_from { self.presumed(at) } else { 0 };
        let guessed = if lane == Lane::Cancel { self.guesses.total(at) + presumed } else { 0 };
        self.footprint(at).saturating_sub(guessed).max(self.share)
    }

    /// What is taken to have been spent.
    pub fn held(&self, at: Time) -> u64 {
        self.holds.total(at) + self.presumed(at)
    }

    fn presumed(&self, at: Time) -> u64 {
        self.presumed.filter(|(until, _)| *until > at).map_or(0, |(_, amount)| amount)
    }

    /// What it could have spent without asking, and until when that would count.
    fn standing(&self, now: Time) -> Option<(Time, u64)> {
        Some((now + Duration::from_micros(self.linger), self.share + self.spare))
            .filter(|(_, amount)| *amount > 0)
    }

    /// The dead hold one standing share between them, or a process that keeps crashing would come to hold the limit.
    fn add_presumed(&mut self, other: Option<(Time, u64)>, guessed_from: Option<Time>, now: Time) {
        self.guessed_from = self.guessed_from.max(guessed_from);
        self.presumed = larger_and_later(self.presumed, other, now);
    }

    /// Adds what is left of a buried process.
    fn absorb(&mut self, other: Usage, now: Time) {
        other.holds.after(now - HINDSIGHT).for_each(|(until, cost)| self.holds.add(until, cost));
        self.guesses.append(other.guesses);
        self.outside = larger_and_later(self.outside, other.outside, now);
        self.add_presumed(other.presumed, other.guessed_from, now);
        self.cut = [self.cut, other.cut].into_iter().flatten().reduce(Cut::deeper);
    }

    /// Until when a call that was granted on the claim made at `seen` counts, unless it was very late in arriving.
    fn likely_until(&self, seen: Time) -> Time {
        seen + 2 * USE_BY + Duration::from_micros(self.window)
    }

    /// The process, last `seen` then, is dead. Its open calls and its credit now count as spent.
    fn bury(&mut self, seen: Time) {
        let unsettled = self.open + self.credit.saturating_sub(self.share);
        self.holds.add(self.lapses, unsettled);
        self.guesses.add(self.likely_until(seen), self.lapses, unsettled);
        *self = Usage {
            holds: std::mem::take(&mut self.holds),
            guesses: std::mem::take(&mut self.guesses),
            outside: self.outside,
            cut: self.cut,
            ..Usage::default()
        };
    }
}

/// Of two amounts that each count until a time: one that covers both.
fn larger_and_later(one: Option<(Time, u64)>, other: Option<(Time, u64)>, now: Time) -> Option<(Time, u64)> {
    let current = [one, other].into_iter().flatten().filter(|(until, _)| *until > now);
    current.reduce(|one, other| (one.0.max(other.0), one.1.max(other.1)))
}

/// What a process has of one counter, and what it asks for.
#[derive(Debug, Clone)]
pub(super) struct Bid {
    pub key: String,
    pub usage: Usage,
    /// The credit that its waiting calls could use, and the total that their lane may reach.
    pub wanted: u64,
    pub ceiling: u64,
    /// The credit that it asks for if other processes wait too.
    pub wanted_in_turn: u64,
    pub wanted_share: u64,
    pub wanted_spare: u64,
    pub allowance: u64,
    pub max: u64,
}

/// One process's side of a change to the record.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub(super) bids: Vec<Bid>,
    pub(super) pauses: BTreeMap<String, Pause>,
    pub(super) announced: Option<Vec<Announced>>,
    /// Whether it carries a new pause.
    pub durable: bool,
    pub(super) leaving: bool,
    /// How long the answer may take to come back from a distant store, and still be fresh.
    pub(super) travel: Duration,
}

/// What a bid was given.
#[derive(Debug, Clone, Default)]
pub(super) struct Award {
    pub credit: u64,
    pub spare: u64,
    pub share: u64,
    pub peers: Vec<Usage>,
    /// What is now on record for the process that made the bid.
    pub recorded: Usage,
}

/// This process's place among those that run, by which they take turns while they cannot ask the store.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rota {
    place: i64,
    places: i64,
    /// How far the store's clock, which all hosts follow, is ahead of ours.
    ahead: i64,
}

impl Rota {
    /// Each turn lasts one window, and is followed by one in which its call stops counting.
    pub fn is_own_turn(self, per: Duration, now: Time) -> bool {
        let window = (now.0 + self.ahead).div_euclid(micros(per).max(1));
        window.rem_euclid(2 * self.places.max(1)) == 2 * self.place
    }
}

/// The store's answer to a claim.
#[derive(Debug, Clone)]
pub(crate) struct Settlement {
    pub(super) at: Time,
    pub(super) awards: BTreeMap<String, Award>,
    pub(super) pauses: BTreeMap<String, Pause>,
    pub(super) announced: Vec<Announced>,
    pub(super) lifted: Option<Time>,
    pub(super) processes: u64,
    pub(super) rota: Rota,
    pub(super) remote: bool,
}

/// Applies a claim to the stored record. Returns the record's new text.
pub(crate) fn exchange(claim: &Claim, store: &Transaction<'_>) -> Result<(String, Settlement), String> {
    let now = store.now;
    let mut record: Record = store.read()?;
    record.swap_addresses(store.viewpoint.ip);
    record.emptied = record.emptied.max(store.viewpoint.emptied);
    // Counters that this process no longer has, after the venue changed its limits, go with its old entry.
    record.processes.remove(store.process);
    record.clear_away(store.is_alive, now);
    for (key, pause) in claim.pauses.iter().filter(|(_, pause)| pause.survives(record.lifted)) {
        let kept = record.pauses.entry(key.clone()).or_insert(*pause);
        *kept = kept.merge(*pause);
    }
    record.pauses.retain(|_, pause| pause.is_remembered(now));
    if let Some(announced) = &claim.announced {
        record.announced.clone_from(announced);
    }

    let mut own = Process { seen: now, gone: claim.leaving, counters: BTreeMap::new() };
    let mut awards = BTreeMap::new();
    for bid in &claim.bids {
        let peers = record.processes.values().filter_map(|process| {
            let usage = process.counters.get(&bid.key)?;
            Some(Usage {
                waiting: usage.waiting.filter(|_| now < process.seen + PLACE_KEPT),
                ended: process.gone,
                ..usage.clone()
            })
        });
        let (mut usage, award) = award(bid, peers.collect(), record.emptied, now);
        if claim.leaving {
            usage.bury(now);
        }
        own.counters.insert(bid.key.clone(), usage);
        awards.insert(bid.key.clone(), award);
    }
    record.processes.insert(store.process.to_owned(), own);

    let pauses = record.pauses.clone();
    record.swap_addresses(store.viewpoint.ip);
    let text = store.text(&record)?;
    let running = || record.processes.iter().filter(|(_, process)| !process.gone);
    let processes = running().count() as u64;
    let place = running().take_while(|(name, _)| *name != store.process).count() as i64;
    let rota = Rota { place, places: processes as i64, ahead: store.viewpoint.ahead };
    let Record { announced, lifted, .. } = record;
    Ok((
        text,
        Settlement {
            at: now,
            awards,
            pauses,
            announced,
            lifted,
            processes,
            rota,
            remote: store.viewpoint.remote,
        },
    ))
}

/// Ends every throttle and ban in a venue's record, for running processes too.
/// Returns the scope of each that was in force, and the time that it had left.
pub fn lift_pauses(store: &mut dyn Store, record: &str) -> Result<Vec<(String, Duration)>, StoreError> {
    let mut lifted = Vec::new();
    store.update(record, true, &mut |transaction| {
        let mut record: Record = transaction.read()?;
        let pauses = std::mem::take(&mut record.pauses);
        let in_force = pauses.iter().filter_map(|(key, pause)| pause.describe(key, transaction.now));
        lifted = in_force.map(|pause| (pause.key, pause.left)).collect();
        record.lifted = Some(transaction.now);
        transaction.text(&record)
    })?;
    Ok(lifted)
}

fn award(bid: &Bid, peers: Vec<Usage>, emptied: Option<Time>, now: Time) -> (Usage, Award) {
    let mut usage =
        Usage { lapses: now + 2 * USE_BY + Duration::from_micros(bid.usage.linger), ..bid.usage.clone() };
    let taken: u64 = peers.iter().map(|peer| peer.footprint(now)).sum();
    let spares = usage.spare + peers.iter().map(|peer| peer.spare).sum::<u64>();
    let most = bid.max.saturating_sub(spares);
    let spent = usage.holds.total(now) + usage.open;
    // Only those ahead in the line are left room. Without a place, we are behind all of them.
    // A cancel is behind no dearer call.
    let ahead = peers.iter().filter_map(|peer| peer.waiting).filter(|theirs| {
        usage
            .waiting
            .is_none_or(|ours| *theirs < ours && (ours.lane != Lane::Cancel || theirs.cost <= ours.cost))
    });
    let owed: u64 = ahead.map(|theirs| theirs.cost).sum();
    let contested = peers.iter().any(|peer| peer.waiting.is_some());

    // Until what the store forgot has stopped counting, everyone keeps to the standing share. Cancels need not.
    let unknown_for = Duration::from_micros(usage.linger).min(LONGEST_CAUTION);
    let cautious = emptied.is_some_and(|emptied| now < emptied + unknown_for);

    if let Some(waiting) = usage.waiting.filter(|waiting| !cautious || waiting.lane == Lane::Cancel) {
        let taken: u64 = peers.iter().map(|peer| peer.footprint_for(waiting.lane, now)).sum();
        let guessed = if waiting.lane == Lane::Cancel { usage.guesses.total(now) } else { 0 };
        let room = bid.ceiling.min(most).saturating_sub(taken + owed + spent.saturating_sub(guessed));
        // Less than the first call needs would only lie idle.
        if room >= waiting.cost {
            usage.credit =
                usage.credit.max(room.min(if contested { bid.wanted_in_turn } else { bid.wanted }));
        }
        usage.waiting = Some(waiting).filter(|waiting| usage.credit < waiting.cost);
    }
    let ordinary_room = bid.allowance.min(most).saturating_sub(taken);
    // Idle processes keep their shares and spares, so all of them together get half at most.
    let unshared = (bid.allowance / 2).saturating_sub(peers.iter().map(|peer| peer.share).sum());
    usage.share = usage.share.max(bid.wanted_share.min(ordinary_room).min(unshared));
    if !contested && !cautious {
        usage.credit = usage.credit.max(usage.share.min(ordinary_room.saturating_sub(spent)));
    }
    let free = most.saturating_sub(taken + owed + usage.footprint(now));
    let unspared = (bid.max.saturating_sub(bid.allowance) / 2).saturating_sub(spares);
    usage.spare += bid.wanted_spare.saturating_sub(usage.spare).min(free).min(unspared);

    let (credit, spare) = (usage.credit - bid.usage.credit, usage.spare - bid.usage.spare);
    let award = Award { credit, spare, share: usage.share, peers, recorded: usage.clone() };
    (usage, award)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_each_minute_keeps_the_record_small_and_the_days_spend_whole() {
        let (minute, mut text) = (Duration::from_secs(60), None);
        for earlier in 0..1000 {
            let mut usage = Usage::default();
            usage.holds.add(Time(0) + 1440 * minute, 1);
            let (key, wanted, most) = ("orders".into(), 0, 100_000);
            let bid = Bid {
                key,
                usage,
                wanted,
                wanted_in_turn: wanted,
                ceiling: most,
                wanted_share: 0,
                wanted_spare: 0,
                allowance: most,
                max: most,
            };
            let claim = Claim {
                bids: vec![bid],
                pauses: BTreeMap::new(),
                announced: None,
                durable: false,
                leaving: true,
                travel: Duration::ZERO,
            };
            let (record, now, process) = (text.as_deref(), Time(0) + earlier * minute, &earlier.to_string());
            let store =
                Transaction { record, now, process, is_alive: &|_| false, viewpoint: Default::default() };
            let (changed, settlement) = exchange(&claim, &store).unwrap();
            let peers = &settlement.awards["orders"].peers;
            assert_eq!(peers.iter().map(|peer| peer.footprint(now)).sum::<u64>(), u64::from(earlier));
            assert!(peers.len() <= 5, "{changed}");
            text = Some(changed);
        }
    }
}
