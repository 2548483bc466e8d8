//! When a market trades, whatever this host's time zone.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use serde::Deserialize;
use serde_json::Value;

use crate::backoff::doubling;
use crate::topic::{Channel, Topic};

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DAY: i64 = 86_400;
const ADVICE: &str =
    "write \"always\", a session like \"Mon-Fri 09:00-15:30 Asia/Seoul\", or a list of sessions";
/// The last trades and the last candle come a little after the bell.
const LINGER: i64 = 60;
/// A closed venue that fails this many dials in a row is taken to be down for maintenance.
const EAGER_DIALS: u32 = 4;
const LONGEST_CLOSED_WAIT: Duration = Duration::from_secs(900);
/// From this long before the open, dials follow the usual backoff again.
const READY_BEFORE: Duration = Duration::from_secs(120);

/// A weekly timetable: `always`, a session such as `Mon-Fri 09:00-15:30 Asia/Seoul`, or a list of sessions.
///
/// A session's days are those on which it opens, so `Mon-Fri 22:30-05:00 +09:00` ends on Saturday morning.
/// A zone that is given by name follows its summer time.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Hours {
    /// Empty for a market that never closes.
    sessions: Vec<Session>,
    raw: Vec<RawHours>,
}

/// The hours of some raw streams, which carry another market than the venue's usual one.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RawHours {
    /// How the streams' names begin.
    streams: Vec<String>,
    hours: Hours,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Session {
    /// The first and last day on which it opens, from 0 for Monday. They may wrap round the week's end.
    days: (i64, i64),
    /// Seconds on the zone's clock after the midnight before it opens.
    open: i64,
    close: i64,
    zone: TimeZone,
}

fn seconds(clock: &str) -> Option<i64> {
    let (hour, minute) = clock.split_once(':')?;
    let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
    Some(i64::from(hour) * 3600 + i64::from(minute) * 60).filter(|seconds| minute < 60 && *seconds <= DAY)
}

fn day_number(name: &str) -> Option<i64> {
    (0..).zip(DAYS).find(|(_, day)| day.eq_ignore_ascii_case(name)).map(|(number, _)| number)
}

fn zone(name: &str) -> Option<TimeZone> {
    let offset = match name.split_at_checked(1)? {
        ("+", clock) => seconds(clock)?,
        ("-", clock) => -seconds(clock)?,
        // The host's rules may be newer than ours. Windows and small containers have none.
        _ => return TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)).ok(),
    };
    Offset::from_seconds(offset.try_into().ok()?).ok().map(TimeZone::fixed)
}

impl Session {
    fn parse(text: &str) -> Result<Session, String> {
        let malformed = || format!("{text:?} is no session; {ADVICE}");
        let [days, span, name] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let (first, last) = days.split_once('-').unwrap_or((days, days));
        let days = day_number(first).zip(day_number(last)).ok_or_else(malformed)?;
        let span = span.split_once('-').and_then(|(open, close)| seconds(open).zip(seconds(close)));
        let (open, close) = span.filter(|(open, _)| *open < DAY).ok_or_else(malformed)?;
        let zone = zone(name).ok_or_else(|| {
            format!("{name:?} is no time zone; write a name like America/New_York, or an offset like +09:00")
        })?;
        Ok(Session { days, open, close: if close > open { close } else { close + DAY }, zone })
    }

    /// What the zone's clock reads, as seconds since its 1970 began.
    fn local(&self, now: Timestamp) -> i64 {
        now.as_second() + i64::from(self.zone.to_offset(now).seconds())
    }

    /// The local midnights of the days on which it opens, from two days before `local` to a week after.
    fn midnights(&self, local: i64) -> impl Iterator<Item = i64> {
        let (first, last) = self.days;
        let today = local.div_euclid(DAY);
        // The epoch was a Thursday.
        let opens = move |day: &i64| (day + 3 - first).rem_euclid(7) <= (last - first).rem_euclid(7);
        (today - 2..today + 8).filter(opens).map(|day| day * DAY)
    }

    fn is_open(&self, now: Timestamp) -> bool {
        let local = self.local(now);
        self.midnights(local).any(|midnight| (self.open..self.close + LINGER).contains(&(local - midnight)))
    }

    fn next_opening(&self, now: Timestamp) -> Option<Timestamp> {
        let local = self.local(now);
        let opening =
            self.midnights(local).map(|midnight| midnight + self.open).find(|open| *open > local)?;
        self.zone.to_timestamp(Offset::UTC.to_datetime(Timestamp::from_second(opening).ok()?)).ok()
    }
}

impl FromStr for Hours {
    type Err = String;
    fn from_str(text: &str) -> Result<Hours, String> {
        Value::from(text).try_into()
    }
}

impl TryFrom<Value> for Hours {
    type Error = String;
    fn try_from(given: Value) -> Result<Hours, String> {
        let texts = match given {
            Value::String(text) if text.trim().eq_ignore_ascii_case("always") => return Ok(Hours::default()),
            Value::Array(texts) if !texts.is_empty() => texts,
            other => vec![other],
        };
        let session = |text: &Value| Session::parse(text.as_str().ok_or(ADVICE)?);
        Ok(Hours { sessions: texts.iter().map(session).collect::<Result<_, _>>()?, raw: Vec::new() })
    }
}

impl Hours {
    /// Whether the market never closes.
    pub fn is_always(&self) -> bool {
        self.sessions.is_empty()
    }

    pub(crate) fn with_raw(&self, raw: &[RawHours]) -> Hours {
        Hours { sessions: self.sessions.clone(), raw: raw.to_vec() }
    }

    /// The hours of one topic's market.
    pub(crate) fn of(&self, topic: &Topic) -> &Hours {
        let covers = |raw: &&RawHours| {
            topic.channel == Channel::Raw && raw.streams.iter().any(|start| topic.symbol.starts_with(start))
        };
        self.raw.iter().find(covers).map_or(self, |raw| &raw.hours)
    }

    /// The hours in which any of the topics' markets trades.
    pub(crate) fn of_any<'a>(&self, topics: impl IntoIterator<Item = &'a Topic>) -> Hours {
        let mut sessions = Vec::new();
        for hours in topics.into_iter().map(|topic| self.of(topic)) {
            if hours.is_always() {
                return Hours::default();
            }
            for session in &hours.sessions {
                if !sessions.contains(session) {
                    sessions.push(session.clone());
                }
            }
        }
        Hours {
            sessions: if sessions.is_empty() { self.sessions.clone() } else { sessions },
            raw: Vec::new(),
        }
    }

    pub(crate) fn is_open(&self, now: Timestamp) -> bool {
        self.is_always() || self.sessions.iter().any(|session| session.is_open(now))
    }

    /// Zero while the market is open.
    fn opens_in(&self, now: Timestamp) -> Duration {
        let openings = self.sessions.iter().filter_map(|session| session.next_opening(now));
        let next = openings.min().filter(|_| !self.is_open(now));
        next.and_then(|next| next.duration_since(now).try_into().ok()).unwrap_or_default()
    }

    /// Stretches the `usual` wait before a dial while the market is closed, but never past its opening.
    pub(crate) fn redial_wait(&self, usual: Duration, failures: u32, now: Timestamp) -> Duration {
        if failures <= EAGER_DIALS {
            return usual;
        }
        let stretched = doubling(usual, LONGEST_CLOSED_WAIT, failures - EAGER_DIALS);
        stretched.min(self.opens_in(now).saturating_sub(READY_BEFORE)).max(usual)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_session_is_read_in_its_own_zone_and_may_cross_midnight() {
        let seoul = "Mon-Fri 08:30-15:30 +09:00";
        let night = "Mon-Fri 22:30-05:00 Asia/Seoul";
        let new_york = "Mon-Fri 09:30-16:00 America/New_York";
        for (hours, time, open) in [
            (seoul, "2027-01-08T06:30:59Z", true),
            (seoul, "2027-01-08T06:31:00Z", false),
            (seoul, "2027-01-09T01:00:00Z", false),
            (seoul, "2027-01-10T23:29:59Z", false),
            (seoul, "2027-01-10T23:30:00Z", true),
            (night, "2027-01-09T04:59:00+09:00", true),
            (night, "2027-01-09T23:00:00+09:00", false),
            (night, "2027-01-11T04:00:00+09:00", false),
            ("Sun-Thu 18:00-17:00 utc", "2027-01-10T18:00:00Z", true),
            ("Sun-Thu 18:00-17:00 utc", "2027-01-08T18:00:00Z", false),
            // Summer time begins on the Sunday between these.
            (new_york, "2027-03-12T22:45:00+09:00", false),
            (new_york, "2027-03-13T05:45:00+09:00", true),
            (new_york, "2027-03-15T22:45:00+09:00", true),
            (new_york, "2027-03-16T05:45:00+09:00", false),
        ] {
            assert_eq!(
                hours.parse::<Hours>().unwrap().is_open(time.parse().unwrap()),
                open,
                "{hours} at {time}"
            );
        }
    }

    #[test]
    fn zones_are_known_on_a_host_that_has_none() {
        assert!(TimeZoneDatabase::bundled().get("America/New_York").is_ok());
    }

    #[test]
    fn a_socket_is_in_hours_while_any_of_its_topics_is() {
        let raw = json!([{ "streams": ["US"], "hours": "Mon-Fri 04:00-20:00 America/New_York" }]);
        let seoul: Hours = "Mon-Fri 08:00-20:00 Asia/Seoul".parse().unwrap();
        let hours = seoul.with_raw(&serde_json::from_value::<Vec<RawHours>>(raw).unwrap());
        let typed = Topic { channel: Channel::Trades, symbol: "US1" };
        let night = "2027-01-09T03:00:00+09:00".parse().unwrap();
        let usual = Duration::from_secs(30);
        let wait = |topics: &[Topic]| hours.of_any(topics).redial_wait(usual, 20, night);
        assert_eq!(wait(&[typed, Topic::raw("KR:1")]), LONGEST_CLOSED_WAIT);
        assert_eq!(wait(&[typed, Topic::raw("US:1")]), usual);
    }

    proptest! {
        #[test]
        fn a_closed_market_opens_just_when_it_is_said_to(minute in 0_i64..2 * 366 * 1440) {
            let sessions = json!(["Mon-Fri 09:00-15:30 Asia/Seoul", "Sun-Thu 20:00-04:00 America/New_York"]);
            let hours = Hours::try_from(sessions).unwrap();
            let now = Timestamp::from_second(1_798_761_600 + minute * 60).unwrap();
            let wait = hours.opens_in(now);
            prop_assert!(hours.is_open(now + wait));
            prop_assert!(wait.is_zero() || !hours.is_open(now + wait - Duration::from_secs(1)));
        }
    }

    #[test]
    fn nonsense_is_no_timetable() {
        for text in
            ["", "Mon-Fri 09:00-15:30", "Mon 24:00-09:00 +09:00", "Mon 09:00-15:00 Mars/Base", "a b é"]
        {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }
}
