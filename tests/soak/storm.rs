//! The faults, dealt from a shuffled deck so that even a short run has every kind.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use moorline::Decimal;
use moorline::sim::{ACCOUNT, BanPolicy, Frame, OrderState, RestFault, Sim, Sockets, Venue};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::fleet::Fleet;
use crate::held_up::{Hindrance, Millis, now};
use crate::own_side::{OWN_FAULTS, OwnFault, OwnSide};
use crate::referee::{Excuse, GRACE, Referee};
use crate::story::unsettle_orders;
use crate::strategies::market;
use crate::support::{ms, secs};
use crate::worker::Role;
use crate::{Faults, Plan, note};

const BETWEEN_GUSTS: Duration = ms(1200);
/// Long enough for a problem to be overdue.
const OUTAGE: Duration = secs(16);
/// The longest that a broker and Moorline together take to replace a dead token.
const NEW_TOKEN_WITHIN: Duration = secs(130);
/// After each token death but the first, Moorline waits before it asks again: a minute, and then twice as long.
const TOKEN_DEATHS: u32 = 2;
/// On average. For 80 s after each, the processes keep to shares so small that little else is tested.
const BETWEEN_REDIS_RESTARTS: Duration = secs(200);
/// For each kind. A pause cuts the allowance for a quarter of an hour there, and more would leave next to none.
const BETWEEN_BINANCE_PAUSES: Duration = secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Gust {
    At(Venue, Trouble),
    Freeze(Role),
    Kill,
    /// SIGTERM, and a kill if that has not ended it in time.
    Terminate,
    RedisFreeze,
    /// Empty, and the next time from a snapshot.
    RedisRestart,
    Own(OwnFault),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Trouble {
    Reset,
    HalfOpen,
    Mute,
    Shutdown,
    RefusedDials,
    Garbage,
    Stalls,
    ServerErrors,
    /// Every call gets a 503.
    Outage,
    Throttle,
    Ban,
    TokenDeath,
}

pub struct Storm<'a> {
    sim: &'a Sim,
    plan: &'a Plan,
    rng: StdRng,
    deck: Vec<Gust>,
    played: HashMap<Gust, u32>,
    /// Gusts that last, and when each ends.
    lasting: Vec<(Gust, Instant)>,
    next: Instant,
    /// From then on the processes and Redis have all been running and connected for a moment.
    steady_from: Instant,
    began: Instant,
    /// From then on the mortal process has opened its state.
    mortal_up_from: Instant,
    own_side: OwnSide,
    hindrances: Vec<(Hindrance, Range<Millis>)>,
    faults: Faults,
}

/// Sets what holds throughout: trading, delays, and a fault in about one order or cancel of seven.
pub fn prepare(sim: &Sim) {
    sim.set_delay(ms(2), ms(20));
    for venue in Venue::EVERY {
        unsettle_orders(sim, venue, 0.015);
        sim.set_ban_policy(venue, BanPolicy { grace: GRACE, length: secs(10), ..BanPolicy::default() });
        for role in [Role::Lasting, Role::Mortal] {
            let symbol = market(venue, role).0;
            sim.set_trade_rate(venue, symbol, 3.0).unwrap();
            for asset in [symbol, "KRW"].into_iter().filter(|_| Venue::BROKERS.contains(&venue)) {
                sim.set_balance(venue, ACCOUNT, asset, Decimal::from(10_i64.pow(14))).unwrap();
            }
        }
    }
}

impl<'a> Storm<'a> {
    pub fn new(sim: &'a Sim, plan: &'a Plan) -> Storm<'a> {
        let now = Instant::now();
        Storm {
            sim,
            plan,
            rng: StdRng::seed_from_u64(plan.seed),
            deck: Vec::new(),
            played: HashMap::new(),
            lasting: Vec::new(),
            next: now + secs(3),
            steady_from: now,
            began: now,
            mortal_up_from: now,
            own_side: OwnSide::default(),
            hindrances: Vec::new(),
            faults: Vec::new(),
        }
    }

    fn full_deck(&self) -> Vec<Gust> {
        use Trouble::*;
        let mut deck = vec![
            Gust::Freeze(Role::Lasting),
            Gust::Freeze(Role::Mortal),
            Gust::Kill,
            Gust::Kill,
            Gust::Terminate,
        ];
        deck.extend(OWN_FAULTS.map(Gust::Own));
        deck.push(Gust::At(Venue::Upbit, Outage));
        if self.plan.redis {
            deck.extend([Gust::RedisFreeze, Gust::RedisRestart]);
        }
        for venue in Venue::EVERY {
            let own: &[_] = if Venue::BROKERS.contains(&venue) { &[TokenDeath] } else { &[Ban, Shutdown] };
            let common = [Reset, HalfOpen, Mute, RefusedDials, Garbage, Stalls, ServerErrors, Throttle];
            deck.extend(common.iter().chain(own).map(|trouble| Gust::At(venue, *trouble)));
        }
        deck
    }

    /// Puts a new deck under the gusts that still await their turn.
    fn deal(&mut self) {
        let (mut fresh, left) = (self.full_deck(), self.plan.length.saturating_sub(self.began.elapsed()));
        fresh.retain(|gust| match (gust, self.played.get(gust).copied().unwrap_or(0)) {
            _ if self.deck.contains(gust) => false,
            (_, 0) => true,
            (Gust::At(_, Trouble::TokenDeath), deaths) => deaths < TOKEN_DEATHS && left > secs(300),
            (Gust::At(Venue::Binance, Trouble::Throttle | Trouble::Ban), pauses) => {
                self.began.elapsed() > BETWEEN_BINANCE_PAUSES * pauses
            }
            (Gust::RedisRestart, restarts) => self.began.elapsed() > BETWEEN_REDIS_RESTARTS * restarts,
            _ => true,
        });
        fresh.shuffle(&mut self.rng);
        self.deck.extend(fresh);
    }

    pub fn blow(&mut self, fleet: &mut Fleet, referee: &mut Referee) {
        let now = Instant::now();
        self.end_gusts(fleet, |end| end <= now);
        self.own_side.keep_up(fleet);
        if now < self.next {
            return;
        }
        self.next = now + BETWEEN_GUSTS;
        self.fill_an_order();
        if !self.deck.iter().any(|gust| self.can_play(*gust, referee)) {
            self.deal();
        }
        if let Some(index) = self.deck.iter().position(|gust| self.can_play(*gust, referee)) {
            let gust = self.deck.remove(index);
            *self.played.entry(gust).or_default() += 1;
            self.play(gust, fleet, referee);
        }
    }

    /// A pause is forced only while its news can travel, since a request into it is otherwise nobody's fault.
    fn can_play(&self, gust: Gust, referee: &Referee) -> bool {
        let now = Instant::now();
        let target = |gust| match gust {
            Gust::Kill | Gust::Terminate => Gust::Freeze(Role::Mortal),
            Gust::RedisRestart => Gust::RedisFreeze,
            Gust::Own(_) => Gust::Own(OwnFault::Halt),
            // The end of one would clear the other's script.
            Gust::At(Venue::Upbit, Trouble::Stalls | Trouble::ServerErrors) => {
                Gust::At(Venue::Upbit, Trouble::Outage)
            }
            gust => gust,
        };
        let is_ready = match gust {
            Gust::At(venue, Trouble::Throttle | Trouble::Ban) => {
                !referee.is_excused(venue) && (Venue::BROKERS.contains(&venue) || now >= self.steady_from)
            }
            Gust::At(..)
            | Gust::Own(OwnFault::FullQueue | OwnFault::PausesElsewhere | OwnFault::LockedJournal) => true,
            _ => referee.has_news_spread(),
        };
        // No process starts on a locked database, and `resume` needs Redis.
        let clashes = |one, other| {
            matches!(
                (one, other),
                (Gust::Own(OwnFault::LockedLimits | OwnFault::LockedJournal), Gust::Kill | Gust::Terminate)
                    | (Gust::Own(OwnFault::Halt), Gust::RedisFreeze | Gust::RedisRestart)
            )
        };
        if self.lasting.iter().any(|(other, _)| clashes(gust, *other) || clashes(*other, gust))
            || (clashes(gust, Gust::Kill) && now < self.mortal_up_from)
        {
            return false;
        }
        is_ready && !self.lasting.iter().any(|(other, _)| target(*other) == target(gust))
    }

    fn play(&mut self, gust: Gust, fleet: &mut Fleet, referee: &mut Referee) {
        let length = match gust {
            Gust::At(_, Trouble::Outage) => OUTAGE,
            Gust::Own(_) => ms(self.rng.random_range(3000..6000)),
            _ => ms(self.rng.random_range(1000..8000)),
        };
        self.note_hindrance(gust, length);
        note(format_args!("{gust:?} {length:?}"));
        let end = Instant::now() + length;
        match gust {
            Gust::At(venue, trouble) => self.trouble(venue, trouble, length, referee),
            Gust::Freeze(role) => fleet.worker(role).signal("STOP"),
            Gust::Kill => {
                let code = fleet.kill_mortal();
                self.faults
                    .extend(code.map(|code| format!("the mortal process ended by itself, with {code}")));
            }
            Gust::Terminate => fleet.worker(Role::Mortal).signal("TERM"),
            Gust::RedisFreeze => fleet.redis().server.signal("STOP"),
            Gust::RedisRestart => fleet.redis().server.kill(),
            Gust::Own(fault) => self.own_side.begin(fault, self.sim, fleet),
        }
        if matches!(gust, Gust::Kill | Gust::Terminate) {
            self.mortal_up_from = end + secs(2);
        }
        if !matches!(
            gust,
            Gust::At(..)
                | Gust::Own(OwnFault::FullQueue | OwnFault::PausesElsewhere | OwnFault::LockedJournal)
        ) {
            self.steady_from = self.steady_from.max(end + secs(2));
        }
        self.lasting.push((gust, end));
    }

    fn note_hindrance(&mut self, gust: Gust, length: Duration) {
        let (hindrance, length) = match gust {
            Gust::Freeze(role) => (Hindrance::Process(role), length),
            Gust::Kill | Gust::Terminate => (Hindrance::Process(Role::Mortal), length),
            Gust::At(venue, Trouble::TokenDeath) => (Hindrance::Venue(venue), NEW_TOKEN_WITHIN),
            // A broker's cancel may need a list, whose call lasts until its timeout.
            Gust::At(venue, Trouble::Stalls | Trouble::ServerErrors) if Venue::BROKERS.contains(&venue) => {
                (Hindrance::Venue(venue), length + secs(3))
            }
            _ => return,
        };
        self.hindrances.push((hindrance, now()..now() + (length + GRACE).as_millis() as Millis));
    }

    fn trouble(&mut self, venue: Venue, trouble: Trouble, length: Duration, referee: &mut Referee) {
        let sim = self.sim;
        match trouble {
            Trouble::Reset => _ = sim.reset_sockets(venue, Sockets::All),
            Trouble::HalfOpen => _ = sim.half_open_sockets(venue, Sockets::All),
            Trouble::Mute => _ = sim.mute_sockets(venue, Sockets::Public),
            Trouble::Shutdown => _ = sim.announce_shutdown(venue, Sockets::All, length),
            Trouble::RefusedDials => {
                sim.refuse_handshakes(venue, true);
                sim.reset_sockets(venue, Sockets::All);
            }
            Trouble::Garbage => _ = sim.push_frame(venue, Sockets::All, Frame::Text("<html>".into())),
            Trouble::Stalls => {
                for fault in
                    [RestFault::StallBody, RestFault::Withhold, RestFault::Delay(length), RestFault::Reset]
                {
                    sim.script(venue, "*", "*", 2, fault);
                }
            }
            Trouble::ServerErrors => {
                let page =
                    RestFault::reply(502, &[("content-type", "text/html")], "<html>Bad Gateway</html>");
                sim.script(venue, "*", "*", self.rng.random_range(3..15), page);
            }
            Trouble::Outage => {
                sim.script(venue, "*", "*", u32::MAX, RestFault::reply(503, &[], "Unavailable"))
            }
            Trouble::Throttle | Trouble::Ban => {
                let length = length + 2 * GRACE;
                if trouble == Trouble::Ban {
                    referee.excuse(venue, Excuse::Until(Instant::now() + length + GRACE));
                    sim.force_ban(venue, length);
                } else {
                    referee.excuse(venue, Excuse::Armed(length));
                    sim.force_throttle(venue, length);
                }
            }
            Trouble::TokenDeath => sim.kill_tokens(venue),
        }
    }

    /// Fills a part of some resting order.
    fn fill_an_order(&mut self) {
        let venue = *Venue::EVERY.choose(&mut self.rng).unwrap();
        let part = if Venue::BROKERS.contains(&venue) { Decimal::from(3) } else { Decimal::new(3, 3) };
        if let Some(order) = self.sim.orders(venue).iter().rfind(|order| order.state == OrderState::Open) {
            // It may have closed since.
            let _ = self.sim.fill_order(venue, &order.symbol, &order.id, Some(part));
        }
    }

    fn end_gusts(&mut self, fleet: &mut Fleet, is_due: impl Fn(Instant) -> bool) {
        for (gust, _) in self.lasting.extract_if(.., |(_, end)| is_due(*end)) {
            match gust {
                Gust::At(venue, Trouble::RefusedDials) => self.sim.refuse_handshakes(venue, false),
                Gust::At(venue, Trouble::Stalls | Trouble::ServerErrors | Trouble::Outage) => {
                    self.sim.clear_scripts(venue)
                }
                Gust::Own(fault) => self.own_side.end(fault, fleet),
                Gust::At(..) => {}
                Gust::Freeze(role) => fleet.worker(role).signal("CONT"),
                Gust::Kill => fleet.launch(Role::Mortal),
                Gust::RedisFreeze => fleet.redis().server.signal("CONT"),
                Gust::Terminate => {
                    let code = fleet.kill_mortal().filter(|code| *code != 0);
                    self.faults.extend(code.map(|code| format!("the mortal process stopped with {code}")));
                    fleet.launch(Role::Mortal);
                }
                Gust::RedisRestart => fleet.restart_redis(self.played[&gust] % 2 == 1),
            }
        }
    }

    /// Ends every fault. Returns the promises that were broken, and when a cancel may rightly have waited.
    pub fn end(mut self, fleet: &mut Fleet) -> (Faults, Vec<(Hindrance, Range<Millis>)>) {
        self.end_gusts(fleet, |_| true);
        for venue in Venue::EVERY {
            self.sim.set_order_faults(venue, &[]);
            self.sim.set_cancel_faults(venue, &[]);
        }
        note(format_args!("the storm is over after {} gusts", self.played.values().sum::<u32>()));
        let missed = self.full_deck().into_iter().filter(|gust| !self.played.contains_key(gust));
        let missed: Vec<_> = missed.map(|gust| format!("the run never had {gust:?}")).collect();
        ([self.faults, missed].concat(), self.hindrances)
    }
}
