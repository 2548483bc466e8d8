//! A pause that a key outside the file draws is that key's alone.

use moorline::sim::{RestFault, Venue};

use super::orders::order;
use super::{arrived, quiet, serve};

#[test]
fn an_unlisted_keys_throttle_or_ban_stops_that_key_and_no_other() {
    let full_day = r#"{"code":-1015,"msg":"Too many new orders; current limit is 200000 orders per 1 DAY."}"#;
    let cases = [
        (Venue::Binance, "/api/v3/order", RestFault::reply(429, &[("retry-after", "600")], full_day)),
        (Venue::Upbit, "/v1/orders", RestFault::reply(418, &[("retry-after", "600")], "")),
    ];
    for (venue, path, refusal) in cases {
        let rig = quiet();
        let (_running, listed) = serve(&rig, venue, "");
        let [unlucky, other] = ["unlucky", "other"].map(|name| {
            rig.sim.add_key(venue, name, name, moorline::sim::SECRET);
            listed.with_key(name, moorline::sim::SECRET)
        });
        rig.sim.script(venue, "POST", path, 1, refusal);
        assert!(order(&unlucky, venue, "0.001").status > 400);

        for bot in [&listed, &other] {
            let answer = order(bot, venue, "0.001");
            assert!(answer.status < 300, "{answer:?}");
        }
        assert_eq!(order(&unlucky, venue, "0.001").header("x-moorline"), Some("not-sent"));
        assert_eq!(arrived(&rig, venue, path).len(), 3);
    }
}
