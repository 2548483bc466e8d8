//! A Redis that is far away, or gone.

use super::*;
use crate::support::Network;

fn far_table(redis: &Redis, round_trip: u64) -> (Network, String) {
    let network = Network::to(([127, 0, 0, 1], redis.port).into(), ms(round_trip));
    let table = format!("redis = 'redis://{}'", network.address);
    (network, table)
}

fn place_all(running: &Running, count: usize) -> (moorline::Client, Vec<OrderId>) {
    let (client, mut events) = running.client("trader");
    client.instrument("upbit", "KRW-BTC").wait().unwrap();
    let order = || NewOrder::limit(Side::Buy, "KRW-BTC", Decimal::new(1, 3), 80_000_000.into());
    let mut ids = Vec::new();
    while ids.len() < count {
        ids.extend((0..10).map(|_| client.place("upbit", order())));
        for _ in 0..10 {
            let told = events_until(&mut events, "an answer", |event| matches!(event, Event::Order(_)));
            assert!(
                matches!(told.last(), Some(Event::Order(order)) if order.state == OrderState::Open),
                "{told:?}"
            );
        }
    }
    (client, ids)
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_20_ms_away_leaves_four_fifths_of_the_quota() {
    let rig = rig();
    let redis = Redis::start(&rig, free_port(), "");
    let (_network, table) = far_table(&redis, 20);
    let since = Instant::now();
    let _host = Host::start(settings(&rig, "a", &table));
    eventually("80% of the limit", || best_five_seconds(&rig, since) >= 40);
    assert_eq!(rig.sim.score(Venue::Upbit).throttled, 0);
}

#[test]
#[ignore = "needs redis-server"]
fn with_redis_120_ms_away_every_order_goes_and_a_problem_says_what_the_distance_costs() {
    let rig = rig();
    let redis = Redis::start(&rig, free_port(), "");
    let (_network, table) = far_table(&redis, 120);
    let host = Host::start(settings(&rig, "a", &table));
    place_all(&host.running, 10);
    eventually("the problem is shown", || {
        host.running.status().problems.iter().any(|problem| problem.kind.to_string() == "store_slow")
    });
    assert_eq!(rig.sim.score(Venue::Upbit).throttled, 0);
}

#[test]
#[ignore = "needs redis-server"]
fn without_redis_two_hosts_that_cancel_at_once_each_keep_to_their_part() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    let hosts = ["a", "b"].map(|host| Runtime::new(settings(&rig, host, &redis.table())).start().unwrap());
    let placed = hosts.each_ref().map(|host| place_all(host, 30));
    redis.server.kill();

    for (client, ids) in &placed {
        ids.iter().for_each(|id| client.cancel(id));
    }
    let is_open = |order: &moorline::sim::Order| order.state == moorline::sim::OrderState::Open;
    eventually("all are cancelled", || !rig.sim.orders(Venue::Upbit).iter().any(is_open));
    assert_eq!(rig.sim.score(Venue::Upbit).throttled, 0);
}
