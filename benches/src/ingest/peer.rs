//! What both peers need around their libraries. None of it runs on the clock.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::Race;
use crate::venue::{Kind, trusting};

/// One thread is the peers' cheapest setting: no event crosses to another.
pub fn block_on(contender: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(contender)
}

pub fn stream_url(race: &Race) -> String {
    race.origin("ws") + "/ws"
}

pub async fn tls_socket(race: &Race) -> Result<TlsStream<TcpStream>> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, race.server.tls_port)).await?;
    Ok(trusting(&race.server.certificate)?.connect("127.0.0.1".try_into()?, socket).await?)
}

pub fn subscribe_command(race: &Race) -> String {
    let channel = match race.server.traffic.kind {
        Kind::Trade => "aggTrade",
        Kind::Quote => "bookTicker",
        Kind::Depth => "depth@100ms",
    };
    let streams = race.server.symbols.iter().map(|symbol| format!("{}@{channel}", symbol.to_lowercase()));
    json!({"method": "SUBSCRIBE", "params": Vec::from_iter(streams), "id": 1}).to_string()
}

/// Every symbol's book, in the server's order.
pub async fn snapshots<Snapshot: DeserializeOwned>(race: &Race) -> Result<Vec<Snapshot>> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let mut snapshots = Vec::new();
    for symbol in &race.server.symbols {
        let url = format!("http://127.0.0.1:{}/api/v3/depth?symbol={symbol}", race.server.port);
        snapshots.push(client.get(url).send().await?.error_for_status()?.json().await?);
    }
    Ok(snapshots)
}
