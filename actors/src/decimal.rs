//! Exact decimals from a venue's digits.

use std::num::NonZeroU128;

use rust_decimal::Decimal;

/// Reads `-12.50` or `9.9E-7` exactly. `None` if it is no number or needs more than 96 bits.
#[inline(always)]
pub fn parse_decimal(text: &[u8]) -> Option<Decimal> {
    let digits = text.strip_prefix(b"-");
    // The parts come back in registers. A `Decimal` would be written in quarters and read whole, which stalls.
    let parts = parts(digits.unwrap_or(text))?.get();
    let word = |index: u32| (parts >> (32 * index)) as u32;
    Some(Decimal::from_parts(word(0), word(1), word(2), digits.is_some(), word(3) - 1))
}

/// The mantissa in the low 96 bits, and above it the scale plus one.
fn parts(text: &[u8]) -> Option<NonZeroU128> {
    let (mut mantissa, mut point, mut end) = (0_u128, None, text.len());
    // Digits gather in 64 bits, which are much quicker to multiply than 128, for as long as they fit.
    let (mut recent, mut shift) = (0_u64, 1_u64);
    for (index, byte) in text.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => (recent, shift) = (recent * 10 + u64::from(digit), shift * 10),
            _ if *byte == b'.' && point.is_none() => point = Some(index),
            _ => {
                end = index;
                break;
            }
        }
        if shift == 10_u64.pow(18) {
            mantissa = mantissa.checked_mul(shift.into())?.checked_add(recent.into())?;
            (recent, shift) = (0, 1);
        }
    }
    mantissa = mantissa.checked_mul(shift.into())?.checked_add(recent.into())?;
    let mut scale = point.map_or(0, |point| end - point - 1) as i64;
    match &text[end..] {
        _ if end == usize::from(point.is_some()) => return None,
        [] => {}
        [b'e' | b'E', exponent @ ..] => {
            scale -= i64::from(str::from_utf8(exponent).ok()?.parse::<i16>().ok()?)
        }
        _ => return None,
    }
    if scale < 0 {
        mantissa = mantissa.checked_mul(10_u128.checked_pow(u32::try_from(-scale).ok()?)?)?;
        scale = 0;
    }
    // Zero padding may be all that keeps the number from fitting.
    while scale > i64::from(Decimal::MAX_SCALE) || mantissa >> 96 != 0 {
        if scale == 0 || mantissa % 10 != 0 {
            return None;
        }
        (mantissa, scale) = (mantissa / 10, scale - 1);
    }
    NonZeroU128::new(mantissa | (scale as u128 + 1) << 96)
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
    }
}
