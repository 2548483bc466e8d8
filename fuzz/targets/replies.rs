//! What is read from a venue's reply: its verdict, quota headers, catalog, time, token and placed order.
#![no_main]

use moorline::venue::Purpose;
use moorline::{Decimal, NewOrder, Response, Side};
use moorline_fuzz::{message, now, with_venue};

libfuzzer_sys::fuzz_target!(|input: &[u8]| with_venue(input, |subject, input| {
    let Some(reply) = message(input) else { return };
    let Ok(status) = reply.target.parse() else { return };
    let (venue, response) = (&subject.setup.venue, Response::new(status, reply.headers, reply.body));
    venue.classify(&response, now());
    venue.readings(&response);
    venue.read_time(&response);
    let order = NewOrder::limit(Side::Buy, "005930", Decimal::TEN, Decimal::ONE_THOUSAND);
    let _ = venue.read_placed(&order, &response);
    for instrument in venue.read_catalog(&response).unwrap_or_default().instruments {
        let _ = venue.check_order(&instrument, &order);
    }
    if let Some(login) = subject.setup.keys[0].signer.as_ref().unwrap().login() {
        let _ = [Purpose::Calls, Purpose::Socket].map(|purpose| login.read_token(purpose, &response, now()));
        let _ = login.vet(&response);
    }
}));
