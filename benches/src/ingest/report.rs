//! One case's result, as text or JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::Options;
use crate::stats::Spread;
use crate::venue::Case;

/// The contender that the others are compared with.
const OURS: &str = "moorline";

/// A contender's name and its cost in each round.
type Costs = (&'static str, Vec<f64>);

#[derive(Serialize)]
pub struct Report {
    case: &'static str,
    #[serde(flatten)]
    comparison: Option<Comparison>,
    ns_per_message: BTreeMap<&'static str, Spread>,
    messages: u64,
    rounds: u16,
    seed: u64,
    bare_peers: bool,
}

/// The faster peer's cost over ours. It is taken round by round, since a machine's speed drifts.
#[derive(Debug, PartialEq, Serialize)]
struct Comparison {
    ratio: f64,
    ratio_min: f64,
    ratio_max: f64,
    faster_peer: &'static str,
}

impl Comparison {
    fn of(costs: &[Costs]) -> Option<Self> {
        let (_, ours) = costs.iter().find(|(name, _)| *name == OURS)?;
        let median = |(_, samples): &Costs| Spread::of(samples.clone()).map_or(f64::MAX, |all| all.median);
        let peers = costs.iter().filter(|(name, _)| *name != OURS);
        let (faster_peer, theirs) = peers.min_by(|a, b| median(a).total_cmp(&median(b)))?;
        let ratios = Spread::of(theirs.iter().zip(ours).map(|(theirs, ours)| theirs / ours))?;
        Some(Self { ratio: ratios.median, ratio_min: ratios.min, ratio_max: ratios.max, faster_peer })
    }
}

impl Report {
    pub fn new(case: Case, options: &Options, costs: &[Costs]) -> Self {
        let spreads = costs.iter().filter_map(|(name, samples)| Some((*name, Spread::of(samples.clone())?)));
        Self {
            case: case.name(),
            comparison: Comparison::of(costs),
            ns_per_message: spreads.collect(),
            messages: case.messages(),
            rounds: options.rounds,
            seed: options.seed,
            bare_peers: options.bare_peers,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, messages, rounds, seed, .. } = self;
        let bare = if self.bare_peers { ", peers on bare payloads" } else { "" };
        writeln!(f, "{case}: CPU per message, median of {rounds} x {messages} messages, seed {seed}{bare}")?;
        for (name, Spread { median, min, max }) in &self.ns_per_message {
            writeln!(f, "  {name:<18}{median:>7.0} ns  ({min:.0} to {max:.0})")?;
        }
        if let Some(Comparison { ratio, ratio_min, ratio_max, faster_peer }) = &self.comparison {
            let spread = format!("({ratio_min:.2} to {ratio_max:.2})");
            writeln!(f, "  {:<18}{ratio:>7.2} x   {spread}, {faster_peer} over {OURS}", "ratio")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_the_faster_peer_over_ours() {
        let mut costs = vec![("slow", vec![900.0, 100.0, 900.0]), ("fast", vec![400.0, 900.0, 500.0])];
        assert_eq!(Comparison::of(&costs), None);
        costs.push((OURS, vec![200.0, 300.0, 200.0]));
        let expected = Comparison { ratio: 2.5, ratio_min: 2.0, ratio_max: 3.0, faster_peer: "fast" };
        assert_eq!(Comparison::of(&costs), Some(expected));
    }
}
