//! JSON that keeps its keys in the venue's order and its numbers exact, which `serde_json::Value` does not.

use std::fmt::{Display, Write};

use serde_json::Value;

#[derive(Default)]
pub struct Object {
    text: String,
    short_keys: bool,
}

impl Object {
    /// A key may be written `long/short`; this chooses which half goes on the wire.
    pub fn with_short_keys(short_keys: bool) -> Self {
        Self { text: String::with_capacity(256), short_keys }
    }

    /// Adds a value that prints as JSON.
    pub fn raw(mut self, key: &str, value: impl Display) -> Self {
        let (long, short) = key.split_once('/').unwrap_or((key, key));
        let opener = if self.text.is_empty() { '{' } else { ',' };
        let _ = write!(self.text, "{opener}\"{}\":{value}", if self.short_keys { short } else { long });
        self
    }

    pub fn text(self, key: &str, value: impl Display) -> Self {
        self.raw(key, Value::String(value.to_string()))
    }

    /// Adds the key only if there is a value.
    pub fn optional(self, key: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.text(key, value),
            None => self,
        }
    }

    pub fn nullable(self, key: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.raw(key, value),
            None => self.raw(key, "null"),
        }
    }

    pub fn end(self) -> String {
        if self.text.is_empty() { "{}".to_owned() } else { self.text + "}" }
    }
}

pub fn array(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(","))
}

/// A string's content, or any other value's JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
