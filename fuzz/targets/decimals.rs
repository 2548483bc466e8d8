//! Our decimal parser, against `rust_decimal`'s.
#![no_main]

use moorline::Decimal;
use moorline::venue::parse_decimal;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (ours, text) = (parse_decimal(input), String::from_utf8_lossy(input));
    // Theirs also takes `+` and `_`.
    if text.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && let Ok(theirs) = Decimal::from_str_exact(&text)
    {
        assert_eq!(ours, Some(theirs), "{text}");
    }
    // Forms that theirs refuses are checked roughly.
    if let Some(ours) = ours {
        let [ours, theirs] = [&*ours.to_string(), &text].map(|text| text.parse::<f64>().unwrap());
        assert_eq!(ours, theirs, "{text}");
    }
});
