//! The actor that turns a venue's sockets, and REST when they fail, into streams without holes or repeats.

mod candles;
mod depth;
mod fetch;
mod jobs;
mod outbox;
pub(crate) mod pool;
mod rules;
mod statuses;
mod stream;
mod tape;
#[cfg(test)]
mod tests;
mod trades;
#[cfg(test)]
mod weekend;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, Message, MessageResult, Supervised};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::fetch::Fetcher;
pub(crate) use self::fetch::candles as fetch_candles;
use self::jobs::{Fetched, Job};
use self::pool::Steer;
pub(crate) use self::rules::FeedRules;
use self::rules::Now;
use self::statuses::StatusSource;
use crate::connection::{Carrier, Dialer, News};
use crate::event::FeedState;
use crate::inbox::Inbox;
use crate::reference::Directory;
use crate::topic::Topic;

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Feed {
    /// Shared so that a strategy can read the latest values from its own thread.
    pub rules: Arc<Mutex<FeedRules>>,
    dialer: Dialer,
    fetcher: Rc<Fetcher>,
    lines: HashMap<u64, Rc<dyn Carrier>>,
    /// By subscriber. The slot of one that has gone is used again.
    inboxes: Vec<Arc<Inbox>>,
    closed: bool,
    /// How often it has restarted.
    life: u64,
}

/// Changes what one consumer hears.
pub(crate) enum Interest {
    Subscribe {
        inbox: Arc<Inbox>,
        topics: Vec<Topic>,
        warm_up: usize,
    },
    Unsubscribe {
        inbox: Arc<Inbox>,
        topics: Vec<Topic>,
    },
    /// The runtime is stopping.
    Close,
}

impl Message for Interest {
    type Result = ();
}

/// A job, its result, and the life of the actor that asked for it.
struct Done(Job, Option<Fetched>, u64);

impl Message for Done {
    type Result = ();
}

impl Feed {
    pub fn new(dialer: Dialer, directory: Rc<Directory>) -> Feed {
        let setup = &dialer.rest.pipeline.setup;
        let venue = setup.venue.clone();
        let poll_batch = Box::new(move |channel| venue.poll_batch(channel));
        let mut rules = FeedRules::new(
            setup.name,
            setup.profile.stream.clone(),
            setup.connections,
            poll_batch,
            SmallRng::from_os_rng(),
        );
        rules.needs_key = dialer.rest.key.is_some();
        rules.status_source = StatusSource::of(&*setup.venue);
        let fetcher = Rc::new(Fetcher::new(dialer.rest.clone(), directory));
        Feed {
            rules: Arc::new(Mutex::new(rules)),
            dialer,
            fetcher,
            lines: HashMap::new(),
            inboxes: Vec::new(),
            closed: false,
            life: 0,
        }
    }

    fn now(&self) -> Now {
        Now { time: self.dialer.rest.now(), venue: self.dialer.rest.venue_time() }
    }

    fn subscriber(&mut self, inbox: Arc<Inbox>) -> usize {
        let known = self.inboxes.iter().position(|known| Arc::ptr_eq(known, &inbox));
        let slot = known.or_else(|| self.inboxes.iter().position(|known| Arc::strong_count(known) == 1));
        match slot {
            Some(slot) => self.inboxes[slot] = inbox,
            None => self.inboxes.push(inbox),
        }
        slot.unwrap_or(self.inboxes.len() - 1)
    }

    /// Carries out what the rules want, and hands on what they have put out.
    fn act(&mut self, ctx: &mut Context<Self>, tick: bool) {
        let rules = self.rules.clone();
        let mut rules = rules.lock();
        if (rules.needs_poll || (tick && self.dialer.rest.now() >= rules.rest_until)) && !self.closed {
            let (steering, jobs) = rules.poll(self.now());
            self.steer(steering, ctx);
            let life = self.life;
            for job in jobs {
                let (fetcher, feed) = (self.fetcher.clone(), ctx.address());
                actix_rt::spawn(async move {
                    let fetched = fetcher.attempt(&job).await;
                    feed.do_send(Done(job, fetched, life));
                });
            }
        }
        let outbox = &mut rules.outbox;
        outbox.hand_out(|subscriber, batch| self.inboxes[subscriber].push_batch(batch));
        if tick {
            outbox.retired.clear();
            log(
                self.dialer.rest.venue(),
                std::mem::take(&mut outbox.changes),
                std::mem::take(&mut outbox.gaps),
            );
        }
    }

    fn steer(&mut self, steering: Vec<Steer>, ctx: &mut Context<Self>) {
        for steer in steering {
            match steer {
                Steer::Carry(id, topics) => match self.lines.get(&id) {
                    Some(line) => line.want(topics),
                    None => {
                        let name = format!("{}/connection/{id}", self.dialer.rest.venue());
                        self.lines
                            .insert(id, self.dialer.connect(name, id, topics, ctx.address().recipient()));
                    }
                },
                Steer::Close(id) => self.lines.remove(&id).into_iter().for_each(|line| line.close()),
            }
        }
    }
}

/// One line for all the topics that changed alike within a tick.
fn log(venue: &str, changes: Vec<(Topic, FeedState, FeedState)>, gaps: Vec<Topic>) {
    let mut groups: BTreeMap<&str, (Topic, usize)> = BTreeMap::new();
    let news =
        changes.into_iter().filter(|change| (change.1, change.2) != (FeedState::Connecting, FeedState::Live));
    for (topic, what) in news
        .map(|(topic, _, state)| (topic, state.as_str()))
        .chain(gaps.into_iter().map(|topic| (topic, "gap")))
    {
        groups.entry(what).or_insert((topic, 0)).1 += 1;
    }
    for (what, (Topic { channel, symbol }, topics)) in groups {
        match what {
            "gap" => tracing::warn!(event = "gap", venue, %channel, symbol, topics, "data was lost"),
            "stale" => {
                tracing::warn!(event = "feed", venue, state = what, %channel, symbol, topics, "data may be old")
            }
            "closed" => {
                tracing::info!(event = "feed", venue, state = what, %channel, symbol, topics, "outside market hours")
            }
            "fallback" => {
                tracing::info!(event = "feed", venue, state = what, %channel, symbol, topics, "polling REST")
            }
            _ => {
                tracing::info!(event = "feed", venue, state = what, %channel, symbol, topics, "streaming again")
            }
        }
    }
}

impl Actor for Feed {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(TICK, |feed, ctx| feed.act(ctx, true));
    }
}

impl Supervised for Feed {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.life += 1;
        let steering = self.rules.lock().handle_restart(self.dialer.rest.now());
        self.steer(steering, ctx);
    }
}

impl Handler<News> for Feed {
    type Result = MessageResult<News>;

    fn handle(&mut self, news: News, ctx: &mut Context<Self>) -> MessageResult<News> {
        let emptied = self.rules.lock().handle_news(news.connection, news.what, self.dialer.rest.now());
        self.act(ctx, false);
        MessageResult(emptied)
    }
}

impl Handler<Done> for Feed {
    type Result = ();

    fn handle(&mut self, Done(job, fetched, life): Done, ctx: &mut Context<Self>) {
        // A restart asks again for all but histories. A second answer would set off a second run of polls.
        if life != self.life && !matches!(job, Job::History { .. }) {
            return;
        }
        self.rules.lock().handle_fetched(job, fetched, self.now());
        self.act(ctx, false);
    }
}

impl Handler<Interest> for Feed {
    type Result = ();

    fn handle(&mut self, interest: Interest, ctx: &mut Context<Self>) {
        match interest {
            Interest::Subscribe { inbox, topics, warm_up } => {
                let subscriber = self.subscriber(inbox.clone());
                for topic in topics {
                    inbox.unmute(self.dialer.rest.venue(), topic);
                    self.rules.lock().handle_subscribe(subscriber, topic, warm_up);
                }
            }
            Interest::Unsubscribe { inbox, topics } => {
                let subscriber = self.subscriber(inbox);
                topics.into_iter().for_each(|topic| self.rules.lock().handle_unsubscribe(subscriber, topic));
            }
            Interest::Close => {
                self.closed = true;
                self.lines.drain().for_each(|(_, line)| line.close());
            }
        }
        // A burst of calls becomes one change of each socket's subscription.
        ctx.run_later(Duration::ZERO, |feed, ctx| feed.act(ctx, false));
    }
}
