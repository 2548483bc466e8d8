//! The REST calls behind a feed's jobs, each in its lane and within its share of the quota.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::jobs::{Fetched, Job};
use super::statuses::StatusSource;
use super::stream::FILL_WITHIN;
use crate::error::{CallError, FeedError, NotSent, Refusal};
use crate::event::{Candle, Event};
use crate::limit::{Caller, Lane};
use crate::pipeline::Rest;
use crate::reference::Directory;
use crate::task::guarded;
use crate::telemetry::Note;
use crate::topic::{Channel, Interval, Topic};

/// The shares of each limit that staleness checks and fallback polls may use.
const CHECK_SHARE: f64 = 0.1;
const FALLBACK_SHARE: f64 = 0.2;
/// The share for questions about halts, where each symbol takes one, and how long one may wait.
const HALT_SHARE: f64 = 0.05;
const HALT_DEADLINE: Duration = Duration::from_secs(60);
/// A poll that has waited longer than this is worth less than a new one.
const POLL_DEADLINE: Duration = Duration::from_secs(5);
/// A longer run of missed candles is cut short, behind a gap.
const MOST_MISSED_CANDLES: usize = 5000;
/// After a refused poll, a list of symbols that is older than this is fetched again.
const LISTING_FRESH: Duration = Duration::from_secs(10);
const HISTORY_WITHIN: Duration = Duration::from_secs(120);

pub(super) struct Fetcher {
    rest: Rest,
    checks: Rest,
    fallback: Rest,
    halt_checks: Rest,
    directory: Rc<Directory>,
    /// Symbols that were subscribed to and have since left the venue's list.
    delisted: RefCell<BTreeSet<&'static str>>,
    /// Symbols that have been logged as not trading.
    halted: RefCell<BTreeSet<&'static str>>,
    /// For each kind of job that is failing: the venue's code in the refusal that was logged, if it gave one.
    failing: RefCell<BTreeMap<&'static str, Option<String>>>,
}

impl Fetcher {
    pub fn new(rest: Rest, directory: Rc<Directory>) -> Fetcher {
        // Checks are ordinary reads: behind a busy strategy, background ones would never tell us anything.
        let checks = rest.in_lane(Lane::Read, POLL_DEADLINE).paced(CHECK_SHARE);
        let mut fallback = rest.in_lane(Lane::Background, POLL_DEADLINE).paced(FALLBACK_SHARE);
        fallback.caller = Caller::equal("(fallback)");
        Fetcher {
            halt_checks: rest.in_lane(Lane::Read, HALT_DEADLINE).paced(HALT_SHARE),
            rest,
            checks,
            fallback,
            directory,
            delisted: RefCell::default(),
            halted: RefCell::default(),
            failing: RefCell::default(),
        }
    }

    /// A venue refuses a whole batch for one symbol that it has delisted, so such symbols are left out.
    async fn poll(&self, rest: &Rest, channel: Channel, topics: &[Topic]) -> Result<Vec<Event>, CallError> {
        let wanted: BTreeSet<_> = topics.iter().map(|topic| topic.symbol).collect();
        let ask = async || {
            let symbols: Vec<_> = wanted.difference(&self.delisted.borrow()).copied().collect();
            if symbols.is_empty() {
                Ok(Vec::new())
            } else {
                rest.pipeline.setup.venue.poll(rest, channel, &symbols).await
            }
        };
        let polled = ask().await;
        if let Err(CallError::Rejected(Refusal { status: 400 | 404, .. })) = polled {
            let listing = self.directory.fetch(LISTING_FRESH).await?;
            let gone = wanted.iter().filter(|symbol| !listing.is_empty() && !listing.contains_key(*symbol));
            if gone.filter(|symbol| self.delisted.borrow_mut().insert(symbol)).count() > 0 {
                return ask().await;
            }
        }
        polled
    }

    /// Runs a job. `None` if it failed or panicked.
    pub async fn attempt(&self, job: &Job) -> Option<Fetched> {
        let what = job.name();
        let result = guarded(what, self.run(job)).await.ok()?;
        match &result {
            Ok(_) => drop(self.failing.borrow_mut().remove(what)),
            Err(error) => self.log_failure(what, error),
        }
        result.ok()
    }

    /// Logs a reason once for as long as it lasts. Throttles and exhausted retries have lines of their own.
    fn log_failure(&self, what: &'static str, error: &CallError) {
        let code = match error {
            CallError::Rejected(refusal) | CallError::BadCredential(refusal) => Some(refusal.code.clone()),
            CallError::Throttled { .. }
            | CallError::RetriesExhausted { .. }
            | CallError::NotSent(NotSent::Deadline { .. } | NotSent::Stopped | NotSent::Unsupported(_)) => {
                return;
            }
            _ => None,
        };
        if self.failing.borrow_mut().insert(what, code.clone()) != Some(code) {
            tracing::warn!(event = "fetch_failed", venue = self.rest.venue(), what, %error, "will ask again, more slowly");
        }
    }

    /// Asks the venue which of these symbols do not trade, and why.
    async fn halts(&self, symbols: &[&'static str]) -> Result<BTreeMap<&'static str, FeedError>, CallError> {
        let venue = &self.rest.pipeline.setup.venue;
        if StatusSource::of(&**venue) != StatusSource::Single {
            self.directory.refresh(&self.rest, symbols).await?;
        }
        let mut halts = BTreeMap::new();
        for &symbol in symbols {
            let mut halt = self.directory.halt(symbol);
            if let (None, Some(request)) = (&halt, venue.halt_request(symbol)) {
                let status = match self.halt_checks.send(request).await {
                    // A symbol that cannot be asked about must not hold up the others.
                    Err(error @ CallError::Rejected(_)) => {
                        self.log_failure("halts", &error);
                        None
                    }
                    response => venue.read_halt(&response?),
                };
                halt =
                    status.map(|status| FeedError::NotTrading { venue: self.rest.venue(), symbol, status });
            }
            halts.extend(self.note_halt(symbol, halt).map(|halt| (symbol, halt)));
        }
        Ok(halts)
    }

    /// Logs a halt when it begins, and hands it back.
    fn note_halt(&self, symbol: &'static str, halt: Option<FeedError>) -> Option<FeedError> {
        match &halt {
            Some(error) if self.halted.borrow_mut().insert(symbol) => {
                tracing::warn!(event = "not_trading", venue = self.rest.venue(), symbol, %error, "its feeds are stale");
            }
            Some(_) => {}
            None => {
                self.halted.borrow_mut().remove(symbol);
                self.delisted.borrow_mut().remove(symbol);
            }
        }
        halt
    }

    /// Why a new subscription fails, or begins stale.
    fn objection(&self, topic: Topic) -> Option<FeedError> {
        let Err(error) = self.directory.find(topic.symbol) else {
            return self.note_halt(topic.symbol, self.directory.halt(topic.symbol));
        };
        let venue = self.rest.venue();
        tracing::error!(event = "feed_failed", venue, %error, "cannot subscribe");
        self.rest.pipeline.reporter.send(Note::FeedFailed { venue, topic, error: error.to_string() });
        Some(error)
    }

    async fn run(&self, job: &Job) -> Result<Fetched, CallError> {
        let venue = &self.rest.pipeline.setup.venue;
        Ok(match *job {
            Job::Listed(ref topics) => {
                // A raw subscription is named in the venue's own words, not by a symbol.
                let topics = topics.iter().filter(|topic| topic.channel != Channel::Raw);
                self.directory.look_for(&symbols_of(topics.clone())).await?;
                Fetched::Objections(
                    topics.filter_map(|topic| Some((*topic, self.objection(*topic)?))).collect(),
                )
            }
            Job::Statuses(ref topics) => {
                let halts = self.halts(&symbols_of(topics.iter())).await?;
                let halts =
                    topics.iter().filter_map(|topic| Some((*topic, halts.get(topic.symbol)?.clone())));
                Fetched::Objections(halts.collect())
            }
            Job::Poll { channel, ref topics, fallback, .. } => {
                let rest = if fallback { &self.fallback } else { &self.checks };
                Fetched::Polled(self.poll(rest, channel, topics).await?)
            }
            Job::Trades { symbol, cursor, background } => {
                let rest = if background {
                    self.fallback.clone()
                } else {
                    self.rest.in_lane(Lane::Read, FILL_WITHIN)
                };
                venue.trades(&rest, symbol, cursor).await?.map_or(Fetched::TooMany, Fetched::Trades)
            }
            Job::Candles { symbol, interval, start, end } => {
                let candles =
                    candles(&self.rest, symbol, interval, Some(start), end, MOST_MISSED_CANDLES).await?;
                Fetched::Candles { whole: candles.len() < MOST_MISSED_CANDLES, candles }
            }
            Job::History { symbol, interval, end, count, .. } => {
                let history = tokio::time::timeout(
                    HISTORY_WITHIN,
                    candles(&self.rest, symbol, interval, None, end, count),
                );
                let late = |_| CallError::Unknown("the warm-up took too long".into());
                Fetched::Candles { candles: history.await.map_err(late)??, whole: true }
            }
            Job::Snapshot { symbol } => Fetched::Snapshot(venue.snapshot(&self.rest, symbol).await?),
        })
    }
}

fn symbols_of<'a>(topics: impl Iterator<Item = &'a Topic>) -> Vec<&'static str> {
    BTreeSet::from_iter(topics.map(|topic| topic.symbol)).into_iter().collect()
}

/// The newest `most` candles that begin from `start` and before `end`, oldest first.
pub(crate) async fn candles(
    rest: &Rest,
    symbol: &'static str,
    interval: Interval,
    start: Option<Timestamp>,
    mut end: Timestamp,
    most: usize,
) -> Result<Vec<Candle>, CallError> {
    let mut newest_first: Vec<Candle> = Vec::new();
    while newest_first.len() < most && Some(end) > start {
        let periods = start.map_or(f64::MAX, |start| {
            end.duration_since(start).as_secs_f64() / interval.duration().as_secs_f64()
        });
        let count = (most - newest_first.len()).min(periods.ceil() as usize);
        let page = rest.pipeline.setup.venue.candles(rest, symbol, interval, end, count).await?;
        let Some(oldest) = page.first().map(|candle| candle.start).filter(|oldest| *oldest < end) else {
            break;
        };
        let is_wanted = |candle: &Candle| candle.start < end && Some(candle.start) >= start;
        // A period before a symbol's first trade may come with zeros.
        newest_first
            .extend(page.into_iter().rev().filter(|candle| is_wanted(candle) && !candle.close.is_zero()));
        end = oldest;
    }
    newest_first.truncate(most);
    newest_first.reverse();
    Ok(newest_first)
}
