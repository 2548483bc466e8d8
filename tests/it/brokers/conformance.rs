//! One suite for all five trading venues.

use moorline::sim::{OrderFault, Sim, Sockets, Venue};
use moorline::{Channel, Event, FeedState, OrderState, Source};

use super::{fills, quiet, read, resting, settings, until_feed, until_order};
use crate::support::{Rig, events_until, example, symbol};

at_each!(
    [binance: Binance, upbit: Upbit, kis: Kis, kiwoom: Kiwoom, ls: Ls]
    a_backlog_is_served_without_a_throttle,
    every_channel_streams_and_is_subscribed_again_after_a_reset,
    rest_stands_in_while_no_socket_can_be_had,
    an_order_rests_fills_in_part_and_is_cancelled,
    a_lost_reply_is_settled_and_the_order_is_never_sent_again,
    the_example_strategy_runs_with_only_its_settings_changed,
);

fn a_backlog_is_served_without_a_throttle(venue: Venue) {
    let mut sim = quiet();
    if venue == Venue::Binance {
        sim = sim.limit(venue, "weight", 60, crate::support::secs(1));
    }
    let rig = Rig::new(sim);
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, _) = running.client("test");
    let count = if venue == Venue::Kiwoom { 20 } else { 50 };
    let calls: Vec<_> = (0..count).map(|n| client.request(venue.name(), read(venue, n))).collect();
    calls.into_iter().for_each(|call| drop(call.wait().unwrap()));
    let asked = rig.sim.requests(venue).into_iter().filter(|request| request.path == read(venue, 0).path());
    assert_eq!((asked.count(), rig.sim.score(venue).throttled), (count, 0));
}

fn every_channel_streams_and_is_subscribed_again_after_a_reset(venue: Venue) {
    let rig = Rig::new(quiet().trade_rate(venue, symbol(venue), 20.0));
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    let channels = [Channel::Trades, Channel::Quotes, Channel::Book, Channel::Ticker];
    channels.into_iter().for_each(|channel| client.subscribe(venue.name(), channel, [symbol(venue)]));
    for round in 0..2 {
        let mut silent = channels.to_vec();
        events_until(&mut events, "data on every channel", |event| {
            let channel = match event {
                Event::Trade(trade) if trade.source == Source::Stream => Channel::Trades,
                Event::Quote(quote) if quote.source == Source::Stream && quote.bid < quote.ask => {
                    Channel::Quotes
                }
                Event::Book(book) if book.source == Source::Stream && book.bids.iter().count() > 5 => {
                    Channel::Book
                }
                Event::Ticker(ticker) if ticker.source == Source::Stream && ticker.low <= ticker.last => {
                    Channel::Ticker
                }
                _ => return false,
            };
            silent.retain(|waiting| *waiting != channel);
            silent.is_empty()
        });
        if round == 0 {
            assert_eq!(rig.sim.reset_sockets(venue, Sockets::Public), 1);
            until_feed(&mut events, FeedState::Stale);
        }
    }
    let score = rig.sim.score(venue);
    assert_eq!((score.dials, score.socket_conflicts, score.throttled), (2, 0, 0));
}

fn rest_stands_in_while_no_socket_can_be_had(venue: Venue) {
    let rig = Rig::new(quiet().trade_rate(venue, symbol(venue), 20.0));
    rig.sim.refuse_handshakes(venue, true);
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    client.subscribe(venue.name(), Channel::Quotes, [symbol(venue)]);
    until_feed(&mut events, FeedState::Fallback);
    events_until(
        &mut events,
        "a polled quote",
        |event| matches!(event, Event::Quote(quote) if quote.source == Source::Rest),
    );
    rig.sim.refuse_handshakes(venue, false);
    until_feed(&mut events, FeedState::Live);
    events_until(
        &mut events,
        "a streamed quote",
        |event| matches!(event, Event::Quote(quote) if quote.source == Source::Stream),
    );
    assert_eq!(rig.sim.score(venue).throttled, 0);
}

fn an_order_rests_fills_in_part_and_is_cancelled(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, ""));
    let (client, mut events) = running.client("test");
    let (id, part) =
        (client.place(venue.name(), resting(venue)), resting(venue).size().unwrap() / moorline::Decimal::TWO);
    let (order, _) = until_order(&mut events, &id, OrderState::Open);
    let open = client.open_orders(venue.name(), None).wait().unwrap();
    assert_eq!(Vec::from_iter(open.iter().map(|order| (&order.id, order.price))), [(&id, order.price)]);

    rig.sim.fill_order(venue, symbol(venue), order.venue_id.as_ref().unwrap(), Some(part)).unwrap();
    client.cancel(&id);
    let (order, seen) = until_order(&mut events, &id, OrderState::Cancelled);
    assert_eq!((fills(&seen), order.filled_size), (vec![(part, order.price.unwrap())], part));
    assert!(client.open_orders(venue.name(), None).wait().unwrap().is_empty());
}

fn a_lost_reply_is_settled_and_the_order_is_never_sent_again(venue: Venue) {
    let rig = Rig::new(quiet());
    let running = rig.start(&settings(&rig, venue, "settle_after = \"1s\""));
    let (client, mut events) = running.client("test");
    for (fault, outcome, orders) in [
        (OrderFault::ExecutedThenReset, OrderState::Open, 1),
        (OrderFault::ExecutedThenError, OrderState::Open, 2),
        (OrderFault::DroppedThenReset, OrderState::NotSent, 2),
    ] {
        rig.sim.fault_next_order(venue, fault);
        let (order, _) = until_order(&mut events, &client.place(venue.name(), resting(venue)), outcome);
        let at_venue = rig.sim.orders(venue);
        assert_eq!(at_venue.len(), orders, "{fault:?}");
        assert_eq!(order.venue_id, (outcome == OrderState::Open).then(|| at_venue[orders - 1].id.clone()));
    }
}

fn the_example_strategy_runs_with_only_its_settings_changed(venue: Venue) {
    let rig = Rig::new(Sim::builder().quiet().trade_rate(venue, symbol(venue), 10.0));
    let size = resting(venue).size().unwrap();
    let strategy = format!(
        "[strategies.bid]\nvenue = \"{}\"\nsymbol = \"{}\"\nsize = \"{size}\"",
        venue.name(),
        symbol(venue)
    );
    rig.write(&format!("{}{strategy}", settings(&rig, venue, "")));
    let mut process = rig.spawn(&example("any_venue"), "moorline.toml");
    assert_eq!(process.wait(), Some(0));
    let states: Vec<_> =
        process.stdout().lines().filter_map(|line| line.split(' ').next().map(str::to_owned)).collect();
    assert_eq!(states, ["open", "cancelled"]);
    let orders = rig.sim.orders(venue);
    assert_eq!(
        Vec::from_iter(orders.iter().map(|order| order.state)),
        [moorline::sim::OrderState::Cancelled]
    );
}
