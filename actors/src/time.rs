//! The clock that limits and deadlines run on, and our estimate of a venue's clock.

use std::cell::Cell;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How far a reading of [`Clock`] may trail the true time.
pub(crate) const CLOCK_GRAIN: Duration = Duration::from_millis(if cfg!(windows) { 16 } else { 0 });

/// An instant on the host's steady clock, in microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

thread_local! {
    static STORED_AHEAD: Cell<i64> = const { Cell::new(0) };
}

/// Runs `code` with every [`Time`] that it serialises, or deserialises, moved to or from a clock that is
/// `ahead` of ours. Doing it here means that no field of any record can be forgotten.
pub(crate) fn on_clock_ahead<T>(ahead: i64, code: impl FnOnce() -> T) -> T {
    STORED_AHEAD.set(ahead);
    let result = code();
    STORED_AHEAD.set(0);
    result
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.0.saturating_add(STORED_AHEAD.get()))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        i64::deserialize(deserializer).map(|stored| Time(stored.saturating_sub(STORED_AHEAD.get())))
    }
}

impl Time {
    pub(crate) const NEVER: Time = Time(i64::MAX);
}

pub(crate) fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;
    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;
    fn sub(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(micros(span)))
    }
}

impl Sub for Time {
    type Output = Duration;
    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

/// The host's uptime, counted from an agreed boot time.
///
/// It runs through a sleep, ignores steps of the wall clock, and reads the same in every process
/// that agrees on the boot time.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    /// When the host booted.
    pub boot: Time,
}

impl Clock {
    /// A clock that agrees with the wall clock at this moment.
    pub fn from_wall() -> Clock {
        Clock { boot: Time(Timestamp::now().as_microsecond()) - uptime() }
    }

    /// The present instant.
    pub fn now(self) -> Time {
        self.boot + uptime()
    }

    /// Tokio's timers stand still while the host sleeps, so long waits look at the clock each second.
    pub(crate) async fn sleep_until(self, end: Time) {
        while self.now() < end {
            tokio::time::sleep((end - self.now()).min(Duration::from_secs(1))).await;
        }
    }
}

#[cfg(unix)]
fn uptime() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let id = ClockId::Boottime;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let id = ClockId::Monotonic;
    Duration::try_from(clock_gettime(id)).unwrap_or_default()
}

#[cfg(windows)]
fn uptime() -> Duration {
    uptime_lib::get().unwrap_or_default()
}

/// Where a venue's clock stands against ours, and how sure we are.
#[derive(Debug, Clone, Copy)]
pub(crate) struct VenueClock {
    offset: i64,
    measured_error: i64,
    measured_at: Time,
}

impl VenueClock {
    /// The venue read `stamp`, cut down to `grain`, at some instant between `sent` and `replied`.
    pub fn measure(sent: Time, replied: Time, stamp: Timestamp, grain: Duration) -> VenueClock {
        let (half_trip, half_grain) = (micros(replied - sent) / 2, micros(grain) / 2);
        VenueClock {
            offset: stamp.as_microsecond() + half_grain - (sent.0 + half_trip),
            measured_error: half_trip + half_grain + 1 + micros(CLOCK_GRAIN),
            measured_at: replied,
        }
    }

    /// Two quartz clocks drift apart by up to about 50 parts in a million.
    fn error(self, at: Time) -> i64 {
        self.measured_error + micros(at - self.measured_at) / 20_000
    }

    pub fn is_better_than(self, other: VenueClock, now: Time) -> bool {
        self.error(now) < other.error(now)
    }

    pub fn contradicts(self, other: VenueClock, now: Time) -> bool {
        (self.offset - other.offset).abs() > self.error(now) + other.error(now)
    }

    /// The earliest that the venue's clock can read at `at`, in epoch microseconds.
    pub fn earliest(self, at: Time) -> i64 {
        at.0 + self.offset - self.error(at)
    }

    /// The latest that the venue's clock can read at `at`.
    pub fn latest(self, at: Time) -> i64 {
        at.0 + self.offset + self.error(at)
    }

    /// Our first instant at which the venue's window that holds `venue_time` has surely ended.
    pub fn window_end(self, venue_time: i64, per: Duration) -> Time {
        let per = micros(per).max(1);
        let end = Time((venue_time.div_euclid(per) + 1) * per - self.offset);
        Time(end.0 + self.error(Time(end.0 + self.error(end))) + 1)
    }
}
