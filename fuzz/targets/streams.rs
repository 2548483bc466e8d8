//! The stream decoders. The second byte is `p` for order notices, and each line is a message.
#![no_main]

use std::collections::BTreeSet;

use moorline::venue::Topic;
use moorline::{Channel, Interval};
use moorline_fuzz::{listen, now, with_venue};

libfuzzer_sys::fuzz_target!(|input: &[u8]| with_venue(input, |subject, input| {
    let Some((socket, lines)) = input.split_first() else { return };
    let (venue, key) = (&subject.setup.venue, subject.setup.keys[0].signer.as_ref().unwrap());
    let symbol = match subject.setup.name {
        "binance" => "BTCUSDT",
        "upbit" => "KRW-BTC",
        _ => "005930",
    };
    let public = [Channel::Trades, Channel::Quotes, Channel::Book, Channel::Ticker];
    let public = BTreeSet::from(public.map(|channel| Topic { channel, symbol }));
    let orders = BTreeSet::from([Topic { channel: Channel::Orders, symbol: "" }]);
    let candles = BTreeSet::from([Topic { channel: Channel::Candles(Interval::MINUTE), symbol }]);
    let (protocol, wanted) = match (key.login(), *socket == b'p') {
        (Some(login), true) => (login.stream("token"), orders),
        (Some(login), false) => (login.stream("token"), public),
        (None, true) => (key.private_stream(now()).unwrap(), orders),
        (None, false) => (venue.stream(), &public | &candles),
    };
    listen(protocol, &wanted, lines);
}));
