//! Ids that are used again, and books whose snapshots do not come.

use jiff::Timestamp;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rust_decimal::Decimal;

use super::parts::trade;
use crate::book::{Book, BookDiff, Level};
use crate::connection::Happening;
use crate::connection::tests::{ms, profile, topic};
use crate::event::{Event, FeedState, Source, Trade};
use crate::feed::jobs::{Fetched, Job};
use crate::feed::rules::{FeedRules, MOST_HELD_BYTES, Now};
use crate::feed::trades::Trades;
use crate::profile::StreamProfile;
use crate::time::Time;
use crate::topic::{Channel, Topic};
use crate::venue::Item;

const EPOCH: Timestamp = Timestamp::UNIX_EPOCH;

#[test]
fn an_unordered_id_that_is_used_again_later_is_a_new_trade_behind_a_gap() {
    let mut trades = Trades::new("model", "S0", false, EPOCH);
    let mut out = Vec::new();
    for (id, millis) in [(1, 0), (2, 10), (1, 0), (1, 5000), (2, 5010), (2, 5010)] {
        trades.streamed(Trade { time: EPOCH + ms(millis), ..trade("S0", id) }, 1, &mut out);
    }
    let ids = out.iter().map(|event| if let Event::Trade(trade) = event { Some(trade.id) } else { None });
    assert_eq!(Vec::from_iter(ids), [Some(1), Some(2), None, Some(1), Some(2)]);
}

#[test]
fn books_that_await_snapshots_share_one_bound_and_still_come_into_step() {
    const UPDATES: u64 = 100;
    let profile = StreamProfile { books_are_diffs: true, topics_per_socket: 300, ..profile() };
    let mut rules = FeedRules::new("model", profile, 1, Box::new(|_| 1), SmallRng::seed_from_u64(0));
    let mut now = Now { time: Time(0), venue: EPOCH };
    let topics = Vec::from_iter((0..300).map(|number| Topic { channel: Channel::Book, ..topic(number) }));
    topics.iter().for_each(|topic| rules.handle_subscribe(0, *topic, 0));
    rules.handle_fetched(Job::Listed(topics.clone()), Some(Fetched::Objections(Vec::new())), now);
    rules.poll(now);
    rules.handle_news(1, Happening::Opened, now.time);
    rules.handle_news(1, Happening::Confirmed(topics.iter().copied().collect()), now.time);

    // Unbounded, these would come to 96 MB.
    let bids = vec![Level { price: Decimal::ONE, size: Decimal::ONE }; 100];
    for update in 1..=UPDATES {
        now.time = now.time + ms(250);
        let diff = |topic: &Topic| {
            Item::Diff(BookDiff {
                symbol: topic.symbol,
                first: update,
                last: update,
                bids: bids.clone(),
                asks: Vec::new(),
                time: EPOCH,
                received: EPOCH,
            })
        };
        rules.handle_news(1, Happening::Items(topics.iter().map(diff).collect()), now.time);
        rules.poll(now);
    }
    let held = rules.held_bytes();
    assert!((MOST_HELD_BYTES / 2..=MOST_HELD_BYTES).contains(&held), "{held}");

    let symbol = topics[0].symbol;
    let snapshot = Book {
        venue: "model",
        symbol,
        bids: Default::default(),
        asks: Default::default(),
        sequence: UPDATES - 10,
        time: None,
        received: EPOCH,
        source: Source::Rest,
    };
    rules.handle_fetched(Job::Snapshot { symbol }, Some(Fetched::Snapshot(snapshot)), now);
    let latest = rules.latest(topics[0], now.time).unwrap();
    assert!(matches!(latest.event, Event::Book(book) if book.sequence == UPDATES));
    assert_eq!(latest.state, FeedState::Live);
}
