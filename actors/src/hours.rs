//! When a market trades, whatever this host's time zone.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::backoff::doubling;

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DAY: i64 = 86_400;
/// The last trades and the last candle come a little after the bell.
const LINGER: i64 = 60;
/// A closed venue that fails this many dials in a row is taken to be down for maintenance.
const EAGER_DIALS: u32 = 4;
const LONGEST_CLOSED_WAIT: Duration = Duration::from_secs(900);
/// From this long before the open, dials follow the usual backoff again.
const READY_BEFORE: Duration = Duration::from_secs(120);

/// A weekly timetable, written as `Mon-Fri 09:00-15:30 +09:00`, or `always`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Hours(Option<Week>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Week {
    /// The first and last day, from 0 for Monday.
    days: (i64, i64),
    /// Seconds after local midnight.
    session: (i64, i64),
    /// Seconds ahead of UTC.
    offset: i64,
}

fn seconds(clock: &str) -> Option<i64> {
    let (hour, minute) = clock.split_once(':')?;
    let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
    Some(i64::from(hour) * 3600 + i64::from(minute) * 60).filter(|seconds| minute < 60 && *seconds <= DAY)
}

fn week(text: &str) -> Option<Week> {
    let [days, session, offset] = text.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let day = |name: &str| (0..).zip(DAYS).find(|(_, day)| *day == name).map(|(number, _)| number);
    let ((first, last), (open, close)) =
        (days.split_once('-').unwrap_or((days, days)), session.split_once('-')?);
    let offset = match offset.split_at_checked(1)? {
        ("+", clock) => seconds(clock)?,
        ("-", clock) => -seconds(clock)?,
        _ => return None,
    };
    Some(Week { days: (day(first)?, day(last)?), session: (seconds(open)?, seconds(close)?), offset })
        .filter(|week| week.days.0 <= week.days.1 && week.session.0 < week.session.1)
}

impl FromStr for Hours {
    type Err = String;
    fn from_str(text: &str) -> Result<Hours, String> {
        match text.trim().to_lowercase().as_str() {
            "always" => Ok(Hours(None)),
            lower => week(lower).map(|week| Hours(Some(week))).ok_or_else(|| {
                format!(
                    "{text:?} is no timetable; write \"always\", or one like \"Mon-Fri 09:00-15:30 +09:00\""
                )
            }),
        }
    }
}

impl TryFrom<String> for Hours {
    type Error = String;
    fn try_from(text: String) -> Result<Hours, String> {
        text.parse()
    }
}

impl Hours {
    /// Zero while the market is open.
    fn opens_in(self, now: Timestamp) -> Duration {
        let Some(Week { days, session, offset }) = self.0 else { return Duration::ZERO };
        let local = now.as_second() + offset;
        let today = local.div_euclid(DAY);
        // The epoch was a Thursday.
        let trades = |day: &i64| (days.0..=days.1).contains(&(day + 3).rem_euclid(7));
        let next = (today - 1..today + 8).filter(trades).find(|day| local < day * DAY + session.1 + LINGER);
        Duration::from_secs(next.map_or(0, |day| day * DAY + session.0 - local).max(0).unsigned_abs())
    }

    pub(crate) fn is_open(self, now: Timestamp) -> bool {
        self.opens_in(now).is_zero()
    }

    /// Stretches the `usual` wait before a dial while the market is closed, but never past its opening.
    pub(crate) fn redial_wait(self, usual: Duration, failures: u32, now: Timestamp) -> Duration {
        if failures <= EAGER_DIALS {
            return usual;
        }
        let stretched = doubling(usual, LONGEST_CLOSED_WAIT, failures - EAGER_DIALS);
        stretched.min(self.opens_in(now).saturating_sub(READY_BEFORE)).max(usual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timetable_is_read_in_its_own_zone() {
        let hours: Hours = "Mon-Fri 08:30-15:30 +09:00".parse().unwrap();
        for (time, open) in [
            ("2027-01-08T06:30:59Z", true),
            ("2027-01-08T06:31:00Z", false),
            ("2027-01-09T01:00:00Z", false),
            ("2027-01-10T23:29:59Z", false),
            ("2027-01-10T23:30:00Z", true),
        ] {
            assert_eq!(hours.is_open(time.parse().unwrap()), open, "{time}");
        }
    }

    #[test]
    fn nonsense_is_no_timetable() {
        for text in
            ["", "Mon-Fri 09:00-15:30", "Fri-Mon 09:00-15:30 +09:00", "Mon 15:00-09:00 +09:00", "a b é"]
        {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }
}
