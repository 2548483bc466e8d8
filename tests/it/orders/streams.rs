//! The private stream, and what stands in for it.

use super::trader::*;

on_both_venues!(
    a_break_brings_a_gap_notice_and_each_missed_fill_once,
    a_fill_in_a_break_is_found_for_an_order_whose_reply_is_slow,
    while_the_stream_is_down_orders_go_and_fills_are_polled,
    a_silent_socket_is_replaced_and_its_fills_are_caught_up,
    a_fill_goes_only_to_the_strategy_that_placed_the_order,
    a_key_that_never_worked_fails_the_stream_and_is_not_tried_again,
    watch_prints_the_accounts_orders,
    symbols_are_added_to_and_taken_from_a_subscription_to_orders,
);

fn a_break_brings_a_gap_notice_and_each_missed_fill_once(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("");
    let ids = [(); 4].map(|()| trader.outcome(market.resting(), Open).id);
    market.sim.set_query_lag(venue, ms(1500));
    market.cut_stream();
    market.fill(&ids[0], None);
    market.fill(&ids[1], Some(dec!(0.0004)));
    trader.until_feed(FeedState::Fallback);
    market.sim.refuse_private_handshakes(venue, false);
    trader.until_feed(FeedState::Live);
    market.fill(&ids[2], None);
    eventually("three fills are told", || fills(trader.listen()).count() >= 3);

    // With queries of no use, only a stream that was subscribed afresh can tell of this one.
    market.sim.set_query_lag(venue, secs(600));
    market.fill(&ids[3], None);
    trader.until(&ids[3], Filled);
    ids.iter().for_each(|id| trader.assert_fills(&market, id));
    let gap = trader
        .heard
        .iter()
        .position(|event| matches!(event, Event::Gap(gap) if gap.channel == Channel::Orders));
    assert_eq!(fills(&trader.heard[..gap.unwrap()]).count(), 0);
    assert!(market.sim.requests(venue).iter().all(|request| !request.path.contains("userDataStream")));
}

fn a_fill_in_a_break_is_found_for_an_order_whose_reply_is_slow(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("timeout = \"30s\"");
    trader.outcome(market.resting(), Open);
    market.sim.mute_sockets(venue, Sockets::Private);
    market.sim.fault_next_order(venue, OrderFault::ExecutedThenLate(secs(7)));
    let id = trader.send(market.resting());
    eventually("the venue has it", || market.open() == 2);
    market.fill(&id, None);
    market.sim.reset_sockets(venue, Sockets::Private);
    trader.until(&id, Open);
    // The routine comparison is half a minute away.
    let told_open = std::time::Instant::now();
    trader.until(&id, Filled);
    assert!(told_open.elapsed() < secs(20));
}

fn while_the_stream_is_down_orders_go_and_fills_are_polled(venue: Venue) {
    let market = Market::new(venue);
    market.cut_stream();
    let mut trader = market.trader("");
    let id = trader.outcome(market.resting(), Open).id;
    market.fill(&id, Some(dec!(0.0004)));
    eventually("the fill is polled", || fills(trader.listen()).count() == 1);
    trader.cancel(&id);
    assert_eq!(trader.until(&id, Cancelled).filled_size, dec!(0.0004));
    trader.assert_fills(&market, &id);
    assert!(market.sim.sockets(venue).is_empty());
}

fn a_silent_socket_is_replaced_and_its_fills_are_caught_up(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.listening("stream.ping_every = \"1s\"\nstream.pong_within = \"1s\"");
    let id = trader.outcome(market.resting(), Open).id;
    market.sim.half_open_sockets(venue, Sockets::Private);
    market.fill(&id, None);
    trader.until_feed(FeedState::Fallback);
    trader.until_feed(FeedState::Live);
    trader.until(&id, Filled);
    trader.assert_fills(&market, &id);
}

fn a_fill_goes_only_to_the_strategy_that_placed_the_order(venue: Venue) {
    let market = Market::new(venue);
    let mut first = market.trader("");
    let mut second = Trader::new(&first.running, venue, "second");
    let ids = [&mut first, &mut second].map(|trader| trader.outcome(market.resting(), Open).id);
    ids.iter().for_each(|id| market.fill(id, None));
    for (trader, id) in [&mut first, &mut second].into_iter().zip(&ids) {
        trader.until(id, Filled);
        assert_eq!(fills(trader.listen()).map(|fill| &fill.order).collect::<Vec<_>>(), [id]);
        assert!(orders(&trader.heard).all(|order| order.id == *id));
    }
}

fn a_key_that_never_worked_fails_the_stream_and_is_not_tried_again(venue: Venue) {
    let market = Market::new(venue);
    market.sim.revoke_key(venue, sim::KEY).unwrap();
    let mut trader = market.trader("");
    trader.subscribe(market.name(), moorline::Channel::Orders, [market.symbol()]);
    trader.until_feed(FeedState::Failed);
    let dials = market.sim.score(venue).dials;
    let error = trader.outcome(market.resting(), Rejected).error.unwrap();
    assert!(matches!(error, CallError::BadCredential(_)), "{error}");
    std::thread::sleep(secs(2));
    assert_eq!(market.sim.score(venue).dials, dials);

    let (code, watch) = market.run("watch VENUE orders");
    assert!(code == 1 && watch.stderr().contains("refused the credential"));
}

fn watch_prints_the_accounts_orders(venue: Venue) {
    let market = Market::new(venue);
    let mut trader = market.trader("");
    let watch = market.launch("watch VENUE orders --json");
    eventually("the stream is live", || watch.stdout().contains("\"live\""));
    let order = trader.outcome(market.crossing(), Filled);
    eventually("the end is printed", || watch.stdout().contains("\"filled\""));
    let line = watch.json().pop().unwrap();
    assert_eq!(
        [&line["type"], &line["id"], &line["filled_size"]],
        ["order", &order.venue_id.unwrap(), "0.001"]
    );
}

#[test]
fn binances_end_of_stream_notice_twice_brings_one_new_socket() {
    let (market, venue) = (Market::new(Venue::Binance), Venue::Binance);
    let mut trader = market.listening("");
    let id = trader.outcome(market.resting(), Open).id;
    let notice = r#"{"subscriptionId":0,"event":{"e":"eventStreamTerminated","E":1}}"#;
    (0..2).for_each(|_| _ = market.sim.push_frame(venue, Sockets::Private, sim::Frame::Text(notice.into())));
    trader.until_feed(FeedState::Fallback);
    trader.until_feed(FeedState::Live);
    market.sim.set_query_lag(venue, secs(600));
    market.fill(&id, None);
    trader.until(&id, Filled);
    assert_eq!(market.sim.score(venue).dials, 2);
    assert_eq!(trader.heard.iter().filter(|event| matches!(event, Event::Gap(_))).count(), 1);
}

fn symbols_are_added_to_and_taken_from_a_subscription_to_orders(venue: Venue) {
    let market = Market::new(venue);
    let (mut trader, other) = (market.trader(""), market.pick("ETHUSDT", "KRW-ETH"));
    trader.subscribe(market.name(), Channel::Orders, [market.symbol()]);
    trader.subscribe(market.name(), Channel::Orders, [other]);
    trader.until_feed(FeedState::Live);
    let mut hears_of_order = |number| {
        market.place_elsewhere(&trader, 1);
        eventually("the order is heard of", || orders(trader.listen()).count() == number);
        trader.unsubscribe(market.name(), Channel::Orders, [other]);
    };
    (1..=2).for_each(&mut hears_of_order);

    trader.unsubscribe(market.name(), Channel::Orders, [market.symbol()]);
    let mut witness = Trader::new(&trader.running, venue, "witness");
    witness.subscribe(market.name(), Channel::Orders, [""; 0]);
    market.place_elsewhere(&trader, 1);
    eventually("another hears of the third", || orders(witness.listen()).count() == 1);
    assert_eq!(orders(trader.listen()).count(), 2);
}
