//! The admin port, the logs and the alerts.

mod alerts;
mod barriers;
mod browser;
mod figures;
mod logs;
mod port;
mod problems;
mod prometheus;
mod secrets;
mod words;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use moorline::status::{Incident, Trouble};
use moorline::{Client, Request, Running};
use serde_json::Value;

use crate::support::{PATIENCE, eventually};

const ADMIN: &str = "[admin]\nlisten = \"127.0.0.1:0\"\n";

/// Sends a request line and headers, and returns the reply's status and body.
fn ask(address: SocketAddr, line: &str, headers: &str) -> std::io::Result<(u16, String)> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let host = if headers.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
    socket.write_all(format!("{line} HTTP/1.0\r\n{host}{headers}Content-Length: 0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").ok_or(std::io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.to_owned()))
}

fn get(running: &Running, path: &str) -> (u16, String) {
    ask(running.admin_address().unwrap(), &format!("GET {path}"), "").unwrap()
}

/// The value of one series, written as /metrics writes it.
fn metric(running: &Running, series: &str) -> Option<f64> {
    get(running, "/metrics")
        .1
        .lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// Waits for a problem of this kind.
#[track_caller]
fn problem(running: &Running, kind: Trouble) -> Incident {
    let mut found = None;
    eventually(kind.as_str(), || {
        found = running.status().problems.into_iter().find(|problem| problem.kind == kind);
        found.is_some()
    });
    found.unwrap()
}

fn ticker() -> Request {
    Request::get("/v1/ticker").param("markets", "KRW-BTC")
}

fn call_ticker(client: &Client, times: usize) {
    (0..times).for_each(|_| drop(client.request("upbit", ticker()).wait().unwrap()));
}

/// A webhook that keeps what it is sent. It answers with the status last set, or not at all for 0.
struct Hook {
    address: SocketAddr,
    status: Arc<Mutex<u16>>,
    heard: Arc<Mutex<Vec<(u16, Value)>>>,
}

impl Hook {
    fn start(status: u16) -> Hook {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let hook = Hook { address, status: Arc::new(status.into()), heard: Arc::default() };
        let (status, heard) = (hook.status.clone(), hook.heard.clone());
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut socket in listener.incoming().flatten().map(BufReader::new) {
                let head: Vec<_> =
                    (&mut socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let Ok(body) = serde_json::from_reader((&mut socket).take(length.unwrap_or(0))) else {
                    continue;
                };
                let status = *status.lock().unwrap();
                heard.lock().unwrap().push((status, body));
                // Like some real ones, it quotes the address in its reply.
                let reply = format!(
                    "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{}",
                    head[0].len(),
                    head[0]
                );
                match status {
                    0 => unanswered.push(socket),
                    _ => drop(socket.get_mut().write_all(reply.as_bytes())),
                }
            }
        });
        hook
    }

    fn table(&self, path: &str) -> String {
        format!("[alerts]\nwebhook = \"http://{}{path}\"\nevery = \"1s\"\nafter = \"1s\"\n", self.address)
    }

    fn tries(&self) -> usize {
        self.heard.lock().unwrap().len()
    }

    /// Each alert that it accepted, as `STATE KIND SUBJECT`.
    fn alerts(&self) -> Vec<String> {
        let heard = self.heard.lock().unwrap();
        let accepted = heard.iter().filter(|(status, _)| *status == 200);
        let alerts = accepted.flat_map(|(_, body)| body["alerts"].as_array().unwrap());
        alerts
            .map(|alert| ["state", "kind", "subject"].map(|key| alert[key].as_str().unwrap()).join(" "))
            .collect()
    }

    #[track_caller]
    fn hears(&self, alert: &str) {
        eventually(alert, || self.alerts().iter().any(|heard| heard == alert));
    }
}
