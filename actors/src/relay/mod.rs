//! Carries other programs' calls and subscriptions, in the venue's own words, by the same ways out as our own.

pub mod backlog;
mod calls;
mod large_reads;
mod redials;
mod splice;
mod switchboard;
mod tap;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::Duration;

use actix::Addr;
use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::{Mutex, oneshot};

pub use self::calls::{Answer, Forward, Passage, Sending};
pub use self::tap::Listener;
use self::tap::{Change, Tap};
use crate::error::NotSent;
use crate::hub::{KeySetup, VenueSetup};
use crate::site::{Run, Site, SiteHandle};
pub use crate::task::guarded;
use crate::time::Time;
use crate::topic::{Channel, Topic};
use crate::venue::Protocol;

/// Makes the protocol for one new socket, at the venue's time.
pub type Speaker = Arc<dyn Fn(Timestamp) -> Result<Box<dyn Protocol>, NotSent> + Send + Sync>;

/// A set of sockets to the venue. Subscriptions that name the same source share them.
#[derive(Clone)]
pub struct Source {
    /// What tells it from other sources. Its first word appears in the names of their actors.
    pub name: String,
    /// Whose account's socket it is, if anyone's.
    pub key: Option<Arc<KeySetup>>,
    /// Its protocol, which puts out [`Raw`] items for topics made by [`Topic::raw`].
    /// `None` for a key with a login, whose one socket is shared with the strategies.
    pub speaker: Option<Speaker>,
}

impl Source {
    /// The socket of a key in the settings. `adapt` is given the protocol that we would speak on it ourselves.
    pub fn of_key(
        key: Arc<KeySetup>,
        adapt: impl Fn(Box<dyn Protocol>) -> Box<dyn Protocol> + Send + Sync + 'static,
    ) -> Source {
        let signer = key.signer.clone();
        let speaker = move |now| signer.as_ref().ok_or(NotSent::Stopped)?.private_stream(now).map(&adapt);
        Source { name: format!("bots-{}", key.name), key: Some(key), speaker: Some(Arc::new(speaker)) }
    }

    /// The socket of a key that is not in the settings. Only the venue can check its proof, so it is never shared.
    pub fn of_guest(key: &str, speaker: Option<Speaker>) -> Source {
        let name = format!("guest {:x}", rand::random::<u128>());
        Source { name, key: Some(Arc::new(KeySetup::guest(key))), speaker }
    }
}

/// One subscription.
#[derive(Clone)]
pub struct Wish {
    /// Where it is carried.
    pub source: Source,
    /// Its name, as the source's protocol knows it.
    pub topic: String,
    /// Whether it is an account's, and so must end at the first break and never be replayed.
    pub private: bool,
    /// Whether the venue would begin it with a snapshot.
    pub snapshots: bool,
    /// How to tell whether a new socket carries on where the old one stopped, if the messages show that.
    pub follows: Option<Follows>,
}

/// Is given the last message of a topic, or an empty one, and the next. Says whether none can be missing between them.
pub type Follows = fn(&[u8], &[u8]) -> bool;

/// A venue's message, undecoded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Raw {
    /// The name of its topic.
    pub topic: &'static str,
    /// The message.
    pub message: Bytes,
    /// Equal for copies of one message on two sockets.
    pub fingerprint: u64,
    /// Whether it restates the present, as after a subscription, and is not news.
    pub snapshot: bool,
    /// Whether it only stands for a message that could not be read, and may have been this topic's.
    pub lost: bool,
}

impl Raw {
    /// News whose copies are the same byte for byte.
    pub fn news(topic: &'static str, message: &[u8]) -> Raw {
        Raw {
            topic,
            message: Bytes::copy_from_slice(message),
            fingerprint: Raw::fingerprint(message),
            snapshot: false,
            lost: false,
        }
    }

    /// Stands for a message that could not be read.
    pub fn lost(topic: &'static str) -> Raw {
        Raw { lost: true, ..Raw::news(topic, b"") }
    }

    /// The fingerprint of whatever tells a message from the others of its topic.
    pub fn fingerprint(identity: impl std::hash::Hash) -> u64 {
        std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), identity)
    }
}

impl Topic {
    /// A topic that is known only by the venue's own name for it.
    pub fn raw(name: &'static str) -> Topic {
        Topic { channel: Channel::Raw, symbol: name }
    }
}

/// What a [`Listener`] hears. Subscriptions go by the labels that it gave them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    /// The venue has confirmed the subscription. This comes before any of its messages.
    Live(Arc<str>),
    /// The venue will not carry the subscription, for this reason.
    Declined(Arc<str>, String),
    /// A message, and whether it serves as a snapshot.
    Message(Arc<str>, Bytes, bool),
    /// Nothing more will come, for this reason.
    End(String),
}

/// How a gateway on another thread reaches one venue.
#[derive(Clone)]
pub struct Relay {
    site: SiteHandle,
    shares: Arc<HashMap<String, f64>>,
    clock_checked: Arc<Mutex<Option<Time>>>,
    tap: Addr<Tap>,
}

impl Relay {
    /// It blocks until the venue's thread has started the relay's actor.
    pub(crate) fn open(site: SiteHandle, shares: HashMap<String, f64>, patience: Duration) -> Option<Relay> {
        let (report, started) = mpsc::channel();
        site.calls.do_send(Run(Box::new(move |site: &Rc<Site>| {
            let name = format!("{}/relay", site.pipeline.setup.name);
            let _ = report.send(site.dialer.supervisor.start(name, Tap::new(site.dialer.clone(), patience)));
        })));
        Some(Relay {
            tap: started.recv().ok()?,
            site,
            shares: Arc::new(shares),
            clock_checked: Arc::default(),
        })
    }

    /// The venue's settings.
    pub fn setup(&self) -> &Arc<VenueSetup> {
        &self.site.setup
    }

    /// Does `work` on the venue's thread. Dropping the future drops the work, and with it any call that still
    /// waits. `None` if the work was lost to a crash or a stop.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Passage) -> T + Send + 'static,
    ) -> Option<T> {
        let (mut reply, answer) = oneshot::channel();
        let shares = self.shares.clone();
        let clock_checked = self.clock_checked.clone();
        self.site.calls.do_send(Run(Box::new(move |site: &Rc<Site>| {
            let passage = Passage { site: site.clone(), shares, clock_checked, large_reads: Rc::default() };
            crate::task::spawn("a bot's call", async move {
                tokio::select! {
                    biased;
                    () = reply.closed() => {}
                    result = work(passage) => drop(reply.send(result)),
                }
            });
        })));
        answer.await.ok()
    }

    /// A new consumer of streams, with no subscriptions yet. `signal` says when it is dropped as too slow.
    pub fn listener(&self, signal: backlog::DropSignal) -> Listener {
        Listener::new(self.tap.clone(), signal)
    }

    /// Ends every listener, and closes the sockets.
    pub async fn close(&self) {
        let _ = self.tap.send(Change::Close).await;
    }
}
