//! More demand than quota, and no refusal.

use std::thread;

use moorline::NotSent;
use moorline::prelude::*;
use moorline::sim::{Venue, WindowModel};

use super::*;
use crate::support::secs;

struct Greedy(Arc<AtomicU64>);

impl Strategy for Greedy {
    fn started(&mut self, cx: &mut Context) {
        for _ in 0..10 {
            let (client, served) = (cx.client(), self.0.clone());
            cx.spawn(async move {
                while client.request("upbit", ticker()).await.is_ok() {
                    served.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
    }
}

fn on_every_model(test: impl Fn(Rig) + Sync) {
    let test = &test;
    thread::scope(|scope| {
        for model in WindowModel::ALL {
            scope.spawn(move || test(Rig::new(distant().window_model(Venue::Upbit, model))));
        }
    });
}

#[test]
fn three_strategies_that_saturate_one_limit_for_a_minute_get_no_429_under_any_window_model() {
    on_every_model(|rig| {
        let served: [Arc<AtomicU64>; 3] = Default::default();
        let mut runtime = rig.runtime(&rig.public(Venue::Upbit, "utilization = 1.0"));
        for (name, served) in ["a", "b", "c"].into_iter().zip(served.clone()) {
            runtime = runtime.strategy(name, move || Greedy(served.clone()));
        }
        let _running = runtime.start().unwrap();
        thread::sleep(secs(60));
        eventually("each has had a third of a minute's quota", || {
            served.iter().all(|served| served.load(Ordering::Relaxed) >= 190)
        });
        assert_never_refused(&rig, Venue::Upbit);
    });
}

#[test]
fn delays_of_up_to_300_ms_draw_no_429() {
    on_every_model(|rig| {
        rig.sim.set_delay(ms(3), ms(300));
        let (_running, client) = ready(&rig, Venue::Upbit, "utilization = 1.0");
        Pressure::on(&client, Venue::Upbit, ticker).serves(60);
        assert_never_refused(&rig, Venue::Upbit);
    });
}

#[test]
fn calls_are_charged_by_their_parameters_so_a_mix_of_light_and_heavy_draws_no_429() {
    let rig = Rig::new(distant().limit(Venue::Binance, "weight", 600, secs(2)));
    let (running, client) = ready(&rig, Venue::Binance, "");
    let all = || Request::get("/api/v3/ticker/24hr").param("n", unique());
    let one = || Request::get("/api/v3/ticker/24hr").param("symbol", "BTCUSDT").param("n", unique());
    let light = Pressure::on(&running.client("light").0, Venue::Binance, one);
    Pressure::on(&client, Venue::Binance, all).serves(12);
    assert!(light.served() >= 100);
    let costs: std::collections::BTreeSet<_> =
        calls_to(&rig, Venue::Binance, "/api/v3/ticker/24hr").iter().map(|call| call.cost).collect();
    assert_eq!(costs, [2, 80].into());
    assert_never_refused(&rig, Venue::Binance);
}

#[test]
fn a_call_that_can_never_fit_is_refused_at_once_and_an_unknown_path_costs_as_the_dearest() {
    let rig = Rig::new(distant().limit(Venue::Binance, "weight", 200, secs(60)));
    let (_running, client) = ready(&rig, Venue::Binance, "");
    let deep = Request::get("/api/v3/depth").param("symbol", "BTCUSDT").param("limit", 5000);
    for request in [deep, Request::get("/api/v3/novel")] {
        let error = client.request("binance", request).wait().unwrap_err();
        assert!(
            matches!(error, CallError::NotSent(NotSent::NeverFits { cost: 250, max: 200, .. })),
            "{error}"
        );
    }
}

#[test]
fn a_grid_larger_than_the_order_limit_lands_whole_over_two_keys_while_reads_flow() {
    let rig = Rig::new(distant().limit(Venue::Binance, "orders", 50, secs(2)));
    rig.sim.add_key(Venue::Binance, "main", "second-key", "second-secret");
    let second = "credentials.second = { key = \"second-key\", secret = \"second-secret\", trading = true }";
    let (_running, client) = ready(&rig, Venue::Binance, second);
    let place = |venue| client.request(venue, binance_order().deadline(secs(50)));
    let orders: Vec<_> = ["binance", "binance/second"].repeat(50).into_iter().map(place).collect();
    eventually("the first window is spent", || rig.sim.orders(Venue::Binance).len() >= 45);
    client.request("binance", candles()).wait().unwrap();
    orders.into_iter().for_each(|order| drop(order.wait().unwrap()));
    assert_eq!(rig.sim.orders(Venue::Binance).len(), 100);
    let last_order = calls_to(&rig, Venue::Binance, "/api/v3/order").pop().unwrap();
    assert!(calls_to(&rig, Venue::Binance, "/api/v3/klines")[0].at < last_order.at);
    assert_never_refused(&rig, Venue::Binance);
}

#[test]
fn each_account_has_its_own_quota_and_its_own_actor() {
    let rig = Rig::new(distant().limit(Venue::Upbit, "default", 2, secs(600)));
    rig.sim.add_key(Venue::Upbit, "other", "other-key", "other-secret");
    let extra = "credentials.other = { key = \"other-key\", secret = \"other-secret\", account = \"other\" }\n\
                 limits.default = { max = 2, per = \"10m\" }";
    let (running, client) = ready(&rig, Venue::Upbit, extra);
    for venue in ["upbit", "upbit/other"] {
        client.request(venue, accounts()).wait().unwrap();
        let error = client.request(venue, accounts()).wait().unwrap_err();
        assert!(matches!(error, CallError::NotSent(NotSent::Deadline { retry_in }) if retry_in > secs(500)));
    }
    let credentials = running.actors().into_iter().filter(|actor| actor.contains("/credential/"));
    assert_eq!(credentials.count(), 3, "the IP and two accounts");
}
