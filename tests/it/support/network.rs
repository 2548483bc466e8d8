//! A stretch of network between Moorline and a server, which can be long and can forget its connections.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

pub struct Network {
    pub address: SocketAddr,
    /// Only the connections that were made since this last rose carry data.
    generation: Arc<AtomicU64>,
}

impl Network {
    pub fn to(server: SocketAddr, round_trip: Duration) -> Network {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let network = Network { address: listener.local_addr().unwrap(), generation: Arc::default() };
        let generation = Arc::downgrade(&network.generation);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(generation) = generation.upgrade() else { return };
                let Ok(server) = TcpStream::connect(server) else { continue };
                carry(&client, &server, round_trip / 2, generation.clone());
                carry(&server, &client, round_trip / 2, generation);
            }
        });
        network
    }

    /// From now on the open connections lose all data, and are not closed. New ones work.
    pub fn forget_connections(&self) {
        self.generation.fetch_add(1, SeqCst);
    }
}

fn carry(from: &TcpStream, to: &TcpStream, delay: Duration, generation: Arc<AtomicU64>) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();
    let born = generation.load(SeqCst);
    let (sender, chunks) = mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if generation.load(SeqCst) == born {
                let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
            }
        }
    });
    std::thread::spawn(move || {
        for (due, chunk) in chunks {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&chunk);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
