//! Reading venues' JSON with exact numbers: by pull parser for streams, and by serde for the rest.

use std::fmt::Display;

use jiff::Timestamp;
use jiter::{Jiter, JiterError, NumberInt, Peek};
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

/// A pull parser whose readers give `None` for a value of another type, since venues reuse keys.
pub(super) struct Json<'a>(pub Jiter<'a>);

/// Reads an object's members in any order, and skips those that it does not name.
macro_rules! members {
    ($json:ident { $($key:pat => $read:expr),+ $(,)? }) => {{
        let mut key = $json.0.next_object_bytes()?;
        while let Some(name) = key {
            match name {
                $($key => $read,)+
                _ => $json.0.next_skip()?,
            }
            key = $json.0.next_key_bytes()?;
        }
    }};
}
pub(super) use members;

impl<'a> Json<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Json<'a> {
        Json(Jiter::new(text))
    }

    #[inline(always)]
    pub fn decimal(&mut self) -> Result<Option<Decimal>, JiterError> {
        Ok(parse_decimal(match self.0.peek()? {
            Peek::String => self.0.known_bytes()?,
            peek if peek.is_num() => self.0.known_number_bytes(peek)?,
            peek => return self.0.known_skip(peek).map(|()| None),
        }))
    }

    #[inline(always)]
    pub fn integer(&mut self) -> Result<Option<u64>, JiterError> {
        match self.0.peek()? {
            peek if peek.is_num() => match self.0.known_int(peek)? {
                NumberInt::Int(value) => Ok(value.try_into().ok()),
                #[allow(
                    unreachable_patterns,
                    reason = "another crate in the build may turn on jiter's big integers"
                )]
                _ => Ok(None),
            },
            peek => self.0.known_skip(peek).map(|()| None),
        }
    }

    #[inline]
    pub fn boolean(&mut self) -> Result<Option<bool>, JiterError> {
        match self.0.peek()? {
            peek @ (Peek::True | Peek::False) => self.0.known_bool(peek).map(Some),
            peek => self.0.known_skip(peek).map(|()| None),
        }
    }

    /// Empty for a value that is no string.
    #[inline(always)]
    pub fn text(&mut self) -> Result<&[u8], JiterError> {
        match self.0.peek()? {
            Peek::String => self.0.known_bytes(),
            peek => self.0.known_skip(peek).map(|()| &[][..]),
        }
    }

    /// Calls `each` at the start of every element.
    #[inline]
    pub fn elements<E: From<JiterError>>(
        &mut self,
        mut each: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut next = self.0.next_array()?;
        while next.is_some() {
            each(self)?;
            next = self.0.array_step()?;
        }
        Ok(())
    }
}

/// Either way in which a message can be wrong, so that `?` takes both.
pub(super) struct Flaw(pub DecodeError);

impl From<JiterError> for Flaw {
    fn from(error: JiterError) -> Flaw {
        Flaw(undecodable(error))
    }
}

impl From<DecodeError> for Flaw {
    fn from(error: DecodeError) -> Flaw {
        Flaw(error)
    }
}
