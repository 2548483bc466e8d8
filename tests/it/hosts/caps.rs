//! One period cap over several hosts.

use std::sync::Arc;

use moorline::Settings;

use super::redis::{Redis, free_port};
use crate::orders::trader::*;

fn file(market: &Market, host: &str, shared: &str, extra: &str) -> String {
    let path = market.folder().join(format!("{host}.toml"));
    let text = format!("state_dir = '{host}'\nadmin.listen = 'off'\n{shared}\n{}", market.settings(extra));
    std::fs::write(&path, text).unwrap();
    path.display().to_string()
}

fn host(market: &Market, name: &str, redis: &Redis, extra: &str) -> Trader {
    start(market, &file(market, name, &format!("[shared]\n{}", redis.table()), extra))
}

fn start(market: &Market, file: &str) -> Trader {
    let running = Runtime::new(Settings::load(file).unwrap()).start().unwrap();
    Trader::new(&Arc::new(running), market.venue, "trader")
}

fn patient(market: &Market) -> NewOrder {
    market.resting().deadline(secs(50))
}

#[test]
#[ignore = "needs redis-server"]
fn hosts_that_race_never_pass_a_period_cap_together_and_share_what_is_given_back() {
    let market = Market::new(Venue::Binance);
    let redis = Redis::start(&market, free_port(), "");
    let cap = market.value_cap("max_period_value", 3);
    let mut hosts = ["a", "b"].map(|name| host(&market, name, &redis, &cap));
    for _ in 0..10 {
        hosts.iter().for_each(|host| drop(host.send(patient(&market))));
    }
    eventually("all are answered", || hosts.iter_mut().all(|host| orders(host.listen()).count() == 10));
    assert!(market.open() <= 3, "{} are open", market.open());

    hosts[0].cancel_all(market.name(), None).wait().unwrap();
    eventually("the whole cap is free for one host", || {
        let id = hosts[0].send(patient(&market));
        eventually("it is answered", || !hosts[0].states(&id).is_empty());
        market.open() == 3
    });
    assert!(hosts[1].refusal(patient(&market)).to_string().contains("max_period_value"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_period_cap_refuses_while_redis_is_down_and_is_whole_after_redis_loses_its_data() {
    let market = Market::new(Venue::Binance);
    let mut redis = Redis::start(&market, free_port(), "");
    let cap = market.value_cap("max_period_value", 3);
    // What a host has ordered on its own is carried over, and outlasts its process.
    start(&market, &file(&market, "a", "", &cap)).outcome(market.crossing(), Filled);
    drop(host(&market, "a", &redis, &cap));
    let mut second = host(&market, "b", &redis, &cap);
    let mut uncapped = host(&market, "c", &redis, "");
    second.outcome(patient(&market), Open);

    redis.server.kill();
    let reason = second.refusal(patient(&market)).to_string();
    assert!(reason.contains("cannot be checked") && reason.contains("Redis"), "{reason}");
    uncapped.outcome(patient(&market), Open);
    assert_eq!(market.run(&format!("{} --force -c b.toml", market.buy_command(98))).0, 0);

    let _redis = Redis::start(&market, redis.port, "");
    let is_spent = |reason: NotSent| reason.to_string().contains("has traded, is open or is in doubt");
    eventually("Redis is used again", || is_spent(second.refusal(patient(&market))));
    assert!(is_spent(host(&market, "d", &_redis, &cap).refusal(patient(&market))));
}

#[test]
#[ignore = "needs redis-server"]
fn a_stopped_hosts_total_outlasts_a_redis_that_is_emptied_while_nothing_runs() {
    let market = Market::new(Venue::Binance);
    let mut redis = Redis::start(&market, free_port(), "");
    let cap = market.value_cap("max_period_value", 1);
    host(&market, "a", &redis, &cap).outcome(market.crossing().deadline(secs(50)), Filled);
    let refusal = |redis: &Redis| host(&market, "b", redis, &cap).refusal(patient(&market)).to_string();
    assert!(refusal(&redis).contains("has traded"));
    redis.server.kill();
    assert!(refusal(&Redis::start(&market, redis.port, "")).contains("has traded"));
}
