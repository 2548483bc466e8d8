//! A real Redis on loopback, in the rig's folder.

use std::path::Path;

use crate::support::{Process, Rig, eventually};

pub struct Redis {
    pub port: u16,
    pub server: Process,
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Redis {
    pub fn start(rig: &Rig, port: u16, options: &str) -> Redis {
        let server =
            rig.spawn(Path::new("redis-server"), &format!("--bind 127.0.0.1 --port {port} {options}"));
        eventually("Redis is up", || server.stdout().contains("Ready to accept connections"));
        Redis { port, server }
    }

    pub fn table(&self) -> String {
        format!("redis = 'redis://127.0.0.1:{}'", self.port)
    }
}
