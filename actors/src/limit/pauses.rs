//! Throttles and bans: who must stay silent, until when, and who goes first afterwards.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backoff::doubling;
use crate::time::Time;

/// No venue bans for longer. A stated wait of twice this is garbled, and counts as none.
const LONGEST: Duration = Duration::from_secs(3 * 86_400);
/// A ban within this time of the last one is a repeat.
const BAN_REMEMBERED: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pause {
    until: Time,
    /// The latest ban's end, and how many bans in a row it makes. A mere throttle has none.
    ban: Option<(Time, u32)>,
}

impl Pause {
    pub fn merge(self, other: Pause) -> Pause {
        Pause { until: self.until.max(other.until), ban: self.ban.max(other.ban) }
    }

    fn recent_ban(self, now: Time) -> Option<(Time, u32)> {
        self.ban.filter(|(end, _)| now < *end + BAN_REMEMBERED)
    }

    pub fn is_remembered(self, now: Time) -> bool {
        now < self.until || self.recent_ban(now).is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Probe {
    Needed,
    Out(u64),
    Passed,
}

/// Pauses by key: a scope such as `ip`, or a meter such as `ip/ticker`.
#[derive(Debug, Default)]
pub(super) struct Pauses(BTreeMap<String, (Pause, Probe)>);

impl Pauses {
    pub fn merge(&mut self, key: &str, pause: Pause) {
        let none = (Pause { ban: None, ..pause }, Probe::Passed);
        let (known, probe) = self.0.entry(key.to_owned()).or_insert(none);
        if pause.ban > known.ban {
            *probe = Probe::Needed;
        }
        *known = known.merge(pause);
    }

    /// Starts or extends a pause, and returns its end. A ban of unstated length doubles `usual`.
    pub fn impose(
        &mut self,
        key: &str,
        ban: bool,
        stated: Option<Duration>,
        usual: Duration,
        now: Time,
    ) -> Time {
        let earlier = self.0.get(key).and_then(|(pause, _)| pause.recent_ban(now));
        // Replies that were already on their way tell of the same ban.
        let repeat = earlier.map_or(1, |(end, bans)| bans.saturating_add(u32::from(end <= now)));
        let bans = if ban { repeat } else { 0 };
        let stated = stated.filter(|wait| *wait < 2 * LONGEST);
        let until = now + stated.unwrap_or(doubling(usual, LONGEST, bans)).min(LONGEST);
        self.merge(key, Pause { until, ban: ban.then_some((until, bans)) });
        self.until([key], now).unwrap_or(until)
    }

    /// The end of the longest pause in force on any of these keys.
    pub fn until<'a>(&self, keys: impl IntoIterator<Item = &'a str>, now: Time) -> Option<Time> {
        keys.into_iter()
            .filter_map(|key| self.0.get(key))
            .map(|(pause, _)| pause.until)
            .filter(|end| *end > now)
            .max()
    }

    /// Each pause in force: its key, whether it is a ban, and the time left.
    pub fn in_force(&self, now: Time) -> impl Iterator<Item = (&str, bool, Duration)> {
        let in_force = self.0.iter().filter(move |(_, (pause, _))| pause.until > now);
        in_force.map(move |(key, (pause, _))| {
            (key.as_str(), pause.ban.is_some_and(|(end, _)| end > now), pause.until - now)
        })
    }

    /// Whether a ban has ended and the one call that tests it has not yet come back.
    pub fn awaits_probe<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> bool {
        keys.into_iter().any(|key| matches!(self.0.get(key), Some((_, Probe::Out(_)))))
    }

    pub fn granted<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>, ticket: u64) {
        for key in keys {
            if let Some((_, probe @ Probe::Needed)) = self.0.get_mut(key) {
                *probe = Probe::Out(ticket);
            }
        }
    }

    pub fn settled(&mut self, ticket: u64, answered: bool) {
        for (_, probe) in self.0.values_mut().filter(|(_, probe)| *probe == Probe::Out(ticket)) {
            *probe = if answered { Probe::Passed } else { Probe::Needed };
        }
    }

    pub fn remembered(&mut self, now: Time) -> BTreeMap<String, Pause> {
        self.0.retain(|_, (pause, _)| pause.is_remembered(now));
        self.0.iter().map(|(key, (pause, _))| (key.clone(), *pause)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttle_after_a_ban_is_no_ban_and_does_not_keep_the_ban_in_mind() {
        let (mut pauses, minute) = (Pauses::default(), Duration::from_secs(60));
        let at = |minutes| Time(0) + minute * minutes;
        assert_eq!(pauses.impose("ip", true, None, minute, at(0)), at(1));
        assert_eq!(pauses.impose("ip", true, None, minute, at(1)), at(3));
        pauses.granted(["ip"], 1);
        pauses.settled(1, true);

        pauses.impose("ip", false, None, minute, at(50));
        assert_eq!(Vec::from_iter(pauses.in_force(at(50))), [("ip", false, minute)]);
        pauses.granted(["ip"], 2);
        assert!(!pauses.awaits_probe(["ip"]));
        assert_eq!(pauses.impose("ip", true, None, minute, at(70)), at(71));
    }
}
