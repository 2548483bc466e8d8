//! A socket whose messages the profile spells out.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_actors::venue::{Command, DecodeError, Decoded, Item, Protocol, Signal, Topic};
use moorline_actors::{Event, RawMessage};
use serde::Deserialize;

use super::marks::Marks;

/// This many ended subscriptions are remembered, since their messages go on for a while.
const ENDED_KEPT: usize = 256;

/// The profile's `[protocol.socket]` table. What we send is given whole, and what we hear by a part of it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Messages {
    subscribe: String,
    unsubscribe: Option<String>,
    ack: Option<String>,
    refusal: Option<String>,
    /// What shows that a message is about a symbol; by default the symbol itself.
    about: Option<String>,
    ping: Option<String>,
    pong: Option<String>,
    heartbeat: Option<String>,
    /// By default a heartbeat is sent back as it came.
    heartbeat_reply: Option<String>,
}

/// Fills in a template in one pass, so that a value is never taken for a placeholder.
pub(super) fn fill(template: &str, values: &[(&str, &str)]) -> String {
    match values {
        [] => template.into(),
        [(name, value), others @ ..] => {
            template.split(name).map(|part| fill(part, others)).collect::<Vec<_>>().join(value)
        }
    }
}

fn spell(template: &str, id: u64, symbol: &str) -> String {
    // Templates are nearly always JSON, and a symbol must stay text in it.
    let quoted = serde_json::Value::from(symbol).to_string();
    fill(template, &[("{id}", &id.to_string()), ("{symbol}", &quoted[1..quoted.len() - 1])])
}

pub(super) struct RawStream {
    messages: Arc<Messages>,
    /// Each symbol, and the text that shows a message to be about it.
    carried: Vec<(&'static str, String)>,
    /// The same for ended ones, whose messages must not be taken for another symbol's.
    ended: Vec<(&'static str, String)>,
    /// Both of those, for searching.
    marks: Marks,
    /// The subscription that awaits its answer.
    asked: Option<(u64, &'static str)>,
}

impl RawStream {
    pub fn new(messages: Arc<Messages>) -> RawStream {
        RawStream { messages, carried: Vec::new(), ended: Vec::new(), marks: Marks::new(), asked: None }
    }
}

impl Protocol for RawStream {
    fn one_command_at_a_time(&self) -> bool {
        true
    }

    fn ping(&self) -> Option<String> {
        self.messages.ping.clone()
    }

    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, asked: &BTreeSet<Topic>) -> Command {
        let messages = &self.messages;
        if let Some(&topic) = asked.difference(wanted).next() {
            let frames =
                messages.unsubscribe.iter().map(|template| spell(template, id, topic.symbol)).collect();
            self.ended.extend(self.carried.extract_if(.., |(symbol, _)| *symbol == topic.symbol));
            // Without a way to end them, they last as long as the socket.
            if self.ended.len() > ENDED_KEPT && messages.unsubscribe.is_some() {
                let (symbol, mark) = self.ended.remove(0);
                self.marks.remove(symbol, &mark);
            }
            return Command { frames, removes: vec![topic], unanswered: true, ..Command::default() };
        }
        let Some(&topic) = wanted.difference(asked).next() else { return Command::default() };
        let is_replaced = |(symbol, _): &mut (&'static str, String)| *symbol == topic.symbol;
        for (symbol, mark) in
            self.carried.extract_if(.., is_replaced).chain(self.ended.extract_if(.., is_replaced))
        {
            self.marks.remove(symbol, &mark);
        }
        let mark = spell(messages.about.as_deref().unwrap_or("{symbol}"), id, topic.symbol);
        self.marks.insert(topic.symbol, &mark);
        self.carried.push((topic.symbol, mark));
        self.asked = messages.ack.as_ref().map(|_| (id, topic.symbol));
        let frames = vec![spell(&messages.subscribe, id, topic.symbol)];
        Command { frames, adds: vec![topic], unanswered: self.asked.is_none(), ..Command::default() }
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        let (text, messages) = (String::from_utf8_lossy(message), &*self.messages);
        let (id, symbol) = self.asked.unwrap_or_default();
        let shows =
            |part: &Option<String>| part.as_ref().is_some_and(|part| text.contains(&spell(part, id, symbol)));
        let is_heartbeat = shows(&messages.heartbeat);
        if is_heartbeat {
            out.signals
                .push(Signal::Reply(messages.heartbeat_reply.clone().unwrap_or_else(|| text.to_string())));
        } else if self.asked.is_some() && (shows(&messages.refusal) || shows(&messages.ack)) {
            self.asked = None;
            let refused = shows(&messages.refusal);
            out.signals.push(if refused { Signal::Declined(id, text.to_string()) } else { Signal::Ack(id) });
            return Ok(());
        }
        // Data may happen to hold a heartbeat's words. Any other message about no symbol goes to the oldest
        // subscription, so that nothing is hidden.
        let oldest = self.carried.first().filter(|_| !is_heartbeat && !shows(&messages.pong));
        if let Some(symbol) = self.marks.find(message).or(oldest.map(|(symbol, _)| *symbol)) {
            let raw = RawMessage { venue: out.venue, symbol, data: message.into(), received: out.received };
            out.items.push(Item::Event(Event::Raw(Arc::new(raw))));
        }
        Ok(())
    }
}
