//! Throttles and bans: who must stay silent, until when, and who goes first afterwards.
//!
//! | The venue answered | Other calls | Cancels |
//! |---|---|---|
//! | A throttle | Wait for its end | The same |
//! | A ban with its length | Wait for its end, and then for one probe's reply | Wait for its end |
//! | A ban with no length | Wait for our guess at its end, and then for one probe's reply | Probe one at a time |

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Lane;
use super::probes::Probes;
use crate::backoff::doubling;
use crate::time::Time;

/// No venue bans for longer. A stated wait of twice this is garbled, and counts as none.
const LONGEST: Duration = Duration::from_secs(3 * 86_400);
/// A ban within this time of the last one is a repeat.
const BAN_REMEMBERED: Duration = Duration::from_secs(3600);

/// Format 1 has only `until` and `ban`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pause {
    until: Time,
    /// The latest ban's end, and how many bans in a row it makes. A mere throttle has none.
    ban: Option<(Time, u32)>,
    /// When it ends for cancels, if that is sooner because `until` is only our guess.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cancels_until: Option<Time>,
    /// When it began, and when a reply last told of it.
    #[serde(default)]
    imposed: Option<(Time, Time)>,
}

impl Pause {
    pub fn merge(self, other: Pause) -> Pause {
        let until = self.until.max(other.until);
        let cancels_until = self.end_for(Lane::Cancel).max(other.end_for(Lane::Cancel));
        let (earlier, later) = if self.imposed <= other.imposed { (self, other) } else { (other, self) };
        let imposed = match (earlier.imposed, later.imposed) {
            (Some((first, last)), Some((began, told))) if began <= earlier.until => {
                Some((first, last.max(told)))
            }
            (_, imposed) => imposed,
        };
        Pause {
            until,
            ban: self.ban.max(other.ban),
            cancels_until: Some(cancels_until).filter(|end| *end < until),
            imposed,
        }
    }

    fn end_for(self, lane: Lane) -> Time {
        self.cancels_until.filter(|_| lane == Lane::Cancel).unwrap_or(self.until)
    }

    fn recent_ban(self, now: Time) -> Option<(Time, u32)> {
        self.ban.filter(|(end, _)| now < *end + BAN_REMEMBERED)
    }

    pub fn is_remembered(self, now: Time) -> bool {
        now < self.until || self.recent_ban(now).is_some()
    }

    /// Whether a reply has told of it since the user last lifted all pauses.
    pub fn survives(self, lifted: Option<Time>) -> bool {
        lifted.is_none() || self.imposed.map(|(_, told)| told) > lifted
    }

    /// `None` once it is over.
    pub fn describe(self, key: &str, now: Time) -> Option<PauseInForce> {
        (self.until > now).then(|| PauseInForce {
            key: key.to_owned(),
            is_ban: self.ban.is_some_and(|(end, _)| end > now),
            since: self.imposed.map(|(began, _)| began),
            left: self.until - now,
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct PauseInForce {
    pub key: String,
    pub is_ban: bool,
    pub since: Option<Time>,
    pub left: Duration,
}

/// The one call that tests whether a ban has really ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum EndProbe {
    Needed,
    Out(u64),
    Passed,
}

#[derive(Debug)]
struct Entry {
    pause: Pause,
    end_probe: EndProbe,
    /// Present from a ban of no stated length until a call gets through.
    cancels: Option<Probes>,
}

/// Pauses by key: a scope such as `ip`, or a meter such as `ip/ticker`.
#[derive(Debug, Default)]
pub(super) struct Pauses(BTreeMap<String, Entry>);

impl Pauses {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn merge(&mut self, key: &str, pause: Pause) {
        let none = Entry { pause: Pause { ban: None, ..pause }, end_probe: EndProbe::Passed, cancels: None };
        let known = self.0.entry(key.to_owned()).or_insert(none);
        if pause.ban > known.pause.ban {
            known.end_probe = EndProbe::Needed;
            known.cancels = pause.cancels_until.map(|told| known.cancels.take().unwrap_or(Probes::new(told)));
        }
        known.pause = known.pause.merge(pause);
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
        let earlier = self.0.get(key).and_then(|known| known.pause.recent_ban(now));
        // Replies that were already on their way tell of the same ban.
        let repeat = earlier.map_or(1, |(end, bans)| bans.saturating_add(u32::from(end <= now)));
        let bans = if ban { repeat } else { 0 };
        let stated = stated.filter(|wait| *wait < 2 * LONGEST);
        let until = now + stated.unwrap_or(doubling(usual, LONGEST, bans)).min(LONGEST);
        let cancels_until = (ban && stated.is_none()).then_some(now);
        self.merge(
            key,
            Pause { until, ban: ban.then_some((until, bans)), cancels_until, imposed: Some((now, now)) },
        );
        self.0[key].pause.until
    }

    /// Forgets the pauses that the user has lifted.
    pub fn lift(&mut self, lifted: Option<Time>) {
        self.0.retain(|_, known| known.pause.survives(lifted));
    }

    fn of<'a>(&'a self, keys: &'a [String]) -> impl Iterator<Item = &'a Entry> {
        keys.iter().filter_map(|key| self.0.get(key))
    }

    /// The end of the longest pause on any of these keys that holds back a call of this lane.
    pub fn until(&self, keys: &[String], lane: Lane, now: Time) -> Option<Time> {
        self.of(keys).map(|known| known.pause.end_for(lane)).filter(|end| *end > now).max()
    }

    /// From when the probes let a call of this lane go. It is `Time::NEVER` while a probe awaits its reply.
    pub fn next_turn(&self, keys: &[String], lane: Lane) -> Option<Time> {
        let turn = |known: &Entry| match lane {
            Lane::Cancel => known.cancels.as_ref().map(Probes::next_turn),
            _ => matches!(known.end_probe, EndProbe::Out(_)).then_some(Time::NEVER),
        };
        self.of(keys).filter_map(turn).max()
    }

    pub fn in_force(&self, now: Time) -> impl Iterator<Item = PauseInForce> {
        self.0.iter().filter_map(move |(key, known)| known.pause.describe(key, now))
    }

    pub fn granted(&mut self, keys: &[String], lane: Lane, ticket: u64, now: Time) {
        for key in keys {
            let Some(known) = self.0.get_mut(key) else { continue };
            if known.end_probe == EndProbe::Needed && now >= known.pause.until {
                known.end_probe = EndProbe::Out(ticket);
            }
            if let Some(cancels) = known.cancels.as_mut().filter(|_| lane == Lane::Cancel) {
                cancels.sent(ticket);
            }
        }
    }

    pub fn settled(&mut self, ticket: u64, answered: bool, now: Time) {
        for known in self.0.values_mut() {
            let tested_the_end = known.end_probe == EndProbe::Out(ticket);
            if tested_the_end {
                known.end_probe = if answered { EndProbe::Passed } else { EndProbe::Needed };
            }
            known.cancels.take_if(|cancels| {
                cancels.settled(ticket, answered, Lane::Cancel, now) || (tested_the_end && answered)
            });
        }
    }

    pub fn remembered(&mut self, now: Time) -> BTreeMap<String, Pause> {
        self.0.retain(|_, known| known.pause.is_remembered(now));
        self.0.iter().map(|(key, known)| (key.clone(), known.pause)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(minutes: u32) -> Time {
        Time(0) + MINUTE * minutes
    }

    #[test]
    fn a_throttle_after_a_ban_is_no_ban_and_does_not_keep_the_ban_in_mind() {
        let (mut pauses, ip) = (Pauses::default(), ["ip".to_owned()]);
        assert_eq!(pauses.impose("ip", true, None, MINUTE, at(0)), at(1));
        assert_eq!(pauses.impose("ip", true, None, MINUTE, at(1)), at(3));
        pauses.granted(&ip, Lane::Read, 1, at(3));
        pauses.settled(1, true, at(3));

        pauses.impose("ip", false, None, MINUTE, at(50));
        let throttle = PauseInForce { key: "ip".into(), is_ban: false, since: Some(at(50)), left: MINUTE };
        assert_eq!(Vec::from_iter(pauses.in_force(at(50))), [throttle]);
        pauses.granted(&ip, Lane::Read, 2, at(51));
        assert_eq!(pauses.next_turn(&ip, Lane::Read), None);
        assert_eq!(pauses.impose("ip", true, None, MINUTE, at(70)), at(71));
    }

    #[test]
    fn a_stated_ban_holds_cancels_to_its_end_and_a_longer_guess_does_not() {
        let (mut pauses, ip) = (Pauses::default(), ["ip".to_owned()]);
        pauses.impose("ip", true, Some(2 * MINUTE), MINUTE, at(0));
        pauses.impose("ip", true, None, 10 * MINUTE, at(1));
        assert_eq!(pauses.until(&ip, Lane::Cancel, at(1)), Some(at(2)));
        assert_eq!(pauses.until(&ip, Lane::Order, at(1)), Some(at(11)));
        assert_eq!(pauses.in_force(at(5)).next().unwrap().since, Some(at(0)));
    }
}
