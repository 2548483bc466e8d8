//! A state directory that is locked, damaged, read-only or full.

use std::fs;

use rusqlite::Connection;

use super::*;

/// A command that does not start without the state, as cancels and `balances` do.
const NEEDS_STATE: &str = "order place upbit buy KRW-BTC 0.001 --price 80000000";

/// A rig whose state directory has been used once.
fn used() -> Rig {
    let rig = Rig::new(distant());
    rig.write(&rig.trading(Venue::Upbit, ""));
    assert_eq!(rig.command("balances upbit").wait(), Some(0));
    rig.sim.clear_score(Venue::Upbit);
    rig
}

fn database(rig: &Rig) -> Connection {
    Connection::open(rig.folder().join("state/limits.db")).unwrap()
}

#[track_caller]
fn assert_refuses_to_start(rig: &Rig, mut process: crate::support::Process, advice: &str) {
    assert_ne!(process.wait(), Some(0));
    let error = process.stderr();
    assert!(error.contains("cannot be used") && error.contains(advice), "{error}");
    assert_eq!(rig.sim.requests(Venue::Upbit).len(), 0);
}

#[test]
fn check_and_the_start_up_log_name_the_state_directory() {
    let rig = used();
    let folder = rig.folder().file_name().unwrap().to_str().unwrap();
    let mut check = rig.command("check");
    assert_eq!(check.wait(), Some(0));
    assert!(check.stdout().lines().any(|line| line.starts_with("State directory") && line.contains(folder)));
    let _running = rig.start(&rig.public(Venue::Upbit, ""));
    assert!(rig.logs.lines("start")[0].contains(folder));
}

#[test]
fn a_damaged_directory_is_an_error_and_never_a_fresh_start() {
    let file = |rig: &Rig| rig.folder().join("state/limits.db");
    let damages: [&dyn Fn(&Rig); 4] = [
        &|rig| fs::write(file(rig), [0x5a; 9000]).unwrap(),
        &|rig| fs::write(file(rig), "").unwrap(),
        &|rig| fs::remove_file(file(rig)).unwrap(),
        &|rig| database(rig).execute_batch("UPDATE records SET body = '{\"pauses\":'").unwrap(),
    ];
    let rigs = damages.map(|damage| {
        let rig = used();
        damage(&rig);
        (rig.command(NEEDS_STATE), rig)
    });
    for (process, rig) in rigs {
        assert_refuses_to_start(&rig, process, "it may have held a ban");
        assert_refuses_to_start(&rig, rig.command(NEEDS_STATE), "it may have held a ban");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let rig = used();
    database(&rig).execute_batch("PRAGMA user_version = 99").unwrap();
    assert_refuses_to_start(&rig, rig.command(NEEDS_STATE), "upgrade this one");
}

#[test]
fn a_foreign_lock_stalls_no_socket_and_leaves_the_standing_share() {
    let rig = Rig::new(distant().trade_rate(Venue::Upbit, "KRW-BTC", 50.0));
    let (running, client) = ready(&rig, Venue::Upbit, "");
    let (watcher, mut events) = running.client("watcher");
    watcher.subscribe("upbit", moorline::Channel::Trades, ["KRW-BTC"]);
    let mut trade = || {
        crate::support::events_until(&mut events, "a trade", |event| {
            matches!(event, moorline::Event::Trade(_))
        })
    };
    trade();
    let lock = database(&rig);
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let pressure = Pressure::on(&client, Venue::Upbit, ticker);
    pressure.serves(3);
    (0..200).for_each(|_| drop(trade()));
    assert!(rig.logs.lines("store_down")[0].contains("holds its lock"));
    lock.execute_batch("COMMIT").unwrap();
    pressure.serves(20);
    assert!(!rig.logs.lines("store_up").is_empty());
    assert_eq!(rig.sim.score(Venue::Upbit).dials, 1);
    assert_never_refused(&rig, Venue::Upbit);
}

#[test]
fn a_ban_that_cannot_be_saved_is_reported_and_saved_later() {
    let rig = Rig::new(distant());
    let (running, client) = ready(&rig, Venue::Upbit, "");
    let lock = database(&rig);
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    rig.sim.force_ban(Venue::Upbit, crate::support::secs(600));
    client.request("upbit", ticker()).wait().unwrap_err();
    eventually("the risk is logged", || !rig.logs.lines("pause_not_saved").is_empty());
    lock.execute_batch("COMMIT").unwrap();
    eventually("the store is back", || !rig.logs.lines("store_up").is_empty());
    assert_ne!(rig.command("balances upbit").wait(), Some(0));
    drop(running);
    assert_eq!(rig.sim.score(Venue::Upbit).banned, 1);
}

#[test]
fn a_resume_is_heard_while_the_limits_are_locked() {
    let rig = Rig::new(distant());
    let (_running, client) = ready(&rig, Venue::Upbit, "");
    let place = || {
        let terms = [("market", "KRW-BTC"), ("side", "bid"), ("ord_type", "price"), ("price", "10000")];
        client.request("upbit", Request::post("/v1/orders").params_from(terms)).wait()
    };
    assert_eq!(rig.command("halt").wait(), Some(0));
    (0..2).for_each(|_| drop(client.request("upbit", ticker()).wait().unwrap()));
    assert!(place().unwrap_err().to_string().contains("halted"));

    let lock = database(&rig);
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(rig.command("resume").wait(), Some(0));
    eventually("an order goes", || place().is_ok());
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;
    use std::path::Path;
    use std::process::Command;

    use super::super::processes::{bot_by, serves};
    use super::*;
    use crate::support::Process;

    const MOORLINE: &str = env!("CARGO_BIN_EXE_moorline");

    /// Runs a program whose writes fail past this size of file, as they do on a full disk.
    fn with_room_for(blocks: u32, program: &Path) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\""), "sh"]).arg(program);
        command
    }

    fn run_by(rig: &Rig, mut command: Command) -> Process {
        Process::start(command.args(NEEDS_STATE.split(' ')).current_dir(rig.folder()))
    }

    #[test]
    fn the_directory_is_private() {
        let rig = used();
        let mode = |name| fs::metadata(rig.folder().join(name)).unwrap().mode() & 0o777;
        assert_eq!((mode("state"), mode("state/limits.db")), (0o700, 0o600));
    }

    #[test]
    fn a_read_only_directory_is_an_error() {
        let rig = used();
        let allow =
            |name: &str, mode| fs::set_permissions(rig.folder().join(name), fs::Permissions::from_mode(mode));
        let mut command = Command::new(MOORLINE);
        // Permissions do not bind root, so root runs a copy that an ordinary user can reach, as that user.
        if fs::metadata(rig.folder()).unwrap().uid() == 0 {
            let copy = rig.folder().join("moorline");
            fs::hard_link(MOORLINE, &copy).or_else(|_| fs::copy(MOORLINE, &copy).map(drop)).unwrap();
            allow(".", 0o755).and(allow("moorline.toml", 0o644)).unwrap();
            command = Command::new(copy);
            command.uid(65534);
        }
        let modes =
            [("state", 0o555), ("state/processes", 0o555), ("state/lock", 0o444), ("state/limits.db", 0o444)];
        modes.iter().for_each(|(name, mode)| allow(name, *mode).unwrap());
        assert_refuses_to_start(&rig, run_by(&rig, command), "make it a writable directory");
        modes.iter().for_each(|(name, _)| allow(name, 0o700).unwrap());
    }

    #[test]
    fn a_full_disk_is_an_error_at_the_start_and_harms_nothing() {
        let fresh = Rig::new(distant());
        fresh.write(&fresh.trading(Venue::Upbit, ""));
        for rig in [used(), fresh] {
            assert_refuses_to_start(&rig, run_by(&rig, with_room_for(1, Path::new(MOORLINE))), "free space");
            assert_eq!(rig.command("balances upbit").wait(), Some(0));
        }
    }

    #[test]
    fn a_disk_that_fills_up_is_reported_and_the_process_goes_on_within_its_share() {
        let rig = used();
        let bot = bot_by(with_room_for(400, &std::env::current_exe().unwrap()), &rig, "ticker");
        eventually("the error is logged", || bot.stderr().contains("free space"));
        serves(&bot, 3);
        assert_never_refused(&rig, Venue::Upbit);
    }
}
