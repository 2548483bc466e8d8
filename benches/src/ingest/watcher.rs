//! Polls an admin port as an open dashboard and Prometheus do, from outside the process that is measured.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

/// The page's pace. Prometheus is usually set fifteen times slower.
const EVERY: Duration = Duration::from_secs(1);
const UNTIL_OPEN: Duration = Duration::from_millis(5);
const PATHS: [&str; 3] = ["/status", "/history", "/metrics"];

fn get(address: SocketAddr, path: &str) -> Result<()> {
    let (mut socket, mut reply) = (TcpStream::connect(address)?, String::new());
    socket.write_all(
        format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    socket.read_to_string(&mut reply)?;
    ensure!(reply.starts_with("HTTP/1.1 200"), "{path} was refused");
    Ok(())
}

/// Gives `run` a free address to open its admin port at, and polls that until it returns.
pub fn watching<T>(run: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let (stop, stopped) = mpsc::channel::<()>();
    let watcher = thread::spawn(move || {
        let (mut rounds, mut pause) = (0, UNTIL_OPEN);
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            if PATHS.iter().all(|path| get(address, path).is_ok()) {
                // A flood may be over within a second, so the early rounds come sooner.
                (rounds, pause) = (rounds + 1, (pause * 2).clamp(EVERY / 8, EVERY));
            }
        }
        rounds
    });
    let outcome = run(&address.to_string())?;
    drop(stop);
    ensure!(watcher.join().is_ok_and(|rounds| rounds > 0), "the admin port never answered");
    Ok(outcome)
}
