//! Strategies on a venue's own thread, and busy polling.

use moorline::Settings;
use moorline::prelude::*;
use moorline::sim::{Sim, Venue};

use super::Diary;
use crate::support::{Rig, eventually};

/// Notes its thread and each trade. A fragile one panics at the third trade.
struct Witness {
    diary: Diary,
    fragile: bool,
}

impl Strategy for Witness {
    fn started(&mut self, cx: &mut Context) {
        self.diary.note(format_args!("started on {}", std::thread::current().name().unwrap()));
        cx.subscribe("binance", Channel::Trades, ["BTCUSDT"]);
    }

    fn on_feed(&mut self, change: &FeedChange, _: &mut Context) {
        self.diary.note(change.state);
    }

    fn on_trade(&mut self, trade: &Trade, _: &mut Context) {
        self.diary.note(format_args!("trade {}", trade.id));
        assert!(!(self.fragile && self.diary.count("trade") == 3), "a bug");
    }

    fn stopped(&mut self, _: &mut Context) {
        self.diary.note("stopped");
    }
}

#[test]
fn an_inline_strategy_runs_on_the_venues_thread_and_its_panic_costs_nobody_a_trade() {
    let (rig, diaries) = (Rig::new(Sim::builder().quiet()), [Diary::default(), Diary::default()]);
    let mut runtime =
        rig.runtime(&rig.public(Venue::Binance, "inline = [\"Quick\", \"quik\"]\nbusy_poll = true"));
    for (name, diary) in ["quick", "calm"].into_iter().zip(diaries.clone()) {
        runtime = runtime.strategy(name, move || Witness { diary: diary.clone(), fragile: name == "quick" });
    }
    let running = runtime.start().unwrap();
    eventually("both are live", || diaries.iter().all(|diary| diary.count("live") > 0));
    rig.sim.emit_trades(Venue::Binance, "BTCUSDT", 50).unwrap();
    eventually("both have every trade", || diaries.iter().all(|diary| diary.count("trade") == 50));
    running.stop();

    let lines = |diary: &Diary, start| {
        Vec::from_iter(diary.notes().into_iter().filter(|note| note.starts_with(start)))
    };
    let [quick, calm] = &diaries;
    assert_eq!(lines(quick, "st"), ["started on binance", "started on binance", "stopped"]);
    assert_eq!(lines(calm, "st"), ["started on calm", "stopped"]);
    assert_eq!(lines(quick, "trade"), lines(calm, "trade"));
    assert_eq!(rig.logs.lines("inline_unknown").len(), 1);
}

#[test]
fn a_strategy_cannot_be_inline_on_two_venues() {
    let error =
        Settings::parse("venues.binance.inline = ['quick']\nvenues.upbit.inline = ['Quick']").unwrap_err();
    assert!(error.to_string().contains("\"quick\" is inline on binance too"), "{error}");
}
