//! Watches the simulator's score, and excuses only the refusals that the storm has forced.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use moorline::sim::{Score, Sim, Venue};

use crate::held_up::{Hindrance, Millis, now};
use crate::support::secs;
use crate::{Faults, note};

/// The time that every process gets to learn of a pause that one of them was told.
pub const GRACE: Duration = secs(1);

pub enum Excuse {
    /// A pause of this length begins with the next request.
    Armed(Duration),
    Until(Instant),
}

#[derive(Default)]
pub struct Referee {
    seen: HashMap<Venue, Score>,
    excuses: HashMap<Venue, Excuse>,
    /// Exchanges whose forced pause has yet to meet a request, and when one last did.
    unmet: HashSet<Venue>,
    last_met: Option<Instant>,
    /// When each pause may have held calls back.
    pauses: Vec<(Hindrance, Range<Millis>)>,
    faults: Faults,
}

impl Referee {
    pub fn pauses(&self) -> Vec<(Hindrance, Range<Millis>)> {
        self.pauses.clone()
    }

    fn note_pause(&mut self, venue: Venue, length: Duration) {
        // The venue states whole seconds.
        let end = now() + (length + GRACE).as_millis() as Millis;
        self.pauses.push((Hindrance::Venue(venue), now() - GRACE.as_millis() as Millis..end));
    }

    pub fn excuse(&mut self, venue: Venue, excuse: Excuse) {
        if let Excuse::Until(end) = excuse {
            self.note_pause(venue, end - Instant::now());
        }
        self.excuses.insert(venue, excuse);
        self.unmet.extend(Some(venue).filter(|venue| !Venue::BROKERS.contains(venue)));
    }

    /// Whether every process has had the time to learn of each pause at an exchange.
    pub fn has_news_spread(&self) -> bool {
        self.unmet.is_empty() && self.last_met.is_none_or(|met| met.elapsed() >= 3 * GRACE)
    }

    pub fn is_excused(&self, venue: Venue) -> bool {
        self.excuses.contains_key(&venue)
    }

    pub fn watch(&mut self, sim: &Sim) {
        for venue in Venue::EVERY {
            let score = sim.score(venue);
            let seen = self.seen.insert(venue, score).unwrap_or_default();
            let refused = score.throttled + score.banned > seen.throttled + seen.banned;
            let mut broken = vec![
                ("a request into a known pause", score.violations > seen.violations),
                ("a predictable throttle", refused && !self.is_excused(venue)),
                ("a flood of socket messages", score.flood_closes > seen.flood_closes),
                ("a subscription over the cap", score.over_cap > seen.over_cap),
            ];
            broken.retain(|(_, happened)| *happened);
            for (what, _) in broken {
                let requests = sim.requests(venue);
                let recent = requests.iter().rev().take_while(|request| request.at.elapsed() < secs(2));
                let recent =
                    recent.map(|call| (call.venue_time % 60_000, call.status, &call.path, &call.code));
                note(format_args!("FAULT {venue:?}: {what}, after {:?}", Vec::from_iter(recent)));
                self.faults.push(format!("{venue:?}: {what} at {:.3}", jiff::Timestamp::now()));
            }
            if (refused || !self.is_excused(venue)) && self.unmet.remove(&venue) {
                self.last_met = Some(Instant::now());
            }
            match self.excuses.get(&venue) {
                Some(&Excuse::Armed(pause)) if refused => {
                    self.note_pause(venue, pause + GRACE);
                    self.excuses.insert(venue, Excuse::Until(Instant::now() + pause + GRACE));
                }
                Some(Excuse::Until(end)) if *end < Instant::now() => _ = self.excuses.remove(&venue),
                _ => {}
            }
        }
    }

    pub fn finish(self, sim: &Sim) -> Faults {
        Venue::EVERY.into_iter().for_each(|venue| println!("{venue:?}: {:?}", sim.score(venue)));
        self.faults
    }
}
