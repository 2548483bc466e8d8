//! A panic in a venue's own code is logged, and costs one attempt.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use moorline::sim::{Frame, Sim, Sockets};
use moorline::venue::{
    Command, DecodeError, Decoded, Kind, MarketData, Protocol, Rest, Signal, Topic, Trading, Venue,
    async_trait,
};
use moorline::{CallError, Channel, Decimal, Event, FeedState, Quote, Runtime, Settings, Source, Timestamp};

use super::watcher::Watcher;
use crate::support::{Rig, eventually};

const PROFILE: &str = r#"
environments.live = { rest = "http://127.0.0.1:1", stream = "ws://127.0.0.1:1/ws" }
limits.weight = { scope = "ip", max = 1200, per = "1m" }
unknown_call = { weight = 2 }
stream.messages = [{ max = 5, per = "1s" }]
"#;

/// Its first poll panics, and so does its decoder at the message `boom`.
#[derive(Default)]
struct Shaky {
    has_panicked: AtomicBool,
}

impl Venue for Shaky {}
impl Trading for Shaky {}

#[async_trait(?Send)]
impl MarketData for Shaky {
    fn streams(&self, _: Channel) -> bool {
        true
    }

    fn stream(&self) -> Box<dyn Protocol> {
        Box::new(Shaky::default())
    }

    async fn poll(&self, rest: &Rest, _: Channel, symbols: &[&'static str]) -> Result<Vec<Event>, CallError> {
        assert!(self.has_panicked.swap(true, Ordering::Relaxed), "a bug in poll");
        Ok(vec![Event::Quote(Quote {
            venue: rest.venue(),
            symbol: symbols[0],
            bid: Decimal::ONE,
            bid_size: Decimal::ONE,
            ask: Decimal::TWO,
            ask_size: Decimal::ONE,
            sequence: 0,
            time: None,
            received: Timestamp::now(),
            source: Source::Rest,
        })])
    }
}

impl Protocol for Shaky {
    fn command(&mut self, id: u64, wanted: &BTreeSet<Topic>, _: &BTreeSet<Topic>) -> Command {
        let frames = vec![format!(r#"{{"method":"SUBSCRIBE","params":[],"id":{id}}}"#)];
        Command { frames, adds: wanted.iter().copied().collect(), ..Command::default() }
    }

    fn decode(&mut self, message: &[u8], out: &mut Decoded) -> Result<(), DecodeError> {
        assert!(message != b"boom", "a bug in decode");
        let reply: serde_json::Value = serde_json::from_slice(message).unwrap();
        out.signals.extend(reply["id"].as_u64().map(Signal::Ack));
        Ok(())
    }
}

#[test]
fn a_panic_in_a_poll_or_a_decoder_is_logged_and_costs_one_attempt() {
    let (rig, played_by) = (Rig::new(Sim::builder().quiet()), moorline::sim::Venue::Binance);
    let file = rig.write(&rig.public(played_by, "kind = 'shaky'\nstream.stale_after = '300ms'"));
    let kind = Kind::new("shaky", PROFILE, |_, _| Ok(Arc::new(Shaky::default())));
    let running = Runtime::new(Settings::load_with(file, &[kind]).unwrap()).start().unwrap();
    let mut watcher = Watcher::live(&running, played_by, Channel::Quotes);
    watcher.until("the next poll works", |event| matches!(event, Event::Quote(_)));
    assert!(rig.logs.lines("panic").concat().contains("a bug in poll"));

    rig.sim.push_frame(played_by, Sockets::All, Frame::Text("boom".into()));
    eventually("it is logged", || rig.logs.text().contains("a bug in decode"));
    let latest = watcher.client.latest("binance", Channel::Quotes, "BTCUSDT").unwrap();
    assert_eq!((latest.state, rig.logs.lines("restart").len()), (FeedState::Live, 0));
}
