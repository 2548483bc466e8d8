//! The faults, dealt from a shuffled deck so that even a short run has every kind.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use moorline::Decimal;
use moorline::sim::{ACCOUNT, BanPolicy, Frame, OrderState, RestFault, Sim, Sockets, Venue};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::fleet::Fleet;
use crate::referee::{Excuse, GRACE, Referee};
use crate::story::unsettle_orders;
use crate::strategies::market;
use crate::support::{ms, secs};
use crate::worker::Role;
use crate::{Faults, Plan, note};

const BETWEEN_GUSTS: Duration = ms(1500);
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
            gust => gust,
        };
        let is_ready = match gust {
            Gust::At(venue, Trouble::Throttle | Trouble::Ban) => {
                !referee.is_excused(venue) && (Venue::BROKERS.contains(&venue) || now >= self.steady_from)
            }
            Gust::At(..) => true,
            _ => referee.has_news_spread(),
        };
        is_ready && !self.lasting.iter().any(|(other, _)| target(*other) == target(gust))
    }

    fn play(&mut self, gust: Gust, fleet: &mut Fleet, referee: &mut Referee) {
        let length = ms(self.rng.random_range(1000..8000));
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
        }
        if !matches!(gust, Gust::At(..)) {
            self.steady_from = self.steady_from.max(end + secs(2));
        }
        self.lasting.push((gust, end));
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
                Gust::At(venue, Trouble::Stalls | Trouble::ServerErrors) => self.sim.clear_scripts(venue),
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

    /// Ends every fault.
    pub fn end(mut self, fleet: &mut Fleet) -> Faults {
        self.end_gusts(fleet, |_| true);
        for venue in Venue::EVERY {
            self.sim.set_order_faults(venue, &[]);
            self.sim.set_cancel_faults(venue, &[]);
        }
        note(format_args!("the storm is over after {} gusts", self.played.values().sum::<u32>()));
        let missed = self.full_deck().into_iter().filter(|gust| !self.played.contains_key(gust));
        let missed: Vec<_> = missed.map(|gust| format!("the run never had {gust:?}")).collect();
        [self.faults, missed].concat()
    }
}
