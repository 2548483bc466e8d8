//! The rules of tokens, on a given clock.

use std::time::Duration;

use jiff::Timestamp;

use super::record::{Advice, Moment, Record};
use super::seal::{Seal, Sealed};
use crate::error::{CallError, NotSent};
use crate::login::Token;
use crate::time::Time;

const TURN: Duration = Duration::from_secs(25);

fn at(second: i64) -> Moment {
    Moment { time: Time(second * 1_000_000), venue: Timestamp::from_second(second).unwrap() }
}

fn advise(record: &mut Record, second: i64) -> Advice {
    record.advise("us", &|_| true, TURN, at(second))
}

fn issue(record: &mut Record, text: &str, second: i64, expires: i64) {
    assert!(matches!(advise(record, second), Advice::Issue));
    let token = Token { text: text.into(), expires: at(expires).venue };
    record.handle_issue(&Ok(token), Duration::from_secs(600), at(second));
}

#[test]
fn one_process_issues_at_a_time_until_it_dies_or_its_turn_lapses() {
    let mut record = Record::default();
    assert!(matches!(record.advise("first", &|_| true, TURN, at(0)), Advice::Issue));
    assert!(matches!(advise(&mut record, 24), Advice::Wait(_, None)));
    assert!(matches!(record.advise("second", &|name| name != "first", TURN, at(24)), Advice::Issue));
    assert!(matches!(advise(&mut record, 48), Advice::Wait(_, None)));
    assert!(matches!(advise(&mut record, 49), Advice::Issue));
}

#[test]
fn a_token_serves_until_its_renewal_and_past_one_that_fails() {
    let mut record = Record::default();
    issue(&mut record, "a", 0, 86_400);
    assert!(matches!(advise(&mut record, 85_799), Advice::Use(_)));
    assert!(matches!(advise(&mut record, 85_800), Advice::Issue));
    let too_soon = NotSent::Deadline { retry_in: Duration::from_secs(61) };
    record.handle_issue(&Err(too_soon.into()), Duration::ZERO, at(85_800));
    assert!(matches!(advise(&mut record, 85_860), Advice::Use(kept) if kept.text == "a"));
    assert!(matches!(advise(&mut record, 85_861), Advice::Issue));
}

#[test]
fn a_late_rejection_of_an_old_token_leaves_its_replacement_alone() {
    let mut record = Record::default();
    issue(&mut record, "a", 0, 86_400);
    record.handle_rejection("a", at(10));
    issue(&mut record, "b", 10, 86_410);
    record.handle_rejection("a", at(11));
    assert!(matches!(advise(&mut record, 11), Advice::Use(kept) if kept.text == "b"));
}

#[test]
fn a_token_that_our_clock_takes_for_expired_is_used_and_not_asked_for_again() {
    let mut record = Record::default();
    issue(&mut record, "a", 100_000, 86_400);
    assert!((100_000..110_000).all(|second| matches!(advise(&mut record, second), Advice::Use(_))));
}

#[test]
fn a_failed_issue_is_told_to_callers_as_a_call_that_never_left() {
    let mut record = Record::default();
    advise(&mut record, 0);
    record.handle_issue(&Err(CallError::Unknown("no answer".into())), Duration::ZERO, at(0));
    let Advice::Wait(_, Some(problem)) = advise(&mut record, 0) else { panic!("no problem is told") };
    assert!(matches!(problem.into(), CallError::NotSent(NotSent::NoToken(_))));
}

#[test]
fn a_stored_token_opens_with_its_keys_secret_and_with_no_other() {
    let ([ours, other], mut stored) =
        (["ours", "other"].map(|secret| Seal::new(&secret.into())), Sealed::default());
    ours.change(&mut stored, |record| issue(record, "the-token", 0, 86_400));
    let text = serde_json::to_string(&stored).unwrap();
    let advice = ours.change(&mut stored, |record| advise(record, 1));
    assert!(matches!(advice, Advice::Use(kept) if kept.text == "the-token"));
    assert_eq!(serde_json::to_string(&stored).unwrap(), text, "a read writes nothing");
    assert!(matches!(other.change(&mut stored, |record| advise(record, 1)), Advice::Issue));
}
