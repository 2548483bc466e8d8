//! The rules of one source: who listens to which topic, and when a listener must be told that it has ended.
//!
//! Missed messages are not fetched. So a listener is ended wherever one may be missing, as the venue's own socket
//! would have ended.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;

use super::splice::Splice;
use super::{Delivery, Follows, Raw, Wish};
use crate::backoff::doubling;
use crate::connection::Happening;
use crate::event::FeedState;
use crate::feed::pool::{Pool, Steer};
use crate::telemetry::FeedSample;
use crate::time::Time;
use crate::topic::Topic;
use crate::venue::Item;

/// A topic outlives its last listener by this long, so that a bot's reconnect costs the venue nothing.
const LINGER: Duration = Duration::from_secs(1);
/// After a break it stays this much longer, so that returning bots find its backoff and do not dial afresh.
const LINGER_AFTER_BREAK: Duration = Duration::from_secs(10);
const LOST: &str = "a message of the venue's stream was lost";
/// A new topic that is not live by then shows as stale.
const CONNECTS_WITHIN: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
struct Circuit {
    /// Each listener, and its label for the subscription.
    listeners: Vec<(u64, Arc<str>)>,
    private: bool,
    snapshots: bool,
    follows: Option<Follows>,
    live: bool,
    /// When it was asked for, or last stopped being live.
    down_since: Time,
    wanted_at: Time,
    last: Option<Bytes>,
    /// A socket that was replaced for its silence before it had brought anything of this topic.
    silent_on: Option<u64>,
    splice: Splice,
    /// For telemetry: how many messages were passed on since the last sample, and when the last came.
    passed: u64,
    heard: Option<Time>,
}

#[derive(Debug, Default)]
struct Carrier {
    confirmed: BTreeSet<Topic>,
    declined: BTreeSet<Topic>,
    heard: Time,
}

#[derive(Debug)]
pub(super) struct Switchboard {
    pool: Pool,
    circuits: HashMap<Topic, Circuit>,
    carriers: HashMap<u64, Carrier>,
    /// How long a public topic may be down before its listeners are ended.
    patience: Duration,
    /// How long a socket may bring no data before it is replaced; `None` where silence is normal.
    stale_after: Option<Duration>,
    replaced_in_vain: u32,
    /// Whether the socket is the strategies' too. Their decoder may then fail on a message that bots get whole.
    shared: bool,
    /// Why a socket last went down or declined a topic, in the venue's words where it gave any.
    pub problem: Option<String>,
    pub deliveries: Deliveries,
}

/// What to tell each listener, in order.
#[derive(Debug, Default)]
pub(super) struct Deliveries(pub HashMap<u64, Vec<Delivery>>);

impl Deliveries {
    fn push(&mut self, listener: u64, delivery: Delivery) {
        self.0.entry(listener).or_default().push(delivery);
    }
}

impl Circuit {
    fn tell(&self, out: &mut Deliveries, delivery: impl Fn(Arc<str>) -> Delivery) {
        self.listeners.iter().for_each(|(listener, label)| out.push(*listener, delivery(label.clone())));
    }

    fn go_live(&mut self, out: &mut Deliveries) {
        if !std::mem::replace(&mut self.live, true) {
            self.tell(out, Delivery::Live);
        }
    }

    /// `next` is from a new socket. Ends the listeners unless it is known to follow the old one's last message.
    fn check_handover(&mut self, next: &Raw, now: Time, out: &mut Deliveries) {
        let last = self.last.as_deref().unwrap_or_default();
        if !self.follows.is_some_and(|follows| follows(last, &next.message)) {
            self.end("messages were missed while a socket to the venue was replaced", out);
            self.wanted_at = now + LINGER_AFTER_BREAK;
        }
    }

    fn pass(&mut self, raw: Raw, out: &mut Deliveries) {
        self.tell(out, |label| Delivery::Message(label, raw.message.clone(), raw.snapshot));
        self.passed += 1;
        self.last = Some(raw.message);
    }

    /// No socket carries it any more.
    fn go_down(&mut self, why: &str, now: Time, out: &mut Deliveries) {
        self.end(why, out);
        self.live = false;
        self.down_since = now;
        self.wanted_at = now + LINGER_AFTER_BREAK;
        self.last = None;
        self.silent_on = None;
        self.splice = Splice::default();
    }

    fn end(&mut self, why: &str, out: &mut Deliveries) {
        self.tell(out, |_| Delivery::End(why.to_owned()));
        self.listeners.clear();
    }
}

impl Switchboard {
    pub fn new(pool: Pool, patience: Duration, stale_after: Option<Duration>, shared: bool) -> Switchboard {
        let (circuits, carriers) = Default::default();
        Switchboard {
            pool,
            circuits,
            carriers,
            patience,
            stale_after,
            replaced_in_vain: 0,
            shared,
            problem: None,
            deliveries: Deliveries::default(),
        }
    }

    /// What happened, with the reason if one is known.
    pub fn explain(&self, what: &str) -> String {
        self.problem.as_ref().map_or_else(|| what.to_owned(), |problem| format!("{what}: {problem}"))
    }

    fn decline(&self) -> String {
        self.problem.clone().unwrap_or_else(|| "the subscription was refused".into())
    }

    pub fn is_idle(&self) -> bool {
        self.circuits.is_empty()
    }

    /// The public topics. A private one's listeners are ended as soon as it breaks.
    pub fn sample(
        &mut self,
        in_hours: impl Fn(&Topic) -> bool,
        now: Time,
    ) -> impl Iterator<Item = FeedSample> {
        self.circuits.iter_mut().filter(|(_, circuit)| !circuit.private).map(move |(topic, circuit)| {
            let state = match circuit.live {
                true => FeedState::Live,
                false if !in_hours(topic) => FeedState::Closed,
                false if circuit.heard.is_none() && now < circuit.down_since + CONNECTS_WITHIN => {
                    FeedState::Connecting
                }
                false => FeedState::Stale,
            };
            let age = circuit.heard.map(|heard| now - heard);
            FeedSample {
                age,
                events: std::mem::take(&mut circuit.passed),
                ..FeedSample::new(*topic, state, None)
            }
        })
    }

    pub fn handle_join(&mut self, listener: u64, label: Arc<str>, topic: Topic, wish: &Wish, now: Time) {
        let reason = self.decline();
        let is_new = !self.circuits.contains_key(&topic);
        let circuit = self.circuits.entry(topic).or_insert_with(|| {
            self.pool.add(topic);
            let live = self.carriers.values().any(|carrier| carrier.confirmed.contains(&topic));
            Circuit {
                private: wish.private,
                snapshots: wish.snapshots,
                follows: wish.follows,
                live,
                ..Circuit::default()
            }
        });
        if circuit.listeners.is_empty() {
            circuit.down_since = now;
            circuit.silent_on.take_if(|silent| !self.carriers.contains_key(silent));
        }
        if circuit.live {
            self.deliveries.push(listener, Delivery::Live(label.clone()));
            if let Some(last) = circuit.last.clone().filter(|_| circuit.snapshots) {
                self.deliveries.push(listener, Delivery::Message(label.clone(), last, true));
            }
        } else if !is_new && self.carriers.values().any(|carrier| carrier.declined.contains(&topic)) {
            self.deliveries.push(listener, Delivery::Declined(label.clone(), reason));
        }
        circuit.wanted_at = now;
        if !circuit.listeners.contains(&(listener, label.clone())) {
            circuit.listeners.push((listener, label));
        }
    }

    pub fn handle_leave(&mut self, listener: u64, label: &str, topic: Topic) {
        if let Some(circuit) = self.circuits.get_mut(&topic) {
            circuit.listeners.retain(|(known, known_label)| (*known, &**known_label) != (listener, label));
        }
    }

    pub fn handle_news(&mut self, connection: u64, what: Happening, now: Time) {
        match what {
            Happening::Opened => {
                self.problem = None;
                self.pool.handle_opened(connection, now);
                self.carriers.insert(connection, Carrier { heard: now, ..Carrier::default() });
            }
            Happening::Confirmed(confirmed) => {
                let Some(carrier) = self.carriers.get_mut(&connection) else { return };
                let circuits = self.circuits.iter_mut().filter(|(topic, _)| confirmed.contains(topic));
                circuits.for_each(|(_, circuit)| circuit.go_live(&mut self.deliveries));
                carrier.confirmed.clone_from(&confirmed);
                self.pool.handle_confirmed(connection, confirmed);
            }
            Happening::Items(items) => {
                for item in items {
                    if let Item::Raw(raw) = item {
                        self.handle_raw(connection, *raw, now);
                    }
                }
            }
            Happening::Garbled => {
                for topic in self.pool.topics_of(connection) {
                    let circuit =
                        self.circuits.get_mut(&topic).filter(|circuit| circuit.private || !self.shared);
                    if let Some(circuit) = circuit {
                        circuit.end(LOST, &mut self.deliveries);
                    }
                }
            }
            Happening::Declined(declined) => {
                let reason = self.decline();
                for (topic, circuit) in self.circuits.iter_mut().filter(|(topic, _)| declined.contains(topic))
                {
                    let mut others = self.carriers.iter().filter(|(other, _)| **other != connection);
                    if !circuit.live {
                        circuit.tell(&mut self.deliveries, |label| Delivery::Declined(label, reason.clone()));
                    } else if !others.any(|(_, carrier)| carrier.confirmed.contains(topic)) {
                        circuit.go_down(
                            &format!("a subscription was dropped: {reason}"),
                            now,
                            &mut self.deliveries,
                        );
                    }
                }
                self.carriers.entry(connection).and_modify(|carrier| carrier.declined = declined);
            }
            Happening::ShutdownNotice => self.pool.replace_connection(connection, now),
            Happening::Down => {
                self.pool.handle_down(connection);
                self.handle_gone(connection, now);
                self.end(&self.explain("the account's stream broke"), |circuit| {
                    circuit.private && !circuit.live
                });
            }
            Happening::Refused(cause) => {
                self.end(&format!("the venue refused the key: {cause}"), |_| true);
                self.circuits.drain().for_each(|(topic, _)| self.pool.remove(topic));
            }
        }
    }

    fn handle_raw(&mut self, connection: u64, raw: Raw, now: Time) {
        let circuit = self.circuits.get_mut(&Topic::raw(raw.topic));
        let Some((carrier, circuit)) = self.carriers.get_mut(&connection).zip(circuit) else { return };
        if raw.lost {
            return circuit.end(LOST, &mut self.deliveries);
        }
        if !raw.snapshot {
            (carrier.heard, self.replaced_in_vain) = (now, 0);
        }
        circuit.heard = Some(now);
        circuit.go_live(&mut self.deliveries);
        if let Some(raw) = circuit.splice.handle_message(connection, raw) {
            let follows_silence = circuit.silent_on.take().is_some_and(|silent| silent != connection);
            // Without `follows`, as for an account, a handover in which both sockets were silent counts as whole.
            if (circuit.splice.take_doubt() || follows_silence) && circuit.follows.is_some() {
                circuit.check_handover(&raw, now, &mut self.deliveries);
            }
            circuit.pass(raw, &mut self.deliveries);
        }
    }

    fn handle_gone(&mut self, connection: u64, now: Time) {
        self.carriers.remove(&connection);
        let carried = self.pool.topics_of(connection);
        let [public, private] =
            ["the stream broke", "the account's stream broke"].map(|what| self.explain(what));
        for (topic, circuit) in &mut self.circuits {
            let beyond = circuit.splice.handle_gone(connection);
            if let Some(first) = beyond.first().filter(|_| circuit.splice.take_doubt()) {
                circuit.check_handover(first, now, &mut self.deliveries);
            }
            for raw in beyond {
                circuit.pass(raw, &mut self.deliveries);
            }
            let elsewhere = self.carriers.values().any(|carrier| carrier.confirmed.contains(topic));
            // A closed connection has left the pool already, so then every topic is looked at.
            if circuit.live && !elsewhere && (carried.is_empty() || carried.contains(topic)) {
                circuit.go_down(if circuit.private { &private } else { &public }, now, &mut self.deliveries);
            }
        }
    }

    fn end(&mut self, why: &str, which: impl Fn(&Circuit) -> bool) {
        let circuits = self.circuits.values_mut().filter(|circuit| which(circuit));
        circuits.for_each(|circuit| circuit.end(why, &mut self.deliveries));
    }

    pub fn poll(&mut self, now: Time) -> Vec<Steer> {
        let patience = self.patience;
        let is_overdue = |circuit: &Circuit| {
            !circuit.live && !circuit.listeners.is_empty() && now > circuit.down_since + patience
        };
        if self.circuits.values().any(is_overdue) {
            self.end(&self.explain("the stream stays down"), is_overdue);
        }
        self.circuits.retain(|topic, circuit| {
            if !circuit.listeners.is_empty() {
                circuit.wanted_at = now;
            }
            // An account's socket must not be dialled again for nobody: it may be with the caller's own token.
            let kept =
                !circuit.listeners.is_empty() || (!circuit.private && now < circuit.wanted_at + LINGER);
            if !kept {
                self.pool.remove(*topic);
            }
            kept
        });
        if let Some(stale_after) = self.stale_after {
            // Its topics may only be quiet, so each replacement that brings nothing doubles the wait.
            let bearable = doubling(stale_after, 64 * stale_after, self.replaced_in_vain + 1);
            for (connection, carrier) in &mut self.carriers {
                if now > carrier.heard + bearable {
                    (carrier.heard, self.replaced_in_vain) =
                        (now, self.replaced_in_vain.saturating_add(1).min(8));
                    self.pool.replace_connection(*connection, now);
                    for (topic, circuit) in &mut self.circuits {
                        if circuit.last.is_none() && carrier.confirmed.contains(topic) {
                            circuit.silent_on.get_or_insert(*connection);
                        }
                    }
                }
            }
        }
        let steering = self.pool.poll(now);
        for steer in &steering {
            if let Steer::Close(connection) = steer {
                self.handle_gone(*connection, now);
            }
        }
        steering
    }
}
