//! The matching engine. Clients' orders trade against the public book and leave no mark on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rust_decimal::Decimal;

use super::accounts::Accounts;
use super::market::{Side, Symbol};
use super::units::decimal;
use super::window::Now;

/// Beyond this many orders, the oldest closed one is forgotten.
const KEPT: usize = 200_000;

/// Where an order stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OrderState {
    /// Resting, perhaps partly filled.
    #[default]
    Open,
    /// Wholly filled.
    Filled,
    /// Cancelled by its owner, perhaps partly filled.
    Cancelled,
    /// Ended by its own terms (IOC, FOK, post-only, no more liquidity), perhaps partly filled.
    Expired,
}

#[derive(Clone, Copy)]
pub struct Fees {
    pub basis_points: i64,
    /// Otherwise the fee comes out of the asset received.
    pub always_in_quote: bool,
}

impl Fees {
    pub fn rate(self) -> Decimal {
        Decimal::new(self.basis_points, 4)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    UntilCancelled,
    Immediate,
    AllOrNothing,
    PostOnly,
}

/// What a client asked for. It has a size, or funds to trade, but not both.
pub struct Terms {
    pub account: usize,
    pub symbol: usize,
    pub client_id: Option<String>,
    pub side: Side,
    /// The venue's word for the type.
    pub kind: &'static str,
    pub price: Option<Decimal>,
    pub size: Option<Decimal>,
    pub funds: Option<Decimal>,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub state: OrderState,
    pub filled: Decimal,
    pub value: Decimal,
    pub fee: Decimal,
    pub locked: Decimal,
    pub fills: usize,
    pub time: i64,
}

#[derive(Clone, Copy)]
pub struct Fill {
    /// Consecutive within the symbol.
    pub number: u64,
    pub price: Decimal,
    pub size: Decimal,
    pub fee: Decimal,
    pub maker: bool,
    pub time: i64,
}

pub struct Order {
    /// Unique at the venue.
    pub serial: u64,
    /// Unique within the symbol only.
    pub number: u64,
    pub terms: Terms,
    pub fills: Vec<Fill>,
    pub now: Progress,
    /// Each step, with the time from which queries show it. The first is the order's acceptance.
    pub steps: Vec<(Instant, Progress)>,
    /// The id that its cancel carried.
    pub cancel_id: Option<String>,
    /// Binance's `strategyId`.
    pub tag: Option<i64>,
    pub repeats_events: bool,
}

impl Order {
    pub fn created(&self) -> i64 {
        self.steps[0].1.time
    }

    /// What a query sees, which may trail the engine.
    pub fn visible(&self, now: Instant) -> Option<Progress> {
        self.steps.iter().take_while(|step| step.0 <= now).last().map(|step| step.1)
    }
}

/// One step of an order.
pub struct Event {
    pub order: u64,
    pub progress: Progress,
    pub fill: Option<Fill>,
}

pub struct InsufficientFunds;

pub struct Desk {
    pub fees: Fees,
    pub accounts: Accounts,
    pub orders: BTreeMap<u64, Order>,
    /// Symbol and number to serial.
    pub by_number: BTreeMap<(usize, u64), u64>,
    /// The latest order to carry each client id of an account.
    pub by_client_id: HashMap<(usize, String), u64>,
    /// Orders that are open, or that a query may still show as open.
    listed: BTreeSet<u64>,
    /// By symbol and side, then by price.
    resting: BTreeSet<(usize, Side, Decimal, u64)>,
    /// The last order number and fill number of each symbol.
    numbers: HashMap<usize, (u64, u64)>,
    last_serial: u64,
    pub query_lag: Duration,
    /// Steps that have not been published yet.
    pub events: Vec<Event>,
}

impl Desk {
    pub fn new(fees: Fees) -> Self {
        Self {
            fees,
            accounts: Accounts::default(),
            orders: BTreeMap::new(),
            by_number: BTreeMap::new(),
            by_client_id: HashMap::new(),
            listed: BTreeSet::new(),
            resting: BTreeSet::new(),
            numbers: HashMap::new(),
            last_serial: 0,
            query_lag: Duration::ZERO,
            events: Vec::new(),
        }
    }

    pub fn with_client_id(&self, account: usize, client_id: &str) -> Option<&Order> {
        self.orders.get(self.by_client_id.get(&(account, client_id.to_owned()))?)
    }

    /// An account's orders that are open or were so lately, oldest first.
    pub fn listed(&self, account: usize) -> impl DoubleEndedIterator<Item = &Order> {
        self.listed
            .iter()
            .filter_map(|serial| self.orders.get(serial))
            .filter(move |o| o.terms.account == account)
    }

    /// The prices and sizes that these terms would take at once, and whether that completes them.
    pub fn takes(terms: &Terms, symbol: &Symbol) -> (Vec<(Decimal, Decimal)>, bool) {
        let step = decimal(symbol.listing.step);
        let (mut takes, mut left) = (Vec::new(), terms.size.or(terms.funds).unwrap_or_default());
        for (price, available) in symbol.book.levels(terms.side.other()) {
            let (price, available) = (decimal(price).normalize(), decimal(available));
            if terms
                .price
                .is_some_and(|limit| if terms.side == Side::Buy { price > limit } else { price < limit })
            {
                break;
            }
            let wanted = if terms.size.is_some() { left } else { (left / price / step).floor() * step };
            let size = wanted.min(available).normalize();
            takes.extend((!size.is_zero()).then_some((price, size)));
            left -= if terms.size.is_some() { size } else { size * price };
            if wanted <= available {
                let any = !takes.is_empty();
                return (takes, any);
            }
        }
        (takes, false)
    }

    /// The order that these terms would make, before it trades.
    pub fn draft(&mut self, terms: Terms, symbol: &Symbol, now: Now) -> Result<Order, InsufficientFunds> {
        let (takes, _) = Self::takes(&terms, symbol);
        let locked = match terms.side {
            Side::Sell => terms.size.unwrap_or_else(|| takes.iter().map(|take| take.1).sum()),
            Side::Buy => {
                let stated = terms.funds.or(terms.price.zip(terms.size).map(|(price, size)| price * size));
                self.with_fee(stated.unwrap_or_else(|| takes.iter().map(|(price, size)| price * size).sum()))
            }
        };
        if self.accounts.balance(terms.account, spent_asset(terms.side, symbol)).free < locked {
            return Err(InsufficientFunds);
        }
        let progress = Progress { locked, time: now.millis, ..Progress::default() };
        Ok(Order {
            serial: self.next_serial(),
            number: 0,
            terms,
            fills: Vec::new(),
            now: progress,
            steps: vec![(now.at + self.query_lag, progress)],
            cancel_id: None,
            tag: None,
            repeats_events: false,
        })
    }

    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn with_fee(&self, value: Decimal) -> Decimal {
        if self.fees.always_in_quote { value + value * self.fees.rate() } else { value }
    }

    /// Accepts a draft, trades what it can, and returns its serial.
    pub fn place(&mut self, mut order: Order, symbol: &Symbol, now: Now) -> u64 {
        let (serial, Terms { account, symbol: index, side, price, lifetime, .. }) =
            (order.serial, &order.terms);
        let (account, index, side, price, lifetime) = (*account, *index, *side, *price, *lifetime);
        let (takes, complete) = Self::takes(&order.terms, symbol);
        let balance = self.accounts.balance(account, spent_asset(side, symbol));
        balance.free -= order.now.locked;
        balance.locked += order.now.locked;
        let numbers = self.numbers.entry(index).or_insert((7_000, 9_000));
        numbers.0 += 1;
        order.number = numbers.0;
        self.by_number.insert((index, order.number), serial);
        self.by_client_id.extend(order.terms.client_id.clone().map(|id| ((account, id), serial)));
        self.listed.insert(serial);
        self.events.push(Event { order: serial, progress: order.now, fill: None });
        self.orders.insert(serial, order);

        let barred = match lifetime {
            Lifetime::PostOnly => !takes.is_empty(),
            Lifetime::AllOrNothing => !complete,
            _ => false,
        };
        for (taken, &(price, size)) in takes.iter().enumerate().filter(|_| !barred) {
            self.execute(serial, (price, size), false, complete && taken + 1 == takes.len(), symbol, now);
        }
        let rests = !barred && !complete && matches!(lifetime, Lifetime::UntilCancelled | Lifetime::PostOnly);
        match price.filter(|_| rests) {
            Some(price) => _ = self.resting.insert((index, side, price, serial)),
            None => _ = self.close(serial, OrderState::Expired, symbol, now),
        }
        serial
    }

    /// Fills a resting order at its price: by `size`, or all that is left. Returns whether it was open.
    pub fn fill(&mut self, serial: u64, size: Option<Decimal>, symbol: &Symbol, now: Now) -> bool {
        let open = self.orders.get(&serial).filter(|order| order.now.state == OrderState::Open);
        let Some((price, left)) = open.and_then(|o| Some((o.terms.price?, o.terms.size? - o.now.filled)))
        else {
            return false;
        };
        let size = size.map_or(left, |size| size.min(left));
        self.execute(serial, (price, size), true, size == left, symbol, now);
        true
    }

    /// Fills the resting orders that the other side of the book has reached.
    pub fn cross(&mut self, index: usize, symbol: &Symbol, now: Now) {
        if self.resting.is_empty() {
            return;
        }
        let (bid, ask) = (decimal(symbol.book.best(Side::Buy).0), decimal(symbol.book.best(Side::Sell).0));
        // Buys sort just before sells, so the highest buys and the lowest sells are one range.
        let reached = self.resting.range((index, Side::Buy, ask, 0)..=(index, Side::Sell, bid, u64::MAX));
        for serial in reached.map(|entry| entry.3).collect::<Vec<_>>() {
            self.fill(serial, None, symbol, now);
        }
    }

    fn execute(
        &mut self,
        serial: u64,
        take: (Decimal, Decimal),
        maker: bool,
        last: bool,
        symbol: &Symbol,
        now: Now,
    ) {
        let ((price, size), fees) = (take, self.fees);
        let value = price * size;
        let cost = self.with_fee(value);
        let Some(order) = self.orders.get_mut(&serial) else { return };
        let Terms { account, side, .. } = order.terms;
        let fee = fees.rate() * if side == Side::Buy && !fees.always_in_quote { size } else { value };
        let fee = if fees.always_in_quote { fee } else { fee.round_dp(8) };
        let (spent, received) = match side {
            Side::Buy => (cost, if fees.always_in_quote { size } else { size - fee }),
            Side::Sell => (size, value - fee),
        };
        self.accounts.balance(account, spent_asset(side, symbol)).locked -= spent;
        self.accounts.balance(account, spent_asset(side.other(), symbol)).free += received;
        let numbers = self.numbers.entry(order.terms.symbol).or_default();
        numbers.1 += 1;
        let fill = Fill { number: numbers.1, price, size, fee, maker, time: now.millis };
        order.fills.push(fill);
        order.now.filled += size;
        order.now.value += value;
        order.now.fee += fee;
        order.now.locked -= spent;
        order.now.fills += 1;
        self.step(serial, if last { OrderState::Filled } else { OrderState::Open }, Some(fill), symbol, now);
    }

    /// Ends an order. Returns whether it was open.
    pub fn close(&mut self, serial: u64, state: OrderState, symbol: &Symbol, now: Now) -> bool {
        let open = self.orders.get(&serial).is_some_and(|order| order.now.state == OrderState::Open);
        if open {
            self.step(serial, state, None, symbol, now);
        }
        open
    }

    fn step(&mut self, serial: u64, state: OrderState, fill: Option<Fill>, symbol: &Symbol, now: Now) {
        let Some(order) = self.orders.get_mut(&serial) else { return };
        let terms = &order.terms;
        if state != OrderState::Open {
            let unused = std::mem::take(&mut order.now.locked);
            let balance = self.accounts.balance(terms.account, spent_asset(terms.side, symbol));
            balance.locked -= unused;
            balance.free += unused;
            self.resting.remove(&(terms.symbol, terms.side, terms.price.unwrap_or_default(), serial));
        }
        order.now.state = state;
        order.now.time = now.millis;
        order.steps.push((now.at + self.query_lag, order.now));
        self.events.push(Event { order: serial, progress: order.now, fill });
    }

    /// Unlists the orders that queries show as closed, and forgets the oldest beyond the bound.
    pub fn tidy(&mut self, now: Instant) {
        let closed = |order: &Order| {
            order.now.state != OrderState::Open
                && order.visible(now).is_some_and(|seen| seen.state != OrderState::Open)
        };
        self.listed.retain(|serial| !self.orders.get(serial).is_none_or(closed));
        let surplus = self.orders.len().saturating_sub(KEPT);
        let oldest: Vec<u64> =
            self.orders.values().filter(|o| closed(o)).take(surplus).map(|o| o.serial).collect();
        for order in oldest.iter().filter_map(|serial| self.orders.remove(serial)) {
            self.by_number.remove(&(order.terms.symbol, order.number));
            let key = (order.terms.account, order.terms.client_id.unwrap_or_default());
            if self.by_client_id.get(&key) == Some(&order.serial) {
                self.by_client_id.remove(&key);
            }
        }
    }
}

/// The asset that an order of this side gives up.
pub fn spent_asset(side: Side, symbol: &Symbol) -> &str {
    if side == Side::Buy { &symbol.listing.quote } else { &symbol.listing.base }
}
