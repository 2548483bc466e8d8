//! Registrations and messages that a broker's socket carries undecoded, for strategies and for other programs.
//! Their topics are `CODE:KEY`.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_actors::relay::Raw;
use moorline_actors::venue::{Decoded, Item, Topic};
use moorline_actors::{Channel, Event, RawMessage};

use super::Feed;

/// Is given a message's code, its key unless it is for every registration of that code, and the message.
pub(in crate::venues) type Piece<'a> = &'a mut dyn FnMut(&str, Option<&str>, &[u8]);

/// One broker's channels by its own codes.
pub(in crate::venues) trait Codes {
    /// The feed of ours that is this very registration, so that the two share one.
    fn feed(&self, code: &str, key: &str) -> Option<Feed>;

    /// Whether asking for this is no danger to the socket.
    fn allows(&self, _code: &str, _key: &str) -> bool {
        true
    }

    /// Cuts a message into one for each registration that it has data for.
    fn cut(&self, message: &[u8], each: Piece<'_>);
}

/// A topic's code and key.
pub(in crate::venues) fn parts(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or((name, ""))
}

fn raw_topics(wanted: &BTreeSet<Topic>) -> impl Iterator<Item = &Topic> {
    wanted.range(Topic::raw("")..).filter(|topic| topic.channel == Channel::Raw)
}

/// A message could not be read far enough to tell whose it is.
pub(super) fn report_lost(wanted: &BTreeSet<Topic>, out: &mut Decoded) {
    out.items.extend(raw_topics(wanted).map(|topic| Item::Raw(Box::new(Raw::lost(topic.symbol)))));
}

/// Returns whether the message named a channel.
pub(super) fn hand_on(
    codes: &impl Codes,
    message: &[u8],
    wanted: &BTreeSet<Topic>,
    out: &mut Decoded,
) -> bool {
    let mut has_code = false;
    codes.cut(message, &mut |code, key, piece| {
        has_code |= !code.is_empty();
        let is_for = |(wanted_code, wanted_key): (&str, &str)| {
            wanted_code == code
                && (wanted_key.is_empty() || key.is_none_or(|key| key.trim() == wanted_key.trim()))
        };
        for Topic { symbol, .. } in raw_topics(wanted).filter(|topic| is_for(parts(topic.symbol))) {
            // The socket does not know who wants it. The gateway takes the first, and the feed the second.
            let message = RawMessage { venue: out.venue, symbol, data: piece.into(), received: out.received };
            out.items.push(Item::Raw(Box::new(Raw::news(symbol, piece))));
            out.items.push(Item::Event(Event::Raw(Arc::new(message))));
        }
    });
    has_code
}
