//! What a venue's thread tells telemetry once a second, and the few counts that it keeps for that.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::status::{Cap, Limit, Spend, Trouble, UnknownOrder};
use crate::event::{Event, FeedState, Source};
use crate::topic::Topic;

/// Bots name themselves, so callers beyond this many in one list are counted together.
const MOST_CALLERS: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Sample {
    pub quota: QuotaSample,
    pub dry_run: bool,
    pub read_only: bool,
    pub calls: BTreeMap<String, u64>,
    pub refusals: BTreeMap<String, BTreeMap<String, u64>>,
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

impl Problem {
    pub fn new(kind: Trouble, part: &str, detail: impl Into<String>) -> Problem {
        Problem { kind, part: part.to_owned(), detail: detail.into(), since: None }
    }
}

#[derive(Debug, Default)]
pub(crate) struct QuotaSample {
    /// Their `longest_wait_seconds` is since the last sample, and nothing else covers a minute yet.
    pub limits: BTreeMap<String, Limit>,
    /// The names of each meter's limits, by the meter's number.
    pub names: Vec<Vec<String>>,
    /// Whether calls wait for the venue to state its limits.
    pub discovering: bool,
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
    /// Each one's `longest_wait_seconds` is since the last sample.
    spenders: BTreeMap<&'static str, Spend>,
    pub permits: u64,
    pub waited: Duration,
}

impl MeterTally {
    fn spender(&mut self, caller: &'static str) -> &mut Spend {
        self.spenders.entry(listed_name(&self.spenders, caller)).or_default()
    }

    pub fn spend(&mut self, caller: &'static str, cost: u64) {
        self.spender(caller).total += cost;
    }

    pub fn waited(&mut self, caller: &'static str, wait: Duration) {
        self.permits += 1;
        self.waited += wait;
        let longest = &mut self.spender(caller).longest_wait_seconds;
        *longest = longest.max(wait.as_secs_f64());
    }

    pub fn sample(&mut self) -> BTreeMap<String, Spend> {
        let sample = self.spenders.iter().map(|(name, spend)| ((*name).to_owned(), *spend)).collect();
        self.spenders.values_mut().for_each(|spend| spend.longest_wait_seconds = 0.0);
        sample
    }
}

/// The name that a caller's figures go under in `list`.
pub(super) fn listed_name<'a, V>(list: &BTreeMap<impl Borrow<str> + Ord, V>, caller: &'a str) -> &'a str {
    if list.len() < MOST_CALLERS || list.contains_key(caller) { caller } else { "(others)" }
}

/// Whether the caller is a part of Moorline, such as `(fallback)`, and not a strategy or a bot.
pub(super) fn is_runtimes_own(caller: &str) -> bool {
    caller.starts_with('(') && caller != "(other bots)"
}
