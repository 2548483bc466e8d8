//! A gateway bot under the cap on open orders.

use super::ANY_PORT;
use super::bot::Bot;
use crate::orders::trader::{Market, SIZE, Venue};

fn requote_at_the_cap(venue: Venue) {
    let market = Market::new(venue);
    let running =
        market.start(&market.settings(&format!("{ANY_PORT}\ncredentials.main.max_open_orders = 1")));
    let bot = Bot::at(running.gateway(market.name(), None).unwrap());
    let call = |method, path, query: &str| match venue {
        Venue::Binance => bot.binance(method, path, query).answer(),
        _ => bot.upbit(method, path, query).answer(),
    };
    for _ in 0..8 {
        let placed = call("POST", market.order_path(), &market.raw(SIZE).query());
        assert!(placed.status < 300, "{placed:?}");
        let refused = call("POST", market.order_path(), &market.raw(SIZE).query());
        assert!(refused.body.contains("max_open_orders"), "{refused:?}");
        let id = market.held().pop().unwrap().id;
        let query = market.pick(format!("symbol=BTCUSDT&orderId={id}"), format!("uuid={id}"));
        assert_eq!(call("DELETE", market.query_path(), &query).status, 200);
    }
}

#[test]
fn a_bot_that_requotes_lives_at_the_cap_on_binance() {
    requote_at_the_cap(Venue::Binance);
}

#[test]
fn a_bot_that_requotes_lives_at_the_cap_on_upbit() {
    requote_at_the_cap(Venue::Upbit);
}
