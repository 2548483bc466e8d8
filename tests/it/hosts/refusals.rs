//! A Redis that answers, and cannot do what we need.

use super::*;

fn write_settings(rig: &Rig, redis: &Redis) {
    rig.write(&format!("[shared]\n{}\n{}", redis.table(), rig.trading(Venue::Upbit, "")));
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_a_replica_and_a_user_without_time_are_named_and_keep_nobody_from_cancelling() {
    let replica = format!("--replicaof 127.0.0.1 {}", free_port());
    let cluster = format!("--cluster-enabled yes --cluster-port {}", free_port());
    let kinds = [
        (cluster.as_str(), "is a cluster"),
        (&replica, "is a replica"),
        ("--user default on nopass ~* +@all -time", "'time'"),
        ("--user default on nopass ~* +@all -hdel", "'hdel'"),
        ("--requirepass hunter2", "check [shared]"),
    ];
    std::thread::scope(|scope| {
        for (options, cause) in kinds {
            scope.spawn(move || {
                let rig = rig();
                let redis = Redis::start(&rig, free_port(), options);
                write_settings(&rig, &redis);
                for (arguments, code) in [("check --connect", 1), ("run", 1), ("order cancel-all upbit", 0)] {
                    let mut command = rig.command(arguments);
                    assert_eq!(command.wait(), Some(code), "{arguments} with {options}");
                    assert!(command.stderr().contains(cause), "{arguments} with {options}");
                }
            });
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn check_with_connect_fails_while_redis_is_down() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    write_settings(&rig, &redis);
    assert_eq!(rig.command("check --connect").wait(), Some(0));
    redis.server.kill();
    let mut check = rig.command("check --connect");
    assert_eq!(check.wait(), Some(1));
    assert!(check.stdout().contains("Redis at"));
}
