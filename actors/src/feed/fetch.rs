//! The REST calls behind a feed's jobs, each in its lane and within its share of the quota.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::rules::{Fetched, Job};
use super::stream::FILL_WITHIN;
use crate::error::{CallError, Refusal};
use crate::event::{Candle, Event};
use crate::limit::{Caller, Lane};
use crate::pipeline::Rest;
use crate::reference::Directory;
use crate::telemetry::Note;
use crate::topic::{Channel, Interval, Topic};

/// The shares of each limit that staleness checks and fallback polls may use.
const CHECK_SHARE: f64 = 0.1;
const FALLBACK_SHARE: f64 = 0.2;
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
    directory: Rc<Directory>,
    /// Symbols that were subscribed to and have since left the venue's list.
    delisted: RefCell<BTreeSet<&'static str>>,
}

impl Fetcher {
    pub fn new(rest: Rest, directory: Rc<Directory>) -> Fetcher {
        // Checks are ordinary reads: behind a busy strategy, background ones would never tell us anything.
        let checks = rest.in_lane(Lane::Read, POLL_DEADLINE).paced(CHECK_SHARE);
        let mut fallback = rest.in_lane(Lane::Background, POLL_DEADLINE).paced(FALLBACK_SHARE);
        fallback.caller = Caller::equal("(fallback)");
        Fetcher { rest, checks, fallback, directory, delisted: RefCell::default() }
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

    pub async fn run(&self, job: &Job) -> Result<Fetched, CallError> {
        let venue = &self.rest.pipeline.setup.venue;
        Ok(match *job {
            Job::Listed(ref topics) => {
                let mut unlisted = Vec::new();
                // A raw subscription is named in the venue's own words, not by a symbol.
                for topic in topics.iter().filter(|topic| topic.channel != Channel::Raw) {
                    self.delisted.borrow_mut().remove(topic.symbol);
                    if let Err(error) = self.directory.find(topic.symbol).await? {
                        tracing::error!(event = "feed_failed", venue = self.rest.venue(), %error, "cannot subscribe");
                        let note = Note::FeedFailed {
                            venue: self.rest.venue(),
                            topic: *topic,
                            error: error.to_string(),
                        };
                        self.rest.pipeline.reporter.send(note);
                        unlisted.push((*topic, error));
                    }
                }
                Fetched::Unlisted(unlisted)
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
        newest_first.extend(
            page.into_iter().rev().filter(|candle| candle.start < end && Some(candle.start) >= start),
        );
        end = oldest;
    }
    newest_first.truncate(most);
    newest_first.reverse();
    Ok(newest_first)
}
