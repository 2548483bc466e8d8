//! Recorded frames, served in place of synthetic data.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use serde_json::Value;
use serde_json::value::RawValue;

use super::sockets::{Hub, Sockets};
use crate::{SimError, Venue};

/// Playback waits this long after a subscription, so that topics asked for in several commands stay in order.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Replay {
    /// Each line with its topic. A line that no venue recognises has none, and goes to every subscriber.
    frames: Vec<(Option<String>, String)>,
    pub symbols: BTreeSet<String>,
    pub snapshots: HashMap<String, Box<RawValue>>,
}

/// How far one socket has got.
#[derive(Default)]
pub struct Playback {
    seen: BTreeSet<String>,
    waiting: BTreeSet<String>,
    changed: Option<Instant>,
    playing: BTreeSet<String>,
    position: usize,
    passes: u32,
}

impl Playback {
    pub fn subscribed(&mut self, topic: &str) {
        if self.seen.len() < 10_000 && self.seen.insert(topic.to_owned()) {
            self.waiting.insert(topic.to_owned());
            self.changed = Some(Instant::now());
        }
    }
}

impl Replay {
    /// The replay of each of [`Venue::EVERY`] that has frames in `lines`.
    pub fn split(lines: &str, snapshots: Option<&str>) -> Result<Vec<Option<Replay>>, SimError> {
        let mut replays: Vec<Replay> = Venue::EVERY.iter().map(|_| Replay::default()).collect();
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            let frame: Value = serde_json::from_str(line).unwrap_or_default();
            match Venue::EVERY.iter().find_map(|&venue| Some((venue, venue.protocol().recorded(&frame)?))) {
                Some((venue, (symbol, topic))) => {
                    replays[venue as usize].symbols.insert(symbol);
                    replays[venue as usize].frames.push((Some(topic), line.to_owned()));
                }
                None => replays.iter_mut().for_each(|replay| replay.frames.push((None, line.to_owned()))),
            }
        }
        if !lines.is_empty() && replays.iter().all(|replay| replay.symbols.is_empty()) {
            let problem = "nothing to replay: give Binance combined-stream or Upbit messages, one a line";
            return Err(SimError::Invalid(problem.into()));
        }
        let snapshots: HashMap<String, Box<RawValue>> = serde_json::from_str(snapshots.unwrap_or("{}"))
            .map_err(|error| {
                SimError::Invalid(format!("depth snapshots must map symbols to replies: {error}"))
            })?;
        let finish = |replay: Replay| Replay { snapshots: snapshots.clone(), ..replay };
        Ok(replays.into_iter().map(|replay| (!replay.symbols.is_empty()).then(|| finish(replay))).collect())
    }

    /// Queues for each socket as much as it has room for.
    pub fn play(&self, hub: &mut Hub, now: Instant) {
        for id in hub.select(Sockets::Public) {
            while let Some(socket) = hub.open.get_mut(&id).filter(|socket| socket.has_room()) {
                let playback = &mut socket.playback;
                if playback.playing.is_empty() {
                    if playback.changed.take_if(|changed| now - *changed >= SETTLE).is_none() {
                        break;
                    }
                    playback.playing = std::mem::take(&mut playback.waiting);
                    playback.position = 0;
                    playback.passes += 1;
                }
                let Some((topic, line)) = self.frames.get(playback.position) else {
                    playback.playing.clear();
                    break;
                };
                playback.position += 1;
                let wanted =
                    |topic: &String| playback.playing.contains(topic) && socket.topics.contains(topic);
                if topic.as_ref().map_or(playback.passes == 1, wanted) {
                    hub.send_data(id, topic.as_deref().unwrap_or_default(), line.clone(), Duration::ZERO);
                }
            }
        }
    }
}
