//! Exact decimals from a venue's digits.

use rust_decimal::Decimal;

/// Reads `-12.50` or `9.9E-7` exactly. `None` if it is no number or needs more than 96 bits.
#[inline]
pub fn parse_decimal(text: &[u8]) -> Option<Decimal> {
    let (negative, digits) = match text {
        [b'-', rest @ ..] => (true, rest),
        _ => (false, text),
    };
    let (mut mantissa, whole) = append_digits(0, digits)?;
    let (mut scale, mut rest) = (0_i64, &digits[whole..]);
    if let [b'.', fraction @ ..] = rest {
        let (value, count) = append_digits(mantissa, fraction)?;
        (mantissa, scale, rest) = (value, count as i64, &fraction[count..]);
    }
    match rest {
        _ if whole == 0 && scale == 0 => return None,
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
    let word = |index: u32| (mantissa >> (32 * index)) as u32;
    Some(Decimal::from_parts(word(0), word(1), word(2), negative, scale as u32))
}

/// Appends the leading digits of `text` to `value`, and counts them.
#[inline]
fn append_digits(mut value: u128, text: &[u8]) -> Option<(u128, usize)> {
    let mut count = 0;
    // Eighteen digits at a time fit 64 bits, which are much quicker to multiply than 128.
    for piece in text.chunks(18) {
        let (mut part, mut shift, before) = (0_u64, 1_u64, count);
        for digit in piece.iter().map(|byte| byte.wrapping_sub(b'0')).take_while(|digit| *digit <= 9) {
            (part, shift, count) = (part * 10 + u64::from(digit), shift * 10, count + 1);
        }
        value = value.checked_mul(shift.into())?.checked_add(part.into())?;
        if count - before < 18 {
            break;
        }
    }
    Some((value, count))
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
