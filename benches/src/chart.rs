//! Draws the cases of CPU per message as an SVG chart.

use std::fmt::Write;
use std::io::stdin;

use anyhow::{Result, ensure};

use crate::race::{Goal, Row};

const GOAL: f64 = 3.0;
const LEFT: f64 = 170.0;
const TOP: f64 = 56.0;
const PER_ROW: f64 = 22.0;
/// The width of a ratio of one.
const UNIT: f64 = 150.0;

/// Reads rows as `--json` prints them, and prints the chart.
pub fn draw() -> Result<()> {
    let mut rows =
        stdin().lines().map(|line| Ok(serde_json::from_str(&line?)?)).collect::<Result<Vec<Row>>>()?;
    rows.retain(|row| row.goal == Goal::Cheaper(GOAL) && row.unit == "ns");
    ensure!(!rows.is_empty(), "pipe in the output of `speed --json`");
    let at = |ratio: f64| LEFT + UNIT * ratio;
    let (width, bottom) = (
        at(rows.iter().map(|row| row.ratio_max).fold(GOAL, f64::max)) + 60.0,
        TOP + PER_ROW * rows.len() as f64,
    );
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width:.0}' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='12' y='22' font-weight='bold'>CPU per message: the faster peer's cost over Moorline's</text>\n",
        bottom + 12.0
    );
    for (index, Row { case, ratio, ratio_min, ratio_max, .. }) in rows.iter().enumerate() {
        let (middle, low, high) = (TOP + PER_ROW * (index as f64 + 0.5), at(*ratio_min), at(*ratio_max));
        writeln!(svg, "<text x='{}' y='{}' text-anchor='end'>{case}</text>", LEFT - 8.0, middle + 4.0)?;
        writeln!(
            svg,
            "<rect x='{LEFT}' y='{}' width='{:.0}' height='14' fill='#7aa6d6'/>",
            middle - 7.0,
            UNIT * ratio
        )?;
        writeln!(svg, "<path d='M{low:.0} {middle}H{high:.0}' stroke='black'/>")?;
        writeln!(svg, "<text x='{:.0}' y='{}'>{ratio:.2}</text>", high + 6.0, middle + 4.0)?;
    }
    for (x, label) in [(at(1.0), "1x: level"), (at(GOAL), "3x: the goal")] {
        writeln!(svg, "<path d='M{x} {TOP}V{bottom}' stroke='gray' stroke-dasharray='4'/>")?;
        writeln!(svg, "<text x='{x}' y='{}' text-anchor='middle' fill='gray'>{label}</text>", TOP - 6.0)?;
    }
    println!("{svg}</svg>");
    Ok(())
}
