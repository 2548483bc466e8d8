//! `moorline watch` when its reader misbehaves.

use std::io::Read;
use std::process::{Command, Stdio};

use moorline::sim::{Sim, Venue};

use crate::support::{Rig, eventually, secs};

#[test]
fn a_reader_that_has_stalled_does_not_keep_watch_from_stopping() {
    let rig = Rig::new(Sim::builder().quiet());
    rig.write(&rig.public(Venue::Binance, ""));
    let mut command = Command::new(env!("CARGO_BIN_EXE_moorline"));
    command.args(["watch", "binance", "trades", "BTCUSDT", "--json"]).current_dir(rig.folder());
    let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("it subscribes", || {
        rig.sim.sockets(Venue::Binance).iter().any(|socket| !socket.topics.is_empty())
    });
    rig.sim.emit_trades(Venue::Binance, "BTCUSDT", 3000).unwrap();
    watch.stdout.as_mut().unwrap().read_exact(&mut [0; 10_000]).unwrap();
    // Nothing shows that the pipe is full, so it is given time to fill.
    std::thread::sleep(secs(1));
    assert!(
        Command::new("sh").args(["-c", &format!("kill -TERM {}", watch.id())]).status().unwrap().success()
    );
    eventually("it ends", || watch.try_wait().unwrap().is_some());
    assert_eq!(watch.wait().unwrap().code(), Some(0));
}
