//! The strategies of a worker. They print what they are told, for the audit.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;
use moorline::prelude::*;
use moorline::sim::Venue;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::held_up::now;
use crate::reads::{crowded_venue, read};
use crate::support::{ms, secs};
use crate::worker::{CALM, FLOOD, Orders, Role};

const CHANNELS: [Channel; 5] =
    [Channel::Trades, Channel::Quotes, Channel::Book, Channel::Ticker, Channel::Candles(Interval::MINUTE)];
const MOST_UNFINISHED: usize = 6;

/// The symbol that a role trades, and its price.
pub fn market(venue: Venue, role: Role) -> (&'static str, i64) {
    let markets = match venue {
        Venue::Binance => [("BTCUSDT", 60_000), ("ETHUSDT", 2_500)],
        Venue::Upbit => [("KRW-BTC", 90_000_000), ("KRW-ETH", 4_000_000)],
        _ => [("005930", 70_000), ("000660", 150_000)],
    };
    markets[role as usize]
}

/// What a trader and its process tell each other.
pub struct Board {
    /// It is to panic in its next fill.
    pub doomed: AtomicBool,
    pub calm: AtomicBool,
    /// What keeps it from having recovered.
    pub awaits: Mutex<Option<String>>,
}

impl Default for Board {
    fn default() -> Board {
        Board { doomed: false.into(), calm: false.into(), awaits: Some("its start".to_owned()).into() }
    }
}

pub struct Trader {
    venue: Venue,
    symbol: &'static str,
    price: i64,
    began: Timestamp,
    board: Arc<Board>,
    rng: StdRng,
    /// When each is to be cancelled, unless it has been.
    unfinished: HashMap<OrderId, Option<Instant>>,
    /// The venue's id of each order that was last told as open, and that a cancel must therefore be sent for.
    open: HashMap<OrderId, String>,
    is_reading: bool,
    feeds: HashMap<Channel, FeedState>,
    /// The order that shows, after the storm, that it can still trade.
    last_order: Option<OrderId>,
    has_traded_in_calm: bool,
    has_heard_in_calm: bool,
}

/// A broker's orders lapse at midnight in Seoul, and the simulator's do not.
fn is_near_seoul_midnight() -> bool {
    (Timestamp::now().as_second() + 9 * 3600 + 150) % 86_400 < 160
}

impl Trader {
    pub fn new(venue: Venue, orders: &Orders, board: Arc<Board>, rng: StdRng) -> Trader {
        let (symbol, price) = market(venue, orders.role);
        Trader {
            venue,
            symbol,
            price,
            began: orders.began,
            board,
            rng,
            unfinished: HashMap::new(),
            open: HashMap::new(),
            is_reading: false,
            feeds: HashMap::new(),
            last_order: None,
            has_traded_in_calm: false,
            has_heard_in_calm: false,
        }
    }

    fn is_broker(&self) -> bool {
        Venue::BROKERS.contains(&self.venue)
    }

    /// Places an order this many hundredths through the market, or away from it.
    fn place(&mut self, through: i64, time_in_force: TimeInForce, cx: &mut Context) -> Option<OrderId> {
        if self.is_broker() && is_near_seoul_midnight() {
            return None;
        }
        // The brokers take no client id, so the audit knows an order there by its size.
        let seconds = Timestamp::now().duration_since(self.began).as_secs();
        let size = if self.is_broker() { Decimal::from(10 + seconds) } else { Decimal::new(1, 2) };
        let (side, sign) = *[(Side::Buy, 1), (Side::Sell, -1)].choose(&mut self.rng).unwrap();
        let price = Decimal::from(self.price * (100 + sign * through) / 100);
        let order = NewOrder::limit(side, self.symbol, size, price).time_in_force(time_in_force);
        let id = cx.place(self.venue.name(), order);
        self.unfinished.insert(id.clone(), Some(Instant::now() + ms(self.rng.random_range(0..6000))));
        Some(id)
    }

    fn awaits(&self) -> Option<String> {
        // Only one process can have a broker's socket.
        let works = |state| state == FeedState::Live || (self.is_broker() && state == FeedState::Fallback);
        match self.feeds.iter().find(|(_, state)| !works(**state)) {
            Some((channel, state)) => Some(format!("{channel}, which is {state}")),
            None if !self.unfinished.is_empty() => Some(format!("the end of {:?}", self.unfinished.keys())),
            None if !self.has_heard_in_calm => Some("a quote".into()),
            None => (!self.has_traded_in_calm).then(|| "a fill".into()),
        }
    }
}

impl Strategy for Trader {
    fn started(&mut self, cx: &mut Context) {
        CHANNELS.into_iter().for_each(|channel| cx.subscribe(self.venue.name(), channel, [self.symbol]));
        cx.after(secs(1));
    }

    fn on_timer(&mut self, _: Timer, cx: &mut Context) {
        let calm = self.board.calm.load(SeqCst);
        cx.after(secs(if self.is_broker() && !calm { 3 } else { 1 }));
        for (id, due) in &mut self.unfinished {
            if due.take_if(|due| *due <= Instant::now()).is_some() {
                cx.cancel(id);
                // It may have ended since it was last told, and then needs no cancel.
                let (name, venue_id, asked) = (self.venue.name(), self.open.get(id).cloned(), now());
                cx.then(cx.order(name, id), move |_: &mut Trader, order, _| {
                    let is_open = order
                        .ok()
                        .flatten()
                        .is_some_and(|order| order.state == OrderState::Open && order.filled_size.is_zero());
                    if let Some(venue_id) = venue_id.filter(|_| is_open) {
                        println!("@cancel {name} {venue_id} {asked}");
                    }
                });
            }
        }
        if !calm && !std::mem::replace(&mut self.is_reading, true) {
            let reply = cx.request(self.venue.name(), read(self.venue, 0).deadline(secs(3)));
            cx.then(reply, |this: &mut Trader, reply, _| {
                println!("@read {} {} {}", this.venue.name(), reply.is_ok(), now());
                this.is_reading = false;
            });
        }
        if calm {
            if self.unfinished.is_empty() && !self.has_traded_in_calm {
                self.last_order = self.place(10, TimeInForce::UntilCancelled, cx);
            }
            *self.board.awaits.lock().unwrap() = self.awaits();
        } else if self.unfinished.len() < MOST_UNFINISHED {
            use TimeInForce::{ImmediateOrCancel, UntilCancelled};
            let kinds =
                [(10, UntilCancelled), (0, UntilCancelled), (-10, UntilCancelled), (0, ImmediateOrCancel)];
            let (through, time_in_force) = *kinds.choose(&mut self.rng).unwrap();
            self.place(through, time_in_force, cx);
        }
    }

    fn on_order(&mut self, order: &Order, _: &mut Context) {
        let Order { venue, symbol, id, state, filled_size, .. } = order;
        let size = order.size.unwrap().normalize();
        let error = order.error.as_ref().map(ToString::to_string).unwrap_or_default();
        println!(
            "@order {venue} {symbol} {id} {size} {state} {filled_size} {:.3} {error:?}",
            Timestamp::now()
        );
        // A broker's list may show that an order at or through the market has filled, and then no cancel is sent.
        let above_market = order.price.unwrap() - Decimal::from(self.price);
        let may_have_filled = if order.side == Side::Buy {
            above_market >= Decimal::ZERO
        } else {
            above_market <= Decimal::ZERO
        };
        match order
            .venue_id
            .clone()
            .filter(|_| *state == OrderState::Open && !(may_have_filled && self.is_broker()))
        {
            Some(venue_id) => self.open.insert(id.clone(), venue_id),
            None => self.open.remove(id),
        };
        if state.is_final() {
            self.unfinished.remove(id);
            self.has_traded_in_calm |= self.last_order.as_ref() == Some(id) && *state == OrderState::Filled;
        } else {
            self.unfinished.entry(id.clone()).or_insert(Some(Instant::now()));
        }
    }

    fn on_fill(&mut self, fill: &Fill, _: &mut Context) {
        if self.board.doomed.swap(false, SeqCst) {
            println!("@panic {}", fill.venue);
            panic!("fault drill, before a fill is noted");
        }
        let Fill { venue, order, id, price, size, replayed, .. } = fill;
        println!("@fill {venue} {order} {id} {price} {size} {replayed}");
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        println!("@trade {} {} {} {} {:.3}", trade.venue, trade.symbol, trade.id, trade.size, trade.received);
    }

    fn on_quote(&mut self, _: &Quote, _: &mut Context) {
        self.has_heard_in_calm = self.board.calm.load(SeqCst);
    }

    fn on_book(&mut self, book: &Book, _: &mut Context) {
        if book.bids.best().zip(book.asks.best()).is_none_or(|(bid, ask)| bid.price >= ask.price) {
            println!("@fault the book of {} at {} is crossed or empty", book.symbol, book.venue);
        }
    }

    fn on_candle(&mut self, candle: &Candle, _: &mut Context) {
        if candle.closed {
            println!("@candle {} {}", candle.venue, candle.start.as_second() / 60);
        }
    }

    fn on_gap(&mut self, gap: &Gap, _: &mut Context) {
        println!("@gap {} {}", gap.venue, gap.channel);
    }

    fn on_feed(&mut self, change: &FeedChange, _: &mut Context) {
        println!("@feed {} {} {} {:.3}", change.venue, change.channel, change.state, Timestamp::now());
        self.feeds.insert(change.channel, change.state);
    }
}

/// Keeps calls waiting at the crowded venue, and takes up and drops a subscription there.
pub struct Reader {
    role: Role,
    waiting: u32,
    asked: u32,
    watched: Option<Venue>,
}

impl Reader {
    pub fn new(role: Role) -> Reader {
        Reader { role, waiting: 0, asked: 0, watched: None }
    }
}

impl Strategy for Reader {
    fn started(&mut self, cx: &mut Context) {
        cx.every(ms(100));
    }

    fn on_timer(&mut self, _: Timer, cx: &mut Context) {
        if self.role == Role::Mortal && std::fs::remove_file(FLOOD).is_ok() {
            // These share a limit with Upbit's cancels.
            for n in 0..20_100 {
                let reply = cx.request("upbit", Request::get("/v1/accounts").param("n", n).deadline(secs(3)));
                cx.spawn(async { drop(reply.await) });
            }
        }
        let venue = crowded_venue();
        while self.waiting < 3 && !Path::new(CALM).exists() {
            (self.waiting, self.asked) = (self.waiting + 1, self.asked + 1);
            let reply = cx.request(venue.name(), read(venue, self.asked).deadline(secs(3)));
            cx.then(reply, |this: &mut Reader, _, _| this.waiting -= 1);
        }
        let other = if self.role == Role::Lasting { Role::Mortal } else { Role::Lasting };
        let before = self.watched.replace(venue);
        if before != Some(venue) {
            before
                .inspect(|before| cx.unsubscribe(before.name(), Channel::Ticker, [market(*before, other).0]));
            cx.subscribe(venue.name(), Channel::Ticker, [market(venue, other).0]);
        }
    }
}
