use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::disconnects::DisconnectLog;
use super::picture::Picture;
use super::status::{Disconnects, Limit, Spend, Trouble};
use super::{FeedSample, Note, Problem, Sample};
use crate::event::FeedState;
use crate::store::{Change, Clock, Store, StoreError, Time, Transaction};
use crate::topic::{Channel, Topic};

const TRADES: Topic = Topic { channel: Channel::Trades, symbol: "X" };

/// Holds one record.
#[derive(Default)]
struct MemoryStore(Option<String>);

impl Store for MemoryStore {
    fn clock(&self) -> Clock {
        Clock::from_wall()
    }

    fn is_halted(&self) -> bool {
        false
    }

    fn update(&mut self, _: &str, _: bool, change: Change<'_>) -> Result<(), StoreError> {
        let (record, viewpoint) = (self.0.as_deref(), Default::default());
        let changed =
            change(Transaction { record, now: Time(0), process: "", is_alive: &|_| true, viewpoint });
        self.0 = Some(changed.map_err(StoreError)?).filter(|text| !text.is_empty());
        Ok(())
    }
}

/// Seconds from midnight on a Monday.
fn at(seconds: i64) -> Timestamp {
    "2026-11-02T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
}

fn note(fill: impl FnOnce(&mut Sample)) -> Note {
    let mut sample = Box::<Sample>::default();
    fill(&mut sample);
    Note::Sample { venue: "v", sample }
}

fn feed(state: FeedState, events: u64) -> Note {
    note(|sample| sample.feeds.push(FeedSample { events, ..FeedSample::new(TRADES, state, None) }))
}

fn kinds(picture: &mut Picture, seconds: i64) -> Vec<Trouble> {
    picture.review(at(seconds)).iter().map(|problem| problem.kind).collect()
}

#[test]
fn a_problem_keeps_its_beginning_and_is_remembered_with_its_end() {
    let mut picture = Picture::new(at(0));
    for (second, state) in [(1, FeedState::Live), (2, FeedState::Stale), (3, FeedState::Fallback)] {
        picture.handle(feed(state, 0), at(second));
        picture.review(at(second));
    }
    assert_eq!(picture.review(at(4))[0].since, at(2));
    picture.handle(feed(FeedState::Live, 0), at(5));
    let status = picture.status(Vec::new(), at(5));
    assert!(status.problems.is_empty());
    let [over] = &status.recent[..] else { panic!("{:?}", status.recent) };
    assert_eq!((over.kind, over.since, over.until), (Trouble::FeedDown, at(2), Some(at(5))));
}

#[test]
fn sampled_problems_of_one_kind_and_part_are_one_that_dates_from_the_earliest() {
    let mut picture = Picture::new(at(0));
    let problem = |detail: &str, since| Problem {
        kind: Trouble::CapReached,
        part: "main".into(),
        detail: detail.into(),
        since,
    };
    picture
        .handle(note(|sample| sample.problems = vec![problem("a", None), problem("b", Some(at(-9)))]), at(1));
    let [both] = &picture.review(at(1))[..] else { panic!("not one problem") };
    assert_eq!((&*both.subject, &*both.detail, both.count, both.since), ("v/main", "a, b", 2, at(-9)));
    picture.handle(note(|_| {}), at(2));
    assert_eq!(kinds(&mut picture, 2), []);
}

#[test]
fn a_raised_problem_stands_until_it_is_cleared_or_lapses() {
    let mut picture = Picture::new(at(0));
    for (kind, lapses) in [(Trouble::Waiting, false), (Trouble::StateRestored, true)] {
        picture.handle(Note::Raised { kind, subject: "s".into(), detail: String::new(), lapses }, at(0));
    }
    assert_eq!(kinds(&mut picture, 299), [Trouble::StateRestored, Trouble::Waiting]);
    assert_eq!(kinds(&mut picture, 300), [Trouble::Waiting]);
    picture.handle(Note::Cleared { kind: Trouble::Waiting, subject: "s".into() }, at(301));
    assert_eq!(kinds(&mut picture, 301), []);
}

#[test]
fn ten_thousand_feeds_that_are_down_are_one_short_problem_that_counts_them() {
    let mut picture = Picture::new(at(0));
    let down = |n| {
        let topic = Topic { symbol: crate::topic::intern(&format!("S{n:04}")), ..TRADES };
        FeedSample::new(topic, FeedState::Stale, None)
    };
    picture.handle(note(|sample| sample.feeds.extend((0..10_000).map(down))), at(1));
    let [problem] = &picture.review(at(1))[..] else { panic!("not one problem") };
    assert_eq!((problem.count, &*problem.detail), (10_000, "trades S0000, trades S0001, trades S0002 +9997"));
}

#[test]
fn a_closed_market_is_no_problem_but_a_silent_thread_is() {
    let mut picture = Picture::new(at(0));
    picture.handle(feed(FeedState::Closed, 0), at(0));
    assert_eq!(kinds(&mut picture, 14), []);
    assert_eq!(kinds(&mut picture, 15), [Trouble::Stalled]);
}

#[test]
fn a_gateway_stream_stays_down_while_its_bot_is_closed_and_comes_back() {
    let mut picture = Picture::new(at(0));
    let mut down_since = |second, state: Option<FeedState>| {
        let feeds = state.into_iter().map(|state| FeedSample::new(TRADES, state, None)).collect();
        picture.handle(Note::Relayed { venue: "v", feeds }, at(second));
        picture.review(at(second)).first().map(|problem| problem.since)
    };
    for (second, state) in [(1, Some(FeedState::Stale)), (2, None), (9, Some(FeedState::Connecting))] {
        assert_eq!(down_since(second, state), Some(at(1)));
    }
    assert_eq!(down_since(10, Some(FeedState::Live)), None);
    assert_eq!(down_since(11, Some(FeedState::Stale)), Some(at(11)));
    assert_eq!(down_since(41, None), None, "nobody wants it any more");
}

#[test]
fn totals_never_fall_when_a_subscription_begins_again() {
    let mut picture = Picture::new(at(0));
    for (second, events) in [(1, 10), (2, 30), (3, 5)] {
        picture.handle(feed(FeedState::Live, events), at(second));
    }
    picture.handle(note(|_| {}), at(4));
    assert_eq!(picture.status(Vec::new(), at(4)).venues["v"].events["trades"], 35);
}

#[test]
fn three_quick_crashes_are_a_loop_until_a_quiet_minute() {
    let mut picture = Picture::new(at(0));
    for (second, expected) in [(0, 0), (100, 0), (110, 0), (120, 1)] {
        let crash = Note::Crashed { actor: "a".into(), cause: "bug".into(), restarts: 1, failed: false };
        picture.handle(crash, at(second));
        assert_eq!(kinds(&mut picture, second).len(), expected, "at {second}");
    }
    assert_eq!(kinds(&mut picture, 179), [Trouble::CrashLoop]);
    assert_eq!(kinds(&mut picture, 180), []);
}

#[test]
fn a_day_of_samples_leaves_the_last_minute_and_an_hour_of_peaks() {
    let mut picture = Picture::new(at(0));
    let day = 86_400;
    for second in 1..=day {
        let limit = Limit {
            used: if second == day - 1000 { 9 } else { 2 },
            spenders: [("bot".into(), Spend { total: 2 * second as u64, ..Spend::default() })].into(),
            permits: second as u64,
            waited_seconds: second as f64 / 2.0,
            longest_wait_seconds: if second == day - 60 { 9.0 } else { 1.0 },
            ..Limit::default()
        };
        picture.handle(note(|sample| drop(sample.quota.limits.insert("ip".into(), limit))), at(second));
    }
    let limit = &picture.status(Vec::new(), at(day)).venues["v"].limits["ip"];
    assert_eq!(limit.spenders["bot"].last_minute, 120);
    assert!((7200..=7320).contains(&limit.spenders["bot"].last_hour));
    assert_eq!((limit.mean_wait_seconds, limit.longest_wait_seconds), (0.5, 1.0));
    let history = picture.history(at(day));
    assert_eq!((history.times.len(), history.times[0]), (361, at(day - 3600).as_second()));
    let peak = history.used["v/ip"].iter().position(|used| *used == Some(9)).unwrap();
    assert_eq!(history.times[peak], at(day - 1000).as_second());
}

#[test]
fn lag_is_measured_on_the_venues_clock() {
    let mut picture = Picture::new(at(0));
    let (age, transit) = (Some(Duration::ZERO), Some(SignedDuration::from_millis(-1750)));
    let sample = note(|sample| {
        sample.clock_offset = SignedDuration::from_secs(2);
        sample.feeds.push(FeedSample { age, transit, ..FeedSample::new(TRADES, FeedState::Live, None) });
    });
    picture.handle(sample, at(1));
    assert_eq!(picture.status(Vec::new(), at(1)).venues["v"].feeds[0].lag_seconds, Some(0.25));
}

#[test]
fn disconnects_add_up_by_weekday_and_hour_for_four_weeks() {
    let (mut store, week) = (MemoryStore::default(), 7 * 86_400);
    store.update("disconnects", false, &mut |_| Ok("damaged".into())).unwrap();
    let mut sums = Disconnects::default();
    for weeks in 0..6 {
        let (mut new, now) = (DisconnectLog::default(), at(weeks * week + 2 * 86_400 + 3 * 3600 + 59));
        new.count("v", "closed", now);
        sums = Disconnects::default();
        new.save(&mut store, now).unwrap().sum_into(&mut sums, "v", now);
        let saved = new.clone();
        new.subtract(&saved);
        assert!(new.is_empty());
    }
    assert_eq!((sums.by_cause["closed"], sums.by_hour[2][3]), (4, 4));
}
