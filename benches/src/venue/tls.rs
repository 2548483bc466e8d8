//! TLS in front of the plain port, with a certificate made for the run.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

const BUFFER: usize = 256 << 10;

/// Every contender gets AES-128-GCM from ring, whichever it would have preferred.
#[expect(deprecated, reason = "it is the provider that Moorline uses")]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() })
}

/// Returns the port and the certificate.
pub(super) fn terminate(plain_port: u16) -> Result<(u16, String)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], made.signing_key.into())?;
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config)), TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    let port = listener.local_addr()?.port();
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            while let Ok((outer, _)) = listener.accept().await {
                outer.set_nodelay(true)?;
                let accepting = acceptor.accept(outer);
                tokio::spawn(async move {
                    let mut inner = TcpStream::connect((Ipv4Addr::LOCALHOST, plain_port)).await?;
                    tokio::io::copy_bidirectional_with_sizes(
                        &mut accepting.await?,
                        &mut inner,
                        BUFFER,
                        BUFFER,
                    )
                    .await
                });
            }
            std::io::Result::Ok(())
        })
    });
    Ok((port, made.cert.pem()))
}

/// For the peers, whose own connectors trust only the public roots.
pub fn trusting(certificate: &str) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(certificate.as_bytes())?)?;
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}
