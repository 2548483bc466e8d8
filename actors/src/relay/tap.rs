//! The actor that carries out the switchboards' rules, and the listeners' end of it.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, MessageResult, Supervised};
use foldhash::{HashMap, HashSet};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::sync::mpsc;

use super::backlog::{DropSignal, Reader, TOO_SLOW};
use super::redials::Redials;
use super::switchboard::Switchboard;
use super::{Delivery, Source, Wish};
use crate::connection::{Carrier, Dialer, Happening, News};
use crate::feed::pool::{Pool, Steer};
use crate::hub::KeySetup;
use crate::pipeline::Rest;
use crate::telemetry::{Note, SAMPLE_EVERY};
use crate::topic::{Topic, intern};

const TICK: Duration = Duration::from_millis(50);
/// A listener with more than this waiting for it is ended.
const MOST_BEHIND: usize = 8 << 20;
/// A listener that is behind is given this many bytes at once, so that it catches up with few writes.
const CATCH_UP: usize = 32 << 10;
const MOST_SUBSCRIPTIONS: usize = 4096;
/// Of keys that are not in the settings, and again of all else.
const MOST_SOURCES: usize = 256;
/// Topics' names are kept for good, so only this many different ones are served.
const MOST_NAMES: usize = 200_000;
const LONGEST_NAME: usize = 128;

/// One consumer's subscriptions and what they bring. Dropping it ends them.
pub struct Listener {
    id: u64,
    tap: Addr<Tap>,
    queue: mpsc::UnboundedReceiver<Batch>,
    behind: Arc<AtomicUsize>,
    reader: Arc<Reader>,
    /// The bytes that have left the queue and are still to be written.
    unwritten: usize,
}

/// The tap's side of a listener. `behind` is what bounds the queue.
pub(super) struct Outlet {
    queue: mpsc::UnboundedSender<Batch>,
    behind: Arc<AtomicUsize>,
    reader: Arc<Reader>,
    /// By label: the source's number and the topic.
    subscriptions: HashMap<Arc<str>, (u64, Topic)>,
}

/// What one read from the venue brought a listener, and the bytes that it takes.
type Batch = (Vec<Delivery>, usize);

impl Outlet {
    fn send(&self, deliveries: Vec<Delivery>) {
        let length = |delivery: &Delivery| {
            if let Delivery::Message(_, message, _) = delivery { message.len() } else { 0 }
        };
        let weight =
            deliveries.capacity() * size_of::<Delivery>() + deliveries.iter().map(length).sum::<usize>();
        self.behind.fetch_add(weight, Ordering::Relaxed);
        self.reader.queued(weight);
        let _ = self.queue.send((deliveries, weight));
    }
}

pub(super) enum Change {
    Arrive(u64, Outlet),
    Join(u64, Arc<str>, Wish),
    Leave(u64, Arc<str>),
    Depart(u64),
    Close,
}

impl Message for Change {
    type Result = ();
}

impl Listener {
    pub(super) fn new(tap: Addr<Tap>, signal: DropSignal) -> Listener {
        static LISTENERS: AtomicU64 = AtomicU64::new(0);
        let (id, behind) = (LISTENERS.fetch_add(1, Ordering::Relaxed), Arc::<AtomicUsize>::default());
        let (sender, queue) = mpsc::unbounded_channel();
        let reader = Arc::new(Reader::of_socket(signal));
        tap.do_send(Change::Arrive(
            id,
            Outlet {
                queue: sender,
                behind: behind.clone(),
                reader: reader.clone(),
                subscriptions: HashMap::default(),
            },
        ));
        Listener { id, tap, queue, behind, reader, unwritten: 0 }
    }

    /// Counts the consumer's own answers as waiting for the bot, until [`Self::written`] is told of them.
    pub fn hold(&self, bytes: usize) {
        self.reader.queued(bytes);
    }

    /// Every delivery so far has been written to the bot, and so have this many of the bytes that were held.
    pub fn written(&mut self, held: usize) {
        let bytes = held + std::mem::take(&mut self.unwritten);
        if bytes > 0 {
            self.reader.read(bytes);
        }
    }

    /// Subscribes under a label. Joining again under the same one brings a new snapshot.
    pub async fn join(&self, label: Arc<str>, wish: Wish) {
        let _ = self.tap.send(Change::Join(self.id, label, wish)).await;
    }

    /// Ends the subscription with this label.
    pub async fn leave(&self, label: Arc<str>) {
        let _ = self.tap.send(Change::Leave(self.id, label)).await;
    }

    /// The next deliveries, in order. It is safe to cancel.
    pub async fn next(&mut self) -> Vec<Delivery> {
        let Some((mut deliveries, mut weight)) = self.queue.recv().await else {
            return vec![Delivery::End("the relay has stopped".into())];
        };
        while weight < CATCH_UP
            && let Ok((more, their_weight)) = self.queue.try_recv()
        {
            deliveries.extend(more);
            weight += their_weight;
        }
        self.behind.fetch_sub(weight, Ordering::Relaxed);
        self.unwritten += weight;
        deliveries
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.tap.do_send(Change::Depart(self.id));
    }
}

/// One source's rules and sockets.
struct Branch {
    name: String,
    dialer: Dialer,
    /// Whose socket it is, if it is an account's and is dialled for bots alone.
    account: Option<Arc<str>>,
    has_worked: bool,
    rules: Switchboard,
    lines: HashMap<u64, Rc<dyn Carrier>>,
}

pub(super) struct Tap {
    dialer: Dialer,
    patience: Duration,
    branches: HashMap<u64, Branch>,
    branches_made: u64,
    outlets: HashMap<u64, Outlet>,
    names: HashSet<&'static str>,
    redials: Redials,
}

impl Tap {
    pub fn new(dialer: Dialer, patience: Duration) -> Tap {
        let (branches, outlets, names) = Default::default();
        Tap { dialer, patience, branches, branches_made: 0, outlets, names, redials: Redials::default() }
    }

    fn branch(&mut self, source: &Source) -> Result<u64, String> {
        if let Some((number, _)) = self.branches.iter().find(|(_, branch)| branch.name == source.name) {
            return Ok(*number);
        }
        let is_guests = |key: &Option<Arc<KeySetup>>| key.as_ref().is_some_and(|key| key.is_guest());
        let alike = self
            .branches
            .values()
            .filter(|branch| is_guests(&branch.dialer.rest.key) == is_guests(&source.key));
        if alike.count() >= MOST_SOURCES {
            return Err("too many different streams are open".into());
        }
        let key = source.key.as_ref().filter(|_| source.speaker.is_some());
        let account = key.map(|key| key.unlisted.clone().unwrap_or_else(|| key.name.into()));
        if let Some(account) = &account {
            self.redials.check(account, self.dialer.rest.now())?;
        }
        let ours = &self.dialer.rest;
        let mut rest = Rest::new(ours.pipeline.clone(), ours.caller, source.key.clone());
        rest.speaker = source.speaker.clone();
        let mut profile = ours.pipeline.setup.profile.stream.clone();
        // A guest's proof serves for one dial, so its socket is ended where another would be replaced.
        profile.one_socket_per_key |= is_guests(&source.key);
        let stale_after = source.key.is_none().then_some(profile.stale_after);
        let rules = Switchboard::new(
            Pool::new(profile, 1, SmallRng::from_os_rng()),
            self.patience,
            stale_after,
            source.speaker.is_none(),
        );
        let dialer = Dialer { rest, ..self.dialer.clone() };
        self.branches_made += 1;
        self.branches.insert(
            self.branches_made,
            Branch {
                name: source.name.clone(),
                dialer,
                account,
                has_worked: false,
                rules,
                lines: HashMap::default(),
            },
        );
        Ok(self.branches_made)
    }

    fn join(&mut self, listener: u64, label: Arc<str>, wish: &Wish) -> Result<(), String> {
        self.leave(listener, &label);
        let Some(outlet) = self.outlets.get(&listener) else { return Ok(()) };
        let is_new = !self.names.contains(wish.topic.as_str());
        if outlet.subscriptions.len() >= MOST_SUBSCRIPTIONS || (is_new && self.names.len() >= MOST_NAMES) {
            return Err("too many subscriptions".into());
        }
        if wish.topic.len() > LONGEST_NAME {
            return Err("a subscription's name is too long".into());
        }
        let (number, topic) = (self.branch(&wish.source)?, Topic::raw(intern(&wish.topic)));
        self.names.insert(topic.symbol);
        if let Some((outlet, branch)) = self.outlets.get_mut(&listener).zip(self.branches.get_mut(&number)) {
            outlet.subscriptions.insert(label.clone(), (number, topic));
            branch.rules.handle_join(listener, label, topic, wish, self.dialer.rest.now());
        }
        self.deliver(number);
        Ok(())
    }

    fn leave(&mut self, listener: u64, label: &str) {
        let left = self.outlets.get_mut(&listener).and_then(|outlet| outlet.subscriptions.remove(label));
        if let Some((number, topic)) = left
            && let Some(branch) = self.branches.get_mut(&number)
        {
            branch.rules.handle_leave(listener, label, topic);
        }
    }

    /// Forgets a listener, and tells it why if it has not gone by itself.
    fn end(&mut self, listener: u64, why: Option<&str>) {
        let Some(outlet) = self.outlets.remove(&listener) else { return };
        for (label, (number, topic)) in &outlet.subscriptions {
            self.branches
                .entry(*number)
                .and_modify(|branch| branch.rules.handle_leave(listener, label, *topic));
        }
        if let Some(why) = why {
            outlet.send(vec![Delivery::End(why.to_owned())]);
        }
    }

    fn deliver(&mut self, number: u64) {
        let Some(branch) = self.branches.get_mut(&number) else { return };
        for (listener, deliveries) in Vec::from_iter(branch.rules.deliveries.0.drain()) {
            let Some(outlet) = self.outlets.get(&listener) else { continue };
            let ending = |delivery: &Delivery| {
                if let Delivery::End(why) = delivery { Some(why.clone()) } else { None }
            };
            let mut why = deliveries.iter().find_map(ending);
            if outlet.behind.load(Ordering::Relaxed) > MOST_BEHIND {
                why = Some(TOO_SLOW.into());
            } else {
                outlet.send(deliveries);
            }
            if let Some(why) = why {
                self.end(listener, Some(&why));
            }
        }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        let (venue, now) = (self.dialer.rest.venue(), self.dialer.rest.now());
        for (number, branch) in &mut self.branches {
            for steer in branch.rules.poll(now) {
                match steer {
                    Steer::Carry(id, topics) => match branch.lines.get(&id) {
                        Some(line) => line.want(topics),
                        None => {
                            let name = format!(
                                "{venue}/connection/{}-{number}.{id}",
                                branch.name.split(' ').next().unwrap_or_default()
                            );
                            let line = branch.dialer.connect(
                                name,
                                number << 32 | id,
                                topics,
                                ctx.address().recipient(),
                            );
                            branch.lines.insert(id, line);
                        }
                    },
                    Steer::Close(id) => branch.lines.remove(&id).into_iter().for_each(|line| line.close()),
                }
            }
        }
        Vec::from_iter(self.branches.keys().copied()).into_iter().for_each(|number| self.deliver(number));
        self.branches.retain(|_, branch| !branch.rules.is_idle());
    }

    fn close(&mut self, why: &str) {
        Vec::from_iter(self.outlets.keys().copied())
            .into_iter()
            .for_each(|listener| self.end(listener, Some(why)));
        self.branches.drain().flat_map(|(_, branch)| branch.lines).for_each(|(_, line)| line.close());
    }
}

impl Actor for Tap {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(TICK, Tap::tick);
        ctx.run_interval(SAMPLE_EVERY, |tap, _| {
            let (venue, now) = (tap.dialer.rest.venue(), tap.dialer.rest.now());
            let (hours, time) =
                (&tap.dialer.rest.pipeline.setup.profile.stream.hours, tap.dialer.rest.venue_time());
            let in_hours = |topic: &Topic| hours.of(topic).is_open(time);
            let feeds =
                tap.branches.values_mut().flat_map(|branch| branch.rules.sample(in_hours, now)).collect();
            tap.dialer.reporter.send(Note::Relayed { venue, feeds });
        });
    }
}

impl Supervised for Tap {
    /// A message may have been lost with the crash, so no listener may go on trusting its stream.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.close("the relay has restarted");
    }
}

impl Handler<Change> for Tap {
    type Result = ();

    fn handle(&mut self, change: Change, _: &mut Context<Self>) {
        match change {
            Change::Arrive(listener, outlet) => drop(self.outlets.insert(listener, outlet)),
            Change::Join(listener, label, wish) => {
                if let Err(why) = self.join(listener, label, &wish) {
                    self.end(listener, Some(&why));
                }
            }
            Change::Leave(listener, label) => self.leave(listener, &label),
            Change::Depart(listener) => self.end(listener, None),
            Change::Close => self.close("the gateway is stopping"),
        }
    }
}

impl Handler<News> for Tap {
    type Result = MessageResult<News>;

    fn handle(&mut self, news: News, _: &mut Context<Self>) -> MessageResult<News> {
        let (number, id) = (news.connection >> 32, news.connection & u64::from(u32::MAX));
        if let Some(branch) = self.branches.get_mut(&number).filter(|branch| branch.lines.contains_key(&id)) {
            let now = self.dialer.rest.now();
            if matches!(news.what, Happening::Down | Happening::Declined(_)) {
                branch.rules.problem = branch.lines.get(&id).and_then(|line| line.last_problem());
            }
            if let Some(account) = branch.account.clone().filter(|_| !branch.has_worked) {
                match &news.what {
                    Happening::Confirmed(topics) if !topics.is_empty() => {
                        branch.has_worked = true;
                        self.redials.handle_success(&account);
                    }
                    Happening::Refused(why) => self.redials.handle_failure(account, why.clone(), now),
                    Happening::Down => {
                        self.redials.handle_failure(account, branch.rules.explain("the dial failed"), now)
                    }
                    _ => {}
                }
            }
            branch.rules.handle_news(id, news.what, now);
            self.deliver(number);
        }
        MessageResult(Vec::new())
    }
}
