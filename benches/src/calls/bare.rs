//! The floor of a signed call: awc and an HMAC, with no limit, no check and no record.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use awc::http::Method;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::rig::{KEY, SECRET};

/// Runs `work` in an actix system on a thread of its own, as a venue's actors are.
pub fn on_own_thread(work: impl AsyncFnOnce() -> Result<()> + Send + 'static) {
    // It ends with an error once its benchmark is over. An earlier one fails the benchmark by its silence.
    std::thread::spawn(move || actix::System::new().block_on(work()).is_ok());
}

pub struct Bare {
    pub client: awc::Client,
    url: String,
    mac: Hmac<Sha256>,
}

impl Bare {
    pub fn new(origin: &str) -> Result<Bare> {
        let client = awc::Client::builder().connector(awc::Connector::new()).disable_redirects().finish();
        Ok(Bare {
            client,
            url: format!("{origin}/api/v3/order"),
            mac: Hmac::new_from_slice(SECRET.as_bytes())?,
        })
    }

    pub async fn call(&self, method: Method, query: &str) -> Result<Vec<u8>> {
        let query =
            format!("{query}&timestamp={}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis());
        let signature = hex::encode(self.mac.clone().chain_update(&query).finalize().into_bytes());
        let request = self.client.request(method, format!("{}?{query}&signature={signature}", self.url));
        let sent = request.insert_header(("x-mbx-apikey", KEY)).send().await;
        let mut reply = sent.map_err(|error| anyhow!("{error}"))?;
        ensure!(reply.status().is_success(), "the origin answered {}", reply.status());
        Ok(reply.body().await?.into())
    }
}
