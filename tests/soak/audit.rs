//! Holds what strategies and bots were told against the simulator's books.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use moorline::Decimal;
use moorline::sim::{Order, Sim, Venue};

use crate::Faults;
use crate::bots::Seen;
use crate::story::Story;
use crate::support::symbol;

/// How far one process has come at one venue.
#[derive(Default)]
struct Progress {
    trade: Option<u64>,
    candle: Option<u64>,
    gaps: BTreeSet<String>,
}

pub struct Audit<'a> {
    sim: &'a Sim,
    bots: Vec<Seen>,
    /// With how the venue's books know each: by its client id, or at a broker by its symbol and size.
    stories: HashMap<(Venue, String), (String, Story)>,
    /// How often each venue's strategy has started.
    lives: HashMap<Venue, u32>,
    /// Each trade's place among those of its symbol.
    tapes: HashMap<(Venue, String), HashMap<u64, u64>>,
    counts: HashMap<Venue, BTreeMap<String, u64>>,
    faults: Faults,
}

fn key(venue: Venue, client_id: &str, symbol: &str, size: Decimal) -> String {
    if Venue::BROKERS.contains(&venue) { format!("{symbol} {}", size.normalize()) } else { client_id.into() }
}

impl<'a> Audit<'a> {
    pub fn new(sim: &'a Sim, bots: Vec<Seen>) -> Audit<'a> {
        let (stories, lives, tapes, counts, faults) = Default::default();
        Audit { sim, bots, stories, lives, tapes, counts, faults }
    }

    fn count(&mut self, venue: Venue, what: &str) {
        *self.counts.entry(venue).or_default().entry(what.into()).or_default() += 1;
    }

    fn place_of(&mut self, venue: Venue, symbol: &str, id: u64) -> Option<u64> {
        let tape = || self.sim.trades(venue, symbol).unwrap().iter().map(|trade| trade.id).zip(0..).collect();
        self.tapes.entry((venue, symbol.into())).or_insert_with(tape).get(&id).copied()
    }

    /// Reads what one process printed.
    pub fn read(&mut self, output: &str) {
        let mut progress = HashMap::<Venue, Progress>::new();
        Venue::EVERY.into_iter().for_each(|venue| *self.lives.entry(venue).or_default() += 1);
        for line in output.lines() {
            let words: Vec<_> = line.split(' ').collect();
            let venue = Venue::EVERY.into_iter().find(|venue| words.get(1) == Some(&venue.name()));
            let verdict = match venue {
                _ if words[0] == "@fault" => Err("seen by the process"),
                Some(venue) => self.follow(venue, &words, progress.entry(venue).or_default()),
                None => Ok(()),
            };
            self.faults.extend(verdict.err().map(|fault| format!("{fault}: {line}")));
        }
    }

    fn follow(&mut self, venue: Venue, words: &[&str], progress: &mut Progress) -> Result<(), &'static str> {
        match *words {
            ["@panic", _] => *self.lives.entry(venue).or_default() += 1,
            ["@gap", _, channel] => {
                self.count(venue, &format!("gap in {channel}"));
                progress.gaps.insert(channel.into());
            }
            ["@trade", _, symbol, id, size, _] => {
                self.count(venue, "trade");
                let id = id.parse().unwrap();
                // A broker's id is the volume so far.
                let (place, step) = match Venue::BROKERS.contains(&venue) {
                    true => (id, size.parse().unwrap()),
                    false => (self.place_of(venue, symbol, id).ok_or("a trade that never was")?, 1),
                };
                advance(&mut progress.trade, place, step, progress.gaps.remove("trades"))?;
            }
            ["@candle", _, minute] => {
                self.count(venue, "candle");
                advance(
                    &mut progress.candle,
                    minute.parse().unwrap(),
                    1,
                    progress.gaps.remove("candles:1m"),
                )?;
            }
            ["@order", _, symbol, id, size, state, filled, ..] => {
                self.count(venue, state);
                let (known_as, story) = self.stories.entry((venue, id.into())).or_default();
                *known_as = key(venue, id, symbol, size.parse().unwrap());
                story.hear_state(state, filled, self.lives[&venue])?;
            }
            ["@fill", _, order, id, price, size, replayed] => {
                self.count(venue, if replayed == "true" { "replayed fill" } else { "fill" });
                let (_, story) = self.stories.entry((venue, order.into())).or_default();
                story.hear_fill([id, price, size, replayed])?;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn finish(mut self) -> Faults {
        let mut books = HashMap::<(Venue, String), Vec<Order>>::new();
        for venue in Venue::EVERY {
            for order in self.sim.orders(venue) {
                let key =
                    key(venue, order.client_id.as_deref().unwrap_or(""), &order.symbol, order.size.unwrap());
                books.entry((venue, key)).or_default().push(order);
            }
        }
        for ((venue, id), (known_as, story)) in std::mem::take(&mut self.stories) {
            let held = books.remove(&(venue, known_as)).unwrap_or_default();
            if !story.agrees_with(venue, &held) {
                self.faults
                    .push(format!("{venue:?}: {id} was told as {story:?}, and the books have {held:?}"));
            }
        }
        for seen in std::mem::take(&mut self.bots) {
            let is_true = match &seen {
                Seen::Read(venue, _, worked) => {
                    self.count(*venue, if *worked { "bot's read" } else { "bot's failed read" });
                    true
                }
                Seen::Trades(venue, ids) => {
                    ids.iter().for_each(|_| self.count(*venue, "bot's trade"));
                    let places: Vec<_> =
                        ids.iter().map(|id| self.place_of(*venue, symbol(*venue), *id)).collect();
                    !places.contains(&None) && places.is_sorted_by(|earlier, later| earlier < later)
                }
                Seen::Order(venue, id, placed) => {
                    let held = books.remove(&(*venue, id.clone())).unwrap_or_default().len();
                    (0..held).for_each(|_| self.count(*venue, "bot's order"));
                    placed.map_or(held <= 1, |placed| held == usize::from(placed))
                }
            };
            self.faults.extend((!is_true).then(|| format!("the books contradict a bot: {seen:?}")));
        }
        self.faults.extend(books.values().map(|held| format!("nobody was told of {held:?}")));

        for venue in Venue::EVERY {
            let counts = self.counts.remove(&venue).unwrap_or_default();
            println!("{venue:?}: {counts:?}");
            let needed = [
                "trade",
                "candle",
                "fill",
                "filled",
                "cancelled",
                "bot's read",
                "bot's trade",
                "bot's order",
            ];
            let needed = &needed[..if Venue::BROKERS.contains(&venue) { 6 } else { 8 }];
            let missed = needed.iter().filter(|kind| !counts.contains_key(**kind));
            self.faults.extend(missed.map(|kind| format!("{venue:?} never had one of these: {kind}")));
        }
        self.faults
    }
}

/// Moves along a sequence in which `place` should be `step` past the last.
fn advance(last: &mut Option<u64>, place: u64, step: u64, after_gap: bool) -> Result<(), &'static str> {
    match last.replace(place) {
        Some(last) if place <= last => Err("repeated or out of order"),
        Some(last) if place != last + step && !after_gap => Err("a hole without a gap"),
        _ => Ok(()),
    }
}
