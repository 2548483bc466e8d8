//! Real processes on one state directory: killed, frozen and side by side.

use std::process::Command;

use moorline::Runtime;
use moorline::sim::BanPolicy;

use super::*;
use crate::support::{Process, secs};

/// The test that, given `BOT`, is the bot instead.
const BOT_HOST: &str =
    "limits::processes::three_processes_on_one_state_directory_share_a_limit_and_none_starves";
const BOT: &str = "MOORLINE_TEST_BOT";

/// Calls as fast as it may, and prints a line for each answer.
fn be_a_bot(job: &str) {
    moorline::init_logs();
    let running = Runtime::from_file("moorline.toml").unwrap().start().unwrap();
    let (client, _) = running.client("bot");
    let pressure = match job {
        "ticker" => Pressure::on(&client, Venue::Upbit, ticker),
        "candles" => Pressure::on(&client, Venue::Binance, candles),
        "cancels" => Pressure::on(&client, Venue::Upbit, upbit_cancel),
        _ => {
            (0..19).for_each(|_| drop(client.request("upbit", upbit_cancel()).wait()));
            Pressure::on(&client, Venue::Upbit, ticker)
        }
    };
    println!("\nbot started");
    let mut told = 0;
    // It ends by itself, should the test die without ending it.
    for _ in 0..12_000 {
        std::thread::sleep(ms(10));
        let served = pressure.served();
        (std::mem::replace(&mut told, served)..served).for_each(|_| println!("bot served"));
    }
}

/// `command` must end in this test program.
pub fn bot_by(mut command: Command, rig: &Rig, job: &str) -> Process {
    command.args(["--exact", BOT_HOST, "--nocapture"]).env(BOT, job).current_dir(rig.folder());
    let bot = Process::start(command.env_remove("RUST_LOG").env_remove("MOORLINE_STATE_DIR"));
    eventually("the bot starts", || bot.stdout().contains("bot started"));
    bot
}

fn bot(rig: &Rig, job: &str) -> Process {
    bot_by(Command::new(std::env::current_exe().unwrap()), rig, job)
}

fn served(bot: &Process) -> usize {
    bot.stdout().matches("bot served").count()
}

#[cfg(unix)]
#[track_caller]
pub fn serves(bot: &Process, more: usize) {
    let goal = served(bot) + more;
    eventually("the bot is served", || served(bot) >= goal);
}

#[test]
fn three_processes_on_one_state_directory_share_a_limit_and_none_starves() {
    if let Ok(job) = std::env::var(BOT) {
        return be_a_bot(&job);
    }
    let rig = Rig::new(distant());
    rig.write(&rig.public(Venue::Upbit, ""));
    let bots = [(); 3].map(|()| bot(&rig, "ticker"));
    let before = bots.each_ref().map(served);
    let since = || [0, 1, 2].map(|index| served(&bots[index]) - before[index]);
    eventually("ninety calls are served", || since().iter().sum::<usize>() >= 90);
    assert!(since().iter().all(|calls| *calls >= 15), "{:?}", since());
    assert_never_refused(&rig, Venue::Upbit);
}

#[test]
fn five_kills_inside_a_ban_send_nothing_into_it() {
    let policy = BanPolicy { extend_on_hit: true, ..BanPolicy::default() };
    let rig = Rig::new(distant().ban_policy(Venue::Binance, policy));
    rig.write(&rig.trading(Venue::Binance, ""));
    rig.sim.force_ban(Venue::Binance, secs(120));
    let mut first = bot(&rig, "candles");
    let database = rusqlite::Connection::open(rig.folder().join("state/limits.db")).unwrap();
    let banned = "SELECT count(*) FROM records WHERE json_extract(body, '$.pauses.ip') IS NOT NULL";
    eventually("the ban is stored", || database.query_row(banned, [], |row| row.get(0)) == Ok(1));
    drop(database);
    first.kill();
    for _ in 0..5 {
        let _killed = bot(&rig, "candles");
        std::thread::sleep(ms(400));
    }
    let mut command = rig.command("balances binance");
    assert_ne!(command.wait(), Some(0));
    assert!(command.stderr().contains("try again in"), "{}", command.stderr());
    assert_eq!(rig.sim.requests(Venue::Binance).len(), 1, "only the call that found the ban");
}

#[test]
fn five_kills_with_95_percent_of_a_window_spent_draw_no_refusal() {
    let rig = Rig::new(distant().limit(Venue::Upbit, "default", 20, secs(600)));
    let settings =
        rig.trading(Venue::Upbit, "utilization = 1.0\nlimits.default = { max = 20, per = \"10m\" }");
    rig.write(&settings);
    let mut spender = bot(&rig, "nineteen cancels");
    eventually("95% is spent", || rig.sim.used(Venue::Upbit, "default").unwrap() == 19);
    spender.kill();
    for _ in 0..5 {
        let _killed = bot(&rig, "cancels");
        std::thread::sleep(ms(400));
    }
    assert_never_refused(&rig, Venue::Upbit);
}

#[cfg(unix)]
#[test]
fn a_frozen_process_stops_nobody_and_wakes_without_a_burst() {
    let rig = Rig::new(distant());
    rig.write(&rig.public(Venue::Upbit, "timeout = \"2s\""));
    let (frozen, other) = (bot(&rig, "ticker"), bot(&rig, "ticker"));
    for _ in 0..2 {
        serves(&frozen, 5);
        frozen.signal("STOP");
        serves(&other, 12);
        frozen.signal("CONT");
    }
    serves(&frozen, 10);
    assert_never_refused(&rig, Venue::Upbit);
}

#[test]
fn thirty_killed_processes_hold_no_more_than_one_and_stop_no_order() {
    let rig = Rig::new(distant());
    let (running, client) = ready(&rig, Venue::Binance, "");
    for _ in 0..30 {
        let idle = rig.command("run");
        eventually("it has its share", || idle.stderr().contains("starting"));
        let asked = calls_to(&rig, Venue::Binance, "/api/v3/time").len();
        let began = std::time::Instant::now();
        eventually("it has called", || {
            calls_to(&rig, Venue::Binance, "/api/v3/time").len() > asked || began.elapsed() > ms(300)
        });
    }
    client.request("binance", binance_order()).wait().unwrap();
    let permits = || running.status().venues["binance"].limits["ip/requests/5m"].permits;
    let before = permits();
    client.request("binance", candles()).wait().unwrap();
    eventually("the next sample", || permits() > before);
    let used = running.status().venues["binance"].limits["ip/requests/5m"].used;
    assert!(used < 300_000 / 20, "{used} requests are counted");
}
