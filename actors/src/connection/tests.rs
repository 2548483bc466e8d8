//! The link's rules, and a protocol and a profile for other rules' tests.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;

use super::link::{Disconnect, Link, Outgoing};
use crate::profile::StreamProfile;
use crate::time::Time;
use crate::topic::{Channel, Topic, intern};
use crate::venue::{Command, DecodeError, Decoded, Protocol};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn profile() -> StreamProfile {
    let profile = json!({
        "ping_every": "5s", "pong_within": "5s", "stale_after": "30s", "rotate_after": "1h",
        "topics_per_socket": 10, "messages": [{ "max": 5, "per": "1s" }, { "max": 100, "per": "1m" }],
        "control_frames_count": true, "dial": {}, "private_dial": {},
    });
    serde_json::from_value(profile).unwrap()
}

pub(crate) fn topic(number: usize) -> Topic {
    Topic { channel: Channel::Trades, symbol: intern(&format!("S{number}")) }
}

/// Changes three topics a command, and keeps each command's id and the topics in force after it.
#[derive(Default)]
pub(crate) struct Commands(pub Vec<(u64, BTreeSet<Topic>)>);

impl Protocol for Commands {
    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        let changes: BTreeSet<_> = wanted.symmetric_difference(asked).take(3).copied().collect();
        self.0.push((id, asked ^ &changes));
        let (adds, removes) = changes.into_iter().partition(|topic| wanted.contains(topic));
        Command { frames: vec![id.to_string()], adds, removes, ..Command::default() }
    }

    fn decode(&mut self, _: &[u8], _: &mut Decoded) -> Result<(), DecodeError> {
        Ok(())
    }
}

/// A link that opened and asked for one topic at time zero.
fn subscribing(link: &mut Link) -> u64 {
    let mut commands = Commands::default();
    link.handle_wanted([topic(0)].into());
    link.handle_opened(Time(0));
    link.poll(&mut commands, Time(0)).unwrap();
    commands.0[0].0
}

#[test]
fn backoff_doubles_from_half_a_second_to_thirty_with_up_to_half_more() {
    for (jitter, percent) in [(0.0, 100), (1.0, 150)] {
        let mut link = Link::new(profile());
        for base in [500, 1000, 2000, 4000, 8000, 16_000].into_iter().chain([30_000; 100]) {
            assert_eq!(link.handle_down(None, Time(0), jitter), ms(base * percent / 100));
        }
    }
}

#[test]
fn backoff_resets_only_after_five_confirmed_and_healthy_seconds() {
    let cases = [
        (true, Disconnect::Ended, 5000, 500),
        (true, Disconnect::Ended, 4999, 2000),
        (false, Disconnect::Ended, 9000, 2000),
        (true, Disconnect::Silent, 10_001, 2000),
    ];
    for (confirmed, cause, lasted, wait) in cases {
        let mut link = Link::new(profile());
        (0..2).for_each(|_| _ = link.handle_down(None, Time(0), 0.0));
        let command = subscribing(&mut link);
        if confirmed {
            link.handle_ack(command, Time(0));
        }
        assert_eq!(link.handle_down(Some(&cause), Time(0) + ms(lasted), 0.0), ms(wait));
    }
}

#[test]
fn silence_and_a_missing_acknowledgement_each_end_the_socket_on_time() {
    for (acknowledged, cause, deadline) in
        [(true, Disconnect::Silent, 10_000), (false, Disconnect::NoAck, 5000)]
    {
        let (mut link, mut now) = (Link::new(profile()), Time(0));
        let command = subscribing(&mut link);
        if acknowledged {
            link.handle_ack(command, now);
        }
        let ended = loop {
            now = link.wake_at(now);
            if let Err(ended) = link.poll(&mut Commands::default(), now) {
                break ended;
            }
        };
        assert_eq!((ended, now), (cause, Time(1) + ms(deadline)));
    }
}

proptest! {
    #![proptest_config(crate::seeded(32))]
    #[test]
    fn any_changes_end_confirmed_within_the_message_limits_and_pongs_never_wait(
        steps in prop::collection::vec((0..1500_u64, prop::collection::btree_set(0..30_usize, 0..30)), 1..60),
    ) {
        let (mut link, mut commands, mut sent) = (Link::new(profile()), Commands::default(), Vec::new());
        let (mut now, mut next_ping) = (Time(0), Time(0));
        link.handle_opened(now);
        let last: BTreeSet<_> = steps.last().unwrap().1.iter().copied().map(topic).collect();
        let steps = steps.into_iter().map(|(lasts, wanted)| (lasts, Some(wanted))).chain([(90_000, None)]);
        for (lasts, wanted) in steps {
            wanted.into_iter().for_each(|wanted| link.handle_wanted(wanted.into_iter().map(topic).collect()));
            let end = now + ms(lasts);
            while now < end {
                link.handle_heard(now).unwrap();
                let pinged = now >= next_ping;
                if pinged {
                    next_ping = now + ms(61_000);
                    link.handle_ping(b"echo");
                }
                let out = link.poll(&mut commands, now).unwrap();
                prop_assert_eq!(out.first() == Some(&Outgoing::Pong(b"echo".into())), pinged);
                sent.extend(out.iter().map(|_| now));
                commands.0.drain(..).for_each(|(id, _)| link.handle_ack(id, now));
                prop_assert!(link.wake_at(now) > now);
                now = link.wake_at(now).min(end).min(now + ms(4000));
            }
        }
        prop_assert_eq!(link.confirmed(), &last);
        prop_assert!(sent.windows(6).all(|run| run[5] - run[0] > ms(1000)));
        prop_assert!(sent.windows(101).all(|run| run[100] - run[0] > ms(60_000)));
    }
}
