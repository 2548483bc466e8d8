//! The thread that listens, and drives the venues' clocks.

mod http;
mod line;
mod socket;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use self::line::Line;
use crate::{SimError, Venue, World};

/// How long a connection that a fault has frozen is kept before it is let go.
const FROZEN_FOR: Duration = Duration::from_secs(600);
const LONGEST_TICK: Duration = Duration::from_millis(20);

pub struct Server {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(
        listener: std::net::TcpListener,
        tls: Option<TlsAcceptor>,
        world: Arc<World>,
    ) -> Result<Self, SimError> {
        listener.set_nonblocking(true)?;
        socket2::SockRef::from(&listener).listen(4_096)?;
        let (stop, stopped) = oneshot::channel::<()>();
        let (ready, started) = std::sync::mpsc::channel();
        // The runtime is made and dropped on its own thread, since the caller may be inside another.
        let thread = std::thread::Builder::new().name("moorline-sim".into()).spawn(move || {
            let run = || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                runtime.block_on(async {
                    tokio::spawn(accept(TcpListener::from_std(listener)?, tls, world.clone()));
                    tokio::spawn(tick(world));
                    let _ = ready.send(Ok(()));
                    let _ = stopped.await;
                    Ok::<(), std::io::Error>(())
                })
            };
            let _ = ready.send(run());
        })?;
        started.recv().map_err(std::io::Error::other)??;
        Ok(Self { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.take();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

// Newer rustls steers away from ring for its lack of post-quantum key exchange, which loopback does not need.
#[allow(deprecated)]
pub fn tls_acceptor(chain: &str, key: &str) -> Result<TlsAcceptor, SimError> {
    let configure = || -> Result<ServerConfig, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
        Ok(ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?)
    };
    let unusable = |error| SimError::Invalid(format!("give a certificate and its key as PEM text: {error}"));
    Ok(Arc::new(configure().map_err(unusable)?).into())
}

async fn tick(world: Arc<World>) {
    loop {
        let next_trade = Venue::EVERY.iter().filter_map(|&venue| world.lock(venue).tick()).min();
        let wait = next_trade.map_or(LONGEST_TICK, |due| due.saturating_duration_since(Instant::now()));
        tokio::time::sleep(wait.clamp(Duration::from_millis(1), LONGEST_TICK)).await;
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, world: Arc<World>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which closing connections will free.
            tokio::time::sleep(LONGEST_TICK).await;
            continue;
        };
        let ((line, reset), tls, world) = (Line::new(stream), tls.clone(), world.clone());
        tokio::spawn(async move {
            match tls {
                None => http::serve(line, reset, world).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = tokio::time::timeout(FROZEN_FOR, tls.accept(line)).await {
                        http::serve(stream, reset, world).await;
                    }
                }
            }
        });
    }
}

/// Sleeps only if there is time left: tokio's timer would round even no time up to a millisecond.
async fn wait_until(due: Instant) {
    if due > Instant::now() {
        tokio::time::sleep_until(due.into()).await;
    }
}
