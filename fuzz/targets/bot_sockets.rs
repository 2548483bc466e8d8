//! A bot's socket at the gateway: its handshake, a line for each of its messages, `<`, and then the venue's.
#![no_main]

use moorline::venue::{Item, Topic, intern};
use moorline_fuzz::{listen, message, now, with_venue};

libfuzzer_sys::fuzz_target!(|input: &[u8]| with_venue(input, |subject, input| {
    let Some(handshake) = message(input) else { return };
    let Some(mut socket) = subject.converse(&handshake) else { return };
    let (said, heard) = handshake.body.split_once("\n<\n").unwrap_or((handshake.body, ""));
    said.lines().for_each(|line| socket.hear(line, now()));

    // A broker's messages come over the strategies' socket, for which no token can be had here.
    let (label, protocol, topic) = match socket.wishes.first() {
        Some((label, wish)) => {
            let Some(Ok(protocol)) = wish.source.speaker.as_ref().map(|speaker| speaker(now())) else {
                return;
            };
            (label.clone(), protocol, wish.topic.clone())
        }
        None => {
            let Some(login) = subject.setup.keys[0].signer.as_ref().unwrap().login() else { return };
            let Some(topic) = handshake.headers.iter().find(|(name, _)| *name == "topic") else { return };
            (topic.1.to_owned(), login.stream("token"), topic.1.to_owned())
        }
    };
    for item in listen(protocol, &[Topic::raw(intern(&topic))].into(), heard.as_bytes()) {
        if let Item::Raw(raw) = item {
            socket.pass(&label, &raw.message, raw.snapshot);
        }
    }
}));
