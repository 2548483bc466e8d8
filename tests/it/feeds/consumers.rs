//! Consumers share a subscription, and cost each other nothing.

use std::sync::mpsc;

use moorline::Event;
use moorline::prelude::*;
use moorline::sim::{Sim, Venue};

use super::watcher::{Watcher, busy};
use crate::support::{PATIENCE, Rig, eventually, symbol};

on_both_venues!(
    two_strategies_share_one_subscription,
    a_stalled_consumer_is_told_what_it_lost_and_the_other_misses_nothing
);

struct Forward(Venue, mpsc::Sender<u64>);

impl Strategy for Forward {
    fn started(&mut self, cx: &mut Context) {
        cx.subscribe(self.0.name(), Channel::Trades, [symbol(self.0)]);
    }

    fn on_trade(&mut self, trade: &Trade, cx: &mut Context) {
        if self.1.send(trade.id).is_err() {
            cx.unsubscribe(trade.venue, Channel::Trades, [trade.symbol]);
        }
    }
}

fn two_strategies_share_one_subscription(venue: Venue) {
    let rig = Rig::new(busy(venue));
    let [(to_first, first), (to_second, second)] = [mpsc::channel(), mpsc::channel()];
    let runtime =
        rig.runtime(&rig.public(venue, "")).strategy("first", move || Forward(venue, to_first.clone()));
    let _running = runtime.strategy("second", move || Forward(venue, to_second.clone())).start().unwrap();
    let take = |ids: &mpsc::Receiver<u64>| -> Vec<_> {
        (0..200).map(|_| ids.recv_timeout(PATIENCE).unwrap()).collect()
    };
    let (heard_first, heard_second) = (take(&first), take(&second));
    assert!(heard_first.iter().any(|id| heard_second.contains(id)));
    assert_eq!(rig.sim.sockets(venue).iter().map(|open| open.topics.len()).collect::<Vec<_>>(), [1]);
    drop(first);
    second.try_iter().for_each(drop);
    take(&second);
    assert_eq!(rig.sim.score(venue).dials, 1);
    drop(second);
    eventually("the last to leave closes the socket", || rig.sim.sockets(venue).is_empty());
}

fn a_stalled_consumer_is_told_what_it_lost_and_the_other_misses_nothing(venue: Venue) {
    let rig = Rig::new(Sim::builder().quiet());
    let running = rig.start(&rig.public(venue, ""));
    let mut stalled = Watcher::live(&running, venue, Channel::Trades);
    let mut fast = Watcher::live(&running, venue, Channel::Trades);
    // More than a queue holds, as fast as this machine can carry them.
    for _ in 0..70 {
        rig.sim.emit_trades(venue, symbol(venue), 1000).unwrap();
        let mut left = 1000;
        fast.until("a burst arrives", |event| {
            left -= usize::from(matches!(event, Event::Trade(_)));
            left == 0
        });
    }
    fast.assert_whole(&rig.sim);
    assert_eq!(stalled.audit(&rig.sim), 1);
    assert!(fast.trades().len() > 70_000 && stalled.heard.len() < 65_536);
}
