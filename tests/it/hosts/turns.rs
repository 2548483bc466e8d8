//! Hosts at different distances from Redis that keep changing one record.

use super::*;
use crate::support::Network;

#[test]
#[ignore = "needs redis-server"]
fn a_busy_near_host_does_not_starve_one_that_is_120_ms_away() {
    let rig = rig();
    let redis = Redis::start(&rig, free_port(), "");
    let network = Network::to(([127, 0, 0, 1], redis.port).into(), ms(120));
    let near = Host::start(settings(&rig, "near", &redis.table()));
    all_are_served(std::slice::from_ref(&near), 10);
    let far = Host::start(settings(&rig, "far", &format!("redis = 'redis://{}'", network.address)));

    all_are_served(&[near, far], 20);
    assert_eq!(rig.logs.lines("store_down"), [""; 0]);
    assert_eq!(rig.sim.score(Venue::Upbit).throttled, 0);
}
