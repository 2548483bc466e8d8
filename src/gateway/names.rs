//! The names that bots' shares of the quota and their telemetry go by.

use std::collections::HashSet;
use std::net::IpAddr;

use moorline_actors::venue::intern;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::front::Proof;

/// A name is kept for good and becomes a series of the metrics, so bots beyond this many share one.
const MOST_NAMES: usize = 128;
const OTHERS: &str = "(other bots)";

/// What a call shows of its sender, apart from its key.
#[derive(Clone)]
pub(super) struct Badge {
    /// From its port, its path or its header.
    pub name: Option<String>,
    pub peer: IpAddr,
}

pub(crate) fn is_usable(name: &str) -> bool {
    (1..=40).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

pub(super) struct Names(Mutex<HashSet<&'static str>>);

impl Names {
    /// The names that the file gives always have their place.
    pub fn new<'a>(given: impl Iterator<Item = &'a str>) -> Names {
        Names(Mutex::new(given.map(intern).collect()))
    }

    pub fn of(&self, badge: &Badge, proof: &Proof) -> &'static str {
        let name = match (&badge.name, proof) {
            (Some(name), _) => name.to_ascii_lowercase(),
            (None, Proof::None) => format!("from-{}", badge.peer),
            (None, Proof::Foreign(key)) => format!("key-{}", hex::encode(&Sha256::digest(key)[..4])),
            (
                None,
                Proof::Named(key) | Proof::Verified(key) | Proof::Renewable(key) | Proof::LoggedIn(key),
            ) => {
                format!("key-{}", key.name.trim_matches(['(', ')']))
            }
        };
        let mut names = self.0.lock();
        match names.get(name.as_str()) {
            Some(known) => known,
            None if names.len() >= MOST_NAMES => OTHERS,
            None => {
                let name = intern(&name);
                names.insert(name);
                name
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_bounded_and_never_show_a_key() {
        let names = Names::new(["listed"].into_iter());
        let badge = |name: Option<&str>| Badge { name: name.map(Into::into), peer: [127, 0, 0, 1].into() };
        let by_key = |number| names.of(&badge(None), &Proof::Foreign(format!("private-{number}")));
        let seen: HashSet<_> = (0..1000).map(by_key).collect();
        assert_eq!(seen.len(), MOST_NAMES);
        assert!(seen.contains(OTHERS) && seen.iter().all(|name| !name.contains("private")));
        assert_ne!(by_key(0), OTHERS);
        assert_eq!(names.of(&badge(Some("Listed")), &Proof::None), "listed");
    }
}
