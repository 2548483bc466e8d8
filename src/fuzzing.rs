//! Ways in for the targets in `fuzz/`. They are no part of the API.

use std::sync::Arc;

use jiff::Timestamp;
use moorline_actors::hub::VenueSetup;
use moorline_actors::relay::Wish;

use crate::Settings;
use crate::gateway::front::{Conversation, Front, Incoming, Step};

/// A venue as the settings make it, and its gateway without the network.
pub struct Subject {
    pub setup: Arc<VenueSetup>,
    front: Box<dyn Front>,
}

/// The venues that have a gateway.
pub fn subjects(settings: &Settings) -> Vec<Subject> {
    let subjects = settings.gateways.iter().filter_map(|gateway| {
        let setup = Arc::new(settings.venues.iter().find(|venue| venue.name == gateway.venue)?.clone());
        Some(Subject { front: (gateway.front)(setup.clone(), gateway), setup })
    });
    subjects.collect()
}

/// A bot's call, in parts.
pub struct Call<'a> {
    pub method: &'a str,
    pub target: &'a str,
    pub headers: Vec<(&'a str, &'a str)>,
    pub body: &'a str,
}

impl Subject {
    fn incoming(&self, call: &Call<'_>) -> Incoming {
        let (path, query) = call.target.split_once('?').unwrap_or((call.target, ""));
        let header = |name: &&'static str| {
            call.headers.iter().find(|header| header.0 == *name).map(|header| (*name, header.1.to_owned()))
        };
        let headers = self.front.headers().iter().filter_map(header).collect();
        Incoming {
            method: call.method.into(),
            path: path.into(),
            query: query.into(),
            headers,
            body: call.body.into(),
        }
    }

    /// What the gateway takes the call to ask for, unless it refuses it.
    pub fn read(&self, call: &Call<'_>, now: Timestamp) -> Option<crate::Request> {
        self.front
            .read(&self.incoming(call), now)
            .ok()
            .filter(|claim| claim.mistimed.is_none())
            .map(|claim| claim.request)
    }

    /// Opens a socket with this handshake, unless the gateway refuses it.
    pub fn converse(&self, call: &Call<'_>) -> Option<Socket> {
        let mut conversation = self.front.converse(&self.incoming(call)).ok()?;
        let steps = conversation.begin();
        Some(Socket { conversation, wishes: wishes(steps).collect() })
    }
}

/// A bot's socket, and the subscriptions that it has asked for, by label.
pub struct Socket {
    conversation: Box<dyn Conversation>,
    pub wishes: Vec<(String, Wish)>,
}

fn wishes(steps: Vec<Step>) -> impl Iterator<Item = (String, Wish)> {
    steps
        .into_iter()
        .filter_map(|step| if let Step::Join(label, wish) = step { Some((label, wish)) } else { None })
}

impl Socket {
    pub fn hear(&mut self, text: &str, now: Timestamp) {
        self.wishes.extend(wishes(self.conversation.hear(text, now)));
    }

    /// Words a venue's message for the bot.
    pub fn pass(&mut self, label: &str, message: &[u8], snapshot: bool) {
        self.conversation.pass(label, message.to_vec().into(), snapshot);
    }
}
