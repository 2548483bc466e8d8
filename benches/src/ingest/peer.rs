//! What both peers need around their libraries. None of it but [`decode`] runs on the clock.

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Race;
use crate::venue::MARKETS;

/// One thread is the peers' cheapest setting: no event crosses to another.
pub fn block_on(contender: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(contender)
}

pub fn stream_url(race: &Race) -> String {
    race.origin("ws") + if race.bare_peers { "/ws" } else { "/stream" }
}

pub fn subscribe_command(race: &Race) -> String {
    let channel = race.case.channels()[0];
    let streams = MARKETS.map(|market| format!("{}@{channel}", market.symbol.to_lowercase()));
    json!({"method": "SUBSCRIBE", "params": streams, "id": 1}).to_string()
}

/// Every market's book, in the order of [`MARKETS`].
pub async fn snapshots<Snapshot: DeserializeOwned>(race: &Race) -> Result<Vec<Snapshot>> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let mut snapshots = Vec::new();
    for market in &MARKETS {
        let url = format!("{}/api/v3/depth?symbol={}", race.origin("http"), market.symbol);
        snapshots.push(client.get(url).send().await?.error_for_status()?.json().await?);
    }
    Ok(snapshots)
}

/// Decodes a payload in one pass, skipping the stream's name if it has one.
#[inline]
pub fn decode<'a, Payload: Deserialize<'a>>(text: &'a str, bare: bool) -> serde_json::Result<Payload> {
    #[derive(Deserialize)]
    struct Combined<Payload> {
        data: Payload,
    }
    if bare { serde_json::from_str(text) } else { serde_json::from_str(text).map(|Combined { data }| data) }
}
