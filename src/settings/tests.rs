//! Holds docs/settings.md against the code: every key, range and default.

use std::collections::{BTreeMap, BTreeSet};

use super::Settings;

const REFERENCE: &str = include_str!("../../docs/settings.md");
const KINDS: [&str; 5] = ["binance", "upbit", "kis", "kiwoom", "ls"];

/// The reference's rows by their keys' whole paths: the default, and the meaning.
fn rows() -> BTreeMap<String, (&'static str, &'static str)> {
    let (mut rows, mut prefix) = (BTreeMap::new(), None);
    for line in REFERENCE.lines() {
        if let Some(heading) = line.strip_prefix("## ") {
            let table = heading.strip_prefix("`[").and_then(|heading| heading.strip_suffix("]`"));
            prefix = table.map(|table| format!("{table}.")).or((heading == "Top level").then(String::new));
        } else if let (Some(prefix), true) = (&prefix, line.starts_with("| `")) {
            let cells: Vec<_> = line.split('|').map(str::trim).collect();
            rows.insert(format!("{prefix}{}", cells[1].trim_matches('`')), (cells[2], cells[3]));
        }
    }
    rows
}

/// Puts real names in the place of the reference's `NAME`.
fn named(path: &str, kind: &str) -> String {
    path.replace("venues.NAME", &format!("venues.{kind}")).replace("NAME", "main")
}

/// What the code says of one key when it is given this value. KIS has every key that there is.
fn complaint(path: &str, value: &str) -> Option<String> {
    let path = named(path, "kis");
    let problems = Settings::parse(&format!("{path} = {value}")).err()?.problems;
    let mut own = problems.iter().filter_map(|problem| problem.strip_prefix(&format!("{path}: ")));
    own.next_back().map(str::to_owned)
}

/// Finds the keys under `prefix`, from what the code offers in the place of an unknown one.
fn keys(prefix: &str) -> BTreeSet<String> {
    let Some(complaint) = complaint(&format!("{prefix}no_such_key"), "[]") else {
        return [prefix.trim_end_matches('.').trim_end_matches(".NAME").to_owned()].into();
    };
    // Any other complaint is about the value, so the names here are the user's.
    let names = complaint.strip_prefix("unknown key; use one of: ").unwrap_or("NAME");
    names.split(", ").flat_map(|name| keys(&format!("{prefix}{name}."))).collect()
}

#[test]
fn the_reference_lists_every_key_and_no_other() {
    let listed: BTreeSet<_> = rows().keys().map(|path| path.trim_end_matches(".NAME").to_owned()).collect();
    let read = keys("");
    assert_eq!(
        (&read - &listed, &listed - &read),
        Default::default(),
        "(not in docs/settings.md, not in the code)"
    );
}

#[test]
fn the_reference_gives_every_range() {
    let mut ranges = 0;
    for (path, (_, meaning)) in rows() {
        for complaint in ["-1", "'1000y'"].into_iter().filter_map(|value| complaint(&path, value)) {
            if let Some((_, range)) = complaint.split_once("out of range; use ") {
                assert!(meaning.contains(range), "{path} takes {range}");
                ranges += 1;
            }
        }
    }
    assert!(ranges > 15, "only {ranges} were found");
}

/// All that a default can bear on.
fn outcome(toml: &str) -> String {
    let document = super::Document::from_text(toml);
    let settings = Settings::read(&document, &[], Some(super::monitoring::DEFAULT_ADMIN)).unwrap();
    let (venue, gateway, alerts) = (&settings.venues[0], &settings.gateways[0], settings.alerts.unwrap());
    let key = &venue.keys[0];
    format!(
        "{:?}",
        (
            (settings.admin, settings.access, alerts.name, alerts.after, alerts.every),
            (&venue.record, &venue.profile, venue.connections, venue.dry_run),
            (&key.account, key.trading, key.withdrawals, key.cancel_on_exit, &key.caps),
            (gateway.read_wait, gateway.order_wait, gateway.stream_wait, gateway.legacy_frames),
        )
    )
}

#[test]
fn writing_a_default_out_changes_nothing_at_any_venue() {
    let rows = rows();
    let defaults = rows.iter().filter_map(|(path, (default, _))| {
        Some((path, default.strip_prefix('`')?.strip_suffix('`').filter(|value| !value.contains('`'))?))
    });
    assert!(defaults.clone().count() > 15);
    for kind in KINDS {
        let base = "alerts.webhook = 'http://127.0.0.1:1'\nvenues.NAME.gateway = '127.0.0.1:1'\n\
                    venues.NAME.credentials.main.key = 'k'\nvenues.NAME.credentials.main.secret = 's'";
        let expected = outcome(&named(base, kind));
        for (path, value) in defaults.clone() {
            assert!(
                outcome(&named(&format!("{base}\n{path} = {value}"), kind)) == expected,
                "{path} at {kind}"
            );
        }
    }
}
