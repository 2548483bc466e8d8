//! What every speed benchmark shares: its options, interleaved rounds, and one row of results.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::stats::Spread;

/// Arguments that every speed benchmark takes.
#[derive(Clone, clap::Args)]
pub struct Common {
    /// Print one line of JSON per case.
    #[arg(long)]
    pub json: bool,
    /// Decides the inputs. Tune on one seed and report another.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Runs of each contender in each case.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// Run only the cases whose name begins with this.
    #[arg(long, default_value = "")]
    pub case: String,
    /// A Python that has the packages of `benches/requirements.txt`.
    #[arg(long, default_value = "python3")]
    pub python: PathBuf,
    /// A folder of recorded frames, which adds the `recorded` cases.
    #[arg(long)]
    pub recordings: Option<PathBuf>,
}

impl Common {
    pub fn wants(&self, case: &str) -> bool {
        case.starts_with(&self.case)
    }

    /// Measures each contender once a round, and begins each round with another. Returns each one's samples.
    pub fn interleave<Contender, Sample>(
        &self,
        contenders: &[Contender],
        mut measure: impl FnMut(&Contender) -> Result<Sample>,
    ) -> Result<Vec<Vec<Sample>>> {
        let mut samples: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
        for round in 0..usize::from(self.rounds) {
            for turn in 0..contenders.len() {
                let index = (round + turn) % contenders.len();
                samples[index].push(measure(&contenders[index])?);
            }
        }
        Ok(samples)
    }
}

/// How our cost should stand to the other's. It also decides which way up the ratio is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Their cost over ours is at least this.
    Cheaper(f64),
    /// Our cost over theirs is at most this.
    Within(f64),
    /// Our cost over theirs, for information.
    None,
}

/// One case's result. Every figure is a cost, so less is better.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub case: String,
    /// Taken round by round, since a machine's speed drifts.
    pub ratio: f64,
    pub ratio_min: f64,
    pub ratio_max: f64,
    pub goal: Goal,
    pub unit: String,
    pub ours: Spread,
    pub beside: String,
    pub theirs: Spread,
}

impl Row {
    /// Compares our samples with those of the cheapest of `others`.
    pub fn new(case: &str, unit: &str, goal: Goal, ours: &[f64], others: &[(&str, &[f64])]) -> Result<Self> {
        let spread = |samples: &[f64]| Spread::of(samples.iter().copied()).context("a case has no samples");
        let median = |samples| spread(samples).map_or(f64::MAX, |all| all.median);
        let cheapest = others.iter().min_by(|a, b| median(a.1).total_cmp(&median(b.1)));
        let &(beside, theirs) = cheapest.context("a case has nothing beside it")?;
        let ratio = |(ours, theirs)| if let Goal::Cheaper(_) = goal { theirs / ours } else { ours / theirs };
        let ratios = spread(&ours.iter().zip(theirs).map(ratio).collect::<Vec<f64>>())?;
        Ok(Self {
            case: case.into(),
            ratio: ratios.median,
            ratio_min: ratios.min,
            ratio_max: ratios.max,
            goal,
            unit: unit.into(),
            ours: spread(ours)?,
            beside: beside.into(),
            theirs: spread(theirs)?,
        })
    }

    /// `None` if there is no goal.
    pub fn is_met(&self) -> Option<bool> {
        match self.goal {
            Goal::Cheaper(least) => Some(self.ratio >= least),
            Goal::Within(most) => Some(self.ratio <= most),
            Goal::None => None,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, ratio, ratio_min, ratio_max, unit, ours, beside, theirs, .. } = self;
        let verdict = if self.is_met() == Some(true) { "met" } else { "missed" };
        let (way, goal) = match self.goal {
            Goal::Cheaper(least) => ("less", format!("goal {least}: {verdict}")),
            Goal::Within(most) => ("as much", format!("goal {most}: {verdict}")),
            Goal::None => ("as much", String::new()),
        };
        let ratio = format!("{ratio:.2}x {way} ({ratio_min:.2} to {ratio_max:.2})");
        let (ours, theirs) = (ours.median, theirs.median);
        write!(f, "{case:<24}{ratio:<36}{goal:<19}{ours} {unit}; {beside} {theirs}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_against_the_cheapest_other_and_the_goal_says_which_way_up() {
        let others: [(&str, &[f64]); 2] =
            [("slow", &[900.0, 100.0, 900.0]), ("fast", &[400.0, 900.0, 500.0])];
        let row = |goal| Row::new("case", "ns", goal, &[200.0, 300.0, 200.0], &others).unwrap();
        let cheaper = row(Goal::Cheaper(3.0));
        assert_eq!((cheaper.ratio, cheaper.ratio_min, cheaper.ratio_max), (2.5, 2.0, 3.0));
        assert_eq!((cheaper.beside.as_str(), cheaper.is_met()), ("fast", Some(false)));
        let within = row(Goal::Within(1.0));
        assert_eq!((within.ratio, within.is_met()), (0.4, Some(true)));
    }
}
