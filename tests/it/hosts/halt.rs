//! One halt for all the hosts of a Redis.

use std::io::{Read, Write};

use moorline::status::Trouble;

use super::*;
use crate::support::Process;

/// Runs a command on a host, from a file that lacks the venue's keys.
fn run(rig: &Rig, host: &str, redis: &Redis, command: &str) -> (i32, Process) {
    let venue = rig.public(Venue::Upbit, "credentials.main = { key = '${NO_KEY}', secret = '${NO_SECRET}' }");
    let toml = format!("state_dir = '{host}'\n[shared]\n{}\n{venue}", redis.table());
    std::fs::write(rig.folder().join("host.toml"), toml).unwrap();
    let mut process = rig.command(&format!("{command} -c host.toml"));
    (process.wait().unwrap(), process)
}

fn start(rig: &Rig, host: &str, redis: &Redis) -> Running {
    Runtime::new(settings(rig, host, &redis.table())).start().unwrap()
}

fn refuses_orders(running: &Running) -> bool {
    let (client, mut events) = running.client(&format!("trader-{}", rand::random::<u32>()));
    client.place("upbit", NewOrder::limit(Side::Buy, "KRW-BTC", Decimal::new(1, 3), 80_000_000.into()));
    match events_until(&mut events, "an answer", |event| matches!(event, Event::Order(_))).pop() {
        Some(Event::Order(order)) => matches!(order.error, Some(CallError::NotSent(NotSent::Halted))),
        _ => unreachable!(),
    }
}

#[track_caller]
fn until_halted(running: &Running, halted: bool) {
    eventually("the halt has changed", || {
        running.status().problems.iter().any(|problem| problem.kind == Trouble::Halted) == halted
    });
    assert_eq!(refuses_orders(running), halted);
}

fn tell(redis: &Redis, command: &str) {
    let mut connection = std::net::TcpStream::connect(("127.0.0.1", redis.port)).unwrap();
    write!(connection, "{command}\r\n").unwrap();
    let mut kind = [0];
    connection.read_exact(&mut kind).unwrap();
    assert_ne!(&kind, b"-", "{command}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_halt_on_one_host_covers_all_and_a_resume_on_another_lifts_it() {
    let rig = rig();
    let redis = Redis::start(&rig, free_port(), "");
    let hosts = ["a", "b"].map(|host| start(&rig, host, &redis));
    assert_eq!(run(&rig, "laptop", &redis, "halt").0, 0);
    hosts.iter().for_each(|host| until_halted(host, true));
    assert!(refuses_orders(&start(&rig, "newcomer", &redis)));

    assert_eq!(run(&rig, "b", &redis, "resume").0, 0);
    hosts.iter().for_each(|host| until_halted(host, false));
    assert!(!refuses_orders(&start(&rig, "laptop", &redis)), "its own halt is the older");
}

#[test]
#[ignore = "needs redis-server"]
fn without_redis_halt_stops_this_host_and_fails_and_the_others_follow_once_it_is_back() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    let [here, there] = ["a", "b"].map(|host| start(&rig, host, &redis));
    redis.server.kill();
    let (code, halt) = run(&rig, "a", &redis, "halt");
    assert!(code == 1 && halt.stderr().contains("only this host"));
    assert!(refuses_orders(&here));

    let _empty = Redis::start(&rig, redis.port, "");
    until_halted(&there, true);
}

#[test]
#[ignore = "needs redis-server"]
fn without_redis_halt_with_cancel_still_cancels_and_fails() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    let running = rig.start(&format!("[shared]\n{}\n{}", redis.table(), rig.trading(Venue::Upbit, "")));
    assert!(!refuses_orders(&running));
    redis.server.kill();

    assert_eq!(rig.command("halt --cancel").wait(), Some(1));
    assert_eq!(rig.sim.orders(Venue::Upbit)[0].state, moorline::sim::OrderState::Cancelled);
    assert!(refuses_orders(&running));
}

#[test]
#[ignore = "needs redis-server"]
fn the_last_known_halt_stands_while_redis_is_down_and_is_written_back_over_an_old_snapshot() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    let host = start(&rig, "a", &redis);
    assert_eq!(run(&rig, "b", &redis, "resume").0, 0);
    tell(&redis, "SAVE");
    assert_eq!(run(&rig, "b", &redis, "halt").0, 0);
    until_halted(&host, true);

    redis.server.kill();
    host.stop();
    assert_eq!(run(&rig, "a", &redis, "resume").0, 1);
    let host = start(&rig, "a", &redis);
    assert!(refuses_orders(&host));

    let redis = Redis::start(&rig, redis.port, "");
    until_halted(&start(&rig, "c", &redis), true);
    assert!(refuses_orders(&host));
}

#[test]
#[ignore = "needs redis-server"]
fn halt_fails_if_a_process_of_the_older_release_on_another_host_cannot_hear_it() {
    let rig = rig();
    let redis = Redis::start(&rig, free_port(), "");
    let host = start(&rig, "a", &redis);
    let now = moorline::Timestamp::now().as_microsecond();
    tell(&redis, &format!("HSET moorline:1:processes 0123456789abcdef:4242-0badcafe {now}"));

    let (code, halt) = run(&rig, "b", &redis, "halt");
    assert!(code == 1 && halt.stderr().contains("process 4242"));
    until_halted(&host, true);
}
