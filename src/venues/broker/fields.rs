//! Reading the brokers' JSON, in which a number may be a string, padded, signed or left out.

use moorline_actors::venue::{leading_decimal, parse_decimal};
use rust_decimal::Decimal;
use serde_json::Value;

/// A figure without its signs, which on a price are a direction.
#[inline(always)]
pub(in crate::venues) fn magnitude(text: &[u8]) -> Option<Decimal> {
    let digits = &text[text.iter().position(|byte| !matches!(byte, b' ' | b'+' | b'-'))?..];
    match leading_decimal(digits)? {
        (figure, rest) if rest.trim_ascii_end().is_empty() => {
            Some(if figure.scale() > 0 { figure.normalize() } else { figure })
        }
        _ => without_commas(digits),
    }
}

#[cold]
fn without_commas(digits: &[u8]) -> Option<Decimal> {
    parse_decimal(&Vec::from_iter(digits.trim_ascii_end().iter().copied().filter(|byte| *byte != b',')))
}

pub(in crate::venues) trait Fields {
    /// A member without its padding; empty if it is missing or no string.
    fn text(&self, name: &str) -> &str;

    /// A member's magnitude.
    fn figure(&self, name: &str) -> Option<Decimal>;

    /// The same, with its sign.
    fn signed(&self, name: &str) -> Option<Decimal>;

    fn whole(&self, name: &str) -> Option<u64> {
        self.figure(name)?.try_into().ok()
    }

    /// Zero for a member that is left out or blank, and `None` for one that cannot be read.
    fn figure_or_zero(&self, name: &str) -> Option<Decimal>;

    /// A list's rows. Brokers leave out a list that is empty.
    fn rows(&self, name: &str) -> &[Value];
}

impl Fields for Value {
    fn text(&self, name: &str) -> &str {
        self[name].as_str().unwrap_or_default().trim()
    }

    fn figure(&self, name: &str) -> Option<Decimal> {
        match &self[name] {
            Value::String(text) => magnitude(text.as_bytes()),
            Value::Number(number) => magnitude(number.to_string().as_bytes()),
            _ => None,
        }
    }

    fn signed(&self, name: &str) -> Option<Decimal> {
        let negative =
            self.text(name).starts_with('-') || self[name].as_f64().is_some_and(f64::is_sign_negative);
        self.figure(name).map(|figure| if negative { (-figure).normalize() } else { figure })
    }

    fn figure_or_zero(&self, name: &str) -> Option<Decimal> {
        let is_blank = !self[name].is_number() && self.text(name).is_empty();
        if is_blank { Some(Decimal::ZERO) } else { self.figure(name) }
    }

    fn rows(&self, name: &str) -> &[Value] {
        self[name].as_array().map_or(&[], Vec::as_slice)
    }
}
