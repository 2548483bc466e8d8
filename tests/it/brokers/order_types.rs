//! Types of order and of instrument beyond a plain limit order for a stock.

use moorline::sim::{ACCOUNT, Venue};
use moorline::{CallError, Channel, Event, FeedState, NewOrder, NotSent, OrderState, Side, TimeInForce};

use super::{SAMSUNG, at_broker, on_paper, quiet, raw_buy, settings, until_feed, until_order};
use crate::support::{Rig, events_until, secs};

const FUND: &str = "069500";
const ETN: &str = "530031";

at_each_broker!(
    a_raw_order_of_any_type_with_a_price_counts_at_that_price,
    a_market_order_may_be_fill_or_kill
);

fn a_raw_order_of_any_type_with_a_price_counts_at_that_price(venue: Venue) {
    let rig = Rig::new(quiet());
    // Ten shares at the market are worth 700,000.
    let running =
        rig.start(&settings(&rig, venue, "credentials.main.max_order_value = { KRW = \"750000\" }"));
    let (client, _) = running.client("test");
    let kinds = at_broker(venue, ["02 22 27 41 42 43", "5 05 28", "05"]);
    for kind in kinds.split(' ') {
        let order = |price| {
            client.request(venue.name(), raw_buy(venue, kind, SAMSUNG, price).deadline(secs(30))).wait()
        };
        assert!(matches!(order(80_000), Err(CallError::NotSent(NotSent::OverCap(_)))), "{kind}");
        order(60_000).unwrap();
    }
    assert_eq!(rig.sim.orders(venue).len(), kinds.split(' ').count());
}

fn a_market_order_may_be_fill_or_kill(venue: Venue) {
    let rig = Rig::new(quiet());
    rig.sim.set_balance(venue, ACCOUNT, SAMSUNG, 100_000_000.into()).unwrap();
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    for (size, end) in [(1, OrderState::Filled), (90_000_000, OrderState::Cancelled)] {
        let order = NewOrder::market(Side::Sell, SAMSUNG, size.into()).time_in_force(TimeInForce::FillOrKill);
        let (order, _) = until_order(&mut events, &client.place(venue.name(), order.deadline(secs(30))), end);
        assert_eq!(order.filled_size, u8::from(end == OrderState::Filled).into());
    }
}

#[test]
fn ls_places_and_cancels_an_etn_and_a_fund_at_their_finer_ticks_live_and_on_paper() {
    for paper in [false, true] {
        let rig = Rig::new(quiet().symbols(Venue::Ls, [FUND, ETN]));
        let running =
            rig.start(&if paper { on_paper(&rig, Venue::Ls) } else { settings(&rig, Venue::Ls, "") });
        let (client, mut events) = running.client("test");
        for symbol in [ETN, FUND] {
            let id = client
                .place("ls", NewOrder::limit(Side::Buy, symbol, 1.into(), 9_005.into()).deadline(secs(30)));
            until_order(&mut events, &id, OrderState::Open);
            client.cancel(&id);
            until_order(&mut events, &id, OrderState::Cancelled);
        }
        let tick = |symbol| client.instrument("ls", symbol).wait().unwrap().tick(9_005.into());
        assert_eq!([ETN, FUND, SAMSUNG].map(tick), [5, 5, 10].map(Into::into));
    }
}

#[test]
fn the_manuals_raw_stream_at_kis_carries_a_stock_that_nxt_does_not_list() {
    let manual = include_str!("../../../docs/venues/brokers.md");
    let (_, example) = manual.split_once("moorline watch kis raw ").unwrap();
    let (code, _) = example.split_once(':').unwrap();
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, Venue::Kis, ""));
    let (client, mut events) = running.client("test");
    client.subscribe("kis", Channel::Raw, [format!("{code}:035720")]);
    until_feed(&mut events, FeedState::Live);
    rig.sim.emit_trades(Venue::Kis, "035720", 1).unwrap();
    events_until(&mut events, "the trade", |event| matches!(event, Event::Raw(_)));
}
