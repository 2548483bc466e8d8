//! The trait that users implement, and the supervised actor that runs it.

use std::any::{Any, type_name};
use std::collections::HashMap;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Supervised};
use futures_util::future::{AbortHandle, LocalBoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use crate::book::Book;
use crate::client::Client;
use crate::event::{Candle, Event, FeedChange, Gap, Quote, Ticker, Trade};
use crate::events::Events;
use crate::hub::Factory;
use crate::orders::{Fill, Order};

/// Trading logic. Implement only the methods that you need.
///
/// It runs on a thread of its own, unless a venue lists it as `inline`. After a panic it is made anew and
/// started again; the event that it panicked on is skipped, unless it is about an order.
#[expect(unused_variables, reason = "the names document the callbacks")]
pub trait Strategy: Any {
    /// Subscribe here. Its earlier open orders and missed fills have been told by now.
    fn started(&mut self, cx: &mut Context) {}

    /// A public trade.
    fn on_trade(&mut self, trade: &Trade, cx: &mut Context) {}

    /// A new best bid or ask.
    fn on_quote(&mut self, quote: &Quote, cx: &mut Context) {}

    /// A new state of the book.
    fn on_book(&mut self, book: &Book, cx: &mut Context) {}

    /// New figures for the day.
    fn on_ticker(&mut self, ticker: &Ticker, cx: &mut Context) {}

    /// A candle, forming or closed.
    fn on_candle(&mut self, candle: &Candle, cx: &mut Context) {}

    /// A custom venue's message.
    fn on_raw(&mut self, message: &crate::RawMessage, cx: &mut Context) {}

    /// A subscription has changed state.
    fn on_feed(&mut self, change: &FeedChange, cx: &mut Context) {}

    /// Events were lost.
    fn on_gap(&mut self, gap: &Gap, cx: &mut Context) {}

    /// An order has changed state.
    fn on_order(&mut self, order: &Order, cx: &mut Context) {}

    /// An order has traded.
    fn on_fill(&mut self, fill: &Fill, cx: &mut Context) {}

    /// `moorline halt` has blocked new orders, or `resume` has allowed them. Cancels still go, so pull resting quotes here.
    ///
    /// It is also called just after [`started`](Self::started) if a halt is already in force.
    fn on_halt(&mut self, halted: bool, cx: &mut Context) {}

    /// A timer is due.
    fn on_timer(&mut self, timer: Timer, cx: &mut Context) {}

    /// It is stopping, and not because of a panic. Cancels and other writes that it asks for here go
    /// on without it, and are waited for.
    fn stopped(&mut self, cx: &mut Context) {}
}

/// Names a timer that a strategy has set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timer(u64);

type Callback = Box<dyn FnOnce(&mut dyn Strategy, &mut Context)>;

/// What a strategy can do: everything that a [`Client`] can, and timers and tasks that end with it.
pub struct Context {
    client: Client,
    tasks: FuturesUnordered<LocalBoxFuture<'static, Option<Callback>>>,
    timers: HashMap<Timer, AbortHandle>,
    timers_set: u64,
    stopping: bool,
    /// What `on_halt` was last told.
    knows_of_halt: bool,
}

impl Deref for Context {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Context {
    fn new(client: Client) -> Context {
        Context {
            client,
            tasks: FuturesUnordered::new(),
            timers: HashMap::new(),
            timers_set: 0,
            stopping: false,
            knows_of_halt: false,
        }
    }

    /// A handle to move into a task.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Runs a task on the strategy's thread.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + 'static) {
        self.tasks.push(task.map(|()| None).boxed_local());
    }

    /// Calls back with the strategy once `future` is done: `cx.then(reply, |this: &mut Self, reply, cx| ...)`.
    pub fn then<S: Strategy, T: 'static>(
        &mut self,
        future: impl Future<Output = T> + 'static,
        callback: impl FnOnce(&mut S, T, &mut Context) + 'static,
    ) {
        let deliver = |output| -> Option<Callback> {
            Some(Box::new(|strategy, cx| match (strategy as &mut dyn Any).downcast_mut() {
                Some(strategy) => callback(strategy, output, cx),
                None => panic!(
                    "`then` was given a callback for {}, which is not this strategy's type",
                    type_name::<S>()
                ),
            }))
        };
        self.tasks.push(future.map(deliver).boxed_local());
    }

    /// Calls `on_timer` once, after `delay`.
    pub fn after(&mut self, delay: Duration) -> Timer {
        self.timers_set += 1;
        self.set(Timer(self.timers_set), Instant::now(), delay, false)
    }

    /// Calls `on_timer` every `period`. Turns that a busy strategy has missed are skipped.
    pub fn every(&mut self, period: Duration) -> Timer {
        self.timers_set += 1;
        self.set(Timer(self.timers_set), Instant::now(), period.max(Duration::from_millis(1)), true)
    }

    fn set(&mut self, timer: Timer, from: Instant, wait: Duration, repeats: bool) -> Timer {
        let Some(due) = from.checked_add(wait) else { return timer };
        let (sleep, handle) = abortable(tokio::time::sleep_until(due));
        self.timers.insert(timer, handle);
        let ring: Callback = Box::new(move |strategy, cx| {
            cx.timers.remove(&timer);
            if repeats {
                cx.set(timer, if due.elapsed() < wait { due } else { Instant::now() }, wait, true);
            }
            strategy.on_timer(timer, cx);
        });
        self.tasks.push(sleep.map(|rang| rang.ok().map(|()| ring)).boxed_local());
        timer
    }

    /// Stops a timer.
    pub fn cancel_timer(&mut self, timer: Timer) {
        self.timers.remove(&timer).into_iter().for_each(|handle| handle.abort());
    }

    /// Stops this strategy, which is then made anew and started again. To end the program, use `shut_down`.
    pub fn stop(&mut self) {
        self.stopping = true;
    }
}

pub(crate) struct Host {
    factory: Factory,
    events: Events,
    cx: Context,
    /// `None` while a callback has it, so that one which panicked is never called again.
    strategy: Option<Box<dyn Strategy>>,
}

impl Host {
    pub fn new(factory: Factory, client: Client, events: Events) -> Host {
        Host { factory, events, cx: Context::new(client), strategy: None }
    }

    #[inline]
    fn dispatch(strategy: &mut dyn Strategy, event: &Event, cx: &mut Context) {
        match event {
            Event::Trade(trade) => strategy.on_trade(trade, cx),
            Event::Quote(quote) => strategy.on_quote(quote, cx),
            Event::Book(book) => strategy.on_book(book, cx),
            Event::Ticker(ticker) => strategy.on_ticker(ticker, cx),
            Event::Candle(candle) => strategy.on_candle(candle, cx),
            Event::Feed(change) => strategy.on_feed(change, cx),
            Event::Gap(gap) => strategy.on_gap(gap, cx),
            Event::Order(order) => strategy.on_order(order, cx),
            Event::Fill(fill) => strategy.on_fill(fill, cx),
            Event::Raw(message) => strategy.on_raw(message, cx),
            // A halt that it was told of as it started may be in its inbox as well.
            Event::Halt(halted) if *halted == cx.knows_of_halt => {}
            Event::Halt(halted) => {
                cx.knows_of_halt = *halted;
                strategy.on_halt(*halted, cx);
            }
        }
        if event.desk().is_some() {
            cx.client.acknowledge(event.clone());
        }
    }

    fn begin(&mut self) {
        let mut strategy = (self.factory)();
        self.cx.doubt_subscriptions();
        for event in self.cx.inbox().take_orders(|_| true) {
            Self::dispatch(&mut *strategy, &event, &mut self.cx);
        }
        strategy.started(&mut self.cx);
        self.cx.drop_doubted_subscriptions();
        Self::dispatch(&mut *strategy, &Event::Halt(self.cx.is_halted()), &mut self.cx);
        self.strategy = Some(strategy);
    }

    /// One batch of events and the tasks that are ready. True if there may be more to do at once.
    fn turn(&mut self, task: &mut task::Context<'_>) -> bool {
        let Some(mut strategy) = self.strategy.take() else { return false };
        let busy = self.cx.inbox().poll_take(&mut self.events.backlog, task) == Poll::Ready(true);
        while !self.cx.stopping
            && let Some(event) = self.events.backlog.next()
        {
            Self::dispatch(&mut *strategy, event, &mut self.cx);
        }
        // Bounded, so that tasks which beget tasks cannot keep the events waiting.
        let mut budget = 256;
        while !self.cx.stopping
            && budget > 0
            && let Poll::Ready(Some(callback)) = self.cx.tasks.poll_next_unpin(task)
        {
            callback.into_iter().for_each(|callback| callback(&mut *strategy, &mut self.cx));
            budget -= 1;
        }
        self.strategy = Some(strategy);
        busy || budget == 0
    }
}

/// Waits for the strategy's orders to be accounted for, starts it, and then feeds it.
struct Drive(Option<LocalBoxFuture<'static, ()>>);

impl ActorFuture<Host> for Drive {
    type Output = ();

    fn poll(
        mut self: Pin<&mut Self>,
        host: &mut Host,
        ctx: &mut actix::Context<Host>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        if let Some(recovery) = &mut self.0 {
            task::ready!(recovery.poll_unpin(task));
            self.0 = None;
            host.begin();
        }
        if host.turn(task) {
            task.waker().wake_by_ref();
        }
        if host.cx.stopping {
            ctx.stop();
        }
        Poll::Pending
    }
}

impl Actor for Host {
    type Context = actix::Context<Self>;

    fn started(&mut self, ctx: &mut Self::Context) {
        ctx.spawn(Drive(Some(self.cx.recover().boxed_local())));
    }

    fn stopped(&mut self, _: &mut Self::Context) {
        if let Some(mut strategy) = self.strategy.take() {
            self.cx.set_parting(true);
            strategy.stopped(&mut self.cx);
        }
    }
}

impl Supervised for Host {
    fn restarting(&mut self, _: &mut Self::Context) {
        self.cx.set_parting(false);
        self.cx.inbox().give_back(&mut self.events.backlog);
        (self.strategy, self.cx) = (None, Context::new(self.cx.client()));
    }
}
