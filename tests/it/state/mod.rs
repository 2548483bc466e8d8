//! The state directory: its upgrade, its loss, the halt, and commands that do without it.

#[cfg(unix)]
mod deleted;
mod dry_run;
pub mod format_1;
mod halt;
mod started_twice;
mod unusable;
mod upgrade;

use std::fs;
use std::path::PathBuf;

use moorline::status::{Incident, Trouble};
use rusqlite::Connection;

use crate::orders::trader::*;

fn state(rig: &Rig, file: &str) -> PathBuf {
    rig.folder().join("state").join(file)
}

fn database(rig: &Rig, file: &str) -> Connection {
    Connection::open(state(rig, file)).unwrap()
}

fn problem(running: &Running, kind: Trouble) -> Option<Incident> {
    running.status().problems.into_iter().find(|problem| problem.kind == kind)
}

#[track_caller]
fn until_problem(running: &Running, kind: Trouble) -> Incident {
    eventually(kind.title(), || problem(running, kind).is_some());
    problem(running, kind).unwrap()
}

fn ticker() -> Request {
    Request::get("/v1/ticker").param("markets", "KRW-BTC")
}
