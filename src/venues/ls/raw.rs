//! LS's channels by their codes.

use serde_json::Value;

use super::stream::{LsWording, NOTICES};
use crate::venues::broker::{Codes, Feed, Fields, Piece};

impl Codes for LsWording {
    fn feed(&self, code: &str, key: &str) -> Option<Feed> {
        match (code, self.markets.read().get(key).map(|listed| listed.on_kosdaq)) {
            ("S3_", Some(false)) | ("K3_", Some(true)) => Some(Feed::Trades),
            ("H1_", Some(false)) | ("HA_", Some(true)) => Some(Feed::Book),
            _ => NOTICES.contains(&code).then_some(Feed::Notices),
        }
    }

    fn cut(&self, message: &[u8], each: Piece<'_>) {
        let json: Value = serde_json::from_slice(message).unwrap_or_default();
        let header = &json["header"];
        if header.text("rsp_cd").is_empty() {
            each(header.text("tr_cd"), Some(header.text("tr_key")), message);
        }
    }
}
