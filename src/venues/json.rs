//! What reading any venue's JSON needs: exact numbers, times, and errors.

use std::fmt::Display;

use jiff::Timestamp;
use moorline_actors::CallError;
use moorline_actors::venue::{DecodeError, parse_decimal};
use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[cold]
pub(super) fn undecodable(problem: impl Display) -> DecodeError {
    DecodeError(problem.to_string().into())
}

pub(super) fn bad_reply(problem: impl Display) -> CallError {
    CallError::BadReply(problem.to_string())
}

#[inline]
pub(super) fn need<T>(field: Option<T>, name: &str) -> Result<T, DecodeError> {
    field.ok_or_else(|| undecodable(format_args!("`{name}` is missing or unusable")))
}

#[inline]
pub(super) fn millis(millis: u64) -> Option<Timestamp> {
    Timestamp::from_millisecond(millis.try_into().ok()?).ok()
}

/// A decimal that may come as a string or as a JSON number, and never passes through a float.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Exact(pub Decimal);

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Exact, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get().trim_matches('"');
        parse_decimal(text.as_bytes())
            .map(Exact)
            .ok_or_else(|| serde::de::Error::custom("not a decimal of at most 28 digits"))
    }
}
