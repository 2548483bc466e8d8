//! A stock market's weekend, second by second, through the rules of the link, the feed, the token and the hours.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::jobs::{Fetched, Job};
use super::pool::Steer;
use super::rules::{FeedRules, Now};
use crate::connection::Happening;
use crate::connection::link::{Disconnect, Link, Outgoing};
use crate::connection::tests::{Commands, profile, topic};
use crate::error::CallError;
use crate::event::{Candle, Event, FeedState, Side, Source, Trade};
use crate::login::Token;
use crate::profile::StreamProfile;
use crate::time::Time;
use crate::token::record::{Advice, Moment, Record};
use crate::topic::{Channel, Interval, Topic};
use crate::venue::Item;

/// Seconds count from 15:00 on Friday 2027-01-08 in Seoul.
const BEGIN: i64 = 1_799_388_000;
const HOUR: i64 = 3600;
const FRIDAY_CLOSE: i64 = HOUR / 2;
const MONDAY_OPEN: i64 = 66 * HOUR;
/// From well after the last bell to the start of Monday's auction.
const NIGHTS: std::ops::Range<i64> = FRIDAY_CLOSE + 300..MONDAY_OPEN - HOUR / 2;
const MAINTENANCE: std::ops::Range<i64> = 9 * HOUR..63 * HOUR;

/// What the venue does during its maintenance.
#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    None,
    Unreachable,
    RejectsEveryToken,
}

#[derive(Default)]
struct Outcome {
    dials: u32,
    token_requests: u32,
    calls_by_night: u32,
    heartbeats_unanswered: u32,
    events: Vec<(i64, Event)>,
}

struct World {
    trouble: Trouble,
    profile: StreamProfile,
    feed: FeedRules,
    link: Link,
    token: Record,
    connection: Option<u64>,
    open: bool,
    dial_at: Time,
    outcome: Outcome,
}

fn now(second: i64) -> Now {
    Now { time: Time(second * 1_000_000), venue: Timestamp::from_second(BEGIN + second).unwrap() }
}

impl World {
    fn trouble(&self, second: i64) -> Trouble {
        if MAINTENANCE.contains(&second) { self.trouble } else { Trouble::None }
    }

    fn tell(&mut self, what: Happening, second: i64) {
        self.feed.handle_news(self.connection.unwrap(), what, now(second).time);
    }

    fn go_down(&mut self, cause: Option<Disconnect>, second: i64) {
        let usual = self.link.handle_down(cause.as_ref(), now(second).time, 0.5);
        self.dial_at =
            now(second).time + self.profile.hours.redial_wait(usual, self.link.failures, now(second).venue);
        self.open = false;
        self.tell(Happening::Down, second);
    }

    fn dial(&mut self, second: i64) {
        let at = Moment { time: now(second).time, venue: now(second).venue };
        let advise = |token: &mut Record| token.advise("us", &|_| true, Duration::from_secs(25), at);
        if matches!(advise(&mut self.token), Advice::Issue) {
            self.outcome.token_requests += 1;
            let issued = match self.trouble(second) {
                Trouble::Unreachable => Err(CallError::Unknown("HTTP 503".into())),
                _ => Ok(Token { text: second.to_string().into(), expires: now(second + 24 * HOUR).venue }),
            };
            self.token.handle_issue(&issued, Duration::from_secs(600), at);
        }
        let Advice::Use(kept) = advise(&mut self.token) else { return self.go_down(None, second) };
        self.outcome.dials += 1;
        match self.trouble(second) {
            Trouble::None => {
                self.open = true;
                self.link.handle_opened(at.time);
                self.tell(Happening::Opened, second);
            }
            Trouble::Unreachable => self.go_down(None, second),
            Trouble::RejectsEveryToken => {
                self.token.handle_rejection(&kept.text, at);
                self.go_down(Some(Disconnect::BadToken), second);
            }
        }
    }

    /// The venue answers no ping, and sends a heartbeat in text every ten seconds.
    fn converse(&mut self, second: i64) {
        let (Now { time, venue }, beats) = (now(second), second % 10 == 0);
        if self.trouble(second) != Trouble::None {
            return self.go_down(Some(Disconnect::Ended), second);
        }
        if beats {
            self.link.handle_heard(time).unwrap();
            self.link.handle_heartbeat("beat".into());
        }
        let mut commands = Commands::default();
        let sent = self.link.poll(&mut commands, time).unwrap();
        self.outcome.heartbeats_unanswered +=
            u32::from(beats && !sent.contains(&Outgoing::Text("beat".into())));
        for (id, _) in commands.0 {
            self.link.handle_ack(id, time);
            self.tell(Happening::Confirmed(self.link.confirmed().clone()), second);
        }
        if !(FRIDAY_CLOSE..MONDAY_OPEN).contains(&second) {
            let (id, price, size, side) = (second.unsigned_abs(), 1.into(), 1.into(), Side::Buy);
            let (symbol, source) = (topic(0).symbol, Source::Stream);
            let trade = Trade {
                venue: "v",
                symbol,
                id,
                price,
                size,
                side,
                sequence: id,
                time: venue,
                received: venue,
                source,
            };
            self.tell(Happening::Items(vec![Item::Event(Event::Trade(trade))]), second);
        }
    }

    fn step(&mut self, second: i64) {
        let (steering, jobs) = self.feed.poll(now(second));
        for steer in steering {
            let Steer::Carry(connection, topics) = steer else { panic!("a socket is replaced at {second}") };
            self.connection = Some(connection);
            self.link.handle_wanted(topics);
        }
        for job in jobs {
            self.outcome.calls_by_night += u32::from(NIGHTS.contains(&second));
            let fetched = match job {
                Job::Listed(_) => Fetched::Objections(Vec::new()),
                Job::Candles { start, end, .. } => {
                    Fetched::Candles { candles: chart(start, end), whole: true }
                }
                _ => Fetched::Polled(Vec::new()),
            };
            self.feed.handle_fetched(job, Some(fetched), now(second));
        }
        if self.open {
            self.converse(second);
        } else if self.connection.is_some() && now(second).time >= self.dial_at {
            self.dial(second);
        }
        let heard = &mut self.outcome.events;
        self.feed.outbox.hand_out(|_, batch| heard.extend(batch.iter().map(|event| (second, event.clone()))));
    }
}

fn chart(from: Timestamp, end: Timestamp) -> Vec<Candle> {
    let minutes = (from.as_second() - BEGIN..end.as_second() - BEGIN).step_by(60);
    let candle = |minute| {
        let (start, one, interval) = (now(minute).venue, 1.into(), Interval::MINUTE);
        let (symbol, source, received) = (topic(0).symbol, Source::Rest, end);
        Candle {
            venue: "v",
            symbol,
            interval,
            start,
            open: one,
            high: one,
            low: one,
            close: one,
            volume: one,
            closed: true,
            received,
            source,
        }
    };
    minutes.filter(|minute| !(FRIDAY_CLOSE..MONDAY_OPEN).contains(minute)).map(candle).collect()
}

/// Runs to a little after Monday's open, and checks what must hold whatever the trouble.
fn weekend(trouble: Trouble) -> Outcome {
    let profile = StreamProfile {
        hours: "Mon-Fri 08:30-15:30 +09:00".parse().unwrap(),
        ping_every: Duration::from_secs(15),
        rotate_after: Duration::from_secs(365 * 86_400),
        one_socket_per_key: true,
        trades_without_ids: true,
        candles_are_polled: true,
        ..profile()
    };
    let mut feed = FeedRules::new("v", profile.clone(), 1, Box::new(|_| 1), SmallRng::seed_from_u64(7));
    feed.handle_subscribe(0, topic(0), 0);
    feed.handle_subscribe(0, Topic { channel: Channel::Candles(Interval::MINUTE), ..topic(0) }, 0);
    let (link, token, outcome) = (Link::new(profile.clone()), Record::default(), Outcome::default());
    let mut world = World {
        trouble,
        profile,
        feed,
        link,
        token,
        connection: None,
        open: false,
        dial_at: Time(0),
        outcome,
    };
    (2..MONDAY_OPEN + 70).for_each(|second| world.step(second));

    let outcome = world.outcome;
    let by_night: Vec<_> = outcome.events.iter().filter(|(second, _)| NIGHTS.contains(second)).collect();
    assert!(by_night.is_empty(), "{by_night:?}");
    assert_eq!((outcome.calls_by_night, outcome.heartbeats_unanswered), (0, 0));
    let closed = outcome.events.iter().filter_map(|(_, event)| match event {
        Event::Feed(change) if change.state == FeedState::Closed => Some(change.channel),
        _ => None,
    });
    assert_eq!(closed.collect::<BTreeSet<_>>().len(), 2);
    let mut trades = outcome
        .events
        .iter()
        .filter(|(second, event)| *second > FRIDAY_CLOSE && matches!(event, Event::Trade(_)));
    assert_eq!(trades.next().map(|(second, _)| *second), Some(MONDAY_OPEN));
    let candles = outcome.events.iter().filter_map(|(_, event)| match event {
        Event::Candle(candle) => Some(candle.start.as_second() - BEGIN),
        _ => None,
    });
    assert_eq!(Vec::from_iter(candles), Vec::from_iter((0..FRIDAY_CLOSE).step_by(60).chain([MONDAY_OPEN])));
    outcome
}

fn gaps(outcome: &Outcome) -> usize {
    outcome.events.iter().filter(|(_, event)| matches!(event, Event::Gap(_))).count()
}

#[test]
fn heartbeats_alone_keep_one_socket_until_mondays_first_trade() {
    let outcome = weekend(Trouble::None);
    assert_eq!((outcome.dials, outcome.token_requests, gaps(&outcome)), (1, 1, 0));
}

#[test]
fn two_days_of_maintenance_bring_no_reconnect_storm() {
    let outcome = weekend(Trouble::Unreachable);
    // Four an hour, after the first few.
    assert!(
        outcome.dials < 250 && outcome.token_requests < 250,
        "{} {}",
        outcome.dials,
        outcome.token_requests
    );
    assert_eq!(gaps(&outcome), 1);
}

#[test]
fn two_days_of_rejections_bring_no_token_loop() {
    let outcome = weekend(Trouble::RejectsEveryToken);
    assert!(
        outcome.token_requests < 40 && outcome.dials < 40,
        "{} {}",
        outcome.dials,
        outcome.token_requests
    );
}
