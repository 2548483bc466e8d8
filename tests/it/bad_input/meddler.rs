//! A loopback server in front of the simulator, which can answer in any bytes at all.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// Writes to the client, given the simulator's answer: its head, and then its body unless it is an upgrade.
type Mischief = Arc<dyn Fn(&mut TcpStream, &str, &str) -> io::Result<()> + Send + Sync>;
type Plan = Mutex<Option<(&'static str, Mischief)>>;

pub struct Meddler {
    address: SocketAddr,
    plan: Arc<Plan>,
}

impl Meddler {
    pub fn before(venue: SocketAddr) -> Meddler {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let meddler = Meddler { address: listener.local_addr().unwrap(), plan: Arc::default() };
        let plan = Arc::downgrade(&meddler.plan);
        std::thread::spawn(move || {
            for (client, plan) in
                listener.incoming().flatten().map_while(|client| Some((client, plan.upgrade()?)))
            {
                let plan = plan.lock().unwrap().clone();
                std::thread::spawn(move || carry(client, venue, plan));
            }
        });
        meddler
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// From now on, meddles with the answer to every request whose head holds `marker`.
    pub fn answer(
        &self,
        marker: &'static str,
        mischief: impl Fn(&mut TcpStream, &str, &str) -> io::Result<()> + Send + Sync + 'static,
    ) {
        *self.plan.lock().unwrap() = Some((marker, Arc::new(mischief)));
    }

    /// Answers every call with 200 and what `rewrite` makes of the true body.
    pub fn rewrite(&self, rewrite: impl Fn(&str) -> String + Send + Sync + 'static) {
        self.answer("accept-encoding", move |client, _, body| {
            write!(client, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", rewrite(body))
        });
    }

    pub fn stop(&self) {
        *self.plan.lock().unwrap() = None;
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.plan));
        // The listener looks whether it is still wanted when a connection comes.
        let _ = TcpStream::connect(self.address);
    }
}

/// Writes `start`, and then `again` until the client hangs up.
pub fn without_end(client: &mut impl Write, start: &[u8], again: &[u8]) -> io::Result<()> {
    client.write_all(start)?;
    loop {
        client.write_all(again)?;
    }
}

/// Waits for the client to hang up.
pub fn linger(client: &mut TcpStream) -> io::Result<()> {
    io::copy(client, &mut io::sink()).map(drop)
}

fn read_head(from: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if from.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

/// Carries one call or one socket.
fn carry(mut client: TcpStream, venue: SocketAddr, plan: Option<(&str, Mischief)>) -> io::Result<()> {
    let (mut asking, mut venue) = (BufReader::new(client.try_clone()?), TcpStream::connect(venue)?);
    let (request, mut answering) = (read_head(&mut asking)?, BufReader::new(venue.try_clone()?));
    let is_upgrade = request.contains("sec-websocket-key");
    let closing = if is_upgrade { "\r\n" } else { "\r\nconnection: close\r\n" };
    venue.write_all(request.replacen("\r\n", closing, 1).as_bytes())?;
    std::thread::spawn(move || (io::copy(&mut asking, &mut venue), venue.shutdown(Shutdown::Both)));
    let carried = match plan.filter(|(marker, _)| request.contains(marker)) {
        None => io::copy(&mut answering, &mut client).map(drop),
        Some((_, mischief)) => {
            let (head, mut body) = (read_head(&mut answering)?, String::new());
            if !is_upgrade {
                answering.read_to_string(&mut body)?;
            }
            mischief(&mut client, &head, &body)
        }
    };
    carried.and(client.shutdown(Shutdown::Both))
}
