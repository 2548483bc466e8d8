//! A still market, and a client that remembers all that it has heard.

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use moorline::OrderState::{Cancelled, Filled, NotSent as Unsent, Open, Rejected, Unknown};
pub use moorline::Side::{Buy, Sell};
pub use moorline::sim::{self, OrderFault, RestFault, Sim, Sockets, Venue};
pub use moorline::{
    Amount, CallError, Channel, Client, Context, Decimal, Event, Events, FeedState, Fill, NewOrder, NotSent,
    Order, OrderId, OrderState, Request, Running, Runtime, Strategy, TimeInForce,
};
pub use rust_decimal::dec;

pub use crate::support::{Process, Rig, events_until, eventually, ms, secs, symbol};

pub const SIZE: Decimal = dec!(0.001);
/// Shorter waits for a lost reply and for an order that never arrived.
pub const BRISK: &str = "timeout = \"3s\"\nsettle_after = \"1s\"\n";

/// One venue of a simulator in which nothing trades by itself.
pub struct Market {
    pub rig: Rig,
    pub venue: Venue,
}

impl Deref for Market {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Market {
    pub fn new(venue: Venue) -> Market {
        Market { rig: Rig::new(Sim::builder().quiet()), venue }
    }

    pub fn pick<T>(&self, binance: T, upbit: T) -> T {
        if self.venue == Venue::Binance { binance } else { upbit }
    }

    pub fn name(&self) -> &'static str {
        self.venue.name()
    }

    pub fn symbol(&self) -> &'static str {
        symbol(self.venue)
    }

    pub fn currency(&self) -> &'static str {
        self.pick("USDT", "KRW")
    }

    /// This many hundredths of the market's price.
    pub fn price(&self, percent: u32) -> Decimal {
        self.pick(dec!(600), dec!(900_000)) * Decimal::from(percent)
    }

    pub fn limit(&self, side: moorline::Side, percent: u32) -> NewOrder {
        NewOrder::limit(side, self.symbol(), SIZE, self.price(percent))
    }

    pub fn resting(&self) -> NewOrder {
        self.limit(Buy, 98)
    }

    pub fn crossing(&self) -> NewOrder {
        self.limit(Buy, 102)
    }

    /// The same as `resting`, as a raw request.
    pub fn raw(&self, size: Decimal) -> Request {
        let (request, names) =
            (Request::post(self.order_path()), self.pick(["symbol", "quantity"], ["market", "volume"]));
        let request =
            request.param(names[0], self.symbol()).param(names[1], size).param("price", self.price(98));
        match self.venue {
            Venue::Binance => request.param("side", "BUY").param("type", "LIMIT").param("timeInForce", "GTC"),
            _ => request.param("side", "bid").param("ord_type", "limit"),
        }
    }

    /// Orders that the trader does not follow, as another program's would be.
    pub fn place_elsewhere(&self, trader: &Trader, count: usize) {
        for first in (0..count).step_by(110) {
            let place = |_| trader.request(self.name(), self.raw(SIZE).deadline(secs(50)));
            let placed: Vec<_> = (first..count).take(110).map(place).collect();
            placed.into_iter().for_each(|reply| drop(reply.wait().unwrap()));
        }
    }

    pub fn order_path(&self) -> &'static str {
        self.pick("/api/v3/order", "/v1/orders")
    }

    pub fn query_path(&self) -> &'static str {
        self.pick("/api/v3/order", "/v1/order")
    }

    /// Sets one of the venue's limits, and returns the setting that tells Moorline.
    pub fn set_limit(&self, name: &str, max: u32, per: Duration) -> String {
        self.sim.set_limit(self.venue, name, max, per).unwrap();
        format!("limits.{name} = {{ max = {max}, per = \"{}s\" }}\n", per.as_secs())
    }

    /// Lifts the limits out of the way.
    pub fn roomy(&self) -> String {
        let names: &[&str] = self.pick(&["orders", "weight"], &["order", "default"]);
        names.iter().map(|name| self.set_limit(name, 1_000_000, secs(1))).collect()
    }

    /// Room for one order, and for the next only after `per`.
    pub fn one_order_per(&self, per: Duration) -> String {
        let name = self.pick("orders", "order");
        self.set_limit(name, 1, per)
    }

    /// A cap of a little more than `orders` orders of the usual size.
    pub fn value_cap(&self, name: &str, orders: u32) -> String {
        format!(
            "credentials.main.{name} = {{ {} = \"{}\" }}\n",
            self.currency(),
            self.price(110 * orders) * SIZE
        )
    }

    pub fn settings(&self, extra: &str) -> String {
        self.trading(self.venue, extra)
    }

    pub fn trader(&self, extra: &str) -> Trader {
        Trader::new(&Arc::new(self.start(&self.settings(extra))), self.venue, "trader")
    }

    /// A trader whose private stream is up.
    pub fn listening(&self, extra: &str) -> Trader {
        let mut trader = self.trader(extra);
        trader.subscribe(self.name(), Channel::Orders, [""; 0]);
        trader.until_feed(FeedState::Live);
        trader
    }

    /// Runs a command to its end. `VENUE` and `SYMBOL` stand for this market's.
    pub fn run(&self, arguments: &str) -> (i32, Process) {
        let mut process = self.launch(arguments);
        (process.wait().unwrap(), process)
    }

    pub fn launch(&self, arguments: &str) -> Process {
        self.command(&arguments.replace("VENUE", self.name()).replace("SYMBOL", self.symbol()))
    }

    pub fn buy_command(&self, percent: u32) -> String {
        format!("order place VENUE buy SYMBOL {SIZE} --price {} --json", self.price(percent))
    }

    pub fn held(&self) -> Vec<sim::Order> {
        self.sim.orders(self.venue)
    }

    pub fn open(&self) -> usize {
        self.held().iter().filter(|order| order.state == sim::OrderState::Open).count()
    }

    pub fn calls(&self, method: &str) -> usize {
        self.sim.requests(self.venue).iter().filter(|request| request.method == method).count()
    }

    pub fn fill(&self, id: impl ToString, size: Option<Decimal>) {
        self.sim.fill_order(self.venue, self.symbol(), &id.to_string(), size).unwrap();
    }

    pub fn cut_stream(&self) {
        self.sim.refuse_private_handshakes(self.venue, true);
        self.sim.reset_sockets(self.venue, Sockets::Private);
    }

    /// Has queries answer "no such order", until the scripts are cleared.
    pub fn deny_orders(&self) {
        let (status, denial) =
            self.pick((400, r#"{"code":-2013}"#), (404, r#"{"error":{"name":"order_not_found"}}"#));
        self.sim.script(self.venue, "GET", self.query_path(), 1000, RestFault::reply(status, &[], denial));
        let not_open = self.pick(r#"{"code":-2011,"msg":"Unknown order sent."}"#, denial);
        self.sim.script(
            self.venue,
            "DELETE",
            self.query_path(),
            1000,
            RestFault::reply(status, &[], not_open),
        );
        self.sim.script(self.venue, "GET", "/api/v3/allOrders", 1000, RestFault::reply(200, &[], "[]"));
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.folder().join("state/orders.db")).unwrap()
    }

    pub fn journal_entries(&self) -> u32 {
        self.database().query_row("SELECT count(*) FROM orders", [], |row| row.get(0)).unwrap()
    }
}

pub struct Trader {
    client: Client,
    events: Events,
    venue: Venue,
    pub heard: Vec<Event>,
    pub running: Arc<Running>,
}

impl Deref for Trader {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Trader {
    pub fn new(running: &Arc<Running>, venue: Venue, name: &str) -> Trader {
        let (client, events) = running.client(name);
        moorline::actix::System::new().block_on(client.recover());
        let _ = client.instrument(venue.name(), symbol(venue)).wait();
        Trader { client, events, venue, heard: Vec::new(), running: running.clone() }
    }

    pub fn send(&self, order: NewOrder) -> OrderId {
        self.place(self.venue.name(), order)
    }

    pub fn listen(&mut self) -> &[Event] {
        self.heard.extend(std::iter::from_fn(|| self.events.try_recv()));
        &self.heard
    }

    #[track_caller]
    pub fn until_feed(&mut self, state: FeedState) {
        let is_it = |event: &Event| matches!(event, Event::Feed(change) if change.state == state);
        self.heard.extend(events_until(&mut self.events, "the stream changes state", is_it));
    }

    /// Waits for the order to be in this state, and fails at once if it ends in another.
    #[track_caller]
    pub fn until(&mut self, id: &OrderId, state: OrderState) -> Order {
        let mut found = None;
        eventually(&format!("the order is {state}"), || {
            found = orders(self.listen())
                .find(|order| order.id == *id && (order.state == state || order.state.is_final()))
                .cloned();
            found.is_some()
        });
        let order = found.unwrap();
        assert_eq!(order.state, state, "{order:?}");
        order
    }

    #[track_caller]
    pub fn outcome(&mut self, order: NewOrder, state: OrderState) -> Order {
        let id = self.send(order);
        self.until(&id, state)
    }

    /// Places an order that must not be sent, and returns why it was not.
    #[track_caller]
    pub fn refusal(&mut self, order: NewOrder) -> NotSent {
        reason(self.outcome(order, Unsent).error.unwrap())
    }

    /// The order's states so far, without repeats.
    pub fn states(&mut self, id: &OrderId) -> Vec<OrderState> {
        let mut states: Vec<_> =
            orders(self.listen()).filter(|order| order.id == *id).map(|order| order.state).collect();
        states.dedup();
        states
    }

    /// Checks that the fills heard for this order are the venue's, each once.
    #[track_caller]
    pub fn assert_fills(&mut self, market: &Market, id: &OrderId) {
        let held =
            market.held().into_iter().find(|order| order.client_id.as_deref() == Some(id.as_str())).unwrap();
        let mut truth: Vec<_> = held.fills.iter().map(|fill| (&fill.id, fill.price, fill.size)).collect();
        let mut told: Vec<_> = fills(self.listen())
            .filter(|fill| fill.order == *id)
            .map(|fill| (&fill.id, fill.price, fill.size))
            .collect();
        truth.sort();
        told.sort();
        assert_eq!(told, truth);
    }
}

#[track_caller]
pub fn reason(error: CallError) -> NotSent {
    match error {
        CallError::NotSent(reason) => reason,
        other => panic!("it was sent: {other}"),
    }
}

pub fn orders(events: &[Event]) -> impl Iterator<Item = &Order> {
    events.iter().filter_map(|event| if let Event::Order(order) = event { Some(&**order) } else { None })
}

pub fn fills(events: &[Event]) -> impl Iterator<Item = &Fill> {
    events.iter().filter_map(|event| if let Event::Fill(fill) = event { Some(&**fill) } else { None })
}

/// What a [`Scripted`] strategy has been told, one line a callback.
#[derive(Clone, Default)]
pub struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn until(&self, line: &str) {
        eventually(line, || self.lines().iter().any(|written| written == line));
    }

    /// Adds a strategy that writes here, and then calls `act` with every line so far.
    pub fn attach(
        &self,
        runtime: Runtime,
        act: impl Fn(&[String], &mut Context) + Send + Sync + 'static,
    ) -> Runtime {
        let (diary, act) = (self.clone(), Arc::new(act));
        runtime.strategy("scripted", move || Scripted(diary.clone(), act.clone()))
    }
}

type Act = dyn Fn(&[String], &mut Context);

struct Scripted(Diary, Arc<Act>);

impl Scripted {
    fn note(&self, line: String, cx: &mut Context) {
        self.0.0.lock().unwrap().push(line);
        self.1(&self.0.lines(), cx);
    }
}

impl Strategy for Scripted {
    fn started(&mut self, cx: &mut Context) {
        self.note("started".into(), cx);
    }

    fn on_order(&mut self, order: &Order, cx: &mut Context) {
        self.note(format!("{} {}", order.state, order.filled_size.normalize()), cx);
    }

    fn on_fill(&mut self, fill: &Fill, cx: &mut Context) {
        self.note(format!("{} {}", if fill.replayed { "replayed" } else { "fill" }, fill.id), cx);
    }
}
