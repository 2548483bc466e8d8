//! Ten thousand orders under every fault, by a bot that panics and is killed.
//!
//! The bot is this test program, started again with `BOT` set. It prints what its strategies are told,
//! and the test holds that against the venue's books. The seed fixes every choice, though not the timing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use moorline::Timer;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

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
    /// Open orders, and for how many turns each has been.
    ages: HashMap<OrderId, u32>,
    fills: usize,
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
    }

    fn on_timer(&mut self, timer: Timer, cx: &mut Context) {
        for (id, age) in &mut self.ages {
            *age += 1;
            if *age == 6 {
                cx.cancel(id);
            }
        }
        while self.unfinished.len() < WINDOW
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
    println!("\n@start");
    let plan = Arc::new(Plan { left: orders.into(), ..Plan::default() });
    let mut runtime = Runtime::from_file("moorline.toml").unwrap();
    for (number, name) in STRATEGIES.into_iter().enumerate() {
        let (plan, mut seeds) = (plan.clone(), StdRng::seed_from_u64(SEED + (orders + number) as u64));
        runtime = runtime.strategy(name, move || {
            let (plan, rng) = (plan.clone(), StdRng::from_rng(&mut seeds));
            Bot { venue, plan, rng, unfinished: HashSet::new(), ages: HashMap::new(), fills: 0 }
        });
    }
    let running = runtime.start().unwrap();
    eventually("it is trading", || plan.left.load(SeqCst) + 500 < orders);
    assert!(running.crash(&format!("{}/orders/main", venue.name())));
    while plan.finished.load(SeqCst) < STRATEGIES.len() {
        std::thread::sleep(ms(20));
    }
}

/// What the strategies have been told of one order.
#[derive(Default)]
struct Story {
    state: String,
    filled: Decimal,
    fills: BTreeSet<(String, Decimal, Decimal)>,
}

/// Reads the bot's lines, and checks each against those before it.
#[derive(Default)]
struct Audit {
    stories: HashMap<String, Story>,
    /// How far each order has come since the last restart.
    ranks: HashMap<String, u8>,
    counts: HashMap<String, usize>,
    lately_open: Vec<String>,
}

impl Audit {
    fn read(&mut self, line: &str) {
        let words: Vec<_> = line.split(' ').collect();
        match words[..] {
            ["@start" | "@panic"] => self.ranks.clear(),
            ["@order", id, told, owner, state, filled] => {
                let story = self.stories.entry(id.into()).or_default();
                (story.state, story.filled) = (state.into(), filled.parse().unwrap());
                let rank = ["unknown", "open"].iter().position(|early| *early == state).unwrap_or(2) as u8;
                let before = self.ranks.insert(id.into(), rank);
                assert!(
                    before.is_none_or(|before| before <= rank && before < 2),
                    "it moved back or ended twice: {line}"
                );
                assert_eq!(told, owner, "{line}");
                self.lately_open.extend((state == "open").then(|| id.to_owned()));
                *self.counts.entry(state.into()).or_default() += 1;
            }
            ["@fill", order, told, owner, id, price, size, replayed] => {
                let fill = (id.into(), price.parse().unwrap(), size.parse().unwrap());
                let is_new = self.stories.entry(order.into()).or_default().fills.insert(fill);
                assert!(told == owner && (is_new || replayed == "true"), "{line}");
                *self
                    .counts
                    .entry(if replayed == "true" { "replayed" } else { "fills" }.into())
                    .or_default() += 1;
            }
            _ => assert!(!line.starts_with('@'), "{line}"),
        }
    }

    fn compare(mut self, held: Vec<sim::Order>) {
        for order in held {
            let story = self.stories.remove(order.client_id.as_ref().unwrap());
            let story = story.unwrap_or_else(|| panic!("held twice, or known to no strategy: {order:?}"));
            let state = match order.state {
                sim::OrderState::Open => "still open at the venue",
                sim::OrderState::Filled => "filled",
                sim::OrderState::Cancelled | sim::OrderState::Expired => "cancelled",
            };
            let fills = order.fills.iter().map(|fill| (fill.id.clone(), fill.price, fill.size)).collect();
            assert_eq!((&*story.state, story.filled, story.fills), (state, order.filled, fills), "{order:?}");
        }
        for (id, story) in self.stories {
            assert!(
                story.state == "not_sent" && story.fills.is_empty(),
                "{id} is {} and not held",
                story.state
            );
        }
    }
}

fn disturb(venue: Venue) -> Market {
    let market = Market { rig: Rig::new(Sim::builder().quiet().seed(SEED)), venue };
    let settings = market.roomy() + "timeout = \"3s\"\nsettle_after = \"2s\"\n";
    for limit in market.pick(&["orders_day", "raw_requests"][..], &[]) {
        market.sim.set_limit(venue, limit, 1_000_000, secs(86_400)).unwrap();
    }
    market.write(&market.settings(&settings));
    use OrderFault::*;
    let faults = [
        ExecutedThenReset,
        ExecutedThenSilent,
        ExecutedThenLate(ms(400)),
        ExecutedThenLate(secs(4)),
        ExecutedThenError,
        DroppedThenError,
        DroppedThenReset,
        EventBeforeReply,
        RepeatedEvents,
    ];
    market.sim.set_order_faults(venue, &faults.map(|fault| (fault, 0.01)));
    market.sim.set_cancel_faults(venue, &faults.map(|fault| (fault, 0.01)));
    market.sim.set_query_lag(venue, ms(250));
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
    audit.compare(market.held());
    assert_eq!(market.journal_entries(), 0);
}
