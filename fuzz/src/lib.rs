//! What the targets share. An input's first byte picks the venue, and the rest is text as it goes on the wire.

use std::collections::BTreeSet;

use moorline::fuzzing::{Call, Subject, subjects};
use moorline::venue::{Decoded, Item, Protocol, Signal, Topic};
use moorline::{Settings, Timestamp};

/// In the order of their first bytes, `0` to `4`.
const VENUES: [&str; 5] = ["binance", "upbit", "kis", "kiwoom", "ls"];

/// Every venue with a gateway, at `url`. `top` is more TOML, before their tables.
pub fn settings(top: &str, url: &str) -> Settings {
    let table = |venue: &str| {
        let own = match venue {
            "binance" | "upbit" => "",
            "kis" => {
                "credentials.main.account = '12345678-01'\ncredentials.main.hts_id = 'sim-hts'\n\
                 bots.legacy_frames = true\nhours = 'always'"
            }
            _ => "hours = 'always'",
        };
        format!(
            "[venues.{venue}]\nurl = '{url}'\ngateway = '127.0.0.1:0'\nbots.read_wait = '100ms'\n\
             bots.order_wait = '100ms'\ncredentials.main.key = 'sim-key'\n\
             credentials.main.secret = 'sim-secret'\ncredentials.main.trading = true\n{own}\n"
        )
    };
    Settings::parse(&format!("{top}\n{}", VENUES.map(table).concat())).unwrap()
}

// Nothing is started from these settings, so no port is opened and no call is made.
thread_local!(static SUBJECTS: Vec<Subject> = subjects(&settings("", "http://127.0.0.1:9000")));

pub fn split_venue(input: &[u8]) -> Option<(&'static str, &[u8])> {
    let (first, rest) = input.split_first()?;
    Some((VENUES[usize::from(first.wrapping_sub(b'0')) % VENUES.len()], rest))
}

pub fn with_venue(input: &[u8], fuzz: impl FnOnce(&Subject, &[u8])) {
    let Some((name, rest)) = split_venue(input) else { return };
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
