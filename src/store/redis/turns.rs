//! The line in which processes wait when they keep changing one record at once.
//!
//! A change is optimistic: it is thrown away if the record has changed since it was read. A distant host would lose
//! every such race to a near one. So the loser takes a place in line, and nobody writes ahead of an earlier place.
//! The line is only for fairness. A place lapses within a few round trips, and the older release ignores it.

use std::collections::HashMap;
use std::time::Duration;

/// How long a place is kept beyond the round trips that its holder needs.
const MARGIN: Duration = Duration::from_millis(50);

/// One process's place, in microseconds on Redis's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Turn {
    pub since: i64,
    pub until: i64,
}

impl Turn {
    /// A place that was taken at `since`, and that is renewed at `now`.
    pub fn new(since: i64, now: i64, round_trip: Duration) -> Turn {
        Turn { since, until: now + (3 * round_trip + MARGIN).as_micros() as i64 }
    }

    pub fn text(self) -> String {
        format!("{} {}", self.since, self.until)
    }

    fn parse(text: &str) -> Option<Turn> {
        let (since, until) = text.split_once(' ')?;
        Some(Turn { since: since.parse().ok()?, until: until.parse().ok()? })
    }
}

/// Each process's place as it is stored, by the process's name.
pub(super) struct Line(pub HashMap<String, String>);

impl Line {
    /// Whether another process goes first. A process that has no place is behind all that have.
    pub fn has_someone_ahead(&self, process: &str, since: Option<i64>, now: i64) -> bool {
        let own = (since.unwrap_or(i64::MAX), process);
        let mut others = self.0.iter().filter(|(name, _)| *name != process);
        others.any(|(name, text)| {
            Turn::parse(text).is_some_and(|turn| now < turn.until && (turn.since, name.as_str()) < own)
        })
    }

    pub fn lapsed(&self, now: i64) -> impl Iterator<Item = &String> {
        let is_lapsed = move |text: &String| Turn::parse(text).is_none_or(|turn| turn.until <= now);
        self.0.iter().filter(move |(_, text)| is_lapsed(text)).map(|(name, _)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_place_goes_first_until_it_lapses() {
        let places = [("far", Turn { since: 10, until: 500 }), ("near", Turn { since: 20, until: 900 })];
        let line = Line(places.iter().map(|(name, turn)| (name.to_string(), turn.text())).collect());
        assert!(!line.has_someone_ahead("far", Some(10), 100));
        assert!(line.has_someone_ahead("near", Some(20), 100));
        assert!(!line.has_someone_ahead("near", Some(20), 500));
        assert!(line.has_someone_ahead("newcomer", None, 500));
        assert_eq!(Vec::from_iter(line.lapsed(500)), ["far"]);
    }
}
