use std::sync::mpsc;

use moorline::actix::{self, Actor, ActorContext, Handler};
use moorline::port::{AskPermit, Call, GetBalances, GetClient, GetLatest, Subscribe, Unsubscribe};
use moorline::prelude::*;
use moorline::sim::{RestFault, Sim, Venue};
use moorline::{Event, Latest};
use serde::Deserialize;

use super::Diary;
use crate::support::{PATIENCE, Rig, eventually, ms, secs};

#[derive(Clone, Deserialize)]
struct Plan {
    first: String,
    second: String,
    threshold: Decimal,
}

/// Moves from one symbol to another on a timer, and stops itself at the first trade there.
struct Hopper {
    plan: Plan,
    diary: Diary,
    hop: Option<Timer>,
}

impl Strategy for Hopper {
    fn started(&mut self, cx: &mut Context) {
        self.diary.note(format_args!("started {}", self.plan.threshold));
        cx.subscribe("binance", Channel::Trades, [&self.plan.first]);
        let never = cx.after(ms(1));
        cx.cancel_timer(never);
    }

    fn on_feed(&mut self, change: &FeedChange, cx: &mut Context) {
        if change.state == FeedState::Live && change.symbol == self.plan.first {
            self.diary.note("live");
            self.hop = Some(cx.after(ms(50)));
        }
    }

    fn on_timer(&mut self, timer: Timer, cx: &mut Context) {
        self.diary.note(format_args!("timer {}", Some(timer) == self.hop));
        cx.unsubscribe("binance", Channel::Trades, [&self.plan.first]);
        cx.subscribe("binance", Channel::Trades, [&self.plan.second]);
    }

    fn on_trade(&mut self, trade: &Trade, cx: &mut Context) {
        if trade.symbol == self.plan.second {
            cx.stop();
        }
    }

    fn stopped(&mut self, _: &mut Context) {
        self.diary.note("stopped");
    }
}

fn topics(rig: &Rig, venue: Venue) -> Vec<String> {
    rig.sim.sockets(venue).into_iter().flat_map(|socket| socket.topics).collect()
}

#[test]
fn a_strategy_reads_its_settings_sets_timers_changes_subscriptions_and_starts_afresh_after_a_stop() {
    let rig = Rig::new(Sim::builder().quiet());
    let diary = Diary::default();
    let notes = diary.clone();
    let toml = rig.public(
        Venue::Binance,
        "[strategies.hopper]\nfirst = 'BTCUSDT'\nsecond = 'ETHUSDT'\nthreshold = '0.10'",
    );
    let hopper = move |plan| Hopper { plan, diary: notes.clone(), hop: None };
    let _running = rig.runtime(&toml).strategy_with("hopper", hopper).start().unwrap();
    eventually("it has moved", || topics(&rig, Venue::Binance) == ["ethusdt@aggTrade"]);
    rig.sim.emit_trades(Venue::Binance, "ETHUSDT", 1).unwrap();
    eventually("it has moved again", || diary.count("timer") == 2);
    assert_eq!(
        diary.notes(),
        ["started 0.10", "live", "timer true", "stopped", "started 0.10", "live", "timer true"]
    );
}

struct Stuck(mpsc::Receiver<()>, Diary);

impl Strategy for Stuck {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe("binance", Channel::Trades, ["BTCUSDT"]);
    }

    fn on_trade(&mut self, _: &Trade, _: &mut Context) {
        self.1.note("trade");
        let _ = self.0.recv_timeout(PATIENCE);
    }
}

#[test]
fn a_strategy_that_blocks_delays_no_pong() {
    let rig = Rig::new(Sim::builder());
    rig.sim.set_server_pings(Venue::Binance, ms(500), secs(3));
    let ((release, blocked), diary) = (mpsc::channel(), Diary::default());
    let mut stuck = Some(Stuck(blocked, diary.clone()));
    let _running = rig
        .runtime(&rig.public(Venue::Binance, ""))
        .strategy("stuck", move || stuck.take().unwrap())
        .start()
        .unwrap();
    eventually("it is stuck", || diary.count("trade") == 1);
    std::thread::sleep(secs(6));
    let score = rig.sim.score(Venue::Binance);
    assert_eq!((diary.count("trade"), score.dials, score.heartbeat_closes), (1, 1, 0));
    drop(release);
    eventually("it catches up", || diary.count("trade") > 25);
}

struct Listener(Diary);

impl Actor for Listener {
    type Context = actix::Context<Self>;
}

impl Handler<Event> for Listener {
    type Result = ();

    fn handle(&mut self, event: Event, ctx: &mut Self::Context) {
        match event {
            Event::Feed(change) if change.channel == Channel::Quotes => self.0.note(change.state),
            Event::Trade(_) => ctx.stop(),
            Event::Quote(_) => self.0.note("quote"),
            _ => {}
        }
    }
}

#[test]
fn a_plain_actor_does_it_all_by_messages_in_its_own_system() {
    let rig = Rig::new(Sim::builder());
    let diary = Diary::default();
    let until = async |holds: &dyn Fn() -> bool| {
        let wait = async {
            while !holds() {
                tokio::time::sleep(ms(10)).await;
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.unwrap();
    };
    actix::System::new().block_on(async {
        let running = rig.start(&rig.trading(Venue::Upbit, ""));
        let port = running.port("listener", Listener(diary.clone()).start().recipient());
        let quotes = Subscribe::new("upbit", Channel::Quotes, &["KRW-BTC"]);
        port.do_send(quotes.clone());
        until(&|| diary.count("quote") > 2 && diary.count("live") == 1).await;
        assert_eq!(diary.notes()[0], "connecting");
        let latest = port.send(GetLatest("upbit".into(), Channel::Quotes, "KRW-BTC".into())).await.unwrap();
        assert!(matches!(latest, Some(Latest { event: Event::Quote(_), state: FeedState::Live, .. })));

        let ticker = Request::get("/v1/ticker").param("markets", "KRW-BTC");
        assert_eq!(port.send(Call("upbit".into(), ticker.clone())).await.unwrap().unwrap().status(), 200);
        port.send(AskPermit("upbit".into(), ticker)).await.unwrap().unwrap().give_back();
        assert!(!port.send(GetBalances("upbit".into())).await.unwrap().unwrap().is_empty());
        port.do_send(Unsubscribe(quotes));
        until(&|| topics(&rig, Venue::Upbit) == ["myOrder"]).await;

        // A trade stops the listener, and nothing can be placed in its name after that.
        port.send(GetClient).await.unwrap().subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
        until(&|| !port.connected()).await;
    });
}

struct Restless(Diary);

impl Strategy for Restless {
    fn started(&mut self, cx: &mut Context) {
        self.0.note("started");
        cx.stop();
    }
}

#[test]
fn a_strategy_that_keeps_stopping_itself_is_not_given_up() {
    let (rig, diary) = (Rig::new(Sim::builder().quiet()), Diary::default());
    let notes = diary.clone();
    let runtime = rig.runtime(&rig.public(Venue::Upbit, ""));
    let _running = runtime.strategy("restless", move || Restless(notes.clone())).start().unwrap();
    eventually("an eighth start", || diary.count("started") == 8);
}

/// Asks for three cancels as it stops, and does not keep the answers.
struct Tidy(Diary);

impl Strategy for Tidy {
    fn started(&mut self, _: &mut Context) {
        self.0.note("started");
    }

    fn stopped(&mut self, cx: &mut Context) {
        (0..3).for_each(|n| drop(cx.request("upbit", Request::delete("/v1/order").param("identifier", n))));
    }
}

#[test]
fn raw_writes_of_a_stopping_strategy_wait_for_their_quota_and_go() {
    let (rig, diary) = (Rig::new(Sim::builder().quiet()), Diary::default());
    let notes = diary.clone();
    rig.sim.script(Venue::Upbit, "DELETE", "/v1/order", 3, RestFault::Delay(ms(300)));
    let runtime = rig.runtime(&rig.trading(Venue::Upbit, "limits.default = { max = 1, per = '1s' }"));
    let running = runtime.strategy("tidy", move || Tidy(notes.clone())).start().unwrap();
    eventually("it has started", || diary.count("started") == 1);
    running.stop();
    assert_eq!(rig.sim.requests(Venue::Upbit).iter().filter(|call| call.method == "DELETE").count(), 3);
}
