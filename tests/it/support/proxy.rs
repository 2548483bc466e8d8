//! A small HTTP CONNECT or SOCKS5 proxy, which reaches only loopback.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// The login that it wants. The password has characters that mean something in a URL.
pub const USER: &str = "trader";
pub const PASSWORD: &str = "s3cret@/#pw";

#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    Serves,
    Refuses,
    Hangs,
}

pub struct Proxy {
    scheme: &'static str,
    pub address: SocketAddr,
    pub behaviour: Arc<Mutex<Behaviour>>,
    /// The `host:port` of each tunnel that it has opened.
    tunnels: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// `scheme` is `http` or `socks5`.
    pub fn start(scheme: &'static str) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let behaviour = Arc::new(Mutex::new(Behaviour::Serves));
        let proxy = Proxy { scheme, address, behaviour: behaviour.clone(), tunnels: Arc::default() };
        let tunnels = proxy.tunnels.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let behaviour = *behaviour.lock().unwrap();
                let tunnels = tunnels.clone();
                std::thread::spawn(move || serve(client, scheme, behaviour, &tunnels));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("{}://{USER}:{PASSWORD}@{}", self.scheme, self.address)
    }

    pub fn tunnels(&self) -> Vec<String> {
        self.tunnels.lock().unwrap().clone()
    }
}

fn serve(
    mut client: TcpStream,
    scheme: &str,
    behaviour: Behaviour,
    tunnels: &Mutex<Vec<String>>,
) -> io::Result<()> {
    if behaviour == Behaviour::Hangs {
        return io::copy(&mut client, &mut io::sink()).map(drop);
    }
    let (target, success, refusal): (_, &[u8], &[u8]) = match scheme {
        "http" => {
            (read_connect(&mut client)?, b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
        }
        _ => (read_socks(&mut client)?, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0], &[5, 4, 0, 1, 0, 0, 0, 0, 0, 0]),
    };
    let Some(target) = target else { return Ok(()) };
    if behaviour == Behaviour::Refuses {
        return client.write_all(refusal);
    }
    let port = target.rsplit(':').next().unwrap().parse().unwrap();
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    tunnels.lock().unwrap().push(target);
    client.write_all(success)?;
    let back = (server.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || relay(back.0, back.1));
    relay(client, server);
    Ok(())
}

fn relay(mut from: TcpStream, mut to: TcpStream) {
    let _ = io::copy(&mut from, &mut to);
    let _ = to.shutdown(Shutdown::Both);
}

fn take(client: &mut TcpStream, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    client.read_exact(&mut bytes).map(|()| bytes)
}

/// Reads a length and then as many bytes.
fn take_counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let count = take(client, 1)?[0];
    take(client, count.into())
}

/// The target, or `None` once a wrong login has been refused.
fn read_connect(client: &mut TcpStream) -> io::Result<Option<String>> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(take(client, 1)?[0].into());
    }
    if !head.contains(&format!(": Basic {}\r\n", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")))) {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").map(|()| None);
    }
    Ok(head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()).map(str::to_owned))
}

/// The same for SOCKS5.
fn read_socks(client: &mut TcpStream) -> io::Result<Option<String>> {
    take(client, 1)?;
    take_counted(client)?;
    client.write_all(&[5, 2])?;
    take(client, 1)?;
    let user = take_counted(client)?;
    let password = take_counted(client)?;
    let accepted = user == USER.as_bytes() && password == PASSWORD.as_bytes();
    client.write_all(&[1, u8::from(!accepted)])?;
    if !accepted {
        return Ok(None);
    }
    let host = match take(client, 4)?[3] {
        1 => take(client, 4)?.iter().map(u8::to_string).collect::<Vec<_>>().join("."),
        _ => String::from_utf8_lossy(&take_counted(client)?).into_owned(),
    };
    let port = take(client, 2)?;
    Ok(Some(format!("{host}:{}", u16::from_be_bytes([port[0], port[1]]))))
}
