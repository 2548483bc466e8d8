//! Finds cancels that waited while the simulator would have served them, and calls that failed in silence.

use std::collections::HashMap;
use std::ops::Range;

use moorline::sim::{RequestRecord, Sim, Venue};

use crate::Faults;
use crate::worker::Role;

/// Epoch milliseconds, which every process and the simulator read from one clock.
pub type Millis = i64;

/// A cancel takes milliseconds. The rest is for a busy machine, and for the restart of an actor in a drill.
const CANCEL_WITHIN: Millis = 1500;
const PROBLEM_WITHIN: Millis = 10_000;

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

/// What may rightly keep a cancel from arriving.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hindrance {
    /// The venue has stated a pause, or keeps back a token or a list that a cancel needs.
    Venue(Venue),
    /// The process is frozen or dead.
    Process(Role),
}

pub struct HeldUp {
    hindrances: Vec<(Hindrance, Range<Millis>)>,
    requests: HashMap<Venue, Vec<RequestRecord>>,
    prompt_cancels: usize,
    explained_failures: usize,
    faults: Faults,
}

/// Whether the request is a cancel of the order with this id.
fn cancels(request: &RequestRecord, id: &str) -> bool {
    let is_cancel =
        request.method == "DELETE" || ["TTTC0013U", "kt10003", "CSPAT00801"].contains(&&*request.code);
    let words =
        [&request.query, &request.body].map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '-'));
    is_cancel
        && words.into_iter().flatten().any(|word| word.trim_start_matches('0') == id.trim_start_matches('0'))
}

impl HeldUp {
    pub fn new(sim: &Sim, hindrances: Vec<(Hindrance, Range<Millis>)>) -> HeldUp {
        let requests = Venue::EVERY.map(|venue| (venue, sim.requests(venue))).into();
        HeldUp { hindrances, requests, prompt_cancels: 0, explained_failures: 0, faults: Vec::new() }
    }

    fn is_hindered(&self, by: Hindrance, during: &Range<Millis>) -> bool {
        self.hindrances
            .iter()
            .any(|(what, span)| *what == by && span.start < during.end && during.start < span.end)
    }

    /// Reads what one process printed. `bots_reads` are those that went through its gateways.
    pub fn read(&mut self, role: Role, output: &str, bots_reads: &[(Venue, Millis, bool)]) {
        let lines: Vec<Vec<_>> = output.lines().map(|line| line.split(' ').collect()).collect();
        for venue in Venue::EVERY {
            let (mut reads, mut shown) = (Vec::new(), Vec::new());
            for words in lines.iter().filter(|words| words.get(1) == Some(&venue.name())) {
                match words[..] {
                    ["@cancel", _, id, asked] => self.judge_cancel(role, venue, id, asked.parse().unwrap()),
                    ["@read", _, worked, at] => reads.push((at.parse().unwrap(), worked == "true")),
                    ["@shown", _, at] => shown.push(at.parse().unwrap()),
                    _ => {}
                }
            }
            self.judge_reads(role, venue, &reads, &shown);
            let of_bots = bots_reads.iter().filter(|(theirs, ..)| *theirs == venue);
            self.judge_reads(
                role,
                venue,
                &Vec::from_iter(of_bots.map(|(_, at, worked)| (*at, *worked))),
                &shown,
            );
        }
    }

    fn judge_cancel(&mut self, role: Role, venue: Venue, id: &str, asked: Millis) {
        let (requests, due) = (&self.requests[&venue], asked..asked + CANCEL_WITHIN);
        // The simulator keeps only its latest requests.
        let is_forgotten = requests.first().is_none_or(|first| first.venue_time > asked);
        let later = &requests[requests.partition_point(|request| request.venue_time < asked)..];
        let arrived = later.iter().find(|request| cancels(request, id)).map(|request| request.venue_time);
        if arrived.is_some_and(|arrived| due.contains(&arrived)) {
            self.prompt_cancels += 1;
        } else if !is_forgotten
            && !self.is_hindered(Hindrance::Venue(venue), &due)
            && !self.is_hindered(Hindrance::Process(role), &due)
        {
            let (asked_at, waited) =
                (jiff::Timestamp::from_millisecond(asked).unwrap(), arrived.map(|at| at - asked));
            self.faults
                .push(format!("{venue:?}: {role:?}'s cancel of {id} at {asked_at} waited {waited:?} ms"));
        }
    }

    /// `reads` has when each ended and whether it worked, and `shown` when a problem with the venue's calls stood.
    fn judge_reads(&mut self, role: Role, venue: Venue, reads: &[(Millis, bool)], shown: &[Millis]) {
        for failures in reads.split(|(_, worked)| *worked) {
            let Some(((first, _), (last, _))) = failures.first().zip(failures.last()) else { continue };
            for start in (*first..=last - PROBLEM_WITHIN).step_by(PROBLEM_WITHIN as usize) {
                let span = start..start + PROBLEM_WITHIN;
                if shown.iter().any(|at| span.contains(at)) {
                    self.explained_failures += 1;
                } else if !self.is_hindered(Hindrance::Process(role), &span) {
                    let start = jiff::Timestamp::from_millisecond(start).unwrap();
                    self.faults.push(format!(
                        "{venue:?}: {role:?}'s calls failed from {start}, with no problem shown"
                    ));
                }
            }
        }
    }

    pub fn finish(mut self) -> Faults {
        let HeldUp { prompt_cancels, explained_failures, .. } = self;
        println!("{prompt_cancels} cancels were prompt, and {explained_failures} long failures were shown");
        if prompt_cancels < 20 || explained_failures == 0 {
            self.faults.push("the run had too few cancels or failures to judge".into());
        }
        self.faults
    }
}
