//! The default log output, from real processes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use moorline::sim::{Sim, Sockets, Venue};
use moorline::{Channel, Event, Running, Runtime, Settings, Source};
use serde_json::Value;

use crate::support::{PATIENCE, Process, Rig, events_until, eventually};

fn watch(rig: &Rig) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_moorline"));
    command.args(["watch", "upbit", "trades", "KRW-BTC"]).current_dir(rig.folder()).env_remove("RUST_LOG");
    command
}

/// Set in a copy of the test binary that is to act as a program that embeds Moorline.
const EMBEDDED: &str = "MOORLINE_TEST_EMBEDDED";

pub(super) fn is_embedding_program() -> bool {
    std::env::var_os(EMBEDDED).is_some()
}

/// Runs the calling test again in a process of its own, where it can have the global subscriber.
pub(super) fn embedding_program(rig: &Rig) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.current_dir(rig.folder()).env(EMBEDDED, "1").env_remove("RUST_LOG");
    command
}

fn embed() -> (Sim, Running) {
    let sim = Sim::builder().start().unwrap();
    let toml = format!("state_dir = \"state\"\n[venues.upbit]\nurl = \"{}\"", sim.url());
    (sim, Runtime::new(Settings::parse(&toml).unwrap()).start().unwrap())
}

#[test]
fn a_healthy_run_is_nearly_silent_and_json_has_an_object_a_line() {
    let rig = Rig::new(Sim::builder());
    rig.write(&rig.public(Venue::Upbit, ""));
    let process = Process::start(watch(&rig).env("MOORLINE_LOG_FORMAT", "json"));
    let lines =
        || process.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    eventually("ten trades", || process.stdout().matches("trade ").count() >= 10);
    assert!(lines().iter().all(|line| line["event"] == "start" || line["event"] == "quota"), "{:?}", lines());
    rig.sim.reset_sockets(Venue::Upbit, Sockets::All);
    eventually("a disconnect", || lines().iter().any(|line| line["event"] == "disconnect"));
    let line = lines().into_iter().find(|line| line["event"] == "disconnect").unwrap();
    assert_eq!(line["level"], "WARN");
    assert!(
        ["timestamp", "connection", "cause", "wait"].iter().all(|field| line[field].is_string()),
        "{line}"
    );
}

#[test]
fn repeats_are_merged_and_no_text_begins_a_line() {
    if is_embedding_program() {
        moorline::init_logs();
        let (_sim, running) = embed();
        let (client, _events) = running.client("alpha");
        for _ in 0..50 {
            client.subscribe("no\nwhere", Channel::Trades, ["X"]);
            tracing::warn!("the program's own");
        }
        return;
    }
    let rig = Rig::new(Sim::builder());
    let mut process = Process::start(&mut embedding_program(&rig));
    assert_eq!(process.wait(), Some(0));
    let log = process.stderr();
    assert_eq!(log.matches("event=\"feed_failed\"").count(), 3);
    assert_eq!(log.matches("event=\"repeated\" of=\"feed_failed\" times=47").count(), 1);
    assert_eq!(log.matches("the program's own").count(), 50);
    assert!(log.lines().all(|line| line.starts_with("20")));
}

#[test]
fn a_blank_filter_hides_no_warning() {
    if is_embedding_program() {
        moorline::init_logs();
        let _running = embed();
        return tracing::warn!("still shown");
    }
    let rig = Rig::new(Sim::builder());
    let mut process = Process::start(embedding_program(&rig).env("RUST_LOG", ""));
    assert_eq!(process.wait(), Some(0));
    assert!(process.stderr().contains("still shown"));
}

#[test]
fn a_program_keeps_its_own_subscriber() {
    if is_embedding_program() {
        tracing_subscriber::fmt().init();
        moorline::init_logs();
        return tracing::warn!("to standard output");
    }
    let rig = Rig::new(Sim::builder());
    let mut process = Process::start(&mut embedding_program(&rig));
    assert_eq!(process.wait(), Some(0));
    assert!(process.stdout().contains("to standard output") && process.stderr().is_empty());
}

#[test]
fn a_blocked_standard_error_stalls_no_socket() {
    if is_embedding_program() {
        moorline::init_logs();
        // Far more than a pipe and the queue hold.
        (0..20_000).for_each(|line| tracing::warn!(line, "filling the pipe"));
        let (sim, running) = embed();
        let (client, mut events) = running.client("alpha");
        client.subscribe("upbit", Channel::Trades, ["KRW-BTC"]);
        // The socket's own thread logs each of these losses.
        for dials in 1..=3 {
            events_until(&mut events, "a streamed trade", |event| {
                let streamed = matches!(event, Event::Trade(trade) if trade.source == Source::Stream);
                streamed && sim.score(Venue::Upbit).dials >= dials
            });
            sim.reset_sockets(Venue::Upbit, Sockets::All);
        }
        println!("\nstill streaming");
        return std::thread::sleep(PATIENCE);
    }
    let rig = Rig::new(Sim::builder());
    let mut child = embedding_program(&rig).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
    let says = |pipe: Box<dyn std::io::Read + Send>, text: &'static str| {
        let (found, wait) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            found.send(BufReader::new(pipe).lines().map_while(Result::ok).any(|line| line.contains(text)))
        });
        wait.recv_timeout(PATIENCE) == Ok(true)
    };
    let seen = (says(Box::new(stdout), "still streaming"), says(Box::new(stderr), "event=\"logs_dropped\""));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(seen, (true, true));
}
