use moorline::actix::{self, Actor, ActorContext, Handler, Message, Supervised};
use moorline::prelude::*;
use moorline::sim::{Sim, Venue};
use moorline::{Event, NotSent};

use super::Diary;
use crate::support::{Rig, events_until, eventually, ms, secs};

/// Keeps a signed and a public limit saturated, and notes every trade.
struct Load(Diary);

impl Load {
    fn ask(&mut self, path: &'static str, parameter: &'static str, cx: &mut Context) {
        let reply = cx.request("upbit", Request::get(path).param(parameter, "KRW-BTC"));
        cx.then(reply, move |this: &mut Load, reply, cx| {
            this.0.note(format_args!("{} {path}", if reply.is_ok() { "answered" } else { "failed" }));
            this.ask(path, parameter, cx);
        });
    }
}

impl Strategy for Load {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
        self.ask("/v1/orderbook", "markets", cx);
        self.ask("/v1/orders/chance", "market", cx);
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        self.0.note(format_args!("trade {}", trade.id));
    }
}

#[test]
fn every_kind_of_actor_survives_a_panic_under_load_behind_the_same_address() {
    let rig = Rig::new(Sim::builder().delay(ms(3), ms(20)).trade_rate(Venue::Upbit, "KRW-BTC", 50.0));
    let diary = Diary::default();
    let notes = diary.clone();
    let running = rig
        .runtime(&rig.trading(Venue::Upbit, ""))
        .strategy("load", move || Load(notes.clone()))
        .start()
        .unwrap();
    let (client, mut events) = running.client("old-hand");
    let work_goes_on = || {
        for kind in ["trade", "answered /v1/orderbook", "answered /v1/orders/chance"] {
            let before = diary.count(kind);
            eventually(kind, || diary.count(kind) > before + 3);
        }
    };
    work_goes_on();

    let actors = running.actors();
    for kind in [
        "telemetry",
        "credential/ip",
        "credential/account",
        "connection/1",
        "connection/main",
        "feed",
        "orders",
        "reference",
        "calls",
        "strategy",
    ] {
        assert!(actors.iter().any(|actor| actor.contains(kind)), "no {kind} in {actors:?}");
    }
    // A restarted feed replaces its connections, so those go first.
    for actor in actors.iter().filter(|actor| !actor.ends_with("feed")).chain(&["upbit/feed".to_owned()]) {
        assert!(running.crash(actor), "{actor}");
        let restarts = || {
            rig.logs.lines("restart").into_iter().filter(|line| line.contains(&format!("actor=\"{actor}\"")))
        };
        eventually(actor, || restarts().count() == 1);
        let line = restarts().next().unwrap();
        assert!(
            ["cause=\"panic: fault drill", "count=1", "delay=100ms"].iter().all(|field| line.contains(field)),
            "{line}"
        );
        work_goes_on();
    }

    let order = client.place("upbit", NewOrder::spend("KRW-BTC", Amount(10_000.into())));
    events_until(
        &mut events,
        "the order fills",
        |event| matches!(event, Event::Order(told) if told.id == order && told.state == OrderState::Filled),
    );
    eventually("telemetry knows of every restart", || running.status().crashes.len() == actors.len());
    running.stop();
    let score = rig.sim.score(Venue::Upbit);
    assert_eq!((score.throttled, score.banned), (0, 0));
    let got: Vec<_> = diary.notes().into_iter().filter(|note| note.starts_with("trade")).collect();
    let made: Vec<_> = rig
        .sim
        .trades(Venue::Upbit, "KRW-BTC")
        .unwrap()
        .iter()
        .map(|trade| format!("trade {}", trade.id))
        .collect();
    let first = made.iter().position(|trade| *trade == got[0]).unwrap();
    assert_eq!(got, made[first..first + got.len()], "no trade is lost or doubled");
}

#[test]
fn a_restarted_credential_remembers_a_ban() {
    let rig = Rig::new(Sim::builder());
    let running = rig.start(&rig.public(Venue::Upbit, ""));
    let (client, _events) = running.client("test");
    let ticker = || client.request("upbit", Request::get("/v1/ticker").param("markets", "KRW-BTC")).wait();
    client.instrument("upbit", "KRW-BTC").wait().unwrap();
    rig.sim.force_ban(Venue::Upbit, secs(600));
    assert!(matches!(ticker(), Err(CallError::Throttled { status: 418, .. })));
    running.crash("upbit/credential/ip");
    eventually("the restart", || rig.logs.lines("restart").len() == 1);
    assert!(
        matches!(ticker(), Err(CallError::NotSent(NotSent::Deadline { retry_in })) if retry_in > secs(500))
    );
    assert_eq!(rig.sim.score(Venue::Upbit).banned, 1);
}

struct Hopeless;

impl Strategy for Hopeless {
    fn started(&mut self, _: &mut Context) {
        panic!("always");
    }
}

#[test]
fn a_strategy_that_keeps_crashing_backs_off_and_fails_while_the_rest_go_on() {
    let rig = Rig::new(Sim::builder());
    let diary = Diary::default();
    let notes = diary.clone();
    let runtime = rig.runtime(&rig.trading(Venue::Upbit, "")).strategy("hopeless", || Hopeless);
    let running = runtime.strategy("load", move || Load(notes.clone())).start().unwrap();
    eventually("it is given up", || {
        running.status().crashes.get("strategy/hopeless").is_some_and(|crashes| crashes.failed)
    });
    let delays: Vec<_> = rig
        .logs
        .lines("restart")
        .iter()
        .map(|line| line.rsplit("delay=").next().unwrap().to_owned())
        .collect();
    assert_eq!(delays, ["100ms", "200ms", "400ms", "800ms", "1s 600ms", "3s 200ms"]);
    eventually("the error is logged", || {
        rig.logs.lines("actor_failed").iter().any(|line| line.contains("panic: always"))
    });
    let trades = diary.count("trade");
    eventually("the other still trades", || diary.count("trade") > trades);
}

#[test]
fn the_runtime_ends_with_an_error_once_every_strategy_has_failed() {
    let rig = Rig::new(Sim::builder());
    let outcome = rig.runtime(&rig.public(Venue::Upbit, "")).strategy("hopeless", || Hopeless).run();
    assert!(matches!(outcome, Err(Error::AllStrategiesFailed)));
}

#[test]
fn the_runtimes_own_actors_are_never_given_up() {
    let rig = Rig::new(Sim::builder());
    let running = rig.start(&rig.public(Venue::Upbit, ""));
    for crashes in 1..=8 {
        running.crash("upbit/calls");
        eventually("the restart", || rig.logs.lines("restart").len() == crashes);
    }
    running.client("test").0.instrument("upbit", "KRW-BTC").wait().unwrap();
    assert!(rig.logs.lines("actor_failed").is_empty());
}

struct Counter(u32);

enum Poke {
    Count,
    Panic,
    Stop,
}

impl Message for Poke {
    type Result = u32;
}

impl Actor for Counter {
    type Context = actix::Context<Self>;
}

impl Supervised for Counter {
    fn restarting(&mut self, _: &mut Self::Context) {
        self.0 += 1;
    }
}

impl Handler<Poke> for Counter {
    type Result = u32;

    fn handle(&mut self, poke: Poke, ctx: &mut Self::Context) -> u32 {
        match poke {
            Poke::Count => {}
            Poke::Panic => panic!("poked"),
            Poke::Stop => ctx.stop(),
        }
        self.0
    }
}

#[test]
fn a_users_own_actor_comes_back_after_a_panic_in_a_handler_and_after_a_stop() {
    let rig = Rig::new(Sim::builder());
    let running = rig.start(&rig.public(Venue::Upbit, ""));
    actix::System::new().block_on(async {
        let counter = running.supervise("counter", Counter(0));
        assert!(counter.send(Poke::Panic).await.is_err());
        assert_eq!(counter.send(Poke::Stop).await.unwrap(), 1);
        assert_eq!(counter.send(Poke::Count).await.unwrap(), 2);
    });
    let restarts = rig.logs.lines("restart");
    assert!(
        restarts[0].contains("panic: poked (at tests") && restarts[1].contains("cause=\"stopped\""),
        "{restarts:?}"
    );
}
