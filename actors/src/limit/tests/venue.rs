//! A venue's windows, written without any of the limiter's code.

use std::time::Duration;

use crate::time::Time;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Model {
    Aligned,
    Sliding,
    FirstRequest,
}

pub const MODELS: [Model; 3] = [Model::Aligned, Model::Sliding, Model::FirstRequest];

/// Where a call came from.
#[derive(Debug, Clone, Copy, Default)]
pub struct Origin {
    /// The process and its life.
    pub process: Option<(usize, u64)>,
    pub is_cancel: bool,
    /// Whether the record may lack it: it came after its timeout, its process has ended, or it is a cancel
    /// that went without the store.
    pub unforeseen: bool,
}

/// One limit: how the venue counts it, and what the profile tells the limiter of that.
#[derive(Debug, Clone)]
pub struct Window {
    pub unit: &'static str,
    pub max: u64,
    pub per: Duration,
    pub model: Model,
    pub known_aligned: bool,
    pub reported: bool,
    /// What is enforced. It may be below `max`, unannounced.
    pub enforced: u64,
    /// Each spend's time, the venue's time then, its origin and its cost.
    spends: Vec<(i64, i64, Origin, u64)>,
}

impl Window {
    /// As Upbit's: the kind of window is not known, and headers say what is left.
    pub fn rolling(unit: &'static str, max: u64, per: Duration, model: Model) -> Window {
        Window { unit, max, per, model, known_aligned: false, reported: true, enforced: max, spends: vec![] }
    }

    /// As Binance's.
    pub fn aligned(unit: &'static str, max: u64, per: Duration) -> Window {
        Window { known_aligned: true, ..Window::rolling(unit, max, per, Model::Aligned) }
    }

    pub fn used(&mut self, Time(now): Time, offset: i64) -> u64 {
        let per = self.per.as_micros() as i64;
        match self.model {
            Model::Aligned => self.spends.retain(|(_, at, ..)| at / per == (now + offset) / per),
            Model::Sliding => self.spends.retain(|(at, ..)| at + per > now),
            Model::FirstRequest if self.spends.first().is_some_and(|(at, ..)| at + per <= now) => {
                self.spends.clear();
            }
            Model::FirstRequest => {}
        }
        self.spends.iter().map(|(.., cost)| cost).sum()
    }
}

pub struct Venue {
    pub windows: Vec<Window>,
    /// How far its clock is ahead of the host's, in microseconds.
    pub offset: i64,
    pub banned_until: Time,
}

impl Venue {
    /// A window that the clock has left is forgotten, even if the clock comes back to it.
    pub fn step_clock(&mut self, step: i64, now: Time) {
        for window in &mut self.windows {
            window.used(now, self.offset);
            window.used(now, self.offset + step);
        }
        self.offset += step;
    }

    pub fn process_ended(&mut self, process: (usize, u64)) {
        for (_, _, origin, _) in self.windows.iter_mut().flat_map(|window| &mut window.spends) {
            origin.unforeseen |= origin.process == Some(process);
        }
    }

    /// For a call that has just been refused: whether each full window has a cancel among its calls, and would
    /// have room without the unforeseen ones.
    pub fn is_full_of_the_unforeseen(
        &mut self,
        origin: Origin,
        costs: &[(&'static str, u64)],
        now: Time,
    ) -> bool {
        self.windows.iter_mut().all(|window| {
            window.used(now, self.offset);
            let own = costs.iter().filter(|(unit, _)| *unit == window.unit).map(|(_, cost)| (origin, *cost));
            let calls: Vec<_> =
                window.spends.iter().map(|(_, _, origin, cost)| (*origin, *cost)).chain(own).collect();
            let fits = |counts: fn(&Origin) -> bool| {
                calls.iter().filter(|(origin, _)| counts(origin)).map(|(_, cost)| cost).sum::<u64>()
                    <= window.enforced
            };
            fits(|_| true)
                || (calls.iter().any(|(origin, _)| origin.is_cancel) && fits(|origin| !origin.unforeseen))
        })
    }

    pub fn admit(&mut self, costs: &[(&'static str, u64)], now: Time) -> Result<(), &'static str> {
        self.admit_from(Origin::default(), costs, now)
    }

    /// Takes every cost, or names a unit that has no room.
    pub fn admit_from(
        &mut self,
        origin: Origin,
        costs: &[(&'static str, u64)],
        now: Time,
    ) -> Result<(), &'static str> {
        let cost =
            |window: &Window| costs.iter().find(|(unit, _)| *unit == window.unit).map(|(_, cost)| *cost);
        for window in &mut self.windows {
            let used = window.used(now, self.offset);
            if cost(window).is_some_and(|cost| used + cost > window.enforced) {
                return Err(window.unit);
            }
        }
        for window in &mut self.windows {
            window.spends.extend(cost(window).map(|cost| (now.0, now.0 + self.offset, origin, cost)));
        }
        Ok(())
    }
}
