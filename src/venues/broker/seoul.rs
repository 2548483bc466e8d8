//! Korean time, which is nine hours ahead of UTC all year, whatever this host's zone.

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, offset};
use jiff::{SignedDuration, Timestamp};

const ZONE: Offset = offset(9);
const DAY: i64 = 86_400;

/// An instant, as the brokers write it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::venues) struct Seoul(pub Timestamp);

/// The first `N` pairs of digits, whatever stands between them.
fn pairs<const N: usize>(text: &[u8]) -> Option<[i8; N]> {
    let mut digits =
        text.iter().filter(|byte| byte.is_ascii_digit()).map(|digit| (digit - b'0').cast_signed());
    let mut pairs = [0; N];
    for pair in &mut pairs {
        *pair = digits.next()? * 10 + digits.next()?;
    }
    Some(pairs)
}

impl Seoul {
    /// Reads `20270108153000`, with or without separators.
    pub fn parse(text: &str) -> Option<Seoul> {
        Seoul::from_pairs(pairs(text.as_bytes())?)
    }

    /// Reads `20270108` and `153000`.
    pub fn on(date: &[u8], clock: &[u8]) -> Option<Seoul> {
        let ([century, year, month, day], [hour, minute, second]) = (pairs(date)?, pairs(clock)?);
        Seoul::from_pairs([century, year, month, day, hour, minute, second])
    }

    fn from_pairs([century, year, month, day, hour, minute, second]: [i8; 7]) -> Option<Seoul> {
        let time =
            DateTime::new(i16::from(century) * 100 + i16::from(year), month, day, hour, minute, second, 0);
        ZONE.to_timestamp(time.ok()?).ok().map(Seoul)
    }

    /// The instant of this day at which the clock reads `HHMMSS`. Any further digits are dropped.
    pub fn at(self, clock: impl AsRef<[u8]>) -> Option<Seoul> {
        let [hour, minute, second] = pairs(clock.as_ref())?.map(i64::from);
        let midnight = self.0.as_second() - (self.0.as_second() + i64::from(ZONE.seconds())).rem_euclid(DAY);
        Timestamp::from_second(midnight + hour * 3600 + minute * 60 + second).ok().map(Seoul)
    }

    /// The same, on the day before if that reading is still far ahead: the time of something that has happened.
    pub fn latest(self, clock: impl AsRef<[u8]>) -> Timestamp {
        match self.at(clock) {
            Some(time) if time > self.plus(3600) => time.plus(-DAY).0,
            time => time.unwrap_or(self).0,
        }
    }

    pub fn plus(self, seconds: i64) -> Seoul {
        self.0.checked_add(SignedDuration::from_secs(seconds)).map_or(self, Seoul)
    }

    pub fn next_day(self) -> Seoul {
        self.plus(DAY)
    }

    pub fn day(self) -> Date {
        ZONE.to_datetime(self.0).date()
    }

    /// `YYYYMMDD`.
    pub fn date(self) -> String {
        ZONE.to_datetime(self.0).strftime("%Y%m%d").to_string()
    }

    /// `HHMMSS`.
    pub fn clock(self) -> String {
        ZONE.to_datetime(self.0).strftime("%H%M%S").to_string()
    }
}
