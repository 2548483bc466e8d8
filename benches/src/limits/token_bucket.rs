//! The load through governor and reqwest: one bucket for the limit, with governor's default burst.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use governor::{DefaultDirectRateLimiter, Quota};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use moorline::sim::{KEY, SECRET};
use reqwest::Method;
use sha2::{Digest, Sha512};

use super::bot::{Bot, Call, Job, Limiter};

pub struct TokenBucket {
    bucket: DefaultDirectRateLimiter,
    http: reqwest::Client,
    url: String,
    signs: bool,
}

impl TokenBucket {
    pub fn new(bot: &Bot) -> Result<TokenBucket> {
        let signs = matches!(bot.job, Job::Cancel);
        let limit = if signs { 30 } else { 10 };
        let rate = if let Limiter::Governor70 = bot.limiter { limit * 7 / 10 } else { limit };
        let bucket =
            DefaultDirectRateLimiter::direct(Quota::per_second(NonZeroU32::new(rate).context("no rate")?));
        Ok(TokenBucket {
            bucket,
            http: reqwest::Client::builder().no_proxy().build()?,
            url: bot.url.clone(),
            signs,
        })
    }

    pub async fn send(&self, call: Call) -> Result<()> {
        self.bucket.until_ready().await;
        let query =
            call.query.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
        let method = if call.cancels { Method::DELETE } else { Method::GET };
        let mut request = self.http.request(method, format!("{}{}?{query}", self.url, call.path));
        if self.signs {
            let hash = hex::encode(Sha512::digest(&query));
            let claims = serde_json::json!({
                "access_key": KEY, "nonce": fastrand::u128(..).to_string(), "query_hash": hash, "query_hash_alg": "SHA512",
            });
            let key = EncodingKey::from_secret(SECRET.as_bytes())?;
            request =
                request.bearer_auth(jsonwebtoken::encode(&Header::new(Algorithm::HS512), &claims, &key)?);
        }
        let reply = request.send().await?;
        anyhow::ensure!(reply.status() != 401, "the venue refused the signature");
        reply.bytes().await?;
        Ok(())
    }
}
