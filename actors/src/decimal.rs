//! Exact decimals from a venue's digits.

use rust_decimal::Decimal;

/// Any number of this many digits fits 64 bits.
const SHORT: usize = 19;
const EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);
const TENS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// Reads `-12.50` or `9.9E-7` exactly. `None` if it is no number or needs more than 96 bits.
#[inline]
pub fn parse_decimal(text: &[u8]) -> Option<Decimal> {
    leading_decimal(text).filter(|(_, rest)| rest.is_empty()).map(|(number, _)| number)
}

/// The same for a text that only begins with the number. Also returns what follows it.
#[inline(always)]
pub fn leading_decimal(text: &[u8]) -> Option<(Decimal, &[u8])> {
    let (mut low, mut rest) = append_digits(0, text);
    let (whole, mut scale) = (text.len() - rest.len(), 0);
    if let [b'.', fraction @ ..] = rest {
        (low, rest) = append_digits(low, fraction);
        scale = fraction.len() - rest.len();
    }
    // Plain words stay in registers. A `Decimal` from `widen` would be stored in quarters and loaded whole, which stalls.
    let (mut high, mut negative) = (0, false);
    if whole == 0 || whole + scale > SHORT || matches!(rest, [b'e' | b'E', ..]) {
        let mantissa;
        (negative, mantissa, scale, rest) = widen(text, scale, rest)?;
        (low, high) = (mantissa as u64, (mantissa >> 64) as u32);
    }
    Some((Decimal::from_parts(low as u32, (low >> 32) as u32, high, negative, scale as u32), rest))
}

/// The whole number that a text begins with, and what follows it. `None` past 19 digits.
#[inline(always)]
pub fn leading_integer(text: &[u8]) -> Option<(u64, &[u8])> {
    let (number, rest) = append_digits(0, text);
    (1..=SHORT).contains(&(text.len() - rest.len())).then_some((number, rest))
}

/// Writes the digits that `text` begins with after those of `number`, eight at a time. It wraps around.
#[inline(always)]
fn append_digits(mut number: u64, mut text: &[u8]) -> (u64, &[u8]) {
    loop {
        let bytes = match text.first_chunk() {
            Some(bytes) => u64::from_le_bytes(*bytes),
            None => text.iter().rfold(0, |bytes, byte| bytes << 8 | u64::from(*byte)),
        };
        // Each digit becomes its value. Any other byte is above 9, and so reaches its top bit.
        let values = bytes ^ (EACH_BYTE * u64::from(b'0'));
        let others = (values | values.wrapping_add(EACH_BYTE * (0x80 - 10))) & (EACH_BYTE * 0x80);
        if others != 0 {
            let count = others.trailing_zeros() / 8;
            let last = join(values << 8 << (56 - 8 * count));
            return (number.wrapping_mul(TENS[count as usize]).wrapping_add(last), &text[count as usize..]);
        }
        (number, text) = (number.wrapping_mul(TENS[8]).wrapping_add(join(values)), &text[8..]);
        if !text.first().is_some_and(u8::is_ascii_digit) {
            return (number, text);
        }
    }
}

/// Joins eight digits, the first in the lowest byte, into numbers of two, of four, and of eight.
#[inline(always)]
fn join(ones: u64) -> u64 {
    let twos = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The sign, mantissa and scale of a number with a sign, an exponent, or more digits than 64 bits hold.
#[cold]
fn widen<'a>(text: &'a [u8], scale: usize, mut rest: &'a [u8]) -> Option<(bool, u128, usize, &'a [u8])> {
    if let [b'-', positive @ ..] = text {
        let (number, rest) = leading_decimal(Some(positive).filter(|text| !text.starts_with(b"-"))?)?;
        return Some((true, number.mantissa().unsigned_abs(), number.scale() as usize, rest));
    }
    let digits = &text[..text.len() - rest.len()];
    let mut digits = digits.iter().filter(|byte| **byte != b'.').map(|digit| u128::from(digit - b'0'));
    let first = digits.next()?;
    let mut mantissa = digits.try_fold(first, |sum, digit| sum.checked_mul(10)?.checked_add(digit))?;
    let mut scale = i16::try_from(scale).ok()?;
    if let [b'e' | b'E', signed @ ..] = rest {
        let exponent;
        (exponent, rest) =
            leading_integer(if let [b'+' | b'-', bare @ ..] = signed { bare } else { signed })?;
        let exponent = i16::try_from(exponent).ok()?;
        scale = scale.checked_add(if signed.starts_with(b"-") { exponent } else { -exponent })?;
    }
    if scale < 0 {
        (mantissa, scale) = (mantissa.checked_mul(10_u128.checked_pow(scale.unsigned_abs().into())?)?, 0);
    }
    let mut scale = usize::from(scale.unsigned_abs());
    // Zero padding may be all that keeps the number from fitting.
    while scale > Decimal::MAX_SCALE as usize || mantissa >> 96 != 0 {
        if scale == 0 || mantissa % 10 != 0 {
            return None;
        }
        (mantissa, scale) = (mantissa / 10, scale - 1);
    }
    Some((false, mantissa, scale, rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_the_forms_that_venues_write() {
        for (text, value) in [
            ("9.9E-7", "0.00000099"),
            ("9.0E7", "90000000"),
            ("7.5e-05", "0.000075"),
            ("1e+3", "1000"),
            ("60000.10", "60000.10"),
            ("-0.5", "-0.5"),
            ("1386929.37231066771348207123", "1386929.37231066771348207123"),
        ] {
            assert_eq!(parse_decimal(text.as_bytes()).unwrap().to_string(), value);
        }
    }

    #[test]
    fn refuses_what_it_cannot_hold_exactly() {
        let forty = "1234567890".repeat(4);
        for text in
            ["", "-", ".", "1e", "1e999", "1e-40", "1,5", "1.2.3", "NaN", &forty, &format!("0.{forty}")]
        {
            assert_eq!(parse_decimal(text.as_bytes()), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn agrees_with_rust_decimal(text in "-?[0-9]{1,14}(\\.[0-9]{1,14})?|[0-9]{17,22}\\.[0-9]{1,6}|0\\.[0-9]{17,28}") {
            prop_assert_eq!(parse_decimal(text.as_bytes()), Decimal::from_str_exact(&text).ok());
        }

        #[test]
        fn a_number_ends_at_the_first_byte_that_is_no_digit(
            digits in "[0-9]{1,19}",
            end in any::<u8>().prop_filter("part of a number", |byte| !b"0123456789.eE".contains(byte)),
            more in prop::collection::vec(any::<u8>(), 0..9),
        ) {
            let (text, number) = ([digits.as_bytes(), &[end], &more].concat(), digits.parse::<u64>().unwrap());
            let rest = &text[digits.len()..];
            prop_assert_eq!(leading_integer(&text), Some((number, rest)));
            prop_assert_eq!(leading_decimal(&text), Some((number.into(), rest)));
        }
    }
}
