//! What the targets share. An input's first byte picks the venue, and the rest is text as it goes on the wire.

use std::collections::BTreeSet;

use moorline::fuzzing::{Call, Subject, subjects};
use moorline::venue::{Decoded, Item, Protocol, Signal, Topic};
use moorline::{Settings, Timestamp};

/// In the order of their first bytes, `0` to `4`.
const VENUES: [&str; 5] = ["binance", "upbit", "kis", "kiwoom", "ls"];

/// Nothing is started from these settings, so no port is opened and no call is made.
fn settings() -> Settings {
    let table = |venue: &str| {
        let own = match venue {
            "kis" => {
                "credentials.main.account = '12345678-01'\ncredentials.main.hts_id = 'sim-hts'\n\
                 bots.legacy_frames = true"
            }
            _ => "",
        };
        format!(
            "[venues.{venue}]\nurl = 'http://127.0.0.1:9000'\ngateway = '127.0.0.1:0'\n\
             credentials.main.key = 'sim-key'\ncredentials.main.secret = 'sim-secret'\n{own}\n"
        )
    };
    Settings::parse(&VENUES.map(table).concat()).unwrap()
}

thread_local!(static SUBJECTS: Vec<Subject> = subjects(&settings()));

pub fn with_venue(input: &[u8], fuzz: impl FnOnce(&Subject, &[u8])) {
    let Some((first, rest)) = input.split_first() else { return };
    let name = VENUES[usize::from(first.wrapping_sub(b'0')) % VENUES.len()];
    SUBJECTS.with(|subjects| fuzz(subjects.iter().find(|subject| subject.setup.name == name).unwrap(), rest));
}

pub fn now() -> Timestamp {
    Timestamp::constant(1_800_000_000, 0)
}

/// Reads a line of two words, lines of `name: value`, an empty line and a body.
pub fn message(input: &[u8]) -> Option<Call<'_>> {
    let (head, body) = str::from_utf8(input).ok()?.split_once("\n\n")?;
    let mut lines = head.lines();
    let (method, target) = lines.next()?.split_once(' ')?;
    Some(Call { method, target, headers: lines.filter_map(|line| line.split_once(": ")).collect(), body })
}

/// Subscribes as a connection would, and decodes each line as a message.
pub fn listen(mut protocol: Box<dyn Protocol>, wanted: &BTreeSet<Topic>, lines: &[u8]) -> Vec<Item> {
    let mut out = Decoded::new("fuzz", wanted.iter().map(|topic| topic.symbol));
    let (mut asked, mut awaited) = (BTreeSet::new(), None);
    for (id, line) in (1..).zip(lines.split(|byte| *byte == b'\n')) {
        if asked != *wanted && (awaited.is_none() || !protocol.one_command_at_a_time()) {
            let command = protocol.command(id, wanted, &asked);
            awaited = (!command.unanswered && !command.frames.is_empty()).then_some(id);
            asked.extend(command.adds.into_iter().chain(command.declines));
        }
        let _ = protocol.decode(line, &mut out);
        for signal in out.signals.drain(..) {
            awaited.take_if(
                |awaited| matches!(signal, Signal::Ack(id) | Signal::Declined(id, _) if id == *awaited),
            );
        }
    }
    out.items
}
