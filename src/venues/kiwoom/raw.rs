//! Kiwoom's channels by their codes.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::stream::KiwoomWording;
use crate::venues::broker::{Codes, Feed, Piece};

impl Codes for KiwoomWording {
    fn feed(&self, code: &str, _: &str) -> Option<Feed> {
        match code {
            "0B" => Some(Feed::Trades),
            "0D" => Some(Feed::Book),
            "00" => Some(Feed::Notices),
            _ => None,
        }
    }

    fn cut(&self, message: &[u8], each: Piece<'_>) {
        #[derive(Deserialize)]
        struct Real<'a> {
            #[serde(borrow)]
            data: Vec<&'a RawValue>,
        }
        #[derive(Deserialize)]
        struct Entry {
            r#type: String,
            item: Option<String>,
        }
        for entry in serde_json::from_slice(message).into_iter().flat_map(|Real { data }| data) {
            if let Ok(Entry { r#type, item }) = serde_json::from_str(entry.get()) {
                each(&r#type, item.as_deref(), format!(r#"{{"data":[{entry}],"trnm":"REAL"}}"#).as_bytes());
            }
        }
    }
}
