//! Registrations and messages that a broker's socket carries for other programs. Their topics are `CODE:KEY`.

use std::collections::BTreeSet;

use moorline_actors::Channel;
use moorline_actors::relay::Raw;
use moorline_actors::venue::{Decoded, Item, Topic};

use super::Feed;

/// Is given a message's code, its key unless it is for every registration of that code, and the message.
pub(in crate::venues) type Piece<'a> = &'a mut dyn FnMut(&str, Option<&str>, &[u8]);

/// One broker's channels by its own codes.
pub(in crate::venues) trait Codes {
    /// The feed of ours that is this very registration, so that the two share one.
    fn feed(&self, code: &str, key: &str) -> Option<Feed>;

    /// Cuts a message into one for each registration that it has data for.
    fn cut(&self, message: &[u8], each: Piece<'_>);
}

/// A topic's code and key.
pub(in crate::venues) fn parts(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or((name, ""))
}

pub(super) fn hand_on(codes: &impl Codes, message: &[u8], wanted: &BTreeSet<Topic>, out: &mut Decoded) {
    let raw = || wanted.range(Topic::raw("")..).filter(|topic| topic.channel == Channel::Raw);
    if raw().next().is_none() {
        return;
    }
    codes.cut(message, &mut |code, key, piece| {
        let is_for = |(wanted_code, wanted_key): (&str, &str)| {
            wanted_code == code
                && (wanted_key.is_empty() || key.is_none_or(|key| key.trim() == wanted_key.trim()))
        };
        let topics = raw().filter(|topic| is_for(parts(topic.symbol)));
        out.items.extend(topics.map(|topic| Item::Raw(Box::new(Raw::news(topic.symbol, piece)))));
    });
}
