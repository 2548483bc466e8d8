//! Pulls the fields of a stream's JSON message in one pass, in any order, without allocating.
//!
//! hifijson's lexer inlines whole, and lets a number be read where it lies. On keys of a letter or two that
//! halves the time of a parser that first finds where each token ends.

use hifijson::str::LexWrite as _;
use hifijson::token::Lex as _;
use hifijson::{Read, SliceLexer};
use moorline_actors::venue::{DecodeError, leading_decimal, leading_integer};
use rust_decimal::Decimal;

use super::json::undecodable;

/// How deeply a value that is skipped may nest.
const DEEPEST: u8 = 128;

/// A place in a message. Its readers give `None` for a value of another type, since venues reuse keys.
pub(super) struct Json<'a>(SliceLexer<'a>);

/// Reads an object's members in any order, and skips those that it does not name.
macro_rules! members {
    ($json:ident { $($key:pat $(if $guard:expr)? => $read:expr),+ $(,)? }) => {{
        let mut more = $json.open(b'{', b'}')?;
        while more {
            match $json.key()? {
                $($key $(if $guard)? => $read,)+
                _ => $json.skip()?,
            }
            more = $json.step(b'}')?;
        }
    }};
}
pub(super) use members;

#[cold]
fn expected(what: &str, rest: &[u8]) -> DecodeError {
    undecodable(format_args!("it is not JSON: expected {what}, {} bytes before its end", rest.len()))
}

impl<'a> Json<'a> {
    #[inline(always)]
    pub fn new(text: &'a [u8]) -> Json<'a> {
        Json(SliceLexer::new(text))
    }

    /// The first byte of what comes next.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        if let Some(..=b' ') = self.0.peek_next() {
            *self = past_spaces(self.rest());
        }
        self.0.peek_next()
    }

    /// What has not been read.
    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.0.as_slice()
    }

    /// What has been read since [`Json::rest`] was `earlier`.
    #[inline(always)]
    pub fn since(&self, earlier: &'a [u8]) -> &'a [u8] {
        &earlier[..earlier.len() - self.rest().len()]
    }

    /// Takes `byte` if it comes next.
    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        if self.0.peek_next().is_some_and(|next| next != byte && next <= b' ') {
            *self = past_spaces(self.rest());
        }
        self.take_adjacent(byte)
    }

    #[inline(always)]
    fn take_adjacent(&mut self, byte: u8) -> bool {
        self.0.peek_next() == Some(byte) && self.0.take_next().is_some()
    }

    #[inline(always)]
    fn take_until(&mut self, stop: impl FnMut(u8) -> bool) -> &'a [u8] {
        let start = self.rest();
        self.0.skip_until(stop);
        self.since(start)
    }

    /// Enters an object or an array. False if it is empty.
    #[inline(always)]
    pub fn open(&mut self, start: u8, end: u8) -> Result<bool, DecodeError> {
        if !self.take(start) {
            return Err(expected(if start == b'{' { "an object" } else { "an array" }, self.rest()));
        }
        Ok(!self.take(end))
    }

    /// Passes what follows a member or an element. False if that was the last.
    #[inline(always)]
    pub fn step(&mut self, end: u8) -> Result<bool, DecodeError> {
        match self.take(b',') {
            more if more || self.take(end) => Ok(more),
            _ => Err(expected("a comma or a bracket", self.rest())),
        }
    }

    #[inline(always)]
    pub fn key(&mut self) -> Result<&'a [u8], DecodeError> {
        if self.take(b'"')
            && let key = self.string()?
            && self.take(b':')
        {
            return Ok(key);
        }
        Err(expected("a key", self.rest()))
    }

    /// The rest of a string that has been opened, with its escapes as they are written.
    #[inline(always)]
    fn string(&mut self) -> Result<&'a [u8], DecodeError> {
        let start = self.rest();
        let mut text = self.take_until(|byte| byte == b'"' || byte == b'\\');
        if !self.take_adjacent(b'"') {
            (text, *self) = escaped(start)?;
        }
        Ok(text)
    }

    /// A string's or a number's characters, as they are written. Empty for any other value.
    #[inline(always)]
    pub fn text(&mut self) -> Result<&'a [u8], DecodeError> {
        if self.take(b'"') {
            return self.string();
        }
        *self = match self.rest() {
            [b'-' | b'0'..=b'9', ..] => return Ok(self.take_until(|byte| !NUMERIC[usize::from(byte)])),
            [b't', b'r', b'u', b'e', rest @ ..] | [b'f', b'a', b'l', b's', b'e', rest @ ..] => {
                Json::new(rest)
            }
            other => pass(other, DEEPEST)?,
        };
        Ok(&[])
    }

    #[inline(always)]
    pub fn skip(&mut self) -> Result<(), DecodeError> {
        self.text().map(drop)
    }

    /// A number, bare or in a string.
    #[inline(always)]
    pub fn decimal(&mut self) -> Result<Option<Decimal>, DecodeError> {
        let start = self.rest();
        let quoted = self.take(b'"');
        if let Some((number, rest)) = leading_decimal(self.rest()) {
            *self = Json::new(rest);
            if !quoted || self.take_adjacent(b'"') {
                return Ok(Some(number));
            }
        }
        *self = pass(start, DEEPEST)?;
        Ok(None)
    }

    #[inline(always)]
    pub fn integer(&mut self) -> Result<Option<u64>, DecodeError> {
        self.peek();
        let number;
        (number, *self) = match leading_integer(self.rest()) {
            Some((_, [b'.' | b'e' | b'E', ..])) | None => (None, pass(self.rest(), DEEPEST)?),
            Some((number, rest)) => (Some(number), Json::new(rest)),
        };
        Ok(number)
    }

    #[inline(always)]
    pub fn boolean(&mut self) -> Result<Option<bool>, DecodeError> {
        let first = self.peek();
        self.skip()?;
        Ok(matches!(first, Some(b't' | b'f')).then_some(first == Some(b't')))
    }

    /// Calls `each` at the start of every element.
    #[inline(always)]
    pub fn elements(
        &mut self,
        mut each: impl FnMut(&mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let mut more = self.open(b'[', b']')?;
        while more {
            each(self)?;
            more = self.step(b']')?;
        }
        Ok(())
    }
}

static NUMERIC: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0_u8);
    while byte < 128 {
        table[byte as usize] = matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E');
        byte += 1;
    }
    table
};

/// Venues seldom send any.
#[cold]
fn past_spaces(start: &[u8]) -> Json<'_> {
    let mut json = Json::new(start);
    json.0.skip_until(|byte| byte > b' ');
    json
}

#[cold]
fn escaped(start: &[u8]) -> Result<(&[u8], Json<'_>), DecodeError> {
    let (mut json, mut text) = (Json::new(start), &[][..]);
    json.0.str_bytes(&mut text).map_err(|_| expected("the end of a string", start))?;
    Ok((text, json))
}

/// The place after the value at `start`. hifijson's own skipping has no bound on its recursion.
#[cold]
fn pass(start: &[u8], depth: u8) -> Result<Json<'_>, DecodeError> {
    let mut json = Json::new(start);
    let (opening, end) = match json.peek() {
        Some(b'[') => (b'[', b']'),
        Some(b'{') => (b'{', b'}'),
        Some(b'"' | b'-' | b'0'..=b'9') => return json.skip().map(|()| json),
        _ => return json.0.null_or_bool().map(|_| json).ok_or_else(|| expected("a value", start)),
    };
    let depth =
        depth.checked_sub(1).ok_or_else(|| undecodable(format_args!("it nests deeper than {DEEPEST}")))?;
    let mut more = json.open(opening, end)?;
    while more {
        if opening == b'{' {
            json.key()?;
        }
        json = pass(json.rest(), depth)?;
        more = json.step(end)?;
    }
    Ok(json)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    type Found = (Option<Decimal>, Option<u64>, Option<bool>);

    fn read(text: &str) -> Result<Found, DecodeError> {
        let (mut json, mut found) = (Json::new(text.as_bytes()), Found::default());
        members!(json {
            b"price" => found.0 = json.decimal()?,
            b"id" => found.1 = json.integer()?,
            b"maker" => found.2 = json.boolean()?,
        });
        Ok(found)
    }

    fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            r#"[a"\\,:}\]\n가]{0,6}"#.prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec(("id|price|\"", inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn fields_are_found_in_any_order_and_spacing_among_unknown_ones(
            members in prop::collection::vec((r#"[x"\\]{0,3}"#, any_value()), 0..5).prop_flat_map(|mut members| {
                let known = [("price", "-12.50".into()), ("id", 801.into()), ("maker", false.into())];
                members.extend(known.map(|(key, value)| (key.to_owned(), value)));
                Just(members).prop_shuffle()
            }),
            space in "[ \t\r\n]{0,2}",
        ) {
            let member = |(key, value): &(String, Value)| format!("{space}{}{space}:{space}{value:#}{space}", Value::from(&key[..]));
            let text = format!("{space}{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(","));
            prop_assert_eq!(read(&text).unwrap(), (Some(Decimal::new(-1250, 2)), Some(801), Some(false)));
            for end in (0..text.len()).filter(|end| text.is_char_boundary(*end)) {
                prop_assert!(read(&text[..end]).is_err());
            }
        }
    }

    #[test]
    fn a_value_of_another_type_is_missing_and_never_misread() {
        for value in [r#""12x""#, r#""1 ""#, "null", "[1]", r#"{"id":1}"#, &"9".repeat(40)] {
            let text = format!(r#"{{"price":{value},"id":{value},"maker":{value}}}"#);
            assert_eq!(read(&text).unwrap(), (None, None, None), "{value}");
        }
        for value in ["1.5", "1e3", "-1"] {
            assert_eq!(read(&format!(r#"{{"id":{value}}}"#)).unwrap().1, None, "{value}");
        }
    }

    #[test]
    fn endless_nesting_is_refused() {
        let error = read(&format!(r#"{{"x":{}"#, "[".repeat(1_000_000))).unwrap_err();
        assert!(error.0.contains("nests deeper than 128"));
    }
}
