//! The rules for candles, books, sockets and queues, each by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Waker};

use jiff::Timestamp;
use proptest::prelude::*;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rust_decimal::Decimal;

use crate::book::{Book, BookDiff, Level};
use crate::connection::tests::{ms, profile, topic};
use crate::event::{Candle, Event, FeedState, Quote, Side, Source, Trade};
use crate::feed::candles::Candles;
use crate::feed::depth::Depth;
use crate::feed::jobs::Fetched;
use crate::feed::outbox::Outbox;
use crate::feed::pool::{Pool, Steer};
use crate::feed::rules::Now;
use crate::feed::stream::Stream;
use crate::inbox::{Backlog, Inbox};
use crate::orders::{Fill, OrderId};
use crate::profile::StreamProfile;
use crate::time::Time;
use crate::topic::{Channel, Interval, Topic};
use crate::venue::Item;

const EPOCH: Timestamp = Timestamp::UNIX_EPOCH;

pub fn trade(symbol: &'static str, id: u64) -> Trade {
    let (price, size, side, source) = (Decimal::ONE, Decimal::ONE, Side::Buy, Source::Stream);
    Trade {
        venue: "model",
        symbol,
        id,
        price,
        size,
        side,
        sequence: id,
        time: EPOCH,
        received: EPOCH,
        source,
    }
}

fn quote(sequence: u64) -> Event {
    let ([bid, bid_size, ask, ask_size], source) = ([Decimal::ONE; 4], Source::Stream);
    Event::Quote(Quote {
        venue: "model",
        symbol: "S0",
        bid,
        bid_size,
        ask,
        ask_size,
        sequence,
        time: None,
        received: EPOCH,
        source,
    })
}

fn minute(number: usize) -> Timestamp {
    EPOCH + ms(60_000 * number as u64)
}

fn candle(period: usize, volume: u32, closed: bool) -> Candle {
    let ([open, high, low, close, volume], source) = ([volume.into(); 5], Source::Stream);
    let (interval, start) = (Interval::MINUTE, minute(period));
    Candle {
        venue: "model",
        symbol: "S0",
        interval,
        start,
        open,
        high,
        low,
        close,
        volume,
        closed,
        received: EPOCH,
        source,
    }
}

/// The bids after the first `count` changes, each of which is one update.
fn book_after(changes: &[Level], count: usize) -> Book {
    let sizes: BTreeMap<_, _> = changes[..count].iter().map(|level| (level.price, *level)).collect();
    let bids: Vec<_> = sizes.into_values().rev().filter(|level| !level.size.is_zero()).collect();
    let (bids, asks, sequence) = (bids[..].into(), Default::default(), count as u64);
    Book {
        venue: "model",
        symbol: "S0",
        bids,
        asks,
        sequence,
        time: None,
        received: EPOCH,
        source: Source::Rest,
    }
}

#[test]
fn a_candle_closes_without_rest_only_on_the_word_of_a_socket_that_missed_nothing() {
    let (mut candles, mut out) = (Candles::new(Interval::MINUTE, false, EPOCH), Vec::new());
    for socket in [1, 2] {
        candles.streamed(Arc::new(candle(0, 3, false)), socket, &mut Vec::new());
    }
    candles.doubt(2);
    for (socket, until) in [(1, minute(1)), (2, minute(2)), (3, minute(2))] {
        candles.close_unchecked(socket, until, &mut out);
    }
    assert!(out.is_empty(), "{out:?}");
    (0..2).for_each(|_| candles.close_unchecked(1, minute(2), &mut out));
    assert!(matches!(&out[..], [Event::Candle(closed)] if **closed == candle(0, 3, true)), "{out:?}");
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    /// Each period has some trades, may lose its socket partway, and may find REST down.
    #[test]
    fn every_candle_closes_once_in_order_with_its_final_figures(
        says_closed: bool,
        periods in prop::collection::vec((0..4_u32, prop::option::weighted(0.3, 0..4_u32), any::<bool>()), 1..40),
    ) {
        let (mut candles, mut out, mut socket) = (Candles::new(Interval::MINUTE, says_closed, EPOCH), Vec::new(), 1);
        let truth = periods.iter().enumerate().filter(|(_, (trades, ..))| says_closed || *trades > 0);
        let truth: Vec<_> = truth.map(|(period, (trades, ..))| candle(period, *trades, true)).collect();
        candles.anchor();
        for (period, &(trades, lost_at, rest_works)) in periods.iter().enumerate() {
            let updates = (1..=trades).map(|volume| candle(period, volume, false));
            let updates = updates.chain(says_closed.then(|| candle(period, trades, true)));
            for update in updates.take(lost_at.map_or(usize::MAX, |lost_at| lost_at as usize)) {
                // The second copy stands for a twin.
                (0..2).for_each(|_| candles.streamed(Arc::new(update), socket, &mut out));
            }
            socket += u64::from(lost_at.is_some());
            let last = period + 1 == periods.len();
            if (rest_works || last) && let Some((start, end)) = candles.overdue(!last, minute(period + 1) + ms(3000)) {
                let found = truth.iter().filter(|candle| (start..end).contains(&candle.start));
                candles.fetched(found.copied().collect(), end, &mut out);
            }
        }
        let heard: Vec<_> = out.iter().map(|event| if let Event::Candle(candle) = event { **candle } else { panic!("{event:?}") }).collect();
        prop_assert!(heard.is_sorted_by(|a, b| (a.start, a.closed, a.volume) < (b.start, b.closed, b.volume)));
        prop_assert_eq!(heard.into_iter().filter(|candle| candle.closed).collect::<Vec<_>>(), truth);
    }

    /// Each difference comes zero, one or two times, and a snapshot that trails by a few updates may follow it.
    #[test]
    fn a_book_that_is_shown_is_the_venues_book_at_that_update(
        steps in prop::collection::vec((0..12_u8, 0..3_u8, 0..3_u8, prop::option::weighted(0.3, 0..4_usize)), 1..80),
    ) {
        let changes: Vec<_> = steps.iter().map(|step| Level { price: step.0.into(), size: step.1.into() }).collect();
        let (mut depth, mut out) = (Depth::default(), Vec::new());
        for (index, &(.., copies, snapshot)) in steps.iter().enumerate() {
            let (update, last) = (index as u64 + 1, index + 1 == steps.len());
            let (bids, asks) = (vec![changes[index]], Vec::new());
            let diff = BookDiff { symbol: "S0", first: update, last: update, bids, asks, time: EPOCH, received: EPOCH };
            (0..copies + u8::from(last)).for_each(|_| depth.streamed(&diff, &mut out));
            if let Some(lag) = if last { Some(0) } else { snapshot } {
                depth.fetched(book_after(&changes, (index + 1).saturating_sub(lag)), &mut out);
            }
            if copies > 0 && depth.is_in_step() {
                prop_assert!(matches!(out.last(), Some(Event::Book(book)) if book.sequence == update));
            }
        }
        prop_assert!(depth.is_in_step());
        let books: Vec<_> = out.iter().map(|event| if let Event::Book(book) = event { book } else { panic!("{event:?}") }).collect();
        prop_assert!(books.is_sorted_by(|a, b| a.sequence < b.sequence));
        for book in books {
            prop_assert!(book.bids.iter().eq(book_after(&changes, book.sequence as usize).bids.iter()));
        }
    }

    #[test]
    fn sockets_rotate_in_time_one_at_a_time_and_leave_no_topic_uncarried(
        seed: u64, copies in 1..=2_usize, topics in 1..25_usize,
    ) {
        let mut profile = profile();
        profile.rotate_after = ms(60_000);
        let mut pool = Pool::new(profile, copies, SmallRng::seed_from_u64(seed));
        (0..topics).for_each(|number| pool.add(topic(number)));
        let mut open: BTreeMap<u64, (Time, BTreeSet<_>)> = BTreeMap::new();
        for now in (0..400).map(|tick| Time(0) + ms(500 * tick)) {
            for steer in pool.poll(now) {
                match steer {
                    Steer::Close(id) => prop_assert!(open.remove(&id).is_some()),
                    Steer::Carry(id, carried) => {
                        prop_assert!(carried.len() <= 10);
                        pool.handle_opened(id, now);
                        pool.handle_confirmed(id, carried.clone());
                        open.insert(id, (now, carried));
                    }
                }
            }
            prop_assert!(open.values().all(|(opened, _)| now - *opened < ms(60_000)));
            for topic in [topic(0), topic(topics - 1)] {
                let carriers = open.values().filter(|(_, carried)| carried.contains(&topic)).count();
                prop_assert!((copies..=copies + 1).contains(&carriers));
            }
        }
    }
}

/// The venue has asks at every price from 1, and each update takes the best. A snapshot has 100.
fn snapshot(update: u64) -> Book {
    let asks =
        Vec::from_iter((1..=100).map(|depth| Level { price: (update + depth).into(), size: Decimal::ONE }));
    Book { asks: asks[..].into(), sequence: update, ..book_after(&[], 0) }
}

fn best_ask_taken(update: u64) -> BookDiff {
    let asks = vec![Level { price: update.into(), size: Decimal::ZERO }];
    BookDiff {
        symbol: "S0",
        first: update,
        last: update,
        bids: Vec::new(),
        asks,
        time: EPOCH,
        received: EPOCH,
    }
}

/// Runs a book whose price never stops for `seconds`. Every fetch but the first gets `later`.
/// Returns how many there were, and what was told.
fn run_book(seconds: u64, later: fn() -> Option<Fetched>) -> (usize, Vec<Event>) {
    let (mut now, mut outbox) = (Now { time: Time(0), venue: EPOCH }, Outbox::default());
    let profile = StreamProfile { books_are_diffs: true, ..profile() };
    let mut stream = Stream::new("model", Topic { channel: Channel::Book, symbol: "S0" }, &profile, now);
    stream.handle_carrier(Some(1), false, now.time);
    let mut fetches = 0;
    for update in 1..=seconds * 10 {
        now.time = now.time + ms(100);
        let start = outbox.events.len();
        if let Some(job) = stream.poll_fetch(now, &mut outbox.events) {
            let fetched = if fetches == 0 { Some(Fetched::Snapshot(snapshot(0))) } else { later() };
            stream.handle_fetched(&job, fetched, now, &mut outbox.events);
            fetches += 1;
        }
        stream.handle_item(&Item::Diff(best_ask_taken(update)), 1, now.time, &mut outbox.events);
        stream.deliver(&mut outbox, start, now.time);
    }
    (fetches, outbox.events)
}

#[test]
fn without_a_deeper_snapshot_a_book_goes_stale_before_its_top_is_wrong_and_asks_ever_more_slowly() {
    let too_old = || Some(Fetched::Snapshot(snapshot(0)));
    for ((fetches, told), expected) in [(run_book(60, too_old), 8..14), (run_book(600, || None), 30..40)] {
        assert!(expected.contains(&fetches), "{fetches} snapshots");
        let [.., Event::Book(last), Event::Feed(change)] = &told[..] else { panic!("{:?}", told.last()) };
        assert_eq!((last.asks.len(), change.state), (9, FeedState::Stale));
    }
}

/// Snapshots trail by three updates.
#[test]
fn a_price_that_runs_past_the_snapshot_never_shows_a_wrong_top() {
    let (mut depth, mut out, mut asked_at, mut fetches) = (Depth::default(), Vec::new(), None, 0);
    depth.fetched(snapshot(0), &mut out);
    for update in 1..=1000 {
        depth.streamed(&best_ask_taken(update), &mut out);
        depth.sound();
        if let Some(asked) = asked_at.take_if(|asked| update == *asked + 3) {
            depth.fetched(snapshot(asked), &mut out);
            fetches += 1;
        } else if asked_at.is_none() && depth.wants_snapshot() {
            asked_at = Some(update);
        }
    }
    assert_eq!((fetches, out.len()), (12, 1013));
    for event in out {
        let Event::Book(book) = event else { panic!("{event:?}") };
        assert_eq!(book.asks.best().map(|best| best.price), Some((book.sequence + 1).into()));
    }
}

fn take(inbox: &Inbox) -> Vec<Event> {
    let mut backlog = Backlog::default();
    let _ = inbox.poll_take(&mut backlog, &mut Context::from_waker(Waker::noop()));
    backlog.take_all()
}

proptest! {
    #![proptest_config(crate::seeded(6))]

    /// Bursts of trades, each with a quote and a closed candle, for a consumer that seldom looks.
    #[test]
    fn a_queue_stays_bounded_keeps_the_latest_and_marks_what_it_drops(
        bursts in prop::collection::vec((1..8000_u64, prop::bool::weighted(0.03)), 40..60),
    ) {
        let (inbox, mut made, mut due, mut behind_gap) = (Inbox::default(), 0, 0, false);
        let mut candles = 0;
        for (burst, &(trades, looks)) in bursts.iter().enumerate() {
            let mut batch: Vec<_> = (made..made + trades).map(|id| Event::Trade(trade("S0", id))).collect();
            batch.extend([quote(burst as u64), Event::Candle(Arc::new(candle(burst, 1, true)))]);
            made += trades;
            inbox.push(&mut batch);
            if !looks && burst + 1 < bursts.len() {
                continue;
            }
            let (taken, mut quoted) = (take(&inbox), None);
            prop_assert!(taken.len() < 65_536 + 8100);
            for event in taken {
                match event {
                    Event::Trade(trade) => {
                        prop_assert_eq!(trade.id.cmp(&due), behind_gap.cmp(&false));
                        (due, behind_gap) = (trade.id + 1, false);
                    }
                    Event::Quote(quote) => prop_assert!(quoted.replace(quote.sequence) < Some(quote.sequence)),
                    Event::Candle(candle) => {
                        prop_assert_eq!(candle.start, minute(candles));
                        candles += 1;
                    }
                    other => behind_gap = matches!(other, Event::Gap(gap) if gap.channel == Channel::Trades),
                }
            }
            prop_assert_eq!((due, quoted, candles), (made, Some(burst as u64), burst + 1));
        }
    }
}

#[test]
fn a_full_queue_keeps_every_fill_and_the_latest_quote() {
    let inbox = Inbox::default();
    for burst in 0..200 {
        let mut batch: Vec<_> = (0..1000).map(|n| quote(burst * 1000 + n)).collect();
        batch.push(Event::Fill(Arc::new(Fill {
            venue: "model",
            credential: "main",
            symbol: "S0",
            order: OrderId::random(),
            label: String::new(),
            id: burst.to_string(),
            side: Side::Buy,
            price: Decimal::ONE,
            size: Decimal::ONE,
            fee: None,
            time: EPOCH,
            replayed: false,
        })));
        inbox.push(&mut batch);
    }
    let taken = take(&inbox);
    let fills = taken
        .iter()
        .filter_map(|event| if let Event::Fill(fill) = event { Some(fill.id.clone()) } else { None });
    assert!(fills.eq((0..200).map(|burst| burst.to_string())));
    assert!(
        taken.len() < 67_000
            && matches!(taken[taken.len() - 2], Event::Quote(last) if last.sequence == 199_999)
    );
}
