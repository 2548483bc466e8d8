//! Ten thousand orders under every fault, by a bot that panics and is killed.
//!
//! The bot is this test program, started again with `BOT` set. It prints what its strategies are told,
//! and the test holds that against the venue's books. The seed fixes every choice, though not the timing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use moorline::Timer;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::story::{Story, unsettle_orders};
use super::trader::*;

on_both_venues!(ten_thousand_orders_are_each_sent_once_and_accounted_for);

const BOT: &str = "MOORLINE_TEST_BOT";
const SEED: u64 = 5;
const ORDERS: usize = 10_000;
const LIVES: usize = 4;
const STRATEGIES: [&str; 2] = ["a", "b"];
/// The most unfinished orders of one strategy.
const WINDOW: usize = 120;

/// What the strategies of one process share.
#[derive(Default)]
struct Plan {
    left: AtomicUsize,
    finished: AtomicUsize,
    panicked: AtomicBool,
}

struct Bot {
    venue: Venue,
    plan: Arc<Plan>,
    rng: StdRng,
    unfinished: HashSet<OrderId>,
    /// Those that came from an earlier life as unknown. Few ever arrived, and they take long to be given up.
    inherited: HashSet<OrderId>,
    /// Open orders, and for how many turns each has been.
    ages: HashMap<OrderId, u32>,
    fills: usize,
    has_started: bool,
}

impl Bot {
    fn order(&mut self) -> NewOrder {
        let (name, unit) =
            (symbol(self.venue), if self.venue == Venue::Binance { dec!(600) } else { dec!(900_000) });
        let (side, away, through) = *[(Buy, 98, 102), (Sell, 102, 98)].choose(&mut self.rng).unwrap();
        let limit = |percent| NewOrder::limit(side, name, SIZE, unit * Decimal::from(percent));
        match self.rng.random_range(0..10) {
            0 => NewOrder::market(Sell, name, SIZE),
            1 => NewOrder::spend(name, Amount(unit / dec!(10))),
            2 => limit(through).time_in_force(TimeInForce::FillOrKill),
            3 => limit(away).time_in_force(TimeInForce::ImmediateOrCancel),
            4 => limit(away).time_in_force(TimeInForce::PostOnly),
            5..8 => limit(through),
            _ => limit(away),
        }
    }
}

impl Strategy for Bot {
    fn started(&mut self, cx: &mut Context) {
        cx.every(ms(50));
        self.has_started = true;
    }

    fn on_timer(&mut self, timer: Timer, cx: &mut Context) {
        for (id, age) in &mut self.ages {
            *age += 1;
            if *age == 6 {
                cx.cancel(id);
            }
        }
        while self.unfinished.len() < WINDOW + self.inherited.len()
            && self.plan.left.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok()
        {
            let order = self.order().label(cx.name()).deadline(secs(30));
            let id = cx.place(self.venue.name(), order);
            if self.rng.random_bool(0.03) {
                cx.cancel(&id);
            }
            self.unfinished.insert(id);
        }
        if self.unfinished.is_empty() {
            cx.cancel_timer(timer);
            self.plan.finished.fetch_add(1, SeqCst);
        }
    }

    fn on_order(&mut self, order: &Order, cx: &mut Context) {
        println!("@order {} {} {} {} {}", order.id, cx.name(), order.label, order.state, order.filled_size);
        if order.state != Unknown {
            self.inherited.remove(&order.id);
        } else if !self.has_started {
            self.inherited.insert(order.id.clone());
        }
        if order.state.is_final() {
            self.unfinished.remove(&order.id);
            self.ages.remove(&order.id);
        } else {
            self.unfinished.insert(order.id.clone());
            self.ages.entry(order.id.clone()).or_default();
        }
    }

    fn on_fill(&mut self, fill: &Fill, cx: &mut Context) {
        self.fills += 1;
        if self.fills == 300 && !self.plan.panicked.swap(true, SeqCst) {
            println!("@panic");
            panic!("before this fill is noted");
        }
        let Fill { order, label, id, price, size, replayed, .. } = fill;
        println!("@fill {order} {} {label} {id} {price} {size} {replayed}", cx.name());
    }
}

fn be_the_bot(venue: Venue, orders: usize) {
    moorline::init_logs();
    println!("\n@start");
    let plan = Arc::new(Plan { left: orders.into(), ..Plan::default() });
    let mut runtime = Runtime::from_file("moorline.toml").unwrap();
    for (number, name) in STRATEGIES.into_iter().enumerate() {
        let (plan, mut seeds) = (plan.clone(), StdRng::seed_from_u64(SEED + (orders + number) as u64));
        runtime = runtime.strategy(name, move || {
            let (plan, rng) = (plan.clone(), StdRng::from_rng(&mut seeds));
            let (unfinished, inherited, ages) = Default::default();
            Bot { venue, plan, rng, unfinished, inherited, ages, fills: 0, has_started: false }
        });
    }
    let running = runtime.start().unwrap();
    eventually("it is trading", || plan.left.load(SeqCst) + 500 < orders);
    assert!(running.crash(&format!("{}/orders/main", venue.name())));
    while plan.finished.load(SeqCst) < STRATEGIES.len() {
        std::thread::sleep(ms(20));
    }
}

/// Reads the bot's lines, and checks each against those before it.
#[derive(Default)]
struct Audit {
    stories: HashMap<String, Story>,
    restarts: u32,
    counts: HashMap<String, usize>,
    lately_open: Vec<String>,
}

impl Audit {
    fn read(&mut self, line: &str) {
        let words: Vec<_> = line.split(' ').collect();
        let (heard, kind) = match words[..] {
            ["@start" | "@panic"] => return self.restarts += 1,
            ["@order", id, _, _, state, filled] => {
                self.lately_open.extend((state == "open").then(|| id.to_owned()));
                (self.stories.entry(id.into()).or_default().hear_state(state, filled, self.restarts), state)
            }
            ["@fill", order, _, _, id, price, size, replayed] => {
                let heard =
                    self.stories.entry(order.into()).or_default().hear_fill([id, price, size, replayed]);
                (heard, if replayed == "true" { "replayed" } else { "fills" })
            }
            _ => return assert!(!line.starts_with('@'), "{line}"),
        };
        let (told, owner) = (words[2], words[3]);
        assert_eq!((heard, told), (Ok(()), owner), "{line}");
        *self.counts.entry(kind.into()).or_default() += 1;
    }

    fn compare(mut self, market: &Market) {
        for order in market.held() {
            let story = self.stories.remove(order.client_id.as_ref().unwrap());
            let story = story.unwrap_or_else(|| panic!("held twice, or known to no strategy: {order:?}"));
            assert!(story.agrees_with(market.venue, std::slice::from_ref(&order)), "{story:?} for {order:?}");
        }
        for (id, story) in self.stories {
            assert!(
                story.state == "not_sent" && story.agrees_with(market.venue, &[]),
                "{id} is not held: {story:?}"
            );
        }
    }
}

fn disturb(venue: Venue) -> Market {
    let market = Market { rig: Rig::new(Sim::builder().quiet().seed(SEED)), venue };
    let settings = market.roomy() + "timeout = \"3s\"\nsettle_after = \"1s\"\n";
    for limit in market.pick(&["orders_day", "raw_requests"][..], &[]) {
        market.sim.set_limit(venue, limit, 1_000_000, secs(86_400)).unwrap();
    }
    market.write(&market.settings(&settings));
    unsettle_orders(&market.sim, venue, 0.01);
    market
}

fn ten_thousand_orders_are_each_sent_once_and_accounted_for(venue: Venue) {
    if let Ok(orders) = std::env::var(BOT) {
        return be_the_bot(venue, orders.parse().unwrap());
    }
    let (market, mut rng, mut audit) = (disturb(venue), StdRng::seed_from_u64(SEED), Audit::default());
    let this_test =
        format!("orders::soak::{}::ten_thousand_orders_are_each_sent_once_and_accounted_for", venue.name());
    let mut cuts = 0;
    for life in 1..=LIVES {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", &this_test, "--nocapture"]).current_dir(market.folder());
        let mut bot = Process::start(command.env(BOT, (ORDERS - audit.stories.len()).to_string()));
        let mut read = 0;
        let mut catch_up = |bot: &Process, audit: &mut Audit| {
            let text = bot.stdout();
            text[read..].lines().for_each(|line| audit.read(line));
            let news = std::mem::replace(&mut read, text.len()) < text.len();
            (news, text.contains("test result"))
        };
        let mut over = false;
        while !over && (life == LIVES || audit.stories.len() < life * ORDERS / LIVES) {
            eventually("the bot is told something", || {
                let news;
                (news, over) = catch_up(&bot, &mut audit);
                news
            });
            for id in audit.lately_open.drain(..) {
                if let Some(size) = [None, Some(dec!(0.0003)), Some(dec!(0.0003))].get(rng.random_range(0..8))
                {
                    // It may have closed since.
                    let _ = market.sim.fill_order(venue, market.symbol(), &id, *size);
                }
            }
            if rng.random_bool(0.03) {
                cuts += market.sim.reset_sockets(venue, Sockets::Private);
            }
            std::thread::sleep(ms(40));
        }
        if life < LIVES {
            bot.kill();
        }
        let code = bot.wait();
        catch_up(&bot, &mut audit);
        assert!(if life < LIVES { !over } else { code == Some(0) }, "life {life} ended with {code:?}");
    }

    println!("{} orders, {cuts} cuts, told: {:?}", audit.stories.len(), audit.counts);
    assert!(audit.stories.len() >= ORDERS && cuts > 0);
    for kind in ["unknown", "open", "filled", "cancelled", "not_sent", "fills", "replayed"] {
        assert!(audit.counts.contains_key(kind), "the run never had {kind}");
    }
    audit.compare(&market);
    // An order that has just been told as not sent keeps its entry for as long as it may turn up.
    let left = "SELECT count(*) FROM orders WHERE (body ->> '$.end.acknowledged') IS NOT TRUE";
    assert_eq!(market.database().query_row(left, [], |row| row.get(0)), Ok(0));
}
