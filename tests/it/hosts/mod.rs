//! Several hosts on one real Redis. A host here is a runtime with a state directory of its own.
#![cfg(unix)]

mod brokers;
mod caps;
mod distance;
mod halt;
mod redis;
mod refusals;
mod turns;
#[cfg(feature = "redis")]
mod upgrade;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use moorline::prelude::*;
use moorline::sim::{Sim, Venue};
use moorline::{Event, NotSent, Running, Settings};

use self::redis::{Redis, free_port};
use crate::support::{Rig, events_until, eventually, ms, secs};

fn settings(rig: &Rig, host: &str, shared: &str) -> Settings {
    let venue = rig.trading(Venue::Upbit, "timeout = '2s'");
    let toml = format!("state_dir = {:?}\n[shared]\n{shared}\n{venue}", rig.folder().join(host));
    Settings::parse(&toml).unwrap()
}

/// Sets a host's clock an hour back, by moving the boot time that its state directory keeps.
fn put_clock_back(rig: &Rig, host: &str, shared: &str) {
    Runtime::new(settings(rig, host, shared)).start().unwrap().stop();
    let state = rusqlite::Connection::open(rig.folder().join(host).join("limits.db")).unwrap();
    assert_eq!(
        state.execute("UPDATE clock SET boot = boot - ?1, seen = seen - ?1", [3_600_000_000_i64]),
        Ok(1)
    );
}

fn ticker(variant: u64) -> Request {
    Request::get("/v1/ticker").param("markets", "KRW-BTC").param("variant", variant)
}

/// Keeps four ticker calls waiting, and counts the answers.
struct Greedy(Arc<AtomicU64>);

impl Greedy {
    fn ask(&mut self, variant: u64, cx: &mut Context) {
        cx.then(cx.request("upbit", ticker(variant)), move |this: &mut Greedy, reply, cx| {
            this.0.fetch_add(reply.is_ok().into(), Relaxed);
            this.ask(variant, cx);
        });
    }
}

impl Strategy for Greedy {
    fn started(&mut self, cx: &mut Context) {
        (0..4).for_each(|variant| self.ask(variant, cx));
    }
}

struct Host {
    running: Running,
    answers: Arc<AtomicU64>,
}

impl Host {
    fn start(settings: Settings) -> Host {
        let answers = Arc::<AtomicU64>::default();
        let counter = answers.clone();
        Host {
            running: Runtime::new(settings)
                .strategy("greedy", move || Greedy(counter.clone()))
                .start()
                .unwrap(),
            answers,
        }
    }
}

fn all_are_served(hosts: &[Host], more: u64) {
    let before: Vec<_> = hosts.iter().map(|host| host.answers.load(Relaxed)).collect();
    eventually("every host is served", || {
        hosts.iter().zip(&before).all(|(host, before)| host.answers.load(Relaxed) >= before + more)
    });
}

/// The most ticker calls that the venue has admitted within five seconds, since `since`.
fn best_five_seconds(rig: &Rig, since: Instant) -> usize {
    let requests = rig.sim.requests(Venue::Upbit);
    let times: Vec<_> = requests
        .iter()
        .filter(|call| call.path == "/v1/ticker" && call.at > since)
        .map(|call| call.at)
        .collect();
    times
        .iter()
        .map(|from| times.iter().filter(|at| (*from..*from + secs(5)).contains(*at)).count())
        .max()
        .unwrap_or(0)
}

fn rig() -> Rig {
    Rig::new(Sim::builder().quiet().delay(ms(3), ms(20)))
}

#[test]
#[ignore = "needs redis-server"]
fn two_hosts_with_different_clocks_share_one_limit_while_redis_is_frozen_killed_and_emptied() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    put_clock_back(&rig, "b", &redis.table());
    let hosts = ["a", "b"].map(|host| Host::start(settings(&rig, host, &redis.table())));
    let reach_three_quarters = || {
        let since = Instant::now();
        eventually("75% of the limit", || best_five_seconds(&rig, since) >= 38);
        all_are_served(&hosts, 10);
    };
    let said = |event, times| eventually(event, || rig.logs.lines(event).len() >= times);
    reach_three_quarters();

    redis.server.signal("STOP");
    said("store_down", 2);
    all_are_served(&hosts, 3);
    redis.server.signal("CONT");
    said("store_up", 2);
    reach_three_quarters();

    redis.server.kill();
    said("store_down", 4);
    all_are_served(&hosts, 3);
    let _empty = Redis::start(&rig, redis.port, "");
    said("store_emptied", 2);
    all_are_served(&hosts, 3);
    reach_three_quarters();
    assert_eq!(rig.sim.score(Venue::Upbit).throttled, 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cancel_goes_while_redis_is_frozen_and_from_a_process_that_starts_without_it() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    let host = Host::start(settings(&rig, "a", &redis.table()));
    let (client, mut events) = host.running.client("trader");
    let order = || NewOrder::limit(Side::Buy, "KRW-BTC", Decimal::ONE, 80_000_000.into());
    let ids = [(); 2].map(|()| client.place("upbit", order()));
    let mut reaches = |state| {
        events_until(
            &mut events,
            "the state",
            |event| matches!(event, Event::Order(order) if order.state == state),
        )
    };
    reaches(OrderState::Open);
    reaches(OrderState::Open);
    redis.server.signal("STOP");
    client.cancel(&ids[0]);
    reaches(OrderState::Cancelled);

    redis.server.kill();
    let newcomer = Runtime::new(settings(&rig, "b", &redis.table())).start().unwrap();
    assert_eq!(newcomer.client("operator").0.cancel_all("upbit", None).wait().unwrap(), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_ban_reaches_the_hosts_behind_that_address_and_outlives_redis() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    let (office, cloud) = (redis.table() + "\nip = 'office'", redis.table() + "\nip = 'cloud'");
    let start = |host, shared: &str| Runtime::new(settings(&rig, host, shared)).start().unwrap();
    let is_banned = |running: &Running| {
        let permit =
            running.client("test").0.permit("upbit", ticker(0)).wait().map(moorline::Permit::give_back);
        matches!(permit, Err(CallError::NotSent(NotSent::Deadline { retry_in })) if retry_in > secs(500))
    };
    put_clock_back(&rig, "a", &office);
    let hosts = [start("a", &office), start("b", &office), start("c", &cloud), start("d", &redis.table())];
    hosts[0].client("test").0.permit("upbit", ticker(0)).wait().unwrap().report(Response::new(
        418,
        [("Retry-After", "900")],
        "",
    ));
    eventually("its neighbour knows", || is_banned(&hosts[1]));
    assert!(!is_banned(&hosts[2]) && !is_banned(&hosts[3]));

    drop(hosts);
    redis.server.kill();
    assert!(is_banned(&start("a", &office)), "with Redis down");
    let _empty = Redis::start(&rig, redis.port, "");
    assert!(is_banned(&start("a", &office)), "with Redis empty");
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_and_tls_work_and_a_wrong_one_stops_the_start_without_showing_it() {
    let rig = rig();
    let tls = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(rig.folder().join("cert.pem"), tls.cert.pem()).unwrap();
    std::fs::write(rig.folder().join("key.pem"), tls.signing_key.serialize_pem()).unwrap();
    let port = free_port();
    let options = format!(
        "--tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no --requirepass hunter2"
    );
    let _redis = Redis::start(&rig, 0, &options);
    let trusted = format!("ca_file = {:?}", rig.folder().join("cert.pem"));
    let start = |password, roots: &str| {
        Runtime::new(settings(
            &rig,
            "a",
            &format!("redis = 'rediss://:{password}@localhost:{port}'\n{roots}"),
        ))
        .start()
    };
    start("hunter2", &trusted).unwrap().client("test").0.request("upbit", ticker(0)).wait().unwrap();
    assert!(rig.logs.lines("store_down").is_empty());
    for refused in [start("hunter3", &trusted), start("hunter2", "")] {
        let error = refused.err().unwrap().to_string();
        assert!(error.contains("check [shared]") && !error.contains("hunter"), "{error}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn another_hosts_ban_is_obeyed_by_a_start_without_redis() {
    let rig = rig();
    let mut redis = Redis::start(&rig, free_port(), "");
    let start = |host, table: &str| Runtime::new(settings(&rig, host, table)).start().unwrap();
    let ask = |running: &Running| running.client("test").0.request("upbit", ticker(0)).wait();
    let [told, other] = ["a", "b"].map(|host| start(host, &redis.table()));
    for running in [&told, &other] {
        running.client("test").0.instrument("upbit", "KRW-BTC").wait().unwrap();
    }
    rig.sim.force_ban(Venue::Upbit, secs(600));
    assert!(matches!(ask(&told), Err(CallError::Throttled { .. })));
    std::thread::sleep(ms(500));
    assert!(matches!(ask(&other), Err(CallError::NotSent(_))));
    std::thread::sleep(ms(500));

    redis.server.kill();
    other.stop();
    assert!(matches!(ask(&start("b", &redis.table())), Err(CallError::NotSent(_))));
    assert_eq!(rig.sim.score(Venue::Upbit).banned, 1);
}
