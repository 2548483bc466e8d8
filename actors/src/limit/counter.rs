//! One window of one limit: what is held in it, what others spend, and how much a lane may use.
//!
//! A charge is held until the venue can no longer be counting it. On an aligned counter that is the
//! end of the last window that the call can have touched; on any other, one window after the reply.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::Lane;
use super::cut::Cut;
use super::holds::{Guesses, Holds};
use super::record::{Award, Bid, HINDSIGHT, Usage, Waiting};
use crate::time::{CLOCK_GRAIN, Time, VenueClock, micros};

/// How far ahead of an even pace reads may run in an aligned window.
const HEAD_START: f64 = 0.1;
/// How many times faster than an even pace reads may catch up with it.
const CATCH_UP: f64 = 4.0;
/// For how many windows unexplained spend is expected to come again.
const WINDOWS_WATCHED: u32 = 10;
/// How many times its listed cost an open read is suspected of adding.
const MOST_SURCHARGE: u64 = 10;

/// The figures of a counter.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Rule {
    pub max: u64,
    /// The venue's own figure, which a user's override may be below.
    pub venue_max: u64,
    pub per: Duration,
    pub aligned: bool,
    pub paced: bool,
    pub reported: bool,
    pub can_fall: bool,
    pub utilization: f64,
}

/// What every counter of a venue needs to know at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub now: Time,
    pub clock: Option<VenueClock>,
}

/// What all bids of one claim have in common.
#[derive(Debug, Clone, Copy)]
pub(super) struct BidTerms {
    /// How many processes share the venue. With none, this one is leaving and keeps nothing.
    pub processes: u64,
    /// How long after it was put on record a call that is never settled can still arrive.
    pub latest_arrival: Duration,
    /// How long the answer may take to come back from a distant store.
    pub travel: Duration,
}

/// A header's figure that later ones are compared with.
#[derive(Debug, Clone, Copy)]
struct Baseline {
    sent: Time,
    known: Time,
    /// What was used before that call.
    before: u64,
}

#[derive(Debug)]
pub(super) struct Counter {
    pub key: Arc<str>,
    pub rule: Rule,
    pub holds: Holds,
    guesses: Guesses,
    /// Our usage as the other processes last saw it.
    on_record: Usage,
    peers: Vec<Usage>,
    credit: u64,
    spare: u64,
    share: u64,
    /// What was spent of the standing share, beyond our credit, since the last bid.
    debt: u64,
    pub waiting: Option<Waiting>,
    /// Credit to keep for a call that only awaits credit on another counter.
    pub kept: u64,
    /// Unexplained spend and when it stops counting. Later entries are smaller.
    outside: VecDeque<(Time, u64)>,
    baseline: Option<Baseline>,
    /// Windows in a row whose headers showed nobody else, and when the last began.
    clean: (u32, Time),
    /// When an evenly spaced backlog would have its next turn.
    next_turn: Time,
    cut: Cut,
}

impl Counter {
    pub fn new(key: Arc<str>, rule: Rule) -> Counter {
        Counter {
            key,
            rule,
            holds: Holds::default(),
            guesses: Guesses::default(),
            on_record: Usage::default(),
            peers: Vec::new(),
            credit: 0,
            spare: 0,
            share: 0,
            debt: 0,
            waiting: None,
            kept: 0,
            outside: VecDeque::new(),
            baseline: None,
            clean: (0, Time(0)),
            next_turn: Time(0),
            cut: Cut::default(),
        }
    }

    pub fn aligned_to(&self, at: Moment) -> Option<VenueClock> {
        at.clock.filter(|_| self.rule.aligned)
    }

    /// When a call that had arrived by `arrived` stops counting.
    pub fn expiry(&self, arrived: Time, at: Moment) -> Time {
        // Rounding up keeps a window to some 200 holds, however many calls it admits.
        let grain = (micros(self.rule.per) / 200).max(1);
        let rolling = Time(((arrived + self.rule.per + CLOCK_GRAIN).0 / grain + 1) * grain);
        self.aligned_to(at)
            .map_or(rolling, |clock| clock.window_end(clock.latest(arrived), self.rule.per).min(rolling))
    }

    /// Holds the cost of a call that has ended, and that may arrive as late as `latest`.
    pub fn hold(&mut self, cost: u64, latest: Time, at: Moment) {
        let until = self.expiry(latest, at);
        self.holds.add(until, cost);
        if latest > at.now {
            self.guesses.add(self.expiry(at.now, at), until, cost);
        }
    }

    /// Our own holds that count against a call of this lane.
    fn held_for(&self, lane: Lane, now: Time) -> u64 {
        let guessed = if lane == Lane::Cancel { self.guesses.total(now) } else { 0 };
        self.holds.total(now).saturating_sub(guessed)
    }

    fn allowance(&self, now: Time) -> u64 {
        ((self.rule.max as f64 * self.rule.utilization * self.cut.left(now) + 1e-9) as u64).max(1)
    }

    pub fn cut(&mut self, now: Time) {
        self.cut = self.cut.deepened(self.rule.per, now);
    }

    /// How long ordinary traffic takes to spend this much.
    pub fn time_to_spend(&self, cost: u64, now: Time) -> Duration {
        self.rule.per.mul_f64(cost as f64 / self.allowance(now) as f64)
    }

    /// The most unexplained spend that still counted at `at`.
    fn outside(&self, at: Time) -> u64 {
        let seen = self.outside.iter().copied().chain(self.peers.iter().filter_map(|peer| peer.outside));
        seen.filter(|(until, _)| *until > at).map(|(_, amount)| amount).max().unwrap_or(0)
    }

    /// What running processes, ended ones and outsiders have spent of the window.
    pub fn spent_by_others(&self, now: Time) -> (u64, u64, u64) {
        let spent = |ended: bool| {
            let peers = self.peers.iter().filter(|peer| peer.ended == ended);
            peers.map(|peer| peer.held(now) + if now < peer.lapses { peer.open } else { 0 }).sum()
        };
        (spent(false), spent(true), self.outside(now))
    }

    /// The total, over all of Moorline's processes, that a call of this lane may bring the counter to.
    fn ceiling(&self, lane: Lane, cost: u64, at: Moment) -> u64 {
        let outside = self.outside(at.now);
        let hard = self.rule.max.saturating_sub(outside);
        let allowance = self.allowance(at.now);
        let ordinary = allowance.saturating_sub(outside);
        let soft = match (lane, self.aligned_to(at)) {
            (Lane::Cancel, _) => hard,
            (Lane::Order, _) => ordinary,
            (_, Some(clock)) => {
                let per = micros(self.rule.per);
                let elapsed = clock.earliest(at.now).rem_euclid(per) as f64 / per as f64;
                let paced = (allowance as f64 * (elapsed + HEAD_START).min(1.0)) as u64;
                // Light traffic does not wait for a neighbour who is ahead of the pace.
                paced.saturating_sub(outside).max((allowance as f64 * HEAD_START) as u64).min(ordinary)
            }
            (_, None) => {
                allowance.saturating_sub(self.outside(at.now - self.rule.per * (WINDOWS_WATCHED - 1)))
            }
        };
        // One call a window always fits, beside the shares that idle processes keep.
        let idle: u64 = self.peers.iter().map(|peer| peer.share).sum();
        soft.max(cost + idle).min(hard)
    }

    /// Whether the call fits, as far as this process knows.
    pub fn fits(&self, lane: Lane, cost: u64, open: u64, at: Moment) -> bool {
        let peers: u64 = self.peers.iter().map(|peer| peer.footprint_for(lane, at.now)).sum();
        let spent = peers + self.held_for(lane, at.now);
        // What looks like a neighbour may be a surcharge, which our open calls would then pay as well. Its
        // rate reads low, since our calls that a header had yet to count hide a part of it, so it is doubled.
        let surcharge = match self.aligned_to(at) {
            Some(_) if lane.is_read() => {
                (2 * open * self.outside(at.now) / spent.max(1)).min(open * MOST_SURCHARGE)
            }
            _ => 0,
        };
        spent + open + surcharge + cost <= self.ceiling(lane, cost, at)
    }

    /// Whether a cancel that cannot be put on record stays within this process's part of the limit.
    ///
    /// The processes divide equally what the record last showed as free, leaving out `stuck` of them.
    /// With `has_turn`, one call a window fits even a limit that is too small to divide.
    pub fn fits_own_part(&self, cost: u64, open: u64, stuck: u64, has_turn: bool, now: Time) -> bool {
        let running = 1 + self.peers.iter().filter(|peer| !peer.ended).count() as u64;
        let peers: u64 = self.peers.iter().map(|peer| peer.footprint_for(Lane::Cancel, now)).sum();
        let recorded = self.on_record.footprint_for(Lane::Cancel, now);
        let part = self.rule.max.saturating_sub(peers + recorded) / running.saturating_sub(stuck).max(1);
        let unrecorded = (self.held_for(Lane::Cancel, now) + open).saturating_sub(recorded);
        (has_turn && unrecorded == 0) || unrecorded + cost <= part
    }

    /// The earliest at which settled spend alone leaves room for `cost`.
    pub fn room_at(&self, lane: Lane, cost: u64, now: Time) -> Time {
        if lane == Lane::Cancel {
            // Some holds do not count against a cancel, so nothing is certain.
            return now;
        }
        let bound = self.allowance(Time::NEVER).max(cost);
        let held = self.holds.total(now) + self.peers.iter().map(|peer| peer.holds.total(now)).sum::<u64>();
        let mut excess = (held + cost).saturating_sub(bound);
        if excess == 0 {
            return now;
        }
        let mut holds: Vec<_> = self.every_hold(now).collect();
        holds.sort();
        let mut free_at = now;
        for (until, cost) in holds {
            if excess > 0 {
                (free_at, excess) = (until, excess.saturating_sub(cost));
            }
        }
        free_at
    }

    fn every_hold(&self, now: Time) -> impl Iterator<Item = (Time, u64)> + '_ {
        self.holds.after(now).chain(self.peers.iter().flat_map(move |peer| peer.holds.after(now)))
    }

    /// When to look again at a call that does not fit. Pacing and recovery free quota gradually.
    pub fn next_change(&self, now: Time) -> Time {
        let step = (self.rule.per / 100).clamp(Duration::from_millis(5), Duration::from_millis(50));
        self.every_hold(now).map(|(until, _)| until).fold(now + step, Time::min)
    }

    /// How a backlog of reads is spaced, if it is: its pace as a multiple of the even one, and the part of
    /// a window's quota that may go at once.
    fn spacing(&self, lane: Lane, at: Moment) -> Option<(f64, f64)> {
        match self.aligned_to(at) {
            // An even pace holds for orders too, and allows only for a timer that fires late.
            _ if self.rule.paced && lane != Lane::Cancel => Some((1.0, 0.005)),
            _ if !lane.is_read() => None,
            // Late in a window, the pace alone would let all of it go before any header had come back.
            Some(_) => Some((CATCH_UP, HEAD_START)),
            // Until headers have shown that nobody else is there, a burst could collide with a neighbour.
            None => (self.rule.reported && self.clean.0 < WINDOWS_WATCHED).then_some((1.0, 0.25)),
        }
    }

    /// When a read may go, if it must wait for its turn in an evenly spaced backlog.
    pub fn spaced_until(&self, lane: Lane, at: Moment) -> Option<Time> {
        let (pace, burst) = self.spacing(lane, at)?;
        Some(self.next_turn - self.rule.per.mul_f64(burst / pace)).filter(|turn| *turn > at.now)
    }

    /// What is on record for us to spend, apart from `spare`.
    fn recorded(&self, fresh: bool, open: u64, now: Time) -> u64 {
        let credit = if fresh { self.credit } else { self.credit.min(self.share) };
        credit.max(self.share.saturating_sub(self.holds.total(now) + open))
    }

    pub fn has_credit(&self, lane: Lane, cost: u64, fresh: bool, open: u64, now: Time) -> bool {
        cost <= self.recorded(fresh, open, now) + if lane == Lane::Cancel { self.spare } else { 0 }
    }

    pub fn spend(&mut self, lane: Lane, cost: u64, fresh: bool, open: u64, at: Moment) {
        let ordinary = cost.min(self.recorded(fresh, open, at.now));
        let credit = if fresh { self.credit } else { self.credit.min(self.share) };
        self.spare = self.spare.saturating_sub(cost - ordinary);
        self.debt += ordinary.saturating_sub(credit);
        self.credit = credit.saturating_sub(ordinary);
        self.waiting = None;
        if let Some((pace, _)) = self.spacing(lane, at) {
            let rate =
                self.aligned_to(at).map_or(self.ceiling(lane, cost, at).max(1), |_| self.allowance(at.now));
            self.next_turn =
                self.next_turn.max(at.now) + self.rule.per.mul_f64(cost as f64 / rate as f64 / pace);
        }
    }

    /// Takes a header's figure for a call sent at `sent`. Returns the spend that we cannot explain.
    ///
    /// `alone` says that no other call of ours overlapped it, so the figure cannot have been overtaken.
    pub fn correct(&mut self, left: u64, sent: Time, alone: bool, open: u64, at: Moment) -> u64 {
        let until = match self.aligned_to(at) {
            Some(clock) => clock.window_end(clock.earliest(sent), self.rule.per),
            None => at.now + self.rule.per,
        };
        // A reading that is older than a window may tell only of spend that has stopped counting.
        if until <= at.now || sent < at.now - HINDSIGHT.min(self.rule.per) {
            return 0;
        }
        let ours = self.holds.total(sent) + open;
        let explained = self.explained(left, sent, open, at);
        let unexplained = self.rule.max.saturating_sub(left).saturating_sub(explained);
        let one_window = self.aligned_to(at).is_some() && self.expiry(at.now, at) <= until;
        if self.rule.can_fall && alone && one_window && self.peers.iter().all(|peer| peer.open == 0) {
            self.outside.clear();
            self.holds.release(at.now, ours.saturating_sub(self.rule.venue_max.saturating_sub(left)));
        }
        if unexplained > 0 {
            let horizon = at.now - self.rule.per * WINDOWS_WATCHED;
            self.outside.retain(|&(end, amount)| end > horizon && (amount > unexplained || end > until));
            self.outside.push_back((until, unexplained));
            self.clean = (0, at.now);
        } else if at.now >= self.clean.1 + self.rule.per {
            self.clean = (self.clean.0.saturating_add(1), at.now);
        }
        unexplained
    }

    /// The most that a header can show if nobody but Moorline has spent since the baseline, which it may move.
    ///
    /// A rolling count holds calls that a venue with fixed windows has already forgotten, and they would hide
    /// a neighbour. But no count rises from an earlier reading by more than what has arrived since.
    fn explained(&mut self, left: u64, sent: Time, open: u64, at: Moment) -> u64 {
        let held = |at: Time| {
            let peers = self.peers.iter().map(|peer| peer.held(at) + peer.open + peer.credit);
            self.holds.total(at) + open + peers.sum::<u64>()
        };
        let per = self.rule.per;
        let since = |baseline: Baseline| baseline.before + held(baseline.sent + per);
        let all = held(sent);
        if self.rule.aligned {
            return all;
        }
        let earlier = self.baseline.filter(|baseline| at.now < baseline.sent + per);
        let bound = earlier.filter(|baseline| baseline.known <= sent).map_or(all, since).min(all);
        let this =
            Baseline { sent, known: at.now, before: self.rule.max.saturating_sub(left.saturating_add(1)) };
        self.baseline = earlier.filter(|earlier| since(*earlier) <= since(this)).or(Some(this));
        bound
    }

    /// The venue's clock has become known, or has stepped.
    pub fn realign(&mut self, first_time: bool, at: Moment) {
        let Some(clock) = self.aligned_to(at) else { return };
        let per = self.rule.per;
        let new_end = |until: Time| match first_time {
            true => clock.window_end(clock.latest(until - per), per).min(until),
            false => clock.window_end(clock.latest(at.now), per).max(until),
        };
        self.holds.retime(at.now, new_end);
        self.outside
            .iter_mut()
            .filter(|(until, _)| *until > at.now)
            .for_each(|(until, _)| *until = new_end(*until));
    }

    /// Gives up what we do not need, and says what we have and want.
    pub fn bid(&mut self, open: u64, queued: u64, terms: BidTerms, at: Moment) -> Bid {
        let BidTerms { processes, latest_arrival, travel } = terms;
        let allowance = self.allowance(at.now);
        let of_half = |amount: u64| amount.checked_div(2 * processes).unwrap_or(0);
        // A dead process's share counts as spent for a window, so long windows get a smaller one.
        let ten_seconds = (allowance as f64 * 10.0 / self.rule.per.as_secs_f64()) as u64;
        let wanted_share = (allowance / 50).min(ten_seconds).max(1).min(of_half(allowance));
        // A call that needs the whole limit needs the room that we keep for cancels too.
        let needed = self.waiting.map_or(0, |waiting| waiting.cost).max(allowance);
        let wanted_spare = of_half(self.rule.max.saturating_sub(needed)).min(wanted_share);
        // A distant store is asked less often, so each answer must cover what the limit admits until the next.
        let until_next_answer =
            (self.rule.max as f64 * 2.0 * travel.div_duration_f64(self.rule.per)).ceil() as u64;
        let up_to = |most: u64| self.waiting.map_or(0, |waiting| queued.min(most).max(waiting.cost));
        let wanted = up_to(until_next_answer.max(self.rule.max / 10));
        let wanted_in_turn = up_to(until_next_answer / processes.max(1));
        self.share = self.share.min(wanted_share);
        self.spare = self.spare.min(wanted_spare);
        self.credit = self.credit.min(wanted.max(self.share).max(self.kept));
        self.debt = 0;
        self.holds.forget_before(at.now - HINDSIGHT);
        self.guesses.forget_before(at.now);
        let usage = Usage {
            holds: self.holds.clone(),
            guesses: self.guesses.clone(),
            open,
            credit: self.credit,
            share: self.share,
            spare: self.spare,
            linger: micros(latest_arrival + self.rule.per + CLOCK_GRAIN).unsigned_abs(),
            window: micros(self.rule.per).unsigned_abs(),
            lapses: Time(0),
            outside: self.outside.iter().copied().find(|(until, _)| *until > at.now),
            waiting: self.waiting,
            cut: Some(self.cut).filter(|cut| !cut.is_over(at.now)),
            ..Usage::default()
        };
        let ceiling = self.waiting.map_or(0, |waiting| self.ceiling(waiting.lane, waiting.cost, at));
        let (key, max) = (self.key.to_string(), self.rule.max);
        Bid { key, usage, wanted, wanted_in_turn, ceiling, wanted_share, wanted_spare, allowance, max }
    }

    pub fn receive(&mut self, award: Award) {
        self.on_record = award.recorded;
        self.credit += award.credit.saturating_sub(self.debt);
        self.spare += award.spare;
        self.cut = award.peers.iter().filter_map(|peer| peer.cut).fold(self.cut, Cut::deeper);
        (self.share, self.peers) = (award.share, award.peers);
    }
}
