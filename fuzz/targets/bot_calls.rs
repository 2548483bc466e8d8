//! A bot's call at the gateway: its proof, its price, the order that it holds, and signing it afresh.
#![no_main]

use moorline_fuzz::{message, now, with_venue};

libfuzzer_sys::fuzz_target!(|input: &[u8]| with_venue(input, |subject, input| {
    let Some(request) = message(input).and_then(|call| subject.read(&call, now())) else { return };
    subject.setup.profile.price(&request);
    subject.setup.venue.read_order_request(&request);
    let _ = subject.setup.keys[0].signer.as_ref().unwrap().sign(&request, now());
}));
