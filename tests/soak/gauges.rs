//! What a process holds, and whether that stays flat.

use std::collections::BTreeMap;
use std::path::Path;

use moorline::Running;

use crate::{Faults, heap};

/// Each gauge, and by how much its median may rise from the second quarter of a run to the last.
const SLACK: [(&str, u64); 8] = [
    ("memory_kb", 4096),
    ("heap_kb", 2048),
    ("tasks", 40),
    ("descriptors", 12),
    ("threads", 4),
    ("actors", 3),
    ("state_kb", 512),
    ("state_files", 2),
];

/// The files under a folder, and their bytes. SQLite's log is reused once it has 4 MiB, and counts beyond that.
fn measure(folder: &Path) -> (u64, u64) {
    let entries = std::fs::read_dir(folder).unwrap().flatten();
    let sizes = entries.filter_map(|entry| match entry.metadata().ok()? {
        found if found.is_dir() => Some(measure(&entry.path())),
        found if entry.path().to_string_lossy().ends_with("-wal") => {
            Some((1, found.len().saturating_sub(4 << 20)))
        }
        found => Some((1, found.len())),
    });
    sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1))
}

/// The figures of [`SLACK`], as JSON.
pub fn read(running: &Running, state_dir: &Path) -> serde_json::Value {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let (files, bytes) = measure(state_dir);
    serde_json::json!({
        "memory_kb": field("RssAnon:"),
        "heap_kb": heap::bytes() / 1024,
        "tasks": heap::tasks(),
        "descriptors": std::fs::read_dir("/proc/self/fd").unwrap().count(),
        "threads": field("Threads:"),
        "actors": running.actors().len(),
        "state_kb": bytes / 1024,
        "state_files": files,
    })
}

/// Judges what the lasting process printed.
pub fn judge(output: &str) -> Faults {
    let readings: Vec<BTreeMap<String, u64>> = (output.lines())
        .filter_map(|line| Some(serde_json::from_str(line.strip_prefix("@gauges ")?).unwrap()))
        .collect();
    let rise = |(name, slack): (&str, u64)| {
        let medians = [0, 1, 2, 3].map(|quarter| {
            let span = &readings[quarter * readings.len() / 4..(quarter + 1) * readings.len() / 4];
            let mut values: Vec<_> = span.iter().map(|reading| reading[name]).collect();
            values.sort();
            values[values.len() / 2]
        });
        println!("{name:12} by quarter: {medians:?}");
        (medians[3] == 0 || medians[3] > medians[1] + slack)
            .then(|| format!("{name} is not flat: {medians:?}"))
    };
    SLACK.into_iter().filter_map(rise).collect()
}
