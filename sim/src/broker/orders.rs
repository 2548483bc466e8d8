//! Orders, cancels and holdings as a broker's ledger has them.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::market::{Quote, is_etn, is_fund, order_tick};
use super::sessions::{self, Session};
use crate::core::candles::Interval;
use crate::core::exchange::Exchange;
use crate::core::market::Side;
use crate::core::orders::{Event, Lifetime, Order, OrderState, Progress, Terms};
use crate::core::rules::Environment;

const FIRST_NUMBER: u64 = 4_700;

/// Orders and cancels draw their numbers from one sequence.
pub fn number(serial: u64) -> u64 {
    FIRST_NUMBER + serial
}

fn whole(value: Decimal) -> i64 {
    value.to_i64().unwrap_or(i64::MAX)
}

#[derive(Clone, Copy)]
pub enum Rejection {
    Closed,
    Symbol,
    Kind,
    /// A type or an instrument that the after-market does not take.
    NotInAfterMarket,
    Size,
    Tick,
    Band,
    Cash,
    Shares,
    NoSuchOrder,
    NothingLeft,
    /// Amendments and partial cancels.
    Unsupported,
}

pub struct Ticket<'a> {
    pub symbol: &'a str,
    pub side: Side,
    pub size: i64,
    /// A market order has none.
    pub price: Option<i64>,
    pub lifetime: Lifetime,
    /// The broker's code for the type.
    pub kind: &'static str,
    /// The one session that takes this type, where the broker has types for each.
    pub session: Option<Session>,
}

/// The session that is open to the account, or `None` if the day has no sessions.
fn in_hours(exchange: &Exchange, account: usize) -> Result<Option<Session>, Rejection> {
    let now = exchange.now().millis;
    let live = exchange.desk.accounts.all[account].environment == Environment::Live;
    match sessions::at(&exchange.rules, now).filter(|session| live || *session == Session::Regular) {
        _ if !exchange.hours.open_at(now) => Err(Rejection::Closed),
        _ if !exchange.rules.sessions => Ok(None),
        None => Err(Rejection::Closed),
        open => Ok(open),
    }
}

/// Returns the order's number.
pub fn place(exchange: &mut Exchange, account: usize, ticket: Ticket) -> Result<u64, Rejection> {
    let Ticket { symbol: code, side, size, price, lifetime, kind, session } = ticket;
    let is_stock_limit = price.is_some() && !is_fund(code) && !is_etn(code);
    match in_hours(exchange, account)? {
        Some(Session::Regular) if session == Some(Session::AfterMarket) => return Err(Rejection::Kind),
        Some(Session::AfterMarket) if session == Some(Session::Regular) || !is_stock_limit => {
            return Err(Rejection::NotInAfterMarket);
        }
        _ => {}
    }
    let index = exchange.market.find(code).ok_or(Rejection::Symbol)?;
    let (lower, upper) = Quote::new(&exchange.market, index, exchange.hours).band();
    match price {
        _ if !(1..=1_000_000_000).contains(&size) => return Err(Rejection::Size),
        Some(price) if !(lower..=upper).contains(&price) => return Err(Rejection::Band),
        Some(price) if price % order_tick(code, price) != 0 => return Err(Rejection::Tick),
        _ => {}
    }
    let (price, size) = (price.map(Decimal::from), Some(size.into()));
    let terms =
        Terms { account, symbol: index, client_id: None, side, kind, price, size, funds: None, lifetime };
    let (symbol, now) = (&exchange.market.symbols[index], exchange.now());
    let short = if side == Side::Buy { Rejection::Cash } else { Rejection::Shares };
    let order = exchange.desk.draft(terms, symbol, now).map_err(|_| short)?;
    Ok(number(exchange.desk.place(order, symbol, now)))
}

/// Cancels all that is left, and returns the cancel's own number and that size.
pub fn cancel(
    exchange: &mut Exchange,
    account: usize,
    original: u64,
    symbol: Option<&str>,
    size: Option<i64>,
) -> Result<(u64, i64), Rejection> {
    in_hours(exchange, account)?;
    let (serial, now, symbols) =
        (original.saturating_sub(FIRST_NUMBER), exchange.now(), &exchange.market.symbols);
    let order = (exchange.desk.orders.get(&serial))
        .filter(|order| order.terms.account == account)
        .filter(|order| symbol.is_none_or(|code| symbols[order.terms.symbol].name == code))
        .ok_or(Rejection::NoSuchOrder)?;
    let (index, left) = (order.terms.symbol, Row::new(exchange, order, &order.now).open);
    match size {
        _ if order.now.state != OrderState::Open => return Err(Rejection::NothingLeft),
        Some(size) if size < left => return Err(Rejection::Unsupported),
        Some(size) if size > left && exchange.rules.refuses_oversized_cancels => return Err(Rejection::Size),
        _ => {}
    }
    let own = number(exchange.desk.next_serial());
    exchange.desk.orders.entry(serial).and_modify(|order| order.cancel_id = Some(own.to_string()));
    exchange.desk.close(serial, OrderState::Cancelled, &symbols[index], now);
    Ok((own, left))
}

/// A line of the ledger: an order, or the cancel of one.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub number: u64,
    /// The order that this cancels.
    pub original: Option<u64>,
    pub symbol: &'a str,
    pub side: Side,
    pub kind: &'static str,
    pub lifetime: Lifetime,
    pub time: i64,
    pub size: i64,
    /// Zero for a market order or a cancel.
    pub price: i64,
    pub filled: i64,
    pub value: i64,
    pub open: i64,
    pub cancelled: i64,
}

impl<'a> Row<'a> {
    fn new(exchange: &'a Exchange, order: &Order, progress: &Progress) -> Self {
        let terms = &order.terms;
        let (size, filled) = (whole(terms.size.unwrap_or_default()), whole(progress.filled));
        let could_rest = terms.lifetime == Lifetime::UntilCancelled && terms.price.is_some();
        let shows_remainder = match progress.state {
            OrderState::Expired => could_rest && exchange.rules.lapsed_orders_stay_listed,
            state => state == OrderState::Open,
        };
        let open = if shows_remainder { size - filled } else { 0 };
        Self {
            number: number(order.serial),
            original: None,
            symbol: &exchange.market.symbols[terms.symbol].name,
            side: terms.side,
            kind: terms.kind,
            lifetime: terms.lifetime,
            time: order.created(),
            size,
            price: whole(terms.price.unwrap_or_default()),
            filled,
            value: whole(progress.value),
            open,
            cancelled: size - filled - open,
        }
    }

    fn cancel(self, order: &Order, progress: &Progress) -> Option<Self> {
        let number =
            order.cancel_id.as_ref().filter(|_| progress.state == OrderState::Cancelled)?.parse().ok()?;
        let (original, time, size) = (Some(self.number), progress.time, self.cancelled);
        Some(Self { number, original, time, size, price: 0, filled: 0, value: 0, ..self })
    }

    pub fn average(&self) -> i64 {
        self.value / self.filled.max(1)
    }

    /// 1 is a sale and 2 a purchase, at every broker.
    pub fn side_code(&self) -> u8 {
        if self.side == Side::Buy { 2 } else { 1 }
    }

    pub fn side_word(&self) -> String {
        let side = if self.side == Side::Buy { "매수" } else { "매도" };
        format!("{side}{}", if self.original.is_some() { "취소" } else { "" })
    }

    /// Whether it passes a filter of side, where 0 is both, and of symbol, where nothing is all.
    pub fn matches(&self, side: &str, symbol: &str) -> bool {
        let side = side.parse().unwrap_or(0);
        (side == 0 || side == self.side_code()) && (symbol.is_empty() || symbol == self.symbol)
    }
}

/// What a query sees of an account's orders and cancels.
pub fn ledger(exchange: &Exchange, account: usize) -> impl Iterator<Item = Row<'_>> {
    let (now, orders) = (exchange.now().at, exchange.desk.orders.values());
    let seen = orders
        .filter(move |order| order.terms.account == account)
        .filter_map(move |order| Some((order, order.visible(now)?)));
    seen.flat_map(|(order, seen)| {
        let row = Row::new(exchange, order, &seen);
        std::iter::once(row).chain(row.cancel(order, &seen))
    })
}

/// The rows of the Korean day, and older ones that are still open.
pub fn today(exchange: &Exchange, account: usize) -> impl Iterator<Item = Row<'_>> {
    let midnight = Interval::SeoulDay.start_of(Interval::SeoulDay.period_at(exchange.now().millis));
    ledger(exchange, account).filter(move |row| row.time >= midnight || row.open > 0)
}

pub struct Paging {
    /// The key of the first row wanted.
    pub from: Option<u64>,
    pub size: usize,
    pub descending: bool,
}

impl Paging {
    pub fn new(exchange: &Exchange, cursor: &str, usual_size: usize, descending: bool) -> Self {
        Self {
            from: cursor.trim().parse().ok(),
            size: exchange.rules.page_size.unwrap_or(usual_size).max(1),
            descending,
        }
    }

    /// One page, and the key that the next starts from.
    pub fn cut<T>(&self, rows: impl Iterator<Item = T>, key: impl Fn(&T) -> u64) -> (Vec<T>, Option<u64>) {
        let rank = |key: u64| if self.descending { u64::MAX - key } else { key };
        let mut rows: Vec<T> =
            rows.filter(|row| self.from.is_none_or(|from| rank(key(row)) >= rank(from))).collect();
        rows.sort_by_key(|row| rank(key(row)));
        let next = rows.get(self.size).map(key);
        rows.truncate(self.size);
        (rows, next)
    }
}

/// What cash buys at a margin of 40%.
pub fn with_margin(cash: i64) -> i64 {
    cash.saturating_mul(5) / 2
}

/// Valued at the last price, which also stands for its cost.
pub struct Holding<'a> {
    pub key: u64,
    pub quote: Quote<'a>,
    pub held: i64,
    pub free: i64,
    pub value: i64,
}

pub struct Portfolio<'a> {
    pub holdings: Vec<Holding<'a>>,
    /// With what open orders hold.
    pub cash: i64,
    pub free_cash: i64,
    pub stock_value: i64,
    pub total: i64,
}

impl<'a> Portfolio<'a> {
    pub fn new(exchange: &'a Exchange, account: usize) -> Self {
        let amounts = |asset: &str| {
            let balance =
                exchange.desk.accounts.all[account].balances.get(asset).copied().unwrap_or_default();
            (whole(balance.free + balance.locked), whole(balance.free))
        };
        let holding = |index| {
            let quote = Quote::new(&exchange.market, index, exchange.hours);
            let (held, free) = amounts(quote.code);
            (held > 0).then(|| Holding {
                key: index as u64,
                held,
                free,
                value: held.saturating_mul(quote.price),
                quote,
            })
        };
        let holdings: Vec<Holding> = (0..exchange.market.symbols.len()).filter_map(holding).collect();
        let stock_value = holdings.iter().map(|holding| holding.value).fold(0, i64::saturating_add);
        let (cash, free_cash) = amounts("KRW");
        Self { holdings, cash, free_cash, stock_value, total: cash.saturating_add(stock_value) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Accepted,
    Filled {
        number: u64,
        price: i64,
        size: i64,
    },
    /// The row is the cancel's own.
    CancelAccepted,
    Cancelled,
    /// The rest of an IOC, FOK or market order.
    Lapsed,
}

pub struct Notice<'a> {
    pub account: usize,
    pub row: Row<'a>,
    pub time: i64,
    pub steps: Vec<Step>,
}

impl<'a> Notice<'a> {
    pub fn new(exchange: &'a Exchange, event: &Event) -> Option<Self> {
        let (order, progress) = (exchange.desk.orders.get(&event.order)?, &event.progress);
        let row = Row::new(exchange, order, progress);
        let (row, steps) = match (event.fill, progress.state) {
            (Some(fill), _) => (
                row,
                vec![Step::Filled { number: fill.number, price: whole(fill.price), size: whole(fill.size) }],
            ),
            (None, OrderState::Cancelled) => {
                (row.cancel(order, progress)?, vec![Step::CancelAccepted, Step::Cancelled])
            }
            (None, OrderState::Expired) => (row, vec![Step::Lapsed]),
            (None, _) => (row, vec![Step::Accepted]),
        };
        Some(Self { account: order.terms.account, row, time: progress.time, steps })
    }
}
