use moorline::sim::{Sim, Venue};

use crate::support::{Process, Rig, eventually, example};

#[test]
fn the_demo_shows_a_shared_quota_a_reconnect_a_restart_and_a_settled_order() {
    let rig = Rig::new(Sim::builder().quiet());
    let mut demo = rig.command("demo --seconds 10");
    assert_eq!(demo.wait(), Some(0));
    let (story, logs) = (demo.stdout(), demo.stderr());
    for part in [
        "throttled 0. Restarts: 1.",
        "gaps: 0",
        "the order is unknown",
        "the order is filled; orders at the venue: 1",
    ] {
        assert!(story.contains(part), "{part}");
    }
    for part in ["event=\"disconnect\"", "state=\"live\"", "actor=\"strategy/beta\""] {
        assert!(logs.contains(part), "{part}");
    }
    assert_eq!(std::fs::read_dir(rig.folder()).unwrap().count(), 0, "it keeps its state to itself");
}

#[test]
fn init_writes_a_file_that_check_accepts_and_never_overwrites_one() {
    let rig = Rig::new(Sim::builder().quiet());
    assert_eq!(rig.command("init Binance upbit").wait(), Some(0));
    let mut check = rig.command("check");
    assert_eq!(check.wait(), Some(0));
    let printed = check.stdout().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in ["State directory:", "ip/weight 6000 per 1m", "ip/ticker 10 per 1s"] {
        assert!(printed.contains(part), "{part}");
    }
    for (arguments, why) in [
        ("init upbit", "exists already"),
        ("init nasdaq -c other.toml", "use one of"),
        ("-c other.toml check", "does not exist"),
    ] {
        let mut refused = rig.command(arguments);
        assert_eq!(refused.wait(), Some(1));
        assert!(refused.stderr().contains(why), "{why}");
    }
}

#[test]
fn init_sim_writes_a_file_that_names_no_address_but_the_simulators() {
    let rig = Rig::new(Sim::builder().quiet());
    assert_eq!(rig.command("init sim kis").wait(), Some(1), "it would mix made-up venues and real ones");
    assert_eq!(rig.command("init Sim").wait(), Some(0));
    let mut check = rig.command("check");
    assert_eq!(check.wait(), Some(0));
    let printed = check.stdout();
    let addresses: Vec<_> = printed.split_whitespace().filter(|word| word.contains("://")).collect();
    assert_eq!(addresses, ["http://127.0.0.1:9000"; 2]);
}

#[test]
fn a_halt_that_reaches_no_running_process_says_so() {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(Venue::Upbit, ""));
    std::fs::write(rig.folder().join("other.toml"), "state_dir = 'elsewhere'").unwrap();
    let warns = |arguments| {
        let mut halt = rig.command(arguments);
        let (code, warns) = (halt.wait(), halt.stderr().contains("no process is running"));
        assert_eq!(code, Some(if warns { 3 } else { 0 }));
        warns
    };
    assert!(warns("halt -c other.toml"));
    assert!(!warns("halt"));
    running.stop();
    assert!(warns("halt"));
}

#[test]
fn check_contacts_the_venue_only_when_asked_and_then_tries_each_key() {
    let rig =
        Rig::new(Sim::builder().quiet().limit(Venue::Binance, "weight", 1234, crate::support::secs(60)));
    rig.write(&rig.trading(Venue::Binance, "credentials.old = { key = 'revoked', secret = 'x' }"));
    assert_eq!(rig.command("check").wait(), Some(0));
    assert!(rig.sim.requests(Venue::Binance).is_empty());
    let mut check = rig.command("check --connect");
    assert_eq!(check.wait(), Some(1));
    for part in
        ["1234 per 1m", "main: account main, may trade; accepted", "old: account main, read-only; FAILED"]
    {
        assert!(check.stdout().contains(part), "{part}");
    }
}

#[test]
fn the_simulator_command_serves_watch() {
    let rig = Rig::new(Sim::builder().quiet());
    let sim = rig.command("sim --port 0");
    eventually("it is up", || sim.stdout().contains("http://"));
    let announcement = sim.stdout();
    let url = announcement.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    rig.write(&format!("[venues.upbit]\nurl = '{url}'"));
    let watch = rig.command("watch Upbit Trades krw-btc --json");
    eventually("a trade", || {
        watch.json().iter().any(|line| line["type"] == "trade" && line["price"].is_string())
    });
}

/// Runs an example with the shipped settings file, moved to this simulator's port. Tests must not vie for
/// the admin port, so it is off.
fn run_example(rig: &Rig, name: &str) -> Process {
    let settings = include_str!("../../../config/sim.toml").replace("http://127.0.0.1:9000", &rig.sim.url());
    std::fs::create_dir_all(rig.folder().join("config")).unwrap();
    for file in ["config/sim.toml", "moorline.toml"] {
        std::fs::write(rig.folder().join(file), format!("{settings}[admin]\nlisten = 'off'\n")).unwrap();
    }
    rig.spawn(&example(name), "")
}

#[test]
fn hello_is_short_and_prints_trades() {
    let source = include_str!("../../../examples/hello.rs");
    assert!(
        source.lines().count() <= 25 && source.lines().filter(|line| line.starts_with("use ")).count() == 1
    );
    let rig = Rig::new(Sim::builder());
    let hello = run_example(&rig, "hello");
    eventually("trades", || hello.stdout().matches("BTCUSDT").count() > 2);
}

#[test]
fn the_plain_actor_and_the_three_strategies_run() {
    let rig = Rig::new(Sim::builder());
    let actor = run_example(&rig, "actor");
    eventually("its output", || {
        ["accounts: [", "KRW-BTC spread"].iter().all(|part| actor.stdout().contains(part))
    });
    let three = run_example(&rig, "three_strategies");
    let reports = |name| {
        three.stdout().lines().filter(|line| line.starts_with(name) && !line.contains("got 0 ")).count()
    };
    eventually("all three get answers", || {
        ["bitcoin", "ether", "ripple"].into_iter().all(|name| reports(name) > 2)
    });
    assert_eq!(rig.sim.score(Venue::Upbit).throttled, 0);
}

#[cfg(unix)]
#[test]
fn ctrl_c_sigterm_and_a_hangup_stop_a_program_in_order() {
    use tokio::signal::unix::{SignalKind, signal};

    // The tests may run under `nohup` themselves. A child inherits that, but not a handler.
    moorline::actix::System::new().block_on(async { drop(signal(SignalKind::hangup()).unwrap()) });
    let rig = Rig::new(Sim::builder());
    for signal in ["INT", "TERM", "HUP"] {
        let mut hello = run_example(&rig, "hello");
        eventually("trades", || hello.stdout().contains("BTCUSDT"));
        hello.signal(signal);
        assert_eq!(hello.wait(), Some(0));
        assert!(hello.stderr().contains("event=\"stop\"") && !hello.stderr().contains("WARN"));
        eventually("its sockets are closed", || rig.sim.sockets(Venue::Binance).is_empty());
    }
}

#[cfg(unix)]
#[test]
fn a_program_under_nohup_outlives_a_hangup() {
    let rig = Rig::new(Sim::builder());
    rig.write(&rig.public(Venue::Binance, ""));
    let mut command = std::process::Command::new("nohup");
    command.args([env!("CARGO_BIN_EXE_moorline"), "watch", "binance", "trades", "BTCUSDT"]);
    let mut watch = Process::start(command.current_dir(rig.folder()));
    let trades = || watch.stdout().lines().count();
    eventually("trades", || trades() > 0);
    watch.signal("HUP");
    let before = trades();
    eventually("more trades", || trades() > before + 20);
    watch.signal("TERM");
    assert_eq!(watch.wait(), Some(0));
}
