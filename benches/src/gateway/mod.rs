//! `moorline run` as a gateway: REST beside nginx, and streams beside ccxt.

mod rest;
mod streams;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::race::{Common, Row};
use crate::rig::{Origin, PATIENCE, Program, settings_folder, wants_any};

pub fn rows(options: &Common) -> Result<Vec<Row>> {
    let mut rows = if wants_any(options, "gateway") { rest::rows(options)? } else { Vec::new() };
    if wants_any(options, "bots") {
        rows.extend(streams::rows(options)?);
    }
    Ok(rows)
}

/// A program that stands between bots and an origin.
struct Proxy {
    program: Program,
    address: SocketAddr,
    _folder: TempDir,
}

impl Proxy {
    fn moorline(origin: &Origin) -> Result<Proxy> {
        let address = free_address()?;
        let folder = settings_folder(origin, &format!("gateway = \"{address}\""))?;
        Proxy::start(address, folder, |folder| Program::ours(folder, ["run"]))
    }

    /// One worker, no log, and connections that are kept on both sides.
    fn nginx(origin: &Origin) -> Result<Proxy> {
        let (address, folder, upstream) = (free_address()?, tempfile::tempdir()?, origin.address);
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{
                 access_log off; keepalive_requests 1000000000; {}
                 upstream origin {{ server {upstream}; keepalive 64; keepalive_requests 1000000000; }}
                 server {{
                     listen {address};
                     location / {{ proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection \"\"; }}
                 }}
             }}",
            paths.join(" ")
        );
        std::fs::write(folder.path().join("nginx.conf"), settings)?;
        Proxy::start(address, folder, |folder| {
            let mut command = std::process::Command::new("nginx");
            Program::start(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder))
        })
    }

    fn start(
        address: SocketAddr,
        folder: TempDir,
        run: impl FnOnce(&Path) -> Result<Program>,
    ) -> Result<Proxy> {
        let (program, began) = (run(folder.path())?, Instant::now());
        while TcpStream::connect(address).is_err() {
            ensure!(began.elapsed() < PATIENCE, "nothing listens at {address}");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Proxy { program, address, _folder: folder })
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

fn connect(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket)
}
