//! What a venue's thread tells telemetry once a second, and the few counts that it keeps for that.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::status::{Cap, Limit, Trouble, UnknownOrder};
use crate::error::CallError;
use crate::event::{Event, FeedState, Source};
use crate::limit::Outcome;
use crate::request::excerpt;
use crate::topic::Topic;

/// Bots name themselves, so callers beyond this many on one limit are counted together.
const MOST_SPENDERS: usize = 32;
/// Paths come from users and bots, so only this many failing ones are remembered.
const MOST_FAILING_PATHS: usize = 16;
/// A path that nobody has tried for this long is no longer said to fail.
const FAILURE_LAPSES: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Default)]
pub(crate) struct Sample {
    pub quota: QuotaSample,
    pub calls: CallTally,
    pub feeds: Vec<FeedSample>,
    pub unknown_orders: Vec<UnknownOrder>,
    /// The venue's clock less ours.
    pub clock_offset: SignedDuration,
    /// What is wrong now. A problem ends with the first sample that leaves it out.
    pub problems: Vec<Problem>,
    pub caps: Vec<Cap>,
}

/// A standing problem of one venue. Several of one kind and part are shown as one, with their count.
#[derive(Debug, Clone)]
pub(crate) struct Problem {
    pub kind: Trouble,
    /// What of the venue it concerns, such as a credential's name. Empty for the venue as a whole.
    pub part: String,
    pub detail: String,
    /// When it began, if that is known. Otherwise it is dated from the first sample that has it.
    pub since: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(crate) struct QuotaSample {
    /// Their `longest_wait_seconds` is since the last sample, and nothing else covers a minute yet.
    pub limits: BTreeMap<String, Limit>,
    pub pauses: Vec<PauseSample>,
    pub processes: u64,
    pub halted: bool,
    /// When the halt was ordered, if that is known.
    pub halted_since: Option<Timestamp>,
    pub store_down: bool,
    /// Why the store is down.
    pub store_problem: Option<String>,
}

#[derive(Debug)]
pub(crate) struct PauseSample {
    pub scope: String,
    pub kind: PauseKind,
    /// When it began, if that is known.
    pub since: Option<Timestamp>,
    pub left: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PauseKind {
    Throttle,
    Ban,
    /// A 403, which states no ban.
    #[allow(dead_code)]
    Blocked,
}

#[derive(Debug)]
pub(crate) struct FeedSample {
    pub topic: Topic,
    pub state: FeedState,
    pub age: Option<Duration>,
    /// Our clock at the newest event's arrival, less the venue's stamp on it.
    pub transit: Option<SignedDuration>,
    pub events: u64,
    pub gaps: u64,
    pub error: Option<String>,
}

impl FeedSample {
    pub fn new(topic: Topic, state: FeedState, error: Option<String>) -> FeedSample {
        FeedSample { topic, state, age: None, transit: None, events: 0, gaps: 0, error }
    }

    /// Takes in the subscription's newest event.
    pub fn with_latest(self, latest: Option<(&Event, Duration)>) -> FeedSample {
        let Some((event, age)) = latest else { return self };
        let stamps = match event {
            Event::Trade(trade) => Some((trade.source, Some(trade.time), trade.received)),
            Event::Quote(quote) => Some((quote.source, quote.time, quote.received)),
            Event::Book(book) => Some((book.source, book.time, book.received)),
            Event::Ticker(ticker) => Some((ticker.source, Some(ticker.time), ticker.received)),
            _ => None,
        };
        let streamed = stamps.filter(|(source, ..)| *source == Source::Stream);
        let transit = streamed.and_then(|(_, time, received)| Some(received.duration_since(time?)));
        FeedSample { age: Some(age), transit, ..self }
    }
}

/// Who has spent one unit of cost, and how long they waited for it.
#[derive(Debug, Default)]
pub(crate) struct MeterTally {
    pub spent: BTreeMap<&'static str, u64>,
    pub permits: u64,
    pub waited: Duration,
    /// Since the last sample.
    pub longest_wait: Duration,
}

impl MeterTally {
    pub fn spend(&mut self, caller: &'static str, cost: u64) {
        let has_room = self.spent.len() < MOST_SPENDERS || self.spent.contains_key(caller);
        *self.spent.entry(if has_room { caller } else { "(others)" }).or_default() += cost;
    }

    pub fn waited(&mut self, wait: Duration) {
        self.permits += 1;
        (self.waited, self.longest_wait) = (self.waited + wait, self.longest_wait.max(wait));
    }
}

/// How a venue's calls have ended.
#[derive(Debug, Clone, Default)]
pub(crate) struct CallTally {
    outcomes: [u64; 5],
    /// Credentials whose last verdict was a refusal, with its text.
    pub(super) refused: BTreeMap<&'static str, String>,
    /// Paths whose retries ran out and that have not worked since.
    exhausted: BTreeMap<String, (Timestamp, String)>,
}

impl CallTally {
    pub fn count(&mut self, outcome: &Outcome) {
        let index = match outcome {
            Outcome::NotSent => return,
            Outcome::Answered { success, .. } => usize::from(!success),
            Outcome::Throttled(throttle) => 2 + usize::from(throttle.ban),
            Outcome::Lost => 4,
        };
        self.outcomes[index] += 1;
    }

    pub(super) fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ["ok", "error", "throttled", "banned", "lost"].into_iter().zip(self.outcomes)
    }

    /// A call to `path`, signed with `credential` if there is one, has ended.
    pub fn ended(&mut self, credential: Option<&'static str>, path: &str, error: Option<&CallError>) {
        match (error, credential) {
            (None, _) => {
                self.exhausted.remove(path);
                credential.and_then(|credential| self.refused.remove(credential));
            }
            (Some(CallError::BadCredential(refusal)), Some(credential)) => {
                self.refused.insert(credential, refusal.to_string());
            }
            _ => {}
        }
    }

    /// A call could not leave, because its key is refused a token.
    pub fn refuse(&mut self, credential: &'static str, error: &CallError) {
        self.refused.entry(credential).or_insert_with(|| error.to_string());
    }

    pub fn ran_out(&mut self, path: &str, error: &CallError, now: Timestamp) {
        self.exhausted.retain(|_, (time, _)| now.duration_since(*time) < FAILURE_LAPSES);
        if self.exhausted.len() < MOST_FAILING_PATHS || self.exhausted.contains_key(path) {
            self.exhausted.insert(path.to_owned(), (now, excerpt(&format!("{path}: {error}"))));
        }
    }

    /// The latest read whose retries ran out, unless all such have worked or lapsed since.
    pub(super) fn failing(&self, now: Timestamp) -> Option<&str> {
        let (time, text) = self.exhausted.values().max()?;
        (now.duration_since(*time) < FAILURE_LAPSES).then_some(text)
    }
}
