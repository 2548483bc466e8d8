//! A client's subscriptions.

use std::collections::BTreeSet;

use super::{Client, symbol_name};
use crate::error::{FeedError, NotSent};
use crate::event::{Event, FeedState, Latest};
use crate::feed::Interest;
use crate::orders::EVERY_SYMBOL;
use crate::telemetry::Note;
use crate::topic::{Channel, Interval, Topic, intern};

/// The longest warm-up.
const MOST_HISTORY: usize = 10_000;

impl Client {
    /// Subscribes to a channel. Others who want the same stream share it.
    ///
    /// How it goes is told as [`FeedChange`](crate::FeedChange) events; a mistake, such as an unknown
    /// symbol, as the state `failed` and an error in the log. For `orders`, no symbols means all.
    pub fn subscribe(
        &self,
        venue: &str,
        channel: Channel,
        symbols: impl IntoIterator<Item = impl AsRef<str>>,
    ) {
        self.join(venue, channel, names(channel, symbols), 0);
    }

    /// Subscribes to candles, and first gets the last `warm_up` closed ones, oldest first.
    pub fn subscribe_candles(
        &self,
        venue: &str,
        interval: Interval,
        symbols: impl IntoIterator<Item = impl AsRef<str>>,
        warm_up: usize,
    ) {
        self.join(venue, Channel::Candles(interval), names(Channel::Candles(interval), symbols), warm_up);
    }

    fn join(&self, venue: &str, channel: Channel, symbols: BTreeSet<&'static str>, warm_up: usize) {
        let Err(error) = self.try_join(venue, channel, &symbols, warm_up) else { return };
        tracing::error!(event = "feed_failed", strategy = self.name(), %error, "cannot subscribe");
        for symbol in if symbols.is_empty() { [""].into() } else { symbols } {
            let failed =
                Event::feed(intern(venue), Topic { channel, symbol }, FeedState::Failed, Some(error.clone()));
            self.inbox().push_one(failed);
            let (venue, topic) = (
                self.site(venue).map_or(intern(venue), |(site, _)| site.setup.name),
                Topic { channel, symbol },
            );
            self.0.reporter.send(Note::FeedFailed { venue, topic, error: error.to_string() });
        }
    }

    fn try_join(
        &self,
        venue: &str,
        channel: Channel,
        symbols: &BTreeSet<&'static str>,
        warm_up: usize,
    ) -> Result<(), FeedError> {
        if channel == Channel::Orders {
            return self.watch_orders(venue, symbols, true).map_err(FeedError::Invalid);
        }
        let inbox = self.inbox().clone();
        let (site, _) = self.site(venue).map_err(FeedError::Invalid)?;
        let venue = site.setup.name;
        if !site.setup.venue.streams(channel) {
            return Err(FeedError::Unsupported { venue, channel });
        }
        if site.setup.profile.signing == crate::profile::Signing::Always && site.setup.market_key().is_none()
        {
            return Err(FeedError::Invalid(NotSent::Forbidden(site.setup.lacks_key())));
        }
        if warm_up > MOST_HISTORY {
            let problem = format!("a warm-up is at most {MOST_HISTORY} candles; fetch more with `candles`");
            return Err(FeedError::Invalid(NotSent::Invalid(problem)));
        }
        let topics: Vec<_> = symbols.iter().map(|symbol| Topic { channel, symbol }).collect();
        for topic in &topics {
            // Candles of an earlier subscription must not come before the history.
            if self.0.subscriptions.lock().insert((venue, *topic), true).is_some() && warm_up > 0 {
                inbox.mute([(venue, *topic)]);
            }
        }
        site.feed.actor.do_send(Interest::Subscribe { inbox, topics, warm_up });
        Ok(())
    }

    /// Adds symbols to those whose orders are watched at a credential, or takes them away. None means all.
    fn watch_orders(&self, venue: &str, symbols: &BTreeSet<&'static str>, adds: bool) -> Result<(), NotSent> {
        let (site, key) = self.site(venue)?;
        let key = key.ok_or_else(|| NotSent::Forbidden(site.setup.lacks_key()))?;
        let (desk, inbox) = (intern(&format!("{}/{}", site.setup.name, key.name)), self.inbox().clone());
        let mut subscriptions = self.0.subscriptions.lock();
        if adds {
            let symbols = symbols.iter().copied().chain(symbols.is_empty().then_some(EVERY_SYMBOL));
            subscriptions
                .extend(symbols.map(|symbol| ((desk, Topic { channel: Channel::Orders, symbol }), true)));
        } else {
            let is_named = |symbol| symbols.is_empty() || symbols.contains(symbol);
            subscriptions.retain(|(at, topic), _| *at != desk || !is_named(topic.symbol));
        }
        let watched =
            subscriptions.keys().filter(|(at, _)| *at == desk).map(|(_, topic)| topic.symbol).collect();
        self.at_desk(desk, move |desk| desk.watch(inbox, watched))
    }

    /// Ends subscriptions. A few events that are already on their way may still come.
    pub fn unsubscribe(
        &self,
        venue: &str,
        channel: Channel,
        symbols: impl IntoIterator<Item = impl AsRef<str>>,
    ) {
        let (symbols, inbox) = (names(channel, symbols), self.inbox().clone());
        if channel == Channel::Orders {
            let _ = self.watch_orders(venue, &symbols, false);
        } else if let Ok((site, _)) = self.site(venue) {
            let topics: Vec<_> = symbols.into_iter().map(|symbol| Topic { channel, symbol }).collect();
            for &topic in &topics {
                self.0.subscriptions.lock().remove(&(site.setup.name, topic));
                self.0.reporter.send(Note::Unsubscribed { venue: site.setup.name, topic });
            }
            site.feed.actor.do_send(Interest::Unsubscribe { inbox, topics });
        }
    }

    /// The newest value of a stream that anyone subscribes to, with its age. It may be ahead of the events.
    pub fn latest(&self, venue: &str, channel: Channel, symbol: &str) -> Option<Latest> {
        let (site, _) = self.site(venue).ok()?;
        site.feed.rules.lock().latest(Topic { channel, symbol: name(channel, symbol) }, self.0.clock.now())
    }

    /// Marks every subscription as not asked for. They stay, so that a restart loses no trade.
    pub(crate) fn doubt_subscriptions(&self) {
        self.0.subscriptions.lock().values_mut().for_each(|renewed| *renewed = false);
    }

    /// Ends the subscriptions that have not been asked for again.
    pub(crate) fn drop_doubted_subscriptions(&self) {
        let doubted: Vec<_> = self.0.subscriptions.lock().extract_if(|_, renewed| !*renewed).collect();
        self.inbox().mute(doubted.iter().map(|(subscription, _)| *subscription));
        for ((venue, topic), _) in doubted {
            self.unsubscribe(venue, topic.channel, [topic.symbol]);
        }
    }
}

/// What a raw subscription names is the venue's own business, down to the case of its letters.
fn name(channel: Channel, symbol: &str) -> &'static str {
    if channel == Channel::Raw { intern(symbol.trim()) } else { symbol_name(symbol) }
}

fn names(channel: Channel, symbols: impl IntoIterator<Item = impl AsRef<str>>) -> BTreeSet<&'static str> {
    symbols.into_iter().map(|symbol| name(channel, symbol.as_ref())).collect()
}
