//! One counter, under each of the ways that a venue may count.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// How a venue draws the windows of its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowModel {
    /// Fixed windows on the venue's clock.
    Aligned,
    /// Any span of the window's length.
    Sliding,
    /// A fixed window that the first request opens.
    FirstRequest,
}

impl WindowModel {
    /// Every model.
    pub const ALL: [WindowModel; 3] = [WindowModel::Aligned, WindowModel::Sliding, WindowModel::FirstRequest];
}

/// One instant, on the monotonic clock and in the venue's epoch milliseconds.
#[derive(Clone, Copy)]
pub struct Now {
    pub at: Instant,
    pub millis: i64,
}

impl Now {
    pub fn with_offset(offset: i64) -> Self {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        Self { at: Instant::now(), millis: wall.saturating_add(offset) }
    }
}

#[derive(Default)]
pub struct Window {
    /// Each spend and when it stops counting. The fixed models have one entry.
    spends: VecDeque<(Instant, u32)>,
    total: u32,
    aligned_index: i64,
}

impl Window {
    pub fn used(&mut self, model: WindowModel, per: Duration, now: Now) -> u32 {
        if model == WindowModel::Aligned {
            let length = per.as_millis().max(1) as i64;
            let index = now.millis.div_euclid(length);
            if index != self.aligned_index {
                *self = Self { aligned_index: index, ..Self::default() };
            }
            // Worked out afresh, since the venue's clock may have been stepped.
            let end = now.at + Duration::from_millis((length - now.millis.rem_euclid(length)) as u64);
            match self.spends.front_mut() {
                Some(spend) => spend.0 = end,
                None => self.spends.push_back((end, 0)),
            }
        }
        while let Some((_, cost)) = self.spends.pop_front_if(|spend| spend.0 <= now.at) {
            self.total -= cost;
        }
        self.total
    }

    pub fn spend(&mut self, model: WindowModel, per: Duration, now: Now, cost: u32) {
        let cost = cost.min(u32::MAX - self.used(model, per, now));
        self.total += cost;
        match self.spends.back_mut() {
            Some(spend) if model != WindowModel::Sliding => spend.1 += cost,
            _ => self.spends.push_back((now.at + per, cost)),
        }
    }

    pub fn refund(&mut self, mut cost: u32) {
        for spend in self.spends.iter_mut().rev() {
            let part = cost.min(spend.1);
            spend.1 -= part;
            self.total -= part;
            cost -= part;
            if cost == 0 {
                break;
            }
        }
    }

    /// When the count will have fallen to `level`.
    pub fn falls_to(&self, level: u32) -> Option<Instant> {
        let mut left = self.total;
        let mut ends = self.spends.iter().map(|&(end, cost)| {
            left -= cost;
            (end, left)
        });
        ends.find(|&(_, left)| left <= level).map(|(end, _)| end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the requests at these times a limit of two a second admits.
    fn admitted(model: WindowModel, times: &[u64]) -> Vec<u64> {
        let (start, per, mut window) = (Instant::now(), Duration::from_secs(1), Window::default());
        let admit = |&time: &u64| {
            let now = Now { at: start + Duration::from_millis(time), millis: time as i64 };
            let fits = window.used(model, per, now) < 2;
            if fits {
                window.spend(model, per, now, 1);
            }
            fits
        };
        times.iter().copied().filter(admit).collect()
    }

    #[test]
    fn the_three_models_differ_at_the_edge() {
        let times = [500, 900, 950, 1000, 1100, 1500, 1600, 1900, 2000];
        assert_eq!(admitted(WindowModel::Aligned, &times), [500, 900, 1000, 1100, 2000]);
        assert_eq!(admitted(WindowModel::Sliding, &times), [500, 900, 1500, 1900]);
        assert_eq!(admitted(WindowModel::FirstRequest, &times), [500, 900, 1500, 1600]);
    }
}
